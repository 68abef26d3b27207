"""The paths that never build the product, against those that do and against torch."""

import itertools
import math
import pickle

import numpy as np
import pytest
import torch
from support.graph_oracles import (
    all_paths,
    assert_same_paths,
    best_by_string,
    collapse,
    logadd,
    plain_chain,
    random_graph,
)

from grcnn import gtn
from grcnn.gtn import lattice as lattice_module
from grcnn.gtn import trellis


def cases(count):
    rng = np.random.default_rng(1)
    for _ in range(count):
        frames = rng.normal(size=(rng.integers(0, 5), 3)) * rng.choice([1, 50])
        frames[rng.random(frames.shape) < 0.1] = np.inf
        yield frames, random_graph(rng, labels=3, arcs=11, cyclic=True, epsilons=rng.random() < 0.6)


@pytest.mark.parametrize("small_trellis", [0, 10**6])
def test_lazy_results_equal_enumeration(monkeypatch, small_trellis):
    monkeypatch.setattr(trellis, "_SMALL_TRELLIS", small_trellis)
    monkeypatch.setattr(lattice_module.Lattice, "_build", lambda self: pytest.fail("built the product"))
    for frames, grammar in cases(100):
        lattice, full = gtn.compose(gtn.chain(frames), grammar), gtn.compose(plain_chain(frames), grammar)
        paths = all_paths(full)
        strings = best_by_string(paths)
        assert gtn.forward(lattice) == pytest.approx(logadd(path[2] for path in paths))
        for n in (1, 3):
            best_paths = gtn.nbest(lattice, n)
            assert [path.penalty for path in best_paths] == pytest.approx(list(strings.values())[:n])
            assert [path.penalty for path in best_paths] == pytest.approx(
                [strings[tuple(p.labels)] for p in best_paths]
            )
        assert_same_paths(gtn.beam_search(lattice, math.inf), paths)
        assert gtn.viterbi(lattice, beam=0.01, max_active=1).found == bool(paths)
        assert gtn.viterbi(lattice, beam=math.inf).penalty == pytest.approx(gtn.viterbi(full).penalty)
        assert_same_paths(gtn.prune(lattice, 2.0), all_paths(gtn.prune(full, 2.0)))


@pytest.mark.parametrize(
    "score",
    [
        gtn.forward,
        lambda g: gtn.viterbi(g).penalty,
        lambda g: gtn.viterbi(g, beam=math.inf).penalty,
        lambda g: gtn.forward(gtn.beam_search(g, math.inf)),
    ],
)
def test_lazy_gradients_equal_explicit_ones(score):
    for frames, grammar in cases(40):
        weights = [torch.tensor(w, requires_grad=True) for w in (frames, grammar.penalties, grammar.final_penalties)]
        results = [
            score(gtn.compose(make(weights[0]), grammar.with_penalties(*weights[1:])))
            for make in (gtn.chain, plain_chain)
        ]
        lazy, full = (torch.autograd.grad(result, weights) for result in results)
        torch.testing.assert_close(lazy[0].sum(0), full[0].sum(0))
        torch.testing.assert_close(lazy[1:], full[1:])


@pytest.mark.parametrize("blank", [3, None])
def test_ctc_of_any_grammar_sums_over_alignments(blank):
    rng = np.random.default_rng(2)
    for _ in range(30):
        frames, grammar = rng.normal(size=(3, 4)), random_graph(rng, labels=3)
        expected = [
            (row, writes, frames[range(3), row].sum() + penalty)
            for reads, writes, penalty, _ in all_paths(grammar)
            for row in itertools.product(range(4), repeat=3)
            if collapse(row, blank) == reads
        ]
        lattice = gtn.compose(gtn.chain(frames), gtn.ctc(grammar, blank))
        assert gtn.forward(lattice) == pytest.approx(logadd(path[2] for path in expected))
        assert_same_paths(gtn.beam_search(lattice, math.inf), expected)
        assert_same_paths(lattice, expected)


