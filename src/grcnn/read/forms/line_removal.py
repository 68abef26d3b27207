"""Removes a form's ruled lines, boxes and comb ticks, and preserves the strokes that cross them."""

import numpy as np
from scipy import ndimage

from grcnn.utils.jit import kernel

_MIN_TICK_COUNT = 3


@kernel
def find_long_runs(dark: np.ndarray, min_length: int) -> np.ndarray:
    """Return the mask of horizontal runs of at least `min_length` pixels."""
    runs = np.zeros_like(dark)
    for y in range(len(dark)):
        start = 0
        for x in range(dark.shape[1] + 1):
            if x == dark.shape[1] or not dark[y, x]:
                if x - start >= min_length:
                    runs[y, start:x] = True
                start = x + 1
    return runs


def remove_lines(ink: np.ndarray, dark: np.ndarray, lines: np.ndarray, min_length: int) -> tuple[np.ndarray, list[int]]:
    """Erase the horizontal `lines`, and vertical runs of `min_length` pixels that join two or are a comb's ticks.

    Returns the remaining ink, and the columns of the erased vertical runs.
    """
    vertical_runs = find_long_runs(dark.T.copy(), min_length)  # transposed, as everything below
    component_map, _ = ndimage.label(vertical_runs)
    transposed_lines, removed = lines.T, np.zeros_like(vertical_runs)
    ticks, side_columns = [], []
    for number, (columns, rows) in enumerate(ndimage.find_objects(component_map), 1):
        length, near = rows.stop - rows.start, slice(max(columns.start - 2, 0), columns.stop + 2)
        crossings = np.flatnonzero(transposed_lines[near, max(rows.start - 2, 0) : rows.stop + 2].any(0))
        if not len(crossings):
            continue
        if np.ptp(crossings) > max(0.6 * min_length, 6) and (np.diff(crossings) > 0.6 * min_length).any():
            component = component_map[columns, rows] == number
            removed[columns, rows] |= component & (component.sum(1, keepdims=True) > 0.8 * np.ptp(crossings) - 4)
            side_columns.append(columns.start)
        elif crossings[-1] >= length - 2 and columns.stop - columns.start <= max(4, length // 3):
            ticks.append((columns, rows))
    comb = _select_comb_ticks(ticks, ink.shape[1], max(2, min_length // 10 + 1))
    for tick in comb:
        removed[tick] = True
    return _erase_lines(_erase_lines(ink, lines).T.copy(), removed).T.copy(), side_columns + [
        columns.start for columns, _ in comb
    ]


def restore_touching_strokes(ink: np.ndarray, writing: np.ndarray, lines: np.ndarray, min_length: int) -> np.ndarray:
    """Add to `writing` the parts of its strokes, such as descenders, that end in the blurred edges of `lines`.

    They are darker than the median of the line's row around them.
    """
    rows = np.flatnonzero(ndimage.binary_dilation(lines.any(1)))
    line_levels = ndimage.median_filter(ink[rows], (1, 2 * min_length + 1)).astype(np.float32)
    excess = np.zeros_like(ink)
    excess[rows] = (ink[rows] - line_levels).clip(0) * 255 / (255 - line_levels).clip(128)
    threshold = 0.3 * ink.max()
    is_stroke = ndimage.binary_dilation(writing > threshold, np.ones((3, 3)), 3, mask=excess > threshold)
    return np.maximum(writing, excess * is_stroke)


def _select_comb_ticks(ticks: list[tuple[slice, slice]], width: int, tolerance: int) -> list[tuple[slice, slice]]:
    """Return the evenly spaced `ticks` of one height, if they span `width` or are further apart than digits 1."""
    if len(ticks) < _MIN_TICK_COUNT:
        return []
    heights = np.array([rows.stop - rows.start for _, rows in ticks])
    median_height = np.median(heights)
    similar = [tick for tick, height in zip(ticks, heights, strict=True) if abs(height - median_height) <= tolerance]
    gaps = np.diff([columns.start for columns, _ in similar])
    if len(similar) < _MIN_TICK_COUNT:
        return []
    if (pitch := np.median(gaps)) < (0.5 if gaps.sum() > 0.7 * width else 1.1) * median_height:
        return []
    return similar if np.mean(np.abs(gaps / pitch - np.round(gaps / pitch)) < 0.1) > 0.7 else []


@kernel
def _erase_lines(ink: np.ndarray, lines: np.ndarray) -> np.ndarray:
    """Within each horizontal line and its blurred edges, keep only the ink that continues above and below it."""
    out, (height, width) = ink.copy(), ink.shape
    for y in range(height):
        for x in range(width):
            if lines[y, x] and not (y and lines[y - 1, x]):
                end = y
                while end < height and lines[end, x]:
                    end += 1
                left, right = max(x - 1, 0), min(x + 2, width)
                above = ink[y - 2, left:right].max() if y >= 2 else 0
                below = ink[end + 1, left:right].max() if end + 1 < height else 0
                for row in range(max(y - 1, 0), min(end + 1, height)):
                    edge = above if row < y else below if row >= end else min(above, below)
                    out[row, x] = min(out[row, x], edge)
    return out
