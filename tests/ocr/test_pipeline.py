import io
import textwrap
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageOps
from support.documents import (
    PROSE,
    SENTENCES,
    Text,
    create_paragraph,
    create_scanned_pdf,
    create_text_pdf,
    encode_image,
    get_centers,
    open_pdf,
    overlay_pdf,
    render_texts,
    save_pdf,
)

import grcnn
from grcnn.ocr.geometry import box_to_quad
from grcnn.ocr.recognition import recognize_quads
from grcnn.ocr.sources import parse_page_numbers

EXPECTED_TEXT = "\n".join(SENTENCES)


def get_relative_centers(page):
    return get_centers(page.words) / (page.width, page.height)


def test_word_boxes_match_the_text_layer(pipeline, scan):
    (page,), (reference,) = pipeline(scan), pipeline(create_text_pdf(create_paragraph()))
    assert page.text == reference.text == EXPECTED_TEXT
    assert (page.width, page.height, page.page_index, page.orientation) == (*scan.size, 0, 0)
    polygons, expected = (np.array([word.polygon for word in each.words]) for each in (page, reference))
    assert np.abs(polygons - expected * page.width / reference.width).max() < 12  # a third of the text height
    assert min(word.confidence for word in page.words) > 0.5


@pytest.mark.parametrize("degrees", [90, 180, 270, 9, -97])
def test_rotated_page_gives_upright_text_and_input_coordinates(pipeline, scan, degrees):
    rotated = scan.rotate(-degrees, Image.Resampling.BICUBIC, expand=True, fillcolor=255)
    (page,), (upright,) = pipeline(rotated), pipeline(scan)
    assert page.text == EXPECTED_TEXT
    assert (page.orientation + page.skew) % 360 == pytest.approx(degrees % 360, abs=0.7)
    offsets = (get_centers(upright.words) - np.divide(scan.size, 2)) @ [1, 1j] * np.exp(1j * np.radians(degrees))
    assert np.abs((get_centers(page.words) - np.divide(rotated.size, 2)) @ [1, 1j] - offsets).max() < 8


def test_exif_orientation_gives_coordinates_in_the_displayed_image(pipeline, scan):
    exif = Image.Exif()
    exif[0x0112] = 6
    (page,) = pipeline(encode_image(scan.rotate(90, expand=True), "JPEG", exif=exif, quality=95))
    assert (page.text, page.orientation, page.width) == (EXPECTED_TEXT, 0, scan.width)


