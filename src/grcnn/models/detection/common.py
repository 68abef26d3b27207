"""Building blocks shared by the detection heads."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from grcnn.layers.common import build_conv, build_sequential


def build_conv_norm(
    in_channels: int, out_channels: int, kernel: int, *, stride: int = 1, relu: bool = True
) -> nn.Sequential:
    return build_sequential(
        conv=build_conv(in_channels, out_channels, kernel, stride=stride),
        norm=nn.BatchNorm2d(out_channels),
        relu=nn.ReLU(inplace=True) if relu else nn.Identity(),
    )


def build_prediction_conv(
    in_channels: int, anchor_count: int, value_count: int, bias: float | list[float] = 0.0
) -> nn.Conv2d:
    """Output channels are ordered by value and then by anchor, so each class has a contiguous block of rows."""
    layer = build_conv(in_channels, value_count * anchor_count, 3, bias=True, std=0.01)
    assert layer.bias is not None
    layer.bias.data.view(value_count, anchor_count).copy_(torch.tensor(bias).view(-1, 1))
    return layer


def flatten_by_anchor(maps: Iterable[Tensor], anchor_count: int) -> Tensor:
    """[N, value_count * anchor_count, H, W] for each level -> [N, all anchors, value_count], in float32."""
    locations = torch.cat([x.flatten(2).transpose(1, 2) for x in maps], 1)
    count, value_count = locations.shape[0], int(locations.shape[2]) // anchor_count
    return (
        locations.reshape(count, -1, value_count, anchor_count).transpose(2, 3).reshape(count, -1, value_count).float()
    )
