"""Precision, recall and F1 of quadrilaterals, by the ICDAR 2015 protocol."""

from typing import NamedTuple

import cv2
import numpy as np


class MatchCounts(NamedTuple):
    matched: int
    predicted: int
    expected: int


def _compute_areas(polygons: np.ndarray) -> np.ndarray:
    return np.array([cv2.contourArea(cv2.convexHull(polygon)) for polygon in polygons])


def compute_intersections(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """[N, M] areas shared by the convex hulls of float32 [N, 4, 2] and [M, 4, 2] polygons."""
    areas = np.zeros((len(first), len(second)))
    is_near = ((first.min(1)[:, None] < second.max(1)) & (first.max(1)[:, None] > second.min(1))).all(2)
    for row, column in np.argwhere(is_near):
        areas[row, column] = cv2.intersectConvexConvex(cv2.convexHull(first[row]), cv2.convexHull(second[column]))[0]
    return areas


def count_matches(
    predicted: np.ndarray, expected: np.ndarray, ignored: np.ndarray, min_iou: float = 0.5
) -> MatchCounts:
    """One-to-one matches, best IoU first. A prediction lying mostly in an ignored region is not counted."""
    shared, predicted_areas = compute_intersections(predicted, expected), _compute_areas(predicted)
    is_counted = ~(shared[:, ignored] > 0.5 * predicted_areas[:, None]).any(1)
    iou = shared / np.maximum(predicted_areas[:, None] + _compute_areas(expected) - shared, 1e-9)
    iou = iou[is_counted][:, ~ignored]
    matched = 0
    while iou.size and iou.max() >= min_iou:
        row, column = np.unravel_index(iou.argmax(), iou.shape)
        iou[row], iou[:, column] = -1, -1
        matched += 1
    return MatchCounts(matched, *iou.shape)


def summarize_matches(counts: list[MatchCounts]) -> dict[str, float]:
    matched, predicted, expected = np.array(counts).reshape(-1, 3).sum(0).tolist()
    return {
        "precision": matched / max(predicted, 1),
        "recall": matched / max(expected, 1),
        "f1": 2 * matched / max(predicted + expected, 1),
    }
