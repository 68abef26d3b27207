"""Stroke files, and the AMAP that is rendered from them."""

import json

import numpy as np
import pytest
from support.handwriting_data import format_inkml, format_unipen, make_strokes

from grcnn import InputError
from grcnn.datasets.text_layouts import read_text_source
from grcnn.io.inputs import iter_inputs
from grcnn.io.strokes.files import read_strokes
from grcnn.io.strokes.types import Strokes
from grcnn.transforms.amap import normalize_strokes
from grcnn.transforms.preprocessing import Preprocessing

PEN = Preprocessing(size=(32, 32), fit="pen", mean=(0.0,) * 5, std=(1.0,) * 5)
STROKES = [[[1, 2], [3, 5], [4, 9]], [[7, 7]]]
POINTS = [[1, 2, 0], [3, 5, 1], [4, 9, 1], [7, 7, 0]]
PLAIN = '<traceFormat><channel name="X"/><channel name="Y"/></traceFormat>'
FLIPPED = '<ink><traceFormat><channel name="T"/><channel name="Y" orientation="-ve"/><channel name="X"/></traceFormat>'


def write_and_read(tmp_path, name, text):
    (tmp_path / name).write_bytes(text.encode())
    return read_strokes(tmp_path / name)


def compute_amap(strokes):
    return PEN.prepare_input(Strokes.from_arrays(strokes, "")).astype(float)


def compute_cosine_similarity(a, b):
    return (a * b).sum() / np.linalg.norm(a) / np.linalg.norm(b)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.inkml", format_inkml(STROKES)),
        (
            "a.InkML",
            "<ink><trace>1 2,'2'3,\"-1\"1</trace><trace type='penUp'>0 0</trace><trace>#7 7.0e0,</trace></ink>",
        ),
        ("a.inkml", f"{FLIPPED}<traceGroup><trace>0 -2 1,1 -5 3,2-9 4</trace></traceGroup><trace>3 -7 7</trace></ink>"),
        ("a.unipen", format_unipen(STROKES)),
        (
            "a.dat",
            "\ufeff.COORD T X Y\r\n.PEN_DOWN\r\n0 1 -2\r\n1 3 -5\r\n\r\n2 4 -9\r\n.PEN_UP\r\n3 0 0\r\n.PEN_DOWN 4 7 -7",
        ),
        ("a.unp", ".COORD X Y\n.PEN_DOWN 1 -2 3 -5\n4 -9\n.PEN_DOWN 7 -7"),
        ("a.inkml", f"<ink><canvas>{FLIPPED[5:]}</canvas>{PLAIN}<trace>1 2,3 5,4 9</trace><trace>7 7</trace></ink>"),
        ("a.inkml", '<i:ink xmlns:i="urn:i"><i:trace>1 2,3 5,4 9</i:trace><i:trace>7 7</i:trace></i:ink>'),
        ("a.json", json.dumps(STROKES)),
        ("a.json", "\ufeff" + json.dumps({"strokes": [[], *([[x, y, 99] for x, y in stroke] for stroke in STROKES)]})),
        ("a.json", json.dumps([{"points": [{"x": x, "y": y, "time": 0} for x, y in stroke]} for stroke in STROKES])),
        ("a.json", json.dumps({"strokes": [{"x": [1, 3, 4], "y": [2, 5, 9]}, {"x": [7], "y": [7]}]})),
    ],
)
def test_every_format_gives_the_same_points(tmp_path, name, text):
    ((strokes, _),) = write_and_read(tmp_path, name, text)
    assert strokes.points.tolist() == POINTS


def test_transposed_coordinates_are_detected():
    xs, ys = list(range(7)), list(range(10, 17))
    assert Strokes.from_python([[xs, ys]], "").points[:, :2].T.tolist() == [xs, ys]


def test_quick_draw_strokes_are_always_transposed():
    assert Strokes.from_python({"drawing": [[[1, 3, 4], [2, 5, 9]], [[7], [7]]]}, "").points.tolist() == POINTS


def test_stray_dot_does_not_change_the_scale():
    assert np.array_equal(compute_amap([*make_strokes("1.7"), [(5, 25)]]), compute_amap(make_strokes("1.7")))


