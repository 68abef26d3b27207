"""CTC: from frames, with their repeats and blanks, to a grammar's strings."""

import numpy as np

from . import arrays, indexes
from .constructors import build_self_loops
from .graph import Graph, LazyGraph, materialize_graph
from .kernels.alignment import build_ctc_arcs
from .limits import MAX_ARCS, MAX_LABEL, GraphError, check_limit
from .product import gather_labels, product, split_failure_arcs
from .symbols import EPSILON


class CtcGraph(LazyGraph):
    """What `ctc` returns. Beam search applies the CTC topology implicitly, for an alphabet of any size."""

    grammar: Graph
    blank: int | None

    def __init__(self, grammar: Graph, blank: int | None) -> None:
        self._set_fields(
            grammar=grammar, blank=blank, input_symbols=grammar.input_symbols, output_symbols=grammar.output_symbols
        )

    def _get_weights(self) -> tuple[arrays.Weights, ...]:
        return self.grammar._get_weights()

    def _build(self) -> Graph:
        grammar = materialize_graph(self.grammar)
        if indexes.get_input_range(grammar)[0] != EPSILON:
            return _expand_ctc(grammar, self.blank)
        unconstrained = build_self_loops(np.setdiff1d(grammar.inputs, [EPSILON]), self.input_symbols)
        return product(_expand_ctc(unconstrained, self.blank), grammar)

    def __repr__(self) -> str:
        return f"<CTC alignments, blank {self.blank}, of {self.grammar!r}>"


def ctc(grammar: Graph, blank: int | None = 0) -> Graph:
    """The transducer that merges repeated frames, drops blanks, and then applies `grammar`.

    With `blank=None` it only merges repeats, so no label can follow itself.
    """
    if blank is not None and not (isinstance(blank, int | np.integer) and 0 <= blank <= MAX_LABEL):
        raise GraphError(f"the blank must be a label of 0 or more, not {blank}")
    explicit_graph = split_failure_arcs(grammar)[0]
    if blank is not None and explicit_graph._cache_index(
        ("uses", blank), lambda: (explicit_graph.inputs == blank).any()
    ):
        raise GraphError(
            f"label {blank} is the blank, so the grammar or target cannot use it; "
            "reserve a label for the blank, and remove padding from targets"
        )
    return CtcGraph(grammar, blank)


def unwrap_graph(graph: Graph) -> Graph:
    """The explicit arcs that a CTC or back-off graph is defined by."""
    return split_failure_arcs(graph.grammar if isinstance(graph, CtcGraph) else graph)[0]


def estimate_arc_count(graph: Graph) -> int:
    """About how many arcs a grammar has in full, without building them."""
    merges = isinstance(graph, CtcGraph)
    explicit_graph, fallback, _ = split_failure_arcs(graph.grammar if isinstance(graph, CtcGraph) else graph)

    def count_arcs() -> int:
        labels = len(np.unique(explicit_graph.inputs))
        nodes = explicit_graph.num_nodes
        degrees = np.full(nodes, labels) if len(fallback) else np.bincount(explicit_graph.source, minlength=nodes)
        if not merges:
            return int(degrees.sum())
        # Under CTC a node has a copy for the blank and for each label that can be the last one read.
        is_epsilon = len(indexes.get_epsilon_mask(explicit_graph)) > 0
        last_labels = labels if is_epsilon else np.minimum(np.bincount(explicit_graph.target, minlength=nodes), labels)
        return int(((last_labels + 1) * (degrees + 2)).sum())

    return explicit_graph._cache_index(("size", merges), count_arcs)


def _expand_ctc(grammar: Graph, blank: int | None) -> Graph:
    index = indexes.get_label_index(grammar, "inputs")
    keys = grammar.target.astype(np.int64) << 32 | grammar.inputs
    states = np.unique(keys)
    grammar_nodes = np.arange(grammar.num_nodes)
    nodes = np.concatenate([grammar_nodes, states >> 32], dtype=np.int32)
    last_labels = np.concatenate([np.full(len(grammar_nodes), EPSILON), states & 0xFFFFFFFF], dtype=np.int32)
    capacity = int((index.offsets[1:] - index.offsets[:-1])[nodes].sum()) + 2 * len(nodes)
    check_limit(capacity, MAX_ARCS, "arcs in the CTC form of a grammar", "decode with a beam")
    state_of_arc = (states.searchsorted(keys) + len(grammar_nodes)).astype(np.int32)
    rows = build_ctc_arcs(index, state_of_arc, nodes, last_labels, EPSILON if blank is None else blank, capacity)
    source, target, inputs, origin = np.ascontiguousarray(rows.T)
    slots = indexes.get_accept_indices(grammar)[nodes]
    accepts = np.flatnonzero(slots >= 0).astype(np.int32)
    return grammar._replace(
        source=source,
        target=target,
        inputs=inputs,
        outputs=gather_labels(grammar.outputs, origin),
        penalties=arrays.take(grammar.penalties, origin),
        payload_ids=None if grammar.payload_ids is None else gather_labels(grammar.payload_ids, origin),
        accepts=accepts,
        final_penalties=arrays.take(grammar.final_penalties, slots[accepts]),
        num_nodes=len(nodes),
    )
