"""Penalties from and to each node of an explicit graph, with or without cycles."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import indexes
from .arrays import Floats, Ints, freeze_array
from .graph import Graph
from .kernels import distance
from .limits import MAX_CYCLIC_NODES, GraphError, check_limit

# Expected visits beyond this cannot be distinguished from a divergent sum in float64.
_MAX_VISITS = 1e11


class Distances:
    """Shortest distances in `graph` under the penalties `weights` and `finals`, which must not be NaN or -inf."""

    def __init__(self, graph: Graph, weights: Floats, finals: Floats) -> None:
        self.graph, self.weights, self.finals = graph, freeze_array(weights), finals
        self.order = indexes.get_topological_order(graph)
        self.stop = np.full(graph.num_nodes, np.inf)
        self.stop[graph.accepts] = finals
        if self.order is None:
            # A cycle matters only if some path of finite penalty traverses it.
            useful = indexes.find_connected_nodes(graph, weights < np.inf, finals < np.inf)
            live = (weights < np.inf) & useful[graph.source] & useful[graph.target]
            self.weights = freeze_array(np.where(live, weights, np.inf))
            self.order = indexes.sort_topologically(graph.source[live], graph.target[live], graph.num_nodes)

    def compute_best_to_end(self) -> tuple[Floats, Ints]:
        """Each node's lowest penalty to finish, and the arc to take for it (-1: stop here)."""
        graph = self.graph
        return self._relax(indexes.get_incoming_index(graph), graph.target, graph.source, self.stop.copy(), -1)

    def compute_best_from_start(self) -> Floats:
        graph = self.graph
        best = np.full(graph.num_nodes, np.inf)
        best[graph.starts] = 0.0
        return self._relax(indexes.get_outgoing_index(graph), graph.source, graph.target, best, 1)[0]

    def _relax(
        self, index: tuple[Ints, Ints], tails: Ints, heads: Ints, best: Floats, step: int
    ) -> tuple[Floats, Ints]:
        order = np.arange(len(best), dtype=np.int32) if self.order is None else self.order
        via = np.full(len(best), -1, np.int32)
        if not distance.relax_arcs(*index, tails, heads, self.weights, order[::step].copy(), best, via):
            raise GraphError("the graph has a cycle of negative penalty, so no path is the best")
        return best, via

    def compute_backward_sums(self) -> Floats:
        """Each node's logadd over all paths to an accept node."""
        if self.order is None:
            return self._compute_cyclic_sums()
        sums = self.stop.copy()
        distance.compute_backward_sums(
            *indexes.get_outgoing_index(self.graph), self.graph.target, self.weights, self.order, sums
        )
        return sums

    def compute_total(self, sums: Floats) -> float:
        return float(-np.logaddexp.reduce(-sums[self.graph.starts]))

    def posteriors(self, sums: Floats) -> tuple[Floats, Floats]:
        """How often a path drawn by its probability takes each arc, and ends at each accept node."""
        probabilities, stops, visits = self._compute_random_walk(sums)
        return visits[self.graph.source] * probabilities, visits[self.graph.accepts] * stops

    def compute_posterior_gradients(self, sums: Floats, upstream: Floats) -> tuple[Floats, Floats]:
        """The gradients of `upstream @ posteriors` for arc and final penalties.

        Each is minus the covariance of a path's uses of that penalty with its sum of `upstream`.
        """
        graph, count = self.graph, self.graph.num_nodes
        probabilities, stops, visits = self._compute_random_walk(sums)
        arrivals = visits[graph.source]
        taken = arrivals * probabilities
        upstream = np.where(taken > 0, upstream, 0.0)  # Such as the infinite slope of log at a closed arc.
        behind = self._propagate(probabilities, np.bincount(graph.target, taken * upstream, count))
        ahead = self._propagate(
            probabilities, np.bincount(graph.source, probabilities * upstream, count), backwards=True
        )
        behind -= visits * (taken @ upstream)
        arc_gradients = probabilities * behind[graph.source] + taken * (upstream + ahead[graph.target])
        return -arc_gradients, -stops * behind[graph.accepts]

    def _compute_random_walk(self, sums: Floats) -> tuple[Floats, Floats, Floats]:
        """Paths as a random walk: the probability of each arc and each stop from its node, and each node's visits."""
        graph, total = self.graph, self.compute_total(sums)
        visits = np.zeros(graph.num_nodes)
        if total == np.inf:
            return np.zeros(graph.num_arcs), np.zeros(len(graph.accepts)), visits
        # Every arc from a dead end has an infinite sum, so any finite value here gives it probability 0.
        finite_sums = np.where(sums < np.inf, sums, 0.0)
        probabilities = np.exp(finite_sums[graph.source] - (self.weights + sums[graph.target]))
        visits[graph.starts] = np.exp(total - sums[graph.starts])
        return probabilities, np.exp(finite_sums[graph.accepts] - self.finals), self._propagate(probabilities, visits)

    def _propagate(self, probabilities: Floats, mass: NDArray[Any], backwards: bool = False) -> Floats:
        """Propagate each node's `mass` along the arcs, weighted by `probabilities`, and return the totals."""
        graph, totals = self.graph, mass.astype(np.float64)
        tails, heads = (graph.target, graph.source) if backwards else (graph.source, graph.target)
        if self.order is None:
            return _solve_fixed_point(heads, tails, probabilities, totals)
        index = indexes.get_incoming_index(graph) if backwards else indexes.get_outgoing_index(graph)
        distance.propagate_visits(
            *index, heads, probabilities, self.order[::-1].copy() if backwards else self.order, totals
        )
        return totals

    def _compute_cyclic_sums(self) -> Floats:
        """Solve the geometric series, measured against the best path so that nothing underflows."""
        from scipy.sparse import coo_array, csgraph

        live = self.weights < np.inf
        source, target = self.graph.source[live], self.graph.target[live]
        check_limit(len(np.unique(source)), MAX_CYCLIC_NODES, "nodes in a sum over a graph with cycles")
        best = self.compute_best_to_end()[0]
        ratios = np.exp(best[source] - (self.weights[live] + best[target]))
        links = coo_array((np.ones(len(source)), (source, target)), shape=(len(best), len(best)))
        component = csgraph.connected_components(links, connection="strong")[1]
        inner = component[source] == component[target]
        # The series converges exactly if this system has a positive solution.
        series_sums = _solve_fixed_point(source[inner], target[inner], ratios[inner], np.ones(len(best)))
        if not np.all((series_sums > 0) & (series_sums < _MAX_VISITS)):
            raise GraphError("the sum over the graph's cycles diverges: their penalties are too low")
        finite = best < np.inf
        mass = _solve_fixed_point(source, target, ratios, np.exp(np.where(finite, best, 0.0) - self.stop))[finite]
        if not np.all((mass > 0) & (mass < np.inf)):
            raise GraphError("the sum over the graph's cycles is too large for float64")
        best[finite] -= np.log(mass)
        return best


def _solve_fixed_point(rows: Ints, columns: Ints, entries: Floats, constant: Floats) -> Floats:
    """x with x = A x + constant; NaN if there is none."""
    from scipy.sparse import csc_array, identity
    from scipy.sparse.linalg import splu

    size, used = len(constant), entries > 0
    matrix = csc_array(identity(size)) - csc_array((entries[used], (rows[used], columns[used])), shape=(size, size))
    try:
        # Diagonal pivots keep an M-matrix's signs, so small entries of x stay accurate beside large ones.
        return splu(matrix, "MMD_AT_PLUS_A", diag_pivot_thresh=0.0, options={"SymmetricMode": True}).solve(constant)
    except RuntimeError:
        return np.full(size, np.nan)
