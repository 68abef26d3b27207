"""Plots of a detector's predictions and precision-recall curves."""

import colorsys
import zlib
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from grcnn.utils.drawing import Canvas, Color, format_caption
from grcnn.utils.plotting import create_figure, escape_plot_text

type ScoredBox = tuple[Sequence[float], str, float]  # xyxy, label, confidence

EXAMPLE_COUNT = 6
GROUND_TRUTH_COLOR = (0, 230, 0)
_MAX_CURVES, _MAX_CAPTIONS = 10, 100


def draw_boxes(
    image: Image.Image,
    boxes: Sequence[ScoredBox],
    ground_truth: Iterable[Sequence[float]] = (),
    max_side: int | None = None,
) -> Image.Image:
    """`boxes` are sorted by descending confidence, and are drawn so that the first is on top."""
    canvas = Canvas(image, max_side)
    for xyxy in ground_truth:
        canvas.draw_box(xyxy, GROUND_TRUTH_COLOR)
    for xyxy, label, _ in reversed(boxes):
        canvas.draw_box(xyxy, get_class_color(label))
    for xyxy, label, confidence in reversed(boxes[:_MAX_CAPTIONS]):
        canvas.draw_caption(xyxy, f"{format_caption(label)} {confidence:.2f}", get_class_color(label))
    return canvas.image


def get_class_color(label: str) -> Color:
    """Return a light color that depends only on `label`. Hues from cyan to yellow leave green for the ground truth."""
    fraction = zlib.crc32(label.encode(errors="backslashreplace")) * 0.618034 % 1
    red, green, blue = (round(255 * x) for x in colorsys.hsv_to_rgb((0.5 + 0.66 * fraction) % 1, 0.55, 1))
    return red, green, blue


def plot_examples(examples: Sequence[tuple[str, Image.Image]], min_confidence: float, path: Path) -> None:
    """Arrange named outputs of `draw_boxes` in a grid."""
    row_height = 6 * float(np.clip(np.median([image.height / image.width for _, image in examples]), 0.2, 1.3)) + 0.4
    with create_figure(path, 18, 2 * row_height + 0.4) as figure:
        figure.suptitle(f"Detections with a confidence of at least {min_confidence:g}; ground truth in green")
        for position, (name, image) in enumerate(examples, 1):
            axes = figure.add_subplot(2, 3, position)
            axes.imshow(image)
            axes.set_title(escape_plot_text(Path(name).name, 40), size=9)
            axes.set_axis_off()


def plot_precision_recall(curves: Mapping[str, np.ndarray], split: str, path: Path) -> None:
    """`curves` has each class's precision at evenly spaced recalls. Of many classes, plot those with the lowest AP."""
    labels = sorted(curves, key=lambda label: curves[label].mean())[:_MAX_CURVES]
    subtitle = f", the worst {len(labels)} of {len(curves)} classes" * (len(labels) < len(curves))
    with create_figure(path, 6.5, 4.5) as figure:
        axes = figure.subplots()
        lines = [axes.plot(np.linspace(0, 1, len(curves[label])), curves[label])[0] for label in labels]
        axes.set(xlabel="recall", ylabel="precision", xlim=(0, 1), ylim=(0, 1.02), title=f"{split}: AP50{subtitle}")
        legend = [f"{curves[label].mean():.3f} {escape_plot_text(label)}" for label in labels]
        axes.legend(lines, legend, loc="lower left")
        axes.grid(alpha=0.3)
