"""Confidence with "none of these" as a hypothesis, and the rules that reject a text at any threshold."""

import math
import re
from collections import defaultdict
from collections.abc import Callable
from decimal import Decimal
from functools import lru_cache
from itertools import pairwise

from grcnn import gtn
from grcnn.models.configs.recognition import REJECT_CHARACTER
from grcnn.models.model_config import Calibration
from grcnn.read.decoding.candidates import (
    LOW_CONFIDENCE,
    MIN_CANDIDATE_COUNT,
    Candidate,
    Search,
    compute_legal_mass,
)
from grcnn.read.decoding.grammars import Grammar

NOT_A_LINE = "not one upright line of text; use `grcnn ocr` for pages, several lines or rotated text"
NO_TEXT, UNKNOWN_CHARACTER = "no text", "a character outside the alphabet"
_AMBIGUOUS_POINT = "the point may be decimal or grouping; name the convention"
# The prior odds of a text outside the grammar, relative to the odds that the network learned.
_ILLEGAL_ODDS, _UNLISTED_WORD_ODDS = 0.03, 0.003
_VALUE_CHANGING_MARK = re.compile(r"^\D*[-+.,]|[/()]|-\D*$")  # never treated as a stray mark beside an amount
_SIGN = re.compile(r"^([^\d-]*)-|[()]|-(?=\D*$)")  # group 1 is a currency before the sign
_INNER_SEPARATOR = re.compile(r"(?<=\d)[.,](?=\d)")
_CENTS_GAP, _CENTS_PIXELS = 1.55, 23  # the minimum ratio to the other digits' spacing, and the minimum spacing
_CERTAIN_AMOUNT, _MIN_GUESS_PROBABILITY = 0.99, 0.01
_MIN_AMOUNT_CONFIDENCE = 0.2  # below it, an amount has no value
# Of the best value's confidence, from which a larger or a smaller value of the same digits rejects it. They differ
# because points fade far more often than specks imitate them.
_LARGER_RIVAL_RATIO, _SMALLER_RIVAL_RATIO = 0.25, 0.03


