"""Class-wise non-maximum suppression (NMS) in NumPy; torchvision's would make ONNX prediction depend on torch."""

from typing import NamedTuple

import numpy as np

from grcnn.models.configs.detection import DetectorConfig

_CANDIDATES_PER_BOX, _MIN_CANDIDATES = 10, 3000
VOTING_IOU = 0.65


class NmsResult(NamedTuple):
    """Sorted by descending score."""

    boxes: np.ndarray  # [K, 4]
    labels: np.ndarray  # [K]
    scores: np.ndarray  # [K]


def count_max_candidates(config: DetectorConfig) -> int:
    """The number of (anchor, class) pairs with the highest scores that NMS considers."""
    return max(_MIN_CANDIDATES, _CANDIDATES_PER_BOX * config.max_boxes)


def apply_nms(output: np.ndarray, config: DetectorConfig) -> NmsResult:
    """`output` is [A, 4 + classes]."""
    anchors, labels = np.nonzero(output[:, 4:] > config.least_score)
    scores, max_candidates = output[anchors, 4 + labels], count_max_candidates(config)
    order = (
        np.argpartition(-scores, max_candidates)[:max_candidates]
        if len(scores) > max_candidates
        else np.arange(len(scores))
    )
    order = order[np.lexsort((order, -scores[order]))]
    boxes, labels, scores = output[anchors[order], :4], labels[order], scores[order]
    index = _SweepIndex(boxes, labels, min(config.nms_overlap, VOTING_IOU))
    is_suppressed, keep, final_boxes = np.zeros(len(scores), bool), list[int](), boxes.copy()
    for candidate in range(len(scores)):
        if is_suppressed[candidate]:
            continue
        neighbors, iou = index.find_neighbors(candidate)
        is_suppressed[neighbors[iou > config.nms_overlap]] = True
        if config.box_voting and len(voters := neighbors[iou >= VOTING_IOU]):
            final_boxes[candidate] = scores[voters] @ boxes[voters] / scores[voters].sum()
        keep.append(candidate)
        if len(keep) == config.max_boxes:
            break
    return NmsResult(final_boxes[keep], labels[keep], scores[keep])


class _SweepIndex:
    """Boxes sorted by class and left edge, so that each is compared only with a vertical strip of the image."""

    def __init__(self, boxes: np.ndarray, labels: np.ndarray, min_iou: float) -> None:
        left, right = boxes[:, 0].astype(np.float64), boxes[:, 2].astype(np.float64)
        span = right.max(initial=0) - left.min(initial=0) + 1
        keys = left + 2 * span * labels
        self.boxes, self.order = boxes, np.argsort(keys, kind="stable")
        # A box that starts further left and still intersects this one is too wide to reach `min_iou`.
        radius = np.minimum((right - left) / max(min_iou, 1e-9), span)
        self.starts = np.searchsorted(keys[self.order], keys - radius)
        self.stops = np.searchsorted(keys[self.order], keys + right - left, "right")
        self.sides = np.ascontiguousarray(boxes[self.order].T)
        self.areas = (self.sides[2:] - self.sides[:2]).prod(0)

    def find_neighbors(self, candidate: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the boxes of `candidate`'s class that can reach `min_iou` with it, and the IoU of each."""
        box, strip = self.boxes[candidate], slice(self.starts[candidate], self.stops[candidate])
        sides = np.minimum(self.sides[2:, strip], box[2:, None]) - np.maximum(self.sides[:2, strip], box[:2, None])
        intersection = np.maximum(sides[0], 0) * np.maximum(sides[1], 0)
        unions = self.areas[strip] + (box[2] - box[0]) * (box[3] - box[1]) - intersection
        return self.order[strip], intersection / np.maximum(unions, 1e-12)
