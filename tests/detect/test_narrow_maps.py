import pytest
import torch

from grcnn.models.configs.detection import DetectorConfig
from grcnn.models.detection.retinanet import RetinaHead


def compute_last_level_gradient(head, features, *, bf16):
    head.zero_grad()
    with torch.autocast("cpu", torch.bfloat16, enabled=bf16):
        loss = head(features).float().sum()
    for size in [1 << bit for bit in range(4, 18)] * 8:  # leave NaN in the memory that the backward pass allocates
        torch.full((size,), torch.nan, dtype=torch.bfloat16)
    loss.backward()
    return head.coarser[-1].conv.weight.grad.clone()


@pytest.mark.parametrize("height", [2, 8])
def test_bf16_gradient_of_a_level_one_pixel_wide_matches_fp32(height):
    torch.manual_seed(0)
    config = DetectorConfig(num_classes=2, head_channels=32, head_depth=0, head_norm=False)
    head = RetinaHead(config, [32, 32, 32]).to(memory_format=torch.channels_last)
    features = [
        torch.randn(2, 32, scale * height, scale * 2).contiguous(memory_format=torch.channels_last)
        for scale in (4, 2, 1)
    ]
    expected = compute_last_level_gradient(head, features, bf16=False)
    for _ in range(5):
        gradient = compute_last_level_gradient(head, features, bf16=True)
        assert (gradient - expected).norm() < 0.05 * expected.norm()
