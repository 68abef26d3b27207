from unittest.mock import Mock

import pytest
import torch
from support.factories import QUICK, QUICK_FLAGS, create_perturbed_model
from torch import nn

import grcnn
from grcnn.runtime import allocator
from grcnn.runtime.cost_model import measure_cost, should_compile
from grcnn.runtime.tuning import select_backend


@pytest.mark.parametrize("architecture", ["grcnn56", "skgrcnn55", "grcnn55_dcn2"])
@pytest.mark.parametrize("tied", [False, True])
def test_fp32_runner_matches_network(architecture, tied, monkeypatch):
    monkeypatch.setattr("grcnn.runtime.torch_runner.has_fast_bf16", lambda _: False)
    monkeypatch.setattr("grcnn.runtime.cpu.backend._CACHE_BYTES_PER_THREAD", 1 << 17)
    network, x = (
        create_perturbed_model(architecture, widths=(32, 32), steps=(2, 2), tied=tied),
        torch.randn(11, 3, 20, 20),
    )
    expected = network(x)
    torch.testing.assert_close(grcnn.accelerate(network, x, compile=False)(x), expected, atol=1e-4, rtol=1e-4)
    assert network(x).equal(expected)


def test_accelerated_inference_agrees_at_any_batch_size(capsys):
    network, x = create_perturbed_model("grcnn_tiny", widths=(8,), steps=(1,)), torch.randn(9, 3, 8, 8)
    runner = grcnn.accelerate(network, x[:4])
    assert "failed" not in capsys.readouterr().err
    other = grcnn.create_model("grcnn_tiny", widths=(8,), steps=(1,)).eval()  # must not get the first one's weights
    for eager, accelerated in ((other, grcnn.accelerate(other, x[:4])), (network, runner)):
        for batch in (x[:4], x[4:8], x):
            torch.testing.assert_close(accelerated(batch), eager(batch), atol=0.02, rtol=0.02)


@pytest.mark.slow
def test_training_falls_back_to_eager_without_a_compiler(python, shapes, tmp_path):
    arguments = ["--data", shapes, "--out", tmp_path / "run", "--epochs", 1, "--set", "compile=true", *QUICK_FLAGS]
    result = python(
        "-m",
        "grcnn",
        "train",
        *arguments,
        CXX="/none",
        TORCHINDUCTOR_CACHE_DIR=str(tmp_path / "cache"),
        CUDA_VISIBLE_DEVICES="",
    )
    assert result.returncode == 0, result.stderr
    assert "continuing in eager mode" in result.stderr


def test_only_long_memory_bound_jobs_compile():
    large, tiny = (
        measure_cost(grcnn.create_model(name), torch.zeros(1, 3, 32, 32)) for name in ("grcnn56", "grcnn_tiny")
    )
    cpu = torch.device("cpu")
    assert large.flops == pytest.approx(2 * 1_309_875_712, abs=1)
    assert not should_compile(large, cpu, eager_seconds=120)
    assert should_compile(large, cpu, eager_seconds=3600)
    assert not should_compile(tiny, cpu, eager_seconds=3600)


def test_importing_changes_no_process_wide_setting(python):
    script = """
import os, sys, warnings
import grcnn.cli.app
assert not {"torch", "numpy"} & set(sys.modules)
import torch, PIL.Image
def settings():
    return dict(os.environ), torch.get_num_threads(), PIL.Image.MAX_IMAGE_PIXELS, list(warnings.filters)
before = settings()
import grcnn.workflows.training, grcnn.classify.evaluation, grcnn.classify.checkpoint_conversion, grcnn.cli.output
from grcnn.runtime.allocator import retain_freed_memory
assert settings() == before and retain_freed_memory.cache_info().misses == 0
"""
    result = python("-c", script)
    assert result.returncode == 0, result.stderr


class ViewingHead(torch.nn.Linear):
    def forward(self, x):
        return super().forward(x.view(len(x), -1))


def test_user_modified_network_runs_and_trains(shapes, tmp_path, monkeypatch):
    network, x = create_perturbed_model("grcnn_tiny", **QUICK), torch.randn(2, 3, 16, 16)
    network.forward = network.forward_features
    monkeypatch.setattr("grcnn.runtime.torch_runner.should_fuse", lambda *_: True)
    torch.testing.assert_close(grcnn.accelerate(network, x, compile=False)(x), network(x), atol=0.05, rtol=0.05)
    del network.forward
    network.head = ViewingHead(16 * 4 * 4, 3).eval()
    torch.testing.assert_close(grcnn.accelerate(network, x, compile=False)(x), network(x), atol=0.05, rtol=0.05)
    assert len(grcnn.train(network, shapes, tmp_path, epochs=1, settings={"fuse": True}).history) == 1


