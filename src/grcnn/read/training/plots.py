"""The plots of a recognizer's run directory."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from grcnn.io.images import ImageSource
from grcnn.read.metrics import Predictions
from grcnn.runtime.torch_runner import TorchRunner
from grcnn.transforms.preprocessing import Preprocessing
from grcnn.utils.plotting import create_figure, escape_plot_text, make_thumbnail

_ERROR_ROWS, _ERROR_COLUMNS = 6, 4
_PLOTTED_COUNT, _RECTIFIED_COUNT = 6, 200


def plot_errors(predictions: Predictions, path: Path) -> None:
    errors = predictions.find_confident_errors(_ERROR_ROWS * _ERROR_COLUMNS)
    rows = max(1, -(-len(errors) // _ERROR_COLUMNS))
    with create_figure(path, 3 * _ERROR_COLUMNS, 1.4 * rows + 0.4) as figure:
        figure.suptitle("The most confident errors" if errors else "No errors")
        for position, index in enumerate(errors, 1):
            axes, reading = figure.add_subplot(rows, _ERROR_COLUMNS, position), predictions.readings[index]
            axes.imshow(make_thumbnail(predictions.samples.images[index].decode(256), 512))
            label, text = escape_plot_text(predictions.samples.labels[index]), escape_plot_text(reading.text or "")
            name = escape_plot_text(Path(reading.input).name[-22:])
            axes.set_title(f"{name} is {label}\nread {text} ({reading.confidence:.0%})", size=8)
            axes.set_axis_off()


def plot_rejection_curve(predictions: Predictions, split: str, path: Path) -> None:
    """Plot the accuracy of the accepted predictions against the fraction rejected."""
    is_correct = predictions.is_correct[np.argsort(-predictions.confidence, kind="stable")]
    accepted = np.arange(1, len(is_correct) + 1)
    with create_figure(path, 5, 3.5) as figure:
        axes = figure.subplots()
        axes.plot(100 - 100 * accepted / len(is_correct), 100 * is_correct.cumsum() / accepted)
        axes.set(xlabel="rejected, %", ylabel="accuracy of the accepted, %", xlim=(0, 90), title=split)
        axes.grid(alpha=0.3)


def plot_rectification(
    runner: TorchRunner, images: Sequence[ImageSource], preprocessing: Preprocessing, path: Path
) -> None:
    """Plot the images that ASTER's rectifier warps most, with the curves that it straightens."""
    network: Any = runner.snapshot
    views = []
    for image in images[:_RECTIFIED_COUNT]:
        inputs = torch.from_numpy(preprocessing.normalize(preprocessing.prepare_input(image)[None]))
        with torch.no_grad(), runner.autocast():
            rectified, grid = network.rectify(inputs.to(network.rectifier.points.bias.device))
        views.append([view.cpu().numpy() for view in (inputs[0].mean(0), rectified[0].mean(0), grid[0])])
    views = sorted(views, key=lambda view: -np.ptp(view[2][16, :, 1]))[:_PLOTTED_COUNT]
    with create_figure(path, 7, 1.0 * len(views) + 0.4) as figure:
        rows = figure.subplots(len(views), 2, squeeze=False)
        for (before, after), (original, rectified, grid) in zip(rows, views, strict=True):
            before.imshow(original, cmap="gray", extent=(0, 1, 1, 0), aspect=0.25)
            for line in grid[[2, -3]]:
                before.plot(*line.T, color="red", lw=1, scalex=False, scaley=False)
            after.imshow(rectified, cmap="gray")
            before.set_axis_off()
            after.set_axis_off()
        rows[0, 0].set_title("input")
        rows[0, 1].set_title("rectified")
