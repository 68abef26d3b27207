"""The forms that arguments may take, and the errors for those that they may not."""

import re
from pathlib import Path

import numpy as np
import pytest
import torch
from support.graph_oracles import penalty_of

from grcnn import gtn


def test_frames_may_be_lists_of_tensors():
    frames = torch.rand(3, 2, generator=torch.Generator().manual_seed(0), requires_grad=True)
    for given in (list(frames), [list(row) for row in frames]):
        (gradient,) = torch.autograd.grad(gtn.forward(gtn.chain(given)), frames)
        torch.testing.assert_close(gradient, (-frames).softmax(1))


def test_symbols_may_have_long_names():
    symbols = gtn.Symbols(["a", "<junk>"])
    grammar = gtn.any_string(symbols, drop=["<junk>"])
    assert gtn.viterbi(gtn.compose(gtn.string(["a", "<junk>", "a"], symbols), grammar)).text == "aa"


def test_numbers_may_come_from_numpy_or_torch():
    assert gtn.any_string(np.int64(3)).inputs.tolist() == [0, 1, 2]
    assert gtn.Symbols("ab").decode(torch.tensor([1, -1, 0])) == "ba"


def test_compiled_pattern_keeps_its_flags():
    grammar = gtn.pattern(re.compile("a+", re.IGNORECASE), "aAb")
    assert [penalty_of(grammar, text) for text in ("aA", "ab")] == [0, np.inf]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: gtn.forward(np.zeros((2, 2))), "expected a graph, not ndarray"),
        (lambda: gtn.compose(torch.zeros(2, 2), gtn.string([0])), "expected a graph, not Tensor"),
        (lambda: gtn.decode(np.zeros((2, 2))), "expected a graph"),
        (lambda: gtn.decode(gtn.string([0]), ignore_case=True), "needs a graph with output symbols"),
        (lambda: gtn.chain([torch.zeros(2), torch.zeros(3)]), "tensors of one shape"),
        (lambda: gtn.Graph([0, [1]], [1], [0]), "source must be a flat list"),
        (lambda: gtn.ctc(gtn.string([1]), blank=0.5), "the blank must be a label"),
        (lambda: gtn.transitions(np.zeros((2, 2)), [0, 0, 0]), r"first must have shape \(2,\)"),
        (lambda: gtn.any_string(10**10), "over the limit"),
        (lambda: gtn.lexicon(["a", 1], "a"), "must be a string, not 1"),
        (lambda: gtn.lexicon(["aß"], "as", ignore_case=True), "'ß' in the word"),
        (lambda: gtn.pattern("a", "a", re.LOCALE), "LOCALE"),
        (lambda: gtn.lexicon(Path("words.txt"), "a"), "read_words reads a file"),
        (lambda: gtn.lexicon({"a": "1"}, "a"), "not a plain finite number"),
        (lambda: gtn.Amounts(currencies="USD"), "a tuple of signs"),
        (lambda: gtn.asg_loss(np.zeros((2, 4)), np.zeros((3, 3)), [1]), "frames have 4 labels"),
        (lambda: gtn.ctc_loss(np.zeros((3, 2)), [1, 0]), "remove padding"),
        (lambda: gtn.decode(gtn.chain(np.zeros((1, 1))), beam=-1), "must be positive"),
        (lambda: gtn.intersect(np.zeros((2, 2)), gtn.string([0])), "expected a graph"),
        (lambda: gtn.forward_loss(np.zeros((2, 2)), [0]), "expected a graph"),
        (lambda: gtn.write_openfst("graph.txt", gtn.string([0])), "expected a graph"),
    ],
)
def test_invalid_arguments_raise_descriptive_errors(call, message):
    with pytest.raises(gtn.GraphError, match=message):
        call()


@pytest.mark.parametrize("name", ["beam_search", "closure", "concat", "invert", "project", "trim", "union"])
def test_frames_passed_as_a_graph_raise(name):
    with pytest.raises(gtn.GraphError, match="expected a graph"):
        getattr(gtn, name)(np.zeros((2, 2)))


@pytest.mark.parametrize("bad", [np.nan, -np.inf])
@pytest.mark.parametrize("labels", [3, 300])
def test_beam_search_raises_on_nan_in_an_unread_frame(bad, labels):
    frames = np.zeros((2, labels))
    frames[1, -1] = bad
    with pytest.raises(gtn.GraphError, match="NaN or -inf"):
        gtn.viterbi(gtn.compose(gtn.chain(frames), gtn.string([0, 1])), beam=5)
