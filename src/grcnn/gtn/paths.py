"""Best paths, and pruning around them."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from . import arrays, indexes
from .arrays import Ints, Longs, Scalar
from .beam import DEFAULT_MAX_ACTIVE, Search
from .distances import Distances
from .graph import Graph, materialize_graph
from .kernels import distance
from .lattice import Lattice
from .limits import MAX_ARCS, GraphError, check_limit
from .rational import extract_subgraph, trim
from .symbols import EPSILON, Symbols
from .trellis import Trellis, compute_cutoff

_MARGINS = (2.0, 4.0, 8.0, 12.0, 16.0, 24.0, 32.0, 64.0, 256.0, np.inf)


@dataclass(frozen=True)
class Path:
    """One path. `labels` and `inputs` are what it writes and reads, without epsilons.

    Each label has an entry in `payloads`, from its arc, and one in `spans`: the range of inputs
    (for a lattice, frames) from the one that wrote it through the repeats that follow.
    Where there is no path, `penalty` is infinite and the lists are empty.
    """

    penalty: Scalar
    labels: list[int] = field(default_factory=list)
    inputs: list[int] = field(default_factory=list)
    spans: list[tuple[int, int]] = field(default_factory=list)
    payloads: list[Any] = field(default_factory=list, repr=False)
    symbols: Symbols | None = field(default=None, repr=False)

    @property
    def found(self) -> bool:
        return arrays.to_float(self.penalty) < np.inf

    @property
    def text(self) -> str:
        if self.symbols is None:
            raise GraphError("the graph has no output symbols, so a path has labels but no text")
        return self.symbols.decode(self.labels)


def viterbi(graph: Graph, *, beam: float | None = None, max_active: int = DEFAULT_MAX_ACTIVE) -> Path:
    """The path of lowest penalty, whose penalty has gradient 1 for each use of an arc.

    It is exact, unless `beam` is given: then a lattice is searched as `beam_search` describes.
    """
    if beam is not None and isinstance(graph, Lattice):
        search = Search(graph, beam, max_active, margin=0.0)
        if search.rules.has_epsilons or search.best == np.inf:
            return viterbi(search.build_pruned_graph())
        return _trace_path(search.grammar, *search.get_best_path())
    if trellis := Trellis.from_graph(graph):
        if line := trellis.find_best_path():
            return _build_path(line, np.arange(line.num_arcs), int(line.accepts[0]))
    else:
        graph = materialize_graph(graph)
        cost_to_end, via = _create_distances(graph).compute_best_to_end()
        if cost_to_end[graph.starts].min(initial=np.inf) < np.inf:
            start = int(graph.starts[cost_to_end[graph.starts].argmin()])
            arcs = distance.follow_backpointers(via, graph.target, start)
            return _build_path(graph, arcs, int(graph.target[arcs[-1]]) if len(arcs) else start)
    return Path(arrays.make_scalar(np.inf, graph._get_weights()), symbols=graph.output_symbols)


def nbest(graph: Graph, n: int) -> list[Path]:
    """The best path of each of the `n` best distinct output strings, exactly, best first."""
    if n < 1:
        raise GraphError(f"n must be at least 1, not {n}")
    if n == 1:
        return [path for path in [viterbi(graph)] if path.found]
    trellis = Trellis.from_graph(graph)
    if trellis is None:
        return _find_distinct_paths(materialize_graph(graph), n)
    for margin in _MARGINS:
        # The pruned graph also has paths beyond the margin, but not all of them.
        paths = _find_distinct_paths(trellis.prune_to_margin(margin), n)
        if not paths or (len(paths) == n and arrays.to_float(paths[-1].penalty - paths[0].penalty) <= margin):
            break
    return paths


def prune(graph: Graph, margin: float) -> Graph:
    """Keep just the arcs that lie on a path within `margin` of the best."""
    if not margin >= 0:
        raise GraphError(f"the margin must be 0 or more, not {margin}")
    if trellis := Trellis.from_graph(graph):
        return trim(trellis.prune_to_margin(margin))
    graph = materialize_graph(graph)
    distances = _create_distances(graph)
    before, after = distances.compute_best_from_start(), distances.compute_best_to_end()[0]
    cutoff = compute_cutoff(after[graph.starts].min(initial=np.inf), margin)
    arcs = before[graph.source] + distances.weights + after[graph.target] <= cutoff
    return extract_subgraph(graph, before + after <= cutoff, arcs, before[graph.accepts] + distances.finals <= cutoff)


def _create_distances(graph: Graph) -> Distances:
    numbers = graph._get_values()
    arrays.require_defined(*numbers)
    return Distances(graph, *numbers)


def _find_distinct_paths(graph: Graph, n: int) -> list[Path]:
    distances = _create_distances(graph)
    path_arcs, ends, steps = distance.find_distinct_paths(
        *indexes.get_outgoing_index(graph),
        graph.target,
        graph.outputs,
        distances.weights,
        distances.stop,
        *distances.compute_best_to_end(),
        graph.starts,
        min(n, MAX_ARCS),
        MAX_ARCS,
    )
    check_limit(steps, MAX_ARCS, "arcs tried for the n best", "lower n, or prune the graph")
    return [_build_path(graph, arcs, end) for arcs, end in zip(path_arcs, ends, strict=True)]


def _build_path(graph: Graph, arcs: Longs, end: int) -> Path:
    slot = indexes.get_accept_indices(graph)[end : end + 1]
    penalty = arrays.sum_scalars(arrays.take(graph.penalties, arcs), arrays.take(graph.final_penalties, slot))
    return _trace_path(graph, penalty, graph.inputs[arcs], arcs.astype(np.int32))


def _trace_path(graph: Graph, penalty: Scalar, reads: Ints, arcs: Ints) -> Path:
    """The path that reads `reads` along `arcs` of `graph`; the arc one past the end writes nothing."""
    labels, spans, payloads, has_payloads = [], [], [], graph.payload_ids is not None
    for label, arc, begin, end in distance.extract_output_spans(graph.outputs, reads, arcs).tolist():
        labels.append(label)
        spans.append((begin, end))
        payloads.append(graph.payload(arc) if has_payloads else None)
    inputs = reads.tolist()
    if EPSILON in inputs:
        inputs = [read for read in inputs if read != EPSILON]
    return Path(penalty, labels, inputs, spans, payloads, graph.output_symbols)