def test_unipen_segments_select_strokes_by_index(tmp_path):
    head = '.HIERARCHY WORD CHARACTER\n.SEGMENT CHARACTER 0 OK "x"\n'
    head += '.SEGMENT WORD 0:1-1 OK "a \\"b"\n.SEGMENT WORD 1 ? "007"\n'
    segments = [
        (strokes.points[:, 0].tolist(), label)
        for strokes, label in write_and_read(tmp_path, "a.dat", head + format_unipen(STROKES))
    ]
    assert segments == [([3, 4, 7], 'a "b'), ([7], "007")]


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.inkml", "", "XML"),
        ("a.inkml", "<svg/>", "not InkML"),
        ("a.inkml", "<ink><trace>1 2, 3</trace></ink>", "without its X and Y"),
        ("a.inkml", "<ink><trace>1 2, 3 n/a 4</trace></ink>", "without its X and Y"),
        ("a.inkml", f"{FLIPPED}{PLAIN}<trace>1 2 3</trace></ink>", "traceFormats differ"),
        ("a.dat", "hello", "not UNIPEN"),
        ("a.dat", '.INCLUDE b.dat\n.SEGMENT WORD 0 ? "a"', "INCLUDE is not followed"),
        ("a.dat", ".PEN_DOWN\n1 2\n3\n", "rows of X Y"),
        ("a.dat", '.SEGMENT WORD 0-999999999 ? "a"\n.PEN_DOWN\n1 2\n', "no strokes"),
        ("a.json", "[[[1, 2]", "not valid JSON"),
        ("a.json", '{"name": 1}', "not pen strokes"),
        ("a.json", '[[[1, "x"]]]', "not a list of points"),
        ("a.json", '{"drawing": [[[1, 2, [3]], [4, 5, 6]]]}', "not a list of points"),
        ("a.json", "[[[1, null]]]", "finite"),
    ],
)
def test_invalid_file_is_reported_with_its_cause(tmp_path, name, text, cause):
    with pytest.raises(InputError, match=f"{name}.*{cause}"):
        write_and_read(tmp_path, name, text)


@pytest.mark.parametrize("invalid", [None, {"text": "b"}, {"text": "b", "strokes": [[[1, "x"]]]}])
def test_invalid_json_item_does_not_affect_the_others(tmp_path, invalid):
    (file := tmp_path / "a.json").write_text(json.dumps([invalid, {"text": "a", "strokes": STROKES}]))
    first, second = iter_inputs(file, pen=True)
    assert second.points.tolist() == POINTS
    for use in (lambda: PEN.prepare_input(first), lambda: read_text_source(file, pen=True)):
        with pytest.raises(InputError, match=r"a\.json#1: .*stroke"):
            use()


@pytest.mark.parametrize("invalid", [None, "x", [], [[[1, "x"]]]])
def test_invalid_bare_json_item_does_not_affect_the_others(tmp_path, invalid):
    assert write_and_read(tmp_path, "a.json", json.dumps([invalid, STROKES]))[1][0].points.tolist() == POINTS


def test_only_unipen_labels_must_be_utf8(tmp_path):
    text = '.COMMENT by José\n.SEGMENT LINE 0-1 ? "a\\ b\n{}"\n' + format_unipen(STROKES)
    (file := tmp_path / "a.unp").write_text(text.format("c"), "latin-1")
    assert [(strokes.points.tolist(), label) for strokes, label in read_strokes(file)] == [(POINTS, "a b c")]
    file.write_text(text.format("é"), "latin-1")
    with pytest.raises(InputError, match="save the file as UTF-8"):
        read_strokes(file)


def test_float_is_not_a_label(tmp_path):
    text = '[{"label": 7, "strokes": [[[1, 2]]]}, {"label": 1.50, "strokes": [[[1, 2]]]}]'
    assert [label for _, label in write_and_read(tmp_path, "a.json", text)] == ["7", None]


def test_single_input_is_distinguished_from_a_list():
    stroke = np.array(STROKES[0])
    counts = [len(list(iter_inputs(inputs, pen=True))) for inputs in (stroke, STROKES, [stroke] * 3, [STROKES] * 3, [])]
    assert counts == [1, 1, 1, 3, 0]


def test_labels_come_from_the_files_or_from_a_list(tmp_path):
    (tmp_path / "a.inkml").write_text(format_inkml(STROKES, "$4, 2$"))
    assert read_text_source(tmp_path, pen=True)["all"].labels == ["4,2"]
    (tmp_path / "b c.json").write_text(json.dumps(STROKES))
    (tmp_path / "gt.txt").write_text("file,text\na.inkml,007\nb c.json,NA\n")
    assert read_text_source(tmp_path)["all"].labels == ["007", "NA"]
    (tmp_path / "a.inkml").write_text("<ink>")
    corrupt, intact = read_text_source(tmp_path)["all"].images
    assert intact.points.tolist() == POINTS
    with pytest.raises(InputError, match=r"a\.inkml: not well-formed"):
        PEN.prepare_input(corrupt)


