import re
from collections import Counter

import numpy as np
import pytest

from grcnn.models.configs.recognition import REJECT_CHARACTER, count_required_frames
from grcnn.read.generator import GeneratorSettings, WordGenerator
from grcnn.read.generator.documents.texts import DocumentTexts
from grcnn.read.generator.font_files import get_bundled_font_directory
from grcnn.read.generator.rng import Rng
from grcnn.read.generator.vocabulary import Vocabulary
from grcnn.read.typography import fold_typography

SENTENCE = "The caf\u00e9\u2019s invoice \u2013 due today \u2013 lists \u201cthree\u201d items."


@pytest.fixture(scope="module")
def create_generator(tmp_path_factory):
    directory = tmp_path_factory.mktemp("texts")
    (directory / "words.txt").write_text("total\ncaf\u00e9\nquartz\nwaxy\njumbled\nfigs\nhop\nvank\n", "utf-8")
    (directory / "sentences.txt").write_text(SENTENCE + "\n", "utf-8")

    def create(**settings):
        return WordGenerator(
            GeneratorSettings(
                fonts=(str(get_bundled_font_directory() / "DejaVuSans.ttf"),),
                word_lists=(str(directory / "words.txt"),),
                sentences=(str(directory / "sentences.txt"),),
                **{"document_share": 1.0, "longest_text": 120} | settings,
            )
        )

    return create


def test_typographic_characters_fold_to_ascii():
    assert fold_typography(SENTENCE) == 'The caf\u00e9\'s invoice - due today - lists "three" items.'


@pytest.mark.parametrize("width", [32, 96, 640])
@pytest.mark.parametrize("channels", [1, 3])
def test_labels_fit_the_alphabet_and_ctc(create_generator, width, channels):
    generator = create_generator(handwritten_share=0.2, negative_share=0.2)
    images, labels = generator.batch(0, 60, 32, channels, width)
    assert images.shape == (60, 32, width, channels)
    assert set("".join(labels)) <= set(generator.alphabet)
    assert all(count_required_frames(label) <= width // 4 and label == " ".join(label.split()) for label in labels)


def test_batches_depend_on_the_seed_alone(create_generator):
    first, second = create_generator(), create_generator()
    second.batch(1, 8, 32, 1)
    (images, labels), (other_images, other_labels) = first.batch(2, 24, 32, 1), second.batch(2, 24, 32, 1)
    assert labels == other_labels
    assert np.array_equal(images, other_images)


def test_lines_include_sentences_prices_and_dates(create_generator):
    text = "\n".join(create_generator().batch(0, 300, 32, 1, 384)[1])
    for pattern in ("caf\u00e9's invoice - due", r"\d\.\d\d\b", r"\d\d/\d\d/\d{4}"):
        assert re.search(pattern, text)


def test_negatives_are_empty_or_the_reject_character(create_generator):
    labels = create_generator(negative_share=1.0).batch(0, 100, 32, 1, 160)[1]
    assert labels.count("") > 8
    assert labels.count(REJECT_CHARACTER) > 60


def test_clean_print_is_recognized_by_the_bundled_model(create_generator):
    import grcnn

    generator = create_generator(difficulty=0.0)
    images, labels = zip(*map(generator.picture, range(60)), strict=True)
    results = grcnn.load("words")(list(images))
    matches = [(result.text or "").lower() == label.lower() for result, label in zip(results, labels, strict=True)]
    assert np.mean(matches) > 0.6


def test_wide_images_respect_a_small_longest_text(create_generator):
    labels = create_generator(longest_text=12, negative_share=0.3).batch(0, 40, 32, 1, 768)[1]
    assert 6 < max(map(len, labels)) <= 12


def test_rare_accented_letters_are_oversampled(tmp_path):
    sentences = ["the quick brown fox"] * 10_000 + [f"le ch{consonant}âteau" for consonant in "bcdfghjklm"]
    (path := tmp_path / "sentences.txt").write_text("\n".join(sentences), "utf-8")
    texts, rng = DocumentTexts([str(path)], Vocabulary({}, frozenset("abc"), 32)), Rng("accents", 0.5)
    counts = Counter("".join(token for _ in range(500) for token in texts.sample_tokens(rng, 10, 1.0)))
    assert min(counts["â"], counts["Â"]) > 10
