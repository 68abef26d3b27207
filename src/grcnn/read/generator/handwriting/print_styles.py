"""Machine-printed lines: outline fonts, thermal and dot-matrix printers, and seven-segment displays."""

from functools import cache

import numpy as np
from PIL import Image, ImageDraw

from grcnn.read.generator.filters import dilate_mask
from grcnn.read.generator.fonts import Fonts
from grcnn.read.generator.glyphs import EM, Glyph
from grcnn.read.generator.handwriting import kernels
from grcnn.read.generator.handwriting.line_renderer import LineLayout, PositionedBitmap, sample_seed
from grcnn.read.generator.handwriting.texts import NOVEL_SYMBOL, RAISED_CENTS
from grcnn.read.generator.rng import Rng

_DIGIT_HEIGHT = 0.7 * EM  # pixels, in the bitmaps of this module
_BASELINE, _CANVAS_HEIGHT, _MARGIN = 44, 60, 8
_NOVEL_SYMBOL_BASES = "ABCDFGGHJKMNPQRSSTTUVWXZZabcdefghjkmnpqrstuvwxyz"
_SEGMENTS = dict(
    zip("0123456789-", ("abcdef", "bc", "abdeg", "abcdg", "bcfg", "acdfg", "acdefg cdefg", "abc abc abcf", "abcdefg",
                        "abcdfg abcfg", "g"), strict=True)
)  # fmt: skip
# 5x7 glyphs with their variants: one base-32 digit for each row, with the leftmost dot as its highest bit.
_MATRIX_GLYPHS = {
    "0": "ehhhhhe ehjlphe 6999996 4ahhha4 ehhlhhe", "1": "4c4444e 4c44444 4ck444v 26a2222",
    "2": "eh1248v eh16ogv eh1eggv", "3": "v2421he eh161he u11e11u v1261he", "4": "26aiv22 248iv22 iiiiv22",
    "5": "vgu11he vggu11u vggu1he", "6": "68guhhe egguhhe ehguhhe", "7": "v124888 v124444 vh12444 v1248gg",
    "8": "ehhehhe", "9": "ehhf12c ehhf11e ehhf1he", ".": "00000cc 0000004 0000066", ",": "0000c48 0000448",
    "-": "000v000 000e000", "+": "044v440", "/": "01248g0 11248gg", "=": "00v0v00", "*": "04lel40 0a4v4a0",
    "(": "2488842", ")": "8422248", "$": "4fke5u4", "#": "aavavaa", "'": "c480000", " ": "0000000",
    "R": "uhhukih", "M": "hrllhhh hrlhhhh",
}  # fmt: skip


def layout_print(rng: Rng, text: str, fonts: Fonts, *, styled: bool = True) -> LineLayout | None:
    """Lay `text` out in a random font, and with `styled` as a random printer would. None if no font has the text."""
    styled = styled and rng.should_degrade(0.85)
    if styled and rng.bernoulli(0.1) and _MATRIX_GLYPHS.keys() >= set(text):
        ink = _render_dots(rng, _rasterize_matrix_font(rng, text), _DIGIT_HEIGHT / 7, rng.log_uniform(0.75, 1.2))
        return _make_layout(rng, ink, _DIGIT_HEIGHT + _MARGIN, rng.log_uniform(0.85, 1.15))
    visible = text.replace(RAISED_CENTS, "")
    drawable = visible.replace(NOVEL_SYMBOL, rng.choice(_NOVEL_SYMBOL_BASES)) if NOVEL_SYMBOL in text else visible
    face = fonts.sample_face(rng, drawable)
    if face is None or not (glyphs := fonts.get_glyphs(face, drawable)):
        return None
    glyphs = [
        _distort_glyph(rng, glyph) if character == NOVEL_SYMBOL else glyph
        for character, glyph in zip(visible, glyphs, strict=False)
    ]
    if styled and rng.bernoulli(0.25):  # separators and minus signs have the least ink, so they fade first
        opacity = rng.uniform(0.2, 0.8)
        glyphs = [
            glyph._replace(ink=(glyph.ink * opacity).astype(np.uint8)) if character in ".,-" else glyph
            for character, glyph in zip(visible, glyphs, strict=False)
        ]
    if rng.bernoulli(0.2):  # kerning moves them close to their neighbors
        glyphs = [
            _remove_side_bearings(glyph) if character in ".,-" else glyph
            for character, glyph in zip(visible, glyphs, strict=False)
        ]
    ink = _typeset_glyphs(rng, text, glyphs, styled)
    if not styled:
        return _make_layout(rng, ink, _BASELINE, rng.log_uniform(0.85, 1.15))
    stroke, baseline = fonts.get_traits(face).stroke, float(_BASELINE)
    if rng.bernoulli(0.25):  # heavy print
        ink = dilate_mask(ink[None], rng.uniform(0.6, max(0.7, (8 - stroke) / 2)))[0]
    elif stroke > 3.2 and rng.bernoulli(0.35):  # faint print
        ink = 1 - dilate_mask(1 - ink[None], rng.uniform(0.5, stroke / 4))[0]
    if rng.bernoulli(0.5):  # a printer's bitmap font
        pitch = _DIGIT_HEIGHT / rng.log_uniform(9, 22)
        size = round(ink.shape[1] / pitch * rng.log_uniform(0.85, 1.15)), round(len(ink) / pitch)
        coverage = np.asarray(Image.fromarray(ink).resize(size, Image.Resampling.BOX))
        ink = _render_dots(rng, coverage > rng.uniform(0.3, 0.5) * coverage.max(), pitch, 1.0)
        baseline += _MARGIN
    width_scale = rng.choice((0.62, 0.8, 0.8, 1, 1, 1, 1.7)) * rng.log_uniform(0.88, 1.12)
    return _make_layout(rng, ink, baseline, width_scale)


