"""`predict --plot` for recognizers: the input, the segmentation lattice of handwriting, and the top texts."""

import io
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from grcnn import gtn
from grcnn.io.annotations.boxes import Box
from grcnn.models.configs.recognition import FRAME_PIXELS, REJECT_CHARACTER
from grcnn.read.decoding.candidates import Candidate
from grcnn.read.decoding.lattices import SegmentLattice, build_lattice
from grcnn.read.oversegmentation import compute_piece_map
from grcnn.utils.plotting import create_figure, escape_plot_text, make_thumbnail

_MAX_CHARACTERS, _MAX_PREDICTIONS, _MAX_ARCS, _MAX_LEVELS = 200, 10, 60, 5


class Trace(NamedTuple):
    """The intermediate results of handwriting recognition, for plotting."""

    ink: np.ndarray
    output: np.ndarray
    symbols: gtn.Symbols
    best_candidates: list[Candidate]  # one, or none
    proposals: Sequence[tuple[Box, float]] = ()  # a page's region proposals, with their probabilities


def draw_reading(
    image: Image.Image,
    *,
    title: str,
    predictions: Sequence[tuple[str, float]],
    characters: Sequence[tuple[str, float, float]],
    box: Box | None,
    zoom_to_box: bool,
    trace: Trace | None,
) -> Image.Image:
    """`predictions` are (text, confidence), and `characters` are (text, left, right)."""
    predictions, proposals = predictions[:_MAX_PREDICTIONS], trace.proposals if trace else ()
    heights = [4 if proposals else 2, *([4] if trace else []), 0.4 + 0.25 * len(predictions)]
    with create_figure(png := io.BytesIO(), min(40, max(8, 0.15 * len(characters))), 0.2 + sum(heights)) as figure:
        axes, *lattice_axes, bars = figure.subplots(len(heights), 1, height_ratios=heights)
        axes.imshow(make_thumbnail(image, 2048), extent=(0, image.width, image.height, 0))
        axes.set(xticks=[], yticks=[])
        axes.set_title(escape_plot_text(title, 60), size=9)
        outlines = [(proposal, "tab:blue", 0.3 + 1.5 * probability) for proposal, probability in proposals]
        for (left, top, right, bottom), color, width in outlines + ([(box, "red", 1.5)] if box else []):
            axes.plot([left, right, right, left, left], [top, top, bottom, bottom, top], color=color, lw=width)
        left, top, right, bottom = box or (0, 0, *image.size)
        if trace:
            _draw_lattice(lattice_axes[0], trace)
        else:
            shown = characters[:_MAX_CHARACTERS]
            axes.vlines([edge for _, *edges in shown for edge in edges], top, bottom, "red", lw=0.6)
            axes.set_xticks([(a + b) / 2 for _, a, b in shown], [escape_plot_text(text) for text, _, _ in shown])
        if zoom_to_box:
            margin = (bottom - top) / 2
            axes.set(xlim=(left - margin, right + margin), ylim=(bottom + margin, top - margin))

        rows, confidences = range(len(predictions)), [confidence for _, confidence in predictions]
        bars.barh(rows, confidences, height=0.8, color="lightblue")
        bars.set_yticks(rows, [f"{confidence:.1%}" for confidence in confidences])
        for row, (text, _) in enumerate(predictions):
            bars.text(0.005, row, escape_plot_text(text, _MAX_CHARACTERS), va="center", clip_on=True)
        bars.set(xlim=(0, 1), ylim=(len(predictions) - 0.5, -0.5), xlabel="confidence")
    return Image.open(png).convert("RGB")


def _draw_lattice(axes: Any, trace: Trace) -> None:
    """Draw the ink, and below it an arc for each labeled segment. The best path's arcs are red."""
    ink = trace.ink.max(2)
    height, width = ink.shape
    lattice = build_lattice(trace.output, trace.symbols).normalize()
    axes.imshow(ink, cmap="gray_r", extent=(0, width, height, 0), interpolation="bicubic", vmin=0, vmax=255)
    if isinstance(lattice, SegmentLattice):
        piece_map, nodes = compute_piece_map(ink.astype(np.float32) / 255), np.unique(lattice.cuts)
        for frame in nodes[1:-1]:
            axes.plot((piece_map < frame).sum(1), np.arange(height) + 0.5, color="tab:blue", lw=0.8)
    else:
        nodes = np.arange(lattice.length + 1)
        axes.vlines(nodes * FRAME_PIXELS, 0, height, "tab:blue", lw=0.2)
    axes.plot(nodes * FRAME_PIXELS, np.full(len(nodes), height + 2), "o-", color="gray", ms=2.5, lw=0.5)

    best_path = [
        (round(start * lattice.length), round(end * lattice.length), label)
        for candidate in trace.best_candidates
        for label, (start, end) in zip(candidate.labels, candidate.spans, strict=True)
    ]
    arcs = sorted(lattice.list_arcs(), key=lambda arc: -arc[3])[:_MAX_ARCS]
    other_arcs = [arc for arc in arcs if not _is_on_path(arc, best_path, exact=isinstance(lattice, SegmentLattice))]
    levels: list[list[tuple[float, float]]] = [[]]  # the spans drawn at each depth; level 0 is the best path's
    for start, end, label, probability in [*((*arc, None) for arc in best_path[:_MAX_CHARACTERS]), *other_arcs]:
        is_best = probability is None
        vacant = (level for level, spans in enumerate(levels) if level and all(end < a or b < start for a, b in spans))
        if (level := 0 if is_best else next(vacant, len(levels))) >= _MAX_LEVELS:
            continue
        levels += [[]] * (level == len(levels))
        levels[level].append((start, end))
        angles, depth, color = np.linspace(0, np.pi, 24), 6 + 6 * level, "red" if is_best else "dimgray"
        x = FRAME_PIXELS * (start + (end - start) * (1 - np.cos(angles)) / 2)
        axes.plot(x, height + 2 + depth * np.sin(angles), color=color, lw=0.4 + 1.5 * (probability or 1))
        name = escape_plot_text(trace.symbols[int(label)].replace(REJECT_CHARACTER, "?"))
        text = name if is_best else f"{name} {probability:.0%}"
        axes.text(x.mean(), height + 2.5 + depth, text, color=color, ha="center", va="top", size=12 if is_best else 7)
        if is_best:
            axes.axvspan(x[0], x[-1], color="red", alpha=0.07, lw=0)
    axes.set(xlim=(-1, width + 1), ylim=(height + 10 + 6 * len(levels), 0))
    axes.set_axis_off()


def _is_on_path(arc: tuple[int, int, int, float], path: list[tuple[int, int, int]], *, exact: bool) -> bool:
    """Unless `exact`, an arc matches any arc of `path` that has its label and overlaps it."""
    start, end, label, _ = arc
    return any(label == other and ((a, b) == (start, end) if exact else a < end and start < b) for a, b, other in path)
