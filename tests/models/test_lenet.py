import copy
import math

import numpy as np
import pytest
import torch
from torch.nn import functional

import grcnn
from grcnn.classify.levenberg_marquardt import run_online_updates
from grcnn.classify.losses import map_loss, mse_loss
from grcnn.classify.recipes import PAPER_RECIPES
from grcnn.engine.optimizers import compute_lr_factor
from grcnn.models.backbones.lenet.codes import PRINTABLE, get_output_codes
from grcnn.models.backbones.lenet.curvature import estimate_curvatures
from grcnn.models.backbones.lenet.network import scaled_tanh

# Table I of the paper: a row for each map of S2, a column for each map of C3.
TABLE_ONE = [
    "X...XXX..XXXX.XX",
    "XX...XXX..XXXX.X",
    "XXX...XXX..X.XXX",
    ".XXX..XXXX..X.XX",
    "..XXX..XXXX.XX.X",
    "...XXX..XXXX.XXX",
]


def make_saturating_lenet(**settings):
    """With weights large enough to saturate some units."""
    torch.manual_seed(0)
    network = grcnn.create_model("lenet5", **settings)
    with torch.no_grad():
        for layer in (network.c1, network.c3, network.c5, network.f6):
            layer.weight.mul_(8)
    return network


def test_layer_parameter_counts_match_the_paper():
    network = grcnn.create_model("lenet5")
    assert [sum(p.numel() for p in layer.parameters()) for layer in network.layers] == [156, 12, 1516, 32, 48120, 10164]
    assert sum(parameter.numel() for parameter in network.parameters()) == 60_000


def test_c3_connections_match_table_one():
    c3 = grcnn.create_model("lenet5").c3
    jacobian = torch.autograd.functional.jacobian(lambda x: c3(x).flatten(), torch.zeros(1, 6, 5, 5))
    assert ["".join(".X"[int(cell)] for cell in row) for row in jacobian.flatten(3).any(3)[:, 0].T] == TABLE_ONE


def test_initial_weights_are_bounded_by_fan_in():
    network = grcnn.create_model("lenet5")
    for weights, fan_in in [(network.c5.weight, 400), (network.c3.weight[:18], 75), (network.c3.weight[54:], 150)]:
        assert 0.9 < weights.abs().max() * fan_in / 2.4 <= 1


def test_layers_match_their_formulas():
    assert scaled_tanh(torch.tensor([1.0, -1.0, 50.0])).tolist() == pytest.approx([1, -1, 1.7159], abs=1e-5)
    network = grcnn.create_model("lenet5")
    block = torch.tensor([[1.0, 2.0], [3.0, 4.0]]).expand(1, 6, 2, 2)
    assert torch.allclose(network.s2(block).flatten(), 10 * network.s2.weight + network.s2.bias)
    x = torch.randn(3, 84)
    expected = torch.cdist(x, network.output.codes).square()
    assert torch.allclose(network.output(x[..., None, None]).flatten(1), expected, atol=1e-3)


def test_wide_input_gives_penalties_at_stride_four():
    network, line = make_saturating_lenet(), torch.randn(1, 1, 32, 44)
    windows = torch.cat([network(line[..., left : left + 32]) for left in range(0, 13, 4)])
    assert torch.allclose(network.penalties(line)[0, :, 0].T, -network.config.temperature * windows, atol=1e-3)
    with pytest.raises(ValueError, match="32x32"):
        network(line)


def test_output_codes_are_distinct():
    labels = [*PRINTABLE, "cat", "dog", "é"]
    code = dict(zip(labels, get_output_codes(labels), strict=True))
    assert len({bits.tobytes() for bits in code.values()}) == len(labels)
    assert set(np.concatenate(list(code.values()))) == {-1, 1}
    assert (code["L"].reshape(12, 7) > 0).sum(1).tolist() == [2] * 10 + [7] * 2
    assert code["0"] @ code["O"] > max(code["0"] @ code[digit] for digit in "123456789")


