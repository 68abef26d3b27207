"""Estimating and undoing the skew of a scanned page."""

import math

import numpy as np
from PIL import Image

from grcnn.io.annotations.boxes import Box

_MAX_SKEW_DEGREES = 5
_SAMPLE_COUNT = 8000


def estimate_skew(foreground: np.ndarray) -> float:
    """Return the angle in radians that gives the sharpest projection profile. It is positive if lines descend."""
    indices = np.flatnonzero(foreground)
    if not len(indices):
        return 0.0
    rng = np.random.default_rng(0)
    rows, columns = np.divmod(rng.choice(indices, _SAMPLE_COUNT), foreground.shape[1])
    dithered_rows = rows + rng.random(len(rows)) + foreground.shape[1]  # or the pixel grid would favor 0

    def measure_sharpness(angle: float) -> int:
        profile = np.bincount((dithered_rows - columns * math.tan(angle)).astype(np.intp))
        return int(profile @ profile)

    coarse = max(np.radians(np.linspace(-_MAX_SKEW_DEGREES, _MAX_SKEW_DEGREES, 31)), key=measure_sharpness)
    return float(max(coarse + np.radians(np.linspace(-0.3, 0.3, 9)), key=measure_sharpness))


def map_point_to_scan(x: float, y: float, skew: float, size: tuple[float, float]) -> tuple[float, float]:
    """Map a point of the deskewed page to the scan, which is rotated about its center."""
    dx, dy, cos, sin = x - size[0] / 2, y - size[1] / 2, math.cos(skew), math.sin(skew)
    return size[0] / 2 + dx * cos - dy * sin, size[1] / 2 + dx * sin + dy * cos


def map_box_to_scan(box: Box, skew: float, size: tuple[float, float]) -> Box:
    corners = np.array([map_point_to_scan(x, y, skew, size) for x in box[::2] for y in box[1::2]]).clip(0, size)
    return (*corners.min(0).tolist(), *corners.max(0).tolist())


def extract_deskewed_region(scan: Image.Image, box: Box, skew: float, size: tuple[int, int], fill: int) -> np.ndarray:
    """Resample `box` of the deskewed page to `size` (width, height)."""
    left, top, right, bottom = box
    corners = [map_point_to_scan(x, y, skew, scan.size) for x, y in ((left, top), (right, top), (left, bottom))]
    origin, top_right, bottom_left = np.array(corners)
    (a, d), (b, e) = (top_right - origin) / size[0], (bottom_left - origin) / size[1]
    matrix = (a, b, origin[0], d, e, origin[1])
    return np.array(scan.transform(size, Image.Transform.AFFINE, matrix, Image.Resampling.BILINEAR, fillcolor=fill))
