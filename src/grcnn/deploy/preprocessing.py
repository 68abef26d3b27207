"""`Preprocessing` as a traceable module, for images of any size.

It reproduces Pillow's antialiased bilinear resize with Gather and MatMul. ONNX's Resize has no equivalent of
Pillow's `box` and `reducing_gap` together, and runtimes differ in whether they antialias. Sizes are float64 tensors,
so that they stay dynamic in the trace.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from grcnn.transforms.preprocessing import PADDING_STEP, Fit, Preprocessing

SUPPORTED_FITS = ("stretch", "crop", "scaled")
_CROP_FRACTION, _REDUCING_GAP = 224 / 256, 3  # each export verifies the result against `Preprocessing`
_LUMA_WEIGHTS = (0.299, 0.587, 0.114)  # ITU-R 601, as in Pillow


class ImagePreprocessor(nn.Module):
    def __init__(self, preprocessing: Preprocessing) -> None:
        super().__init__()
        self.preprocessing = preprocessing

    def forward(self, images: Tensor) -> Tensor:
        """RGB uint8 [N, H, W, 3] -> normalized float32 [N, C, H', W']."""
        preprocessing, size = self.preprocessing, get_image_size(images)
        target = self.compute_target_size(size)
        if preprocessing.fit == Fit.CROP:
            scaled = _floor_divide(size[:, None] * target, size * _CROP_FRACTION).amax(1)
            step = size / scaled
            start, reduction = ((scaled - target) / 2).round() * step, torch.ones(2, dtype=torch.float64)
        else:
            step = size / target
            start = torch.zeros(2, dtype=torch.float64)
            reduction = _floor_divide(size, target * _REDUCING_GAP).clamp(min=1)
        # Pillow resamples horizontally first, unless the height shrinks far more than the width, and rounds after each
        # pass. Other rounding moves a detector's boxes visibly. Each pass gathers along axis 0, which is fastest.
        pixels = images.permute(2, 0, 1, 3)
        pixels = _resample_rows(pixels, size[1], target[1], start[1], step[1], reduction[1]).permute(2, 1, 3, 0)
        pixels = _resample_rows(pixels, size[0], target[0], start[0], step[0], reduction[0]).permute(1, 2, 0, 3)
        if preprocessing.channels == 1:
            pixels = (pixels * _per_channel(_LUMA_WEIGHTS)).sum(1, keepdim=True).round()
        if preprocessing.fit == Fit.SCALED:
            fill = _per_channel(preprocessing.fill_color)
            padding = (target / PADDING_STEP).ceil() * PADDING_STEP - target
            pixels = functional.pad(pixels - fill, [0, padding[1].long(), 0, padding[0].long()]) + fill  # type: ignore[list-item]
        return (pixels - 255 * _per_channel(preprocessing.mean)) / (255 * _per_channel(preprocessing.std))

    def compute_target_size(self, size: Tensor) -> Tensor:
        """The (height, width) of an image of `size` after resizing, before padding."""
        target = self.preprocessing.size
        if self.preprocessing.fit != Fit.SCALED:
            return torch.tensor(target, dtype=torch.float64)
        limits = torch.tensor(sorted(target), dtype=torch.float64)
        return (size * (limits / torch.stack([size.min(), size.max()])).min()).round().clamp(min=1)


def get_image_size(images: Tensor) -> Tensor:
    """The (height, width) of [N, H, W, C]."""
    return torch._shape_as_tensor(images)[1:3].double()


def _floor_divide(dividend: Tensor, divisor: Tensor) -> Tensor:
    """Exact even on OpenVINO, which multiplies by a float32 reciprocal and so may fall just short of an integer."""
    quotient = (dividend / divisor).round()
    return quotient - (quotient * divisor > dividend).double()


def _create_range(count: Tensor) -> Tensor:
    return torch.arange(count.long()).double()  # type: ignore[call-overload]


def _per_channel(values: tuple[float, ...]) -> Tensor:
    return torch.tensor(values, dtype=torch.float32).view(1, -1, 1, 1)


def _resample_rows(
    pixels: Tensor, length: Tensor, count: Tensor, start: Tensor, step: Tensor, reduction: Tensor
) -> Tensor:
    """Resample axis 0 of 4, from `length` rows to `count` that are `step` apart from `start`, and round.

    Pillow first averages blocks of `reduction` rows, then applies a triangle filter. Here both form one kernel.
    """
    centers = ((start + (_create_range(count) + 0.5) * step) / reduction)[:, None]  # in blocks
    radius = (step / reduction).clamp(min=1)
    taps = _create_range((2 * radius).ceil() * reduction)
    first_block = (centers - radius + 0.5).floor()
    rows, blocks = first_block * reduction + taps, first_block + ((taps + 0.5) / reduction).floor()
    block_sizes = torch.minimum(length - blocks * reduction, reduction).clamp(min=1)
    weights = (1 - (blocks + 0.5 - centers).abs() / radius).clamp(min=0) / block_sizes
    weights = weights * ((rows >= 0) & (rows < length)).double()
    weights = (weights / weights.sum(1, keepdim=True)).float()
    gathered = pixels.flatten(1)[torch.minimum(rows.clamp(min=0), length - 1).long()].float()  # [count, taps, rest]
    return (weights[:, None] @ gathered + 0.5).floor().reshape(-1, *pixels.shape[1:])
