import gzip
import itertools
import math

import numpy as np
import pytest
import torch
from support.graph_oracles import all_paths, assert_same_paths, penalty_of

from grcnn import gtn

LN10 = math.log(10)
BIGRAMS = """\\data\\
ngram 1=4
ngram 2=2

\\1-grams:
-99\t<s>\t-0.5
-1\t</s>
-0.25\ta\t-0.2
-0.75\té

\\2-grams:
-0.1\t<s> a
-2\ta é

\\end\\
"""


def write_model(tmp_path, text):
    path = tmp_path / "model.arpa"
    path.write_bytes(text.encode())
    return path


def make_random_model(rng, tokens, order):
    """Some n-grams of each order, with back-offs of either sign."""
    levels = [[(token,) for token in ["<s>", "</s>", "<unk>", *tokens]]]
    for _ in range(order - 1):
        longer = [(*h, w) for h in levels[-1] if h[-1] != "</s>" for w in ["</s>", "<unk>", *tokens]]
        levels.append([words for words in longer if words[1:] in levels[-1] and rng.random() < 0.6])
    lines = ["\\data\\", *(f"ngram {n}={len(level)}" for n, level in enumerate(levels, 1))]
    for n, level in enumerate(levels, 1):
        lines += ["", f"\\{n}-grams:"]
        for words in level:
            backoff = f"\t{rng.uniform(-1, 0.3):.3f}" if n < order and words[-1] != "</s>" else ""
            lines.append(f"{rng.uniform(-3, -0.1):.3f}\t{' '.join(words)}{backoff}")
    return "\n".join([*lines, "", "\\end\\", ""])


def compute_reference_penalty(path, sentence):
    """The penalty of a sentence, backing off word by word."""
    rows = [line.split("\t") for line in path.read_text().splitlines() if "\t" in line]
    listed = {tuple(row[1].split()): (float(row[0]), float(row[2]) if row[2:] else 0) for row in rows}

    def score(ngram):
        return listed[ngram][0] if ngram in listed else listed.get(ngram[:-1], (0, 0))[1] + score(ngram[1:])

    words = ("<s>", *(word if (word,) in listed else "<unk>" for word in sentence.split()), "</s>")
    return -LN10 * sum(score(words[:end]) for end in range(2, len(words) + 1))


def test_explicit_ngram_overrides_a_cheaper_backoff(tmp_path):
    model = gtn.read_arpa(write_model(tmp_path, BIGRAMS))
    assert penalty_of(model, "aé") == pytest.approx(LN10 * (0.1 + 2 + 1))
    assert gtn.viterbi_loss(model, "aé") == pytest.approx(LN10 * (0.1 + 2 + 1))
    assert penalty_of(model, "éa") == pytest.approx(LN10 * (0.5 + 0.75 + 0.25 + 0.2 + 1))
    scaled = gtn.read_arpa(write_model(tmp_path, BIGRAMS), "aéz", weight=0.5, insertion_penalty=3)
    assert penalty_of(scaled, "z") == pytest.approx(0.5 * LN10 * (0.5 + 100 + 1) + 3)


@pytest.mark.parametrize("order", [2, 3, 4])
def test_symbol_models_follow_the_definition(tmp_path, order):
    path = write_model(tmp_path, make_random_model(np.random.default_rng(order), ["a", "b", "<space>"], order))
    model = gtn.read_arpa(path, "ab z")
    expanded = gtn.trim(model)
    for text in map("".join, itertools.chain(*(itertools.product("ab z", repeat=n) for n in range(5)))):
        expected = compute_reference_penalty(path, " ".join("<space>" if c == " " else c for c in text))
        assert [penalty_of(model, text), penalty_of(expanded, text)] == pytest.approx([expected] * 2, abs=1e-4)


@pytest.mark.parametrize("order", [2, 3])
def test_spelled_word_models_follow_the_definition(tmp_path, order):
    words = ["a", "ab", "abb", "ba", "bab"]
    path = write_model(tmp_path, make_random_model(np.random.default_rng(order), [*words, "xyz"], order))
    model = gtn.read_arpa(path, "ab ", unit="word")
    for text in map(" ".join, itertools.chain(*(itertools.product(words, repeat=n) for n in (1, 2, 3)))):
        assert penalty_of(model, text) == pytest.approx(compute_reference_penalty(path, text), abs=1e-4)
    assert {penalty_of(model, text) for text in ("b", "a  a", "aa", "a ", "")} == {math.inf}
    with pytest.raises(gtn.GraphError, match="unit='word'"):
        gtn.read_arpa(path, "ab ")


