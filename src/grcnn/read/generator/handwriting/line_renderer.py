"""The layout of a line in one simulated writer's style, and its rasterization."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from grcnn.read.generator.handwriting import kernels
from grcnn.read.generator.handwriting.glyph_sources import (
    X_HEIGHT_LINE,
    DatasetGlyphs,
    GlyphShape,
    SplineGlyphs,
    load_spline_glyphs,
    make_spline_shape,
)
from grcnn.read.generator.handwriting.texts import RAISED_CENTS
from grcnn.read.generator.rng import Rng

type GlyphSource = SplineGlyphs | DatasetGlyphs
_LIGATURE_PRESSURE = 0.75


class PositionedBitmap(NamedTuple):
    bitmap: np.ndarray
    box: tuple[float, ...]  # left, bottom, width, height, slant and tilt
    bend: float


class LineLayout(NamedTuple):
    """Strokes and bitmaps in units of a digit's height, with the baseline near y = 0."""

    points: np.ndarray  # [N, 3]: x, y and pressure
    bitmaps: Sequence[PositionedBitmap] = ()
    printed: bool = False

    def compute_bounds(self) -> tuple[float, float, float, float]:
        """Return left, top, width and height."""
        xs, ys = self.points[:, 0].tolist(), self.points[:, 1].tolist()
        for left, bottom, width, height, slant, _ in (bitmap.box for bitmap in self.bitmaps):
            xs += [left + min(slant * height, 0) / 2, left + width + max(slant * height, 0)]
            ys += [bottom - height, bottom]
        left, top = min(xs, default=0), min(ys, default=0)
        return left, top, max(max(xs, default=0) - left, 0.1), max(max(ys, default=0) - top, 0.1)

    def render(self, rng: Rng, canvas: np.ndarray, origin: tuple[float, float], scale: tuple[float, float]) -> None:
        """Draw into `canvas` with a random pen. `origin` and `scale` are (x, y), in pixels."""
        (x, y), (x_scale, y_scale) = origin, scale
        radius = max(y_scale * rng.log_uniform(0.028, 0.075), 0.45)
        points = self.points * (x_scale, y_scale, 1) + (x, y, 0)
        unevenness = rng.uniform_skewed_low(0.1, 0.75) * rng.difficulty
        kernels.draw_strokes(canvas, points, radius, unevenness, sample_seed(rng))
        thinning = 0.0 if self.printed else rng.uniform_skewed_low(0, 0.6) * rng.difficulty
        for bitmap, (left, bottom, width, height, slant, tilt), bend in self.bitmaps:
            box = (x + left * x_scale, y + bottom * y_scale, width * x_scale, height * y_scale)
            kernels.draw_bitmap(canvas, bitmap, (*box, slant * x_scale / y_scale, tilt), thinning, bend)


def sample_seed(rng: Rng) -> int:
    return rng.randrange(1 << 31)


