"""Anchor generation, box encoding and anchor matching. All boxes are xyxy."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.ops import box_area, box_iou

from grcnn.models.configs.detection import DetectorConfig

BACKGROUND, IGNORED = -1, -2
_MAX_LOG_SCALE = math.log(1000 / 16)
_MAX_PAIR_COUNT = 1 << 22
type BoxCoderWeights = tuple[float, float]  # multipliers of the center offset and of the log size


def generate_anchors(config: DetectorConfig, maps: list[Tensor]) -> Tensor:
    """Return [A, 4], ordered by level and then by row, centered on the cells."""
    sizes = [[size * scale for scale in config.anchor_scales] for size in config.anchor_sizes]
    generator = AnchorGenerator(sizes, [config.anchor_ratios] * len(sizes))
    cells = [cell.to(maps[0].device) for cell in generator.cell_anchors]
    generator.cell_anchors = [cell + stride / 2 for cell, stride in zip(cells, config.strides, strict=True)]
    return torch.cat(generator.grid_anchors([x.shape[2:] for x in maps], [[stride] * 2 for stride in config.strides]))


def encode_boxes(boxes: Tensor, anchors: Tensor, weights: BoxCoderWeights) -> Tensor:
    (center, size), (anchor_center, anchor_size) = _to_center_size(boxes), _to_center_size(anchors)
    return torch.cat([weights[0] * (center - anchor_center) / anchor_size, weights[1] * (size / anchor_size).log()], -1)


def decode_boxes(offsets: Tensor, anchors: Tensor, weights: BoxCoderWeights) -> Tensor:
    center, size = _to_center_size(anchors)
    center = center + offsets[..., :2] / weights[0] * size
    half = size / 2 * (offsets[..., 2:] / weights[1]).clamp(-_MAX_LOG_SCALE, _MAX_LOG_SCALE).exp()
    return torch.cat([center - half, center + half], -1)


def _to_center_size(boxes: Tensor) -> tuple[Tensor, Tensor]:
    return (boxes[..., :2] + boxes[..., 2:]) / 2, (boxes[..., 2:] - boxes[..., :2]).clamp(min=1e-3)


def match_anchors(objects: Tensor, anchors: Tensor, positive_iou: float, negative_iou: float) -> Tensor:
    """Return each anchor's object index from `positive_iou`, BACKGROUND below `negative_iou`, and IGNORED between.

    Each object also matches its highest-IoU anchor; if two share that anchor, the later object gets it.
    """
    best_iou, matched = anchors.new_zeros(len(anchors)), anchors.new_zeros(len(anchors), dtype=torch.long)
    best_anchors = matched.new_zeros(len(objects))
    for chunk, iou in iter_iou_chunks(objects, anchors):
        chunk_iou, chunk_matched = iou.max(0)
        best_iou, matched = (
            best_iou.maximum(chunk_iou),
            matched.where(best_iou >= chunk_iou, chunk.start + chunk_matched),
        )
        best_anchors[chunk] = iou.argmax(1)
    matched = matched.where(best_iou >= positive_iou, torch.where(best_iou < negative_iou, BACKGROUND, IGNORED))
    indices = torch.arange(len(objects), device=anchors.device)
    return matched.scatter_reduce(0, best_anchors, indices, "amax", include_self=False)


def mask_outside_crowds(crowds: Tensor, anchors: Tensor) -> Tensor:
    """Return [A]: whether no crowd box covers over half of the anchor. Only those anchors count as background."""
    is_outside = anchors.new_ones(len(anchors), dtype=torch.bool)
    for chunk, iou in iter_iou_chunks(crowds, anchors):
        areas = box_area(anchors.detach())
        intersection = iou / (1 + iou) * (box_area(crowds[chunk])[:, None] + areas)
        is_outside &= (intersection <= areas / 2).all(0)
    return is_outside


def iter_iou_chunks(objects: Tensor, boxes: Tensor) -> Iterator[tuple[slice, Tensor]]:
    """Yield the IoU matrix in chunks of objects: 1,000 objects on a large image would need gigabytes at once."""
    count = max(1, _MAX_PAIR_COUNT // len(boxes))
    for start in range(0, len(objects), count):
        yield slice(start, start + count), box_iou(objects[start : start + count].detach(), boxes.detach())
