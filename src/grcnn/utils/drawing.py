"""Boxes and captions drawn on images with Pillow, legible on any background."""

import io
import os
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

from grcnn.utils.atomic import write_atomically
from grcnn.utils.text import format_label

type Color = tuple[int, int, int]

_MIN_SIDE, _ENLARGED_SIDE = 320, 800
_MAX_CAPTION_LENGTH = 40


@cache
def load_font(size: int) -> ImageFont.FreeTypeFont:
    """Return Matplotlib's DejaVu Sans, which covers far more of Unicode than Pillow's default font."""
    import matplotlib

    return ImageFont.truetype(Path(matplotlib.get_data_path(), "fonts", "ttf", "DejaVuSans.ttf"), size)


def format_caption(text: str) -> str:
    return format_label(text, _MAX_CAPTION_LENGTH)


class Canvas:
    """An RGB copy of an image, addressed in the original's pixels. An image under 320 pixels is enlarged to 800."""

    def __init__(self, image: Image.Image, max_side: int | None = None) -> None:
        side = _ENLARGED_SIDE if max(image.size) < _MIN_SIDE else max(image.size)
        self._scale = min(side, max_side or side) / max(image.size)
        width, height = (max(1, round(length * self._scale)) for length in image.size)
        self.image = image.convert("RGB").resize((width, height))
        self._draw = ImageDraw.Draw(self.image)
        self._line_width = max(2, round(max(width, height) / 350))
        self._font = load_font(max(12, 6 * self._line_width))

    def draw_box(self, box: Sequence[float], color: Color) -> None:
        """Outline the xyxy `box` in `color`, between black edges."""
        left, top, right, bottom = (round(edge * self._scale) for edge in box)
        self._draw.rectangle((left - 1, top - 1, right + 1, bottom + 1), outline="black", width=self._line_width + 2)
        self._draw.rectangle((left, top, right, bottom), outline=color, width=self._line_width)

    def draw_caption(self, box: Sequence[float], text: str, color: Color) -> None:
        """Write `text` in black on the light `color` above the xyxy `box`, shifted to stay inside the image."""
        width, height = round(self._font.getlength(text)) + 4, sum(self._font.getmetrics())
        left = max(0, min(round(box[0] * self._scale) - 1, self.image.width - width))
        top = max(0, round(box[1] * self._scale) - height)
        self._draw.rectangle((left, top, left + width, top + height), color, "black")
        self._draw.text((left + 2, top), text, "black", self._font)


def save_image(image: Image.Image, path: str | os.PathLike[str] | None) -> Image.Image:
    """Write `image` to `path`, if one is given, and return it. The format is JPEG for that suffix, otherwise PNG."""
    if path is not None:
        buffer = io.BytesIO()
        image.save(buffer, "JPEG" if Path(path).suffix.lower() in (".jpg", ".jpeg") else "PNG")
        write_atomically(Path(path), buffer.getvalue())
    return image
