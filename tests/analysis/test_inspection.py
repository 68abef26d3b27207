import copy
import json
import math
import re

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw
from support.factories import draw_shape
from torch import nn

import grcnn
from grcnn.analysis import (
    Neuron,
    field_size,
    gate_outputs,
    gate_statistics,
    gates_held,
    receptive_fields,
    size_tuning,
    sizes_by_object,
)
from grcnn.analysis.input_capture import InputCapture
from grcnn.analysis.receptive_field import rescale_about_point
from grcnn.layers import Gate, RecurrentLayer

NEURON = Neuron("0", 0)


def make_constant_conv(value, kernel=3):
    convolution = nn.Conv2d(1, 1, kernel, padding=kernel // 2, bias=False)
    nn.init.constant_(convolution.weight, value)
    return convolution


def make_uniform_layer(bias=None, steps=3, drive_weight=0.0):
    """The paper's Figure 1b: uniform 3x3 kernels. Without a `bias` it has no gate."""
    drive = nn.Conv2d(1, 1, 1)
    nn.init.constant_(drive.weight, drive_weight)
    nn.init.constant_(drive.bias, bias or 0)
    gate = None if bias is None else Gate(drive, [make_constant_conv(0, 1)] * steps)
    return nn.Sequential(RecurrentLayer(make_constant_conv(1), [make_constant_conv(1 / 9)] * steps, gate)).eval()


def test_receptive_field_grows_by_two_pixels_per_step():
    fields = receptive_fields(make_uniform_layer(), torch.randn(2, 1, 15, 15), NEURON)
    assert field_size(fields, 0).tolist() == [3, 5, 7, 9]
    assert fields[1, 7, 5:10].tolist() == pytest.approx([1 / 3, 5 / 3, 2, 5 / 3, 1 / 3])
    assert field_size(fields[1], 0.4) == 3
    corner = receptive_fields(make_uniform_layer(), torch.randn(1, 1, 15, 15), Neuron("0", 0, (1, 0)))
    assert corner[0].nonzero().tolist() == [[0, 13], [0, 14], [1, 13], [1, 14]]


def test_saturated_gates_match_ungated_and_feed_forward_fields():
    inputs = torch.randn(2, 1, 15, 15)
    ungated = receptive_fields(make_uniform_layer(), inputs, NEURON)
    torch.testing.assert_close(receptive_fields(make_uniform_layer(50), inputs, NEURON), ungated)
    torch.testing.assert_close(receptive_fields(make_uniform_layer(-50), inputs, NEURON), ungated[:1].expand(4, -1, -1))
    half = field_size(receptive_fields(make_uniform_layer(-1), inputs, NEURON), 0.1)
    assert 3 < half[-1] < field_size(ungated, 0.1)[-1]


@pytest.mark.parametrize("accumulate", [True, False])
def test_gates_held_overrides_gates_in_a_real_network(accumulate):
    network = grcnn.create_model("grcnn_study", widths=(16,) * 3, steps=(2,) * 3, accumulate=accumulate).eval()
    ungated, inputs, neuron = copy.deepcopy(network), torch.randn(2, 3, 24, 24), Neuron("layers.1", 3)
    for layer in ungated.layers:
        layer.gate = None
    with (
        pytest.raises(grcnn.UsageError, match="no recurrent layer"),
        gates_held(network, {"layer.1": torch.ones(2, 16)}),
    ):
        pass
    with gates_held(network, 1.0):
        assert receptive_fields(network, inputs, neuron).equal(receptive_fields(ungated, inputs, neuron))
    with gates_held(network, 0.0):
        closed = receptive_fields(network, inputs, neuron)
    torch.testing.assert_close(closed[2], closed[0])
    assert not receptive_fields(network, inputs, neuron)[2].allclose(closed[0])


def test_field_size_follows_object_size_when_gates_open_on_it():
    disc = torch.zeros(1, 1, 31, 31)
    disc[..., 11:20, 11:20] = 1
    network = make_uniform_layer(-30, steps=5, drive_weight=60.0)
    sizes = sizes_by_object(network, disc, NEURON, (0.2, 1.0), 0.01)
    with gates_held(network, 0.5):
        fixed = sizes_by_object(network, disc, NEURON, (0.2, 1.0), 0.01)
    assert sizes[0] < sizes[1] - 2
    assert fixed[0] == fixed[1]
    assert [int((rescale_about_point(disc, scale, (0.5, 0.5)) > 0.5).sum(3).max()) for scale in (1, 2)] == [9, 18]


def test_gate_statistics_match_the_gate_formula():
    network = make_uniform_layer(0.0, steps=2, drive_weight=1.0)
    network[0].gate.feedback = nn.ModuleList([make_constant_conv(0, 1), make_constant_conv(0.5, 1)])
    network[0].gate.scale = 2.0
    inputs = torch.linspace(-2, 3, 7).view(7, 1, 1, 1)
    first = inputs.sigmoid()
    gates = torch.cat([first, (inputs + 0.5 * inputs * (1 + 2 * first / 9)).sigmoid()], 1).view(7, 2).double()
    torch.testing.assert_close(gate_outputs(network, inputs)["0"].view(7, 2), gates.float())
    statistics = gate_statistics(network, inputs.split(3))["0"]
    assert statistics.step_mean.tolist() == pytest.approx(gates.mean(0).tolist())
    assert statistics.step_spread.tolist() == pytest.approx(gates.std(0, correction=0).tolist(), rel=1e-5)
    assert statistics.step_variance == pytest.approx(float(gates.var(1, correction=0).mean()), rel=1e-4)


class Rectify(nn.Module):
    def forward(self, x):
        return x.abs()


@pytest.mark.parametrize("surround", [0.0, -0.5, 0.5])
def test_suppression_index_equals_surround_weight(surround):
    """The state is the contrast at a pixel; one step adds that fraction of the mean contrast in a ring far from it."""
    ring = make_constant_conv(0, 17)
    ring.weight.data[0, 0, [0, 0, -1, -1, 0, 8, 8, -1], [0, -1, 0, -1, 8, 0, -1, 8]] = surround / 8
    network = nn.Sequential(RecurrentLayer(Rectify(), [ring])).eval()
    tuning = size_tuning(network, torch.zeros(1, 33, 33), NEURON)
    assert tuning.suppression[:, 0].tolist() == pytest.approx([0, max(0, -surround)], abs=1e-4)
    small, large = tuning.responses[1, 0, [0, -1]].tolist()
    assert (small, np.sign(round(large - small, 4))) == (pytest.approx(0.5, abs=1e-4), np.sign(surround))


def test_size_tuning_selects_each_channels_preferred_grating():
    start = nn.Conv2d(1, 3, 9, padding=4, bias=False)
    wave = torch.cos(2 * math.pi * torch.arange(-4, 5) / 4).expand(9, 9)
    start.weight.data = torch.stack([wave, wave.T, 0 * wave])[:, None]
    tuning = size_tuning(nn.Sequential(RecurrentLayer(start, [])).eval(), torch.zeros(1, 21, 21), NEURON)
    assert (tuning.orientations[:2].tolist(), tuning.wavelengths[:2].tolist()) == ([0, 90], [4, 4])
    assert tuning.suppression[0].isnan().tolist() == [False, False, True]


@pytest.mark.filterwarnings("error::DeprecationWarning:matplotlib")
@pytest.mark.slow
def test_inspect_command_writes_self_contained_report(trained, tmp_path, command):
    draw_shape("disc", np.random.default_rng(0)).save(tmp_path / "$x^$ & y.png")
    (tmp_path / "a&amp;b.png").write_text("not an image")
    process = command("inspect", trained.folder, tmp_path, "--out", tmp_path / "seen", "--channel", 3, "--at", 0.2, 0.7)
    assert all(f"[{stage}/4]" in process.stderr for stage in range(1, 5))
    assert (process.returncode, "a&amp;b.png" in process.stderr) == (1, True)
    page = (tmp_path / "seen" / "report.html").read_text("utf-8")
    assert "a&amp;amp;b.png" in page
    assert re.findall(r'(?:src|href)="([^,]*)', page) == ["data:image/png;base64"] * 6
    content = json.loads((tmp_path / "seen" / "inspection.json").read_text("utf-8"))
    assert content["neuron"] == {"layer": "layers.1", "channel": 3, "at": [0.2, 0.7]}
    assert np.shape(content["gates"]["layers.1"]["mean"]) == (2, 16)
    assert np.load(tmp_path / "seen" / "maps.npz")["fields/as trained"].shape == (3, 16, 16)


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        ("mnist", {}, "no gates"),
        ("cifar10", {"layer": 4}, r"\[1, 3\]"),
        ("cifar10", {"channel": 128}, r"\[0, 127\]"),
        ("cifar10", {"at": (16, 16)}, "`at` must"),
        ("cifar10", {"threshold": 10}, "`threshold` must"),
    ],
)
def test_invalid_inspect_arguments_raise_usage_error(model, options, message):
    with pytest.raises(grcnn.UsageError, match=message):
        grcnn.inspect(model, np.zeros((8, 8), np.uint8), **options)


def test_inspect_does_not_overwrite_unrelated_files(tmp_path):
    (tmp_path / "report.html").write_text("mine")
    with pytest.raises(grcnn.UsageError, match="already contains"):
        grcnn.inspect("cifar10", np.zeros((8, 8), np.uint8), tmp_path)


@pytest.mark.parametrize(("model", "channels"), [("words", 3), ("amounts", 1), ("pen-digits", 5)])
def test_input_capture_matches_recognizer_preprocessing(model, channels):
    line = Image.new("L", (96, 32), 255)
    ImageDraw.Draw(line).text((8, 2), "1250", font_size=24)
    predictor = grcnn.load(model)
    capture = InputCapture(predictor)
    (captured,) = capture.capture_inputs([[[(0, 0), (0, 9)], [(5, 0), (9, 0), (6, 9)]]] if channels == 5 else line)
    assert captured.tensor.shape[:2] == (
        predictor.config.preprocessing.channels,
        predictor.config.preprocessing.size[0],
    )
    assert len(gate_outputs(capture.backbone, captured.tensor[None])) == len(predictor.network.config.steps)
