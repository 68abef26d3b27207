"""Importing this registers every GRCNN classifier, and a gated form of each plain ResNet, with timm."""

from typing import Any

import timm
import torch
from timm.models import build_model_with_cfg, generate_default_cfgs, register_model
from torch import nn

from grcnn.classify.recipes import CIFAR10_INPUTS
from grcnn.models import registry
from grcnn.models.backbones.classifier import Classifier
from grcnn.models.backbones.gated_resnet import convert_resnet_weights, get_pretrained_config, list_plain_resnets
from grcnn.models.configs.backbones import PaperConfig, TinyConfig
from grcnn.models.configs.presets import GATED_PREFIX
from grcnn.models.factory import build_network
from grcnn.models.imagenet import IMAGENET_INPUTS
from grcnn.utils.settings import filter_settings

_NO_OP_OPTIONS = [("drop_path_rate", 0), ("output_stride", 32)]


def _build_classifier(
    *, cfg: str, num_classes: int, in_chans: int, global_pool: str = "avg", drop_rate: float = 0.0, **settings: Any
) -> nn.Module:
    """`settings` are the architecture's own, such as `tied`."""
    factory_kwargs = {key: settings.pop(key, None) for key in ("device", "dtype")}
    settings = {key: value for key, value in settings.items() if (key, value) not in _NO_OP_OPTIONS}
    sizes = {"num_classes": num_classes or 1, "in_channels": in_chans}
    network = build_network(registry.get_network_config(cfg, sizes | settings))
    assert isinstance(network, Classifier)
    if not num_classes:
        network.reset_classifier(0)
    network.set_pooling(global_pool)
    network.head.drop.p = drop_rate
    return network.to(**factory_kwargs)


def _register_architecture(name: str) -> None:
    def create(pretrained: bool = False, **options: Any) -> nn.Module:
        count = _count_features(name, options) if options.get("features_only") else 0
        network: Any = build_model_with_cfg(
            _build_classifier,
            name,
            pretrained,
            model_cfg=name,
            feature_cfg={"feature_cls": "getter", "out_indices": tuple(range(count))},
            pretrained_filter_fn=convert_resnet_weights if name.startswith(GATED_PREFIX) else None,
            **options,
        )
        network.is_pretrained = pretrained
        return network

    create.__name__ = create.__qualname__ = name
    register_model(create)


def _count_features(name: str, options: dict[str, Any]) -> int:
    settings = filter_settings(type(registry.get_network_config(name)), options) | {"num_classes": 1}
    with torch.device("meta"):
        network: Any = build_network(registry.get_network_config(name, settings))
    return len(network.feature_info)


def _get_data_config(config: PaperConfig | TinyConfig) -> dict[str, Any]:
    is_imagenet = isinstance(config, PaperConfig) and config.stem == "imagenet"
    inputs: Any = IMAGENET_INPUTS if is_imagenet else CIFAR10_INPUTS
    return {
        "input_size": (3, *inputs["size"]),
        "mean": inputs["mean"],
        "std": inputs["std"],
        "interpolation": "bilinear",
        "crop_pct": 0.875 if is_imagenet else 1.0,
        "pool_size": (7, 7) if is_imagenet else (8, 8) if isinstance(config, PaperConfig) else (4, 4),
        "num_classes": config.num_classes,
        "first_conv": "stem.first" if isinstance(config, PaperConfig) else None,
        "classifier": "head.linear",
    }


def _get_resnet_configs(resnet: str) -> dict[str, dict[str, Any]]:
    """The default tag comes first, and the weights are the ResNet's own."""
    default = get_pretrained_config(resnet).get("tag")
    names = sorted(timm.list_pretrained(f"{resnet}.*"), key=lambda name: not name.endswith(f".{default}")) or [resnet]
    return {
        GATED_PREFIX + name: {
            key: value for key, value in get_pretrained_config(name).items() if key not in ("architecture", "tag")
        }
        for name in names
    }


_configs: dict[str, Any] = {
    name: _get_data_config(entry.config)
    for name, entry in registry.ARCHITECTURES.items()
    if isinstance(entry.config, PaperConfig | TinyConfig)
}
for _resnet in list_plain_resnets():
    _configs |= _get_resnet_configs(_resnet)
default_cfgs = generate_default_cfgs(_configs)  # timm looks for this name in a model's module
for _name in default_cfgs:
    _register_architecture(_name)
