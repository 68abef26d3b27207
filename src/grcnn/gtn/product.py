"""The composition of two graphs, built in full."""

from typing import Any

import numpy as np

from . import arrays, indexes
from .arrays import Floats, Ints, Longs
from .constructors import build_self_loops
from .graph import Graph, LazyGraph, materialize_graph
from .kernels import pairs
from .limits import MAX_ARCS, check_limit
from .rational import merge_payloads
from .symbols import EPSILON

_NO_FALLBACK, _NO_BACKOFF = arrays.freeze_array(np.zeros(0, np.int32)), arrays.freeze_array(np.zeros(0))
_HINT = "constrain or prune the graphs first"


class BackoffGraph(LazyGraph):
    """An acceptor with failure arcs: a label that node `q` has no arc for is looked up at `fallback[q]`.

    `explicit_graph` holds the ordinary arcs. `backoff[q]` is the penalty of backing off from `q` to the root,
    so backing off from `q` to `r` costs `backoff[q] - backoff[r]`.
    """

    explicit_graph: Graph
    fallback: Ints
    backoff: Floats

    def __init__(self, explicit_graph: Graph, fallback: Any, backoff: Any) -> None:
        self._set_fields(
            explicit_graph=explicit_graph,
            fallback=arrays.freeze_array(np.array(fallback, np.int32)),
            backoff=arrays.freeze_array(np.array(backoff, np.float64)),
            input_symbols=explicit_graph.input_symbols,
            output_symbols=explicit_graph.output_symbols,
        )

    def _get_weights(self) -> tuple[arrays.Weights, ...]:
        return self.explicit_graph._get_weights()

    def _build(self) -> Graph:
        return product(build_self_loops(np.unique(self.explicit_graph.inputs), self.input_symbols), self)

    @property
    def is_acceptor(self) -> bool:
        return True

    def __repr__(self) -> str:
        graph = self.explicit_graph
        return f"<Graph with back-off: {graph.num_nodes:,} nodes, {graph.num_arcs:,} listed arcs>"


def split_failure_arcs(graph: Graph) -> tuple[Graph, Ints, Floats]:
    """A graph's listed arcs, its failure arcs and their penalties; the last two are empty for most."""
    if isinstance(graph, BackoffGraph):
        return graph.explicit_graph, graph.fallback, graph.backoff
    return materialize_graph(graph), _NO_FALLBACK, _NO_BACKOFF


def product(left: Graph, right: Graph, max_arcs: int = MAX_ARCS) -> Graph:
    """`left` composed with `right`, trimmed."""
    left = materialize_graph(left)
    right, fallback, backoff = split_failure_arcs(right)
    starts = len(left.starts) * len(right.starts)
    check_limit(starts, max_arcs, "start nodes in a composition", _HINT)
    keys, arcs = _explore_pairs(left, right, fallback, max_arcs)
    right_nodes = (keys & 0xFFFFFFFF) >> 1
    left_slots = indexes.get_accept_indices(left)[keys >> 32]
    right_slots = indexes.get_accept_indices(right)[right_nodes]
    ends = np.flatnonzero((left_slots >= 0) & (right_slots >= 0)).astype(np.int32)

    alive = indexes.find_coaccessible_nodes(ends, arcs[:, 0].copy(), arcs[:, 1].copy(), len(keys))
    renumbered = np.cumsum(alive, dtype=np.int32) - 1
    source, target, left_arcs, right_arcs = pairs.filter_live_arcs(arcs, alive, renumbered)[:, :-1]
    penalties = arrays.add(arrays.take(left.penalties, left_arcs), arrays.take(right.penalties, right_arcs))
    if len(fallback):
        backoff_penalties = compute_backoff_penalties(right, backoff, right_nodes[alive][source], right_arcs)
        penalties = arrays.add(penalties, backoff_penalties)
    return Graph._from_validated(
        source=source,
        target=target,
        inputs=gather_labels(left.inputs, left_arcs),
        outputs=gather_labels(right.outputs, right_arcs),
        penalties=penalties,
        starts=renumbered[:starts][alive[:starts]],
        accepts=renumbered[ends],
        final_penalties=arrays.add(
            arrays.take(left.final_penalties, left_slots[ends]),
            arrays.take(right.final_penalties, right_slots[ends]),
        ),
        num_nodes=int(np.count_nonzero(alive)),
        input_symbols=left.input_symbols,
        output_symbols=right.output_symbols,
        **_combine_payloads(left, right, left_arcs, right_arcs),
    )


def gather_labels(labels: Ints, arcs: Ints) -> Ints:
    """`labels[arcs]`, where the arc one past the end is epsilon."""
    return arrays.take_or(labels, arcs, np.int32(EPSILON))


def compute_backoff_penalties(explicit_graph: Graph, backoff: Floats, nodes: Any, arcs: Ints) -> Floats:
    """Return the penalties of backing off from `nodes` to the sources of `arcs`."""
    arc_sources = gather_labels(explicit_graph.source, arcs)
    return np.where(arc_sources < 0, 0.0, backoff[nodes] - backoff[arc_sources])


def _explore_pairs(left: Graph, right: Graph, fallback: Ints, max_arcs: int) -> tuple[Longs, Ints]:
    keys = ((left.starts.astype(np.int64) << 32)[:, None] | right.starts << 1).reshape(-1)
    arcs = np.empty((0, 4), np.int32)
    progress = np.array([0, len(keys), 0, 0])
    sides = indexes.get_label_index(left, "outputs"), indexes.get_label_index(right, "inputs")
    capacity = 4096 + 2 * min(left.num_arcs, right.num_arcs)
    while True:
        _, nodes, written, required = progress.tolist()
        check_limit(written + required, max_arcs, "arcs in a composition", _HINT)
        capacity = min(max(capacity, written + required), max_arcs)
        old_keys, old_arcs = keys, arcs
        keys, arcs = np.empty(nodes + capacity - written, np.int64), np.empty((capacity, 4), np.int32)
        keys[:nodes], arcs[:written] = old_keys[:nodes], old_arcs[:written]
        if pairs.explore_pairs(*sides, fallback, keys, arcs, progress):
            return keys[: progress[1]], arcs[: progress[2]]
        capacity *= 8


def _combine_payloads(left: Graph, right: Graph, left_arcs: Ints, right_arcs: Ints) -> dict[str, Any]:
    if right.payload_ids is None:
        ids = None if left.payload_ids is None else gather_labels(left.payload_ids, left_arcs)
        return {"payloads": left.payloads, "payload_ids": ids}
    pool, (left_ids, right_ids) = merge_payloads([left, right])
    ids = gather_labels(left_ids, left_arcs)
    return {"payloads": pool, "payload_ids": np.where(ids < 0, gather_labels(right_ids, right_arcs), ids)}
