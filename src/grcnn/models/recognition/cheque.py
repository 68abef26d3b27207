"""The cheque network of LeCun et al. (1998), section X."""

from typing import Self

import torch
from torch import Tensor, nn

from grcnn.layers.common import FullPrecisionLinear, build_conv, build_sequential
from grcnn.models.backbones.grcnn_tiny import build_norm_activation
from grcnn.models.configs.recognition import ChequeConfig
from grcnn.models.recognition.ink import InkNetwork

_LOCATOR_WIDTHS = (16, 32, 48, 64)
_LOCATOR_CELLS = 2 * 10  # of a context of 32x160 pixels


class ChequeNetwork(InkNetwork):
    config: ChequeConfig

    def __init__(self, config: ChequeConfig) -> None:
        super().__init__(config)
        self.recogniser.requires_grad_(config.train_reader)
        stages = [
            build_sequential(conv=build_conv(inputs, width, 3, stride=2), out=build_norm_activation(width))
            for inputs, width in zip((1, *_LOCATOR_WIDTHS), _LOCATOR_WIDTHS, strict=False)
        ]
        context = build_sequential(
            conv=build_conv(_LOCATOR_WIDTHS[-1], _LOCATOR_WIDTHS[-1], 3), out=build_norm_activation(_LOCATOR_WIDTHS[-1])
        )
        self.locator = nn.Sequential(
            *stages, context, nn.Flatten(), FullPrecisionLinear(_LOCATOR_CELLS * _LOCATOR_WIDTHS[-1], 1)
        )

    def train(self, mode: bool = True) -> Self:
        """A frozen recognizer stays in eval mode: most regions are no amounts, and would skew its BatchNorm."""
        super().train(mode)
        self.recogniser.train(mode and self.config.train_reader)
        return self

    def forward(self, regions: Tensor) -> Tensor:
        """[R, 1 + the recognizer's channels, 32, 160]: each region proposal's context, then its ink -> the
        recognizer's logits, with one more class at the end that holds the proposal's logit at every position."""
        logits = super().forward(regions[:, 1:]).float()
        region_logits = self.locator(regions[:, :1]).view(-1, *[1] * (logits.ndim - 1))
        return torch.cat([logits, region_logits.expand(*logits.shape[:-1], 1)], -1)
