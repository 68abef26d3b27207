"""Labelled samples as network inputs."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, cast

import numpy as np

from grcnn.datasets.image_store import ImageStore
from grcnn.datasets.samples import Samples
from grcnn.datasets.torch_dataset import DatasetItem, contains_tensors
from grcnn.errors import InputError, format_list
from grcnn.io.images import ImageSource
from grcnn.models.model_config import ModelConfig
from grcnn.transforms.preprocessing import Preprocessing

_CHUNK_BYTES = 1 << 24


class ClassificationDataset:
    """`preprocessing` is None for a Dataset of tensors. The reject class, if present, is the last of `class_names`."""

    def __init__(self, samples: Samples, config: ModelConfig) -> None:
        self.images, self.config = samples.images, config
        self.has_reject_class = config.reject_label in samples.labels
        self.class_names = [*config.labels, config.reject_label or ""] if self.has_reject_class else config.labels
        self.targets = samples.encode_labels(self.class_names, config.label_ids)
        self.preprocessing = None if contains_tensors(samples) else config.preprocessing
        if samples and config.preprocessing is None and not contains_tensors(samples):
            raise InputError("this model was trained on your Dataset's tensors; `data` must be such a Dataset")
        self.store = ImageStore(self.images, partial(_load_pixels, self.images, self.preprocessing))

    def __len__(self) -> int:
        return len(self.images)

    def scan(self, memory_bytes: float, map_chunks: Callable[..., Iterable[Any]] = map) -> list[InputError]:
        """Decode every image once and return the errors. The pixels are cached if they fit in `memory_bytes`."""
        if self.preprocessing is not None:
            may_vary = any(isinstance(image, DatasetItem) for image in self.images)  # a Dataset may augment
            self.store.scan(0 if may_vary else memory_bytes, map_chunks=map_chunks)
        return list(self.store.errors.values())

    def iter_chunks(self, indices: np.ndarray) -> Iterator[np.ndarray]:
        """Split `indices` into chunks whose float32 inputs take about 16 MB."""
        height, width = self.preprocessing.size if self.preprocessing else (224, 224)
        size = int(np.clip(_CHUNK_BYTES // (12 * height * width), 8, 1024)) // 8 * 8
        return (indices[start : start + size] for start in range(0, len(indices), size))

    def get_pixels(self, indices: np.ndarray) -> np.ndarray:
        """Return uint8, [N, H, W, C]."""
        return np.array(self.store.get_arrays(indices))

    def get_inputs(self, indices: np.ndarray) -> np.ndarray:
        """Return float32, [N, C, H, W]."""
        if self.preprocessing is not None:
            return self.preprocessing.normalize(self.get_pixels(indices))
        tensors = [cast(DatasetItem, self.images[index]).get_tensor() for index in indices]
        if len(shapes := {str(list(tensor.shape)) for tensor in tensors}) > 1:
            raise InputError(f"the Dataset's tensors differ in shape ({format_list(sorted(shapes), 3)}); resize them")
        return np.stack(tensors)


def _load_pixels(images: list[ImageSource], preprocessing: Preprocessing | None, index: int) -> np.ndarray:
    return cast(Preprocessing, preprocessing).prepare_input(images[index])
