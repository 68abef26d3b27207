"""Exact scores and paths of a lattice, from its frames and grammar."""

from typing import NamedTuple

import numpy as np

from . import arrays, indexes
from .arrays import Floats, Ints, Scalar, freeze_array
from .graph import Graph, materialize_graph
from .kernels import traverse
from .kernels import trellis as kernels
from .lattice import Lattice
from .limits import MAX_ARCS, MAX_TRELLIS_CELLS, check_limit
from .rational import extract_subgraph

# Above this many cells, finding the best end first and tracing only its ancestors is faster than storing all rows.
_SMALL_TRELLIS = 500_000


class _Layout(NamedTuple):
    plan: kernels.Plan
    arcs: Ints  # The grammar's arc at each position in the plan.
    ends: Ints  # The accept nodes, in the plan's numbering.


def _build_layout(grammar: Graph) -> _Layout | None:
    """None if epsilon inputs form a cycle, so that the arcs have no topological order."""
    is_epsilon, count = indexes.get_epsilon_mask(grammar), grammar.num_nodes
    order, depth = traverse.search_breadth_first(
        *indexes.get_outgoing_index(grammar), grammar.target, is_epsilon, grammar.starts
    )
    # Nodes that cannot be reached share one last position, whose score stays infinite.
    position = np.full(count, len(order), np.int32)
    position[order] = np.arange(len(order))
    source, target = position[grammar.source], position[grammar.target]
    keys, size = target, len(order) + 1
    if len(is_epsilon):
        sequence = indexes.sort_topologically(grammar.source[is_epsilon], grammar.target[is_epsilon], count)
        if sequence is None:
            return None
        keys = np.where(is_epsilon, size + np.argsort(sequence)[grammar.target], target).astype(np.int32)
    offsets, arcs = traverse.group_by_key(freeze_array(keys), size + count * bool(len(is_epsilon)))
    reachable_counts = np.bincount(depth[order], minlength=1).cumsum(dtype=np.int32)
    plan = kernels.Plan(
        offsets[: size + 1],
        source[arcs],
        target[arcs],
        grammar.inputs[arcs],
        reachable_counts,
        position[grammar.starts],
    )
    return _Layout(plan, arcs, position[grammar.accepts])


