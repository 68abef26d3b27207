"""Runs that are interrupted, run out of disk space, or diverge."""

import errno
import json
import os
import shutil
import signal
from pathlib import Path
from unittest.mock import Mock

import filelock
import pytest
import torch
from support.factories import FORMAT1_DIRECTORY, QUICK, TASKS, have_same_weights, read_saved_weights

import grcnn
from grcnn.classify.task import ClassifyTask
from grcnn.engine.optimizers import create_optimizers
from grcnn.engine.recipe import Recipe
from grcnn.engine.train_step import TrainStep
from grcnn.layers import DeformableConv2d
from grcnn.runtime.tuning import select_tuning


def patch_batch_loss(monkeypatch, number, action):
    """Pass the loss of training batch `number`, counted from 1, through `action`."""
    loss, calls = ClassifyTask.compute_loss, iter(range(1, 10**6))

    def compute_patched_loss(*arguments, **options):
        value = loss(*arguments, **options)
        return action(value) if next(calls) == number else value

    monkeypatch.setattr(ClassifyTask, "compute_loss", compute_patched_loss)


@pytest.mark.slow
@pytest.mark.parametrize(("stop", "batch"), [(signal.SIGINT, 3), (signal.SIGTERM, 16), (signal.SIGINT, 51)])
def test_a_signal_saves_and_resuming_is_exact(stop, batch, shapes, tmp_path, monkeypatch):
    settings = QUICK | {"ema": 0.9, "dropout": 0.1, "accumulate_batches": 2, "mixup": 0.2, "cutout": 0.2}
    settings |= {"fuse": batch == 16}
    uninterrupted = grcnn.train(data=shapes, out=tmp_path / "whole", epochs=14, settings=settings)
    patch_batch_loss(monkeypatch, batch, lambda loss: signal.raise_signal(stop) or loss)
    with pytest.raises(KeyboardInterrupt, match="--resume"):
        grcnn.train(data=shapes, out=tmp_path / "broken", epochs=14, settings=settings)
    resumed = grcnn.train(resume=tmp_path / "broken")
    assert have_same_weights(uninterrupted.folder, resumed.folder)
    assert [row["loss"] for row in resumed.history] == [row["loss"] for row in uninterrupted.history]


@pytest.mark.parametrize(
    "function_name", ["train_step.create_optimizers", "trainer.Trainer.save", "train_step.TrainStep.run_step"]
)
def test_interrupted_run_restores_network_flags(function_name, shapes, tmp_path, monkeypatch):
    network = grcnn.create_model("grcnn_tiny", num_classes=3, **QUICK)
    network.head.requires_grad_(False)
    monkeypatch.setattr(f"grcnn.engine.{function_name}", Mock(side_effect=KeyboardInterrupt))
    with pytest.raises(KeyboardInterrupt):
        grcnn.train(network, shapes, tmp_path, epochs=2, settings={"frozen": ["layers.0"], "checkpointing": True})
    assert all(weight.requires_grad != name.startswith("head.") for name, weight in network.named_parameters())
    assert all(module.training and not getattr(module, "checkpointing", False) for module in network.modules())


@pytest.mark.slow
def test_resuming_after_kills_is_exact(python, monkeypatch):
    monkeypatch.chdir(Path(__file__).parents[1])
    result = python("-m", "support.crash_recovery", "--tasks", "classify", "--stops", 3, "--epochs", 6)
    assert result.returncode == 0, result.stderr
    assert "'stops': 3" in result.stdout


@pytest.mark.parametrize("successful_write_count", [6, 7, 8, 9])
def test_full_disk_leaves_no_partial_files(successful_write_count, trained, shapes, tmp_path, monkeypatch):
    writes = iter(range(10**6))

    def fsync(descriptor):
        if next(writes) >= successful_write_count:
            os.ftruncate(descriptor, 10)
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fsync)
        patch.setattr("grcnn.engine.trainer._MAX_SAVE_FRACTION", 1e9)
        with pytest.raises(grcnn.GrcnnError, match="No space left"):
            grcnn.train(data=shapes, out=tmp_path, epochs=8, settings=QUICK)
    assert len(grcnn.load(tmp_path).labels) == 3
    assert not list(tmp_path.rglob("*.partial"))
    assert have_same_weights(grcnn.train(resume=tmp_path).folder, trained.folder)


def test_nan_stops_the_run_and_keeps_the_last_good_model(shapes, tmp_path, monkeypatch):
    patch_batch_loss(monkeypatch, 20, lambda loss: loss * torch.nan)
    with pytest.raises(grcnn.GrcnnError, match="NaN or infinite at step 20; the last good model is in"):
        grcnn.train(data=shapes, out=tmp_path, epochs=8, settings=QUICK)
    assert grcnn.evaluate(tmp_path, shapes)["accuracy"] > 0.3


@pytest.mark.parametrize("task", TASKS)
def test_command_fails_cleanly_on_occupied_directory_or_nan(task, command, tmp_path, monkeypatch):
    run, data = shutil.copytree(FORMAT1_DIRECTORY / task / "run", tmp_path / "run"), FORMAT1_DIRECTORY / task / "data"
    occupied = command("train", "--from", run, "--data", data, "--out", run)
    assert (occupied.returncode, "continue it with --resume" in occupied.stderr) == (2, True)
    monkeypatch.setattr(TrainStep, "run_step", lambda *_: torch.tensor(torch.nan))
    diverged = command("train", "--resume", run, "--data", data)
    assert (diverged.returncode, "the last good model is in" in diverged.stderr) == (1, True)
    assert have_same_weights(run, FORMAT1_DIRECTORY / task / "run")


