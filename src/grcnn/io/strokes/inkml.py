"""InkML (W3C, 2011). Its y axis points down, unless the channel's orientation is "-ve"."""

import re
from collections.abc import Iterator, Mapping, Sequence
from xml.etree.ElementTree import Element

import numpy as np

from grcnn.errors import InputError
from grcnn.io.strokes.types import Strokes, validate_point_count
from grcnn.io.xml_parser import parse_xml

# Values need no separator. Any other token also counts as a value, so that it does not shift the channels.
_VALUE = re.compile(r"""(?=\S)([!'"]?)\s*+(-?\s*+(?:#[0-9A-Fa-f]+|(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)|[TF*?]|\S+)""")
_DIFFERENCE_ORDERS = {"!": 0, "'": 1, '"': 2}
_MAX_REFERENCE_DEPTH = 100


def parse_inkml(content: bytes, name: str) -> Sequence[tuple[Strokes, str | None]]:
    """Return all visible traces as one input, with the file's `truth` annotation."""
    root = parse_xml(content, name)
    if root.tag != "ink":
        raise InputError(f"{name}: not InkML, whose root element is <ink>; pass a pen stroke file")
    formats, canvas_formats = set(filter(len, root.iter("traceFormat"))), root.findall(".//canvas/traceFormat")
    layouts = {_find_axes(element, name) for element in formats.difference(canvas_formats) or formats}
    if len(layouts) > 1:
        raise InputError(f"{name}: its traceFormats differ in their X and Y; save all traces in one format")
    columns, signs = layouts.pop() if layouts else ((0, 1), (1, 1))

    traces = [(trace.text or "", transform) for trace, transform in _iter_traces(root, name)]
    validate_point_count(sum(text.rstrip(", \t\n").count(",") + 1 for text, _ in traces), name)
    matrices = {transform: _parse_transform(transform, columns, name) for transform in {pair[1] for pair in traces}}
    strokes = []
    for text, transform in traces:
        try:
            points = _parse_points(text, columns)
        except (IndexError, ValueError, OverflowError) as error:
            raise InputError(f"{name}: a trace has a point without its X and Y; fix or remove it") from error
        matrix = matrices[transform]
        strokes.append(points * signs if matrix is None else points @ matrix[:, :2].T + matrix[:, 2])
    return [(Strokes.from_arrays(strokes, name), _get_ground_truth(root))]


def _iter_traces(root: Element, name: str) -> Iterator[tuple[Element, Element | None]]:
    """Yield each pen-down trace with its <canvasTransform>. One in <definitions> needs a <traceView> to be drawn."""
    elements = {key: element for element in root.iter() if (key := element.get("xml:id", element.get("id")))}
    undrawn = {element for definitions in root.iter("definitions") for element in definitions.iter()}
    current_transform = None
    for child in root:
        if child.tag == "context":  # it applies to all that follows
            current_transform = _find_transform(child, current_transform, elements)
        stack = [(child, current_transform)]
        while stack:
            element, transform = stack.pop()
            if "contextRef" in element.attrib:
                transform = _find_transform(_resolve_reference(element, "contextRef", elements), None, elements)
            if element.tag == "trace" and element.get("type") != "penUp":
                yield element, transform
            elif element.tag not in ("definitions", "annotationXML"):
                stack += [(member, transform) for member in reversed(element)]
            if (target := _resolve_reference(element, "traceDataRef", elements)) in undrawn:
                if "from" in element.attrib or "to" in element.attrib:
                    raise InputError(f"{name}: a <traceView> with `from` or `to` is not supported; inline its trace")
                undrawn.remove(target)
                stack.append((target, transform))


def _resolve_reference(element: Element, attribute: str, elements: Mapping[str, Element]) -> Element | None:
    return elements.get(element.get(attribute, "").removeprefix("#"))


def _find_transform(
    context: Element | None, default: Element | None, elements: Mapping[str, Element]
) -> Element | None:
    """A context without a <canvasTransform> inherits one through `contextRef`, or else takes `default`."""
    for _ in range(_MAX_REFERENCE_DEPTH):
        if context is None:
            break
        if (transform := context.find("canvasTransform")) is not None:
            return transform
        if "canvasTransformRef" in context.attrib:
            return _resolve_reference(context, "canvasTransformRef", elements)
        if "contextRef" not in context.attrib:
            return default
        context, default = _resolve_reference(context, "contextRef", elements), None
    return None


def _parse_transform(transform: Element | None, columns: tuple[int, ...], name: str) -> np.ndarray | None:
    """Return the [2, 3] affine matrix from a trace's X and Y to the canvas, or None for the identity."""
    mappings = [] if transform is None else transform.findall("mapping")
    types = [mapping.get("type", "unknown") for mapping in mappings]
    if set(types) <= {"identity", "unknown"}:
        return None
    try:
        if types[0] != "affine" or mappings[0].find("bind") is not None:
            raise ValueError
        rows = (mappings[0].findtext("affine") or mappings[0].findtext("matrix", "")).split(",")
        matrix = np.array([row.split() for row in rows if row.strip()], np.float64)
        axes = [0, 1] if matrix.shape[1] == 3 else list(columns)  # a larger matrix covers every channel
        return matrix[axes][:, [*axes, -1]]
    except (ValueError, IndexError) as error:
        raise InputError(
            f"{name}: its <canvasTransform> is not a plain affine mapping; apply it to the traces and remove it"
        ) from error


def _find_axes(trace_format: Element, name: str) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Return the indices of the X and Y channels, and their signs."""
    channels = trace_format.findall("channel")
    channel_names = [channel.get("name") for channel in channels]
    if "X" not in channel_names or "Y" not in channel_names:
        raise InputError(f"{name}: its traceFormat has no X and Y channels; add them")
    columns = channel_names.index("X"), channel_names.index("Y")
    return columns, tuple(-1 if channels[column].get("orientation") == "-ve" else 1 for column in columns)


def _parse_points(trace: str, columns: tuple[int, ...]) -> np.ndarray:
    points = [_VALUE.findall(point) for point in trace.split(",") if point.strip()]
    return np.array([_decode_channel([point[column] for point in points]) for column in columns]).T


def _decode_channel(tokens: list[tuple[str, str]]) -> list[float]:
    """A difference order holds until the next prefix, and * repeats the last value of that order."""
    values, order, state = [], 0, [0.0, 0.0, 0.0]
    for prefix, text in tokens:
        order, text = _DIFFERENCE_ORDERS.get(prefix, order), "".join(text.split())
        value = state[order] if text in "*?" else float(int(text.replace("#", ""), 16) if "#" in text else text)
        delta = (value - state[0], value, state[1] + value)[order]
        state = [value if order == 0 else state[0] + delta, delta, delta - state[1]]
        values.append(state[0])
    return values


def _get_ground_truth(root: Element) -> str | None:
    annotation = root.find("annotation[@type='truth']")
    if annotation is None:
        return None
    text = (annotation.text or "").strip()
    return "".join(text[1:-1].split()) if re.fullmatch(r"\$.+\$", text, re.DOTALL) else text  # TeX ignores spaces
