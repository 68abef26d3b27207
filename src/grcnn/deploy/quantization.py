"""Selects the layers to quantize to INT8, by how much the predictions change."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from grcnn.deploy.int8_layers import calibrate_ranges, quantize_convolutions, rank_by_sensitivity
from grcnn.detect.predictor import DetectionPredictor
from grcnn.detect.results import Detections
from grcnn.errors import GrcnnError, UsageError
from grcnn.io.images import ImageSource
from grcnn.models.model_config import TaskName
from grcnn.runtime.predictor import BasePredictor, Result
from grcnn.utils.logging import logger
from grcnn.workflows.loading import load_onnx_predictor

_MAX_LOSS = 0.003  # expected accuracy loss; measured on other images, it stays under half a point
_RANGE_DIVISOR, _MIN_RANGE_COUNT = 4, 32  # one image in so many sets the ranges
_SENSITIVITY_BATCHES = 8
_BATCH_PIXELS = 1 << 17
_ALTERNATIVES = 8
_MIN_CONFIDENCE = DetectionPredictor.default_min_confidence  # the confidence from which a box counts
_TYPICAL_BOX_ERROR = 0.2  # 1 - IoU of a detection with its ground truth


def quantize_model(
    before: BasePredictor[Any], network: nn.Module, images: list[ImageSource], export: Callable[[nn.Module], bytes]
) -> nn.Module:
    """Return `network` in INT8, with its most sensitive layers in floating point until the expected loss is small."""
    is_detector = before.config.task == TaskName.DETECT
    options = {"min_confidence": 0.1} if is_detector else {"top": _ALTERNATIVES}
    results = before(images, **options)
    if is_detector and not any(box.confidence >= _MIN_CONFIDENCE for result in results for box in result.boxes):
        raise UsageError(
            f"the model finds nothing in `data` with a confidence of {_MIN_CONFIDENCE}, so INT8 cannot be calibrated; "
            "give images of its objects, or train it for longer"
        )
    batches = _record_network_inputs(before, images[: max(_MIN_RANGE_COUNT, len(images) // _RANGE_DIVISOR)])
    ranges, ranked, float_count = calibrate_ranges(network, batches), list[str](), 0
    while float_count < len(ranges):
        candidate = quantize_convolutions(network, ranges, ranked[:float_count])
        loss = estimate_accuracy_loss(
            results, load_onnx_predictor(export(candidate), "the INT8 graph")(images, **options)
        )
        logger.info(
            f"{len(ranges) - float_count} of {len(ranges)} convolutions in INT8: expected loss {100 * loss:.2f} points"
        )
        if loss <= _MAX_LOSS:
            return candidate
        ranked = ranked or rank_by_sensitivity(network, ranges, batches[:: -(-len(batches) // _SENSITIVITY_BATCHES)])
        float_count = max(2 * float_count, 1 + len(ranges) // 32)
    raise GrcnnError("on these images, no layer of this model can be quantized; leave out `int8=True`")


def _record_network_inputs(predictor: BasePredictor[Any], images: Sequence[ImageSource]) -> list[Tensor]:
    """Return the batches that `predictor` passes to its network for `images`."""
    recorder = _RecordingRunner(predictor.runner)
    type(predictor)(predictor.config, None, recorder)(images)
    return [part for batch in recorder.batches for part in batch.split(max(1, _BATCH_PIXELS // batch[0, 0].numel()))]


class _RecordingRunner:
    def __init__(self, runner: Any) -> None:
        self._runner = runner
        self.batches: list[Tensor] = []

    def __getattr__(self, name: str) -> Any:
        return getattr(self._runner, name)

    def run_batch(self, inputs: np.ndarray) -> np.ndarray:
        self.batches.append(torch.from_numpy(inputs))
        return self._runner.run_batch(inputs)


def estimate_accuracy_loss(before: Sequence[Result], after: Sequence[Result]) -> float:
    """Estimate the accuracy that the changed predictions lose, assuming that `before` is calibrated.

    This needs no labels, and has far less variance than a count of errors.
    """
    pairs = zip(before, after, strict=True)
    return float(np.mean([loss for old, new in pairs for loss in _compute_losses(old, new)] or [0]))


def _compute_losses(old: Result, new: Result) -> list[float]:
    if not (isinstance(old, Detections) and isinstance(new, Detections)):
        return [old.list_predictions()[0][1] - dict(old.list_predictions()[::-1]).get(new.list_predictions()[0][0], 0)]
    from torchvision.ops import box_iou  # only detectors need its slow import

    confident = [box for box in old.boxes if box.confidence >= _MIN_CONFIDENCE]
    corners = [torch.tensor([box.xyxy for box in boxes]).double().view(-1, 4) for boxes in (confident, new.boxes)]
    has_same_label = np.equal.outer(*(np.array([box.label for box in boxes], str) for boxes in (confident, new.boxes)))
    ious = box_iou(*corners).nan_to_num().numpy().max(1, initial=0, where=has_same_label)
    # Errors add as squares, and AP falls by two points for each point of IoU.
    fractions = np.minimum(1, 2 * (np.hypot(_TYPICAL_BOX_ERROR, 1 - ious) - _TYPICAL_BOX_ERROR))
    return (fractions * [box.confidence for box in confident]).tolist()
