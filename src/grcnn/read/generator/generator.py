"""The word generator: labelled crops of scene text and document print."""

import unicodedata
from itertools import accumulate
from typing import Any

import numpy as np
from PIL import Image

from grcnn.errors import InputError, UsageError
from grcnn.gtn.symbols import normalize_nfc
from grcnn.models.configs.recognition import REJECT_CHARACTER
from grcnn.read.generator import kernels
from grcnn.read.generator.compositing import Compositor, TextMetrics
from grcnn.read.generator.degradations import apply_camera_effects
from grcnn.read.generator.font_files import find_faces
from grcnn.read.generator.fonts import PROBE_CHARACTERS, Fonts
from grcnn.read.generator.glyphs import EM
from grcnn.read.generator.masks import render_masks
from grcnn.read.generator.rng import Rng
from grcnn.read.generator.settings import GeneratorSettings
from grcnn.read.generator.text_fitting import FittedText, fit_text, typeset_text
from grcnn.read.generator.texts import TextSampler
from grcnn.read.generator.textures import Textures
from grcnn.read.generator.typesetting import Line
from grcnn.read.generator.vocabulary import Vocabulary, get_companion_characters, read_word_lists

# Batch widths at a height of 32, and their frequencies per thousand batches.
_WIDTHS = {32: 70, 48: 130, 64: 155, 80: 155, 96: 135, 112: 110, 128: 80, 144: 55, 160: 40}
_WIDTHS |= {176: 22, 192: 16, 224: 12, 256: 10, 288: 5, 320: 5}
_LINE_WIDTHS = {384: 30, 512: 20, 704: 10, 1024: 5}  # with `document_share`
_MAX_STACKED_ASPECT = 12
_ROTATABLE = frozenset("01689HINOSXZMWlosxznudpbq-=+*/|%#:.,'()[] ")  # upside down, these are still characters


