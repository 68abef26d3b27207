"""`predict --fields` on a form with every kind of ruling."""

import json

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont, ImageOps
from scipy import ndimage
from support.handwriting_data import draw_handwriting

import grcnn
from grcnn.read.forms.field_extraction import extract_fields
from grcnn.read.forms.schema import read_form

FIELDS = """
size = [1400, 900]
total = { box = [400, 80, 900, 150], amounts = "point" }
boxed = { box = [400, 200, 900, 270], pattern = '\\d+' }
cells = { box = [400, 320, 760, 390], pattern = '\\d{6}' }
comb = { box = [400, 440, 760, 510], pattern = '\\d+' }
squares = { box = [400, 560, 780, 620], lexicon = "codes.txt" }
empty = { box = [400, 680, 760, 750], pattern = '\\d+' }
"""


def draw_form():
    page = Image.new("L", (1400, 900), 240)
    draw, font = ImageDraw.Draw(page), ImageFont.load_default(28)
    for y in range(110, 720, 120):
        draw.text((230, y), "Number 12:", 20, font)
    draw.line((400, 150, 900, 150), 40, 2)
    draw_handwriting(page, "4,270.56", 430, 112, 44)  # across the line
    draw.rectangle((400, 200, 900, 270), outline=40, width=2)
    draw_handwriting(page, "1170", 420, 212, 44)
    for cell, (boxed, combed) in enumerate(zip("901417", "511137", strict=True)):
        left = 400 + 60 * cell
        for top in (320, 680):
            draw.rectangle((left, top, left + 61, top + 70), outline=40, width=2)
        draw.line((left, 488, left, 510, left + 60, 510, left + 60, 488), 40, 2)
        draw.rectangle((400 + 64 * cell, 560, 454 + 64 * cell, 620), outline=40, width=2)
        draw_handwriting(page, boxed, left + 17, 334, 42)
        draw_handwriting(page, combed, left + 17, 458, 42)
        draw_handwriting(page, "260013"[cell], 416 + 64 * cell, 572, 36)
    return page


@pytest.mark.parametrize(("degrees", "scale"), [(0, 1), (1.5, 1), (-3, 1.7), (0.4, 0.6)])
def test_each_field_uses_its_grammar(tmp_path, command, degrees, scale):
    page = draw_form().rotate(degrees, Image.Resampling.BICUBIC, translate=(5, -4), fillcolor=240)
    page.resize((round(1400 * scale), round(900 * scale))).save(tmp_path / "scan.jpg")
    (tmp_path / "form.toml").write_text(FIELDS)
    (tmp_path / "codes.txt").write_text("260013\n260018\n26001\n")
    options = ("--fields", tmp_path / "form.toml", "--json", "--min-confidence", 0.5)
    result = command("predict", "amounts", tmp_path / "scan.jpg", *options)
    lines = {line["field"]: line for line in map(json.loads, result.stdout.splitlines())}
    assert lines.pop("total")["value"] == "4270.56"
    expected = {"boxed": "1170", "cells": "901417", "comb": "511137", "squares": "260013", "empty": None}
    assert {name: line["text"] for name, line in lines.items()} == expected
    assert [name for name, line in lines.items() if line["rejected"]] == ["empty"]
    last = lines["cells"]["characters"][-1]
    assert (last["left"] + last["right"]) / 2 / scale == pytest.approx(735, abs=30)


def read_field(text, ruling, box=(300, 300, 700, 360)):
    page = Image.new("L", (1000, 600), 245)
    draw = ImageDraw.Draw(page)
    if ruling in ("dots", "dashes"):
        for x in range(300, 700, 8 if ruling == "dots" else 16):
            draw.rectangle((x, 357, x + (1 if ruling == "dots" else 9), 358), 30)
    elif ruling == "rounded":
        draw.rounded_rectangle((300, 300, 700, 360), 14, outline=30, width=2)
        draw.text((318, 303), "7a", 30, ImageFont.load_default(13))
    elif ruling == "teeth":
        for x in range(300, 700, 50):
            draw.line((x, 310, x, 360, x + 50, 360, x + 50, 310), 30, 2)
    elif ruling == "divided":
        draw.rectangle((300, 300, 700, 360), outline=30, width=2)
        draw.line((428, 300, 428, 360), 30, 2)
        draw_handwriting(page, "50", 438, 316, 36)
    return grcnn.predict("amounts", draw_handwriting(page, text, 380, 316, 36), fields={"total": list(box)})[0]


