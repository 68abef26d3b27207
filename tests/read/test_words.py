"""The shipped recognizer, on print that its generator did not draw."""

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont
from support.text_data import render_text

import grcnn
from grcnn.read.generator.font_files import get_bundled_font_directory


@pytest.fixture(scope="module")
def predictor():
    return grcnn.load("words")


def render_sign(text, stretch=1.0):
    font = ImageFont.load_default(40)
    image = Image.new("RGB", (int(font.getlength(text)) + 12, 50), "navy")
    ImageDraw.Draw(image).text((6, 0), text, "white", font)
    return image.resize((round(stretch * image.width), image.height))


def test_words_numbers_and_spaces_are_read(predictor):
    texts = ["Bakery", "EXIT", "2049", "new york", "NO PARKING ANY TIME"]
    assert [result.text for result in predictor([render_sign(text) for text in texts])] == texts


def test_rare_accented_letters_are_read(predictor):
    font = ImageFont.truetype(get_bundled_font_directory() / "DejaVuSans.ttf", 32)
    for text in ["château", "Noël", "coût", "HÔTEL", "være"]:
        image = Image.new("L", (int(font.getlength(text)) + 12, 44), 255)
        ImageDraw.Draw(image).text((6, 3), text, 0, font)
        assert predictor(image)[0].text == text


def test_condensed_letters_are_read(predictor):
    assert predictor(render_sign("INTERNATIONAL", 0.45))[0].text == "INTERNATIONAL"


def test_punctuation_does_not_become_a_lexicon_letter(predictor):
    assert predictor(render_sign("bar!"), lexicon=["BAR", "BART", "BARL"])[0].text == "bar"


def test_word_outside_the_lexicon_is_rejected(predictor):
    denied, paid = predictor([render_sign("DENIED"), render_sign("PAID")], lexicon=["APPROVED", "PAID", "PENDING"])
    assert (denied.rejected, denied.confidence < 0.01, paid.text, paid.rejected) == (True, True, "PAID", False)


@pytest.mark.parametrize("angle", [90, 180, 270])
def test_rotated_word_is_read_or_points_to_ocr(predictor, angle):
    (result,) = predictor(render_sign("Invoice").rotate(angle, expand=True))
    assert "grcnn ocr" in result.reason if result.rejected else result.text == "Invoice"


def test_long_upside_down_line_is_read_or_points_to_ocr(predictor):
    text = "Payment is due within thirty days"
    (result,) = predictor(render_sign(text).rotate(180))
    assert "grcnn ocr" in result.reason if result.rejected else result.text == text


@pytest.mark.parametrize("lines", [["NO", "PARKING"], ["Terms and conditions apply"] * 30])
def test_several_lines_point_to_ocr(predictor, lines):
    signs = list(map(render_sign, lines))
    page = Image.new("RGB", (signs[-1].width, 50 * len(signs)), "navy")
    for index, sign in enumerate(signs):
        page.paste(sign, (0, 50 * index))
    assert "grcnn ocr" in predictor(page)[0].reason


def test_accents_and_symbols_are_read(predictor):
    texts = ["€3.50", "Beträge", "invoice_1", "[café]"]
    assert [result.text for result in predictor(list(map(render_text, texts)))] == texts


def test_language_model_leaves_clear_codes_unchanged(predictor):
    codes = ["X7Q-45ZK", "TH3RE", "1,284.95", "QWJX"]
    assert [result.text for result in predictor(list(map(render_sign, codes)))] == codes


@pytest.mark.parametrize(
    ("texts", "is_kept"),
    [
        (["the old station", "was closed in", "winter for repairs"], True),
        (["QX7K-ZPVB", "WJRZ-QQKF", "KVXB-MJZW"], False),
    ],
)
def test_fine_tuning_keeps_the_language_model_for_labels_in_its_language(predictor, tmp_path, texts, is_kept):
    for index, text in enumerate(texts):
        render_sign(text).save(tmp_path / f"{index}.png")
    (tmp_path / "gt.txt").write_text("".join(f"{index}.png\t{text}\n" for index, text in enumerate(texts)))
    options = {"init_from": "words", "epochs": 1, "settings": {"validation": 0}}
    grcnn.train(data=tmp_path / "gt.txt", out=tmp_path / "run", **options)
    expected = predictor.config.language_model if is_kept else None
    assert grcnn.load(tmp_path / "run").config.language_model == expected


def test_code_pattern_skips_spaces_and_digit_pattern_does_not(predictor):
    (plate,) = predictor(render_sign("AB34  CDE"), pattern="[A-Z0-9]{5,8}")
    assert (plate.text, plate.rejected) == ("AB34CDE", False)
    assert predictor(render_sign("34  56"), pattern=r"\d+")[0].rejected


@pytest.mark.parametrize("text", ["KX19ABC", "7GHD204"])
def test_country_band_of_a_plate_is_not_a_character(predictor, text):
    number = render_text(text).convert("RGB")
    plate = Image.new("RGB", (number.width + 22, number.height), "blue")
    plate.paste(number, (22, 0))
    for star in 11 + 10j + 7 * np.exp(1j * np.pi * np.arange(12) / 6):
        ImageDraw.Draw(plate).circle((star.real, star.imag), 1, "yellow")
    (reading,) = predictor(plate, pattern="[A-Z0-9]{5,8}")
    assert (reading.text, reading.rejected) == (text, False)


def test_curly_apostrophes_in_lexicons_and_labels_match_their_ascii_form(predictor, tmp_path):
    image, words = render_sign("Baker's"), ["baker\u2019s", "bakers"]
    assert predictor(image, lexicon=words)[0].text == predictor([image], lexicons=[words])[0].text == "Baker's"
    image.save(tmp_path / "0.png")
    (tmp_path / "gt.txt").write_text("0.png\tBaker\u2019s\n", "utf-8")
    assert grcnn.evaluate("words", tmp_path)["accuracy"] == 1
