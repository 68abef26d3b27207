"""End-to-end ONNX files, against Pillow and the predictors."""

import numpy as np
import pytest
import torch
from PIL import Image
from support.factories import QUICK, write_shapes
from support.markdown import get_code_blocks
from support.random_models import DETECTOR_SETTINGS, save_random_model
from torchvision.ops import box_iou

import grcnn
from grcnn.deploy.onnx_graph import trace_graph
from grcnn.deploy.preprocessing import ImagePreprocessor
from grcnn.deploy.verification import run_graph
from grcnn.transforms.preprocessing import Preprocessing

pytestmark = pytest.mark.usefixtures("float32_runner")


def create_images(count, height, width):
    """Smooth, with sharp noise on top."""
    rng = np.random.default_rng([count, height, width])
    smooth = [Image.fromarray(x).resize((width, height)) for x in rng.integers(0, 200, (count, 6, 6, 3), np.uint8)]
    return np.stack(smooth) + rng.integers(0, 30, (count, height, width, 3), np.uint8)


def run_file(path, images):
    """Return the outputs on each runtime."""
    return [outputs[0] for outputs in run_graph(path.read_bytes(), [[torch.from_numpy(images)]]).values()]


def save_detector(directory, architecture, settings, **preprocessing):
    """Return a predictor whose scores vary widely, as a trained one's do."""
    predictor = grcnn.load(save_random_model(directory, architecture, DETECTOR_SETTINGS | settings, **preprocessing))
    state = predictor.network.state_dict()
    for key in predictor.network.label_keys:
        state[key].normal_(std=0.4, generator=torch.Generator().manual_seed(0))
    return type(predictor)(predictor.config, predictor.network, type(predictor.runner)(predictor.network))


@pytest.mark.parametrize(
    ("fit", "size", "channels"),
    [("stretch", (24, 40), 3), ("stretch", (28, 28), 1), ("crop", (224, 224), 3), ("scaled", (40, 70), 3)],
)
def test_preprocessing_graph_matches_pillow_at_any_size(fit, size, channels):
    preprocessing = Preprocessing(size=size, fit=fit, mean=(0.4, 0.5, 0.6)[:channels], std=(1 / 255,) * channels)
    example = torch.from_numpy(create_images(2, 50, 60))
    graph = trace_graph(ImagePreprocessor(preprocessing), [example], [{0: "batch", 1: "height", 2: "width"}])
    batches = [create_images(*shape) for shape in [(1, 1, 1), (2, 24, 40), (1, 7, 300), (3, 101, 67), (1, 811, 1003)]]
    batches += [create_images(1, *size) for size in np.random.default_rng(0).integers(20, 500, (12, 2)).tolist()]
    for results in run_graph(graph, [[torch.from_numpy(batch)] for batch in batches]).values():
        for (actual,), batch in zip(results, batches, strict=True):
            expected = preprocessing.normalize(
                np.stack([preprocessing.prepare_image(Image.fromarray(x)) for x in batch])
            )
            assert actual.shape == expected.shape
            assert abs(actual - expected).max() < 2.01  # gray levels
            assert abs(actual - expected).mean() < 0.45
            if fit == "scaled" and batch.shape[1:3] == (101, 67):  # Pillow's passes are in the same order
                assert (abs(actual - expected) > 0.5).mean() < 0.01


@pytest.mark.parametrize(("architecture", "settings"), [("grcnn_tiny", QUICK | {"num_classes": 4}), ("lenet5", {})])
def test_probabilities_match_predict(architecture, settings, tmp_path):
    model, images = save_random_model(tmp_path / "model", architecture, settings), create_images(3, 75, 120)
    path = grcnn.export(model, tmp_path / "model.onnx", end_to_end=True)
    results = grcnn.predict(model, list(images), top=10, min_confidence=0)
    expected = [[confidence for _, confidence in sorted(result.list_predictions())] for result in results]
    for (probabilities,) in run_file(path, images):
        np.testing.assert_allclose(probabilities, expected, atol=2e-3)


