"""The weighted graph, held in arrays."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from . import arrays
from .arrays import Floats, Ints, Weights
from .limits import MAX_ARCS, MAX_LABEL, MAX_NODES, GraphError, check_limit
from .symbols import EPSILON, Alphabet, Symbols, as_symbols

STRUCTURE = ("source", "target", "inputs", "outputs", "starts", "accepts", "num_nodes")
FIELDS = (*STRUCTURE, "penalties", "final_penalties", "payloads", "payload_ids")
TABLES = ("input_symbols", "output_symbols")


class Arc(NamedTuple):
    """One arc of a graph. `penalty` is a float, or a tensor that carries gradient."""

    number: int
    source: int
    target: int
    input: int
    output: int
    penalty: Any
    payload: Any


class Graph:
    """A weighted transducer, or an acceptor if `outputs` is None. It is immutable.

    `source`, `target`, `inputs`, `outputs` and `penalties` have an entry per arc, and `final_penalties`
    one per accept node. Penalties add along a path, and lower is better; they may be tensors.
    Arc `i` refers to `payloads[payload_ids[i]]`, or to nothing if that id is -1; without `payload_ids`
    there is one payload per arc.
    """

    source: Ints
    target: Ints
    inputs: Ints
    outputs: Ints
    starts: Ints
    accepts: Ints
    num_nodes: int
    penalties: Weights
    final_penalties: Weights
    payloads: Sequence[Any]
    payload_ids: Ints | None
    input_symbols: Symbols | None
    output_symbols: Symbols | None
    _indexes: dict[Hashable, Any]
    _results: dict[Hashable, Any]

    def __init__(
        self,
        source: Any,
        target: Any,
        inputs: Any,
        outputs: Any = None,
        penalties: Any = None,
        starts: Any = (0,),
        accepts: Any = (),
        *,
        final_penalties: Any = None,
        num_nodes: int | None = None,
        input_symbols: Alphabet | None = None,
        output_symbols: Alphabet | None = None,
        payloads: Sequence[Any] | None = None,
        payload_ids: Any = None,
    ) -> None:
        if num_nodes is not None and not 0 <= num_nodes <= MAX_NODES:
            raise GraphError(f"num_nodes is {num_nodes}, outside the range 0 to {MAX_NODES:,}")
        last = (MAX_NODES if num_nodes is None else num_nodes) - 1
        nodes = {"source": source, "target": target, "starts": starts, "accepts": accepts}
        fields: dict[str, Any] = {name: arrays.as_indices(v, name, 0, last) for name, v in nodes.items()}
        if num_nodes is None:
            num_nodes = int(np.concatenate(list(fields.values())).max(initial=-1)) + 1
        count = len(fields["source"])
        check_limit(count, MAX_ARCS, "arcs in a graph")
        for name in ("starts", "accepts"):
            if len(set(fields[name].tolist())) != len(fields[name]):
                raise GraphError(f"{name} lists a node twice")
        fields["inputs"] = fields["outputs"] = arrays.as_indices(inputs, "inputs", EPSILON, MAX_LABEL)
        fields["input_symbols"] = None if input_symbols is None else as_symbols(input_symbols)
        if outputs is not None:
            fields["outputs"] = arrays.as_indices(outputs, "outputs", EPSILON, MAX_LABEL)
        if output_symbols is not None:
            fields["output_symbols"] = as_symbols(output_symbols)
        elif outputs is None:
            fields["output_symbols"] = fields["input_symbols"]
        if payloads is not None or payload_ids is not None:
            fields["payloads"] = () if payloads is None else payloads
            size = len(fields["payloads"])
            ids = np.arange(size) if payload_ids is None else payload_ids
            fields["payload_ids"] = arrays.as_indices(ids, "payload_ids", -1, size - 1)
        for name in ("target", "inputs", "outputs", "payload_ids"):
            if name in fields and len(fields[name]) != count:
                raise GraphError(f"{name} has {len(fields[name])} entries for {count} arcs")
        fields["penalties"] = _as_sized_weights(penalties, count, "penalties")
        fields["final_penalties"] = _as_sized_weights(final_penalties, len(fields["accepts"]), "final_penalties")
        self.__setstate__({**fields, "num_nodes": int(num_nodes)})

    def __setstate__(self, fields: dict[str, Any]) -> None:
        for value in fields.values():
            if isinstance(value, np.ndarray) and value is not fields.get("payloads"):
                value.setflags(write=False)
        self.__dict__.update(self._get_defaults(), _indexes={}, _results={}, **fields)

    def _get_defaults(self) -> dict[str, Any]:
        return {"payloads": (), "payload_ids": None, "input_symbols": None, "output_symbols": None}

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in self.__dict__.items() if not name.startswith("_")}

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError("a graph cannot be changed; use with_penalties() or make a new one")

    @staticmethod
    def _from_validated(**fields: Any) -> Graph:
        """A graph from int32 arrays that an operation made, and that need no checks."""
        graph = object.__new__(Graph)
        graph.__setstate__(fields)
        return graph

    def _replace(self, **changes: Any) -> Graph:
        graph = Graph._from_validated(**{name: getattr(self, name) for name in FIELDS + TABLES} | changes)
        if changes.keys().isdisjoint(STRUCTURE):
            graph.__dict__["_indexes"] = self._indexes
        return graph

    def _cache_index[T](self, key: Hashable, build: Callable[[], T]) -> T:
        """Cache what depends only on nodes, arcs and labels."""
        if key not in self._indexes:
            self._indexes[key] = build()
        return self._indexes[key]

    def _cache_result[T](self, key: Hashable, build: Callable[[], T]) -> T:
        """Cache what depends on penalties too, unless they are tensors, which training changes."""
        if key in self._results:
            return self._results[key]
        result = build()
        if not self._has_tensors():
            self._results[key] = result
        return result

    def _get_weights(self) -> tuple[Weights, ...]:
        """Everything that this graph's scores are a function of."""
        return self.penalties, self.final_penalties

    def _has_tensors(self) -> bool:
        return any(map(arrays.is_tensor, self._get_weights()))

    def _get_values(self) -> tuple[Floats, Floats]:
        """Arc and final penalties for a kernel."""
        weights, finals = arrays.to_numpy(self.penalties), arrays.to_numpy(self.final_penalties)
        if weights.shape != self.source.shape or finals.shape != self.accepts.shape:
            raise GraphError("a tensor of penalties was resized after its graph was made")
        return weights, finals

    @property
    def num_arcs(self) -> int:
        return len(self.source)

    @property
    def is_acceptor(self) -> bool:
        return self._cache_index("acceptor", lambda: bool(np.array_equal(self.inputs, self.outputs)))

    def with_penalties(self, penalties: Any, final_penalties: Any = None) -> Graph:
        """The same arcs with other penalties. Indexes are shared, so this is cheap in a training loop."""
        finals = self.final_penalties if final_penalties is None else final_penalties
        return self._replace(
            penalties=_as_sized_weights(penalties, self.num_arcs, "penalties"),
            final_penalties=_as_sized_weights(finals, len(self.accepts), "final_penalties"),
        )

    def payload(self, arc: int) -> Any:
        """What an arc refers to, or None."""
        if not 0 <= arc < self.num_arcs:
            raise GraphError(f"there is no arc {arc} in a graph of {self.num_arcs} arcs")
        if self.payload_ids is None or self.payload_ids[arc] < 0:
            return None
        return self.payloads[int(self.payload_ids[arc])]

    def arcs(self) -> list[Arc]:
        columns = (self.source, self.target, self.inputs, self.outputs)
        penalties = self.penalties.unbind() if arrays.is_tensor(self.penalties) else self.penalties.tolist()
        rows = zip(*(column.tolist() for column in columns), penalties, strict=True)
        return [Arc._make((number, *row, self.payload(number))) for number, row in enumerate(rows)]

    def __repr__(self) -> str:
        return f"<Graph: {self.num_nodes:,} nodes, {self.num_arcs:,} arcs>"

    def _repr_svg_(self) -> str | None:
        from .visualization import to_svg

        try:
            return to_svg(self)
        except GraphError:
            return None  # Too large to draw: the notebook shows the repr.


