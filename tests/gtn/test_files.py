import math
from xml.etree import ElementTree

import numpy as np
import pytest
from support.graph_oracles import all_paths, assert_same_paths, random_graph

from grcnn import gtn


@pytest.fixture
def write_file(tmp_path):
    def save(content):
        path = tmp_path / "file.txt"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return save


@pytest.mark.parametrize("acceptor", [False, True])
@pytest.mark.parametrize("names", [False, True])
def test_graphs_and_symbols_survive_a_round_trip(tmp_path, acceptor, names):
    rng = np.random.default_rng(0)
    gtn.write_symbols(" #é", tmp_path / "symbols")
    table = gtn.read_symbols(tmp_path / "symbols")
    assert dict(table) == {0: " ", 1: "#", 2: "é"}
    tables = {"input_symbols": table, "output_symbols": table} if names else {}
    for _ in range(20):
        g = random_graph(rng, labels=3, acceptor=acceptor)
        g = gtn.Graph(g.source, g.target, g.inputs, g.outputs, g.penalties, g.starts, g.accepts, **tables)
        gtn.write_openfst(g, tmp_path / "graph", acceptor=acceptor, names=names)
        assert_same_paths(gtn.read_openfst(tmp_path / "graph", acceptor=acceptor, **tables), all_paths(g))


def test_openfst_reads_our_files_and_agrees_on_composition(tmp_path):
    fst = pytest.importorskip("pywrapfst")
    rng = np.random.default_rng(0)

    def compiled(graph, arc_type):
        gtn.write_openfst(graph, tmp_path / "graph")
        compiler = fst.Compiler(arc_type=arc_type)
        compiler.write((tmp_path / "graph").read_text())
        return compiler.compile().arcsort()

    for _ in range(20):
        a, b = (random_graph(rng, nodes=25, arcs=120, labels=3) for _ in range(2))
        ours = gtn.compose(a, b)
        for arc_type, score in (("log", gtn.forward), ("standard", lambda g: gtn.viterbi(g).penalty)):
            theirs = fst.compose(compiled(a, arc_type), compiled(b, arc_type))
            expected = math.inf
            if theirs.num_states():
                expected = float(fst.shortestdistance(theirs, reverse=True)[theirs.start()])
            (tmp_path / "theirs").write_text(theirs.print())
            assert score(ours) == pytest.approx(expected, abs=1e-3)
            assert score(gtn.read_openfst(tmp_path / "theirs")) == pytest.approx(expected, abs=1e-3)


def test_openfst_edge_cases_are_parsed(write_file):
    text = "\ufeff7 Infinity\r\n\r\n3 7 1 2\r\n7\t900  2 0 1.5\r\n900 4\r\n900 0.25\r\n"
    assert_same_paths(gtn.read_openfst(write_file(text)), [((1,), (), 1.75)])
    assert_same_paths(gtn.read_openfst(write_file("0 1 2 3\n1"), acceptor=True), [((1,), (1,), 3)])
    assert gtn.read_openfst(write_file("")).num_nodes == 0
    table = gtn.read_symbols(write_file("b 9\n<epsilon> 0\n#0\t2\nb 4\n"))
    graph = gtn.read_openfst(write_file("0 1 b\n1 2 <epsilon>\n2 3 #0\n3"), acceptor=True, input_symbols=table)
    assert gtn.viterbi(graph).labels == [8, 1]


def test_read_words_parses_weights_and_phrases(write_file):
    assert list(gtn.read_words(write_file("1,50\n2,75\n"))) == ["1,50", "2,75"]
    assert gtn.read_words(write_file("\ufeffnew york \r\n\r\ncafe\u0301\r\n007\r\n007")) == {
        "new york": 0,
        "café": 0,
        "007": 0,
    }
    assert gtn.read_words(write_file("a\t1\nb\t2\na\t5\n")) == pytest.approx(
        {"a": -math.log(0.75), "b": -math.log(0.25)}
    )


@pytest.mark.parametrize(
    ("read", "content", "message"),
    [
        (gtn.read_openfst, "0 1 1 1\n\n# note\n", "line 3: a"),
        (gtn.read_openfst, "0 1 1\n", "line 1: .*acceptor=True"),
        (gtn.read_openfst, "0 1 a b\n", "line 1: without a symbol table"),
        (gtn.read_openfst, "0 1 1 1\n-1 2 1 1\n", "line 2: a state"),
        (gtn.read_openfst, "0 1 1 1 nan\n", "line 1: a weight"),
        (gtn.read_symbols, "a 1\nb -1\n", "line 2: an id"),
        (gtn.read_symbols, "a 1\nb 1\n", "line 2: id 1 is already"),
        (gtn.read_symbols, "a b 1\n", "line 1: expected"),
        (gtn.read_words, "a\t1\nb\n", "line 2: either every word"),
        (gtn.read_words, "\na;1\nb;2.5\n", "line 2: .*put a tab"),
        (gtn.read_words, "word,count\nexit,5\n007,2\n", "line 1: .*put a tab"),
        (gtn.read_words, "a\t-1\n", "line 1: .*above 0"),
        (gtn.read_words, "tea\ncafé\n".encode("cp1252"), "line 2: .*UTF-8"),
        (gtn.read_words, "tea\n".encode("utf-16-le"), "line 1: .*UTF-8"),
    ],
)
def test_malformed_file_error_names_the_line(write_file, read, content, message):
    with pytest.raises(gtn.GraphError, match=rf"file\.txt, {message}"):
        read(write_file(content))


def test_drawings_escape_symbol_names():
    names = ["<script>", '"];x', "\\N&lt;", "\x01"]
    graph = gtn.Graph([0, 0, 1, 1], [1, 1, 1, 0], range(4), None, [0.5, 0, 0, 0], [0], [1], input_symbols=names)
    texts = [element.text for element in ElementTree.fromstring(graph._repr_svg_()) if element.tag.endswith("text")]
    assert texts == ["<script>/0.5", '"];x', "\\N&lt;", "\\x01", "0", "1"]
    assert '0 -> 1 [label="\\"];x"];' in gtn.to_dot(graph)
    assert '1 -> 1 [label="\\\\N&amp;lt;"];' in gtn.to_dot(graph)
    assert gtn.string(range(1000))._repr_svg_() is None
