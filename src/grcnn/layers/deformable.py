"""Deformable convolution, v1 (Dai et al.) and v2 (Zhu et al.)."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from grcnn.layers.common import build_conv

_TAPS = 9


class DeformableConv2d(nn.Conv2d):
    """A 3x3 whose taps move by learned offsets and, if `modulated` (v2), are scaled from 0 to 2.

    It starts out equal to the plain 3x3 with the same weight. Built on `grid_sample`, because
    torchvision's operator is ten times slower on the CPU and has no bf16 there.
    """

    def __init__(self, channels: int, *, groups: int = 1, modulated: bool = False) -> None:
        super().__init__(channels, channels, 3, padding=1, groups=groups, bias=False)
        nn.init.kaiming_normal_(self.weight)
        self.modulated = modulated
        # (dy, dx) for each tap, then a scale for each tap.
        self.offsets = build_conv(channels, _TAPS * (3 if modulated else 2), 3, bias=True, std=0.0)

    def forward(self, x: Tensor) -> Tensor:
        """[N, C, H, W] -> [N, C, H, W]."""
        dtype = torch.promote_types(x.dtype, torch.float32)  # bf16 cannot address a pixel in a large map
        fields = self.offsets(x).to(dtype).permute(0, 2, 3, 1)
        grid = _build_sampling_grid(fields[..., 0 : 2 * _TAPS : 2], fields[..., 1 : 2 * _TAPS : 2])
        taps = functional.grid_sample(x.to(dtype), grid, align_corners=False)  # [N, C, H, W * 9]
        if self.modulated:
            taps = taps * 2 * fields[..., 2 * _TAPS :].sigmoid().flatten(2).unsqueeze(1)
        weight = self.weight.flatten(2).unsqueeze(2)
        return functional.conv2d(taps.to(x.dtype), weight, stride=(1, _TAPS), groups=self.groups)


def _build_sampling_grid(dy: Tensor, dx: Tensor) -> Tensor:
    """Offsets in pixels, [N, H, W, 9] each -> `grid_sample` coordinates, [N, H, W * 9, 2]."""
    _, height, width, _ = dy.shape
    tap = torch.arange(_TAPS, device=dy.device)
    y = dy + torch.arange(height, device=dy.device)[:, None, None] + (tap // 3 - 1)
    x = dx + torch.arange(width, device=dy.device)[:, None] + (tap % 3 - 1)
    return torch.stack([(2 * x + 1) / width - 1, (2 * y + 1) / height - 1], dim=-1).flatten(2, 3)
