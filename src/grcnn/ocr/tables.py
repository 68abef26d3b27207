"""Tables with a rule under each row. A row is read cell by cell, so that wrapped cells are not interleaved.

Coordinates are in the upright frame.
"""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from grcnn.ocr.geometry import get_widths
from grcnn.ocr.segments import Segments, group_rows

type Cell = list[list[int]]  # the segment indices of each line

_MIN_ROW_COUNT = 3
_MAX_CELL_LINES = 12
_MAX_RULE_COUNT = 1000
_MIN_RULE_OVERLAP = 0.85  # of the union of two rules of one table


def merge_table_rows(segments: Segments, rules: np.ndarray) -> Segments:
    """Replace the segments of each table row by one. `rules` has [N, 2, 2] end points."""
    centers, heights = (segments.top + segments.bottom) / 2, segments.bottom - segments.top
    is_free, merged = np.ones(len(centers), bool), []
    for table_index, bands in enumerate(_iter_tables(segments, rules[:_MAX_RULE_COUNT])):
        rows = [_split_cells(segments, band) for band in bands if is_free[band].all()]
        table = np.concatenate(bands)
        rows = [cells for cells in rows if _is_single_row(segments, cells, table)]
        if sum(len(cells) > 1 for cells in rows) < _MIN_ROW_COUNT:
            continue
        for cells in rows:
            indices = [index for cell in cells for line in cell for index in line]
            is_free[indices] = False
            words = [word for index in indices for word in segments.words[index]]
            center, height = (centers[indices].min() + centers[indices].max()) / 2, np.median(heights[indices])
            extent = segments.left[table].min(), segments.right[table].max(), center - height / 2, center + height / 2
            merged.append((words, *extent, center, center, False, False, table_index))
    entries = [entry for entry, is_kept in zip(zip(*segments, strict=True), is_free, strict=True) if is_kept]
    runs, *columns = zip(*entries, *merged, strict=True)
    return Segments(list(runs), *map(np.array, columns))


def _iter_tables(segments: Segments, rules: np.ndarray) -> Iterator[list[np.ndarray]]:
    """For each stack of rules with the same extent, the segment indices between each two of them."""
    x, y = (segments.left + segments.right) / 2, (segments.top + segments.bottom) / 2
    heights = segments.bottom - segments.top
    stacks: list[list[tuple[float, float, float]]] = []
    for (left, rule_y), (right, _) in sorted(rules.tolist(), key=lambda rule: rule[0][1]):
        is_crossed = (np.abs(y - rule_y) < 0.3 * heights) & (segments.left < right) & (left < segments.right)
        if (segments.right - segments.left)[is_crossed].sum() > 0.5 * (right - left):
            continue  # the serifs of a line of text
        for stack in stacks:
            last_left, last_right, _ = stack[-1]
            overlap = min(right, last_right) - max(left, last_left)
            if overlap > _MIN_RULE_OVERLAP * (max(right, last_right) - min(left, last_left)):
                stack.append((left, right, rule_y))
                break
        else:
            stacks.append([(left, right, rule_y)])
    for stack in stacks:
        bands: list[np.ndarray] = []
        for (left, right, top), (_, _, bottom) in pairwise(stack):
            band = np.flatnonzero((left < x) & (x < right) & (top < y) & (y < bottom))
            # Between two tables, or a table and a footer, the text does not fill the distance between the rules.
            if len(band) and bottom - top < min(np.ptp(y[band]) / heights[band].mean() + 4, 20) * heights[band].mean():
                bands.append(band)
            elif len(band) and bands:
                yield bands
                bands = []
        if bands:
            yield bands


def _split_cells(segments: Segments, band: np.ndarray) -> list[Cell]:
    """From the widest segment down, each starts a cell or joins the one that covers most of it."""
    left, right = segments.left, segments.right
    cells: list[list[int]] = []
    for index in band[np.argsort((left - right)[band], kind="stable")].tolist():
        overlaps = [min(right[cell].max(), right[index]) - max(left[cell].min(), left[index]) for cell in cells]
        if max(overlaps, default=0) > 0.5 * (right[index] - left[index]):
            cells[int(np.argmax(overlaps))].append(index)
        else:
            cells.append([index])
    return [group_rows(segments, np.array(cell)) for cell in sorted(cells, key=lambda cell: left[cell].min())]


def _is_single_row(segments: Segments, cells: list[Cell], table: np.ndarray) -> bool:
    """False where several rows share a pair of rules, as the items of an invoice do."""
    multiline = [cell for cell in cells if len(cell) > 1]
    if not multiline:
        return True
    has_continuation = any(segments.starts_lowercase[line[0]] for cell in multiline for line in cell[1:])
    is_ragged = len({len(cell) for cell in cells}) > 1
    return (
        len(cells) > 1 and (has_continuation or is_ragged) and all(_is_wrapped(segments, c, table) for c in multiline)
    )


def _is_wrapped(segments: Segments, cell: Cell, table: np.ndarray) -> bool:
    """Whether `cell` is one text: it is no list of numbers or labels, and no line has space for the next word."""
    texts = ["".join(word.text for index in line for word in segments.words[index]) for line in cell]
    number_count = sum(sum(map(str.isdigit, text)) > sum(map(str.isalpha, text)) for text in texts)
    if len(cell) > _MAX_CELL_LINES or 2 * number_count > len(cell) or sum(text[-1] == ":" for text in texts) > 1:
        return False
    first = cell[0][0]
    height, widths = segments.bottom[first] - segments.top[first], segments.right - segments.left
    # Text that overflows its cell, or was detected together with the next cell, is no measure of the column.
    column = table[np.abs(segments.left[table] - segments.left[first]) < height]
    column_width = np.quantile(widths[column], 0.7)
    return all(
        segments.right[line[-1]] - segments.left[line[0]] + 2 * height
        > column_width - get_widths(np.array(segments.words[following[0]][0].polygon))
        for line, following in pairwise(cell)
    )
