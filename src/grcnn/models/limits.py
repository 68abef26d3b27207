"""A limit on network size, because configs are untrusted input."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from grcnn.errors import UsageError

MAX_PARAMETERS = 500_000_000
_HINT = "lower the model's widths or steps"


@contextmanager
def limit_parameter_count() -> Iterator[None]:
    """Raise `UsageError` as soon as a network under construction exceeds `MAX_PARAMETERS`."""
    with report_out_of_memory(f"{_HINT} (the limit is {MAX_PARAMETERS:,} weights)"), _ParameterCounter():
        yield


class _ParameterCounter(TorchFunctionMode):
    """Counts the elements of `torch.empty` calls, which is how torch's layers allocate parameters."""

    count = 0

    def __torch_function__(self, function: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function is torch.empty and args:
            self.count += math.prod(args if isinstance(args[0], int) else args[0])
            if self.count > MAX_PARAMETERS:
                raise UsageError(f"the model exceeds the limit of {MAX_PARAMETERS:,} weights; {_HINT}")
        return function(*args, **kwargs or {})


@contextmanager
def report_out_of_memory(hint: str) -> Iterator[None]:
    """Convert an allocation failure to a `UsageError` with `hint`. On a CPU, torch raises a plain `RuntimeError`."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, MemoryError | torch.OutOfMemoryError) or "DefaultCPUAllocator" in str(error):
            raise UsageError(f"ran out of memory; {hint}") from error
        raise
