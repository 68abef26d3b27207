"""A text line detector after DBNet (Liao et al., 2020): a GRCNN, an FPN and one dense head."""

import torch.nn.functional as F
from torch import Tensor, nn

from grcnn.layers import Gate, RecurrentLayer
from grcnn.layers.common import build_conv, build_sequential
from grcnn.models.configs.text_detection import DBNetConfig

OUTPUT_CHANNEL_COUNT = 10


def _build_conv_norm(in_channels: int, out_channels: int, kernel_size: int, stride: int = 1) -> nn.Sequential:
    return build_sequential(
        conv=build_conv(in_channels, out_channels, kernel_size, stride=stride), norm=nn.BatchNorm2d(out_channels)
    )


def _build_conv_block(in_channels: int, out_channels: int, stride: int = 1) -> nn.Sequential:
    block = _build_conv_norm(in_channels, out_channels, 3, stride)
    block.add_module("relu", nn.ReLU(inplace=True))
    return block


def _build_stage(in_channels: int, width: int, step_count: int) -> RecurrentLayer:
    """A GRCL that halves the resolution. Every BatchNorm follows a convolution, so inference folds them all."""
    gate = Gate(
        _build_conv_norm(in_channels, width, 1, stride=2),
        [_build_conv_norm(width, width, 1) for _ in range(step_count)],
    )
    transforms = [_build_conv_norm(width, width, 3) for _ in range(step_count)]
    return RecurrentLayer(_build_conv_block(in_channels, width, 2), transforms, gate, activation=nn.ReLU(inplace=True))


class DBNet(nn.Module):
    def __init__(self, config: DBNetConfig) -> None:
        super().__init__()
        self.config = config
        widths, steps, pyramid_width = config.widths, config.steps, config.pyramid_width
        stem_width = widths[0]
        self.stem = build_sequential(
            first=_build_conv_block(config.in_channels, stem_width // 2, 2),
            second=_build_conv_block(stem_width // 2, stem_width, 2),
            third=_build_conv_block(stem_width, stem_width),
        )
        self.layers = nn.ModuleList(map(_build_stage, widths[:-1], widths[1:], steps, strict=True))
        self.laterals = nn.ModuleList(_build_conv_norm(width, pyramid_width, 1) for width in widths[1:])
        self.reduce = _build_conv_block(pyramid_width, stem_width)
        self.smooth = _build_conv_block(stem_width, stem_width)
        self.head = build_conv(stem_width, OUTPUT_CHANNEL_COUNT, 1, bias=True, std=0.01)
        nn.init.constant_(self.head.get_parameter("bias")[:4], -2.5)  # the prior probability of a kernel pixel

    def forward(self, images: Tensor) -> Tensor:
        """[N, C, H, W], with H and W multiples of 32 -> [N, 10, H / 4, W / 4].

        The channels are 2 x 2 subpixel logits of the shrunk lines, then each line's log height, direction (2),
        axis (2) and shear. These replace the paper's threshold map and fixed unclip ratio.
        """
        features = fine = self.stem(images)
        levels = []
        for layer, lateral in zip(self.layers, self.laterals, strict=True):
            features = layer(features)
            levels.append(lateral(features))
        merged = levels.pop()
        for level in reversed(levels):
            merged = level + F.interpolate(merged, scale_factor=2.0)
        return self.head(self.smooth(fine + F.interpolate(self.reduce(F.relu(merged)), scale_factor=2.0)))