def test_fax_with_non_square_pixels_is_read(pipeline, scan):
    fax = scan.resize((scan.width, scan.height * 98 // 204), Image.Resampling.BOX)
    (page,), (reference,) = pipeline(encode_image(fax, "TIFF", dpi=(204, 98))), pipeline(scan)
    assert (page.text, page.dpi, page.height) == (EXPECTED_TEXT, (204, 98), fax.height)
    assert get_relative_centers(page) == pytest.approx(get_relative_centers(reference), abs=0.01)


@pytest.mark.parametrize("dpi", [90, 600])
def test_text_does_not_depend_on_resolution_or_polarity(pipeline, dpi):
    image = render_texts(create_paragraph(), dpi)
    assert [page.text for page in pipeline([image, ImageOps.invert(image)])] == [EXPECTED_TEXT] * 2


def test_scanned_columns_are_read_in_order(pipeline):
    lines = textwrap.wrap(PROSE, 30)
    (page,) = pipeline(render_texts(create_paragraph(lines[:6], 20) + create_paragraph(lines[6:], 205)))
    assert page.text.split() == PROSE.split()


def test_crop_of_one_word_is_read(pipeline):
    assert pipeline(render_texts([Text("Harbor", 2, 12)], size=(42, 16)))[0].text == "Harbor"


def test_pages_without_text_give_no_words(pipeline):
    noise = np.random.default_rng(0).normal(200, 12, (400, 500)).clip(0, 255).astype(np.uint8)
    grid = Image.new("L", (600, 400), 255)
    for offset in range(40, 380, 45):
        ImageDraw.Draw(grid).line((30, offset, 570, offset), 0, 2)
        ImageDraw.Draw(grid).line((1.5 * offset, 40, 1.5 * offset, 355), 0, 2)
    pages = pipeline([Image.new("L", (1, 1)), Image.new("RGB", (800, 600), "white"), noise, grid, create_text_pdf([])])
    assert [page.words for page in pages] == [[]] * 5


def test_poorly_read_lines_are_kept_on_paper_but_not_in_clutter(pipeline, scan, monkeypatch):
    texture = np.random.default_rng(0).uniform(0.7, 1, (scan.height // 8, scan.width // 8)).astype(np.float32)
    cluttered = (np.asarray(Image.fromarray(texture).resize(scan.size)) * scan).clip(0, 255).astype(np.uint8)
    assert len(pipeline(cluttered)[0].lines) == len(SENTENCES)
    recognize_lines = pipeline.recognizer.recognize_lines

    def recognize_poorly(crops, **options):
        return [line._replace(confidence=0.4 ** len(line.text)) for line in recognize_lines(crops, **options)]

    monkeypatch.setattr(pipeline.recognizer, "recognize_lines", recognize_poorly)
    page, photo = pipeline([scan, cluttered])
    assert (page.text, photo.text) == (EXPECTED_TEXT, "")
    assert max(word.confidence for word in page.words) < 0.9


def test_crop_margins_are_tight_on_a_cluttered_background_only(pipeline):
    paper = np.asarray(render_texts([Text("EXIT", 30, 50)]))
    scene = np.minimum(paper, (110 + 2 * (np.arange(paper.shape[1]) % 70)).astype(np.uint8))
    quad = box_to_quad(82, 108, 158, 144)
    plain, inverted, cluttered = (
        recognize_quads(pipeline.recognizer, gray, [quad])[0] for gray in (paper, 255 - paper, scene)
    )
    assert (plain.result.text, inverted.result.text) == ("EXIT", "EXIT")
    assert plain.margin == inverted.margin > 2 * cluttered.margin


def test_min_confidence_drops_words(pipeline):
    image = render_texts(create_paragraph(), 55)
    (page,) = pipeline(image)
    threshold = float(np.median([word.confidence for word in page.words]))
    expected = [word for word in page.words if word.confidence >= threshold]
    assert 0 < len(expected) < len(page.words)
    assert pipeline(image, min_confidence=threshold)[0].words == expected


def test_threads_share_a_pipeline(pipeline, scan):
    inputs = [create_scanned_pdf(scan), create_text_pdf(create_paragraph()), encode_image(scan, "PNG")] * 2
    with ThreadPoolExecutor(3) as pool:
        assert [page.text for (page,) in pool.map(pipeline, inputs)] == [EXPECTED_TEXT] * 6


def test_text_layer_is_taken_as_it_is_unless_forced(pipeline, monkeypatch):
    content = create_text_pdf([*create_paragraph(), Text("Zürich §4 Œuvre", 30, 150)])
    (forced,) = pipeline(content, force_ocr=True)
    assert {word.source for word in forced.words} == {"ocr"}
    monkeypatch.setattr(pipeline, "detector", None)
    (page,) = pipeline(content)
    assert page.text == EXPECTED_TEXT + "\n\nZürich §4 Œuvre"
    assert {(word.source, word.confidence) for word in page.words} == {("pdf", 1)}


def test_scan_is_rendered_in_native_resolution(pipeline, scan):
    (page,) = pipeline(create_scanned_pdf(scan, dpi=133))
    assert (page.width, page.height, page.dpi, page.text) == (*scan.size, (133, 133), EXPECTED_TEXT)


def test_scan_with_a_text_stamp_gives_both_once(pipeline, scan):
    (page,) = pipeline(overlay_pdf(create_scanned_pdf(scan), create_text_pdf([Text("Received 14 March", 30, 200)])))
    assert page.text == EXPECTED_TEXT + "\n\nReceived 14 March"
    assert [line.words[0].source for line in page.lines] == ["ocr"] * 4 + ["pdf"]


def test_garbled_text_layer_is_replaced(pipeline):
    (page,) = pipeline(create_text_pdf([*create_paragraph(font="/Garbled"), Text("Page one of two", 30, 200)]))
    assert page.text == EXPECTED_TEXT + "\n\nPage one of two"
    assert [line.words[0].source for line in page.lines] == ["ocr"] * 4 + ["pdf"]


def test_hidden_text_is_not_reported(pipeline):
    hidden = [
        Text("white on white", 30, 150, operators="1 g"),
        Text("redacted name", 30, 180, operators="27 76 85 15 re f"),
        Text("off the page", 30, 300),
    ]
    assert pipeline(create_text_pdf(create_paragraph() + hidden))[0].text == EXPECTED_TEXT


def test_filled_form_field_is_read(pipeline):
    import pikepdf

    document = open_pdf(create_text_pdf([Text("Name of the applicant:", 30, 60)]))
    widget = pikepdf.Dictionary(Subtype=pikepdf.Name.Widget, FT=pikepdf.Name.Tx, T="name", V="Maria Jensen", F=4)
    widget.Rect, widget.DA = [160, 194, 300, 214], "/Sans 12 Tf 0 g"
    document.pages[0].Annots = [widget := document.make_indirect(widget)]
    document.Root.AcroForm = pikepdf.Dictionary(Fields=[widget], DR=document.pages[0].Resources, NeedAppearances=True)
    assert pipeline(save_pdf(document))[0].text == "Name of the applicant: Maria Jensen"


@pytest.mark.parametrize("rotation", [0, 90, 180, 270])
def test_text_layer_follows_rotate_and_crop_box(pipeline, rotation):
    document = open_pdf(create_text_pdf(create_paragraph()))
    document.pages[0].Rotate, document.pages[0].CropBox = rotation, [15, 100, 380, 250]
    (page,), (forced,) = (pipeline(save_pdf(document), force_ocr=force) for force in (False, True))
    assert (page.text, page.orientation) == (forced.text, forced.orientation) == (EXPECTED_TEXT, rotation)
    assert get_relative_centers(page) == pytest.approx(get_relative_centers(forced), abs=0.015)


def test_bad_inputs_fail_alone(pipeline, scan):
    import pikepdf

    content = create_text_pdf(*[create_paragraph()] * 3)
    locked = save_pdf(open_pdf(content), encryption=pikepdf.Encryption(user="secret", owner="secret"))
    document, scanned = open_pdf(content), open_pdf(create_scanned_pdf(scan))
    document.pages[1].Contents.write(b"not deflate data", filter=pikepdf.Name.FlateDecode)
    next(iter(scanned.pages[0].Resources.XObject.values())).write(b"not a JPEG", filter=pikepdf.Name.DCTDecode)
    corrupt = [save_pdf(each, compress_streams=False) for each in (document, scanned)]
    results = list(pipeline.stream([locked, *corrupt, content[:200], b""]))
    assert [isinstance(result, grcnn.Page) for result in results] == [False, True, False, True, False, False, False]
    assert "input 0: the PDF is password-protected" in results[0].error
    assert "input 1#2: the page is corrupt" in results[2].error
    with pytest.raises(grcnn.InputError, match="password"):
        pipeline(locked, pages="2")


def test_text_before_the_pdf_header_is_skipped(pipeline):
    content = b"\xef\xbb\xbfContent-Type: application/pdf\r\n\r\n" + create_text_pdf(*[create_paragraph()] * 2)
    assert [page.text for page in pipeline(content)] == [EXPECTED_TEXT] * 2


def test_oversized_image_in_a_pdf_is_rejected(pipeline, scan):
    document = open_pdf(create_scanned_pdf(scan))
    image = next(iter(document.pages[0].Resources.XObject.values()))
    image.Width = image.Height = 30_000
    with pytest.raises(grcnn.InputError, match="limit of 150,000,000 pixels"):
        pipeline(save_pdf(document))


def test_pages_are_selected_from_each_input(pipeline, scan):
    content = create_text_pdf(*([Text(f"Page {number}", 30, 50)] for number in range(1, 6)))
    blank = Image.new("L", (50, 50), 255)
    tiff = io.BytesIO(encode_image(blank, "TIFF", save_all=True, append_images=[scan.copy()]))
    *pages, failure = pipeline.stream([content, tiff, blank], pages="2,4-")
    expected = [(1, "Page 2"), (3, "Page 4"), (4, "Page 5"), (1, EXPECTED_TEXT)]
    assert [(page.page_index, page.text) for page in pages] == expected
    assert "selects none of its 1 page" in failure.error


@pytest.mark.parametrize("pages", ["", "0", "3-1", "1,,2", "a", "-2", [0], [], [1.5]])
def test_malformed_page_selection_is_rejected(pages):
    with pytest.raises(grcnn.UsageError, match="page numbers from 1"):
        parse_page_numbers(pages)


def test_model_of_another_task_is_rejected():
    with pytest.raises(grcnn.UsageError, match="`detector` must be a text detector"):
        grcnn.load_ocr(detector="mnist")
