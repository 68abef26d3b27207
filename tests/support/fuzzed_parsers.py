"""What the fuzzer starts from for each parser, and how the product goes on to use what was parsed."""

# ruff: noqa: SIM905, RUF001

import gzip
import io
import json
import struct
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from grcnn import gtn
from grcnn.datasets.box_layouts import read_box_source
from grcnn.datasets.class_layouts import read_class_layout, read_list_splits
from grcnn.datasets.splits import make_splits
from grcnn.datasets.text_layouts import read_text_source
from grcnn.detect.ground_truth import load_ground_truths
from grcnn.gtn.grammars.arpa import parse_arpa
from grcnn.io.strokes.files import read_strokes
from grcnn.read.decoding import grammar_files, grammars
from grcnn.read.decoding.lattices import FrameLattice
from grcnn.read.forms.field_extraction import extract_fields
from grcnn.read.forms.schema import read_form
from grcnn.transforms.preprocessing import Preprocessing
from grcnn.utils.text import normalize_label

_PAGE = Image.new("L", (80, 60), 255)
_PAGE.paste(0, (20, 15, 24, 35))
_PAGE.save(_encoded := io.BytesIO(), "png")
IMAGE_BYTES, IMAGE_NAMES = _encoded.getvalue(), ("images/a.png", "images/b c.png", "images/1_Café_0.png")
_SYMBOLS = gtn.Symbols("abcAB019 .,-éß", first=1)
_FRAMES = np.random.default_rng(0).uniform(0, 4, (6, len(_SYMBOLS) + 1))
_GRAY = Preprocessing(size=(16, 16), mean=(0.5,), std=(0.5,))
_PEN = Preprocessing(size=(32, 32), mean=(0.5,) * 5, std=(0.5,) * 5, fit="pen")


class Parser(NamedTuple):
    parse: Callable[[Path], Any]  # given a sample's first file
    use: Callable[[Any], None]  # given what was parsed
    words: list[str]
    samples: list[dict[str, str | bytes]]


def _parse_list(file: Path):
    is_of_texts = file.stem in ("gt", "annotation_train")
    if len(list(file.parent.glob("*.*"))) > 1:
        return read_text_source(file.parent, pen=True) if is_of_texts else read_class_layout(file.parent)
    return read_list_splits(file, "all", texts=is_of_texts)


def _use_images(splits) -> None:
    division = make_splits({"set": splits}, None, 0)
    division.compute_digest()
    for source in division.splits["train"].images[:3]:
        _GRAY.prepare_input(source)


def _parse_boxes(file: Path):
    return read_box_source(next(directory for directory in file.parents if (directory / "images").is_dir()))


def _use_boxes(splits) -> None:
    for split, samples in splits.items():
        for annotation in load_ground_truths(samples, split):
            assert np.isfinite(annotation.areas).all() and (annotation.areas >= 0).all()
            assert np.isfinite(annotation.boxes.astype(np.float32)).all() and all(annotation.labels)


def _use_strokes(samples) -> None:
    for strokes, label in samples[:3]:
        assert np.isfinite(_PEN.transform_input(strokes).box).all()
        strokes.decode()
        normalize_label(label or "").encode()


def _decode_with(grammar) -> None:
    for samples in FrameLattice(_FRAMES, _SYMBOLS).normalize(grammar).decode_constrained(grammar, 2):
        assert 0 <= samples.confidence <= 1 and 0 <= samples.probability <= 1


def _build_grammar(words=None, pattern=None, model=None, amounts=None):
    return grammars.build_grammar(_SYMBOLS, words, pattern, model, amounts)


def _parse_lexicons(file: Path):
    return [grammar_files.read_lexicon(file, _SYMBOLS)] if file.stem == "words" else grammar_files.read_lexicons(file)


def _use_lexicons(lexicons) -> None:
    for words in lexicons[:3]:
        _decode_with(_build_grammar(words))


def _parse_openfst(file: Path):
    table = file.with_name("symbols.txt")
    symbols = gtn.read_symbols(table) if table.exists() else None
    form = {"acceptor": file.stem == "acceptor", "input_symbols": symbols, "output_symbols": symbols}
    return gtn.read_openfst(file, **form), file, form


