"""Data augmentation for an image and its boxes. It uses the global RNGs, which the trainer seeds."""

import random
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor

CROWD = -2  # the label index of a crowd box
_MIN_VISIBLE_FRACTION = 0.35  # of a box's area; a less visible box is dropped
_MIN_BOX_SIDE = 1.0  # pixels


class BoxSample(NamedTuple):
    image: Image.Image
    boxes: np.ndarray  # [G, 4], in its pixels
    labels: np.ndarray  # [G]


def flip_sample(sample: BoxSample, axis: int) -> BoxSample:
    """Flip horizontally for `axis` 0, and vertically for 1."""
    boxes = sample.boxes.copy()
    boxes[:, [axis, axis + 2]] = sample.image.size[axis] - boxes[:, [axis + 2, axis]]
    flip = Image.Transpose.FLIP_TOP_BOTTOM if axis else Image.Transpose.FLIP_LEFT_RIGHT
    return BoxSample(sample.image.transpose(flip), boxes, sample.labels)


def paste_on_canvas(
    sample: BoxSample, size: tuple[int, int], corner: tuple[int, int], canvas: tuple[int, int], fill: tuple[int, ...]
) -> BoxSample:
    """Resize to `size` and paste at `corner` of a canvas, cropping any overflow. All pairs are (x, y)."""
    scale = np.array(size) / sample.image.size
    low, high = np.maximum(corner, 0), np.minimum(np.add(corner, size), canvas)
    source_region = np.minimum([(low - corner) / scale, (high - corner) / scale], sample.image.size).ravel().tolist()
    image = Image.new(sample.image.mode, canvas, fill)
    image.paste(sample.image.resize(tuple(high - low), Image.Resampling.BILINEAR, tuple(source_region)), tuple(low))
    unclipped = sample.boxes.clip(0, sample.image.size * 2) * np.tile(scale, 2) + corner * 2
    boxes = unclipped.clip(0, canvas * 2)
    sides, unclipped_sides = boxes[:, 2:] - boxes[:, :2], unclipped[:, 2:] - unclipped[:, :2]
    visible = (sides.prod(1) >= _MIN_VISIBLE_FRACTION * unclipped_sides.prod(1)) | (sample.labels == CROWD)
    keep = visible & (sides >= _MIN_BOX_SIDE).all(1)
    return BoxSample(image, boxes[keep], sample.labels[keep])


def jitter_scale(
    sample: BoxSample, size: tuple[int, int], canvas: tuple[int, int], zoom: float, fill: tuple[int, ...]
) -> BoxSample:
    """Resize to a random size near `size`, and paste at a random position on the canvas."""
    scale, squeeze = (1 + zoom) ** random.uniform(-1, 1), (1 + zoom / 4) ** random.uniform(-1, 1)
    width, height = max(1, round(size[0] * scale * squeeze)), max(1, round(size[1] * scale / squeeze))
    left, top = (round(random.random() * margin) for margin in (canvas[0] - width, canvas[1] - height))
    return paste_on_canvas(sample, (width, height), (left, top), canvas, fill)


def apply_ssd_augmentation(sample: BoxSample, fill: tuple[int, ...]) -> BoxSample:
    """Liu et al. 2016: photometric distortion, zoom-out, and a crop with a minimum IoU."""
    from torchvision.transforms import v2
    from torchvision.tv_tensors import BoundingBoxes

    transforms = v2.Compose(
        [v2.RandomPhotometricDistort(), v2.RandomZoomOut(fill), v2.RandomIoUCrop()][: 2 + bool(len(sample.boxes))]
    )
    boxes = BoundingBoxes(torch.tensor(sample.boxes), format="XYXY", canvas_size=sample.image.size[::-1])
    image, boxes = transforms(sample.image, boxes)  # a box whose center is cropped away becomes empty
    return BoxSample(image, boxes.numpy(), sample.labels)


def flip_batch(flip_mask: Tensor, inputs: Tensor, boxes: Tensor, axis: int) -> tuple[Tensor, Tensor]:
    """`flip_sample` on the device: `flip_mask` is [N], `inputs` [N, C, H, W] and `boxes` [N, G, 4]."""
    flip_mask, edges, boxes = flip_mask.view(-1, 1, 1).to(inputs.device), [axis, axis + 2], boxes.clone()
    boxes[..., edges] = (inputs.shape[3 - axis] - boxes[..., edges[::-1]]).where(flip_mask, boxes[..., edges])
    return inputs.flip(3 - axis).where(flip_mask[..., None], inputs), boxes


def jitter_lighting(inputs: Tensor, strength: float) -> Tensor:
    """Jitter the brightness, contrast and color cast of normalized images, [N, C, H, W]."""
    count, channels = inputs.shape[:2]
    contrast, brightness = strength * (torch.rand(2, count, 1, 1, 1) * 2 - 1)
    color_cast = strength / 3 * (torch.rand(count, channels, 1, 1) * 2 - 1)
    return torch.addcmul((brightness + color_cast).to(inputs.device), inputs, contrast.exp().to(inputs.device))
