"""Training progress: a live bar on a terminal, otherwise a log line every minute."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from grcnn.engine.distributed import get_rank
from grcnn.utils.logging import format_duration, logger

_LOG_INTERVAL_SECONDS = 60

type ShowProgress = Callable[[float, float, str], None]  # progress from 0 to 1, remaining seconds, caption


@contextmanager
def open_progress_display() -> Iterator[ShowProgress]:
    if not sys.stderr.isatty() or get_rank():
        yield _create_progress_logger()
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

    columns = TextColumn("{task.description}"), BarColumn(), TaskProgressColumn(), TextColumn("{task.fields[eta]}")
    with Progress(*columns, console=Console(stderr=True), transient=True, refresh_per_second=2) as bar:
        task = bar.add_task("starting", total=1, eta="")
        yield lambda progress, remaining_seconds, caption: bar.update(
            task, completed=progress, description=caption, eta=f"{format_duration(remaining_seconds)} left"
        )


def _create_progress_logger() -> ShowProgress:
    last_time = time.monotonic()

    def log_progress(progress: float, remaining_seconds: float, caption: str) -> None:
        nonlocal last_time
        if time.monotonic() - last_time > _LOG_INTERVAL_SECONDS:
            last_time = time.monotonic()
            logger.info(f"  {progress:.0%} done, {format_duration(remaining_seconds)} left ({caption})")

    return log_progress
