"""The web page, end to end in headless Chromium: the one on PATH, or the one that `CHROMIUM` names."""

import json
import os
import shutil

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright
from support.documents import SENTENCES, create_paragraph, create_text_pdf, encode_image, open_pdf, render_texts
from support.factories import FORMAT1_DIRECTORY
from support.handwriting_data import make_strokes
from support.servers import start_server_thread
from support.text_data import render_text

import grcnn
from grcnn.server import create_app

CHROMIUM = os.environ.get("CHROMIUM") or shutil.which("chromium")
pytestmark = [pytest.mark.slow, pytest.mark.skipif(not CHROMIUM, reason="needs Chromium")]
expect.set_options(timeout=120_000)

SEND_FILE = """([type, name, bytes]) => {
  const data = new DataTransfer();
  data.items.add(new File([new Uint8Array(bytes)], name));
  const event = type === "drop" ? new DragEvent(type, { dataTransfer: data }) : new ClipboardEvent(type, { clipboardData: data });
  dispatchEvent(event);
}"""  # noqa: E501


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture
def page(browser, server_url):
    """Fails the test on a script error, or on a request to another host."""
    with browser.new_context(permissions=["clipboard-read", "clipboard-write"]) as context:
        page, errors, urls = context.new_page(), [], []
        page.set_default_timeout(120_000)
        page.on("pageerror", lambda error: errors.append(error))
        page.on("request", lambda request: urls.append(request.url))
        page.goto(server_url)
        yield page
    assert errors == []
    assert [url for url in urls if not url.startswith(("http://127.0.0.1:", "data:", "blob:"))] == []


