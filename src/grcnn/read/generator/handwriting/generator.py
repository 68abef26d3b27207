"""Generators of handwritten lines, as images and as pen strokes."""

import string
from typing import ClassVar

import numpy as np
from PIL import Image

from grcnn.errors import UsageError
from grcnn.io.strokes.types import Strokes
from grcnn.models.configs.recognition import REJECT_CHARACTER
from grcnn.read.generator.handwriting import degradations
from grcnn.read.generator.handwriting.base import LineGenerator
from grcnn.read.generator.handwriting.line_renderer import LineLayout
from grcnn.read.generator.handwriting.texts import MARKS
from grcnn.read.generator.rng import Rng
from grcnn.read.generator.settings import GeneratorSettings
from grcnn.transforms.amap import normalize_strokes, render_amap
from grcnn.transforms.ink import extract_ink

_TYPICAL_DIGIT_HEIGHT = 0.68  # as a fraction of the image's height
_MISORIENTED_FRACTION = 0.15  # of `rubbish_share`: rotated lines and pairs of lines


class HandwritingGenerator(LineGenerator):
    """Images of handwritten and printed lines. Each is a function of the settings and the call's arguments."""

    def __init__(self, settings: GeneratorSettings) -> None:
        super().__init__(settings, uses_fonts=settings.printed_share > 0)

    def batch(self, seed: int, count: int, height: int, channels: int = 1) -> tuple[np.ndarray, list[str]]:
        """Return light-on-black ink, uint8 [count, height, width, 1], and the labels."""
        rng = Rng(f"batch {seed}", self.settings.difficulty)
        layouts, labels = map(list, zip(*self.sample_lines(rng, count, with_negatives=True), strict=True))
        bounds = [layout.compute_bounds() for layout in layouts]
        aspect = np.quantile([box[2] for box in bounds], 0.7) * _TYPICAL_DIGIT_HEIGHT + 0.25
        width = max(height, 16 * round(aspect * height / 16))
        images = [_render_crop(rng, layout, box, height, width) for layout, box in zip(layouts, bounds, strict=True)]
        for index, label in enumerate(labels):
            # Without two of these digits, a rotated number can look like another number.
            is_asymmetric = sum(character in "23457" for character in label) > 1
            if is_asymmetric and rng.bernoulli(self.settings.rubbish_share * _MISORIENTED_FRACTION):
                images[index], labels[index] = _misorient_crop(rng, images[index], images[index - 1]), REJECT_CHARACTER
        return np.stack([extract_ink(image) for image in images])[..., None], labels

    def picture(self, seed: int) -> tuple[Image.Image, str]:
        """Return one grayscale crop, 32 to 64 pixels high, and its label."""
        rng = Rng(f"picture {seed}", self.settings.difficulty)
        ((layout, label),) = self.sample_lines(rng, 1, with_negatives=False)
        bounds, height = layout.compute_bounds(), round(rng.log_uniform(32, 64))
        width = round(height * (bounds[2] * _TYPICAL_DIGIT_HEIGHT + rng.uniform(0.2, 0.6)))
        return Image.fromarray(_render_crop(rng, layout, bounds, height, width)), label


