import math

import numpy as np
import pytest
import torch

from grcnn import gtn


def scored(arcs, starts, accepts):
    """A graph from (source, target, score) rows; a score is a negated penalty."""
    penalties = torch.tensor([-float(arc[2]) for arc in arcs], dtype=torch.float64, requires_grad=True)
    source, target = [arc[0] for arc in arcs], [arc[1] for arc in arcs]
    return gtn.Graph(source, target, [0] * len(arcs), None, penalties, starts, accepts)


LARGER = [(0, 1, 2), (0, 2, 1), (1, 2, 2), (2, 3, 1), (2, 3, 1), (1, 4, 2), (2, 4, 3), (3, 4, 2)]


@pytest.mark.parametrize(
    ("arcs", "starts", "accepts", "forward", "viterbi"),
    [
        ([], [0], [0], 0, 0),
        ([(n, n + 1, s) for n in (0, 1) for s in (1, 2, 3)], [0], [2], 6.8152, 6),
        ([(0, 1, -5), (0, 2, 1), (1, 2, 2)], [0, 1], [2], math.log(math.e + math.e**-3 + math.e**2), 2),
        ([(0, 1, 2), (0, 2, 2), (1, 2, 2)], [0], [1, 2], math.log(2 * math.e**2 + math.e**4), 4),
        (LARGER, [0, 1], [3, 4], 8.36931, 7),
    ],
)
def test_small_graph_scores_match_known_values(arcs, starts, accepts, forward, viterbi):
    graph = scored(arcs, starts, accepts)
    assert -gtn.forward(graph).item() == pytest.approx(forward, abs=2e-5)
    assert -gtn.viterbi(graph).penalty.item() == viterbi


@pytest.mark.parametrize(
    ("arcs", "starts", "accepts"),
    [([], [], []), ([(0, 1, 1), (2, 3, 1)], [0], [3]), ([(0, 1, -math.inf)] * 2, [0], [1])],
)
def test_no_path_is_infinite_with_zero_gradient(arcs, starts, accepts):
    graph = scored(arcs, starts, accepts)
    best = gtn.viterbi(graph)
    assert not best.found and gtn.nbest(graph, 3) == gtn.decode(graph) == []
    for score in (gtn.forward(graph), best.penalty):
        assert score.item() == math.inf
        assert torch.autograd.grad(score, graph.penalties)[0].tolist() == [0] * len(arcs)


def test_uniform_ctc_loss_matches_closed_form():
    assert gtn.ctc_loss(np.full((3, 4), math.log(4)), [1, 2]) == pytest.approx(-math.log(5 / 64))


def test_figure_20_penalties_match_the_paper():
    penalties = torch.tensor(
        [0.1, 2.3, 0.4, 1.3, 0.1, 2.4, 3.4, 4.4, 0.6, 1.2], dtype=torch.float64, requires_grad=True
    )
    source, target = [0, 0, 1, 1, 2, 2, 0, 0, 1, 1], [1, 1, 2, 2, 3, 3, 2, 2, 3, 3]
    labels = [3, 5, 4, 2, 1, 4, 3, 4, 4, 9]
    graph = gtn.Graph(source, target, labels, labels, penalties, [0], [3], output_symbols="0123456789")
    best = gtn.viterbi(graph)
    assert (best.labels, best.text, best.penalty.item()) == ([3, 4, 1], "341", pytest.approx(0.6))
    assert gtn.viterbi_loss(graph, "34").item() == pytest.approx(0.7)
    loss = gtn.discriminative_viterbi_loss(graph, "34")
    loss.backward()
    assert loss.item() == pytest.approx(0.1)
    assert penalties.grad.tolist() == [0, 0, -1, 0, -1, 0, 0, 0, 1, 0]
    assert gtn.forward(graph).item() == pytest.approx(-0.611520, abs=1e-6)
    assert gtn.forward_loss(graph, [3, 4]).item() == pytest.approx(0.693922, abs=1e-6)
    assert gtn.discriminative_forward_loss(graph, "34").item() == pytest.approx(1.305441, abs=1e-6)
    assert gtn.confidence(graph, "34").item() == pytest.approx(math.exp(-1.305441), abs=1e-6)
    assert gtn.confidence(graph).item() == pytest.approx(math.exp(-0.611520 - 0.6), abs=1e-6)