@pytest.mark.parametrize(("length", "letters", "sharpness"), [(7, 0, 1), (30, 8, 1), (1000, 100, 10), (2000, 50, 300)])
def test_ctc_loss_equals_torchs(length, letters, sharpness):
    generator = torch.Generator().manual_seed(length)
    logits = (torch.randn(3, length, 6, generator=generator, dtype=torch.float64) * sharpness).requires_grad_()
    targets, lengths = (
        torch.randint(1, 6, (3, letters), generator=generator),
        [length, length - 1, length - 5],
    )
    ours = gtn.ctc_loss(-logits.log_softmax(-1), targets, lengths)
    theirs = torch.nn.functional.ctc_loss(
        logits.log_softmax(-1).transpose(0, 1), targets, lengths, [letters] * 3, reduction="none"
    )
    torch.testing.assert_close(ours, theirs)
    weights = torch.tensor([1.0, -2.0, 0.5], dtype=torch.float64)
    torch.testing.assert_close(
        *(torch.autograd.grad(x @ weights, logits) for x in (ours, theirs)), atol=1e-6, rtol=1e-6
    )


def test_asg_is_the_probability_of_the_target():
    rng = np.random.default_rng(3)
    frames, moves = rng.normal(size=(4, 3)), rng.normal(size=(3, 3))
    rows = {r: frames[range(4), r].sum() + moves[r[:-1], r[1:]].sum() for r in itertools.product(range(3), repeat=4)}
    expected = logadd(p for row, p in rows.items() if collapse(row, None) == (2, 0)) - logadd(rows.values())
    assert gtn.asg_loss(frames, moves, [2, 0]) == pytest.approx(expected)
    weights = [torch.tensor(w, requires_grad=True) for w in (frames, moves)]
    assert torch.autograd.gradcheck(lambda f, m: gtn.asg_loss(f, m, [2, 0]), weights)


@pytest.mark.parametrize(
    "loss",
    [gtn.viterbi_loss, gtn.forward_loss, gtn.discriminative_forward_loss, gtn.discriminative_viterbi_loss],
)
def test_impossible_target_has_infinite_loss_and_no_gradient(loss):
    frames = torch.zeros(2, 3, requires_grad=True)
    value = loss(gtn.compose(gtn.chain(frames), gtn.ctc(gtn.any_string({1: "a", 2: "b"}))), "aa")
    value.backward()
    assert value.item() == math.inf and not frames.grad.any()


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_half_precision_is_summed_in_float32(dtype):
    frames = torch.rand(200, 5, generator=torch.Generator().manual_seed(0)).to(dtype).requires_grad_()
    for graph in (gtn.chain(frames), gtn.trim(plain_chain(frames))):
        total = gtn.forward(graph)
        torch.testing.assert_close(total, -(-frames.float()).logsumexp(1).sum())
        torch.testing.assert_close(torch.autograd.grad(total, frames)[0], (-frames.float()).softmax(1).to(dtype))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
def test_cuda_tensors_get_results_and_gradients_on_their_device():
    frames = torch.rand(9, 4, device="cuda", requires_grad=True)
    loss = gtn.ctc_loss(frames, [1, 2]) + gtn.viterbi(gtn.chain(frames)).penalty
    loss.backward()
    assert loss.is_cuda and frames.grad.sum().item() == pytest.approx(18, abs=1e-4)


def test_materialized_lattice_penalties_receive_gradients():
    frames = torch.rand(3, 3, requires_grad=True)
    lattice = gtn.compose(gtn.chain(frames), gtn.ctc(gtn.string([1, 2])))
    with torch.no_grad():
        expected = gtn.posteriors(lattice)
    lattice.penalties.retain_grad()
    gtn.forward(lattice).backward()
    torch.testing.assert_close(lattice.penalties.grad, expected)
    assert frames.grad.sum().item() == pytest.approx(3)


def test_grammar_tracks_parameter_updates():
    penalties = torch.zeros(2, requires_grad=True)
    grammar = gtn.Graph([0, 0], [0, 0], [0, 1], None, penalties, accepts=[0])
    lattice = gtn.compose(gtn.chain(np.zeros((1, 2))), grammar)
    for label in (0, 1):
        with torch.no_grad():
            penalties[label] -= label + 1
        assert gtn.viterbi(lattice).labels == gtn.decode(lattice)[0].labels == [label]


