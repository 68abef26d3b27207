"""Dynamic batching of concurrent requests."""

import asyncio
import math
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

from grcnn.server.workers import BatchFunction, ThreadWorker

_MAX_BATCH_SIZE = 64
_REFILL_SECONDS = 0.005


class _Job(NamedTuple):
    key: Hashable
    function: BatchFunction
    item: Any
    future: asyncio.Future[Any]


class BatchQueue:
    """Runs jobs oldest first, on `workers`. Call it from the event loop.

    Each worker takes an equal fraction of the jobs in flight. When a batch ends, its worker waits briefly for as many
    jobs, because clients send their next request at once. Otherwise no job waits for others to arrive.
    """

    def __init__(self, workers: Sequence[ThreadWorker]) -> None:
        self._jobs: list[_Job] = []
        self._workers = workers
        self._running: dict[ThreadWorker, list[_Job]] = {}
        self._min_job_count = 1  # that must be queued for a batch to start
        self._refill_timer: asyncio.TimerHandle | None = None

    @property
    def is_idle(self) -> bool:
        return not (self._jobs or self._running)

    def submit(self, key: Hashable, function: BatchFunction, item: object) -> asyncio.Future[Any]:
        """Queue `item`. `function` maps a batch of items with equal `key` to their results. Cancelling skips it."""
        loop = asyncio.get_running_loop()
        self._jobs.append(job := _Job(key, function, item, loop.create_future()))
        if len(self._jobs) == self._min_job_count:
            loop.call_soon(self._dispatch_batches)  # after the other requests that have already arrived
        return job.future

    def run[R](self, function: Callable[[], R]) -> asyncio.Future[R]:
        """Queue a call that is batched with no other."""
        return self.submit(object(), lambda _context, _items: [function()], None)

    def close(self) -> None:
        for worker in self._workers:
            worker.close()

    def _compute_batch_size(self, key: Hashable) -> int:
        job_count = sum(job.key == key for job in chain(self._jobs, *self._running.values()))
        return min(math.ceil(job_count / len(self._workers)), _MAX_BATCH_SIZE)

    def _dispatch_batches(self) -> None:
        if self._refill_timer:
            self._refill_timer.cancel()
        self._min_job_count, self._refill_timer = 1, None
        self._jobs = [job for job in self._jobs if not job.future.cancelled()]
        for worker in self._workers:
            if self._jobs and worker not in self._running:
                key = self._jobs[0].key
                batch = [job for job in self._jobs if job.key == key][: self._compute_batch_size(key)]
                self._running[worker], taken = batch, {job.future for job in batch}
                self._jobs = [job for job in self._jobs if job.future not in taken]
                outcomes = worker.submit(batch[0].function, [job.item for job in batch])
                outcomes.add_done_callback(partial(self._finish_batch, worker))

    def _finish_batch(self, worker: ThreadWorker, outcomes: asyncio.Future[list[Any]]) -> None:
        self._min_job_count = self._compute_batch_size(self._running[worker][0].key)
        for job, outcome in zip(self._running.pop(worker), outcomes.result(), strict=True):
            if not job.future.cancelled():
                (job.future.set_exception if isinstance(outcome, Exception) else job.future.set_result)(outcome)
        if self._min_job_count == 1 or len(self._jobs) >= self._min_job_count:
            self._dispatch_batches()
        elif self._refill_timer is None:
            self._refill_timer = asyncio.get_running_loop().call_later(_REFILL_SECONDS, self._dispatch_batches)