@pytest.mark.parametrize("ruling", ["dots", "dashes", "rounded"])
@pytest.mark.parametrize("text", ["1711", "93.75"])
def test_broken_lines_and_captions_are_removed(ruling, text):
    assert read_field(text, ruling).text == text


@pytest.mark.parametrize("ruling", ["dots", "dashes", "rounded", "teeth"])
def test_empty_field_is_rejected(ruling):
    assert read_field("", ruling).text is None


def test_partial_number_is_rejected():
    assert read_field("2345670", None, (300, 300, 500, 360)).reason == "it runs past its box"
    assert "cents" in read_field("12", "divided").reason


def test_letters_in_cells_form_one_word(tmp_path):
    page = Image.new("L", (900, 300), 250)
    for cell, letter in enumerate("OSLO NORD"):
        ImageDraw.Draw(page).rectangle((100 + 60 * cell, 100, 161 + 60 * cell, 170), outline=30, width=2)
        ImageDraw.Draw(page).text((130 + 60 * cell, 135), letter, 20, ImageFont.load_default(46), "mm")
    (reading,) = grcnn.predict("words", np.asarray(page), fields={"town": [100, 100, 640, 170]})
    assert (reading.field, reading.text) == ("town", "OSLO NORD")
    reading.draw(page, tmp_path / "plot.png")


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"a": {"box": [50, 5, 40, 30]}}, "left, top, right, bottom"),
        ({"a": {"box": [0, 0, 40, 30], "patern": "x"}}, "patern.*`a`"),
        ({"a": {"box": [0, 0, 40, 30], "pattern": "("}}, "the field a"),
        ({"a": [900, 900, 990, 930]}, "outside"),
        ({"a": [0.1, 0.1, 0.5, 0.2]}, "in pixels"),
        ("missing.toml", "check the path"),
    ],
)
def test_invalid_form_error_names_the_cause(fields, cause):
    with pytest.raises(grcnn.GrcnnError, match=cause):
        grcnn.predict("amounts", Image.new("L", (200, 100), 255), fields=fields)


def extract_ink(page, box):
    """Return the ink of a field's crop, from 0 to 1."""
    (crop,) = extract_fields(page, read_form({"field": list(box)}), "page")
    return 1 - np.asarray(crop.image) / 255


def draw_field(text, font_size, box_height, baseline_gap, stroke_width=0):
    page, box = Image.new("L", (1240, 700), 255), (600, 400, 1100, 400 + box_height)
    ImageDraw.Draw(page).rectangle(box, outline=0, width=2)
    font = ImageFont.load_default(font_size)
    ImageDraw.Draw(page).text((630, box[3] - baseline_gap), text, 0, font, "ls", stroke_width=stroke_width)
    return page, box


@pytest.mark.parametrize(("font_size", "box_height"), [(33, 120), (30, 200), (18, 60)])
def test_small_print_keeps_its_decimal_point(font_size, box_height):
    page, box = draw_field("348.20", font_size, box_height, box_height / 2)
    assert ndimage.label(extract_ink(page, box) > 0.3, np.ones((3, 3)))[1] == len("348.20")
    assert str(grcnn.predict("amounts", page, fields={"total": list(box)})[0].value) == "348.20"


@pytest.mark.parametrize("baseline_gap", [1, 4, 8])
@pytest.mark.parametrize("box_height", [50, 120])
def test_descenders_on_a_line_are_kept(baseline_gap, box_height):
    clear, touching = (extract_ink(*draw_field("Company", 34, box_height, gap)) for gap in (15, baseline_gap))
    assert touching.sum() == pytest.approx(clear.sum(), rel=0.08)
    assert touching.shape == pytest.approx(clear.shape, rel=0.12)


def test_merged_bold_letters_are_not_ruled_lines():
    page, _ = draw_field("implement", 34, 120, 40, stroke_width=2)
    ink = extract_ink(page, (620, 446, 790, 494))
    assert ink.sum() * (48 / 64) ** 2 > 0.75 * (1 - np.asarray(page)[446:494, 620:790] / 255).sum()


def test_light_on_dark_field_is_inverted():
    page, box = draw_field("2047", 34, 60, 15)
    expected = extract_ink(page, box)
    page.paste(ImageOps.invert(page.crop((603, 403, 1098, 458))), (603, 403))
    assert extract_ink(page, box).shape == pytest.approx(expected.shape, rel=0.1)