def layout_seven_segment(rng: Rng, text: str) -> LineLayout:
    """Lay out digits, `-` and `.` as a seven-segment display shows them."""
    height, scale = 2 * _DIGIT_HEIGHT, 2  # drawn at twice the resolution, for antialiasing
    width, radius = height * rng.uniform(0.4, 0.6), height * rng.uniform(0.035, 0.085)
    spacing, gap = 2 * radius + height * rng.uniform(0.17, 0.36), rng.uniform(0, 0.6) * radius
    unlit_level, variant = int(rng.uniform(10, 45)) * rng.bernoulli(0.2), rng.random()
    image = Image.new("L", (round(len(text) * (width + spacing)) + 4 * _MARGIN, round(height) + 4 * _MARGIN))
    draw, left, top = ImageDraw.Draw(image), 2.0 * _MARGIN, 2.0 * _MARGIN
    for character in text:
        if character == ".":
            x, y, size = left - spacing / 2, top + height + radius * variant, radius * rng.uniform(0.8, 1.2)
            (draw.rectangle if variant < 0.5 else draw.ellipse)((x - size, y - size, x + size, y + size), 255)
            continue
        variants = _SEGMENTS[character].split()
        corners = [complex(left + x * width, top + y * height / 2) for y in range(3) for x in range(2)]
        for name, (first, second) in zip(
            "abcdefg", ((0, 1), (1, 3), (3, 5), (4, 5), (2, 4), (0, 2), (2, 3)), strict=True
        ):
            direction = (corners[second] - corners[first]) / abs(corners[second] - corners[first])
            start, end, tip = corners[first] + gap * direction, corners[second] - gap * direction, radius * direction
            outline = (
                start,
                start + tip * (1 + 1j),
                end - tip * (1 - 1j),
                end,
                end - tip * (1 + 1j),
                start + tip * (1 - 1j),
            )
            level = 255 if name in variants[int(variant * len(variants))] else unlit_level
            draw.polygon([(point.real, point.imag) for point in outline], level)
        left += width + spacing
    ink = np.asarray(image.reduce(scale), np.float32) / 255
    return _make_layout(rng, ink, _DIGIT_HEIGHT + _MARGIN, 1.0, slant=rng.choice((0, rng.uniform(0.05, 0.2))))


def _remove_side_bearings(glyph: Glyph) -> Glyph:
    return glyph._replace(left=0, advance=glyph.ink.shape[1])


def _distort_glyph(rng: Rng, glyph: Glyph) -> Glyph:
    """Return a letter crossed by bars or mirrored, which is how most currency signs and symbols are formed."""
    ink = np.pad(glyph.ink, 3).astype(np.float32) / 255
    ink = ink[:: rng.choice((1, 1, -1)), :: rng.choice((1, 1, -1))].copy()
    (height, width), y, x = ink.shape, rng.uniform(0.3, 0.6), rng.uniform(0.25, 0.75)
    bars: list[tuple[float, float, float, float]] = rng.choice(
        (
            [(0, y, 1, y)],
            [(0, y - 0.08, 1, y - 0.08), (0, y + 0.12, 1, y + 0.12)],
            [(0, y, 1, y), (x, 0, x, 1)],
            [(x, 0, x, 1)],
            [(x - 0.25, 1, x + 0.15, 0), (x, 1, x + 0.4, 0)],
            [(0, 0.95, 1, 0.95), (0, y - 0.25, 1, y - 0.25)],
        )
    )
    for x0, y0, x1, y1 in bars:
        _draw_line(ink, (x0 * width, y0 * height), (x1 * width, y1 * height))
    return glyph._replace(ink=(255 * ink).astype(np.uint8), top=glyph.top - 3, advance=glyph.advance + 5)


