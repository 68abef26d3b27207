"""The recurrent transforms R_t, and weight tying between steps."""

from collections.abc import Callable

from torch import nn

from grcnn.layers.common import build_conv, build_norm_relu, build_preactivated_conv, build_sequential


def build_conv_transform(channels: int, dropout: float = 0.0) -> nn.Sequential:
    transform = build_preactivated_conv(build_conv(channels, channels, 3))
    transform.add_module("dropout", _build_dropout(dropout))
    return transform


def build_bottleneck(
    channels: int, width: int, middle: nn.Module, *, activate_middle: bool, dropout: float = 0.0
) -> nn.Sequential:
    """1x1 down to `width`, then `middle` (a 3x3, plain or deformable, or an SK unit), then 1x1 back up."""
    return build_sequential(
        norm=nn.BatchNorm2d(channels),
        relu=nn.ReLU(inplace=True),
        reduce=build_conv(channels, width, 1),
        reduced=build_norm_relu(width),
        middle=middle,
        mixed=build_norm_relu(width) if activate_middle else nn.Identity(),
        dropout=_build_dropout(dropout),
        expand=build_conv(width, channels, 1),
    )


def unroll_steps(build_step: Callable[[], nn.Sequential], steps: int, *, tied: bool) -> list[nn.Sequential]:
    """One transform for each step. Tied steps share their convolutions and keep their own BatchNorms.

    An SK unit is shared whole, the BatchNorms inside it too, as in the authors' checkpoints.
    """
    transforms = [build_step() for _ in range(steps)]
    if tied:
        for later in transforms[1:]:
            for name, module in transforms[0].named_children():
                if any(isinstance(part, nn.Conv2d) for part in module.modules()):
                    setattr(later, name, module)
    return transforms


def _build_dropout(probability: float) -> nn.Module:
    return nn.Dropout(probability) if probability else nn.Identity()
