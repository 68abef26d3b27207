"""Form rules, dirt, paper and scanner artifacts. A canvas is float32 [H, W], from 0 for no ink to 1."""

import math

import numpy as np
from PIL import Image

from grcnn.read.generator.compression import simulate_jpeg
from grcnn.read.generator.filters import gaussian_blur
from grcnn.read.generator.handwriting import kernels
from grcnn.read.generator.handwriting.line_renderer import sample_seed
from grcnn.read.generator.rng import Rng


def draw_rule(
    canvas: np.ndarray, start: tuple[float, float], end: tuple[float, float], radius: float, opacity: float
) -> None:
    points = np.linspace((*start, opacity), (*end, opacity), 2 + int(math.dist(start, end) / 16))
    points[0, 2] = 0
    kernels.draw_strokes(canvas, points, radius, 0.0, 0)


def add_surroundings(rng: Rng, canvas: np.ndarray, baseline: float) -> None:
    """Draw what a crop of a form includes: rules, the edges of the field's box, and fragments of adjacent lines."""
    height, width = canvas.shape
    radius = height * rng.uniform(0.01, 0.028)
    opacity = rng.uniform(0.3, 1)
    skew = rng.symmetric_noise(0.08) * height
    min_rule_y = max(baseline - 0.04 * height, 0.7 * height)
    for probability, y in ((0.35, rng.uniform(min_rule_y, height)), (0.15, rng.uniform(0, 0.12) * height)):
        if rng.should_degrade(probability):
            draw_rule(canvas, (-9, y - skew / 2), (width + 9, y + skew / 2), radius, opacity)
    if rng.should_degrade(0.05):  # dotted or dashed
        y, pitch = rng.uniform(min_rule_y, height), height * rng.uniform(0.1, 0.3)
        dash = pitch * rng.choice((0, 0, 0.3, 0.55))
        starts = np.arange(-pitch * rng.random(), width, pitch).repeat(2)
        is_drawing = np.arange(len(starts)) % 2
        kernels.draw_strokes(
            canvas,
            np.column_stack([starts + dash * is_drawing, y + 0 * is_drawing, opacity * is_drawing]),
            radius,
            0.0,
            0,
        )
    for x in (rng.uniform(0, 0.08) * height, width - rng.uniform(0, 0.08) * height):
        if rng.should_degrade(0.04):
            draw_rule(canvas, (x, -9), (x, height + 9), radius, opacity)
    if rng.should_degrade(0.08):
        x, depth, side = rng.random() * width, rng.uniform(0.03, 0.14) * height, rng.randrange(2)
        y = height * side + depth * (1 - 2 * side)
        draw_rule(canvas, (x, height * (1.4 * side - 0.2)), (x + rng.symmetric_noise(height / 3), y), radius, opacity)


def add_frame(rng: Rng, canvas: np.ndarray, inset: float) -> None:
    """Draw a field's box `inset` pixels inside the crop, unless `inset` is 0."""
    if inset:
        (height, width), bevel = canvas.shape, len(canvas) * rng.choice((0, 0, 0.06, 0.12))
        quarter = np.array([(inset, inset + bevel), (inset + 0.3 * bevel, inset + 0.3 * bevel), (inset + bevel, inset)])
        top = np.vstack([quarter, quarter[::-1] * (-1, 1) + (width, 0)])
        ring = np.vstack([top, top[::-1] * (1, -1) + (0, height), top[:1]])
        points = np.column_stack([ring, rng.uniform(0.4, 1) * (np.arange(len(ring)) > 0)])
        kernels.draw_strokes(canvas, points, height * rng.uniform(0.012, 0.03), 0.0, 0)


def add_dirt(rng: Rng, canvas: np.ndarray) -> None:
    """Draw dust specks and a fold line."""
    height, width = canvas.shape
    for _ in range(rng.randrange(5)):
        x, y, max_length = rng.random() * width, rng.random() * height, rng.uniform_skewed_low(0, 0.25) * height
        end = x + rng.symmetric_noise(max_length), y + rng.symmetric_noise(max_length)
        draw_rule(canvas, (x, y), end, height * rng.uniform(0.01, 0.05), rng.uniform(0.3, 1))
    if width > 2 * height and rng.bernoulli(0.25):
        x = rng.random() * width
        draw_rule(canvas, (x, -9), (x + rng.symmetric_noise(2), height + 9), height * 0.015, rng.uniform(0.3, 1))


