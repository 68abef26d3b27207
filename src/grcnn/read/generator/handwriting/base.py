"""The base class of the handwriting generators: the alphabet, the glyph sources, and labelled line layouts."""

import re
import string
from itertools import accumulate
from typing import Any, ClassVar

import numpy as np

from grcnn.errors import InputError, format_list
from grcnn.gtn.symbols import normalize_nfc
from grcnn.models.configs.recognition import REJECT_CHARACTER
from grcnn.read.bidi import reorder_text
from grcnn.read.generator.font_files import find_faces
from grcnn.read.generator.fonts import PROBE_CHARACTERS, Fonts
from grcnn.read.generator.handwriting.glyph_sources import DatasetGlyphs, load_spline_glyphs
from grcnn.read.generator.handwriting.line_renderer import GlyphSource, LineLayout, layout_handwriting, sample_scribble
from grcnn.read.generator.handwriting.print_styles import layout_print, layout_seven_segment
from grcnn.read.generator.handwriting.texts import (
    AMOUNT_ALPHABET,
    MARKS,
    NOVEL_SYMBOL,
    RAISED_CENTS,
    TextSampler,
    sample_digits,
)
from grcnn.read.generator.rng import Rng
from grcnn.read.generator.settings import GeneratorSettings
from grcnn.read.generator.vocabulary import Vocabulary, read_word_lists

# The percentage of batches with texts of each length.
_LENGTH_WEIGHTS = {1: 6, 2: 6, 3: 13, 4: 19, 5: 21, 6: 16, 7: 9, 8: 6, 9: 2, 11: 2}
_WORD_LENGTH_WEIGHTS = {1: 8, 2: 6, 3: 10, 4: 14, 5: 15, 6: 14, 7: 12, 8: 9, 9: 6, 10: 4, 12: 2}
# Negatives use no character that can look like a digit, such as O, l or |.
_UNAMBIGUOUS_LETTERS = "acdefhkmnprtuvwxyACEFHKLMNPRUVWXY"
_UNKNOWN_SYMBOLS = "%%%&@~<>?[]{}\\^¢§©®±\u00d7÷½¼¾¤«»¬°₩₽₱₪₦₫฿₺≈≠√∞→▲●■πΣΩλЖДЯßþðæøçñ!‡№∑∫∂≥µ"
_POINT_GAPS = (" ", " ", " ", "  ")  # what an erased decimal point leaves
_NOTES = ("VOID", "N/A", "NIL", "None", "PAID", "No.", "CR", "DR", "Total", "Date", "Qty", "Cash", "TAX", "FREE")


