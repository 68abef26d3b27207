"""The candidate regions of a field and their layout penalties.

A penalty is a negative log-odds against the ideal layout, where the value follows its label in the same row.
Lengths are in text heights, in the frame of the upright page.
"""

import math
import re
import unicodedata
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from rapidfuzz import fuzz

from grcnn.ocr.document import Page, Word
from grcnn.ocr.geometry import get_heights, rotate_points, slice_quad

_TOKEN = re.compile(r"[^\W\d_]+|\d+(?:[.,/:'-]\d+)*|\S")
_SEPARATORS = frozenset(":;#()[]|=*")
_CELL_GAP = 2.0
_MAX_REGION_TOKENS = 16
_MIN_LABEL_SIMILARITY = 80

_MISSPELLING_PENALTY = 0.06  # for each percent of the label
_LABEL_RANK_PENALTY = 0.5  # for each earlier label in the field's list that the page also has
_PREFIX_WORD_PENALTY, _MAX_PREFIX_PENALTY = 1.0, 2.5  # words before the label in its cell, as in "sub total"
_SUFFIX_WORD_PENALTY, _MAX_SUFFIX_PENALTY = 0.4, 1.0  # words between the label and the value
_SKIPPED_NUMBER_PENALTY = 1.5
_BELOW_PENALTY, _BEFORE_PENALTY, _OFFSET_PENALTY = 1.0, 2.0, 3.0
_SPLIT_WORD_PENALTY, _DROPPED_SIGN_PENALTY = 0.5, 6.0


class Token(NamedTuple):
    """A run of letters, a number, or one other character of a word."""

    text: str
    word: Word
    start: int  # offset in `word.text`
    quad: np.ndarray  # in the input
    left: float
    right: float
    y: float
    height: float
    cell: int  # counts the wide gaps before it in its row


class Region(NamedTuple):
    row: int
    start: int  # token indices
    end: int

    def overlaps(self, other: Region) -> bool:
        return self.row == other.row and self.start < other.end and other.start < self.end

    def contains(self, other: Region) -> bool:
        """False for an equal region."""
        return self != other and self.row == other.row and self.start <= other.start and other.end <= self.end


class LabelMatch(NamedTuple):
    region: Region
    label_index: int
    penalty: float


type Rows = Sequence[Sequence[Token]]


def tokenize_page(page: Page) -> list[list[Token]]:
    rows, angle = [], math.radians(page.orientation + page.skew)
    for line in page.lines:
        row: list[Token] = []
        for word in line.words:
            word_quad = np.array(word.polygon)
            height = max(float(get_heights(word_quad)), 1)
            for match in _TOKEN.finditer(word.text):
                quad = slice_quad(word_quad, match.start() / len(word.text), match.end() / len(word.text))
                xs, ys = rotate_points(quad, -angle).T
                cell = row[-1].cell + int(xs.min() - row[-1].right > _CELL_GAP * height) if row else 0
                row.append(Token(match[0], word, match.start(), quad, xs.min(), xs.max(), ys.mean(), height, cell))
        rows.append(row)
    return rows


def join_tokens(tokens: Sequence[Token]) -> str:
    return "".join(" " * (index > 0 and token.start == 0) + token.text for index, token in enumerate(tokens))


def find_labels(rows: Rows, labels: Sequence[str]) -> list[LabelMatch]:
    """Approximate matches, ignoring case, accents, spaces and punctuation. Of overlapping ones, the longest is kept."""
    matches = []
    for label_index, label in enumerate(labels):
        is_symbol = not any(map(str.isalnum, label))
        expected = "".join(label.split()) if is_symbol else _normalize_label(label)
        min_similarity = 100 if len(expected) < 5 else _MIN_LABEL_SIMILARITY
        for row_index, row in enumerate(rows):
            texts = [token.text if is_symbol else _normalize_label(token.text) for token in row]
            for start in (index for index, text in enumerate(texts) if text):
                text = ""
                for end in range(start + 1, len(row) + 1):
                    text += texts[end - 1]
                    if len(text) > 1.25 * len(expected):
                        break
                    if texts[end - 1] and (similarity := fuzz.ratio(text, expected, score_cutoff=min_similarity)):
                        penalty = _MISSPELLING_PENALTY * (100 - similarity)
                        quality = len(expected) * (3 * similarity / 100 - 2)
                        matches.append((quality, LabelMatch(Region(row_index, start, end), label_index, penalty)))
    kept: list[LabelMatch] = []
    for _, match in sorted(matches, key=lambda item: -item[0]):
        if not any(match.region.overlaps(other.region) for other in kept):
            kept.append(match)
    return kept


