"""The predictor base class. Only a predictor's runner may need torch."""

from __future__ import annotations  # or inspect.signature would look for `nn`

import inspect
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass
from itertools import batched
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
from PIL import Image

from grcnn.errors import InputError, UsageError, find_synonym
from grcnn.io.images import ImageSource
from grcnn.io.inputs import iter_inputs
from grcnn.models.model_config import ModelConfig

if TYPE_CHECKING:
    from torch import nn


class Runner(Protocol):
    """A network in eval mode, from arrays to arrays."""

    @property
    def network_config(self) -> Any:
        """The config of the network's architecture."""

    def run_batch(self, inputs: np.ndarray) -> np.ndarray: ...

    def run_part(self, name: str, *inputs: np.ndarray) -> Sequence[np.ndarray]:
        """Run one of the network's `parts`: the subnetworks that a beam search calls step by step."""

    def warm_up(self, example: np.ndarray, sample_count: int = 0) -> None:
        """Do the one-time work for batches like `example`. `sample_count` is the size of the job, if it is known."""


class Result(Protocol):
    @property
    def input(self) -> str: ...

    @property
    def rejected(self) -> bool: ...

    def as_dict(self) -> dict[str, Any]: ...

    def list_predictions(self) -> list[tuple[str, float]]:
        """Return the most probable labels or texts, with their confidences."""

    def draw(self, image: Image.Image, path: Path) -> object: ...


@dataclass(frozen=True)
class Failure:
    """An input that could not be read."""

    input: str
    error: str

    def as_dict(self) -> dict[str, Any]:
        return asdict(self)


def batch_images(images: Iterator[ImageSource], batch_size: int) -> Iterator[tuple[ImageSource, ...]]:
    """Read no image beyond the current batch, so that `batch_size=1` yields each frame of a live source at once."""
    if not isinstance(batch_size, Integral) or batch_size < 1:
        raise UsageError(f"`batch_size` must be a positive integer, got {batch_size!r}")
    return batched(images, batch_size, strict=False)


class BasePredictor[R: Result]:
    """Call it with images to get a list of results. `network` is the torch module; None for an ONNX file."""

    # Takes the images, `top`, `min_confidence`, and the task's options by keyword.
    _predict_images: Callable[..., Iterator[tuple[ImageSource, R | Failure]]]

    default_top, default_min_confidence = 1, 0.0

    def __init__(self, config: ModelConfig, network: nn.Module | None, runner: Runner) -> None:
        self.config, self.network, self.runner = config, network, runner

    @property
    def labels(self) -> list[str]:
        return self.config.labels

    def __call__(self, inputs: Any, **options: Any) -> list[R]:
        """Return a result for each image or page, in order. An unreadable input raises `InputError`.

        The options are `top`, `min_confidence`, and those of the model's task.
        """
        results = []
        for result in self.stream(inputs, **options):
            if isinstance(result, Failure):
                raise InputError(result.error)
            results.append(result)
        return results

    def stream(self, inputs: Any, **options: Any) -> Iterator[R | Failure]:
        """Yield results as they are computed, with a `Failure` for each unreadable input."""
        return (result for _, result in self.stream_with_images(inputs, **options))

    def stream_with_images(
        self, inputs: Any, *, top: int | None = None, min_confidence: float | None = None, **options: Any
    ) -> Iterator[tuple[ImageSource, R | Failure]]:
        top = self.default_top if top is None else top
        min_confidence = self.default_min_confidence if min_confidence is None else min_confidence
        if not isinstance(top, Integral) or top < 1:
            raise UsageError(f"`top` must be a positive integer, got {top!r}")
        if not 0 <= min_confidence < 2:  # a threshold just above 1 rejects everything
            raise UsageError(f"`min_confidence` must be in [0, 1], got {min_confidence!r}; write 93% as 0.93")
        images = iter_inputs(inputs, pen=self.config.takes_strokes)
        return self._predict_images(images, top, min_confidence, **self.validate_options(options, self._predict_images))

    def validate_options(self, options: dict[str, Any], function: Callable[..., Any]) -> dict[str, Any]:
        """Return the options that are not None, provided that `function` accepts them."""
        given = {name: value for name, value in options.items() if value is not None}
        if not given:
            return given
        parameters = inspect.signature(function).parameters
        if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
            return given
        if unknown := [name for name in given if name not in parameters]:
            synonym = find_synonym(unknown[0], parameters)
            hint = f"use `{synonym}`" if synonym else "omit it"
            raise UsageError(f"a model with the task {self.config.task!r} takes no `{unknown[0]}`; {hint}")
        return given
