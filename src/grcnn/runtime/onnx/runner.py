"""An ONNX file as a predictor's runner."""

import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache, lru_cache
from typing import Any

import numpy as np

from grcnn.errors import InputError, UsageError
from grcnn.models.model_config import TaskName
from grcnn.models.validation import validate_model_config
from grcnn.runtime.onnx.metadata import Metadata
from grcnn.runtime.onnx.sessions import RUNTIMES, select_runtime
from grcnn.runtime.onnx.validation import validate_graph
from grcnn.transforms.preprocessing import FIXED_SIZE_FITS
from grcnn.utils.cpu import get_cpu_count

_MICRO_BATCH_PIXELS = 1 << 14
_MAX_SESSIONS = 4


class OnnxRunner:
    """Thread-safe. `source` names the graph in error messages."""

    def __init__(self, graph: bytes, source: object, runtime: str | None = None, device: str | None = None) -> None:
        self._source, self._lock = source, threading.Lock()
        device = "cpu" if device in (None, "auto") else str(device)
        runtime_type = RUNTIMES[select_runtime(runtime, device)]
        self._validate_graph(graph)
        with self._translate_errors():
            self.runtime = runtime_type(graph, device)
        self.config, parts, float32 = Metadata.from_entries(self.runtime.metadata, source)
        self.network_config: Any = validate_model_config(self.config, source)
        if self.network_config is None and self.config.task != TaskName.CLASSIFY:
            raise InputError(
                f"{source}: names no architecture, which task {self.config.task} needs; use its checkpoint"
            )
        for part in parts.values():
            self._validate_graph(part)
        preprocessing = self.config.preprocessing
        self._is_cpu = device == "cpu"
        self._has_fixed_size = preprocessing is not None and preprocessing.fit in FIXED_SIZE_FITS
        # Sessions are cached by process ID too: after a fork, the parent's would wait for threads that do not exist.
        self._get_part_session = cache(lambda name, _pid: runtime_type(parts[name]).create_session(float32=True))
        self._get_session = lru_cache(_MAX_SESSIONS)(
            lambda shape, throughput, _pid: self.runtime.create_session(shape, throughput=throughput, float32=float32)
        )

    def run_batch(self, inputs: np.ndarray) -> np.ndarray:
        """On a CPU, micro-batches that fit the cache run in parallel if there is one for each core."""
        capacity = min(_MICRO_BATCH_PIXELS // (inputs.shape[2] * inputs.shape[3]), len(inputs) // get_cpu_count())
        size = len(inputs) if not self._is_cpu else 1 if self._has_fixed_size else max(1, capacity)
        jobs = [[np.ascontiguousarray(inputs[start : start + size])] for start in range(0, len(inputs), size)]
        with self._translate_errors():
            with self._lock:
                shape = jobs[0][0].shape if self._has_fixed_size else None
                session = self._get_session(shape, len(jobs) >= get_cpu_count(), os.getpid())
            return np.concatenate([outputs[0] for outputs in session(jobs)])

    def run_part(self, name: str, *inputs: np.ndarray) -> Sequence[np.ndarray]:
        with self._lock, self._translate_errors():
            return self._get_part_session(name, os.getpid())([inputs])[0]

    def warm_up(self, example: np.ndarray, sample_count: int = 0) -> None:
        """Compile the session for batches like `example`."""
        self.run_batch(example)

    def _validate_graph(self, graph: bytes) -> None:
        try:
            validate_graph(graph)
        except ValueError as error:
            raise InputError(f"{self._source}: is not run, since {error}; export it again") from error

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except UsageError:
            raise
        except Exception as error:  # the runtimes' exceptions have no other common base class
            cause = " ".join(str(error).split())[-200:]
            raise InputError(
                f"{self._source}: cannot be run ({cause}); export it again, or try another `runtime`"
            ) from error
