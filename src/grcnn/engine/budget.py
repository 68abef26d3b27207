"""Training progress, measured in steps or against the wall clock."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager

from grcnn.engine.recipe import Recipe
from grcnn.errors import UsageError
from grcnn.utils.deadlines import DeadlineExceeded, listing_deadline

_FINALIZATION_SECONDS = 4.0  # saving and plotting
_INFERENCE_COST = 0.45  # of one sample, relative to training on it, with a margin
_MAX_RESERVED_FRACTION = 1 / 3  # of `minutes`, for the work after the last step
_MAX_PAUSE_FRACTION, _MIN_PAUSE_SECONDS = 0.12, 5.0  # the time limit of one validation or flip probe
_GRACE_SECONDS = 3.0  # by which evaluation may overrun `minutes` before it is truncated
_JIT_GRACE_SECONDS = 4.0  # likewise for starting to compile a kernel, which takes up to 5 seconds
_MIN_LISTING_SECONDS = 10.0


def compute_remaining_seconds(recipe: Recipe, start_time: float) -> float:
    """Infinite for a budget in epochs."""
    return start_time + 60 * (recipe.minutes or math.inf) - time.monotonic()


@contextmanager
def limit_listing(minutes: float | None, start_time: float) -> Iterator[None]:
    """Raise `UsageError` if listing files and parsing labels spends the whole budget, which leaves nothing to train."""
    end_time = max(start_time + 60 * (minutes or math.inf), time.monotonic() + _MIN_LISTING_SECONDS)
    try:
        with listing_deadline.apply(end_time):
            yield
    except DeadlineExceeded:
        raise UsageError(
            f"listing the files and labels of `data` takes more than {minutes:g} minutes; "
            "raise `minutes`, set `epochs` instead, or pass a part of the data"
        ) from None


class Budget:
    def __init__(self, recipe: Recipe, steps_per_epoch: int, final_sample_count: int, start_time: float) -> None:
        """`start_time` is the `time.monotonic()` at which the run would have started, had it never been stopped."""
        self.total_seconds = None if recipe.minutes is None else 60 * recipe.minutes
        self.total_steps = steps_per_epoch * (recipe.epochs or 0)
        self.start_time = start_time
        self.step_seconds = self.validation_seconds = 0.0
        self.timed_steps = 0
        self._final_steps = _INFERENCE_COST * final_sample_count / (recipe.batch_size * recipe.accumulate_batches)

    @property
    def elapsed_seconds(self) -> float:
        return time.monotonic() - self.start_time

    def record_step(self, progress: float, updates: int, step_seconds: float) -> float:
        """Return the progress, from 0 to 1, after a step that took `step_seconds`."""
        self.timed_steps += 1
        # A moving average, in which the second step replaces the slow first one.
        self.step_seconds += (step_seconds - self.step_seconds) / min(max(1, self.timed_steps - 1), 20)
        if self.total_steps:
            return updates / self.total_steps
        # The remaining schedule is spread over the remaining time, so that compilation, validation and saving
        # compress it evenly instead of skipping a part.
        remaining = self.estimate_remaining_seconds(updates)
        increment = (1 - progress) * step_seconds / (step_seconds + remaining or 1)
        return 1.0 if self.is_exhausted(updates) else progress + increment

    def is_exhausted(self, updates: int) -> bool:
        """Whether a time budget is too short for another step."""
        return self.total_seconds is not None and self.estimate_remaining_seconds(updates) <= self.step_seconds

    def estimate_remaining_seconds(self, updates: int) -> float:
        """The time until the last step ends."""
        if self.total_seconds is None:
            return (self.total_steps - updates) * self.step_seconds
        # The validation split is evaluated twice more: after the last step, and with the selected weights.
        evaluation_seconds = max(self._final_steps * self.step_seconds, 2 * self.validation_seconds)
        reserved = min(_FINALIZATION_SECONDS + evaluation_seconds, _MAX_RESERVED_FRACTION * self.total_seconds)
        return max(0.0, self.total_seconds - reserved - self.elapsed_seconds)

    def get_jit_deadline(self) -> float:
        """The `time.monotonic()` after which an evaluation may not start to compile a Numba kernel."""
        return self.start_time + (self.total_seconds or math.inf) + _JIT_GRACE_SECONDS

    def get_deadline(self, *, final: bool = False) -> float | None:
        """The `time.monotonic()` by which an evaluation that starts now must end; None for a budget in epochs."""
        if self.total_seconds is None:
            return None
        # If loading the data or one step has spent the whole budget, the metrics still get a usable sample.
        now = time.monotonic()
        end = max(self.start_time + self.total_seconds + _GRACE_SECONDS, now + _GRACE_SECONDS / 2)
        return end if final else min(end, now + max(_MIN_PAUSE_SECONDS, _MAX_PAUSE_FRACTION * self.total_seconds))
