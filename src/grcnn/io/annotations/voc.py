"""Pascal VOC XML. Pixel coordinates start at 1, and a box includes both ends."""

from pathlib import Path
from xml.etree.ElementTree import Element

from grcnn.errors import InputError
from grcnn.io.annotations.boxes import (
    AnnotatedImage,
    ObjectAnnotation,
    compute_bounds,
    compute_rotated_bounds,
    parse_box,
    parse_numbers,
)
from grcnn.io.annotations.image_index import ImageIndex
from grcnn.io.images import FileImage
from grcnn.io.xml_parser import read_xml
from grcnn.utils.text import normalize_label, read_text


def read_voc(path: Path, index: ImageIndex) -> AnnotatedImage | None:
    """Return None for other kinds of XML."""
    root = read_xml(path)
    if root.tag != "annotation":
        return None
    image = FileImage(str(index.find_for_annotation(path, root.findtext("filename", ""))))
    sides = [root.findtext(f"size/{side}", "").strip() or 0 for side in ("width", "height")]
    width, height = parse_numbers(sides, f"{path}, <size>", 2)
    objects = tuple(
        _parse_object(element, f"{path}, object {number}") for number, element in enumerate(root.findall("object"), 1)
    )
    return AnnotatedImage(image, objects, declared_size=(width, height) if width and height else None)


def read_image_set(path: Path) -> list[str]:
    """Return the image names in a list under ImageSets/Main."""
    return [normalize_label(line.strip(), path) for line in read_text(path).splitlines() if line.strip()]


def _parse_object(element: Element, location: str) -> ObjectAnnotation:
    if not (name := element.findtext("name", "").strip()):
        raise InputError(f"{location}: has no <name>; add its class")
    values = (element.findtext(f"bndbox/{tag}") for tag in ("xmin", "ymin", "xmax", "ymax"))
    left, top, right, bottom = box = compute_bounds(parse_box(values, location))
    if left != right and top != bottom:  # else it is a stray click, although VOC would count one pixel
        rotation = element.findtext("attributes/attribute[name='rotation']/value", "").strip()
        box = compute_rotated_bounds((left - 1, top - 1, right, bottom), rotation, location)
    difficult = element.findtext("difficult", "").strip().lower() in ("1", "true")
    return ObjectAnnotation(normalize_label(name, location), box, crowd=difficult, difficult=difficult)