class LineGenerator:
    length_weights: ClassVar[dict[int, int]] = _LENGTH_WEIGHTS
    default_alphabet: ClassVar[frozenset[str]] = AMOUNT_ALPHABET  # without word lists, or letters in `hands`

    def __init__(self, settings: GeneratorSettings, *, uses_fonts: bool) -> None:
        settings.validate()
        self.settings, self.glyph_datasets = settings, [DatasetGlyphs(source) for source in settings.hands]
        word_weights = read_word_lists(settings) if settings.word_lists else {}
        in_datasets = frozenset().union(*(dataset.characters for dataset in self.glyph_datasets))
        self._writable = in_datasets | load_spline_glyphs().characters
        in_words = self._writable.intersection("".join(word_weights).lower() + "".join(word_weights))
        is_numeric = not in_words and in_datasets <= AMOUNT_ALPHABET and not any(map(str.isalpha, in_datasets))
        inferred = in_datasets | (self.default_alphabet if is_numeric else in_words - set(MARKS))
        self._characters = frozenset(normalize_nfc(settings.alphabet)) - {REJECT_CHARACTER, " "} or inferred
        if missing := sorted(self._characters - self._writable):
            raise InputError(f"no glyphs for {format_list(list(map(repr, missing)))}; add samples of them to hands")
        self.alphabet = "".join(sorted(self._characters)) + REJECT_CHARACTER * (settings.rubbish_share > 0)
        vocabulary = Vocabulary(word_weights, self._characters, settings.longest_text)
        if word_weights and not vocabulary.lengths:
            raise InputError(f"{', '.join(settings.word_lists)}: no word can be written; add its letters to hands")
        self.words_left_out, self.unreadable_fonts, self.fonts = vocabulary.skipped_count, list[str](), None
        if uses_fonts:
            required = {*self._characters, *string.printable, *MARKS, *_UNKNOWN_SYMBOLS, *PROBE_CHARACTERS}
            faces, self.unreadable_fonts = find_faces(settings.fonts, required)
            self.fonts = Fonts(faces)
        self._texts = TextSampler(settings, "".join(sorted(self._characters)), vocabulary)
        weights = _WORD_LENGTH_WEIGHTS if word_weights else self.length_weights
        self._lengths = [min(length, settings.longest_text) for length in weights], list(accumulate(weights.values()))
        self._has_display_digits = (
            self._texts.is_numeric and self._characters >= set(".-") and settings.longest_text > 1
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.settings,)

    def sample_lines(self, rng: Rng, count: int, *, with_negatives: bool) -> list[tuple[LineLayout, str]]:
        """Return `count` layouts of similar width, with their labels."""
        length = rng.weighted_choice(*self._lengths)
        width_scale = rng.log_uniform(1 - 0.12 * rng.difficulty, 1 + 0.55 * rng.difficulty)
        lines = []
        for _ in range(count):
            printed = self.fonts is not None and rng.bernoulli(self.settings.printed_share)
            text = self._texts.sample_text(rng, length, printed)
            if printed and self._has_display_digits and rng.should_degrade(0.07):
                lines.append(_sample_display_line(rng, min(length, 8)))
            elif with_negatives and printed and (cents := self._match_erasable_point(rng, text)):
                layout = self.layout_text(rng, cents[1] + rng.choice(_POINT_GAPS) + cents[2], printed)
                lines.append((layout, self._make_label(cents[1] + REJECT_CHARACTER + cents[2])))
            elif with_negatives and rng.bernoulli(self.settings.rubbish_share):
                lines.append(self._sample_negative(rng, text, width_scale))
            else:
                lines.append((self.layout_text(rng, text, printed, width_scale), self._make_label(text)))
        return lines

    def layout_text(
        self, rng: Rng, text: str, printed: bool = False, width_scale: float = 1.0, *, styled: bool = True
    ) -> LineLayout:
        """Print `text` if `printed` and a font has it; else write it by hand."""
        if printed and self.fonts and (layout := layout_print(rng, text, self.fonts, styled=styled)):
            return layout
        sources: list[GlyphSource] = sorted(self.glyph_datasets, key=lambda _: rng.random())
        if self.settings.sketched_share or not sources:
            sources.insert(0 if rng.bernoulli(self.settings.sketched_share) else len(sources), load_spline_glyphs())
        return layout_handwriting(rng, reorder_text(text, self._writable), sources, width_scale)

    def _make_label(self, text: str) -> str:
        """Each run of characters outside the alphabet becomes one `REJECT_CHARACTER`."""
        visible = text.replace(" ", "").replace(RAISED_CENTS, ".")
        label = "".join(character if character in self._characters else REJECT_CHARACTER for character in visible)
        return re.sub(f"{REJECT_CHARACTER}+", REJECT_CHARACTER, label)

    def _match_erasable_point(self, rng: Rng, text: str) -> re.Match[str] | None:
        """Select amounts whose decimal point has faded entirely. Groups 1 and 2 are the text before and after it."""
        is_selected = self._texts.is_numeric and rng.bernoulli(self.settings.rubbish_share)
        return re.fullmatch(r"(.*\d)[.,](\d\d)", text) if is_selected else None

    def _sample_negative(self, rng: Rng, text: str, width_scale: float) -> tuple[LineLayout, str]:
        """Return a blank field, a scribble, struck-out text, or a number with marks that are no part of one."""
        kind, printed = (
            rng.randrange(24 if self._texts.is_numeric else 5),
            self.fonts is not None and rng.bernoulli(0.75),
        )
        if kind < 2:
            return LineLayout(np.zeros((0, 3))), ""
        if kind >= 5:
            return self._sample_unknown_marks(rng, text, printed, width_scale)
        layout = self.layout_text(rng, text, printed and kind == 2, width_scale)
        width = max(layout.compute_bounds()[2], 1.0)
        if kind == 2 and len(text) > 2:
            start, end = rng.uniform(-0.65, -0.35), rng.uniform(-0.65, -0.35)
            points = np.array([(-0.2, start, 0), (width / 2, (start + end) / 2, 1), (width + 0.2, end, 1)])
        else:
            points = sample_scribble(rng, width)
        layout = LineLayout(points) if kind == 4 else layout._replace(points=np.vstack([layout.points, points]))
        return layout, REJECT_CHARACTER

    def _sample_unknown_marks(self, rng: Rng, number: str, printed: bool, width_scale: float) -> tuple[LineLayout, str]:
        variant, number = rng.random(), number.replace(RAISED_CENTS, "")
        if variant > 0.86:
            word = "".join(rng.choice(_UNAMBIGUOUS_LETTERS) for _ in range(max(len(number), 2)))
            text = rng.choice((word.lower(), word.upper(), rng.choice(_NOTES)))
        elif variant < 0.08:  # a time of day, whose colon is no decimal point
            text = ":".join(
                (str(rng.randrange(24)), *(f"{rng.randrange(60):02}" for _ in range(1 + (len(number) > 5))))
            )
        else:
            letters = "".join(rng.choice(_UNAMBIGUOUS_LETTERS) for _ in range(1 + rng.randrange(2)))
            word = rng.choice(string.ascii_letters) + rng.choice(_UNAMBIGUOUS_LETTERS)
            mark = rng.choice((NOVEL_SYMBOL, NOVEL_SYMBOL, *(rng.choice(_UNKNOWN_SYMBOLS),) * 2, letters, word))
            number, space = number[: max(1, len(number) - len(mark))], " " * rng.bernoulli(0.25)
            index = rng.choice((0, 0, 0, len(number), len(number), rng.randrange(len(number))))
            text = space.join((number[:index], mark, number[index:])).strip()
        return self.layout_text(rng, text, printed, width_scale), self._make_label(text)


def _sample_display_line(rng: Rng, length: int) -> tuple[LineLayout, str]:
    digits, decimals = sample_digits(rng, length), min(rng.choice((0, 1, 2, 2, 3)), length - 1)
    text = "-" * rng.bernoulli(0.08) + (f"{digits[:-decimals]}.{digits[-decimals:]}" if decimals else digits)
    return layout_seven_segment(rng, text), text
