"""Marks in a crop that are not in its label. Each function draws in place on a uint8 [H, W] ink sheet."""

import cv2
import numpy as np

from grcnn.read.generator.glyphs import EM
from grcnn.read.generator.rng import Rng
from grcnn.read.generator.typesetting import Line

type Box = tuple[int, int, int, int]  # left, top, right and bottom of the text


def add_neighbors(rng: Rng, sheet: np.ndarray, line: Line, context: list[Line], origin: tuple[float, float]) -> None:
    """The edges of the lines above and below and of the adjacent words, never enough of them to be legible."""
    (x, y), (height, width) = origin, sheet.shape
    if rng.should_degrade(0.3):
        gap = rng.uniform(0.08, 0.5) * EM
        for baseline in (min(y + line.top - gap, 0.3 * EM), max(y + line.bottom + gap + 0.7 * EM, height + 0.4 * EM)):
            if rng.bernoulli(0.7):
                line.render_into(sheet, x + rng.symmetric_noise(0.5 * width + EM), baseline)
    for word in context:
        is_before = word.left < line.left
        visible_width = x + word.right if is_before else width - x - word.left
        nearest = word.pieces[-1 if is_before else 0]
        if 0 < visible_width < 0.4 * (nearest.right - nearest.left):
            word.render_into(sheet, x, y)


def add_rules(rng: Rng, sheet: np.ndarray, box: Box) -> None:
    """Underlines, dotted leaders and table borders."""
    (left, top, right, bottom), (height, width) = box, sheet.shape
    rules, thickness, kind = np.zeros_like(sheet), 1 + rng.randrange(4), rng.random()

    def draw_horizontal_rule(y: int, x0: int, x1: int) -> None:
        cv2.line(rules, (x0, y), (x1, y + round(rng.symmetric_noise(3))), (255,), thickness)

    if kind < 0.85:
        x0, x1 = (left, right) if rng.bernoulli(0.3) else (0, width)
        draw_horizontal_rule(bottom + round(rng.uniform(-1, 10)), x0, x1)
    if kind > 0.65:
        draw_horizontal_rule(top - 2 - rng.randrange(9), 0, width)
    if rng.bernoulli(0.15):
        period = 5 + rng.randrange(16)
        rules[:, np.arange(width) % period > 0.55 * period] = 0
    # A vertical rule spans the crop and overshoots the text, unlike "|", "l" or "I".
    if top > 3 and height - bottom > 3:
        for x, gap in (
            (rng.randrange(max(left - 3, 1)), left),
            (width - rng.randrange(max(width - right - 3, 1)), width - right),
        ):
            if gap > 5 and rng.bernoulli(0.2):
                cv2.line(rules, (x, 0), (x, height), (255,), thickness)
    np.maximum(sheet, rules, out=sheet)


def add_plate_marks(rng: Rng, sheet: np.ndarray, line: Line, box: Box) -> None:
    """A license plate's border, country band, emblem and small print."""
    (left, top, right, bottom), (height, width) = box, sheet.shape
    inset = rng.randrange(max(min(top, height - bottom) - 3, 1))
    if rng.bernoulli(0.7):
        cv2.rectangle(sheet, (inset, inset), (width - inset - 1, height - inset - 1), (255,), 1 + rng.randrange(4))
    if left > 0.3 * EM:
        center = (left - 4) // 2
        sheet[inset : height - inset, inset : left - 4] = 140 + rng.randrange(116)
        cv2.circle(sheet, (center, top + 6), max(center // 2, 2), (rng.randrange(140),), 1)
        cv2.putText(sheet, rng.choice("DFEIPSB"), (center - 4, bottom), cv2.FONT_HERSHEY_PLAIN, 0.9, (0,))
    for before, after in zip(line.pieces, line.pieces[1:], strict=False):
        if (gap := after.left - before.right) > 0.3 * EM and rng.bernoulli(0.6):
            x, radius = round(left - line.left + before.right + gap / 2), round(min(0.35 * gap, 7))
            for y in (top + 7, bottom - 7) if rng.bernoulli(0.5) else ((top + bottom) // 2,):
                cv2.circle(sheet, (x, y), radius, (70 + rng.randrange(130),), rng.choice((-1, 2)))
    for gap, baseline in ((top, top - 3), (height - bottom, bottom + 11)):
        if gap > 8 and rng.bernoulli(0.5):
            line.render_into(sheet, left + rng.random() * 0.6 * (right - left) - 0.28 * line.left, baseline, 0.28)
