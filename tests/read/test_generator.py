import io
import itertools
import pickle
import string
import unicodedata
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from fontTools import subset
from fontTools.ttLib import TTCollection, TTFont
from PIL import Image, ImageDraw, ImageFont, features
from scipy import ndimage

from grcnn.errors import GrcnnError, InputError, UsageError
from grcnn.read.generator import GeneratorSettings, WordGenerator, filters, fonts, kernels, vocabulary
from grcnn.read.generator.compression import simulate_jpeg
from grcnn.read.generator.font_files import Face, find_faces, get_bundled_font_directory
from grcnn.read.generator.geometry import Crop, Pose
from grcnn.read.generator.glyphs import draw_glyph, open_font
from grcnn.read.generator.rng import Rng
from grcnn.read.generator.typesetting import Spacing, typeset_line

SANS, SERIF = (str(get_bundled_font_directory() / name) for name in ("DejaVuSans.ttf", "DejaVuSerif.ttf"))
WORDS = ["a", "of", "inn", "open", "hotel", "coffee", "Cafe\u0301", "parking", "entrance", "bookkeeper", "new york"]
ONLY_WORDS = {"number_share": 0, "random_share": 0, "phrase_share": 0, "punctuation_share": 0}


@pytest.fixture
def create_generator(tmp_path):
    def build(words=WORDS, **settings):
        (tmp_path / "words.txt").write_text("\n".join(words), "utf-8")
        defaults = {"fonts": (SANS, SERIF), "word_lists": (str(tmp_path / "words.txt"),)}
        return WordGenerator(GeneratorSettings(**defaults | settings))

    return build


def sample_labels(generator, batches=20):
    return [label for seed in range(batches) for label in generator.batch(seed, 8, 32, 1)[1]]


def write_small_font(path, remap=None, flavor=None):
    """DejaVu's ASCII letters, with some characters drawn as others."""
    font, remap = TTFont(SANS), remap or {}
    cutter = subset.Subsetter(subset.Options(layout_features=[], hinting=False))
    cutter.populate(text=string.ascii_letters + " " + "".join(remap.values()))
    cutter.subset(font)
    names = dict(font.getBestCmap())
    for table in font["cmap"].tables:
        table.cmap.update({ord(character): names[ord(shown)] for character, shown in remap.items()})
    font.flavor = flavor
    font.save(path)
    return str(path)


@pytest.mark.parametrize(("height", "channels"), [(32, 1), (64, 3), (16, 1)])
def test_batches_have_their_shape_and_labels_that_fit_ctc(create_generator, height, channels):
    generator, widths = create_generator(), set()
    assert generator.alphabet == "".join(sorted(set(generator.alphabet))) and set("éÉ 7.") < set(generator.alphabet)
    for seed in range(40):
        images, labels = generator.batch(seed, 8, height, channels)
        widths.add(width := images.shape[2])
        assert (images.dtype, images.shape, width % 16) == (np.uint8, (8, height, width, channels), 0)
        assert np.ptp(images, axis=(1, 2, 3)).min() > 8
        for label in labels:
            assert label == unicodedata.normalize("NFC", label.strip()) and set(label) <= set(generator.alphabet)
            assert 0 < sum(2 * len(list(run)) - 1 for _, run in itertools.groupby(label)) <= 8 * width / height
    assert len(widths) > 5


def test_results_follow_from_the_arguments_alone(create_generator, monkeypatch):
    def draw(generator, seed):
        (images, labels), (image, label) = generator.batch(seed, 6, 32, 1), generator.picture(seed)
        return images.tobytes(), labels, image.tobytes(), label

    first = create_generator()
    expected = [draw(first, seed) for seed in range(6)]
    assert len({result[0] for result in expected}) == 6
    monkeypatch.setattr(fonts, "CACHE_BYTES", 20_000)
    second = pickle.loads(pickle.dumps(first))
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(lambda seed: draw(second, seed), range(5, -1, -1))) == expected[::-1]


def test_another_process_draws_the_same_without_torch(python):
    code = (
        "import sys, zlib; from grcnn.read.generator import *;"
        f"settings = GeneratorSettings(fonts=({SANS!r},), alphabet='abcXYZ019 .');"
        "print(zlib.crc32(WordGenerator(settings).batch(1, 32, 32, 1)[0]), 'torch' in sys.modules)"
    )
    first, second = (python("-c", code, PYTHONHASHSEED=seed).stdout for seed in "12")
    assert first == second and first.endswith("False\n")


