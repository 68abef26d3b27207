"""Bad input is an error, never a crash or a wrong number."""

import math

import numpy as np
import pytest
import torch

from grcnn import gtn

GOOD = {"source": [0, 1], "target": [1, 2], "inputs": [0, 1], "starts": [0], "accepts": [2]}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"source": [0, -1]}, r"source\[1\] is -1"),
        ({"target": [1, 2**32 + 1]}, r"target\[1\]"),
        ({"num_nodes": 2}, r"target\[1\] is 2"),
        ({"accepts": [10**9]}, "accepts"),
        ({"starts": [0, 0]}, "twice"),
        ({"inputs": [0, -2]}, "inputs"),
        ({"inputs": [0.5, 1]}, "integers"),
        ({"outputs": [0]}, "outputs has 1 entries"),
        ({"penalties": torch.zeros(3)}, "shape"),
        ({"final_penalties": [1, 2]}, "shape"),
        ({"payloads": ["x"], "payload_ids": [0, 1]}, "payload_ids"),
    ],
)
def test_malformed_graphs_raise(change, message):
    with pytest.raises(gtn.GraphError, match=message):
        gtn.Graph(**GOOD | change)


def test_graph_is_immutable():
    target, penalties = np.array([1, 2], np.int32), torch.zeros(2)
    graph = gtn.Graph(**GOOD | {"target": target, "penalties": penalties})
    target[0] = 10**9
    assert gtn.forward(graph) == 0
    with pytest.raises(ValueError, match="read-only"):
        graph.target[0] = 10**9
    with pytest.raises(AttributeError):
        graph.target = target
    penalties.resize_(1)
    with pytest.raises(gtn.GraphError, match="resized"):
        gtn.forward(graph)


def test_mismatched_labels_raise():
    frames = gtn.chain(np.zeros((4, 3)))
    for grammar in (gtn.string([3]), gtn.ctc(gtn.string([1]), blank=3)):
        with pytest.raises(gtn.GraphError, match="label 3"):
            gtn.compose(frames, grammar)
    with pytest.raises(gtn.GraphError, match="blank"):
        gtn.ctc_loss(np.zeros((4, 3)), [0, 1])
    with pytest.raises(gtn.GraphError, match="disagree"):
        gtn.compose(gtn.string("a", "ab"), gtn.string("a", "ba"))
    with pytest.raises(gtn.GraphError, match="one length"):
        gtn.ctc_loss(np.zeros((2, 4, 3)), [[1]])


@pytest.mark.parametrize("bad", [math.nan, -math.inf])
def test_undefined_penalties_give_nan_losses_and_no_paths(bad):
    frames = np.array([[0, 1], [bad, 0]])
    for graph in (gtn.chain(frames), gtn.trim(gtn.chain(frames))):
        assert math.isnan(gtn.forward(graph))
        for search in (gtn.viterbi, gtn.decode, gtn.posteriors):
            with pytest.raises(gtn.GraphError, match="NaN"):
                search(graph)


def test_oversized_results_raise():
    loops = gtn.Graph([0] * 10**5, [0] * 10**5, [0] * 10**5, accepts=[0])
    with pytest.raises(gtn.GraphError, match=r"composition.*limit of 20,000,000"):
        gtn.compose(loops, loops)
    with pytest.raises(gtn.GraphError, match="limit of 2,000,000"):
        gtn.CompositionTransformer()(loops, loops)
    with pytest.raises(gtn.GraphError, match="limit of 50"):
        gtn.compose(gtn.string(range(99)), gtn.any_string(99), max_arcs=50)
    with pytest.raises(gtn.GraphError, match="decode with a beam"):
        gtn.viterbi(gtn.compose(gtn.chain(np.zeros((2, 6001))), gtn.ctc(gtn.any_string(6000), 6000)))
    with pytest.raises(gtn.GraphError, match="frames times grammar nodes"):
        gtn.ctc_loss(torch.zeros(50_000, 3, requires_grad=True), [1, 2] * 2000)
    ring = np.arange(6000)
    with pytest.raises(gtn.GraphError, match="limit of 5,000"):
        gtn.forward(gtn.Graph(ring, np.roll(ring, 1), ring, None, np.ones(6000), accepts=[0]))
    steps = np.repeat([0, 1], 5000)
    with pytest.raises(gtn.GraphError, match="epsilon removal"):
        gtn.remove_epsilons(gtn.Graph(steps, steps + 1, [gtn.EPSILON] * len(steps), accepts=[2]))
