"""A network's output for one line as a weighted graph. Decoding passes arrays, and training passes tensors."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, cached_property
from typing import Any, NamedTuple, Self, cast

import numpy as np

from grcnn import gtn
from grcnn.models.configs.recognition import REJECT_CHARACTER
from grcnn.read.decoding.candidates import build_mirror_table, normalize_penalties
from grcnn.read.decoding.ctc import compute_string_probability, decode_best_paths
from grcnn.read.decoding.grammars import Grammar
from grcnn.read.decoding.value_pooling import compute_value_probability

_BEAM, _SEGMENT_BEAM = 10.0, 20.0
_MAX_POOLED_VALUES = 2  # the best value and its closest competitor
_MIN_POOLED_RATIO = 0.01  # to the best value; a less probable competitor keeps the sum of its listed spellings
_MIN_PLOTTED_PROBABILITY = 0.005
_TOKEN = re.compile(r"\w+(?:[-.,/]\w+)*")
_MIN_ONE_DIGIT_CODE_LENGTH = 6  # a shorter token with one digit is more often a misread word, such as 5IGNS


class ScoredPath(NamedTuple):
    path: gtn.Path
    confidence: float  # among the texts that the grammar accepts
    probability: float  # among all texts, without the grammar's penalties


class FrameLattice:
    """CTC penalties, [frames, labels]. Repeated labels are merged, and label 0 is the blank."""

    def __init__(self, penalties: Any, symbols: gtn.Symbols) -> None:
        self.penalties, self.symbols, self.length = penalties, symbols, len(penalties)

    @cached_property
    def _probabilities(self) -> np.ndarray:
        return np.exp(-self.penalties)

    def compose_with(self, grammar: Grammar) -> gtn.Graph:
        return gtn.compose(gtn.chain(self.penalties), grammar.ctc_graph)

    def compute_negative_log_likelihood(self, target: gtn.Graph) -> Any:
        """Return the discriminative forward loss, for tensor penalties. A softmax replaces its denominator graph."""
        return gtn.forward(gtn.compose(gtn.chain(-(-self.penalties).log_softmax(1)), gtn.ctc(target)))

    def normalize(self, grammar: Grammar | None = None) -> Self:
        """Make each frame's probabilities sum to 1, then restrict the labels for `grammar`."""
        penalties = self.penalties.astype(np.float64) - self.penalties.min(1, keepdims=True)
        penalties += np.log(np.exp(-penalties).sum(1, keepdims=True))
        return type(self)(_restrict_labels(penalties, grammar, self.symbols), self.symbols)

    def reverse(self) -> Self:
        """Return the lattice in the logical order of right-to-left text."""
        return type(self)(self.penalties[::-1, build_mirror_table(self.symbols)], self.symbols)

    def decode_constrained(self, grammar: Grammar, count: int) -> list[ScoredPath]:
        if grammar.is_prior:
            return self._decode_with_prior(grammar, count)
        if not grammar.only_amounts:
            return _decode_graph(self.compose_with(grammar), grammar, count)
        pruned = gtn.beam_search(self.compose_with(grammar), _BEAM, 8 * count)  # faster than `gtn.decode`
        scored = self._add_unlisted_spellings([self._score_path(path) for path in gtn.nbest(pruned, count)], grammar)
        mass = max(math.exp(-gtn.forward(pruned)), sum(item.probability for item in scored), 1e-300)
        return [item._replace(confidence=item.probability / mass) for item in scored]

    def decode_unconstrained(self, any_string: Grammar, count: int, early_exit: float) -> list[ScoredPath]:
        best = self._score_path(self.find_best_path())
        if best.probability >= early_exit:
            return [best]
        pruned = gtn.beam_search(self.compose_with(any_string), _BEAM, 4 * count)
        return [self._score_path(path) for path in gtn.nbest(pruned, count)]

    def get_spans(self, path: gtn.Path) -> list[tuple[int, int]]:
        return path.spans

    def list_arcs(self) -> list[tuple[int, int, int, float]]:
        """Return (start frame, end frame, label, probability) for plotting."""
        arcs = []
        for label, column in enumerate(self._probabilities.T[1:], 1):
            edges = np.flatnonzero(np.diff(column > _MIN_PLOTTED_PROBABILITY, prepend=False, append=False))
            arcs += [
                (start, end, label, float(column[start:end].max())) for start, end in edges.reshape(-1, 2).tolist()
            ]
        return arcs

    def find_best_path(self) -> gtn.Path:
        ((labels, spans, _),) = decode_best_paths(-self.penalties[None])
        return gtn.Path(float(self.penalties.min(1).sum()), labels.tolist(), spans=list(map(tuple, spans.tolist())))

    def _decode_with_prior(self, prior: Grammar, count: int) -> list[ScoredPath]:
        """Search the plausible labels only, so that the prior cannot change a clearly printed character."""
        is_plausible = self.penalties <= self.penalties.min(1, keepdims=True) - math.log(prior.min_label_ratio)
        is_plausible &= self._build_code_mask()
        lattice = gtn.compose(gtn.chain(np.where(is_plausible, self.penalties, np.inf)), prior.ctc_graph)
        pruned = gtn.beam_search(lattice, _BEAM, 4 * count, widen=False)
        scored = [self._score_path(path) for path in gtn.nbest(pruned, count)]
        frames = np.arange(self.length)
        penalties = [  # the prior's part of the path's penalty, and the network's over all alignments
            float(path.penalty - self.penalties[frames, path.inputs].sum()) - math.log(probability + 1e-300)
            for path, _, probability in scored
        ]
        confidences = normalize_penalties(penalties)
        return [item._replace(confidence=confidence) for item, confidence in zip(scored, confidences, strict=True)]

    def _build_code_mask(self) -> np.ndarray:
        """Return bool [frames, labels] that fixes the best path within its codes, numbers and amounts.

        A language model has no information about those. It may only exchange 0 and O, which many fonts draw alike.
        """
        path, best_labels = self.find_best_path(), self.penalties.argmin(1)
        is_allowed = np.ones(self.penalties.shape, bool)
        for token in _TOKEN.finditer("".join(self.symbols[label][0] for label in path.labels)):
            if sum(map(str.isdigit, token[0])) >= (1 if len(token[0]) >= _MIN_ONE_DIGIT_CODE_LENGTH else 2):
                is_allowed[path.spans[token.start()][0] : path.spans[token.end() - 1][1]] = False
        is_allowed[np.arange(self.length), best_labels] = True
        look_alikes = [label for name in "0O" if (label := self.symbols.find(name))]
        is_allowed[np.ix_(np.isin(best_labels, look_alikes), look_alikes)] = True
        return is_allowed

    def _add_unlisted_spellings(self, scored: list[ScoredPath], grammar: Grammar) -> list[ScoredPath]:
        """Add to each value's first path the probability of its spellings outside `scored`, so its total is exact."""
        amounts, indices_by_value = cast(gtn.Amounts, grammar.amounts), defaultdict(list)
        for index, item in enumerate(scored):
            with suppress(gtn.GraphError):  # a text with two possible values
                indices_by_value[amounts.value(self.symbols.decode(item.path.labels))].append(index)
        scored = list(scored)
        for value, indices in list(indices_by_value.items())[:_MAX_POOLED_VALUES]:
            if sum(scored[index].probability for index in indices) < _MIN_POOLED_RATIO * scored[0].probability:
                continue
            total = compute_value_probability(self._probabilities, grammar, value)
            first, others = scored[indices[0]], sum(scored[index].probability for index in indices[1:])
            scored[indices[0]] = first._replace(probability=max(total - others, first.probability))
        return scored

    def _score_path(self, path: gtn.Path) -> ScoredPath:
        probability = compute_string_probability(self._probabilities, np.array(path.labels, np.int64))
        return ScoredPath(path, probability, probability)


