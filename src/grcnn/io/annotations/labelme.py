"""LabelMe JSON: one file of shapes per image. Each shape becomes its bounding box."""

import math
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import msgspec

from grcnn.errors import InputError
from grcnn.io.annotations.boxes import AnnotatedImage, ObjectAnnotation, compute_bounds, parse_numbers
from grcnn.io.annotations.image_index import ImageIndex
from grcnn.io.annotations.json_files import contains_json_keys, read_json_file
from grcnn.io.images import FileImage
from grcnn.utils.text import normalize_label

_SHAPES_WITHOUT_AREA = ("point", "points", "line", "linestrip")


class _Shape(msgspec.Struct):
    label: Annotated[str, msgspec.Meta(min_length=1)]
    points: Annotated[list[tuple[float, float]], msgspec.Meta(min_length=1)]
    shape_type: str | None = "polygon"


class _File(msgspec.Struct, rename="camel"):
    shapes: list[_Shape]
    image_path: str = ""
    image_width: float | None = None
    image_height: float | None = None


def is_labelme_file(path: Path) -> bool:
    with suppress(OSError, ValueError):
        return path.suffix.lower() == ".json" and contains_json_keys(path, ["shapes"])
    return False


def read_labelme(path: Path, index: ImageIndex) -> AnnotatedImage:
    content = read_json_file(path, _File, "LabelMe")
    image = FileImage(str(index.find_for_annotation(path, content.image_path)))
    objects = tuple(_convert_shape(shape, f"{path}, shapes[{i}]") for i, shape in enumerate(content.shapes))
    size = (content.image_width, content.image_height) if content.image_width and content.image_height else None
    return AnnotatedImage(image, objects, declared_size=size)


def _convert_shape(shape: _Shape, location: str) -> ObjectAnnotation:
    coordinates = parse_numbers((value for point in shape.points for value in point), location)
    if shape.shape_type in _SHAPES_WITHOUT_AREA:  # an empty box is dropped and counted later
        coordinates = coordinates[:2]
    elif shape.shape_type == "circle":
        if len(shape.points) != 2:
            raise InputError(f"{location}: a circle needs 2 points, its center and one on it; got {len(shape.points)}")
        (x, y), radius = shape.points[0], math.dist(*shape.points)
        coordinates = [x - radius, y - radius, x + radius, y + radius]
    return ObjectAnnotation(normalize_label(shape.label.strip(), location), compute_bounds(coordinates))
