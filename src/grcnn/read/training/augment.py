"""Collates crops of similar width into one augmented batch, using the global RNGs that the trainer seeds."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

_MAX_STRETCH = 1.35  # a crop that would need more is padded instead


def collate_lines(crops: list[np.ndarray], variation: np.ndarray, *, handwritten: bool = False) -> Tensor:
    """uint8 [H, W, C] each -> [N, C, H, max W], from 0 to 255. `variation` is each crop's augmentation strength."""
    widths = torch.tensor([crop.shape[1] for crop in crops])
    height, width = len(crops[0]), int(widths.max())
    if not variation.any() and (widths == width).all():
        return torch.from_numpy(np.stack(crops)).permute(0, 3, 1, 2).float()
    background = torch.from_numpy(np.stack([np.median(crop[[0, -1], ::2], (0, 1)) for crop in crops])).float()
    background *= not handwritten  # ink is light on black, even if ruled lines run along its edges
    ink = torch.zeros(len(crops), height, width, background.shape[1])
    for row, crop in enumerate(crops):
        ink[row, :, : crop.shape[1]] = torch.tensor(crop) - background[row]

    strength = torch.from_numpy(variation).float()[:, None, None]
    ink, grid = ink.permute(0, 3, 1, 2), _sample_affine_grid(widths, height, strength)
    if handwritten and variation.any():
        ink, grid = _vary_stroke_width(ink, strength[..., None]), _apply_elastic_distortion(grid, strength)
    ink = functional.grid_sample(ink, grid, align_corners=False)
    if variation.any():
        ink = _degrade_images(ink, strength[..., None])
        if handwritten:  # normalize the contrast, as preprocessing does
            peak = ink.flatten(1).topk(height // 2).values[:, -1, None, None, None]
            ink = (ink * 255 / peak.clamp(min=24)).clamp(0, 255).where(strength[..., None] > 0, ink)
    return ink + background[:, :, None, None]


def _sample_affine_grid(widths: Tensor, height: int, strength: Tensor) -> Tensor:
    """Return a grid for `grid_sample`. Margins only grow, so no character is cropped."""
    width, crop_widths = int(widths.max()), widths[:, None, None].float()
    slant, tilt, bend, offset_y, left, right, scale_y = (torch.rand(7, len(widths), 1, 1) * 2 - 1) * strength
    x, y = (torch.arange(width) + 0.5) / width, ((torch.arange(height) + 0.5) * 2 / height - 1)[:, None]
    padding = (width / _MAX_STRETCH - crop_widths).clamp(min=0) / 2
    left, right = (padding + height * (0.3 * side.abs() + 0.1 * slant.abs()) for side in (left, right))
    grid_x = x * (crop_widths + left + right) - left + 0.1 * height * slant * y
    wave = 0.15 * (tilt * (2 * x - 1) + bend * ((2 * x - 1) ** 2 - 0.5))
    grid_y = y * (1 + 0.15 * (scale_y.abs() + tilt.abs() / 2)) + wave + 0.05 * offset_y
    return torch.stack([grid_x * 2 / width - 1, grid_y], 3)


def _apply_elastic_distortion(grid: Tensor, strength: Tensor) -> Tensor:
    """Give each character its own shear, width, height and curvature."""
    count, height, width, _ = grid.shape

    def sample_smooth_noise(rows: int, knot_spacing: float) -> Tensor:
        knots = torch.randn(count, 1, rows, 2 + round(width / knot_spacing)).clamp(-2, 2)
        return functional.interpolate(knots, (height, width), mode="bicubic", align_corners=True)[:, 0]

    grid_x, grid_y = grid.unbind(3)
    shear = 0.1 * torch.randn(count, 1, 1).clamp(-2, 2) + 0.04 * sample_smooth_noise(1, 0.7 * height)
    offset_x = (
        shear * grid_y + 0.06 * sample_smooth_noise(1, 0.7 * height) + 0.025 * sample_smooth_noise(4, 0.3 * height)
    )  # in heights
    offset_y = grid_y * (0.08 + 0.06 * sample_smooth_noise(1, 0.7 * height)) + 0.05 * sample_smooth_noise(
        3, 0.4 * height
    )
    return torch.stack(
        [
            grid_x * (1 + 0.2 * strength * height / width) + strength * offset_x * 2 * height / width,
            grid_y + strength * offset_y,
        ],
        3,
    )


def _vary_stroke_width(ink: Tensor, strength: Tensor) -> Tensor:
    """Thicken or thin the strokes, and fade them locally."""
    thickness = (torch.rand(len(ink), 1, 1, 1) * 2 - 1) * strength.clamp(max=1)
    dilated = ink.lerp(functional.max_pool2d(ink, 3, 1, 1), 0.6 * thickness.clamp(min=0) ** 2)
    thinned = dilated * (dilated.abs() / 255).clamp(0.01, 1) ** (-thickness).clamp(min=0)
    knots = torch.rand(len(ink), 1, 4, 2 + ink.shape[3] // 8)
    fading = functional.interpolate(knots, ink.shape[2:], mode="bilinear") * torch.rand(len(ink), 1, 1, 1)
    return thinned * (1 - 0.7 * fading**2 * strength.clamp(max=1))


def _degrade_images(ink: Tensor, strength: Tensor) -> Tensor:
    blur, contrast, noise = torch.rand(3, len(ink), 1, 1, 1) * strength.clamp(max=1)
    ink = ink.lerp(functional.avg_pool2d(ink, 3, 1, 1), blur**2) * (1 - 0.5 * contrast)
    return ink + 0.15 * noise**2 * ink.std((1, 2, 3), keepdim=True) * torch.randn(ink.shape)
