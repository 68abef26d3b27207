"""The decoder for networks whose output is a lattice: CTC frames or segments."""

import math
from functools import cache, partial

import numpy as np

from grcnn import gtn
from grcnn.models.configs.recognition import FRAME_PIXELS
from grcnn.read.decoding.candidates import MIN_CANDIDATE_COUNT, Candidate, Search, normalize_penalties, reorder_labels
from grcnn.read.decoding.ctc import decode_best_paths
from grcnn.read.decoding.grammars import Grammar
from grcnn.read.decoding.lattices import Lattice, ScoredPath, build_lattice


class GraphDecoder:
    def __init__(self, symbols: gtn.Symbols) -> None:
        self.symbols = symbols
        self._any_string = Grammar(gtn.any_string(symbols))

    def create_searches(self, outputs: np.ndarray, width: int) -> list[Search]:
        """CTC best paths are decoded for the whole batch; most lines need no graph after that."""
        searches: list[Search] = [cache(partial(self, output, width)) for output in outputs]
        if outputs.ndim != 3:
            return searches
        best_paths = [
            Candidate(tuple(labels.tolist()), probability, probability, _scale_spans(spans, outputs.shape[1], width))
            for labels, spans, probability in decode_best_paths(outputs)
        ]
        return [partial(_search_unless_confident, *pair) for pair in zip(best_paths, searches, strict=True)]

    def __call__(
        self, output: np.ndarray, width: int, grammar: Grammar | None, count: int, early_exit: float = 1.0
    ) -> list[Candidate]:
        """Decode one line's `output`; see `Search`."""
        lattice, ranked_count = build_lattice(output, self.symbols).normalize(grammar), max(count, MIN_CANDIDATE_COUNT)
        if grammar is None:
            scored = lattice.decode_unconstrained(self._any_string, ranked_count, early_exit)
        elif grammar.is_logical_order:
            scored = self._decode_in_logical_order(lattice, grammar, ranked_count)
        else:
            scored = lattice.decode_constrained(grammar, ranked_count)
        return [
            Candidate(
                tuple(path.labels),
                confidence,
                probability,
                _scale_spans(lattice.get_spans(path), lattice.length, width),
            )
            for path, confidence, probability in sorted(scored, key=lambda item: -item.confidence)[:count]
        ]

    def _decode_in_logical_order(self, lattice: Lattice, grammar: Grammar, count: int) -> list[ScoredPath]:
        """Propose texts by decoding in each direction and without `grammar`, then score each in visual order."""
        proposals = {
            tuple(item.path.labels)
            for direction in (lattice, lattice.reverse())
            for item in direction.decode_constrained(grammar, count)
        }
        unconstrained = lattice.decode_unconstrained(self._any_string, 4 * count, 1)
        proposals |= {reorder_labels(item.path.labels, self.symbols, inverse=True) for item in unconstrained}
        scored, penalties = [], []
        for labels in sorted(proposals):
            alignments = lattice.compose_with(Grammar(gtn.string(reorder_labels(labels, self.symbols))))
            network_penalty = float(gtn.forward(alignments))
            if (penalty := grammar.compute_penalty(labels) + network_penalty) < math.inf:
                scored.append((gtn.viterbi(alignments), math.exp(-max(network_penalty, 0))))
                penalties.append(penalty)
        return [
            ScoredPath(path, confidence, probability)
            for (path, probability), confidence in zip(scored, normalize_penalties(penalties), strict=True)
        ]


def _search_unless_confident(
    best_path: Candidate, search: Search, grammar: Grammar | None, count: int, early_exit: float
) -> list[Candidate]:
    return [best_path] if grammar is None and best_path.probability >= early_exit else search(grammar, count, 1.0)


def _scale_spans(spans: np.ndarray | list[tuple[int, int]], frame_count: int, width: int) -> list[tuple[float, float]]:
    """Convert frames to fractions of `width`. Padded convolutions add frames at both ends."""
    column_count = width / FRAME_PIXELS
    return ((np.reshape(spans, (-1, 2)) - (frame_count - column_count) / 2) / column_count).tolist()
