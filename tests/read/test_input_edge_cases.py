"""Unusual inputs to the shipped recognizers."""

import json
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial

import numpy as np
import pillow_heif
import pytest
from PIL import ExifTags, Image, ImageOps
from support.handwriting_data import format_inkml, format_unipen, make_strokes, render_handwriting, render_typed_text

import grcnn
from grcnn import gtn
from grcnn.read.decoding.grammar_files import read_lexicons
from grcnn.read.decoding.graph_search import GraphDecoder
from grcnn.read.forms.region_proposals import propose_regions
from grcnn.read.framing import find_content_box

SHIPPED = pytest.mark.parametrize(
    ("model", "render", "text"), [("words", render_typed_text, "Harbour"), ("amounts", render_handwriting, "742.50")]
)


def parse_results(process):
    return [json.loads(line) for line in process.stdout.splitlines()]


@pytest.fixture(scope="module", params=["checkpoint", "exported"])
def get_model(request, tmp_path_factory):
    directory = tmp_path_factory.mktemp("exported")
    return cache(lambda name: name if request.param == "checkpoint" else grcnn.export(name, directory / f"{name}.onnx"))


@SHIPPED
def test_every_image_format_gives_the_same_text(model, render, text, get_model, command, tmp_path):
    gray, exif = render(text), Image.Exif()
    ink = gray.point(lambda value: 255 * (value < 128))
    exif[ExifTags.Base.Orientation] = 6
    gray.rotate(90, expand=True).save(tmp_path / "turned é.JPG", exif=exif)
    gray.save(tmp_path / "pages.tif", save_all=True, append_images=[gray])
    gray.save(tmp_path / "pages.pdf", resolution=150)
    pillow_heif.from_pillow(gray).save(tmp_path / "phone.heic")
    for name, image in {
        "deep.png": Image.fromarray(np.asarray(gray).astype(np.uint16) * 257),
        "cmyk.jpg": gray.convert("CMYK"),
        "bits.bmp": ImageOps.invert(ink).convert("1"),
        "palette.gif": gray,
        "black.png": Image.merge("LA", [Image.new("L", gray.size, 0), ink]),
        "white.png": Image.merge("LA", [Image.new("L", gray.size, 255), ink]),
        "small.webp": gray,
        "z wide.png": Image.new("L", (600, 1)),
    }.items():
        image.save(tmp_path / name)
    (tmp_path / "z empty.png").touch()
    (tmp_path / "z truncated.png").write_bytes((tmp_path / "deep.png").read_bytes()[:200])
    (tmp_path / "z vast.ppm").write_bytes(b"P5 20000 20000 255 ")
    process = command("predict", get_model(model), tmp_path, "--json")
    results = parse_results(process)
    assert (process.returncode, [result.get("text") for result in results]) == (1, [text] * 12 + [None] * 4)
    assert ["limit" in result["error"] for result in results[-4:]] == [False, False, True, True]


@SHIPPED
def test_result_is_independent_of_input_type_and_batch(model, render, text, get_model, tmp_path):
    predictor, image = grcnn.load(get_model(model)), render(text)
    image.save(tmp_path / "a.png")
    (alone,), array = predictor(image), np.asarray(image)
    *others, _ = predictor([tmp_path, tmp_path / "a.png", array, np.dstack([array] * 3), array / 255, render(text * 9)])
    assert [(one.text, one.confidence) for one in others] == [(text, pytest.approx(alone.confidence, abs=1e-3))] * 5
    with pytest.raises(grcnn.InputError, match="ambiguous"):
        predictor(array * 1.0)


@SHIPPED
@pytest.mark.parametrize(("size", "left", "top"), [((300, 300), 40, 130), ((3000, 60), 2700, 0)])
def test_wide_margins_do_not_change_the_text(model, render, text, size, left, top):
    image = render(text)
    page = Image.new("L", size, image.getpixel((0, 0)))
    page.paste(image, (left, top))
    tight, loose = grcnn.load(model)([image, page])
    assert (loose.text, loose.confidence > 0.9) == (text, True)
    assert loose.characters[3].left == pytest.approx(left + tight.characters[3].left, abs=10)


def test_content_box_includes_faint_text_and_ignores_dust():
    page = Image.new("L", (900, 200), 240)
    page.paste(20, (500, 90, 503, 93))
    assert find_content_box(page) is None
    page.paste(20, (500, 90, 520, 120))
    page.paste(200, (600, 90, 604, 120))
    assert find_content_box(page) == pytest.approx((493, 83, 611, 127), abs=1)


