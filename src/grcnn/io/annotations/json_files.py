"""Recognizing and decoding JSON annotation files."""

import mmap
from collections.abc import Iterable
from pathlib import Path

import msgspec

from grcnn.errors import InputError
from grcnn.utils.text import read_text


def contains_json_keys(path: Path, keys: Iterable[str]) -> bool:
    """Search without parsing, so a truncated file matches too. Raises `OSError`, or `ValueError` if it is empty."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        encoding = "utf-16-le" if b"\0" in content[:4] else "utf-8"
        return all(content.find(f'"{key}"'.encode(encoding), 0) >= 0 for key in keys)


def read_json_file[T](path: Path, schema: type[T], format_name: str) -> T:
    try:
        return msgspec.json.decode(read_text(path), type=schema, strict=False)
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"{path}: corrupt, or not {format_name} JSON ({error}); fix it or export it again") from error
