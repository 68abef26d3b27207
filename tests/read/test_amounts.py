"""The shipped `amounts`, `pen-digits` and `pen-words`, on ink that their generators did not draw."""

import json
from decimal import Decimal

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFilter, ImageFont, ImageOps
from support.handwriting_data import draw_handwriting, format_inkml, make_strokes, render_handwriting, render_typed_text

import grcnn
from grcnn.read.decoding.graph_search import GraphDecoder
from grcnn.read.generator.font_files import get_bundled_font_directory


@pytest.fixture(scope="module")
def recognizer():
    return grcnn.load("amounts")


@pytest.fixture(scope="module")
def pen():
    return grcnn.load("pen-digits")


@pytest.mark.parametrize("render", [render_handwriting, render_typed_text])
def test_separators_determine_the_value(recognizer, render):
    amounts = {"12.50": "12.50", "1250": "1250.00", "1,250": "1250.00", "3.496,07": "3496.07"}
    assert [str(reading.value) for reading in recognizer(list(map(render, amounts)))] == list(amounts.values())


def test_tightly_cropped_heavy_print_is_not_inverted(recognizer):
    heavy = render_typed_text("808.96").filter(ImageFilter.MinFilter(3))
    left, top, right, bottom = ImageOps.invert(heavy).point(lambda gray: gray > 99).getbbox()
    assert recognizer(heavy.crop((left - 2, top - 2, right + 2, bottom + 2)))[0].text == "808.96"


def test_guards_and_signs_are_not_digits(recognizer):
    assert recognizer(render_typed_text("$**1,204.95"))[0].value == Decimal("1204.95")


def render_spans(*spans):
    """Return (text, font size) spans side by side with their tops aligned, in a font that has the currency signs."""
    image, left = Image.new("L", (600, 56), 255), 8
    for text, size in spans:
        font = ImageFont.truetype(get_bundled_font_directory() / "DejaVuSans.ttf", size)
        ImageDraw.Draw(image).text((left, 10), text, 0, font, anchor="lt")
        left += round(font.getlength(text))
    return image.crop((0, 0, left + 8, 56))


@pytest.mark.parametrize(
    ("text", "value"),
    [("640/-", 640), ("1830/=", 1830), ("+47.00", 47), ("₹920", 920), ("¥3400", 3400), ("RM 65.00", 65), ("USD 8", 8)],
)
def test_currencies_and_endings_are_not_digits(recognizer, text, value):
    (reading,) = recognizer(render_spans((text, 40)))
    assert (reading.value, reading.rejected) == (value, False)


def test_raised_digits_are_cents(recognizer):
    assert recognizer(render_spans(("47", 46), ("95", 26)))[0].value == Decimal("47.95")


@pytest.mark.parametrize("text", ["₩750", "₴750", "750‰", "¶750", "750 Kč", "~750"])
def test_unknown_mark_never_changes_an_accepted_value(recognizer, text):
    (reading,) = recognizer(render_spans((text, 40)))
    assert reading.rejected or reading.value == 750


@pytest.mark.parametrize("text", ["12:30", "7:45", "18:42:07"])
def test_time_of_day_is_rejected(recognizer, text):
    assert recognizer(render_spans((text, 40)))[0].rejected


def test_fractional_cents_are_parsed(recognizer):
    assert recognizer(render_typed_text("125 40/100"))[0].value == Decimal("125.40")


@pytest.mark.parametrize("text", [".50", "-125.00", "125.00-", "(125.00)", "12/50", "12     50", "347     16"])
def test_malformed_or_negative_amount_is_rejected(recognizer, text):
    assert recognizer(render_typed_text(text))[0].rejected


def test_other_numbers_need_a_pattern_or_no_grammar(recognizer):
    plain, free, constrained = (
        recognizer(render_handwriting("00742"), **constraints)[0]
        for constraints in ({}, {"amounts": "none"}, {"pattern": r"\d{5}"})
    )
    assert [(reading.text, reading.value, reading.rejected) for reading in (plain, free, constrained)] == [
        ("00742", None, rejected) for rejected in (True, False, False)
    ]


def test_small_off_center_writing_is_located_in_a_photo(recognizer):
    light = np.linspace(130, 230, 2400) + np.random.default_rng(0).normal(0, 3, (1600, 2400))
    photo = draw_handwriting(Image.fromarray(light.astype(np.uint8)), "64.20", 1500, 300, 110)
    for reading in recognizer([photo, ImageOps.invert(photo)]):
        assert reading.value == Decimal("64.20")
        assert (reading.characters[0].left, reading.characters[-1].right) == pytest.approx((1500, 1905), abs=60)


