"""The training stream of `scripts/pretrain_recognizer.py`: generated scene text and documents, and scanned lines."""

# ruff: noqa: RUF001

import random
import string
from bisect import bisect
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import cv2
import msgspec
import numpy as np
import torch
from spliced_lines import Splicer

from grcnn.models.configs.recognition import REJECT_CHARACTER, count_required_frames
from grcnn.read.generator import GeneratorSettings, WordGenerator
from grcnn.read.generator import fonts as font_cache
from grcnn.read.generator.documents import degradations
from grcnn.read.generator.documents.texts import DocumentTexts
from grcnn.read.generator.rng import Rng
from grcnn.read.generator.vocabulary import Vocabulary
from grcnn.read.typography import fold_typography
from grcnn.transforms.ink import convert_to_ink

ACCENTED = "àáâãäåæçèéêëìíîïñòóôõöøùúûüœ"
ALPHABET = "".join(
    sorted(string.printable[:95] + ACCENTED + ACCENTED.upper() + "ß€£¥¢₹§°±©®™«»¿¡•µ½²×☐☑" + REJECT_CHARACTER)
)
HEIGHT = 32
# The fraction of all pixel columns, in percent, that images of each width get.
WIDTH_WEIGHTS = {32: 2, 48: 6.5, 64: 9, 80: 10, 96: 10, 112: 9, 128: 7, 144: 5, 176: 7, 224: 6, 288: 6, 384: 8}
WIDTH_WEIGHTS |= {512: 9, 704: 5, 1024: 2.5}
CHUNK_COLUMNS = 6144
OFFICE_FONTS = ("liberation2", "liberation2", "croscore", "urw-base35", "texgyre", "freefont-ttf", "dejavu-core")
OFFICE_FONTS += ("crosextra-carlito", "cmu")
TYPEWRITER_FONTS = ("freefont-ttf/FreeMono.ttf", "freefont-ttf/FreeMonoBold.ttf", "cmu/cmuntt.ttf")
TYPEWRITER_FONTS += ("dejavu-core/DejaVuSansMono.ttf", "ocr-b/OCRB.otf", "../monospaced/courier-prime")


SOURCES = "scene", "print", "pen", "handwritten", "spliced", "typed", "clean"
# For each mix and maximum width, the weights of SOURCES.
MIXES = {
    "words": {144: (48, 44, 2, 1, 2, 0, 3), 288: (15, 64, 4, 4, 5, 1, 7), 1024: (0, 46, 12, 13, 13, 2, 14)},
    "handwriting": {144: (5, 15, 40, 8, 32, 0, 0), 288: (2, 12, 32, 20, 34, 0, 0), 1024: (0, 8, 30, 26, 35, 1, 0)},
}


class Chunk(NamedTuple):
    images: np.ndarray  # uint8 [N, 32, W]
    labels: np.ndarray  # int16 [N, W / 4], padded with zeros
    is_scene: np.ndarray  # bool [N]


class ScannedLines:
    """The output of `scripts/extract_lines.py`, with the generator's degradations."""

    def __init__(self, directory: Path, *, handwritten: bool) -> None:
        rows = (row.split("\t") for row in (directory / "gt.txt").read_text("utf-8").splitlines())
        lines = [
            (cv2.imread(str(directory / name), cv2.IMREAD_GRAYSCALE), fold_typography(text)) for name, text in rows
        ]
        lines = [line for line in lines if set(line[1]) <= set(ALPHABET)]
        self.lines = sorted(lines, key=lambda line: line[0].shape[1])
        self.aspects = [image.shape[1] / len(image) for image, _ in self.lines]
        self.handwritten = handwritten

    def batch(self, seed: int, count: int, height: int, _channels: int, width: int) -> tuple[np.ndarray, list[str]]:
        rng = Rng(f"scanned {seed}", 0.7)
        bounds = (0.75, 1.4) if self.handwritten else (0.9, 1.9)
        start, stop = (bisect(self.aspects, bound * width / height) for bound in bounds)
        lines = [self.lines[start + rng.randrange(stop - start)] for _ in range(count * (stop > start))]
        lines = [line for line in lines if count_required_frames(line[1]) <= 0.85 * width / 4]
        images = np.array(
            [scan_line(rng, convert_to_ink(image), (height, width), self.handwritten) for image, _ in lines]
        )
        return (255 * images.reshape(-1, height, width, 1)).astype(np.uint8), [text for _, text in lines]


