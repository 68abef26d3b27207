"""Detection losses. Each takes its head's outputs, [N, A, _], and each image's targets."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional
from torchvision.ops import box_area, generalized_box_iou_loss, sigmoid_focal_loss

from grcnn.models.detection.anchors import (
    BACKGROUND,
    BoxCoderWeights,
    decode_boxes,
    encode_boxes,
    iter_iou_chunks,
    mask_outside_crowds,
    match_anchors,
)
from grcnn.models.detection.refinedet import RefineOutputs
from grcnn.models.detection.retinanet import RetinaOutputs

_BETA = 0.11  # where RetinaNet's and FreeAnchor's smooth L1 becomes linear
_BAG_SIZE, _BOX_WEIGHT, _MIN_IOU = 50, 0.75, 0.6
_NEGATIVE_RATIO = 3  # hard negatives per positive anchor
_EPSILON = 1e-6


class BoxTargets(NamedTuple):
    boxes: Tensor  # [G, 4]
    labels: Tensor  # [G]
    crowds: Tensor = torch.zeros(0, 4)  # boxes that are neither objects nor background


def retinanet_loss(
    outputs: Tensor,
    targets: Sequence[BoxTargets],
    weights: BoxCoderWeights,
    *,
    giou: bool = False,
    quality: bool = False,
) -> Tensor:
    """Return the focal loss plus the box loss, normalized by the batch's number of positive anchors.

    With `quality`, a score's target is its box's IoU rather than 1 (Li et al. 2020), so NMS keeps the best box.
    """
    total, count = outputs.new_zeros((), dtype=torch.float32), 0
    for image_outputs, (boxes, labels, crowds) in zip(outputs, targets, strict=True):
        anchors, offsets, logits = RetinaOutputs.from_tensor(image_outputs)
        matched = match_anchors(boxes, anchors.detach(), 0.5, 0.4)
        (positive,) = (matched >= 0).nonzero(as_tuple=True)
        positives = offsets[positive], anchors[positive], boxes[matched[positive]]
        scores = (
            _compute_paired_iou(decode_boxes(*positives[:2], weights), positives[2]).detach()
            if quality
            else logits.new_ones(())
        )
        target = torch.zeros_like(logits).index_put_((positive, labels[matched[positive]]), scores)
        focal = _quality_focal_loss(logits, target) if quality else sigmoid_focal_loss(logits, target, 0.25, gamma=2)
        is_counted = (matched >= 0) | ((matched == BACKGROUND) & mask_outside_crowds(crowds, anchors))
        total = total + (focal.sum(1) * is_counted).sum()
        total = total + _box_loss(*positives, weights, None if giou else _BETA).sum()
        count += len(positive)
    return total / max(1, count)


def _quality_focal_loss(logits: Tensor, target: Tensor) -> Tensor:
    errors = functional.binary_cross_entropy_with_logits(logits, target, reduction="none")
    return errors * (logits.sigmoid() - target).square()


def _compute_paired_iou(boxes: Tensor, others: Tensor) -> Tensor:
    """[K, 4] twice -> the IoU of each pair, [K]."""
    intersection = (boxes[:, 2:].minimum(others[:, 2:]) - boxes[:, :2].maximum(others[:, :2])).clamp(min=0).prod(1)
    return intersection / (box_area(boxes) + box_area(others) - intersection).clamp(min=_EPSILON)


def freeanchor_loss(outputs: Tensor, targets: Sequence[BoxTargets], weights: BoxCoderWeights) -> Tensor:
    """Zhang et al. 2019: maximize the likelihood of each object's anchor bag, and penalize unmatched anchors."""
    total = outputs.new_zeros((), dtype=torch.float32)
    for image_outputs, objects in zip(outputs, targets, strict=True):
        parts = RetinaOutputs.from_tensor(image_outputs)
        false_positive = parts.logits.sigmoid() * (1 - _compute_match_probabilities(parts, objects, weights))
        if len(objects.crowds):
            false_positive = false_positive[mask_outside_crowds(objects.crowds, parts.anchors)]
        negative = -false_positive.square() * (1 - false_positive).clamp(min=_EPSILON).log()
        total = total + negative.sum() / _BAG_SIZE + _compute_bag_losses(parts, objects, weights).sum()
    return 0.5 * total / max(1, sum(len(objects.labels) for objects in targets))


