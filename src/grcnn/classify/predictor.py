"""Classifies images, and computes their embeddings."""

from __future__ import annotations  # `nn` is imported only for type checking

from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from grcnn.classify.results import REJECT_THRESHOLD, Alternative, Classification, rank_classes
from grcnn.errors import InputError, UsageError
from grcnn.io.images import ImageSource
from grcnn.io.parallel import map_images
from grcnn.models.model_config import ModelConfig
from grcnn.runtime.predictor import BasePredictor, Failure, Runner, batch_images
from grcnn.transforms.preprocessing import Fit, Preprocessing

if TYPE_CHECKING:
    from torch import nn

    from grcnn.classify.embedding import Embedder

_BATCH_SIZE = 64


class ClassificationPredictor(BasePredictor[Classification]):
    def __init__(self, config: ModelConfig, network: nn.Module | None, runner: Runner) -> None:
        super().__init__(config, network, runner)
        self.default_min_confidence = 0.0 if config.rubbish_logit is None else REJECT_THRESHOLD

    def embed(self, inputs: Any, *, batch_size: int | None = None) -> np.ndarray:
        """Return the input of the classification layer for each image, float32, [N, D]."""
        return np.array([result.embedding for result in self(inputs, embeddings=True, batch_size=batch_size)])

    @cached_property
    def _embedder(self) -> Embedder:
        if self.network is None:
            raise UsageError("an exported file has no `embeddings`; use the checkpoint that it was exported from")
        from grcnn.classify.embedding import Embedder

        return Embedder(self.network)

    def _predict_images(
        self,
        images: Iterator[ImageSource],
        top: int,
        min_confidence: float,
        batch_size: int = _BATCH_SIZE,
        embeddings: bool = False,
    ) -> Iterator[tuple[ImageSource, Classification | Failure]]:
        preprocessing = self.config.preprocessing
        if preprocessing is None:
            raise UsageError("this model was trained on your Dataset's tensors; call its .network on such tensors")
        for batch in batch_images(images, batch_size):
            prepared = map_images(preprocessing.prepare_input, batch)
            arrays = [pixels for pixels in prepared if isinstance(pixels, np.ndarray)]
            outputs = self._classify_arrays(arrays, preprocessing, top, embeddings)
            for image, pixels in zip(batch, prepared, strict=True):
                if isinstance(pixels, InputError):
                    yield image, Failure(image.name, str(pixels))
                    continue
                alternatives, embedding = next(outputs)
                is_blank = preprocessing.fit == Fit.GLYPH and not pixels.any()
                alternatives = (Alternative(alternatives[0].label, 0.0),) if is_blank else alternatives
                best = alternatives[0]
                rejected = is_blank or best.confidence < min_confidence
                yield image, Classification(image.name, best.label, best.confidence, rejected, alternatives, embedding)

    def _classify_arrays(
        self, arrays: list[np.ndarray], preprocessing: Preprocessing, top: int, embeddings: bool
    ) -> Iterator[tuple[tuple[Alternative, ...], np.ndarray | None]]:
        inputs = preprocessing.normalize(np.stack(arrays))
        logits, vectors = self._embedder.run_batch(inputs) if embeddings else (self.runner.run_batch(inputs), None)
        classes, probabilities = (array.tolist() for array in rank_classes(logits, top, self.config.rubbish_logit))
        for row, indices in enumerate(classes):
            alternatives = tuple(
                map(Alternative, (self.labels[index] for index in indices), probabilities[row], strict=True)
            )
            yield alternatives, None if vectors is None else vectors[row]