class SegmentLattice:
    """Penalties, [segments, labels], of the ink between each pair of `cuts`. Label 0 emits nothing."""

    def __init__(self, cuts: np.ndarray, penalties: Any, symbols: gtn.Symbols) -> None:
        self.cuts, self.penalties, self.symbols, self.length = cuts, penalties, symbols, int(cuts.max())

    @cached_property
    def _labeled_graph(self) -> gtn.Graph:
        return gtn.recognise(gtn.segmentation(self.cuts.tolist(), self.cuts.tolist()), self.penalties)

    @cached_property
    def graph(self) -> gtn.Graph:
        return gtn.compose(self._labeled_graph, _build_blank_remover(tuple(self.symbols.values())))

    def compose_with(self, grammar: Grammar) -> gtn.Graph:
        return gtn.compose(self.graph, grammar.graph)

    def compute_negative_log_likelihood(self, target: gtn.Graph) -> Any:
        """Return the discriminative forward loss, for tensor penalties, without an arc for every label."""
        node_count, nodes = target.num_nodes, np.arange(target.num_nodes)
        starts, ends = self.cuts.T[..., None] * node_count  # a node of `correct` is a cut and a node of `target`
        sources, targets = starts + np.append(target.source, nodes), ends + np.append(target.target, nodes)
        penalties = self.penalties[:, np.append(target.inputs, 0 * nodes)].flatten()
        accepts = self.length * node_count + target.accepts
        correct = gtn.Graph(sources.ravel(), targets.ravel(), 0 * sources.ravel(), penalties=penalties, accepts=accepts)
        (sources, targets), penalties = self.cuts.T, -(-self.penalties).logsumexp(1)
        all_paths = gtn.Graph(sources, targets, 0 * sources, penalties=penalties, accepts=[self.length])
        return gtn.forward(correct) - gtn.forward(all_paths)

    def normalize(self, grammar: Grammar | None = None) -> Self:
        """Normalize whole paths: a softmax for each segment could not penalize a wrong cut."""
        penalties = self.penalties.astype(np.float64) - gtn.forward(self._labeled_graph) * (self.cuts[:, :1] == 0)
        return type(self)(self.cuts, _restrict_labels(penalties, grammar, self.symbols), self.symbols)

    def reverse(self) -> Self:
        mirrored = self.penalties[:, build_mirror_table(self.symbols)]
        return type(self)(self.length - self.cuts[:, ::-1], mirrored, self.symbols)

    def decode_constrained(self, grammar: Grammar, count: int) -> list[ScoredPath]:
        if grammar.ignores_case:
            return self._search_lexicon(grammar, count)
        pruned = gtn.compose(gtn.prune(self.graph, _SEGMENT_BEAM), grammar.graph)
        return _decode_graph(pruned, grammar, count) or _decode_graph(self.compose_with(grammar), grammar, count)

    def decode_unconstrained(self, any_string: Grammar, count: int, early_exit: float) -> list[ScoredPath]:
        best = _decode_graph(self.graph, any_string, 1)
        return best if best and best[0].probability >= early_exit else _decode_graph(self.graph, any_string, count)

    def find_best_path(self) -> gtn.Path:
        return gtn.viterbi(self.graph)

    def get_spans(self, path: gtn.Path) -> list[tuple[int, int]]:
        return path.payloads

    def list_arcs(self) -> list[tuple[int, int, int, float]]:
        posteriors = gtn.posteriors(self._labeled_graph).reshape(self.penalties.shape)
        cuts, cells = self.cuts.tolist(), np.argwhere(posteriors[:, 1:] > _MIN_PLOTTED_PROBABILITY).tolist()
        return [(cuts[row][0], cuts[row][1], label + 1, float(posteriors[row, label + 1])) for row, label in cells]

    def _search_lexicon(self, grammar: Grammar, count: int) -> list[ScoredPath]:
        """Beam search with a frame for each piece between adjacent cuts. A full composition would take gigabytes."""
        positions, cut_indices = np.unique(self.cuts, return_inverse=True)
        starts, ends = cut_indices.T
        # Weight pushing makes hypotheses comparable while they are inside segments of different lengths.
        potentials, segment_penalties = np.zeros(len(positions)), -np.logaddexp.reduce(-self.penalties, axis=1)
        for start in range(len(positions) - 2, 0, -1):
            potentials[start] = -np.logaddexp.reduce(-(segment_penalties + potentials[ends])[starts == start])
        label_count, max_pieces = self.penalties.shape[1], int((ends - starts).max())
        frames = np.full((len(positions) - 1, max_pieces, label_count), np.inf)
        frames[starts, ends - starts - 1] = self.penalties + (potentials[ends] - potentials[starts])[:, None]
        chain = gtn.chain(np.pad(frames.reshape(len(frames), -1), ((0, 0), (0, 1))))
        pieces = gtn.compose(chain, _build_piece_merger(tuple(self.symbols.values()), max_pieces))
        scored = _decode_graph(gtn.compose(pieces, grammar.graph), grammar, count)
        for index, item in enumerate(scored):
            bounds = [(start, start + 1 + item.path.inputs[start] // label_count) for start, _ in item.path.spans]
            payloads = [(int(positions[start]), int(positions[end])) for start, end in bounds]
            scored[index] = item._replace(path=replace(item.path, payloads=payloads))
        return scored


type Lattice = FrameLattice | SegmentLattice


def build_lattice(logits: Any, symbols: gtn.Symbols) -> Lattice:
    """`logits` are [frames, labels], or a segmenter's [frames, widths, labels]."""
    if logits.ndim == 2:
        return FrameLattice(-logits, symbols)
    is_segment = logits[..., 0] != -math.inf
    starts, extra_frames = np.nonzero(is_segment if isinstance(is_segment, np.ndarray) else is_segment.cpu().numpy())
    return SegmentLattice(np.column_stack([starts, starts + extra_frames + 1]), -logits[is_segment], symbols)


@cache
def _build_blank_remover(names: Sequence[str]) -> gtn.Graph:
    labels, nodes = list(range(1 + len(names))), [0] * (1 + len(names))
    symbols = gtn.Symbols(names, first=1)
    return gtn.Graph(nodes, nodes, labels, [gtn.EPSILON, *labels[1:]], accepts=[0], output_symbols=symbols)


@cache
def _build_piece_merger(names: Sequence[str], max_pieces: int) -> gtn.Graph:
    """Input `k * label_count + label` writes `label`. The last input, a continuation, must then follow `k` times."""
    label_count = 1 + len(names)
    continuation = max_pieces * label_count
    arcs = [(0, index // label_count, index, index % label_count or gtn.EPSILON) for index in range(continuation)]
    arcs += [(remaining, remaining - 1, continuation, gtn.EPSILON) for remaining in range(1, max_pieces)]
    source, target, inputs, outputs = zip(*arcs, strict=True)
    return gtn.Graph(source, target, inputs, outputs, accepts=[0], output_symbols=gtn.Symbols(names, first=1))


def _restrict_labels(penalties: np.ndarray, grammar: Grammar | None, symbols: gtn.Symbols) -> np.ndarray:
    """Add the labels that `grammar` ignores to label 0, and forbid REJECT_CHARACTER, in place."""
    if grammar and grammar.ignored_labels:
        penalties[:, 0] = -np.logaddexp.reduce(-penalties[:, [0, *grammar.ignored_labels]], axis=1)
    if grammar and (reject_label := symbols.find(REJECT_CHARACTER)):
        penalties[:, reject_label] = np.inf
    return penalties


def _decode_graph(graph: gtn.Graph, grammar: Grammar, count: int) -> list[ScoredPath]:
    scored = []
    for path in gtn.decode(graph, count, ignore_case=grammar.ignores_case):
        penalty = path.forward_penalty - (grammar.compute_penalty(path.labels) if grammar.is_weighted else 0)
        scored.append(ScoredPath(path, path.confidence, math.exp(-max(penalty, 0))))
    return scored
