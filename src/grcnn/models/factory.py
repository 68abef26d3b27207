"""Building networks from configs, and loading them from checkpoints."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any, overload

from msgspec.structs import asdict, replace
from torch import nn

from grcnn.errors import InputError, UsageError
from grcnn.models.backbones.classifier import Classifier
from grcnn.models.checkpoint import SkipWeightInit, Weights, load_weights, read_weights
from grcnn.models.configs.backbones import LeNetConfig, NetworkConfig, PaperConfig, ResNetConfig, TinyConfig
from grcnn.models.configs.detection import CUSTOM_BACKBONE, DetectorConfig
from grcnn.models.configs.presets import IMAGENET_STATISTICS
from grcnn.models.configs.recognition import (
    AsterConfig,
    ChequeConfig,
    CrnnConfig,
    InkConfig,
    TinyRecognizerConfig,
)
from grcnn.models.configs.text_detection import DBNetConfig
from grcnn.models.limits import limit_parameter_count
from grcnn.models.model_config import CONFIG_FILE, WEIGHTS_FILE, ModelConfig, read_versioned
from grcnn.models.paths import resolve_checkpoint_directory
from grcnn.models.validation import validate_model_config

if TYPE_CHECKING:
    from grcnn.models.detection.detector import Detector


@overload
def build_network(config: DetectorConfig, *, pretrained: bool = False) -> Detector: ...
@overload
def build_network(config: NetworkConfig, *, pretrained: bool = False) -> nn.Module: ...
def build_network(config: NetworkConfig, *, pretrained: bool = False) -> nn.Module:
    """Build the network that `config` describes. With `pretrained`, it or its backbone gets ImageNet weights."""
    if pretrained and not (isinstance(config, ResNetConfig) or hasattr(config, "backbone_config")):
        raise UsageError("only the gated ResNets have ImageNet weights; `grcnn import` converts the GRCNN authors'")
    with limit_parameter_count():
        return _construct_network(config, pretrained)


def _construct_network(config: NetworkConfig, pretrained: bool) -> nn.Module:
    """Subclasses precede their bases. Imports are deferred, because timm and torchvision take seconds to load."""
    match config:
        case PaperConfig():
            from grcnn.models.backbones.grcnn import build_paper_network

            return build_paper_network(config)
        case TinyConfig():
            from grcnn.models.backbones.grcnn_tiny import build_tiny_network

            return build_tiny_network(config)
        case ResNetConfig():
            from grcnn.models.backbones.gated_resnet import build_gated_resnet, load_imagenet_weights

            network = build_gated_resnet(config)
            if pretrained:
                load_imagenet_weights(network, config.resnet)
            return network
        case LeNetConfig():
            from grcnn.models.backbones.lenet.network import LeNet5

            return LeNet5(config)
        case ChequeConfig():
            from grcnn.models.recognition.cheque import ChequeNetwork

            return ChequeNetwork(config)
        case InkConfig():
            from grcnn.models.recognition.ink import InkNetwork

            return InkNetwork(config)
        case TinyRecognizerConfig():
            from grcnn.models.recognition.crnn import build_tiny_crnn

            return build_tiny_crnn(config)
        case CrnnConfig():
            from grcnn.models.recognition.crnn import build_crnn

            return build_crnn(config)
        case AsterConfig():
            from grcnn.models.recognition.aster import Aster

            return Aster(config)
        case DetectorConfig():
            from grcnn.models.detection.detector import build_detector

            if config.backbone_config is None:
                raise UsageError(
                    "the detector has a custom backbone; in Python, also pass a new instance of that module"
                )
            return build_detector(config, build_network(config.backbone_config, pretrained=pretrained))
        case DBNetConfig():
            from grcnn.models.detection.dbnet import DBNet

            return DBNet(config)
    raise TypeError(f"no builder for {type(config).__name__}")


def get_pretrained_statistics(config: object) -> dict[str, Any]:
    """Return the input `mean` and `std` that `config`'s ImageNet weights expect."""
    if not isinstance(config, ResNetConfig):
        return IMAGENET_STATISTICS
    from grcnn.models.backbones.gated_resnet import get_pretrained_config

    return {key: get_pretrained_config(config.resnet).get(key, value) for key, value in IMAGENET_STATISTICS.items()}


def read_model_config(directory: Path) -> ModelConfig:
    """Read and validate `config.json`, filling in the default of every network setting that it omits."""
    config = read_versioned(directory / CONFIG_FILE, ModelConfig)
    network_config = validate_model_config(config, directory)
    return config if network_config is None else replace(config, network=asdict(network_config))


def build_saved_network(config: ModelConfig, directory: Path, module: nn.Module | None = None) -> nn.Module:
    """Build a saved model's network, without its weights. Errors name `directory`.

    `module` is the user's instance of a custom network, or of a detector's custom backbone.
    """
    network_config = validate_model_config(config, directory)
    if module is not None and isinstance(network_config, DetectorConfig) and network_config.backbone_config is None:
        from grcnn.models.detection.detector import Detector, build_custom_detector

        return module if isinstance(module, Detector) else build_custom_detector(network_config, module)
    if module is not None:
        return module
    if network_config is None:
        raise UsageError(f"{directory}: was trained from your own module; in Python, also pass a new instance of it")
    try:
        return build_network(network_config)
    except UsageError as error:
        raise InputError(f"{directory}: {error}") from error


def load_model(model: str | os.PathLike[str], network: nn.Module | None = None) -> tuple[ModelConfig, nn.Module]:
    """Load a checkpoint into `network`, or into a network built from its config, in eval mode."""
    directory = resolve_checkpoint_directory(model)
    config, weights = read_model_config(directory), read_weights(directory)
    with SkipWeightInit():
        network = build_saved_network(config, directory, network)
    load_weights(network, weights, directory / WEIGHTS_FILE)
    for module in network.modules():
        if isinstance(module, Classifier):
            module.is_pretrained = config.pretrained
    return config, network.eval()


def read_checkpoint(model: str | os.PathLike[str]) -> tuple[ModelConfig, Weights]:
    """Read a checkpoint to fine-tune. A tied tensor appears under all its keys, so an untied model can load it."""
    directory = resolve_checkpoint_directory(model)
    config = read_model_config(directory)
    is_buildable = config.architecture and config.network.get("backbone") != CUSTOM_BACKBONE
    return config, load_model(directory)[1].state_dict() if is_buildable else read_weights(directory)
