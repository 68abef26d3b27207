"""Blur, dilation and translation, each as a list of filter taps for one kernel."""

import math
from functools import lru_cache

import numpy as np

from grcnn.read.generator import kernels


def gaussian_blur(image: np.ndarray, sigma: float) -> np.ndarray:
    horizontal, vertical = _get_gaussian_taps(max(round(sigma * 20), 1))
    return kernels.combine_shifted_copies(kernels.combine_shifted_copies(image, horizontal, False), vertical, False)


def dilate_mask(mask: np.ndarray, radius: float) -> np.ndarray:
    return kernels.combine_shifted_copies(mask, _get_disk_taps(round(radius * 10)), True)


def translate_mask(mask: np.ndarray, dx: float, dy: float) -> np.ndarray:
    return kernels.combine_shifted_copies(mask, _get_translation_taps(round(dx * 3), round(dy * 3)), False)


def extrude_mask(mask: np.ndarray, dx: float, dy: float) -> np.ndarray:
    return kernels.combine_shifted_copies(mask, _get_extrusion_taps(round(dx * 2), round(dy * 2)), True)


def motion_blur(image: np.ndarray, dx: float, dy: float) -> np.ndarray:
    return kernels.combine_shifted_copies(image, _get_motion_taps(round(dx * 2), round(dy * 2)), False)


def _stack_taps(dx: np.ndarray, dy: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return np.stack([dx, dy, weights], -1)[weights > 0].astype(np.float32)


def _measure_segment_distances(start: complex, end: complex) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The pixels near a line segment, and how far each is from it."""
    radius = math.ceil(max(abs(start), abs(end))) + 1
    dy, dx = np.mgrid[-radius : radius + 1, -radius : radius + 1]
    points, line = dx + 1j * dy - start, end - start
    return dx, dy, abs(points - line * ((points / line).real.clip(0, 1) if line else 0))


@lru_cache(512)
def _get_gaussian_taps(twentieths: int) -> tuple[np.ndarray, np.ndarray]:
    sigma = twentieths / 20
    steps = np.arange(-math.ceil(2.5 * sigma), math.ceil(2.5 * sigma) + 1)
    weights = np.exp(-0.5 * (steps / sigma) ** 2)
    weights /= weights.sum()
    return _stack_taps(steps, 0 * steps, weights), _stack_taps(0 * steps, steps, weights)


@lru_cache(512)
def _get_disk_taps(tenths: int) -> np.ndarray:
    dx, dy, _ = _measure_segment_distances(0, tenths / 10)
    return _stack_taps(dx, dy, (tenths / 10 + 1 - np.hypot(dx, dy)).clip(0, 1))


@lru_cache(4096)
def _get_translation_taps(dx_thirds: int, dy_thirds: int) -> np.ndarray:
    point = complex(dx_thirds, dy_thirds) / 3
    dx, dy, _ = _measure_segment_distances(point, point)
    return _stack_taps(dx, dy, (1 - abs(dx - point.real)).clip(0) * (1 - abs(dy - point.imag)).clip(0))


@lru_cache(4096)
def _get_extrusion_taps(dx_halves: int, dy_halves: int) -> np.ndarray:
    dx, dy, distances = _measure_segment_distances(0, complex(dx_halves, dy_halves) / 2)
    return _stack_taps(dx, dy, (1.5 - 1.5 * distances).clip(0, 1))


@lru_cache(4096)
def _get_motion_taps(dx_halves: int, dy_halves: int) -> np.ndarray:
    end = complex(dx_halves, dy_halves) / 4
    dx, dy, distances = _measure_segment_distances(-end, end)
    weights = (1 - distances).clip(0)
    return _stack_taps(dx, dy, weights / weights.sum())
