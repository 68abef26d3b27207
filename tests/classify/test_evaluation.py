import json
import shutil

import numpy as np
import pytest
from sklearn import metrics as reference
from support.factories import write_shapes

import grcnn


@pytest.fixture(scope="module")
def mislabelled(tmp_path_factory):
    """Unseen images, of which some are in another class's directory."""
    directory = write_shapes(tmp_path_factory.mktemp("mislabelled"), 12, seed=7)
    for index, label in enumerate(["disc"] * 4 + ["cross"]):
        shutil.move(directory / "bar" / f"{index}.png", directory / label / f"moved{index}.png")
    return directory


def test_class_metrics_match_scikit_learn(trained, mislabelled):
    predictor, files = grcnn.load(trained), sorted(mislabelled.glob("*/*.png"))
    targets, predicted = [file.parent.name for file in files], [result.label for result in predictor(files)]
    metrics, labels = grcnn.evaluate(predictor, mislabelled), predictor.labels
    expected = reference.precision_recall_fscore_support(
        targets, predicted, labels=labels, average=None, zero_division=0
    )
    for name, scores in zip(("precision", "recall", "f1", "samples"), expected, strict=True):
        assert metrics[f"{name}_by_class"] == pytest.approx(dict(zip(labels, scores, strict=True)))
    assert metrics["macro_f1"] == pytest.approx(reference.f1_score(targets, predicted, average="macro"))
    assert metrics["balanced_accuracy"] == pytest.approx(reference.balanced_accuracy_score(targets, predicted))
    counts = [[metrics["confusion_matrix"][true].get(other, 0) for other in labels] for true in labels]
    assert counts == reference.confusion_matrix(targets, predicted, labels=labels).tolist()
    assert metrics["accuracy"] < 1


def test_eval_command_prints_and_plots_the_confusion_matrix(trained, mislabelled, command, tmp_path):
    metrics = json.loads(command("eval", trained.folder, "--data", mislabelled, "--json").stdout)
    lines = command("eval", trained.folder, "--data", mislabelled, "--plot", tmp_path / "plots").stdout.splitlines()
    assert ["class", "samples", "precision", "recall", "f1"] in [line.split() for line in lines]
    row = metrics["confusion_matrix"]["disc"]
    assert lines[-1].split() == ["disc", *(str(row.get(label, 0)) for label in ("bar", "cross", "disc"))]
    assert {path.name for path in (tmp_path / "plots").iterdir()} == {"confusion.png", "mistakes.png"}


def test_report_of_many_classes_lists_the_commonest_errors(capsys):
    from grcnn.cli.output import print_metrics

    labels = [f"c{index}" for index in range(30)]
    scores = dict(zip(labels, np.linspace(1, 0, 30), strict=True))
    metrics = {f"{name}_by_class": scores for name in ("precision", "recall", "f1")}
    confusion = {label: {label: 9, "c0": 1} for label in labels} | {"c7": {"c3": 5}}
    print_metrics(metrics | {"samples_by_class": dict.fromkeys(labels, 10), "confusion_matrix": confusion}, False)
    lines = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert lines[3][0] == "c29"
    assert lines[-20] == ["5", "c7", "->", "c3"]