def test_losses_match_hand_computation():
    penalties, target = torch.tensor([[3.0, 1.0, 4.0]]), torch.tensor([0])
    assert mse_loss(penalties, target) == 3
    expected = 3 + math.log(sum(math.exp(-penalty) for penalty in (2, 3, 1, 4)))
    assert map_loss(penalties, target, reject_penalty=2) == pytest.approx(expected)


def test_curvature_matches_the_papers_recurrence():
    network, images = make_saturating_lenet(), torch.randn(2, 1, 32, 32)
    curvatures = dict(zip(dict(network.named_parameters()), estimate_curvatures(network, images), strict=True))
    with torch.no_grad():
        states, slopes = [images], []
        for layer in network.layers:
            sums = layer(states[-1])
            states.append(scaled_tanh(sums))
            slopes.append(1.7159 * 2 / 3 / torch.cosh(2 / 3 * sums).square())
        h6 = 2 * slopes[5].flatten(1).square() / len(images)
        h5 = slopes[4].flatten(1).square() * (h6 @ network.f6.weight.flatten(1).square())
        h4 = slopes[3].square() * (h5 @ network.c5.weight.flatten(1).square()).view(2, 16, 5, 5)
        spread = functional.interpolate(h4, scale_factor=2)
        h3 = slopes[2].square() * spread * network.s4.weight.square()[:, None, None]
        windows = states[2].square().unfold(2, 10, 1).unfold(3, 10, 1)
        expected = {
            "f6.bias": h6.sum(0),
            "f6.weight": h6.T @ states[5].flatten(1).square(),
            "c5.weight": h5.T @ states[4].flatten(1).square(),
            "s4.weight": (spread * states[3].square()).sum((0, 2, 3)),
            "c3.weight": torch.stack(
                [(h3[:, o, None, None] * windows[:, i]).sum((0, 3, 4)) for o, i in network.c3.table]
            ),
        }
    for name, values in expected.items():
        assert torch.allclose(curvatures[name].flatten(), values.flatten(), rtol=2e-3, atol=1e-6), name
    assert [tensor.shape for tensor in curvatures.values()] == [parameter.shape for parameter in network.parameters()]


@pytest.mark.parametrize(("reject_penalty", "channels"), [(-math.inf, 1), (150.0, 1), (2.0, 3)])
@pytest.mark.slow
def test_online_kernel_matches_autograd(reject_penalty, channels):
    start = make_saturating_lenet(in_channels=channels)
    fast, slow = copy.deepcopy(start).to(memory_format=torch.channels_last), copy.deepcopy(start)
    images, targets = torch.randn(4, channels, 32, 32), torch.tensor([3, 0, 9, 3])
    learning_rates = [2e-4 * torch.rand_like(parameter) for parameter in start.parameters()]
    losses = []
    for image, target in zip(images[:, None], targets[:, None], strict=True):
        penalties = slow.penalties(image).flatten(1)
        losses.append(
            mse_loss(penalties, target) if reject_penalty < 0 else map_loss(penalties, target, reject_penalty)
        )
        gradients = torch.autograd.grad(losses[-1], list(slow.parameters()))
        for parameter, learning_rate, gradient in zip(slow.parameters(), learning_rates, gradients, strict=True):
            parameter.data -= learning_rate * gradient

    assert run_online_updates(fast, images, targets, learning_rates, reject_penalty) == pytest.approx(
        sum(losses).item() / 4, rel=1e-4
    )
    for before, actual, expected in zip(start.parameters(), fast.parameters(), slow.parameters(), strict=True):
        assert (actual - expected).norm() < 2e-3 * (expected - before).norm()


def test_learning_rate_schedule_is_a_tenth_of_the_papers():
    recipe = PAPER_RECIPES["paper-mnist"].recipe
    expected = [5e-4] * 2 + [2e-4] * 3 + [1e-4] * 3 + [5e-5] * 4 + [1e-5] * 8
    assert [10 * recipe.lr * compute_lr_factor(recipe, done / 20, 100) for done in range(20)] == pytest.approx(expected)
