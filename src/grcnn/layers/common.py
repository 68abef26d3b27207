"""Building blocks that all transforms share."""

from collections import OrderedDict

import torch
from torch import Tensor, nn


def build_sequential(**modules: nn.Module) -> nn.Sequential:
    """A Sequential with named children, whose state-dict keys do not shift when a module is added."""
    return nn.Sequential(OrderedDict(modules))


def build_conv(
    in_channels: int,
    out_channels: int,
    kernel_size: int,
    *,
    stride: int = 1,
    groups: int = 1,
    dilation: int = 1,
    bias: bool = False,
    std: float | None = None,
) -> nn.Conv2d:
    """A convolution with "same" padding, and Kaiming initialization unless `std` is given."""
    padding = dilation * (kernel_size // 2)
    layer = nn.Conv2d(in_channels, out_channels, kernel_size, stride, padding, dilation, groups, bias)
    if std is None:
        nn.init.kaiming_normal_(layer.weight)
    else:
        nn.init.normal_(layer.weight, std=std)
    if layer.bias is not None:
        nn.init.zeros_(layer.bias)
    return layer


def build_norm_relu(channels: int) -> nn.Sequential:
    """The paper's f(BN(x))."""
    return build_sequential(norm=nn.BatchNorm2d(channels), relu=nn.ReLU(inplace=True))


def build_preactivated_conv(convolution: nn.Conv2d) -> nn.Sequential:
    """The paper's "BN-ReLU-Conv"."""
    return build_sequential(norm=nn.BatchNorm2d(convolution.in_channels), relu=nn.ReLU(inplace=True), conv=convolution)


class FullPrecisionLinear(nn.Linear):
    """Ignores autocast: in bf16, logits would often tie and coordinates would be quantized."""

    def forward(self, x: Tensor) -> Tensor:
        with torch.autocast(x.device.type, enabled=False):
            return super().forward(x.to(self.weight.dtype))
