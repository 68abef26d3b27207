"""The character language model, against a direct implementation of its formula."""

import lzma
import math
from collections import Counter

import numpy as np
import pytest
from msgspec.structs import replace

import grcnn
from grcnn import gtn
from grcnn.models.model_config import LanguageModel, ModelConfig
from grcnn.read.decoding import char_ngram
from grcnn.read.decoding.char_ngram import build_prior, count_ngrams, encode_ngrams, get_language_model
from grcnn.read.decoding.graph_search import GraphDecoder
from grcnn.read.decoding.rejection import RejectingSearch

SYMBOLS = gtn.Symbols(" .015GINOSZ", first=1)
TEXTS = {"SIGNS": 400.0, "NO SIGN": 90.0, "10.50": 300.0, "SOON 15": 7.0}
MODEL = LanguageModel(ngrams=encode_ngrams(count_ngrams(TEXTS)), character_bonus=0)
PRIOR = build_prior(MODEL, SYMBOLS, 1.0)


def compute_penalty(prior, text):
    return prior.compute_penalty(prior.graph.input_symbols.encode(text))


def decode_frames(*frames, prior=PRIOR):
    """Each frame is a character, or a table of probabilities."""
    rows = [row for frame in frames for row in (frame if isinstance(frame, dict) else {frame: 1}, {"": 1})]
    logits = np.log([[row.get(name, 1e-7) for name in ("", *SYMBOLS.values())] for row in rows])
    return SYMBOLS.decode(GraphDecoder(SYMBOLS)(logits, 4 * len(rows), prior, 8)[0].labels)


def test_ngram_counts_match_brute_force():
    expected = Counter()
    for text, weight in {" ab ab ": 3, " b00 ": 5}.items():
        for start in range(len(text)):
            for end in range(start + 1, min(start + 3, len(text)) + 1):
                expected[text[start:end]] += weight
    expected[" "] -= 8
    assert count_ngrams({"ab  ab": 3, "b17": 5}, order=3) == expected


def test_pruning_keeps_the_commonest_ngrams():
    counts, pruned = count_ngrams(TEXTS), count_ngrams(TEXTS, max_count=20)
    assert 0 < len(pruned) <= 20
    assert min(pruned.values()) > max(count for ngram, count in counts.items() if ngram not in pruned)


@pytest.mark.parametrize("text", ["", "SIGNS", "NO SIGNS 1.5", "ZSZ", "GIN  05"])
def test_graph_penalty_matches_the_interpolation_formula(text, monkeypatch):
    monkeypatch.setattr(char_ngram, "_MAX_ARC_PENALTY", math.inf)
    monkeypatch.setattr(char_ngram, "_MAX_BACKOFF_PENALTY", math.inf)
    counts = {ngram: 2 ** (round(4 * math.log2(count)) / 4) for ngram, count in count_ngrams(TEXTS).items()}

    def compute_probability(history, token):
        lower = compute_probability(history[1:], token) if history else 1 / 9  # digits are one of nine tokens
        extensions = sum(count for ngram, count in counts.items() if ngram[:-1] == history)
        total = max(counts.get(history, 1), extensions) * 1.1 + 20
        return counts.get(history + token, 0) / total + (1 - extensions / total) * lower

    tokens = f" {text} ".replace("1", "0").replace("5", "0")
    expected = sum(-math.log(compute_probability(tokens[:end], tokens[end])) for end in range(1, len(tokens)))
    assert compute_penalty(build_prior(MODEL, SYMBOLS, 1.0), text) == pytest.approx(expected + 1.2 * tokens.count("0"))


def test_penalty_of_an_unseen_character_is_limited():
    node = PRIOR.walker.start
    for label in SYMBOLS.encode("SIGNS"):
        choices = PRIOR.walker.choices(node)
        node = choices.targets[label]
    assert 10 < choices.penalties[1:].max() <= 5 + 6


