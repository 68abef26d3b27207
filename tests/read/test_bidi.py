"""Right-to-left text: logical and visual order."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from grcnn import gtn
from grcnn.read.bidi import reorder_text
from grcnn.read.decoding.grammars import build_grammar
from grcnn.read.decoding.graph_search import GraphDecoder
from grcnn.read.results import Recognition, build_reading


def to_hebrew(text):
    """Capitals stand for right-to-left letters, as in the Unicode standard's examples."""
    return text.translate({ord("A") + n: 0x5D0 + n for n in range(26)})


def reorder(text, inverse=False):
    return reorder_text(text, "()[]<>", inverse=inverse)


@pytest.mark.parametrize(
    ("logical", "visual"),
    [
        ("ABC DE", "ED CBA"),
        ("ABC 12.50 DE!", "!ED 12.50 CBA"),
        ("ABCD on it EF", "FE on it DCBA"),
        ("ABC a4 DE 5g", "5g ED a4 CBA"),
        ("ABCDE tab 15 FG", "GF tab 15 EDCBA"),
        ("ABC 50% DE $20", "$20 ED 50% CBA"),
        ("we said AB 12", "we said 12 BA"),
        ("car means CAR.", "car means RAC."),
        ("we said AB 12 CD loudly", "we said DC 12 BA loudly"),
        ("ABC (DE) [12]", "[12] (ED) CBA"),
        ("1) A<B", "B>A (1"),
        ("ABCDEF (ab) cd", "cd (ab) FEDCBA"),
        ("ABCDEF ab (cd)", "ab (cd) FEDCBA"),
        ("we said (AB) loudly", "we said (BA) loudly"),
        ("we said AB (CD) loudly", "we said (DC) BA loudly"),
    ],
)
def test_logical_order_is_converted_to_visual_order(logical, visual):
    assert reorder(to_hebrew(logical)) == to_hebrew(visual)


@settings(derandomize=True, max_examples=500, deadline=None)
@given(st.text("ABab12 .-\u05b0", max_size=10))
def test_inverse_restores_logical_order(text):
    """Two texts can display identically, but only where digits meet letters of both directions."""
    logical = to_hebrew(text)
    restored = reorder(reorder(logical), inverse=True)
    assert reorder(restored) == reorder(logical)
    assert restored == logical or (set(text) & set("ab") and set(text) & set("12"))


def test_unpaired_bracket_is_not_mirrored():
    assert reorder_text(to_hebrew("1) AB"), ")") == to_hebrew("BA )1")


@pytest.mark.parametrize(("words", "pattern"), [(None, None), (["A(BB)", "A)BB("], None), (None, r"A[(].+[)]")])
def test_brackets_are_decoded_in_logical_order(words, pattern):
    """Under a grammar, the brackets are too faint for an unconstrained search to propose them."""
    symbols = gtn.Symbols(to_hebrew("AB()cdefgh"), first=1)
    frames = [label for expected_set in symbols.encode(to_hebrew("(BB)A")) for label in (expected_set, 0)]
    logits = 12 * np.eye(11)[frames]
    logits[[0, 6], 5:] = 13 * bool(words or pattern)
    grammar = build_grammar(symbols, words and list(map(to_hebrew, words)), pattern and to_hebrew(pattern), None)
    reading = build_reading("", Recognition(GraphDecoder(symbols)(logits, 40, grammar, 1), (0, 0, 40, 32)), symbols, 0)
    assert reading.text == "".join(item.text for item in reading.characters) == to_hebrew("A(BB)")
    assert reading.characters[1].left > reading.characters[4].left


@pytest.mark.parametrize("logical", ["\u0639\u0644 50% \u0644", "\u0639\u0644 12-34", "\u0639 1,250.00"])
def test_inverse_restores_numbers_after_arabic_letters(logical):
    assert reorder(reorder(logical), inverse=True) == logical
