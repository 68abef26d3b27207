"""Reading a text file line by line, with errors that name the line."""

import codecs
import gzip
import io
import math
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

from .limits import MAX_ARCS, MAX_FILE_BYTES, MAX_LINE_LENGTH, GraphError, check_limit

type FilePath = str | PathLike[str]
_GZIP_MAGIC = b"\x1f\x8b"


def read_numbered_lines(path: FilePath, max_lines: int = MAX_ARCS) -> Iterator[tuple[int, str]]:
    """Yield the numbered lines of a UTF-8 or UTF-16 file, plain or gzipped, without blank lines or trailing spaces."""
    if Path(path).is_file():  # A pipe can be read only once.
        _check_size(Path(path), max_lines)
    with _open_decompressed(Path(path)) as stream:
        # Invalid bytes decode to surrogates, so that the error can name their line.
        is_utf16 = stream.peek(2).startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        with io.TextIOWrapper(stream, "utf-16" if is_utf16 else "utf-8-sig", "surrogateescape") as file:
            for number, line in enumerate(iter(partial(file.readline, MAX_LINE_LENGTH + 1), ""), 1):
                if "\0" in line or (not line.isascii() and any("\udc80" <= c <= "\udcff" for c in line)):
                    raise make_line_error(
                        path, number, "this is not UTF-8 text; save the file as UTF-8, plain or gzipped"
                    )
                if len(line) > MAX_LINE_LENGTH and not line.endswith("\n"):
                    raise make_line_error(path, number, f"over the limit of {MAX_LINE_LENGTH:,} characters in a line")
                if line := line.rstrip(" \t\r\n"):
                    yield number, line


@contextmanager
def _open_decompressed(path: Path) -> Iterator[Any]:
    with path.open("rb") as file:
        try:
            yield gzip.GzipFile(fileobj=file) if file.peek(2).startswith(_GZIP_MAGIC) else file
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise GraphError(f"{path}: corrupt gzip data ({error})") from None
        except UnicodeDecodeError as error:
            raise GraphError(f"{path}: invalid UTF-16 ({error.reason}); save the file as UTF-8") from None


def _check_size(path: Path, max_lines: int) -> None:
    """Counting lines takes a hundredth of the time of parsing them."""
    check_limit(path.stat().st_size, MAX_FILE_BYTES, f"bytes in {path}", "prune it")
    byte_count = line_count = 0
    with _open_decompressed(path) as stream:
        while block := stream.read(1 << 20):
            check_limit(byte_count := byte_count + len(block), MAX_FILE_BYTES, f"bytes in {path}", "prune it")
            check_limit(line_count := line_count + block.count(b"\n"), max_lines, f"lines in {path}", "prune it")


def split_fields(line: str) -> list[str]:
    """Split on spaces and tabs only: other white space, such as a no-break space, can be a symbol."""
    return [field for field in line.replace("\t", " ").split(" ") if field]


def make_line_error(path: FilePath, number: int, message: str) -> GraphError:
    return GraphError(f"{path}, line {number}: {message}")


def parse_number(text: str, quantity: str) -> float:
    """A float that may be infinite but not NaN."""
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if math.isnan(value):
        raise GraphError(f"{quantity} must be a number such as 1.5, not {text!r}")
    return value


def parse_index(text: str, quantity: str, maximum: int) -> int:
    if not (text.isascii() and text.isdigit() and len(text) < 20 and int(text) <= maximum):
        raise GraphError(f"{quantity} must be an integer from 0 to {maximum:,}, not {text!r}")
    return int(text)
