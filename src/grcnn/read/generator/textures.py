"""Surfaces: procedural tiles, and the user's photographs."""

import math
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from grcnn.errors import InputError
from grcnn.io.directories import find_images
from grcnn.io.images import FileImage
from grcnn.read.generator import kernels
from grcnn.read.generator.rng import Rng

SIDE = 257
MAX_PHOTOGRAPHS = 400  # 80 MB


def _make_fractal_noise(rng: np.random.Generator, smoothness: float, stretch: float = 1.0) -> np.ndarray:
    """Noise of unit variance whose amplitude falls as a power of frequency, as in natural scenes."""
    frequency = np.hypot(np.fft.fftfreq(288)[:, None], stretch * np.fft.rfftfreq(288))
    field = np.fft.irfft2(np.fft.rfft2(rng.normal(size=(288, 288))) / (frequency + 0.015) ** smoothness)[:SIDE, :SIDE]
    return (field - field.mean()) / field.std()


def _make_occluding_shapes(rng: np.random.Generator, kind: int) -> np.ndarray:
    """Discs, boxes or strokes of all sizes that hide one another: foliage, buildings, branches."""
    tile = Image.new("L", (SIDE, SIDE), 128)
    draw = ImageDraw.Draw(tile)
    for x, y, width, height, shade in rng.random((500, 5)).tolist():
        x, y, width, height = 300 * x - 40, 300 * y - 40, 4 + 80 * width**4, 4 + 80 * height**4
        if kind == 0:
            draw.ellipse((x, y, x + width, y + (width + height) / 2), int(255 * shade))
        elif kind == 1:
            draw.rectangle((x, y, x + width, y + height), int(255 * shade))
        else:
            draw.line((x, y, x + 2 * width - 40, y + 2 * height - 20), int(255 * shade), 1 + int(3 * rng.random()))
    return np.asarray(tile) / 64 - 2


def _make_periodic_pattern(rng: np.random.Generator, kind: int) -> np.ndarray:
    """Bricks, boards, corrugated metal or a mesh."""
    y, x = np.mgrid[:SIDE, :SIDE]
    height = int(rng.integers(7, 20))
    if kind == 0:
        x = x + y // height % 2 * height
        bricks = rng.normal(0.4, 0.5, (64, 64))[y // height, x // (2 * height + 3)]
        return np.where((y % height < 2) | (x % (2 * height + 3) < 2), -1.6, bricks)
    if kind == 1:
        return np.where(y % height < 2, -2.0, rng.normal(0.3, 0.5, 64)[y // height])
    if kind == 2:
        return 1.5 * np.sin(x * math.tau / height)
    return np.sin(x * 2 * math.tau / height) + np.sin(y * 2 * math.tau / height)


def _quantize_tile(field: np.ndarray) -> np.ndarray:
    return (127.5 + 60 * field).clip(0, 255).astype(np.uint8)[None]


@cache
def _get_tiles() -> tuple[list[np.ndarray], list[np.ndarray]]:
    """The smooth tiles and the detailed ones."""
    rng = np.random.default_rng(0)
    smooth = [_make_fractal_noise(rng, 3.5) for _ in range(4)]
    rough = [_make_fractal_noise(rng, smoothness) for smoothness in (0.4, 0.8, 1.1, 1.4, 1.7, 2.0, 2.3)]
    detailed = rough + [_make_fractal_noise(rng, 1.2, stretch) for stretch in (6.0, 15.0)]
    detailed += [2 * np.tanh(3 * field - 2) for field in rough[3:6]]
    detailed += [_make_occluding_shapes(rng, kind % 3) + 0.2 * rough[kind % 5] for kind in range(9)]
    detailed += [_make_periodic_pattern(rng, kind % 4) + 0.3 * rough[kind % 5] for kind in range(8)]
    return list(map(_quantize_tile, smooth)), list(map(_quantize_tile, detailed))


def _read_photographs(names: Sequence[str]) -> list[np.ndarray]:
    paths: list[Path] = []
    for path in (Path(name).expanduser() for name in names):
        image_paths = find_images(path) if path.is_dir() else [path]
        if not image_paths:
            raise InputError(f"{path}: there are no images in it; check `backgrounds`")
        paths += image_paths
    selected = paths[:: max(1, math.ceil(len(paths) / MAX_PHOTOGRAPHS))]
    images = (FileImage(str(path)).decode(SIDE).convert("RGB").resize((SIDE, SIDE)) for path in selected)
    return [np.asarray(image).transpose(2, 0, 1).copy() for image in images]


class Textures:
    """Fields from -1 to 1, as [1 or channels, height, width]."""

    def __init__(self, backgrounds: Sequence[str]) -> None:
        self._smooth, self._detailed = _get_tiles()
        self._photographs = _read_photographs(backgrounds)

    def sample_smooth(self, rng: Rng, height: int, width: int) -> np.ndarray:
        if rng.bernoulli(0.35):
            return _sample_view(rng, rng.choice(self._smooth), rng.log_uniform(8, 30) / height, height, width)
        angle = rng.random_angle()
        return kernels.make_gradient(2 * math.cos(angle) / width, 2 * math.sin(angle) / height, 0.0, height, width)

    def sample_detailed(self, rng: Rng, channels: int, height: int, width: int) -> np.ndarray:
        if self._photographs and rng.bernoulli(0.6):
            tile = rng.choice(self._photographs)[slice(None) if channels == 3 else slice(1, 2)]
        else:
            tile = rng.choice(self._detailed)
        return _sample_view(rng, tile, rng.log_uniform(12, 60) / height, height, width)


def _sample_view(rng: Rng, tile: np.ndarray, step: float, height: int, width: int) -> np.ndarray:
    angle = rng.random_angle() if rng.bernoulli(0.3) else rng.symmetric_noise(0.1) + math.pi / 2 * rng.bernoulli(0.25)
    cos, sin = step * math.cos(angle), step * math.sin(angle)
    view = cos, -sin, rng.uniform(0, 512), sin, cos, rng.uniform(0, 512)
    return kernels.sample_texture(tile, view, height, width)
