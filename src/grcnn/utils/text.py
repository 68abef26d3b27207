"""Reading text files, and normalizing the labels and names in them."""

import io
import unicodedata
from pathlib import Path

import webencodings

from grcnn.errors import InputError
from grcnn.utils.deadlines import listing_deadline

MAX_TEXT_BYTES = 2_000_000_000
MAX_LABEL_LENGTH = 10_000


def read_bytes(path: Path, max_bytes: int) -> bytes:
    listing_deadline.check()
    try:
        validate_file_size(path.stat().st_size, max_bytes, path)
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}; check the path") from error


def validate_file_size(byte_count: int, max_bytes: int, name: object) -> None:
    if byte_count > max_bytes:
        raise InputError(f"{name}: exceeds the limit of {max_bytes // 10**6:,} MB for its format; split or move it")


def read_text(path: Path, max_bytes: int = MAX_TEXT_BYTES, errors: str = "strict") -> str:
    return decode_text(read_bytes(path, max_bytes), path, errors)


def read_text_prefix(path: Path, byte_count: int = 8192) -> str:
    """Return the start of a file for format detection. Undecodable bytes are left for `read_text` to report."""
    try:
        with path.open("rb") as file:
            return webencodings.decode(file.read(byte_count), "utf-8")[0].replace("\0", "")
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}; fix or remove it") from error


def decode_text(content: bytes, name: object, errors: str = "strict") -> str:
    """Decode UTF-8, or UTF-16 with a BOM, and translate every line ending to a line feed."""
    try:
        text = webencodings.decode(content, "utf-8", errors)[0]
        valid_prefix, nul, _ = text.partition("\0")  # NUL means binary data, or UTF-16 without a BOM
        if not nul:
            return io.IncrementalNewlineDecoder(None, translate=True).decode(text, final=True)
        line_number = valid_prefix.count("\n") + 1
    except UnicodeDecodeError as error:
        line_number = error.object.count(b"\n", 0, error.start) + 1
    raise InputError(f"{name}, line {line_number}: not UTF-8 text; save the file as UTF-8")


def normalize_label(text: str, source: object = "the data") -> str:
    """Return `text` in NFC, with any surrogate escaped, so that equal labels compare equal on every file system."""
    if len(text) > MAX_LABEL_LENGTH:
        raise InputError(f"{source}: {text[:40]!r}... exceeds the limit of {MAX_LABEL_LENGTH:,} characters; shorten it")
    return unicodedata.normalize("NFC", text.encode(errors="backslashreplace").decode())


def escape_control_characters(text: str) -> str:
    """Escape what could send commands to a terminal or break a line."""
    return "".join(
        repr(character)[1:-1] if unicodedata.category(character) in ("Cc", "Cs") else character for character in text
    )


def format_label(text: str, max_length: int) -> str:
    """Escape `text`, and truncate it with an ellipsis."""
    escaped = escape_control_characters(text)
    return escaped if len(escaped) <= max_length else escaped[: max_length - 1] + "…"
