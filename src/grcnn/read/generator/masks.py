"""The masks of a sign: its text line, neighboring text, rules and edges."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from grcnn.read.generator import kernels
from grcnn.read.generator.geometry import Crop
from grcnn.read.generator.glyphs import EM
from grcnn.read.generator.rng import Rng
from grcnn.read.generator.typesetting import Line


class Masks(NamedTuple):
    """Each is [1, height, width]."""

    ink: np.ndarray
    outside: np.ndarray | None  # what is past the sign's edge


def render_masks(
    rng: Rng, crop: Crop, tracking: float, typeset_neighbor: Callable[[int], Line | None], height: int, width: int
) -> Masks:
    """`typeset_neighbor(length)` lays out other text of about `length` characters, in the same font."""
    line, text_height = crop.line, crop.line_height
    x, y = round(1.5 * text_height - line.left), round(2.2 * text_height - line.top)
    canvas = np.zeros((round(y + line.bottom + 2.2 * text_height), round(x + line.right + 1.5 * text_height)), np.uint8)
    line.render_into(canvas, x, y)
    box = left, top, right, bottom = x + line.left, y + line.top, x + line.right, y + line.bottom

    # Tilted and curved crops show more of what is above and below.
    neighbor_probability = 0.14 if crop.height < 1.8 * text_height else 0.25
    for above in (True, False):
        if rng.should_degrade(neighbor_probability) and (other := typeset_neighbor(len(line.pieces) + 2)):
            scale = 1.0 if rng.bernoulli(0.6) else rng.uniform(0.5, 1.2)
            gap = rng.uniform_skewed_low(0.08, 0.45) * text_height
            baseline = top - gap - other.bottom * scale if above else bottom + gap - other.top * scale
            other.render_into(canvas, left + rng.uniform(-1.5, 0.7) * text_height, baseline, scale)
    for side, margin in enumerate(crop.side_margins):
        if margin > 0.12 * text_height and rng.should_degrade(0.22) and (other := typeset_neighbor(3)):
            # Only a sliver of the next word shows, since it is not in the label.
            nearest = other.pieces[0 if side else -1]
            sliver = min(0.2 * text_height, 0.4 * (nearest.right - nearest.left))
            gap = max(rng.uniform(0.14, 0.3) * EM + 2 * max(tracking, 0), margin - sliver)
            other.render_into(canvas, right + gap - other.left if side else left - gap - other.right, y)
    if rng.should_degrade(0.1):
        _draw_rule(rng, canvas, box, text_height)

    view = crop.compute_inverse_map(height, width, (x, y))
    shrinkage = max(crop.width / width, crop.height / height)
    ink = kernels.warp_layer(canvas, view, height, width, 1 if shrinkage < 1.35 else 2 if shrinkage < 2.7 else 3)
    if not rng.should_degrade(0.17):
        return Masks(ink, None)
    canvas.fill(0)
    x0, y0, x1, y1 = (
        rng.uniform_skewed_low(0.05, 0.5) * text_height if rng.bernoulli(p) else 9 * text_height
        for p in (0.3, 0.65) * 2
    )
    canvas[max(round(top - y0), 0) : round(bottom + y1), max(round(left - x0), 0) : round(right + x1)] = 255
    return Masks(ink, 1 - kernels.warp_layer(canvas, view, height, width, 1))


def _draw_rule(rng: Rng, canvas: np.ndarray, box: tuple[float, ...], text_height: float) -> None:
    """An underline, a rule above and below, or a whole frame."""
    gap = rng.uniform(0.07, 0.3) * text_height
    thickness = 1 + int(rng.uniform_skewed_low(0.03, 0.16) * text_height)
    kind = rng.random()
    left, top, right, bottom = (
        round(edge + direction * gap) for edge, direction in zip(box, (-2, -1, 2, 1), strict=True)
    )
    framed, shade = kind > 0.75, 130 + rng.randrange(126)
    span = slice(left - thickness, right + thickness) if framed else slice(None)
    if kind > 0.15:
        canvas[bottom : bottom + thickness, span] = shade
    if not 0.15 < kind < 0.5:
        canvas[top - thickness : top, span] = shade
    if framed:
        canvas[top:bottom, left - thickness : left] = canvas[top:bottom, right : right + thickness] = shade
