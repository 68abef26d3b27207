"""Targets, augmentation, post-processing and metrics, against analytic answers."""

import math

import cv2
import numpy as np
import pytest
import torch
import torch.nn.functional as F

from grcnn.detect_text.augment import TrainingCrops, augment_batch
from grcnn.detect_text.losses import compute_losses, compute_targets
from grcnn.detect_text.metrics import count_matches, summarize_matches
from grcnn.detect_text.postprocessing import decode_lines
from grcnn.detect_text.targets import MAX_LINE_COUNT, encode_lines

SIZE = 256


def make_line(x, y, width, height, degrees=0.0, shear=0.0):
    corners = np.array([-1 - 1j, 1 - 1j, 1 + 1j, -1 + 1j]) / 2
    corners = corners.real * width + corners.imag * height * (shear + 1j)
    corners = corners * np.exp(1j * math.radians(degrees)) + x + 1j * y
    return np.stack([corners.real, corners.imag], 1).astype(np.float32)


def make_crops(lines, ignored=None):
    ignored = np.zeros(len(lines), bool) if ignored is None else np.array(ignored)
    indices, polygons = encode_lines(np.array(lines), ignored, SIZE, SIZE)
    indices = torch.from_numpy(indices[None, 1::2, 1::2]).long()
    return TrainingCrops(torch.zeros(1, 3, SIZE, SIZE), indices, torch.from_numpy(polygons)[None], torch.tensor([6.0]))


def make_ideal_output(crops):
    kernel, _, attributes = compute_targets(*crops[1:])
    kernel = kernel[:, None]
    attributes = F.avg_pool2d(attributes * kernel, 2) / F.avg_pool2d(kernel, 2).clamp(min=1e-6)
    return torch.cat([F.pixel_unshuffle(kernel.clamp(1e-4, 1 - 1e-4).logit(), 2), attributes], 1)


@pytest.mark.parametrize("degrees", [0, 7, 45, 90, 135, 180, 268])
@pytest.mark.parametrize(("width", "height", "shear"), [(180, 12, 0), (120, 40, 0.3), (20, 24, 0)])
def test_decoding_ideal_output_recovers_corners_in_reading_order(degrees, width, height, shear):
    line = make_line(127.3, 128.6, width, height, degrees, shear)
    lines = decode_lines(make_ideal_output(make_crops([line]))[0].numpy(), 0.4, 0.6)
    np.testing.assert_allclose(lines.polygons, [line], atol=1.6)
    assert lines.direction_scores[0] > 0.99


def test_overlapping_eight_pixel_lines_stay_separate():
    expected = [make_line(128, 20 + 7.5 * index, 200, 8) for index in range(25)]
    lines = decode_lines(make_ideal_output(make_crops(expected))[0].numpy(), 0.4, 0.6)
    np.testing.assert_allclose(lines.polygons, expected, atol=1.6)


def test_each_loss_term_responds_only_to_its_channels():
    crops = make_crops([make_line(128, 128, 150, 20, 30)])
    ideal = make_ideal_output(crops)
    baseline = compute_losses(ideal, crops)
    for name, channel in {"kernel": 0, "height": 4, "direction": 5, "angle": 9}.items():
        perturbed = ideal.clone()
        perturbed[:, channel] -= 5
        losses = compute_losses(perturbed, crops)
        assert [term for term in losses if losses[term] > baseline[term] + 1e-3] == [name]


def test_ignored_and_tiny_lines_get_no_gradient():
    crops = make_crops([make_line(128, 60, 100, 30), make_line(128, 122, 100, 5.8)], [True, False])
    output = torch.zeros(1, 10, 64, 64, requires_grad=True)
    sum(compute_losses(output, crops).values()).backward()
    assert not output.grad[0, :, 15, 32].any() and not output.grad[0, :, 30, 32].any()
    assert output.grad[0, 0, 50, 32] > 0


