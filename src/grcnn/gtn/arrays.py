"""Penalties as NumPy arrays or torch tensors, behind one set of functions.

Torch is imported only once a tensor has been seen.
"""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .limits import GraphError

type Ints = NDArray[np.int32]
type Longs = NDArray[np.int64]
type Floats = NDArray[np.float64]
type Flags = NDArray[np.bool_]
# A float64 array or a floating tensor; a Scalar is a float or a tensor of no dimensions.
type Weights = Any
type Scalar = Any


def is_tensor(value: object) -> bool:
    if type(value) is np.ndarray:  # The isinstance check against torch.Tensor is several times slower.
        return False
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def needs_gradient(*weights: Weights) -> bool:
    return any(is_tensor(w) and w.requires_grad for w in weights) and sys.modules["torch"].is_grad_enabled()


def get_tensor_versions(weights: Sequence[Weights]) -> list[int]:
    """Return the version counters of the tensors in `weights`, which in-place operations increment."""
    return [w._version for w in weights if is_tensor(w) and not w.is_inference()]


def freeze_array(array: NDArray[Any]) -> NDArray[Any]:
    """Make `array` read-only, so that what was validated stays valid."""
    array.setflags(write=False)
    return array


def as_weights(value: Any, name: str) -> Weights:
    """Return a tensor uncopied, so that a graph tracks its parameter; copy anything else to a read-only array."""
    if is_tensor(value):
        return value if value.is_floating_point() else value.float()
    if isinstance(value, (list, tuple)) and _contains_tensor(value):
        from . import autograd

        return autograd.stack([as_weights(item, name) for item in value], name)
    try:
        return freeze_array(np.array(value, dtype=np.float64, order="C"))
    except (TypeError, ValueError) as error:
        raise GraphError(f"{name} must be numbers: {error}") from None


def _contains_tensor(items: Sequence[Any]) -> bool:
    return any(_contains_tensor(item) if isinstance(item, (list, tuple)) else is_tensor(item) for item in items)


def as_indices(value: Any, name: str, low: int, high: int) -> Ints:
    """Return a read-only int32 copy, after validating that each integer is in [low, high]."""
    try:
        array = np.asarray(value.detach().cpu() if is_tensor(value) else value)
    except TypeError, ValueError:
        raise GraphError(f"{name} must be a flat list of integers") from None
    if array.ndim != 1 or (array.size and array.dtype.kind not in "iu"):
        raise GraphError(f"{name} must be a flat list of integers, not {array.dtype} {array.shape}")
    if array.size and (array.min() < low or array.max() > high):
        index = int(np.argmax((array < low) | (array > high)))
        raise GraphError(f"{name}[{index}] is {array[index]}, outside the range {low} to {high}")
    return freeze_array(array.astype(np.int32))


def to_numpy(weights: Weights) -> Floats:
    """Return read-only float64 values, as the kernels take them."""
    if is_tensor(weights):
        weights = weights.detach().cpu().double().contiguous().numpy()
    return freeze_array(weights)


def are_defined(*penalties: Floats) -> bool:
    """False if any penalty is NaN or minus infinity; plus infinity is valid, and disables an arc."""
    return all(array.size == 0 or array.min() > -np.inf for array in penalties)


def require_defined(*penalties: Floats) -> None:
    if not are_defined(*penalties):
        raise GraphError("a penalty is NaN or -inf, so paths cannot be ranked")


def take(weights: Weights, index: NDArray[Any]) -> Weights:
    """`weights[index]`, where the index one past the end gives 0."""
    if is_tensor(weights):
        from . import autograd

        return autograd.take(weights, index)
    return take_or(weights, index, 0.0)


def take_or(array: NDArray[Any], index: NDArray[Any], fill_value: Any) -> NDArray[Any]:
    """`array[index]`, where the index one past the end gives `fill_value`."""
    if 4 * len(index) > len(array) or not len(array):
        return np.append(array, fill_value).take(index)
    # A few arcs of a large grammar: do not copy it.
    return np.where(index < len(array), array.take(index, mode="clip"), fill_value)


def unify_types(*parts: Weights) -> Sequence[Weights]:
    """All arrays, or all tensors of one type on one device."""
    if not any(map(is_tensor, parts)):
        return parts
    from . import autograd

    return autograd.unify_types(parts)


def add(first: Weights, second: Weights) -> Weights:
    first, second = unify_types(first, second)
    return first + second


def join(parts: Sequence[Weights]) -> Weights:
    parts = unify_types(*parts)
    return sys.modules["torch"].cat(list(parts)) if is_tensor(parts[0]) else np.concatenate(parts)


def sum_scalars(*parts: Weights) -> Scalar:
    summed = join(parts).sum()
    return summed if is_tensor(summed) else float(summed)


def to_float(scalar: Scalar) -> float:
    return float(scalar.detach() if is_tensor(scalar) else scalar)


def make_scalar(value: float, sources: Sequence[Weights], gradients: Sequence[Floats] | None = None) -> Scalar:
    """`value` as a function of `sources`, with the given gradients (zero if None)."""
    if not any(map(is_tensor, sources)):
        return float(value)
    from . import autograd

    return autograd.make_scalar(value, sources, gradients)
