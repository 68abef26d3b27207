"""Linear probing, cached features and the choice of the pretrained model."""

import copy
import json
import signal
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from support.factories import have_same_weights, read_saved_weights, write_shapes
from support.hub_cache import cache_resnet_weights

import grcnn
from grcnn.classify import linear_probe
from grcnn.classify.dataset import ClassificationDataset
from grcnn.classify.feature_cache import FeatureCache, split_last_stage
from grcnn.classify.model_selection import fit_size_to_budget
from grcnn.classify.task import ClassifyTask
from grcnn.datasets.sources import read_source
from grcnn.runtime.torch_runner import TorchRunner


@pytest.fixture(scope="module")
def photographs(tmp_path_factory):
    return write_shapes(tmp_path_factory.mktemp("photographs"), 16, side=40)


def read_recipe(run):
    return json.loads((run.folder / "run.json").read_text())["recipe"]


def test_linear_probe_matches_scikit_learn():
    torch.manual_seed(0)
    targets, layer = torch.arange(90) % 3, torch.nn.Linear(6, 3)
    embeddings = (torch.randn(90, 6) + torch.eye(3, 6)[targets]) * torch.logspace(-1, 1, 6) + 5
    layer.load_state_dict(
        linear_probe.fit_linear_probe(embeddings, 3, lambda logits: torch.nn.functional.cross_entropy(logits, targets))
    )
    std = embeddings.numpy().std(0)
    scaled = (embeddings.numpy() - embeddings.numpy().mean(0)) / (std + std.mean())
    scaled /= np.sqrt(np.square(scaled).sum(1).mean())
    reference = LogisticRegression(alpha=90 * linear_probe._L2_PENALTY, tol=1e-8).fit(scaled, targets)
    np.testing.assert_allclose(layer(embeddings).softmax(1).detach(), reference.predict_proba(scaled), atol=5e-3)


def test_leave_one_out_error_matches_refitting():
    torch.manual_seed(0)
    targets = torch.arange(12) % 3
    embeddings, one_hot = torch.randn(12, 20) + 2 * torch.eye(3, 20)[targets], torch.eye(3)[targets]
    mean, scale = linear_probe._compute_normalization(embeddings)
    inputs = torch.cat([(embeddings - mean) / scale, torch.ones(12, 1)], 1)
    errors = []
    for is_kept in ~torch.eye(12, dtype=torch.bool):
        gram = inputs[is_kept].T @ inputs[is_kept] + linear_probe._RIDGE_PENALTY * torch.eye(21)
        weight = torch.linalg.solve(gram, inputs[is_kept].T @ one_hot[is_kept])
        errors.append((inputs[~is_kept] @ weight - one_hot[~is_kept]).square().sum().item())
    assert linear_probe.compute_leave_one_out_error(embeddings, targets) == pytest.approx(np.mean(errors), rel=1e-3)


def test_zeroed_last_step_is_the_identity_and_gets_gradients():
    layer, inputs = grcnn.create_model("gated_resnet34").layers[-1].eval(), torch.randn(2, 256, 4, 4)
    for parameter in layer.parameters():
        parameter.data.normal_(std=0.05)
    shorter = copy.deepcopy(layer)
    del shorter.transforms[-1]
    assert not layer(inputs).allclose(shorter(inputs))
    linear_probe.zero_last_step(layer)
    (outputs := layer(inputs)).sum().backward()
    torch.testing.assert_close(outputs, shorter(inputs))
    assert layer.transforms[-1].bn2.weight.grad.any()


@pytest.mark.parametrize("memory_bytes", [0, 1e9])
def test_cached_features_reproduce_the_networks_logits(trained, shapes, memory_bytes):
    predictor = grcnn.load(trained, device="cpu")
    dataset = ClassificationDataset(read_source(shapes)["all"], predictor.config)
    frozen, last_stage = split_last_stage(predictor.network)
    cache = FeatureCache(dataset, TorchRunner(frozen, bf16=False), memory_bytes)
    for indices in map(np.array, ([5, 80, 41], [41, 7, 5, 7], [80])):
        expected = predictor.network(torch.from_numpy(dataset.get_inputs(indices)))
        torch.testing.assert_close(last_stage(cache.get_features(indices)), expected, atol=0.01, rtol=0)


@pytest.mark.slow
def test_cached_run_trains_only_the_last_stage_and_resumes_exactly(photographs, tmp_path, monkeypatch):
    options = {"model": "gated_resnet18", "data": photographs, "device": "cpu", "settings": {"size": 64, "epochs": 3}}
    steps, before_step = iter(range(100)), ClassifyTask.before_step

    def interrupt_fourth_step(*arguments):
        if next(steps) == 4:
            signal.raise_signal(signal.SIGINT)
        before_step(*arguments)

    with cache_resnet_weights("resnet18") as resnet:
        run = grcnn.train(out=tmp_path / "a", **options)
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(ClassifyTask, "before_step", interrupt_fourth_step)
            grcnn.train(out=tmp_path / "b", **options)
    assert have_same_weights(run.folder, grcnn.train(resume=tmp_path / "b", device="cpu").folder)
    weights = read_saved_weights(run.folder)
    assert weights["layers.2.transforms.0.conv2.weight"].equal(resnet.layer3[1].conv2.weight)
    assert not weights["layers.3.transforms.0.conv2.weight"].equal(resnet.layer4[1].conv2.weight)
    assert run.metrics["val_accuracy"] == max(row["val_accuracy"] for row in run.history)


@pytest.mark.slow
@pytest.mark.parametrize("settings", [{"mirror": True}, {"cache_features": False}, {"minutes": 30}])
def test_augmentation_or_a_long_budget_trains_all_stages(photographs, tmp_path, settings):
    with cache_resnet_weights("resnet18") as resnet:
        run = grcnn.train(data=photographs, out=tmp_path, settings=settings | {"size": 32}, on_epoch_end=lambda _: True)
    assert (read_recipe(run)["cache_features"], read_recipe(run)["linear_probe"]) == (False, True)
    assert not read_saved_weights(run.folder)["layers.2.transforms.0.conv2.weight"].equal(resnet.layer3[1].conv2.weight)


def test_cache_features_with_image_augmentation_raises_usage_error(shapes, tmp_path):
    with pytest.raises(grcnn.UsageError, match="`rotate`"):
        grcnn.train(data=shapes, out=tmp_path, settings={"cache_features": True, "rotate": 10})


@pytest.mark.parametrize(("seconds", "expected"), [(600, (192, 256)), (10, (96, 128)), (0.1, (80, 112))])
def test_input_size_shrinks_with_the_budget(seconds, expected):
    request = SimpleNamespace(flops_per_second=100e9)
    assert fit_size_to_budget((192, 256), 4e9, request, 250, seconds) == expected