@pytest.mark.parametrize(("tokens", "unit"), [(["a", "b", "|"], "symbol"), (["a", "ab", "ba"], "word")])
def test_beam_search_backs_off_as_the_expanded_model_does(tmp_path, tokens, unit):
    rng = np.random.default_rng(0)
    model = gtn.read_arpa(
        write_model(tmp_path, make_random_model(rng, tokens, 3)), gtn.Symbols("ab ", first=1), unit=unit
    )
    frames = rng.normal(size=(5, 4)) * 4
    lattice = gtn.compose(gtn.chain(frames), gtn.ctc(model))
    quick = gtn.viterbi(gtn.compose(gtn.chain(torch.tensor(frames)), gtn.ctc(model)), beam=math.inf)
    assert quick.penalty.item() == pytest.approx(gtn.viterbi(lattice).penalty)
    assert_same_paths(gtn.beam_search(lattice, math.inf), all_paths(lattice))


@pytest.mark.parametrize("seed", range(4))
def test_beam_search_with_closed_labels_finds_every_path(tmp_path, seed):
    rng = np.random.default_rng(seed)
    model = gtn.read_arpa(write_model(tmp_path, make_random_model(rng, list("abcd"), 3)), gtn.Symbols("abcd", first=1))
    frames = rng.normal(size=(5, 5))
    frames[:, 1:][rng.random((5, 4)) < 0.6] = np.inf
    lattice = gtn.compose(gtn.chain(frames), gtn.ctc(model))
    expected = [path.penalty for path in gtn.nbest(lattice, 20)]
    actual = [path.penalty for path in gtn.nbest(gtn.beam_search(lattice, math.inf, widen=False), 20)]
    assert actual == pytest.approx(expected)


def test_arpa_tolerates_bom_crlf_and_nfd(tmp_path):
    untidy = "\ufeffMade by a toolkit.\n\n" + BIGRAMS.replace("\t", "  ").replace("é", "e\u0301")
    model = gtn.read_arpa(write_model(tmp_path, untidy.replace("\n", " \r\n")))
    assert penalty_of(model, "aé") == pytest.approx(LN10 * 3.1)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("-0.25", "-0,25", "line 8: a log probability must be a number"),
        ("-0.25", "0.25", "line 8: .* above 0"),
        ("1=4", "1=5", "line 11: the header declares 5 1-grams, not 4"),
        ("2=2", "2=1", "line 13: the header declares only 1"),
        ("2=2", "2=999999999", "line 3: .* limit"),
        ("a é", "a", "line 13: a 2-gram has"),
        ("a é", "a z", "line 13: .* 'z' is not"),
        ("a é", "<s> a", "line 13: .* twice"),
        ("\\2-grams", "\\3-grams", "line 11: expected"),
        ("\\end\\", "", "line 13: the file ends without"),
    ],
)
def test_malformed_arpa_error_names_the_line(tmp_path, old, new, message):
    with pytest.raises(gtn.GraphError, match=rf"model\.arpa, {message}"):
        gtn.read_arpa(write_model(tmp_path, BIGRAMS.replace(old, new)))


@pytest.mark.parametrize(("alphabet", "message"), [("AÉ", "other case"), ("xyz ", "none of its tokens")])
def test_arpa_without_shared_tokens_raises(tmp_path, alphabet, message):
    with pytest.raises(gtn.GraphError, match=rf"model\.arpa: .*{message}"):
        gtn.read_arpa(write_model(tmp_path, BIGRAMS), alphabet)


def test_gzipped_model_is_read_and_truncation_is_reported(tmp_path):
    (path := tmp_path / "model.arpa.gz").write_bytes(compressed := gzip.compress(BIGRAMS.encode()))
    assert penalty_of(gtn.read_arpa(path), "aé") == pytest.approx(LN10 * 3.1)
    path.write_bytes(compressed[:-20])
    with pytest.raises(gtn.GraphError, match="corrupt gzip"):
        gtn.read_arpa(path)


def test_decompressed_size_is_limited(tmp_path, monkeypatch):
    monkeypatch.setattr("grcnn.gtn.textfile.MAX_FILE_BYTES", 1000)
    (path := tmp_path / "model.arpa.gz").write_bytes(gzip.compress(b" " * 2000))
    with pytest.raises(gtn.GraphError, match="over the limit"):
        gtn.read_arpa(path)


@pytest.mark.parametrize(("trained", "untrained"), [("<UNK>", "<unk>"), ("<unk>", "<UNK>")])
def test_likelier_of_two_unknown_tokens_scores_unknown_symbols(tmp_path, trained, untrained):
    text = BIGRAMS.replace("1=4", "1=6").replace("-1\t</s>", f"-1\t</s>\n-9\t{untrained}\n-3\t{trained}")
    assert penalty_of(gtn.read_arpa(write_model(tmp_path, text), "aéz"), "z") == pytest.approx(LN10 * (0.5 + 3 + 1))
