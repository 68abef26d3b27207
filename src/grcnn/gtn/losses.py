"""The losses of LeCun et al. (1998), section VI, and CTC and ASG as compositions.

A target is a list of labels, a text (if the graph has output symbols), or an acceptor of the correct strings.
A target that the graph cannot produce has infinite loss and zero gradient.
"""

import math
from collections.abc import Sequence
from typing import Any

from . import arrays
from .alignment import ctc
from .arrays import Scalar, Weights
from .composition import compose
from .constructors import string, transitions
from .graph import Graph, require_graph
from .lattice import chain
from .limits import GraphError
from .parallel import parallel_map
from .paths import viterbi
from .scores import forward

type Target = Graph | str | Sequence[int] | Any


def constrain(graph: Graph, target: Target) -> Graph:
    """The path selector: the paths of `graph` that write `target`."""
    require_graph(graph)
    return compose(graph, target if isinstance(target, Graph) else string(target, graph.output_symbols))


def viterbi_loss(graph: Graph, target: Target) -> Scalar:
    """The penalty of the best correct path."""
    return viterbi(constrain(graph, target)).penalty


def discriminative_viterbi_loss(graph: Graph, target: Target) -> Scalar:
    """The best correct path's penalty minus the best path's."""
    return _subtract_free_penalty(viterbi_loss(graph, target), viterbi(graph).penalty)


def forward_loss(graph: Graph, target: Target) -> Scalar:
    """The logadd of the correct paths."""
    return forward(constrain(graph, target))


def discriminative_forward_loss(graph: Graph, target: Target) -> Scalar:
    """The logadd of the correct paths minus that of all paths: -log of the target's probability."""
    return _subtract_free_penalty(forward_loss(graph, target), forward(graph))


def confidence(graph: Graph, target: Target | None = None) -> Scalar:
    """exp(-E) for the discriminative forward loss E of `target`, by default the Viterbi path's labels."""
    loss = discriminative_forward_loss(graph, viterbi(graph).labels if target is None else target)
    return (-loss).exp() if arrays.is_tensor(loss) else math.exp(-loss)


def ctc_loss(frame_penalties: Any, targets: Any, lengths: Any = None, *, blank: int = 0) -> Weights:
    """CTC on penalties such as `-log_softmax`.

    [frames, labels] with one target gives a scalar. [batch, frames, labels] with a target for each, and
    optionally how many of its frames count, gives [batch], computed on all cores.
    """

    def compute_loss(frames: Weights, target: Target) -> Scalar:
        return forward(compose(chain(frames), ctc(target if isinstance(target, Graph) else string(target), blank)))

    frames = arrays.as_weights(frame_penalties, "frame penalties")
    if frames.ndim != 3:
        if lengths is not None:
            raise GraphError("lengths go with a batch of [batch, frames, labels]")
        return compute_loss(frames, targets)
    items = list(frames)
    if lengths is not None:
        counts = arrays.as_indices(lengths, "lengths", 0, frames.shape[1])
        if len(counts) != len(items):
            raise GraphError(f"there are {len(counts)} lengths for a batch of {len(items)}")
        items = [item[:count] for item, count in zip(items, counts.tolist(), strict=True)]
    return arrays.as_weights(parallel_map(compute_loss, items, targets), "losses")


def asg_loss(frame_penalties: Any, transition_penalties: Any, target: Sequence[int] | Any) -> Scalar:
    """The discriminative forward loss with learned [labels, labels] transitions and no blank.

    Repeated frames merge, so a doubled letter needs a label of its own.
    """
    frames = arrays.as_weights(frame_penalties, "frame penalties")
    moves = arrays.as_weights(transition_penalties, "transition penalties")
    if frames.ndim == 2 and tuple(moves.shape) != (frames.shape[1],) * 2:
        raise GraphError(f"frames have {frames.shape[1]} labels, but transitions are {tuple(moves.shape)}")
    free = compose(chain(frames), transitions(moves))
    return discriminative_forward_loss(free, ctc(string(target), blank=None))


def _subtract_free_penalty(correct: Scalar, free: Scalar) -> Scalar:
    # Without a correct path there is nothing to learn, and inf - inf would be NaN.
    return correct if arrays.to_float(correct) == math.inf else correct - free