def degrade_print(rng: Rng, canvas: np.ndarray, digit_height: float) -> np.ndarray:
    """Return `canvas` with uneven fading, a pen stroke across it, or a low scan resolution."""
    height, width = canvas.shape
    if rng.should_degrade(0.25):
        knots = np.random.default_rng(sample_seed(rng)).random((rng.choice((1, 3, 8)), 2 + width // 10), np.float32)
        fading = np.asarray(Image.fromarray(knots).resize((width, height), Image.Resampling.BILINEAR))
        canvas = canvas * (1 - rng.uniform(0.3, 0.85) * fading)
    if rng.should_degrade(0.05):
        x, x_offset = rng.random() * width, rng.random_sign() * rng.uniform(0.3, 2.5) * height
        radius = height * rng.uniform(0.02, 0.05)
        draw_rule(canvas, (x - x_offset, -9), (x + x_offset, height + 9), radius, rng.uniform(0.3, 1))
    if rng.should_degrade(0.5) and (scale := rng.log_uniform(9, 20) / digit_height) < 1:
        small = Image.fromarray(canvas).resize((round(width * scale), round(height * scale)), Image.Resampling.BOX)
        canvas = np.array(small.resize((width, height), Image.Resampling.BILINEAR))
    if rng.should_degrade(0.2):  # a scanner's tone curve, which thins or thickens the strokes
        canvas = (canvas / max(float(canvas.max()), 0.2)) ** rng.log_uniform(0.5, 2)
    return (canvas * rng.uniform(1, 1.4) / max(float(canvas.max()), 0.2)).clip(0, 1)


def simulate_scan(rng: Rng, canvas: np.ndarray, detail_size: float, pattern_probability: float = 0.6) -> np.ndarray:
    """Return a uint8 grayscale scan. `detail_size` is in pixels; `pattern_probability` is that of security paper."""
    if rng.should_degrade(0.04):  # a scanner set to black and white
        return np.where(canvas > rng.uniform(0.25, 0.4), 0, 255).astype(np.uint8)
    contrast = rng.uniform(0.85 - 0.6 * rng.difficulty, 0.95)
    background = np.zeros_like(canvas)
    if rng.should_degrade(pattern_probability):
        strength, period = rng.uniform_skewed_low(0.06, 0.45), detail_size * rng.log_uniform(2.3, 7)
        angle = math.pi / 2 + rng.symmetric_noise(0.6) if rng.bernoulli(0.6) else rng.random_angle()
        kernels.add_guilloche(background, strength, period, angle, sample_seed(rng))
        if rng.bernoulli(0.4):
            kernels.add_guilloche(
                background,
                0.6 * strength,
                period * rng.log_uniform(0.7, 1.5),
                rng.random_angle(),
                sample_seed(rng),
            )
    if rng.should_degrade(0.1):  # the edge of a tinted field
        edge = rng.randrange(len(background))
        background[slice(edge) if rng.bernoulli(0.5) else slice(edge, None)] += rng.uniform(0.1, 0.6)
    image = ((1 - contrast * canvas) * (1 - contrast * background.clip(0, 0.7)))[None]
    image = gaussian_blur(image, detail_size * rng.uniform(0.25, 0.4 + 0.4 * rng.difficulty))
    image *= rng.uniform(1 - 0.5 * rng.difficulty, 1)
    kernels.add_grain(image[0], rng.uniform_skewed_low(0, 0.05) * contrast * rng.difficulty, sample_seed(rng))
    if rng.should_degrade(0.2):
        simulate_jpeg(image, rng.uniform(0.1, 0.7), rng.randrange(8), rng.randrange(8))
    return (255 * image[0].clip(0, 1)).astype(np.uint8)
