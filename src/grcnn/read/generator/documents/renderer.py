"""Renders a line of document text, with the rules and neighboring lines around it, to fill an image."""

import math
from enum import StrEnum, auto
from itertools import accumulate
from typing import NamedTuple

import cv2
import numpy as np

from grcnn.errors import InputError
from grcnn.models.configs.recognition import REJECT_CHARACTER, count_required_frames
from grcnn.read.generator.compositing import Compositor, TextMetrics
from grcnn.read.generator.degradations import apply_camera_effects
from grcnn.read.generator.documents import degradations
from grcnn.read.generator.documents.surroundings import add_neighbors, add_plate_marks, add_rules
from grcnn.read.generator.documents.texts import UNKNOWN_CHARACTERS, DocumentTexts
from grcnn.read.generator.documents.typesetting import FontGroups, TypeStyle, measure_token, typeset_tokens
from grcnn.read.generator.glyphs import EM, Glyph
from grcnn.read.generator.masks import Masks
from grcnn.read.generator.rng import Rng
from grcnn.read.generator.settings import GeneratorSettings
from grcnn.read.generator.textures import Textures
from grcnn.read.generator.typesetting import Line, merge_pieces
from grcnn.read.generator.vocabulary import Vocabulary
from grcnn.read.typography import fold_typography, get_typographic_variants


class Medium(StrEnum):
    LASER = auto()
    TYPEWRITER = auto()
    THERMAL = auto()
    DOT_MATRIX = auto()
    SIGN = auto()
    PLATE = auto()
    DISPLAY = auto()
    PEN = auto()


_PRINT_WEIGHTS = {Medium.LASER: 50, Medium.TYPEWRITER: 15, Medium.THERMAL: 21, Medium.DOT_MATRIX: 4, Medium.SIGN: 6}
_PRINT_WEIGHTS |= {Medium.PLATE: 3, Medium.DISPLAY: 1}
_PROSE_PROBABILITIES = {Medium.THERMAL: 0.1, Medium.DOT_MATRIX: 0.15, Medium.PEN: 0.85}
_STRETCH_RANGES = {Medium.THERMAL: (0.55, 1.15), Medium.PLATE: (0.55, 1.1), Medium.PEN: (0.8, 1.6)}
_MIN_TEXT_HEIGHT = 0.66 * EM


class Layout(NamedTuple):
    label: str
    line: Line
    context: list[Line]  # the tokens on either side, which are not in the label
    stroke_width: float