def test_two_runs_cannot_use_one_directory(trained, shapes, tmp_path):
    with pytest.raises(grcnn.UsageError, match=r"already holds a run.*`resume`"):
        grcnn.train(data=shapes, out=trained.folder)
    with filelock.FileLock(tmp_path / ".lock"), pytest.raises(grcnn.UsageError, match="another run is training"):
        grcnn.train(data=shapes, out=tmp_path)


def test_resuming_notices_changed_data_but_not_moved_data(trained, shapes, tmp_path):
    run, data = shutil.copytree(trained.folder, tmp_path / "run"), shutil.copytree(shapes, tmp_path / "data")
    assert have_same_weights(grcnn.train(resume=run, data=data).folder, trained.folder)
    (data / "bar/0.png").unlink()
    with pytest.raises(grcnn.InputError, match="data has changed"):
        grcnn.train(resume=run, data=data)


def test_tied_weights_are_stored_once_and_stay_tied(shapes, tmp_path):
    run = grcnn.train(data=shapes, out=tmp_path, epochs=1, settings=QUICK | {"tied": True})
    assert "layers.1.transforms.1.conv.weight" not in read_saved_weights(run.folder)
    first, second = grcnn.load(run).network.layers[1].transforms
    assert first.conv.weight is second.conv.weight
    assert first.input.norm.weight is not second.input.norm.weight

    untied = grcnn.train(
        data=shapes, out=tmp_path / "freed", init_from=run, epochs=1, settings={"tied": False, "lr": 1e-12}
    )
    for step in untied.network.layers[1].transforms:
        torch.testing.assert_close(step.conv.weight, first.conv.weight)


@pytest.fixture
def checkpoint(trained, tmp_path):
    return shutil.copytree(trained.folder / "model", tmp_path / "model")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda config: config["network"].update(tied=True), r"layers\.1\.transforms\.1\.conv\.weight differs"),
        (lambda config: config["network"].update(steps=[2, 2]), r"lacks layers\.0\.transforms\.1"),
        (lambda config: config["network"].update(steps=[1, 1]), r"unexpected key layers\.1\..*\.1\."),
        (lambda config: config["network"].update(widths=[8, 24]), r"is \[16\], not \[24\]"),
    ],
)
def test_config_that_mismatches_the_weights_is_rejected(change, message, checkpoint):
    config = json.loads((checkpoint / "config.json").read_text())
    change(config)
    (checkpoint / "config.json").write_text(json.dumps(config))
    with pytest.raises(grcnn.InputError, match=message):
        grcnn.load(checkpoint)


def test_fine_tuned_deformable_model_resumes_exactly(shapes, tmp_path, monkeypatch):
    settings = {"widths": (32, 32), "steps": (1, 1), "optimizer": "muon", "frozen": ()}
    source = grcnn.train("grcnn55_dcn2", shapes, tmp_path / "source", epochs=1, settings=settings)
    assert all(weight.any() for key, weight in read_saved_weights(source.folder).items() if "offsets.weight" in key)
    options = {"data": shapes, "init_from": source, "epochs": 1, "batch_size": 32, "settings": {"optimizer": "muon"}}
    uninterrupted = grcnn.train(out=tmp_path / "uninterrupted", **options)
    patch_batch_loss(monkeypatch, 2, lambda loss: signal.raise_signal(signal.SIGTERM) or loss)
    with pytest.raises(KeyboardInterrupt):
        grcnn.train(out=tmp_path / "interrupted", **options)
    assert have_same_weights(grcnn.train(resume=tmp_path / "interrupted").folder, uninterrupted.folder)


@pytest.mark.parametrize("offsets_use_muon", [False, True])
def test_optimizer_state_grouped_by_weight_values_still_loads(offsets_use_muon):
    """Version 0.1 gave Muon every filter that was nonzero at the start of the run."""

    def create_train_step():
        network = torch.nn.Sequential(*(torch.nn.Conv2d(4, 4, 3) for _ in range(2)), DeformableConv2d(4))
        torch.nn.init.zeros_(network[1].weight)
        return TrainStep(
            network, torch.zeros(1, 4, 8, 8), Recipe(), select_tuning(torch.device("cpu"), "fp32", compiled=False)
        )

    old, new = create_train_step(), create_train_step()
    exclusions = set() if offsets_use_muon else {old.network[1].weight, old.network[2].offsets.weight}
    old.optimizers = create_optimizers(old.network, old.recipe, torch.float32, exclusions)
    losses = [lambda forward: (forward(torch.linspace(-1, 1, 512).view(2, 4, 8, 8)) - 1).square().mean()]
    old.run_step(losses, 0, 1)
    new.load_state_dict(old.state_dict(), "the state")
    for train_step in (old, new):
        train_step.run_step(losses, 0, 2)
    torch.testing.assert_close(new.network.state_dict(), old.network.state_dict(), rtol=0, atol=0)
