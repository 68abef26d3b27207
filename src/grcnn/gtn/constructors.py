"""Small graphs that losses and recognizers are built from."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from . import arrays
from .graph import Graph
from .limits import MAX_ARCS, MAX_LABEL, GraphError, check_limit
from .symbols import EPSILON, Alphabet, Symbols, as_symbols


def string(labels: str | Sequence[int] | Sequence[str] | Any, symbols: Alphabet | None = None) -> Graph:
    """The acceptor of one string, given as labels, or as text or a list of names with its `symbols`."""
    table = None if symbols is None else as_symbols(symbols)
    if isinstance(labels, str) or (isinstance(labels, list | tuple) and labels and all(type(x) is str for x in labels)):
        if table is None:
            raise GraphError(f"the text {labels!r} needs a symbol table; or give its labels")
        labels = table.encode(labels)
    labels = arrays.as_indices(labels, "labels", 0, MAX_LABEL)
    nodes = np.arange(len(labels) + 1, dtype=np.int32)
    return Graph._from_validated(
        source=nodes[:-1],
        target=nodes[1:],
        inputs=labels,
        outputs=labels,
        penalties=np.zeros(len(labels)),
        starts=nodes[:1],
        accepts=nodes[-1:],
        final_penalties=np.zeros(1),
        num_nodes=len(nodes),
        input_symbols=table,
        output_symbols=table,
    )


def any_string(alphabet: int | Alphabet, drop: Iterable[int | str] = ()) -> Graph:
    """Every string over an alphabet, or over that many labels. Symbols in `drop` are read but not written."""
    if isinstance(alphabet, int | np.integer):
        check_limit(int(alphabet), MAX_ARCS, "arcs in a graph")
        table, labels = None, np.arange(alphabet)
    else:
        table = as_symbols(alphabet)
        labels = np.array(list(table), np.int64)
    dropped = [string([item], table).inputs[0] for item in drop]
    return build_self_loops(labels, table, np.where(np.isin(labels, dropped), EPSILON, labels))


def build_relabeler(symbols: Symbols, outputs: Sequence[int]) -> Graph:
    """Every string, with each of `symbols` written as its entry in `outputs`."""
    return build_self_loops(list(symbols), symbols, outputs)


def build_self_loops(labels: Any, symbols: Symbols | None, outputs: Any = None) -> Graph:
    """One node, with an arc back to it for each label."""
    node = np.zeros(len(labels), np.int32)
    return Graph(node, node, labels, outputs, accepts=[0], input_symbols=symbols, output_symbols=symbols)


def transitions(penalties: Any, first: Any = None) -> Graph:
    """Every string, at `penalties[i, j]` for label `j` after `i` and `first[j]` for starting with `j`."""
    penalties = arrays.as_weights(penalties, "penalties")
    if penalties.ndim != 2 or penalties.shape[0] != penalties.shape[1]:
        raise GraphError(f"transition penalties must be [labels, labels], not {tuple(penalties.shape)}")
    count = len(penalties)
    first = np.zeros(count) if first is None else arrays.as_weights(first, "first")
    if tuple(first.shape) != (count,):
        raise GraphError(f"first must have shape ({count},), not {tuple(first.shape)}")
    source, labels = np.divmod(np.arange((count + 1) * count), max(count, 1))
    weights = arrays.join([first, penalties.reshape(-1)])
    return Graph(source, labels + 1, labels, None, weights, accepts=np.arange(count + 1))


def segmentation(cuts: Sequence[tuple[int, int]], pieces: Sequence[Any], penalties: Any = None) -> Graph:
    """A segmentation graph: arc `i` holds `pieces[i]`, the ink between the two cuts `cuts[i]`.

    Paths run from cut 0 to the last cut. All labels are 0 until `recognise` replaces them.
    """
    source, target = np.asarray(cuts).reshape(-1, 2).T
    if np.any(source >= target):
        raise GraphError("each segment must run from an earlier cut to a later one")
    accepts = [int(target.max(initial=0))]
    return Graph(source, target, np.zeros(len(source), np.int32), None, penalties, [0], accepts, payloads=pieces)


def recognise(graph: Graph, penalties: Any, symbols: Alphabet | None = None) -> Graph:
    """The recognition transformer: each arc becomes one arc per class, and keeps its payload.

    `penalties` is [arcs, classes], with a row for each arc whose output is not epsilon, and is added
    to that arc's own. Epsilon arcs are unchanged.
    """
    penalties = arrays.as_weights(penalties, "penalties")
    labeled = np.flatnonzero(graph.outputs != EPSILON)
    if penalties.ndim != 2 or len(penalties) != len(labeled):
        raise GraphError(f"penalties must be [{len(labeled)} arcs, classes], not {tuple(penalties.shape)}")
    classes = penalties.shape[1]
    check_limit(len(labeled) * classes, MAX_ARCS, "arcs in a recognition graph")
    is_epsilon = np.flatnonzero(graph.outputs == EPSILON)
    origin = np.concatenate([np.repeat(labeled, classes), is_epsilon])
    labels = np.full(len(origin), EPSILON, np.int32)
    labels[: len(labeled) * classes] = np.tile(np.arange(classes), len(labeled))
    added = arrays.join([penalties.reshape(-1), np.zeros(len(is_epsilon))])
    table = None if symbols is None else as_symbols(symbols)
    return copy_arcs(graph, origin, added, inputs=labels, outputs=labels, input_symbols=table, output_symbols=table)


def copy_arcs(graph: Graph, origin: Any, added: Any = None, **changes: Any) -> Graph:
    """A graph of the arcs `origin` of `graph`, which may repeat, with `added` on their penalties."""
    columns = ("source", "target", "inputs", "outputs") + (() if graph.payload_ids is None else ("payload_ids",))
    fields = {name: getattr(graph, name)[origin] for name in columns if name not in changes}
    penalties = arrays.take(graph.penalties, origin)
    return graph._replace(penalties=penalties if added is None else arrays.add(penalties, added), **fields, **changes)