@torch.no_grad()
def _compute_match_probabilities(parts: RetinaOutputs, objects: BoxTargets, weights: BoxCoderWeights) -> Tensor:
    """Return [A, classes]: 0 up to an IoU of 0.6 with an object of the class, and 1 at that object's highest IoU."""
    probabilities = torch.zeros_like(parts.logits)
    for chunk, iou in iter_iou_chunks(objects.boxes, decode_boxes(parts.offsets, parts.anchors, weights)):
        chunk_probabilities = ((iou.T - _MIN_IOU) / (iou.amax(1) - _MIN_IOU).clamp(min=_EPSILON)).clamp(0, 1)
        probabilities.scatter_reduce_(
            1, objects.labels[chunk].expand_as(chunk_probabilities), chunk_probabilities, "amax"
        )
    return probabilities


def _compute_bag_losses(parts: RetinaOutputs, objects: BoxTargets, weights: BoxCoderWeights) -> Tensor:
    """Return [G]: the negative log of each bag's mean-max, in log space as distant anchors' scores underflow."""
    bags = objects.labels.new_zeros(len(objects.labels), min(_BAG_SIZE, len(parts.anchors)))
    for chunk, iou in iter_iou_chunks(objects.boxes, parts.anchors):
        bags[chunk] = iou.topk(bags.shape[1]).indices
    errors = _box_loss(parts.offsets[bags], parts.anchors[bags], objects.boxes[:, None], weights, _BETA)
    scores = functional.logsigmoid(parts.logits[bags, objects.labels[:, None]]) - _BOX_WEIGHT * errors
    log_weights = -(1 - scores.exp()).clamp(min=_EPSILON).log()
    return log_weights.logsumexp(1) - (log_weights + scores).logsumexp(1)


def refinedet_loss(outputs: Tensor, targets: Sequence[BoxTargets], weights: BoxCoderWeights) -> Tensor:
    """Return the ARM loss on the anchors plus the ODM loss on the refined anchors, each normalized by its positives."""
    arm, odm = [], []
    for image_outputs, objects in zip(outputs, targets, strict=True):
        parts = RefineOutputs.from_tensor(image_outputs)
        anchors, refined = parts.anchors.detach(), decode_boxes(parts.arm_offsets, parts.anchors, weights).detach()
        class_agnostic = objects._replace(labels=0 * objects.labels)
        arm.append(_multibox_loss(anchors, parts.arm_offsets, parts.arm_logits, class_agnostic, weights, None))
        odm.append(_multibox_loss(refined, parts.offsets, parts.logits, objects, weights, parts.is_filtered))
    sums = torch.stack([torch.stack(arm).sum(0), torch.stack(odm).sum(0)])
    return (sums[:, 0] / sums[:, 1].clamp(min=1)).sum()


def _multibox_loss(
    anchors: Tensor,
    offsets: Tensor,
    logits: Tensor,
    objects: BoxTargets,
    weights: BoxCoderWeights,
    is_filtered: Tensor | None,
) -> Tensor:
    """Return SSD's summed loss on one image and its positive count. An empty image still gives hard negatives."""
    matched = match_anchors(objects.boxes, anchors, 0.5, 0.5)
    (positive,) = (matched >= 0).nonzero(as_tuple=True)
    penalties = -logits.log_softmax(1)
    background = (matched == BACKGROUND) & mask_outside_crowds(objects.crowds, anchors)
    negatives = penalties[:, 0][background if is_filtered is None else background & ~is_filtered]
    hardest = negatives.topk(min(len(negatives), _NEGATIVE_RATIO * max(1, len(positive)))).values
    class_losses = penalties[positive, 1 + objects.labels[matched[positive]]]
    box_losses = _box_loss(offsets[positive], anchors[positive], objects.boxes[matched[positive]], weights, 1.0)
    return torch.stack([hardest.sum() + class_losses.sum() + box_losses.sum(), logits.new_tensor(len(positive))])


def _box_loss(offsets: Tensor, anchors: Tensor, boxes: Tensor, weights: BoxCoderWeights, beta: float | None) -> Tensor:
    """[..., 4] -> [...]: smooth L1 on the offsets or, if `beta` is None, the GIoU loss on the boxes."""
    if beta is None:
        return generalized_box_iou_loss(decode_boxes(offsets, anchors, weights), boxes)
    target = encode_boxes(boxes, anchors.detach(), weights)
    return functional.smooth_l1_loss(offsets, target, reduction="none", beta=beta).sum(-1)