@pytest.mark.parametrize("constraints", [{}, {"pattern": r"\d+"}])
def test_blank_and_scribbled_fields_are_rejected(recognizer, constraints):
    rng, fields = (
        np.random.default_rng(0),
        [Image.new("L", (200, 50), 255), Image.new("L", (1, 1)), render_typed_text("unknown")],
    )
    fields.append(Image.fromarray(rng.normal(220, 4, (50, 200)).astype(np.uint8)))
    fields += map(render_typed_text, ("VOID", "N/A", "12.50%"))
    for mark in ((140, 30, 141, 34), (100, -5, 100, 85), (8, 8, 292, 72)):  # dust, a fold and an empty box
        fields.append(Image.new("L", (300, 80), 240))
        ImageDraw.Draw(fields[-1]).rectangle(mark, outline=40, width=2)
    for base in (Image.new("L", (190, 60), 235), render_handwriting("4057")):
        for count in (16, 30):
            field, x = base.copy(), np.linspace(10, base.width - 10, count) + rng.normal(0, 6, count)
            ImageDraw.Draw(field).line(np.column_stack([x, 12 + np.arange(count) % 2 * 34]).ravel().tolist(), 30, 3)
            fields.append(field)
    assert [reading.text for reading in recognizer(fields, **constraints) if not reading.rejected] == []


def test_low_confidence_searches_are_memoized(monkeypatch):
    decode, calls = GraphDecoder.__call__, []
    monkeypatch.setattr(
        GraphDecoder,
        "__call__",
        lambda *arguments: calls.append((arguments[1].tobytes(), *arguments[3:])) or decode(*arguments),
    )
    assert grcnn.load("amounts")(render_handwriting("12.5"))[0].confidence < 0.9
    assert len(calls) == len(set(calls)) > 0


def test_eval_threshold_applies_to_predict(tmp_path, command):
    for name, text in (("a", "12.50"), ("b", "370"), ("c", "96")):
        render_handwriting(text).save(tmp_path / f"{name}.png")
    (tmp_path / "gt.txt").write_text("a.png\t12,5\nb.png\t370.00\nc.png\t95\n")
    evaluate = ("eval", "amounts", "--data", tmp_path, "--json", "--protocol", "value")
    metrics = json.loads(command(*evaluate, "--max-error", 0).stdout)
    assert (metrics["accuracy"], metrics["wrong"]) == (pytest.approx(2 / 3), 0)
    assert json.loads(command(*evaluate, "--min-confidence", metrics["min_confidence"]).stdout) == metrics
    output = command("predict", "amounts", tmp_path, "--json", "--min-confidence", metrics["min_confidence"]).stdout
    lines = list(map(json.loads, output.splitlines()))
    assert [line["value"] for line in lines] == ["12.50", "370.00", "96.00"]
    assert sum(line["rejected"] for line in lines) == round(3 * metrics["rejected"]) > 0


def test_strokes_give_a_value_and_a_plot(pen, tmp_path):
    strokes = make_strokes("29.46")
    (reading,) = pen(strokes, amounts="point")
    reading.draw(strokes, str(tmp_path / "plot.png"))
    assert (reading.value, Image.open(tmp_path / "plot.png").height > 500) == (Decimal("29.46"), True)
    (tmp_path / "a.inkml").write_text(format_inkml(strokes))
    assert grcnn.predict("amounts", tmp_path / "a.inkml")[0].text == "29.46"


def test_isolated_pen_digits_are_recognized(pen):
    assert "".join(reading.text for reading in pen([make_strokes(digit) for digit in "012345679"])) == "012345679"


def test_dot_or_empty_stroke_is_not_a_digit(pen):
    assert [reading.text for reading in pen([[[(3, 3)]], [[]]]) if (reading.text or "").isdigit()] == []


def test_pen_recognizer_raises_on_images(pen):
    for image in (render_handwriting("1"), np.asarray(render_handwriting("1"))):
        with pytest.raises(grcnn.InputError, match="image"):
            pen([image])


def test_pen_words_recognizes_block_letters():
    letters = {
        "E": [[(6, 0), (0, 0), (0, 10), (6, 10)], [(0, 5), (5, 5)]],
        "H": [[(0, 0), (0, 10)], [(6, 0), (6, 10)], [(0, 5), (6, 5)]],
        "A": [[(0, 10), (3, 0), (6, 10)], [(1, 6), (5, 6)]],
        "T": [[(0, 0), (6, 0)], [(3, 0), (3, 10)]],
    }
    words = ["HEAT", "THE", "HATE"]
    inputs = [
        [np.add(stroke, (8 * index, 0)) for index, letter in enumerate(word) for stroke in letters[letter]]
        for word in words
    ]
    assert [reading.text for reading in grcnn.load("pen-words")([*inputs, make_strokes("274")])] == [*words, "274"]