@pytest.mark.parametrize(
    ("architecture", "settings", "fit"),
    [("retinanet", {"box_voting": True, "max_boxes": 12}, "scaled"), ("retinanet", {"box_voting": False}, "stretch")],
)
def test_boxes_match_predict(architecture, settings, fit, tmp_path):
    predictor = save_detector(tmp_path / "model", architecture, settings, fit=fit, size=(64, 96), std=(0.2,) * 3)
    path = grcnn.export(predictor, tmp_path / "model.onnx", end_to_end=True, min_confidence=0.5)
    for images in (create_images(2, 150, 211), create_images(1, 40, 31)):
        results = predictor(list(images), min_confidence=0.5)
        for boxes, scores, labels, batch_indices in run_file(path, images):
            for index, result in enumerate(results):
                in_image = batch_indices == index
                assert in_image.sum() == len(result.boxes) > 3
                iou = box_iou(
                    torch.tensor([box.xyxy for box in result.boxes]), torch.from_numpy(boxes[in_image])
                ).numpy()
                has_same_label = np.equal.outer([int(box.label) for box in result.boxes], labels[in_image])
                assert (iou * has_same_label).max(1).min() > 0.98
                np.testing.assert_allclose(scores[in_image], [box.confidence for box in result.boxes], atol=5e-3)


def test_detector_predicts_in_fp32_on_a_cpu_with_bf16(tmp_path, monkeypatch):
    monkeypatch.setattr("grcnn.runtime.torch_runner.has_fast_bf16", lambda _: True)
    predictor = grcnn.load(save_random_model(tmp_path / "model", "retinanet", DETECTOR_SETTINGS), device="cpu")
    inputs = torch.randn(1, 3, 64, 96)
    torch.testing.assert_close(predictor.runner(inputs), predictor.network.eval()(inputs), atol=1e-3, rtol=1e-4)


def test_image_without_objects_gives_empty_outputs(tmp_path):
    model = save_random_model(tmp_path / "model", "retinanet", DETECTOR_SETTINGS | {"box_voting": True})
    path = grcnn.export(model, tmp_path / "model.onnx", end_to_end=True, min_confidence=0.99)
    for outputs in run_file(path, create_images(2, 50, 70)):
        assert [output.shape for output in outputs] == [(0, 4), (0,), (0,), (0,)]


def test_documented_examples_run_without_grcnn(trained, command, tmp_path, monkeypatch):
    pytest.importorskip("onnxruntime")
    monkeypatch.chdir(tmp_path)
    photo = next(write_shapes(tmp_path / "shapes", 1, ["disc"], side=90, suffix="jpg").rglob("*.jpg")).copy("photo.jpg")
    detector = save_detector(tmp_path / "detector", "retinanet", {})
    assert command("export", trained.folder, "--out", "classifier.onnx", "--end-to-end").returncode == 0
    grcnn.export(detector, "detector.onnx", end_to_end=True)
    grcnn.export(trained, "network.onnx")
    names = {}
    for language, code in get_code_blocks("docs/export.md"):
        if language.startswith("python") and "grcnn" not in code:
            exec(code, names)
    (expected,) = grcnn.predict(trained, photo)
    assert (names["label"], names["confidence"]) == (expected.label, pytest.approx(expected.confidence, abs=1e-3))
    assert names["logits"].argmax() == names["probabilities"].argmax()
    assert len(names["boxes"]) == len(detector(photo)[0].boxes) > 0


def test_int8_file_keeps_the_top_class(trained, shapes, tmp_path):
    path = grcnn.export(trained, tmp_path / "model.onnx", int8=True, data=shapes, end_to_end=True)
    images = np.stack([Image.open(shapes / label / "0.png") for label in ("bar", "cross", "disc")])
    assert b"DequantizeLinear" in path.read_bytes()
    assert all(probabilities.argmax(1).tolist() == [0, 1, 2] for (probabilities,) in run_file(path, images))
    with pytest.raises(grcnn.UsageError, match="is an end-to-end file"):
        grcnn.load(path)


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        ("mnist", {"end_to_end": True}, "fit glyph"),
        ("amounts", {"end_to_end": True}, "task read"),
        ("cifar10", {"end_to_end": True, "min_confidence": 0.5}, "applies to a detector"),
    ],
)
def test_unsupported_requests_are_rejected(model, options, message, tmp_path):
    with pytest.raises(grcnn.UsageError, match=message):
        grcnn.export(model, tmp_path / "model.onnx", **options)
    assert not list(tmp_path.iterdir())
