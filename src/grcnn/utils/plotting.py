"""Matplotlib figures without pyplot's global state, and the training curves."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from grcnn.utils.atomic import write_atomically
from grcnn.utils.text import format_label

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_UNPLOTTED_METRICS = ("epoch", "seconds", "samples_per_second")


@contextmanager
def create_figure(path: Path | io.BytesIO, width: float, height: float) -> Iterator[Figure]:
    """Yield a figure of `width` by `height` inches, and save it to `path` as PNG on exit."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(width, height), layout="constrained")
    yield figure
    buffer = path if isinstance(path, io.BytesIO) else io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not support")
        figure.savefig(buffer, format="png", dpi=100)
    if not isinstance(path, io.BytesIO):
        write_atomically(path, buffer.getvalue())


def escape_plot_text(text: str, max_length: int = 24) -> str:
    """Truncate `text`, and escape it so that Matplotlib does not parse it as mathtext."""
    return format_label(text, max_length).replace("$", r"\$")


def make_thumbnail(image: Image.Image, max_side: int) -> np.ndarray:
    """Return RGB pixels. Unlike `Image.thumbnail`, it never rounds a side of a thin image to 0."""
    scale = min(1, max_side / max(image.size))
    size = max(1, round(image.width * scale)), max(1, round(image.height * scale))
    return np.asarray(image.resize(size, reducing_gap=2).convert("RGB"))


def plot_training_curves(history: list[dict[str, float]], path: Path) -> None:
    names = [name for name in history[0] if name not in _UNPLOTTED_METRICS]
    with create_figure(path, 4.5 * len(names), 3.5) as figure:
        for axes, name in zip(figure.subplots(1, len(names), squeeze=False)[0], names, strict=True):
            axes.plot([row["epoch"] for row in history], [row[name] for row in history], marker=".")
            axes.set(xlabel="epoch", title=name.replace("_", " "))
            axes.locator_params(axis="x", integer=True, min_n_ticks=1)
            axes.grid(alpha=0.3)
