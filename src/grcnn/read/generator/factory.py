"""Creates the generator that the `draw` setting names: words, handwriting, strokes or cheques."""

from collections.abc import Sequence
from typing import Any, Protocol

from PIL import Image

from grcnn.datasets.samples import Samples
from grcnn.errors import format_list
from grcnn.io.images import InMemoryImage
from grcnn.io.strokes.types import Strokes
from grcnn.read.generator import GeneratorSettings, WordGenerator
from grcnn.read.generator.handwriting.cheques import ChequeGenerator
from grcnn.read.generator.handwriting.generator import HandwritingGenerator, StrokeGenerator
from grcnn.utils.logging import logger


class Generator(Protocol):
    alphabet: str
    words_left_out: int
    unreadable_fonts: list[str]

    def batch(self, seed: int, count: int, height: int, channels: int) -> tuple[Any, list[str]]:
        """Return network inputs, uint8 [H, W, C] each, and their labels."""

    def picture(self, seed: int) -> tuple[Image.Image | Strokes, str]:
        """Return one sample before preprocessing, and its label."""


_GENERATOR_TYPES: dict[str, Any] = {
    "words": WordGenerator,
    "handwriting": HandwritingGenerator,
    "strokes": StrokeGenerator,
    "cheques": ChequeGenerator,
}


def create_generator(settings: GeneratorSettings) -> Generator:
    generator = _GENERATOR_TYPES[settings.draw or "words"](settings)
    if generator.words_left_out:
        logger.info(f"Skipping {generator.words_left_out:,} words that are too long or outside the alphabet.")
    if generator.unreadable_fonts:
        logger.info(f"Skipping fonts that cannot be read: {format_list(list(map(str, generator.unreadable_fonts)), 5)}")
    return generator


def generate_samples(generator: Generator, seeds: Sequence[int]) -> Samples:
    samples = Samples()
    for index, (sample, text) in enumerate(map(generator.picture, seeds), 1):
        name = f"generated#{index}"
        samples.images.append(
            Strokes(sample.points, name) if isinstance(sample, Strokes) else InMemoryImage(sample, name)
        )
        samples.labels.append(text)
    return samples
