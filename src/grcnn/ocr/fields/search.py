"""The search for one field in the text of a page, after the cheque reader of LeCun et al. (1998, section X).

The field graph has an arc for each candidate region, with its layout penalty, followed by an arc for each legal
reading of the region, with the recognizer's penalty, and an arc for its illegal readings. One more arc stands for a
field that is absent. The confidence of a value is the posterior probability of the paths that spell it.
"""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal

import numpy as np

from grcnn import gtn
from grcnn.ocr.document import FieldResult
from grcnn.ocr.fields.arithmetic import PageAmounts, is_rounded
from grcnn.ocr.fields.candidates import (
    LabelMatch,
    Region,
    Rows,
    get_boundary_penalty,
    get_label_penalty,
    iter_regions,
    iter_value_starts,
    join_tokens,
)
from grcnn.ocr.fields.lattices import LegalReading, RegionDecoder
from grcnn.ocr.geometry import get_angles, get_enclosing_quad, to_polygon

_ABSENT_PENALTY = 4.5
_ILLEGAL_ODDS = 0.05  # that the value is printed in a form outside the grammar
_EXCLUSION_PROBABILITY = 0.98  # that a better positioned legal text rules a region out
_PREFERENCE_PENALTY = 3.0
_INTEGER_AMOUNT_PENALTY = 3.0  # quantities and codes are legal amounts too
_TABLE_ROW_PENALTY, _TABLE_COLUMN_PENALTY = 2.3, 1.9
_SINGLE_AMOUNT_PENALTY = 1.4  # without any of the evidence below, an amount may be misread or intermediate
_REPETITION_BONUS, _MAX_REPETITIONS = 1.0, 2
_SUM_BONUS, _PAYMENT_BONUS = 1.3, 2.8
_ADJUSTED_PENALTY, _ROUNDED_PENALTY = 2.9, 3.2  # an amount that a later candidate is computed from
_UNLABELLED_PENALTY = 3.0
_MAX_ROUNDING = Decimal("0.1")
_SPACE_BESIDE_MARK = re.compile(r"(?<=\W) | (?=\W)")
_FRACTION = re.compile(r"[.,/](\d+|-+)\D*$")


@dataclass(eq=False)
class _Candidate:
    region: Region
    penalty: float
    readings: list[LegalReading]
    label: Region | None = None
    follows_label: bool = False

    @property
    def legal_probability(self) -> float:
        return min(sum(reading.probability for reading in self.readings), 1.0)

    @property
    def amount(self) -> Decimal | None:
        return value if isinstance(value := self.readings[0].value, Decimal) else None


def search_field(
    rows: Rows,
    decoder: RegionDecoder | None,
    labels: Sequence[LabelMatch] | None,
    other_labels: Sequence[Region],
    prefer: str | None,
) -> FieldResult:
    """Without a `decoder` any text is legal, and with `labels` None the value may be anywhere in `rows`."""
    candidates, amounts = list(_iter_candidates(rows, decoder, labels, other_labels)), PageAmounts(rows)
    _add_context_penalties(candidates, amounts)
    if prefer == "final" and decoder:
        candidates += _list_unlabelled_totals(candidates, rows, decoder, amounts, other_labels)
    if not candidates:
        return FieldResult(None, None, 0.0, "no legal text" if labels is None or labels else "label not found")
    # Several labels may claim a region, which is one hypothesis all the same.
    by_region = {item.region: item for item in sorted(candidates, key=lambda item: -item.penalty)}
    candidates = sorted(by_region.values(), key=lambda item: item.region)
    _add_arithmetic_penalties(candidates, amounts, is_total=prefer in ("largest", "final"))
    if prefer and prefer != "none":
        _add_preference_penalties(candidates, prefer)
    arcs = [(candidate, reading) for candidate in candidates for reading in candidate.readings]
    posteriors = gtn.posteriors(_build_field_graph(candidates))[-len(arcs) :]
    # Whether a space stands beside a mark is often unclear, and changes no meaning.
    keys = [_SPACE_BESIDE_MARK.sub("", item.value) if isinstance(item.value, str) else item.value for _, item in arcs]
    confidences: dict[object, float] = defaultdict(float)
    for key, posterior in zip(keys, posteriors, strict=True):
        confidences[key] += float(posterior)
    best = max(range(len(arcs)), key=lambda index: (confidences[keys[index]], posteriors[index]))
    candidate, reading = arcs[best]
    quads = np.array([token.quad for token in rows[candidate.region.row][slice(*candidate.region[1:])]])
    polygon = to_polygon(get_enclosing_quad(quads, float(get_angles(np.array(quads[0])))))
    return FieldResult(reading.text, reading.value, round(min(confidences[keys[best]], 1.0), 4), None, polygon)


