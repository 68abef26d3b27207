"""Composition and intersection, which stay lazy wherever a chain of frames is involved."""

from weakref import WeakKeyDictionary

from .alignment import CtcGraph
from .graph import Graph, LazyGraph, require_graph
from .lattice import Chain, Lattice
from .limits import MAX_ARCS, GraphError
from .product import BackoffGraph, product
from .symbols import merge_symbols


def compose(first: Graph, second: Graph, *, max_arcs: int = MAX_ARCS) -> Graph:
    """Pair the paths where `first` writes what `second` reads. Penalties add, and no pair counts twice.

    An arc of the result keeps the payload of its arc in `first`, or else of that in `second`.
    """
    require_graph(first)
    require_graph(second)
    merge_symbols(first.output_symbols, second.input_symbols)
    # Acceptors commute, so put a chain first and a back-off model second, where neither is expanded.
    if not isinstance(first, Lattice) and isinstance(second, Chain) and first.is_acceptor:
        first, second = second, first
    if isinstance(first, BackoffGraph) and not isinstance(second, LazyGraph) and second.is_acceptor:
        symbols = merge_symbols(first.input_symbols, second.output_symbols)
        return product(second, first, max_arcs)._replace(input_symbols=symbols, output_symbols=symbols)
    if isinstance(first, Chain) and not isinstance(second, Lattice):
        return Lattice(first.frames, second, first.input_symbols)
    if isinstance(first, Lattice) and not isinstance(second, Lattice):
        return Lattice(first.frames, _compose_grammars_cached(first.grammar, second, max_arcs), first.input_symbols)
    if isinstance(first, CtcGraph):
        return CtcGraph(compose(first.grammar, second, max_arcs=max_arcs), first.blank)
    return product(first, second, max_arcs)


def intersect(first: Graph, second: Graph, *, max_arcs: int = MAX_ARCS) -> Graph:
    """The strings that two acceptors share, at the sum of their penalties."""
    for graph in (first, second):
        require_graph(graph)
        if not (graph.grammar if isinstance(graph, Lattice) else graph).is_acceptor:
            raise GraphError("intersect takes acceptors; use compose, or project the transducer first")
    return compose(first, second, max_arcs=max_arcs)


def _compose_grammars_cached(first: Graph, second: Graph, max_arcs: int) -> Graph:
    """Cached while both live, since `compose(compose(chain, a), b)` is usually written in a loop."""
    if second._has_tensors():
        return compose(first, second, max_arcs=max_arcs)
    cache: WeakKeyDictionary[Graph, Graph] = first._cache_result("composed", WeakKeyDictionary)
    if second not in cache:
        cache[second] = compose(first, second, max_arcs=max_arcs)
    return cache[second]