def _use_openfst(parsed) -> None:
    graph, file, form = parsed
    gtn.write_openfst(graph, file, acceptor=form["acceptor"], names=form["input_symbols"] is not None)
    assert gtn.read_openfst(file, **form).num_arcs == graph.num_arcs
    for use in (gtn.forward, gtn.viterbi, gtn.to_dot, gtn.remove_epsilons, lambda it: gtn.nbest(it, 2)):
        with suppress(gtn.GraphError):  # a cycle may leave one without an answer
            use(graph)


def _use_form(form) -> None:
    for field in form.fields[:3]:
        words = field.lexicon and grammar_files.read_lexicon(field.lexicon, _SYMBOLS)
        amounts = grammars.create_amount_format(field.amounts, 2 if field.decimals is None else field.decimals)
        _build_grammar(words or None, field.pattern, None, amounts)
    for cutting, _ in zip(extract_fields(_PAGE, form, "page"), range(3), strict=False):
        assert np.isfinite(cutting.box).all()


def _encode_idx(*shape: int) -> bytes:
    return struct.pack(f">2xBB{len(shape)}I", 8, len(shape), *shape) + bytes(range(np.prod(shape)))


_COCO = {
    "images": [
        {"id": 0, "file_name": "a.png", "width": 80, "height": 60},
        {"id": "b", "file_name": "C:\\x\\images\\b c.png"},
    ],
    "categories": [{"id": 0, "name": "cat"}, {"id": 90, "name": 7}],
    "annotations": [
        {"id": 0, "image_id": 0, "category_id": 90, "bbox": [1, 2.5, 30, 20], "area": 400.5, "iscrowd": 0},
        {"image_id": "b", "category_id": 0, "bbox": [-5, 2, 100, 20], "segmentation": [[1, 2, 3, 4]]},
    ],
}
_VOC = """<?xml version="1.0" encoding="utf-8"?>
<annotation>
<filename>a.png</filename>
<size><width>80</width><height>60</height></size>
<object><name>cat</name><difficult>0</difficult>
<bndbox><xmin>1</xmin><ymin>2</ymin><xmax>30.5</xmax><ymax>40</ymax></bndbox>
</object>
<object><name>Café</name><bndbox><xmin>9</xmin><ymin>9</ymin><xmax>90</xmax><ymax>20</ymax></bndbox></object>
</annotation>
"""
_INKML = """<ink xmlns="http://www.w3.org/2003/InkML">
<traceFormat><channel name="T"/><channel name="X"/><channel name="Y" orientation="-ve"/></traceFormat>
<annotation type="truth">$1 + a$</annotation>
<trace>0 10 0, 1 9 14.5, 2 8 28</trace>
<traceGroup><trace type="penDown">3 25 7, 4 '3'-4, 5 "1"2, 6 * *, 7 !#1F !9</trace></traceGroup>
</ink>
"""
_UNIPEN = """.VERSION 1.0
.COORD X Y T
.HIERARCHY WORD CHARACTER
.START_SET one
.SEGMENT WORD 0-2 OK "a\\"b"
.SEGMENT WORD 0:1-2:0,2 ? "c"
.SEGMENT CHARACTER 0 OK "a"
.PEN_DOWN
10 20 0
12 35 1
.PEN_UP
14 30 2
.PEN_DOWN
20 20 3
25.5 40 4
"""
_ARPA = """\\data\\
ngram 1=6
ngram 2=3
ngram 3=1

\\1-grams:
-99\t<s>\t-0.3
-0.8\t</s>
-0.5\t{0}\t-0.2
-0.7\t{1}\t0.1
-0.9\t{2}
-2\t<unk>

\\2-grams:
-0.2\t<s> {0}\t-0.1
-0.4\t{0} {1}
-0.3\t{1} </s>

\\3-grams:
-0.1\t<s> {0} {1}

\\end\\
"""
_FORM = """size = [160, 120]
day = [10, 10, 90, 80]
[code]
box = [20.5, 20, 150, 60]
pattern = '[ab]\\d{2}'
[sum]
box = [0, 60, 160, 120]
amounts = "point"
decimals = 2
"""
_LIST_WORDS = [*'\t,; "\n#', *'label split train val test .png images/a.png .json sep=; 0 1 NA \\" lexicon'.split()]
_XML_WORDS = [
    *("<!DOCTYPE a [<!ENTITY e 'a'>]>", "&e;", "<![CDATA[1]]>", "<!-- a -->", "<a/>", ' xmlns="a"', "a:"),
    *("utf-16", "latin-1", "shift_jis", "idna", "hex", "unicode_escape"),
]
_JSON_WORDS = [*"[]{}:,", "null", "true", '"x"', '"points"', '"strokes"', '"drawing"', '"text"', '"images"', "[1, 2]"]

