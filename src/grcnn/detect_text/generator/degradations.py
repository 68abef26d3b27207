"""What printers, copiers, faxes and cameras do to an image."""

import math

import cv2
import numpy as np

from grcnn.detect_text.generator.sampling import Sampler
from grcnn.detect_text.generator.sheet import Sheet

_PEN_COLORS = ((20, 30, 150), (20, 20, 20), (190, 30, 50), (90, 60, 170))


def apply_gaussian_blur(image: np.ndarray, sigma: float) -> np.ndarray:
    return cv2.GaussianBlur(image, (0, 0), sigma)


def apply_motion_blur(rng: Sampler, image: np.ndarray, length: float) -> np.ndarray:
    radius, angle = math.ceil(length / 2), rng.gauss(0, 0.8)
    kernel = np.zeros((2 * radius + 1,) * 2, np.float32)
    for offset in np.linspace(-length / 2, length / 2, 4 * radius):
        kernel[radius + round(offset * math.sin(angle)), radius + round(offset * math.cos(angle))] += 1
    return cv2.filter2D(image, -1, kernel / kernel.sum())


def apply_jpeg(image: np.ndarray, quality: int) -> np.ndarray:
    encoded = cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, quality])[1]
    return np.asarray(cv2.imdecode(encoded, cv2.IMREAD_UNCHANGED))


def convert_to_uint8(image: np.ndarray) -> np.ndarray:
    return np.clip(image, 0, 255).astype(np.uint8)


