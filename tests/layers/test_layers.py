import copy

import pytest
import torch
from support.factories import create_perturbed_model
from torch import nn
from torch.nn import functional
from torchvision.models import resnet18
from torchvision.ops import deform_conv2d

from grcnn.layers import DeformableConv2d, Gate, RecurrentLayer
from grcnn.runtime.cpu.backend import CpuBackend


@pytest.fixture(autouse=True)
def seed_torch():
    torch.manual_seed(0)


@pytest.mark.parametrize(("gated", "accumulate"), [(False, False), (True, False), (True, True)])
def test_layer_follows_equations_3_4_and_6(gated, accumulate):
    start, drive = nn.Conv2d(2, 4, 3, padding=1), nn.Conv2d(2, 4, 1)
    recurrent = [nn.Conv2d(4, 4, 3, padding=1) for _ in range(3)]
    feedback = [nn.Conv2d(4, 4, 1) for _ in range(3)]
    u = torch.randn(2, 2, 5, 6)

    def compute_update(n):
        gate = torch.sigmoid(drive(u) + feedback[n - 1](x(n - 1))) if gated else 1
        return gate * recurrent[n - 1](x(n - 1))

    def x(t):
        return start(u) + sum(compute_update(n) for n in range(1, t + 1) if accumulate or n == t)

    layer = RecurrentLayer(start, recurrent, Gate(drive, feedback) if gated else None, accumulate=accumulate)
    torch.testing.assert_close(layer(u), x(3))


def test_layer_can_hold_a_resnet_stage_and_its_gates_get_gradient():
    stage = resnet18().layer2.eval()
    block = stage[1]
    residual = nn.Sequential(block.conv1, block.bn1, nn.ReLU(), block.conv2, block.bn2)
    gate = Gate(nn.Conv2d(64, 128, 1, stride=2), [nn.Conv2d(128, 128, 1)], scale=2)
    for parameter in gate.parameters():
        nn.init.zeros_(parameter)
    u = torch.randn(2, 64, 9, 9)
    output = RecurrentLayer(stage[0], [residual], gate, activation=nn.ReLU())(u)
    torch.testing.assert_close(output, stage(u))
    output.sum().backward()
    assert all(parameter.grad.any() for parameter in gate.parameters())


@pytest.mark.parametrize(("modulated", "groups"), [(False, 1), (True, 1), (True, 2)])
def test_deformable_convolution_matches_torchvision(modulated, groups):
    layer = DeformableConv2d(4, groups=groups, modulated=modulated).double()
    x = torch.randn(2, 4, 5, 7, dtype=torch.double, requires_grad=True)
    torch.testing.assert_close(layer(x), functional.conv2d(x, layer.weight, padding=1, groups=groups))

    nn.init.normal_(layer.offsets.weight, std=0.3)
    fields = layer.offsets(x)
    mask = 2 * fields[:, 18:].sigmoid() if modulated else None
    expected = deform_conv2d(x, fields[:, :18], layer.weight, padding=1, mask=mask)
    torch.testing.assert_close(layer(x), expected)
    inputs = [x, *layer.parameters()]
    torch.testing.assert_close(
        torch.autograd.grad(layer(x).square().sum(), inputs), torch.autograd.grad(expected.square().sum(), inputs)
    )


def test_deformable_convolution_samples_exact_positions_in_bf16():
    layer, x = DeformableConv2d(4), torch.randn(1, 4, 2, 700)
    with torch.autocast("cpu", torch.bfloat16):
        rounded = layer(x.bfloat16())
    torch.testing.assert_close(rounded.float(), layer(x), atol=0.06, rtol=0.03)


@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize("architecture", ["grcnn_tiny", "skgrcnn55"])
def test_checkpointing_changes_neither_statistics_nor_gradients(architecture, fused):
    expected = create_perturbed_model(architecture, widths=(32, 32), steps=(2, 1), tied=True).train()
    actual, x = copy.deepcopy(expected), torch.randn(4, 3, 32, 32)
    actual.set_grad_checkpointing()
    expected(x).square().sum().backward()
    CpuBackend().prepare_training(actual, bf16=False, fused=fused)(x).square().sum().backward()
    torch.testing.assert_close(actual.state_dict(), expected.state_dict(), atol=1e-4, rtol=1e-4)
    gradients = [torch.cat([p.grad.flatten() for p in network.parameters()]) for network in (actual, expected)]
    assert (gradients[0] - gradients[1]).norm() < 1e-3 * gradients[1].norm()
