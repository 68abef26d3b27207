"""The model to time, as a checkpoint directory that each variant's process loads."""

import math
import os
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import torch
from torch import Tensor, nn

from grcnn.deploy.dummy_inputs import DETECTION_TASKS, create_dummy_batch
from grcnn.errors import UsageError
from grcnn.models import factory, registry
from grcnn.models.checkpoint import copy_weights, save_checkpoint
from grcnn.models.configs.recognition import RecognizerConfig
from grcnn.models.factory import build_network
from grcnn.models.model_config import ModelConfig, TaskName
from grcnn.read.forms.region_proposals import REGION_SIZE
from grcnn.read.planning import build_preprocessing
from grcnn.runtime.cost_model import measure_cost
from grcnn.transforms.preprocessing import Fit, Preprocessing, compute_padded_size

_LINE_ASPECT_RATIO = 4  # of a line
_DETECTION_SIDE = 512
_RESNET_FLOPS, _RESNET_SIDE = 8.2e9, 224  # of ResNet-50


class Workload(NamedTuple):
    directory: Path
    size: tuple[int, int]  # of the network's inputs
    is_trained: bool

    def load_model(self, count: int) -> tuple[ModelConfig, nn.Module, Tensor]:
        """Return the config, the network and a batch of `count` inputs."""
        config, network = factory.load_model(self.directory)
        return config, network, create_dummy_batch(config, network, count, self.size)


def create_workload(model: str | os.PathLike[str], size: int | None, scratch: Path, **settings: Any) -> Workload:
    """An architecture gets random weights. `size` is an image's side, or a text line's width."""
    name = os.fspath(model)
    is_trained = name not in registry.ARCHITECTURES or Path(name).exists()
    directory = (
        factory.resolve_checkpoint_directory(name)
        if is_trained
        else _save_untrained_model(name, size, scratch / name, settings)
    )
    config = factory.read_model_config(directory)
    if config.preprocessing is None or config.architecture is None:
        raise UsageError(f"{name}: was trained from your own module or tensors, which bench cannot rebuild")
    height, width = config.preprocessing.size
    if config.preprocessing.fit == Fit.PAGE:
        height, width = REGION_SIZE
    elif config.task == TaskName.READ:
        width = config.preprocessing.compute_width(height, size or _LINE_ASPECT_RATIO * height)
    elif size and config.architecture != "lenet5":
        height = width = size
    return Workload(
        directory, compute_padded_size(height, width) if config.task in DETECTION_TASKS else (height, width), is_trained
    )


def create_resnet_baseline(workload: Workload, scratch: Path) -> Workload | None:
    """ResNet-50 at the input size at which it has about the same FLOPs, if there is one."""
    _, network, inputs = workload.load_model(1)
    side = _RESNET_SIDE * math.sqrt(measure_cost(network, inputs).flops / _RESNET_FLOPS)
    rounded = 32 * round(side / 32)
    return create_workload("gated_resnet50", rounded, scratch / "beside", gated=False) if rounded else None


def _save_untrained_model(architecture: str, size: int | None, directory: Path, settings: dict[str, Any]) -> Path:
    network_config = registry.get_network_config(architecture, settings)
    task, channels = registry.get_task_name(network_config), network_config.in_channels
    normalization: dict[str, Any] = {"mean": (0.5,) * channels, "std": (0.25,) * channels}
    if isinstance(network_config, RecognizerConfig):
        preprocessing = build_preprocessing(network_config, network_config.min_input_size, network_config.fit)
    elif task in DETECTION_TASKS:
        preprocessing = Preprocessing(size=(size or _DETECTION_SIDE,) * 2, fit=Fit.SCALED, **normalization)
    else:
        side = size if size and architecture != "lenet5" else network_config.max_input_size
        preprocessing = Preprocessing(size=(side, side), **normalization)
        network_config = network_config.adapt_to_size((side, side))
    labels = [
        chr(ord("0") + number) if task == TaskName.READ else str(number) for number in range(network_config.num_classes)
    ]
    network_settings = msgspec.structs.asdict(network_config)
    config = ModelConfig(
        task=task, architecture=architecture, network=network_settings, preprocessing=preprocessing, labels=labels
    )
    with torch.random.fork_rng([]), torch.no_grad():
        torch.manual_seed(0)
        network = build_network(network_config)
        _randomize_batch_norms(
            network,
            create_dummy_batch(
                config, network, 2, REGION_SIZE if preprocessing.fit == Fit.PAGE else preprocessing.size
            ),
        )
    save_checkpoint(directory, config, copy_weights(network))
    return directory


def _randomize_batch_norms(network: nn.Module, inputs: Tensor) -> None:
    """Otherwise activations would overflow, and an exporter would merge the identical initial BatchNorms."""
    for norm in network.modules():
        if isinstance(norm, nn.BatchNorm2d):
            norm.momentum = 1.0
            for parameter in norm.parameters():
                parameter.add_(torch.rand_like(parameter), alpha=0.2)
    network.train()(inputs)
