"""Prediction on a split during training: sharded over the processes, and limited by the run's time budget."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

import numpy as np

from grcnn.engine import distributed

_FIRST_CHUNK_SIZE = 4
_CHUNK_GROWTH = 3  # the next chunk has at most this multiple of the samples predicted so far
_MIN_REUSED_COUNT = 64  # a smaller subset probably reflects start-up time, so the next evaluation may exceed it


@dataclass
class EvaluationLimit:
    deadline: float | None  # of `time.monotonic()`
    # For each truncated split, its evaluated and total sample counts. Later evaluations reuse that subset.
    truncated: dict[str, tuple[int, int]] = field(default_factory=dict)


_limit = ContextVar[EvaluationLimit | None]("evaluation_limit", default=None)


@contextmanager
def limit_evaluation(limit: EvaluationLimit) -> Iterator[None]:
    with _limit.set(limit):
        yield


def predict_split[T](
    name: str, sample_count: int, predict_samples: Callable[[np.ndarray], Sequence[T]]
) -> tuple[np.ndarray, list[T]]:
    """Return the indices of the evaluated samples, and the concatenated results of `predict_samples` in that order.

    `predict_samples` takes sample indices; each process calls it on its own shard. Without a deadline all samples are
    evaluated in order. With one they are evaluated in a fixed random order, for as long as time remains.
    """
    limit = _limit.get()
    if limit is None or limit.deadline is None:
        return np.arange(sample_count), _predict_sharded(predict_samples, np.arange(sample_count))
    previous_count, _ = limit.truncated.pop(name, (0, 0))
    max_count = previous_count if previous_count >= _MIN_REUSED_COUNT else sample_count
    order = np.random.default_rng(0).permutation(sample_count)[:max_count]
    predictions, count, chunk_size = list[T](), 0, _FIRST_CHUNK_SIZE * distributed.get_world_size()
    while chunk_size > 0 and len(chunk := order[count : count + chunk_size]):
        start = time.monotonic()
        predictions += _predict_sharded(predict_samples, chunk)
        count, now = count + len(chunk), time.monotonic()
        chunk_seconds, overrun_seconds = distributed.reduce_max([now - start, now - limit.deadline])
        # Half of the remaining time at once, as the time per sample varies.
        affordable = -overrun_seconds / 2 * len(chunk) / max(chunk_seconds, 1e-9)
        chunk_size = int(min(_CHUNK_GROWTH * count, affordable))
    if count < sample_count:
        limit.truncated[name] = count, sample_count
    return order[:count], predictions


def _predict_sharded[T](predict_samples: Callable[[np.ndarray], Sequence[T]], indices: np.ndarray) -> list[T]:
    shard = np.array_split(indices, distributed.get_world_size())[distributed.get_rank()]
    shards = distributed.gather_objects(predict_samples(shard) if len(shard) else [])
    return [prediction for predictions in shards for prediction in predictions]
