"""The process-wide glibc allocator setting."""

import ctypes
import os
import platform
from functools import cache

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4  # `mallopt` parameters


@cache
def retain_freed_memory() -> None:
    """Stop glibc from returning large freed blocks to the kernel, unless `GRCNN_RETAIN_MEMORY` is 0.

    The page faults of reallocating activations can take half of a training step. The setting lasts for the process,
    and keeps its resident size at the peak, which a long-running server may not want.
    """
    if os.environ.get("GRCNN_RETAIN_MEMORY") != "0" and platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, -1)
