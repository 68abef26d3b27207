"""A text detector's result for one image."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from grcnn.detect_text.plots import draw_lines
from grcnn.io.inputs import decode_input
from grcnn.utils.drawing import save_image


@dataclass(frozen=True)
class DetectedLine:
    polygon: tuple[tuple[float, ...], ...]  # four (x, y) points, clockwise from the top left of the text
    confidence: float
    direction_confidence: float  # near 0 where the line could as well be upside down


@dataclass(frozen=True)
class DetectedLines:
    input: str
    lines: tuple[DetectedLine, ...]  # from the top of the image down

    @property
    def rejected(self) -> bool:
        """Always False: low-confidence lines are omitted instead."""
        return False

    def as_dict(self) -> dict[str, Any]:
        return asdict(self)

    def list_predictions(self) -> list[tuple[str, float]]:
        return [(" ".join(f"{x:.0f},{y:.0f}" for x, y in line.polygon), line.confidence) for line in self.lines]

    def draw(self, image: Any, path: str | Path | None = None) -> Image.Image:
        """Return the input `image` with the lines drawn on it, and save that to `path` if one is given."""
        return save_image(draw_lines(decode_input(image), np.array([line.polygon for line in self.lines])), path)