def _render_crop(rng: Rng, layout: LineLayout, bounds: tuple[float, ...], height: int, width: int) -> np.ndarray:
    left, top, ink_width, ink_height = bounds
    if ink_height < 0.6 and not layout.printed:  # a lone mark keeps its size and its position on the line
        top, ink_height = -1.0, 1.25
    is_blank = not (len(layout.points) or layout.bitmaps)
    inset = rng.uniform(0.02, 0.16) * height if rng.should_degrade(0.35 if is_blank else 0.05) else 0
    canvas = np.zeros((height, width), np.float32)
    degradations.add_frame(rng, canvas, inset)
    inset += 0.06 * height * bool(inset)
    inner_height, inner_width = height - 2 * inset, width - 2 * inset
    # Text detectors crop print tightly, and printers squeeze or stretch it.
    max_squeeze, max_stretch, min_size = (1.7, 1.4, 0.55) if layout.printed else (1.3, 1.25, 0.5)
    y_scale = inner_height * min(rng.uniform(min_size, 0.95), 0.97 / ink_height)
    y_scale = min(y_scale, max_squeeze * inner_width / ink_width)
    x_scale = min(y_scale * rng.uniform(1, max_stretch), 0.99 * inner_width / ink_width)
    x = (inner_width - ink_width * x_scale) * min(max(rng.uniform(-0.25, 1.15), 0), 1) - left * x_scale
    if layout.printed and rng.should_degrade(0.08):  # the crop clips the last character
        x = inner_width - (left + ink_width - rng.uniform(0, 0.1)) * x_scale
    y = (inner_height - ink_height * y_scale) * (0.5 + rng.symmetric_noise(0.55)) - top * y_scale
    layout.render(rng, canvas, (x + inset, y + inset), (x_scale, y_scale))
    if layout.printed:
        canvas = degradations.degrade_print(rng, canvas, y_scale)
    if not layout.printed or rng.bernoulli(0.5):
        degradations.add_surroundings(rng, canvas, y + inset)
    if is_blank:
        degradations.add_dirt(rng, canvas)
    return degradations.simulate_scan(rng, canvas, height / 32, pattern_probability=0.2 if layout.printed else 0.6)


def _misorient_crop(rng: Rng, crop: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Return `crop` upside down, on its side, or stacked on `other`, at its original size."""
    height, width = crop.shape
    kind, background = rng.randrange(3), int(np.median(crop))
    if kind == 0:
        return crop[::-1, ::-1].copy()
    if kind == 1:
        pixels, new_width = np.rot90(crop, rng.choice((1, 3))), height
    else:
        pixels, new_width = np.vstack([crop, np.clip(other + (background - np.median(other)), 0, 255)]), width * 2 // 3
    image = Image.new("L", (width, height), background)
    resized = Image.fromarray(pixels.astype(np.uint8)).resize((new_width, height), Image.Resampling.BILINEAR)
    image.paste(resized, (rng.randrange(width - new_width + 1), 0))
    return np.array(image)


class StrokeGenerator(LineGenerator):
    """Lines of pen strokes. Each is a function of the settings and the call's arguments."""

    length_weights: ClassVar[dict[int, int]] = {1: 25, 2: 20, 3: 20, 4: 14, 5: 9, 6: 6, 8: 4, 10: 2}
    default_alphabet = frozenset(string.digits + MARKS)

    def __init__(self, settings: GeneratorSettings) -> None:
        super().__init__(settings, uses_fonts=False)
        for name, dataset in zip(settings.hands, self.glyph_datasets, strict=True):
            if not dataset.has_strokes:
                raise UsageError(f"{name}: contains images, which have no strokes; remove it from hands")

    def batch(self, seed: int, count: int, height: int, channels: int = 5) -> tuple[np.ndarray, list[str]]:
        """Return AMAPs, uint8 [count, height, width, 5], and the labels."""
        rng = Rng(f"batch {seed}", self.settings.difficulty)
        lines = self.sample_lines(rng, count, with_negatives=True)
        normalized = [normalize_strokes(_skew_points(rng, layout), height) for layout, _ in lines]
        ink_widths = [float(points[:, 0].max(initial=0)) for points in normalized]
        width = max(height, 16 * round((np.quantile(ink_widths, 0.85) + 0.3 * height) / 16))
        amaps = []
        for points, ink_width in zip(normalized, ink_widths, strict=True):
            x_scale = min(1, (width - 4) / max(ink_width, 1))
            left = (width - ink_width * x_scale) * rng.uniform(0.3, 0.7)
            amaps.append(render_amap(points * (x_scale, 1, 1), height, width, left))
        return np.stack(amaps), [label for _, label in lines]

    def picture(self, seed: int) -> tuple[Strokes, str]:
        """Return one line of strokes and its label."""
        rng = Rng(f"picture {seed}", self.settings.difficulty)
        ((layout, label),) = self.sample_lines(rng, 1, with_negatives=False)
        return Strokes(_skew_points(rng, layout), f"generated#{seed}"), label


def _skew_points(rng: Rng, layout: LineLayout) -> np.ndarray:
    x, y, pressure = layout.points.T
    skew = rng.symmetric_noise(0.15) * rng.difficulty
    return np.column_stack([x - skew * y, y + skew * x, pressure > 0])
