"""Tests which classes keep their label under a flip, on training images that the network has not seen flipped."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import torch
from torchvision.ops import box_iou

from grcnn.detect.augment import BoxSample, flip_sample
from grcnn.detect.dataset import DetectionDataset
from grcnn.detect.ground_truth import GroundTruth
from grcnn.detect.metrics import AveragePrecision
from grcnn.detect.results import Detections

type Detect = Callable[[list[BoxSample]], list[Detections]]
_BATCH_SIZE, _MAX_IMAGES = 32, 256  # the first is also the minimum image count
_FEW_CLASSES = 10
_MIN_OBJECTS = 8  # per class, to test it
_MIN_AP50 = 0.7  # two classes that are confused with each other get about 0.5
_MIN_RELATIVE_AP = 0.88
_MAX_CONFUSION = 0.5  # the sum of two classes' rates of being predicted as each other; 1 if they are indistinguishable


def probe_flips(detect: Detect, dataset: DetectionDataset, axes: Sequence[int]) -> dict[int, set[str]]:
    """Return the classes shown to be flip-invariant, for each of `axes`.

    Up to ten classes pass only together, so digits get no flips. Among more, some are always too rare or too hard.
    """
    indices, testable = _select_images(dataset)
    min_class_count = len(dataset.target_labels) if len(dataset.target_labels) <= _FEW_CLASSES else 1
    if len(testable) < min_class_count:
        return {}
    original_ap = AveragePrecision(*_detect_flipped(detect, dataset, indices, None), dataset.classes).compute_class_ap()
    if len(detected := {label for label in testable if original_ap[label] >= _MIN_AP50}) < min_class_count:
        return {}
    invariant = {}
    for axis in axes:
        ground_truths, results = _detect_flipped(detect, dataset, indices, axis)
        flipped_ap = AveragePrecision(ground_truths, results, dataset.classes).compute_class_ap()
        unaffected = {
            label for label in detected if flipped_ap[label] >= max(_MIN_AP50, _MIN_RELATIVE_AP * original_ap[label])
        }
        invariant[axis] = unaffected - _find_confused_classes(ground_truths, results, testable)
    return {axis: labels for axis, labels in invariant.items() if len(labels) >= min_class_count}


def _select_images(dataset: DetectionDataset) -> tuple[list[int], set[str]]:
    """Return a few images that cover every class, and the classes with enough objects in them."""
    order = np.random.default_rng(0).permutation(len(dataset)).tolist()
    counts, selected = Counter[str](), list[int]()
    for index in order:
        objects = dataset.ground_truths[index].target_labels
        if len(selected) < _MAX_IMAGES and any(counts[label] < _MIN_OBJECTS for label in objects):
            selected.append(index)
            counts.update(objects)
    indices = list(dict.fromkeys(selected + order))[: max(len(selected), _BATCH_SIZE)]
    return indices, {label for label, count in counts.items() if count >= _MIN_OBJECTS}


def _detect_flipped(
    detect: Detect, dataset: DetectionDataset, indices: list[int], axis: int | None
) -> tuple[list[GroundTruth], list[Detections]]:
    ground_truths, results = list[GroundTruth](), list[Detections]()
    for batch in (indices[start : start + _BATCH_SIZE] for start in range(0, len(indices), _BATCH_SIZE)):
        samples = [sample if axis is None else flip_sample(sample, axis) for sample in dataset.load_samples(batch)]
        ground_truths += [
            replace(dataset.ground_truths[index], boxes=sample.boxes)
            for index, sample in zip(batch, samples, strict=True)
        ]
        results += detect(samples)
    return ground_truths, results


def _find_confused_classes(ground_truths: list[GroundTruth], results: list[Detections], testable: set[str]) -> set[str]:
    """One of a pair of arrows can pass by coincidence while the network cannot separate them yet."""
    totals = Counter(label for ground_truth in ground_truths for label in ground_truth.target_labels)
    confusion = Counter[tuple[str, str]]()
    for ground_truth, result in zip(ground_truths, results, strict=True):
        boxes = torch.tensor([box.xyxy for box in result.boxes]).double().view(-1, 4)
        for label, box in zip(
            ground_truth.target_labels, torch.from_numpy(ground_truth.boxes[~ground_truth.crowd]), strict=True
        ):
            if len(matches := (box_iou(box[None], boxes)[0] >= 0.5).nonzero()):
                confusion[label, result.boxes[int(matches[0])].label] += 1
    return {
        label
        for target, predicted in confusion
        if target != predicted and testable >= {target, predicted}
        if confusion[target, predicted] / totals[target] + confusion[predicted, target] / totals[predicted]
        > _MAX_CONFUSION
        for label in (target, predicted)
    }
