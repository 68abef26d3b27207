"""Batched geometric and photometric augmentation, on the training device and without host synchronization."""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from grcnn.detect_text.geometry import KERNEL_STRIDE

_MIN_HEIGHT = 6.0  # pixels
_MIN_HEIGHT_OVER_BLUR = 8.0
_BLUR_RADIUS = 3


class TrainingCrops(NamedTuple):
    images: Tensor  # float32 [N, 3, S, S] in [0, 1]
    line_indices: Tensor  # int64 [N, S / 2, S / 2]
    polygons: Tensor  # float32 [N, M, 4, 2] in crop pixels
    min_heights: Tensor  # float32 [N]: lower lines are illegible, and ignored


class _BatchSampler:
    """Draws one float32 value for each image."""

    def __init__(self, count: int, device: torch.device) -> None:
        self.count, self.device = count, device

    def uniform(self, low: float, high: float) -> Tensor:
        return low + (high - low) * torch.rand(self.count, device=self.device)

    def normal(self, std: float) -> Tensor:
        return std * torch.randn(self.count, device=self.device)

    def bernoulli(self, probability: float) -> Tensor:
        return (self.uniform(0, 1) < probability).float()


def augment_batch(
    images: Tensor, line_indices: Tensor, polygons: Tensor, crop_size: int, quarter_turn_probability: float = 0.3
) -> TrainingCrops:
    """Crop uint8 [N, H, H, 3] `images` with their `encode_lines` arrays, stacked."""
    rng, size = _BatchSampler(len(images), images.device), images.shape[1]
    # The remaining images are copied pixel for pixel, as a born-digital page is at prediction.
    is_warped = rng.bernoulli(0.8)
    angle = is_warped * torch.lerp(rng.normal(0.04), rng.uniform(-1, 1) * math.pi / 4, rng.bernoulli(0.17))
    angle = angle + rng.bernoulli(quarter_turn_probability) * rng.uniform(1, 4).floor() * math.pi / 2
    step_y = (is_warped * rng.uniform(-0.4, 0.36)).exp()
    step_x, shear = step_y * (is_warped * rng.normal(0.1)).exp(), is_warped * rng.normal(0.03)
    cosine, sine = angle.cos(), angle.sin()
    # source = matrix @ (crop - crop_size / 2) + center
    a, b = step_x * cosine + shear * sine, shear * cosine - step_x * sine
    c, d = step_y * sine, step_y * cosine
    slack = (size - crop_size * step_y).abs() / 2 + size / 24
    center = torch.stack([(size / 2 + slack * rng.uniform(-1, 1)).round() for _ in range(2)], 1)
    theta = torch.stack([a, b, c, d], 1).view(-1, 2, 2) * crop_size / size
    theta = torch.cat([theta, (2 * center / size - 1)[..., None]], 2)

    def sample_crops(source: Tensor, side: int, mode: str) -> Tensor:
        steps = (torch.arange(side, device=source.device) * 2 + 1) / side - 1
        columns = theta[:, None, None].unbind(-1)
        grid = columns[0] * steps[:, None] + (columns[1] * steps[:, None, None] + columns[2])
        return F.grid_sample(source, grid, mode, align_corners=False)

    fill = _expand(rng.uniform(0, 500).clamp(max=255))
    crops = (sample_crops(images.permute(0, 3, 1, 2) - fill, crop_size, "bilinear") + fill) / 255
    indices = sample_crops(line_indices[:, None].float(), crop_size // KERNEL_STRIDE, "nearest")[:, 0].long()
    x, y = (polygons - center[:, None, None]).unbind(-1)
    a, b, c, d, determinant = (value[:, None, None] for value in (a, b, c, d, a * d - b * c))
    polygons = torch.stack([(d * x - b * y) / determinant, (a * y - c * x) / determinant], -1) + crop_size / 2
    sigma = rng.bernoulli(0.3) * is_warped * rng.uniform(0.3, 1.3)
    crops = _jitter_colors(rng, _blur_images(rng, crops, sigma))
    return TrainingCrops(crops, indices, polygons, (_MIN_HEIGHT_OVER_BLUR * sigma).clamp(min=_MIN_HEIGHT))


def _expand(values: Tensor) -> Tensor:
    return values[:, None, None, None]


def _blur_images(rng: _BatchSampler, images: Tensor, sigma: Tensor) -> Tensor:
    """A Gaussian that is elongated in a random direction, as motion is. A `sigma` of 0 is the identity."""
    offsets = torch.arange(-_BLUR_RADIUS, _BLUR_RADIUS + 1, device=images.device)
    angle, elongation = _expand(rng.uniform(0, math.pi)), _expand(rng.uniform(1, 1.7))
    along = (offsets * angle.cos() + offsets[:, None] * angle.sin()) / elongation
    normal = (offsets * angle.sin() - offsets[:, None] * angle.cos()) * elongation
    kernels = (-(along**2 + normal**2) / (2 * _expand(sigma) ** 2 + 1e-3)).exp()
    padded = F.pad(images, (_BLUR_RADIUS,) * 4, mode="replicate").transpose(0, 1).contiguous()
    return F.conv2d(padded, kernels / kernels.sum((2, 3), keepdim=True), groups=len(images)).transpose(0, 1)


def _jitter_colors(rng: _BatchSampler, images: Tensor) -> Tensor:
    gray = images.mean(1, keepdim=True)
    chroma = images - gray
    chroma = torch.lerp(chroma, chroma.roll(1, 1), _expand(rng.bernoulli(0.3) * rng.uniform(0, 1)))
    images = (gray + chroma * _expand(rng.bernoulli(0.85) * rng.uniform(0.5, 1.4))).clamp(0, 1)
    images = torch.lerp(images, 1 - images, _expand(rng.bernoulli(0.1)))
    strength = _expand(rng.bernoulli(0.7))
    images = images.clamp(min=0) ** (strength * _expand(rng.normal(0.25))).exp()
    light = torch.randn(len(images), 3, 5, 5, device=images.device)
    light = 0.03 * light + _expand(rng.uniform(0, 0.15)) * light[:, :1]
    gain = 1 + strength * F.interpolate(light, images.shape[2:], mode="bilinear")
    contrast = 1 - strength * _expand(rng.uniform(0, 0.75) ** 2)
    images = images * gain * contrast + (1 - contrast) * _expand(rng.uniform(0, 1))
    noise = _expand(rng.bernoulli(0.35) * rng.uniform(0, 0.035)) * contrast * torch.randn_like(gray)
    return (images + noise).clamp(0, 1)
