"""The colors of signs. Pairs always differ in brightness, so that text survives being made gray."""

from colorsys import hsv_to_rgb

from grcnn.read.generator.rng import Rng

type Color = tuple[float, float, float]
BLACK, WHITE = (0.0, 0.0, 0.0), (1.0, 1.0, 1.0)
_HUES = (0.0, 0.0, 0.98, 0.07, 0.13, 0.14, 0.36, 0.45, 0.56, 0.6, 0.62, 0.66)  # reds, yellows, greens and blues


def compute_luminance(color: Color) -> float:
    return 0.299 * color[0] + 0.587 * color[1] + 0.114 * color[2]


def blend_colors(first: Color, second: Color, fraction: float) -> Color:
    (r, g, b), (r2, g2, b2) = first, second
    return r + fraction * (r2 - r), g + fraction * (g2 - g), b + fraction * (b2 - b)


def sample_color(rng: Rng) -> Color:
    kind = rng.random()
    hue = (rng.choice(_HUES) + rng.symmetric_noise(0.04)) % 1 if rng.bernoulli(0.85) else rng.random()
    if kind < 0.3:
        return hsv_to_rgb(hue, rng.uniform_skewed_low(0, 0.2), 1 - rng.uniform_skewed_low(0, 0.25))
    if kind < 0.5:
        return hsv_to_rgb(hue, rng.uniform_skewed_low(0, 0.7), rng.uniform_skewed_low(0.01, 0.25))
    if kind < 0.62:
        return hsv_to_rgb(hue, rng.uniform(0, 0.4), rng.uniform(0.3, 0.85))
    return hsv_to_rgb(hue, 1 - rng.uniform_skewed_low(0, 0.6), rng.uniform(0.35, 1))


def sample_contrasting_color(rng: Rng, other: Color, min_contrast: float) -> Color:
    level = compute_luminance(other)
    for _ in range(8):
        color = sample_color(rng)
        if abs(compute_luminance(color) - level) >= min_contrast:
            return color
    return BLACK if level > 0.5 else WHITE


def sample_text_and_background_colors(rng: Rng) -> tuple[Color, Color]:
    if not rng.should_degrade(2.0):
        return blend_colors(BLACK, WHITE, rng.uniform(0, 0.2)), blend_colors(WHITE, BLACK, rng.uniform(0, 0.12))
    background = WHITE if rng.bernoulli(0.07) else sample_color(rng)
    return sample_contrasting_color(rng, background, 0.2 if rng.should_degrade(0.25) else 0.45), background
