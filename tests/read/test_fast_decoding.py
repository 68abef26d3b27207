"""The batched CTC kernels, against graphs."""

import math
from itertools import groupby

import numpy as np
import pytest
import torch

from grcnn import gtn
from grcnn.read.decoding.ctc import (
    compute_label_only_probability,
    compute_mean_emission_probability,
    compute_softmax,
    compute_string_probability,
    decode_best_paths,
)
from grcnn.read.decoding.graph_search import GraphDecoder
from grcnn.runtime.rewrites import freeze_for_inference


@pytest.mark.parametrize("labels", [[], [2], [1, 1], [3, 1, 1, 2], [1, 1, 1, 1]])
def test_string_probability_matches_ctc_loss(labels):
    penalties = np.random.default_rng(0).exponential(5, (6, 4))
    probability = compute_string_probability(np.exp(-penalties), np.array(labels, np.int64))
    assert probability == pytest.approx(math.exp(-gtn.ctc_loss(penalties, labels)), rel=1e-9, abs=0)


def test_batched_best_paths_match_per_line_decoding():
    logits = np.random.default_rng(0).normal(0, 3, (40, 7, 3))
    for line, (labels, spans, probability) in zip(logits, decode_best_paths(logits), strict=True):
        best = line.argmax(1).tolist()
        assert labels.tolist() == [label for label, _ in groupby(best) if label]
        assert [best[frame] for start, end in spans for frame in range(start, end)] == list(filter(None, best))
        assert probability == pytest.approx(math.exp(-gtn.ctc_loss(-np.log(compute_softmax(line)), labels.tolist())))


def test_label_only_probability_sums_every_repetition():
    probabilities = compute_softmax(np.random.default_rng(0).normal(0, 1, (5, 3)))
    expected = sum(compute_string_probability(probabilities, np.full(count, 2)) for count in (1, 2, 3))
    assert compute_label_only_probability(probabilities, 2) == pytest.approx(expected)


def test_mean_emission_probability_skips_blank_frames():
    logits = np.log([[0.1, 0.8, 0.1], [0.9, 0.05, 0.05], [0.2, 0.2, 0.6]])
    assert compute_mean_emission_probability(logits) == pytest.approx(0.7)
    assert compute_mean_emission_probability(logits[1:2]) == 0


def test_best_candidate_is_independent_of_count():
    logits = np.random.default_rng(0).normal(0, 8, (50, 9, 4))
    for search in GraphDecoder(gtn.Symbols("abc", first=1)).create_searches(logits, 36):
        early, ranked = search(None, 1, 0.5)[0], search(None, 3, 1.0)[0]
        assert (early.labels, early.spans) == (ranked.labels, ranked.spans)
        assert early.confidence == pytest.approx(ranked.confidence)


@pytest.mark.parametrize("size", [(4, 6), (5, 6), (4, 7)])
@pytest.mark.parametrize("kernel", [(2, 2), (2, 1)])
def test_frozen_pooling_matches_max_pooling(kernel, size):
    network, x = torch.nn.Sequential(torch.nn.MaxPool2d(kernel, ceil_mode=True)), torch.randn(2, 3, *size)
    assert torch.equal(freeze_for_inference(network, bf16=False)(x), network(x))
