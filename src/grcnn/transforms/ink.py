"""Separating handwriting from its background: light on black, for any pen, paper and illumination."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
from PIL import Image

from grcnn.io.annotations.boxes import Box
from grcnn.utils.jit import kernel

MAX_ASPECT_RATIO = 512  # of a text line
_MIN_CONTRAST = 24  # gray levels; fainter ink is not stretched to the full range
_MIN_HEIGHT_FRACTION = 0.45  # that the handwriting should fill
_MAX_UNCROPPED_ASPECT_RATIO = 16  # in a wider image, blank ends are cropped
_MAX_ZOOMS, _MIN_ZOOM_HEIGHT, _MIN_INK_HEIGHT = 2, 16, 8
_SEARCH_HEIGHT, _SEARCH_WIDTH, _MAX_SEARCH_RADIUS = 192, 4096, 16


def extract_ink(gray: np.ndarray) -> np.ndarray:
    """uint8, [H, W] -> uint8, [H, W]: how much darker each pixel is than its local background."""
    return stretch_contrast(compute_black_tophat(ensure_dark_on_light(gray), max(2, len(gray) // 6)))


def convert_to_ink(image: np.ndarray) -> np.ndarray:
    """uint8 [H, W], dark on a uniform background -> float32 coverage in [0, 1]."""
    ink = (1 - image.astype(np.float32) / max(float(np.median(image[:, ::4])), 1)).clip(0)
    return ink / max(ink.max(), 0.1)


def ensure_dark_on_light(gray: np.ndarray) -> np.ndarray:
    return 255 - gray if is_light_on_dark(gray) else gray


@kernel
def is_light_on_dark(gray: np.ndarray) -> bool:
    border = (gray[0].sum() + gray[-1].sum() + gray[:, 0].sum() + gray[:, -1].sum()) / (2 * (len(gray) + gray.shape[1]))
    if border >= 0.4 * gray.min() + 0.6 * gray.max():
        return False
    # A dark border is not sufficient: the high-pass residual must be skewed toward light.
    skewness, radius = 0.0, max(2, min(len(gray) // 8, 8))
    for y in range(len(gray)):
        for x in range(radius, gray.shape[1] - radius):
            skewness += (gray[y, x] - (float(gray[y, x - radius]) + gray[y, x + radius]) / 2) ** 3
    return skewness > 0


def crop_to_ink(gray: Image.Image, compute_size: Callable[[float, float], tuple[int, int]]) -> tuple[np.ndarray, Box]:
    """Return a line's ink at `compute_size(width, height)`, and its source box. It zooms in on small handwriting."""
    box: Box = (0, 0, *gray.size)
    for zoom in range(_MAX_ZOOMS + 1):
        ink = extract_ink(_resize_region(gray, box, compute_size(box[2] - box[0], box[3] - box[1])))
        is_tight = box[3] - box[1] <= _SEARCH_HEIGHT / 2 and _fills_image(ink, _find_ink_bounds(ink))
        if is_tight or zoom == _MAX_ZOOMS or not (tighter_box := _find_tighter_box(gray, box)):
            break
        box = tighter_box
    return ink, box


def _resize_region(gray: Image.Image, box: Box, size: tuple[int, int]) -> np.ndarray:
    return np.array(gray.resize(size, Image.Resampling.BILINEAR, box, reducing_gap=3))


def _fills_image(ink: np.ndarray, bounds: tuple[int, ...]) -> bool:
    (height, width), (left, top, right, bottom) = ink.shape, bounds
    return bottom - top >= _MIN_HEIGHT_FRACTION * height and (
        width <= _MAX_UNCROPPED_ASPECT_RATIO * height or right - left >= width / 2
    )


