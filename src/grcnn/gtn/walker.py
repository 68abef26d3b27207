"""A grammar followed one label at a time, for decoders whose scores depend on their previous outputs."""

from typing import NamedTuple

import numpy as np

from . import indexes
from .arrays import Floats, Ints
from .graph import Graph
from .limits import GraphError
from .product import split_failure_arcs


class Choices(NamedTuple):
    """What may follow a node. A forbidden label has an infinite penalty."""

    targets: Ints  # by label
    penalties: Floats  # by label
    stop: float


class Walker:
    """For a deterministic acceptor, as `lexicon`, `pattern`, `read_arpa` and their intersections are."""

    def __init__(self, grammar: Graph, labels: int) -> None:
        explicit_graph, self._fallback, self._backoff = split_failure_arcs(grammar)
        self._label_index = indexes.get_label_index(explicit_graph, "inputs")
        self._slots = indexes.get_accept_indices(explicit_graph)
        self._penalties, self._finals = explicit_graph._get_values()
        same_choice = (np.diff(self._label_index.labels) == 0) & (
            np.diff(explicit_graph.source[self._label_index.arcs]) == 0
        )
        minimum, maximum = indexes.get_input_range(explicit_graph)
        if len(explicit_graph.starts) != 1 or minimum < 0 or same_choice.any():
            raise GraphError("only a grammar with one start, no epsilons and one arc for each label can be walked")
        if maximum >= labels:
            raise GraphError(f"the grammar reads label {maximum}, but there are {labels} labels")
        self.start, self.labels = int(explicit_graph.starts[0]), labels

    def choices(self, node: int) -> Choices:
        targets, penalties = np.full(self.labels, -1, np.int32), np.full(self.labels, np.inf)
        lower = node
        while lower >= 0:
            rows = np.arange(self._label_index.offsets[lower], self._label_index.offsets[lower + 1])
            rows = rows[targets[self._label_index.labels[rows]] < 0]
            backoff_penalty = 0.0 if lower == node else self._backoff[node] - self._backoff[lower]
            targets[self._label_index.labels[rows]] = self._label_index.targets[rows]
            penalties[self._label_index.labels[rows]] = backoff_penalty + self._penalties[self._label_index.arcs[rows]]
            lower = self._fallback[lower] if len(self._fallback) else -1
        return Choices(targets, penalties, self._finals[self._slots[node]] if self._slots[node] >= 0 else np.inf)
