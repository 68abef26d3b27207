"""Compositing masks into a color image: backgrounds, fills, outlines, shadows and depth."""

import math
from typing import NamedTuple

import numpy as np

from grcnn.read.generator import filters, kernels
from grcnn.read.generator.colors import (
    BLACK,
    WHITE,
    Color,
    blend_colors,
    compute_luminance,
    sample_color,
    sample_contrasting_color,
    sample_text_and_background_colors,
)
from grcnn.read.generator.masks import Masks
from grcnn.read.generator.rng import Rng
from grcnn.read.generator.textures import Textures


class TextMetrics(NamedTuple):
    """Sizes in the image's pixels, which bound the degradations so that the text stays legible."""

    size: float  # the lesser of a letter's height and its somewhat enlarged width
    stroke: float


class Compositor:
    """Paints one image."""

    def __init__(self, rng: Rng, textures: Textures, metrics: TextMetrics, shape: tuple[int, int, int]) -> None:
        self._rng, self._textures, self._metrics = rng, textures, metrics
        self._text_color, self._background = sample_text_and_background_colors(rng)
        self.contrast = abs(compute_luminance(self._text_color) - compute_luminance(self._background))
        self.is_cluttered = False  # whether a texture or an effect has already made the text harder to read
        self._image = np.zeros(shape, np.float32)
        self._full_mask = np.ones((1, *shape[1:]), np.float32)

    def composite_layers(self, masks: Masks) -> np.ndarray:
        rng, (size, stroke) = self._rng, self._metrics
        self._paint_background(masks.outside)
        ink = masks.ink
        if stroke < 0.04 * size + 0.4 or (stroke < 0.15 * size and rng.should_degrade(0.22)):
            radius = rng.uniform(0.01, 0.04) * size
            ink, stroke = filters.dilate_mask(ink, radius), stroke + 2 * radius
        elif stroke > 2 and rng.should_degrade(0.1):
            ink = ink * ink
        if rng.should_degrade(0.17):
            self._paint_depth(ink, stroke)
        if size > 12 and stroke > 0.1 * size and rng.should_degrade(0.14):
            self._paint_outline(ink, stroke)
        self._paint_ink(ink, stroke)
        if rng.should_degrade(0.035):
            self._paint_obstacle(stroke)
        return self._image

    def _fill_mask(
        self, mask: np.ndarray, color: Color, field: np.ndarray | None = None, amplitude: Color = BLACK
    ) -> None:
        if len(self._image) == 1:
            color, amplitude = (compute_luminance(color),) * 3, (compute_luminance(amplitude),) * 3
        kernels.composite_color(self._image, mask, color, mask if field is None else field, amplitude)

    def _sample_amplitude(self, magnitude: float) -> Color:
        """A luminance change of `magnitude`, with some change of hue."""
        rng = self._rng
        tint = abs(magnitude) * rng.uniform_skewed_low(0, 1.2)
        red, blue = rng.symmetric_noise(tint), rng.symmetric_noise(tint)
        return magnitude + red, magnitude - 0.51 * red - 0.19 * blue, magnitude + blue

    def _sample_detailed_field(self) -> np.ndarray:
        return self._textures.sample_detailed(self._rng, *self._image.shape)

    def _sample_smooth_field(self) -> np.ndarray:
        return self._textures.sample_smooth(self._rng, *self._image.shape[1:])

    def _paint_background(self, outside: np.ndarray | None) -> None:
        rng = self._rng
        if rng.should_degrade(0.3):
            strength = rng.uniform_skewed_low(0.06, 0.55) * min(1.0, 0.3 + self._metrics.stroke / 3)
            self.is_cluttered = strength > 0.3
            self._fill_mask(
                self._full_mask,
                self._background,
                self._sample_detailed_field(),
                self._sample_amplitude(strength * self.contrast),
            )
        elif rng.should_degrade(0.4):
            strength = rng.uniform_skewed_low(0.04, 0.4)
            self._fill_mask(
                self._full_mask,
                self._background,
                self._sample_smooth_field(),
                self._sample_amplitude(strength * self.contrast),
            )
        else:
            self._fill_mask(self._full_mask, self._background)
        if outside is not None:
            field = self._sample_detailed_field() if rng.bernoulli(0.4) else None
            amplitude = BLACK if field is None else self._sample_amplitude(rng.uniform(0.05, 0.3))
            self._fill_mask(
                outside, blend_colors(self._background, sample_color(rng), rng.uniform(0.4, 1)), field, amplitude
            )

    def _paint_depth(self, ink: np.ndarray, stroke: float) -> None:
        rng, size = self._rng, self._metrics.size
        angle = rng.uniform(0.3, 2.0) if rng.bernoulli(0.7) else rng.random_angle()
        radius = min(rng.uniform(0.04, 0.16) * size, 1.3 * stroke)
        shift_x, shift_y = radius * math.cos(angle), radius * math.sin(angle)
        shade = blend_colors(self._background, BLACK, rng.uniform(0.4, 0.95))
        if abs(compute_luminance(shade) - compute_luminance(self._text_color)) < 0.5 * self.contrast:
            shade, self.is_cluttered = blend_colors(self._background, self._text_color, rng.uniform(0.25, 0.55)), True
        kind = rng.random()
        if kind < 0.35:
            self._fill_mask(
                filters.extrude_mask(ink, shift_x, shift_y),
                shade if kind < 0.2 else blend_colors(self._text_color, self._background, 0.55),
            )
        elif kind < 0.55:
            self._fill_mask(filters.translate_mask(ink, shift_x, shift_y), shade)
        elif kind < 0.82:
            self._fill_mask(
                filters.gaussian_blur(filters.translate_mask(ink, shift_x, shift_y), rng.uniform(0.03, 0.08) * size),
                shade,
            )
        else:
            glow = blend_colors(self._text_color, sample_color(rng), rng.uniform(0, 0.5))
            self._fill_mask(filters.gaussian_blur(ink, rng.uniform(0.06, 0.15) * size), glow)

    def _paint_outline(self, ink: np.ndarray, stroke: float) -> None:
        rng, size = self._rng, self._metrics.size
        radius = max(rng.uniform(0.035, 0.09) * size, 0.8)
        if stroke > 0.14 * size and rng.bernoulli(0.3):  # hollow letters
            edge = self._text_color
            self._text_color = blend_colors(self._background, sample_color(rng), rng.uniform_skewed_low(0, 0.4))
            radius, self.is_cluttered = min(radius, 0.06 * size), True
        else:
            edge = sample_contrasting_color(rng, self._text_color, 0.35)
            self.is_cluttered |= abs(compute_luminance(edge) - compute_luminance(self._background)) > 0.15
            if rng.bernoulli(0.15):
                self._fill_mask(filters.dilate_mask(ink, 1.8 * radius), sample_contrasting_color(rng, edge, 0.3))
        self._fill_mask(filters.dilate_mask(ink, radius), edge)

    def _paint_ink(self, ink: np.ndarray, stroke: float) -> None:
        rng, (_, height, width) = self._rng, ink.shape
        if not self.is_cluttered and rng.should_degrade(0.1):
            self._fill_mask(
                ink,
                self._text_color,
                self._sample_detailed_field(),
                self._sample_amplitude(rng.uniform(0.1, 0.5) * self.contrast),
            )
        elif rng.should_degrade(0.18):
            field = kernels.make_gradient(0.0, rng.random_sign() * rng.log_uniform(2.5, 8) / height, 0.0, height, width)
            field = field if rng.bernoulli(0.6) else self._sample_smooth_field()
            self._fill_mask(ink, self._text_color, field, self._sample_amplitude(rng.uniform(0.1, 0.4) * self.contrast))
        else:
            self._fill_mask(ink, self._text_color)
        if rng.should_degrade(0.03):  # a logo in two colors
            side = kernels.make_gradient(float(rng.random_sign()), 0.0, rng.symmetric_noise(0.4 * width), height, width)
            self._fill_mask(ink * side.clip(0), sample_contrasting_color(rng, self._background, 0.3))
        if stroke > 2.2 and rng.should_degrade(0.07):  # raised or engraved
            angle = rng.random_angle()
            lit = ink - filters.translate_mask(ink, 0.35 * stroke * math.cos(angle), 0.35 * stroke * math.sin(angle))
            self._fill_mask(rng.uniform(0.3, 0.7) * lit.clip(0), WHITE)
            self._fill_mask(-rng.uniform(0.3, 0.7) * lit.clip(None, 0), BLACK)
            self.is_cluttered = True
        elif stroke > 2.2 and not self.is_cluttered and rng.should_degrade(0.04):  # worn paint
            self._fill_mask(0.55 * (3 * self._sample_detailed_field()[:1] - 1).clip(0, 1), self._background)
            self.is_cluttered = True

    def _paint_obstacle(self, stroke: float) -> None:
        """A wire, a twig or a joint between panels, thinner than the letters' strokes."""
        rng, (_, height, width) = self._rng, self._image.shape
        angle, sharpness = rng.random_angle(), 1 / max(rng.uniform(0.3, 0.7) * stroke, 0.7)
        dx, dy = sharpness * math.cos(angle), sharpness * math.sin(angle)
        offset = dx * rng.symmetric_noise(width / 2) + dy * rng.symmetric_noise(height / 2)
        line = 1 - abs(kernels.make_gradient(dx, dy, offset, height, width))
        self._fill_mask(line, blend_colors(self._background, sample_color(rng), rng.random()))
