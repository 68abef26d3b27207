"""Splits a classifier into the encoder that computes embeddings and the layer that classifies them."""

import copy
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from grcnn.errors import UsageError
from grcnn.models.backbones.lenet.network import LeNet5
from grcnn.runtime.torch_runner import TorchRunner


class _LeNetEncoder(nn.Module):
    def __init__(self, network: LeNet5) -> None:
        super().__init__()
        self.network = network

    def forward(self, images: Tensor) -> Tensor:
        return self.network.forward_features(images).flatten(1)


class Embedder:
    """Takes LeNet-5, or any module with timm's `get_classifier` and `reset_classifier` methods."""

    def __init__(self, network: nn.Module) -> None:
        encoder: Any = copy.deepcopy(network)
        if isinstance(network, LeNet5):
            output, temperature = copy.deepcopy(network.output).cpu(), network.config.temperature
            self._classifier = lambda features: output(features[..., None, None]).flatten(1) / -temperature
            encoder = _LeNetEncoder(encoder)
        elif hasattr(network, "reset_classifier"):
            self._classifier = encoder.get_classifier().cpu()
            encoder.reset_classifier(0)
        else:
            name = type(network).__name__
            raise UsageError(f"`embeddings` requires timm's get_classifier and reset_classifier, which {name} lacks")
        self._runner = TorchRunner(encoder.eval())

    @torch.no_grad()
    def run_batch(self, inputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """[N, C, H, W] -> the logits, [N, classes], and the embeddings, [N, D]."""
        embeddings = self._runner.run_batch(inputs)
        return self._classifier(torch.from_numpy(embeddings)).numpy(), embeddings
