"""Operations that join graphs or change one graph's labels and extent."""

from collections.abc import Sequence
from functools import reduce
from typing import Any, Literal

import numpy as np

from . import arrays, indexes
from .arrays import Flags, Ints, Weights
from .constructors import copy_arcs, string
from .graph import Graph, materialize_graph
from .limits import MAX_ARCS, MAX_NODES, GraphError, check_limit
from .symbols import EPSILON, merge_symbols


def union(*graphs: Graph | Sequence[Graph]) -> Graph:
    """The paths of all the graphs."""
    parts = _flatten_graphs(graphs)
    if not parts:
        return Graph([], [], [], starts=[])
    check_limit(sum(part.num_arcs for part in parts), MAX_ARCS, "arcs in a union")
    first_node = np.cumsum([0] + [part.num_nodes for part in parts]).tolist()
    check_limit(first_node[-1], MAX_NODES, "nodes in a union")
    fields: dict[str, Any] = {"num_nodes": first_node.pop()}
    for name in ("source", "target", "starts", "accepts"):
        fields[name] = np.concatenate([getattr(p, name) + n for p, n in zip(parts, first_node, strict=True)])
    for name in ("inputs", "outputs", "penalties", "final_penalties"):
        fields[name] = arrays.join([getattr(part, name) for part in parts])
    for name in ("input_symbols", "output_symbols"):
        fields[name] = reduce(merge_symbols, [getattr(part, name) for part in parts])
    if any(part.payload_ids is not None for part in parts):
        fields["payloads"], ids = merge_payloads(parts)
        fields["payload_ids"] = np.concatenate(ids)
    return Graph._from_validated(**fields)


def merge_payloads(parts: Sequence[Graph]) -> tuple[list[Any], list[Ints]]:
    """One list of the graphs' payloads, and each graph's arcs' indices in it."""
    pool: list[Any] = []
    ids = []
    for part in parts:
        local_ids = np.full(part.num_arcs, -1, np.int32) if part.payload_ids is None else part.payload_ids
        ids.append(np.where(local_ids < 0, local_ids, local_ids + len(pool)))
        pool.extend(part.payloads)
    return pool, ids


def substitute(graph: Graph, parts: Sequence[Graph]) -> Graph:
    """Replace arc `i` by the whole of `parts[i]`, whose paths also pay that arc's penalty."""
    graph = materialize_graph(graph)
    if len(parts) != graph.num_arcs:
        raise GraphError(f"there are {len(parts)} graphs for {graph.num_arcs} arcs")
    inner = union(parts)
    arc_indices = np.arange(len(parts))
    entered = np.repeat(arc_indices, [len(part.starts) for part in parts])
    left = np.repeat(arc_indices, [len(part.accepts) for part in parts])
    outer = inner.num_nodes
    return _add_epsilon_arcs(
        inner,
        np.concatenate([graph.source[entered] + outer, inner.accepts]),
        np.concatenate([inner.starts, graph.target[left] + outer]),
        arrays.join([arrays.take(graph.penalties, entered), inner.final_penalties]),
        starts=graph.starts + outer,
        accepts=graph.accepts + outer,
        final_penalties=graph.final_penalties,
        num_nodes=outer + graph.num_nodes,
    )


def concat(*graphs: Graph | Sequence[Graph]) -> Graph:
    """A path of each graph, one after another."""
    parts = _flatten_graphs(graphs)
    return substitute(string([0] * len(parts)), parts)


def closure(graph: Graph) -> Graph:
    """Any number of the graph's paths, one after another, or none."""
    return substitute(Graph([0], [0], [0], accepts=[0]), [graph])


def project(graph: Graph, side: Literal["input", "output"] = "output") -> Graph:
    """The acceptor of the graph's input or output strings."""
    if side not in ("input", "output"):
        raise GraphError(f"side must be 'input' or 'output', not {side!r}")
    graph = materialize_graph(graph)
    labels, table = getattr(graph, f"{side}s"), getattr(graph, f"{side}_symbols")
    return graph._replace(inputs=labels, outputs=labels, input_symbols=table, output_symbols=table)


def invert(graph: Graph) -> Graph:
    """Swap inputs and outputs."""
    return materialize_graph(graph)._replace(
        inputs=graph.outputs,
        outputs=graph.inputs,
        input_symbols=graph.output_symbols,
        output_symbols=graph.input_symbols,
    )


def trim(graph: Graph) -> Graph:
    """Drop the nodes and arcs that are on no path from a start to an accept node."""
    return extract_subgraph(materialize_graph(graph), indexes.find_connected_nodes(graph))


def extract_subgraph(graph: Graph, nodes: Flags, arcs: Flags | bool = True, accepts: Flags | bool = True) -> Graph:
    """Keep the marked nodes, and those of the marked arcs and accepts that they support."""
    renumbered = np.cumsum(nodes, dtype=np.int32) - 1
    kept = np.flatnonzero(nodes[graph.source] & nodes[graph.target] & arcs)
    ends = np.flatnonzero(nodes[graph.accepts] & accepts)
    return copy_arcs(
        graph,
        kept,
        source=renumbered[graph.source[kept]],
        target=renumbered[graph.target[kept]],
        starts=renumbered[graph.starts[nodes[graph.starts]]],
        accepts=renumbered[graph.accepts[ends]],
        final_penalties=arrays.take(graph.final_penalties, ends),
        num_nodes=int(np.count_nonzero(nodes)),
    )


def _flatten_graphs(graphs: Sequence[Graph | Sequence[Graph]]) -> list[Graph]:
    return [materialize_graph(part) for item in graphs for part in ([item] if isinstance(item, Graph) else item)]


def _add_epsilon_arcs(graph: Graph, source: Ints, target: Ints, penalties: Weights, **changes: Any) -> Graph:
    epsilons = np.full(len(source), EPSILON, np.int32)
    return graph._replace(
        source=np.concatenate([graph.source, source]),
        target=np.concatenate([graph.target, target]),
        inputs=np.concatenate([graph.inputs, epsilons]),
        outputs=np.concatenate([graph.outputs, epsilons]),
        penalties=arrays.join([graph.penalties, penalties]),
        payload_ids=None if graph.payload_ids is None else np.concatenate([graph.payload_ids, epsilons]),
        **changes,
    )
