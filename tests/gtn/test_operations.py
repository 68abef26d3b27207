"""Operations on explicit graphs, against path enumeration, finite differences and matrix series."""

import math
import pickle

import numpy as np
import pytest
import torch
from support.graph_oracles import all_paths, assert_same_paths, best_by_string, logadd, penalty_of, random_graph

from grcnn import gtn


def graphs(count, **options):
    rng = np.random.default_rng(0)
    return [random_graph(rng, **options) for _ in range(count)]


def pairs(count, **options):
    made = graphs(2 * count, **options)
    return zip(made[::2], made[1::2], strict=True)


def test_compose_builds_each_pair_of_paths_once():
    for a, b in [
        *pairs(100),
        *zip(graphs(20, nodes=3, arcs=30, labels=5), graphs(20, labels=5), strict=True),
    ]:
        expected = [(p[0], q[1], p[2] + q[2]) for p in all_paths(a) for q in all_paths(b) if p[1] == q[0]]
        assert_same_paths(gtn.compose(a, b), expected)
        assert_same_paths(gtn.CompositionTransformer()(a, b), expected)


def test_intersect_takes_acceptors_only():
    for a, b in pairs(20, acceptor=True):
        expected = [(*p[:2], p[2] + q[2]) for p in all_paths(a) for q in all_paths(b) if p[0] == q[0]]
        assert_same_paths(gtn.intersect(a, b), expected)
    with pytest.raises(gtn.GraphError, match="acceptors"):
        gtn.intersect(*graphs(2))


def test_rational_operations_match_enumeration():
    for a, b in pairs(60):
        first, second = all_paths(a), all_paths(b)
        assert_same_paths(gtn.union(a, b), first + second)
        assert_same_paths(gtn.concat([a, b]), [(p[0] + q[0], p[1] + q[1], p[2] + q[2]) for p in first for q in second])
        assert_same_paths(gtn.invert(a), [(p[1], p[0], p[2]) for p in first])
        assert_same_paths(gtn.project(a, "input"), [(p[0], p[0], p[2]) for p in first])
        assert_same_paths(gtn.project(a), [(p[1], p[1], p[2]) for p in first])
        assert_same_paths(gtn.trim(a), first)
        assert gtn.trim(a).num_arcs == len({arc for path in first for arc in path[3]})
        removed = gtn.remove_epsilons(a)
        assert_same_paths(removed, first)
        assert not np.any((removed.inputs == gtn.EPSILON) & (removed.outputs == gtn.EPSILON))
    assert_same_paths(gtn.concat(), [((), (), 0)])
    assert_same_paths(gtn.union(), [])


def test_trim_handles_long_graphs_with_shuffled_arcs():
    source = np.random.default_rng(0).permutation(500)
    assert gtn.trim(gtn.Graph(source, source + 1, source, starts=[100], accepts=[400])).num_arcs == 300


def test_closure_counts_every_segmentation():
    star = gtn.closure(gtn.lexicon({"a": 1.0, "aa": 1.5, "b": 3.0}, "ab"))
    assert penalty_of(star, "") == 0
    assert penalty_of(star, "aaab") == pytest.approx(logadd([6, 5.5, 5.5]))
    assert gtn.forward(star) == pytest.approx(math.log(1 - math.exp(-1) - math.exp(-1.5) - math.exp(-3)))
    assert [path.text for path in gtn.nbest(star, 4)] == ["", "a", "aa", "aaa"]


@pytest.mark.parametrize("scale", [1, 1000])
def test_forward_nbest_and_prune_match_enumeration(scale):
    for graph in graphs(100, nodes=6, arcs=14, scale=scale):
        paths = all_paths(graph)
        total, strings = logadd(path[2] for path in paths), best_by_string(paths)
        assert gtn.forward(graph) == pytest.approx(total)
        expected = np.zeros(graph.num_arcs)
        for path in paths:
            expected[path[3]] += math.exp(total - path[2])
        np.testing.assert_allclose(gtn.posteriors(graph), expected, atol=1e-9)
        for n in (1, 4, 1000):
            actual = gtn.nbest(graph, n)
            assert [tuple(path.labels) for path in actual] == list(strings)[:n]
            assert [path.penalty for path in actual] == pytest.approx(list(strings.values())[:n])
        close = [path for path in paths if path[2] <= min(strings.values()) + scale]
        kept = sorted({arc for path in close for arc in path[3]})
        assert gtn.prune(graph, scale).penalties.tolist() == graph.penalties[kept].tolist()


OPERATIONS = {
    "compose": lambda a, b: gtn.forward(gtn.compose(a, b)),
    "generalised": lambda a, b: gtn.forward(gtn.CompositionTransformer()(a, b)),
    "union": lambda a, b: gtn.forward(gtn.trim(gtn.union(gtn.invert(a), gtn.project(b)))),
    "concat": lambda a, b: gtn.viterbi(gtn.concat(a, b)).penalty,
    "closure": lambda a, b: gtn.forward(gtn.closure(a.with_penalties(a.penalties + 3, a.final_penalties + 6))),
    "epsilons": lambda a, b: gtn.forward(gtn.remove_epsilons(gtn.concat(a, b))),
    "posteriors": lambda a, b: gtn.posteriors(a),
    "prune": lambda a, b: gtn.forward(gtn.prune(a, 1.0)),
    "nbest": lambda a, b: sum(path.penalty for path in gtn.nbest(gtn.union(a, b), 3)),
}


