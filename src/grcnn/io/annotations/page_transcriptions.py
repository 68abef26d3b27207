"""Transcribed pages in ALTO or PAGE XML, as eScriptorium, Transkribus and OCR-D export them."""

import math
import re
from pathlib import Path
from typing import NamedTuple
from xml.etree.ElementTree import Element

from grcnn.errors import InputError
from grcnn.io.annotations.boxes import parse_box, parse_numbers
from grcnn.io.annotations.image_index import ImageIndex
from grcnn.io.images import FileImage
from grcnn.io.regions import Polygon, PolygonRegion
from grcnn.io.xml_parser import read_xml
from grcnn.utils.text import normalize_label, read_text_prefix

_ROOT_TAG = re.compile(r"<(\w+:)?(alto|PcGts)[\s>]")
_MIN_BASELINE_FRACTION = 0.5  # of the polygon's longer side; a shorter baseline gives an unreliable angle


class _Line(NamedTuple):
    text: str
    polygon: Polygon
    baseline: Polygon


def is_page_transcription(path: Path) -> bool:
    return path.suffix.lower() == ".xml" and bool(_ROOT_TAG.search(read_text_prefix(path)))


def read_page_transcription(path: Path, index: ImageIndex) -> list[tuple[PolygonRegion | None, str]]:
    """Return each text line's region, or None if it has no coordinates, and its text, which may be empty."""
    root = read_xml(path)
    if len(pages := list(root.iter("Page"))) != 1:
        raise InputError(f"{path}: expected one <Page>, got {len(pages)}; export one file per page")
    page, is_alto = pages[0], root.tag == "alto"
    name = root.findtext(".//sourceImageInformation/fileName", "") if is_alto else page.get("imageFilename", "")
    image = FileImage(str(index.find_for_annotation(path, name)))
    size_keys = ("WIDTH", "HEIGHT") if is_alto else ("imageWidth", "imageHeight")
    width, height = parse_numbers((page.get(key) or 0 for key in size_keys), f"{path}, <Page>", 2)
    page_size = (width, height) if width > 0 and height > 0 else None
    if not page_size and (unit := root.findtext(".//MeasurementUnit", "pixel").strip()) != "pixel":
        raise InputError(f"{path}: coordinates in {unit[:20]} need the WIDTH and HEIGHT of <Page>; add them")

    lines: list[tuple[PolygonRegion | None, str]] = []
    for number, element in enumerate(page.iter("TextLine"), 1):
        location = f"{path}, text line {number}"
        line = _parse_alto_line(element, location) if is_alto else _parse_page_line(element, location)
        region = None
        if len(line.polygon) >= 3 and min(_measure_extents(line.polygon)) > 0:
            region = PolygonRegion(image, line.polygon, _compute_angle(line), page_size, f"{path}#{number}")
        lines.append((region, normalize_label(" ".join(line.text.split()), location)))
    return lines


def _parse_alto_line(element: Element, location: str) -> _Line:
    # <SP> is optional between words, and <HYP> is the hyphen that ends the line.
    words = (" " * (child.tag == "String") + child.get("CONTENT", "") for child in element)
    shape = element.find("Shape/Polygon")
    polygon = _parse_points("" if shape is None else shape.get("POINTS", ""), location)
    if len(polygon) < 3 and "HPOS" in element.attrib:
        left, top, width, height = parse_box(map(element.get, ("HPOS", "VPOS", "WIDTH", "HEIGHT")), location)
        polygon = ((left, top), (left + width, top), (left + width, top + height), (left, top + height))
    # Before ALTO 4.2, BASELINE is a single y, which yields no point.
    return _Line("".join(words), polygon, _parse_points(element.get("BASELINE", ""), location))


def _parse_page_line(element: Element, location: str) -> _Line:
    text = _get_page_text(element) or " ".join(map(_get_page_text, element.findall("Word")))
    return _Line(text, *(_parse_page_points(element.find(tag), location) for tag in ("Coords", "Baseline")))


def _get_page_text(element: Element) -> str:
    """Of several <TextEquiv>, the one with the lowest index is the ground truth."""
    variants = sorted(element.findall("TextEquiv"), key=lambda variant: variant.get("index", "").zfill(9))
    return variants[0].findtext("Unicode", "") if variants else ""


def _parse_page_points(element: Element | None, location: str) -> Polygon:
    if element is None:
        return ()
    legacy_points = " ".join(f"{point.get('x')},{point.get('y')}" for point in element)  # PAGE 2010
    return _parse_points(element.get("points", legacy_points), location)


def _parse_points(text: str, location: str) -> Polygon:
    numbers = parse_numbers(re.findall(r"[^\s,()]+", text), location)
    return tuple(zip(numbers[::2], numbers[1::2], strict=False))


def _measure_extents(polygon: Polygon) -> list[float]:
    return [max(values) - min(values) for values in zip(*polygon, strict=True)]


def _compute_angle(line: _Line) -> float:
    """Return the direction from the baseline's start to its end. Right-to-left baselines do not invert the text."""
    if len(line.baseline) < 2:
        return 0.0
    (x0, y0), (x1, y1) = line.baseline[0], line.baseline[-1]
    if math.hypot(x1 - x0, y1 - y0) < _MIN_BASELINE_FRACTION * max(_measure_extents(line.polygon)):
        return 0.0
    return math.atan2(y0 - y1, x0 - x1) if x0 - x1 > abs(y1 - y0) else math.atan2(y1 - y0, x1 - x0)
