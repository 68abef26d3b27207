"""A detector's result for one image."""

import os
from dataclasses import asdict, dataclass
from typing import Any

from PIL import Image

from grcnn.detect.plots import draw_boxes
from grcnn.io.annotations.boxes import Box
from grcnn.io.inputs import decode_input
from grcnn.utils.drawing import save_image


@dataclass(frozen=True)
class Detection:
    xyxy: Box  # in pixels of the image after EXIF rotation
    label: str
    confidence: float


@dataclass(frozen=True)
class Detections:
    input: str
    boxes: tuple[Detection, ...]  # by descending confidence

    @property
    def rejected(self) -> bool:
        """Always False: low-confidence boxes are omitted instead."""
        return False

    def as_dict(self) -> dict[str, Any]:
        return asdict(self)

    def list_predictions(self) -> list[tuple[str, float]]:
        return [(f"{box.label} [{', '.join(f'{x:.0f}' for x in box.xyxy)}]", box.confidence) for box in self.boxes]

    def draw(self, image: Any, path: str | os.PathLike[str] | None = None) -> Image.Image:
        """Return the input `image` with the boxes drawn on it, and save that to `path` if one is given."""
        boxes = [(box.xyxy, box.label, box.confidence) for box in self.boxes]
        return save_image(draw_boxes(decode_input(image), boxes), path)
