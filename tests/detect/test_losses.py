"""Each loss against its paper's equations, written out anchor by anchor."""

import math

import pytest
import torch

from grcnn.detect.losses import BoxTargets, freeanchor_loss, refinedet_loss, retinanet_loss
from grcnn.models.detection.anchors import IGNORED, match_anchors

CLASSES = 3
ANCHORS = torch.tensor(
    [
        [x - w, y - h, x + w, y + h]
        for y in range(4, 32, 4)
        for x in range(4, 32, 4)
        for w, h in ((4, 4), (6, 6), (8, 4), (4, 8))
    ]
).float()
TARGETS = [
    BoxTargets(torch.tensor([[2.3, 3, 15, 16.4], [5.2, 4, 17.1, 18], [20, 17.5, 23, 30]]), torch.tensor([2, 2, 0])),
    BoxTargets(torch.zeros(0, 4), torch.zeros(0, dtype=torch.long)),
    BoxTargets(torch.tensor([[11.4, 14.1, 29, 24.7]]), torch.tensor([1])),
]
LOSSES = {
    "retinanet": (lambda *both: retinanet_loss(*both, (1, 1)), 4 + CLASSES),
    "giou": (lambda *both: retinanet_loss(*both, (1, 1), giou=True), 4 + CLASSES),
    "quality": (lambda *both: retinanet_loss(*both, (1, 1), quality=True), 4 + CLASSES),
    "freeanchor": (lambda *both: freeanchor_loss(*both, (10, 5)), 4 + CLASSES),
    "refinedet": (lambda *both: refinedet_loss(*both, (10, 5)), 11 + CLASSES),
}


def compute_area(box):
    return max(0, box[2] - box[0]) * max(0, box[3] - box[1])


def compute_union(a, b):
    return (
        compute_area(a)
        + compute_area(b)
        - compute_area([max(a[0], b[0]), max(a[1], b[1]), min(a[2], b[2]), min(a[3], b[3])])
    )


def compute_iou(a, b):
    return (compute_area(a) + compute_area(b)) / compute_union(a, b) - 1


def decode_box(anchor, offsets, weights):
    ends = []
    for axis in (0, 1):
        size = anchor[axis + 2] - anchor[axis]
        center = anchor[axis] + size / 2 + size * offsets[axis] / weights[0]
        ends.append([center + side * size * math.exp(offsets[axis + 2] / weights[1]) / 2 for side in (-1, 1)])
    return [ends[0][0], ends[1][0], ends[0][1], ends[1][1]]


def smooth_l1(offsets, anchor, box, weights, beta):
    total = 0
    for axis in (0, 1):
        size = anchor[axis + 2] - anchor[axis]
        shift = (box[axis] + box[axis + 2] - anchor[axis] - anchor[axis + 2]) / 2 / size
        growth = math.log((box[axis + 2] - box[axis]) / size)
        for error in (abs(offsets[axis] - weights[0] * shift), abs(offsets[axis + 2] - weights[1] * growth)):
            total += error**2 / (2 * beta) if error < beta else error - beta / 2
    return total


def match_reference(anchors, boxes):
    """Each anchor's object or None, and its best IoU."""
    ious = [
        max([(compute_iou(anchor, box), -index) for index, box in enumerate(boxes)], default=(0, 0))
        for anchor in anchors
    ]
    matches = [-index if best >= 0.5 else None for best, index in ious]
    for index, box in enumerate(boxes):
        matches[max(range(len(anchors)), key=lambda anchor_index: compute_iou(anchors[anchor_index], box))] = index
    return matches, [best for best, _ in ious]


def sigmoid(x):
    return 1 / (1 + math.exp(-x))


def reference_retinanet_loss(images, giou=False, quality=False):
    total = positives = 0
    for rows, boxes, labels in images:
        for row, match, best in zip(rows, *match_reference([row[:4] for row in rows], boxes), strict=True):
            if match is None and best >= 0.4:
                continue
            for label, logit in enumerate(row[8:]):
                p, alpha = (
                    (sigmoid(logit), 0.25)
                    if match is not None and labels[match] == label
                    else (1 - sigmoid(logit), 0.75)
                )
                if quality:  # Li et al. 2020, equation 5
                    y = compute_iou(decode_box(row[:4], row[4:8], (1, 1)), boxes[match]) if alpha == 0.25 else 0
                    total -= (y - sigmoid(logit)) ** 2 * (
                        y * math.log(sigmoid(logit)) + (1 - y) * math.log(sigmoid(-logit))
                    )
                else:
                    total -= alpha * (1 - p) ** 2 * math.log(p)
            if match is not None:
                positives += 1
                a, b = decode_box(row[:4], row[4:8], (1, 1)), boxes[match]
                hull = compute_area([min(a[0], b[0]), min(a[1], b[1]), max(a[2], b[2]), max(a[3], b[3])])
                total += (
                    2 - compute_iou(a, b) - compute_union(a, b) / hull
                    if giou
                    else smooth_l1(row[4:8], row[:4], b, (1, 1), 0.11)
                )
    return total / positives


