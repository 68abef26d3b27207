"""The forward penalty and its derivative, the arc posteriors."""

from functools import partial

import numpy as np

from . import arrays
from .arrays import Scalar, Weights
from .distances import Distances
from .graph import Graph, materialize_graph
from .trellis import Trellis


def forward(graph: Graph) -> Scalar:
    """The logadd of all paths' penalties, -log sum exp(-penalty).

    With no path it is infinite and its gradient zero. A NaN or -inf penalty makes it NaN.
    """
    if trellis := Trellis.from_graph(graph):
        return trellis.forward()
    graph = materialize_graph(graph)
    sources, numbers = graph._get_weights(), graph._get_values()
    if not arrays.are_defined(*numbers):
        return arrays.make_scalar(np.nan, sources, [np.full(len(part), np.nan) for part in numbers])
    distances = Distances(graph, *numbers)
    sums = distances.compute_backward_sums()
    gradients = distances.posteriors(sums) if arrays.needs_gradient(*sources) else None
    return arrays.make_scalar(distances.compute_total(sums), sources, gradients)


def posteriors(graph: Graph) -> Weights:
    """For each arc, the probability that a path takes it; on a cycle, the expected number of times."""
    graph = materialize_graph(graph)
    weights, finals = (part.copy() for part in graph._get_values())
    arrays.require_defined(weights, finals)
    distances = Distances(graph, weights, finals)
    sums = distances.compute_backward_sums()
    result = distances.posteriors(sums)[0]
    if not graph._has_tensors():
        return result
    from . import autograd

    return autograd.make_vector(result, graph._get_weights(), partial(distances.compute_posterior_gradients, sums))
