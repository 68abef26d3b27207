"""Generalized composition (LeCun et al. 1998, section VIII): user code matches arcs and builds the result."""

from collections.abc import Callable, Iterator
from itertools import product

import numpy as np

from . import arrays, indexes
from .builder import GraphBuilder
from .graph import Arc, Graph
from .limits import MAX_CUSTOM_PAIRS, check_limit
from .symbols import EPSILON, Alphabet

type Check = Callable[[Arc, Arc], bool]
type Fprop = Callable[[GraphBuilder, int, int, Arc, Arc], None]
# A node of each graph, and whether the second has moved alone since the last match.
type _State = tuple[int, int, bool]


def compose_with(
    first: Graph,
    second: Graph,
    check: Check,
    fprop: Fprop,
    *,
    symbols: Alphabet | None = None,
    max_pairs: int = MAX_CUSTOM_PAIRS,
) -> Graph:
    """Compose two graphs by a custom rule.

    `check(arc1, arc2)` returns whether two arcs match. For each match on a complete path,
    `fprop(builder, source, target, arc1, arc2)` adds any arcs and nodes between two nodes of the result.
    Autograd replaces the paper's `bprop`. Arcs of `first` that write epsilon and arcs of `second`
    that read it are copied, without calling either function. `symbols` names the labels written.
    """
    states, moves = _explore_pairs(first, second, check, max_pairs)
    slots = indexes.get_accept_indices(first), indexes.get_accept_indices(second)
    ends = {n for n, (p, q, _) in enumerate(states) if slots[0][p] >= 0 and slots[1][q] >= 0}
    source, target = (np.array([move[column] for move in moves], np.int32) for column in (0, 1))
    alive = indexes.find_coaccessible_nodes(np.array(sorted(ends), np.int32), source, target, len(states))

    builder, nodes = GraphBuilder(), {}
    for number in np.flatnonzero(alive).tolist():
        p, q, _ = states[number]
        final = 0.0
        if number in ends:
            final = arrays.add(first.final_penalties[slots[0][p]], second.final_penalties[slots[1][q]])
        start = number < len(first.starts) * len(second.starts)
        nodes[number] = builder.add_node(start=start, accept=number in ends, final_penalty=final)
    for tail, head, left_arc, right_arc in moves:
        if head not in nodes:
            continue
        if left_arc and right_arc:
            fprop(builder, nodes[tail], nodes[head], left_arc, right_arc)
        elif arc := left_arc or right_arc:
            builder.add_arc(nodes[tail], nodes[head], arc.input, arc.output, arc.penalty, arc.payload)
    return builder.graph(output_symbols=symbols)


def _explore_pairs(
    first: Graph, second: Graph, check: Check, max_pairs: int
) -> tuple[list[_State], list[tuple[int, int, Arc | None, Arc | None]]]:
    quantity = "pairs of arcs in a generalized composition"
    check_limit(len(first.starts) * len(second.starts), max_pairs, quantity)
    left, right = _group_arcs_by_source(first), _group_arcs_by_source(second)
    states = [(p, q, False) for p, q in product(first.starts.tolist(), second.starts.tolist())]
    numbers = {state: number for number, state in enumerate(states)}
    moves, pair_count = [], 0
    for number, (p, q, blocked) in enumerate(states):  # `states` is also the queue.
        pair_count += (len(left[p]) + 1) * (len(right[q]) + 1) - 1
        check_limit(pair_count, max_pairs, quantity)
        for state, left_arc, right_arc in _iter_transitions(p, q, blocked, left[p], right[q], check):
            if state not in numbers:
                numbers[state] = len(states)
                states.append(state)
            moves.append((number, numbers[state], left_arc, right_arc))
    return states, moves


def _iter_transitions(
    p: int, q: int, blocked: bool, left: list[Arc], right: list[Arc], check: Check
) -> Iterator[tuple[_State, Arc | None, Arc | None]]:
    can_skip = any(left_arc.output == EPSILON for left_arc in left)
    for left_arc in left:
        if left_arc.output != EPSILON:
            matches = (right_arc for right_arc in right if right_arc.input != EPSILON and check(left_arc, right_arc))
            yield from (((left_arc.target, right_arc.target, False), left_arc, right_arc) for right_arc in matches)
        elif not blocked:
            yield (left_arc.target, q, False), left_arc, None
    yield from (((p, right_arc.target, can_skip), None, right_arc) for right_arc in right if right_arc.input == EPSILON)


def _group_arcs_by_source(graph: Graph) -> list[list[Arc]]:
    leaving: list[list[Arc]] = [[] for _ in range(graph.num_nodes)]
    for arc in graph.arcs():
        leaving[arc.source].append(arc)
    return leaving
