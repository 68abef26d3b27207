"""COCO's average precision (mAP), and its result files."""

from collections import Counter
from collections.abc import Sequence
from itertools import compress, groupby
from pathlib import Path
from typing import Any

import numpy as np

from grcnn.detect.ground_truth import GroundTruth
from grcnn.detect.results import Detection, Detections
from grcnn.models.model_config import ModelConfig

type Entry = dict[str, Any]  # a box in COCO's format
_MAX_DETECTIONS = 100  # per class and image, unless an image has more objects than that
_IOU_THRESHOLDS = np.linspace(0.5, 0.95, 10)
_ALL_IOUS, _IOU_50, _IOU_75 = slice(None), 0, 5


class AveragePrecision:
    def __init__(self, ground_truths: Sequence[GroundTruth], results: Sequence[Detections], labels: list[str]) -> None:
        objects: dict[str, list[Entry]] = {label: [] for label in labels}
        detections: dict[str, list[Entry]] = {label: [] for label in labels}
        for image_id, (item, result) in enumerate(zip(ground_truths, results, strict=True), 1):
            for index in np.flatnonzero(~item.difficult):
                attributes = {"area": float(item.areas[index]), "iscrowd": int(item.crowd[index])}
                objects[item.labels[index]].append(_make_entry(image_id, 1, item.boxes[index].tolist()) | attributes)
            for box in result.boxes:
                entry = _make_entry(image_id, 1, box.xyxy)
                entry.update(score=box.confidence, area=entry["bbox"][2] * entry["bbox"][3], iscrowd=0)
                detections[box.label].append(entry | {"difficult_iou": _compute_difficult_iou(box, item)})
        max_count = max((count for item in ground_truths for count in Counter(item.labels).values()), default=0)
        max_detections = _MAX_DETECTIONS if max_count <= _MAX_DETECTIONS else 2 * max_count
        self.sample_count, self.labels = len(ground_truths), labels
        # Class by class: with all classes at once, the evaluator allocates a kilobyte per class and image.
        self.precision = np.stack(
            [_score_class(objects[label], detections[label], max_detections) for label in labels], 2
        )

    def compute_metrics(self) -> dict[str, Any]:
        """The AP of a size range without objects is None."""
        ious: dict[str, int | slice] = {"ap": _ALL_IOUS, "ap50": _IOU_50, "ap75": _IOU_75}
        sizes = {"ap_small": 1, "ap_medium": 2, "ap_large": 3}
        return {
            "samples": self.sample_count,
            **{name: _average_precisions(self.precision[index, ..., 0]) for name, index in ious.items()},
            **{name: _average_precisions(self.precision[..., index]) for name, index in sizes.items()},
            "ap_by_class": self.compute_class_ap(_ALL_IOUS),
            "ap50_by_class": self.compute_class_ap(_IOU_50),
        }

    def compute_class_ap(self, ious: int | slice = _IOU_50) -> dict[str, float]:
        """Cover the classes that have objects."""
        means = {
            label: _average_precisions(self.precision[ious, :, index, 0]) for index, label in enumerate(self.labels)
        }
        return {label: mean for label, mean in means.items() if mean is not None}

    def get_precision_curves(self) -> dict[str, np.ndarray]:
        """Return the precision at 101 recalls and an IoU of 0.5, for the classes that have objects."""
        curves = zip(self.labels, self.precision[_IOU_50, :, :, 0].T, strict=True)
        return {label: curve for label, curve in curves if curve[0] > -1}


def _compute_difficult_iou(detection: Detection, ground_truth: GroundTruth) -> float:
    """Return the IoU with the best-matching object of the detection's class if that is difficult, and otherwise 0."""
    if not ground_truth.difficult.any():
        return 0.0
    boxes, box = ground_truth.boxes, np.array(detection.xyxy)
    intersection = (np.minimum(boxes[:, 2:], box[2:]) - np.maximum(boxes[:, :2], box[:2])).clip(0).prod(1)
    iou = intersection / ((boxes[:, 2:] - boxes[:, :2]).prod(1) + (box[2:] - box[:2]).prod() - intersection)
    iou *= ground_truth.labels == detection.label
    return float(iou.max()) if ground_truth.difficult[iou.argmax()] else 0.0


def _score_class(objects: list[Entry], detections: list[Entry], max_detections: int) -> np.ndarray:
    """Return the precision, [IoU thresholds, recalls, size ranges]; -1 where there are no objects.

    By VOC's rule, a detection is ignored at the thresholds at which it matches a difficult object.
    """
    if not objects:
        return np.full((len(_IOU_THRESHOLDS), 101, 4), -1.0)
    rows = []
    ious = np.array([entry["difficult_iou"] for entry in detections])
    for _, group in groupby(_IOU_THRESHOLDS, lambda threshold: (ious >= threshold).sum()):
        thresholds = np.array(list(group))
        counted = list(compress(detections, ious < thresholds[0]))
        rows.append(_run_coco_evaluator(objects, counted, thresholds, max_detections))
    return np.concatenate(rows)


def _run_coco_evaluator(
    objects: list[Entry], detections: list[Entry], thresholds: np.ndarray, max_detections: int
) -> np.ndarray:
    from faster_coco_eval import COCO, COCOeval_faster

    images = [{"id": image_id} for image_id in {entry["image_id"] for entry in objects + detections}]

    def build_dataset(entries: list[Entry]) -> Any:
        annotations = [entry | {"id": number} for number, entry in enumerate(entries, 1)]  # id 0 means unmatched
        return COCO(
            {"images": images, "categories": [{"id": 1}], "annotations": annotations}, print_function=_discard_output
        )

    evaluator = COCOeval_faster(
        build_dataset(objects), build_dataset(detections), "bbox", print_function=_discard_output
    )
    evaluator.params.maxDets, evaluator.params.iouThrs = [max_detections], thresholds
    evaluator.evaluate()
    evaluator.accumulate()
    return evaluator.eval["precision"][:, :, 0, :, 0]


def to_coco_results(
    ground_truths: Sequence[GroundTruth], results: Sequence[Detections], config: ModelConfig
) -> list[Entry]:
    """Use the data set's ids. Without those, use each image's file stem and the model's category ids."""
    model_ids = {label: int(category_id) for label, category_id in zip(config.labels, config.label_ids, strict=True)}
    entries = []
    for ground_truth, result in zip(ground_truths, results, strict=True):
        source = ground_truth.source
        image_id = Path(result.input).stem if source.image_id is None else source.image_id
        ids = source.categories or model_ids
        boxes = [box for box in result.boxes if box.label in ids]
        entries += [_make_entry(image_id, ids[box.label], box.xyxy) | {"score": box.confidence} for box in boxes]
    return entries


def _make_entry(image_id: int | str, category: int, xyxy: Sequence[float]) -> Entry:
    left, top, right, bottom = xyxy
    return {
        "image_id": image_id,
        "category_id": category,
        "bbox": [left, top, round(right - left, 9), round(bottom - top, 9)],
    }


def _average_precisions(precisions: np.ndarray) -> float | None:
    return float(precisions[precisions > -1].mean()) if (precisions > -1).any() else None


def _discard_output(*_: object) -> None:
    pass
