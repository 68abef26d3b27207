"""Glyph rasterization, and font traits measured on the bitmaps."""

from functools import cache
from typing import NamedTuple

import numpy as np
from PIL import ImageFont

from grcnn.read.generator import kernels
from grcnn.read.generator.font_files import get_bundled_font_directory

EM = 42  # pixels: capitals come out a little taller than in a 32-pixel crop
PROBES = "abdefghnqrstu"  # letters that differ from their capitals, or from symbol fonts' glyphs
_REFERENCES = ("DejaVuSans.ttf", "DejaVuSans-BoldOblique.ttf", "STIXGeneralBol.ttf", "STIXGeneralItalic.ttf")
_TALL_AND_SHORT = ("hn", "бн", "δπ")


class Glyph(NamedTuple):
    ink: np.ndarray  # uint8 [height, width], cut to the ink
    left: int  # from the pen
    top: int  # from the baseline, downwards
    advance: float
    gaps: bytes  # how far the ink is from the left edge at four heights, then from the right edge


class FontTraits(NamedTuple):
    likeness: float  # how well its letters match ordinary ones, up to 1
    capitals_only: bool
    stroke: float  # the mean thickness, in pixels
    cursive: bool = False


def open_font(path: str, index: int = 0, shaped: bool = False) -> ImageFont.FreeTypeFont:
    return ImageFont.FreeTypeFont(
        path, EM, index, layout_engine=ImageFont.Layout.RAQM if shaped else ImageFont.Layout.BASIC
    )


def draw_glyph(font: ImageFont.FreeTypeFont, text: str) -> Glyph:
    mask, (left, top) = font.getmask2(text, "L", anchor="ls")
    bitmap = np.frombuffer(bytes(mask), np.uint8).reshape(mask.size[::-1])
    x0, y0, x1, y1 = mask.getbbox() or (0, 0, 0, 0)
    ink = bitmap[y0:y1, x0:x1].copy()
    return Glyph(
        ink, left + x0, top + y0, font.getlength(text), kernels.measure_side_gaps(ink, top + y0, EM // 5).tobytes()
    )


def _compute_shape_features(font: ImageFont.FreeTypeFont, letters: str) -> np.ndarray:
    """[letters, 64] thumbnails of unit norm, with their mean subtracted to remove the shape that all glyphs share."""
    shapes = np.stack([kernels.downsample_glyph(draw_glyph(font, letter).ink, 8).ravel() for letter in letters])
    shapes -= shapes.mean(1, keepdims=True)
    shapes /= np.linalg.norm(shapes, axis=1, keepdims=True) + 1e-6
    shapes -= shapes.mean(0)
    return shapes / (np.linalg.norm(shapes, axis=1, keepdims=True) + 1e-6)


@cache
def _get_reference_features() -> np.ndarray:
    """[case, font, letters, 64]"""
    fonts = [open_font(str(get_bundled_font_directory() / name)) for name in _REFERENCES]
    return np.array(
        [[_compute_shape_features(font, letters) for font in fonts] for letters in (PROBES, PROBES.upper())]
    )


def _has_ascenders_and_descenders(font: ImageFont.FreeTypeFont) -> bool:
    """Return whether b, d and h ascend and g and q descend, which holds even in ornate script fonts."""
    tall, short, low = ([draw_glyph(font, letter) for letter in letters] for letters in ("bdh", "aenu", "gq"))
    has_ascenders = max(glyph.top for glyph in tall) < 1.15 * min(glyph.top for glyph in short)
    return has_ascenders and all(glyph.top + len(glyph.ink) > 0.08 * EM for glyph in low)


def measure_traits(font: ImageFont.FreeTypeFont, characters: frozenset[str]) -> FontTraits:
    """Measure the rendered glyphs, because font tables rarely flag a symbol or all-caps font."""
    likeness, capitals_only = 1.0, False
    latin = next(filter(characters.issuperset, (PROBES, PROBES.upper())), "")
    if latin:
        small, capital = (
            (_get_reference_features() * _compute_shape_features(font, latin)).sum(3).max(1).mean(1).tolist()
        )
        likeness, capitals_only = max(small, capital), capital > small
    elif pair := next(filter(characters.issuperset, _TALL_AND_SHORT), ""):
        tall, short = (draw_glyph(font, letter).ink.shape[0] for letter in pair)
        capitals_only = tall < 1.1 * short
    inks = [draw_glyph(font, letter).ink for letter in (latin or sorted(characters))[-3:]]
    cursive = latin == PROBES and not capitals_only and 0.2 < likeness < 0.55 and _has_ascenders_and_descenders(font)
    return FontTraits(likeness, capitals_only, sum(map(kernels.estimate_stroke_width, inks)) / len(inks), cursive)
