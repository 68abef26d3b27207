"""The page with its boxes, beside the recognized text at the same positions."""

import io
import math
from functools import cache
from importlib.resources import files
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from grcnn.ocr.document import Page
from grcnn.ocr.geometry import get_angles, get_heights, get_widths
from grcnn.utils.atomic import write_atomically

_MIN_SIDE, _MAX_SIDE = 1200, 2400
_BLOCK_COLOR, _FIELD_COLOR, _REJECTED_COLOR = (0, 90, 220), (200, 0, 200), (220, 30, 30)
_CONFIDENCE_COLORS = {0.9: (0, 150, 60), 0.6: (235, 140, 0), 0.0: _REJECTED_COLOR}  # by minimum confidence


def draw_page(image: Image.Image, page: Page, path: Path) -> None:
    """Words are colored by confidence, blocks are numbered in reading order, and fields are named."""
    side = max(image.size)
    scale = min(max(side, _MIN_SIDE), _MAX_SIDE) / side
    size = max(round(image.width * scale), 1), max(round(image.height * scale), 1)
    left, right = image.resize(size, reducing_gap=2).convert("RGB"), Image.new("RGB", size, "white")
    canvas, label_font = ImageDraw.Draw(left, "RGBA"), _load_font(max(size) // 70)
    for word in page.words:
        quad = np.array(word.polygon) * scale
        color = next(color for minimum, color in _CONFIDENCE_COLORS.items() if word.confidence >= minimum)
        canvas.polygon(quad.ravel().tolist(), (*color, 40), color)
        _draw_word(right, word.text, quad, (0, 0, 0) if word.confidence >= max(_CONFIDENCE_COLORS) else color)
    labels = [(str(number), block.polygon, _BLOCK_COLOR) for number, block in enumerate(page.blocks, 1)]
    for name, result in page.fields.items():
        if result.polygon:
            text = f"{name}: {result.reason or result.value} ({result.confidence:.2f})"
            labels.append(
                (" ".join(text.split()), result.polygon, _REJECTED_COLOR if result.rejected else _FIELD_COLOR)
            )
    for text, polygon, color in labels:
        quad = np.array(polygon) * scale
        canvas.polygon(quad.ravel().tolist(), outline=color, width=1 if color == _BLOCK_COLOR else 3)
        x, y = quad[0]
        position = min(x, size[0] - label_font.getlength(text)), max(y, label_font.size)
        canvas.text(position, text, color, label_font, "lb", stroke_width=2, stroke_fill="white")
    is_wide = size[0] > 1.3 * size[1]
    plot = Image.new("RGB", (size[0], 2 * size[1] + 4) if is_wide else (2 * size[0] + 4, size[1]), "gray")
    plot.paste(left)
    plot.paste(right, (0, size[1] + 4) if is_wide else (size[0] + 4, 0))
    plot.save(file := io.BytesIO(), "PNG", compress_level=3)
    write_atomically(path, file.getvalue())


def _draw_word(image: Image.Image, text: str, quad: np.ndarray, color: tuple[int, int, int]) -> None:
    width, height = max(round(float(get_widths(quad))), 1), max(round(float(get_heights(quad))), 1)
    font = _load_font(min(max(height, 8), 200))
    mask = Image.new("L", (math.ceil(font.getlength(text)) + 1, round(1.1 * font.size)))
    ImageDraw.Draw(mask).text((0, 0.85 * font.size), text, 255, font, "ls")
    mask = mask.resize((min(width, round(1.3 * mask.width)), height))
    mask = mask.rotate(-math.degrees(get_angles(quad)), Image.Resampling.BILINEAR, expand=True)
    left, top = np.rint(quad.mean(0) - np.divide(mask.size, 2)).astype(int).tolist()
    image.paste(color, (left, top), mask)


@cache
def _load_font(size: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(str(files("matplotlib") / "mpl-data/fonts/ttf/DejaVuSans.ttf"), size)