def test_stroke_formats_give_the_same_text(get_model, command, tmp_path):
    strokes = make_strokes("29.46")
    (tmp_path / "a.inkml").write_text(format_inkml([stroke / 50 for stroke in strokes]))
    (tmp_path / "b.unipen").write_text(format_unipen([(stroke * 40).round() for stroke in strokes]))
    (tmp_path / "c.json").write_text(json.dumps([(stroke.repeat(3, 0) + 1e9).tolist() for stroke in strokes]))
    (tmp_path / "dot.json").write_text("[[[3, 3]]]")
    (tmp_path / "empty.inkml").touch()
    process = command("predict", get_model("pen-digits"), tmp_path, "--json")
    assert (process.returncode, [result.get("text") for result in parse_results(process)]) == (
        1,
        ["29.46"] * 3 + [".", None],
    )


@pytest.mark.parametrize("model", ["words", "amounts", "pen-digits"])
def test_grammar_limits_are_reported(model, get_model, command, tmp_path, monkeypatch):
    monkeypatch.setattr("grcnn.gtn.grammars.words.MAX_LETTERS", 5)
    (tmp_path / "a.inkml").write_text(format_inkml(make_strokes("12")))
    (tmp_path / "words.txt").write_text("1234\n5678\n")
    predict = partial(command, "predict", get_model(model), tmp_path / "a.inkml", "--json")
    for flags, status in ((("--pattern", ".{100000}"), 2), (("--lexicon", tmp_path / "words.txt"), 1)):
        process = predict(*flags)
        assert (process.returncode, process.stderr.count("\n"), "over the limit of" in process.stderr) == (
            status,
            1,
            True,
        )
    process = predict("--pattern", "1{400}")
    assert (process.returncode, *map(parse_results(process)[0].get, ("text", "reason"))) == (0, None, "no legal text")


@pytest.mark.parametrize("model", ["words", "amounts"])
def test_noise_of_any_shape_is_rejected(model, get_model, command, tmp_path):
    for width, height in ((1, 1), (2, 1), (1, 3000), (40, 1), (225, 225)):
        noise = np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)
        Image.fromarray(noise).save(tmp_path / f"{width}x{height}.png")
    process = command("predict", get_model(model), tmp_path, "--json", "--min-confidence", 0.9)
    assert [result["rejected"] for result in parse_results(process)] == [True] * 5


@SHIPPED
def test_threaded_results_match_serial_results(model, render, text):
    images, shared = [render(text[:length]) for length in range(1, 7)], grcnn.load(model)
    calls = [partial(shared, image, top=2, **grammar) for grammar in ({}, {"pattern": ".+"}) for image in images]
    with ThreadPoolExecutor(6) as pool:
        threaded_results = list(pool.map(lambda call: call(), calls))
    assert threaded_results == [call() for call in calls]


def test_graph_limit_fails_only_its_line(monkeypatch, command, tmp_path):
    create_searches = GraphDecoder.create_searches

    def create_limited_searches(self, outputs, width):
        gtn.limits.check_limit(outputs.shape[1], 60, "frames")
        return create_searches(self, outputs, width)

    monkeypatch.setattr(GraphDecoder, "create_searches", create_limited_searches)
    for name, text in zip("abc", ("Hill", "Harbour " * 4, "Road"), strict=True):
        render_typed_text(text).save(tmp_path / f"{name}.png")
    first, long, last = parse_results(command("predict", "words", tmp_path, "--json"))
    assert (first["text"], last["text"]) == ("Hill", "Road")
    assert "b.png: frames: over the limit of 60; split the image" in long["error"]


def test_field_grammar_replaces_the_language_model(tmp_path):
    (tmp_path / "words.arpa").write_text("\\data\\\nngram 1=3\n\n\\1-grams:\n-99\t<s>\n-1\t</s>\n-1\thill\n\n\\end\\\n")
    page = Image.new("L", (400, 200), 240)
    page.paste(render_typed_text("2047"), (60, 70))
    fields = {"code": {"box": (40, 66, 240, 126), "pattern": r"\d+"}}
    assert grcnn.load("words")(page, fields=fields, lm=tmp_path / "words.arpa")[0].text == "2047"


def test_single_comma_is_not_the_lexicon_separator(tmp_path):
    (tmp_path / "each.txt").write_text("a b\nc 1,000\nd e\n")
    assert read_lexicons(tmp_path / "each.txt") == [["a", "b"], ["c", "1,000"], ["d", "e"]]


def test_inverted_cheque_has_the_same_proposals():
    page = Image.new("L", (960, 400), 235)
    page.paste(render_handwriting("742.50", 24), (700, 150))
    positive, negative = (propose_regions(np.array(image)).boxes for image in (page, ImageOps.invert(page)))
    assert positive == negative != []
