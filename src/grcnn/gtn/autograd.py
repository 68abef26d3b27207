"""The adapter between the NumPy kernels and torch's autograd."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.autograd.function import once_differentiable

from .arrays import Floats, Weights, to_numpy
from .limits import GraphError


def _get_tensor_options(parts: Sequence[Weights]) -> dict[str, Any]:
    """Return the result's dtype, at least float32 for sums of penalties, and device, preferring an accelerator."""
    tensors = [part for part in parts if isinstance(part, Tensor)]
    double = any(tensor.dtype == torch.float64 for tensor in tensors)
    device = next((tensor.device for tensor in tensors if not tensor.is_cpu), tensors[0].device)
    return {"dtype": torch.float64 if double else torch.float32, "device": device}


def unify_types(parts: Sequence[Weights]) -> list[Tensor]:
    options = _get_tensor_options(parts)
    return [part.to(**options) if isinstance(part, Tensor) else torch.tensor(part, **options) for part in parts]


def stack(items: Sequence[Weights], name: str) -> Tensor:
    tensors = unify_types(items)
    if any(tensor.ndim == 0 for tensor in tensors):
        tensors = [tensor.squeeze() for tensor in tensors]
    if len({tensor.shape for tensor in tensors}) > 1:
        raise GraphError(f"{name} must be a list of tensors of one shape")
    return torch.stack(tensors)


def take(weights: Tensor, index: NDArray[Any]) -> Tensor:
    indices = torch.from_numpy(np.require(index, requirements=["C", "W"])).to(weights.device)
    return _Take.apply(unify_types([weights])[0], indices)


class _Take(torch.autograd.Function):
    """Indexing that outlives a backward pass, so that one derived grammar serves many losses."""

    @staticmethod
    def forward(ctx: Any, weights: Tensor, indices: Tensor) -> Tensor:
        ctx.indices, ctx.size = indices, len(weights)
        return torch.nn.functional.pad(weights, (0, 1)).index_select(0, indices)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None]:
        return upstream.new_zeros(ctx.size + 1).index_add_(0, ctx.indices, upstream)[:-1], None


class _KnownGradient(torch.autograd.Function):
    """A result whose vector-Jacobian product comes from outside torch."""

    @staticmethod
    def forward(ctx: Any, result: Any, backward_function: Callable[[Tensor], Sequence[Any]], *sources: Any) -> Tensor:
        ctx.backward_function = backward_function
        ctx.source_options = [(s.device, s.dtype) if isinstance(s, Tensor) else None for s in sources]
        return torch.tensor(result, **_get_tensor_options(sources))

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        gradients = zip(ctx.backward_function(upstream), ctx.source_options, ctx.needs_input_grad[2:], strict=True)
        return (
            None,
            None,
            *(torch.from_numpy(g).to(*options) if needed else None for g, options, needed in gradients),
        )


def make_scalar(value: float, sources: Sequence[Weights], gradients: Sequence[Floats] | None) -> Tensor:
    def backward_function(upstream: Tensor) -> list[Floats]:
        if gradients is None:
            return [np.zeros(tuple(source.shape)) for source in sources]
        scale = upstream.item()
        return [gradient * scale for gradient in gradients]

    return _KnownGradient.apply(value, backward_function, *sources)


def make_vector(
    result: Floats, sources: Sequence[Weights], backward_function: Callable[[Floats], Sequence[Floats]]
) -> Tensor:
    return _KnownGradient.apply(result, lambda upstream: backward_function(to_numpy(upstream)), *sources)


def bind_autograd_mode(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function` under this thread's gradient and autocast modes, which other threads do not inherit."""
    gradient, inference = torch.is_grad_enabled(), torch.is_inference_mode_enabled()
    device = next((kind for kind in ("cuda", "cpu") if torch.is_autocast_enabled(kind)), None)
    if device is not None:
        function = _bind_autocast(function, device, torch.get_autocast_dtype(device))

    def wrapper(*arguments: Any) -> Any:
        with torch.inference_mode(inference), torch.set_grad_enabled(gradient):
            return function(*arguments)

    return wrapper


def _bind_autocast(function: Callable[..., Any], device: str, dtype: torch.dtype) -> Callable[..., Any]:
    def wrapper(*arguments: Any) -> Any:
        with torch.autocast(device, dtype):
            return function(*arguments)

    return wrapper