class SplicedLines:
    def __init__(self, corpus: Path) -> None:
        self.splicer = Splicer(corpus / "handwritten")
        self.texts = DocumentTexts([str(corpus / "sentences.txt")], Vocabulary({}, frozenset(ALPHABET), 32))

    def batch(self, seed: int, count: int, height: int, _channels: int, width: int) -> tuple[np.ndarray, list[str]]:
        rng, images, texts = Rng(f"spliced {seed}", 0.7), [], []
        for _ in range(count):
            words = [fold_typography(token) for token in self.texts.sample_tokens(rng, width // 6, 0.98)]
            ink, text = self.splicer.splice_words(rng, words, width / height)
            is_in_proportion = len(ink) > 8 and 0.6 < ink.shape[1] / len(ink) / (width / height) < 1.6
            if is_in_proportion and set(text) <= set(ALPHABET) and 0 < count_required_frames(text) <= 0.85 * width / 4:
                images.append(scan_line(rng, ink, (height, width), handwritten=True))
                texts.append(text)
        return (255 * np.reshape(images, (-1, height, width, 1))).astype(np.uint8), texts


def scan_line(rng: Rng, ink: np.ndarray, size: tuple[int, int], handwritten: bool) -> np.ndarray:
    ink = ink ** rng.log_uniform(0.7, 1.6)
    if rng.bernoulli(0.25):
        ink = cv2.dilate(ink, np.ones((2, 2), np.uint8))
    top, bottom, left, right = (round(rng.uniform_skewed_low(0, 9 if handwritten else 13)) for _ in range(4))
    ink = cv2.copyMakeBorder(ink, top, bottom, left, right, cv2.BORDER_CONSTANT)
    if handwritten and rng.bernoulli(0.85):
        ink = degradations.distort_handwriting(rng, ink, rng.uniform(0.2, 0.9))
    scale = rng.uniform(0.55 if handwritten else 0.33, 1)
    return degradations.scan_ink(rng, degradations.add_dirt(rng, ink), scale, *size).clip(0, 1)


class TrainingStream(torch.utils.data.IterableDataset):
    """Yields chunks without end."""

    def __init__(self, corpus: Path, mix: str = "words") -> None:
        self.mix = MIXES[mix]
        font_cache.CACHE_BYTES = 1 << 30  # these fonts and this alphabet would thrash the default cache
        fonts = corpus / "fonts"
        all_fonts = str(fonts / "debian"), str(fonts / "fontsource")
        common = {
            "word_lists": (str(fonts / "words.txt"), str(corpus / "frequent-words.txt")),
            "backgrounds": (str(corpus / "backgrounds"),),
        }
        office_fonts = tuple(str(fonts / "debian" / name) for name in OFFICE_FONTS)
        typewriter_fonts = tuple(str(fonts / "debian" / name) for name in TYPEWRITER_FONTS)
        documents = common | {
            "fonts": office_fonts,
            "alphabet": ALPHABET,
            "longest_text": 200,
            "document_share": 1.0,
            "negative_share": 0.035,
            "sentences": (str(corpus / "sentences.txt"),),
        }
        scene = {"phrase_share": 0.05, "random_share": 0.1, "curved_share": 0.03, "negative_share": 0.05}
        settings = {
            "scene": GeneratorSettings(fonts=all_fonts, document_fonts=office_fonts, **scene, **common),
            "print": GeneratorSettings(
                document_fonts=office_fonts + all_fonts * 2,
                monospaced_fonts=typewriter_fonts + (str(fonts / "monospaced"),) * 9,
                segment_fonts=(str(fonts / "segment"),),
                **documents,
            ),
            "pen": GeneratorSettings(handwritten_share=1, handwriting_fonts=(str(fonts / "handwriting"),), **documents),
        }
        settings["clean"] = msgspec.structs.replace(settings["print"], difficulty=0.1, negative_share=0.01)
        self.sources = {name: WordGenerator(value) for name, value in settings.items()}
        self.sources["handwritten"] = ScannedLines(corpus / "handwritten", handwritten=True)
        self.sources["spliced"] = SplicedLines(corpus)
        self.sources["typed"] = ScannedLines(corpus / "typed", handwritten=False)

    def __iter__(self) -> Iterator[Chunk]:
        cv2.setNumThreads(0)
        widths = random.sample(list(WIDTH_WEIGHTS), len(WIDTH_WEIGHTS))  # so that every pool starts to fill
        while True:
            width = widths.pop() if widths else sample_key(WIDTH_WEIGHTS)
            yield self.render_batch(CHUNK_COLUMNS // width, width)

    def render_batch(self, count: int, width: int) -> Chunk:
        images, texts, is_scene = [], [], []
        weights = next(weights for max_width, weights in self.mix.items() if width <= max_width)
        for name, source_count in Counter(random.choices(SOURCES, weights, k=count)).items():
            pixels, source_texts = self.sources[name].batch(random.getrandbits(62), source_count, HEIGHT, 1, width)
            images.append(pixels[..., 0])
            texts += source_texts
            is_scene += [name == "scene"] * len(source_texts)
        labels = np.zeros((len(texts), width // 4), np.int16)
        for row, text in zip(labels, texts, strict=True):
            row[: len(text)] = [1 + ALPHABET.index(character) for character in text]
        return Chunk(np.concatenate(images), labels, np.array(is_scene, bool))


def sample_key[Key](weights: dict[Key, float]) -> Key:
    return random.choices(list(weights), list(weights.values()))[0]