def _typeset_glyphs(rng: Rng, text: str, glyphs: list[Glyph], styled: bool) -> np.ndarray:
    """Return the line's coverage, float32 [height, width], with its baseline at `_BASELINE`."""
    tracking = rng.uniform_skewed_low(-0.06 if styled else -0.02, 0.25) * _DIGIT_HEIGHT
    pitch = max(glyph.advance for glyph in glyphs) if styled and rng.bernoulli(0.45) else 0  # monospace
    pitch, alignment = min(pitch, 0.85 * _DIGIT_HEIGHT), rng.choice((0.5, 0.5, 0.15))
    zero_mark = rng.choice(("slash", "slash", "slash", "dot")) if styled and rng.bernoulli(0.3) else ""
    visible = text.replace(RAISED_CENTS, "")
    raised_start = text.index(RAISED_CENTS) if RAISED_CENTS in text else len(text)
    raised_scale, is_underlined = rng.uniform(0.45, 0.7), rng.bernoulli(0.2)
    canvas = np.zeros((_CANVAS_HEIGHT, round(sum(g.advance + pitch + 8 for g in glyphs)) + 2 * _MARGIN), np.float32)
    left = float(_MARGIN)
    for index, (character, glyph) in enumerate(zip(visible, glyphs, strict=False)):  # shaped text is one glyph
        is_raised = index >= raised_start or (raised_start < len(text) and character in "$€£" and is_underlined)
        scale = raised_scale if is_raised else 1.0
        baseline = _BASELINE - _DIGIT_HEIGHT * (1 - scale)
        advance = max(glyph.advance, pitch) * scale
        x = left + glyph.left * scale + (advance - glyph.advance * scale) * (alignment if character in ".," else 0.5)
        height, width = (side * scale for side in glyph.ink.shape)
        bottom = baseline + glyph.top * scale + height
        if glyph.ink.size:
            kernels.draw_bitmap(canvas, glyph.ink, (x, bottom, width, height, 0.0, 0.0), 0.0, 0.0)
        if character == "0" and zero_mark and not is_raised:
            extent = np.array([-0.33 * width, 0.3 * height]) * (1 if zero_mark == "slash" else 0.1)
            _draw_line(canvas, *((x + width / 2, bottom - height / 2) + sign * extent for sign in (1, -1)))
        if index >= raised_start and is_underlined:
            _draw_line(canvas, (left, baseline + 4), (left + advance, baseline + 4))
        left += advance + tracking * scale
    return canvas[:, : round(left) + 2 * _MARGIN].copy()


def _draw_line(canvas: np.ndarray, start: tuple[float, float], end: tuple[float, float]) -> None:
    kernels.draw_strokes(canvas, np.array([(*start, 0.0), (*end, 1.0)]), 1.3, 0.0, 0)


@cache
def _decode_matrix_glyph(rows: str) -> np.ndarray:
    return np.array([[int(row, 32) >> bit & 1 for bit in range(4, -1, -1)] for row in rows], bool)


def _rasterize_matrix_font(rng: Rng, text: str) -> np.ndarray:
    """Return which dots are printed, bool [7, columns]."""
    variants = {character: rng.choice(_MATRIX_GLYPHS[character].split()) for character in dict.fromkeys(text)}
    spacing = np.zeros((7, rng.choice((1, 1, 2))), bool)
    return np.hstack([part for character in text for part in (_decode_matrix_glyph(variants[character]), spacing)])


def _render_dots(rng: Rng, dots: np.ndarray, pitch: float, aspect: float) -> np.ndarray:
    """Print `dots` `pitch` pixels apart, with the dead elements and uneven strength of a worn print head."""
    noise = np.random.default_rng(sample_seed(rng))
    strength = dots * (1 - rng.uniform_skewed_low(0, 0.7) * noise.random(dots.shape) ** 2)
    if pitch < 3.5 and rng.bernoulli(0.3):  # a thermal head loses columns
        strength *= np.where(noise.random(dots.shape[1]) < rng.uniform(0.02, 0.14), rng.uniform(0, 0.4), 1)
    if rng.bernoulli(0.2):  # an impact head loses a row
        strength[rng.randrange(len(dots))] *= rng.uniform(0 if len(dots) > 7 else 0.2, 0.6)
    size = np.ceil(np.multiply(dots.shape, (pitch, pitch * aspect))).astype(int) + 2 * _MARGIN
    canvas = np.zeros(size, np.float32)
    kernels.draw_dots(canvas, strength, _MARGIN, pitch * aspect, pitch, pitch * rng.uniform(0.36, 0.75))
    return canvas


def _make_layout(rng: Rng, ink: np.ndarray, baseline: float, width_scale: float, slant: float = 0.0) -> LineLayout:
    rows, columns = (np.flatnonzero(ink.max(axis) > 0.04) for axis in (1, 0))
    if not len(rows):
        return LineLayout(np.zeros((0, 3)), printed=True)
    bitmap = (ink[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1] * (255 / ink.max())).clip(0).astype(np.uint8)
    height, width = np.divide(bitmap.shape, _DIGIT_HEIGHT).tolist()
    bottom, tilt = (int(rows[-1]) + 1 - baseline) / _DIGIT_HEIGHT, rng.symmetric_noise(0.025) * rng.difficulty
    box = (0.0, bottom, width * width_scale, height, float(slant), tilt)
    return LineLayout(np.zeros((0, 3)), [PositionedBitmap(bitmap, box, 0.0)], printed=True)
