"""Photographs and procedural surfaces to draw on."""

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from grcnn.detect_text.generator.sampling import Sampler
from grcnn.errors import InputError

_SUFFIXES = (".jpg", ".jpeg", ".png", ".webp")
_MAX_SIDE = 1024


@lru_cache(768)
def _load_photograph(path: Path) -> np.ndarray:
    try:
        with Image.open(path) as image:
            image.thumbnail((_MAX_SIDE, _MAX_SIDE))
            return np.asarray(image.convert("RGB"))
    except OSError as error:
        raise InputError(f"backgrounds: cannot decode {path}: {error}") from error


def find_setting_images(setting: str, names: Sequence[str]) -> list[Path]:
    """The images in `names`, the files and directories that are the value of `setting`."""
    images = []
    for path in (Path(name).expanduser() for name in names):
        paths = [path] if path.is_file() else sorted(p for p in path.rglob("*") if p.suffix.lower() in _SUFFIXES)
        if not paths:
            raise InputError(f"{setting}: {path} has no image ({', '.join(_SUFFIXES)})")
        images += paths
    return images


class Backgrounds:
    def __init__(self, names: Sequence[str]) -> None:
        self._paths = find_setting_images("backgrounds", names)

    def sample_image(self, rng: Sampler, height: int, width: int) -> np.ndarray:
        """uint8 [height, width, 3]: a crop of a photograph, or a procedural surface."""
        if not self._paths or rng.bernoulli(0.04):
            return _draw_surface(rng, height, width)
        photograph = _load_photograph(rng.choice(self._paths))
        scale = min(len(photograph) / height, photograph.shape[1] / width) * min(rng.uniform(0.55, 1.3), 1)
        rows, columns = max(int(height * scale), 1), max(int(width * scale), 1)
        top, left = rng.randint(0, len(photograph) - rows), rng.randint(0, photograph.shape[1] - columns)
        crop = photograph[top : top + rows, left : left + columns]
        crop = cv2.resize(crop, (width, height), interpolation=cv2.INTER_AREA if scale > 1.3 else cv2.INTER_LINEAR)
        if rng.bernoulli(0.5):
            crop = cv2.flip(crop, 1)
        return np.ascontiguousarray(crop[..., rng.sample(range(3), 3)]) if rng.bernoulli(0.2) else crop


def _draw_surface(rng: Sampler, height: int, width: int) -> np.ndarray:
    image = np.full((height, width, 3), rng.sample_color(0.1), np.float32)
    for _ in range(rng.randint(0, 12)):
        points = [[rng.uniform(-0.3, 1.3) * width, rng.uniform(-0.3, 1.3) * height] for _ in range(4)]
        cv2.fillConvexPoly(image, cv2.convexHull(np.array(points, np.int32)), rng.sample_color().tolist())
    texture = sum(rng.uniform(0, 14) * rng.sample_noise(height, width, grain) for grain in (2, 9, 70))
    return np.clip(image + np.asarray(texture)[..., None], 0, 255).astype(np.uint8)
