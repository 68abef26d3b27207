"""The batch queue, and its thread and process workers."""

import asyncio
import os
import signal
import sys
import threading
from contextlib import closing

import pytest
import torch
import uvicorn

from grcnn.errors import GrcnnError, UsageError
from grcnn.server.batching import BatchQueue
from grcnn.server.workers import ProcessWorker, ThreadWorker

needs_fork = pytest.mark.skipif(sys.platform != "linux", reason="workers are forked only on Linux")
pytestmark = pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")


@pytest.fixture(autouse=True)
def restore_thread_count():
    """The count that a worker sets is the default for threads that start later."""
    thread_count = torch.get_num_threads()
    yield
    torch.set_num_threads(thread_count)


def run_jobs(workers, submit_jobs):
    with closing(BatchQueue(workers)) as queue:
        return asyncio.run(submit_jobs(queue), loop_factory=uvicorn.Config("").get_loop_factory())


def call_items(context, functions):
    return [function(context) for function in functions]


def multiply_matrices(size):
    return (torch.ones(size, size) @ torch.ones(size, size)).sum().item(), torch.get_num_threads(), os.getpid()


def raise_usage_error(_context):
    raise UsageError("invalid option")


def kill_process(_context):
    os.kill(os.getpid(), signal.SIGKILL)


def test_queue_batches_by_key_skips_cancelled_jobs_and_isolates_errors():
    batches = []

    def invert(_context, numbers):
        batches.append(numbers)
        return [1 / number for number in numbers]

    async def submit_jobs(queue):
        jobs = [queue.submit(key, invert, number) for key, number in zip("abaab", (1, 0, 2, 5, 4), strict=True)]
        jobs.pop(3).cancel()
        return await asyncio.gather(*jobs, return_exceptions=True)

    first, error, *others = run_jobs([ThreadWorker(None, 1)], submit_jobs)
    assert (first, type(error), others) == (1, ZeroDivisionError, [0.5, 0.25])
    assert batches == [[1, 2], [0, 4], [0], [4]]


def test_workers_run_equal_batches_concurrently_with_separate_thread_counts():
    def describe_batch(barrier, items):
        barrier.wait(60)
        return [(len(items), torch.get_num_threads())] * len(items)

    async def submit_jobs(queue):
        results = await asyncio.gather(*(queue.submit("key", describe_batch, index) for index in range(16)))
        return results, await queue.run(list)  # fewer jobs than the workers wait for

    barrier = threading.Barrier(2)
    workers = [ThreadWorker(barrier, 1), ThreadWorker(barrier, 3)]
    assert run_jobs(workers, submit_jobs) == ([(8, 1)] * 8 + [(8, 3)] * 8, [])


@needs_fork
def test_fork_uses_several_threads_after_its_parent_did_and_returns_errors():
    async def submit_jobs(queue):
        jobs = [queue.submit("key", call_items, item) for item in (multiply_matrices, raise_usage_error, len)]
        return await asyncio.gather(*jobs, return_exceptions=True)

    torch.set_num_threads(2)
    multiply_matrices(512)
    (total, thread_count, process_id), expected, unexpected = run_jobs([ProcessWorker(512, 2)], submit_jobs)
    assert (total, thread_count, process_id != os.getpid()) == (512**3, 2, True)
    assert (type(expected), str(expected)) == (GrcnnError, "invalid option")
    assert (type(unexpected), "in call_items" in str(unexpected)) == (RuntimeError, True)
    with pytest.raises(ProcessLookupError):
        os.kill(process_id, 0)


def echo_items(_context, items):
    return items


@needs_fork
def test_fork_transfers_more_than_a_socket_buffer():
    contents = [bytes([index]) * 5_000_000 for index in range(3)]

    async def submit_jobs(queue):
        return [await queue.submit("key", echo_items, content) for content in contents]

    assert run_jobs([ProcessWorker(None, 1)], submit_jobs) == contents


@needs_fork
def test_killed_fork_fails_its_batch_with_503_and_a_thread_replaces_it():
    async def submit_jobs(queue):
        (error,) = await asyncio.gather(queue.submit("key", call_items, kill_process), return_exceptions=True)
        return error.status_code, await queue.submit("key", call_items, multiply_matrices)

    assert run_jobs([ProcessWorker(2, 1)], submit_jobs) == (503, (8, 1, os.getpid()))
