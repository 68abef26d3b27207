"""Synthetic inputs for tracing and verification, and the dynamic axes of a network."""

from typing import Any, cast

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from grcnn.models.backbones.classifier import Classifier
from grcnn.models.model_config import ModelConfig, TaskName
from grcnn.read.batching import append_segment_channel
from grcnn.read.forms.region_proposals import REGION_SIZE
from grcnn.transforms.preprocessing import Fit, Preprocessing, compute_padded_size

DETECTION_TASKS = (TaskName.DETECT, TaskName.DETECT_TEXT)  # their inputs have any padded size
_MAX_SIDE = 256  # along a dynamic axis
_BLOB_SIZE = 4  # pixels


def get_dynamic_axes(config: ModelConfig, network: nn.Module) -> dict[int, str]:
    if config.task == TaskName.READ:
        return {0: "batch"} | ({} if cast(Preprocessing, config.preprocessing).fit == Fit.PAGE else {3: "width"})
    return {0: "batch"} | (
        {2: "height", 3: "width"} if config.task in DETECTION_TASKS or type(network) is Classifier else {}
    )


def create_example(config: ModelConfig, network: nn.Module, count: int, growth: int = 0) -> Tensor:
    """Return `count` deterministic inputs, enlarged by `growth` pixels along the dynamic axes."""
    preprocessing, dynamic_axes = cast(Preprocessing, config.preprocessing), get_dynamic_axes(config, network)
    height, width = REGION_SIZE if preprocessing.fit == Fit.PAGE else preprocessing.size
    height = min(height, _MAX_SIDE) + growth if 2 in dynamic_axes else height
    width = min(width, _MAX_SIDE) + 2 * growth if 3 in dynamic_axes else width
    return create_dummy_batch(
        config,
        network,
        count,
        compute_padded_size(height, width) if config.task in DETECTION_TASKS else (height, width),
    )


def create_dummy_batch(config: ModelConfig, network: nn.Module, count: int, size: tuple[int, int]) -> Tensor:
    """Return smooth random images, normalized as the predictor does."""
    preprocessing, (height, width) = cast(Preprocessing, config.preprocessing), size
    rng, image_count = np.random.default_rng([count, *size]), 2 if preprocessing.fit == Fit.PAGE else 1
    blobs = rng.integers(
        -100, 256, (count * image_count * preprocessing.channels, height // _BLOB_SIZE + 1, width // _BLOB_SIZE + 1)
    )
    pixels = np.stack(
        [np.asarray(Image.fromarray(blob.clip(0).astype(np.uint8)).resize((width, height))) for blob in blobs]
    )
    inputs = preprocessing.normalize(pixels.reshape(count, -1, height, width).transpose(0, 2, 3, 1))
    network_config: Any = getattr(network, "config", None)
    return torch.from_numpy(np.ascontiguousarray(append_segment_channel(inputs, network_config)))
