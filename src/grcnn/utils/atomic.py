"""Atomic writes: whenever the process dies, a path holds either its old content or its new content."""

import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec

from grcnn.errors import GrcnnError


def write_atomically(path: Path, content: bytes) -> None:
    with replace_atomically(path) as temporary_path:
        _write_synced(temporary_path, content)


def write_directory_atomically(directory: Path, files: Mapping[str, bytes]) -> None:
    """A new directory appears with all of its files or not at all. In an existing one, each file is replaced."""
    if os.path.lexists(directory):
        for name, content in files.items():
            write_atomically(directory / name, content)
        return
    with replace_atomically(directory) as temporary_path:
        temporary_path.mkdir()
        for name, content in files.items():
            _write_synced(temporary_path / name, content)


def encode_json(value: object) -> bytes:
    return msgspec.json.format(msgspec.json.encode(value)) + b"\n"


def write_json(path: Path, value: object) -> None:
    write_atomically(path, encode_json(value))


@contextmanager
def replace_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` on success.

    Its name is fixed, so the next attempt removes what a killed process left.
    """
    temporary_path = path.with_name(f".{path.name}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        _remove_path(temporary_path)
        yield temporary_path
        temporary_path.replace(path)
    except OSError as error:
        raise GrcnnError(f"{path}: cannot write ({error.strerror}); any previous version is intact") from error
    finally:
        _remove_path(temporary_path)


def _write_synced(path: Path, content: bytes) -> None:
    with path.open("xb") as file:  # exclusive creation never follows a symlink
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def _remove_path(path: Path) -> None:
    with suppress(OSError):
        shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink()