def reference_freeanchor_loss(images):
    positive, negative, objects = 0, 0, sum(len(boxes) for _, boxes, _ in images)
    for rows, boxes, labels in images:
        predicted = [decode_box(row[:4], row[4:8], (10, 5)) for row in rows]
        best = [max(compute_iou(one, box) for one in predicted) for box in boxes]
        for box, label in zip(boxes, labels, strict=True):
            bag = sorted(rows, key=lambda row: -compute_iou(row[:4], box))[:50]
            scores = [
                sigmoid(r[8 + label]) * math.exp(-0.75 * smooth_l1(r[4:8], r[:4], box, (10, 5), 0.11)) for r in bag
            ]
            positive -= math.log(sum(s / (1 - s) for s in scores) / sum(1 / (1 - s) for s in scores))
        for row, predicted_box in zip(rows, predicted, strict=True):
            for label in range(CLASSES):
                near = [
                    (compute_iou(predicted_box, box), top)
                    for box, top, box_label in zip(boxes, best, labels, strict=True)
                    if box_label == label
                ]
                z = sigmoid(row[8 + label]) * (
                    1 - max([(x - 0.6) / (top - 0.6) for x, top in near if x > 0.6], default=0)
                )
                negative -= z**2 * math.log(1 - z)
    return 0.5 * positive / objects + 0.5 * negative / (50 * objects)


def reference_refinedet_loss(images):
    def compute_penalty(logits, label):
        return math.log(sum(map(math.exp, logits))) - logits[label]

    totals, counts = [0, 0], [0, 0]
    for rows, boxes, labels in images:
        stages = [
            [(row[:4], row[4:8], row[8:10], False) for row in rows],
            [
                (decode_box(row[:4], row[4:8], (10, 5)), row[10:14], row[14:], sigmoid(row[9] - row[8]) < 0.01)
                for row in rows
            ],
        ]
        for stage, members in enumerate(stages):
            matches, _ = match_reference([anchor for anchor, *_ in members], boxes)
            negatives, positive_count = [], sum(match is not None for match in matches)
            for (anchor, offsets, logits, is_filtered), match in zip(members, matches, strict=True):
                if match is not None:
                    totals[stage] += compute_penalty(logits, 1 + stage * labels[match])
                    totals[stage] += smooth_l1(offsets, anchor, boxes[match], (10, 5), 1)
                elif not is_filtered:
                    negatives.append(compute_penalty(logits, 0))
            totals[stage] += sum(sorted(negatives, reverse=True)[: 3 * max(1, positive_count)])
            counts[stage] += positive_count
    return totals[0] / counts[0] + totals[1] / counts[1]


def prepend_anchors(values):
    return torch.cat([ANCHORS.expand(len(values), -1, -1).to(values), values], 2)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("name", "reference"),
    [
        ("retinanet", reference_retinanet_loss),
        ("giou", lambda images: reference_retinanet_loss(images, giou=True)),
        ("quality", lambda images: reference_retinanet_loss(images, quality=True)),
        ("freeanchor", reference_freeanchor_loss),
        ("refinedet", reference_refinedet_loss),
    ],
)
def test_loss_matches_reference_implementation(name, reference, seed, monkeypatch):
    monkeypatch.setattr("grcnn.models.detection.anchors._MAX_PAIR_COUNT", (1 + seed) * len(ANCHORS))
    loss, columns = LOSSES[name]
    values = torch.randn(3, len(ANCHORS), columns, generator=torch.Generator().manual_seed(seed)) * 2.5
    values[..., :4] /= 5
    outputs = prepend_anchors(values)
    outputs[..., :4] += values[..., -4:] / 20  # breaks ties between anchors in a bag
    images = [
        (rows, *(part.tolist() for part in objects[:2]))
        for rows, objects in zip(outputs.tolist(), TARGETS, strict=True)
    ]
    assert loss(outputs, TARGETS).item() == pytest.approx(reference(images), rel=1e-4)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("name", LOSSES)
def test_loss_is_finite_for_extreme_outputs(name, dtype):
    loss, columns = LOSSES[name]
    boundary_cases = [
        BoxTargets(torch.tensor([[0, 0, 8, 8 * fraction]]), torch.tensor([0])) for fraction in (0.4, 0.5, 0.6, 1.0)
    ]
    for targets in (TARGETS, [TARGETS[1]] * 2, *([objects] for objects in boundary_cases)):
        for offset, logit in ((0, 0), (0, 200), (0, -200), (300, 200), (-300, -200)):
            values = torch.full((len(targets), len(ANCHORS), columns), logit, dtype=dtype)
            values[..., :4], values[..., 5] = offset, -logit
            with torch.autocast("cpu", enabled=dtype is torch.bfloat16):
                total = loss(prepend_anchors(values.requires_grad_()), targets)
            assert total.isfinite()
            assert torch.autograd.grad(total, values)[0].isfinite().all()


@pytest.mark.parametrize("name", LOSSES)
def test_anchors_in_a_crowd_are_not_background(name):
    loss, columns = LOSSES[name]
    crowd = [0, 0, 17, 40]
    inside = torch.tensor(
        [
            compute_area(a) + compute_area(crowd) - compute_union(a, crowd) > compute_area(a) / 2
            for a in ANCHORS.tolist()
        ]
    )
    values = torch.zeros(1, len(ANCHORS), columns)
    values[0, inside, 4:] = torch.linspace(0, 3, columns - 4)  # non-zero scores inside the crowd

    def compute_gradient_mask(crowds):
        total = loss(prepend_anchors(values.requires_grad_()), [TARGETS[1]._replace(crowds=crowds)])
        return torch.autograd.grad(total, values)[0][0].any(1)

    assert compute_gradient_mask(torch.zeros(0, 4))[inside].any()
    has_gradient = compute_gradient_mask(torch.tensor([crowd]).float())
    assert not has_gradient[inside].any()
    assert has_gradient.any() if name == "refinedet" else has_gradient.equal(~inside)


def test_iou_at_a_threshold_counts_as_above_it():
    anchors = torch.tensor([[0.0, 0, 10, height] for height in (10, 5, 4, 3.9)])
    assert match_anchors(anchors[:1], anchors, 0.5, 0.4).tolist() == [0, 0, IGNORED, -1]