def test_cycle_of_epsilons_in_the_grammar_is_summed():
    grammar = gtn.Graph([0, 0], [0, 0], [0, gtn.EPSILON], None, [0, math.log(2)], accepts=[0])
    lattice = gtn.compose(gtn.chain(np.zeros((2, 1))), grammar)
    assert gtn.forward(lattice) == gtn.forward(gtn.beam_search(lattice)) == pytest.approx(-3 * math.log(2))


def test_decode_gives_text_positions_and_confidence():
    symbols = gtn.Symbols("abc", first=1)
    probabilities = np.full((7, 4), 0.03)
    probabilities[range(7), [0, 1, 1, 0, 2, 0, 2]] = 0.91
    frames = -np.log(probabilities)
    words = ["abb", "ab", "cab"]
    free = gtn.compose(gtn.chain(frames), gtn.ctc(gtn.any_string(symbols)))
    lattice = pickle.loads(pickle.dumps(gtn.compose(free, gtn.lexicon(words, symbols))))
    likelihoods = np.exp([-gtn.ctc_loss(frames, symbols.encode(word)) for word in words])
    for beam in (None, 30.0):
        readings = gtn.decode(lattice, 5, beam=beam)
        assert [reading.text for reading in readings] == words
        assert readings[0].spans == [(1, 3), (4, 5), (6, 7)]
        assert [reading.confidence for reading in readings] == pytest.approx(likelihoods / likelihoods.sum())
        assert [reading.forward_penalty for reading in readings] == pytest.approx(-np.log(likelihoods))
    assert gtn.decode(gtn.compose(free, gtn.pattern("a{5}", symbols))) == []


def test_default_beam_agrees_with_exact_search_on_a_lexicon():
    rng = np.random.default_rng(4)
    symbols = gtn.Symbols("abcdefghij", first=1)
    words = [symbols.decode(rng.integers(1, 11, rng.integers(3, 9))) for _ in range(5000)]
    grammar = gtn.ctc(gtn.lexicon(words, symbols))
    for word in words[:30]:
        frames = rng.normal(size=(20, 11)) * 2
        frames[:, 0] -= 4
        frames[1 : 2 * len(word) : 2][range(len(word)), symbols.encode(word)] -= 8
        lattice = gtn.compose(gtn.chain(frames), grammar)
        exact, quick = gtn.viterbi(lattice), gtn.viterbi(lattice, beam=8, max_active=100)
        assert gtn.decode(lattice)[0].text == quick.text == exact.text
        assert (quick.spans, quick.penalty) == (exact.spans, pytest.approx(exact.penalty))


def test_beam_widens_when_best_hypothesis_cannot_finish():
    frames = [[0, 20, 99], [99, 99, 0], [0, 30, 99]]
    lattice = gtn.compose(gtn.chain(frames), gtn.lexicon(["acb", "bca"], "abc"))
    assert gtn.decode(lattice)[0].text == gtn.viterbi(lattice, beam=12).text == "bca"


def test_large_alphabet_and_ties_stay_within_the_beams_limits():
    symbols = gtn.Symbols(map(chr, range(0x4E00, 0x4E00 + 6000)), first=1)
    frames = np.full((30, 6001), 20.0)
    frames[range(30), np.arange(30) * 200 + 1] = 0
    best = gtn.decode(gtn.compose(gtn.chain(frames), gtn.ctc(gtn.any_string(symbols))))[0]
    assert best.labels == list(range(1, 6001, 200))
    rare = gtn.compose(gtn.chain(frames + np.arange(6001)), gtn.ctc(gtn.string([5999])))
    assert gtn.decode(rare)[0].labels == [5999]
    untrained = gtn.compose(gtn.chain(np.zeros((100, 6001))), gtn.ctc(gtn.any_string(symbols)))
    assert gtn.beam_search(untrained).num_arcs <= 100 * 125**2
    flat = gtn.compose(gtn.chain(np.zeros((50, 40))), gtn.ctc(gtn.any_string(39), blank=39))
    assert gtn.beam_search(flat, max_active=10).num_nodes <= 1 + 49 * 10 + 40
    assert len({tuple(reading.labels) for reading in gtn.decode(flat, 5, max_active=10)}) == 5


