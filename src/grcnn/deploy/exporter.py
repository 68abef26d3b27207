"""`grcnn export`: trace, verify, optionally quantize, and only then write the file."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from torch import nn

from grcnn.datasets.samples import Samples
from grcnn.deploy.calibration import select_calibration_data
from grcnn.deploy.dummy_inputs import create_example, get_dynamic_axes
from grcnn.deploy.end_to_end import trace_end_to_end, validate_end_to_end
from grcnn.deploy.onnx_graph import finalize_graph, trace_graph
from grcnn.deploy.quantization import quantize_model
from grcnn.deploy.rewrites import copy_to_cpu, rewrite_for_export
from grcnn.deploy.verification import verify_graph
from grcnn.errors import InputError, UsageError
from grcnn.models.model_config import ModelConfig, TaskName
from grcnn.models.recognition.aster import Aster
from grcnn.runtime.onnx.metadata import Metadata
from grcnn.runtime.predictor import BasePredictor
from grcnn.utils.atomic import write_atomically
from grcnn.utils.logging import logger, suppress_logging
from grcnn.workflows.loading import load_onnx_predictor
from grcnn.workflows.tasks import get_task_spec


def export_model(
    predictor: BasePredictor[Any],
    out: Path,
    data: Any = None,
    *,
    end_to_end: bool = False,
    min_confidence: float | None = None,
) -> None:
    """With `data`, quantize to INT8. `min_confidence` is the score threshold of an end-to-end detector."""
    config = predictor.config
    if predictor.network is None:
        raise UsageError("this model is exported already; export the checkpoint that it was made from")
    if config.preprocessing is None:
        raise UsageError("this model was trained on tensors that your Dataset prepared; use torch.onnx.export on it")
    if data is not None and config.task == TaskName.DETECT_TEXT:
        raise UsageError("`int8` does not support text detectors; export in floating point")
    if end_to_end:
        validate_end_to_end(config)
    is_detector = config.task == TaskName.DETECT
    if min_confidence is not None and not (end_to_end and is_detector and 0 <= min_confidence <= 1):
        raise UsageError(
            f"`min_confidence` must be in [0, 1] and applies to a detector with `end_to_end=True`, got {min_confidence}"
        )

    network = copy_to_cpu(predictor.network)
    int8_data = None if data is None else select_calibration_data(config, getattr(network, "config", None), data)
    rewritten, serialize = rewrite_for_export(network), create_exporter(config, network)
    graph = serialize(rewritten)
    growth = 7 if config.task == TaskName.CLASSIFY else 24
    trials = [[create_example(config, network, 1)], [create_example(config, network, 3, growth)]]
    verify_graph(graph, network, trials, by_column=is_detector)  # or the coordinates would mask errors in the scores
    if int8_data:
        logger.info(f"Calibrating INT8 layers on {len(int8_data.calibration):,} samples.")
        float_predictor = load_onnx_predictor(graph, "the exported graph")
        rewritten = quantize_model(float_predictor, rewritten, int8_data.calibration, serialize)
        graph = serialize(rewritten)

    content, axes = graph, list(get_dynamic_axes(config, network).values())
    if end_to_end:
        threshold = predictor.default_min_confidence if min_confidence is None else min_confidence
        metadata = Metadata(config, {}, needs_float32=True).to_entries(end_to_end=True)
        content = finalize_graph(trace_end_to_end(config, rewritten, threshold), metadata)
        axes = ["batch", "height", "width"]
    write_atomically(out, content)
    logger.info(f"Wrote {out} ({len(content) / 1e6:.1f} MB); dynamic axes: {', '.join(axes)}.")
    if int8_data:
        _log_accuracy(float_predictor, load_onnx_predictor(graph, out), int8_data.evaluation)


def create_exporter(config: ModelConfig, network: Any) -> Callable[[nn.Module], bytes]:
    """Return a function that serializes `network`, or a rewritten copy of it, with its metadata."""
    parts = {}
    for name, part in network.parts().items() if isinstance(network, Aster) else ():
        parts[name] = trace_graph(part, part.example(5, 2), part.free_axes)
        verify_graph(parts[name], part, [part.example(9, 1), part.example(7, 4)])
    metadata = Metadata(config, parts, any(getattr(module, "needs_float32", False) for module in network.modules()))
    inputs, axes = create_example(config, network, 2), get_dynamic_axes(config, network)
    return lambda module: finalize_graph(trace_graph(module, [inputs], [axes]), metadata.to_entries())


def _log_accuracy(before: BasePredictor[Any], after: BasePredictor[Any], samples: Samples) -> None:
    evaluate_predictor = get_task_spec(before.config.task).evaluate
    try:
        if not samples:
            raise InputError("no labelled images are left")
        with suppress_logging():
            old, new = [evaluate_predictor(predictor, {"test": samples}, None, None) for predictor in (before, after)]
    except InputError as error:
        logger.info(f"The accuracy itself is not measured: {error}")
        return
    key, name = ("ap", "AP") if "ap" in old else ("accuracy", "Accuracy")
    logger.info(f"{name} on {len(samples):,} other samples: {old[key]:.2%} before, {new[key]:.2%} in INT8.")
