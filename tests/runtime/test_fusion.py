"""The fused kernels against the eager layers in float64: outputs, gradients and running statistics."""

import copy
import gc
import platform

import pytest
import torch
from support.factories import create_perturbed_model
from torch import nn

import grcnn
from grcnn.runtime.cpu import backend
from grcnn.runtime.cpu.backend import CpuBackend
from grcnn.runtime.cpu.fusion.llvm import VectorUnit
from grcnn.runtime.cpu.fusion.tracing import fuse_network
from grcnn.runtime.device import has_fast_bf16

CPU = torch.device("cpu")
pytestmark = pytest.mark.skipif(
    platform.system() != "Linux" or "AVX" not in torch.backends.cpu.get_cpu_capability(), reason="needs x86 Linux"
)
NETWORKS = {  # with the shape of their inputs
    "grcnn56": ({"widths": (32, 48), "steps": (2, 1), "tied": True, "dropout": 0}, (3, 3, 13, 9)),
    "skgrcnn55": ({"widths": (32, 32), "steps": (1, 1)}, (6, 3, 37, 30)),
    "grcnn55_dcn2": ({"widths": (32, 32), "steps": (1, 1), "accumulate": False}, (2, 3, 32, 32)),
    "grcnn_tiny": ({"widths": (7, 70), "steps": (2, 1)}, (2, 3, 67, 51)),
    "crnn_tiny": ({"widths": (8, 8, 16, 16), "steps": (1, 1, 1, 2)}, (3, 1, 32, 48)),
}


def compute_relative_error(actual, expected):
    actual, expected = (
        torch.cat([tensor.detach().double().flatten() for tensor in item]) for item in (actual, expected)
    )
    return ((actual - expected).norm() / expected.norm()).item()


def run_passes(network, forward, x):
    """Return the outputs, the gradients and the buffers after one forward and backward pass."""
    x = x.clone().requires_grad_()
    outputs = forward(x)
    (outputs * torch.linspace(-1, 2, outputs.numel()).sin().view_as(outputs)).sum().backward()
    gradients = [x.grad, *(parameter.grad for parameter in network.parameters() if parameter.requires_grad)]
    return [outputs], gradients, list(network.buffers())


def create_network_and_reference(architecture):
    settings, shape = NETWORKS[architecture]
    network = create_perturbed_model(architecture, **settings).train().to(memory_format=torch.channels_last)
    return network, copy.deepcopy(network).double(), torch.randn(shape)


@pytest.mark.parametrize(
    ("architecture", "unit"),
    [*((name, VectorUnit.detect(False)) for name in NETWORKS), ("grcnn56", VectorUnit(8, 16, False))],
)
def test_fused_fp32_matches_float64_reference(architecture, unit, monkeypatch):
    monkeypatch.setattr(VectorUnit, "detect", lambda _: unit)
    network, reference, x = create_network_and_reference(architecture)
    actual = run_passes(network, fuse_network(network, bf16=False, frozen=False), x)
    assert max(map(compute_relative_error, actual, run_passes(reference, reference, x.double()), strict=True)) < 2e-4
    with torch.no_grad():
        assert (
            compute_relative_error(
                [fuse_network(network.eval(), bf16=False, frozen=True)(x)], [reference.eval()(x.double())]
            )
            < 1e-5
        )


@pytest.mark.parametrize("unit", [VectorUnit.detect(False), VectorUnit(8, 16, False)])
@pytest.mark.parametrize("thread_count", [1, 2])
@pytest.mark.parametrize(
    ("inputs", "outputs", "settings", "size"),
    [
        (32, 40, {"padding": 1}, (3, 37, 45)),  # Winograd
        (128, 128, {"padding": 1}, (1, 7, 7)),  # with the channels split between threads
        (33, 32, {"padding": 0}, (2, 5, 3)),
        (64, 32, {"padding": (0, 2)}, (1, 4, 6)),
        (128, 128, {"padding": 2, "dilation": 2, "groups": 32}, (1, 7, 5)),  # narrow groups
        (48, 48, {"padding": 1, "stride": 2, "groups": 6}, (3, 41, 38)),
        (16, 16, {"padding": 1, "groups": 16}, (2, 1, 9)),
    ],
)
def test_specialized_convolutions_match_float64_reference(
    inputs, outputs, settings, size, thread_count, unit, monkeypatch
):
    monkeypatch.setattr(VectorUnit, "detect", lambda _: unit)
    monkeypatch.setattr(torch, "get_num_threads", lambda: thread_count)
    torch.manual_seed(0)
    network = nn.Sequential(nn.ReLU(), nn.Conv2d(inputs, outputs, 3, **settings))
    reference, x = copy.deepcopy(network).double(), torch.randn(size[0], inputs, *size[1:])
    expected = run_passes(reference, reference, x.double())
    assert compute_relative_error([fuse_network(network, bf16=False, frozen=True)(x)], expected[0]) < 3e-6
    gradients = run_passes(network, fuse_network(network, bf16=False, frozen=False), x)[1]
    assert compute_relative_error(gradients, expected[1]) < 1e-5


