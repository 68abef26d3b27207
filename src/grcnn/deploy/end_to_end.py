"""Networks with their preprocessing and postprocessing, for ONNX files that are used without grcnn."""

from typing import Any, cast

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional

from grcnn.deploy.onnx_graph import Axes, trace_graph
from grcnn.deploy.preprocessing import SUPPORTED_FITS, ImagePreprocessor, get_image_size
from grcnn.deploy.verification import run_graph, verify_graph
from grcnn.detect.nms import VOTING_IOU, count_max_candidates
from grcnn.errors import UsageError
from grcnn.models.configs.detection import DetectorConfig
from grcnn.models.model_config import ModelConfig, TaskName
from grcnn.transforms.preprocessing import Preprocessing

_IMAGE_AXES: Axes = {0: "batch", 1: "height", 2: "width"}
_DETECTION_OUTPUTS = ("boxes", "scores", "labels", "batch_indices")


def validate_end_to_end(config: ModelConfig) -> None:
    fit = cast(Preprocessing, config.preprocessing).fit
    if config.task not in (TaskName.CLASSIFY, TaskName.DETECT) or fit not in SUPPORTED_FITS:
        raise UsageError(
            f"`end_to_end=True` takes a classifier or an object detector whose fit is {', '.join(SUPPORTED_FITS)}; "
            f"this model has task {config.task} and fit {fit}, whose processing ONNX cannot express"
        )


def trace_end_to_end(config: ModelConfig, network: nn.Module, min_confidence: float) -> bytes:
    """Return a graph from uint8 images to probabilities, or to the boxes that score at least `min_confidence`."""
    preprocessor = ImagePreprocessor(cast(Preprocessing, config.preprocessing))
    example, trials = _create_images(2, 90, 70), [[_create_images(1, 61, 150)], [_create_images(2, 333, 250)]]
    if config.task == TaskName.CLASSIFY:
        classifier = _EndToEndClassifier(preprocessor, network, config.rubbish_logit)
        graph = trace_graph(classifier, [example], [_IMAGE_AXES], "images", {"probabilities": {0: "batch"}})
    else:
        detector = _EndToEndDetector(preprocessor, network, min_confidence)
        output_axes = {name: {0: "detections"} for name in _DETECTION_OUTPUTS}
        graph = trace_graph(detector, [example], [_IMAGE_AXES], "images", output_axes)
    # The network is verified separately. Thresholds and INT8 rounding make the whole graph discontinuous.
    verify_graph(
        trace_graph(preprocessor, [example], [_IMAGE_AXES]), _PillowReference(preprocessor), trials, tolerance=0.02
    )
    run_graph(graph, trials[:1])
    return graph


def _create_images(count: int, height: int, width: int) -> Tensor:
    return torch.from_numpy(np.random.default_rng(0).integers(0, 256, (count, height, width, 3), np.uint8))


class _PillowReference(nn.Module):
    """The predictor's own preprocessing."""

    def __init__(self, preprocessor: ImagePreprocessor) -> None:
        super().__init__()
        self.preprocessing = preprocessor.preprocessing

    def forward(self, images: Tensor) -> Tensor:
        pixels = [self.preprocessing.prepare_image(Image.fromarray(image)) for image in images.numpy()]
        return torch.from_numpy(self.preprocessing.normalize(np.stack(pixels)))


class _EndToEndClassifier(nn.Module):
    def __init__(self, preprocessor: ImagePreprocessor, network: nn.Module, reject_logit: float | None) -> None:
        super().__init__()
        self.preprocessor, self.network, self.reject_logit = preprocessor, network, reject_logit

    def forward(self, images: Tensor) -> Tensor:
        """uint8 [N, H, W, 3] -> [N, classes]. With a reject class, its probability is missing from the sum."""
        logits = self.network(self.preprocessor(images))
        if self.reject_logit is None:
            return logits.softmax(1)
        return functional.pad(logits, (0, 1), value=self.reject_logit).softmax(1)[:, :-1]


