"""Reading pen stroke files of any format, with the labels that they contain."""

from codecs import BOM_UTF16_BE, BOM_UTF16_LE
from collections.abc import Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

import msgspec

from grcnn.errors import InputError
from grcnn.io.directories import is_stroke_file_name
from grcnn.io.images import InvalidInput
from grcnn.io.strokes.inkml import parse_inkml
from grcnn.io.strokes.types import MAX_POINTS, MAX_STROKE_BYTES, Strokes, get_nesting_depth
from grcnn.io.strokes.unipen import parse_unipen
from grcnn.io.xml_parser import MAX_XML_BYTES
from grcnn.utils.text import decode_text, read_bytes, validate_file_size

type LabeledStrokes = tuple[Strokes | InvalidInput, str | None]

_MAX_INSPECTED_ITEMS = 1000  # of a JSON list, in search of one that is a whole input
_SUFFIX_BY_FIRST_BYTE = {b"<": ".inkml", b"[": ".json", b"{": ".json"}


def read_strokes(path: Path) -> Sequence[LabeledStrokes]:
    max_bytes = MAX_XML_BYTES if path.suffix.lower() == ".inkml" else MAX_STROKE_BYTES
    return parse_strokes(read_bytes(path, max_bytes), str(path))


def parse_strokes(content: bytes, name: str) -> Sequence[LabeledStrokes]:
    """The format follows from the suffix of `name`, or else from the first character of `content`."""
    validate_file_size(len(content), MAX_STROKE_BYTES, name)
    first_byte = content[:1000].lstrip(b"\xef\xbb\xbf\xff\xfe\0 \t\r\n")[:1]  # after a BOM and white space
    suffix = Path(name).suffix.lower() if is_stroke_file_name(name) else _SUFFIX_BY_FIRST_BYTE.get(first_byte, "")
    if not suffix and b"\0" in content[:1000] and not content.startswith((BOM_UTF16_LE, BOM_UTF16_BE)):
        raise InputError(f"{name}: an image or other binary file; this model takes pen strokes: InkML, UNIPEN or JSON")
    with suppress(MemoryError):  # not chained, because its traceback would keep the parsed data alive
        return {".inkml": parse_inkml, ".json": _parse_json}.get(suffix, parse_unipen)(content, name)
    raise InputError(f"{name}: too large for the available memory (the limit is {MAX_POINTS:,} points); split it")


def _parse_json(content: bytes, name: str) -> Sequence[LabeledStrokes]:
    """Parse strokes, an object that contains them, or a list of either. The y axis points down, as on a screen."""
    try:
        value = msgspec.json.decode(decode_text(content, name))
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"{name}: not valid JSON ({error}); fix it or export it again") from error
    items = islice(filter(None, value), _MAX_INSPECTED_ITEMS) if isinstance(value, list) else ()
    if any(get_nesting_depth(item) == 3 for item in items):
        return [(_convert_item(item, f"{name}#{number}"), _get_label(item)) for number, item in enumerate(value, 1)]
    return [(Strokes.from_python(value, name), _get_label(value))]


def _convert_item(item: Any, name: str) -> Strokes | InvalidInput:
    """An invalid item of a list does not affect the others."""
    try:
        return Strokes.from_python(item, name)
    except InputError as error:
        return InvalidInput(name, error)


def _get_label(item: Any) -> str | None:
    """A float is not a label, because 1.50 would become 1.5."""
    labels = [item.get(key) for key in ("text", "label", "word")] if isinstance(item, dict) else []
    return next((str(label).strip() for label in labels if type(label) in (str, int)), None)
