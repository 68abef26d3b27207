"""The entry point, and its process-wide settings."""

import atexit
import gc
import io
import os
import sys
import warnings
from contextlib import suppress

_GC_THRESHOLD = 50_000  # allocations; at the default threshold, collection takes a fifth of a short command
_SIGNAL_EXIT_STATUSES = (130, 143)  # SIGINT, SIGTERM


def main() -> None:
    gc.set_threshold(_GC_THRESHOLD)
    os.environ["PYTHONSAFEPATH"] = "1"  # else libraries' subprocesses would import from the working directory
    atexit.register(_skip_final_collection)
    from grcnn.cli.app import app

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # on Windows a pipe gets a code page, which lacks most alphabets
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # torch reads it once; large tensors then get huge pages
    warnings.filterwarnings("ignore", module="PIL")  # an unreadable image raises InputError instead
    warnings.filterwarnings("ignore", "Grad strides do not match")  # a tied 1x1 kernel's layouts are equivalent
    try:
        app(prog_name="grcnn")
    except SystemExit as exit_request:
        if isinstance(exit_request.code, int) and exit_request.code in _SIGNAL_EXIT_STATUSES:
            _exit_without_joining_threads(exit_request.code)
        raise


def _exit_without_joining_threads(status: int) -> None:
    """After an interrupted `torch.compile`, the interpreter would wait for every queued C++ compilation."""
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError):  # a closed pipe
            stream.flush()
    os._exit(status)


def _skip_final_collection() -> None:
    """The collection at exit takes 0.5 s with torch. Triton, if loaded, would report frozen objects as leaks."""
    if "triton" not in sys.modules:
        gc.freeze()
