"""Beam search, which prunes a lattice that is too large to search exactly."""

import numpy as np

from . import arrays, indexes
from .alignment import CtcGraph
from .arrays import Floats, Ints
from .graph import Graph, require_graph
from .kernels import beam as kernels
from .kernels import pairs, traverse
from .lattice import Lattice
from .limits import MAX_ARCS, GraphError, check_limit
from .product import compute_backoff_penalties, split_failure_arcs

DEFAULT_BEAM = 12.0
DEFAULT_MAX_ACTIVE = 500
_MIN_LABELS = 100
_UNREACHABLE = np.iinfo(np.int32).max


def beam_search(
    graph: Graph, beam: float = DEFAULT_BEAM, max_active: int = DEFAULT_MAX_ACTIVE, *, widen: bool = True
) -> Graph:
    """The paths of a lattice that survive a search frame by frame, as an ordinary differentiable graph.

    A frame keeps at most `max_active` states, within `beam` of its best. If the grammar forced the best path
    more than half a beam away from the frames' own best, or charged it a large penalty at once, a better path
    may have been lost, so with `widen` the search is repeated that much wider, with up to four times the states.
    If no path survives, both limits grow until one does, so an empty result means that there is none.
    A graph that is not a lattice is already materialized, and is returned unchanged.
    """
    require_graph(graph)
    # The margin keeps competing hypotheses and other alignments of the best path.
    margin = beam / 2 if widen else None
    return Search(graph, beam, max_active, margin).build_pruned_graph() if isinstance(graph, Lattice) else graph


def validate_beam(beam: float, max_active: int) -> None:
    if not (beam > 0 and max_active >= 1):
        raise GraphError(f"beam and max_active must be positive, not {beam} and {max_active}")


