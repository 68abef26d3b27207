"""Views of a graph's structure that kernels need, each built once per graph."""

from typing import NamedTuple

import numpy as np

from .arrays import Flags, Ints, freeze_array
from .graph import Graph
from .kernels import traverse
from .symbols import EPSILON

NO_ARCS = np.zeros(0, np.bool_)
# Arcs in breadth-first order converge in a few passes, which is faster than sorting them by target.
_SWEEPS = 24


class LabelIndex(NamedTuple):
    """Arcs by source node, then by label, so that epsilons come first."""

    offsets: Ints
    arcs: Ints
    labels: Ints
    targets: Ints


def get_outgoing_index(graph: Graph) -> tuple[Ints, Ints]:
    return graph._cache_index("outgoing", lambda: traverse.group_by_key(graph.source, graph.num_nodes))


def get_incoming_index(graph: Graph) -> tuple[Ints, Ints]:
    return graph._cache_index("incoming", lambda: traverse.group_by_key(graph.target, graph.num_nodes))


def get_label_index(graph: Graph, side: str) -> LabelIndex:
    """Index on `side`, which is "inputs" or "outputs"."""

    def build() -> LabelIndex:
        labels = getattr(graph, side)
        arcs = np.argsort((graph.source.astype(np.int64) << 32) + labels, kind="stable")
        return LabelIndex(get_outgoing_index(graph)[0], arcs.astype(np.int32), labels[arcs], graph.target[arcs])

    return graph._cache_index(side, build)


def get_input_range(graph: Graph) -> tuple[int, int]:
    """The lowest input label if it is epsilon (else 0), and the highest."""
    return graph._cache_index("range", lambda: (int(graph.inputs.min(initial=0)), int(graph.inputs.max(initial=-1))))


def get_epsilon_mask(graph: Graph) -> Flags:
    """Which arcs read no input; empty if all do."""
    return graph.inputs == EPSILON if get_input_range(graph)[0] == EPSILON else NO_ARCS


def get_accept_indices(graph: Graph) -> Ints:
    """For each node, its index in `accepts`, or -1."""

    def build() -> Ints:
        slots = np.full(graph.num_nodes, -1, np.int32)
        slots[graph.accepts] = np.arange(len(graph.accepts))
        return slots

    return graph._cache_index("slots", build)


def sort_topologically(source: Ints, target: Ints, num_nodes: int) -> Ints | None:
    """A topological order of the nodes under these arcs, or None if they form a cycle."""
    order = traverse.sort_topologically(*traverse.group_by_key(freeze_array(source), num_nodes), freeze_array(target))
    return order if len(order) == num_nodes else None


def get_topological_order(graph: Graph) -> Ints | None:
    return graph._cache_index("order", lambda: sort_topologically(graph.source, graph.target, graph.num_nodes))


def find_coaccessible_nodes(seeds: Ints, source: Ints, target: Ints, num_nodes: int) -> Flags:
    """Which nodes have a path to one of `seeds`. Swap `source` and `target` for paths from them."""
    marked = np.zeros(num_nodes, np.bool_)
    marked[seeds] = True
    if traverse.mark_predecessors(freeze_array(source), freeze_array(target), marked, _SWEEPS):
        return marked
    _, depth = traverse.search_breadth_first(
        *traverse.group_by_key(target, num_nodes), source, NO_ARCS, freeze_array(seeds)
    )
    return depth >= 0


def find_connected_nodes(
    graph: Graph, arcs: Flags | slice = slice(None), accepts: Flags | slice = slice(None)
) -> Flags:
    """Which nodes lie on a path from a start to one of `accepts` that uses only `arcs`."""
    source, target = graph.source[arcs], graph.target[arcs]
    visited = find_coaccessible_nodes(graph.starts, target[::-1].copy(), source[::-1].copy(), graph.num_nodes)
    return visited & find_coaccessible_nodes(graph.accepts[accepts], source, target, graph.num_nodes)
