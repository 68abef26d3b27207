"""OpenVINO and onnxruntime behind one interface, imported with their telemetry disabled."""

import os
import re
import sys
import threading
from collections import deque
from collections.abc import Callable, Sequence
from functools import cache
from importlib.util import find_spec
from typing import Any, Protocol

import numpy as np

from grcnn.errors import UsageError
from grcnn.utils.cpu import get_cpu_count

type Arrays = Sequence[np.ndarray]
type Shape = tuple[int, ...]
_OPENVINO_LOCK = threading.Lock()  # two threads that make the first call of a binding at the same time deadlock
_CUDA_PROVIDER = "CUDAExecutionProvider"


class Session(Protocol):
    def __call__(self, jobs: Sequence[Arrays]) -> list[Arrays]:
        """Return the graph's outputs for each job's inputs. Thread-safe."""


class Runtime(Protocol):
    metadata: dict[str, str]

    def create_session(self, shape: Shape | None = None, *, throughput: bool = False, float32: bool = False) -> Session:
        """`shape` fixes the input shape. `throughput` runs jobs in parallel, instead of minimizing their latency."""


class OpenVino:
    """Computes in bf16 if the CPU has it, unless `float32`."""

    def __init__(self, graph: bytes, device: str = "cpu") -> None:
        with _OPENVINO_LOCK:
            self._core = _get_openvino_core()
            self._model = model = self._core.read_model(graph)
            entries = model.get_rt_info(["framework"]).astype(dict) if model.has_rt_info(["framework"]) else {}
            self.metadata = {key: str(entry.value) for key, entry in entries.items()}

    def create_session(self, shape: Shape | None = None, *, throughput: bool = False, float32: bool = False) -> Session:
        options = {"PERFORMANCE_HINT": "THROUGHPUT", "NUM_STREAMS": str(get_cpu_count())} if throughput else {}
        options |= {"INFERENCE_PRECISION_HINT": "f32"} if float32 else {}
        with _OPENVINO_LOCK:
            model = self._model.clone()
            if shape:
                model.reshape(list(shape))
            compiled = self._core.compile_model(model, "CPU", options)
        return _RequestPool(compiled, 2 * get_cpu_count() if throughput else 1)


class _RequestPool:
    """Each call keeps up to `max_in_flight` inference requests running, and leaves them for reuse."""

    def __init__(self, compiled: Any, max_in_flight: int) -> None:
        self._compiled, self._max_in_flight, self._idle = compiled, max_in_flight, list[Any]()

    def __call__(self, jobs: Sequence[Arrays]) -> list[Arrays]:
        results, in_flight = [], deque[Any]()
        for job in jobs:
            with _OPENVINO_LOCK:
                in_flight.append(self._idle.pop() if self._idle else self._compiled.create_infer_request())
                in_flight[-1].start_async(list(job), share_inputs=True)
            if len(in_flight) == self._max_in_flight:
                results.append(self._collect_outputs(in_flight.popleft()))
        return results + [self._collect_outputs(request) for request in in_flight]

    def _collect_outputs(self, request: Any) -> Arrays:
        request.wait()
        with _OPENVINO_LOCK:
            self._idle.append(request)
            return [tensor.data.copy() for tensor in request.output_tensors]


class OnnxRuntime:
    def __init__(self, graph: bytes, device: str = "cpu") -> None:
        library = _import_onnxruntime()
        options, providers = library.SessionOptions(), list[Any](["CPUExecutionProvider"])
        options.intra_op_num_threads, options.log_severity_level = get_cpu_count(), 4
        # Between calls its threads would spin on the cores that decode the images.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        options.add_session_config_entry("session.load_model_format", "ONNX")  # the only format that is validated
        if device != "cpu":
            providers.insert(0, (_CUDA_PROVIDER, {"device_id": int(device.partition(":")[2] or 0)}))
        # With fallback enabled, it would move to the CPU after an error of the provider.
        self._session = library.InferenceSession(graph, options, providers, enable_fallback=False)
        if device != "cpu" and _CUDA_PROVIDER not in self._session.get_providers():
            raise UsageError(
                f"device {device} is not available to onnxruntime: its CUDA provider did not load; "
                "install the CUDA and cuDNN versions that onnxruntime-gpu requires, or use cpu"
            )
        self._input_names = [entry.name for entry in self._session.get_inputs()]
        self.metadata = self._session.get_modelmeta().custom_metadata_map

    def create_session(self, shape: Shape | None = None, *, throughput: bool = False, float32: bool = False) -> Session:
        return lambda jobs: [self._session.run(None, dict(zip(self._input_names, job, strict=True))) for job in jobs]


RUNTIMES: dict[str, Callable[..., Runtime]] = {"openvino": OpenVino, "onnxruntime": OnnxRuntime}  # the fastest first


def list_installed_runtimes() -> list[str]:
    return [name for name in RUNTIMES if find_spec(name)]


def select_runtime(name: str | None, device: str) -> str:
    """Return `name`, or the fastest installed runtime. Only onnxruntime supports GPUs."""
    if name is not None and name not in RUNTIMES:
        raise UsageError(f"`runtime` must be {' or '.join(RUNTIMES)}, got {name!r}")
    candidates = [name] if name else list(RUNTIMES) if device == "cpu" else ["onnxruntime"]
    usable = [runtime for runtime in list_installed_runtimes() if runtime in candidates]
    # onnxruntime has no build for Python 3.15.
    python_hint = " under Python 3.14" if candidates == ["onnxruntime"] and sys.version_info >= (3, 15) else ""
    if device != "cpu" and not (
        re.fullmatch(r"cuda(:\d+)?", device)
        and usable == ["onnxruntime"]
        and _CUDA_PROVIDER in _import_onnxruntime().get_available_providers()
    ):
        raise UsageError(
            f"device {device} is not available to an ONNX file here; install onnxruntime-gpu{python_hint}, or use cpu"
        )
    if not usable:
        hint = f"run `pip install {candidates[0]}`{python_hint}{', or leave out `runtime`' if name else ''}"
        raise UsageError(f"an ONNX file needs {' or '.join(candidates)} to run; {hint}")
    return usable[0]


def _import_onnxruntime() -> Any:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read on import
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    return onnxruntime


@cache
def _get_openvino_core() -> Any:
    """The core is never freed: it owns its thread's alternate signal stack, so a later SIGINT would crash."""
    return _import_openvino().Core()


def _import_openvino() -> Any:
    """OpenVINO reports its own import, unless its telemetry package appears to be missing."""
    is_hidden = sys.modules.setdefault("openvino_telemetry", None) is None  # type: ignore[arg-type]
    try:
        import openvino
    finally:
        if is_hidden:
            del sys.modules["openvino_telemetry"]
    return openvino
