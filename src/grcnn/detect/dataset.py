"""Detection training samples, augmented and padded into batches."""

import random
from collections.abc import Sequence

import numpy as np
import torch
from msgspec.structs import replace
from PIL import Image

from grcnn.datasets.image_store import ImageStore
from grcnn.detect.augment import CROWD, BoxSample, apply_ssd_augmentation, jitter_scale, paste_on_canvas
from grcnn.detect.ground_truth import GroundTruth, encode_labels
from grcnn.detect.recipes import DetectRecipe
from grcnn.engine.task import Batch
from grcnn.io.image_conversion import rescale_white_level
from grcnn.transforms.preprocessing import Preprocessing, compute_padded_size

_CANVAS_PERCENTILE = 75  # of a batch's sizes
_MIN_SSD_CROP = 0.3  # of a side, in SSD's augmentation


class DetectionDataset:
    def __init__(
        self,
        ground_truths: Sequence[GroundTruth],
        classes: list[str],
        preprocessing: Preprocessing,
        recipe: DetectRecipe,
    ) -> None:
        self.ground_truths = ground_truths
        self.classes = classes
        self.preprocessing = preprocessing
        self.recipe = recipe
        encoded = zip(ground_truths, encode_labels(ground_truths, classes), strict=True)
        self.labels = [np.where(item.crowd, CROWD, indices) for item, indices in encoded]
        self.target_labels = {label for item in ground_truths for label in item.target_labels}
        self.sizes = np.array([preprocessing.compute_scaled_size(*item.size) for item in ground_truths])
        # An image is stored at the largest size that augmentation can request.
        max_scale = (1 + recipe.zoom) * max(1, max(recipe.scales, default=0) / min(preprocessing.size))
        max_scale /= _MIN_SSD_CROP if recipe.ssd_augmentation else 1
        stored_sizes = np.minimum(self.sizes * max_scale, [item.size for item in ground_truths])
        self._stored_sizes = np.maximum(stored_sizes.round().astype(int), 1)
        self._store = ImageStore([item.source.image for item in ground_truths], self._load_pixels)
        if preprocessing.channels * stored_sizes.prod(1).sum() <= recipe.memory_mb * 1e6:
            self._store.scan(recipe.memory_mb * 1e6)

    @property
    def in_memory(self) -> bool:
        return self._store.in_memory

    def __len__(self) -> int:
        return len(self.ground_truths)

    def get_batch_keys(self, rng: np.random.Generator) -> np.ndarray:
        """Images with similar aspect ratios share a batch, which minimizes padding and cropping."""
        return np.log(self.sizes[:, 0] / self.sizes[:, 1]) + rng.uniform(0, 0.3, len(self))

    def load_samples(self, indices: Sequence[int]) -> list[BoxSample]:
        samples = []
        for index, pixels in zip(indices, self._store.get_arrays(indices), strict=True):
            image, item = Image.fromarray(pixels), self.ground_truths[index]
            samples.append(BoxSample(image, item.boxes * (image.size * 2) / (item.size * 2), self.labels[index]))
        return samples

    def load_batch(self, indices: np.ndarray) -> Batch:
        """Return inputs, [N, C, H, W]; boxes, [N, G, 4]; and class indices or CROWD, [N, G], padded with -1."""
        recipe, fill, samples = self.recipe, self.preprocessing.fill_color, self.load_samples(indices.tolist())
        sizes = self.sizes[indices].tolist()
        if recipe.ssd_augmentation:
            samples = [apply_ssd_augmentation(sample, fill) for sample in samples]
        if recipe.scales:
            rescaled = replace(self.preprocessing, size=(random.choice(recipe.scales), self.preprocessing.size[1]))
            sizes = [rescaled.compute_scaled_size(*sample.image.size) for sample in samples]
        if recipe.zoom:
            canvas = compute_padded_size(*np.percentile(sizes, _CANVAS_PERCENTILE, axis=0))
            samples = [
                jitter_scale(sample, size, canvas, recipe.zoom, fill)
                for sample, size in zip(samples, sizes, strict=True)
            ]
        else:
            canvas = compute_padded_size(*np.max(sizes, 0))
            samples = [
                paste_on_canvas(sample, size, (0, 0), canvas, fill) for sample, size in zip(samples, sizes, strict=True)
            ]
        pixels = np.stack([np.atleast_3d(np.asarray(sample.image)) for sample in samples])
        boxes = [torch.tensor(sample.boxes, dtype=torch.float32) for sample in samples]
        labels = [torch.tensor(sample.labels) for sample in samples]
        pad = torch.nn.utils.rnn.pad_sequence
        return torch.from_numpy(self.preprocessing.normalize(pixels)), pad(boxes, True), pad(labels, True, -1)

    def _load_pixels(self, index: int) -> np.ndarray:
        image = rescale_white_level(self.ground_truths[index].source.decode(), self.preprocessing.white)
        image = image.resize(tuple(self._stored_sizes[index]), Image.Resampling.BILINEAR, reducing_gap=3)
        return np.asarray(image.convert("L" if self.preprocessing.channels == 1 else "RGB"))
