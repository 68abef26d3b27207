"""Scans of handwritten lines, as ink to paste into a page."""

import cv2
import numpy as np

from grcnn.detect_text.generator.backgrounds import find_setting_images
from grcnn.detect_text.generator.sampling import Sampler
from grcnn.io.images import FileImage
from grcnn.transforms.ink import convert_to_ink


class ScannedLines:
    """Each image in `directories` is one line, dark on light, cropped to its ink."""

    def __init__(self, directories: tuple[str, ...]) -> None:
        self.paths = find_setting_images("handwritten_lines", directories)

    def sample_mask(self, rng: Sampler, height: int) -> np.ndarray:
        """uint8 coverage, `height` pixels high."""
        pixels = np.asarray(FileImage(str(rng.choice(self.paths))).decode().convert("L"))
        ink = convert_to_ink(pixels) ** rng.uniform(0.7, 1.2)
        width = max(round(ink.shape[1] * height / len(ink) * rng.uniform(0.85, 1.2)), 1)
        return (255 * cv2.resize(ink, (width, height), interpolation=cv2.INTER_AREA).clip(0, 1)).astype(np.uint8)
