"""UNIPEN 1.0. Its y axis points up."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from grcnn.errors import InputError
from grcnn.io.strokes.types import MAX_CHANNELS, MAX_POINTS, Strokes, validate_point_count
from grcnn.utils.text import decode_text

_KEYWORD = re.compile(r"^[ \t]*\.([A-Z][A-Z_0-9]*)", re.MULTILINE)
_SEGMENT = re.compile(r'\s*(\S+)(?:\s+([\d:,-]+|\?))?[^"]*(?:"(.*)")?', re.DOTALL)
_RANGE = re.compile(r"(\d{1,9})(?::(\d{1,9}))?(?:-(\d{1,9})(?::(\d{1,9}))?)?")
_MULTI_LINE_LEVELS = ("PAGE", "PARAGRAPH")


class _Segment(NamedTuple):
    level: str
    delineation: str
    label: str | None
    set_offset: int  # components are numbered from the start of their set
    next_component: int  # the index of the component that follows it in the file


def parse_unipen(content: bytes, name: str) -> Sequence[tuple[Strokes, str | None]]:
    """Return the segments of the highest level that fits on one line, or the whole file if it has no segments."""
    parts = _KEYWORD.split(decode_text(content, name, errors="replace"))  # comments may be in any encoding
    axes, levels, set_offset = list[str](), list[str](), 0
    components: list[np.ndarray] = []
    segments, is_single_input, point_count = [], "SEGMENT" not in parts[1::2], 0
    for keyword, body in zip(parts[1::2], parts[2::2], strict=True):
        if keyword == "COORD":
            axes = body.split()
        elif keyword == "HIERARCHY":
            levels = body.split()
        elif keyword == "START_SET":
            set_offset = len(components)
        elif keyword == "SEGMENT" and (match := _SEGMENT.match(body)):
            label = match[3] and _parse_label(match[3], name)
            segments.append(_Segment(match[1], match[2] or "?", label, set_offset, len(components)))
        elif keyword in ("PEN_DOWN", "PEN_UP") and body.strip():  # an empty component is not numbered
            components.append(_parse_component(body, axes, name) if keyword == "PEN_DOWN" else np.zeros((0, 2)))
            if is_single_input:  # fail before parsing the rest
                validate_point_count(point_count := point_count + len(components[-1]), name)
    if not components and "INCLUDE" in parts[1::2]:
        raise InputError(f"{name}: has no points, and .INCLUDE is not followed; inline each included file")
    if not components:
        raise InputError(f"{name}: has no .PEN_DOWN with points, so it is not UNIPEN data; pass a pen stroke file")

    used_levels = dict.fromkeys(segment.level for segment in segments if segment.level not in _MULTI_LINE_LEVELS)
    level = next((level for level in (*levels, *used_levels) if level in used_levels), None)
    segments = [segment for segment in segments if segment.level == level] or [_Segment("", "?", None, 0, 0)]
    ends = [segment.next_component for segment in segments[1:]] + [len(components)]
    samples, point_budget = [], 2 * sum(map(len, components)) + MAX_POINTS
    for number, (segment, end) in enumerate(zip(segments, ends, strict=True), 1):
        segment_name = f"{name}#{number}" if len(segments) > 1 else name
        strokes, following = [], components[segment.next_component : end]
        for stroke in following if segment.delineation == "?" else _iter_ranges(segment, components, segment_name):
            if (point_budget := point_budget - len(stroke) - 1) < 0:
                raise InputError(f"{segment_name}: the segments reuse the same strokes too often; fix their ranges")
            strokes.append(stroke)
        samples.append((Strokes.from_arrays(strokes, segment_name), segment.label))
    return samples


def _parse_label(quoted: str, name: str) -> str:
    if "\ufffd" in quoted:
        raise InputError(f"{name}: the label {quoted[:40]!r} is not UTF-8 text; save the file as UTF-8")
    return re.sub(r'\\(["\\ ])', r"\1", re.sub(r"[\t\n]", " ", quoted))


def _parse_component(body: str, declared_axes: list[str], name: str) -> np.ndarray:
    """Each line is one point, unless every line holds a multiple of `declared_axes`."""
    numbers = body.split(maxsplit=MAX_CHANNELS * (MAX_POINTS + 1))  # enough to exceed the limit
    validate_point_count(max(body.strip().count("\n") + 1, len(numbers) // MAX_CHANNELS), name)
    axes = declared_axes or ["X", "Y"]
    try:
        lines = [values for line in body.splitlines() if (values := line.split())]
        if declared_axes and not any(len(values) % len(axes) for values in lines):
            rows = np.array(numbers, np.float64).reshape(-1, len(axes))
        else:
            rows = np.array(lines, np.float64)
        return rows[:, [axes.index("X"), axes.index("Y")]] * (1, -1)
    except (ValueError, IndexError) as error:
        raise InputError(
            f"{name}: a .PEN_DOWN does not hold rows of {' '.join(axes)[:40]}; fix it or .COORD"
        ) from error


def _iter_ranges(segment: _Segment, components: list[np.ndarray], name: str) -> Iterator[np.ndarray]:
    """Yield the strokes of a delineation such as 3-5,7 or 3:10-4:20, where a colon precedes a point index."""
    for part in filter(None, segment.delineation.split(",")):
        match = _RANGE.fullmatch(part)
        if not match or segment.set_offset + max(int(match[1]), int(match[3] or 0)) >= len(components):
            raise InputError(f"{name}: the file has no strokes {part[:40]}; it may be truncated")
        first, last = (segment.set_offset + int(number) for number in (match[1], match[3] or match[1]))
        for index in range(first, last + 1):
            stop = int(match[4]) + 1 if match[4] and index == last else None
            yield components[index][int(match[2] or 0) if index == first else 0 : stop]