@pytest.mark.skipif(not has_fast_bf16(CPU), reason="needs bf16")
@pytest.mark.parametrize("architecture", ["grcnn56", "skgrcnn55", "grcnn_tiny"])
def test_fused_bf16_is_as_accurate_as_autocast(architecture):
    network, reference, x = create_network_and_reference(architecture)
    eager, expected = copy.deepcopy(network), run_passes(reference, reference, x.double())
    in_bf16 = torch.autocast("cpu", torch.bfloat16)
    fused_results = run_passes(network, in_bf16(fuse_network(network, bf16=True, frozen=False)), x)
    eager_results = run_passes(eager, in_bf16(eager), x)
    for fused_result, eager_result, expected_result in zip(fused_results, eager_results, expected, strict=True):
        assert (
            compute_relative_error(fused_result, expected_result)
            < 1.3 * compute_relative_error(eager_result, expected_result) + 1e-3
        )


def test_frozen_modules_get_no_gradient_or_statistics():
    network, reference, x = create_network_and_reference("grcnn56")
    for item in (network, reference):
        item.layers[0].eval().start.requires_grad_(False)
    actual = run_passes(network, fuse_network(network, bf16=False, frozen=False), x)
    assert max(map(compute_relative_error, actual, run_passes(reference, reference, x.double()), strict=True)) < 2e-4
    assert network.layers[0].start.conv.weight.grad is None


def test_fusion_halves_saved_activations():
    def count_saved_bytes(forward, x):
        sizes = {}

        def record_size(tensor):
            sizes[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
            return tensor

        with torch.autograd.graph.saved_tensors_hooks(record_size, lambda tensor: tensor):
            forward(x)
        return sum(sizes.values())

    network, x = create_network_and_reference("grcnn56")[0], torch.randn(4, 3, 32, 32)
    assert count_saved_bytes(fuse_network(network, bf16=False, frozen=False), x) < count_saved_bytes(network, x) / 2


def test_cached_plans_hold_no_tensors():
    network, _, x = create_network_and_reference("grcnn_tiny")
    forward = fuse_network(network, bf16=False, frozen=False)
    shape = network.forward_features(x).shape

    def count_feature_maps():
        gc.collect()
        return sum(type(value) is torch.Tensor and value.shape == shape for value in gc.get_objects())

    loss = forward(x).sum()
    assert count_feature_maps() > 0
    loss.backward()
    assert count_feature_maps() == 0


def test_wrong_channel_count_raises_before_a_kernel_runs():
    network = fuse_network(create_network_and_reference("grcnn56")[0].eval(), bf16=False, frozen=True)
    with pytest.raises(RuntimeError, match="3 channels cannot take"):
        network(torch.zeros(1, 4, 8, 8))


@pytest.mark.parametrize(("mean", "tolerance"), [(10, 1e-3), (100, 0.03)])
def test_batch_statistics_tolerate_a_mean_far_above_the_standard_deviation(mean, tolerance):
    """The kernels compute the variance as E[x^2] - E[x]^2, in float32."""
    torch.manual_seed(0)
    network, x = nn.Sequential(nn.BatchNorm2d(16)), mean + torch.randn(8, 16, 64, 64)
    expected = copy.deepcopy(network).double()(x.double())
    assert compute_relative_error([fuse_network(network, bf16=False, frozen=False)(x)], [expected]) < tolerance


@pytest.fixture
def unprobed_backend():
    backend._supports_fusion.cache_clear()
    yield CpuBackend()
    backend._supports_fusion.cache_clear()


def test_probe_succeeds_without_using_the_global_rng(unprobed_backend):
    network = create_perturbed_model("grcnn_tiny", widths=(8,), steps=(1,))
    rng_state = torch.get_rng_state()
    assert unprobed_backend.can_fuse(network, bf16=False)
    assert torch.get_rng_state().equal(rng_state)


def test_failed_probe_falls_back_to_eager(unprobed_backend, monkeypatch, capsys):
    def fail_to_load():
        raise AttributeError("undefined symbol: GOMP_parallel")

    monkeypatch.setattr("grcnn.runtime.cpu.fusion.scheduler._load_openmp", fail_to_load)
    network, x = create_perturbed_model("grcnn_tiny"), torch.randn(2, 3, 32, 32)
    runner = grcnn.accelerate(network, x, compile=False)
    torch.testing.assert_close(runner(x), network(x), atol=0.05, rtol=0.05)
    assert not runner.is_fused
    assert capsys.readouterr().err.count("using eager torch") == 1
    assert unprobed_backend.prepare_training(network, bf16=False, fused=True) is network