PARSERS = {
    "labels": Parser(
        _parse_list,
        _use_images,
        _LIST_WORDS,
        [
            {"labels.csv": 'Pets\nfile,label,split\nimages/a.png,"1,50",train\n"images/b c.png",cat,val\n'},
            {"labels.csv": "\ufeff;label;file\r\n0;007;images\\a.png\r\n\r\n1;NA;images/1_Café_0.png\r\n"},
            {"train.txt": "images/a.png new york\nimages/b c.png 2\n", "val.tsv": 'images/1_Café_0.png\t"\n'},
            {"gt.txt": "images/a.png\tHello, you\nimages/b c.png\t\nimages/1_Café_0.png\tسلام\n"},
            {"gt.txt": 'images/a.png, "a\\"b"\nimages/b c.png, "say "hi""\nimages/1_Café_0.png, "1,50"\n'},
            {"annotation_train.txt": "./images/1_Café_0.png 0\n./images/a.png 1\n", "lexicon.txt": "café\nb\n"},
            {"gt.txt": "one.json 12\n", "one.json": "[[[1, 2], [3, 9]]]"},
        ],
    ),
    "idx": Parser(
        lambda file: read_class_layout(file.parent),
        _use_images,
        ["\0\0\0\0", "\0\0\0\1", "\0\1\0\0", "\x7f\x7f\x7f\x7f"],
        [
            {"train-images-idx3-ubyte": _encode_idx(6, 2, 3), "train-labels-idx1-ubyte": _encode_idx(6)},
            {"images.idx3-ubyte": _encode_idx(1, 1, 1), "labels.idx1-ubyte": _encode_idx(1)},
            {"images-idx3-ubyte.gz": gzip.compress(_encode_idx(2, 4, 4), mtime=0), "labels-idx1-ubyte": _encode_idx(2)},
        ],
    ),
    "coco": Parser(_parse_boxes, _use_boxes, _JSON_WORDS, [{"train.json": json.dumps(_COCO, indent=0)}]),
    "voc": Parser(
        _parse_boxes,
        _use_boxes,
        [*_XML_WORDS, "<object/>", "<part><name>a</name></part>", "true", "a.png"],
        [{"Annotations/a.xml": _VOC}, {"Annotations/other.xml": _VOC, "ImageSets/Main/train.txt": "other\n"}],
    ),
    "yolo": Parser(
        _parse_boxes,
        _use_boxes,
        [*"&a *a !!str !!python/name:os.sep <<: --- ? - | images train.txt kpt_shape:".split(), " 0.5", "\n  ", ": "],
        [
            {"labels/a.txt": "0 0.5 0.5 0.2 0.3\n1.0 0.1 0.2 0.9 0.2 0.5 0.8\n", "classes.txt": "cat\nno\n"},
            {
                "data.yaml": "path: ../pets\ntrain: images\nnames:\n  0: cat\n  3: no\n",
                "labels/a.txt": "3 .5 .5 1 1 .9",
            },
            {
                "data.yaml": "train: [train.txt]\nval: gone\nnames: ['007', b]\nkpt_shape: [1, 2]\n",
                "train.txt": "./images/a.png\nimages/b c.png\n",
                "images/b c.txt": "1 0.5 0.5 0.2 0.3 0.1 0.1\n",
            },
        ],
    ),
    "inkml": Parser(
        read_strokes,
        _use_strokes,
        [
            *_XML_WORDS,
            *"!'\"*?,#TF-",
            "<trace/>",
            "<trace>1 2</trace>",
            '<channel name="X"/>',
            "<traceFormat><channel/></traceFormat>",
            "canvas",
        ],
        [{"a.inkml": _INKML}, {"a.inkml": "<ink><trace>1 2, 3 4</trace><trace>5 6</trace></ink>"}],
    ),
    "unipen": Parser(
        read_strokes,
        _use_strokes,
        [
            *'-:,?"',
            *(f"\n.{word} " for word in "PEN_DOWN PEN_UP SEGMENT START_SET COORD HIERARCHY INCLUDE".split()),
            "PAGE",
        ],
        [{"a.unp": _UNIPEN}, {"a.tra": '.SEGMENT DIGIT ? ? "1"\n.PEN_DOWN\n1 2\n3 9\n.PEN_UP\n' * 2}],
    ),
    "strokes": Parser(
        read_strokes,
        _use_strokes,
        _JSON_WORDS,
        [
            {"a.json": json.dumps(content)}
            for content in (
                [[[1, 2], [3, 9.5], [4, 0]], [[7, 7]]],
                [{"text": "a", "strokes": [[{"x": 1, "y": 2}, {"x": 3, "y": 9}]]}, {"label": 7, "strokes": [[[1, 2]]]}],
                {"word": "cat", "drawing": [[[1, 2, 3], [4, 9, 6], [0, 1, 2]]]},
                [{"points": [{"x": 1, "y": 2, "time": 0}]}, {"x": [1, 2], "y": [3, 8]}],
            )
        ],
    ),
    "arpa": Parser(
        lambda file: parse_arpa(file) and file,
        lambda file: _decode_with(_build_grammar(model=grammar_files.read_language_model(file, _SYMBOLS, 0.5))),
        [*"<s> </s> <unk> <UNK> <space> <sp> | a b A ab \\end\\ \\2-grams: \\data\\".split(), "\t-0.5"],
        [{"model.arpa": _ARPA.format(*tokens)} for tokens in (("a", "b", "<sp>"), ("ab", "abc", "A0"))],
    ),
    "patterns": Parser(
        lambda file: _build_grammar(pattern=file.read_bytes().decode(errors="surrogateescape")),
        _decode_with,
        [
            *r"( ) [ ] [^ | * + ? . ^ $ - \b \B \d \W \Z \1 \x41 \N{DASH} {0} {2,} {,9} {300} [[:alpha:]]".split(),
            *"(?: (?i) (?a) (?L) (?u) (?x) (?t) (?-i: (?= (?<! (?> (?P<n> (?P=n) (?(1) (?# () (|) a* .*".split(),
        ],
        [{"pattern": text} for text in (r"[A-C]{1,2}\d{3}(-\d)?", r"(?i)^(ab|c+)*\b é?$", r"(.*a.{2}|[^\W\d]+?)\.0")],
    ),
    "openfst": Parser(
        _parse_openfst,
        _use_openfst,
        [*"<eps> <space> a b 0 1 2".split(), " 1", "\t-3", "\n0 0 0 0\n", "\n1\n", "\n1 0 a\n"],
        [
            {"graph.txt": "0 1 1 2 0.5\n1 1 2 0 1.5\n1 2 0 0\n0 2 3 3 Infinity\n2 0.25\n"},
            {"acceptor.txt": "0\t1\ta\t1\n1\t2\t<space>\n0\t2\t<eps>\n2\n", "symbols.txt": "<eps> 0\na 1\n<space> 7\n"},
        ],
    ),
    "lexicons": Parser(
        _parse_lexicons,
        _use_lexicons,
        [*'\t,; "\n', "sep=;", "\t1", "ab", "SS"],
        [
            {"words.txt": "ab\nCab\né 0\n1,90\n"},
            {"words.txt": "ab\t3\nabc\t0.5\nab\t1\nß\t20\n"},
            {"each.txt": 'ab,"1,9",c\nA, B\n'},
            {"each.txt": "ab c\nA B\n"},
        ],
    ),
    "forms": Parser(
        read_form,
        _use_form,
        [*_JSON_WORDS, *"fields size box name = ''' 1979-05-27 a.b".split(), "\n[[fields]]\n", "\nlexicon = ['a']\n"],
        [
            {"form.toml": _FORM},
            {"form.toml": '[[fields]]\nname = "a"\nbox = [5, 5, 70, 45]\nlexicon = "words.txt"\n', "words.txt": "ab\n"},
            {"form.json": '[{"name": "a", "box": [5, 5, 70, 45], "lexicon": ["ab"], "decimals": 1}]'},
        ],
    ),
}
