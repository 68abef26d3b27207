"""Beam search over ASTER's two attention decoders."""

import math
from functools import cache, partial
from itertools import compress
from typing import NamedTuple

import numpy as np

from grcnn import gtn
from grcnn.gtn.walker import Choices
from grcnn.models.configs.recognition import REJECT_CHARACTER
from grcnn.read.decoding.candidates import Candidate, Search, build_mirror_table, normalize_penalties, reorder_labels
from grcnn.read.decoding.grammars import Grammar
from grcnn.runtime.predictor import Runner


class _Hypothesis(NamedTuple):
    penalty: float  # the decoder's, without the grammar's
    labels: tuple[int, ...]
    positions: tuple[float, ...]  # of each label's attention, as fractions of the width
    node: int = 0  # in the grammar


class _Constraint(NamedTuple):
    """The labels that a decoder may emit next."""

    grammar: Grammar | None
    label_map: np.ndarray  # the grammar's label for each of the decoder's

    @property
    def start(self) -> int:
        return self.grammar.walker.start if self.grammar else 0

    def get_choices(self, node: int, best_label: int) -> Choices:
        """An ignored label is allowed only as `best_label`, or the beam could fill with texts that never end."""
        if self.grammar is None:
            return Choices(np.zeros(len(self.label_map), np.int32), np.zeros(len(self.label_map)), 0.0)
        targets, penalties, stop = self.grammar.walker.choices(node)
        if (label := self.label_map[best_label]) in self.grammar.ignored_labels:
            targets[label], penalties[label] = node, 0
        return Choices(targets[self.label_map], penalties[self.label_map], stop)


class AttentionSearch:
    """The grammar constrains the decoder that emits in its order, and filters the other decoder's results.

    A text that both decoders find takes the better score, as in the paper.
    """

    def __init__(self, runner: Runner, symbols: gtn.Symbols) -> None:
        self.runner, self.symbols = runner, symbols

    def create_searches(self, outputs: np.ndarray, width: int) -> list[Search]:
        searches = (cache(partial(self, output)) for output in outputs)
        return [partial(lambda search, grammar, count, _: search(grammar, count), search) for search in searches]

    def __call__(self, output: np.ndarray, grammar: Grammar | None, count: int) -> list[Candidate]:
        """Decode one line's encoder `output`; see `Search`."""
        search = partial(_run_beam_search, self.runner, output, max(count, self.runner.network_config.beam_width))
        unconstrained = _Constraint(None, np.arange(1 + len(self.symbols)))
        forward, backward = [unconstrained._replace(grammar=grammar)], [unconstrained]
        if grammar and grammar.is_logical_order:
            forward.append(unconstrained)
            backward.insert(0, _Constraint(grammar, build_mirror_table(self.symbols)))
        hypotheses = [item for constraint in forward for item in search("forwards", constraint)]
        hypotheses += [
            _Hypothesis(item.penalty, item.labels[::-1], item.positions[::-1])
            for constraint in backward
            for item in search("backwards", constraint)
        ]
        scored = [self._apply_grammar(grammar, item) if grammar else (item.penalty, item) for item in hypotheses]
        best: dict[object, tuple[float, _Hypothesis]] = {}
        for penalty, item in sorted(pair for pair in scored if pair[0] < math.inf):
            key = self.symbols.decode(item.labels).casefold() if grammar and grammar.ignores_case else item.labels
            best.setdefault(key, (penalty, item))
        penalties = [penalty for penalty, _ in best.values()]
        confidences = normalize_penalties(penalties) if grammar else np.exp(-np.array(penalties)).tolist()
        return [
            Candidate(item.labels, confidence, math.exp(-max(item.penalty, 0)), [(x, x) for x in item.positions])
            for (_, item), confidence in zip(best.values(), confidences, strict=True)
        ][:count]

    def _apply_grammar(self, grammar: Grammar, item: _Hypothesis) -> tuple[float, _Hypothesis]:
        """Return the penalty including the grammar's, and `item` without the labels that the grammar ignores."""
        if self.symbols.find(REJECT_CHARACTER) in item.labels:
            return math.inf, item
        is_kept = [label not in grammar.ignored_labels for label in item.labels]
        labels, positions = tuple(compress(item.labels, is_kept)), tuple(compress(item.positions, is_kept))
        ordered = reorder_labels(labels, self.symbols, inverse=True) if grammar.is_logical_order else labels
        return item.penalty + grammar.compute_penalty(ordered), _Hypothesis(item.penalty, labels, positions)


def _run_beam_search(
    runner: Runner, encoded: np.ndarray, beam_width: int, decoder_name: str, constraint: _Constraint
) -> list[_Hypothesis]:
    """Return the finished hypotheses. The grammar's penalties decide only which of them survive."""
    frames, frame_positions = np.ascontiguousarray(encoded[:, :-1]), encoded[:, -1]
    active, totals = [_Hypothesis(0.0, (), (), constraint.start)], np.zeros(1)
    finished: list[tuple[float, _Hypothesis]] = []
    state = np.zeros((1, 2, runner.network_config.hidden), np.float32)
    for _ in range(len(encoded) + 2):
        previous = np.array([item.labels[-1] if item.labels else 0 for item in active], np.int64)
        log_probabilities, attention, state = runner.run_part(decoder_name, frames, previous, state)
        penalties, positions = -log_probabilities.astype(np.float64), (attention @ frame_positions).tolist()
        choices = [constraint.get_choices(item.node, row.argmin()) for item, row in zip(active, penalties, strict=True)]
        scores = totals[:, None] + penalties + np.stack([choice.penalties for choice in choices])
        for row, item in enumerate(active):
            if (total := totals[row] + penalties[row, 0] + choices[row].stop) < math.inf:
                finished.append((total, item._replace(penalty=item.penalty + penalties[row, 0])))
        finished = sorted(finished)[:beam_width]

        scores[:, 0] = math.inf
        cutoff = finished[-1][0] if len(finished) == beam_width else math.inf
        best_cells = np.argsort(scores, axis=None)[:beam_width].tolist()
        kept = [divmod(cell, scores.shape[1]) for cell in best_cells if scores.flat[cell] < cutoff]
        if not kept:
            break
        active = [
            _Hypothesis(
                active[row].penalty + penalties[row, label],
                (*active[row].labels, label),
                (*active[row].positions, positions[row]),
                int(choices[row].targets[label]),
            )
            for row, label in kept
        ]
        totals, state = np.array([scores[cell] for cell in kept]), state[[row for row, _ in kept]]
    return [item for _, item in finished]
