"""The keys, shapes and logits in `data/` were recorded from the authors' code (Jianf-Wang/GRCNN)."""

import argparse
import gzip
import json
import math
import zlib
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision import transforms

import grcnn
from grcnn.io.images import InMemoryImage

VARIANTS = json.loads(gzip.decompress((Path(__file__).parents[1] / "data/authors_variants.json.gz").read_bytes()))


def make_noise(key, shape):
    return torch.from_numpy(np.random.RandomState(zlib.crc32(key.encode())).uniform(-1, 1, shape)).float()


def make_state_dict(name):
    state = {}
    for key, shape in VARIANTS[name]["shapes"].items():
        if key in VARIANTS[name]["tied_to"]:
            state[key] = state[VARIANTS[name]["tied_to"][key]]
        elif key.endswith("num_batches_tracked"):
            state[key] = torch.tensor(0)
        elif len(shape) > 1:
            state[key] = make_noise(key, shape) * math.sqrt(3 / math.prod(shape[1:]))
        elif key.endswith(("weight", "running_var")):
            state[key] = 1 + 0.25 * make_noise(key, shape)
        else:
            state[key] = 0.1 * make_noise(key, shape)
    return state


def import_content(content, directory):
    torch.save(content, directory / "theirs.pt")
    predictor = grcnn.load(grcnn.import_checkpoint(directory / "theirs.pt", directory / "ours"), device="cpu")
    (directory / "theirs.pt").unlink()
    return predictor


@pytest.mark.parametrize("name", VARIANTS)
@pytest.mark.slow
def test_imported_variant_matches_authors_logits(name, tmp_path):
    predictor, variant = import_content(make_state_dict(name), tmp_path), VARIANTS[name]
    expected = torch.tensor(variant["logits"])
    with torch.no_grad():
        logits = predictor.network(make_noise("input", variant["input"]))[0]
    assert (logits - expected).abs().max() < 1e-4 * max(1, expected.abs().max())
    assert sum(parameter.numel() for parameter in predictor.network.parameters()) == variant["parameters"]
    assert predictor.config.architecture == name.split("_")[0]
    (tmp_path / "ours/model.safetensors").unlink()


@pytest.mark.parametrize("prefix", ["module.", "_orig_mod.", "_orig_mod.module."])
def test_import_strips_wrapper_prefixes(prefix, tmp_path):
    state = {prefix + key: value for key, value in make_state_dict("grcnn56").items()}
    predictor = import_content({"epoch": 3, "state_dict": state}, tmp_path)
    assert predictor.labels[3] == "cat"
    assert predictor.config.preprocessing.mean == (0.4914, 0.4822, 0.4465)


@pytest.mark.slow
def test_imported_imagenet_model_uses_imagenet_labels_and_preprocessing(tmp_path):
    predictor = import_content(make_state_dict("grcnn55_tied"), tmp_path)
    assert (predictor.labels[1], predictor.config.label_ids[1]) == ("goldfish", "n01443537")
    assert len(set(predictor.labels)) == 1000

    protocol = transforms.Compose(
        [
            transforms.Resize(256),
            transforms.CenterCrop(224),
            transforms.ToTensor(),
            transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
        ]
    )
    preprocessing = predictor.config.preprocessing
    for shape in ((375, 500), (333, 240), (100, 171)):
        image = Image.fromarray(np.random.default_rng(0).integers(0, 256, (*shape, 3), dtype=np.uint8))
        actual = preprocessing.normalize(preprocessing.prepare_input(InMemoryImage(image, ""))[None])[0]
        np.testing.assert_allclose(actual, protocol(image), atol=0.02)

    (tmp_path / "data/n01443537").mkdir(parents=True)
    image.save(tmp_path / "data/n01443537/a.JPEG")
    assert grcnn.evaluate(predictor, tmp_path / "data")["samples"] == 1


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("stage_2.bn_f.bias", None),
        ("classifier.weight", None),
        ("stage_2.bn_f.bias", torch.ones(3)),
        ("x", torch.ones(3)),
    ],
)
def test_import_error_names_the_invalid_key(key, value, tmp_path):
    state = {name: tensor for name, tensor in (make_state_dict("grcnn56") | {key: value}).items() if tensor is not None}
    with pytest.raises(grcnn.InputError, match=f" {key}"):
        import_content(state, tmp_path)
    assert not (tmp_path / "ours").exists()


def test_import_does_not_run_pickled_code(tmp_path):
    class Trap:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    with pytest.raises(grcnn.InputError, match="pickled code"):
        import_content({"state_dict": Trap()}, tmp_path)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("key", ["state_dict", "model"])
def test_import_ignores_numpy_values_and_namespaces(key, tmp_path):
    state = make_state_dict("grcnn56")
    extras = {"best": np.float64(0.9), "losses": np.arange(3.0), "args": argparse.Namespace(lr=0.1, step=np.int64(2))}
    torch.save({key: state} | extras, tmp_path / "a.pt")
    network = grcnn.load(grcnn.import_checkpoint(tmp_path / "a.pt", tmp_path / "model")).network
    assert network.head.linear.weight.equal(state["classifier.weight"])


def test_import_skips_pickled_code_beside_a_state_dict(tmp_path):
    class Trap:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    assert len(import_content({"state_dict": make_state_dict("grcnn56"), "hook": Trap()}, tmp_path).labels) == 10
    assert not (tmp_path / "ran").exists()
