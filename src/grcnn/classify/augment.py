"""Data augmentation for classification. It uses the global RNGs, which the trainer seeds."""

import math
import random
from dataclasses import dataclass
from typing import ClassVar

import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional

from grcnn.classify.recipes import ClassifyRecipe
from grcnn.io.images import ImageSource


def augment_batch(inputs: Tensor, flip_mask: Tensor, recipe: ClassifyRecipe, black: Tensor) -> Tensor:
    """Augment [N, C, H, W] on any device. `flip_mask` is [N]; `black` is the normalized value of black, [C]."""
    has_affine = recipe.zoom or recipe.rotate or recipe.squeeze or recipe.shear
    if not (has_affine or recipe.shift or recipe.cutout or flip_mask.any()):
        return inputs
    fill = black[:, None, None] if recipe.padding == "black" else None
    if flip_mask.any():
        inputs = torch.where(
            flip_mask.to(inputs.device, non_blocking=True)[:, None, None, None], inputs.flip(3), inputs
        )
    if has_affine:
        inputs = _random_affine(inputs, recipe, fill)
    elif recipe.shift:
        inputs = _random_shift(inputs, recipe.shift, fill)
    return _random_cutout(inputs, recipe.cutout) if recipe.cutout else inputs


def _random_shift(inputs: Tensor, fraction: float, fill: Tensor | None) -> Tensor:
    """Translate by whole pixels, which avoids interpolation blur."""
    count, _, height, width = inputs.shape
    max_y, max_x = min(height - 1, round(fraction * height)), min(width - 1, round(fraction * width))
    margins = (max_x, max_x, max_y, max_y)
    padded = (
        functional.pad(inputs, margins, "reflect") if fill is None else functional.pad(inputs - fill, margins) + fill
    )
    windows = padded.unfold(2, height, 1).unfold(3, width, 1)
    tops, lefts = (torch.randint(2 * limit + 1, (count,), device=inputs.device) for limit in (max_y, max_x))
    return windows[torch.arange(count, device=inputs.device), :, tops, lefts]


def _random_affine(inputs: Tensor, recipe: ClassifyRecipe, fill: Tensor | None) -> Tensor:
    count, _, height, width = inputs.shape
    angle, zoom_x, zoom_y, x, y, squeeze, shear = (torch.rand(7, count) * 2 - 1) * (
        torch.rand(count) >= recipe.unwarped
    )
    angle = angle * math.radians(recipe.rotate)
    scale_x, scale_y = (1 + recipe.zoom) ** zoom_x, (1 + recipe.zoom) ** (0.7 * zoom_x + 0.3 * zoom_y)
    scale_x, scale_y = scale_x * (1 + recipe.squeeze) ** squeeze, scale_y / (1 + recipe.squeeze) ** squeeze
    rows = [
        [scale_x * angle.cos(), scale_y * (recipe.shear * shear - angle.sin()) * height / width, 2 * recipe.shift * x],
        [scale_x * angle.sin() * width / height, scale_y * angle.cos(), 2 * recipe.shift * y],
    ]
    matrices = torch.stack([torch.stack(row, 1) for row in rows], 1).to(inputs.device, non_blocking=True)
    grid = functional.affine_grid(matrices, list(inputs.shape), align_corners=False)
    if fill is None:
        return functional.grid_sample(inputs, grid, padding_mode="reflection", align_corners=False)
    return functional.grid_sample(inputs - fill, grid, align_corners=False) + fill


def _random_cutout(inputs: Tensor, fraction: float) -> Tensor:
    """Set one rectangle of each image to the mean color."""
    inside = []
    for side in inputs.shape[2:]:
        length = round(fraction * side)
        starts = torch.randint(side - length + 1, (len(inputs), 1), device=inputs.device)
        offset = torch.arange(side, device=inputs.device) - starts
        inside.append((offset >= 0) & (offset < length))
    return inputs.masked_fill(inside[0][:, None, :, None] & inside[1][:, None, None, :], 0)


def add_scribbles(inputs: Tensor, targets: Tensor, fraction: float, reject_class: int) -> tuple[Tensor, Tensor]:
    """Overlay rotated glyphs on about `fraction` of the light-on-black glyphs, and label those `reject_class`."""
    selected = torch.nonzero(torch.rand(len(inputs)) < fraction)[:, 0].to(inputs.device)
    overlay = inputs[selected]
    for quarter_turns in (1, 3, 2, 0)[: random.randint(2, 4)]:
        overlay = overlay.maximum(inputs[torch.randint(len(inputs), selected.shape)].rot90(quarter_turns, (2, 3)))
    return inputs.index_copy(0, selected, overlay), targets.index_fill(0, selected, reject_class)


@dataclass(frozen=True)
class RandomResizedCrop:
    """ImageNet's random resized crop: 8% to 100% of the area, at an aspect ratio from 3:4 to 4:3."""

    thread_safe: ClassVar[bool] = True
    source: ImageSource
    size: tuple[int, int]
    seed: int

    @property
    def name(self) -> str:
        return self.source.name

    def digest(self) -> str:
        return self.source.digest()

    def decode(self, min_side: int | None = None, /) -> Image.Image:
        image, rng = self.source.decode(2 * max(self.size)), random.Random(self.seed)
        for _ in range(10):
            area = image.width * image.height * rng.uniform(0.08, 1)
            aspect = (4 / 3) ** rng.uniform(-1, 1)
            width, height = round(math.sqrt(area * aspect)), round(math.sqrt(area / aspect))
            if 0 < width <= image.width and 0 < height <= image.height:
                break
        else:
            width = height = min(image.size)
        left, top = rng.randint(0, image.width - width), rng.randint(0, image.height - height)
        return image.resize(self.size[::-1], Image.Resampling.BILINEAR, (left, top, left + width, top + height))
