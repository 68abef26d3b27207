"""Checkpoints with random weights."""

import msgspec

from grcnn.models import registry
from grcnn.models.checkpoint import copy_weights, save_checkpoint
from grcnn.models.model_config import ModelConfig
from grcnn.transforms.preprocessing import Preprocessing
from support.factories import create_perturbed_model

DETECTOR_SETTINGS = {
    "backbone": "grcnn_tiny",
    "backbone_settings": {"widths": (8, 16, 16), "steps": (1, 1, 1)},
    "head_channels": 8,
    "head_depth": 1,
    "first_stride": 4,
    "anchor_sizes": (16, 32),
    "num_classes": 2,
}


def save_random_model(directory, architecture, settings, **preprocessing_overrides):
    network = create_perturbed_model(architecture, **settings)
    network_config, task = network.config, registry.get_task_name(network.config)
    defaults = {
        "size": getattr(network_config, "min_input_size", (32, 32)),
        "fit": getattr(network_config, "fit", "scaled" if task == "detect" else "stretch"),
        "mean": (0.0,) * network_config.in_channels,
        "std": (1.0,) * network_config.in_channels,
    }
    config = ModelConfig(
        task=task,
        architecture=architecture,
        network=msgspec.structs.asdict(network_config),
        preprocessing=Preprocessing(**defaults | preprocessing_overrides),
        labels=list("0123456789")[: network_config.num_classes],
    )
    save_checkpoint(directory, config, copy_weights(network))
    return directory
