"""Oversized and untrusted files."""

import gzip
import json
import os
import struct
import tracemalloc

import msgspec
import pytest
from support.fuzzed_parsers import IMAGE_BYTES

from grcnn import InputError, gtn
from grcnn.datasets.box_layouts import read_box_source
from grcnn.gtn.grammars.arpa import parse_arpa
from grcnn.io.annotations.idx import read_idx
from grcnn.io.annotations.label_lists import read_label_list
from grcnn.io.annotations.yolo import read_yolo_config
from grcnn.io.strokes.files import read_strokes
from grcnn.io.xml_parser import read_xml
from grcnn.read.forms.schema import read_form
from grcnn.transforms.preprocessing import Preprocessing

INPUT_ERRORS = (InputError, gtn.GraphError)
ARPA = "\\data\\\nngram 1=2\nngram 2=1\n\\1-grams:\n-1 a {}\n-2 b\n\\2-grams:\n-0.5 a a\n\\end\\\n"


@pytest.fixture
def write_file(tmp_path):
    (tmp_path / "a.png").write_bytes(IMAGE_BYTES)

    def write(name, content):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return write


def pack_idx_header(*shape):
    return struct.pack(">2xBB3I", 8, 3, *shape)


@pytest.mark.parametrize(
    ("name", "read", "megabytes"),
    [
        ("a.csv", read_label_list, 2000),
        ("a.txt", gtn.read_words, 2000),
        ("a.json", read_strokes, 100),
        ("a.unp", read_strokes, 100),
        ("a.xml", read_xml, 20),
        ("a.toml", read_form, 5),
        ("a.yaml", read_yolo_config, 1),
    ],
)
def test_oversized_file_is_rejected_before_reading(write_file, name, read, megabytes):
    os.truncate(path := write_file(name, ""), megabytes * 10**6 + 1)  # sparse, so it takes no disk space
    with pytest.raises(INPUT_ERRORS, match=f"{name}.* limit of {megabytes:,}"):
        read(path)
    path.unlink()


@pytest.mark.parametrize(
    ("name", "read", "parts", "message"),
    [
        ("a.csv", read_label_list, ("a.png,", "x", 10_001, ""), "limit of 10,000 characters"),
        ("a.csv", read_label_list, ('a.png,"', "x", 200_000, '"'), "line 1: .* limit of 10,000 characters"),
        ("a.txt", gtn.read_words, ("", "x", 100_001, ""), "limit of 100,000 characters"),
        ("a.txt", gtn.read_words, ("", "x\n", 4_000_001, ""), "limit of 4,000,000"),
        ("a.txt", gtn.read_words, ("", "x\t1e308\n", 2, ""), "line 1: a weight"),
        ("a.yaml", read_yolo_config, ("names: [a]\nval: [", "a,", 1001, "]"), "length <= 1000"),
        ("a.xml", read_xml, ("", "<a>", 1001, ""), "limit of 1,000 elements"),
        ("a.unp", read_strokes, (".PEN_DOWN", " 1", 6_000_006, ""), "limit of 1,000,000 points"),
        ("a.xml", read_xml, ('<!DOCTYPE a SYSTEM "b"><a>', "&eacute;", 1, "</a>"), "entity &eacute;"),
        ("a.txt", gtn.read_openfst, ("", "0 1 1 1 -1e308\n", 2, ""), "line 1: a weight"),
        ("a.inkml", read_strokes, ("<ink><trace>", "1 2,", 1_000_001, "</trace></ink>"), "limit of 1,000,000 points"),
        ("a.unp", read_strokes, (".PEN_DOWN\n", "1 2\n", 1_000_001, ""), "limit of 1,000,000 points"),
        ("a.json", read_strokes, ("", "[", 100_000, ""), "not valid JSON"),
        ("a.yaml", read_yolo_config, ("names: ", "[", 600, ""), "not valid YOLO YAML"),
        ("a.toml", read_form, ("", "a.", 101, "a = 1"), "limit of 100 dotted parts"),
        ("a.toml", read_form, ("a = [0, 0, 9, 9]\nsize = [", "5e-324,", 2, "]"), ">= 0.001"),
        ("a.toml", read_form, ("a = ", "9", 5000, ""), "must be TOML"),
    ],
)
def test_content_over_a_limit_is_reported(write_file, name, read, parts, message):
    head, repeated, times, tail = parts
    with pytest.raises(INPUT_ERRORS, match=f"{name}.*{message}"):
        read(write_file(name, head + repeated * times + tail))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (pack_idx_header(2, 65536, 32769), "limit of 4,294,967,296 bytes"),
        (pack_idx_header(10_000_001, 0, 0), "10,000,000 items"),
        (pack_idx_header(1, 2, 2) + bytes(5), "corrupt"),
    ],
)
def test_idx_header_is_validated(write_file, content, message):
    with pytest.raises(InputError, match=message):
        read_idx(write_file("a.gz", gzip.compress(content)), 3)


def test_oversized_unipen_input_is_rejected_early(write_file, monkeypatch):
    monkeypatch.setattr("grcnn.io.strokes.types.MAX_POINTS", 2)
    dot = ".PEN_DOWN\n1 2\n"
    assert len(read_strokes(write_file("a.unp", f".SEGMENT WORD\n{dot}" * 3))) == 3
    with pytest.raises(InputError, match="limit of 2 points"):
        read_strokes(write_file("a.unp", dot * 3 + ".PEN_DOWN\nwrong"))


