"""Validated annotations: each image is decoded once to find errors and its size, and its boxes are clipped."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import cast

import numpy as np

from grcnn.datasets.samples import Samples, make_unknown_class_error
from grcnn.errors import InputError, format_list, raise_input_errors
from grcnn.io.annotations.boxes import AnnotatedImage
from grcnn.io.image_conversion import get_white_level
from grcnn.io.images import FileImage, ImageSource, list_pages
from grcnn.io.parallel import map_images
from grcnn.utils.logging import logger

_TOLERANCE = 1.0  # pixels by which annotation formats disagree about an image's extent


@dataclass(frozen=True)
class GroundTruth:
    """The arrays have an entry for each object. Boxes are in pixels of the image after EXIF rotation."""

    source: AnnotatedImage
    size: tuple[int, int]  # width and height
    white: int | None  # the white level of a 16-bit file
    boxes: np.ndarray  # [G, 4]
    labels: np.ndarray  # [G], class names
    crowd: np.ndarray  # [G]: a COCO crowd or a difficult VOC object, neither of which is a training target
    difficult: np.ndarray  # [G]
    areas: np.ndarray  # [G]
    dropped_count: int
    clipped_count: int

    @property
    def target_labels(self) -> np.ndarray:
        return self.labels[~self.crowd]


def encode_labels(ground_truths: Sequence[GroundTruth], classes: Sequence[str]) -> list[np.ndarray]:
    """Return each image's class indices. An unknown label raises `InputError`."""
    indices = {label: index for index, label in enumerate(classes)}
    for item in ground_truths:
        if unknown := sorted(set(item.labels) - indices.keys()):
            raise make_unknown_class_error(item.source, unknown, classes)
    return [np.array([indices[label] for label in item.labels], np.int64) for item in ground_truths]


def load_ground_truths(samples: Samples, split: str) -> list[GroundTruth]:
    sources = cast(list[AnnotatedImage], samples.images)
    if len(sources) > 10_000:
        logger.info(f"Checking {len(sources):,} images.")
    results = map_images(_load_ground_truth, sources)
    raise_input_errors([result for result in results if isinstance(result, InputError)])
    ground_truths = cast(list[GroundTruth], results)
    for counts, outcome in (
        ([item.dropped_count for item in ground_truths], "have no area in their image, and are dropped"),
        ([item.clipped_count for item in ground_truths], "extend outside their image, and are clipped"),
    ):
        if names := [source.name for source, count in zip(sources, counts, strict=True) if count]:
            logger.warning(f"{sum(counts):,} {split} boxes {outcome}: {format_list(names, 3)}")
    if names := [source.name for source in sources if _has_more_pages(source.image)]:
        logger.warning(f"Boxes refer to the first page, and the other pages are ignored: {format_list(names, 3)}")
    return ground_truths


def _has_more_pages(image: ImageSource) -> bool:
    return isinstance(image, FileImage) and not image.page and len(list_pages(Path(image.path))) > 1


def _validate_size(source: AnnotatedImage, size: tuple[int, int]) -> None:
    declared = source.declared_size
    if declared is not None and source.objects and not np.allclose(declared, size, rtol=0, atol=_TOLERANCE):
        cause = "labelled before its EXIF rotation" if declared == size[::-1] else "resized after labelling"
        raise InputError(
            f"{source.name}: is {size[0]}x{size[1]}, but its boxes are for {declared[0]:g}x{declared[1]:g} "
            f"(was it {cause}?); fix the image or the annotation"
        )


def _load_ground_truth(image: ImageSource) -> GroundTruth:
    source, decoded = cast(AnnotatedImage, image), image.decode()
    size, objects = decoded.size, source.objects
    _validate_size(source, size)
    declared = np.array([item.box for item in objects], np.float64).reshape(-1, 4)
    declared *= size * 2 if source.normalized else 1
    inside = declared.clip(0, size * 2)
    keep, is_clipped = (inside[:, 2:] > inside[:, :2]).all(1), (abs(inside - declared) > _TOLERANCE).any(1)
    boxes = np.where(is_clipped[:, None], inside, declared)
    areas = [item.area or (x1 - x0) * (y1 - y0) for item, (x0, y0, x1, y1) in zip(objects, boxes, strict=True)]
    return GroundTruth(
        source,
        size,
        get_white_level(decoded),
        boxes[keep],
        np.array([item.label for item in objects], object)[keep],
        np.array([item.crowd for item in objects], bool)[keep],
        np.array([item.difficult for item in objects], bool)[keep],
        np.array(areas)[keep],
        int((~keep).sum()),
        int((is_clipped & keep).sum()),
    )
