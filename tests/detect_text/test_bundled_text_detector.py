"""The bundled model, on text that Pillow draws in its own font, which the generator never used."""

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont

import grcnn
from grcnn.detect_text.generator.typesetting import get_box_corners
from grcnn.detect_text.metrics import count_matches

TEXTS = ("Payment is due by Friday", "Thank you for shopping", "Delivery 24 July, page 3")


@pytest.fixture(scope="module")
def detector():
    return grcnn.load("text-detector")


def draw_page(font_size):
    image, font = Image.new("L", (16 * font_size, 8 * font_size), 255), ImageFont.load_default(font_size)
    draw, boxes = ImageDraw.Draw(image), []
    for index, text in enumerate(TEXTS):
        position = 2 * font_size, (1.5 + 1.6 * index) * font_size
        draw.text(position, text, 0, font)
        boxes.append(get_box_corners(*draw.textbbox(position, text, font)))
    return np.asarray(image), np.array(boxes)


@pytest.mark.parametrize(("font_size", "quarter_turns"), [(9, 0), (20, 0), (20, 1), (20, 2), (90, 0)])
def test_finds_each_line_once(detector, font_size, quarter_turns):
    image, expected = draw_page(font_size)
    for _ in range(quarter_turns):
        expected = np.stack([expected[..., 1], image.shape[1] - expected[..., 0]], -1)
        image = np.ascontiguousarray(np.rot90(image))
    assert count_matches(detector.detect_lines(image).polygons, expected, np.zeros(3, bool)) == (3, 3, 3)


def test_ruled_paper_has_no_lines(detector):
    image = np.random.default_rng(0).normal(235, 3, (400, 400)).astype(np.uint8)
    image[20::24, 30:370] = 90
    assert not len(detector.detect_lines(image).polygons)
