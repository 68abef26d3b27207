"""Answers worked out the slow, plain way, and random graphs to ask them of."""

import math
from collections import defaultdict

import numpy as np
from scipy.special import logsumexp

from grcnn import gtn


def all_paths(graph):
    """(inputs, outputs, penalty, arcs) of every finite path of an acyclic graph."""
    arcs = graph.arcs()
    finals = dict(zip(graph.accepts.tolist(), graph.final_penalties.tolist(), strict=True))
    leaving = defaultdict(list)
    for arc in arcs:
        leaving[arc.source].append(arc)

    def walk(node, taken):
        if node in finals:
            reads = tuple(arc.input for arc in taken if arc.input >= 0)
            writes = tuple(arc.output for arc in taken if arc.output >= 0)
            yield reads, writes, sum(arc.penalty for arc in taken) + finals[node], [a.number for a in taken]
        for arc in leaving[node]:
            yield from walk(arc.target, [*taken, arc])

    return [path for start in graph.starts.tolist() for path in walk(start, []) if path[2] < math.inf]


def assert_same_paths(graph, expected):
    paths, expected = (sorted(path[:3] for path in paths) for paths in (all_paths(graph), expected))
    assert [path[:2] for path in paths] == [path[:2] for path in expected]
    np.testing.assert_allclose([path[2] for path in paths], [path[2] for path in expected], atol=1e-9)


def logadd(penalties):
    penalties = list(penalties)
    return -logsumexp(-np.array(penalties)) if penalties else math.inf


def best_by_string(paths):
    best = {}
    for _, writes, penalty, *_ in sorted(paths, key=lambda path: path[2]):
        best.setdefault(writes, penalty)
    return best


def random_graph(rng, *, nodes=5, arcs=9, labels=2, epsilons=True, cyclic=False, acceptor=False, scale=1.0):
    """Several starts and accepts, final penalties and shuffled node numbers. Epsilon inputs form no cycle."""
    source = rng.integers(0, nodes - 1, arcs)
    target = rng.integers(source + 1, nodes)
    inputs, outputs = rng.integers(-1 if epsilons else 0, labels, (2, arcs))
    if cyclic:
        target = np.where((inputs >= 0) & (rng.random(arcs) < 0.5), rng.integers(0, nodes, arcs), target)
    name = rng.permutation(nodes)
    starts, accepts = {0, int(rng.integers(nodes))}, {nodes - 1, int(rng.integers(nodes))}
    return gtn.Graph(
        name[source],
        name[target],
        inputs,
        None if acceptor else outputs,
        rng.normal(size=arcs) * scale,
        name[list(starts)],
        name[list(accepts)],
        final_penalties=rng.normal(size=len(accepts)),
        num_nodes=nodes,
    )


def plain_chain(frames):
    """A chain that is an ordinary graph, so that it takes no fast path."""
    length, width = frames.shape
    source = np.repeat(np.arange(length), width)
    return gtn.Graph(source, source + 1, np.tile(np.arange(width), length), None, frames.reshape(-1), [0], [length])


def collapse(frames, blank=0):
    return tuple(x for i, x in enumerate(frames) if x != blank and (i == 0 or x != frames[i - 1]))


def penalty_of(grammar, text):
    return gtn.forward(gtn.compose(gtn.string(text, grammar.input_symbols), grammar))