def extract_ink(image):
    gray = np.asarray(image.convert("L"), float)
    rows, columns = np.nonzero(gray < (gray.min() + gray.max()) / 2)
    box = columns.min(), rows.min(), columns.max() + 1, rows.max() + 1
    return np.asarray(image.convert("L").resize((32, 8), Image.Resampling.BOX, box), float).ravel()


def printed(text):
    page = Image.new("L", (500, 120), 255)
    ImageDraw.Draw(page).text((20, 20), text, font=ImageFont.truetype(SANS, 48))
    return extract_ink(page)


@pytest.mark.parametrize(
    "words", ["open hotel bank", "улица дом вход", "οδος νερο ψωμι", "שלום ספר דלת", "سلام کتاب مدرسه"]
)
def test_clean_images_show_their_labels(create_generator, words):
    if unicodedata.bidirectional(words[0]) != "L" and not features.check("raqm"):
        pytest.skip("Pillow has no raqm")
    generator = create_generator(words.split(), fonts=(SANS,), difficulty=0, **ONLY_WORDS)
    samples = [generator.picture(seed) for seed in range(25)]
    known = {text: printed(text) for _, label in samples for text in (label, label[::-1])}
    for image, label in samples:
        assert image.mode == "RGB"
        assert max(known, key=lambda text: np.corrcoef(known[text], extract_ink(image))[0, 1]) == label


@pytest.mark.parametrize(
    "pose", [Pose(rotation=0.4), Pose(arc=2), Pose(arc=-2), Pose(0.2, 0.2, yaw=0.3), Pose(bow=0.8)]
)
def test_a_crop_holds_every_letter(pose):
    font = open_font(SANS)
    line = typeset_line(Rng("", 0), [draw_glyph(font, letter) for letter in "HNZMEH"], "HNZMEH", Spacing(tracking=6))
    sheet = np.zeros((200, 400), np.uint8)
    line.render_into(sheet, 50, 100)
    ink = kernels.warp_layer(sheet, Crop(line, pose).compute_inverse_map(96, 256, (50, 100)), 96, 256, 2)[0] > 0.4
    assert ndimage.label(ink, np.ones((3, 3)))[1] == 6
    rows, columns = np.nonzero(ink)
    assert 0 < rows.min() < 14 and 81 < rows.max() < 95 and 0 < columns.min() < 14 and 241 < columns.max() < 255


def test_filters_agree_with_scipy_and_pillow():
    image = np.random.default_rng(0).random((1, 20, 30), np.float32)
    smooth = ndimage.gaussian_filter(image[0], 1.2, mode="nearest", radius=3)
    assert np.allclose(filters.gaussian_blur(image, 1.2)[0], smooth, atol=1e-5)
    assert np.allclose(
        filters.translate_mask(image, 2, -1)[0], ndimage.shift(image[0], (-1, 2), order=0, mode="nearest")
    )
    larger = Image.fromarray(image[0]).resize((47, 33), Image.Resampling.BILINEAR)
    assert np.allclose(kernels.resize_bilinear(image, 33, 47)[0], larger, atol=1e-5)


def test_compression_makes_the_errors_that_jpeg_makes():
    page = Image.new("L", (96, 32), 190)
    ImageDraw.Draw(page).text((2, 2), "Market", 60, ImageFont.truetype(SANS, 24))
    page.save(file := io.BytesIO(), "JPEG", quality=50)
    original = np.asarray(page, np.float32)[None] / 255
    simulate_jpeg(ours := original.copy(), 1.0, 0, 0)
    theirs = np.asarray(Image.open(file)) / 255
    assert np.corrcoef((ours - original).ravel(), (theirs - original).ravel())[0, 1] > 0.5


def test_coverage_agrees_with_fonttools_in_every_container(tmp_path):
    collection = TTCollection()
    collection.fonts = [TTFont(SERIF), TTFont(get_bundled_font_directory() / "cmr10.ttf")]
    collection.save(tmp_path / "two.ttc")
    write_small_font(tmp_path / "web.WOFF", flavor="woff")
    (tmp_path / "broken.ttf").write_bytes(Path(SANS).read_bytes()[:300])
    required = {chr(code) for code in (*range(32, 0x3000), *range(0x1D400, 0x1D500))}
    faces, unreadable = find_faces([str(tmp_path)], required)
    assert len(faces) == 3 and unreadable == [str(tmp_path / "broken.ttf")]
    for face in faces:
        assert face.characters == required & set(map(chr, TTFont(face.path, fontNumber=face.index).getBestCmap()))


