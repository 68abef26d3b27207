"""Geometric checks of a crop that a line recognizer could not read confidently."""

import numpy as np
from PIL import Image, ImageFilter, ImageStat

_BLANK_CONTRAST = 0.1  # the fraction of the image's contrast within which a pixel is background
_MARGIN = 0.2  # of the text's height
_MIN_TEXT_HEIGHT = 8  # pixels
_PROFILE_SIDE = 512  # pixels
_MIN_ROW_ENERGY = 0.2  # of the range of the rows' edge energies
_MAX_BAND_FRACTION = 0.6  # with several lines, no band of text rows holds more than this fraction of them
_MIN_DOT_ROW_FRACTION, _MIN_SEGMENT_ROW_FRACTION = 0.8, 0.65  # of a band's energy, in its first singular value
_MIN_STROKE_CORRELATION = 0.75
_STRIP_ROWS, _MIN_PLATE_ASPECT_RATIO = 16, 3  # a side strip is at most as wide as the image is high
_MIN_STRIP_DISTANCE = 80  # in RGB levels


def find_content_box(image: Image.Image) -> tuple[int, int, int, int] | None:
    """Return the box around all foreground, if it covers less than half of `image`."""
    gray = image.convert("L").filter(ImageFilter.BoxBlur(1))
    statistics = ImageStat.Stat(gray)
    (background,), ((darkest, lightest),) = statistics.median, statistics.extrema
    threshold = _BLANK_CONTRAST * max(background - darkest, lightest - background)
    box = gray.point((abs(np.arange(256) - background) > threshold).tolist()).getbbox()
    if not box or box[3] - box[1] < _MIN_TEXT_HEIGHT:
        return None
    margin = round(_MARGIN * (box[3] - box[1]))
    left, top, right, bottom = np.clip(np.add(box, (-margin, -margin, margin, margin)), 0, image.size * 2).tolist()
    return (left, top, right, bottom) if 2 * (right - left) * (bottom - top) < image.width * image.height else None


def has_several_lines(image: Image.Image) -> bool:
    """Return whether the rows with vertical edges form separate bands, none of which dominates."""
    if min(image.size) < 2 * _MIN_TEXT_HEIGHT:
        return False
    gray = np.asarray(image.convert("L").reduce(max(1, min(image.size) // _PROFILE_SIDE)), np.float32)
    energy = np.square(gray[:, 2:] - gray[:, :-2]).mean(1)
    low, high = energy.min(), np.quantile(energy, 0.95)
    edges = np.flatnonzero(np.diff(energy > low + _MIN_ROW_ENERGY * (high - low), prepend=False, append=False))
    bands = [gray[top:bottom] for top, bottom in edges.reshape(-1, 2) if bottom - top >= _MIN_TEXT_HEIGHT // 2]
    heights = np.array([len(band) for band in bands])
    has_bands = high > 4 * low and heights.max(initial=0) < _MAX_BAND_FRACTION * heights.sum()
    return bool(has_bands) and not _are_parts_of_one_line(bands)


def _are_parts_of_one_line(bands: list[np.ndarray]) -> bool:
    """Return whether `bands` are the dot rows of a matrix font, or the halves of seven-segment digits.

    Unlike a line of text, each has nearly one profile in all its rows. Segments also continue across the gap.
    """
    min_fraction = _MIN_DOT_ROW_FRACTION
    if len(bands) == 2:
        upper, lower = bands[0][2 * len(bands[0]) // 3 :].mean(0), bands[1][: len(bands[1]) // 3].mean(0)
        upper, lower = upper - upper.mean(), lower - lower.mean()
        if upper @ lower > _MIN_STROKE_CORRELATION * np.linalg.norm(upper) * np.linalg.norm(lower):
            min_fraction = _MIN_SEGMENT_ROW_FRACTION
    inks = (band - np.median(band, 1, keepdims=True) for band in bands)
    return all(np.linalg.norm(ink, 2) ** 2 > min_fraction * np.square(ink).sum() for ink in inks)


def find_box_between_side_strips(image: Image.Image) -> tuple[int, int, int, int] | None:
    """Return the box of a line without its side strips, such as a plate's country band, or None if it has none.

    A strip lies at either end, and has a saturated color that is far from every color of the line's middle.
    """
    if image.mode == "L" or image.width < _MIN_PLATE_ASPECT_RATIO * image.height:
        return None
    scale = image.height / _STRIP_ROWS
    pixels = np.asarray(image.convert("RGB").resize((round(image.width / scale), _STRIP_ROWS)), np.float32)
    middle, colors = pixels[:, _STRIP_ROWS:-_STRIP_ROWS].reshape(-1, 1, 3), np.median(pixels, 0)

    def measure_strip(end_colors: np.ndarray) -> int:
        is_new = np.linalg.norm(middle - end_colors, axis=2).min(0) > _MIN_STRIP_DISTANCE
        columns = np.flatnonzero(is_new & (np.ptp(end_colors, 1) > _MIN_STRIP_DISTANCE))
        return round((columns[-1] + 1) * scale) if len(columns) >= _STRIP_ROWS // 5 else 0

    left, right = measure_strip(colors[:_STRIP_ROWS]), measure_strip(colors[::-1][:_STRIP_ROWS])
    return (left, 0, image.width - right, image.height) if left or right else None
