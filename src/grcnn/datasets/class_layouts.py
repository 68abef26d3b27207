"""Recognizing the directory layout of a classification data set."""

from collections import Counter
from pathlib import Path

from grcnn.datasets.array_layouts import IDX_IMAGES, read_array_files
from grcnn.datasets.list_layouts import find_label_lists, has_conventional_name, read_label_lists, read_list_splits
from grcnn.datasets.samples import UNSPLIT, Samples, Splits, add_split
from grcnn.errors import InputError, format_list
from grcnn.io.annotations.image_index import IMAGE_DIRECTORY_NAMES
from grcnn.io.annotations.label_lists import is_readme_or_license
from grcnn.io.directories import (
    contains_images,
    find_images,
    is_image_name,
    iter_files,
    list_directory,
    list_subdirectories,
    parse_split_name,
)
from grcnn.utils.logging import logger
from grcnn.utils.text import normalize_label

_UNLABELED_ERROR = "its images have no labels; put them in one subdirectory per class"


def read_class_layout(path: Path) -> Splits:
    if path.is_file():
        if is_image_name(path.name) or "ubyte" in path.name:
            raise InputError(f"{path}: a single file is not a data set; pass its directory")
        return read_list_splits(path, UNSPLIT)
    all_directories, files = list_directory(path)
    # A directory without data, such as a new run's output, must not change how the layout is interpreted.
    directories = [directory for directory in all_directories if contains_images(directory) or _is_labeled(directory)]
    splits = (
        read_array_files(files)
        or read_label_lists(find_label_lists(files, any_name=len(directories) < 2))  # else other lists are notes
        or _read_split_directories(directories)
    )
    if splits:
        return splits
    if len(directories) == 1 and _is_labeled(directories[0]):  # the extra level that unpacking an archive adds
        return read_class_layout(directories[0])
    tables = [file for file in files if file.suffix.lower() in (".csv", ".tsv") and has_conventional_name(file)]
    if tables and all(directory.name.lower() in IMAGE_DIRECTORY_NAMES for directory in directories):
        return read_list_splits(tables[0], UNSPLIT)  # its error explains why the list was not recognized
    if unlabeled := [file.name for file in files if is_image_name(file.name)]:
        if not directories:
            raise InputError(f"{path}: {_UNLABELED_ERROR}")
        logger.warning(f"{path}: skipping images that are in no class directory: {format_list(unlabeled)}")
    return _read_splits_inside_classes(path, directories) or {UNSPLIT: _read_class_directories(path, all_directories)}


def _read_class_directories(path: Path, directories: list[Path]) -> Samples:
    labels = {directory: normalize_label(directory.name) for directory in directories}
    files = [(file, label) for directory, label in labels.items() for file in iter_files(directory)]
    images = [(file, label) for file, label in files if is_image_name(file.name)]
    if not images:
        raise InputError(f"{path}: found no images; expected class directories, IDX files or a label list")
    if empty := set(labels.values()) - {label for _, label in images}:
        logger.info(f"{path}: skipping directories without images: {format_list(sorted(empty))}")
    if others := [str(file) for file, _ in files if not is_image_name(file.name) and not is_readme_or_license(file)]:
        logger.info(f"{path}: skipping {len(others):,} files without an image suffix: {format_list(others, 3)}")
    return Samples.from_files(images)


def _read_splits_inside_classes(path: Path, directories: list[Path]) -> Splits:
    """Subdirectory names that several classes share are either splits, or perhaps the real classes."""
    children = [child for directory in directories for child in list_subdirectories(directory)]
    shared_names = [name for name, count in Counter(child.name for child in children).items() if count > 1]
    files = (file for directory in directories for file in list_directory(directory)[1])
    if len(shared_names) < 2 or any(is_image_name(file.name) for file in files):
        return {}
    if not all(parse_split_name(child.name) for child in children):
        raise InputError(
            f"{path}: ambiguous whether the classes are {format_list([item.name for item in directories], 3)} or "
            f"{format_list(shared_names, 3)}; pass each directory as separate `data`, or flatten the subdirectories"
        )
    splits: Splits = {}
    for child in children:
        samples = Samples.from_files((file, normalize_label(child.parent.name)) for file in find_images(child))
        add_split(splits, parse_split_name(child.name) or UNSPLIT, samples)
    return splits


def _is_labeled(directory: Path) -> bool:
    """Whether `directory` is a data set in itself, rather than unlabeled images or those of one class."""
    subdirectories, files = list_directory(directory)
    if any(IDX_IMAGES.fullmatch(file.name) for file in files) or find_label_lists(files):
        return True
    return any(
        _is_labeled(child) or (child.name.lower() not in IMAGE_DIRECTORY_NAMES and contains_images(child))
        for child in subdirectories
    )


def _read_split_directories(directories: list[Path]) -> Splits:
    # A directory named "train" that directly contains images is a class, like "bus" and "car".
    named = [directory for directory in directories if parse_split_name(directory.name)]
    has_several_splits = len({parse_split_name(directory.name) for directory in named}) > 1
    labeled = [directory for directory in named if _is_labeled(directory)]
    if not labeled:
        if has_several_splits and len(named) == len(directories):
            raise InputError(f"{named[0]}: {_UNLABELED_ERROR}")
        return {}
    others = [directory.name for directory in directories if directory not in labeled and contains_images(directory)]
    if others and not has_several_splits:
        raise InputError(
            f"{named[0]}: ambiguous whether this is a split, or a class beside {format_list(others)}; "
            "pass that directory itself, or move its images out of their subdirectories"
        )
    if others:
        logger.info(f"{directories[0].parent}: skipping directories that are no labeled split: {format_list(others)}")
    splits: Splits = {}
    for directory in labeled:
        samples = sum(read_class_layout(directory).values(), Samples())
        add_split(splits, parse_split_name(directory.name) or UNSPLIT, samples)
    return splits