def layout_handwriting(rng: Rng, text: str, sources: Sequence[GlyphSource], width_scale: float) -> LineLayout:
    """Take most glyphs from the first of `sources`. A character that no source has becomes a random shape."""
    irregularity = 0.25 + 0.75 * rng.difficulty * rng.random() ** 0.5
    is_dataset = isinstance(sources[0], DatasetGlyphs)
    slant = (rng.symmetric_noise(0.35) + (0 if is_dataset else rng.uniform_skewed_low(0, 0.7))) * irregularity
    width_scale *= rng.log_uniform(0.8, 1.25) * (0.9 if is_dataset else 1.1)
    spacing = rng.uniform(0.2 - 0.32 * irregularity, 0.34) + (rng.uniform(0.1, 0.6) if rng.bernoulli(0.08) else 0)
    slope = rng.symmetric_noise(0.12) * irregularity
    size_decay = 1 - rng.uniform_skewed_low(0, 0.4 / max(len(text), 4)) * irregularity
    zero_scale, zero_lift = (rng.uniform(0.5, 0.9), rng.random() ** 2) if rng.should_degrade(0.3) else (1.0, 0.0)
    join_probability = rng.random() if rng.should_degrade(0.3) else 0.02 * rng.difficulty
    x_height, descender_scale, cursive_probability = 1 - X_HEIGHT_LINE, 1.0, 0.0
    if text[1:2].islower() and not any(map(str.isdigit, text)):
        x_height, slant = rng.uniform(0.28, 0.68), slant * rng.uniform(0.3, 1)
        cursive_probability = rng.choice((0, 0, 0.3, 0.6, 0.9, 1, 1)) * rng.difficulty
        descender_scale, letter_scale = rng.uniform(0.8, 1.8), (x_height / 0.62) ** rng.uniform(0.3, 0.9)
        spacing, width_scale = rng.uniform(0.03, 0.3) * letter_scale, width_scale * letter_scale
        if cursive_probability > 0.5:
            slant += rng.uniform_skewed_low(0, 0.7)
    reused_shapes: dict[str, GlyphShape] = {}
    strokes: list[np.ndarray] = []
    bitmaps, left, size, lift, previous = [], 0.0, 1.0, 0.0, ""
    for character in text:
        if character == " ":
            left += rng.uniform(0.1, 0.6)
            continue
        if character == RAISED_CENTS:
            cents_scale = rng.uniform(0.4, 0.62)
            lift, size, zero_scale = size * (1 - cents_scale) * rng.uniform(0.9, 1.3), size * cents_scale, 1.0
            spacing *= cents_scale
            if rng.bernoulli(0.5):
                underline = [(left, 0.15 - lift, 0), (left + 1.4 * size * width_scale + spacing, 0.12 - lift, 1)]
                strokes.insert(0, np.add(underline, (0, slope * left, 0)))
            continue
        if character not in reused_shapes or not rng.bernoulli(0.6):
            shape = _sample_shape(rng, character, sources, cursive=rng.bernoulli(0.7 * cursive_probability))
        else:
            shape = reused_shapes[character]
        if shape.is_spline:
            reused_shapes[character] = shape
        is_mark, is_trailing_zero = not character.isalnum(), character == "0" and bool(previous)
        y_scale = size * (1 + rng.symmetric_noise(0.25) * irregularity) * (zero_scale if is_trailing_zero else 1)
        x_scale = width_scale * (size + y_scale) / 2 * (1 + rng.symmetric_noise(0.35) * irregularity)
        baseline = slope * left + rng.symmetric_noise(0.14) * irregularity * (0.6 if character.islower() else 1) - lift
        baseline -= (1 - zero_scale) * zero_lift * (character == "0")
        if character in "79" and not lift and rng.should_degrade(0.15):
            baseline, y_scale = baseline + 0.2, y_scale * 1.2
        left += (rng.uniform(0.03, 0.12) + rng.uniform_skewed_low(-0.1, 0.2) * irregularity) * is_mark
        shear, tilt = slant + rng.symmetric_noise(0.25) * irregularity, rng.symmetric_noise(0.25) * irregularity
        if shape.bitmap is not None:
            bottom, height = baseline + (shape.bottom - 1) * y_scale, (shape.bottom - shape.top) * y_scale
            box = (left, bottom, shape.width * x_scale, height, shear, tilt)
            bitmaps.append(PositionedBitmap(shape.bitmap, box, rng.symmetric_noise(0.15) * irregularity))
        elif shape.points is not None:
            points = shape.points.copy()
            if shape.is_spline:
                jitter = 0.045 * irregularity * min(max(shape.width, shape.bottom - shape.top) + 0.1, 1) ** 2
                points = kernels.interpolate_spline(
                    points, jitter * (0.7 if character.islower() else 1), sample_seed(rng)
                )
            if character.islower():
                guide_lines = (-1, 0, 1 - x_height, 1, 1 + descender_scale)
                points[:, 1] = np.interp(points[:, 1], (-1, 0, X_HEIGHT_LINE, 1, 2), guide_lines)
            pose = (left, baseline, x_scale, y_scale, shear, tilt)
            points = kernels.transform_points(points, pose, 0.075 * irregularity, sample_seed(rng))
            if not previous and character.islower() and rng.bernoulli(0.4 * cursive_probability):  # an entry stroke
                start = np.array([(left - rng.uniform(0.1, 0.4), baseline + rng.symmetric_noise(0.1), 0)])
                strokes.append(_make_ligature(rng, start, points, baseline - x_height * y_scale))
            if strokes and not bitmaps and previous.isalnum() and not is_mark:
                if character.islower() and rng.bernoulli(cursive_probability * (1 if previous.islower() else 0.4)):
                    strokes.append(_make_ligature(rng, strokes[-1], points, baseline - x_height * y_scale))
                elif character.isdigit() and rng.bernoulli(
                    join_probability * (2.5 if previous + character == "00" else 0.4)
                ):
                    points[0, 2] = _LIGATURE_PRESSURE
            strokes.append(points)
        gap = spacing + rng.symmetric_noise(0.2) * irregularity * (0.5 if character.isalpha() else 1)
        if character == "0" and join_probability > 0.5:
            gap = min(gap, 0.05)
        left += shape.width * x_scale + (max(gap, 0.1) if is_mark or shape.width < 0.35 else gap)
        size, previous = size * size_decay, character
    if strokes and not bitmaps and previous.islower() and rng.bernoulli(0.5 * cursive_probability):  # an exit stroke
        end = np.array([(left + rng.uniform(0, 0.3), baseline - x_height * rng.uniform(0, 0.8), 0)])
        strokes.append(_make_ligature(rng, strokes[-1], end, baseline - x_height * y_scale))
    return LineLayout(np.concatenate(strokes) if strokes else np.zeros((0, 3)), bitmaps)


