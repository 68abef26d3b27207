"""Loading, prediction, evaluation, inspection and export of trained models."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from grcnn.api import DeviceLike, PathLike, normalize_device
from grcnn.errors import UsageError

if TYPE_CHECKING:
    from torch import nn

    from grcnn.analysis.inspection import Inspection
    from grcnn.runtime.predictor import BasePredictor


def load(
    model: PathLike, *, device: DeviceLike = None, network: nn.Module | None = None, runtime: str | None = None
) -> BasePredictor[Any]:
    """Load a predictor from a run or checkpoint directory, an `.onnx` file, `hf-hub:OWNER/NAME` or a shipped model.

    For a run of a custom module, pass a new instance as `network`. For an `.onnx` file, `runtime` is `openvino` or
    `onnxruntime`; the default is the fastest that is installed.
    """
    from grcnn.workflows.loading import load_predictor

    if not isinstance(model, str | os.PathLike):
        raise UsageError(
            f"`model` must be a path, a name or a Run, got {type(model).__name__}; "
            "for a custom module, use load(run, network=module)"
        )
    return load_predictor(model, normalize_device(device), network, runtime)


def predict(
    model: PathLike | BasePredictor[Any],
    inputs: Any,
    *,
    device: DeviceLike = None,
    runtime: str | None = None,
    **options: Any,
) -> list[Any]:
    """Return `load(model)(inputs, **options)`."""
    return _get_predictor(model, device, runtime)(inputs, **options)


def evaluate(
    model: PathLike | BasePredictor[Any],
    data: Any,
    *,
    max_error: float | None = None,
    min_confidence: float | None = None,
    device: DeviceLike = None,
    runtime: str | None = None,
    **options: Any,
) -> dict[str, Any]:
    """Return `samples`, `accuracy` and the task's other metrics. A recognizer also takes `protocol` and grammars.

    A detector returns `ap`, `ap50` and the other COCO metrics, and writes its detections to the file `results`.
    `min_confidence` adds the fractions that are `right`, `wrong` and `rejected` at that threshold; `max_error`
    finds the lowest threshold at which at most that fraction is wrong.
    """
    from grcnn.workflows.tasks import get_task_spec

    if max_error is not None and min_confidence is not None:
        raise UsageError("pass either `max_error`, to find a threshold, or `min_confidence`, to apply one")
    if max_error is not None and not 0 <= max_error < 1:
        raise UsageError(f"`max_error` must be in [0, 1), got {max_error}; write 1% as 0.01")
    if min_confidence is not None and not 0 <= min_confidence < 2:  # a threshold just over 1 rejects all
        raise UsageError(f"`min_confidence` must be in [0, 1], got {min_confidence}; write 93% as 0.93")
    predictor = _get_predictor(model, device, runtime)
    evaluate_task = get_task_spec(predictor.config.task).evaluate
    return evaluate_task(
        predictor, data, max_error, min_confidence, **predictor.validate_options(options, evaluate_task)
    )


def inspect(
    model: PathLike | BasePredictor[Any],
    inputs: Any,
    out: PathLike | None = None,
    *,
    layer: int | None = None,
    channel: int | None = None,
    at: tuple[float, float] = (0.5, 0.5),
    threshold: float = 0.1,
    device: DeviceLike = None,
) -> Inspection:
    """Measure gate statistics and one neuron's receptive fields on `inputs`, and write a report into `out`.

    The neuron is in gated layer `layer`, counted from 1, at the (x, y) fractions `at` of the image.
    """
    from grcnn.analysis.inspection import inspect_model
    from grcnn.analysis.inspection_report import REPORT_FILE, validate_output_directory, write_inspection
    from grcnn.utils.logging import logger

    if out is not None:
        validate_output_directory(Path(out))
    predictor = _get_predictor(model, device)
    inspection = inspect_model(predictor, inputs, layer, channel, at, threshold)
    if out is not None:
        name = os.fspath(model) if isinstance(model, str | os.PathLike) else predictor.config.architecture
        write_inspection(inspection, name or "your module", Path(out))
        logger.info(f"The report is {Path(out) / REPORT_FILE}")
    return inspection


def export(
    model: PathLike | BasePredictor[Any],
    out: PathLike,
    *,
    int8: bool = False,
    data: Any = None,
    end_to_end: bool = False,
    min_confidence: float | None = None,
) -> Path:
    """Write one ONNX file, after verifying that it matches the model. `int8` quantization is calibrated on `data`.

    With `end_to_end`, the file is for use without grcnn: it takes uint8 NHWC images of any size, and gives
    probabilities, or the boxes that remain after NMS and score at least `min_confidence`.
    """
    from grcnn.runtime.onnx.metadata import validate_output_path
    from grcnn.runtime.onnx.sessions import select_runtime

    if int8 != (data is not None):
        raise UsageError("`int8` and `data` require each other: INT8 quantization is calibrated on your images")
    validate_output_path(Path(out))
    select_runtime(None, "cpu")
    predictor = _get_predictor(model, "cpu")
    from grcnn.deploy.exporter import export_model

    export_model(predictor, Path(out), data, end_to_end=end_to_end, min_confidence=min_confidence)
    return Path(out)


def _get_predictor(
    model: PathLike | BasePredictor[Any], device: DeviceLike, runtime: str | None = None
) -> BasePredictor[Any]:
    from grcnn.runtime.predictor import BasePredictor

    return model if isinstance(model, BasePredictor) else load(model, device=device, runtime=runtime)