class DocumentRenderer:
    def __init__(self, settings: GeneratorSettings, alphabet: str, vocabulary: Vocabulary, textures: Textures) -> None:
        self._settings, self._textures, self._alphabet = settings, textures, frozenset(alphabet)
        self._texts = DocumentTexts(settings.sentences, vocabulary)
        characters = set(alphabet) - {REJECT_CHARACTER} | get_typographic_variants(alphabet)
        self._renderable = frozenset(characters | set(UNKNOWN_CHARACTERS if REJECT_CHARACTER in alphabet else ""))
        self._text_fonts = self._load_fonts(settings.document_fonts or settings.fonts, 0.5)
        self._fonts = {
            medium: self._load_fonts(paths, min_likeness)
            for medium, paths, min_likeness in (
                (Medium.TYPEWRITER, settings.monospaced_fonts, 0.3),
                (Medium.DISPLAY, settings.segment_fonts, -1.0),
                (Medium.PEN, settings.handwriting_fonts, -1.0),
            )
            if paths
        }

    def _load_fonts(self, paths: tuple[str, ...], min_likeness: float) -> FontGroups:
        return FontGroups(paths, set(self._renderable), min_likeness)

    def render_line(self, rng: Rng, shape: tuple[int, int, int], *, handwritten: bool) -> tuple[np.ndarray, str]:
        """float32 [channels, height, width] in 0..1, and the label."""
        _, height, width = shape
        medium = Medium.PEN if handwritten else self._sample_medium(rng, width / height)
        margins = _sample_margins(rng, medium, width / height)
        layout = self._fit_layout(rng, medium, width / height, margins)
        ink = _draw_layout(rng, layout, medium, margins, width / height)
        return self._capture_ink(rng, ink, medium, layout.stroke_width, shape), layout.label

    def render_paragraph(self, rng: Rng, shape: tuple[int, int, int]) -> np.ndarray:
        """Two or more lines, up to a page."""
        _, height, width = shape
        line_count = 2 if rng.bernoulli(0.5) else round(rng.log_uniform(2.5, 14 if width <= 2 * height else 4))
        medium = rng.choice((Medium.LASER, Medium.LASER, Medium.THERMAL, Medium.SIGN, Medium.SIGN, Medium.PEN))
        aspect, line_height = min(width / height * line_count, 24), round(EM * rng.uniform(0.85, 1.5))
        ink: np.ndarray = np.zeros((line_count * line_height + 4, round(aspect * line_height)), np.uint8)
        lines = [self._fit_layout(rng, medium, aspect * rng.uniform(0.5, 1), (0,) * 4).line for _ in range(2)]
        alignment = rng.choice((0.0, 0.5))
        for index in range(line_count):
            line = lines[index] if index < 2 else rng.choice(lines)
            scale = min((ink.shape[1] - 8) / (line.right - line.left), line_height / (line.bottom - line.top), 1.2)
            x = 4 + alignment * (ink.shape[1] - 8 - scale * (line.right - line.left)) - scale * line.left
            line.render_into(ink, x, (index + 0.5) * line_height + 2 - scale * (line.top + line.bottom) / 2, scale)
        if line_count > 4 and rng.bernoulli(0.6):
            ink = cv2.resize(ink, (2 * width, 2 * height), interpolation=cv2.INTER_AREA)
            ink = np.pad(ink, [(rng.randrange(side // 2), rng.randrange(side // 2)) for side in ink.shape])
        return self._capture_ink(rng, ink * np.float32(1 / 255), medium, 4.0, shape, line_count)

    def render_non_text(self, rng: Rng, shape: tuple[int, int, int]) -> np.ndarray:
        """Blank paper, rules, barcodes and textures."""
        _, height, width = shape
        kind, ink = rng.random(), np.zeros((48, 48 * width // height), np.uint8)
        if kind < 0.35:
            return 0.5 + rng.uniform(0.1, 0.5) * self._textures.sample_detailed(rng, *shape)
        if kind < 0.5:
            ink[rng.randrange(8) : 48 - rng.randrange(8)] = 255 * (
                degradations.sample_noise(rng, (1, ink.shape[1]), 2, 3) > 0
            )
        elif kind < 0.85:
            add_rules(rng, ink, (4, rng.randrange(20), ink.shape[1] - 4, 20 + rng.randrange(24)))
        return self._capture_ink(rng, ink * np.float32(1 / 255), rng.choice((Medium.LASER, Medium.SIGN)), 3.0, shape)

    def _sample_medium(self, rng: Rng, aspect: float) -> Medium:
        medium = rng.weighted_choice(list(_PRINT_WEIGHTS), list(accumulate(_PRINT_WEIGHTS.values())))
        if medium in (Medium.PLATE, Medium.DISPLAY):
            has_fonts = medium is Medium.PLATE or medium in self._fonts
            has_characters = self._alphabet.issuperset("0123456789AZ")
            return medium if has_fonts and has_characters and 1.9 < aspect < 5.5 else Medium.LASER
        return medium

    def _fit_layout(self, rng: Rng, medium: Medium, aspect: float, margins: tuple[float, ...]) -> Layout:
        """Typesets the run of tokens whose crop comes nearest to `aspect`."""
        is_fixed_pitch = rng.bernoulli(
            {Medium.TYPEWRITER: 1, Medium.THERMAL: 0.8, Medium.DOT_MATRIX: 0.9}.get(medium, 0)
        )
        has_monospaced_font = is_fixed_pitch and Medium.TYPEWRITER in self._fonts and rng.bernoulli(0.8)
        fonts = self._fonts.get(Medium.TYPEWRITER if has_monospaced_font else medium, self._text_fonts)
        if medium is Medium.TYPEWRITER and not has_monospaced_font:
            fonts = self._text_fonts
        style = _sample_style(rng, medium, is_fixed_pitch, has_monospaced_font)
        stretch = rng.log_uniform(*_STRETCH_RANGES.get(medium, (0.8, 1.2)))
        # A line that `longest_text` keeps short is padded to `aspect`.
        padded_width = min(aspect / stretch * (1 + margins[1] + margins[3]), 0.55 * self._settings.longest_text)
        is_single_token = aspect < 6.5 and rng.bernoulli(0.6)
        for attempt in range(60):
            texts = self._sample_tokens(rng, medium, round(2.2 * aspect / stretch) + 8)
            face = fonts.sample_face(rng, "".join(texts))
            traits = fonts.cache.get_traits(face)
            texts = [text.upper() for text in texts] if traits.capitals_only else texts
            tokens = [(text, glyphs) for text in texts if (glyphs := fonts.cache.get_glyphs(face, text))]
            if not tokens:
                continue
            space = style.pitch or max(fonts.cache.get_space_width(face), 0.22 * EM) * style.space_scale
            space += 2 * max(style.tracking - 1, 0) + style.tracking
            start, stop = 0, len(tokens)
            if medium not in (Medium.PLATE, Medium.DISPLAY):
                max_count = 1 if is_single_token and attempt < 3 else len(tokens)
                start, stop = _select_run(rng, tokens, style, space, padded_width - margins[0] - margins[2], max_count)
            if attempt > 30:  # any token will do
                start, stop = 0, 1
            label = fold_typography(" ".join(text for text, _ in tokens[start:stop]))
            if not self._alphabet.issuperset(label):
                label = "".join(character if character in self._alphabet else REJECT_CHARACTER for character in label)
            is_too_long = count_required_frames(label) > 8 * aspect or len(label) > self._settings.longest_text
            if start == stop or is_too_long or not self._alphabet.issuperset(label):
                continue
            first = max(start - 1, 0)
            lines = typeset_tokens(rng, tokens[first : stop + 1], space, style)
            line = merge_pieces([piece for line in lines[start - first : stop - first] for piece in line.pieces])
            return Layout(label, line, lines[: start - first] + lines[stop - first :], traits.stroke)
        raise InputError(f"no {medium} text of aspect ratio {aspect:.1f} fits alphabet, longest_text and the fonts")

    def _sample_tokens(self, rng: Rng, medium: Medium, length: int) -> list[str]:
        if medium in (Medium.PLATE, Medium.DISPLAY):
            return self._texts.sample_plate(rng) if medium is Medium.PLATE else self._texts.sample_display(rng)
        prose_probability = _PROSE_PROBABILITIES.get(medium, 0.45 if length < 45 else 0.8)
        tokens = self._texts.sample_tokens(rng, length, prose_probability)
        if medium is not Medium.PEN and rng.bernoulli(0.015):
            index = rng.randrange(len(tokens))
            offset = rng.randrange(len(tokens[index]) + 1)
            tokens[index] = tokens[index][:offset] + rng.choice(UNKNOWN_CHARACTERS) + tokens[index][offset + 1 :]
        return list(filter(self._renderable.issuperset, tokens))

    def _capture_ink(
        self,
        rng: Rng,
        ink: np.ndarray,
        medium: Medium,
        stroke_width: float,
        shape: tuple[int, int, int],
        line_count: int = 1,
    ) -> np.ndarray:
        """Prints an ink map, then scans or photographs it."""
        channels, height, width = shape
        if medium is Medium.PEN:
            ink = degradations.distort_handwriting(rng, ink, rng.uniform(0.4, 1.3) / line_count)
            ink = degradations.change_pen(rng, ink, stroke_width)
        elif medium is Medium.THERMAL:
            ink = degradations.print_thermal(rng, ink)
        elif medium is Medium.DOT_MATRIX or (medium is Medium.SIGN and rng.bernoulli(0.05)):
            ink = degradations.print_dot_matrix(rng, ink)
        if medium in (Medium.SIGN, Medium.PLATE) or rng.bernoulli(0.7 if medium is Medium.DISPLAY else 0.03):
            scale = min(height / len(ink), 1.3 * width / ink.shape[1])
            letters = TextMetrics(0.7 * EM * scale, stroke_width * scale)
            compositor = Compositor(rng, self._textures, letters, shape)
            image = compositor.composite_layers(Masks(degradations.resize_image(ink, height, width)[None], None))
            return apply_camera_effects(
                rng, self._textures, image, letters, compositor.contrast, compositor.is_cluttered
            )
        if rng.should_degrade(0.1 if medium is Medium.LASER else 0.35):
            ink = degradations.fade_ink(rng, ink)
        is_office_print = medium in (Medium.LASER, Medium.TYPEWRITER)
        if rng.should_degrade(0.62 if is_office_print else 0.12):
            ink = degradations.copy_page(rng, ink, stroke_width)
        is_low_resolution = rng.should_degrade(0.55 if is_office_print else 0.12)
        scale = rng.uniform(0.26 if is_office_print else 0.36, 0.48) if is_low_resolution else rng.uniform(0.5, 1)
        return degradations.scan_ink(rng, degradations.add_dirt(rng, ink), scale, height, width).repeat(channels, 0)


def _sample_style(rng: Rng, medium: Medium, is_fixed_pitch: bool, has_monospaced_font: bool) -> TypeStyle:
    if medium is Medium.PEN:
        return TypeStyle(rng.symmetric_noise(1.8), rng.log_uniform(1.1, 3.2), 0, 0, rng.uniform(0.1, 1.4), 0.1, 0.08)
    if medium is Medium.DISPLAY:
        return TypeStyle()
    if not is_fixed_pitch:
        tracking = rng.uniform(2, 9) if rng.bernoulli(0.04) else rng.symmetric_noise(1.3) + 0.2
        return TypeStyle(tracking, rng.uniform(0.7, 1.15) if rng.bernoulli(0.85) else rng.uniform(1.15, 2.6))
    is_typewriter = medium is Medium.TYPEWRITER
    return TypeStyle(
        tracking=rng.uniform_skewed_low(-1.2, 4),
        pitch=0 if has_monospaced_font else EM * rng.uniform(0.5, 0.66),
        punctuation_offset=-rng.uniform(2, 7) if not is_typewriter and rng.bernoulli(0.4) else 0,
        glyph_jitter=rng.uniform_skewed_low(0.1, 2) if is_typewriter else 0,
        zero_mark="" if is_typewriter or has_monospaced_font else rng.choice(("", "slash", "slash", "dot")),
    )


def _sample_margins(rng: Rng, medium: Medium, aspect: float) -> tuple[float, ...]:
    """Left, top, right and bottom, in text heights."""
    if medium is Medium.PLATE:
        return rng.uniform(0.1, 0.9), rng.uniform(0.1, 0.5), rng.uniform(0.1, 0.4), rng.uniform(0.1, 0.5)
    kind = rng.random()
    if kind < (0.6 if medium is Medium.PEN else 0.15):
        return tuple(rng.uniform(-0.02, 0.1) for _ in range(4))
    limits = (0.4, 0.4) * 2 if kind < 0.9 else (min(0.3 * aspect, 1.2), 0.7) * 2
    return tuple(rng.uniform(0.03, limit) for limit in limits)


def _select_run(
    rng: Rng, tokens: list[tuple[str, list[Glyph]]], style: TypeStyle, space: float, aspect: float, max_count: int
) -> tuple[int, int]:
    """The first run of tokens, from a random start, with about `aspect` as its width over its height; or (0, 0)."""
    offset = rng.randrange(len(tokens)) if aspect < 7 else 0
    for start in [*range(offset, len(tokens)), *range(offset)]:
        width, top, bottom = -space, math.inf, -math.inf
        for stop, (_, glyphs) in enumerate(tokens[start : start + max_count], start + 1):
            width += space + measure_token(glyphs, style)
            top = min(top, *(glyph.top for glyph in glyphs))
            bottom = max(bottom, *(glyph.top + len(glyph.ink) for glyph in glyphs))
            ratio = width / max(bottom - top, _MIN_TEXT_HEIGHT) / max(aspect, 0.6)
            if ratio > 1.2:
                break
            if ratio > (0.85 if aspect > 2.5 else 0.6 if aspect > 1.3 else 0.1):
                return start, stop
    return 0, 0


def _draw_layout(rng: Rng, layout: Layout, medium: Medium, margins: tuple[float, ...], aspect: float) -> np.ndarray:
    line = layout.line
    # Lone marks and x-height words keep their position relative to the baseline.
    top, bottom = line.top, line.bottom
    if bottom - top < _MIN_TEXT_HEIGHT and (bottom - top < 0.4 * EM or rng.bernoulli(0.6)):
        top, bottom = min(top, -_MIN_TEXT_HEIGHT), max(bottom, 0)
    left_margin, top_margin, right_margin, bottom_margin = (margin * (bottom - top) for margin in margins)
    height, width = bottom - top + top_margin + bottom_margin, line.right - line.left + left_margin + right_margin
    padding = max(0.4 * aspect * height - width, 0)
    x, y = left_margin + padding / 2 - line.left, top_margin - top
    sheet: np.ndarray = np.zeros((round(height), round(width + padding)), np.uint8)
    line.render_into(sheet, x, y)
    box = round(x + line.left), round(y + top), round(x + line.right), round(y + bottom)
    if medium is Medium.PLATE:
        add_plate_marks(rng, sheet, line, box)
    else:
        add_neighbors(rng, sheet, line, layout.context, (x, y))
        if rng.should_degrade(0.08 if medium in (Medium.THERMAL, Medium.PEN) else 0.25):
            add_rules(rng, sheet, (*box[:3], round(y) if rng.bernoulli(0.6) else box[3]))
    if rng.should_degrade(0.7 if medium is Medium.PLATE else 0.35):
        rise = rng.symmetric_noise(min(1.6 * min(top_margin, bottom_margin) + 1, 0.1 * width)) * 2 / width
        slant = rng.symmetric_noise(0.25 if medium in (Medium.PLATE, Medium.SIGN) else 0.06)
        matrix = np.array([[1, slant, -slant * height / 2], [rise, 1, -rise * width / 2]])
        sheet = cv2.warpAffine(sheet, matrix, sheet.shape[::-1])
    return sheet * np.float32(1 / 255)
