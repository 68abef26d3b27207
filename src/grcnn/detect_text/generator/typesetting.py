"""Rendering one line of text as a coverage mask."""

import math
import re
import string
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from grcnn.detect_text.generator.sampling import Sampler
from grcnn.errors import InputError
from grcnn.read.generator.font_files import Face, find_faces
from grcnn.read.generator.fonts import PROBE_CHARACTERS, Fonts
from grcnn.read.generator.glyphs import EM
from grcnn.read.generator.rng import Rng

# A line's quadrilateral spans the baseline to the cap height, plus this fraction of the cap height on both sides.
# Unlike a box around the ink, that does not depend on whether a distant letter has a descender.
VERTICAL_MARGIN = 0.22
_END_MARGIN = 0.08  # of the line height
_MIN_ASPECT_RATIO = 0.7
_REQUIRED_CHARACTERS = string.ascii_letters + string.digits
_FONT_GROUPS = {
    "office": r"liberation s|nimbus (sans|roman)|arimo|tinos|termes|heros|dejavu s|carlito|caladea|free(sans|serif)"
    r"|cmu s|schola|pagella|bonum|c059|p052|arial|helvetica|times|open sans|roboto|stix|gelasio|archivo narrow",
    "monospace": r"mono|courier|cousine|cursor|typewriter|special elite|vt323|ocr|dotgothic|doto|consol",
    "handwriting": r"script|hand|caveat|architects|indie|kalam|gloria|covered by|rock salt|schoolbell|shadows into"
    r"|dkg|neucha|sacramento|allura|alex brush|satisfy|marker|parisienne|sriracha|domestic|yellowtail|damion",
    "any": "",
}


@dataclass(frozen=True, slots=True)
class TextStyle:
    group: str
    face: Face
    height: float  # of the line's quadrilateral, in pixels
    stretch: float = 1.0  # horizontal
    tracking: float = 0.0  # between characters, in line heights
    word_spacing: float = 0.0  # added to each space, in line heights
    stroke_change: int = 0  # dilation (positive) or erosion (negative), in pixels of the glyph bitmaps
    dot_rows: int = 0  # the line height in printer dots; 0 for smooth outlines
    jitter: float = 0.0  # of each character's position and density, as on a typewriter


class RenderedLine(NamedTuple):
    mask: np.ndarray  # uint8 [height, width]
    box: tuple[float, float, float, float]  # left, top, right, bottom of the line within `mask`

    @property
    def width(self) -> float:
        return self.box[2] - self.box[0]

    @property
    def corners(self) -> np.ndarray:
        return get_box_corners(*self.box)


def get_box_corners(left: float, top: float, right: float, bottom: float) -> np.ndarray:
    return np.array([[left, top], [right, top], [right, bottom], [left, bottom]], np.float32)


