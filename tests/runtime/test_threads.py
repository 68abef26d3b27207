"""One predictor, shared by several threads and given inputs of many shapes."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from PIL import Image
from support.factories import FORMAT1_DIRECTORY, TASKS

import grcnn
from grcnn.runtime.onnx import runner
from grcnn.runtime.onnx.sessions import OpenVino, list_installed_runtimes


@pytest.fixture(scope="module", params=TASKS)
def model_files(request, tmp_path_factory):
    model = shutil.copytree(FORMAT1_DIRECTORY / request.param / "run/model", tmp_path_factory.mktemp("forms") / "model")
    config = model / "config.json"
    config.write_text(config.read_text().replace('"least_score": 0.02', '"least_score": 0'))  # so that it finds boxes
    return model, grcnn.export(model, model.with_suffix(".onnx"))


@pytest.mark.parametrize("runtime", [None, *list_installed_runtimes()])
def test_concurrent_calls_match_sequential_calls(model_files, runtime):
    rng, shapes = np.random.default_rng(0), [(32, 32), (20, 90), (64, 24)]
    images = [Image.fromarray(rng.integers(0, 256, (*shape, 3), np.uint8)) for shape in shapes]
    batches = [images[:1], images, images[1:2] * 5, images[2:]]

    def load_predictor():
        predictor = grcnn.load(model_files[bool(runtime)], runtime=runtime)
        return lambda batch: [
            confidence
            for result in predictor(batch, top=2, min_confidence=0)
            for _, confidence in result.list_predictions()
        ]

    expected = [load_predictor()(batch) for batch in batches]
    assert len({confidences[0] for confidences in expected}) >= 3
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(load_predictor(), batches * 3)) == [
            pytest.approx(confidences, rel=1e-4) for confidences in expected * 3
        ]


def test_concurrent_fused_calls_plan_new_shapes_safely():
    rng, torch_runner = np.random.default_rng(0), grcnn.load("words", device="cpu").runner
    shapes = [(batch_size, 1, 32, width) for batch_size in (1, 3) for width in (32, 48, 80)]
    batches = [rng.standard_normal(shape, np.float32) for shape in shapes for _ in range(4)]
    torch_runner.compile_network(torch.from_numpy(batches[-1]))
    with ThreadPoolExecutor(4) as pool:
        outputs = list(pool.map(torch_runner.run_batch, batches))
    for batch, output in zip(batches, outputs, strict=True):
        np.testing.assert_array_equal(output, torch_runner.run_batch(batch))


def test_openvino_session_follows_the_batch_size(model_files, monkeypatch):
    session, throughput_flags = OpenVino.create_session, []

    def create_recording_session(*arguments, throughput, **options):
        run = session(*arguments, throughput=throughput, **options)
        return lambda jobs: throughput_flags.append(throughput) or run(jobs)

    monkeypatch.setattr(OpenVino, "create_session", create_recording_session)
    monkeypatch.setattr(runner, "get_cpu_count", lambda: 2)
    predictor = grcnn.load(model_files[1], runtime="openvino")
    inputs = np.zeros((4, predictor.config.preprocessing.channels, *predictor.config.preprocessing.size), np.float32)
    for batch in (inputs, inputs[:1]):
        predictor.runner.run_batch(batch)
    assert throughput_flags == [True, False]