class RejectingSearch:
    """Wraps one line's `search`, so that a confidence is the probability that the text is right.

    `get_prior` returns the grammar of all texts, weighted if there is a language model. It is built on first use.
    """

    def __init__(self, search: Search, symbols: gtn.Symbols, width: int, get_prior: Callable[[], Grammar]) -> None:
        self._search, self._symbols, self._width, self._get_prior = search, symbols, width, get_prior
        self._reject_label = symbols.find(REJECT_CHARACTER)

    def __call__(self, grammar: Grammar | None, count: int, early_exit: float) -> list[Candidate]:
        unconstrained = self._search(None, count, 0.0)
        if not unconstrained:
            return []
        best_path = unconstrained[0]
        if grammar is None:
            return self._decode_any_text(best_path, count, early_exit)
        if reason := self._diagnose(best_path):
            return self._guess_text(grammar, "it may be no text" if reason == NO_TEXT else reason)
        best_path = self._add_value(best_path, grammar)
        is_certain = best_path.probability > max(early_exit, _CERTAIN_AMOUNT)
        if grammar.only_amounts and grammar.amounts and best_path.value is not None and is_certain:
            return self._rank_values([best_path], grammar.amounts)
        legal = self._search(grammar, max(count, MIN_CANDIDATE_COUNT), 1.0)
        if not (legal := [candidate for candidate in legal if candidate.labels]):
            return [best_path._replace(confidence=0.0)] if best_path.rejection_reason else []
        mass = compute_legal_mass(legal)
        rival_mass = min(self._estimate_rival_mass(grammar.amounts), 1 - mass) if grammar.amounts else 0.0
        illegal_mass = self._get_illegal_odds(best_path, legal[0], grammar) * (1 - mass - rival_mass)
        legality = mass / (mass + rival_mass + illegal_mass)
        if legality < 0.5 and best_path.rejection_reason:
            return [best_path._replace(confidence=0.0)]
        legal = [self._add_value(item._replace(confidence=item.confidence * legality), grammar) for item in legal]
        return (reject_below_floor(self._rank_values(legal, grammar.amounts)) if grammar.amounts else legal)[:count]

    def _diagnose(self, best_path: Candidate) -> str | None:
        if self._reject_label in best_path.labels:
            return (
                UNKNOWN_CHARACTER
                if self._symbols.decode(best_path.labels).strip(REJECT_CHARACTER + " ")
                else NOT_A_LINE
            )
        return None if best_path.labels else NO_TEXT

    def _decode_any_text(self, best_path: Candidate, count: int, early_exit: float) -> list[Candidate]:
        is_unknown = self._reject_label in best_path.labels
        if is_unknown or (best_path.probability < min(early_exit, LOW_CONFIDENCE) and self._get_prior().is_weighted):
            candidates = self._search(self._get_prior(), count, 1.0)
            # The prior redistributes the network's probability among the same texts for every `count`.
            mass = sum(item.probability for item in candidates[:MIN_CANDIDATE_COUNT])
            scale = mass / (sum(item.confidence for item in candidates[:MIN_CANDIDATE_COUNT]) + 1e-300)
            candidates = [item._replace(confidence=min(1.0, scale * item.confidence)) for item in candidates]
            if early_exit >= 1 and 0 < len(candidates) < count:
                candidates += self._list_excluded_texts(candidates, count)
        else:
            candidates = [
                item for item in self._search(None, count, early_exit) if self._reject_label not in item.labels
            ]
        best, *others = candidates or [Candidate((), 0.0, 0.0, [])]
        reason = self._diagnose(best_path if is_unknown else best)
        if not best.labels:
            return [best._replace(confidence=0.0, rejection_reason=reason)]
        return [best._replace(rejection_reason=reason), *others]

    def _list_excluded_texts(self, ranked: list[Candidate], count: int) -> list[Candidate]:
        """Return the network's alternatives that the prior may not select, as for a code, ranked below `ranked`."""
        listed = {item.labels for item in ranked}
        return [
            item._replace(confidence=min(item.probability, ranked[-1].confidence))
            for item in self._search(None, count, 1.0)
            if item.labels not in listed and self._reject_label not in item.labels
        ][: count - len(ranked)]

    def _guess_text(self, grammar: Grammar, reason: str) -> list[Candidate]:
        """Return the best legal text as rejected. A lexicon always gives one, so that forced choice can be scored."""
        min_probability = 0 if grammar.ignores_case else _MIN_GUESS_PROBABILITY
        legal = [item for item in self._search(grammar, MIN_CANDIDATE_COUNT, 1.0) if item.labels][:1]
        return [
            item._replace(confidence=item.probability, rejection_reason=reason)
            for item in legal
            if item.probability >= min_probability
        ]

    def _estimate_rival_mass(self, amounts: gtn.Amounts) -> float:
        """Return the probability of the illegal texts that are common in amount fields, and so keep their full odds.

        They are negative amounts, and those with an unknown mark, which may be a faded point or a currency sign.
        """
        return sum(
            item.probability
            for item in self._search(None, MIN_CANDIDATE_COUNT, 1.0)
            if self._reject_label in item.labels or _is_negative_amount(self._symbols.decode(item.labels), amounts)
        )

    def _get_illegal_odds(self, best_path: Candidate, best_legal: Candidate, grammar: Grammar) -> float:
        """A grammar settles an uncertain mark, but gets no advantage where that could change an amount's value."""
        if not grammar.amounts:
            return _UNLISTED_WORD_ODDS if grammar.ignores_case else _ILLEGAL_ODDS
        text, legal_text = self._symbols.decode(best_path.labels), self._symbols.decode(best_legal.labels)
        adds_digit = sum(map(str.isdigit, legal_text)) > sum(map(str.isalnum, text))
        drops_point = len(_INNER_SEPARATOR.findall(legal_text)) < len(_INNER_SEPARATOR.findall(text))
        changes_value = adds_digit or drops_point or _VALUE_CHANGING_MARK.search(text)
        return 1 if best_path.rejection_reason and changes_value else _ILLEGAL_ODDS

    def _add_value(self, candidate: Candidate, grammar: Grammar) -> Candidate:
        if grammar.amounts is None:
            return candidate
        text = self._symbols.decode(candidate.labels)
        if (value := parse_amount(text, grammar.amounts)) is None:
            return candidate._replace(rejection_reason="not one well-formed amount")
        if grammar.amounts.decimals == 2 and _has_gap_before_cents(text, candidate, self._width):
            return candidate._replace(rejection_reason="the last two digits may be cents")
        return candidate._replace(value=value)

    def _rank_values(self, candidates: list[Candidate], amounts: gtn.Amounts) -> list[Candidate]:
        """Merge spellings of one value, such as 1,250.00 and 1250.-, and reject an ambiguous separator."""
        ranked = merge_equal_values(candidates)
        best_digits, *digits = ("".join(filter(str.isdigit, self._symbols.decode(item.labels))) for item in ranked)
        rivals = [item for item, other in zip(ranked[1:], digits, strict=True) if other == best_digits]
        is_smaller = bool(rivals and rivals[0].value and ranked[0].value and rivals[0].value < ranked[0].value)
        min_ratio = _SMALLER_RIVAL_RATIO if is_smaller else _LARGER_RIVAL_RATIO
        if rivals and rivals[0].confidence >= min_ratio * ranked[0].confidence:
            ranked[0] = ranked[0]._replace(value=None, rejection_reason="a doubtful separator")
        elif amounts.has_ambiguous_point(self._symbols.decode(ranked[0].labels)):
            ranked[0] = ranked[0]._replace(value=None, rejection_reason=_AMBIGUOUS_POINT)
        return ranked


