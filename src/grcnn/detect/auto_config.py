"""Chooses the input size, pyramid levels, anchors and head from the training boxes."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from grcnn.detect.ground_truth import GroundTruth
from grcnn.models.configs.detection import DetectorConfig
from grcnn.transforms.preprocessing import PADDING_STEP, Preprocessing
from grcnn.utils.logging import logger

_MIN_OBJECT_SIDE = 24  # in input pixels, for the 5th percentile of the object sizes
_SHORT_SIDES = 64, 800
_MAX_UPSCALE = 2
_MIN_REDUCED_SIDE = 128
_DETAILED_SIDE = 256  # classifying large objects still needs this resolution
_MIN_DETECTABLE_SIDE = 8  # pixels
_CELLS_PER_OBJECT = 3  # along a side of the smallest objects, at the finest level


def choose_input_size(ground_truths: Sequence[GroundTruth]) -> tuple[int, int]:
    """Return the short side that images are resized to, and the maximum long side."""
    short, long = np.sort([ground_truth.size for ground_truth in ground_truths]).T
    relative_sizes = np.concatenate(
        [np.sqrt(_compute_sides(ground_truth).prod(1)) / min(ground_truth.size) for ground_truth in ground_truths]
    )
    side = min(_MIN_OBJECT_SIDE / np.percentile(relative_sizes, 5), _MAX_UPSCALE * np.median(short))
    side = max(side, min(_DETAILED_SIDE, np.median(short)))
    side = PADDING_STEP * math.ceil(np.clip(side, *_SHORT_SIDES) / PADDING_STEP - 0.25)
    return side, min(4096, max(side * 5 // 3, math.ceil(side * np.percentile(long / short, 98))))


def iter_reduced_sizes(size: tuple[int, int]) -> Iterator[tuple[int, int]]:
    """Yield `size`, and then smaller sizes of the same aspect ratio."""
    yield size
    for side in range(size[0] - PADDING_STEP, _MIN_REDUCED_SIDE - 1, -PADDING_STEP):
        yield side, round(side * size[1] / size[0])


def warn_about_small_objects(ground_truths: Sequence[GroundTruth], preprocessing: Preprocessing) -> None:
    if (
        fraction := np.mean(np.sqrt(_compute_scaled_sides(ground_truths, preprocessing).prod(1)) < _MIN_DETECTABLE_SIDE)
    ) > 0.1:
        logger.info(
            f"At `size={min(preprocessing.size)}`, {fraction:.0%} of the objects are under {_MIN_DETECTABLE_SIDE} "
            "pixels and will rarely be detected; increase `size`, or tile the images."
        )


def choose_head_settings(
    config: DetectorConfig,
    ground_truths: Sequence[GroundTruth],
    preprocessing: Preprocessing,
    strides: Sequence[int],
    min_stride: int,
) -> dict[str, Any]:
    """Return the detector's settings for a backbone with feature maps at `strides`."""
    sides = _compute_scaled_sides(ground_truths, preprocessing)
    min_size, max_size = np.percentile(np.sqrt(sides.prod(1)), (3, 99))
    usable = [stride for stride in strides if stride >= min(min_stride, strides[-1])]
    first = min(usable[:3], key=lambda stride: abs(math.log2(stride * _CELLS_PER_OBJECT / min_size)))
    first_size = max(0.9 * min_size, 1.5 * first)
    levels = max(strides[-1] // first, max_size / first_size / 1.6, 1)

    width, is_refinedet = 64 if config.num_classes <= 20 else 128, config.detector == "refinedet"
    return {
        "first_stride": first,
        "anchor_sizes": [round(first_size * 2**level) for level in range(min(8, 1 + math.ceil(math.log2(levels))))],
        "anchor_scales": (1, 1.41) if is_refinedet else config.anchor_scales,
        "anchor_ratios": _choose_anchor_ratios(sides),
        "head_channels": width * 3 // 4 if is_refinedet else width,
        "head_depth": 1 if is_refinedet else 2,
        "head_norm": True,
        "least_score": 0.02,
        "max_boxes": choose_max_boxes(ground_truths),
        "box_voting": True,
    }


def choose_max_boxes(ground_truths: Sequence[GroundTruth]) -> int:
    return max(100, 2 * max(len(ground_truth.boxes) for ground_truth in ground_truths))


def _choose_anchor_ratios(sides: np.ndarray) -> list[float]:
    """Return one to three height-to-width ratios, according to how much the boxes' shapes vary."""
    ratios = np.log(sides[:, 1] / sides[:, 0])
    low, high = np.percentile(ratios, (5, 95))
    percentiles = [50] if high - low < 0.9 else [100 / 6, 500 / 6] if high - low < 1.6 else [10, 50, 90]
    return np.exp(np.percentile(ratios, percentiles)).clip(1 / 16, 16).round(2).tolist()


def _compute_scaled_sides(ground_truths: Sequence[GroundTruth], preprocessing: Preprocessing) -> np.ndarray:
    return np.concatenate(
        [
            _compute_sides(ground_truth) * preprocessing.compute_scaled_size(*ground_truth.size) / ground_truth.size
            for ground_truth in ground_truths
        ]
    )


def _compute_sides(ground_truth: GroundTruth) -> np.ndarray:
    return (ground_truth.boxes[:, 2:] - ground_truth.boxes[:, :2])[~ground_truth.crowd]
