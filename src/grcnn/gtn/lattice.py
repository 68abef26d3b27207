"""A chain of frames, and its composition with a grammar, kept as the pair."""

from typing import Any

import numpy as np

from . import arrays, indexes
from .alignment import CtcGraph, unwrap_graph
from .arrays import Ints, Weights
from .constructors import any_string
from .graph import Graph, LazyGraph
from .limits import MAX_ARCS, GraphError, check_limit
from .product import gather_labels, product
from .symbols import EPSILON, Alphabet, Symbols, as_symbols


class Lattice(LazyGraph):
    """`chain(frames)` composed with `grammar`."""

    frames: Weights
    grammar: Graph
    shape: tuple[int, int]

    def __init__(self, frames: Weights, grammar: Graph, symbols: Symbols | None) -> None:
        maximum = indexes.get_input_range(unwrap_graph(grammar))[1]
        if isinstance(grammar, CtcGraph):
            maximum = max(maximum, grammar.blank or 0)
        if maximum >= frames.shape[1]:
            raise GraphError(f"the grammar reads label {maximum}, but frames have {frames.shape[1]} labels")
        self._set_fields(
            frames=frames,
            grammar=grammar,
            input_symbols=symbols,
            output_symbols=grammar.output_symbols,
            shape=tuple(frames.shape),
        )

    def _get_weights(self) -> tuple[Weights, ...]:
        return self.frames, *self.grammar._get_weights()

    def _get_frame_values(self) -> arrays.Floats:
        if tuple(self.frames.shape) != self.shape:
            raise GraphError("the tensor of frames was resized after its graph was made")
        return arrays.to_numpy(self.frames)

    def _build(self) -> Graph:
        return product(_build_chain_arcs(self.frames, self.input_symbols), self.grammar)

    def _build_subgraph(self, grammar: Graph, cells: Any, arcs: Ints, slots: Ints, **nodes: Any) -> Graph:
        """Some arcs of the product, as a differentiable graph on the given `nodes` fields.

        Each arc pairs a cell of the flattened frames with an arc of `grammar`; either may be one past
        the end, for none. `slots` are the accept nodes' indices in the grammar's accepts.
        """
        length, width = self.frames.shape
        return Graph._from_validated(
            inputs=np.where(cells < length * width, cells % max(width, 1), EPSILON).astype(np.int32),
            outputs=gather_labels(grammar.outputs, arcs),
            penalties=arrays.add(arrays.take(self.frames.reshape(-1), cells), arrays.take(grammar.penalties, arcs)),
            final_penalties=arrays.take(grammar.final_penalties, slots),
            payloads=grammar.payloads,
            payload_ids=None if grammar.payload_ids is None else gather_labels(grammar.payload_ids, arcs),
            input_symbols=self.input_symbols,
            output_symbols=self.output_symbols,
            **nodes,
        )

    def __repr__(self) -> str:
        return f"<{len(self.frames)} frames composed with {self.grammar!r}>"


class Chain(Lattice):
    """What `chain` returns: a lattice whose grammar allows everything."""

    def __init__(self, frames: Weights, symbols: Symbols | None) -> None:
        self._set_fields(frames=frames, shape=tuple(frames.shape), input_symbols=symbols, output_symbols=symbols)

    def __getattr__(self, name: str) -> Any:
        if name == "grammar":
            return self._cache_index("grammar", lambda: any_string(self.shape[1]))
        return super().__getattr__(name)

    def _get_weights(self) -> tuple[Weights, ...]:
        return (self.frames,)

    def _build(self) -> Graph:
        return _build_chain_arcs(self.frames, self.input_symbols)

    def __repr__(self) -> str:
        return f"<Chain: {self.shape[0]} frames of {self.shape[1]} labels>"


def chain(frame_penalties: Any, symbols: Alphabet | None = None) -> Graph:
    """The acceptor that takes one label at each frame, at `frame_penalties[frame, label]`."""
    frames = arrays.as_weights(frame_penalties, "frame penalties")
    if frames.ndim != 2:
        raise GraphError(f"frame penalties must be [frames, labels], not {tuple(frames.shape)}")
    check_limit(frames.shape[0] * frames.shape[1], 2**31 - 2, "frames times labels in a chain")
    return Chain(frames, None if symbols is None else as_symbols(symbols))


def _build_chain_arcs(frames: Weights, symbols: Symbols | None) -> Graph:
    length, width = frames.shape
    check_limit(length * width, MAX_ARCS, "arcs in a chain")
    source, labels = np.divmod(np.arange(length * width), max(width, 1))
    return Graph(source, source + 1, labels, None, frames.reshape(-1), [0], [length], input_symbols=symbols)
