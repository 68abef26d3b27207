"""The threads and processes that run batches."""

import asyncio
import os
import signal
import traceback
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from typing import Any, NoReturn

import torch
from starlette.exceptions import HTTPException

from grcnn.errors import GrcnnError
from grcnn.utils.logging import logger, suppress_logging

type BatchFunction = Callable[[Any, list[Any]], Sequence[Any]]  # (a worker's context, items) -> results


class ThreadWorker:
    """Runs one batch at a time, with `thread_count` torch threads."""

    def __init__(self, context: object, thread_count: int) -> None:
        self._context, self._thread_count = context, thread_count
        self._executor = ThreadPoolExecutor(1, "grcnn-worker", self._set_thread_count)

    def submit(self, function: BatchFunction, items: list[Any]) -> asyncio.Future[list[Any]]:
        """The future's result has each item's result or exception."""
        return asyncio.wrap_future(self._executor.submit(_compute_outcomes, function, self._context, items))

    def close(self) -> None:
        """End the worker's process, if it has one. Its thread ends when the worker is garbage-collected."""

    def _set_thread_count(self) -> None:
        torch.get_num_threads()  # a thread's first call applies the process's default, which would override ours
        torch.set_num_threads(self._thread_count)


class ProcessWorker(ThreadWorker):
    """Runs batches in a fork of this process, which inherits `context` and has a GIL of its own.

    Functions, items and results are pickled. Create it while no other thread runs Python code. If the fork is killed,
    later batches run in this process, since forking again would no longer be safe.
    """

    def __init__(self, context: object, thread_count: int) -> None:
        super().__init__(context, thread_count)
        self._connection, child_connection = Pipe()
        self._process_id = os.fork()
        if not self._process_id:
            self._connection.close()
            self._run_child(child_connection)
        child_connection.close()

    def submit(self, function: BatchFunction, items: list[Any]) -> asyncio.Future[list[Any]]:
        if self._connection.closed:
            return super().submit(function, items)
        with suppress(ConnectionError):  # `_receive_outcomes` reports it
            self._connection.send((function, items))
        outcomes = (loop := asyncio.get_running_loop()).create_future()
        loop.add_reader(self._connection.fileno(), self._receive_outcomes, len(items), outcomes)
        return outcomes

    def close(self) -> None:
        if not self._connection.closed:
            self._connection.close()
            os.kill(self._process_id, signal.SIGKILL)
            os.waitpid(self._process_id, 0)

    def _run_child(self, connection: Connection) -> NoReturn:
        """Exit when the parent does. A signal to the whole process group must not end the requests in flight."""
        try:
            for signal_number in (signal.SIGINT, signal.SIGTERM):
                signal.signal(signal_number, signal.SIG_IGN)
            # In a new thread, because the forking thread's OpenMP pool refers to threads that no longer exist.
            self._executor.submit(self._serve_batches, connection).result()
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(0)

    def _serve_batches(self, connection: Connection) -> None:
        with suppress(EOFError, ConnectionError):
            while True:
                function, items = connection.recv()
                connection.send([_make_picklable(x) for x in _compute_outcomes(function, self._context, items)])

    def _receive_outcomes(self, item_count: int, outcomes: asyncio.Future[list[Any]]) -> None:
        outcomes.get_loop().remove_reader(self._connection.fileno())
        os.set_blocking(self._connection.fileno(), True)  # uvloop makes what it polls non-blocking
        try:
            outcomes.set_result(self._connection.recv())
        except EOFError, OSError:
            self.close()
            logger.warning("A worker process was killed, perhaps for lack of memory; a thread replaces it")
            detail, headers = "a worker process was killed; try again", {"Retry-After": "1"}
            outcomes.set_result([HTTPException(503, detail, headers) for _ in range(item_count)])


def _compute_outcomes(function: BatchFunction, context: object, items: list[Any]) -> list[Any]:
    """A failed batch is retried item by item, so that an item fails alone."""
    try:
        with suppress_logging():  # log lines may quote an upload
            return list(function(context, items))
    except Exception as error:
        return [error] if len(items) == 1 else [_compute_outcomes(function, context, [item])[0] for item in items]


def _make_picklable(outcome: object) -> object:
    """An unexpected exception becomes text, which also keeps its traceback."""
    if isinstance(outcome, GrcnnError):
        return GrcnnError(str(outcome))
    return RuntimeError("".join(traceback.format_exception(outcome))) if isinstance(outcome, Exception) else outcome
