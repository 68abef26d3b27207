"""Winograd convolutions against torch's direct ones, in float64."""

import copy

import pytest
import torch
from support.factories import create_perturbed_model
from torch import nn

from grcnn.runtime.cpu.backend import CpuBackend
from grcnn.runtime.cpu.winograd import WinogradConv2d, replace_convolution


def run_passes(layer, x, output_gradient):
    output = layer(x)
    trainable = [tensor for tensor in (x, *layer.parameters()) if tensor.requires_grad]
    return output, *torch.autograd.grad(output, trainable, output_gradient)


@pytest.mark.parametrize("shape", [(64, 16, 4, 4), (3, 24, 31, 18), (70, 32, 3, 7), (1, 16, 130, 150), (301, 64, 8, 8)])
@pytest.mark.parametrize("memory_format", [torch.channels_last, torch.contiguous_format])
@pytest.mark.parametrize("frozen", [None, "input", "weight"])
def test_outputs_and_gradients_match_the_direct_convolution(shape, memory_format, frozen):
    torch.manual_seed(0)
    layer = nn.Conv2d(shape[1], 40, 3, padding=1).to(memory_format=memory_format)
    layer.weight.requires_grad_(frozen != "weight")
    x = torch.randn(shape).to(memory_format=memory_format).requires_grad_(frozen != "input")
    output_gradient = torch.randn(shape[0], 40, *shape[2:])
    results = run_passes(replace_convolution(layer), x, output_gradient)
    assert results[0].grad_fn.name() != layer(x).grad_fn.name()

    for actual, expected in zip(results, run_passes(layer.double(), x.double(), output_gradient.double()), strict=True):
        assert (actual - expected).abs().max() < 1e-4 * expected.abs().max()


@pytest.mark.parametrize(
    "overrides",
    [
        {"stride": 2},
        {"padding": 0},
        {"dilation": 2},
        {"groups": 2},
        {"kernel_size": 5},
        {"out_channels": 20},
        {"padding_mode": "reflect"},
        {"padding": "same"},
    ],
)
def test_other_convolutions_are_not_replaced(overrides):
    layer = nn.Conv2d(**{"in_channels": 32, "out_channels": 32, "kernel_size": 3, "padding": 1} | overrides)
    assert replace_convolution(layer) is layer


@pytest.mark.parametrize(("capability", "fused"), [("AVX2", True), ("AVX2", False), ("AVX512", True)])
def test_backend_uses_winograd_only_when_fusing_on_avx2(capability, fused, monkeypatch):
    network, x = create_perturbed_model("grcnn_tiny", widths=(16, 32), steps=(1, 1)).train(), torch.randn(8, 3, 32, 32)
    if not CpuBackend().can_fuse(network, bf16=False):
        pytest.skip("needs x86 Linux")
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: capability)
    reference = copy.deepcopy(network).double()
    prepared = CpuBackend().prepare_training(network.to(memory_format=torch.channels_last), bf16=False, fused=fused)
    assert any(type(module) is WinogradConv2d for module in prepared.modules()) == (fused and capability == "AVX2")
    torch.testing.assert_close(prepared(x).double(), reference(x.double()), atol=1e-4, rtol=1e-3)


@pytest.mark.slow
def test_cached_kernel_rounds_like_a_newly_compiled_one(python, tmp_path):
    """Otherwise a run that compiled the kernel could not be resumed exactly."""
    script = """
import numpy as np, zlib
from grcnn.runtime.cpu.winograd_kernels import Transform, transform_tiles
images, tiles = np.random.default_rng(0).random((2, 36, 8, 8, 8), np.float32)
for transform in Transform:
    transform_tiles(images[:1], tiles.reshape(36, -1, 8), transform.value)
    print(zlib.crc32(images), zlib.crc32(tiles))
"""
    compiled, cached = (python("-c", script, NUMBA_CACHE_DIR=str(tmp_path)) for _ in range(2))
    assert (compiled.returncode, compiled.stdout) == (0, cached.stdout)


def test_torch_thread_count_is_preserved():
    thread_count = torch.get_num_threads()
    try:
        torch.set_num_threads(1)
        WinogradConv2d(nn.Conv2d(16, 16, 3, padding=1))
        assert torch.get_num_threads() == 1
    finally:
        torch.set_num_threads(thread_count)