class _EndToEndDetector(nn.Module):
    """The batched equivalent of `DetectionPredictor` and `apply_nms`."""

    def __init__(self, preprocessor: ImagePreprocessor, network: nn.Module, min_confidence: float) -> None:
        super().__init__()
        self.preprocessor, self.network, self.min_confidence = preprocessor, network, min_confidence
        self.config = cast(DetectorConfig, network.config)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """uint8 [N, H, W, 3] -> xyxy boxes [K, 4], scores, labels and batch indices [K], by image, then score."""
        config, size = self.config, get_image_size(images)
        limits, resized_limits = (x[[1, 0, 1, 0]].float() for x in (size, self.preprocessor.compute_target_size(size)))
        boxes, scores, labels = self._select_candidates(self.network(self.preprocessor(images)), resized_limits)

        class_scores = scores[:, None] * (labels[:, None] == torch.arange(config.num_classes)[:, None]).float()
        threshold = max(0.0, float(np.nextafter(np.float32(self.min_confidence), -1)))  # ONNX's threshold is exclusive
        selected = _NonMaxSuppression.apply(boxes, class_scores, config.max_boxes, config.nms_overlap, threshold)
        is_kept = torch.zeros_like(scores).flatten()
        flat_indices = selected[:, 0] * scores.shape[1] + selected[:, 2]
        is_kept = is_kept.scatter(0, flat_indices, torch.ones_like(flat_indices).float()).view_as(scores)
        batch_indices, indices = ((is_kept > 0) & (is_kept.cumsum(1) <= config.max_boxes)).nonzero().unbind(1)

        flat_indices = batch_indices * scores.shape[1] + indices
        kept_boxes, kept_scores, kept_labels = (x.flatten(0, 1)[flat_indices] for x in (boxes, scores, labels))
        if config.box_voting:
            neighbors = boxes[batch_indices]  # [K, candidates, 4]
            is_voter = (_compute_iou(kept_boxes[:, None], neighbors) >= VOTING_IOU) & (
                labels[batch_indices] == kept_labels[:, None]
            )
            weights = (scores[batch_indices] * is_voter.float())[:, :, None]
            kept_boxes = (weights * neighbors).sum(1) / weights.sum(1)
        return torch.minimum(kept_boxes * (limits / resized_limits), limits), kept_scores, kept_labels, batch_indices

    def _select_candidates(self, outputs: Tensor, limits: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """[N, anchors, 4 + classes] -> the best (anchor, class) pairs by descending score. Invalid ones score 0."""
        class_count = self.config.num_classes
        boxes, scores = torch.minimum(outputs[..., :4].clamp(min=0), limits), outputs[..., 4:]
        has_area = (boxes[..., 2:] - boxes[..., :2]).amin(2, keepdim=True) >= 0.5  # not inside the padding
        scores = (scores * (has_area & (scores > self.config.least_score)).float()).flatten(1)
        count: Any = torch._shape_as_tensor(scores)[1].clamp(max=count_max_candidates(self.config))
        scores, indices = scores.topk(count)
        anchors = torch.div(indices, class_count, rounding_mode="trunc")
        return boxes.gather(1, anchors[:, :, None].expand(-1, -1, 4)), scores, indices - anchors * class_count


def _compute_iou(first: Tensor, second: Tensor) -> Tensor:
    def compute_area(sides: Tensor) -> Tensor:
        return sides[..., 0] * sides[..., 1]

    intersection_size = torch.minimum(first[..., 2:], second[..., 2:]) - torch.maximum(first[..., :2], second[..., :2])
    intersection = compute_area(intersection_size.clamp(min=0))
    total = compute_area(first[..., 2:] - first[..., :2]) + compute_area(second[..., 2:] - second[..., :2])
    return intersection / (total - intersection).clamp(min=1e-12)


class _NonMaxSuppression(torch.autograd.Function):
    """ONNX's operator: boxes [N, B, 4] and scores [N, classes, B] -> (image, class, box) indices, [K, 3]."""

    @staticmethod
    def forward(_ctx: Any, boxes: Tensor, scores: Tensor, max_count: int, iou: float, threshold: float) -> Tensor:
        return torch.zeros(1, 3, dtype=torch.long)  # only traced; the graph gets the operator below

    @staticmethod
    def symbolic(graph: Any, boxes: Any, scores: Any, max_count: int, iou: float, threshold: float) -> Any:
        options = (graph.op("Constant", value_t=torch.tensor([value])) for value in (max_count, float(iou), threshold))
        node = graph.op("NonMaxSuppression", boxes, scores, *options)
        return node.setType(boxes.type().with_dtype(torch.long).with_sizes([None, 3]))
