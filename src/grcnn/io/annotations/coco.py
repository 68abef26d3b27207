"""COCO JSON. A box is left, top, width and height; only the fields that detection needs are required."""

import math
import re
from collections import defaultdict
from pathlib import Path
from typing import Any

import msgspec

from grcnn.errors import InputError, format_list
from grcnn.io.annotations.boxes import (
    AnnotatedImage,
    ObjectAnnotation,
    compute_bounds,
    compute_rotated_bounds,
    parse_box,
)
from grcnn.io.annotations.image_index import ImageIndex
from grcnn.io.annotations.json_files import contains_json_keys, read_json_file
from grcnn.io.images import FileImage
from grcnn.utils.text import normalize_label

_OTHER_TASK_PREFIXES = ("captions_", "person_keypoints_", "stuff_", "panoptic_")
_SIGNATURE_KEYS = (("images", "file_name"), ("annotations", "category_id"))
_CONVENTIONAL_STEM = re.compile(r"train|val|valid|test|instances.*|.*annotations.*", re.IGNORECASE)


class _Image(msgspec.Struct):
    id: int | str
    file_name: str
    width: float | None = None
    height: float | None = None


class _Annotation(msgspec.Struct):
    image_id: int | str
    category_id: int
    bbox: list[float]
    area: float | None = None
    iscrowd: int | bool | None = None
    attributes: Any = None  # CVAT's


class _Category(msgspec.Struct):
    id: int
    name: str | int


class _File(msgspec.Struct):
    images: list[_Image]
    categories: list[_Category]
    annotations: list[_Annotation] = []


def is_coco_file(path: Path) -> bool:
    """Whether `path` is for detection. A corrupt file counts, so that it is reported rather than skipped."""
    if path.suffix.lower() != ".json" or path.name.startswith(_OTHER_TASK_PREFIXES):
        return False
    try:
        return any(contains_json_keys(path, keys) for keys in _SIGNATURE_KEYS)
    except OSError, ValueError:
        return bool(_CONVENTIONAL_STEM.fullmatch(path.stem))


def read_coco(path: Path, index: ImageIndex) -> list[AnnotatedImage]:
    """Return the images in id order, which is how COCO's evaluation breaks ties between scores."""
    content = read_json_file(path, _File, "COCO")
    names = {category.id: normalize_label(str(category.name).strip(), path) for category in content.categories}
    if not all(names.values()):
        raise InputError(f"{path}: a category has an empty name")
    images = {str(image.id): image for image in content.images}
    if len(names) < len(content.categories) or len(images) < len(content.images):
        raise InputError(f"{path}: two images or two categories have the same id; ids must be unique")

    objects: dict[str, list[ObjectAnnotation]] = defaultdict(list)
    for position, annotation in enumerate(content.annotations):
        location = f"{path}, annotations[{position}]"
        if annotation.category_id not in names or str(annotation.image_id) not in images:
            raise InputError(f"{location}: its category_id or image_id is not in the file; add it, or remove the box")
        objects[str(annotation.image_id)].append(_convert_annotation(annotation, names, location))

    files = {key: index.find_by_name(image.file_name, path) for key, image in images.items()}
    if missing := [images[key].file_name for key, file in files.items() if file is None]:
        raise InputError(f"{path}: images not found: {format_list(missing, 5)}; put them in the data set's directory")
    # Roboflow adds an unused parent category, which may have the name of a real one.
    used_ids = {annotation.category_id for annotation in content.annotations}
    categories = {names[key]: key for key in sorted(names, key=lambda key: (key in used_ids, key))}
    annotated_images = [
        AnnotatedImage(
            FileImage(str(files[key])),
            tuple(objects[key]),
            categories,
            image.id,
            (image.width, image.height) if image.width and image.height else None,
        )
        for key, image in images.items()
    ]
    return sorted(annotated_images, key=lambda image: (isinstance(image.image_id, str), image.image_id))


def _convert_annotation(annotation: _Annotation, names: dict[int, str], location: str) -> ObjectAnnotation:
    left, top, width, height = parse_box(annotation.bbox, location)
    rotation = annotation.attributes.get("rotation") if isinstance(annotation.attributes, dict) else None
    box = compute_rotated_bounds(compute_bounds((left, top, left + width, top + height)), rotation, location)
    area = annotation.area if annotation.area and 0 < annotation.area < math.inf else None  # tools write 0 or -1
    return ObjectAnnotation(names[annotation.category_id], box, bool(annotation.iscrowd), area)
