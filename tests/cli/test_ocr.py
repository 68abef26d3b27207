import json

import numpy as np
import pytest
from PIL import Image
from support.documents import SENTENCES, Text, create_paragraph, create_text_pdf, render_texts

from grcnn.cli import ocr
from grcnn.ocr.predictor import OcrPipeline


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "book.pdf").write_bytes(create_text_pdf(*([Text(f"Total {n}.50", 30, 50)] for n in (1, 2, 3))))


def list_names(directory):
    return sorted(path.name for path in directory.iterdir())


def test_scan_is_printed_and_plotted(command, tmp_path):
    render_texts(create_paragraph()).save("scan.png")
    result = command("ocr", "scan.png", "--plot", ".")
    assert (result.returncode, result.stdout.splitlines(), result.stderr) == (0, SENTENCES, "")
    (path,) = tmp_path.glob("scan_png*.png")
    assert np.ptp(np.asarray(Image.open(path)), axis=2).max() > 100  # colored boxes on a gray scan


def test_bad_file_does_not_stop_the_others(command, monkeypatch):
    monkeypatch.setattr(ocr, "_PROGRESS_SECONDS", 0)
    result = command("ocr", "missing.pdf", "book.pdf", "--format", "json", "--pages", "1,3")
    failure, *pages = map(json.loads, result.stdout.splitlines())
    assert (result.returncode, failure["input"]) == (1, "missing.pdf")
    assert [(page["input"], page["page_index"]) for page in pages] == [("book.pdf", 0), ("book.pdf", 2)]
    assert "grcnn: missing.pdf: No such file" in result.stderr
    assert "2 of 3 pages read" in result.stderr


def test_fields_are_printed_one_per_line(command, tmp_path):
    (tmp_path / "fields.toml").write_text('total = { label = "total", amounts = "any" }\ntax = { label = "tax" }')
    result = command("ocr", "book.pdf", "--pages", "2", "--fields", "fields.toml")
    total, tax = (line.split("\t") for line in result.stdout.splitlines())
    assert (total[:2], tax) == (["total", "2.50"], ["tax", "", "0.000", "rejected", "label not found"])


def test_input_is_never_overwritten(command, tmp_path):
    original = (tmp_path / "book.pdf").read_bytes()
    (tmp_path / "link.pdf").symlink_to("book.pdf")
    for inputs, out in [("book.pdf", "./book.pdf"), (".", "book.pdf"), ("link.pdf", "book.pdf")]:
        result = command("ocr", inputs, "--out", out)
        assert (result.returncode, "is also an input" in result.stderr) == (2, True)
    assert command("ocr", "book.pdf", "--format", "pdf", "--out", "./").returncode == 0
    assert list_names(tmp_path) == ["book-2.pdf", "book.pdf", "link.pdf"]
    assert (tmp_path / "book.pdf").read_bytes() == original


def test_directory_gets_one_file_per_input(command, tmp_path):
    Image.new("L", (40, 40), 255).save("book.png")
    assert command("ocr", "book.pdf", "book.png", "missing.png", "--out", "texts/").returncode == 1
    assert list_names(tmp_path / "texts") == ["book-2.txt", "book.txt"]
    assert (tmp_path / "texts/book.txt").read_text() == "Total 1.50\n\fTotal 2.50\n\fTotal 3.50\n"


@pytest.mark.parametrize("name", ["old.hocr", "old.pdf"])
def test_interrupted_run_keeps_the_previous_output(command, tmp_path, monkeypatch, name):
    (tmp_path / name).write_text("previous")
    read_page = OcrPipeline.read_page

    def interrupt_third_page(self, source, options):
        if source.page_index == 2:
            raise KeyboardInterrupt
        return read_page(self, source, options)

    monkeypatch.setattr(OcrPipeline, "read_page", interrupt_third_page)
    assert command("ocr", "book.pdf", "--out", name).returncode == 130
    assert (list_names(tmp_path), (tmp_path / name).read_text()) == (["book.pdf", name], "previous")
