import json

import filelock
import pytest
import torch
from support.factories import write_shapes

import grcnn
from grcnn.analysis.study_grid import Cell, build_grid, iter_orderings
from grcnn.engine.signals import Interrupted
from grcnn.engine.train_step import TrainStep

SMALL = {"model": "grcnn_tiny", "recipe": "default", "epochs": 2, "weights": "tied", "settings": {"widths": [8]}}


def test_paper_table_satisfies_all_orderings():
    errors = {
        cell: [cell.paper_error - 0.001, cell.paper_error + 0.001]
        for cell in build_grid([2, 3, 4, 5], ["tied", "untied"])
    }
    orderings = list(iter_orderings(errors))
    assert len(orderings) == 8 * 3 + 6 + 12  # variants against each other; T = 2 against 5; tied against untied
    assert {ordering.verdict for ordering in orderings} == {"holds"}


@pytest.mark.parametrize(
    ("original", "verdict"),
    [([6, 7, 8], "holds"), ([8, 9, 10], "within noise"), ([12, 13, 14], "reversed"), ([1], "needs two seeds")],
)
def test_verdict_follows_welch_interval(original, verdict):
    (ordering,) = iter_orderings({Cell("tied", "rcnn", 5): [9, 10, 11], Cell("tied", "original", 5): original})
    assert (ordering.better.variant, ordering.verdict) == ("original", verdict)
    assert len(original) == 1 or ordering.margin == pytest.approx(2.776 * (2 / 3) ** 0.5, rel=1e-3)  # t of 4 degrees


@pytest.mark.slow
def test_interrupted_study_resumes_and_skips_locked_runs(tmp_path, monkeypatch, command):
    data, out = tmp_path / "data", tmp_path / "study"
    write_shapes(data / "train", 10)
    write_shapes(data / "test", 5, seed=1)
    monkeypatch.setattr("grcnn.classify.task.ClassifyTask.evaluate_final", lambda *_: {})  # its plots are slow

    def interrupt(*_):
        raise Interrupted("", 2)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt, match="same command"):
        patch.setattr(TrainStep, "run_step", interrupt)
        grcnn.study(data, out, steps=[2], seeds=1, **SMALL)
    with filelock.FileLock(out / ".tied-improved-T2-seed0.lock"):
        assert grcnn.study(data, out, steps=[2], seeds=1, **SMALL).unfinished == 1
    flags = ["--data", data, "--out", out, "--model", "grcnn_tiny", "--recipe", "default", "--weights", "tied"]
    result = command("study", *flags, "--steps", 2, "--seeds", 1, "--epochs", 2, "--set", "widths=[8]")
    assert (result.returncode, result.stderr.count("Run "), result.stdout) == (
        0,
        1,
        (out / "table.md").read_text("utf-8"),
    )

    for entry in json.loads((out / "errors.json").read_text()):
        directory = out / f"tied-{entry['variant']}-T2-seed0"
        assert entry["errors"] == pytest.approx([100 - 100 * grcnn.evaluate(directory, data)["accuracy"]])
        network = grcnn.load(directory).network.config
        kind = {"rcnn": (False, False), "original": (True, False), "improved": (True, True)}[entry["variant"]]
        assert (network.gated, network.accumulate, network.steps, network.has_tied_gates) == (*kind, (2,), True)
    other = command("study", *flags, "--epochs", 3, "--set", "widths=[8]")
    assert (other.returncode, "other data or settings" in other.stderr) == (2, True)
    (data / "train" / "bar" / "0.png").unlink()
    with pytest.raises(grcnn.UsageError, match="other data"):
        grcnn.study(data, out, steps=[3], seeds=1, **SMALL)


def test_watch_test_does_not_select_the_model(tmp_path):
    write_shapes(tmp_path / "data" / "train", 10)
    write_shapes(tmp_path / "data" / "test", 5, seed=1)
    settings = {"widths": (8,), "steps": (1,), "watch_test": True}
    run = grcnn.train(data=tmp_path / "data", out=tmp_path / "run", epochs=2, settings=settings)
    assert run.history[-1]["test_accuracy"] == run.metrics["test_accuracy"]
    assert torch.load(run.folder / "resume-state.pt")["best"] is None


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": "lenet5"}, "not a GRCNN"),
        ({"recipe": "default"}, "pass `epochs`"),
        ({"settings": {"tied": True}}, "sets tied itself"),
        ({"weights": "both"}, "tied, untied or both"),
    ],
)
def test_invalid_study_is_rejected(tmp_path, options, message):
    with pytest.raises(grcnn.UsageError, match=message):
        grcnn.study("data", tmp_path, **options)