def _as_sized_weights(value: Any, count: int, name: str) -> Weights:
    weights = np.zeros(count) if value is None else arrays.as_weights(value, name)
    if tuple(weights.shape) != (count,):
        raise GraphError(f"{name} must have shape ({count},), not {tuple(weights.shape)}")
    return weights


class LazyGraph(Graph):
    """An implicitly defined graph. Its arrays are materialized on first access, which the fast paths avoid."""

    def _set_fields(self, **fields: Any) -> None:
        """Set the defining fields; arrays among them must be read-only already."""
        self.__dict__.update(fields, _indexes={}, _results={})

    def _build(self) -> Graph:
        raise NotImplementedError

    def _get_defaults(self) -> dict[str, Any]:
        return {}

    def _materialize(self) -> Graph:
        graph, versions = self.__dict__.get("_graph"), arrays.get_tensor_versions(self._get_weights())
        # Arrays first built under no_grad must not detach a later loss from its parameters.
        if (
            graph is None
            or versions != self.__dict__["_versions"]
            or (arrays.needs_gradient(*self._get_weights()) and not arrays.needs_gradient(*graph._get_weights()))
        ):
            graph = self._build()
            self.__dict__.update(_versions=versions, _graph=graph)
        return graph

    def __getattr__(self, name: str) -> Any:
        if name not in FIELDS:
            raise AttributeError(name)
        return getattr(self._materialize(), name)

    def _repr_svg_(self) -> str | None:
        return None  # Showing a value must not build a product; to_svg() does on request.


def materialize_graph(graph: Graph) -> Graph:
    """`graph` with its arrays built."""
    if isinstance(graph, LazyGraph):
        return graph._materialize()
    require_graph(graph)
    return graph


def require_graph(value: object) -> None:
    if not isinstance(value, Graph):
        raise GraphError(f"expected a graph, not {type(value).__name__}; chain() makes one of frames, string() of text")
