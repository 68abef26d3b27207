"""Scaling, tiling and results, with an analytic network that takes each dark bar for a line's kernel."""

import json

import cv2
import numpy as np
import pytest
from PIL import Image

from grcnn.detect_text.planning import create_model_config
from grcnn.detect_text.postprocessing import TextLines
from grcnn.detect_text.predictor import TILE_SIZE, TextDetector
from grcnn.detect_text.scaling import merge_coarse_lines
from grcnn.errors import UsageError
from grcnn.models.configs.text_detection import DBNetConfig


class BarRunner:
    network_config = DBNetConfig()

    def __init__(self):
        self.input_shapes = []

    def run_batch(self, inputs):
        height, width = inputs.shape[2:]
        assert height % 32 == width % 32 == 0
        self.input_shapes.append((height, width))
        is_dark = (inputs[0, 0] < 0).astype(np.uint8)
        _, labels, stats, _ = cv2.connectedComponentsWithStats(is_dark)
        heights = np.where(labels, 2 * stats[labels, cv2.CC_STAT_HEIGHT], 1).reshape(height // 4, 4, -1, 4).max((1, 3))
        logits = (is_dark.reshape(height // 4, 2, 2, -1, 2, 2).mean((2, 5)) - 0.3) * 20
        output = np.zeros((1, 10, height // 4, width // 4), np.float32)
        output[0, :4] = logits.transpose(1, 3, 0, 2).reshape(4, height // 4, -1)
        output[0, 4], output[0, [5, 7]] = np.log(heights / 16), 1
        return output


@pytest.fixture
def detector():
    return TextDetector(create_model_config(DBNetConfig()), None, BarRunner())


def draw_bars(size, boxes):
    """The image whose lines are `boxes`, as (left, top, right, bottom), and their corners."""
    image = np.full(size, 255, np.uint8)
    for left, top, right, bottom in boxes:
        rise, end = (bottom - top) // 4, round(0.15 * (bottom - top))
        image[top + rise : bottom - rise, left + end : right - end] = 0
    return image, [[[left, top], [right, top], [right, bottom], [left, bottom]] for left, top, right, bottom in boxes]


def test_lines_cross_tile_seams_whole(detector):
    image, expected = draw_bars((1700, 3001), [(20, top, 2980, top + 16) for top in range(4, 1680, 36)])
    lines = detector.detect_lines(image, scale=1)
    np.testing.assert_allclose(lines.polygons, expected, atol=2)
    assert len(detector.runner.input_shapes) == 6
    assert np.max(detector.runner.input_shapes) <= TILE_SIZE


@pytest.mark.parametrize(
    ("side", "text_height", "scale", "tile_count"), [(2048, 40, 0.5, 1), (2048, 16, 0.875, 5), (300, 8, 1.75, 2)]
)
def test_scale_follows_text_height(detector, side, text_height, scale, tile_count):
    image, expected = draw_bars((side, side), [(40, 100, 260, 100 + text_height)])
    lines = detector.detect_lines(image)
    assert lines.scale == pytest.approx(scale)
    assert sum(min(shape) > side / 2.2 for shape in detector.runner.input_shapes) == tile_count
    np.testing.assert_allclose(lines.polygons, expected, atol=3)


@pytest.mark.parametrize("size", [(1, 1), (3, 5000), (2500, 2500)])
def test_blank_image_has_no_lines(detector, size):
    assert detector.detect_lines(np.full(size, 255, np.uint8)).polygons.shape == (0, 4, 2)
    assert np.prod(detector.runner.input_shapes, 1).sum() < 1.5e6


@pytest.mark.parametrize(("fragment_width", "expected_heights"), [(60, [20, 200]), (500, [20, 30])])
def test_coarse_line_replaces_fragments_but_not_small_print(fragment_width, expected_heights):
    def make_lines(boxes, scale):
        ones = np.ones(len(boxes), np.float32)
        return TextLines(np.array(draw_bars((1, 1), boxes)[1], np.float32), ones, ones, scale)

    fine = make_lines([(0, 0, 300, 20), (20, 150, 20 + fragment_width, 180)], 1)
    coarse = make_lines([(0, 0, 300, 21), (0, 100, 600, 300)], 1 / 3)
    assert merge_coarse_lines(fine, coarse).heights.tolist() == expected_heights


def test_results_serialize_and_plot(detector, tmp_path):
    image, expected = draw_bars((100, 300), [(20, 20, 200, 44), (20, 60, 120, 84)])
    [result] = detector(Image.fromarray(image))
    lines = json.loads(json.dumps(result.as_dict()))["lines"]
    np.testing.assert_allclose([line["polygon"] for line in lines], expected, atol=2)
    assert len(detector(Image.fromarray(image), top=1)[0].lines) == 1
    result.draw(Image.fromarray(image), tmp_path / "plot.png")
    red, green, _ = np.asarray(Image.open(tmp_path / "plot.png").convert("RGB")).astype(int).T
    assert (green > red + 80).any()


@pytest.mark.parametrize(
    ("image", "scale", "message"),
    [
        (np.zeros((9, 9), np.float32), None, "`image` must be uint8"),
        (np.zeros((9, 9, 4), np.uint8), None, "`image` must be uint8"),
        (np.zeros((900, 900), np.uint8), 50, "`scale` must be in"),
    ],
)
def test_invalid_arguments_are_rejected(detector, image, scale, message):
    with pytest.raises(UsageError, match=message):
        detector.detect_lines(image, scale=scale)
