import pytest
import torch

import grcnn
from grcnn.models.registry import ARCHITECTURES
from grcnn.utils.settings import parse_assignments
from grcnn.workflows.setting_types import SETTING_TYPES


def count_parameters(architecture, **settings):
    with torch.device("meta"):
        return sum(parameter.numel() for parameter in grcnn.create_model(architecture, **settings).parameters())


@pytest.mark.parametrize("architecture", [name for name in ARCHITECTURES if "rcnn" in name])
@pytest.mark.slow
def test_backbone_contract(architecture):
    """Any size, channel count and class count; every parameter gets a gradient; the accelerated path agrees."""
    torch.manual_seed(0)
    layers = len(ARCHITECTURES[architecture].config.steps)
    network = grcnn.create_model(architecture, num_classes=7, in_channels=2, steps=(2,) * layers)
    images = torch.randn(3, 2, 37, 45)
    network(images).square().sum().backward()
    assert [name for name, parameter in network.named_parameters() if not parameter.grad.any()] == []

    network.eval()
    assert network(torch.randn(1, 2, 1, 1)).shape == (1, 7)
    expected = network(images)
    fast = grcnn.accelerate(network, images, compile=False)(images)
    assert (fast - expected).norm() < 0.05 * expected.norm()


@pytest.mark.parametrize(
    ("architecture", "millions"),
    [
        ("grcnn56", 5.8),
        ("grcnn110", 10.6),
        ("grcnn55", 24.9),
        ("grcnn109", 45.1),
        ("skgrcnn55", 27.4),
        ("skgrcnn109", 50.0),
        ("rcnn55", 24.6),
    ],
)
def test_parameter_count_matches_the_paper(architecture, millions):
    assert round(count_parameters(architecture) / 1e6, 1) == millions


@pytest.mark.parametrize(
    ("gated", "accumulate", "gate_weights"), [(False, False, 0), (True, False, 128**2), (True, True, 128**2 // 16)]
)
def test_tied_steps_share_weights_but_not_batchnorm(gated, accumulate, gate_weights):
    def count_step_parameters(tied):
        counts = [
            count_parameters("grcnn_study", steps=(t, 2, 2), gated=gated, accumulate=accumulate, tied=tied)
            for t in (2, 3)
        ]
        return counts[1] - counts[0]

    norms = 256 * (2 if gated else 1)
    assert count_step_parameters(tied=True) == norms
    assert count_step_parameters(tied=False) == norms + 9 * 128**2 + gate_weights


def test_deformable_layers_match_table_six():
    offsets = 9 * 18
    assert count_parameters("grcnn55_dcn1") - count_parameters("grcnn55") == 3 * (512 * offsets + 18)
    added = sum(steps * (width * 9 * 27 + 27) for steps, width in ((3, 128), (4, 256), (3, 512)))
    assert count_parameters("grcnn55_dcn2") - count_parameters("grcnn55") == added


@pytest.mark.parametrize("architecture", ["grcnn_tiny", "grcnn_study", "grcnn56"])
def test_dropout_is_active_only_in_training(architecture):
    network, x = grcnn.create_model(architecture, dropout=0.3, steps=(1, 1, 1)), torch.randn(2, 3, 8, 8)
    assert not network(x).equal(network(x))
    assert network.eval()(x).equal(network(x))


@pytest.mark.parametrize(
    ("architecture", "settings", "message"),
    [
        ("grcnn65", {}, "did you mean"),
        ("grcnn56", {"tide": True}, "did you mean tied"),
        ("grcnn56", {"steps": (1, 2)}, "an entry for each layer"),
        ("grcnn56", {"groups": 7}, "must divide"),
        ("grcnn56", {"num_classes": 0}, "num_classes"),
    ],
)
def test_invalid_settings_raise_usage_error(architecture, settings, message):
    with pytest.raises(grcnn.UsageError, match=message):
        grcnn.create_model(architecture, **settings)


def test_single_value_parses_as_a_tuple_setting():
    network = grcnn.create_model("grcnn_tiny", **parse_assignments(["steps=3", "widths=8"], SETTING_TYPES))
    assert (network.config.steps, network.config.widths) == ((3,), (8,))
