import json
import shutil

import pytest
import torch
from PIL import Image, ImageDraw
from support.factories import QUICK, read_saved_weights, write_shapes
from support.hub_cache import cache_repository, cache_resnet_weights

import grcnn
from grcnn.analysis import gate_statistics

SMALL = {"size": 32, "mirror": False}


@pytest.fixture(scope="module")
def photographs(tmp_path_factory):
    return write_shapes(tmp_path_factory.mktemp("photographs"), 8, side=40)


@pytest.mark.parametrize("name", ["resnet18", "resnet26d", "test_resnet", "seresnext26d_32x4d"])
def test_gated_resnet_initially_matches_timm(name):
    with cache_resnet_weights(name) as resnet:
        network = grcnn.create_model(f"gated_{name}", pretrained=True).eval()
    images = torch.randn(2, 3, 45, 52)
    logits = network(images)
    assert logits.equal(resnet(images))
    logits.square().sum().backward()
    gates = [weights for key, weights in network.named_parameters() if ".gate." in key and ".conv." in key]
    assert len(gates) == (0 if name == "test_resnet" else 12)
    assert all(weights.grad.any() for weights in gates)


def test_pretrained_features_survive_new_head_and_channels():
    with cache_resnet_weights("resnet18") as resnet:
        network = grcnn.create_model("gated_resnet18", pretrained=True, num_classes=3, in_channels=1).eval()
    gray = torch.randn(2, 1, 32, 32)
    expected = resnet.forward_features(gray.expand(-1, 3, -1, -1))
    torch.testing.assert_close(network.forward_features(gray), expected, atol=1e-3, rtol=1e-3)
    assert network(gray).shape == (2, 3)


@pytest.mark.parametrize(
    ("architecture", "error", "message"),
    [
        ("gated_resnet19", grcnn.UsageError, "did you mean resnet1"),
        ("gated_vit_tiny_patch16_224", grcnn.UsageError, "no plain ResNet"),
        ("gated_hf-hub:a/b", grcnn.UsageError, "resnet"),
        ("gated_resnet18.nothing", grcnn.UsageError, "resnet18.a1_in1k"),
        ("gated_resnet18", grcnn.InputError, "timm/resnet18.a1_in1k.*connect"),
        ("grcnn55", grcnn.UsageError, "grcnn import"),
    ],
)
def test_unavailable_weights_raise_a_specific_error(architecture, error, message):
    with pytest.raises(error, match=message):
        grcnn.create_model(architecture, pretrained=True)


@pytest.mark.slow
def test_small_photograph_set_selects_pretrained_model(photographs, tmp_path, capsys):
    with cache_resnet_weights("resnet18") as resnet:
        run = grcnn.train(data=photographs, out=tmp_path / "run", epochs=2, settings=SMALL)
    assert "Choosing gated_resnet18" in capsys.readouterr().err
    weights = read_saved_weights(run.folder)
    assert weights["stem.conv.weight"].equal(resnet.conv1.weight)
    assert weights["layers.3.transforms.0.bn2.running_var"].equal(resnet.layer4[1].bn2.running_var)
    assert not weights["layers.3.transforms.0.conv2.weight"].equal(resnet.layer4[1].conv2.weight)
    assert all(parameter.requires_grad for parameter in run.network.parameters())

    classifier = grcnn.load(run)  # which needs no hub
    assert classifier.config.preprocessing.mean == (0.485, 0.456, 0.406)
    layers = gate_statistics(classifier.network, torch.randn(4, 3, 32, 32)).values()
    assert [layer.spread.mean() > 1e-7 for layer in layers] == [False, False, False, True]  # only the last stage trains


