"""Class weights, early stopping, the epoch callback and the reject class."""

import numpy as np
import pytest
import torch
from support.factories import QUICK, write_shapes

import grcnn


def train_on_uninformative_inputs(directory, **settings):
    """With identical inputs, the optimal prediction is the weighted class prior: 9 to 1 without weights."""
    data = [(torch.full((1, 2, 2), index * 1e-6), int(index % 10 == 0)) for index in range(200)]
    network = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(4, 2))
    settings |= {"optimizer": "adamw", "lr": 0.1, "label_smoothing": 0, "weight_decay": 0, "validation": 0}
    run = grcnn.train(network, data, directory, epochs=20, batch_size=50, settings=settings)
    return run.network(torch.zeros(1, 1, 2, 2)).softmax(1)[0, 1].item()


@pytest.mark.parametrize(("class_weights", "expected"), [(None, 0.1), ("balanced", 0.5), ((1, 3), 0.25)])
def test_class_weights_set_the_effective_prior(tmp_path, class_weights, expected):
    assert train_on_uninformative_inputs(tmp_path, class_weights=class_weights) == pytest.approx(expected, abs=0.04)


def test_class_weights_of_the_wrong_length_raise_usage_error(tmp_path):
    with pytest.raises(grcnn.UsageError, match="one value per class"):
        train_on_uninformative_inputs(tmp_path, class_weights=(1, 2, 3))


@pytest.mark.parametrize("value", ["balanced", "1,2,3"])
def test_class_weights_select_the_model_by_balanced_accuracy(shapes, tmp_path, command, value):
    flags = ("--epochs", 1, "--set", "widths=8", "--set", "steps=1", "--set", f"class_weights={value}")
    assert ", val_balanced_accuracy" in command("train", "--data", shapes, "--out", tmp_path, *flags).stderr


def test_early_stopping_ends_a_stalled_run(shapes, tmp_path, monkeypatch):
    scores = iter([0.3, 0.6, 0.5, 0.7, 0.7, 0.6, 0.9])
    monkeypatch.setattr("grcnn.classify.task.ClassifyTask.validate", lambda *_: {"val_accuracy": next(scores)})
    run = grcnn.train(data=shapes, out=tmp_path, epochs=20, settings=QUICK | {"early_stopping": 2})
    assert len(run.history) == 6
    assert grcnn.train(resume=tmp_path).history == run.history


def test_epoch_callback_receives_metrics_and_can_end_the_run(shapes, tmp_path):
    rows = []
    run = grcnn.train(
        data=shapes, out=tmp_path, epochs=9, settings=QUICK, on_epoch_end=lambda row: rows.append(row) or len(rows) == 2
    )
    assert [row["epoch"] for row in rows] == [1, 2]
    assert rows == run.history
    assert grcnn.load(run).labels == ["bar", "cross", "disc"]


@pytest.mark.slow
def test_reject_label_trains_the_reject_class(tmp_path):
    train, test = (write_shapes(tmp_path / str(seed), 60, seed=seed) for seed in (0, 1))
    run = grcnn.train(data=train, out=tmp_path / "run", epochs=12, settings=QUICK | {"reject_label": "disc"})
    predictor = grcnn.load(run)
    assert predictor.labels == ["bar", "cross"]
    fractions = {label: np.mean([result.rejected for result in predictor(test / label)]) for label in ("bar", "disc")}
    assert fractions["bar"] < 0.1 < 0.9 < fractions["disc"]
    assert grcnn.evaluate(predictor, test)["recall_by_class"]["disc"] == pytest.approx(fractions["disc"])


def test_unknown_reject_label_raises_usage_error(shapes, tmp_path):
    with pytest.raises(grcnn.UsageError, match="bar, cross, disc"):
        grcnn.train(data=shapes, out=tmp_path, settings={"reject_label": "other"})