def test_context_resolves_look_alikes():
    assert decode_frames({"5": 0.7, "S": 0.3}, *"IGNS") == "SIGNS"
    assert decode_frames(*"10.5", {"O": 0.7, "0": 0.3}) == "10.50"


def test_clear_characters_and_digit_choices_are_unchanged():
    assert decode_frames({"5": 0.991, "S": 0.009}, *"IGNS") == "5IGNS"
    assert decode_frames(*"10.5", {"1": 0.51, "0": 0.49}) == "10.51"


def test_min_label_ratio_bounds_what_the_model_may_change():
    frames = {"Z": 0.995, "S": 0.005}, *"IGNS"
    bold = LanguageModel(ngrams=MODEL.ngrams, character_bonus=0, scale=3)
    for ratio, expected in ((0.01, "ZIGNS"), (0.001, "SIGNS")):
        assert decode_frames(*frames, prior=build_prior(replace(bold, min_label_ratio=ratio), SYMBOLS, 1.0)) == expected


def test_format_1_spelling_table_becomes_a_language_model():
    word = "^sign$"
    spelling = {word[start:end]: 900 for start in range(6) for end in range(start + 1, min(start + 5, 6) + 1)}
    config = ModelConfig(task="read", architecture=None, network={}, preprocessing=None, labels=[], spelling=spelling)
    prior = build_prior(get_language_model(config), SYMBOLS, 0.5)
    assert compute_penalty(prior, "SIGN") < compute_penalty(prior, "5IGN") < 30


@pytest.mark.parametrize(
    "stored",
    [b"", b"text", lzma.compress(b"abc"), lzma.compress(bytes([2, 97, 0, 0, 9])), encode_ngrams({"a": 5})[:-9]],
)
def test_corrupt_model_raises_input_error(stored):
    with pytest.raises(grcnn.InputError, match="language_model is corrupt"):
        build_prior(LanguageModel(ngrams=stored), SYMBOLS, 1.0)


@pytest.mark.parametrize(
    ("prefix", "alternatives", "suffix"),
    [
        ("", {"5": 0.7, "S": 0.3}, "IGN1"),
        ("", {"5": 0.7, "S": 0.3}, "IGNSS"),
        ("S1", {"Z": 0.7, "": 0.3}, "5"),
        ("NO SIGN 1", {"5": 0.7, "S": 0.3}, "IGN"),
    ],
)
def test_codes_keep_the_best_path(prefix, alternatives, suffix):
    assert decode_frames(*prefix, alternatives, *suffix) == prefix + next(iter(alternatives)) + suffix


def test_words_beside_a_code_are_still_corrected():
    assert decode_frames({"5": 0.7, "S": 0.3}, *"IGNS 15Z") == "SIGNS 15Z"


def test_code_keeps_its_alternatives_when_several_results_are_requested():
    rows = [{"1": 1}, {"Z": 0.7, "S": 0.3}, {"5": 1}]
    logits = np.log([[[row.get(name, 1e-7) for name in ("", *SYMBOLS.values())] for row in rows]])
    (search,) = GraphDecoder(SYMBOLS).create_searches(logits, 12)
    ranked = RejectingSearch(search, SYMBOLS, 12, lambda: PRIOR)(None, 8, 1.0)[:2]
    assert [SYMBOLS.decode(item.labels) for item in ranked] == ["1Z5", "1S5"]
    assert [item.confidence for item in ranked] == pytest.approx([0.7, 0.3], abs=1e-4)


def test_curly_apostrophe_label_has_the_penalty_of_its_ascii_form():
    model = LanguageModel(ngrams=encode_ngrams(count_ngrams({"it's": 100.0})))
    prior = build_prior(model, gtn.Symbols(" 'ist\u2019", first=1), 1.0)
    assert compute_penalty(prior, "it\u2019s") == pytest.approx(compute_penalty(prior, "it's"))