def test_fonts_are_used_only_for_letters_that_they_have(tmp_path):
    images = write_small_font(
        tmp_path / "a.ttf", {letter: chr(0x2730 + ord(letter) % 32) for letter in "abdefghnqrstu"}
    )
    latin = write_small_font(tmp_path / "b.ttf")
    names = [images, latin, SANS, str(get_bundled_font_directory() / "cmsy10.ttf")]
    choice, rng = fonts.Fonts(find_faces(names, fonts.PROBE_CHARACTERS | set("ж"))[0]), Rng("", 1)
    assert {choice.sample_face(rng, "bed").path for _ in range(60)} == {latin, SANS}
    assert {choice.sample_face(rng, "ж").path for _ in range(60)} == {SANS}


def test_a_font_of_capitals_gives_labels_in_capitals(create_generator, tmp_path):
    font = write_small_font(
        tmp_path / "caps.ttf", dict(zip(string.ascii_lowercase, string.ascii_uppercase, strict=True))
    )
    assert all(map(str.isupper, sample_labels(create_generator(["open", "hotel", "of"], fonts=(font,)))))


def test_a_large_family_does_not_crowd_out_a_small_one():
    faces = [Face(SANS, 0, family, 400, False, frozenset("a")) for family in ["large"] * 20 + ["small"]]
    choice, rng = fonts.Fonts(faces), Rng("", 1)
    assert 160 < sum(choice.sample_face(rng, "a").family == "small" for _ in range(400)) < 240


def test_alphabet_fractions_and_counts_are_obeyed(create_generator):
    generator = create_generator(["open", "shut", "café", "x" * 40], alphabet=string.ascii_uppercase, **ONLY_WORDS)
    assert generator.words_left_out == 2 and set(sample_labels(generator)) == {"OPEN", "SHUT"}
    assert all(
        map(str.isdigit, sample_labels(create_generator(alphabet="0123456789abc", **ONLY_WORDS | {"number_share": 1})))
    )
    assert max(map(len, sample_labels(create_generator(longest_text=4)))) == 4
    assert any(label.count(" ") > 1 for label in sample_labels(create_generator(), 60))
    labels = sample_labels(create_generator(["nose\t9", "hose\t1"], **ONLY_WORDS))
    assert 0.8 < [label.lower() for label in labels].count("nose") / len(labels) < 0.97


def test_photographs_become_backgrounds(create_generator, tmp_path):
    (directory := tmp_path / "photos").mkdir()
    with pytest.raises(InputError, match="no images"):
        create_generator(backgrounds=(str(directory),))
    results = []
    for color in ("red", "blue"):
        Image.new("RGB", (40, 30), color).save(directory / "wall.png")
        results.append(create_generator(backgrounds=(str(directory),)).batch(0, 32, 32, 3))
    assert results[0][1] == results[1][1] and (results[0][0] != results[1][0]).any()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"words": ["中文"]}, r"no text font has '中' \(U\+4E2D\)"),
        ({"fonts": ("missing",)}, "no such font"),
        ({"fonts": (__file__,)}, "not a font"),
        ({"word_lists": ("missing.txt",)}, "missing.txt"),
        ({"words": [""]}, "no words"),
        ({"alphabet": "жз"}, "every word is outside"),
        ({"alphabet": " "}, "no visible character"),
        ({"difficulty": 2}, r"in \[0, 1\]"),
        ({"number_share": 0.6, "random_share": 0.6}, "at most 1"),
    ],
)
def test_invalid_settings_name_the_parameter(create_generator, settings, message):
    with pytest.raises(GrcnnError, match=message):
        create_generator(**settings)


def test_missing_system_dependencies_are_named(create_generator, monkeypatch, tmp_path):
    monkeypatch.setattr(vocabulary, "SYSTEM_WORDS", tmp_path / "none")
    with pytest.raises(UsageError, match="set `word_lists`"):
        create_generator(word_lists=())
    assert set("".join(sample_labels(create_generator(word_lists=(), alphabet="xyz")))) == set("xyz")
    monkeypatch.setattr(features, "check", lambda name: False)
    with pytest.raises(UsageError, match="raqm"):
        create_generator(["سلام"])
