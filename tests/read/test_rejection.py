"""Confidence under a grammar, unknown characters, rotation and calibration, on scripted network outputs."""

import itertools
import math
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image, ImageDraw
from support.text_data import render_text

from grcnn import gtn
from grcnn.models.configs.recognition import REJECT_CHARACTER, TinyRecognizerConfig
from grcnn.models.model_config import Calibration, ModelConfig
from grcnn.read.decoding.candidates import Candidate
from grcnn.read.decoding.tta import merge_views
from grcnn.read.framing import has_several_lines
from grcnn.read.predictor import TextPredictor
from grcnn.transforms.preprocessing import Preprocessing

ALPHABET = [*"()+-.0125ADEINP", REJECT_CHARACTER]
IMAGE = render_text("abcdefghi")
ARPA = "\\data\\\nngram 1=3\n\n\\1-grams:\n-99\t<s>\n-3\t</s>\n-6\tPAID\n\n\\end\\\n"


def create_predictor(get_frames, **fields):
    """`get_frames` maps one network input to its frames: each a character, or a table of probabilities."""

    def compute_logits(pixels):
        rows = [{"": 1}] * (pixels.shape[2] // 4)
        for index, frame in enumerate(get_frames(pixels)):
            rows[1 + 2 * index] = frame if isinstance(frame, dict) else {frame: 1}
        return np.log([[row.get(name, 1e-9) for name in ("", *ALPHABET)] for row in rows])

    preprocessing = Preprocessing(size=(32, 48), fit="line", mean=(0.5,), std=(0.5,))
    config = ModelConfig(
        task="read", architecture="crnn_tiny", network={}, preprocessing=preprocessing, labels=ALPHABET, **fields
    )
    runner = SimpleNamespace(
        network_config=TinyRecognizerConfig(), run_batch=lambda inputs: np.stack(list(map(compute_logits, inputs)))
    )
    return TextPredictor(config, None, runner)


def read_frames(*frames, **options):
    return create_predictor(lambda _: frames)(IMAGE, **options)[0]


@pytest.fixture(params=["lexicon", "weighted lexicon", "pattern", "lm"])
def grammar(request, tmp_path):
    (tmp_path / "words.arpa").write_text(ARPA)
    return {
        "lexicon": {"lexicon": ["PAID", "PIN"]},
        "weighted lexicon": {"lexicon": {"PAID": 15.0, "PIN": 1.0}},
        "pattern": {"pattern": "PAID|PIN"},
        "lm": {"lm": tmp_path / "words.arpa"},
    }[request.param]


def test_text_outside_the_grammar_is_rejected_with_the_best_legal_text(grammar):
    reading = read_frames(*"DAID", **grammar)
    assert (reading.text, reading.rejected, reading.confidence < 1e-3) == ("PAID", True, True)
    assert not read_frames(*"DAID", min_confidence=0, **grammar).rejected


def test_grammar_resolves_an_uncertain_character(grammar):
    reading = read_frames({"D": 0.6, "P": 0.4}, *"AID", **grammar)
    assert (reading.text, reading.rejected, reading.confidence > 0.9) == ("PAID", False, True)


def test_confidence_follows_bayes_rule_under_a_pattern():
    reading = read_frames({"D": 0.9, "1": 0.06, "2": 0.04}, pattern=r"\d")
    assert reading.confidence == pytest.approx(0.06 / (0.1 + 0.03 * 0.9), rel=1e-3)


def test_low_confidence_is_rejected_by_default():
    assert read_frames({"A": 0.4, "D": 0.3, "E": 0.3}).reason == "low confidence"
    assert not read_frames({"A": 0.6, "D": 0.4}).rejected


@pytest.mark.parametrize("options", [{}, {"pattern": ".+"}, {"lexicon": ["PAID"]}])
def test_unknown_character_is_rejected_and_never_returned(options):
    reading = read_frames("P", {REJECT_CHARACTER: 0.8, "A": 0.2}, *"ID", top=5, min_confidence=0, **options)
    assert (reading.text, reading.reason) == ("PAID", "a character outside the alphabet")
    assert reading.confidence == pytest.approx(0.2, abs=1e-3)
    assert not any(REJECT_CHARACTER in item.text for item in reading.top)


def test_grammar_does_not_drop_a_probable_decimal_point():
    reading = read_frames(*"25", {".": 0.9, "": 0.1}, "1", amounts="point")
    assert (reading.text, reading.value, reading.rejected) == ("25.1", None, True)


@pytest.mark.parametrize("mark", "(+")
def test_uncertain_sign_does_not_become_a_digit(mark):
    reading = read_frames({mark: 0.7, "1": 0.3}, *"25.00", amounts="point")
    assert reading.rejected or reading.value == 25


@pytest.mark.parametrize(
    "frames",
    [
        [{"": 0.7, "-": 0.3}, *"25.00"],
        [*"25.00", {"": 0.7, "-": 0.3}],
        ["2", {"": 0.7, ".": 0.3}, *"50-"],  # 250.- or minus 2.50
    ],
)
def test_faint_minus_sign_keeps_its_probability(frames):
    assert read_frames(*frames, amounts="point").confidence == pytest.approx(0.7, abs=0.01)


def test_crop_that_is_unreadable_in_every_rotation_points_to_ocr():
    reading = read_frames(REJECT_CHARACTER)
    assert (reading.rejected, reading.confidence < 1e-6, "grcnn ocr" in reading.reason) == (True, True, True)


@pytest.mark.parametrize("angle", [0, 90, 180, 270])
def test_flagged_crop_is_rotated_upright(angle):
    image = Image.new("L", (48, 24), 255)
    image.paste(0, (0, 0, 24, 12))
    predictor = create_predictor(lambda x: "PIN" if x.shape[2] > 48 and x[0, 4, 4] < 0 else REJECT_CHARACTER)
    (reading,) = predictor(image.rotate(angle, expand=True))
    assert (reading.text, reading.rejected) == ("PIN", False)
    assert (reading.characters[0].left > reading.characters[2].left) == (angle == 180)


def test_several_lines_are_detected_by_their_row_profile():
    page = Image.new("L", (IMAGE.width, 80), 230)
    page.paste(IMAGE, (0, 4))
    assert not has_several_lines(page)
    page.paste(IMAGE, (0, 40))
    assert has_several_lines(page)
    assert "grcnn ocr" in create_predictor(lambda _: [{"A": 0.8, "D": 0.2}])(page)[0].reason


@pytest.mark.parametrize("pitch", [6, 11])
def test_dot_matrix_rows_are_one_line(pitch):
    rows = ["1110 0100 1111", "0001 1100 0001", "0001 0100 0010", "0110 0100 0010", "1000 0100 0100", "1111 1110 0100"]
    image = Image.new("L", (16 * pitch, 8 * pitch), 235)
    for y, x in np.argwhere([[cell == "1" for cell in row] for row in rows]) + 1:
        ImageDraw.Draw(image).circle((x * pitch, y * pitch), pitch // 3, 30)
    assert not has_several_lines(image)


def test_halves_of_seven_segment_digits_are_one_line():
    image = Image.new("L", (170, 84), 200)
    for left, top in itertools.product((40, 90, 140), (14, 46)):
        image.paste(20, (left, top, left + 6, top + 25))
    image.paste(20, (114, 9, 140, 15))
    assert not has_several_lines(image)


def test_calibration_maps_the_confidence_and_sets_the_threshold():
    calibration = Calibration(slope=0.5, length_slope=-1, intercept=0.3, min_confidence=0.7)
    (reading,) = create_predictor(lambda _: ["P", {"A": 0.8, "D": 0.2}], calibration=calibration)(IMAGE, top=2)
    expected = 1 / (1 + math.exp(-(0.5 * math.log(4) - math.log(2) + 0.3)))
    assert (reading.confidence, reading.rejected) == (pytest.approx(expected, rel=1e-4), True)
    assert reading.top[1].confidence <= min(reading.confidence, 1 - reading.confidence)


def test_merged_views_average_probabilities():
    def create_search(*pairs):
        return lambda *_: [Candidate((label,), probability, probability, []) for label, probability in pairs]

    search = merge_views([create_search((1, 0.5), (2, 0.3)), create_search((2, 0.4))], gtn.Symbols("ab", first=1))
    assert [(item.labels, item.confidence) for item in search(None, 8, 1.0)] == [
        ((2,), pytest.approx(0.35)),
        ((1,), pytest.approx(0.25)),
    ]


@pytest.mark.parametrize("refine", [False, True])
def test_recognize_lines_returns_character_details(refine):
    predictor = create_predictor(lambda x: ["P", {"I": 0.7, "1": 0.3}, "N"] if x.shape[2] > 48 else REJECT_CHARACTER)
    crops = [np.asarray(IMAGE.resize((320, 64))), np.asarray(IMAGE)[:, :30], np.zeros((9, 40), np.uint8)]
    line, unreadable, blank = predictor.recognize_lines(crops, refine=refine)
    assert (line.text, line.confidence) == ("PIN", pytest.approx(0.7))
    assert line.character_confidences == pytest.approx([1, 0.7, 1])
    np.testing.assert_allclose(line.character_spans, [[4, 20], [20, 36], [36, 52]], atol=1e-3)
    np.testing.assert_allclose(np.exp(line.log_probabilities).sum(1), np.ones(40))
    assert [item.unreadable_probability for item in (line, unreadable, blank)] == pytest.approx([0, 1, 0], abs=1e-3)
    assert (unreadable.confidence < 1e-6, blank.text, blank.character_spans.shape) == (True, "", (0, 2))


def test_batch_size_limits_read_ahead_and_draw_returns_the_plot():
    images = iter([IMAGE] * 3)
    reading = next(create_predictor(lambda _: "PIN").stream(images, batch_size=1))
    assert (reading.text, len(list(images))) == ("PIN", 2)
    assert reading.draw(IMAGE).width == 800


@pytest.mark.parametrize(("sideways", "expected"), [("PIN", "PIN"), ("-", "1")])
def test_tall_crop_is_read_sideways_only_as_a_word(sideways, expected):
    predictor = create_predictor(lambda x: sideways if x.shape[2] > 48 else "1")
    (reading,) = predictor(IMAGE.rotate(90, expand=True))
    assert (reading.text, reading.rejected) == (expected, False)


@pytest.mark.parametrize(("lower_text", "rejected"), [("PIN", True), ("DEN", False)])
def test_crop_whose_halves_read_as_two_texts_is_rejected(lower_text, rejected):
    image = Image.linear_gradient("L").resize((128, 64))
    predictor = create_predictor(
        lambda x: [{"A": 0.9, "D": 0.1}] if x.shape[2] < 128 else lower_text if x.mean() > 0 else "DEN"
    )
    assert predictor(image)[0].rejected == rejected
