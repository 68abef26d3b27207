"""Finding a text, a font and a pose whose crop has about the shape of the image."""

import math
from typing import NamedTuple

from grcnn.errors import InputError
from grcnn.gtn.symbols import normalize_nfc
from grcnn.models.configs.recognition import count_required_frames
from grcnn.read.generator.font_files import Face
from grcnn.read.generator.fonts import Fonts
from grcnn.read.generator.geometry import Crop, sample_pose
from grcnn.read.generator.glyphs import EM
from grcnn.read.generator.rng import Rng
from grcnn.read.generator.texts import TextSampler
from grcnn.read.generator.typesetting import Line, Spacing, sample_spacing, typeset_line

_CHARACTER_ASPECT = 0.52
_MIN_STRETCH = 0.62


class FittedText(NamedTuple):
    text: str
    face: Face
    spacing: Spacing
    crop: Crop


def _get_max_stretch(text: str) -> float:
    return {1: 2.2, 2: 1.7}.get(len(text), 1.4)


def typeset_text(
    rng: Rng, texts: TextSampler, fonts: Fonts, face: Face, text: str, spacing: Spacing
) -> tuple[str, Line] | None:
    """The label of `text` as `face` shows it, and its line."""
    traits = fonts.get_traits(face)
    if traits.capitals_only:
        text = normalize_nfc(text.upper())
    elif traits.cursive:  # its letters stay joined, and it is never set in all capitals
        spacing = Spacing()
        text = text.capitalize() if text.isupper() and texts.is_label(text.capitalize()) else text
    glyphs = fonts.get_glyphs(face, text) if texts.is_label(text) else None
    return (text, typeset_line(rng, glyphs, text, spacing)) if glyphs else None


def fit_text(rng: Rng, texts: TextSampler, fonts: Fonts, aspect: float, curved_share: float) -> FittedText:
    """A retry resamples only the text, so that narrow fonts and wide spacing keep their frequencies."""
    pose, spacing, kind = sample_pose(rng, curved_share), sample_spacing(rng), rng.random()
    frames = int(8 * aspect + 1e-6)
    length = aspect / (_CHARACTER_ASPECT + spacing.tracking / EM) * rng.log_uniform(0.85, 1.18)
    face: Face | None = None
    best: tuple[float, FittedText] | None = None
    for attempt in range(200):
        if best and attempt > 6:
            break
        size = round(min(length, 0.7 * frames))
        text = texts.sample_text(rng, size, kind) if attempt < 20 else texts.sample_plain_text(rng, size)
        if attempt > 100:  # no word fits, so take a part of one
            text = text[: max(frames // 2, 1)].strip()
        if face is None or not face.characters.issuperset(text):
            face = fonts.sample_face(rng, text)
        result = typeset_text(rng, texts, fonts, face, text, spacing) if face else None
        if face is None or result is None:
            face = None
            continue
        text, line = result
        if count_required_frames(text) > frames:
            length *= 0.8
            continue
        candidate = FittedText(text, face, spacing, Crop(line, pose))
        stretch = aspect * candidate.crop.height / candidate.crop.width
        misfit = max(_MIN_STRETCH / stretch, stretch / _get_max_stretch(text))
        if best is None or misfit < best[0]:
            best = misfit, candidate
        if misfit <= 1:
            break
        length = math.sqrt(length * len(text)) * stretch
    if best is None:
        raise InputError("no font has all the characters of any word; add fonts for the word lists' script")
    crop = best[1].crop
    min_width = aspect * crop.height / _get_max_stretch(best[1].text)
    if crop.width < min_width:
        crop.widen(min_width, rng.uniform(0.3, 0.7))
    return best[1]
