"""A fused operator as a differentiable module."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable
from torch.nn import functional

from grcnn.runtime.cpu.fusion.backward import BackwardPlan, split_needed_products
from grcnn.runtime.cpu.fusion.conv_geometry import Pair
from grcnn.runtime.cpu.fusion.forward import ForwardPlan
from grcnn.runtime.cpu.fusion.ir import FusedOp
from grcnn.runtime.cpu.fusion.llvm import VectorUnit
from grcnn.runtime.cpu.fusion.packing import pack_filters
from grcnn.runtime.cpu.fusion.winograd import pack_winograd_filters

_MAX_CACHED_PLANS = 512


class FusedModule(nn.Module):
    """Called with the first operands; `constants` are the rest. `pools` has each pooled one's window and ceil mode.

    It returns the result and the moments, and in training also aliases of its inputs. A later operator that loads an
    alias passes its gradient back through this one, which accumulates its own in the same pass.
    """

    def __init__(
        self,
        unit: VectorUnit,
        op: FusedOp,
        weights: Sequence[Tensor],
        constants: Sequence[Tensor],
        pools: Mapping[int, tuple[Pair, bool]],
        *,
        frozen: bool,
    ) -> None:
        super().__init__()
        self.unit, self.op, self.weights, self.constants, self.pools = unit, op, weights, constants, pools
        self.filters = self.pack_weights() if frozen else None
        self.plans: Callable[[Hashable], dict] = lru_cache(_MAX_CACHED_PLANS)(lambda _layouts: {})

    def forward(self, *inputs: Tensor) -> tuple[Tensor | None, ...]:
        operands = [self.prepare_operand(x, self.pools.get(index)) for index, x in enumerate(inputs)]
        plans = self.plans((torch.get_num_threads(), *[(x.shape, x.stride(), x.dtype) for x in operands]))
        operands += self.constants
        if self.filters is None:
            return _FusedFunction.apply(self, plans, len(inputs), *operands, *self.weights)
        if not plans:
            plans["forward"] = ForwardPlan(self.unit, self.op, operands, torch.get_num_threads(), ())
        tensors = plans["forward"](operands, self.filters)
        return tensors.get("result"), tensors.get("moments")

    def pack_weights(self) -> list[Tensor]:
        return [
            (pack_winograd_filters if geometry.winograd else pack_filters)(self.unit, geometry, weight)
            for (geometry, _), weight in zip(self.op.stages, self.weights, strict=True)
        ]

    def prepare_operand(self, x: Tensor, pool: tuple[Pair, bool] | None = None) -> Tensor:
        """Return `x` with contiguous channels, in a supported dtype, padded or cropped to whole pooling windows."""
        if pool:
            (window_height, window_width), ceil_mode = pool
            rows, columns = x.shape[2] % window_height, x.shape[3] % window_width
            if rows or columns:
                x = (
                    functional.pad(x, (0, columns, 0, rows), "replicate")
                    if ceil_mode
                    else functional.pad(x, (0, -columns, 0, -rows))
                )
        if x.dtype not in (torch.float32, self.unit.dtype):
            x = x.float()
        if x.ndim == 1:
            return x.contiguous()
        return x if x.stride(1) == 1 else x.contiguous(memory_format=torch.channels_last)


class _FusedFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, operation: FusedModule, plans: dict[Hashable, Any], inputs: int, *arguments: Tensor) -> Any:
        op, operands = operation.op, arguments[: inputs + len(operation.constants)]
        saved_stages, recomputed = split_needed_products(op)
        if not plans:
            plans["forward"] = ForwardPlan(operation.unit, op, operands, torch.get_num_threads(), saved_stages)
        tensors = plans["forward"](operands, operation.pack_weights())
        names = [
            *range(len(operands)),
            *(("product", index) for index in saved_stages),
            *(("filters", index) for index in recomputed),
        ]
        names += ["result"] if op.moments and op.result == "map" else []
        ctx.operation, ctx.plans, ctx.names, ctx.operand_count = operation, plans, names, len(operands)
        ctx.save_for_backward(*(tensors[name] for name in names), *operation.weights)
        ctx.set_materialize_grads(False)
        aliases = [x.view_as(x) if x.ndim == 4 else None for x in operands[:inputs]]
        needs = zip(aliases, ctx.needs_input_grad[3:], strict=False)
        ctx.mark_non_differentiable(*(x for x, needed in needs if x is not None and not needed))
        return tensors.get("result"), tensors.get("moments"), *aliases

    @staticmethod
    @once_differentiable
    def backward(
        ctx: Any, grad_output: Tensor | None, grad_moments: Tensor | None, *alias_gradients: Tensor | None
    ) -> Any:
        operation, count, saved, forward = ctx.operation, ctx.operand_count, ctx.saved_tensors, ctx.plans["forward"]
        tensors, weights = dict(zip(ctx.names, saved, strict=False)), saved[len(ctx.names) :]
        batch_size, _, rows, columns = forward.grid
        if grad_output is not None:
            averaged = operation.op.result == "mean"
            tensors["incoming"] = operation.prepare_operand(
                grad_output / (rows * columns) if averaged else grad_output
            ).contiguous(memory_format=torch.channels_last)
        if grad_moments is not None:
            constant, square = grad_moments.contiguous() / (batch_size * rows * columns)
            tensors["constant"], tensors["slope"] = constant, 2 * square
        accumulated = {
            index: x.contiguous(memory_format=torch.channels_last)
            for index, x in enumerate(alias_gradients)
            if x is not None
        }
        needs = ctx.needs_input_grad[3:]
        key = needs, None if grad_output is None else grad_output.dtype, grad_moments is None, *accumulated
        if key not in ctx.plans:
            grad_operands, trainable_stages = (
                [index for index, needed in enumerate(part) if needed] for part in (needs[:count], needs[count:])
            )
            ctx.plans[key] = BackwardPlan(
                operation.unit, operation.op, saved[:count], forward.threads, grad_operands, trainable_stages
            )
        operand_gradients, filter_gradients = ctx.plans[key](tensors, weights, accumulated)
        return (
            None,
            None,
            None,
            *map(operand_gradients.get, range(count)),
            *map(filter_gradients.get, range(len(weights))),
        )


class BatchNormAffine(nn.Module):
    """Returns the scale and shift that a BatchNorm applies. Autograd differentiates them by the moments."""

    def __init__(self, norm: nn.BatchNorm2d) -> None:
        super().__init__()
        self.norm: Any = norm

    def forward(self, x: Tensor | None = None, moments: Tensor | None = None) -> tuple[Tensor, Tensor]:
        norm = self.norm
        mean, variance = norm.running_mean, norm.running_var
        if x is not None and moments is not None:
            mean, square = moments.unbind()
            variance, count = square.addcmul(mean, mean, value=-1).relu(), x.numel() // x.shape[1]
            with torch.no_grad():
                norm.running_mean.lerp_(mean, norm.momentum)
                norm.running_var.lerp_(variance * (count / max(1, count - 1)), norm.momentum)
                norm.num_batches_tracked += 1
        scale = (variance + norm.eps).rsqrt()
        if not norm.affine:
            return scale, -mean * scale
        scale = scale * norm.weight
        return scale, norm.bias.addcmul(mean, scale, value=-1)
