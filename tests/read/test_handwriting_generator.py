"""The handwriting, stroke and cheque generators."""

import json
import pickle
import re

import numpy as np
import pytest
from support.handwriting_data import make_strokes
from support.text_data import FONT

from grcnn import gtn
from grcnn.models.configs.recognition import REJECT_CHARACTER
from grcnn.read.forms.region_proposals import propose_regions
from grcnn.read.generator import GeneratorSettings
from grcnn.read.generator.factory import create_generator
from grcnn.read.generator.handwriting.print_styles import layout_seven_segment
from grcnn.read.generator.handwriting.texts import RAISED_CENTS, sample_amount
from grcnn.read.generator.rng import Rng

FONTS = {"fonts": (str(FONT.path),)}


def write_glyph_file(path, strokes_by_character):
    path.write_text(json.dumps([{"text": name, "strokes": strokes} for name, strokes in strokes_by_character.items()]))
    return str(path)


@pytest.mark.parametrize("draw", ["handwriting", "strokes", "cheques"])
def test_batches_are_deterministic_with_labels_in_the_alphabet(draw):
    generator = create_generator(GeneratorSettings(draw=draw, rubbish_share=0.3, printed_share=0.4, **FONTS))
    clone = pickle.loads(pickle.dumps(generator))
    for seed in range(2 if draw == "cheques" else 12):
        (pixels, labels), (clone_pixels, clone_labels) = (source.batch(seed, 4, 32, 1) for source in (generator, clone))
        assert labels == clone_labels
        assert all(map(np.array_equal, pixels, clone_pixels, strict=True))
        assert set("".join(labels)) <= set(generator.alphabet)


def test_labels_cover_signs_currencies_and_unknown_marks():
    generator = create_generator(GeneratorSettings(draw="handwriting", printed_share=0.6, rubbish_share=0.2, **FONTS))
    lines = [line for seed in range(30) for line in generator.sample_lines(Rng(str(seed), 1), 24, with_negatives=True)]
    for pattern in (r"\d/-", r"^\+", r"^\(.*\)$", r"\.\d\d-$", r"^₹\d", r"^RM\d", rf"^{REJECT_CHARACTER}\d"):
        assert any(re.search(pattern, label) for _, label in lines), pattern


def test_single_samples_have_no_reject_character():
    generator = create_generator(GeneratorSettings(draw="handwriting", printed_share=1, rubbish_share=1, **FONTS))
    assert not any(REJECT_CHARACTER in generator.picture(seed)[1] for seed in range(150))


def test_undecorated_amounts_parse_to_their_digits():
    amounts, rng = gtn.Amounts("any"), Rng("0", 1)
    for text in (sample_amount(rng, 5, printed=True).rstrip(".,-=#*") for _ in range(200)):
        assert re.sub(r"\D", "", text) in re.sub(r"\D", "", str(amounts.value(text)))


def test_raised_cents_leave_the_baseline_empty():
    generator = create_generator(GeneratorSettings(draw="handwriting", difficulty=0, **FONTS))
    (positioned,) = generator.layout_text(Rng("0", 0), f"12{RAISED_CENTS}99", printed=True).bitmaps
    height, width = positioned.bitmap.shape
    assert positioned.bitmap[: height // 3, -width // 4 :].max() > 200
    assert positioned.bitmap[-height // 10 :, -width // 4 :].max() < 50


@pytest.mark.parametrize(("digit", "has_middle_bar"), [("0", False), ("8", True)])
def test_seven_segment_digit_lights_its_segments(digit, has_middle_bar):
    (positioned,) = layout_seven_segment(Rng("0", 1), digit).bitmaps
    height, width = positioned.bitmap.shape
    assert (positioned.bitmap[height // 2, width // 2] > 128) == has_middle_bar


def test_alphabet_follows_the_glyph_samples(tmp_path, command):
    glyphs = {name: [stroke.tolist() for stroke in make_strokes(digit)] for name, digit in ("ж4", "ю0")}
    settings = ("--set", "draw=strokes", "--set", f"hands={write_glyph_file(tmp_path / 'glyphs.json', glyphs)}")
    assert command("generate", "--out", tmp_path / "a", "--count", 20, *settings).returncode == 0
    lines = (tmp_path / "a/gt.txt").read_text("utf-8").splitlines()
    assert set("".join(line.split("\t")[1] for line in lines)) == set("жю")
    failure = command("generate", "--out", tmp_path / "b", *settings, "--set", "alphabet=жя")
    assert "no glyphs for 'я'" in failure.stderr


def test_right_to_left_text_starts_at_the_right(tmp_path):
    wide, narrow = "\u05d0", "\u05d5"
    glyphs = {wide: [[[0, 0], [9, 9]], [[9, 0], [0, 9]]], narrow: [[[0, 0], [0, 9]]]}
    hands = (write_glyph_file(tmp_path / "glyphs.json", glyphs),)
    settings = GeneratorSettings(draw="strokes", hands=hands, alphabet=f"{wide} {narrow}", difficulty=0)
    points = create_generator(settings).layout_text(Rng("0", 0), wide + narrow).points
    first_stroke = points[: np.flatnonzero(points[:, 2] == 0)[1]]
    assert np.ptp(first_stroke[:, 0]) < 0.3
    assert first_stroke[:, 0].min() == points[:, 0].min()


def test_region_proposals_include_the_amount_of_generated_cheques():
    generator, hit_count = create_generator(GeneratorSettings(draw="cheques", difficulty=0, **FONTS)), 0
    for seed in range(20):
        page, _, box = generator.generate_page(Rng(str(seed), 0), None)
        hit_count += np.abs(np.subtract(propose_regions(page).boxes, box)).max(1).min() < 10
    assert hit_count >= 17
