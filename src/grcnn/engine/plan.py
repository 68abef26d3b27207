"""The input and the output of run planning."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from grcnn.engine.recipe import Recipe
from grcnn.engine.task import Task
from grcnn.errors import UsageError
from grcnn.models.checkpoint import Weights
from grcnn.models.configs.backbones import NetworkConfig
from grcnn.models.model_config import ModelConfig
from grcnn.runtime.cost_model import Cost


@dataclass(frozen=True)
class SourceModel:
    """A model to fine-tune."""

    name: str
    config: ModelConfig
    weights: Weights


@dataclass(frozen=True, kw_only=True)
class RunRequest:
    architecture: str | None
    model: NetworkConfig | nn.Module  # a config to adapt to the data, or a module to train unchanged
    is_model_named: bool  # if False, the task may select another model for the data
    data: Any
    recipe: str
    settings: Mapping[str, Any]
    source: SourceModel | None
    device: torch.device
    flops_per_second: float
    start_time: float  # of the run, by `time.monotonic()`

    @property
    def has_weights(self) -> bool:
        return self.source is not None or not isinstance(self.model, NetworkConfig)

    def validate_pretrained(self, pretrained: bool | None) -> None:
        if pretrained and self.has_weights:
            raise UsageError("`pretrained=True` would replace the given weights; omit it")


@dataclass(frozen=True)
class RunPlan:
    task: Task
    network: nn.Module
    recipe: Recipe
    data_digest: str
    cost: Cost
    epoch_seconds: float  # an estimate
