"""The dense targets and the loss."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from grcnn.detect_text import geometry
from grcnn.detect_text.augment import TrainingCrops


class DenseTargets(NamedTuple):
    """Maps at the kernel stride."""

    kernel: Tensor  # [N, H, W] in [0, 1], anti-aliased
    weight: Tensor  # [N, H, W], 0 in ignored regions
    attributes: Tensor  # [N, 6, H, W]: the output's channels from `LOG_HEIGHT` on


def compute_targets(line_indices: Tensor, polygons: Tensor, min_heights: Tensor) -> DenseTargets:
    """Each pixel is measured against the quadrilateral of its own line, so the kernels are exact at any scale."""
    edges = polygons.roll(-1, 2) - polygons  # top, right, bottom, left
    tangents = F.normalize(edges, dim=-1)
    normal_x, normal_y = -tangents[..., 1], tangents[..., 0]  # inwards
    offsets = -(normal_x * polygons[..., 0] + normal_y * polygons[..., 1])
    baseline, side = edges[:, :, 0] - edges[:, :, 2], edges[:, :, 1] - edges[:, :, 3]
    cosine, sine = F.normalize(baseline, dim=-1).unbind(-1)
    line_height = (cosine * side[..., 1] - sine * side[..., 0]) / 2
    shear = ((cosine * side[..., 0] + sine * side[..., 1]) / (2 * line_height).clamp(min=1)).clamp(-1, 1)
    # Large signs would otherwise outweigh small print, and long lines lone characters.
    weight = (geometry.REFERENCE_HEIGHT / line_height.clamp(min=1)).clamp(0.4, 1.3)
    weight = weight * (6 * line_height / baseline.norm(dim=-1).clamp(min=1)).clamp(1, 2.5)
    weight = weight * (line_height >= min_heights[:, None])
    attributes = torch.stack([weight, cosine, sine, cosine**2 - sine**2, 2 * cosine * sine, shear], -1)
    table = torch.cat([normal_x, normal_y, offsets, attributes], -1).transpose(1, 2)

    count, rows, columns = line_indices.shape
    maps = table.gather(2, line_indices.flatten(1)[:, None].expand(-1, table.shape[1], -1)).view(
        count, -1, rows, columns
    )
    y, x = ((torch.arange(side, device=maps.device) + 0.5) * geometry.KERNEL_STRIDE for side in (rows, columns))
    top, right, bottom, left = (maps[:, :4] * x + maps[:, 4:8] * y[:, None] + maps[:, 8:12]).unbind(1)
    height = (top + bottom).clamp(min=1)
    depth = torch.minimum(
        torch.minimum(top, bottom) - geometry.VERTICAL_SHRINK * height,
        torch.minimum(left, right) - geometry.END_SHRINK * height,
    )
    is_line = line_indices > 0
    kernel = (0.5 + depth / geometry.KERNEL_STRIDE).clamp(0, 1) * (is_line & (maps[:, 12] > 0))
    log_height = (height / geometry.REFERENCE_HEIGHT).log()
    return DenseTargets(
        kernel, torch.where(is_line, maps[:, 12], 1.0), torch.cat([log_height[:, None], maps[:, 13:]], 1)
    )


def compute_losses(output: Tensor, crops: TrainingCrops) -> dict[str, Tensor]:
    """The weighted terms, whose sum is the loss. `output` is the network's, [N, 10, S / 4, S / 4]."""
    kernel, weight, attributes = compute_targets(crops.line_indices, crops.polygons, crops.min_heights)
    output = output.float()
    logits = F.pixel_shuffle(output[:, geometry.KERNEL_LOGITS], 2)[:, 0]
    probability = logits.sigmoid()
    # The factor concentrates the cross-entropy on wrong pixels, as the paper's hard negative mining does.
    focus = 0.25 + (probability.detach() - kernel).abs()
    cross_entropy = (F.binary_cross_entropy_with_logits(logits, kernel, reduction="none") * weight * focus).mean()
    # Dice image by image, so that a photograph with one sign counts as much as a full page.
    squared_error = (weight * (probability - kernel) ** 2).sum((1, 2))
    dice = (squared_error / ((weight * (probability**2 + kernel**2)).sum((1, 2)) + 200)).mean()

    pixel_weight = kernel * weight
    pixel_weight = pixel_weight / (pixel_weight.sum((1, 2), keepdim=True) + 500) / len(output)
    predicted = F.interpolate(output[:, geometry.LOG_HEIGHT :], scale_factor=2.0)
    errors = predicted - attributes
    absolute = (F.smooth_l1_loss(predicted, attributes, reduction="none", beta=0.05) * pixel_weight[:, None]).sum(
        (0, 2, 3)
    )
    return {
        "kernel": 6 * cross_entropy + dice,
        "height": 0.7 * absolute[0],
        # Squared, so that the prediction is the mean direction and its length a confidence.
        "direction": 0.25 * (errors[:, 1:3].square().sum(1) * pixel_weight).sum(),
        "angle": 0.15 * absolute[3:].sum(),
    }