@pytest.mark.parametrize(("end", "channel"), [((9, 0), 0), ((9, 9), 1), ((0, 9), 2), ((-9, 9), 3)])
def test_each_orientation_has_its_channel(end, channel):
    totals = compute_amap([[(0, 0), end]]).sum((0, 1))
    assert totals[channel] > 0.85 * totals.sum()


def test_curvature_peaks_at_the_corner():
    curvature = compute_amap([[(0, 0), (5, 10), (10, 0)]])[..., 4]
    assert (
        np.abs(np.subtract(np.unravel_index(curvature.argmax(), curvature.shape), (28, curvature.shape[1] / 2))).max()
        <= 2
    )


def test_amap_is_invariant_to_scale_sampling_and_stroke_order():
    strokes = make_strokes("42.7")
    denser = [
        np.column_stack([np.interp(np.arange(0, len(s) - 0.99, 0.125), range(len(s)), axis) for axis in s.T])
        for s in strokes
    ]
    for other in (
        [s * 1e4 - 3e5 for s in strokes],
        [s / 1e3 for s in strokes],
        denser,
        [s[::-1] for s in strokes[::-1]],
    ):
        assert compute_cosine_similarity(compute_amap(strokes), compute_amap(other)) > 0.98


@pytest.mark.parametrize(("skew", "curvature"), [(0.2, 0), (-0.1, 0), (0.03, 0.0012)])
def test_skewed_or_curved_line_is_straightened(skew, curvature):
    strokes = [
        s + np.outer(skew * s[:, 0] + curvature * (s[:, 0] - 40) ** 2, (0, 1)) for s in make_strokes("007007007")
    ]
    straightened = Strokes(normalize_strokes(Strokes.from_arrays(strokes, "").points, 32), "")
    assert np.ptp([stroke[:, 1].max() for stroke in straightened.iter_strokes()]) < 1.5


@pytest.mark.parametrize("strokes", [[[(5, 5)]], [[(5, 5), (5, 5)]], [[(0, 0)], [(9, 0)]]])
def test_dots_are_rendered(strokes):
    assert compute_amap(strokes).max() > 100
    assert Strokes.from_arrays(strokes, "").decode().getextrema() == (0, 255)


ROTATION = (
    '<canvasTransform xml:id="t"><mapping type="affine"><affine>0 -1 10, 2 0 0,</affine></mapping></canvasTransform>'
)


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("<definitions><trace>9 9</trace></definitions><trace>1 2</trace>", [[1, 2]]),
        ('<definitions><trace xml:id="a">1 2</trace></definitions><traceView traceDataRef="#a"/>', [[1, 2]]),
        ('<trace id="0">1 2</trace><traceGroup><traceView traceDataRef="0"/></traceGroup>', [[1, 2]]),
        (f"<trace>1 2</trace><context>{ROTATION}</context><context/><trace>1 2</trace>", [[1, 2], [8, 2]]),
        (
            f'<definitions>{ROTATION}<context xml:id="c" canvasTransformRef="#t"/></definitions>'
            '<traceGroup contextRef="#c"><trace>1 2</trace></traceGroup><trace>1 2</trace>',
            [[8, 2], [1, 2]],
        ),
    ],
    ids=["unused definition", "viewed definition", "view of a drawn trace", "streamed context", "referenced context"],
)
def test_inkml_definitions_and_canvas_transforms(body, expected, tmp_path):
    ((strokes, _),) = write_and_read(tmp_path, "a.inkml", f"<ink>{body}</ink>")
    assert strokes.points[:, :2].tolist() == expected


def test_unsupported_canvas_transform_is_rejected(tmp_path):
    context = f"<context>{ROTATION.replace('affine', 'mathml')}</context>"
    with pytest.raises(InputError, match="not a plain affine mapping"):
        write_and_read(tmp_path, "a.inkml", f"<ink>{context}<trace>1 2</trace></ink>")


@pytest.mark.parametrize("text", ["<ink><trace>1 2,3 5,4 9</trace><trace>7 7</trace></ink>", json.dumps(STROKES)])
def test_stroke_files_may_be_passed_as_bytes(text):
    (strokes,) = iter_inputs(text.encode("utf-8-sig"), pen=True)
    assert strokes.points.tolist() == POINTS


@pytest.mark.parametrize("header", [b"\xff\xd8\xff\xe0\0\x10JFIF\0", b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"])
def test_image_bytes_are_reported_as_not_strokes(header):
    (item,) = iter_inputs(header, pen=True)
    assert "this model takes pen strokes" in str(item.error)
