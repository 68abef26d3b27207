"""timm's ResNets with the improved GRCL's gates on each stage's residual blocks. An extension of the paper."""

import math
import re
from collections.abc import Mapping
from typing import Any

import timm
from timm.models import get_pretrained_cfg, load_pretrained
from torch import Tensor, nn

from grcnn.errors import UsageError, format_suggestion
from grcnn.layers import Gate, RecurrentLayer
from grcnn.layers.common import build_conv, build_preactivated_conv, build_sequential
from grcnn.layers.residual import ResidualEntry, split_residual_block
from grcnn.layers.transforms import unroll_steps
from grcnn.models.backbones.classifier import Classifier, Feature, Head, describe_layer_features
from grcnn.models.configs.backbones import ResNetConfig
from grcnn.models.hub import download_weights

_GROUP_CHANNELS = 64  # narrower groups are slow on a CPU
_STEM_NAMES = {"conv1": "stem.conv", "bn1": "stem.norm", "maxpool": "stem.pool", "fc": "head.linear"}


def list_plain_resnets() -> list[str]:
    return timm.list_models(module="resnet")


def build_gated_resnet(config: ResNetConfig) -> Classifier:
    """x(t) = relu(x(t-1) + 2 sigmoid(...) R_t(x(t-1))), the ResNet's own step while the gates' weights are 0."""
    name = config.resnet.partition(".")[0]
    if name not in list_plain_resnets():
        raise UsageError(f"timm has no plain ResNet named {name!r}{format_suggestion(name, list_plain_resnets())}")
    resnet: Any = timm.create_model(name, in_chans=config.in_channels, num_classes=config.num_classes)
    channels = [feature["num_chs"] for feature in resnet.feature_info]
    stages = (resnet.layer1, resnet.layer2, resnet.layer3, resnet.layer4)
    return Classifier(
        config,
        stem=build_sequential(conv=resnet.conv1, norm=resnet.bn1, out=resnet.act1, pool=resnet.maxpool),
        layers=[_build_layer(config, stage, *channels[index : index + 2]) for index, stage in enumerate(stages)],
        transitions=[nn.Identity() for _ in stages[1:]],
        head=Head(nn.Identity(), channels[-1], config.num_classes),
        features=[Feature("stem.out", channels[0], 2), *describe_layer_features(channels[1:], 4)],
    )


def _build_layer(config: ResNetConfig, stage: Any, in_channels: int, channels: int) -> RecurrentLayer:
    def build_zero_conv(input_channels: int, *, stride: int = 1, bias: bool = False) -> nn.Sequential:
        groups = max(1, math.gcd(input_channels, channels) // _GROUP_CHANNELS)
        groups = groups if math.gcd(input_channels, channels) % groups == 0 else 1
        return build_preactivated_conv(
            build_conv(input_channels, channels, 1, stride=stride, groups=groups, bias=bias, std=0.0)
        )

    first, *later_blocks = stage
    steps, gate = [split_residual_block(block) for block in later_blocks], None
    if config.gated and steps:
        feedback = unroll_steps(lambda: build_zero_conv(channels), len(steps), tied=config.tied_gates)
        gate = Gate(build_zero_conv(in_channels, stride=first.stride, bias=True), feedback, scale=2.0)
    return RecurrentLayer(
        ResidualEntry(first), [step[0] for step in steps], gate, activation=steps[0][1] if steps else None
    )


def get_pretrained_config(resnet: str) -> dict[str, Any]:
    """Return timm's pretrained config for `resnet`, with module names converted to this package's."""
    try:
        pretrained_config = get_pretrained_cfg(resnet)
    except RuntimeError as error:
        tags = ", ".join(timm.list_pretrained(resnet.partition(".")[0] + ".*")) or "none"
        raise UsageError(f"timm has no pretrained weights named {resnet!r}; available: {tags}") from error
    settings: dict[str, Any] = pretrained_config.to_dict() if pretrained_config else {}
    return settings | {"first_conv": _convert_key(settings.get("first_conv", "conv1")), "classifier": "head.linear"}


def download_pretrained_weights(resnet: str) -> dict[str, Any]:
    """Return `get_pretrained_config(resnet)` with the path of the cached weights under `file`."""
    settings = get_pretrained_config(resnet)
    if not settings.get("hf_hub_id"):
        raise UsageError(f"timm has no pretrained weights for {resnet!r}; choose another ResNet, or `pretrained=False`")
    return settings | {"file": str(download_weights(settings["hf_hub_id"]))}


def load_imagenet_weights(network: Classifier, resnet: str) -> None:
    load_pretrained(
        network,
        download_pretrained_weights(resnet),
        network.num_classes,
        network.config.in_channels,
        convert_resnet_weights,
    )
    network.is_pretrained = True


def convert_resnet_weights(weights: Mapping[str, Tensor], network: nn.Module) -> dict[str, Tensor]:
    """Convert a timm ResNet's keys and add `network`'s gate weights. Converted keys pass through unchanged."""
    gates = {key: value for key, value in network.state_dict().items() if ".gate." in key}
    return gates | {_convert_key(key): value for key, value in weights.items()}


def _convert_key(key: str) -> str:
    if match := re.fullmatch(r"layer(\d)\.(\d+)\.(.+)", key):
        stage, block, rest = int(match[1]) - 1, int(match[2]), match[3]
        module = f"transforms.{block - 1}" if block else "start" if rest.startswith("downsample") else "start.branch"
        return f"layers.{stage}.{module}.{rest}"
    first, dot, rest = key.partition(".")
    return _STEM_NAMES.get(first, first) + dot + rest
