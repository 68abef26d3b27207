"""Encoders that map a line 32 pixels high to one frame for every 4 pixels of its width."""

from torch import Tensor, nn

from grcnn.layers import RecurrentLayer
from grcnn.layers.common import build_conv, build_norm_relu, build_preactivated_conv, build_sequential
from grcnn.layers.transforms import build_bottleneck, build_conv_transform, unroll_steps
from grcnn.models.backbones.grcnn import build_paper_gate
from grcnn.models.backbones.grcnn_tiny import build_compact_layer, build_norm_activation
from grcnn.models.configs.recognition import AsterConfig, CrnnConfig, InkConfig, RecognizerConfig, TinyRecognizerConfig

_TINY_STEM_WIDTH = 32


class Encoder(nn.Module):
    def __init__(self, config: RecognizerConfig, convolutions: nn.Module, channels: int) -> None:
        super().__init__()
        self.convolutions = convolutions
        sizes = [channels] + [config.hidden] * config.lstm_layers
        self.context = nn.Sequential(*(BidirectionalLstm(size, config.hidden) for size in sizes[:-1]))
        self.channels = sizes[-1]
        for module in self.modules():
            if isinstance(module, nn.BatchNorm2d):
                module.momentum = config.bn_momentum

    def forward(self, lines: Tensor) -> Tensor:
        """[N, in_channels, 32, W] -> [N, frames, channels]."""
        return self.context(self.convolutions(lines).squeeze(2).transpose(1, 2))


class BidirectionalLstm(nn.Module):
    def __init__(self, inputs: int, units: int) -> None:
        super().__init__()
        self.lstm = nn.LSTM(inputs, units, batch_first=True, bidirectional=True)
        self.project = nn.Linear(2 * units, units)

    def forward(self, frames: Tensor) -> Tensor:
        """[N, T, inputs] -> [N, T, units]."""
        return self.project(self.lstm(frames)[0])


def build_tiny_encoder(config: TinyRecognizerConfig) -> Encoder:
    widths, is_print = config.widths, not isinstance(config, InkConfig)
    convolutions = build_sequential(
        contrast=nn.GroupNorm(1, config.in_channels, eps=1e-3, affine=False) if is_print else nn.Identity(),
        stem=build_sequential(
            conv=nn.Conv2d(config.in_channels, _TINY_STEM_WIDTH, 4, 2, 1, bias=False),
            out=build_norm_activation(_TINY_STEM_WIDTH),
        ),
    )
    for stage, pool in enumerate([(2, 2), (2, 1), (2, 1)]):
        layer = build_compact_layer(config, stage, (_TINY_STEM_WIDTH, *widths)[stage], pool=pool)
        convolutions.add_module(
            f"stage{stage}", build_sequential(layer=layer, out=build_norm_activation(widths[stage]))
        )
    line_layer = build_compact_layer(config, 3, 2 * widths[2], pool=None, kernel=(1, 3))
    convolutions.add_module(
        "stage3", build_sequential(rows=_RowsToChannels(), layer=line_layer, out=build_norm_activation(widths[3]))
    )
    return Encoder(config, convolutions, widths[3])


class _RowsToChannels(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        """[N, C, H, W] -> [N, C * H, 1, W], channels-last."""
        return x.permute(0, 3, 2, 1).flatten(2)[:, None].permute(0, 3, 1, 2)


def build_table_seven_encoder(config: CrnnConfig | AsterConfig) -> Encoder:
    """Five GRCLs, each followed by a 2x2 convolution that halves the height."""
    widths = config.widths
    convolutions = build_sequential(stem=build_conv(config.in_channels, widths[0], 3))
    for stage, width in enumerate(widths):
        channels = width * config.expansion if isinstance(config, AsterConfig) else width
        stride, padding = ((2, 2), (0, 0)) if stage < 2 else ((2, 1), (0, 1))
        layer = _build_paper_layer(config, stage, widths[max(0, stage - 1)], channels)
        halve = build_preactivated_conv(nn.Conv2d(channels, width, 2, stride, padding, bias=False))
        convolutions.add_module(f"stage{stage}", build_sequential(layer=layer, halve=halve))
    convolutions.add_module("out", build_norm_relu(widths[-1]))
    return Encoder(config, convolutions, widths[-1])


def build_conference_encoder(config: CrnnConfig) -> Encoder:
    """Wang and Hu's 2017 model: three GRCLs between max pools."""
    widths, channels = config.widths, 2 * config.widths[-1]
    stem = build_sequential(
        conv=build_conv(config.in_channels, widths[0], 3, bias=True), relu=nn.ReLU(), pool=nn.MaxPool2d(2)
    )
    convolutions = build_sequential(stem=stem)
    for stage, width in enumerate(widths):
        pool = nn.MaxPool2d(2) if stage == 0 else nn.MaxPool2d(2, (2, 1), (0, 1))
        layer = _build_paper_layer(config, stage, widths[max(0, stage - 1)], width)
        convolutions.add_module(f"stage{stage}", build_sequential(layer=layer, pool=pool))
    convolutions.add_module(
        "out", build_sequential(conv=nn.Conv2d(widths[-1], channels, 2, bias=False), out=build_norm_relu(channels))
    )
    return Encoder(config, convolutions, channels)


def _build_paper_layer(config: CrnnConfig | AsterConfig, stage: int, inputs: int, channels: int) -> RecurrentLayer:
    steps, width, groups = config.steps[stage], config.widths[stage], config.groups

    def build_transform() -> nn.Sequential:
        if isinstance(config, CrnnConfig):
            return build_conv_transform(channels, config.dropout)
        return build_bottleneck(
            channels, width, build_conv(width, width, 3), activate_middle=True, dropout=config.dropout
        )

    return RecurrentLayer(
        build_preactivated_conv(build_conv(inputs, channels, 3, groups=groups)),
        unroll_steps(build_transform, steps, tied=config.tied),
        build_paper_gate(inputs, channels, steps, groups=groups, tied=config.has_tied_gates) if config.gated else None,
        accumulate=config.accumulate,
    )
