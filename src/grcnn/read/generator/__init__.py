"""Labelled images of text, rendered from fonts and word lists, to train recognizers on."""

from grcnn.read.generator.generator import WordGenerator
from grcnn.read.generator.settings import GeneratorSettings

__all__ = ["GeneratorSettings", "WordGenerator"]
