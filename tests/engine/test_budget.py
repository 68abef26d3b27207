"""A budget in minutes, on a simulated clock that only training steps and inference advance."""

import os
import time
from collections import Counter

import numba
import numpy as np
import pytest
from support import detection_data, text_data
from support.factories import QUICK, write_shapes

import grcnn
from grcnn.datasets.samples import Samples
from grcnn.datasets.subsets import select_subsets
from grcnn.engine.evaluation import EvaluationLimit, limit_evaluation, predict_split
from grcnn.engine.flip_controller import FlipController
from grcnn.engine.train_step import TrainStep
from grcnn.io.images import FileImage
from grcnn.read.predictor import TextPredictor
from grcnn.runtime.torch_runner import TorchRunner
from grcnn.utils.jit import _register_compile_listener

SPLIT_SIZES = {"train": 24, "val": 90, "test": 90}


@pytest.fixture
def clock(monkeypatch):
    seconds = [0.0]
    monkeypatch.setattr(time, "monotonic", lambda: seconds[0])
    return seconds


def write_split(task, directory, count, seed):
    if task == "classify":
        write_shapes(directory, count // 3, seed=seed)
    elif task == "read":
        text_data.write_lines(directory, [str(1000 * seed + number) for number in range(count)])
    else:
        detection_data.write_coco(directory, detection_data.make_annotated_images(count, seed))
    return directory


@pytest.mark.parametrize(
    ("task", "model", "settings"),
    [("classify", None, QUICK), ("read", "crnn_tiny", text_data.SMALL), ("detect", "retinanet", detection_data.SMALL)],
)
def test_minutes_hold_when_validation_alone_would_exceed_them(task, model, settings, clock, tmp_path, monkeypatch):
    run_step, run_micro_batch = TrainStep.run_step, TorchRunner._run_micro_batch

    def run_slow_step(*arguments):
        clock[0] += 5
        return run_step(*arguments)

    def run_slow_micro_batch(runner, inputs):
        clock[0] += len(inputs) / 2
        return run_micro_batch(runner, inputs)

    monkeypatch.setattr(TrainStep, "run_step", run_slow_step)
    monkeypatch.setattr(TorchRunner, "_run_micro_batch", run_slow_micro_batch)
    data = {
        name: write_split(task, tmp_path / name, count, seed) for seed, (name, count) in enumerate(SPLIT_SIZES.items())
    }
    run = grcnn.train(model, data, tmp_path / "run", minutes=1, batch_size=8, settings=settings)
    assert 45 <= clock[0] <= 75
    assert len(run.history) >= 2
    assert 0 < run.metrics["test_scored_fraction"] < 1
    assert (tmp_path / "run/model/model.safetensors").exists()


@pytest.mark.parametrize(
    ("task", "model", "settings"),
    [("classify", None, QUICK), ("read", "crnn_tiny", text_data.SMALL), ("detect", "retinanet", detection_data.SMALL)],
)
def test_minutes_hold_when_loading_alone_would_exceed_them(task, model, settings, clock, tmp_path, monkeypatch):
    run_step, digest, loaded_names = TrainStep.run_step, FileImage.digest, set()

    def run_slow_step(*arguments):
        clock[0] += 5
        return run_step(*arguments)

    def compute_slow_digest(image):
        clock[0] += 0.5
        loaded_names.add(image.name)
        return digest(image)

    monkeypatch.setattr(TrainStep, "run_step", run_slow_step)
    monkeypatch.setattr(FileImage, "digest", compute_slow_digest)
    data = write_split(task, tmp_path / "train", 180, 0)
    run = grcnn.train(model, data, tmp_path / "run", minutes=1, batch_size=8, settings=settings)
    assert 45 <= clock[0] <= 75
    assert 10 < len(loaded_names) < 45
    assert len(run.history) >= 2
    assert grcnn.train(resume=run).metrics == run.metrics  # the same subset, or the data's digest would differ


@pytest.mark.parametrize("model", [None, "crnn_tiny"])
def test_listing_that_exceeds_minutes_is_an_error(model, clock, tmp_path, monkeypatch):
    data, isfile = write_split("read", tmp_path / "train", 100, 0), os.path.isfile

    def check_file_slowly(path):
        clock[0] += str(path).endswith(".png")
        return isfile(path)

    monkeypatch.setattr(os.path, "isfile", check_file_slowly)
    with pytest.raises(grcnn.UsageError, match=r"listing the files .* more than 1 minutes"):
        grcnn.train(model, data, tmp_path / "run", minutes=1)
    assert 60 < clock[0] <= 62


def test_minutes_hold_when_compiling_the_decoder_would_exceed_them(clock, tmp_path, monkeypatch, caplog):
    run_step, stream = TrainStep.run_step, TextPredictor.stream

    def run_slow_step(*arguments):
        clock[0] += 5
        return run_step(*arguments)

    def stream_after_compiling(*arguments):
        for _ in range(8):
            numba.njit(lambda: 0)()
            clock[0] += 15
        return stream(*arguments)

    _register_compile_listener()
    monkeypatch.setattr(TrainStep, "run_step", run_slow_step)
    monkeypatch.setattr(TextPredictor, "stream", stream_after_compiling)
    data = write_split("read", tmp_path / "train", 30, 0)
    run = grcnn.train("crnn_tiny", data, tmp_path / "run", minutes=0.25, batch_size=8, settings=text_data.SMALL)
    assert (clock[0] <= 40, run.metrics) == (True, {})
    assert "the model is not scored" in caplog.text
    assert grcnn.load(run).labels


def test_subset_keeps_every_class_and_limits_evaluation_splits():
    samples = Samples(list(range(1000)), ["common"] * 998 + ["rare", "unique"])
    subsets = select_subsets({"train": samples, "val": samples}, 100, 0, stratify=True)
    assert Counter(subsets["train"].labels) == {"common": 99, "rare": 1, "unique": 1}
    assert Counter(subsets["val"].labels) == {"common": 24, "rare": 1, "unique": 1}
    assert max(subsets["train"].images[:99]) > 900


def test_truncated_split_keeps_its_subset_and_its_pairing(clock):
    def predict_squares(indices):
        clock[0] += len(indices) * seconds_per_sample
        return (indices**2).tolist()

    limit, subsets = EvaluationLimit(None), []
    for seconds_per_sample in (0.1, 0.001):  # noqa: B007
        limit.deadline = clock[0] + 20
        with limit_evaluation(limit):
            indices, predictions = predict_split("val", 1000, predict_squares)
        assert clock[0] <= limit.deadline
        assert predictions == (indices**2).tolist()
        subsets.append(indices.tolist())
    assert subsets[0] == subsets[1]
    assert 150 < len(set(subsets[0])) == limit.truncated["val"][0] <= 200
    assert max(subsets[0]) > 900


def test_split_is_complete_and_ordered_without_a_deadline():
    indices, predictions = predict_split("val", 5, lambda indices: (-indices).tolist())
    np.testing.assert_array_equal([indices, predictions], [range(5), range(0, -5, -1)])


def test_flip_probe_that_times_out_is_not_repeated():
    controller, calls = FlipController(["a", "b"], [None], (0.1, 0.2), min_interval=0), []

    def probe(axes):
        calls.append(axes)
        raise TimeoutError

    for progress in (0.0, 0.1, 0.3):
        controller.probe_if_due(progress, probe)
    assert (calls, controller.get_flippable_labels(0)) == ([[0]], set())


def test_flip_controller_extends_format1_class_flags():
    controller = FlipController(["a", "b", "c"], [None], (0.1, 0.2), min_interval=0)
    controller.state.update(mirrored_classes=[False, True, False])
    assert controller.get_flippable_labels(0) == {"b"}
    controller.probe_if_due(0.1, lambda _: {0: ["c"]})
    assert controller.get_flippable_labels(0) == {"b", "c"}
