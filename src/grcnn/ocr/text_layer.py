"""Which words of a PDF's text layer can be used, and whether the page shows text that the layer lacks."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

import cv2
import numpy as np
from rapidfuzz import fuzz

from grcnn.io.pdf import PdfWord
from grcnn.ocr.document import Word
from grcnn.ocr.geometry import get_angles, get_enclosing_quad, rotate_quads, to_polygon, wrap_angles
from grcnn.ocr.words import LineCrop
from grcnn.read.bidi import has_right_to_left

_MIN_CONTRAST = 24  # gray levels
_MAX_UNMAPPED_FRACTION = 0.3
_MIN_SAMPLE_LENGTH, _MAX_SAMPLE_LENGTH = 10, 24  # characters of a font that are compared with the print
_MIN_SAMPLE_SCORE, _MIN_SIMILARITY = 0.9, 40


class TextLayer(NamedTuple):
    lines: list[list[Word]]
    is_complete: bool  # False if the page needs OCR too


def select_text_layer(
    words: Sequence[PdfWord], preview: np.ndarray, scale: float, recognize: Callable[[list[np.ndarray]], list[LineCrop]]
) -> TextLayer:
    """Keep the `words` that the page shows, in fonts whose Unicode mapping agrees with the print.

    `preview` is the page in gray at `scale`, and `recognize` reads quadrilaterals of it.
    """
    visible = [word for word in words if _has_ink(preview, word.quad * scale)]
    garbled_fonts = _find_garbled_fonts(_group_lines(visible, by_font=True), scale, recognize)
    usable = [word for word in visible if word.font not in garbled_fonts]
    # A word with an unmapped letter, usually a ligature, is left to OCR. A lone symbol has no text to recover.
    usable = [word for word in usable if "\ufffd" not in word.text]
    explained = [word.quad * scale for word in usable + [word for word in visible if word.text == "\ufffd"]]
    lines = [_convert_line(line) for line in _group_lines(usable)]
    return TextLayer(lines, not garbled_fonts and not _has_other_glyphs(preview, explained))


def _convert_line(line: list[PdfWord]) -> list[Word]:
    """OCR programs write the words of a skewed line level. They get the line's direction back."""
    quads = np.array([word.quad for word in line])
    if len(line) > 1 and all(word.is_invisible for word in line):
        x, y = quads[-1].mean(0) - quads[0].mean(0)
        quads = rotate_quads(quads, float(wrap_angles(2 * (math.atan2(y, x) - get_angles(quads[0])))) / 2)
    return [Word(word.text, 1.0, to_polygon(quad), "pdf") for word, quad in zip(line, quads, strict=True)]


