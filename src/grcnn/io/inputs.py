"""Predictor inputs: paths, directories, bytes, files, PIL images, arrays, tensors and pen strokes, alone or listed."""

import io
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from PIL import Image

from grcnn.errors import InputError
from grcnn.io.directories import is_image_name, is_stroke_file_name, iter_files
from grcnn.io.images import PDF_DPI, ImageSource, InMemoryImage, InvalidInput, list_pages
from grcnn.io.strokes.files import parse_strokes, read_strokes
from grcnn.io.strokes.types import Strokes, get_nesting_depth


def iter_inputs(inputs: Any, *, pen: bool = False, dpi: float = PDF_DPI) -> Iterator[ImageSource]:
    """Yield each image or page. With `pen`, arrays and bytes are strokes, and directories are searched for those."""
    is_single = isinstance(inputs, str | os.PathLike | Image.Image) or _is_encoded(inputs)
    is_single |= getattr(inputs, "ndim", 4) != 4 or not isinstance(inputs, Iterable)
    is_single |= pen and get_nesting_depth(inputs) in (2, 3) and len(inputs) > 0
    for index, item in enumerate([inputs] if is_single else inputs):
        name = _get_input_name(item, index)
        try:
            if isinstance(item, str | os.PathLike):
                for file in _expand_path(name, pen):
                    yield from read_file_items(file, dpi)
            else:
                yield from _wrap_in_memory(item, name, pen, dpi)
        except InputError as error:
            yield InvalidInput(name, error)


def decode_input(source: Any, *, pen: bool = False) -> Image.Image:
    """Decode one input as a predictor does, to draw a result on it."""
    return next(iter_inputs([source], pen=pen)).decode()


def read_file_items(path: Path, dpi: float = PDF_DPI) -> Sequence[ImageSource]:
    """Return each page of an image file, or each sample of a stroke file."""
    try:
        if is_stroke_file_name(path.name):
            return [strokes for strokes, _ in read_strokes(path)]
        return list_pages(path, dpi=dpi)
    except InputError as error:
        return [InvalidInput(str(path), error)]


def _is_encoded(item: Any) -> bool:
    return isinstance(item, bytes | bytearray | memoryview) or callable(getattr(item, "read", None))


def _get_input_name(item: Any, index: int) -> str:
    if isinstance(item, str | os.PathLike):
        return os.fspath(item)
    name = getattr(item, "name", None) if _is_encoded(item) else None
    return name if isinstance(name, str) else f"input {index}"


def _expand_path(name: str, pen: bool) -> list[Path]:
    if name.startswith(("http://", "https://")):
        raise InputError(f"{name}: URLs are not supported; download it and pass the file")
    if not (path := Path(name)).is_dir():
        return [path]
    is_supported, kind = (is_stroke_file_name, "pen stroke files") if pen else (is_image_name, "images")
    if not (files := [file for file in iter_files(path) if is_supported(file.name)]):
        raise InputError(f"{path}: the directory contains no {kind}")
    return files


def _wrap_in_memory(item: Any, name: str, pen: bool, dpi: float) -> Sequence[ImageSource]:
    if _is_encoded(item):
        content = _read_content(item, name)
        if pen or is_stroke_file_name(name):
            return [strokes for strokes, _ in parse_strokes(content, name)]
        return list_pages(name, content, dpi)
    if isinstance(item, ImageSource):
        return [item]
    return [Strokes.from_python(item, name) if pen and not isinstance(item, Image.Image) else InMemoryImage(item, name)]


def _read_content(item: Any, name: str) -> bytes:
    """A seekable file is read from its start, as Pillow reads it."""
    if isinstance(item, bytes | bytearray | memoryview):
        return bytes(item)
    if isinstance(item, io.TextIOBase):
        raise InputError(f"{name}: the file is open in text mode; open it with mode 'rb'")
    try:
        if hasattr(item, "seekable") and item.seekable():
            item.seek(0)
        return bytes(item.read())
    except (OSError, ValueError, TypeError) as error:
        raise InputError(f"{name}: cannot read the file object ({error})") from error
