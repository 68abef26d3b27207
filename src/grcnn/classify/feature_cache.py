"""Fine-tuning of a backbone's last stage on cached outputs of its frozen earlier stages."""

import tempfile
import weakref
from collections import OrderedDict
from functools import partial
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn

from grcnn.classify.dataset import ClassificationDataset
from grcnn.engine.recipe import Recipe
from grcnn.engine.train_step import TrainStep
from grcnn.models.backbones.classifier import Classifier
from grcnn.runtime.torch_runner import TorchRunner
from grcnn.runtime.tuning import Tuning

_FLOAT16_MAX = float(np.finfo(np.float16).max)


class Stages(nn.Sequential):
    """Consecutive modules of a `Classifier`. The backends optimize only this package's module types."""


def split_last_stage(network: Classifier) -> tuple[Stages, Stages]:
    """Return the modules before the last recurrent layer, and that layer with the head. Weights are shared."""
    pairs = zip(network.layers, network.transitions, strict=False)
    frozen = Stages(network.stem, *(module for pair in pairs for module in pair))
    return frozen, Stages(OrderedDict(layer=network.layers[-1], head=network.head))


class FeatureCache:
    """One float16 feature map per sample, in memory up to `memory_bytes` and otherwise in a temporary file."""

    def __init__(self, dataset: ClassificationDataset, runner: TorchRunner, memory_bytes: float) -> None:
        self._compute_features = partial(_compute_features, dataset, runner)
        self._file = tempfile.SpooledTemporaryFile(max(1, int(memory_bytes)))  # noqa: SIM115 (closed by `finalize`)
        weakref.finalize(self, self._file.close)
        self._offsets: dict[int, int] = {}
        self._shape: tuple[int, ...] = ()

    def get_features(self, indices: np.ndarray) -> Tensor:
        """Return float32, [N, C, H, W]. Samples that are not cached yet are computed and stored."""
        if missing := [index for index in indices.tolist() if index not in self._offsets]:
            for index, features in zip(missing, self._compute_features(np.array(missing)), strict=True):
                self._shape, offset = features.shape, self._file.seek(0, 2)
                self._file.write(features.tobytes())
                self._offsets[index] = offset
        batch = np.empty((len(indices), *self._shape), np.float16)
        for index, features in zip(indices.tolist(), batch, strict=True):
            self._file.seek(self._offsets[index])
            self._file.readinto(features)
        return torch.from_numpy(batch).float().permute(0, 3, 1, 2)


def _compute_features(dataset: ClassificationDataset, runner: TorchRunner, indices: np.ndarray) -> np.ndarray:
    features = runner(torch.from_numpy(dataset.get_inputs(indices))).clamp_(-_FLOAT16_MAX, _FLOAT16_MAX)
    return features.permute(0, 2, 3, 1).half().numpy(force=True)


class LastStageStep(TrainStep):
    """Runs and optimizes only the last stage, whose inputs are cached features. It saves the whole network."""

    def __init__(self, network: nn.Module, sample: Tensor, recipe: Recipe, tuning: Tuning) -> None:
        frozen, last_stage = split_last_stage(cast(Classifier, network.to(sample.device)))
        with torch.no_grad():
            features = frozen.eval()(sample)
        super().__init__(last_stage, features, recipe, tuning)
        self.network = network
