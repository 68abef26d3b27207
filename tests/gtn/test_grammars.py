import contextlib
import itertools
import math
import re
from decimal import Decimal

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.graph_oracles import all_paths, penalty_of

from grcnn import gtn

ALPHABET = "aB1 é"
ATOMS = ["a", "b", "B", "1", " ", "é", ".", r"\d", r"\w", r"\W", r"\s", "[^a]", "[a-c1]", "", "(?a:\\w)"]
EXPRESSIONS = st.recursive(
    st.sampled_from([*ATOMS, "^", "$", r"\b", r"\B", r"\Z"]),
    lambda inner: st.one_of(
        st.builds("{}{}".format, inner, inner),
        st.builds("(?:{}|{})".format, inner, inner),
        st.builds("(?i:{})".format, inner),
        st.builds("({}){}".format, inner, st.sampled_from(["*", "+", "?", "*?", "{2}", "{1,2}", "{2,}"])),
    ),
    max_leaves=7,
)


def language(grammar, longest):
    """The accepted strings up to a length, once for each path."""
    size = len(grammar.input_symbols)
    source, labels = np.divmod(np.arange(longest * size), size)
    short = gtn.Graph(source, source + 1, labels, accepts=range(longest + 1))
    return sorted(grammar.output_symbols.decode(path[1]) for path in all_paths(gtn.compose(short, grammar)))


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(EXPRESSIONS)
def test_pattern_matches_re_fullmatch_with_one_path(expression):
    texts = ("".join(letters) for n in range(4) for letters in itertools.product(ALPHABET, repeat=n))
    expected = sorted(text for text in texts if re.fullmatch(expression, text))
    try:
        actual = language(gtn.pattern(expression, ALPHABET), 3)
    except gtn.GraphError as error:
        assert "matches nothing" in str(error)
        actual = []
    assert actual == expected


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        (r"(a)\1", "backreference"),
        ("(?=a)a", "lookahead"),
        ("(?<!a)b", "lookbehind"),
        ("(a)?(?(1)a|b)", "conditional"),
        ("(?>a)", "atomic"),
        ("a*+", "possessive"),
        ("(a", "missing \\)"),
        ("z", "matches nothing"),
        ("[ab]*a[ab]{30}", "limit of 20,000"),
        ("((a{999}){999}){999}", "limit of 20,000"),
        ("(){999999999}", "limit of 20,000"),
        ("(a?){3000}", "limit of 3,000,000"),
        ("(" * 2000 + ")" * 2000, "nested too deeply"),
        ("[" + "".join(f"{chr(0x100 + n)}-\uffff" for n in range(500)) + "]", "limit of 3,000,000"),
    ],
    ids=lambda value: value[:20],
)
def test_unsupported_patterns_raise(expression, message):
    with pytest.raises(gtn.GraphError, match=message):
        gtn.pattern(expression, "ab")


def test_lexicon_has_one_path_per_word_with_its_penalty():
    words = {"cafe\u0301": 2.0, "café": 3.0, "ca": -1.0, "face": 0.5, "a": 7.0}
    grammar = gtn.lexicon(words, "acefé")
    actual = [(grammar.output_symbols.decode(path[1]), path[2]) for path in all_paths(grammar)]
    assert sorted(actual) == [("a", 7), ("ca", -1), ("café", 2), ("face", 0.5)]


def test_lexicon_applies_ignore_case_and_skip_unknown():
    assert language(gtn.lexicon(["Ab", "AB", "x"], "aAb", ignore_case=True, skip_unknown=True), 3) == [
        "Ab",
        "ab",
    ]
    with pytest.raises(gtn.GraphError, match="'x' in the word 'ax'"):
        gtn.lexicon(["a", "ax"], "ab")
    with pytest.raises(gtn.GraphError, match="no word"):
        gtn.lexicon(["a,12", "b,7"], "ab", skip_unknown=True)


MONEY = gtn.Symbols("0123456789.,' -*$€R")


