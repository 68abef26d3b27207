"""The CUDA backend against eager torch and the CPU. Without a GPU, a fake replays its graphs."""

import copy

import pytest
import torch
from support import fake_cuda_graphs
from support.factories import QUICK, create_perturbed_model, write_shapes
from torch.nn import functional

import grcnn
from grcnn.engine.recipe import Recipe
from grcnn.engine.train_step import TrainStep
from grcnn.runtime.backend import Backend
from grcnn.runtime.tuning import select_tuning

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
requires_gpu = pytest.mark.skipif(DEVICE == "cpu", reason="needs a GPU")


@pytest.fixture
def replays(monkeypatch):
    """A list with one entry for each graph replay."""
    if DEVICE == "cpu":
        fake_cuda_graphs.patch_cuda_graphs(monkeypatch)
    entries, replay = [], torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda graph: entries.append(replay(graph)))
    return entries


def run_steps(network, recipe, batches, steps):
    tuning = select_tuning(batches.device, "fp32", compiled=False)
    train_step = TrainStep(copy.deepcopy(network), batches[0, :1], recipe, tuning)
    targets, batches = torch.arange(batches.shape[1], device=batches.device), iter(batches)

    def compute_loss(forward):
        return functional.cross_entropy(forward(next(batches)), targets)

    losses = [
        train_step.run_step([compute_loss] * recipe.accumulate_batches, step / steps, step) for step in range(steps)
    ]
    return torch.stack(losses), train_step.eval_network.state_dict()


@pytest.mark.parametrize(
    ("architecture", "settings"),
    [
        ("grcnn_tiny", {"optimizer": "muon"}),
        ("grcnn56", {"optimizer": "sgd", "accumulate_batches": 2, "clip_norm": 0.5}),
        ("skgrcnn55", {"optimizer": "adamw", "ema": 0.9, "frozen": ("stem",)}),
        ("grcnn55_dcn2", {"optimizer": "adadelta"}),
    ],
)
def test_graphed_training_matches_eager(architecture, settings, replays, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    network = create_perturbed_model(architecture, widths=(32, 32), steps=(2, 2), tied=True)
    recipe, batches = Recipe(lr=1e-3, warmup_steps=2, **settings), torch.randn(16, 8, 3, 16, 16, device=DEVICE)
    replayed = run_steps(network, recipe, batches, 8)
    assert len(replays) >= 10
    monkeypatch.setattr("grcnn.engine.train_step.select_backend", lambda _: Backend())
    eager = run_steps(network, recipe, batches, 8)
    torch.testing.assert_close(replayed[0], eager[0], atol=2e-3, rtol=2e-3)
    update_norm, error_norm = (
        torch.cat(
            [(value - other[key].to(DEVICE)).flatten() for key, value in eager[1].items() if "weight" in key]
        ).norm()
        for other in (network.state_dict(), replayed[1])
    )
    assert error_norm < 0.1 * update_norm


@pytest.mark.parametrize("compiled", [False, pytest.param(True, marks=requires_gpu)])
def test_graphed_inference_returns_independent_outputs(compiled, replays):
    network = create_perturbed_model("grcnn56", widths=(32, 32), steps=(2, 2)).to(DEVICE)
    batches = [torch.randn(size, 3, 16, 16, device=DEVICE) for size in (4, 2) * 5]
    runner = grcnn.accelerate(network, batches[0], compile=compiled)
    torch.testing.assert_close([runner(x) for x in batches], [network(x) for x in batches], atol=0.1, rtol=0.05)
    assert len(replays) == 6


@requires_gpu
@pytest.mark.parametrize("settings", [{"zoom": 0.1}, {"compile": True, "cutout": 0.2}, {"checkpointing": True}])
def test_model_trained_on_cuda_is_accurate_on_both_devices(shapes, tmp_path, settings):
    run = grcnn.train(data=shapes, out=tmp_path / "run", epochs=10, device="cuda", settings=QUICK | settings)
    unseen = write_shapes(tmp_path / "unseen", 20, seed=3)
    assert min(grcnn.evaluate(run, unseen, device=device)["accuracy"] for device in ("cuda", "cpu")) >= 0.9
