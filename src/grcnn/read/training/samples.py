"""A recognizer's training samples: the labeled crops, followed by generated ones."""

import random
from collections.abc import Sequence

import numpy as np
import torch
from PIL import Image

from grcnn import gtn
from grcnn.engine.task import Batch
from grcnn.models.configs.recognition import REGION_SIZE, ChequeConfig, InkConfig, PenConfig, RecognizerConfig
from grcnn.read.batching import append_segment_channel
from grcnn.read.bidi import reorder_text
from grcnn.read.dataset import LineDataset
from grcnn.read.forms.region_proposals import propose_regions
from grcnn.read.generator.factory import Generator
from grcnn.read.training.augment import collate_lines
from grcnn.read.training.recipes import ReadRecipe

_LOG_WIDTH_JITTER = 0.15  # so that a small data set's batches differ between epochs
_REGION_COUNT_MULTIPLE = 32  # few distinct shapes keep the convolution primitives cached


class TextTrainingSamples:
    def __init__(
        self,
        dataset: LineDataset,
        indices: Sequence[int],
        generator: Generator | None,
        network: RecognizerConfig,
        symbols: gtn.Symbols,
        recipe: ReadRecipe,
    ) -> None:
        """`indices` select the trainable samples of `dataset`."""
        self.dataset, self.indices, self.generator = dataset, np.array(indices, np.int64), generator
        self.network, self.symbols, self.recipe = network, symbols, recipe

    @property
    def in_memory(self) -> bool:
        return self.dataset.in_memory and self.generator is None

    def __len__(self) -> int:
        return len(self.indices) + (self.recipe.generated if self.generator else 0)

    def get_batch_keys(self, rng: np.random.Generator) -> np.ndarray:
        """Bucket the crops by width. Generated ones form their own bucket, as a batch of them has one width."""
        keys = np.full(len(self), np.inf)
        keys[: len(self.indices)] = np.log(self.dataset.widths[self.indices])
        return keys + rng.uniform(0, _LOG_WIDTH_JITTER, len(self))

    def load_batch(self, indices: np.ndarray) -> Batch:
        """Return inputs [N, C, H, W], labels in visual order [N, L] padded with 0, and origins [N].

        An origin is whether the sample is from `dataset`; for cheques, whose inputs are regions, it is the page index.
        """
        stored = self.indices[indices[indices < len(self.indices)]].tolist()
        crops, texts = self.dataset.get_arrays(stored), [self.dataset.samples.labels[index] for index in stored]
        if self.generator and len(stored) < len(indices):
            generated_crops, generated_texts = self._generate_lines(self.generator, len(indices) - len(stored))
            crops, texts = crops + generated_crops, texts + generated_texts
        preprocessing, origins = self.dataset.preprocessing, np.arange(len(crops)) < len(stored)
        if isinstance(self.network, ChequeConfig):
            pixels, origins = _collate_regions(crops)
        else:
            handwritten = isinstance(self.network, InkConfig) and not isinstance(self.network, PenConfig)
            pixels = collate_lines(crops, self.recipe.variation * origins, handwritten=handwritten)

        mean, std = (255 * torch.tensor(values)[:, None, None] for values in (preprocessing.mean, preprocessing.std))
        visual_texts = (reorder_text(text, self.symbols.values()) for text in texts)
        labels = [torch.tensor(self.symbols.encode(list(text)), dtype=torch.long) for text in visual_texts]
        inputs = torch.from_numpy(append_segment_channel(((pixels - mean) / std).numpy(), self.network))
        return inputs, torch.nn.utils.rnn.pad_sequence(labels, batch_first=True), torch.from_numpy(origins)

    def _generate_lines(self, generator: Generator, count: int) -> tuple[list[np.ndarray], list[str]]:
        preprocessing = self.dataset.preprocessing
        pixels, texts = generator.batch(random.getrandbits(62), count, preprocessing.size[0], preprocessing.channels)
        if pixels[0].shape[1] == preprocessing.compute_width(*pixels[0].shape[:2]):
            return list(pixels), texts
        images = (Image.fromarray(crop[..., 0] if crop.shape[2] == 1 else crop) for crop in pixels)
        return [preprocessing.prepare_image(image) for image in images], texts


def _collate_regions(pages: list[np.ndarray]) -> tuple[torch.Tensor, np.ndarray]:
    """Return the views of all region proposals and their page indices, padded with repeats of page index -1."""
    views = [propose_regions(np.array(page[..., 0])).views for page in pages]
    page_indices = np.repeat(np.arange(len(pages)), list(map(len, views)))
    count = (len(page_indices) // _REGION_COUNT_MULTIPLE + 1) * _REGION_COUNT_MULTIPLE
    pixels = torch.from_numpy(np.resize(np.concatenate(views), (count, *REGION_SIZE, 2))).permute(0, 3, 1, 2).float()
    return pixels, np.pad(page_indices, (0, count - len(page_indices)), constant_values=-1)
