"""hOCR 1.2 and ALTO 4.4. Each page is serialized as soon as it is added."""

import math
import re
from typing import BinaryIO
from xml.etree.ElementTree import Element, SubElement, indent, tostring
from xml.sax.saxutils import escape

import numpy as np

from grcnn import __version__
from grcnn.ocr.document import Page, Polygon
from grcnn.ocr.geometry import get_angles
from grcnn.ocr.sources import PageSource
from grcnn.ocr.writers.base import Writer, get_bounding_box

_DESCENT = 0.18  # of a line's height
_ILLEGAL_IN_XML = re.compile("[^\t\n\r -\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")
_HOCR_HEADER = f"""<?xml version="1.0" encoding="UTF-8"?>
<!DOCTYPE html>
<html xmlns="http://www.w3.org/1999/xhtml">
<head>
  <title>OCR</title>
  <meta http-equiv="Content-Type" content="text/html; charset=utf-8"/>
  <meta name="ocr-system" content="grcnn {__version__}"/>
  <meta name="ocr-capabilities" content="ocr_page ocr_carea ocr_par ocr_line ocrx_word ocrp_wconf ocrp_poly"/>
</head>
<body>
"""
_ALTO_HEADER = """<?xml version="1.0" encoding="UTF-8"?>
<alto xmlns="http://www.loc.gov/standards/alto/ns-v4#" SCHEMAVERSION="4.4">
<Description>
  <MeasurementUnit>pixel</MeasurementUnit>
  <sourceImageInformation><fileName>{file_name}</fileName></sourceImageInformation>
  <Processing ID="processing_1">
    <processingSoftware><softwareName>grcnn</softwareName><softwareVersion>{version}</softwareVersion></processingSoftware>
  </Processing>
</Description>
<Layout>
"""


def _sanitize(text: str) -> str:
    return _ILLEGAL_IN_XML.sub("\ufffd", text)


def _serialize(element: Element) -> str:
    indent(element)
    return _sanitize(tostring(element, encoding="unicode", short_empty_elements=False)) + "\n"


def _get_rotation(polygon: Polygon) -> float:
    """In degrees, counterclockwise, as both formats define it."""
    return round(-math.degrees(get_angles(np.array(polygon))), 1) % 360


def _format_baseline(polygon: Polygon, page: Page) -> str:
    """The slope, and the offset from the bottom left of the bounding box."""
    left, _, _, bottom = get_bounding_box(polygon, page)
    quad = np.array(polygon)
    (x, y), slope = quad[3] + _DESCENT * (quad[0] - quad[3]), math.tan(get_angles(quad))
    return f"baseline {round(slope, 3) + 0.0:g} {round(y + slope * (left - x) - bottom)}"


class HocrWriter(Writer):
    suffix, media_type = ".hocr", "application/xhtml+xml"

    def __init__(self, file: BinaryIO) -> None:
        super().__init__(file)
        self._write(_HOCR_HEADER)

    def _write_page(self, page: Page, source: PageSource) -> None:
        def add_element(parent: Element, tag: str, kind: str, polygon: Polygon, *properties: str) -> Element:
            title = "; ".join(["bbox {} {} {} {}".format(*get_bounding_box(polygon, page)), *properties])
            identifier = f"{parent.get('id')}_{len(parent) + 1}"
            return SubElement(parent, tag, {"class": kind, "id": identifier, "title": title})

        # Readers split `title` at semicolons, and the format has no escape for a quote.
        name = page.input.replace('"', "%22").replace(";", "%3B")
        title = f'image "{name}"; bbox 0 0 {page.width} {page.height}; ppageno {page.page_index}'
        title += "; scan_res {:.0f} {:.0f}".format(*page.dpi) if page.dpi else ""
        root = Element("div", {"class": "ocr_page", "id": f"page_{self.page_count + 1}", "title": title})
        for block in page.blocks:
            paragraph = add_element(add_element(root, "div", "ocr_carea", block.polygon), "p", "ocr_par", block.polygon)
            for line in block.lines:
                angle = round(_get_rotation(line.polygon) / 90) % 4 * 90
                points = " ".join(
                    map(str, np.clip(line.polygon, 0, (page.width, page.height)).round().astype(int).flat)
                )
                properties = [f"poly {points}", f"textangle {angle}" if angle else _format_baseline(line.polygon, page)]
                parent = add_element(paragraph, "span", "ocr_line", line.polygon, *properties)
                for word in line.words:
                    confidence = f"x_wconf {100 * word.confidence:.0f}"
                    add_element(parent, "span", "ocrx_word", word.polygon, confidence).text = word.text
        self._write(_serialize(root))

    def finish(self) -> None:
        self._write("</body>\n</html>\n")
        super().finish()


class AltoWriter(Writer):
    suffix, media_type = ".xml", "application/xml"

    def _write_page(self, page: Page, source: PageSource) -> None:
        def add_element(parent: Element, tag: str, polygon: Polygon, **attributes: str) -> Element:
            left, top, right, bottom = get_bounding_box(polygon, page)
            box = {"HPOS": left, "VPOS": top, "WIDTH": right - left, "HEIGHT": bottom - top}
            identifier = f"{parent.get('ID')}_{len(parent) + 1}"
            element = SubElement(parent, tag, {"ID": identifier} | {key: str(box[key]) for key in box} | attributes)
            if tag != "String":
                points = " ".join(f"{x},{y}" for x, y in polygon)
                SubElement(SubElement(element, "Shape"), "Polygon", POINTS=points)
            return element

        if not self.page_count:
            self._write(_ALTO_HEADER.format(file_name=escape(_sanitize(page.input)), version=__version__))
        size = {"WIDTH": str(page.width), "HEIGHT": str(page.height)}
        root = Element("Page", size, ID=f"page_{self.page_count + 1}", PHYSICAL_IMG_NR=str(page.page_index + 1))
        print_space = SubElement(root, "PrintSpace", size, ID=f"{root.get('ID')}_1", HPOS="0", VPOS="0")
        for block in page.blocks:
            parent = add_element(print_space, "TextBlock", block.polygon, ROTATION=f"{_get_rotation(block.polygon):g}")
            for line in block.lines:
                text_line = add_element(parent, "TextLine", line.polygon)
                for index, word in enumerate(line.words):
                    if index:
                        SubElement(text_line, "SP")
                    add_element(text_line, "String", word.polygon, CONTENT=word.text, WC=f"{word.confidence:.4f}")
        self._write(_serialize(root))

    def finish(self) -> None:
        if self.page_count:  # the schema has no document without pages
            self._write("</Layout>\n</alto>\n")
        super().finish()