@pytest.mark.parametrize(
    ("convention", "legal", "illegal"),
    [
        (
            "point",
            {
                "12.50": "12.50",
                "1250": "1250.00",
                "1,250": "1250.00",
                "$**1,234,567.89*": "1234567.89",
                "0.05": "0.05",
            },
            [
                "12,50",
                "1,25.00",
                "1234,567",
                "12.5",
                "012",
                "",
                "$",
                "$1$",
                "1234567890",
                "1,234,567,890",
                "1.",
            ],
        ),
        ("comma", {"1.234,56 €": "1234.56", "12,-": "12.00", "R$ 7,00": "7.00"}, ["1,234.56", "1.23"]),
        ("space", {"1 234,56": "1234.56", "1 234.56": "1234.56"}, ["1 23", "1,234"]),
        ("swiss", {"1'234.56": "1234.56", "5.--": "5.00"}, ["1'2345"]),
        ("indian", {"12,34,567.80": "1234567.80", "1,000": "1000.00"}, ["123,456"]),
        ("any", {"1.234": "1234.00", "1,23": "1.23", "1.234,56": "1234.56"}, ["1.234.56", "1,234.567"]),
    ],
)
def test_amount_conventions_accept_only_well_formed_text(convention, legal, illegal):
    amounts = gtn.Amounts(convention)
    grammar = amounts.graph(MONEY)
    for text, value in legal.items():
        assert penalty_of(grammar, text) == 0
        assert str(amounts.value(text)) == value
    for text in illegal:
        assert penalty_of(grammar, text) == math.inf
        with pytest.raises(gtn.GraphError, match="well-formed"):
            amounts.value(text)


def test_ambiguous_amount_raises():
    assert gtn.Amounts("point", decimals=3).value("1.234") == Decimal("1.234")
    assert gtn.Amounts("comma", decimals=0).value("1.234") == 1234
    with pytest.raises(gtn.GraphError, match=r"1\.234 or 1234\.000"):
        gtn.Amounts("any", decimals=3).value("1.234")


def test_read_words_unquotes_spreadsheet_cells(tmp_path):
    (file := tmp_path / "words.tsv").write_text('"1,50"\t"3"\n\t"a ""b"""\t1\n"\t4\n')
    assert gtn.read_words(file) == pytest.approx({"1,50": np.log(8 / 3), 'a "b"': np.log(8), '"': np.log(2)})
    file.write_text("\t1200\n\t30\n")
    with pytest.raises(gtn.GraphError, match="line 1: there is no word"):
        gtn.read_words(file)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        *(("500/-", "500.00"), ("1,250/=", "1250.00"), ("+125.00", "125.00"), ("Rs.75.50/-", "75.50")),
        *(("RM 65.20", "65.20"), ("12,50 EUR", "12.50"), ("1.500.-", "1500.00"), ("125-", "125.00")),
        *((text, None) for text in ("125.00-", "125.00--", "(125.00)", "-125", "500/", "5+0", "RM", "XY12", "RM5USD")),
    ],
)
def test_amount_marks_give_the_value_or_are_illegal(text, value):
    amounts = gtn.Amounts("any", closers=".,-=")
    grammar = amounts.graph(sorted(set(text + "0")))
    assert penalty_of(grammar, text) == (0 if value else math.inf)
    if value:
        assert str(amounts.value(text)) == value


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_read_words_drops_empty_spreadsheet_columns(tmp_path, encoding):
    (path := tmp_path / "words.csv").write_text('exit,\ncafé;;\n"stop,",\n"go,"\n,\n?;\n', encoding)
    assert list(gtn.read_words(path)) == ["exit", "café", "stop,", "go,", ",", "?;"]


@pytest.mark.parametrize(("decimals", "value"), [(2, "10.00"), (2, "1.10"), (2, "1000.00"), (0, "1000"), (3, "1.000")])
def test_spellings_match_enumeration(decimals, value):
    amounts, alphabet = gtn.Amounts("any", decimals=decimals, closers=".-"), "01.,-$"
    spellings = gtn.intersect(amounts.spellings(Decimal(value), alphabet), amounts.graph(alphabet))
    expected = []
    for text in map("".join, itertools.product(alphabet, repeat=5)):
        with contextlib.suppress(gtn.GraphError):
            expected += [text] * (amounts.value(text) == Decimal(value))
    assert expected
    assert all(penalty_of(spellings, text) == 0 for text in expected)
    path_count = math.exp(-gtn.forward(gtn.compose(gtn.chain(np.zeros((5, len(alphabet)))), spellings)))
    assert path_count == pytest.approx(len(expected))
