import cv2
import numpy as np
import pytest
from PIL import ImageFont

from grcnn.detect_text.generator.backgrounds import Backgrounds
from grcnn.detect_text.generator.generator import PageGenerator, PageGeneratorSettings
from grcnn.detect_text.generator.layouts import PageLayout
from grcnn.detect_text.generator.sampling import Sampler
from grcnn.detect_text.generator.scanned_lines import ScannedLines
from grcnn.detect_text.generator.sheet import Sheet
from grcnn.detect_text.generator.texts import TextSource
from grcnn.detect_text.generator.typesetting import TextStyle, Typesetter
from grcnn.errors import InputError
from grcnn.read.generator.font_files import get_bundled_font_directory

FONT = str(get_bundled_font_directory() / "DejaVuSans.ttf")


@pytest.fixture
def sheet():
    return Sheet(Sampler(0), Typesetter([FONT]), 400)


@pytest.fixture
def style(sheet):
    return TextStyle("any", sheet.typesetter.sample_style(sheet.rng, "any", 30).face, 30)


def test_quadrilateral_follows_font_metrics(sheet, style):
    sheet.write_text("THE END", style, 50, 400, 100)
    [[(left, top), _, (right, bottom), _]] = sheet.polygons
    x, y, width, height = cv2.boundingRect((sheet.ink > 100).astype(np.uint8))
    expected = ImageFont.truetype(FONT, 200).getmask("THE END").getbbox()
    assert (y - top, bottom - y - height) == pytest.approx((4.6, 4.6), abs=1.1)
    assert (x - left, right - x - width) == pytest.approx((2.4, 2.4), abs=1.1)
    assert width / height == pytest.approx((expected[2] - expected[0]) / (expected[3] - expected[1]), rel=0.06)


@pytest.mark.parametrize(("gap", "line_count"), [(1.0, 1), (1.6, 2)])
def test_wide_gap_starts_a_new_line(sheet, style, gap, line_count):
    _, end = sheet.write_text("Total", style, 10, 400, 100)
    sheet.write_text("9.00", style, end + gap * style.height, 400, 100)
    assert len(sheet.polygons) == line_count


def test_rotated_text_lies_inside_its_quadrilateral(sheet, style):
    sheet.paste_rotated(sheet.typesetter.render_line(sheet.rng, "RECEIVED", style), 150, 250, 70, "pen")
    inside = cv2.fillConvexPoly(np.zeros_like(sheet.pen), sheet.polygons[0].round().astype(np.int32), 1)
    assert (sheet.pen * inside).sum() == pytest.approx(sheet.pen.sum(), rel=0.01)
    assert sheet.pen.any()


@pytest.mark.parametrize("scene_fraction", [0, 1])
def test_images_depend_only_on_seed(scene_fraction):
    settings = PageGeneratorSettings(fonts=(FONT,), scene_fraction=scene_fraction)
    generator = PageGenerator(settings)
    images = [generator.generate_image(seed, 192) for seed in range(12)]
    for actual, expected in zip(PageGenerator(settings).generate_image(11, 192), images[11], strict=True):
        np.testing.assert_array_equal(actual, expected)
    polygons = np.concatenate([image.polygons[~image.ignored] for image in images])
    assert len(polygons) >= 6
    assert all(cv2.contourArea(polygon, oriented=True) >= 0 for polygon in polygons)


@pytest.mark.parametrize("name", ["backgrounds", "text_files", "handwritten_lines"])
def test_missing_resource_names_its_setting(tmp_path, name):
    with pytest.raises(InputError, match=name):
        PageGenerator(PageGeneratorSettings(fonts=(FONT,), **{name: (str(tmp_path / "missing"),)}))


def test_scanned_lines_are_pasted_inside_their_quadrilaterals(sheet, tmp_path):
    scan = np.full((40, 200), 230, np.uint8)
    scan[:, 20:30] = scan[:, 150:160] = 30
    cv2.imwrite(str(tmp_path / "line.png"), scan)
    layout = PageLayout(sheet, TextSource([]), Backgrounds(()), ScannedLines((str(tmp_path),)), "form", 10)
    layout.add_handwriting(20, 380, 10)
    covered = np.zeros_like(sheet.pen)
    for polygon in sheet.polygons:
        cv2.fillPoly(covered, [polygon.round().astype(np.int32)], 1)
    is_ink = sheet.pen > 128
    assert covered[is_ink].mean() > 0.97
    assert is_ink.sum() / covered.sum() == pytest.approx(20 / 140, abs=0.04)