def test_dynamic_shapes_are_fused_only_in_long_jobs(monkeypatch):
    monkeypatch.setattr("grcnn.runtime.torch_runner._FUSION_AMORTIZATION_PIXELS", 10 * 32 * 48)
    monkeypatch.setattr("grcnn.runtime.torch_runner._CALL_OVERHEAD_PIXELS", 0)
    network, x = create_perturbed_model("crnn_tiny", widths=(8, 8, 8, 8)), torch.randn(7, 1, 32, 48)
    monkeypatch.setattr("grcnn.runtime.torch_runner.should_fuse", lambda *_: True)
    runner = grcnn.accelerate(network, x, compile=False)
    for is_long in (False, True):
        torch.testing.assert_close(runner(x), network(x), atol=0.03, rtol=0.03)
        assert runner.is_fused == (is_long and select_backend(runner.device).can_fuse(network, runner.bf16))


class IndexingModule(nn.Module):
    """Uses the output of a convolution before its BatchNorm."""

    def __init__(self):
        super().__init__()
        self.block = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.MaxPool2d((2, 2)))
        nn.init.normal_(self.block[1].running_mean)

    def forward(self, x):
        return self.block[0](x).mean((2, 3)) + self.block(x).mean((2, 3))


@pytest.mark.parametrize("hooked_index", [None, 0, 1, 2])
@pytest.mark.parametrize("is_custom", [False, True])
def test_inference_rewrites_keep_hooks_and_custom_forward(is_custom, hooked_index, monkeypatch):
    monkeypatch.setattr("grcnn.runtime.torch_runner.has_fast_bf16", lambda _: False)
    module, x = IndexingModule().eval(), torch.randn(2, 3, 10, 10)
    if hooked_index is not None:
        module.block[hooked_index].register_forward_hook(lambda _module, _inputs, output: output.abs() + 1)
    network = module if is_custom else module.block
    runner = grcnn.accelerate(network, x, compile=False)
    torch.testing.assert_close(runner(x), network(x), atol=1e-5, rtol=1e-5)
    is_folded = not any(isinstance(child, nn.BatchNorm2d) for child in runner.snapshot.modules())
    assert is_folded == (not is_custom and hooked_index in (None, 2))


def test_new_input_sizes_cost_one_forward_pass_each(monkeypatch):
    network, shapes = create_perturbed_model("crnn_tiny", widths=(8, 8, 8, 8)), []
    forward = type(network).forward
    monkeypatch.setattr(type(network), "forward", lambda self, x: shapes.append(x.shape[3]) or forward(self, x))
    runner = grcnn.accelerate(network, torch.zeros(1, 1, 32, 32), compile=False)
    for width in (48, 64, 80):
        runner(torch.zeros(1, 1, 32, width))
    assert shapes == [48, 64, 80]


@pytest.mark.parametrize(("setting", "call_count"), [("", 2), ("0", 0)])
def test_allocator_setting_can_be_disabled(setting, call_count, monkeypatch):
    libc = Mock()
    monkeypatch.setenv("GRCNN_RETAIN_MEMORY", setting)
    monkeypatch.setattr(allocator.platform, "libc_ver", lambda: ("glibc", ""))
    monkeypatch.setattr(allocator.ctypes, "CDLL", lambda _: libc)
    allocator.retain_freed_memory.__wrapped__()
    assert libc.mallopt.call_count == call_count


def test_dynamic_network_without_unfolded_batch_norm_stays_eager(monkeypatch):
    monkeypatch.setattr("grcnn.runtime.torch_runner._FUSION_AMORTIZATION_PIXELS", 0)
    network = create_perturbed_model("dbnet", widths=(8, 8, 8, 8), steps=(1, 1, 1), pyramid_width=8)
    runner = grcnn.accelerate(network, torch.zeros(1, 3, 32, 32), compile=False)
    for x in (torch.randn(1, 3, 64, 96), torch.randn(2, 3, 160, 32)):
        torch.testing.assert_close(runner(x), network(x), atol=0.05, rtol=0.05)
    assert not runner.is_fused