@pytest.mark.slow
def test_only_pretrained_modules_are_frozen(photographs, tmp_path):
    def read_recipe(run):
        return json.loads((run.folder / "run.json").read_text())["recipe"]

    quick = {"data": photographs, "epochs": 1, "settings": SMALL | {"gated": False}}
    with cache_resnet_weights("test_resnet") as resnet:
        first = grcnn.train("gated_test_resnet", out=tmp_path / "a", **quick)
    assert grcnn.load(first).config.preprocessing.mean == resnet.pretrained_cfg["mean"] == (0.5, 0.5, 0.5)
    assert read_recipe(grcnn.train(grcnn.load(first).network, photographs, tmp_path / "b", epochs=1, settings=SMALL))[
        "frozen_statistics"
    ]
    quick["settings"] = SMALL | {"in_channels": 1}  # so that the stem is new
    other = read_recipe(grcnn.train(out=tmp_path / "c", init_from=first, **quick))
    assert (other["frozen"], other["frozen_statistics"]) == ([], False)


def test_offline_run_trains_from_scratch(photographs, tmp_path, command):
    process = command("train", "--data", photographs, "--out", tmp_path / "a", "--epochs", 1, "--set", "size=16")
    assert (process.returncode, "Training grcnn_tiny from scratch" in process.stderr) == (0, True)
    named = command("train", "--data", photographs, "--out", tmp_path / "b", "--model", "gated_resnet18")
    assert (named.returncode, "cannot be reached" in named.stderr) == (1, True)


def test_characters_and_tiny_settings_select_grcnn_tiny(photographs, tmp_path):
    for label in "17":
        (tmp_path / "digits" / label).mkdir(parents=True)
        for number in range(3):
            image = Image.new("L", (48, 48), 255)
            ImageDraw.Draw(image).text((12 + number, 6), label, font_size=32)
            image.save(tmp_path / "digits" / label / f"{number}.png")
    with cache_resnet_weights("resnet18"):
        for number, (data, settings) in enumerate([(tmp_path / "digits", {"size": 16}), (photographs, QUICK)]):
            run = grcnn.train(data=data, out=tmp_path / str(number), epochs=1, settings=settings)
            assert json.loads((run.folder / "run.json").read_text())["model"]["architecture"] == "grcnn_tiny"


@pytest.mark.parametrize(("frozen", "message"), [("layers.9", "no module named"), ("head", None)])
def test_frozen_modules_keep_their_weights(shapes, tmp_path, frozen, message):
    network = grcnn.create_model("grcnn_tiny", num_classes=3, **QUICK)
    before = {key: value.clone() for key, value in network.state_dict().items()}
    if message:
        with pytest.raises(grcnn.UsageError, match=message):
            grcnn.train(network, shapes, tmp_path, epochs=1, settings={"frozen": frozen})
        return
    after = read_saved_weights(grcnn.train(network, shapes, tmp_path, epochs=1, settings={"frozen": frozen}).folder)
    same = {key for key in after if after[key].equal(before[key])}
    assert same == {key for key in after if key.startswith("head.")}


@pytest.mark.parametrize("subdirectory", ["", "model"])
def test_checkpoint_loads_from_the_hub(trained, shapes, subdirectory):
    with cache_repository("someone/shapes") as directory:
        shutil.copytree(trained.folder / "model", directory / subdirectory, dirs_exist_ok=True)
        assert grcnn.predict("hf-hub:someone/shapes", shapes / "bar") == grcnn.predict(trained, shapes / "bar")


@pytest.mark.parametrize(("name", "status", "message"), [("hf-hub:a/b", 1, "connect"), ("hf-hub:b", 2, "OWNER/NAME")])
def test_unavailable_hub_model_prints_one_line(command, name, status, message):
    process = command("predict", name, "a.png")
    assert (process.returncode, message in process.stderr, process.stderr.count("\n")) == (status, True, 1)


def test_tensorboard_logs_steps_and_epochs(shapes, tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    run = grcnn.train(data=shapes, out=tmp_path, epochs=2, batch_size=54, settings=QUICK | {"tensorboard": True})
    events = EventAccumulator(str(tmp_path / "tensorboard")).Reload()
    assert [event.step for event in events.Scalars("step/loss")] == [1, 2, 3, 4]
    logged = [event.value for event in events.Scalars("epoch/val_accuracy")]
    assert logged == pytest.approx([row["val_accuracy"] for row in run.history])
