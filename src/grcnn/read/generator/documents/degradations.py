"""Printers, pens, copiers and scanners. An ink map is float32 [H, W], 0 for paper and 1 for ink, at `EM` pixels."""

import math
from functools import cache

import cv2
import numpy as np

from grcnn.read.generator.compression import simulate_jpeg
from grcnn.read.generator.rng import Rng

_NOISE_SIZE = 1 << 21


@cache
def _get_noise_table() -> np.ndarray:
    return np.random.default_rng(0).standard_normal(_NOISE_SIZE, np.float32)


def sample_noise(rng: Rng, shape: tuple[int, ...], cell_height: float = 1, cell_width: float = 1) -> np.ndarray:
    """Gaussian noise of `shape`, interpolated between knots `cell_height` by `cell_width` pixels apart."""
    rows, columns = int(shape[0] / cell_height) + 1, int(shape[1] / cell_width) + 1
    start = rng.randrange(_NOISE_SIZE // 2)
    knots = _get_noise_table()[start : start + rows * columns]
    knots = knots if len(knots) == rows * columns else np.resize(knots, rows * columns)
    if cell_height == cell_width == 1:
        return knots.reshape(rows, columns)[:-1, :-1]
    return cv2.resize(knots.reshape(rows, columns), (shape[1], shape[0]))


def resize_image(image: np.ndarray, height: float, width: float, interpolation: int = cv2.INTER_AREA) -> np.ndarray:
    return cv2.resize(image, (max(round(width), 1), max(round(height), 1)), interpolation=interpolation)


def blur_image(image: np.ndarray, sigma: float) -> np.ndarray:
    size = 2 * int(2 * sigma + 0.5) + 1
    return cv2.GaussianBlur(image, (size, size), sigma)


def _blur_strokes(ink: np.ndarray, sigma: float, stroke_width: float) -> np.ndarray:
    """Rescaled so that a stroke's center is about 1, however thin or faded it was."""
    soft = blur_image(ink, sigma)
    return soft / max(min(float(soft.max()), math.erf(stroke_width / (2.83 * sigma))), 0.2)


def _apply_threshold(image: np.ndarray, level: float, slope: float) -> np.ndarray:
    return ((image - level) * slope + 0.5).clip(0, 1)


def print_thermal(rng: Rng, ink: np.ndarray) -> np.ndarray:
    """A grid of square dots, with dead heating elements and uneven fading."""
    height, width = ink.shape
    dots = resize_image(ink, height / rng.uniform(1.3, 2.3), width / rng.uniform(1.5, 2.5))
    dots = _apply_threshold(dots, rng.uniform(0.3, 0.55) * float(dots.max()), rng.log_uniform(3, 20))
    if rng.should_degrade(0.35):
        dots *= 1 - rng.uniform(0.4, 1) * (sample_noise(rng, (1, dots.shape[1])) > rng.uniform(1.1, 2.2))
    if rng.should_degrade(0.12):  # the paper slips, and a row of dots is lost
        dots[rng.randrange(max(len(dots) // 2, 1))] *= rng.uniform(0, 0.4)
    if rng.should_degrade(0.2):  # isolated dots do not heat the paper enough
        dots *= (blur_image(dots, 1.2) * rng.uniform(1.8, 3)).clip(0, 1)
    if rng.should_degrade(0.4):
        dots *= (1 - rng.uniform(0.1, 0.4) * abs(sample_noise(rng, dots.shape))).clip(0)
    return resize_image(dots, height, width, cv2.INTER_LINEAR)


def print_dot_matrix(rng: Rng, ink: np.ndarray) -> np.ndarray:
    height, width = ink.shape
    row_pitch, column_pitch = rng.uniform(3.0, 4.3), rng.uniform(2.2, 3.8)
    dots = resize_image(ink, height / row_pitch, width / column_pitch)
    dots = _apply_threshold(dots, rng.uniform(0.3, 0.45) * float(dots.max()), 8)
    dots *= (1 - rng.uniform_skewed_low(0, 0.35) * abs(sample_noise(rng, dots.shape))).clip(0)
    pin = np.array([0.05, 0.9, 1, 0.5] if rng.bernoulli(0.6) else [0, 0.7, 1, 0.1], np.float32)
    row = pin if rng.bernoulli(0.6) else np.ones(4, np.float32)
    pattern = np.kron(dots, np.outer(pin, row))
    return resize_image(pattern, height, width, cv2.INTER_LINEAR)


def fade_ink(rng: Rng, ink: np.ndarray) -> np.ndarray:
    """A worn ribbon, old thermal paper or a failing pen."""
    fading = sample_noise(rng, ink.shape, rng.log_uniform(6, 60), rng.log_uniform(8, 60))
    return ink * (0.85 + rng.uniform(0.08, 0.3) * fading).clip(0.3, 1)


def copy_page(rng: Rng, ink: np.ndarray, stroke_width: float) -> np.ndarray:
    """A copier or a fax machine: blur, then a noisy threshold that thickens or breaks the strokes."""
    height, width = ink.shape
    soft = _blur_strokes(ink, rng.uniform(0.6, 1.0 + 0.9 * rng.difficulty), stroke_width)
    soft += rng.uniform_skewed_low(0.03, 0.2) * rng.difficulty * sample_noise(rng, ink.shape, 2.5, 2.5)
    if rng.should_degrade(0.4):
        soft += rng.uniform(0.03, 0.12) * sample_noise(rng, ink.shape, 20, 24)
    level = rng.uniform(0.2, 0.58) + (0.12 * rng.random() if stroke_width > 3.6 else 0)
    if rng.should_degrade(0.25):
        soft = resize_image(soft, height / rng.uniform(1.6, 3.4), width / rng.uniform(1.5, 2.2), cv2.INTER_LINEAR)
        return resize_image(_apply_threshold(soft, 0.9 * level, 30), height, width, cv2.INTER_NEAREST)
    return _apply_threshold(soft, level, 12)


def add_dirt(rng: Rng, ink: np.ndarray) -> np.ndarray:
    """Specks, a halftone tint, show-through and pen strokes."""
    height, width = ink.shape
    if rng.should_degrade(0.13):
        specks = sample_noise(rng, ink.shape, 2.2, 2.2)
        ink = np.maximum(ink, _apply_threshold(specks, rng.uniform(1.5, 2.9), 4))
    if rng.should_degrade(0.03):
        ink = np.maximum(ink, rng.uniform(0.25, 0.7) * (sample_noise(rng, ink.shape, 1.5, 1.5) > rng.uniform(0.2, 1)))
    if rng.should_degrade(0.04):
        ink = np.maximum(
            ink, rng.uniform(0.08, 0.28) * np.roll(blur_image(ink, 1.5)[:, ::-1], rng.randrange(height), 0)
        )
    if rng.should_degrade(0.04):
        x = rng.randrange(width)
        knots = np.array([[x + rng.symmetric_noise(90), rng.uniform(-0.4, 1.4) * height] for _ in range(3)])
        t = np.linspace(0, 1, 12)[:, None]
        curve = (1 - t) ** 2 * knots[0] + 2 * t * (1 - t) * knots[1] + t**2 * knots[2]
        stroke = cv2.polylines(np.zeros_like(ink), [curve.astype(np.int32)], False, (1,), 1 + rng.randrange(3))
        ink = np.maximum(ink, stroke * rng.uniform(0.4, 1))
    return ink.astype(np.float32, copy=False)


def distort_handwriting(rng: Rng, ink: np.ndarray, strength: float) -> np.ndarray:
    """Slant and elastic distortion, with displacements in proportion to `strength`. The map grows by a margin."""
    height, width = ink.shape
    slant = rng.symmetric_noise(0.55) + 0.05
    margin_x, margin_y = round(0.3 * abs(slant) * height + 0.06 * height), round(0.04 * height)
    shape = height + 2 * margin_y, width + 2 * margin_x
    y = np.arange(shape[0], dtype=np.float32)[:, None] - margin_y
    x = np.arange(shape[1], dtype=np.float32) - margin_x
    amplitude, fine, coarse = 0.024 * height * strength, 0.26 * height, 0.7 * height
    local_slant = slant + 0.1 * strength * sample_noise(rng, (1, shape[1]), 2, coarse)
    local_size = 1 + 0.075 * strength * sample_noise(rng, (1, shape[1]), 2, coarse)
    shift_x, shift_y = (sample_noise(rng, (1, shape[1]), 2, cell) for cell in (coarse, 2 * height))
    map_x = amplitude * sample_noise(rng, shape, fine, fine) + (x + 2.5 * amplitude * shift_x)
    map_x += local_slant * (y - height / 2)
    map_y = amplitude * sample_noise(rng, shape, fine, fine) + (height / 2 + amplitude * shift_y)
    map_y += local_size * (y - height / 2)
    return cv2.remap(ink, map_x, map_y, cv2.INTER_LINEAR)


def change_pen(rng: Rng, ink: np.ndarray, stroke_width: float) -> np.ndarray:
    """Moves the stroke width toward a ballpoint's or a felt pen's, and varies the pressure."""
    soft = _blur_strokes(ink, max(0.3 * stroke_width, 0.6), stroke_width)
    level = rng.uniform(0.2, 0.62 if stroke_width > 2.2 else 0.4)
    ink = _apply_threshold(soft, level, rng.uniform(2.6, 4)) * (soft > 0.04)
    return ink * (0.85 + rng.uniform_skewed_low(0.03, 0.25) * sample_noise(rng, ink.shape, 6, 6)).clip(0.3, 1)


def scan_ink(rng: Rng, ink: np.ndarray, scale: float, height: int, width: int) -> np.ndarray:
    """Samples `ink` at `scale` times its resolution, on paper, and resizes it to float32 [1, height, width] in 0..1."""
    size = min(len(ink) * scale, 1.25 * height), min(ink.shape[1] * scale * rng.uniform(0.9, 1.15), 1.25 * width)
    if not rng.should_degrade(0.25):  # else the scan is aliased
        ink = blur_image(ink, rng.uniform(0.3, 0.55) * len(ink) / size[0])
    ink = resize_image(ink, *size, cv2.INTER_LINEAR)
    ink /= max(float(ink.max()), 0.35)
    if rng.should_degrade(0.3):
        ink += rng.uniform(0.3, 1.5) * (ink - blur_image(ink, 1.0))
    elif rng.should_degrade(0.12):
        ink = blur_image(ink, rng.uniform(0.4, 0.4 + 0.02 * size[0]))
    contrast = rng.uniform(0.15, 0.6) if rng.should_degrade(0.2) else rng.uniform(0.7, 1.35)
    paper = rng.uniform(0.5, 0.95) if rng.should_degrade(0.3) else rng.uniform(0.97, 1.06)
    image = paper - (paper * contrast) * ink
    if rng.should_degrade(0.4):
        image += contrast * rng.uniform_skewed_low(0.005, 0.08) * sample_noise(rng, image.shape)
    if rng.should_degrade(0.2):
        image += contrast * rng.uniform_skewed_low(0.02, 0.15) * sample_noise(rng, image.shape, 16, 40)
    image = np.ascontiguousarray(image.clip(0, 1))
    if rng.should_degrade(0.35):
        simulate_jpeg(
            image[None], rng.uniform_skewed_low(0.15, 1.6) * min(contrast, 1.0), rng.randrange(8), rng.randrange(8)
        )
    image = resize_image(image, height, width, cv2.INTER_LINEAR)
    return (1 - image if rng.bernoulli(0.04) else image)[None]
