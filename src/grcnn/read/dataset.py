"""Labeled line crops at the network's input height."""

from collections import defaultdict
from collections.abc import Collection
from typing import cast

import numpy as np

from grcnn.datasets.image_store import ImageStore
from grcnn.datasets.samples import Samples
from grcnn.errors import format_list
from grcnn.models.configs.recognition import ChequeConfig, RecognizerConfig
from grcnn.models.model_config import ModelConfig
from grcnn.read.batching import append_segment_channel, is_segmenter
from grcnn.read.metrics import normalize_text
from grcnn.transforms.preprocessing import Preprocessing
from grcnn.utils.logging import logger


class LineDataset(ImageStore):
    """Decodes every image once, to find `errors` and `widths`. Its arrays are uint8 [H, W, C], each of its own W."""

    def __init__(self, samples: Samples, config: ModelConfig, network: RecognizerConfig, memory_bytes: float) -> None:
        super().__init__(samples.images, self._prepare_sample)
        self.samples, self.preprocessing, self._network = samples, cast(Preprocessing, config.preprocessing), network
        self.widths, self._piece_counts = np.zeros((2, len(samples)), np.int32)
        for index, sizes in self.scan(memory_bytes, self._measure_line).items():
            self.widths[index], self._piece_counts[index] = sizes

    def fits_label(self, index: int, text: str) -> bool:
        """CTC needs enough frames for `text`, and a segmenter needs a piece for each character."""
        return self._network.can_emit(text, int(self.widths[index])) and len(text) <= self._piece_counts[index]

    def _prepare_sample(self, index: int) -> np.ndarray:
        return self.preprocessing.prepare_input(self.images[index])

    def _measure_line(self, pixels: np.ndarray) -> tuple[int, int]:
        """Return the width and the piece count. Without a segmenter, each column counts as a piece."""
        if not is_segmenter(self._network) or isinstance(self._network, ChequeConfig):
            return pixels.shape[1], pixels.shape[1]
        piece_map = append_segment_channel(self.preprocessing.normalize(pixels[None]), self._network)[0, -1]
        return pixels.shape[1], len(np.unique(piece_map))


def report_invalid_labels(dataset: LineDataset, alphabet: Collection[str], protocol: str, consequence: str) -> set[int]:
    """Log the samples whose label the network cannot emit, with their `consequence`, and return their indices."""
    indices_by_cause: dict[str, list[int]] = defaultdict(list)
    characters, samples = set(alphabet), dataset.samples
    for index, label in enumerate(samples.labels):
        text = normalize_text(label, protocol)
        if not label:
            indices_by_cause["are empty"].append(index)
        elif not characters.issuperset(text):
            indices_by_cause["have characters outside the alphabet"].append(index)
        elif index not in dataset.errors and not dataset.fits_label(index, text):
            indices_by_cause["are too long for their images"].append(index)
    for cause, indices in indices_by_cause.items():
        names = [f"{samples.images[index].name} ({samples.labels[index][:40]!r})" for index in indices]
        logger.warning(f"{len(indices):,} labels {cause}, and {consequence}: {format_list(names)}")
    return {index for indices in indices_by_cause.values() for index in indices}
