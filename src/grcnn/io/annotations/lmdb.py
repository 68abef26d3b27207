"""Text data sets in CRNN's LMDB layout: `num-samples`, then `image-000000001`, `label-000000001` and so on."""

import os
import threading
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from PIL import Image

from grcnn.errors import InputError
from grcnn.io.digests import compute_digest
from grcnn.io.images import FileImage, ImageSource
from grcnn.utils.text import normalize_label

_LOCK = threading.Lock()
_open_databases: dict[str, tuple[object, Any]] = {}  # a process may open each database only once


@dataclass(frozen=True, slots=True)
class LmdbImage:
    """Holds no database handle, so it can be pickled for a worker process."""

    thread_safe: ClassVar[bool] = True
    directory: str
    number: int

    @property
    def name(self) -> str:
        return f"{self.directory}#{self.number}"

    def decode(self, min_side: int | None = None, /) -> Image.Image:
        return FileImage(self.name, content=_read_value(self.directory, f"image-{self.number:09}")).decode()

    def digest(self) -> str:
        return compute_digest(_read_value(self.directory, f"image-{self.number:09}"))


def read_lmdb(path: Path) -> tuple[list[ImageSource], list[str]]:
    directory = str(path.resolve())
    try:
        numbers = range(1, int(_read_value(directory, "num-samples")) + 1)
        texts = (_read_value(directory, f"label-{number:09}").decode() for number in numbers)
        labels = [normalize_label(text.strip(), path) for text in texts]
    except ValueError as error:
        raise InputError(f"{path}: num-samples or a label is not UTF-8 text ({error}); create it again") from error
    return [LmdbImage(directory, number) for number in numbers], labels


def _read_value(directory: str, key: str) -> bytes:
    import lmdb

    try:
        with _LOCK, _get_database(directory).begin() as transaction:
            value = transaction.get(key.encode())
    except (lmdb.Error, OSError) as error:
        raise InputError(f"{directory}: corrupt, or not LMDB ({error}); create it again") from error
    if value is None:
        raise InputError(f"{directory}: has no key {key}; create it again")
    return bytes(value)


def _get_database(directory: str) -> Any:
    import lmdb

    status = Path(directory, "data.mdb").stat()
    version = (os.getpid(), status.st_ino, status.st_mtime_ns)
    cached_version, database = _open_databases.get(directory, (None, None))
    if cached_version != version:
        if database is not None:
            database.close()
        database = lmdb.open(directory, readonly=True, lock=False, readahead=False)
        # Reading past the end of a memory-mapped file raises SIGBUS.
        if (database.info()["last_pgno"] + 1) * database.stat()["psize"] > status.st_size:
            database.close()
            raise InputError(f"{directory}: its data.mdb is truncated; copy it again")
        _open_databases[directory] = version, database
    return database
