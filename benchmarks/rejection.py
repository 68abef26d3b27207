"""Measures a recognizer's default rejection of inputs that it should not accept.

python benchmarks/rejection.py --data WORD_CROPS [--lexicons FILE] [--pages DIRECTORY...] [--model words] [--step 1]

Without `--lexicons`, each crop's lexicon is its label and 49 other labels. Texts are compared by the paper's protocol.
"""

import argparse
import random
from collections.abc import Sequence

import numpy as np
from PIL import Image

import grcnn
from grcnn.datasets.samples import Samples
from grcnn.datasets.text_layouts import read_text_source
from grcnn.read.decoding.grammar_files import read_lexicons
from grcnn.read.metrics import normalize_text


def stack_crops(upper: Image.Image, lower: Image.Image) -> Image.Image:
    """Return both crops at one height, one above the other, on the median color of the first."""
    crops = [crop.convert("RGB").resize((max(1, 40 * crop.width // crop.height), 40)) for crop in (upper, lower)]
    background = tuple(np.median(np.asarray(crops[0]), (0, 1)).astype(int).tolist())
    image = Image.new("RGB", (max(crop.width for crop in crops), 80), background)
    for index, crop in enumerate(crops):
        image.paste(crop, (0, 40 * index))
    return image


def print_outcomes(name: str, readings: Sequence[grcnn.Reading], labels: Sequence[str | None]) -> None:
    """A label is None where no text is correct."""
    is_rejected = np.array([reading.rejected for reading in readings])
    is_correct = np.array([normalize_text(reading.text or "", "paper") for reading in readings]) == np.array(labels)
    names_ocr = np.mean(["grcnn ocr" in (reading.reason or "") for reading in readings])
    right, wrong = (is_correct & ~is_rejected).mean(), (~is_correct & ~is_rejected).mean()
    print(
        f"{name} ({len(readings)}): rejected {is_rejected.mean():.1%} (naming `grcnn ocr`: {names_ocr:.1%}), accepted "
        f"and right {right:.1%}, accepted and wrong {wrong:.1%}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", required=True)
    parser.add_argument("--lexicons")
    parser.add_argument("--pages", nargs="+", default=[])
    parser.add_argument("--model", default="words")
    parser.add_argument("--step", type=int, default=1, help="use one crop in this many")
    options = parser.parse_args()
    predictor, rng = grcnn.load(options.model), random.Random(0)
    samples = sum(read_text_source(options.data).values(), Samples())
    images = [image.decode() for image in samples.images[:: options.step]]
    labels = [normalize_text(label, "paper") for label in samples.labels[:: options.step]]
    vocabulary = sorted({normalize_text(label, "paper") for label in samples.labels} - {""})

    def sample_other_words(label: str, count: int) -> list[str]:
        return rng.sample([word for word in vocabulary if word != label], count)

    lexicons = [[label, *sample_other_words(label, 49)] for label in labels]
    if options.lexicons:
        lexicons = read_lexicons(options.lexicons)[:: options.step]
    print_outcomes("no grammar", predictor(images), labels)
    print_outcomes("own lexicon", predictor(images, lexicons=lexicons), labels)
    unrelated = [sample_other_words(label, 10) for label in labels]
    print_outcomes("ten unrelated words", predictor(images, lexicons=unrelated), labels)
    for angle in (90, 180, 270):
        print_outcomes(f"rotated {angle}", predictor([image.rotate(angle, expand=True) for image in images]), labels)
    stacked = [stack_crops(image, rng.choice(images)) for image in images]
    print_outcomes("two lines", predictor(stacked), [None] * len(stacked))
    if options.pages:
        pages = predictor(options.pages)
        print_outcomes("pages", pages, [None] * len(pages))


if __name__ == "__main__":
    main()
