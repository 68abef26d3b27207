"""The package's logger, and formatting for its messages. It writes to stderr, so that stdout holds only results."""

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from grcnn.utils.text import escape_control_characters

_suppressed = ContextVar("suppressed", default=False)


class _StderrHandler(logging.Handler):
    """Looks up `sys.stderr` for each record, because notebooks and test runners replace it."""

    def emit(self, record: logging.LogRecord) -> None:
        print(escape_control_characters(self.format(record)), file=sys.stderr, flush=True)


logger = logging.getLogger("grcnn")
logger.setLevel(logger.level or logging.INFO)
logger.addHandler(_StderrHandler())
logger.addFilter(lambda _: not _suppressed.get() and os.environ.get("RANK", "0") == "0")  # under DDP, only rank 0 logs
logger.propagate = False


@contextmanager
def suppress_logging() -> Iterator[None]:
    """Drop the current thread's log records. Other threads keep logging."""
    with _suppressed.set(True):
        yield


def format_proportion(proportion: float, count: int, noun: str) -> str:
    """Format a proportion of `count` items, with Wilson's 95% interval if `count` is under 1,000."""
    text = f"{proportion:.2%} of {count:,} {noun}"
    if count >= 1000:
        return text
    prior = 1.96**2 / count
    center, margin = proportion + prior / 2, (prior * proportion * (1 - proportion) + prior**2 / 4) ** 0.5
    low, high = (max(0, center + sign * margin) / (1 + prior) for sign in (-1, 1))
    return f"{text} (95% interval: {low:.0%} to {high:.0%})"


def format_duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.1f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"
