"""Handwriting that the tests make for themselves, without the generators."""

import numpy as np
from PIL import Image, ImageDraw, ImageFont


def _arc(x, y, radius_x, radius_y, start, end):
    turn = np.radians(np.linspace(start, end, 24))
    return np.column_stack([x + radius_x * np.cos(turn), y + radius_y * np.sin(turn)]).tolist()


FORMS = {
    "0": [_arc(3, 5, 3, 5, -90, 275)],
    "1": [[[1, 0], [1, 10]]],
    "2": [[*_arc(3, 3, 3, 3, 190, 390), [0, 10], [6, 10]]],
    "3": [_arc(2.5, 2.5, 3, 2.5, 210, 450) + _arc(2.5, 7.5, 3, 2.5, 270, 510)],
    "4": [[[2, 0], [0, 6], [6.5, 6]], [[4.5, 1], [4.5, 10]]],
    "5": [[[5.5, 0], [1, 0], *_arc(2.5, 7, 3.2, 3, 235, 500)]],
    "6": [[[4.5, 0], [1.5, 2.5], *_arc(3, 7.3, 3, 2.7, 180, -180)]],
    "7": [[[0, 0], [6, 0], [2, 10]]],
    "9": [[*_arc(3, 2.6, 3, 2.6, 0, -360), [5, 10]]],
    ".": [[[0.5, 9.8]]],
    ",": [[[1, 9], [0, 12]]],
}


def make_strokes(text):
    """Ten units high, with y downwards."""
    strokes, left = [], 0.0
    for character in text:
        glyph = [np.array(stroke, float) + np.array((left, 0)) for stroke in FORMS[character]]
        strokes, left = strokes + glyph, max(stroke[:, 0].max() for stroke in glyph) + 3
    return strokes


def draw_handwriting(image, text, left, top, height, color=30):
    draw, pen = ImageDraw.Draw(image), max(2, round(height / 12))
    for stroke in make_strokes(text):
        points = stroke * height / 10 + (left, top)
        draw.line(points.ravel().tolist(), color, pen, joint="curve")
        for end in points[[0, -1]].tolist():
            draw.circle(end, pen * (0.5 if len(points) > 1 else 0.9), color)
    return image


def render_handwriting(text, height=40):
    width = max(stroke[:, 0].max() for stroke in make_strokes(text)) * height / 10
    return draw_handwriting(
        Image.new("L", (round(width + height / 2), round(1.5 * height)), 235), text, height / 4, height / 5, height
    )


def render_typed_text(text):
    font = ImageFont.load_default(40)
    image = Image.new("L", (int(font.getlength(text)) + 16, 52), 240)
    ImageDraw.Draw(image).text((8, 0), text, 20, font)
    return image


def format_inkml(strokes, label=None):
    traces = "".join(f"<trace>{', '.join(f'{x} {y}' for x, y in stroke)}</trace>" for stroke in strokes)
    note = f'<annotation type="truth">{label}</annotation>' if label else ""
    return f'<ink xmlns="http://www.w3.org/2003/InkML">{note}{traces}</ink>'


def format_unipen(strokes):
    return "".join(".PEN_DOWN\n" + "".join(f" {x} {-y}\n" for x, y in stroke) + ".PEN_UP\n" for stroke in strokes)
