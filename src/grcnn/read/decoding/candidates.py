"""The decoder interface and its results."""

from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import NamedTuple, Protocol

import numpy as np

from grcnn import gtn
from grcnn.read.bidi import mirror_character, reorder_text
from grcnn.read.decoding.grammars import Grammar

MIN_CANDIDATE_COUNT = 8  # at least this many are ranked, so that the best does not depend on `top`
LOW_CONFIDENCE = 0.9  # below it, a line gets a beam search with the language model


class Candidate(NamedTuple):
    labels: tuple[int, ...]  # in visual order
    confidence: float  # from a decoder: its fraction of the texts that the grammar accepts
    probability: float  # the network's, among all texts and without the grammar's penalties
    spans: Sequence[tuple[float, float]]  # of each label, as fractions of the input's width
    value: Decimal | None = None
    rejection_reason: str | None = None  # set if it is rejected at any threshold


# Decodes one line: (grammar, count, early_exit) -> up to `count` candidates, the most confident first. Without a
# grammar, it may return the best path alone if that text's probability is at least `early_exit`. With one, no
# candidate contains REJECT_CHARACTER.
type Search = Callable[[Grammar | None, int, float], list[Candidate]]


class Decoder(Protocol):
    def create_searches(self, outputs: np.ndarray, width: int) -> list[Search]:
        """Return a memoized search for each of a batch's `outputs`. `width` is that of the network's inputs."""


def compute_legal_mass(candidates: Sequence[Candidate]) -> float:
    """Estimate the probability of all texts that the grammar accepts from a decoder's `candidates`."""
    total_confidence = sum(candidate.confidence for candidate in candidates)
    return min(1.0, sum(candidate.probability for candidate in candidates) / (total_confidence + 1e-300))


def normalize_penalties(penalties: Sequence[float]) -> list[float]:
    """Return softmax(-penalties)."""
    odds = np.exp(min(penalties, default=0) - np.array(penalties))
    return (odds / odds.sum()).tolist()


def reorder_labels(labels: Sequence[int], symbols: gtn.Symbols, *, inverse: bool = False) -> tuple[int, ...]:
    """Convert logical order to visual order, or back with `inverse`."""
    return tuple(symbols.encode(list(reorder_text(symbols.decode(labels), symbols.values(), inverse=inverse))))


def build_mirror_table(symbols: gtn.Symbols) -> np.ndarray:
    """Map each label, from 0, to the label that displays as it in right-to-left text."""
    return np.array([0, *symbols.encode([mirror_character(name, symbols.values()) for name in symbols.values()])])