def test_stroke_memory_error_is_reported(write_file, monkeypatch):
    monkeypatch.setattr(msgspec.json, "decode", lambda *_, **__: bytes(2**62))
    with pytest.raises(InputError, match=r"a\.json: too large for the available memory.*1,000,000 points"):
        read_strokes(write_file("a.json", "[]"))


def test_gzip_checksum_of_idx_file_is_verified(write_file):
    compressed = gzip.compress(pack_idx_header(1, 1, 4) + b"good", compresslevel=0)
    assert read_idx(write_file("a.gz", compressed), 3).tobytes() == b"good"
    with pytest.raises(InputError, match="CRC"):
        read_idx(write_file("a.gz", compressed.replace(b"good", b"gold")), 3)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize("declared", ['<!ENTITY e "x">', '<!ENTITY e SYSTEM "a.png">', '<!ATTLIST a b CDATA "x">'])
def test_xml_declarations_are_rejected(write_file, declared, encoding):
    with pytest.raises(InputError, match="DOCTYPE"):
        read_xml(write_file("a.xml", f"<!DOCTYPE a [{declared}]><a/>".encode(encoding)))


def test_xml_may_name_a_dtd_and_nest_deeply(write_file):
    text = f'<!DOCTYPE ink SYSTEM "ink.dtd"><ink>{"<g>" * 998}<trace>1 2</trace>{"</g>" * 998}</ink>'
    assert read_strokes(write_file("a.inkml", text))[0][0].points.tolist() == [[1, 2, 0]]


@pytest.mark.parametrize(
    ("name", "read", "text"),
    [
        ("a.xml", read_xml, f'<a xmlns="{"n" * 50_000}">{"".join(f"<b{n}/>" for n in range(1000))}</a>'),
        ("a.yaml", lambda path: read_yolo_config(path).classes, f"names: [&a {'é' * 10_000}{', *a' * 3000}]"),
        ("a.arpa", lambda path: gtn.read_arpa(path, "ab", unit="word"), ARPA.format(0).replace(" b", " " + "b" * 9000)),
    ],
    ids=["namespace", "alias", "word"],
)
def test_long_strings_are_not_duplicated_in_memory(write_file, name, read, text):
    tracemalloc.start()
    try:
        read(write_file(name, text))
        assert tracemalloc.get_traced_memory()[1] < 15e6
    finally:
        tracemalloc.stop()


def test_language_model_limits_are_enforced(write_file, monkeypatch):
    with pytest.raises(gtn.GraphError, match="order of a model: over the limit of 100"):
        parse_arpa(write_file("a.arpa", "\\data\\\n" + "".join(f"ngram {order}=0\n" for order in range(1, 102))))
    monkeypatch.setattr("grcnn.gtn.grammars.ngrams.MAX_SPELLED_LETTERS", 2)
    with pytest.raises(gtn.GraphError, match="letters in a word model"):
        gtn.read_arpa(write_file("a.arpa", ARPA.format(0)), "ab", unit="word")


def test_graph_node_limit_names_the_line(write_file, monkeypatch):
    monkeypatch.setattr("grcnn.gtn.openfst.MAX_NODES", 3)
    with pytest.raises(gtn.GraphError, match="line 3: nodes in a graph: over the limit of 3"):
        gtn.read_openfst(write_file("a.txt", "0 1 1 1\n1 2 1 1\n2 3 1 1\nwrong\n"))


def test_yaml_runs_and_writes_nothing(write_file, tmp_path):
    marker = tmp_path / "marker"
    write_file("a.txt", "0 0.5 0.5 0.5 0.5")
    write_file("data.yaml", f"names: [../x]\ndownload: touch {marker}\nnc: !!python/object/apply:os.mkdir [{marker}]\n")
    before = set(tmp_path.iterdir())
    assert read_box_source(tmp_path)["all"].images[0].objects[0].label == "../x"
    assert set(tmp_path.iterdir()) == before


@pytest.mark.parametrize("area", [-1, 0, "nan", "inf"])
def test_invalid_coco_area_is_ignored(write_file, area):
    box = {"image_id": 1, "category_id": 1, "bbox": [1, 2, 3, 4], "area": area}
    coco = {"images": [{"id": 1, "file_name": "a.png"}], "categories": [{"id": 1, "name": "a"}], "annotations": [box]}
    assert read_box_source(write_file("a.json", json.dumps(coco)))["all"].images[0].objects[0].area is None


def test_huge_backoff_weight_means_impossible(write_file):
    assert parse_arpa(write_file("a.arpa", ARPA.format("-1e308"))) == parse_arpa(
        write_file("b.arpa", ARPA.format("-99"))
    )


def test_arpa_vocabulary_can_be_read_alone(write_file):
    assert list(parse_arpa(write_file("a.arpa", ARPA.format(0)), max_order=1)[0]) == [("a",), ("b",)]


@pytest.mark.parametrize(("part", "times", "message"), [("a", 100_001, "limit of 100,000"), ("[[:digit:]]", 1, "no ")])
def test_pattern_limits_are_checked_before_parsing(part, times, message):
    with pytest.raises(gtn.GraphError, match=message):
        gtn.pattern(part * times, "adigt]0")


def test_out_of_range_mean_is_clipped_or_rejected():
    fields = {"size": (8, 8), "std": (1, 1, 1)}
    assert msgspec.convert(fields | {"mean": (-2, 0.2, 125)}, Preprocessing).fill_color == (0, 51, 255)
    with pytest.raises(msgspec.ValidationError, match="mean"):
        msgspec.convert(fields | {"mean": (0, 0, 1e30)}, Preprocessing)
