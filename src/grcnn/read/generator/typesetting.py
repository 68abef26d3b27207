"""Setting glyphs in a line. Lengths are pixels of the glyph bitmaps, with y downwards from the baseline."""

from operator import add
from typing import NamedTuple

import numpy as np

from grcnn.read.generator import kernels
from grcnn.read.generator.glyphs import EM, Glyph
from grcnn.read.generator.rng import Rng


class Spacing(NamedTuple):
    tracking: float = 0.0
    kerning: float = 0.0  # how much of the slack between two letters' shapes is taken up
    initial: float = 1.0  # the scale of a first capital before other capitals
    bounce: float = 0.0  # jitter of each letter's baseline and size, as in hand lettering


class PositionedGlyph(NamedTuple):
    ink: np.ndarray
    scale: float
    left: float
    top: float
    right: float
    bottom: float


class Line(NamedTuple):
    pieces: list[PositionedGlyph]
    left: float
    top: float
    right: float
    bottom: float

    def render_into(self, canvas: np.ndarray, x: float, y: float, scale: float = 1.0) -> None:
        for ink, size, left, top, right, _ in self.pieces:
            if x + right * scale > 0 and x + left * scale < canvas.shape[1]:
                kernels.blit_scaled_glyph(canvas, ink, round(x + left * scale), round(y + top * scale), size * scale)


def sample_spacing(rng: Rng) -> Spacing:
    if rng.should_degrade(0.11):
        tracking = rng.uniform_skewed_low(0.1, 0.75)
    elif rng.should_degrade(0.15):
        tracking = rng.uniform(-0.07, -0.02)
    else:
        tracking = rng.uniform_skewed_low(-0.015, 0.1)
    return Spacing(
        tracking * EM,
        kerning=0.6 if rng.bernoulli(0.7) else 0.0,
        initial=rng.uniform(1.15, 1.5) if rng.should_degrade(0.08) else 1.0,
        bounce=rng.uniform(0.03, 0.14) if rng.should_degrade(0.035) else 0.0,
    )


def typeset_line(rng: Rng, glyphs: list[Glyph], text: str, spacing: Spacing) -> Line:
    tracking, kerning, initial, bounce = spacing
    space = 1.0
    if " " in text:
        space = rng.uniform(0.55, 1.1)
        tracking = min(tracking, 0.2 * EM)  # otherwise spaces would be indistinguishable from letter gaps
    scale = initial if len(glyphs) > 2 and text[:3].isalpha() and text.isupper() else 1.0
    hanging = scale != 1 and rng.bernoulli(0.25)
    pieces, pen, before = [], 0.0, b""
    for ink, left, top, advance, gaps in glyphs:
        height, width = ink.shape
        if not height:
            pen += max(advance, 0.25 * EM) * space + 2 * abs(tracking)
            before = b""
            continue
        if before and kerning:
            pen -= min(kerning * max(min(map(add, before, gaps[:4], strict=True)) - 2, 0), 0.09 * EM)
        x, y = pen + left * scale, top * (1.0 if hanging else scale)
        if bounce:
            scale *= 1 + rng.symmetric_noise(bounce)
            y = top * scale + rng.symmetric_noise(bounce * EM)
        pieces.append(PositionedGlyph(ink, scale, x, y, x + width * scale, y + height * scale))
        pen += advance * scale + tracking
        # Small marks would slide under their neighbors.
        scale, before = 1.0, gaps[4:] if height > 0.35 * EM else b""
    return merge_pieces(pieces)


def merge_pieces(pieces: list[PositionedGlyph]) -> Line:
    _, _, lefts, tops, rights, bottoms = zip(*pieces, strict=True)
    return Line(pieces, min(lefts), min(tops), max(rights), max(bottoms))