@pytest.mark.parametrize("name", OPERATIONS)
def test_gradients_match_finite_differences(name):
    for a, b in pairs(2, arcs=10):
        weights = [torch.tensor(w, requires_grad=True) for g in (a, b) for w in (g.penalties, g.final_penalties)]

        def run(*w, a=a, b=b):
            return OPERATIONS[name](a.with_penalties(*w[:2]), b.with_penalties(*w[2:]))

        assert run(*weights).isfinite().all()
        assert torch.autograd.gradcheck(run, weights)


def test_cyclic_sum_is_the_matrix_series_or_an_error():
    outcomes = set()
    for graph in map(gtn.trim, graphs(150, cyclic=True)):
        graph = graph.with_penalties(graph.penalties + 1)
        matrix = np.zeros((graph.num_nodes,) * 2)
        np.add.at(matrix, (graph.source, graph.target), np.exp(-graph.penalties))
        converges = np.abs(np.linalg.eigvals(matrix)).max(initial=0) < 1
        outcomes.add(converges)
        if not converges:
            with pytest.raises(gtn.GraphError, match="cycle"):
                gtn.forward(graph)
        elif graph.num_nodes:
            series = np.linalg.inv(np.eye(len(matrix)) - matrix)[np.ix_(graph.starts, graph.accepts)]
            assert gtn.forward(graph) == pytest.approx(-np.log((series @ np.exp(-graph.final_penalties)).sum()))
    assert outcomes == {True, False}


def test_only_reachable_divergent_cycles_raise():
    def looped(penalty, state=0, label=0):
        return gtn.Graph([0, 0, state], [1, 2, state], [0, 0, label], None, [5000, 0, penalty], [0], [1])

    assert gtn.forward(looped(-1, state=2)) == gtn.viterbi(looped(-1, state=2)).penalty == 5000
    assert gtn.forward(looped(1)) == pytest.approx(5000 + math.log(1 - math.exp(-1)), abs=1e-9)
    assert gtn.posteriors(looped(math.log(2))) == pytest.approx([1, 0, 1])
    assert [len(path.labels) for path in gtn.nbest(looped(0), 3)] == [1, 2, 3]
    with pytest.raises(gtn.GraphError, match="diverges"):
        gtn.forward(looped(0))
    with pytest.raises(gtn.GraphError, match="negative"):
        gtn.viterbi(looped(-1e-3))
    with pytest.raises(gtn.GraphError, match="cycle of epsilon"):
        gtn.remove_epsilons(looped(1, label=gtn.EPSILON))


def test_payloads_follow_their_arcs():
    cuts = gtn.segmentation([(0, 1), (1, 2), (0, 2)], ["left", "right", "both"])
    readings = gtn.recognise(cuts, [[0, 5], [5, 0], [1, 9]], "ab")
    field = gtn.substitute(gtn.Graph([0], [1], [0], penalties=[2], accepts=[1]), [readings])
    legal = gtn.remove_epsilons(gtn.compose(field, gtn.lexicon(["ab", "a"], "ab")))
    actual = gtn.nbest(pickle.loads(pickle.dumps(legal)), 2)
    assert [(p.text, p.payloads, p.penalty) for p in actual] == [
        ("ab", ["left", "right"], 2),
        ("a", ["both"], 3),
    ]
    assert gtn.viterbi(gtn.compose(gtn.string("a", "ab"), readings)).payloads == ["both"]


def test_any_string_can_drop_separators():
    digits = gtn.Symbols("12,.")
    written = gtn.compose(gtn.string("1,2.2", digits), gtn.any_string(digits, drop=",."))
    assert gtn.viterbi(written).text == "122"


@pytest.mark.parametrize("scale", [1, 15])
def test_gradient_of_posteriors_is_exact(scale):
    for graph in graphs(30, nodes=6, arcs=14, scale=scale):
        weights, finals = (torch.tensor(w, requires_grad=True) for w in (graph.penalties, graph.final_penalties))
        if not (paths := [path for path in all_paths(graph) if path[3]]) or len(paths) < len(all_paths(graph)):
            continue
        uses = torch.tensor(np.array([np.bincount(path[3], minlength=14) for path in paths]), dtype=torch.float64)
        ends = [graph.accepts.tolist().index(graph.target[path[3][-1]]) for path in paths]
        expected = (-uses @ weights - finals[ends]).softmax(0) @ uses
        actual, upstream = gtn.posteriors(graph.with_penalties(weights, finals)), torch.arange(14.0).double().cos()
        gradients = (torch.autograd.grad(x @ upstream, (weights, finals)) for x in (actual, expected))
        torch.testing.assert_close(*gradients, atol=1e-13, rtol=1e-11)


@pytest.mark.parametrize("penalty", [1.0, 1e-6])
def test_gradient_of_posteriors_on_a_cycle_that_barely_converges(penalty):
    weights = torch.tensor([penalty, 0.0, math.inf], dtype=torch.float64, requires_grad=True)
    laps = gtn.posteriors(gtn.Graph([0, 0, 0], [0, 1, 1], [0, 0, 0], None, weights, accepts=[1]))[0]
    laps.backward()
    slope = -math.exp(penalty) / math.expm1(penalty) ** 2
    assert (weights.grad / slope).tolist() == pytest.approx([1, 0, 0], abs=1e-8)
