"""Plots of a classifier's predictions and errors."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw

from grcnn.utils.drawing import format_caption, load_font
from grcnn.utils.plotting import create_figure, escape_plot_text, make_thumbnail

MAX_MISCLASSIFIED, _COLUMN_COUNT = 24, 8
_MAX_CLASSES, _MAX_BARS = 30, 20
_PANEL_SIDE, _ROW_HEIGHT, _MARGIN = 400, 26, 10


class Misclassified(NamedTuple):
    pixels: np.ndarray
    name: str
    target: str
    predicted: str
    confidence: float


def plot_confusion_matrix(
    targets: np.ndarray, predicted: np.ndarray, labels: Sequence[str], split: str, path: Path
) -> None:
    """If there are many classes, plot those involved in the most errors."""
    is_error = targets != predicted
    error_counts = np.bincount(np.concatenate([targets[is_error], predicted[is_error]]), minlength=len(labels))
    classes = np.sort(np.argsort(-error_counts, kind="stable")[:_MAX_CLASSES])
    counts = (targets == classes[:, None]).astype(np.float32) @ (predicted == classes[:, None]).T
    fractions = counts / np.maximum(1, np.bincount(targets, minlength=len(labels))[classes])[:, None]
    names, side = [escape_plot_text(labels[index]) for index in classes], 3.5 + 0.33 * len(classes)
    subtitle = f"\nthe {len(classes)} most confused of {len(labels)} classes" * (len(classes) < len(labels))
    with create_figure(path, side, side) as figure:
        axes = figure.subplots()
        axes.imshow(fractions, cmap="Blues", vmin=0, vmax=1)
        axes.set_xticks(range(len(classes)), names, rotation=45, ha="right")
        axes.set_yticks(range(len(classes)), names)
        axes.set(xlabel="predicted", ylabel="true", title=f"{split}: accuracy {1 - is_error.mean():.2%}{subtitle}")
        for row, column in zip(*np.nonzero(counts), strict=True):
            color = "white" if fractions[row, column] > 0.5 else "black"
            axes.text(column, row, f"{counts[row, column]:.0f}", ha="center", va="center", size=8, color=color)


def plot_misclassified(errors: Sequence[Misclassified], path: Path) -> None:
    row_count = max(1, -(-len(errors) // _COLUMN_COUNT))
    with create_figure(path, 1.6 * _COLUMN_COUNT, 2.2 * row_count + 0.4) as figure:
        figure.suptitle("The most confident errors" if errors else "No errors")
        for position, error in enumerate(errors, 1):
            axes = figure.add_subplot(row_count, _COLUMN_COUNT, position)
            axes.imshow(error.pixels)
            target, predicted = escape_plot_text(error.target, 14), escape_plot_text(error.predicted, 14)
            name = escape_plot_text(Path(error.name).name[-22:])
            axes.set_title(f"true: {target}\npred: {predicted} ({error.confidence:.0%})\n{name}", size=7)
            axes.set_axis_off()


def draw_class_probabilities(
    image: Image.Image, predictions: Sequence[tuple[str, float]], rejected: bool
) -> Image.Image:
    rows = [(f"{confidence:.1%}  {format_caption(label)}", confidence) for label, confidence in predictions[:_MAX_BARS]]
    rows += [("rejected", 0.0)] * rejected
    thumbnail = Image.fromarray(make_thumbnail(image, _PANEL_SIDE))
    scale = _PANEL_SIDE // max(thumbnail.size)
    thumbnail = thumbnail.resize((scale * thumbnail.width, scale * thumbnail.height), Image.Resampling.NEAREST)
    left, height = thumbnail.width + _MARGIN, max(thumbnail.height, _ROW_HEIGHT * len(rows) + 2 * _MARGIN)
    panel = Image.new("RGB", (left + _PANEL_SIDE + _MARGIN, height), "white")
    panel.paste(thumbnail)
    draw = ImageDraw.Draw(panel)
    for row, (text, confidence) in enumerate(rows):
        top, color = _MARGIN + row * _ROW_HEIGHT, "lightgray" if rejected else "lightskyblue"
        draw.rectangle((left, top, left + confidence * _PANEL_SIDE, top + _ROW_HEIGHT - 4), color)
        draw.text((left + 4, top + 2), text, "black", load_font(15))
    return panel