def _sample_shape(rng: Rng, character: str, sources: Sequence[GlyphSource], *, cursive: bool) -> GlyphShape:
    splines = load_spline_glyphs()
    if cursive and splines in sources and character in splines.cursive_characters:
        return splines.sample_cursive_shape(rng, character)
    candidates = [source for source in sources if character in source.characters]
    if not candidates:
        return splines.sample_shape(rng, character) if character in splines.characters else _sample_unknown_shape(rng)
    similar = [source for source in candidates if source.has_strokes == candidates[0].has_strokes]
    return (rng.choice(similar) if rng.bernoulli(0.2) else candidates[0]).sample_shape(rng, character)


def _sample_unknown_shape(rng: Rng) -> GlyphShape:
    """Return two or three random strokes, which are too many to pass for a digit."""
    stroke_lengths = [3 + rng.randrange(3), *(2 + rng.randrange(2) for _ in range(1 + rng.randrange(2)))]
    points = [(0.8 * rng.random(), rng.random(), index > 0) for length in stroke_lengths for index in range(length)]
    return make_spline_shape(np.array(points))


def _make_ligature(rng: Rng, previous: np.ndarray, current: np.ndarray, x_height_line: float) -> np.ndarray:
    """Return a quadratic Bezier stroke from the end of the glyph `previous` to the start of `current`."""
    stroke_ends = previous[np.append(previous[1:, 2] == 0, True), :2]
    start = stroke_ends[(stroke_ends @ (1, 0.6)).argmax()]  # not a dot or a crossbar
    end = current[0, :2]
    if end[0] > np.median(current[:, 0]) and end[1] > x_height_line - 0.15:  # a bowl, begun at its right
        end = current[np.abs(current[:, :2] - (current[:, 0].min(), x_height_line)).sum(1).argmin(), :2]
    control = start[0] + rng.uniform(0.3, 0.9) * (end[0] - start[0]), max(start[1], end[1]) + rng.uniform(-0.03, 0.15)
    t = np.linspace(0, 1, 7)[:, None]
    return np.hstack([(1 - t) ** 2 * start + 2 * t * (1 - t) * control + t**2 * end, (t > 0) * _LIGATURE_PRESSURE])


def sample_scribble(rng: Rng, width: float) -> np.ndarray:
    """Return the points, [N, 3], of a zigzag, a coil, a tangle or horizontal hatching."""
    kind, count = rng.randrange(4), int(8 + width * rng.log_uniform(3, 12))
    noise = np.random.default_rng(sample_seed(rng))
    x, y, indices = np.linspace(0, width, count), noise.random(count), np.arange(count)
    if kind == 0:
        y = indices % 2 * 0.7 + 0.3 * y
    elif kind == 1:
        x, y = x / 2 + 0.5 * np.cos(1.5 * indices) + width / 4, 0.4 + 0.45 * np.sin(1.5 * indices) + 0.2 * y
    elif kind == 2:
        x = x + noise.normal(0, 0.5, count)
    else:
        count = 5 + rng.randrange(6)
        x, y = (indices % 2 * 0.8 + 0.2 * y)[:count] * width, np.linspace(0.1, 0.9, count) + 0.2 * y[:count] - 0.1
    points = np.column_stack([x - x.min(), y, indices[:count] > 0])
    return kernels.interpolate_spline(points, 0.03, sample_seed(rng)) - (0, 1, 0)
