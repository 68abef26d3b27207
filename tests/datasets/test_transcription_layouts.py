"""Sidecar, ALTO and PAGE XML transcriptions as text recognition data."""

import json

import numpy as np
import pytest
from PIL import Image, ImageDraw

import grcnn
from grcnn.datasets.task_inference import infer_text_modality
from grcnn.datasets.text_layouts import read_text_source

PAGE = np.random.default_rng(0).integers(100, 256, (80, 120), np.uint8)
ALTO = """<alto xmlns="http://www.loc.gov/standards/alto/ns-v4#"><Description><MeasurementUnit>{unit}</MeasurementUnit>
<sourceImageInformation><fileName>C:\\scans\\scan.png</fileName></sourceImageInformation></Description>
<Layout><Page WIDTH="{width}" HEIGHT="{height}"><PrintSpace><TextBlock>{lines}</TextBlock></PrintSpace></Page></Layout>
</alto>"""
PAGE_XML = """<pc:PcGts xmlns:pc="urn:page"><pc:Page imageFilename="scan.png" imageWidth="120" imageHeight="80">
<TextRegion>{}<TextEquiv><Unicode>the region's text</Unicode></TextEquiv></TextRegion></pc:Page></pc:PcGts>"""
WORDS = '<String CONTENT="Cafe\u0301"/><SP/><String CONTENT="a&amp;b"/><HYP CONTENT="-"/>'
COORDS = '<Coords points="10,20 70,20 70,40 10,40"/>'
TEXT = "<TextEquiv><Unicode>Café a&amp;b-</Unicode></TextEquiv>"


def format_alto(lines, unit="pixel", scale=1):
    return ALTO.format(lines=lines, unit=unit, width=120 * scale, height=80 * scale)


def write_page(directory, xml, name="a.xml", pixels=PAGE):
    (directory / name).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(directory / "scan.png")
    (directory / name).write_text(xml, "utf-8")
    return directory


@pytest.mark.parametrize(
    "xml",
    [
        format_alto(f'<TextLine HPOS="10" VPOS="20" WIDTH="60" HEIGHT="20" BASELINE="38">{WORDS}</TextLine>'),
        format_alto(f'<TextLine HPOS="30" VPOS="60" WIDTH="180" HEIGHT="60">{WORDS}</TextLine>', "mm10", 3),
        format_alto(f'<TextLine><Shape><Polygon POINTS="10 20 70 20 70 40 10 40"/></Shape>{WORDS}</TextLine>'),
        PAGE_XML.format(f'<TextLine>{COORDS}<Baseline points="70,38 10,38"/>{TEXT}</TextLine>'),
        PAGE_XML.format(
            f'<TextLine>{COORDS}<TextEquiv index="10"><Unicode>x</Unicode></TextEquiv>'
            '<TextEquiv index="2"><Unicode>Café a&amp;b-</Unicode></TextEquiv></TextLine>'
        ),
        PAGE_XML.format(
            '<TextLine><Coords><Point x="10" y="20"/><Point x="70" y="20"/><Point x="70" y="40"/>'
            '<Point x="10" y="40"/></Coords><Word><TextEquiv><Unicode>Café</Unicode></TextEquiv></Word>'
            "<Word><TextEquiv><Unicode>a&amp;b-</Unicode></TextEquiv></Word></TextLine>"
        ),
    ],
    ids=["ALTO box", "ALTO mm10", "ALTO polygon", "PAGE right to left", "PAGE variants", "PAGE 2010 words"],
)
def test_page_formats_give_the_same_line(xml, tmp_path):
    for source in (write_page(tmp_path, xml), tmp_path / "a.xml"):
        samples = read_text_source(source)["all"]
        assert samples.labels == ["Café a&b-"]
        assert np.array_equal(samples.images[0].decode(), PAGE[20:40, 10:70])


def test_pixels_outside_the_polygon_become_background(tmp_path):
    page = Image.new("L", (120, 80), 200)
    ImageDraw.Draw(page).rectangle((55, 20, 69, 25), 0)  # a descender of the line above
    line = f'<TextLine><Coords points="10,20 50,20 50,28 70,28 70,40 10,40"/>{TEXT}</TextLine>'
    (image,) = read_text_source(write_page(tmp_path, PAGE_XML.format(line), pixels=np.array(page)))["all"].images
    assert (image.decode().size, image.decode().getextrema()) == ((60, 20), (200, 200))


