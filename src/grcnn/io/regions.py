"""Parts of a larger image, such as the words of a scene or the lines of a page."""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import ClassVar

import numpy as np
from PIL import Image, ImageDraw, ImageStat

from grcnn.errors import InputError
from grcnn.io.digests import compute_digest, get_file_version
from grcnn.io.images import FileImage, translate_decoding_errors, validate_image_size

type Polygon = tuple[tuple[float, float], ...]

_ASPECT_RATIO_TOLERANCE = 0.02


@dataclass(frozen=True, slots=True)
class ImageRegion:
    """An axis-aligned crop, clipped to the image."""

    thread_safe: ClassVar[bool] = True
    source: FileImage
    box: tuple[int, int, int, int]  # left, top, right, bottom

    @property
    def name(self) -> str:
        return f"{self.source.name}#{','.join(map(str, self.box))}"

    def decode(self, min_side: int | None = None, /) -> Image.Image:
        image = _decode_source(self.source)
        return image.crop(_clip_box(self.box, image.size, self.name))

    def digest(self) -> str:
        return compute_digest(f"{self.source.digest()}{self.box}".encode())


@dataclass(frozen=True, slots=True)
class PolygonRegion:
    """A text line: rotated so that its baseline is horizontal, with all outside `polygon` set to the background."""

    thread_safe: ClassVar[bool] = True
    source: FileImage
    polygon: Polygon
    angle: float  # of the baseline, in radians; positive where the line descends
    page_size: tuple[float, float] | None  # the page's width and height in the polygon's units; None for pixels
    name: str

    def decode(self, min_side: int | None = None, /) -> Image.Image:
        page = _decode_source(self.source)
        scale = np.divide(page.size, self.page_size or page.size)
        if not math.isclose(*scale, rel_tol=_ASPECT_RATIO_TOLERANCE):
            declared = "x".join(f"{side:g}" for side in self.page_size or ())
            raise InputError(
                f"{self.name}: {self.source.name} is {page.width}x{page.height}, but the transcription is for a page "
                f"of {declared}; use the image that was transcribed"
            )
        points = np.multiply(self.polygon, scale).clip(0, page.size)
        _clip_box((*np.floor(points.min(0)), *np.ceil(points.max(0))), page.size, self.name)
        cos, sin = math.cos(self.angle), math.sin(self.angle)
        rotation = np.array([[cos, -sin], [sin, cos]])  # from the line's frame to the page's
        points = points @ rotation
        origin = np.floor(points.min(0).round(6))
        width, height = np.maximum(np.ceil(points.max(0).round(6)) - origin, 1).astype(int).tolist()
        with translate_decoding_errors(self.name):
            validate_image_size(width, height)
        matrix = np.column_stack([rotation, rotation @ origin]).ravel().tolist()
        line = page.transform((width, height), Image.Transform.AFFINE, matrix, Image.Resampling.BILINEAR)
        mask = Image.new("L", line.size)
        ImageDraw.Draw(mask).polygon((points - origin).ravel().tolist(), 255)
        background = Image.new(line.mode, line.size, tuple(ImageStat.Stat(line, mask).median))
        return Image.composite(line, background, mask)

    def digest(self) -> str:
        return compute_digest(f"{self.source.digest()}{self.polygon}".encode())


def _clip_box(box: tuple[float, ...], size: tuple[int, int], name: str) -> tuple[int, int, int, int]:
    left, top, right, bottom = np.clip(box, 0, size * 2).tolist()
    if right <= left or bottom <= top:
        raise InputError(f"{name}: the region lies outside the image; fix or remove it")
    return left, top, right, bottom


def _decode_source(source: FileImage) -> Image.Image:
    """Consecutive regions of one image share one decoding."""
    with translate_decoding_errors(source.name):
        version = get_file_version(source.path)
    return _decode_version(source, version)


@lru_cache(maxsize=2)
def _decode_version(source: FileImage, _version: object) -> Image.Image:
    return source.decode()
