"""Captures the tensors that a model's gated backbone receives for each input.

The model's own predictor prepares the inputs, so this covers every task: rectified words, normalized ink, AMAPs.
"""

import copy
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from grcnn.analysis.hooks import recurrent_layers
from grcnn.errors import UsageError
from grcnn.io.inputs import iter_inputs
from grcnn.runtime.predictor import BasePredictor, Failure


class CapturedInput(NamedTuple):
    name: str
    tensor: Tensor  # [C, H, W]


class InputCapture:
    """A runner for a float32 copy of the predictor's network that records the backbone's first input."""

    def __init__(self, predictor: BasePredictor[Any]) -> None:
        if predictor.network is None:
            raise UsageError("an exported file does not expose its gates; inspect the checkpoint that it came from")
        self.network_config = predictor.runner.network_config
        self._model: Any = copy.deepcopy(predictor.network).float().eval().requires_grad_(False)
        self._device = next(self._model.parameters()).device
        paths = [name.split(".") for name in recurrent_layers(self._model, gated=True)]
        if not paths:
            raise UsageError(f"{predictor.config.architecture or 'this module'} has no gates; inspect a gated model")
        path = paths[0][:-1]
        while any(other[: len(path)] != path for other in paths) or self._is_container(path):
            path.pop()
        self.backbone: nn.Module = self._model.get_submodule(".".join(path))  # the gated layers' common ancestor
        self._predictor = type(predictor)(predictor.config, self._model, self)
        self._captured: Tensor | None = None

    def _is_container(self, path: list[str]) -> bool:
        return isinstance(self._model.get_submodule(".".join(path)), nn.ModuleList | nn.ModuleDict)

    def capture_inputs(self, inputs: Any) -> Iterator[CapturedInput | Failure]:
        """If the model derives several views from an input, such as segments or region proposals, yield the first."""
        for image in iter_inputs(inputs, pen=self._predictor.config.takes_strokes):
            result = next(self._predictor.stream([image]))
            captured, self._captured = self._captured, None
            if captured is not None:
                yield CapturedInput(image.name, captured)
            else:
                yield result if isinstance(result, Failure) else Failure(image.name, f"{image.name}: is blank")

    @torch.no_grad()
    def run_batch(self, inputs: np.ndarray) -> np.ndarray:
        def record_input(_module: nn.Module, arguments: tuple[Tensor, ...]) -> None:
            if self._captured is None:
                self._captured = arguments[0][0].clone()

        with ExitStack() as hooks:
            for module in self.backbone.modules():  # a detector calls the backbone's children, but not its `forward`
                hooks.enter_context(module.register_forward_pre_hook(record_input))
            return self._model(torch.from_numpy(inputs).to(self._device)).numpy(force=True)

    @torch.no_grad()
    def run_part(self, name: str, *inputs: np.ndarray) -> list[np.ndarray]:
        outputs = self._model.parts()[name](*(torch.from_numpy(array).to(self._device) for array in inputs))
        return [output.numpy(force=True) for output in outputs]

    def warm_up(self, example: np.ndarray, sample_count: int = 0) -> None:
        """Do nothing: this runner is never compiled."""
