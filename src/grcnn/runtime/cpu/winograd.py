"""Winograd 3x3 convolutions, with a quarter of the multiplications, for fp32 training on AVX2 CPUs."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from grcnn.runtime.cpu.fusion.winograd import FILTER_TRANSFORM
from grcnn.runtime.cpu.winograd_kernels import LANES, Transform, set_thread_count, transform_tiles
from grcnn.runtime.rewrites import is_hooked

_MIN_CHANNELS, _MIN_TILES = 16, 64  # below these, the transforms cost more than they save
_SLICE_BYTES = 6 << 20  # of tiles, so that they stay in the cache
_MIN_SLICE_TILES = 256

_FILTER = torch.from_numpy(FILTER_TRANSFORM).float()
_FILTER_2D = torch.kron(_FILTER, _FILTER)


def replace_convolution(module: nn.Module) -> nn.Module:
    """Return a `WinogradConv2d` for a dense 3x3 convolution with enough channels, and any other module unchanged."""
    if type(module) is not nn.Conv2d or is_hooked(module) or module.padding_mode != "zeros":
        return module
    is_wide = all(count >= _MIN_CHANNELS and count % LANES == 0 for count in module.weight.shape[:2])
    is_plain = module.stride == module.padding == module.dilation == (1, 1) and module.groups == 1
    return WinogradConv2d(module) if is_wide and is_plain and module.kernel_size == (3, 3) else module


class WinogradConv2d(nn.Module):
    """Computes `conv` with Winograd's algorithm on the inputs where that is faster."""

    def __init__(self, conv: nn.Conv2d) -> None:
        super().__init__()
        self.conv = conv
        threads = torch.get_num_threads()
        set_thread_count(threads)
        torch.set_num_threads(threads)  # Numba's start-up sets the shared OpenMP pool to every core

    def forward(self, x: Tensor) -> Tensor:
        conv = self.conv
        if x.ndim != 4 or x.shape[1] != conv.in_channels or not x.dtype == conv.weight.dtype == torch.float32:
            return conv(x)
        tile_count = _count_tiles(*x.shape[2:])
        if len(x) * tile_count < _MIN_TILES or x.shape[2] * x.shape[3] < 8 * tile_count:  # tiles under half full
            return conv(x)
        output = _WinogradFunction.apply(x, conv.weight)
        return output if conv.bias is None else output + conv.bias[:, None, None]


def _count_tiles(height: int, width: int) -> int:
    return -(-height // 4) * -(-width // 4)


class _WinogradFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor) -> Tensor:
        outputs, inputs = weight.shape[:2]
        filters = (_FILTER_2D @ weight.permute(2, 3, 0, 1).reshape(9, -1)).view(36, outputs, inputs)
        tiles = _count_tiles(*x.shape[2:])
        capacity = max(_MIN_SLICE_TILES, _SLICE_BYTES // (36 * 4 * (inputs + outputs))) // tiles
        ctx.slice_size = size = torch.get_num_threads() * max(1, round(capacity / torch.get_num_threads()))
        ctx.save_for_backward(x, filters)

        output = torch.empty(len(x), outputs, *x.shape[2:], memory_format=torch.channels_last)
        for part, result in zip(x.split(size), output.split(size), strict=True):
            _from_tiles(_to_tiles(part, Transform.INPUT_TO_TILES) @ filters.mT, result, Transform.TILES_TO_OUTPUT)
        return output

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor | None]:
        x, filters = ctx.saved_tensors
        grad_x = torch.empty_like(x, memory_format=torch.channels_last) if ctx.needs_input_grad[0] else None
        grad_filters = torch.zeros_like(filters) if ctx.needs_input_grad[1] else None
        for start in range(0, len(x), ctx.slice_size):
            part = slice(start, start + ctx.slice_size)
            tiles = _to_tiles(gradient[part], Transform.GRADIENT_TO_TILES)
            if grad_filters is not None:  # the input tiles are over twice the size of x, so they are recomputed
                grad_filters.baddbmm_(tiles.mT, _to_tiles(x[part], Transform.INPUT_TO_TILES))
            if grad_x is not None:
                _from_tiles(tiles @ filters, grad_x[part], Transform.TILES_TO_GRADIENT)
        if grad_filters is None:
            return grad_x, None
        return grad_x, (_FILTER_2D.T @ grad_filters.flatten(1)).view(3, 3, *filters.shape[1:]).permute(2, 3, 0, 1)


def _to_tiles(images: Tensor, transform: Transform) -> Tensor:
    """[N, C, H, W] -> [36, tiles + 1, C]. The spare row keeps the 36 matrices off the same cache lines."""
    tiles = images.new_empty(36, len(images) * _count_tiles(*images.shape[2:]) + 1, images.shape[1])
    tiles.numpy()[:, -1] = 0
    transform_tiles(images.detach().permute(0, 2, 3, 1).contiguous().numpy(), tiles.numpy(), transform.value)
    return tiles


def _from_tiles(tiles: Tensor, channels_last_target: Tensor, transform: Transform) -> None:
    transform_tiles(channels_last_target.permute(0, 2, 3, 1).numpy(), tiles.numpy(), transform.value)
