"""Deadlines for work that cannot be planned in advance, checked cooperatively by the code that does it."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar


class DeadlineExceeded(BaseException):
    """Not an `Exception`, which Numba and the file readers would translate into their own errors."""


class Deadline:
    def __init__(self, name: str) -> None:
        self._end_time = ContextVar(name, default=math.inf)

    @contextmanager
    def apply(self, end_time: float) -> Iterator[None]:
        """Make `check` raise in this block and thread once `time.monotonic()` exceeds `end_time`."""
        with self._end_time.set(end_time):
            yield

    def check(self) -> None:
        if time.monotonic() > self._end_time.get():
            raise DeadlineExceeded


listing_deadline = Deadline("listing_deadline")  # checked for each directory, annotation file and label list row
jit_deadline = Deadline("jit_deadline")  # checked before Numba compiles a kernel that is not in its cache
