"""The interface between a task and the trainer."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from torch import Tensor

from grcnn.engine.train_step import Forward, TrainStep
from grcnn.models.model_config import ModelConfig
from grcnn.runtime.torch_runner import TorchRunner

type Batch = tuple[Tensor, ...]
type Metrics = dict[str, float]


class BatchSource(Protocol):
    """The training samples. It may be copied into worker processes."""

    @property
    def in_memory(self) -> bool: ...

    def __len__(self) -> int: ...

    def get_batch_keys(self, rng: np.random.Generator) -> np.ndarray | None:
        """Return a sort key for each sample, if samples with similar keys should share a batch."""

    def load_batch(self, indices: np.ndarray) -> Batch:
        """The first tensor is the network's input. The global RNGs are seeded, and may be used."""


class Task(Protocol):
    """Every process makes every call. Evaluate with `predict_split`, which shards it and applies the time budget."""

    @property
    def config(self) -> ModelConfig: ...

    @property
    def samples(self) -> BatchSource: ...

    @property
    def train_step_type(self) -> type[TrainStep]: ...

    @property
    def final_sample_count(self) -> int:
        """The number of samples evaluated after the last step; a budget in minutes reserves time for them."""

    @property
    def state(self) -> dict[str, Any]:
        """Plain values that the trainer saves and restores. Replace them; do not mutate them in place."""

    def before_step(self, progress: float, get_runner: Callable[[], TorchRunner]) -> None:
        """`progress` is from 0 to 1. Under a budget in minutes, the runner raises `TimeoutError` after a time limit."""

    def compute_loss(self, network: Forward, batch: Batch, epoch: int, indices: np.ndarray) -> Tensor:
        """Return the mean loss of `batch`, which is on the training device."""

    def validate(self, get_runner: Callable[[], TorchRunner]) -> Metrics:
        """Return an epoch's metrics. The first whose name starts with `val_` selects the model; higher is better."""

    def evaluate_final(self, runner: TorchRunner, plots: Path | None) -> Metrics:
        """Evaluate the selected model, and write plots into the directory `plots` unless it is None."""