def _build_field_graph(candidates: list[_Candidate]) -> gtn.Graph:
    """Node 0 starts, node 1 accepts, and each candidate has a node between them. The arcs of readings come last."""
    arcs = [(0, 1, _ABSENT_PENALTY)] + [(0, node, item.penalty) for node, item in enumerate(candidates, 2)]
    arcs += [
        (node, 1, -math.log(_ILLEGAL_ODDS * max(1 - item.legal_probability, 1e-9)))
        for node, item in enumerate(candidates, 2)
    ]
    for node, candidate in enumerate(candidates, 2):
        arcs += [(node, 1, -math.log(reading.probability)) for reading in candidate.readings]
    sources, targets, penalties = zip(*arcs, strict=True)
    return gtn.Graph(sources, targets, range(len(arcs)), None, np.array(penalties), [0], [1])


def _iter_candidates(
    rows: Rows, decoder: RegionDecoder | None, labels: Sequence[LabelMatch] | None, other_labels: Sequence[Region]
) -> Iterator[_Candidate]:
    cache: dict[tuple[int, int, int], list[tuple[Region, list[LegalReading]]]] = {}

    def decode_from(row: int, start: int, stop: int) -> list[tuple[Region, list[LegalReading]]]:
        if (row, start, stop) not in cache:
            read = (
                _read_cell(rows, row, start, stop)
                if decoder is None
                else _decode_regions(rows, decoder, row, start, stop)
            )
            cache[row, start, stop] = list(read)
        return cache[row, start, stop]

    if labels is None:
        for row, start in ((row, start) for row, tokens in enumerate(rows) for start in range(len(tokens))):
            for region, readings in decode_from(row, start, len(rows[row])):
                yield _Candidate(region, get_boundary_penalty(rows, region), readings)
        return
    matched_indices = {match.label_index for match in labels}
    all_labels = [*other_labels, *(match.region for match in labels)]
    for match in labels:
        label_penalty = get_label_penalty(rows, match, matched_indices)
        for row, start, layout_penalty in iter_value_starts(rows, match.region):
            follows_label = row == match.region.row and start >= match.region.end
            if any(label.overlaps(Region(row, start, start + 1)) for label in all_labels):
                continue
            if follows_label and any(_is_between(rows, label, match.region, start) for label in other_labels):
                continue
            if decoder is None and not _is_text_start(rows, match.region, row, start):
                continue
            stop = min((label.start for label in all_labels if label.row == row and label.start > start), default=None)
            for region, readings in decode_from(row, start, stop or len(rows[row])):
                penalty = label_penalty + layout_penalty + get_boundary_penalty(rows, region)
                yield _Candidate(region, penalty, readings, match.region, follows_label)


def _is_between(rows: Rows, other: Region, label: Region, start: int) -> bool:
    """Whether `other`, the label of another field, heads a cell between `label` and token `start`."""
    row = rows[label.row]
    return other.row == label.row and label.end <= other.start < start and row[other.start].cell > row[label.start].cell


def _is_text_start(rows: Rows, label: Region, row: int, start: int) -> bool:
    """Free text starts at the first word after its label, or with a cell below it."""
    tokens = rows[row]
    if tokens[start].text in ":#-.=_":
        return False
    if row != label.row:
        return start == 0 or tokens[start - 1].cell != tokens[start].cell
    return start >= label.end and all(token.text in ":#-.=_" for token in tokens[label.end : start])


def _read_cell(rows: Rows, row: int, start: int, stop: int) -> Iterator[tuple[Region, list[LegalReading]]]:
    tokens = [token for token in rows[row][start:stop] if token.cell == rows[row][start].cell]
    if tokens[-1].text != ":":  # the label of a field that is not requested
        text, probability = join_tokens(tokens), math.prod(word.confidence for word in {t.word for t in tokens})
        yield Region(row, start, start + len(tokens)), [LegalReading(text, text, max(probability, 1e-6))]


def _decode_regions(
    rows: Rows, decoder: RegionDecoder, row: int, start: int, stop: int
) -> Iterator[tuple[Region, list[LegalReading]]]:
    for region in iter_regions(rows, row, start, stop):
        if not decoder.can_spell(rows[row][region.end - 1]):
            return
        if readings := decoder.decode(rows[row][start : region.end]):
            yield region, readings


def _add_context_penalties(candidates: list[_Candidate], amounts: PageAmounts) -> None:
    """Penalize a part of a longer legal text, a label's second choice of position, and unlikely amounts."""
    by_label = defaultdict(list)
    for candidate in candidates:
        by_label[candidate.label or candidate.region.row].append(candidate)
    for group in by_label.values():
        for candidate in group:
            rivals = [
                other.legal_probability
                for other in group
                if other.region.contains(candidate.region)
                or (other.follows_label and not candidate.follows_label and not _is_integer_amount(other))
            ]
            candidate.penalty -= math.log(1 - _EXCLUSION_PROBABILITY * max(rivals, default=0))
            candidate.penalty += _INTEGER_AMOUNT_PENALTY * _is_integer_amount(candidate)
            if candidate.follows_label and candidate.amount is not None:
                later = [item for item in group if item.follows_label and item.region.start >= candidate.region.end]
                if any(not _is_integer_amount(item) and item.legal_probability > 0.5 for item in later):
                    candidate.penalty += _TABLE_ROW_PENALTY
            elif candidate.label and candidate.amount is not None and candidate.label.row < candidate.region.row:
                candidate.penalty += _TABLE_COLUMN_PENALTY * amounts.has_amount(candidate.region.row + 1)