class Search:
    """A finished beam search that kept at least `margin`, if given, between the best path and the beam's edge."""

    def __init__(self, lattice: Lattice, beam: float, max_active: int, margin: float | None) -> None:
        validate_beam(beam, max_active)
        self.lattice, inner = lattice, lattice.grammar
        self.merges, self.blank = False, -1
        if isinstance(inner, CtcGraph):
            self.merges, self.blank = True, -1 if inner.blank is None else int(inner.blank)
            inner = inner.grammar
        self.grammar, fallback, backoff = split_failure_arcs(inner)
        self.rules = inner._cache_result("rules", lambda: _build_rules(self.grammar, fallback, backoff))
        self.frames = lattice._get_frame_values()

        self.width, active = float(beam), int(min(max_active, MAX_ARCS))
        while self._search_once(active):
            if self.best == np.inf:
                self.width = 3 * self.width if self.width < 100 * beam else np.inf
                active = min(2 * active, MAX_ARCS)
            # Before its largest arc penalty, the best path scored that much better, and set too tight a cutoff.
            elif (
                margin is not None
                and (required_width := self.frame_regret + max(margin, self.max_arc_penalty)) > self.width
            ):
                self.width, margin = required_width * (1 + 1e-9) + margin, None
                # A wider beam also needs capacity for its additional states.
                active = min(int(active * min(self.width / beam, 2.0) ** 2), MAX_ARCS)
            else:
                break

    def _search_once(self, active: int) -> bool:
        """Search once, and return whether anything was pruned."""
        candidate_frames = _prune_labels(self.frames, max(active // 4, _MIN_LABELS))
        size = min(MAX_ARCS, 1024 + 16 * len(candidate_frames) * min(active, 1024))
        while True:
            self.work = _allocate_buffers(size, len(self.rules.starts))
            search_result = kernels.search(
                self.rules, self.work, candidate_frames, self.merges, self.blank, self.width, active
            )
            (
                self.first,
                self.tokens,
                self.links,
                pruned,
                self.best,
                self.frame_regret,
                self.max_arc_penalty,
                self.end,
                self.trace,
            ) = search_result
            if self.first == kernels.UNDEFINED:
                arrays.require_defined(candidate_frames)
            if self.first != kernels.OVERFLOW:
                break
            check_limit(size + 1, MAX_ARCS, "arcs in a beam search", "lower beam or max_active")
            size = min(8 * size, MAX_ARCS)
        return pruned or candidate_frames is not self.frames

    def get_best_path(self) -> tuple[arrays.Scalar, Ints, Ints]:
        """The best path's penalty, inputs and grammar arcs, for a grammar without epsilon inputs."""
        grammar, inputs, arcs = self.grammar, self.trace[1], self.trace[3]
        if not (arrays.is_tensor(self.lattice.frames) or grammar._has_tensors()):
            return self.best, inputs, arcs
        nodes, cells = self.trace[0], self.trace[2]
        slot = indexes.get_accept_indices(grammar)[self.work.keys[self.end : self.end + 1] >> 32]
        penalty = arrays.sum_scalars(
            arrays.take(self.lattice.frames.reshape(-1), cells),
            arrays.take(grammar.penalties, arcs),
            arrays.take(grammar.final_penalties, slot),
            compute_backoff_penalties(grammar, self.rules.backoff, nodes, arcs)
            if len(self.rules.backoff)
            else np.zeros(0),
        )
        return penalty, inputs, arcs

    def build_pruned_graph(self) -> Graph:
        grammar, backoff, links = self.grammar, self.rules.backoff, self.work.links[: self.links]
        nodes = self.work.keys[: self.tokens] >> 32
        end_penalties = self.work.scores[self.first : self.tokens] + self.rules.stop[nodes[self.first :]]
        is_within_beam = (end_penalties <= self.best + self.width) & (end_penalties < np.inf)
        ends = self.first + np.flatnonzero(is_within_beam).astype(np.int32)
        alive = indexes.find_coaccessible_nodes(ends, links[:, 0].copy(), links[:, 1].copy(), len(nodes))
        renumbered = np.cumsum(alive, dtype=np.int32) - 1
        source, target, cells, arcs = pairs.filter_live_arcs(links, alive, renumbered)[:, :-1]
        starts = len(grammar.starts)
        part = self.lattice._build_subgraph(
            grammar,
            cells,
            arcs,
            indexes.get_accept_indices(grammar)[nodes[ends]],
            source=source,
            target=target,
            starts=renumbered[:starts][alive[:starts]],
            accepts=renumbered[ends],
            num_nodes=int(np.count_nonzero(alive)),
        )
        if not len(backoff):
            return part
        backoff_penalties = compute_backoff_penalties(grammar, backoff, nodes[alive][source], arcs)
        return part._replace(penalties=arrays.add(part.penalties, backoff_penalties))


def _prune_labels(frames: Floats, count: int) -> Floats:
    """Keep the best `count` labels per frame; flat frames over a large alphabet would link all pairs of states."""
    if frames.shape[1] <= count:
        return frames
    arrays.require_defined(frames)
    candidate_frames = frames.copy()
    np.put_along_axis(candidate_frames, np.argpartition(frames, count, axis=1)[:, count:], np.inf, axis=1)
    return arrays.freeze_array(candidate_frames)


def _allocate_buffers(size: int, starts: int) -> kernels.Work:
    tokens = size + starts  # Every token but the starts comes with a link.
    keys, scores, via = np.empty(tokens, np.int64), np.empty(tokens), np.empty(tokens, np.int32)
    return kernels.Work(keys, scores, via, np.empty((size, 4), np.int32), np.empty(size, np.int64), np.empty(size))


def _build_rules(grammar: Graph, fallback: Ints, backoff: Floats) -> kernels.Rules:
    weights, finals = grammar._get_values()
    arrays.require_defined(weights, finals)
    index, is_epsilon = indexes.get_label_index(grammar, "inputs"), indexes.get_epsilon_mask(grammar)
    min_distance = traverse.search_breadth_first(
        *indexes.get_incoming_index(grammar), grammar.source, is_epsilon, grammar.accepts
    )[1]
    min_distance[min_distance < 0] = _UNREACHABLE
    if len(fallback):
        min_distance = np.minimum(min_distance, 1)  # Backing off may find a shorter path.
    stop = np.full(grammar.num_nodes, np.inf)
    stop[grammar.accepts] = finals
    return kernels.Rules(
        *index, weights[index.arcs], min_distance, stop, fallback, backoff, grammar.starts, bool(len(is_epsilon))
    )
