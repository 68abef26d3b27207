"""Listing images and splits in directories, ignoring the files that operating systems and tools leave there."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from grcnn.errors import InputError
from grcnn.utils.deadlines import listing_deadline

RUN_FILE = "run.json"
MAX_PATH_LENGTH = 4096

# The last row is not supported. It is listed so that such files are reported rather than skipped silently.
IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".tif", ".tiff", ".webp", ".gif"),
    *(".ppm", ".pgm", ".pbm", ".pnm", ".avif", ".jp2", ".tga", ".heic", ".heif", ".pdf"),
    *(".svg", ".jxl", ".psd", ".dng", ".cr2", ".nef", ".arw", ".dcm"),
)
STROKE_SUFFIXES = (".inkml", ".json", ".unipen", ".unp", ".dat", ".tra", ".tes")
SPLIT_NAMES = {
    "train": "train",
    "training": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "test": "test",
    "testing": "test",
}
_SYSTEM_FILES = {"Thumbs.db", "desktop.ini", "__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN"}
_SYSTEM_FILES |= {"System Volume Information"}


def is_image_name(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES)


def is_stroke_file_name(name: str) -> bool:
    return name.lower().endswith(STROKE_SUFFIXES)


def parse_split_name(name: str) -> str | None:
    """Return "train", "val" or "test" for a name such as `Train`, `seg_test` or `validation set`."""
    words = (re.sub("(set|data|images)$", "", word) for word in re.findall("[a-z]+", name.lower()))
    splits = {SPLIT_NAMES[word] for word in words if word in SPLIT_NAMES}
    return splits.pop() if len(splits) == 1 else None


def infer_split_from_path(path: Path, root: Path) -> str | None:
    """Return the split of the innermost component of `path` below `root` that names one."""
    return next(filter(None, map(parse_split_name, reversed(path.relative_to(root).parts))), None)


def list_directory(directory: Path) -> tuple[list[Path], list[Path]]:
    """Return the subdirectories and the files, sorted by name, without hidden or system files or run directories."""
    directories, file_names = _scan_directory(directory)
    return directories, [directory / name for name in file_names]


def list_subdirectories(directory: Path) -> list[Path]:
    return _scan_directory(directory)[0]


def _scan_directory(directory: Path) -> tuple[list[Path], list[str]]:
    """Files are returned as names, since creating a `Path` takes longer than listing it."""
    directory_names, file_names = list[str](), list[str]()
    try:
        with os.scandir(directory) as entries:
            for entry in entries:
                listing_deadline.check()
                if not entry.name.startswith(".") and entry.name not in _SYSTEM_FILES:
                    (directory_names if entry.is_dir() else file_names).append(entry.name)
    except OSError as error:
        raise InputError(f"{directory}: {error.strerror}; check the path") from error
    directories = [directory / name for name in sorted(directory_names)]
    return [path for path in directories if not (path / RUN_FILE).exists()], sorted(file_names)


def find_images(directory: Path) -> list[Path]:
    return [path for path in iter_files(directory) if is_image_name(path.name)]


def contains_images(directory: Path) -> bool:
    return any(is_image_name(path.name) for path in iter_files(directory))


def find_files(directory: Path) -> list[Path]:
    return list(iter_files(directory))


def iter_files(directory: Path, _ancestors: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Yield every file in `directory` and below, following symlinks but not cycles."""
    if (resolved := directory.resolve()) not in _ancestors:
        directories, file_names = _scan_directory(directory)
        yield from map(directory.joinpath, file_names)
        for subdirectory in directories:
            yield from iter_files(subdirectory, (*_ancestors, resolved))
