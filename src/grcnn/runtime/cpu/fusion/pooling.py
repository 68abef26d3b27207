"""Max pooling with overlapping windows, which is not fused, in an eighth of torch's memory."""

from typing import Any

import torch
from torch import Tensor, nn


class CompactMaxPool(nn.Module):
    """Saves narrow indices for the backward pass, and not its input."""

    def __init__(self, pool: Any) -> None:
        super().__init__()
        self.window = pool.kernel_size, pool.stride, pool.padding, pool.dilation, pool.ceil_mode

    def forward(self, x: Tensor) -> Tensor:
        return _MaxPoolFunction.apply(x, self.window)


class _MaxPoolFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, window: tuple) -> Tensor:
        result, indices = torch.ops.aten.max_pool2d_with_indices(x, *window)
        ctx.window, ctx.input_like = window, torch.empty_like(x, device="meta")
        ctx.save_for_backward(indices.short() if x.shape[-2] * x.shape[-1] <= 1 << 15 else indices.int())
        return result

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor, None]:
        input_like, indices = torch.empty_like(ctx.input_like, device=grad_output.device), ctx.saved_tensors[0].long()
        return torch.ops.aten.max_pool2d_with_indices_backward(grad_output, input_like, *ctx.window, indices), None