def _list_unlabelled_totals(
    candidates: list[_Candidate],
    rows: Rows,
    decoder: RegionDecoder,
    amounts: PageAmounts,
    other_labels: Sequence[Region],
) -> list[_Candidate]:
    """The amounts that are paid, or are running totals after a candidate. Their label is unknown or misread."""
    labelled = [(item.region.row, item.amount) for item in candidates if item.follows_label and item.amount]
    total_rows, totals = {row for row, _ in labelled}, []
    regions = {item.region for item in amounts.column if amounts.is_paid(item.region.row, item.value, total_rows)}
    for row, value in labelled:
        # A smaller amount may as well be the total before tax, or the rest after a voucher.
        for adjusted in amounts.iter_adjusted(row, value):
            if adjusted.value > value - _MAX_ROUNDING:
                regions.add(adjusted.region)
            value = adjusted.value
    for region in sorted(regions):
        is_taken = region.row in total_rows or any(label.row == region.row for label in other_labels)
        if not is_taken and (readings := decoder.decode(rows[region.row][region.start : region.end])):
            totals.append(_Candidate(region, _UNLABELLED_PENALTY + get_boundary_penalty(rows, region), readings))
    return totals


def _add_arithmetic_penalties(candidates: list[_Candidate], amounts: PageAmounts, *, is_total: bool) -> None:
    """An amount gains from being repeated. A total also gains from being a sum or paid, and loses if it is a term."""
    total_rows = {item.region.row for item in candidates if item.follows_label}
    positions = {(item.region.row, item.amount) for item in candidates}

    def compute_bonus(candidate: _Candidate, value: Decimal) -> float:
        row, repetitions = candidate.region.row, amounts.count_elsewhere(candidate.region, value)
        bonus = _REPETITION_BONUS * min(repetitions, _MAX_REPETITIONS)
        if is_total:
            bonus += _SUM_BONUS * amounts.is_sum(row, value) + _PAYMENT_BONUS * amounts.is_paid(row, value, total_rows)
        return bonus

    for candidate in candidates:
        if (value := candidate.amount) is None:
            continue
        # The evidence is for a value, so it also decides between the readings of an unclear digit.
        weights = [
            item.probability * math.exp(compute_bonus(candidate, Decimal(item.value))) for item in candidate.readings
        ]
        gain = sum(weights) / candidate.legal_probability
        readings = [
            item._replace(probability=weight / gain) for item, weight in zip(candidate.readings, weights, strict=True)
        ]
        candidate.readings = sorted(readings, key=lambda item: -item.probability)
        candidate.penalty += _SINGLE_AMOUNT_PENALTY - math.log(gain)
        adjusted = amounts.iter_adjusted(candidate.region.row, value) if is_total else ()
        if later := [item.value for item in adjusted if (item.region.row, item.value) in positions]:
            candidate.penalty += _ROUNDED_PENALTY if is_rounded(later[0], value) else _ADJUSTED_PENALTY


def _is_integer_amount(candidate: _Candidate) -> bool:
    reading = candidate.readings[0]
    has_decimals = isinstance(reading.value, Decimal) and reading.value.as_tuple().exponent != 0
    return has_decimals and not _FRACTION.search(reading.text)


def _add_preference_penalties(candidates: list[_Candidate], prefer: str) -> None:
    """A candidate is penalized as far as a plausible one with another value outranks it. They are in reading order."""
    strengths = np.array([item.legal_probability * math.exp(-item.penalty) for item in candidates])
    plausibilities = strengths / (strengths + math.exp(-_ABSENT_PENALTY + 1.5))
    values = [candidate.readings[0].value for candidate in candidates]
    for index, (candidate, value) in enumerate(zip(candidates, values, strict=True)):
        rivals = [
            plausibilities[other_index]
            for other_index, other in enumerate(values)
            if other != value and _outranks(other, value, other_index > index, prefer)
        ]
        candidate.penalty += _PREFERENCE_PENALTY * max(rivals, default=0)


def _outranks(value: Decimal | str, other: Decimal | str, is_later: bool, prefer: str) -> bool:
    if prefer in ("first", "last"):
        return is_later == (prefer == "last")
    if not isinstance(value, Decimal) or not isinstance(other, Decimal):
        return False
    return is_later if abs(value - other) < _MAX_ROUNDING else value > other  # a rounded total follows the exact one
