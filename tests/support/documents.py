"""PDF files and page images with known text at known positions."""

import io
from typing import NamedTuple

import numpy as np
import pikepdf
from pikepdf import Dictionary, Name

from grcnn.io.pdf import get_page_size, render_page

PAGE_SIZE = (400, 260)  # points
SENTENCES = [
    "The committee met on Tuesday to review the budget.",
    "Rainfall was higher than usual in the northern valley.",
    "Each parcel must be weighed before it leaves the depot.",
    "Visitors should report to the front desk on arrival.",
]
PROSE = (
    "the river rises in the hills above the town and flows north through farmland before it reaches the sea where a "
    "small harbor shelters the fishing boats during winter storms and the old lighthouse still guides them home after "
    "dark while the market on the quay sells the catch each morning to cooks from every village along the coast"
)


class Text(NamedTuple):
    text: str
    x: float  # points from the left
    y: float  # points from the top to the baseline
    size: float = 12
    font: str = "/Sans"
    operators: str = ""


def create_paragraph(lines=SENTENCES, x=30, y=50, **options):
    return [Text(line, x, y + 18 * index, **options) for index, line in enumerate(lines)]


def create_text_pdf(*pages, size=PAGE_SIZE):
    """A born-digital PDF with a page for each list of `Text`. The font /Garbled maps each letter to another."""
    document = pikepdf.new()
    standard = {"/Type": Name.Font, "/Subtype": Name.Type1, "/Encoding": Name.WinAnsiEncoding}
    unicode_map = document.make_stream(
        b"/CIDInit /ProcSet findresource begin 12 dict begin begincmap 1 begincodespacerange <00> <FF> "
        b"endcodespacerange 2 beginbfrange <61> <6D> <006E> <6E> <7A> <0061> endbfrange endcmap end end"
    )
    fonts = Dictionary(
        Sans=Dictionary(standard | {"/BaseFont": Name.Helvetica}),
        Garbled=Dictionary(standard | {"/BaseFont": Name("/Times-Roman"), "/ToUnicode": unicode_map}),
    )
    for texts in pages:
        page = document.add_blank_page(page_size=size)
        page.obj.Resources = Dictionary(Font=fonts)
        page.obj.Contents = document.make_stream(_encode_texts(texts, size))
    return save_pdf(document)


def _encode_texts(texts, size):
    return "\n".join(
        f"q {item.operators} BT {item.font} {item.size} Tf {item.x} {size[1] - item.y} Td "
        f"<{item.text.encode('cp1252').hex()}> Tj ET Q"
        for item in texts
    ).encode()


def render_texts(texts, dpi=200, size=PAGE_SIZE):
    return render_pdf(create_text_pdf(texts, size=size), dpi)


def render_pdf(content, dpi=200, page_index=0):
    size = tuple(round(side * dpi / 72) for side in get_page_size(content, page_index))
    return render_page(content, page_index, size, grayscale=True)


def create_scanned_pdf(*images, dpi=200):
    return encode_image(
        images[0],
        "PDF",
        resolution=dpi,
        save_all=True,
        append_images=[image.copy() for image in images[1:]],
        quality=90,
    )


def overlay_pdf(content, overlay):
    document, other = open_pdf(content), open_pdf(overlay)
    document.pages[0].add_overlay(other.pages[0])
    return save_pdf(document)


def encode_image(image, image_format, **options):
    image.copy().save(file := io.BytesIO(), image_format, **options)
    return file.getvalue()


def open_pdf(content):
    return pikepdf.open(io.BytesIO(content))


def save_pdf(document, **options):
    document.save(file := io.BytesIO(), **options)
    return file.getvalue()


def get_centers(words):
    return np.array([word.polygon for word in words]).mean(1)
