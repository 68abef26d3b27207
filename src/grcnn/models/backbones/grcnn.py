"""The classifiers of Wang and Hu (Figure 3, Tables I, IV and VI), initialized as in the authors' code."""

from torch import nn

from grcnn.layers import DeformableConv2d, Gate, RecurrentLayer, SelectiveKernel, Transition
from grcnn.layers.common import build_conv, build_norm_relu, build_preactivated_conv, build_sequential
from grcnn.layers.transforms import build_bottleneck, build_conv_transform, unroll_steps
from grcnn.models.backbones.classifier import Classifier, Feature, Head, describe_layer_features
from grcnn.models.configs.backbones import PaperConfig

_STEM_CHANNELS = 64


def build_paper_network(config: PaperConfig) -> Classifier:
    expansion = 1 if config.transform == "conv" else config.expansion
    channels = [_STEM_CHANNELS, *(width * expansion for width in config.widths)]
    stages = range(len(config.widths))
    layers = [_build_layer(config, stage, channels[stage], channels[stage + 1]) for stage in stages]
    transitions = [_build_transition(config, channels[stage]) for stage in stages[1:]]
    head = Head(build_norm_relu(channels[-1]), channels[-1], config.num_classes)
    nn.init.kaiming_normal_(head.linear.weight)
    nn.init.zeros_(head.linear.bias)
    features = describe_layer_features(channels[1:], 1)
    if config.stem == "imagenet":
        features = [Feature("stem.out", _STEM_CHANNELS, 2), *describe_layer_features(channels[1:], 4)]
    return Classifier(config, _build_stem(config), layers, transitions, head, features)


def _build_stem(config: PaperConfig) -> nn.Sequential:
    if config.stem == "cifar":
        return build_sequential(first=build_conv(config.in_channels, _STEM_CHANNELS, 3))
    return build_sequential(
        first=build_conv(config.in_channels, _STEM_CHANNELS, 7, stride=2),
        out=build_norm_relu(_STEM_CHANNELS),
        pool=nn.MaxPool2d(3, stride=2, padding=1),
        second=build_conv(_STEM_CHANNELS, _STEM_CHANNELS, 3),
    )


def _build_layer(config: PaperConfig, stage: int, in_channels: int, channels: int) -> RecurrentLayer:
    steps, groups, small = config.steps[stage], config.group_count, config.stem == "cifar"
    return RecurrentLayer(
        build_preactivated_conv(build_conv(in_channels, channels, 3, groups=groups)),
        unroll_steps(lambda: _build_transform(config, stage, channels), steps, tied=config.tied),
        build_paper_gate(in_channels, channels, steps, groups=groups, tied=config.has_tied_gates, small=small)
        if config.gated
        else None,
        accumulate=config.accumulate,
    )


def build_paper_gate(
    in_channels: int, channels: int, steps: int, *, groups: int, tied: bool, small: bool = True
) -> Gate:
    """With `small`, the feedback weights start at a standard deviation of 0.01, as in all but the ImageNet models."""

    def build_feedback() -> nn.Sequential:
        conv = build_conv(channels, channels, 1, groups=groups, std=0.01)
        if not small:
            conv.reset_parameters()
        return build_preactivated_conv(conv)

    drive = build_preactivated_conv(build_conv(in_channels, channels, 1, groups=groups, bias=True, std=0.01))
    return Gate(drive, unroll_steps(build_feedback, steps, tied=tied))


def _build_transform(config: PaperConfig, stage: int, channels: int) -> nn.Sequential:
    if config.transform == "conv":
        return build_conv_transform(channels, config.dropout)
    width = config.widths[stage]
    selective = config.transform == "selective"
    middle = _build_selective_kernel(config, width, stride=1) if selective else _build_middle_conv(config, stage)
    return build_bottleneck(channels, width, middle, activate_middle=not selective, dropout=config.dropout)


def _build_middle_conv(config: PaperConfig, stage: int) -> nn.Conv2d:
    width, groups = config.widths[stage], 1 if config.dense else config.group_count
    if (config.deformable == 1 and stage == len(config.widths) - 1) or (config.deformable == 2 and stage > 0):
        middle: nn.Conv2d = DeformableConv2d(width, groups=groups, modulated=config.deformable == 2)
    else:
        middle = build_conv(width, width, 3, groups=groups)
    if not config.tied:
        middle.reset_parameters()
    return middle


def _build_selective_kernel(config: PaperConfig, width: int, stride: int) -> SelectiveKernel:
    imagenet = config.stem == "imagenet"
    return SelectiveKernel(
        width, groups=config.group_count, reduction=16 if imagenet else 32, dilated=imagenet, stride=stride
    )


def _build_transition(config: PaperConfig, channels: int) -> Transition:
    width = max(1, channels // config.expansion)
    if config.transform == "selective":
        return Transition(channels, width, _build_selective_kernel(config, width, stride=2))
    return Transition(channels, width, build_conv(width, width, 3, stride=2))
