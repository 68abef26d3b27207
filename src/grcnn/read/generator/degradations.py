"""Camera degradations: lighting, blur, low resolution, sensor noise and JPEG."""

import math
from functools import cache

import numpy as np

from grcnn.read.generator import filters, kernels
from grcnn.read.generator.colors import compute_luminance
from grcnn.read.generator.compositing import TextMetrics
from grcnn.read.generator.compression import simulate_jpeg
from grcnn.read.generator.rng import Rng
from grcnn.read.generator.textures import Textures

_NOISE_STARTS = 1 << 16


@cache
def _get_noise_table(size_log2: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal(2 * _NOISE_STARTS + (1 << size_log2), np.float32)


def apply_camera_effects(
    rng: Rng, textures: Textures, image: np.ndarray, metrics: TextMetrics, contrast: float, is_cluttered: bool
) -> np.ndarray:
    _, height, width = image.shape
    is_distant = rng.should_degrade(0.27)  # far away, dim and soft; the rest is close or was designed on a screen
    contrast *= _apply_lighting(rng, textures, image, contrast, is_distant)

    # One bound covers blur, shake and downsampling together; it is lower for small, thin or cluttered text.
    max_sigma = (
        min(0.088 * metrics.size, 0.35 + 0.55 * metrics.stroke) * (0.6 if is_cluttered else 1.0) * rng.difficulty
    )
    sigma = max_sigma * (rng.uniform(0.3, 1.0) if is_distant else rng.uniform_skewed_low(0.1, 0.62))
    kind, shrink = rng.random(), 1.0
    if kind < 0.12:
        angle = rng.symmetric_noise(0.5) if rng.bernoulli(0.5) else rng.random_angle()
        image = filters.motion_blur(image, 3 * sigma * math.cos(angle), 3 * sigma * math.sin(angle))
        sigma *= 0.5
    elif kind < 0.6 and sigma > 0.55:
        shrink = min(sigma / 0.55, max(metrics.size / 8, 1.0))
        sigma *= 0.65
    if sigma > 0.3:
        image = filters.gaussian_blur(image, sigma)
    if shrink > 1:
        image = kernels.resize_bilinear(image, max(round(height / shrink), 1), max(round(width / shrink), 1))

    if rng.should_degrade(0.6):
        strength = contrast * rng.uniform_skewed_low(0.005, 0.05 if is_cluttered or not rng.bernoulli(0.15) else 0.13)
        kernels.add_noise(image, _get_noise_table(image[0].size.bit_length())[rng.randrange(_NOISE_STARTS) :], strength)
    if rng.should_degrade(0.15):  # the halo of sharpening
        image += rng.uniform(0.4, 1.4) * (image - filters.gaussian_blur(image, rng.uniform(0.7, 1.3)))
    if rng.should_degrade(0.4):
        coarseness = rng.uniform_skewed_low(0.2, 2.0) * min(1.0, 2 * contrast) / shrink
        simulate_jpeg(image, coarseness, rng.randrange(8), rng.randrange(8))
    return kernels.resize_bilinear(image, height, width) if shrink > 1 else image


def _apply_lighting(rng: Rng, textures: Textures, image: np.ndarray, contrast: float, is_distant: bool) -> float:
    """Apply lighting to `image` in place, and return the fraction of its contrast that remains."""
    channels, height, width = image.shape
    if not is_distant and not rng.should_degrade(0.3):
        return 1.0
    gain = rng.uniform(0.3, 0.85) if is_distant else rng.uniform(0.65, 1.05)
    gain = max(gain, min(0.11 / contrast, 1.0))
    haze = max(1 - gain, 0.0) * (rng.uniform(0.05, 0.45) if rng.bernoulli(0.85) else rng.random())
    warmth, green = rng.symmetric_noise(0.16), rng.symmetric_noise(0.04)
    gains = gain * (1 + warmth), gain * (1 + green), gain * (1 - warmth)
    if rng.bernoulli(0.12):  # the edge of a shadow
        angle, sharpness = rng.random_angle(), rng.log_uniform(3, 20) / height
        dx, dy = sharpness * math.cos(angle), sharpness * math.sin(angle)
        light = kernels.make_gradient(dx, dy, rng.symmetric_noise(dx * width / 2), height, width)
    else:
        light = textures.sample_smooth(rng, height, width)
    unevenness = rng.uniform_skewed_low(0.02, 0.35) * min(1.0, 2 * contrast)
    kernels.apply_exposure(image, gains if channels == 3 else (compute_luminance(gains),) * 3, haze, light, unevenness)
    if rng.bernoulli(0.06):  # glare
        glare = rng.uniform(0.2, 0.55) * textures.sample_smooth(rng, height, width).clip(0)
        kernels.composite_color(image, glare, (1.0, 1.0, 1.0), glare, (0.0, 0.0, 0.0))
    return gain
