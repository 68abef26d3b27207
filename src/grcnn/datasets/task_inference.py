"""Inferring from a data set's layout and labels whether it is for classification, text recognition or detection."""

from collections.abc import Callable
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, Literal

from grcnn.datasets.box_layouts import ANNOTATION_DIRECTORY_NAMES
from grcnn.datasets.class_layouts import read_class_layout
from grcnn.datasets.samples import Samples, Splits
from grcnn.datasets.sources import is_path
from grcnn.datasets.splits import collect_class_names
from grcnn.datasets.text_layouts import read_text_source
from grcnn.datasets.transcription_layouts import contains_transcription_files
from grcnn.errors import InputError
from grcnn.io.annotations.coco import is_coco_file
from grcnn.io.annotations.labelme import is_labelme_file
from grcnn.io.directories import is_image_name, is_stroke_file_name, list_directory
from grcnn.io.strokes.types import Strokes
from grcnn.utils.logging import logger, suppress_logging

TextModality = Literal["strokes", "texts"]
_MIN_DISTINCT_TEXTS = 8
_MAX_INSPECTED_DIRECTORIES = 4
_IMAGE_DIRECTORY_CLASSES = {"images", "jpegimages", "train2017", "val2017"}


def is_generator_source(source: Any) -> bool:
    """An existing path takes precedence over the name."""
    return is_path(source) and str(source) == "generated" and not Path(source).exists()


def infer_text_modality(source: Any) -> TextModality | None:
    """Return None for data that a classifier could learn, even if its labels could also be transcriptions."""
    if not is_path(source) or not (path := Path(source)).exists():
        return None
    if contains_transcription_files(path):
        return "texts"
    if not (texts := _try_reading(partial(read_text_source, pen=True), path)):
        # For invalid stroke files, the stroke reader gives the useful error.
        return "strokes" if _starts_with_stroke_file(path) and not _try_reading(read_class_layout, path) else None
    directory = path if path.is_dir() else path.parent
    if (directory / "lexicon.txt").exists() and any(directory.glob("annotation*.txt")):  # Synth90k numbers its words
        return "texts"
    if classes := _try_reading(read_class_layout, path):
        return "texts" if _are_mostly_distinct(classes.labels) else None
    if any(isinstance(image, Strokes) for image in texts.images):
        return "strokes"
    return "texts" if all(texts.labels) or _are_mostly_distinct(texts.labels) else None  # else a class is missing


def is_detection_dataset(source: Any) -> bool:
    """Whether `source` has box annotations, and cannot also be read as class directories."""
    if not is_path(source) or not (path := Path(source)).exists():
        return False
    if path.is_file():
        return path.suffix.lower() in (".json", ".yaml", ".yml") or "ImageSets" in path.absolute().parts[-3:]
    directories, top_files = list_directory(path)
    listings = [list_directory(directory) for directory in directories[:_MAX_INSPECTED_DIRECTORIES]]
    files = {*top_files, *(file for _, children in listings for file in children)}
    images = [file for file in files if is_image_name(file.name)]
    has_sidecars = any(image.with_suffix(suffix) in files for image in images for suffix in (".txt", ".xml"))
    subdirectories = (path, *directories, *(child for children, _ in listings for child in children))
    has_annotation_directory = any(item.name.lower() in ANNOTATION_DIRECTORY_NAMES for item in subdirectories)
    has_yaml = any(file.suffix.lower() in (".yaml", ".yml") for file in top_files)
    has_json = any(is_coco_file(file) or is_labelme_file(file) for file in files)
    if not (has_annotation_directory or has_sidecars or has_json or (has_yaml and not directories and not images)):
        return False
    try:
        with suppress_logging():  # the task reads it again, and logs then
            classes = {label.lower() for label in collect_class_names({"": read_class_layout(path)})}
    except InputError:
        return True
    if has_annotation_directory and classes & _IMAGE_DIRECTORY_CLASSES:
        return True
    logger.info(f"{path} seems to have boxes as well as classes; `model='retinanet'` would learn the boxes.")
    return False


def _starts_with_stroke_file(path: Path) -> bool:
    names = (file.name.lower() for file in chain([path], path.rglob("*")))
    names = (name for name in names if not name.endswith((".json", ".dat")))  # those could hold anything
    return is_stroke_file_name(next((name for name in names if is_stroke_file_name(name) or is_image_name(name)), ""))


def _are_mostly_distinct(labels: list[str]) -> bool:
    distinct_count = len(set(labels))
    return distinct_count >= _MIN_DISTINCT_TEXTS and len(labels) < 2 * distinct_count


def _try_reading(read_splits: Callable[[Path], Splits], path: Path) -> Samples:
    """Return no samples if the layout does not match. The task reads the data again, and logs then."""
    try:
        with suppress_logging():
            return sum(read_splits(path).values(), Samples())
    except InputError:
        return Samples()
