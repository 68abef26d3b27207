"""The `imagenet` model: timm's ResNet-50 weights, converted to a checkpoint on first use."""

from pathlib import Path

import msgspec

from grcnn.models.configs.backbones import ResNetConfig
from grcnn.models.configs.presets import BACKBONES, IMAGENET_STATISTICS
from grcnn.models.model_config import CONFIG_FILE, WEIGHTS_FILE, ModelConfig, TaskName
from grcnn.transforms.preprocessing import Preprocessing
from grcnn.utils.logging import logger

IMAGENET_INPUTS = {"size": (224, 224), "fit": "crop", **IMAGENET_STATISTICS}
_ARCHITECTURE = "gated_resnet50"


def get_imagenet_labels() -> tuple[list[str], list[str]]:
    """Return the 1,000 class names and their WordNet ids."""
    from timm.data import ImageNetInfo
    from torchvision.models import ResNet50_Weights

    return ResNet50_Weights.IMAGENET1K_V1.meta["categories"], ImageNetInfo().label_names()


def prepare_imagenet_checkpoint() -> Path:
    """Return the checkpoint's directory, in the Hugging Face assets cache."""
    from huggingface_hub import cached_assets_path

    network_config = BACKBONES[_ARCHITECTURE][0]
    assert isinstance(network_config, ResNetConfig)
    directory = cached_assets_path("grcnn", "imagenet", network_config.resnet)
    if (directory / CONFIG_FILE).exists() and (directory / WEIGHTS_FILE).exists():
        return directory
    from grcnn.models.backbones.gated_resnet import build_gated_resnet, load_imagenet_weights
    from grcnn.models.checkpoint import copy_weights, save_checkpoint

    logger.info(
        f"Fetching timm/{network_config.resnet} (102 MB) and converting it into {directory}; this happens once."
    )
    network = build_gated_resnet(network_config)
    load_imagenet_weights(network, network_config.resnet)
    labels, label_ids = get_imagenet_labels()
    config = ModelConfig(
        task=TaskName.CLASSIFY,
        architecture=_ARCHITECTURE,
        network=msgspec.structs.asdict(network_config),
        preprocessing=msgspec.convert(IMAGENET_INPUTS, Preprocessing),
        labels=labels,
        label_ids=label_ids,
        pretrained=True,
    )
    save_checkpoint(directory, config, copy_weights(network))
    return directory
