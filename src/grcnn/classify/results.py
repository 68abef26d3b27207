"""A classifier's result for one image."""

import os
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
from PIL import Image

from grcnn.classify.plots import draw_class_probabilities
from grcnn.io.inputs import decode_input
from grcnn.utils.drawing import save_image

REJECT_THRESHOLD = 0.5  # the default `min_confidence` of a model that has a reject class


@dataclass(frozen=True)
class Alternative:
    label: str
    confidence: float


@dataclass(frozen=True)
class Classification:
    input: str
    label: str
    confidence: float
    rejected: bool  # `confidence` is below `min_confidence`, or a glyph model found no ink
    top: tuple[Alternative, ...]  # the most probable classes, starting with `label`
    embedding: np.ndarray | None = field(default=None, repr=False, compare=False)  # with `embeddings=True`

    def as_dict(self) -> dict[str, Any]:
        content = asdict(self)
        embedding = content.pop("embedding")
        return content if embedding is None else content | {"embedding": embedding.tolist()}

    def list_predictions(self) -> list[tuple[str, float]]:
        return [(item.label, item.confidence) for item in self.top]

    def draw(self, image: Any, path: str | os.PathLike[str] | None = None) -> Image.Image:
        """Return the input `image` beside its class probabilities, and save that to `path` if one is given."""
        return save_image(draw_class_probabilities(decode_input(image), self.list_predictions(), self.rejected), path)


def rank_classes(logits: np.ndarray, count: int, reject_logit: float | None = None) -> tuple[np.ndarray, np.ndarray]:
    """[N, classes] -> the top classes and their probabilities, [N, count] each. `reject_logit` joins the softmax."""
    extra_logit = -np.inf if reject_logit is None else reject_logit
    padded = np.pad(logits.astype(np.float64), ((0, 0), (0, 1)), constant_values=extra_logit)
    exponentials = np.exp(padded - padded.max(1, keepdims=True))
    classes = np.argsort(-logits, axis=1, kind="stable")[:, :count]
    return classes, np.take_along_axis(exponentials, classes, 1) / exponentials.sum(1, keepdims=True)
