"""Epsilon removal."""

import numpy as np

from . import arrays, indexes
from .arrays import Ints, Longs
from .constructors import copy_arcs
from .graph import Graph
from .kernels import traverse
from .limits import MAX_ARCS, GraphError, check_limit
from .rational import trim
from .symbols import EPSILON


def remove_epsilons(graph: Graph) -> Graph:
    """An equivalent graph without arcs that are epsilon on both sides.

    Every path keeps its penalty and no two are merged, so forward and Viterbi scores both stay the same.
    """
    graph = trim(graph)
    is_epsilon = (graph.inputs == EPSILON) & (graph.outputs == EPSILON)
    if indexes.sort_topologically(graph.source[is_epsilon], graph.target[is_epsilon], graph.num_nodes) is None:
        raise GraphError("a cycle of epsilon arcs makes infinitely many paths, so they cannot be removed")
    epsilon_arcs, moves = np.flatnonzero(is_epsilon), np.flatnonzero(~is_epsilon)
    epsilon_index = traverse.group_by_key(arrays.freeze_array(graph.source[epsilon_arcs]), graph.num_nodes)

    # Runs of epsilons, one arc longer each round, from every node that will still be entered.
    origin = end = np.union1d(graph.starts, graph.target[moves]).astype(np.int32)
    runs = [(origin, end, np.zeros(len(origin)))]
    count = 0
    while len(end):
        run, step = _expand_outgoing_arcs(end, *epsilon_index, count)
        count += len(run)
        origin, end = origin[run], graph.target[epsilon_arcs[step]]
        run_penalties = arrays.add(arrays.take(runs[-1][2], run), arrays.take(graph.penalties, epsilon_arcs[step]))
        runs.append((origin, end, run_penalties))
    origin, end, run_penalties = (arrays.join(column) for column in zip(*runs, strict=True))

    run, step = _expand_outgoing_arcs(
        end, *traverse.group_by_key(arrays.freeze_array(graph.source[moves]), graph.num_nodes), 0
    )
    slots = indexes.get_accept_indices(graph)[end]
    ending = np.flatnonzero(slots >= 0)
    finals = arrays.add(arrays.take(run_penalties, ending), arrays.take(graph.final_penalties, slots[ending]))
    moved = copy_arcs(graph, moves[step], arrays.take(run_penalties, run), source=origin[run])
    return trim(_set_accept_nodes(moved, origin[ending], finals))


def _expand_outgoing_arcs(nodes: Ints, offsets: Ints, order: Ints, arc_count: int) -> tuple[Longs, Ints]:
    """Each pair of an index into `nodes` and an arc that leaves that node."""
    degree = offsets[nodes + 1] - offsets[nodes]
    check_limit(arc_count + int(degree.sum()), MAX_ARCS, "arcs after epsilon removal")
    node_index = np.repeat(np.arange(len(nodes)), degree)
    return node_index, order[
        offsets[nodes[node_index]] + np.arange(len(node_index)) - (np.cumsum(degree) - degree)[node_index]
    ]


def _set_accept_nodes(graph: Graph, nodes: Ints, finals: arrays.Weights) -> Graph:
    """Accept at `nodes`. A node has one final penalty, so each duplicate in `nodes` gets a clone."""
    is_duplicate = np.ones(len(nodes), np.bool_)
    is_duplicate[np.unique(nodes, return_index=True)[1]] = False
    originals = nodes[is_duplicate]
    clones = np.arange(len(originals), dtype=np.int32) + graph.num_nodes
    accepts = nodes.copy()
    accepts[is_duplicate] = clones
    clone, arcs = _expand_outgoing_arcs(originals, *indexes.get_incoming_index(graph), graph.num_arcs)
    return copy_arcs(
        graph,
        np.concatenate([np.arange(graph.num_arcs), arcs]),
        target=np.concatenate([graph.target, clones[clone]]),
        starts=np.concatenate([graph.starts, clones[np.isin(originals, graph.starts)]]),
        accepts=accepts,
        final_penalties=finals,
        num_nodes=graph.num_nodes + len(clones),
    )