def test_threads_keep_order_and_the_gradient_mode():
    weight = torch.ones(1, requires_grad=True)
    assert [x.item() for x in gtn.parallel_map(weight.mul, range(9), workers=3)] == list(range(9))
    with torch.no_grad():
        assert not any(x.requires_grad for x in gtn.parallel_map(weight.mul, range(4), workers=2))
    with torch.autocast("cpu", torch.bfloat16):
        assert gtn.parallel_map(torch.mm, *[[torch.eye(2)] * 2] * 2, workers=2)[0].dtype == torch.bfloat16


def test_ctc_grammar_is_reusable_across_training_steps():
    penalties, frames = torch.zeros(2, dtype=torch.float64, requires_grad=True), np.zeros((2, 3))
    grammar = gtn.ctc(gtn.Graph([0, 0], [1, 1], [1, 2], None, penalties, accepts=[1]))
    for _ in range(3):
        penalties.grad = None
        for _ in range(2):
            total = gtn.forward(gtn.compose(gtn.chain(frames), grammar))
            total.backward()
        # Each label has three alignments.
        torch.testing.assert_close(total, -(-penalties).logsumexp(0) - math.log(3))
        torch.testing.assert_close(penalties.grad, 2 * (-penalties).softmax(0))
        with torch.no_grad():
            penalties[0] += 1


@pytest.mark.parametrize("beam", [None, 50.0])
def test_ignoring_case_pools_a_words_spellings(beam):
    symbols = gtn.Symbols("aAbB", first=1)
    frames = -np.log([[0.01, 0.39, 0.4, 0.1, 0.1], [0.01, 0.1, 0.09, 0.5, 0.3]])
    lattice = gtn.compose(gtn.chain(frames), gtn.ctc(gtn.lexicon(["ab", "ba"], symbols, ignore_case=True)))
    readings = gtn.decode(lattice, 5, beam=beam, ignore_case=True)
    masses = np.array([0.79 * 0.8, 0.2 * 0.19])
    assert [reading.text.lower() for reading in readings] == ["ab", "ba"]
    assert (readings[0].text, readings[0].spans) == ("Ab", [(0, 1), (1, 2)])
    assert readings[0].penalty == pytest.approx(-math.log(0.4 * 0.5))
    assert [reading.confidence for reading in readings] == pytest.approx(masses / masses.sum())


def test_widened_beam_raises_max_active():
    frames = [[0, 1, 2, 3], [20, 99, 0, 30], [99, 99, 0, 99]]
    lattice = gtn.compose(gtn.chain(frames), gtn.lexicon(["aac", "bdc", "dcc"], "abcd"))
    assert gtn.viterbi(lattice, beam=5, max_active=1).text == "dcc"


@pytest.mark.parametrize("late", [{"penalties": [0, 0, 30, 0]}, {"final_penalties": [30, 0]}])
def test_beam_widens_after_a_large_late_penalty(late):
    grammar = gtn.Graph([0, 0, 1, 2], [1, 2, 3, 4], [0, 1, 0, 0], accepts=[3, 4], **late)
    lattice = gtn.compose(gtn.chain([[0, 20], [0, 20]]), grammar)
    assert gtn.viterbi(gtn.beam_search(lattice)).labels == gtn.viterbi(lattice, beam=12).labels == [1, 0]


def test_small_lattice_is_decoded_exactly_by_default():
    rng = np.random.default_rng(0)
    for _ in range(100):
        grammar = gtn.ctc(random_graph(rng, scale=15), blank=2)
        lattice = gtn.compose(gtn.chain(rng.normal(size=(4, 3)) * 15), grammar)
        assert gtn.decode(lattice, 3) == gtn.decode(lattice, 3, beam=None)
