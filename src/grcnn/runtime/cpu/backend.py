"""The CPU backend. It is the only entry point to the fused kernels, and falls back to eager torch without them."""

import platform
from functools import cache

import torch
from torch import Tensor, nn

from grcnn.layers import RecurrentLayer
from grcnn.models.checkpoint import SkipWeightInit
from grcnn.runtime.backend import Backend
from grcnn.runtime.device import autocast, has_fast_bf16
from grcnn.runtime.rewrites import is_hooked, is_library_module, map_children
from grcnn.utils.logging import logger

_CPU = torch.device("cpu")
_CACHE_BYTES_PER_THREAD = 4 << 20


class CpuBackend(Backend):
    def can_fuse(self, network: nn.Module, bf16: bool) -> bool:
        return (
            type(network).__module__.startswith("grcnn.")
            and any(type(module) is RecurrentLayer for module in network.modules())
            # An inference snapshot holds its convolution weights in bf16.
            and all(p.dtype == torch.float32 or (bf16 and p.dtype == torch.bfloat16) for p in network.parameters())
            and _supports_fusion(bf16)
        )

    def prepare_training(self, network: nn.Module, *, bf16: bool, fused: bool) -> nn.Module:
        if not (fused and self.can_fuse(network, bf16)):
            return network
        from grcnn.runtime.cpu.fusion.tracing import fuse_network

        # Winograd's algorithm is too inexact in bf16, and with AVX-512 no faster than the fused direct convolution.
        if bf16 or torch.backends.cpu.get_cpu_capability() == "AVX512":
            return fuse_network(network, bf16=bf16, frozen=False)
        from grcnn.runtime.cpu.winograd import replace_convolution

        return fuse_network(network, bf16=bf16, frozen=False, replace=replace_convolution)

    def prepare_inference(self, network: nn.Module, *, bf16: bool, fused: bool) -> nn.Module:
        if not (fused and self.can_fuse(network, bf16)):
            return _replace_max_pools(network)
        from grcnn.runtime.cpu.fusion.tracing import fuse_network

        return fuse_network(network, bf16=bf16, frozen=True)

    def get_max_activation_size(self, bf16: bool) -> int:
        """What fits in the caches."""
        return _CACHE_BYTES_PER_THREAD * torch.get_num_threads() // (2 if bf16 else 4)


@cache
def _supports_fusion(bf16: bool) -> bool:
    if platform.system() != "Linux" or "AVX" not in torch.backends.cpu.get_cpu_capability():
        return False
    if bf16 and (not has_fast_bf16(_CPU) or torch.cpu._is_amx_tile_supported()):  # with AMX, oneDNN is far faster
        return False
    try:
        _probe_fused_kernels(bf16)
    except Exception as error:  # from LLVM, from torch's OpenMP symbols, or a wrong result
        logger.warning(f"The fused CPU kernels do not work here ({error!r:.200}); using eager torch, which is slower.")
        return False
    return True


def _probe_fused_kernels(bf16: bool) -> None:
    """Compile and run one convolution, on integers that bf16 holds exactly. The global RNG is not used."""
    from grcnn.runtime.cpu.fusion.tracing import fuse_network

    with SkipWeightInit():
        conv = nn.Conv2d(16, 16, 1, bias=False)
    conv.weight = nn.Parameter(torch.eye(16, device=_CPU).roll(1, 0).view(16, 16, 1, 1), requires_grad=False)
    inputs = torch.arange(-128.0, 128.0, device=_CPU).view(1, 16, 4, 4)
    with torch.no_grad(), autocast(_CPU, False):
        outputs = fuse_network(nn.Sequential(conv, nn.ReLU()), bf16=bf16, frozen=True)(inputs)
    if not outputs.float().equal(inputs.roll(1, 1).relu()):
        raise ArithmeticError("a test convolution gave a wrong result")


def _replace_max_pools(module: nn.Module) -> nn.Module:
    if type(module) is nn.MaxPool2d and _PairwiseMaxPool.can_replace(module):
        return _PairwiseMaxPool(module)
    return map_children(module, _replace_max_pools) if is_library_module(module) else module


class _PairwiseMaxPool(nn.Module):
    """Max pooling with stride 2. On a CPU, torch's operator is several times slower, as it also computes indices."""

    def __init__(self, pool: nn.MaxPool2d) -> None:
        super().__init__()
        self.pool, self.pools_columns = pool, pool.kernel_size == (2, 2)

    @staticmethod
    def can_replace(pool: nn.MaxPool2d) -> bool:
        is_plain = (pool.padding, pool.dilation, pool.return_indices) == (0, 1, False) and not is_hooked(pool)
        return is_plain and pool.kernel_size == pool.stride and pool.stride in ((2, 2), (2, 1))

    def forward(self, x: Tensor) -> Tensor:
        if x.shape[-2] % 2 or (self.pools_columns and x.shape[-1] % 2):
            return self.pool(x)
        x = x[..., ::2, :].maximum(x[..., 1::2, :])
        return x[..., ::2].maximum(x[..., 1::2]) if self.pools_columns else x
