import numpy as np
import pytest

from grcnn.ocr.geometry import box_to_quad
from grcnn.ocr.words import LineCrop, split_words
from grcnn.read.results import LineResult

PITCH, SPACE_LABEL = 16, 1


def read_words(printed, decoded, space_probability, *, is_cluttered=False):
    """Each character of `printed` is a bar in a monospaced cell. Only the fourth boundary's space is uncertain."""
    width = PITCH * (len(printed) + 2)
    pixels = np.full((32, width), 255, np.uint8)
    if is_cluttered:
        pixels -= np.random.default_rng(0).integers(0, 120, pixels.shape, np.uint8)
    lefts = [PITCH * index for index, character in enumerate(printed, 1) if character != " "]
    for left in lefts:
        pixels[8:24, left + 2 : left + PITCH - 2] = 0
    spans = [(left, left + PITCH) for left in lefts]
    for index in (index for index, character in enumerate(decoded) if character == " "):
        spans.insert(index, (spans[index - 1][1], spans[index][0]))
    probabilities = np.full((width // 4, 2), 1e-6)
    probabilities[lefts[3] // 4 + 4, SPACE_LABEL] = space_probability
    result = LineResult(decoded, 0.9, np.full(len(decoded), 0.99), np.array(spans, float), 0, np.log(probabilities))
    crop = LineCrop(box_to_quad(0, 0, width, 32), pixels, 0, result)
    return [word.text for word in split_words(crop, SPACE_LABEL).words]


@pytest.mark.parametrize(
    ("printed", "decoded", "space_probability"),
    [("11.5 4.31", "11.54.31", 0.1), ("sqrt(value)", "sqrt (value)", 0.1), ("shutdown", "shutdown", 0.5)],
)
def test_gap_in_the_ink_decides_an_uncertain_space(printed, decoded, space_probability):
    assert read_words(printed, decoded, space_probability) == printed.split()


def test_spaces_on_a_cluttered_background_are_kept():
    assert read_words("sqrt(value)", "sqrt (value)", 0.1, is_cluttered=True) == ["sqrt", "(value)"]
