"""Each format is read back by an independent parser."""

import csv
import io
import json
import math
import shutil
import subprocess
from dataclasses import replace
from itertools import pairwise
from xml.etree import ElementTree

import lxml.html
import numpy as np
import pikepdf
import pypdf
import pytest
from PIL import Image, ImageOps
from support.documents import (
    SENTENCES,
    Text,
    create_paragraph,
    create_scanned_pdf,
    create_text_pdf,
    encode_image,
    get_centers,
    open_pdf,
    overlay_pdf,
    render_pdf,
    render_texts,
    save_pdf,
)

from grcnn.io.pdf import read_layout
from grcnn.ocr.document import Page, Word
from grcnn.ocr.geometry import box_to_quad, rotate_points, to_polygon
from grcnn.ocr.output import write_stream
from grcnn.ocr.reading_order import arrange_blocks
from grcnn.ocr.sources import iter_pages
from grcnn.ocr.writers import searchable_pdf

TEXTS = ["<script>", "a&b", '"quoted"', "=1+1", "-5.00", "(Café)\\", "日本語", "\U0001d465"]
BOXES = [(10 + 70 * (n % 4), 20 + 25 * (n // 4), 72 + 70 * (n % 4), 40 + 25 * (n // 4)) for n in range(len(TEXTS))]
WORDS = [Word(text, 0.75, to_polygon(box_to_quad(*box))) for text, box in zip(TEXTS, BOXES, strict=True)]
PAGE = Page(input='a"; <b>\x01.png', page_index=0, width=300, height=100, blocks=arrange_blocks([WORDS[:4], WORDS[4:]]))
EXPECTED_WORDS = " ".join(SENTENCES).split()


def write_known_page(output_format, count=1):
    (source,) = iter_pages(Image.new("L", (PAGE.width, PAGE.height), 255))
    write_stream([(source, PAGE)] * count, output_format, file := io.BytesIO())
    return file.getvalue()


def write_searchable_pdf(pipeline, inputs, pages=None, **options):
    options = pipeline.create_options(**options)
    results = [(source, pipeline.read_page(source, options)) for source in iter_pages(inputs, pages)]
    write_stream(results, "pdf", file := io.BytesIO())
    assert open_pdf(file.getvalue()).check_pdf_syntax() == []
    return file.getvalue()


def extract_words(content):
    return [page.extract_text().split() for page in pypdf.PdfReader(io.BytesIO(content)).pages]


def read_image_streams(content):
    document = open_pdf(content)
    return [item.read_raw_bytes() for item in document.objects if isinstance(item, pikepdf.Stream) and "/Width" in item]


def test_text_separates_pages_with_form_feeds():
    assert write_known_page("text", 2).decode() == f"{PAGE.text}\n\f{PAGE.text}\n"


def test_json_has_one_line_per_page():
    first, _ = map(json.loads, write_known_page("json", 2).splitlines())
    assert (first["input"], first["width"], first["text"], first["fields"]) == (PAGE.input, 300, PAGE.text, {})
    word = first["blocks"][0]["lines"][1]["words"][0]
    assert (word["text"], word["polygon"]) == ("-5.00", [[10, 45], [72, 45], [72, 65], [10, 65]])


def test_tsv_has_tesseracts_columns_and_no_formula():
    rows = list(
        csv.DictReader(io.StringIO(write_known_page("tsv", 2).decode()), delimiter="\t", quoting=csv.QUOTE_NONE)
    )
    assert " ".join(rows[0]) == "level page_num block_num par_num line_num word_num left top width height conf text"
    assert "".join(row["level"] for row in rows) == "1234555545555" * 2
    assert [row["text"] for row in rows[:13] if row["level"] == "5"] == [*TEXTS[:3], " =1+1", *TEXTS[4:]]
    assert list(rows[-4].values()) == ["5", "2", "1", "1", "2", "1", "10", "45", "62", "20", "75.000000", "-5.00"]


def test_hocr_is_both_html_and_xml():
    content = write_known_page("hocr", 2)
    for root in (lxml.html.fromstring(content), ElementTree.fromstring(content)):
        pages = root.findall(".//*[@class='ocr_page']")
        words = pages[1].findall("./*[@class='ocr_carea']/*[@class='ocr_par']/*[@class='ocr_line']/*")
        assert [word.text for word in words] == TEXTS
        assert [word.get("title") for word in words] == ["bbox {} {} {} {}; x_wconf 75".format(*box) for box in BOXES]
        assert pages[0].get("title").split("; ")[1:] == ["bbox 0 0 300 100", "ppageno 0"]
        identifiers = [element.get("id") for element in root.findall(".//*[@id]")]
        assert len(identifiers) == len(set(identifiers))


def test_hocr_baseline_follows_a_skewed_line(pipeline):
    """The baseline is at y = 50 pt, or 139 pixels, until the page is rotated around its point at x = 500."""
    image = render_texts([Text(SENTENCES[0], 30, 50)]).rotate(
        -4, Image.Resampling.BICUBIC, center=(500, 139), fillcolor=255
    )
    (source,) = iter_pages(image)
    write_stream([(source, pipeline.read_page(source))], "hocr", file := io.BytesIO())
    title = ElementTree.fromstring(file.getvalue()).find(".//*[@class='ocr_line']").get("title")
    properties = {name: list(map(float, values)) for name, *values in map(str.split, title.split("; "))}
    (left, _, _, bottom), (slope, offset) = properties["bbox"], properties["baseline"]
    assert slope == pytest.approx(0.07, abs=0.005)
    assert bottom + offset + slope * (500 - left) == pytest.approx(139, abs=4)


def test_alto_has_strings_with_boxes():
    root = ElementTree.fromstring(write_known_page("alto", 2))
    assert root.tag == "{http://www.loc.gov/standards/alto/ns-v4#}alto"
    assert root.findtext("{*}Description/{*}MeasurementUnit") == "pixel"
    strings = root.findall("{*}Layout/{*}Page/{*}PrintSpace/{*}TextBlock/{*}TextLine/{*}String")
    assert [string.get("CONTENT") for string in strings] == TEXTS * 2
    assert [strings[4].get(key) for key in ("HPOS", "VPOS", "WIDTH", "HEIGHT", "WC")] == [
        "10",
        "45",
        "62",
        "20",
        "0.7500",
    ]


def test_pdf_text_is_invisible_and_covers_each_word():
    content = write_known_page("pdf")
    assert extract_words(content) == [TEXTS]
    assert render_pdf(content).getextrema() == (255, 255)
    layout = read_layout(content, 0)
    quads = np.array([word.quad for word in layout.words])
    assert quads == pytest.approx(np.array([word.polygon for word in WORDS]), abs=0.5)


@pytest.mark.skipif(not shutil.which("pdftotext"), reason="needs Poppler")
@pytest.mark.parametrize("degrees", [1.5, -4, 94, 182, 270])
def test_poppler_finds_the_words_of_a_skewed_page(degrees):
    lines = []
    for row, sentence in enumerate(SENTENCES):
        edges = np.cumsum([0] + [12 * (len(word) + 1) for word in sentence.split()]) - 330
        quads = [box_to_quad(left, 36 * row, right - 10, 36 * row + 24) for left, right in pairwise(edges)]
        polygons = [to_polygon(rotate_points(quad, math.radians(degrees)) + 400) for quad in quads]
        lines.append([Word(text, 1.0, polygon) for text, polygon in zip(sentence.split(), polygons, strict=True)])
    (source,) = iter_pages(Image.new("L", (800, 800), 255))
    write_stream(
        [(source, replace(PAGE, width=800, height=800, blocks=arrange_blocks(lines)))], "pdf", file := io.BytesIO()
    )
    default, raw = (
        subprocess.check_output(["pdftotext", *flags, "-", "-"], input=file.getvalue()).decode().split()
        for flags in ([], ["-raw"])
    )
    assert (sorted(default), raw) == (sorted(EXPECTED_WORDS), EXPECTED_WORDS)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_pdf_embeds_a_jpeg_unchanged_and_upright(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    stored = Image.fromarray(np.arange(0, 240, 40, np.uint8).reshape(2, 3)).resize((96, 64), Image.Resampling.NEAREST)
    jpeg = encode_image(stored, "JPEG", exif=exif)
    expected = ImageOps.exif_transpose(Image.open(io.BytesIO(jpeg)))
    (source,) = iter_pages(jpeg)
    write_stream([(source, replace(PAGE, width=expected.width, height=expected.height))], "pdf", file := io.BytesIO())
    assert read_image_streams(file.getvalue()) == [jpeg]
    assert np.abs(np.asarray(render_pdf(file.getvalue(), 300), int) - expected).mean() < 3


@pytest.mark.parametrize("rotation", [0, 90, 180])
def test_pdf_overlay_lines_up_and_leaves_the_scan_untouched(pipeline, scan, rotation):
    document = open_pdf(create_scanned_pdf(scan.rotate(4, Image.Resampling.BICUBIC, fillcolor=255)))
    document.pages[0].Rotate, document.pages[0].CropBox, document.pages[0].UserUnit = rotation, [9, 27, 378, 252], 2
    original = save_pdf(document)
    content = write_searchable_pdf(pipeline, original)
    assert read_image_streams(content) == read_image_streams(original)
    assert render_pdf(content).tobytes() == render_pdf(original).tobytes()
    (before,), (after,) = pipeline(original), pipeline(content)
    assert (after.text.split(), {word.source for word in after.words}) == (EXPECTED_WORDS, {"pdf"})
    assert after.skew == pytest.approx(before.skew, abs=0.2)
    assert get_centers(after.words) == pytest.approx(get_centers(before.words), abs=1)


@pytest.mark.parametrize("force_ocr", [False, True])
def test_pdf_never_gets_a_second_text_layer(pipeline, scan, force_ocr):
    content = overlay_pdf(create_scanned_pdf(scan), create_text_pdf([Text("Received Monday", 30, 200)]))
    for _ in range(2):
        content = write_searchable_pdf(pipeline, content, force_ocr=force_ocr)
        assert extract_words(content) == [[*EXPECTED_WORDS, "Received", "Monday"]]


def test_garbled_invisible_layer_is_replaced(pipeline, scan):
    garbled = create_text_pdf(create_paragraph(font="/Garbled", operators="3 Tr"))
    assert extract_words(write_searchable_pdf(pipeline, overlay_pdf(create_scanned_pdf(scan), garbled))) == [
        EXPECTED_WORDS
    ]


def test_pdf_keeps_unselected_pages_and_permissions(pipeline, scan):
    encryption = pikepdf.Encryption(user="", owner="secret", allow=pikepdf.Permissions(print_highres=False))
    original = save_pdf(open_pdf(create_scanned_pdf(scan, scan)), encryption=encryption)
    content = write_searchable_pdf(pipeline, original, pages=[2])
    assert [len(read_layout(content, index).words) for index in range(2)] == [0, len(EXPECTED_WORDS)]
    assert not open_pdf(content).allow.print_highres


def test_pdf_concatenates_inputs_through_temporary_files(pipeline, scan, monkeypatch):
    monkeypatch.setattr(searchable_pdf, "_MAX_OPEN_PARTS", 2)
    digital = create_text_pdf([Text("Cover page", 30, 50)])
    content = write_searchable_pdf(pipeline, [digital, digital, scan, b"%PDF-corrupt", create_scanned_pdf(scan)])
    assert extract_words(content) == [["Cover", "page"]] * 2 + [EXPECTED_WORDS] * 2


def test_pdf_that_cannot_be_rewritten_is_stored_as_images(pipeline, monkeypatch):
    monkeypatch.setattr(searchable_pdf, "_open_original", lambda source: None)
    content = write_searchable_pdf(pipeline, create_text_pdf([Text("First", 30, 50)], [Text("Second", 30, 50)]))
    assert (extract_words(content), len(read_image_streams(content))) == ([["First"], ["Second"]], 2)
