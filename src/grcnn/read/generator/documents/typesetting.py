"""Font selection and glyph layout for document lines. Lengths are pixels at `EM`, with y downward from the baseline."""

from collections import Counter
from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

import cv2
import numpy as np

from grcnn.read.generator.font_files import Face, find_faces
from grcnn.read.generator.fonts import PROBE_CHARACTERS, Fonts
from grcnn.read.generator.glyphs import EM, Glyph
from grcnn.read.generator.rng import Rng
from grcnn.read.generator.typesetting import Line, PositionedGlyph, merge_pieces


class FontGroups:
    """Each of `paths` is equally likely, then each family in it; regular upright faces are the most likely."""

    def __init__(self, paths: Sequence[str], characters: set[str], min_likeness: float) -> None:
        sources: list[tuple[str, ...]] = [(path,) for path in paths]
        path_counts = Counter(sources or [()])
        groups = [(find_faces(path, characters | PROBE_CHARACTERS)[0], count) for path, count in path_counts.items()]
        self.cache, self._min_likeness = Fonts([face for faces, _ in groups for face in faces]), min_likeness
        weights = (count * weight for faces, count in groups for weight in _weigh_faces(faces))
        self._cumulative_weights = list(accumulate(weights))

    def sample_face(self, rng: Rng, characters: str) -> Face:
        """Prefers a face that has all of `characters`."""
        for attempt in range(40):
            face = rng.weighted_choice(self.cache.faces, self._cumulative_weights)
            is_covered = attempt > 8 or face.characters.issuperset(characters)
            if is_covered and self.cache.get_traits(face).likeness >= self._min_likeness:
                break
        return face


def _weigh_faces(faces: list[Face]) -> list[float]:
    weights = [(1.0 if 350 <= face.weight < 550 else 0.45) * (0.14 if face.italic else 1.0) for face in faces]
    totals: Counter[str] = Counter()
    for face, weight in zip(faces, weights, strict=True):
        totals[face.family] += weight  # type: ignore[assignment]
    return [weight / totals[face.family] / len(totals) for face, weight in zip(faces, weights, strict=True)]


class TypeStyle(NamedTuple):
    tracking: float = 0.0
    space_scale: float = 1.0
    pitch: float = 0.0  # forces every character into a cell of this width
    punctuation_offset: float = 0.0  # of periods and commas within a fixed cell
    glyph_jitter: float = 0.0
    size_jitter: float = 0.0
    word_jitter: float = 0.0
    zero_mark: str = ""  # "slash" or "dot"


def measure_token(glyphs: list[Glyph], style: TypeStyle) -> float:
    return sum((style.pitch or glyph.advance) + style.tracking for glyph in glyphs)


def typeset_tokens(rng: Rng, tokens: list[tuple[str, list[Glyph]]], space: float, style: TypeStyle) -> list[Line]:
    """One `Line` for each token, in a common coordinate frame."""
    lines, pen = [], 0.0
    for text, glyphs in tokens:
        pieces = []
        word_scale = 1 + rng.symmetric_noise(style.word_jitter)
        baseline = rng.symmetric_noise(0.6 * EM * style.word_jitter)
        for character, (ink, left, top, advance, _) in zip(text, glyphs, strict=False):
            x, y, scale = pen + left, baseline, word_scale
            if style.pitch:
                if ink.shape[1] > 0.86 * style.pitch:
                    ink = cv2.resize(ink, (round(0.86 * style.pitch), len(ink)), interpolation=cv2.INTER_LINEAR)
                x, advance = pen + (style.pitch - ink.shape[1]) / 2, style.pitch
            if character in ".,":
                x += style.punctuation_offset
            elif character == "0" and style.zero_mark:
                ink = _mark_zero(ink, style.zero_mark)
            if style.glyph_jitter:
                x, y = x + rng.symmetric_noise(style.glyph_jitter), y + rng.symmetric_noise(style.glyph_jitter)
                scale *= 1 + rng.symmetric_noise(style.size_jitter)
            y += top * scale
            pieces.append(PositionedGlyph(ink, scale, x, y, x + ink.shape[1] * scale, y + len(ink) * scale))
            pen += advance * scale + style.tracking
        lines.append(merge_pieces(pieces))
        pen += (
            space
            * (1 + 4 * rng.symmetric_noise(style.word_jitter))
            * (2 + rng.randrange(3) if rng.bernoulli(0.04) else 1)
        )
    return lines


def _mark_zero(ink: np.ndarray, mark: str) -> np.ndarray:
    height, width = ink.shape
    dx, dy = (0.36 * width, 0.28 * height) if mark == "slash" else (0, 0.04 * height)
    ends = [(round(width / 2 + sign * dx), round(height / 2 - sign * dy)) for sign in (1, -1)]
    return cv2.line(ink.copy(), ends[0], ends[1], (255,), 2 if mark == "slash" else 4)
