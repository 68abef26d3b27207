"""Graph transformers: torch modules from graphs to a graph. They stack in `nn.Sequential`."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from . import arrays
from .builder import GraphBuilder
from .composition import compose
from .constructors import recognise
from .generalized import compose_with
from .graph import Arc, Graph, materialize_graph
from .limits import GraphError
from .paths import prune
from .symbols import EPSILON, Alphabet, Symbols, as_symbols


class GraphTransformer(nn.Module):
    """The base class: `forward` takes one or more graphs and returns a graph."""

    __call__: Callable[..., Graph]


class RecognitionTransformer(GraphTransformer):
    """Runs `network` once on the payloads of all labeled arcs, and gives each arc one arc per class.

    The network maps [payloads, ...] to [payloads, classes] penalties. `collate` makes its batch from a
    list of payloads; by default they are stacked. A payload shared by several arcs is run once.
    """

    def __init__(
        self,
        network: nn.Module,
        symbols: Alphabet | None = None,
        collate: Callable[[list[Any]], Any] | None = None,
    ) -> None:
        super().__init__()
        self.network = network
        self.symbols = None if symbols is None else as_symbols(symbols)
        self.collate = collate

    def forward(self, graph: Graph) -> Graph:
        labeled = graph.outputs != EPSILON
        if not labeled.any():
            return recognise(graph, np.zeros((0, 0)), self.symbols)
        if graph.payload_ids is None or (graph.payload_ids[labeled] < 0).any():
            raise GraphError("every labeled arc needs a payload for the recognizer")
        ids, rows = np.unique(graph.payload_ids[labeled], return_inverse=True)
        penalties = self.network((self.collate or self._stack)([graph.payloads[i] for i in ids.tolist()]))
        return recognise(graph, penalties[torch.from_numpy(rows)], self.symbols)

    def _stack(self, payloads: list[Any]) -> Tensor:
        batch = torch.stack([torch.as_tensor(payload) for payload in payloads])
        reference = next(self.network.parameters(), batch)
        return batch.to(reference.device, reference.dtype if batch.is_floating_point() else None)


class GrammarTransformer(GraphTransformer):
    """Composes its input with `grammar`. With `learn`, the grammar's penalties become parameters."""

    def __init__(self, grammar: Graph, learn: bool = False) -> None:
        super().__init__()
        self.learn = learn
        self.grammar = materialize_graph(grammar) if learn else grammar
        if learn:
            self.penalties = _make_parameter(grammar.penalties)
            self.final_penalties = _make_parameter(grammar.final_penalties)

    def forward(self, graph: Graph) -> Graph:
        if self.learn:
            return compose(graph, self.grammar.with_penalties(self.penalties, self.final_penalties))
        return compose(graph, self.grammar)


class PruningTransformer(GraphTransformer):
    """Keeps the arcs on paths within `margin` of the best. At 0 it is the paper's Viterbi transformer."""

    def __init__(self, margin: float = 0.0) -> None:
        super().__init__()
        self.margin = margin

    def forward(self, graph: Graph) -> Graph:
        return prune(graph, self.margin)


class CompositionTransformer(GraphTransformer):
    """Generalized composition as a module: override `check` and `fprop`, as `compose_with` describes.

    Their defaults give ordinary composition. `symbols` names the labels that `fprop` writes.
    """

    symbols: Symbols | None = None

    def check(self, first: Arc, second: Arc) -> bool:
        return first.output == second.input

    def fprop(self, builder: GraphBuilder, source: int, target: int, first: Arc, second: Arc) -> None:
        payload = second.payload if first.payload is None else first.payload
        builder.add_arc(source, target, first.input, second.output, first.penalty + second.penalty, payload)

    def forward(self, first: Graph, second: Graph) -> Graph:
        symbols = second.output_symbols if self.symbols is None else self.symbols
        return compose_with(first, second, self.check, self.fprop, symbols=symbols)


def _make_parameter(weights: arrays.Weights) -> nn.Parameter:
    return nn.Parameter(torch.tensor(arrays.to_numpy(weights), dtype=torch.get_default_dtype()))
