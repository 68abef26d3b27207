"""Interrupted runs and ONNX files in format 1. Every later release must open these: never regenerate them."""

import json
import shutil

import pytest
import torch
from msgspec.structs import replace
from support.factories import FORMAT1_DIRECTORY, TASKS, read_saved_weights

import grcnn


@pytest.mark.parametrize("model", ["run", "model.onnx"])
@pytest.mark.parametrize("task", TASKS)
def test_format1_model_gives_recorded_outputs(task, model):
    directory = FORMAT1_DIRECTORY / task
    predictor = grcnn.load(directory / model, device="cpu")
    inputs = torch.linspace(-3, 3, predictor.config.network["in_channels"] * 32 * 64).mul(40).sin().view(1, -1, 32, 64)
    expected = json.loads((directory / "outputs.json").read_text())
    if model == "run":
        assert predictor.network(inputs).flatten()[:24].tolist() == pytest.approx(expected, abs=1e-3)
    else:  # the runtime may compute in bf16
        assert predictor.runner.run_batch(inputs.numpy()).ravel()[:24] == pytest.approx(expected, abs=0.02, rel=0.02)
    assert len(predictor(next(directory.rglob("0.png")))) == 1


def load_format1_predictors(task):
    """Return the predictors of the checkpoint and of its ONNX file, and a training image."""
    directory = FORMAT1_DIRECTORY / task
    checkpoint, exported = (grcnn.load(directory / model, device="cpu") for model in ("run", "model.onnx"))
    return checkpoint, exported, min((directory / "data").rglob("*.png"))


@pytest.mark.parametrize("task", ["classify", "read"])
def test_format1_onnx_file_predicts_as_its_checkpoint(task):
    checkpoint, exported, image = load_format1_predictors(task)
    assert exported.labels == checkpoint.labels
    assert exported.config.preprocessing == checkpoint.config.preprocessing
    expected = dict(checkpoint(image, top=5)[0].list_predictions())
    ((text, confidence),) = exported(image)[0].list_predictions()
    assert confidence == pytest.approx(expected[text], rel=0.1)
    assert confidence == pytest.approx(max(expected.values()), rel=0.1)


def test_format1_onnx_detector_finds_the_boxes_of_its_checkpoint():
    """The fixture's scores are nearly tied at 0.01, so the score threshold and NMS are disabled."""
    checkpoint, exported, image = load_format1_predictors("detect")
    for predictor in (checkpoint, exported):
        predictor.runner.network_config = replace(predictor.runner.network_config, least_score=0.0)
    expected = checkpoint(image, min_confidence=0, iou=1)[0].boxes
    actual = exported(image, min_confidence=0, iou=1, top=5)[0].boxes
    assert len(actual) == 5
    for box in actual:
        matches = [x for x in expected if x.label == box.label and x.xyxy == pytest.approx(box.xyxy, abs=1)]
        assert pytest.approx(box.confidence, rel=0.1) in [x.confidence for x in matches]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "task", "epochs"), [*((task, task, 30) for task in TASKS), ("levenberg_marquardt", "classify", 4)]
)
def test_format1_run_resumes_to_recorded_weights(name, task, epochs, tmp_path):
    """The tolerance is relative to the change that resuming makes, because rounding differs between CPUs."""
    directory = shutil.copytree(FORMAT1_DIRECTORY / name / "run", tmp_path / "run")
    recorded = json.loads((FORMAT1_DIRECTORY / name / "resumed.json").read_text())

    def measure_distance():
        weights = read_saved_weights(directory)
        return torch.cat([weights[key].flatten()[:6] - torch.tensor(values) for key, values in recorded.items()]).norm()

    initial_distance = measure_distance()
    run = grcnn.train(resume=directory, data=FORMAT1_DIRECTORY / task / "data", device="cpu")
    assert [row["epoch"] for row in run.history] == list(range(1, epochs + 1))
    assert measure_distance() < 0.2 * initial_distance