def click(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def choose_file(page, content, name):
    with page.expect_file_chooser() as chooser:
        click(page, "Choose a file")
    chooser.value.set_files({"name": name, "mimeType": "application/octet-stream", "buffer": content})


def download_file(page, button_name):
    with page.expect_download() as download:
        click(page, button_name)
    return download.value.path().read_bytes()


def drag_through(page, points):
    page.mouse.move(*points[0])
    page.mouse.down()
    for point in points[1:]:
        page.mouse.move(*point)
    page.mouse.up()


def test_example_shows_boxes_and_text_that_can_be_copied(page):
    click(page, "Try an example")
    expect(page.locator(".page-text")).to_contain_text("Postage and packing")
    assert page.locator(".view polygon").count() == page.locator(".page-text :is(span, mark)").count() > 30
    click(page, "Copy text")
    expect(page.get_by_role("status")).to_have_text("Copied.")
    assert "Postage and packing" in page.evaluate("navigator.clipboard.readText()")


def test_pdf_shows_each_page_and_downloads_each_format(page):
    choose_file(page, create_text_pdf(*(create_paragraph([sentence]) for sentence in SENTENCES[:2])), "a.pdf")
    expect(page.locator(".page-text")).to_have_text(SENTENCES[:2])
    expect(page.get_by_role("status")).to_contain_text("2 of 2 pages")
    assert len(open_pdf(download_file(page, "Download")).pages) == 2
    for output_format, marker in {
        "text": "\f",
        "json": "polygon",
        "tsv": "conf\t",
        "hocr": "ocrx",
        "alto": "<alto",
    }.items():
        page.get_by_label("Download format").select_option(output_format)
        text = download_file(page, "Download").decode()
        assert marker in text and "Rainfall" in text


@pytest.mark.parametrize("event", ["drop", "paste"])
def test_markup_in_a_dropped_or_pasted_file_stays_text(event, page):
    text, name = "Some <b>bold</b> words are printed here", "<b>name<b>.pdf"
    page.evaluate(SEND_FILE, [event, name, list(create_text_pdf(create_paragraph([text])))])
    expect(page.locator(".page-text")).to_have_text(text)
    expect(page.locator("#document-name")).to_have_text(name)
    assert page.locator("b").count() == 0


def test_page_range_limits_the_display_and_the_download(page):
    choose_file(page, create_text_pdf(*(create_paragraph([sentence]) for sentence in SENTENCES[:2])), "a.pdf")
    page.get_by_label("Pages to read").fill("2")
    page.keyboard.press("Enter")
    expect(page.locator(".page-text")).to_have_text([SENTENCES[1]])
    page.get_by_label("Download format").select_option("text")
    assert download_file(page, "Download").decode().strip() == SENTENCES[1]


def test_cells_pasted_into_the_lexicon_are_not_opened_as_an_image(page):
    page.get_by_role("tab", name="Pen").click()
    is_default_allowed = page.get_by_label("Lexicon").evaluate("""(input) => {
      const clipboardData = new DataTransfer();
      clipboardData.setData("text/plain", "11");
      clipboardData.items.add(new File([], "image.png"));
      return input.dispatchEvent(new ClipboardEvent("paste", { clipboardData, bubbles: true, cancelable: true }));
    }""")
    assert is_default_allowed
    expect(page.locator("#pen")).to_be_visible()


def test_typed_box_is_drawn_and_outlasts_extraction(page):
    choose_file(page, create_text_pdf(create_paragraph(["Customer"])), "a.pdf")
    page.locator("summary").click()
    click(page, "Add a field")
    page.get_by_label("Box", exact=True).fill("10, 20, 40, 30")
    expect(page.locator("rect.field-box")).to_have_attribute("width", "30")
    click(page, "Extract values")
    expect(page.locator("td mark")).to_contain_text("Rejected")
    expect(page.locator("rect.field-box")).to_have_attribute("width", "30")
    click(page, "Remove")
    expect(page.locator("rect.field-box")).to_have_count(0)


def test_corrupt_file_shows_its_error(page):
    choose_file(page, b"junk", "bad.png")
    expect(page.locator(".failure")).to_contain_text("bad.png")


def test_fields_by_label_and_box_are_extracted_and_saved_for_the_command(page, tmp_path):
    content = create_text_pdf(create_paragraph(["Customer", "", "", "Total 42.25"]))
    choose_file(page, content, "a.pdf")
    expect(page.locator(".page-text")).to_contain_text("42.25")
    page.locator("summary").click()
    click(page, "Add a field")
    page.keyboard.type("total")
    page.get_by_label("Labels").fill("total, amount due")
    page.get_by_label("Type").select_option("amount")
    word = page.locator(".view polygon").first
    word.scroll_into_view_if_needed()
    x, y, width, height = word.bounding_box().values()
    drag_through(page, [(x - 8, y - 8), (x + width + 8, y + height + 8)])
    click(page, "Extract values")
    expect(page.locator("td:nth-child(2)")).to_have_text(["42.25", "Customer"])
    (tmp_path / "fields.json").write_bytes(download_file(page, "Save fields file"))
    (result,) = grcnn.load_ocr()(content, fields=tmp_path / "fields.json")
    assert {name: field.text for name, field in result.fields.items()} == {"total": "42.25", "field2": "Customer"}


@pytest.mark.parametrize("angle", [90, 188])
def test_box_drawn_on_a_rotated_scan_selects_the_word_under_it(angle, page):
    scan = render_texts(create_paragraph()).convert("L").rotate(angle, expand=True, fillcolor=255)
    choose_file(page, encode_image(scan, "PNG"), "a.png")
    page.locator("summary").click()
    word = page.locator(".view polygon", has_text="Rainfall")
    word.scroll_into_view_if_needed()
    corners = word.evaluate("""(word) => [0, 2].map((index) => {
      const { x, y } = word.points[index].matrixTransform(word.getScreenCTM());
      return [x, y];
    })""")
    offsets = [1 if end > start else -1 for start, end in zip(*corners, strict=True)]
    drag_through(page, [np.subtract(corners[0], offsets).tolist(), np.add(corners[1], offsets).tolist()])
    click(page, "Extract values")
    expect(page.locator("td:nth-child(2)")).to_have_text("Rainfall")


def test_pen_pad_recognizes_while_writing(page):
    page.get_by_role("tab", name="Pen").click()
    page.locator("#pen-model").select_option("pen-digits")
    pad = page.locator("#pad").bounding_box()
    for stroke in make_strokes("17"):
        drag_through(page, (stroke * 12 + (pad["x"] + 40, pad["y"] + 50)).tolist())
    expect(page.locator("#pen-text")).to_have_text("17")
    assert page.locator("#pen-alternatives li").count() > 1
    page.get_by_label("Lexicon").fill("11\n508")
    page.keyboard.press("Tab")
    expect(page.locator("#pen-alternatives li").first).to_contain_text("11")
    page.get_by_label("Lexicon").clear()
    click(page, "Try an example")
    expect(page.locator("#pen-text")).to_have_text("427")
    click(page, "Clear")
    expect(page.locator("#pen-text")).to_be_empty()


def test_classifier_shows_predictions_and_gate_maps(page):
    page.get_by_role("tab", name="Images").click()
    expect(page.locator("#image-model")).to_have_value("cifar10")
    choose_file(page, encode_image(image := render_text("ab"), "PNG"), "a.png")
    expect(page.locator("#predictions li").first).to_contain_text(grcnn.predict("cifar10", image)[0].label)
    expect(page.locator("#gates figure")).to_have_count(sum(grcnn.load("cifar10").config.network["steps"]))


def test_image_example_follows_the_selected_model(page):
    page.get_by_role("tab", name="Images").click()
    expect(page.locator("#image-model")).to_have_value("cifar10")
    click(page, "Try an example")
    for model, expected in {"cifar10": "ship", "mnist": "3", "words": "42.25", "amounts": "42.25"}.items():
        page.locator("#image-model").select_option(model)
        expect(page.locator("#predictions li bdi").first).to_have_text(expected)
        expect(page.locator("#image-results")).to_be_visible()
    expect(page.locator("#gates figure").first).to_be_visible()


def test_detector_shows_its_boxes(page, detector_directory):
    detector, path = grcnn.load(detector_directory), min(FORMAT1_DIRECTORY.glob("detect/data/**/*.png"))
    detector.default_min_confidence, detector.default_top = 0, 3
    with start_server_thread(create_app({"shapes": detector})) as url:
        page.goto(url)
        page.get_by_role("tab", name="Images").click()
        expect(page.locator("#image-model")).to_have_value("shapes")
        choose_file(page, path.read_bytes(), "a.png")
        expect(page.locator("#image-view .detection")).to_have_count(3)
        (best, *_) = detector(path)[0].boxes
        expect(page.locator("#image-view text").first).to_have_text(f"{best.label} {best.confidence:.2f}")
        expect(page.locator("#gates figure")).to_have_count(2)


def test_page_works_by_keyboard_at_phone_width(page):
    page.set_viewport_size({"width": 360, "height": 700})
    page.get_by_role("tab", name="Documents").focus()
    for _ in range(3):  # past the API link and the file button
        page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.locator(".page-text")).to_be_visible()
    page.get_by_role("tab", name="Documents").focus()
    for panel in ("#pen", "#images", "#documents"):
        page.keyboard.press("ArrowRight")
        expect(page.locator(panel)).to_be_visible()
        assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_page_prompts_for_the_token(page):
    with start_server_thread(create_app({"digits": grcnn.load("mnist")}, token="secret")) as url:
        page.goto(url)
        page.get_by_label("This server needs its token").fill("secret")
        page.keyboard.press("Enter")
        expect(page.locator("#image-model")).to_have_value("digits")


def test_api_docs_render_offline(page, client):
    page.get_by_role("link", name="API").click()
    expect(page.locator("h2")).to_have_count(len(json.loads(client.get("/openapi.json").text)["paths"]))
    expect(page.get_by_role("cell", name="force_ocr")).to_be_visible()
    page.set_viewport_size({"width": 360, "height": 700})
    assert page.get_by_text("force_ocr").evaluate("(name) => name.getClientRects().length") == 1  # not wrapped
    assert page.evaluate("document.documentElement.scrollWidth") == 360