class Trellis:
    """A lattice's penalties, laid out for the kernels."""

    def __init__(self, lattice: Lattice, grammar: Graph, layout: _Layout) -> None:
        self.lattice, self.grammar = lattice, grammar
        self.plan, self.arcs, self.ends = layout
        self.frames = lattice._get_frame_values()
        self.weights, self.finals, self.defined = grammar._cache_result("planned", self._get_planned_weights)
        self.defined = self.defined and arrays.are_defined(self.frames)
        self.width = len(self.plan.offsets) - 1

    @staticmethod
    def from_graph(graph: Graph) -> Trellis | None:
        """The fast path for `graph`, if it has one."""
        if not isinstance(graph, Lattice):
            return None
        # A caller that accessed `lattice.penalties` may expect gradients to flow through that tensor.
        if "_graph" in graph.__dict__ and arrays.needs_gradient(*graph._get_weights()):
            return None
        return Trellis._from_grammar(graph, materialize_graph(graph.grammar))

    @staticmethod
    def _from_grammar(lattice: Lattice, grammar: Graph) -> Trellis | None:
        layout = grammar._cache_index("layout", lambda: _build_layout(grammar))
        return None if layout is None else Trellis(lattice, grammar, layout)

    def _get_planned_weights(self) -> tuple[Floats, Floats, bool]:
        weights, finals = self.grammar._get_values()
        return weights[self.arcs], finals, arrays.are_defined(weights, finals)

    def _allocate_rows(self, keep_all: bool) -> Floats:
        count = len(self.frames) + 1 if keep_all else 2
        check_limit(count * self.width, MAX_TRELLIS_CELLS, "frames times grammar nodes", "use beam_search")
        return np.empty((count, self.width))

    def _compute_end_penalties(self, rows: Floats) -> Floats:
        return rows[len(self.frames) % len(rows)][self.ends] + self.finals

    def _compute_viterbi_rows(self, keep_all: bool) -> Floats:
        if not self.defined:
            arrays.require_defined(self.frames, self.weights, self.finals)
        rows = self._allocate_rows(keep_all)
        kernels.fill_viterbi_rows(self.plan, self.weights, self.frames, rows)
        return rows

    def forward(self) -> Scalar:
        sources = self.lattice.frames, *self.grammar._get_weights()
        if not self.defined:
            return arrays.make_scalar(np.nan, sources, [np.full(tuple(s.shape), np.nan) for s in sources])
        differentiate = arrays.needs_gradient(*sources)
        rows = self._allocate_rows(differentiate)
        kernels.fill_forward_rows(self.plan, self.weights, self.frames, rows)
        end_penalties = self._compute_end_penalties(rows)
        total = -np.logaddexp.reduce(-end_penalties)
        if not differentiate or total == np.inf:
            return arrays.make_scalar(total, sources)
        final_gradients = np.exp(total - end_penalties)
        visits = np.zeros(self.width)
        visits[self.ends] = final_gradients
        frame_gradients, planned = kernels.backpropagate_posteriors(self.plan, self.weights, self.frames, rows, visits)
        arc_gradients = np.empty_like(planned)
        arc_gradients[self.arcs] = planned
        return arrays.make_scalar(total, sources, [frame_gradients, arc_gradients, final_gradients])

    def find_best_path(self, narrowed: bool = False) -> Graph | None:
        """The best path as a graph whose arcs are in order, or None if there is no path."""
        keep_all = narrowed or len(self.frames) * self.width <= _SMALL_TRELLIS
        rows = self._compute_viterbi_rows(keep_all)
        end_penalties = self._compute_end_penalties(rows)
        if end_penalties.min(initial=np.inf) == np.inf:
            return None
        slot = int(end_penalties.argmin())
        if not keep_all:
            narrow = Trellis._from_grammar(self.lattice, _extract_ancestors(self.grammar, slot))
            assert narrow is not None
            return narrow.find_best_path(narrowed=True)
        positions = kernels.trace_back(self.plan, self.weights, self.frames, rows, int(self.ends[slot]))[::-1]
        nodes = np.arange(len(positions) + 1, dtype=np.int32)
        return self.lattice._build_subgraph(
            self.grammar,
            self._get_frame_cells(np.cumsum(self.plan.labels[positions] >= 0, dtype=np.int32), positions),
            self.arcs[positions],
            np.array([slot], np.int32),
            source=nodes[:-1],
            target=nodes[1:],
            starts=nodes[:1],
            accepts=nodes[-1:],
            num_nodes=len(nodes),
        )

    def _get_frame_cells(self, rows_entered: Ints, positions: Ints | arrays.Longs) -> arrays.Longs:
        labels = self.plan.labels[positions]
        return np.where(labels >= 0, (rows_entered - 1) * self.frames.shape[1] + labels, self.frames.size)

    def prune_to_margin(self, margin: float) -> Graph:
        """The part of the product that holds every path within `margin` of the best."""
        rows = self._compute_viterbi_rows(keep_all=True)
        end_penalties = self._compute_end_penalties(rows)
        cutoff = compute_cutoff(end_penalties.min(initial=np.inf), margin)
        slots = np.flatnonzero(end_penalties <= cutoff).astype(np.int32)
        last = np.full(self.width, np.inf)
        last[self.ends[slots]] = self.finals[slots]
        out = np.empty((min(MAX_ARCS, len(rows) * len(self.arcs)), 2), np.int32)
        count = kernels.collect_arcs_within(self.plan, self.weights, self.frames, rows, last, cutoff, out)
        check_limit(count, MAX_ARCS, "arcs in a pruned lattice", "use a smaller margin, or beam_search")
        entered, positions = out[:count][::-1].T.astype(np.int64)
        cells = [
            (entered - (self.plan.labels[positions] >= 0)) * self.width + self.plan.source[positions],
            entered * self.width + self.plan.target[positions],
            self.plan.starts,
            len(self.frames) * self.width + self.ends[slots].astype(np.int64),
        ]
        nodes = np.unique(np.concatenate(cells))
        names = ("source", "target", "starts", "accepts")
        fields = {name: nodes.searchsorted(c).astype(np.int32) for name, c in zip(names, cells, strict=True)}
        reads = self._get_frame_cells(entered, positions)
        return self.lattice._build_subgraph(
            self.grammar, reads, self.arcs[positions], slots, num_nodes=len(nodes), **fields
        )


def compute_cutoff(best: float, margin: float) -> float:
    """`best + margin`, widened so that rounding cannot cut the best path, and never infinite."""
    return float(min(best + margin + 1e-11 * (1 + abs(best)), np.finfo(np.float64).max))


def _extract_ancestors(grammar: Graph, slot: int) -> Graph:
    """The part of a grammar that leads to one of its accept nodes."""
    seed = grammar.accepts[slot : slot + 1]
    _, depth = traverse.search_breadth_first(
        *indexes.get_incoming_index(grammar), grammar.source, indexes.NO_ARCS, seed
    )
    return extract_subgraph(grammar, depth >= 0, accepts=np.arange(len(grammar.accepts)) == slot)
