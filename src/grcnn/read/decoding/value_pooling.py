"""The exact probability of an amount's value: the sum over all its spellings and all their CTC alignments."""

from decimal import Decimal
from functools import lru_cache
from typing import cast

import numpy as np

from grcnn import gtn
from grcnn.read.decoding.grammars import Grammar
from grcnn.utils.jit import kernel

_MIN_PROBABILITY = 1e-14  # of a node; below it the node is pruned, as are most of the currency codes


def compute_value_probability(probabilities: np.ndarray, grammar: Grammar, value: Decimal) -> float:
    """`probabilities` are CTC frames, [frames, labels], and `grammar` accepts only amounts."""
    graph = _build_value_graph(grammar, value)
    scores = _run_ctc_forward(probabilities, graph.source, graph.target, graph.inputs, graph.starts, graph.num_nodes)
    return float(scores[graph.accepts].sum())


@lru_cache(64)  # the TTA views of a line mostly share their values
def _build_value_graph(grammar: Grammar, value: Decimal) -> gtn.Graph:
    spellings = cast(gtn.Amounts, grammar.amounts).spellings(value, cast(gtn.Symbols, grammar.graph.input_symbols))
    return gtn.intersect(spellings, grammar.graph)


@kernel
def _run_ctc_forward(
    probabilities: np.ndarray,
    sources: np.ndarray,
    targets: np.ndarray,
    labels: np.ndarray,
    starts: np.ndarray,
    node_count: int,
) -> np.ndarray:
    """Return the probability of ending at each node of an unweighted acceptor without epsilons.

    It is `gtn.forward` of the lattice, without the logarithms and the expanded CTC graph that make that slow.
    """
    scores, totals = np.zeros((node_count, probabilities.shape[1])), np.zeros(node_count)  # by the last frame's label
    totals[starts] = 1.0
    entering, is_active = np.empty(len(labels)), totals > 0
    for frame in probabilities:
        for arc in range(len(labels)):  # the same label without a blank before it would be a repeat
            source = sources[arc]
            entering[arc] = totals[source] - scores[source, labels[arc]] if is_active[source] else 0.0
        for arc in range(len(labels)):
            if entering[arc] * frame[labels[arc]] > _MIN_PROBABILITY:
                scores[targets[arc], labels[arc]] += entering[arc]
                is_active[targets[arc]] = True
        for node in range(node_count):
            if is_active[node]:
                scores[node, 0], totals[node] = totals[node], 0.0
                for label in range(len(frame)):
                    scores[node, label] *= frame[label]
                    totals[node] += scores[node, label]
                if totals[node] < _MIN_PROBABILITY:
                    scores[node], totals[node], is_active[node] = 0.0, 0.0, False
    return totals