def _has_ink(preview: np.ndarray, quad: np.ndarray) -> bool:
    """False for text that is off the page, white on white, or under a redaction."""
    (left, top), (right, bottom) = quad.min(0), quad.max(0)
    inset = 0.25 * min(right - left, bottom - top) if min(right - left, bottom - top) > 8 else 0
    if right <= 0 or bottom <= 0:
        return False
    box = preview[max(int(top), 0) : int(bottom) + 1, max(int(left), 0) : int(right) + 1]
    inner = box[int(inset) : len(box) - int(inset), int(inset) : box.shape[1] - int(inset)]
    # The edge of a redaction may cross the box, whereas an underscore leaves the inside light.
    is_redacted = inner.size and inner.max() < _MIN_CONTRAST and right - left > bottom - top
    return bool(box.size and np.ptp(box) >= _MIN_CONTRAST // 2 and not is_redacted)


def _group_lines(words: Sequence[PdfWord], *, by_font: bool = False) -> list[list[PdfWord]]:
    """Join consecutive words that share a baseline and are less than 1.5 text heights apart."""
    lines: list[list[PdfWord]] = []
    for word in words:
        if not lines or (by_font and lines[-1][-1].font != word.font):
            lines.append([word])
        elif _is_next_word(lines[-1][-1].quad, word.quad) or (
            has_right_to_left(word.text) and _is_next_word(word.quad, lines[-1][-1].quad)
        ):
            lines[-1].append(word)
        elif _is_next_word(word.quad, lines[-1][0].quad):
            lines[-1].insert(0, word)  # PDFium reverses the words of an upside-down line
        else:
            lines.append([word])
    return lines


def _is_next_word(previous: np.ndarray, following: np.ndarray) -> bool:
    first, second = ([complex(*point) for point in quad.tolist()] for quad in (previous, following))
    up, next_up = first[0] - first[3], second[0] - second[3]
    if not up or not 0.5 < (next_up / up).real < 2 or abs((next_up / up).imag) > 0.1:
        return False
    gap = (second[3] - first[2]) / up  # in text heights: `imag` runs along the line, and `real` upward
    return abs(gap.real) < 0.5 and -0.5 < gap.imag < 1.5


def _find_garbled_fonts(
    lines: list[list[PdfWord]], scale: float, recognize: Callable[[list[np.ndarray]], list[LineCrop]]
) -> set[str]:
    """The fonts that have mostly unmapped glyphs, or whose samples all read confidently as another text."""
    lines_by_font = defaultdict(list)
    for line in lines:
        lines_by_font[line[0].font].append(line)
    garbled = set()
    for font, font_lines in lines_by_font.items():
        text = "".join(word.text for line in font_lines for word in line)
        if len(text) >= _MIN_SAMPLE_LENGTH and text.count("\ufffd") > _MAX_UNMAPPED_FRACTION * len(text):
            garbled.add(font)
            continue
        font_lines.sort(key=lambda line: -sum(len(word.text) for word in line))
        verdicts = []
        for line in font_lines[:3]:
            verdicts.append(_matches_print(line, scale, recognize))
            if verdicts[-1]:
                break
        if False in verdicts and not verdicts[-1]:
            garbled.add(font)
    return garbled


def _matches_print(
    line: list[PdfWord], scale: float, recognize: Callable[[list[np.ndarray]], list[LineCrop]]
) -> bool | None:
    """None if the start of `line` is too short to judge, or is in a script that the recognizer does not know."""
    word_count = 1 + int(np.searchsorted(np.cumsum([len(word.text) for word in line]), _MAX_SAMPLE_LENGTH))
    text = " ".join(word.text for word in line[:word_count])
    if len(text) < _MIN_SAMPLE_LENGTH:
        return None
    quads = np.array([word.quad for word in line[:word_count]]) * scale
    (crop,) = recognize([get_enclosing_quad(quads, float(get_angles(quads[0])))])
    if fuzz.ratio(text.casefold().replace(" ", ""), crop.result.text.casefold().replace(" ", "")) >= _MIN_SIMILARITY:
        return True
    is_legible = crop.score >= _MIN_SAMPLE_SCORE and sum(map(str.isalnum, crop.result.text)) >= 0.6 * len(text)
    return False if is_legible else None


def _has_other_glyphs(preview: np.ndarray, quads: list[np.ndarray]) -> bool:
    """Whether ink other than straight rules remains outside `quads`."""
    kernel = np.ones((3, 3), np.uint8)
    edges = (cv2.morphologyEx(preview, cv2.MORPH_GRADIENT, kernel) > _MIN_CONTRAST).astype(np.uint8)
    for shape in ((1, 41), (41, 1)):
        edges[cv2.morphologyEx(edges, cv2.MORPH_OPEN, np.ones(shape, np.uint8)) > 0] = 0
    for quad in quads:
        points = np.rint(quad).astype(np.int32)
        cv2.fillConvexPoly(edges, points, (0,))
        cv2.polylines(edges, [points], True, (0,), 5)
    statistics = cv2.connectedComponentsWithStats(edges)[2][1:]
    sizes = statistics[:, [cv2.CC_STAT_WIDTH, cv2.CC_STAT_HEIGHT]]
    return bool(((sizes.min(1) >= 6) & (sizes.max(1) >= 10)).any())