def _copy_ink(rng: Sampler, ink: np.ndarray, text_height: float) -> np.ndarray:
    """A bilevel scan: strokes thicken or break up, and specks, streaks and dark edges appear."""
    size = len(ink)
    if rng.bernoulli(0.25) and text_height > 18:  # a fax has half the vertical resolution
        rows = cv2.resize(ink, (size, size // 2), interpolation=cv2.INTER_AREA)
        ink = cv2.resize(rows, (size, size), interpolation=cv2.INTER_NEAREST)
    blurred = apply_gaussian_blur(ink, max(text_height * rng.uniform(0.01, 0.04), 0.4)).astype(np.float32)
    peak = max(float(np.percentile(blurred[::5, ::5], 99.5)), 120)
    threshold = peak * (rng.uniform(0.22, 0.58) + rng.uniform(0, 0.07) * rng.sample_noise(size, size, size / 5))
    blurred *= 1 + rng.uniform(0.03, 0.3) * rng.sample_noise(size, size, 1.6)
    ink = (blurred > np.maximum(threshold, 20)).astype(np.uint8) * 255
    if rng.bernoulli(0.35):
        density = rng.uniform(2.7, 3.6) - rng.uniform(0, 0.7) * rng.sample_noise(size, size, size / 4)
        ink[rng.sample_noise(size, size, rng.uniform(1.5, 4)) > density] = 255
    for _ in range(int(rng.log_uniform(1, 150))):
        axes = [int(text_height * rng.log_uniform(0.02, 0.16)) for _ in range(2)]
        cv2.ellipse(ink, (rng.randrange(size), rng.randrange(size)), axes, rng.uniform(0, 180), 0, 360, 255, -1)
    for _ in range(rng.choice((0, 0, 0, 1, 3))):
        x = rng.randrange(size)
        cv2.line(ink, (x, rng.randint(-size, size)), (x + rng.randint(-9, 9), size), rng.choice((0, 255)), 2)
    if rng.bernoulli(0.2):
        widths = size * 0.012 * (rng.uniform(0, 2) + rng.sample_noise(size, 1, rng.log_uniform(6, 300)))
        np.rot90(ink, rng.randrange(4))[np.arange(size) < widths] = 255
    return ink


def print_sheet(rng: Sampler, sheet: Sheet, size: int, text_height: float, process: str) -> np.ndarray:
    """uint8 [size, size, 3] by the `process` "digital", "copier", "thermal" or "scanner".

    `text_height` is in the sheet's pixels.
    """
    layers = [sheet.ink, sheet.pen]
    if process == "copier":
        layers = [_copy_ink(rng, np.maximum(*layers), text_height)]
    ink, *pen = (cv2.resize(layer, (size, size), interpolation=cv2.INTER_AREA) / np.float32(255) for layer in layers)
    text_height *= size / sheet.size
    is_white = process == "copier" or rng.bernoulli(0.5)
    paper = np.full(3, 255, "f4") if is_white else rng.uniform(175, 245) + 0.12 * (rng.sample_color(0.5) - 190)
    color = rng.sample_color(0, 0.6 if process != "copier" and rng.bernoulli(0.25) else 0.15)
    if process in ("thermal", "scanner"):
        fading = rng.uniform(0, 0.2) * rng.sample_noise(size, size, size / rng.uniform(2, 12))
        density = rng.uniform(0.55, 1.2) + fading + rng.uniform(0, 0.2) * rng.sample_noise(size, size, 1.5)
        if process == "thermal" and rng.bernoulli(0.6):  # weak and dead heating elements
            density *= np.clip(1.1 + rng.uniform(0.1, 0.45) * rng.sample_noise(1, size, rng.uniform(1, 4)), 0.1, 1)
        ink *= np.clip(density, 0.18, 1)
        if rng.bernoulli(0.25):  # print on the reverse side
            reverse = apply_gaussian_blur(np.roll(ink[:, ::-1], rng.randrange(size), 0), 0.07 * text_height)
            ink = np.maximum(ink, rng.uniform(0.04, 0.16) * reverse)
    image = cv2.merge([paper[channel] + ink * (color[channel] - paper[channel]) for channel in range(3)])
    for layer in pen:
        absorption = [1 - value / 255 for value in rng.choice(_PEN_COLORS)]
        image *= cv2.merge([1 - layer * value for value in absorption])
    if process in ("thermal", "scanner"):
        image *= _sample_shading(rng, size)[..., None]
    if process != "digital" and rng.bernoulli(0.5):
        image = apply_gaussian_blur(image, max(min(text_height * rng.uniform(0.02, 0.055), 1.6), 0.3))
    image = convert_to_uint8(image)
    return apply_jpeg(image, rng.randint(25, 92)) if rng.bernoulli(0.15 if process == "digital" else 0.6) else image


def _sample_shading(rng: Sampler, size: int) -> np.ndarray:
    """Multiplicative paper grain, uneven light, creases and shadows."""
    shading = 1 + rng.uniform(0, 0.05) * rng.sample_noise(size, size, size / rng.uniform(1.5, 10))
    shading += rng.uniform(0, 0.025) * rng.sample_noise(size, size, rng.uniform(1, 3))
    for _ in range(rng.choice((0, 0, 1, 3))):
        shadow = np.zeros((size // 4, size // 4), np.float32)
        points = np.array([[rng.uniform(-0.2, 0.45) * size for _ in range(2)] for _ in range(3)], np.int32)
        if rng.bernoulli(0.5):
            cv2.fillPoly(shadow, [points], rng.uniform(0.05, 0.35))
        else:
            cv2.polylines(shadow, [points], False, rng.uniform(0.1, 0.4))
        shading *= 1 - cv2.resize(apply_gaussian_blur(shadow, rng.log_uniform(0.4, 4)), (size, size))
    return shading


def photograph_scene(rng: Sampler, image: np.ndarray, blur_sigma: float) -> np.ndarray:
    """Uneven light, bloom, defocus or motion blur, sensor noise, sharpening and JPEG, on uint8 [size, size, 3]."""
    size = len(image)
    exposure = rng.log_uniform(0.55, 1.25) * np.exp(rng.uniform(0, 0.25) * rng.sample_noise(size, size, size / 3))
    light = image * exposure[..., None]
    if rng.bernoulli(0.4):
        highlights = np.maximum(cv2.resize(light, (size // 4, size // 4), interpolation=cv2.INTER_AREA) - 150, 0)
        light += cv2.resize(apply_gaussian_blur(highlights, rng.uniform(1, 4)) * rng.uniform(0.3, 1.1), (size, size))
    image = convert_to_uint8(light)
    if blur_sigma > 0.7 and rng.bernoulli(0.5):
        image = apply_gaussian_blur(apply_motion_blur(rng, image, 4.2 * blur_sigma), 0.6)
    else:
        image = apply_gaussian_blur(image, blur_sigma)
    grain = rng.uniform(1, 2.5)
    noise = cv2.merge([rng.sample_noise(size, size, grain) for _ in range(3)])
    image = cv2.addWeighted(image, 1, noise, rng.log_uniform(0.7, 7), 0, dtype=cv2.CV_8U)
    if rng.bernoulli(0.3):
        amount = rng.uniform(0.3, 1.2)
        image = cv2.addWeighted(image, 1 + amount, apply_gaussian_blur(image, 1.5), -amount, 0)
    return apply_jpeg(image, rng.randint(30, 95))
