"""The scale at which the network sees an image."""

import math

import cv2
import numpy as np

from grcnn.detect_text.metrics import compute_intersections
from grcnn.detect_text.postprocessing import TextLines

MAX_SCALED_PIXELS = 64_000_000
_MIN_INITIAL_SCALE = 1 / 3  # 300 dpi becomes 100, at which 6-point print is still found
_MAX_SCALE = 2.0
_MIN_HEIGHT, _TARGET_HEIGHT = 9.5, 14.0  # of the small print, in the network's pixels
_SMALL_PRINT_QUANTILE = 0.25  # of the characters
_MIN_SCALE_STEP = 1.25
_PYRAMID_STEP = 3
_MIN_LEVEL_SIDE = 32
_MIN_COARSE_HEIGHT = 24.0  # at its own level; a lower line is left to the finer levels
_MIN_COARSE_SCORE = 0.8


def choose_initial_scale(height: int, width: int, pixel_budget: int) -> float:
    return min(max(math.sqrt(pixel_budget / (height * width)), _MIN_INITIAL_SCALE), 1.0)


def choose_finer_scale(lines: TextLines, height: int, width: int) -> float | None:
    """The scale of a second pass, if the first one's `lines` are too small for it or absent."""
    if len(heights := lines.heights):
        small = np.quantile(heights, _SMALL_PRINT_QUANTILE, weights=lines.widths / heights, method="inverted_cdf")
        scale = min(_TARGET_HEIGHT / float(small), _MAX_SCALE) if small * lines.scale < _MIN_HEIGHT else 0.0
    else:
        scale = min(2 * lines.scale, 1.0)
    scale = min(scale, math.sqrt(MAX_SCALED_PIXELS / (height * width)))
    return scale if scale >= _MIN_SCALE_STEP * lines.scale else None


def list_coarser_scales(scale: float, height: int, width: int) -> list[float]:
    """The levels of an image pyramid below `scale`, which together cost an eighth of it."""
    level_count = math.floor(math.log(min(height, width) * scale / _MIN_LEVEL_SIDE, _PYRAMID_STEP))
    return [scale / _PYRAMID_STEP**level for level in range(1, level_count + 1)]


def merge_coarse_lines(lines: TextLines, coarse: TextLines) -> TextLines:
    """Add the large lines of `coarse`, in place of the fragments that the finer levels found within them."""
    coarse = coarse.select((coarse.heights * coarse.scale >= _MIN_COARSE_HEIGHT) & (coarse.scores >= _MIN_COARSE_SCORE))
    areas = lines.heights * lines.widths
    is_inside = compute_intersections(coarse.polygons, lines.polygons) > 0.5 * areas
    # From afar, a block of small print can resemble one large line.
    is_small_print = (lines.widths > 4 * lines.heights) & (lines.heights < 0.6 * coarse.heights[:, None])
    is_accepted = ~(is_inside & is_small_print & (lines.scores >= _MIN_COARSE_SCORE)).any(1)
    lines, coarse = lines.select(~is_inside[is_accepted].any(0)), coarse.select(is_accepted)
    merged = TextLines(
        np.concatenate([lines.polygons, coarse.polygons]),
        np.concatenate([lines.scores, coarse.scores]),
        np.concatenate([lines.direction_scores, coarse.direction_scores]),
        lines.scale,
    )
    return merged.select(np.argsort(merged.polygons[..., 1].mean(1), kind="stable"))


def resize_image(image: np.ndarray, scale: float) -> tuple[np.ndarray, np.ndarray]:
    """The resized image, and the exact factors for x and y."""
    size = [max(round(side * scale), 1) for side in image.shape[1::-1]]
    factors = np.divide(size, image.shape[1::-1], dtype=np.float32)
    if (factors == 1).all():
        return image, factors
    return cv2.resize(image, size, interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_CUBIC), factors
