"""Font sampling and the glyph cache."""

import threading
from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from itertools import accumulate

from PIL import features

from grcnn.errors import InputError, UsageError, format_list
from grcnn.read.bidi import has_right_to_left
from grcnn.read.generator.font_files import Face
from grcnn.read.generator.glyphs import PROBES, FontTraits, Glyph, draw_glyph, measure_traits, open_font
from grcnn.read.generator.rng import Rng
from grcnn.read.generator.texts import is_combining_mark

PROBE_CHARACTERS = set(PROBES + PROBES.upper() + "бнδπ")
CACHE_BYTES = 256 << 20
_GLYPH_OVERHEAD = 400  # bytes of Python objects around a bitmap
_MIN_LIKENESS = 0.42  # symbol fonts score up to about 0.35
_SMALL_ALPHABET = 256
_SHAPED_BLOCKS = ((0x0590, 0x109F), (0x1100, 0x11FF), (0x1780, 0x18AF), (0x1900, 0x1C4F), (0xA800, 0xABFF))
_SYMBOLS = FontTraits(likeness=0.0, capitals_only=False, stroke=0.0)


def _needs_shaping(character: str) -> bool:
    return (
        is_combining_mark(character)
        or has_right_to_left(character)
        or any(first <= ord(character) <= last for first, last in _SHAPED_BLOCKS)
    )


def _weigh_faces(faces: Sequence[Face]) -> dict[Face, float]:
    """Each family has the same total weight. Within it, bold and upright faces weigh more, as on signs."""
    weights = {
        face: (0.3 if face.weight < 350 else 1.0 if face.weight < 550 else 1.5) * (0.25 if face.italic else 1.0)
        for face in faces
    }
    totals: dict[str, float] = defaultdict(float)
    for face, weight in weights.items():
        totals[face.family] += weight
    return {face: weight / totals[face.family] for face, weight in weights.items()}


class Fonts:
    """Faces are opened and measured lazily. The caches never affect the output."""

    def __init__(self, faces: Sequence[Face]) -> None:
        self.faces = list(faces)
        self._weights = _weigh_faces(faces)
        self._cumulative_weights = list(accumulate(self._weights.values()))
        self._by_coverage: dict[frozenset[str], list[Face]] = defaultdict(list)
        for face in faces:
            self._by_coverage[face.characters].append(face)
        self._shaped = frozenset(filter(_needs_shaping, frozenset().union(*self._by_coverage)))
        self._open = lru_cache(48)(open_font)
        self._traits: dict[Face, FontTraits] = {}
        self._glyphs: dict[Face, dict[str, Glyph]] = {}
        self._bytes = 0
        self._lock = threading.Lock()  # a FreeType face serves one thread at a time

    def can_draw(self, character: str) -> bool:
        faces = (face for covered, group in self._by_coverage.items() if character in covered for face in group)
        blank = character.isspace() or character in self._shaped
        return any(self._has_letters(face) and (blank or self._get_glyph(face, character).ink.size) for face in faces)

    def require_characters(self, characters: set[str]) -> None:
        if missing := sorted(character for character in characters if not self.can_draw(character)):
            names = format_list([f"{character!r} (U+{ord(character):04X})" for character in missing])
            raise InputError(f"no text font has {names}; add one to `fonts`, or set an `alphabet` without them")
        if (shaped := sorted(characters & self._shaped)) and not features.check("raqm"):
            raise UsageError(
                f"{shaped[0]!r} needs shaping, and Pillow's raqm layout is missing; "
                "install FriBiDi (apt-get install libfribidi0, or brew install fribidi)"
            )

    def sample_face(self, rng: Rng, text: str) -> Face | None:
        for _ in range(16):
            face = rng.weighted_choice(self.faces, self._cumulative_weights)
            if face.characters.issuperset(text) and self._has_letters(face):
                # Most signs are set in plain, bold faces, and clean print in plain ones only.
                traits = self.get_traits(face)
                plainness = min(max((traits.likeness - 0.5) / 0.25, 0.6 * rng.difficulty), 1.0)
                if rng.bernoulli(plainness * min(0.15 + (traits.stroke / 5.5) ** 2, 1.0)):
                    return face
        faces = [face for covered, group in self._by_coverage.items() if covered.issuperset(text) for face in group]
        while faces:
            face = rng.weighted_choice(faces, list(accumulate(map(self._weights.__getitem__, faces))))
            if self._has_letters(face):
                return face
            faces.remove(face)
        return None

    def get_traits(self, face: Face) -> FontTraits:
        if face not in self._traits:
            with self._lock:
                try:
                    self._traits[face] = measure_traits(self._open(face.path, face.index, False), face.characters)
                except OSError:  # corrupt outlines, or bitmaps of other sizes only
                    self._traits[face] = _SYMBOLS
        return self._traits[face]

    def get_space_width(self, face: Face) -> float:
        return self._get_glyph(face, " ").advance

    def _has_letters(self, face: Face) -> bool:
        traits = self.get_traits(face)
        return traits.cursive or traits.likeness >= _MIN_LIKENESS

    def get_glyphs(self, face: Face, text: str) -> list[Glyph] | None:
        """A glyph for each character, or one for all of a text that needs shaping. None if any is blank."""
        if not face.characters.issuperset(text):
            return None
        if not self._shaped.isdisjoint(text):
            with self._lock:
                whole = self._rasterize_text(face, text, shaped=True)
            return [whole] if whole.ink.size else None
        if face not in self._glyphs and len(face.characters) <= _SMALL_ALPHABET:
            # Opening a face again for each new character would cost more than drawing them all.
            for character in face.characters:
                self._get_glyph(face, character)
        known = self._glyphs.get(face, {})
        glyphs = [known.get(character) or self._get_glyph(face, character) for character in text]
        shown = all(glyph.ink.size or character == " " for glyph, character in zip(glyphs, text, strict=True))
        return glyphs if shown else None

    def _rasterize_text(self, face: Face, text: str, shaped: bool = False) -> Glyph:
        font = self._open(face.path, face.index, shaped)
        try:
            glyph = draw_glyph(font, text)
        except OSError:  # one corrupt outline
            return draw_glyph(font, "")
        # A font without a space would show its box for missing glyphs.
        return glyph._replace(ink=glyph.ink[:0]) if text == " " else glyph

    def _get_glyph(self, face: Face, character: str) -> Glyph:
        with self._lock:
            if glyph := self._glyphs.get(face, {}).get(character):
                return glyph
            while self._bytes > CACHE_BYTES:
                oldest = self._glyphs.pop(next(iter(self._glyphs)))
                self._bytes -= sum(glyph.ink.size + _GLYPH_OVERHEAD for glyph in oldest.values())
            glyph = self._glyphs.setdefault(face, {})[character] = self._rasterize_text(face, character)
            self._bytes += glyph.ink.size + _GLYPH_OVERHEAD
            return glyph
