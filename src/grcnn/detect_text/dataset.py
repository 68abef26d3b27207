"""Annotated and generated images, cut into the square windows that `augment_batch` crops from."""

import math
import random
from dataclasses import dataclass
from typing import ClassVar

import cv2
import numpy as np
import torch
from PIL import Image

from grcnn.datasets.samples import Samples
from grcnn.detect_text.annotations import AnnotatedImage, decode_regions
from grcnn.detect_text.generator.generator import PageGenerator
from grcnn.detect_text.scaling import choose_initial_scale, resize_image
from grcnn.detect_text.targets import encode_lines
from grcnn.engine.task import Batch
from grcnn.io.digests import compute_digest
from grcnn.io.images import ImageSource

_ON_TEXT_PROBABILITY = 0.8  # that a window is centered on a line


@dataclass(frozen=True)
class GeneratedImage:
    """An `ImageSource` whose name is its seed."""

    thread_safe: ClassVar[bool] = False
    generator: PageGenerator
    name: str

    def decode(self, min_side: int | None = None) -> Image.Image:
        return Image.fromarray(self.generator.generate_image(self.name).image)

    def digest(self) -> str:
        return compute_digest(self.name.encode())


def create_generated_samples(generator: PageGenerator, split: str, count: int) -> Samples:
    return Samples([GeneratedImage(generator, f"generated/{split}#{index}") for index in range(count)], ["[]"] * count)


def load_annotated_image(source: ImageSource, label: str) -> AnnotatedImage:
    if isinstance(source, GeneratedImage):
        return source.generator.generate_image(source.name)
    return AnnotatedImage(np.asarray(source.decode().convert("RGB")), *decode_regions(label))


class TextDetectionDataset:
    """Files are decoded on every use, and a generated sample is a new image on every use."""

    in_memory = False

    def __init__(self, samples: Samples, crop_size: int, pixel_budget: int) -> None:
        self.samples, self.window_size, self.pixel_budget = samples, crop_size * 3 // 2, pixel_budget

    def __len__(self) -> int:
        return len(self.samples)

    def get_batch_keys(self, rng: np.random.Generator) -> None:
        return None

    def load_batch(self, indices: np.ndarray) -> Batch:
        """uint8 [N, 3, S, S] windows, and their stacked `EncodedLines`."""
        windows = [self._load_window(index) for index in indices]
        encoded = [encode_lines(*window[1:], self.window_size, self.window_size) for window in windows]
        images = torch.from_numpy(np.stack([window.image for window in windows])).permute(0, 3, 1, 2)
        return images, *(torch.from_numpy(np.stack(arrays)) for arrays in zip(*encoded, strict=True))

    def _load_window(self, index: int) -> AnnotatedImage:
        source, size = self.samples.images[index], self.window_size
        if isinstance(source, GeneratedImage):
            return source.generator.generate_image(random.getrandbits(64), size)
        image, polygons, ignored = load_annotated_image(source, self.samples.labels[index])
        scale = choose_initial_scale(len(image), image.shape[1], self.pixel_budget) * math.exp(
            random.uniform(-0.2, 0.3)
        )
        image, factors = resize_image(image, scale)
        polygons, extent = polygons * factors, np.array(image.shape[1::-1])
        center = np.random.random(2) * extent
        if len(lines := polygons[~ignored]) and random.random() < _ON_TEXT_PROBABILITY:
            center = random.choice(lines).mean(0) + np.random.uniform(-0.25, 0.25, 2) * size
        # Near the border, the window reaches beyond the image, as the crops come from its middle.
        margin = np.minimum(size / 3, extent / 2)
        origin = np.round(np.clip(center, margin, extent - margin) - size / 2)
        fill = np.median(image[::8, ::8], (0, 1)).tolist()
        matrix = np.column_stack([np.eye(2), -origin])
        window = cv2.warpAffine(image, matrix, (size, size), flags=cv2.INTER_NEAREST, borderValue=fill)
        polygons = (polygons - origin).astype(np.float32)
        is_visible = ((polygons.max(1) > 0) & (polygons.min(1) < size)).all(1)
        return AnnotatedImage(window, polygons[is_visible], ignored[is_visible])
