"""Reading order: columns of running text stay apart, and table rows stay together.

The page is rotated upright and cut recursively at gutters, the vertical strips of whitespace that have running text
beside them. What has no gutter is read row by row. Lengths are in text heights.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

from grcnn.ocr.document import Block, Line, Word
from grcnn.ocr.geometry import (
    estimate_text_angle,
    get_angles,
    get_enclosing_quad,
    rotate_points,
    to_polygon,
    wrap_angles,
)
from grcnn.ocr.segments import Segments, enclose_words, group_rows, split_segments
from grcnn.ocr.tables import merge_table_rows

_EDGE_TOLERANCE = 0.3  # by which a line may reach into a gutter
_MAX_ANGLE_DIFFERENCE = math.radians(30)
_MIN_CONTINUED_LINES = 10  # full lines that start in lowercase


def arrange_blocks(lines: Sequence[Sequence[Word]], rules: np.ndarray | None = None) -> list[Block]:
    """Group detected `lines` into blocks in reading order. Text in another direction follows the main text.

    `rules` has the [N, 2, 2] end points of the page's rules in the direction of the main text.
    """
    blocks: list[Block] = []
    remaining = [line for line in lines if line]
    while remaining:
        quads = np.array([enclose_words(line) for line in remaining])
        angle = estimate_text_angle(quads)
        differences = np.abs(wrap_angles(get_angles(quads) - angle))
        is_parallel = differences <= max(_MAX_ANGLE_DIFFERENCE, differences.min())
        segments = split_segments([remaining[index] for index in np.flatnonzero(is_parallel)], angle)
        if rules is not None and not blocks:
            segments = merge_table_rows(segments, rotate_points(rules, -angle))
        for region in _split_regions(segments):
            blocks += _build_blocks(segments, region, angle)
        remaining = [remaining[index] for index in np.flatnonzero(~is_parallel)]
    return blocks


def _split_regions(segments: Segments) -> Iterator[np.ndarray]:
    """The segment indices of each region without a gutter, in reading order."""
    stack = [np.arange(len(segments.words))]
    while stack:
        region = stack.pop()
        if (columns := _find_columns(segments, region)) is None:
            yield region
            continue
        inside = np.concatenate(columns)
        outside = np.setdiff1d(region, inside)
        is_above = (segments.top + segments.bottom)[outside] < (segments.top + segments.bottom)[inside].mean()
        stack += [part for part in (outside[~is_above], columns[1], columns[0], outside[is_above]) if len(part)]


def _find_columns(segments: Segments, region: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """The segments to the left and to the right of the tallest gutter in `region`."""
    if segments.is_prose[region].sum() < 4:
        return None
    region = region[np.argsort((segments.top + segments.bottom)[region], kind="stable")]
    left, right = segments.left[region], segments.right[region]
    height = max(float(np.median((segments.bottom - segments.top)[region])), 1.0)
    best, best_extent = None, 0.0
    for x in np.unique(np.floor(4 * left / height)) * height / 4 - 0.3 * height:
        crossings = np.flatnonzero((left < x - _EDGE_TOLERANCE * height) & (right > x + _EDGE_TOLERANCE * height))
        for start, end in pairwise([-1, *crossings.tolist(), len(region)]):
            band = region[start + 1 : end]
            if len(band) < 5 or np.ptp(segments.top[band]) <= best_extent + height:
                continue
            is_left = segments.left + segments.right <= 2 * x
            if not 0 < is_left[band].sum() < len(band):
                continue
            band = _trim_band(segments, band, height)
            sides = band[is_left[band]], band[~is_left[band]]
            if all(map(len, sides)) and _are_columns(segments, *sides, height):
                extent = float(np.ptp(segments.top[band]))
                if extent > best_extent:
                    best, best_extent = sides, extent
    return best


def _trim_band(segments: Segments, band: np.ndarray, height: float) -> np.ndarray:
    """Remove the headers, footers and tables that whitespace separates from the ends of `band`, sorted by y."""
    gaps = segments.top[band[1:]] - np.maximum.accumulate(segments.bottom[band])[:-1]
    strips = np.split(band, np.flatnonzero(gaps > height) + 1)
    tops = [segments.top[strip[segments.is_prose[strip]]] for strip in strips]
    body = [index for index, prose_tops in enumerate(tops) if len(prose_tops) and np.ptp(prose_tops) > 0.7 * height]
    if not body:
        return band[:0]
    # A heading above each column belongs to that column, unlike a page header, whose right end is right-aligned.
    first = body[0]
    if first and len(strips[first - 1]) > 1:
        offsets = segments.left[strips[first - 1], None] - segments.left[strips[first]]
        first -= bool(((np.abs(offsets) < height).mean(1) > 0.15).all() and len(strips[first - 1]) <= 4)
    return np.concatenate(strips[first : body[-1] + 1])


def _are_columns(segments: Segments, left: np.ndarray, right: np.ndarray, height: float) -> bool:
    """Whether the two sides of a strip of whitespace are independent columns, and not cells of the same rows."""
    if np.quantile(segments.left[right], 0.1) - np.quantile(segments.right[left], 0.9) < 0.6 * height:
        return False
    same_row = np.abs(segments.top[left, None] - segments.top[right]) < 0.5 * height
    # Only the segments that face the gutter count, since each side may hold further columns or cells.
    facing = [_get_outermost(segments, left, segments.right), _get_outermost(segments, right, -segments.left)]
    filled = [_get_full_lines(segments, side) for side in facing]
    fractions = [len(lines) / len(side) for lines, side in zip(filled, facing, strict=True)]
    continued = [int(segments.starts_lowercase[lines].sum()) for lines in filled]
    widths = [float(np.max(segments.right[side] - segments.left[side])) for side in facing]
    is_aligned = max(same_row.any(0).mean(), same_row.any(1).mean()) > 0.7
    if min(continued) >= 2 and sum(continued) >= _MIN_CONTINUED_LINES and min(widths) > 0.8 * max(widths):
        return True  # paragraphs on both sides, however many listings or lists stand between them
    if min(map(len, filled)) >= 2 and min(fractions) >= 0.35:
        return not is_aligned or min(continued) > 0 or (min(widths) > 0.8 * max(widths) and min(fractions) >= 0.6)
    # Running text beside a figure, a table or the short last column of an article.
    main = int(len(filled[1]) > len(filled[0]))
    if len(filled[main]) < 4 or continued[main] < 0.3 * len(filled[main]):
        return False
    other = (left, right)[1 - main]
    other_width = segments.right[other].max() - segments.left[other].min()
    return not is_aligned or (other_width > 0.75 * widths[main] and fractions[main] >= 0.6)


def _get_outermost(segments: Segments, indices: np.ndarray, position: np.ndarray) -> np.ndarray:
    """The `indices` of the column, or cell of each row, with the largest `position`."""
    top, bottom, position = segments.top[indices], segments.bottom[indices], position[indices]
    centers = (top + bottom) / 2
    is_hidden = (top[:, None] < centers) & (centers < bottom[:, None]) & (position > position[:, None])
    visible = ~is_hidden.any(1)
    column_width = np.quantile((segments.right - segments.left)[indices[visible]], 0.9)
    return indices[visible & (position >= position.max() - column_width)]


def _get_full_lines(segments: Segments, indices: np.ndarray) -> np.ndarray:
    widths = (segments.right - segments.left)[indices]
    return indices[segments.is_prose[indices] & (widths >= 0.7 * np.quantile(widths, 0.9))]


def _build_blocks(segments: Segments, region: np.ndarray, angle: float) -> list[Block]:
    """A block ends where the row pitch exceeds the median, or the text height changes. A ruled table is one block."""
    rows = group_rows(segments, region)
    centers = np.array([(segments.top[row] + segments.bottom[row]).mean() / 2 for row in rows])
    heights = np.array([max((segments.bottom[row] - segments.top[row]).mean(), 1) for row in rows])
    pitches = np.diff(np.sort(centers))
    smaller, larger = np.minimum(heights[1:], heights[:-1]), np.maximum(heights[1:], heights[:-1])
    median_pitch = np.median(pitches) if len(pitches) > 1 else 0
    max_pitches = np.clip(1.35 * median_pitch, 1.7 * smaller, 3.2 * smaller)
    tables = np.array([segments.table_index[row].max() for row in rows])
    is_separated = ((pitches > max_pitches) | (larger > 1.6 * smaller)) & (tables[1:] < 0)
    cuts = np.flatnonzero(is_separated | (tables[1:] != tables[:-1])) + 1
    row_words = ([word for index in row for word in segments.words[index]] for row in rows)
    lines = [Line(words, to_polygon(enclose_words(words))) for words in row_words]
    return [
        Block(group, to_polygon(get_enclosing_quad(np.array([line.polygon for line in group]), angle)))
        for group in (lines[start:end] for start, end in pairwise([0, *cuts.tolist(), len(lines)]))
    ]