def _find_tighter_box(gray: Image.Image, box: Box) -> Box | None:
    """Return a smaller box around the handwriting, if much of `box` is blank."""
    width, height = box[2] - box[0], box[3] - box[1]
    scale = min(1, _SEARCH_HEIGHT / height, _SEARCH_WIDTH / width)
    resized = _resize_region(gray, box, (max(1, round(width * scale)), max(1, round(height * scale))))
    radius = min(max(2, len(resized) // 6), _MAX_SEARCH_RADIUS)
    padded = np.pad(ensure_dark_on_light(resized), radius, "edge")  # or a shaded edge would be ink
    ink = stretch_contrast(compute_black_tophat(padded, radius)[radius:-radius, radius:-radius].copy())
    left, top, right, bottom = bounds = _find_ink_bounds(ink)
    if right <= left or height < _MIN_ZOOM_HEIGHT or _fills_image(ink, bounds):
        return None
    if (bottom - top) / scale < max(_MIN_INK_HEIGHT, height / 100):
        return None
    ink_height = max(bottom - top, 6)
    columns = (
        np.clip([left - ink_height, right + ink_height], 0, resized.shape[1]) * width / resized.shape[1] + box[0]
    ).tolist()
    rows = (
        np.clip([top - 0.25 * ink_height, bottom + 0.25 * ink_height], 0, len(resized)) * height / len(resized) + box[1]
    ).tolist()
    if columns[1] - columns[0] > MAX_ASPECT_RATIO * (rows[1] - rows[0]):
        return None
    return columns[0], rows[0], min(columns[1], gray.width), min(rows[1], gray.height)


@kernel
def compute_black_tophat(gray: np.ndarray, radius: int) -> np.ndarray:
    """Subtract the image from its morphological closing, which estimates the background."""
    dilated = _dilate_vertically(_dilate_vertically(gray, radius).T.copy(), radius)
    return ~_dilate_vertically(_dilate_vertically(~dilated, radius).T.copy(), radius) - gray


def stretch_contrast(ink: np.ndarray) -> np.ndarray:
    """Map the median, which is background noise, to 0, and the strongest ink to 255."""
    cumulative = np.bincount(ink.ravel(), minlength=256).cumsum()
    noise_level, peak_level = cumulative.searchsorted([ink.size // 2, ink.size - len(ink) // 2]).tolist()
    return _make_lookup_table(noise_level, max(peak_level - noise_level, _MIN_CONTRAST)).take(ink)


@lru_cache(4096)
def _make_lookup_table(black: int, span: int) -> np.ndarray:
    return np.clip((np.arange(256) - black) * 255 // span, 0, 255).astype(np.uint8)


@kernel
def _dilate_vertically(gray: np.ndarray, radius: int) -> np.ndarray:
    """Return the maximum within `radius` rows."""
    out = gray.copy()
    for y in range(len(gray)):
        for neighbor in range(max(y - radius, 0), min(y + radius + 1, len(gray))):
            row, other = out[y], gray[neighbor]
            for x in range(len(row)):
                row[x] = max(row[x], other[x])
    return out


@kernel
def _find_ink_bounds(ink: np.ndarray) -> tuple[Any, ...]:
    """Return the bounding box of the handwriting, ignoring ruled lines and specks."""
    height, width = ink.shape
    dark = ink > 70
    ruled_rows, ruled_columns = dark.sum(1) > 0.8 * width, dark.sum(0) > 0.9 * height
    rows, columns = np.zeros(height), np.zeros(width)
    for y in range(height):
        for x in range(width):
            if dark[y, x] and not ruled_rows[y] and not (ruled_columns[x] and width > 2 * height):
                rows[y] += (ink[y, x] / 255) ** 2
                columns[x] += 1
    if not columns.any():
        return 0, 0, 0, 0
    ink_columns, cumulative = np.nonzero(columns)[0], rows.cumsum() / rows.sum()
    return (
        ink_columns[0],
        np.searchsorted(cumulative, 0.015),
        ink_columns[-1] + 1,
        np.searchsorted(cumulative, 0.985) + 1,
    )
