"""A thread-parallel `map` over batches of graphs."""

import os
import sys
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from .limits import GraphError


def parallel_map[T](function: Callable[..., T], *batches: Iterable[Any], workers: int | None = None) -> list[T]:
    """`map` on threads, which run in parallel because the kernels release the GIL. They also compute gradients."""
    columns = [list(batch) for batch in batches]
    sizes = sorted({len(column) for column in columns})
    if len(sizes) != 1:
        raise GraphError(f"the batches must have one length, not {sizes}")
    workers = min((os.process_cpu_count() or 1) if workers is None else workers, sizes[0])
    if workers <= 1:
        return list(map(function, *columns, strict=True))
    if "torch" in sys.modules:
        from .autograd import bind_autograd_mode

        function = bind_autograd_mode(function)
    # A pool per call: one that is kept would have no threads in a forked worker.
    with ThreadPoolExecutor(workers) as pool:
        return list(pool.map(function, *columns))