class WordGenerator:
    """Each result is a function of the settings and the call's arguments alone.

    `words_left_out` counts the words outside the alphabet or longer than `longest_text`, and
    `unreadable_fonts` lists the corrupt files in the font directories.
    """

    def __init__(self, settings: GeneratorSettings) -> None:
        settings.validate()
        self.settings = settings
        word_weights = read_word_lists(settings)
        required = set(normalize_nfc(settings.alphabet) or "".join(word_weights)) - {REJECT_CHARACTER}
        if not any(character.isprintable() for character in required - {" "}):
            raise UsageError(f"`alphabet` has no visible character, got {settings.alphabet!r}")
        optional = set() if settings.alphabet else get_companion_characters(required) - required
        faces, self.unreadable_fonts = find_faces(settings.fonts, required | optional | PROBE_CHARACTERS)
        self._fonts = Fonts(faces)
        self._fonts.require_characters(required)
        self.alphabet = "".join(sorted(required | set(filter(self._fonts.can_draw, optional))))

        vocabulary = Vocabulary(word_weights, frozenset(self.alphabet), settings.longest_text)
        self.words_left_out = vocabulary.skipped_count
        if settings.word_lists and not vocabulary.lengths:
            raise InputError(
                f"{', '.join(settings.word_lists)}: every word is outside the alphabet or longer than "
                f"{settings.longest_text} characters; change `alphabet` or `longest_text`"
            )
        self._texts = TextSampler(settings, self.alphabet, vocabulary)
        self._textures = Textures(settings.backgrounds)
        if settings.negative_share:
            self.alphabet += REJECT_CHARACTER
        if settings.document_share or settings.negative_share:
            from grcnn.read.generator.documents.renderer import DocumentRenderer

            self._documents = DocumentRenderer(settings, self.alphabet, vocabulary, self._textures)
        frequencies = _WIDTHS | (_LINE_WIDTHS if settings.document_share else {})
        min_width = min(10 * self._texts.shortest, max(_WIDTHS))
        widths = [width for width in frequencies if width >= min_width]
        widths = [width for width in widths if width <= 22 * self._texts.longest] or widths[:1]
        self._widths = widths, list(accumulate(frequencies[width] for width in widths))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.settings,)

    def batch(self, seed: int, count: int, height: int, channels: int, width: int = 0) -> tuple[np.ndarray, list[str]]:
        """uint8 [count, height, width, channels] and the labels. By default the seed selects a multiple of 16 as width.

        Each label fits CTC with eight frames for each `height` pixels of width.
        """
        if channels not in (1, 3) or height < 8 or count < 0:
            raise UsageError(
                f"`height` must be 8 or more, `channels` 1 or 3, `count` 0 or more; got {height}, {channels}, {count}"
            )
        rng = Rng(f"batch {seed}", self.settings.difficulty)
        width = width or 16 * max(round(rng.weighted_choice(*self._widths) * height / 512), 1)
        images, labels = np.empty((count, height, width, channels), np.uint8), []
        for image in images:
            is_negative = self.settings.negative_share and rng.bernoulli(self.settings.negative_share)
            labels.append(self._render_negative(rng, image) if is_negative else self._render_text(rng, image))
        return images, labels

    def picture(self, seed: int) -> tuple[Image.Image, str]:
        """One RGB crop of text, 32 to 64 pixels high and about as wide as its text is, and its label."""
        rng = Rng(f"picture {seed}", self.settings.difficulty)
        aspect = rng.weighted_choice(*self._widths) / 32
        if self._is_document(rng):
            height = round(rng.log_uniform(32, 64))
            pixels = np.empty((height, round(height * aspect), 3), np.uint8)
            label = self._render_document(rng, pixels)
            return Image.fromarray(pixels), label
        fitted = fit_text(rng, self._texts, self._fonts, aspect, self.settings.curved_share)
        height = round(rng.log_uniform(32, 64))
        aspect = max(fitted.crop.width / fitted.crop.height * rng.log_uniform(0.85, 1.1), len(fitted.text) / 4)
        pixels = np.empty((height, round(height * aspect), 3), np.uint8)
        self._render_scene(rng, fitted, pixels)
        return Image.fromarray(pixels), fitted.text

    def _is_document(self, rng: Rng) -> bool:
        return bool(self.settings.document_share) and rng.bernoulli(self.settings.document_share)

    def _render_text(self, rng: Rng, out: np.ndarray) -> str:
        """Fills uint8 [height, width, channels], and returns the label."""
        if self._is_document(rng):
            return self._render_document(rng, out)
        fitted = fit_text(rng, self._texts, self._fonts, out.shape[1] / len(out), self.settings.curved_share)
        self._render_scene(rng, fitted, out)
        return fitted.text

    def _render_document(self, rng: Rng, out: np.ndarray) -> str:
        height, width, channels = out.shape
        handwritten = rng.bernoulli(self.settings.handwritten_share)
        image, label = self._documents.render_line(rng, (channels, height, width), handwritten=handwritten)
        kernels.write_bytes(image, out)
        return label

    def _render_negative(self, rng: Rng, out: np.ndarray) -> str:
        """The label is empty for a crop without text, and U+FFFD for several lines or rotated text."""
        height, width, channels = out.shape
        kind = rng.random()
        if kind < 0.2:
            kernels.write_bytes(self._documents.render_non_text(rng, (channels, height, width)), out)
            return ""
        if kind < 0.33:
            return self._render_stacked_lines(rng, out)
        if kind < 0.52:
            kernels.write_bytes(self._documents.render_paragraph(rng, (channels, height, width)), out)
            return REJECT_CHARACTER
        is_sideways = width < 1.25 * height and kind < 0.85
        upright_width = round(height * rng.log_uniform(1.5, 8)) if is_sideways else width
        upright = np.empty((height, upright_width, channels), np.uint8)
        label = self._render_text(rng, upright)
        if len(label) < 2 or _ROTATABLE.issuperset(label):
            return self._render_text(rng, out)
        _resize_into(np.rot90(upright, rng.random_sign() if is_sideways else 2), out)
        return REJECT_CHARACTER

    def _render_stacked_lines(self, rng: Rng, out: np.ndarray) -> str:
        """Two lines with their own fonts, sizes and backgrounds, as on a signpost."""
        height, width, channels = out.shape
        for half in np.split(out, [round(height * rng.uniform(0.35, 0.65))]):
            line = np.empty(
                (height, min(round(height * width / len(half)), _MAX_STACKED_ASPECT * height), channels), np.uint8
            )
            self._render_text(rng, line)
            _resize_into(line, half)
        return REJECT_CHARACTER

    def _render_scene(self, rng: Rng, fitted: FittedText, out: np.ndarray) -> None:
        height, width, channels = out.shape
        text, face, spacing, crop = fitted

        def typeset_neighbor(length: int) -> Line | None:
            neighbor = self._texts.sample_plain_text(rng, length)
            result = typeset_text(rng, self._texts, self._fonts, face, neighbor, spacing)
            return result[1] if result else None

        scale_x, scale_y = width / crop.width, height / crop.height
        letter_width = (crop.line.right - crop.line.left) / len(text) - max(spacing.tracking, 0)
        size = min(scale_y * min(crop.line_height, 0.8 * EM), 1.5 * scale_x * max(letter_width, 0.3 * EM))
        if not text.isascii() and "W" in map(unicodedata.east_asian_width, text):
            size /= 2  # such a character has the detail of several letters
        metrics = TextMetrics(size, self._fonts.get_traits(face).stroke * min(scale_x, scale_y))
        compositor = Compositor(rng, self._textures, metrics, (channels, height, width))
        image = compositor.composite_layers(render_masks(rng, crop, spacing.tracking, typeset_neighbor, height, width))
        image = apply_camera_effects(rng, self._textures, image, metrics, compositor.contrast, compositor.is_cluttered)
        kernels.write_bytes(image, out)


def _resize_into(image: np.ndarray, out: np.ndarray) -> None:
    for channel in range(out.shape[2]):
        out[..., channel] = Image.fromarray(image[..., channel]).resize(out.shape[1::-1], Image.Resampling.BILINEAR)
