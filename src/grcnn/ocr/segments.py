"""Segments, the runs of words that reading order arranges, and their grouping into rows."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from grcnn.ocr.document import Word
from grcnn.ocr.geometry import get_enclosing_quad, get_heights, rotate_points

_MIN_GUTTER_WIDTH = 0.75  # in text heights
_MIN_PROSE_LETTERS, _MIN_PROSE_WORDS = 12, 3
_MAX_HEIGHT_RATIO = 2.5  # between neighbors in a row


class Segments(NamedTuple):
    """Runs of words without a gap as wide as a gutter, in the upright frame. Each array has an entry per run."""

    words: list[list[Word]]
    left: np.ndarray
    right: np.ndarray
    top: np.ndarray
    bottom: np.ndarray
    start_y: np.ndarray  # of the center line at each end, which differ on a curved page
    end_y: np.ndarray
    is_prose: np.ndarray
    starts_lowercase: np.ndarray
    table_index: np.ndarray  # -1 unless the entry is a whole row of a ruled table


def enclose_words(words: Sequence[Word]) -> np.ndarray:
    """The rectangle around `words`, in their mean direction."""
    quads = np.array([word.polygon for word in words])
    x, y = (quads[:, 1] - quads[:, 0]).sum(0)
    return get_enclosing_quad(quads, math.atan2(y, x))


def split_segments(lines: Sequence[Sequence[Word]], angle: float) -> Segments:
    runs, rows = [], []
    for line in lines:
        quads = rotate_points(np.array([word.polygon for word in line]), -angle)
        lefts, rights = quads[:, [0, 3], 0].mean(1), quads[:, [1, 2], 0].mean(1)
        centers, height = quads[..., 1].mean(1), float(np.median(get_heights(quads)))
        gaps = np.maximum(lefts[1:] - rights[:-1], lefts[:-1] - rights[1:])  # in either direction of writing
        cuts = np.flatnonzero(gaps > _MIN_GUTTER_WIDTH * height) + 1
        for start, end in pairwise([0, *cuts.tolist(), len(line)]):
            runs.append(list(line[start:end]))
            text, center = "".join(word.text for word in runs[-1]), centers[start:end].mean()
            letter_count = sum(map(str.isalpha, text))
            is_prose = letter_count >= max(_MIN_PROSE_LETTERS, 0.6 * len(text))
            is_long_word = (letter_count >= 20 and "/" not in text) or not text.isascii()  # as in Chinese; not a URL
            is_prose &= end - start >= _MIN_PROSE_WORDS or is_long_word
            is_prose |= "......" in text  # an entry of an index, with its leader
            extent = lefts[start:end].min(), rights[start:end].max(), center - height / 2, center + height / 2
            rows.append((*extent, centers[start], centers[end - 1], is_prose, text[0].islower(), -1))
    return Segments(runs, *map(np.array, zip(*rows, strict=True)))


def group_rows(segments: Segments, region: np.ndarray) -> list[list[int]]:
    """Chain the segments from left to right, each to the row that ends nearest to its own start."""
    heights = np.maximum(segments.bottom - segments.top, 1)
    rows: list[list[int]] = []
    ends = np.empty(len(region), int)
    for index in region[np.argsort(segments.left[region], kind="stable")].tolist():
        last = ends[: len(rows)]
        smaller, larger = np.minimum(heights[last], heights[index]), np.maximum(heights[last], heights[index])
        distances = np.abs(segments.end_y[last] - segments.start_y[index]) / larger
        overlaps = segments.right[last] - segments.left[index]
        distances[(overlaps > smaller) | (larger > _MAX_HEIGHT_RATIO * smaller)] = np.inf
        row_index = int(distances.argmin()) if distances.min(initial=np.inf) < 0.55 else len(rows)
        if row_index == len(rows):
            rows.append([])
        rows[row_index].append(index)
        ends[row_index] = index
    rows.sort(key=lambda row: (segments.top[row] + segments.bottom[row]).mean())
    # A cell that is centered beside two lines of another cell comes before both.
    for index in range(1, len(rows)):
        above, row = rows[index - 1][0], rows[index][-1]
        is_beside = segments.bottom[above] - segments.top[row] > 0.2 * heights[row] > 0.1 * heights[above]
        if is_beside and segments.right[row] < segments.left[above]:
            rows[index - 1], rows[index] = rows[index], rows[index - 1]
    return rows