def test_lines_beyond_the_limit_are_ignored():
    lines = [make_line(4 + index % 40 * 6, 4 + index // 40 * 6, 4, 4) for index in range(MAX_LINE_COUNT + 5)]
    indices, _ = encode_lines(np.array(lines), np.zeros(len(lines), bool), SIZE, SIZE)
    assert indices.max() == MAX_LINE_COUNT - 1
    assert indices[tuple(lines[-1].mean(0).astype(int)[::-1])] == 1


def test_augmentation_moves_polygons_with_pixels():
    torch.manual_seed(0)
    line, image = make_line(128, 128, 50, 20, 10), np.full((SIZE, SIZE, 3), 230, np.uint8)
    cv2.fillConvexPoly(image, np.round(line - 0.5).astype(np.int32), (20, 20, 20))
    arrays = image, *encode_lines(line[None], np.zeros(1, bool), SIZE, SIZE)
    crops = augment_batch(*(torch.from_numpy(np.stack([array] * 16)) for array in arrays), crop_size=256)
    for pixels, indices, polygons in zip(crops.images.mean(1).numpy(), crops.line_indices, crops.polygons, strict=True):
        polygon = polygons[2].numpy()
        center = polygon.mean(0)
        np.testing.assert_allclose(2 * (np.argwhere(indices.numpy() == 2).mean(0)[::-1] + 0.5), center, atol=1.5)
        inside, outside = (
            pixels[tuple((center + factor * (polygon - center)).astype(int).clip(0, 255).T[::-1])]
            for factor in (0.7, 1.3)
        )
        assert np.abs(inside - outside).min() > 0.08


def test_matching_is_one_to_one_and_skips_ignored_regions():
    expected = np.array([make_line(50, 20, 60, 10), make_line(50, 50, 60, 10), make_line(50, 90, 90, 30)])
    predicted = [
        make_line(69, 20, 60, 10),  # IoU 41 / 79
        make_line(50, 20, 60, 10),  # the same line again
        make_line(71, 50, 60, 10),  # IoU 39 / 81
        make_line(50, 90, 20, 10),  # inside the ignored region
    ]
    counts = count_matches(np.array(predicted), expected, np.array([False, False, True]))
    assert counts == (1, 3, 2)
    assert summarize_matches([counts]) == pytest.approx({"precision": 1 / 3, "recall": 1 / 2, "f1": 0.4})
    assert count_matches(np.array(predicted[:1]), expected[:1], np.array([False])).matched == 1
    assert count_matches(np.zeros((0, 4, 2), np.float32), expected[:0], np.zeros(0, bool)) == (0, 0, 0)


@pytest.mark.parametrize("degrees", [0, 90, 200])
@pytest.mark.parametrize(("gap", "line_count"), [(4, 1), (20, 3)])
def test_fragments_merge_only_when_they_nearly_touch(degrees, gap, line_count):
    step = (60 + gap) * np.exp(1j * math.radians(degrees))
    pieces = [make_line(128 + index * step.real, 128 + index * step.imag, 60, 20, degrees) for index in (-1, 0, 1)]
    lines = decode_lines(make_ideal_output(make_crops(pieces))[0].numpy(), 0.4, 0.6)
    assert len(lines.polygons) == line_count
    assert lines.widths.sum() == pytest.approx(180 + 2 * gap * (line_count == 1), abs=4)


@pytest.mark.parametrize(("degrees", "expected_degrees"), [(11, 3), (30, 30)])
def test_short_line_snaps_to_a_nearby_page_angle(degrees, expected_degrees):
    page = [make_line(128, 20 + 25 * index, 200, 14, 3) for index in range(5)]
    output = make_ideal_output(make_crops([*page, make_line(128, 200, 24, 14, degrees)]))
    polygon = decode_lines(output[0].numpy(), 0.4, 0.6).polygons[-1]
    np.testing.assert_allclose(polygon, make_line(128, 200, 24, 14, expected_degrees), atol=1.3)
