import json

import numpy as np
import pytest
import torch
from PIL import Image
from support.factories import draw_shape
from support.hub_cache import cache_resnet_weights

import grcnn

IMAGES = [draw_shape(kind, np.random.default_rng(0), 32) for kind in ("bar", "cross", "disc")]


@pytest.mark.parametrize(("model", "layer"), [("cifar10", "head.linear"), ("mnist", "output")])
def test_embeddings_are_the_inputs_of_the_last_layer(model, layer):
    predictor, captured = grcnn.load(model, device="cpu"), []
    embeddings, results = predictor.embed(IMAGES), predictor(IMAGES, embeddings=True)
    preprocessing = predictor.config.preprocessing
    inputs = preprocessing.normalize(np.stack([preprocessing.prepare_image(image) for image in IMAGES]))
    with (
        torch.no_grad(),
        predictor.network.get_submodule(layer).register_forward_pre_hook(lambda _, x: captured.extend(x)),
    ):
        predictor.network(torch.from_numpy(inputs))
    expected = captured[0].flatten(1).numpy()
    assert embeddings.shape == expected.shape
    assert np.linalg.norm(embeddings - expected) < 0.05 * np.linalg.norm(expected)  # bf16
    confidences = [result.confidence for result in predictor(IMAGES)]
    assert [result.confidence for result in results] == pytest.approx(confidences, abs=0.03)


def test_predict_command_prints_embeddings_only_on_request(trained, shapes, command):
    image = shapes / "bar" / "0.png"
    assert "embedding" not in json.loads(command("predict", trained.folder, image, "--json").stdout)
    printed = json.loads(command("predict", trained.folder, image, "--embeddings").stdout)["embedding"]
    assert printed == grcnn.load(trained).embed(image)[0].tolist()


def test_stream_with_batch_size_one_reads_no_frame_ahead(trained):
    frames = iter(IMAGES)
    results = grcnn.load(trained).stream(frames, batch_size=1)
    assert next(results).input == "input 0"
    assert next(frames) is IMAGES[1]


@pytest.mark.parametrize("options", [{"batch_size": 0}, {"batch_size": 1.5}, {"iou": 0.5}])
def test_invalid_option_raises_usage_error(trained, options):
    with pytest.raises(grcnn.UsageError, match=next(iter(options))):
        grcnn.predict(trained, IMAGES, **options)


def test_draw_returns_the_saved_image(trained, tmp_path):
    (result,) = grcnn.predict(trained, IMAGES[0], top=3)
    drawn = result.draw(IMAGES[0])
    assert result.draw(IMAGES[0], tmp_path / "a.png") == drawn
    assert Image.open(tmp_path / "a.png").tobytes() == drawn.tobytes()


@pytest.mark.slow
def test_imagenet_model_matches_timm_and_is_converted_once(monkeypatch, tmp_path):
    monkeypatch.setattr("huggingface_hub.utils._cache_assets.HF_ASSETS_CACHE", str(tmp_path))
    with pytest.raises(grcnn.InputError, match="resnet50"):
        grcnn.load("imagenet")
    with cache_resnet_weights("resnet50") as resnet:
        grcnn.load("imagenet")
    predictor, inputs = grcnn.load("imagenet", device="cpu"), torch.randn(1, 3, 64, 64)
    torch.testing.assert_close(predictor.network(inputs), resnet(inputs))
    assert (predictor.labels[1], predictor.config.label_ids[1]) == ("goldfish", "n01443537")