class Typesetter:
    """Samples fonts by group and renders lines. A group without any font falls back to all fonts."""

    def __init__(self, font_paths: Sequence[str]) -> None:
        faces, _ = find_faces(font_paths, set(string.printable.strip() + " €£éèüöäñç•") | PROBE_CHARACTERS)
        faces = [face for face in faces if face.characters.issuperset(_REQUIRED_CHARACTERS)]
        if not faces:
            raise InputError(f"fonts={list(font_paths)} has no font with Latin letters and digits")
        self._groups = {
            group: Fonts([face for face in faces if re.search(pattern, _describe_face(face))] or faces)
            for group, pattern in _FONT_GROUPS.items()
        }

    def sample_style(self, rng: Sampler, group: str, height: float) -> TextStyle:
        # The word generator prefers bold faces, as signs do. Body text takes the lighter of two.
        font_rng = Rng(str(rng.random()), 1.0)
        faces = [
            self._groups[group].sample_face(font_rng, _REQUIRED_CHARACTERS) for _ in range(1 if group == "any" else 2)
        ]
        face = min(filter(None, faces), key=lambda face: (face.weight, face.italic), default=None)
        if face is None:
            raise InputError("fonts has only symbol fonts; add a text font")
        return TextStyle(
            group,
            face,
            height,
            stretch=rng.log_uniform(0.7, 1.25) if rng.bernoulli(0.3) else 1.0,
            tracking=rng.uniform(-0.03, 0.1) if rng.bernoulli(0.25) else 0.0,
            word_spacing=rng.uniform(0, 0.3) if rng.bernoulli(0.3) and group != "monospace" else 0.0,
            jitter=rng.uniform(0.3, 1) if group in ("monospace", "handwriting") and rng.bernoulli(0.4) else 0.0,
        )

    def render_line(
        self, rng: Sampler, text: str, style: TextStyle, max_width: float = math.inf
    ) -> RenderedLine | None:
        """The longest prefix of `text` that fits `max_width` pixels, or None if nothing is visible."""
        text = "".join(filter(style.face.characters.__contains__, text)).strip()
        glyphs = self._groups[style.group].get_glyphs(style.face, "H" + text)
        if not text or not glyphs:
            return None
        cap_height = min(max(-glyphs[0].top, 0.45 * EM), EM)
        height = cap_height * (1 + 2 * VERTICAL_MARGIN)
        scale_y = style.height / height
        scale_x = scale_y * style.stretch
        baseline, pen, placements = int(1.3 * EM), float(EM), []
        for glyph in glyphs[1:]:
            if (pen + glyph.advance - EM) * scale_x > max_width:
                break
            if glyph.ink.size:
                offset = round(rng.gauss(0, 0.8 * style.jitter)) if style.jitter else 0
                placements.append((glyph.ink, max(int(pen) + glyph.left, 0), max(baseline + glyph.top + offset, 0)))
            pen += glyph.advance + height * (style.tracking + (0 if glyph.ink.size else style.word_spacing))
        if not placements:
            return None
        left, right = min(x for _, x, _ in placements), max(x + ink.shape[1] for ink, x, _ in placements)
        top, bottom = min(y for *_, y in placements), max(y + len(ink) for ink, _, y in placements)
        padding = 4
        mask = np.zeros((bottom - top + 2 * padding, right - left + 2 * padding), np.uint8)
        for ink, x, y in placements:
            row, column = y - top + padding, x - left + padding
            region = mask[row : row + len(ink), column : column + ink.shape[1]]
            np.maximum(region, ink - (ink >> 2) if rng.random() < 0.3 * style.jitter else ink, out=region)
        size = max(round(mask.shape[1] * scale_x), 1), max(round(len(mask) * scale_y), 1)
        scale_x, scale_y = size[0] / mask.shape[1], size[1] / len(mask)
        center_y = (baseline - cap_height / 2 - top + padding) * scale_y
        ink_width = (right - left) * scale_x
        half_width = max(ink_width + 2 * _END_MARGIN * style.height, _MIN_ASPECT_RATIO * style.height) / 2
        box = (
            size[0] / 2 - half_width,
            center_y - style.height / 2,
            size[0] / 2 + half_width,
            center_y + style.height / 2,
        )
        return RenderedLine(_resize_mask(mask, size, style), box)


def _resize_mask(mask: np.ndarray, size: tuple[int, int], style: TextStyle) -> np.ndarray:
    if style.stroke_change:
        kernel = np.ones((abs(style.stroke_change) + 1,) * 2, np.uint8)
        changed = cv2.dilate(mask, kernel) if style.stroke_change > 0 else cv2.erode(mask, kernel)
        mask = changed if style.stroke_change > 0 else cv2.addWeighted(changed, 0.7, mask, 0.3, 0)
    if style.dot_rows and style.height > style.dot_rows:
        pitch = style.height / style.dot_rows
        dots: np.ndarray = cv2.resize(
            mask, [max(round(side / pitch), 1) for side in size], interpolation=cv2.INTER_AREA
        )
        dots = cv2.threshold(dots, 0.4 * int(dots.max()), 255, cv2.THRESH_BINARY)[1]
        dot_shape = np.array([[4, 4, 1], [4, 4, 1], [1, 1, 0]] if pitch > 2.2 else [[4]], np.uint8)
        mask = np.kron(np.asarray(dots, np.uint8) >> 2, dot_shape)
    if size[1] <= len(mask):
        return cv2.resize(mask, size, interpolation=cv2.INTER_AREA)
    gain = min(size[1] / len(mask), 4)  # restores the edges that upsampling blurs
    enlarged = cv2.resize(mask, size, interpolation=cv2.INTER_CUBIC)
    return cv2.addWeighted(enlarged, gain, enlarged, 0, (1 - gain) * 110)


def _describe_face(face: Face) -> str:
    """The family and the two enclosing directories, so that a directory called `handwriting` names a group."""
    return " ".join((face.family, *Path(face.path).parts[-3:-1])).lower()
