"""An image with its object annotations, independent of the file format."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple

from PIL import Image

from grcnn.errors import InputError
from grcnn.io.images import ImageSource

type Box = tuple[float, float, float, float]  # left, top, right, bottom

MAX_OBJECTS = 10_000  # per image
_MAX_COORDINATE = 1e15  # so that sums and areas stay finite


class ObjectAnnotation(NamedTuple):
    label: str
    box: Box
    crowd: bool = False  # COCO's `iscrowd` or VOC's `difficult`: neither a training target nor a miss
    area: float | None = None  # in COCO, of the segmentation mask
    difficult: bool = False  # VOC's: unlike a crowd, it matches detections by IoU


@dataclass(frozen=True, eq=False)
class AnnotatedImage:
    """An `ImageSource` that delegates to `image`."""

    thread_safe: ClassVar[bool] = True
    image: ImageSource
    objects: tuple[ObjectAnnotation, ...]
    categories: Mapping[str, int] = field(default_factory=dict)  # the data set's class names and their ids
    image_id: int | str | None = None
    declared_size: tuple[float, float] | None = None  # width and height, according to the annotation file
    normalized: bool = False  # coordinates are fractions of the image size, not pixels

    def __post_init__(self) -> None:
        if len(self.objects) > MAX_OBJECTS:
            raise InputError(f"{self.name}: exceeds the limit of {MAX_OBJECTS:,} boxes; split the image into tiles")

    @property
    def name(self) -> str:
        return self.image.name

    def decode(self, min_side: int | None = None, /) -> Image.Image:
        return self.image.decode(min_side)

    def digest(self) -> str:
        return self.image.digest()


def parse_numbers(values: Iterable[object], location: str, count: int | None = None) -> list[float]:
    """Parse `count` finite numbers, or any number of them."""
    try:
        numbers = [float(value) for value in values]  # type: ignore[arg-type]
        if count in (None, len(numbers)) and all(abs(number) < _MAX_COORDINATE for number in numbers):
            return numbers
    except TypeError, ValueError, OverflowError:
        pass
    raise InputError(f"{location}: expected {count or 'only'} finite numbers, with a decimal point; fix or remove it")


def parse_box(values: Iterable[object], location: str) -> Box:
    first, second, third, fourth = parse_numbers(values, location, 4)
    return first, second, third, fourth


def compute_bounds(coordinates: Sequence[float]) -> Box:
    """Return the bounding box of x, y, x, y, ... It also orders the corners of a box that was drawn backward."""
    xs, ys = coordinates[::2], coordinates[1::2]
    return min(xs), min(ys), max(xs), max(ys)


def compute_rotated_bounds(box: Box, rotation: object, location: str) -> Box:
    """Return the bounding box of `box` rotated by `rotation` degrees about its center, as CVAT exports it."""
    (degrees,) = parse_numbers([rotation or 0], f"{location}, rotation", 1)
    if not degrees:
        return box
    left, top, right, bottom = box
    cos, sin = (abs(round(function(math.radians(degrees)), 12)) for function in (math.cos, math.sin))
    x, y, half_width, half_height = (left + right) / 2, (top + bottom) / 2, (right - left) / 2, (bottom - top) / 2
    x_radius, y_radius = half_width * cos + half_height * sin, half_width * sin + half_height * cos
    return x - x_radius, y - y_radius, x + x_radius, y + y_radius