def test_vertical_line_is_rotated_by_its_baseline(tmp_path):
    line = f'<TextLine><Coords points="10,10 30,10 30,70 10,70"/><Baseline points="28,70 28,10"/>{TEXT}</TextLine>'
    (image,) = read_text_source(write_page(tmp_path, PAGE_XML.format(line)))["all"].images
    assert np.abs(np.array(image.decode(), int) - np.rot90(PAGE[10:70, 10:30], -1)).max() <= 1


def test_transkribus_export_is_read_once_and_counts_empty_lines(tmp_path, capsys):
    lines = f"<TextLine>{COORDS}{TEXT}</TextLine><TextLine>{COORDS}</TextLine><TextLine>{TEXT}</TextLine>"
    for split in ("train", "test"):
        write_page(tmp_path / split, PAGE_XML.format(lines), "page/a.xml")
        alto_line = f'<TextLine HPOS="1" VPOS="1" WIDTH="9" HEIGHT="9">{WORDS}</TextLine>'
        write_page(tmp_path / split, format_alto(alto_line), "alto/a.xml")
    (tmp_path / "metadata.csv").write_text("filename,writer\nscan.png,Ann\n")
    assert {split: len(samples) for split, samples in read_text_source(tmp_path).items()} == {"train": 1, "test": 1}
    assert "skipping 2 text lines" in capsys.readouterr().err
    assert infer_text_modality(tmp_path) == "texts"


def test_image_of_another_shape_is_reported(tmp_path):
    write_page(tmp_path, PAGE_XML.format(f"<TextLine>{COORDS}{TEXT}</TextLine>"), pixels=PAGE.T)
    with pytest.raises(grcnn.InputError, match=r"a\.xml#1: .* is 80x120, but the transcription is for .* 120x80"):
        read_text_source(tmp_path)["all"].images[0].decode()


def test_sidecars_in_subdirectories_are_transcriptions(tmp_path, capsys):
    for book, image_name in (("first", "line.1.tif"), ("second", "line.1.bin.png")):
        (tmp_path / book).mkdir()
        for name in (image_name, "unlabeled.png"):
            Image.fromarray(PAGE).save(tmp_path / book / name)
        (tmp_path / book / "line.1.gt.txt").write_text(f"see {book}.png\r\n", "utf-8-sig")
    assert read_text_source(tmp_path)["all"].labels == ["see first.png", "see second.png"]
    assert "Skipping 1 images without a .gt.txt" in capsys.readouterr().err
    assert infer_text_modality(tmp_path) == "texts"
    (tmp_path / "first/line.1.gt.txt").write_text("two\nlines")
    with pytest.raises(grcnn.InputError, match=r"line\.1\.gt\.txt: has several lines"):
        read_text_source(tmp_path)


def test_ppocrlabel_directory_gives_its_crops(tmp_path):
    (tmp_path / "crop_img").mkdir()
    for name in ("page.png", "crop_img/page_crop_0.png"):
        Image.fromarray(PAGE).save(tmp_path / name)
    boxes = json.dumps([{"transcription": "Amber", "points": [[0, 0], [9, 0], [9, 9], [0, 9]]}])
    (tmp_path / "Label.txt").write_text(f"scans/page.png\t{boxes}\n")
    (tmp_path / "fileState.txt").write_text("scans/page.png\t1\n")
    with pytest.raises(grcnn.InputError, match=r"Label\.txt: lists text boxes on whole pages"):
        read_text_source(tmp_path)
    (tmp_path / "rec_gt.txt").write_text("crop_img/page_crop_0.png\tAmber\n")
    assert read_text_source(tmp_path)["all"].labels == ["Amber"]


@pytest.mark.parametrize(("label", "expected"), [("", ["text 0", "text 1"]), ("\tlisted", ["listed", "listed"])])
def test_lists_beside_sidecars_keep_their_splits(label, expected, tmp_path):
    for index, split in enumerate(("train", "test")):
        Image.fromarray(PAGE).save(tmp_path / f"{index}.png")
        (tmp_path / f"{index}.gt.txt").write_text(f"text {index}")
        (tmp_path / f"{split}.txt").write_text(f"{index}.png{label}\n")
    splits = read_text_source(tmp_path)
    assert splits["train"].labels + splits["test"].labels == expected
