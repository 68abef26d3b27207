"""Lazy Numba compilation. Importing Numba takes most of a second, so it is deferred to the first kernel call."""

import multiprocessing
import sys
import threading
from collections.abc import Callable
from functools import cache, update_wrapper
from typing import Any, cast

import numpy as np

from grcnn.utils.deadlines import jit_deadline

# Numba needs one integer type in a list or tuple, and recompiles a callee for each literal argument.
to_int64 = cast(Callable[[Any], int], np.int64)

_MAX_INTERPRETED_STEPS = 10_000  # about 50 ms
_pending_kernels: list[_LazyKernel] = []
_lock = threading.Lock()


def kernel[F: Callable[..., Any]](function: F, *, parallel: bool = False, reorder: bool = False) -> F:
    """Compile on first use, cache on disk, and run without the GIL.

    Batches of graphs use threads, because a `parallel` kernel kills a forked DataLoader worker that calls it.
    `reorder` allows reassociating sums, and thus vectorizing them.
    """
    # Unless inlined, a callee is compiled twice with different summation orders, and a cached caller gets the other.
    fastmath = {"fastmath": {"reassoc", "contract", "arcp", "nsz"}, "forceinline": True} if reorder else {}
    return cast(F, _LazyKernel(function, {"cache": True, "nogil": True, "parallel": parallel} | fastmath))


def inline_kernel[F: Callable[..., Any]](function: F) -> F:
    """Inline `function` into the kernels that call it, which avoids reference counting of its array arguments."""
    return cast(F, _LazyKernel(function, {"inline": "always"}))


def tiered_kernel[F: Callable[..., Any]](count_steps: Callable[..., int]) -> Callable[[F], F]:
    """Interpret a kernel until the total `count_steps(*arguments)` of its calls justifies starting Numba."""

    def decorate(function: F) -> F:
        lazy_kernel: Any = kernel(function)
        lazy_kernel.count_steps = count_steps
        return lazy_kernel

    return decorate


class _LazyKernel:
    def __init__(self, function: Any, options: dict[str, Any]) -> None:
        update_wrapper(self, function)
        self.function, self.options = function, options
        self.compiled: Any = None
        self.count_steps: Callable[..., int] | None = None
        self._step_count = 0
        _pending_kernels.append(self)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self.compiled is None:
            self._step_count += self.count_steps(*args, **kwargs) if self.count_steps else _MAX_INTERPRETED_STEPS
            if self._step_count < _MAX_INTERPRETED_STEPS:
                return self.function(*args, **kwargs)
            _bind_pending_kernels()
        return self.compiled(*args, **kwargs)


def _bind_pending_kernels() -> None:
    """Numba resolves callees through module globals, so each lazy kernel there is replaced by its dispatcher."""
    with _lock:
        _register_compile_listener()
        dispatchers = {lazy: _create_dispatcher(lazy) for lazy in list(_pending_kernels)}
        for namespace in {id(lazy.function.__globals__): lazy.function.__globals__ for lazy in dispatchers}.values():
            namespace |= {
                name: dispatchers.get(value, value.compiled)
                for name, value in list(namespace.items())
                if isinstance(value, _LazyKernel)
            }
        for lazy, dispatcher in dispatchers.items():
            lazy.compiled = dispatcher
        del _pending_kernels[: len(dispatchers)]


@cache
def _register_compile_listener() -> None:
    """Check `jit_deadline`, and on a terminal explain the first delay. Loading from the cache triggers neither."""
    from numba.core import event

    class CompileListener(event.Listener):
        should_notify = bool(sys.stderr and sys.stderr.isatty())

        def on_start(self, compile_event: Any) -> None:
            jit_deadline.check()
            in_package = compile_event.data["dispatcher"].py_func.__module__.startswith("grcnn.")
            if self.should_notify and in_package and multiprocessing.parent_process() is None:
                self.should_notify = False
                print("Compiling kernels, which can take a minute. Later runs reuse them.", file=sys.stderr, flush=True)

        def on_end(self, compile_event: Any) -> None:
            pass

    event.register("numba:compile", CompileListener())


def _create_dispatcher(lazy: _LazyKernel) -> Any:
    import numba

    options: Any = lazy.options | {"error_model": "numpy"}
    try:
        return numba.njit(**options)(lazy.function)
    except RuntimeError:  # no writable cache directory: compile in each process
        return numba.njit(**options | {"cache": False})(lazy.function)