def reject_below_floor(ranked: list[Candidate]) -> list[Candidate]:
    if ranked and ranked[0].confidence < _MIN_AMOUNT_CONFIDENCE:
        reason = ranked[0].rejection_reason or "low confidence"
        return [ranked[0]._replace(value=None, rejection_reason=reason), *ranked[1:]]
    return ranked


def merge_equal_values(candidates: list[Candidate]) -> list[Candidate]:
    """Keep the best candidate of each value (or text, if it has none) with the group's total confidence."""
    groups: dict[object, list[Candidate]] = defaultdict(list)
    for item in sorted(candidates, key=lambda item: -item.confidence):
        groups[item.labels if item.value is None else item.value].append(item)
    merged = [
        group[0]._replace(confidence=min(1.0, sum(item.confidence for item in group))) for group in groups.values()
    ]
    return sorted(merged, key=lambda item: -item.confidence)


def compute_calibration_features(confidence: float, character_count: int) -> tuple[float, float]:
    """Return the logit of `confidence`, limited to what float32 outputs resolve, and the log of the length."""
    return math.log(max(confidence, 1e-30) / max(1 - confidence, 1e-5)), math.log(max(character_count, 1))


def calibrate_confidences(ranked: list[Candidate], calibration: Calibration) -> list[Candidate]:
    """Apply Platt scaling to the best confidence. The others keep their ratios, and stay below the best."""
    if not ranked or not ranked[0].confidence:
        return ranked
    best, *others = ranked
    logit, log_length = compute_calibration_features(best.confidence, len(best.labels))
    score = calibration.slope * logit + calibration.length_slope * log_length + calibration.intercept
    confidence = 0.5 + 0.5 * math.tanh(score / 2)
    scale = min((1 - confidence) / max(1 - best.confidence, 1e-5), confidence / best.confidence)
    return [
        best._replace(confidence=confidence),
        *(item._replace(confidence=scale * item.confidence) for item in others),
    ]


@lru_cache(4096)
def parse_amount(text: str, amounts: gtn.Amounts) -> Decimal | None:
    try:
        return amounts.value(text)
    except gtn.GraphError:
        return None


def _is_negative_amount(text: str, amounts: gtn.Amounts) -> bool:
    return parse_amount(text, amounts) is None and parse_amount(_SIGN.sub(r"\1", text), amounts) is not None


def _has_gap_before_cents(text: str, candidate: Candidate, width: int) -> bool:
    """Return whether a gap stands where a decimal point would, as in "12 50"."""
    digits = re.search(r"\d{3,}(?=\D*$)", text)
    if not digits or "/" in text or len(candidate.spans) != len(text):
        return False
    *others, gap, last = (sum(b) - sum(a) for a, b in pairwise(candidate.spans[digits.start() : digits.end()]))
    return gap > max(_CENTS_GAP * max([*others, last]), 2 * _CENTS_PIXELS / width)
