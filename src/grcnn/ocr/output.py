"""Where the results of `grcnn ocr` go: a stream, one file, or a directory with a file for each input."""

import os
from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import groupby
from pathlib import Path
from typing import BinaryIO

from grcnn.errors import UsageError
from grcnn.ocr.document import Page
from grcnn.ocr.sources import PageSource
from grcnn.ocr.writers import WRITERS, create_writer
from grcnn.runtime.predictor import Failure
from grcnn.utils.atomic import replace_atomically

type Results = Iterable[tuple[PageSource, Page | Failure]]


class _NoPagesError(Exception):
    """Discards a partial output file."""


def write_stream(results: Results, output_format: str, file: BinaryIO) -> int:
    """Returns the number of pages that were read."""
    with closing(create_writer(output_format, file)) as writer:
        for source, result in results:
            writer.add_page(result, source)
            file.flush()
        writer.finish()
        return writer.page_count


def write_file(results: Results, output_format: str, path: Path) -> None:
    """`path` is replaced once the output is complete, and only if at least one page was read."""
    if path.exists() and not path.is_file():  # a pipe or a device must not be replaced
        with path.open("wb") as stream:
            write_stream(results, output_format, stream)
        return
    try:
        with replace_atomically(path) as temporary_path, temporary_path.open("xb") as file:
            if not write_stream(results, output_format, file):
                raise _NoPagesError
            os.fsync(file.fileno())
    except _NoPagesError:
        return


def write_directory(results: Results, output_format: str, directory: Path, input_paths: Iterable[Path]) -> None:
    """Each input gives a file with its stem. A number is added where that name is taken by this run or by an input."""
    taken = {path.resolve() for path in input_paths}
    for name, group in groupby(results, lambda pair: pair[0].input):
        paths = _iter_paths(directory, Path(name).stem, WRITERS[output_format].suffix)
        path = next(path for path in paths if not _is_taken(path, taken))
        taken.add(path.resolve())
        write_file(group, output_format, path)


def validate_output_path(path: Path, input_paths: Iterable[Path]) -> None:
    if path.exists() and any(other.exists() and path.samefile(other) for other in input_paths):
        raise UsageError(f"the output {path} is also an input; choose another path")


def _iter_paths(directory: Path, stem: str, suffix: str) -> Iterator[Path]:
    yield directory / f"{stem}{suffix}"
    yield from (directory / f"{stem}-{number}{suffix}" for number in range(2, 2**31))


def _is_taken(path: Path, taken: set[Path]) -> bool:
    """`samefile` covers file systems that ignore case."""
    return path.resolve() in taken or (path.exists() and any(o.exists() and path.samefile(o) for o in taken))
