"""Quadrilaterals: arrays of shape [..., 4, 2], clockwise from the top left of the text, with y pointing down.

Angles are in radians, clockwise from the x axis.
"""

import math

import numpy as np
from numpy.typing import ArrayLike

from grcnn.ocr.document import Polygon


def to_polygon(quad: ArrayLike) -> Polygon:
    return tuple((x, y) for x, y in np.asarray(quad, np.float64).round(1).tolist())


def box_to_quad(left: float, top: float, right: float, bottom: float) -> np.ndarray:
    return np.array([[left, top], [right, top], [right, bottom], [left, bottom]], np.float64)


def get_widths(quads: np.ndarray) -> np.ndarray:
    return np.linalg.norm(quads[..., 1, :] - quads[..., 0, :], axis=-1)


def get_heights(quads: np.ndarray) -> np.ndarray:
    return np.linalg.norm(quads[..., 3, :] - quads[..., 0, :], axis=-1)


def get_angles(quads: np.ndarray) -> np.ndarray:
    direction = quads[..., 1, :] - quads[..., 0, :]
    return np.arctan2(direction[..., 1], direction[..., 0])


def wrap_angles(angles: ArrayLike) -> np.ndarray:
    """The equivalent angles in [-pi, pi)."""
    return (np.asarray(angles) + math.pi) % math.tau - math.pi


def rotate_points(points: np.ndarray, angle: float) -> np.ndarray:
    cos, sin = math.cos(angle), math.sin(angle)
    return points @ np.array([[cos, sin], [-sin, cos]])


def rotate_quads(quads: np.ndarray, angle: float) -> np.ndarray:
    """Each about its own center."""
    centers = quads.mean(-2, keepdims=True)
    return centers + rotate_points(quads - centers, angle)


def get_enclosing_quad(quads: np.ndarray, angle: float) -> np.ndarray:
    """The smallest rectangle at `angle` that contains `quads`."""
    points = rotate_points(quads.reshape(-1, 2), -angle)
    return rotate_points(box_to_quad(*points.min(0), *points.max(0)), angle)


def slice_quad(quad: np.ndarray, start: float, end: float) -> np.ndarray:
    """The part of `quad` between the fractions `start` and `end` of its width."""
    top, bottom = quad[1] - quad[0], quad[2] - quad[3]
    return np.array([quad[0] + start * top, quad[0] + end * top, quad[3] + end * bottom, quad[3] + start * bottom])


def estimate_text_angle(quads: np.ndarray) -> float:
    """The dominant reading direction: the weighted median angle within the heaviest 90-degree sector.

    A quadrilateral votes with its aspect ratio.
    """
    if not len(quads):
        return 0.0
    angles, votes = get_angles(quads), get_widths(quads) / np.maximum(get_heights(quads), 1) + 1e-9
    sectors = wrap_angles(angles - np.arange(8)[:, None] * math.pi / 4)
    sector = int((np.cos(2 * sectors.clip(-math.pi / 4, math.pi / 4)) @ votes).argmax())
    inside = np.abs(sectors[sector]) <= math.pi / 4
    median = np.quantile(sectors[sector, inside], 0.5, weights=votes[inside], method="inverted_cdf")
    return float(wrap_angles(median + sector * math.pi / 4))


def find_covered(quads: np.ndarray, covers: np.ndarray) -> np.ndarray:
    """For each of `quads`, the index of a rectangle in `covers` that holds the same text position, or -1.

    That rectangle contains the center of the quadrilateral and has a comparable height, so a watermark covers nothing.
    """
    indices = np.full(len(quads), -1)
    if not len(covers):
        return indices
    axes = covers[:, [1, 3]] - covers[:, :1]
    axes /= np.maximum((axes**2).sum(-1, keepdims=True), 1e-9)
    origins, cover_heights = covers[:, 0], get_heights(covers)
    for index, (center, height) in enumerate(zip(quads.mean(1), get_heights(quads), strict=True)):
        offsets = np.einsum("nij,nj->ni", axes, center - origins)
        matches = np.flatnonzero((np.abs(offsets - 0.5) <= 0.6).all(1) & (cover_heights < 3 * height))
        if len(matches):
            indices[index] = matches[np.abs(offsets[matches] - 0.5).sum(1).argmin()]
    return indices