def is_same_phrase(rows: Rows, first: Region, second: Region) -> bool:
    """Whether the regions share a cell, with no number between them."""
    if first.row != second.row:
        return False
    tokens = rows[first.row][min(first.end, second.end) - 1 : max(first.start, second.start) + 1]
    return not tokens or (tokens[0].cell == tokens[-1].cell and not any(t.text[0].isdigit() for t in tokens[1:-1]))


def _normalize_label(text: str) -> str:
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKD", text).casefold()))


def iter_regions(rows: Rows, row_index: int, start: int, stop: int) -> Iterator[Region]:
    """The regions that begin at token `start` and stay within its cell and before token `stop`, shortest first."""
    row = rows[row_index]
    for end in range(start + 1, min(start + _MAX_REGION_TOKENS, stop) + 1):
        if row[end - 1].cell != row[start].cell:
            return
        yield Region(row_index, start, end)


def get_boundary_penalty(rows: Rows, region: Region) -> float:
    """The cost of cutting `region` out of longer words."""
    row, penalty = rows[region.row], 0.0
    if row[region.start].start and (before := row[region.start - 1].text) not in _SEPARATORS:
        is_sign = before in "-\u2212.," and row[region.start - 1].start == 0
        penalty += _DROPPED_SIGN_PENALTY if is_sign else _SPLIT_WORD_PENALTY
    if region.end < len(row) and row[region.end].start and (after := row[region.end].text) not in _SEPARATORS:
        penalty += _DROPPED_SIGN_PENALTY if after == "%" else _SPLIT_WORD_PENALTY
    return penalty


def get_label_penalty(rows: Rows, match: LabelMatch, matched_indices: set[int]) -> float:
    """How unlikely `match` is to be the field's label. `matched_indices` are the labels that the page has."""
    row = rows[match.region.row]
    prefix = [token for token in row[: match.region.start] if token.cell == row[match.region.start].cell]
    rank = sum(index < match.label_index for index in matched_indices)
    return (
        match.penalty
        + _LABEL_RANK_PENALTY * rank
        + min(_PREFIX_WORD_PENALTY * _count_words(prefix), _MAX_PREFIX_PENALTY)
    )


def iter_value_starts(rows: Rows, label: Region) -> Iterator[tuple[int, int, float]]:
    """The row index, token index and layout penalty of each token at which the value of `label` may start."""
    row = rows[label.row]
    first, last = row[label.start], row[label.end - 1]
    for index in range(label.end, len(row)):
        between = row[label.end : index]
        number_count = sum(token.text[0].isdigit() for token in between) - sum(token.text == "%" for token in between)
        words_penalty = min(_SUFFIX_WORD_PENALTY * _count_words(between), _MAX_SUFFIX_PENALTY)
        yield label.row, index, words_penalty + _SKIPPED_NUMBER_PENALTY * max(number_count, 0)
    for index in range(max(label.start - 4, 0), label.start):
        yield label.row, index, _BEFORE_PENALTY + _SKIPPED_NUMBER_PENALTY * (last.cell != row[index].cell)
    cell = [token for token in row if first.cell <= token.cell <= last.cell]
    cell_penalty = min(_SUFFIX_WORD_PENALTY * _count_words(row[label.end :][: len(cell)]), _MAX_SUFFIX_PENALTY)
    for row_index, other in enumerate(rows):
        if row_index == label.row or abs(other[0].y - last.y) > 6 * last.height:
            continue
        for index, token in enumerate(other):
            offset = (token.y - last.y) / last.height
            token_cell = [item for item in other if item.cell == token.cell]
            skipped = _SKIPPED_NUMBER_PENALTY * sum(
                item.text[0].isdigit() for item in token_cell if item.left < token.left
            )
            if 0.5 < offset < 4 and token_cell[0].left < cell[-1].right and token_cell[-1].right > first.left:
                yield row_index, index, _BELOW_PENALTY + max(offset - 2, 0) + cell_penalty + skipped
            elif abs(offset) < 1.3 and token.left > last.right and not _count_words(other[:index], 4):
                # A value that is printed off its label's row, in a row without a label of its own.
                yield row_index, index, _OFFSET_PENALTY * abs(offset) + cell_penalty + skipped


def _count_words(tokens: Sequence[Token], min_length: int = 3) -> int:
    return sum(token.text.isalpha() and len(token.text) >= min_length for token in tokens)
