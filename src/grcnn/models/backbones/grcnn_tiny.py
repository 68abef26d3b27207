"""`grcnn_tiny`: a few wide steps of dense convolutions, which run efficiently on a CPU."""

from torch import nn

from grcnn.layers import Gate, RecurrentLayer
from grcnn.layers.common import build_sequential
from grcnn.layers.transforms import unroll_steps
from grcnn.layers.whitening import Whitening
from grcnn.models.backbones.classifier import Classifier, Feature, Head, describe_layer_features
from grcnn.models.configs.backbones import RecurrentConfig, TinyConfig

type Pair = tuple[int, int]


def build_tiny_network(config: TinyConfig) -> Classifier:
    whitening = Whitening(config.in_channels, config.stem_stride)
    in_channels = [whitening.out_channels, *config.widths]
    stem_features = [Feature("stem.silu", in_channels[0], 2)] if config.stem_stride == 2 else []
    return Classifier(
        config,
        stem=build_sequential(whitening=whitening, silu=nn.SiLU()),
        layers=[build_compact_layer(config, stage, in_channels[stage]) for stage in range(len(config.widths))],
        transitions=[build_norm_activation(width) for width in config.widths[:-1]],
        head=Head(build_norm_activation(in_channels[-1]), in_channels[-1], config.num_classes),
        features=stem_features + describe_layer_features(config.widths, 2 * config.stem_stride),
    )


def build_compact_layer(
    config: RecurrentConfig, stage: int, in_channels: int, pool: Pair | None = (2, 2), kernel: Pair = (3, 3)
) -> RecurrentLayer:
    """Downsample by `pool`. The input is already activated, once for both x(0) and the gate."""
    width, steps = config.widths[stage], config.steps[stage]

    def build_transform() -> nn.Sequential:
        return build_sequential(
            input=build_norm_activation(width),
            conv=_build_conv(width, width, kernel),
            dropout=nn.Dropout(config.dropout),
        )

    def build_feedback() -> nn.Sequential:
        return build_sequential(input=build_norm_activation(width), conv=_build_conv(width, width, (1, 1)))

    start = build_sequential(conv=_build_conv(in_channels, width, kernel), pool=_build_pool(pool))
    gate = None
    if config.gated:
        drive = build_sequential(pool=_build_pool(pool), conv=nn.Conv2d(in_channels, width, 1))
        gate = Gate(drive, unroll_steps(build_feedback, steps, tied=config.has_tied_gates))
    return RecurrentLayer(
        start, unroll_steps(build_transform, steps, tied=config.tied), gate, accumulate=config.accumulate
    )


def build_norm_activation(channels: int) -> nn.Sequential:
    return build_sequential(norm=nn.BatchNorm2d(channels), silu=nn.SiLU())


def _build_conv(in_channels: int, out_channels: int, kernel: Pair) -> nn.Conv2d:
    return nn.Conv2d(in_channels, out_channels, kernel, padding=(kernel[0] // 2, kernel[1] // 2), bias=False)


def _build_pool(pool: Pair | None) -> nn.Module:
    return nn.MaxPool2d(pool, ceil_mode=True) if pool else nn.Identity()
