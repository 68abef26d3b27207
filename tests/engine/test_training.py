import json
import math
import random
import time

import numpy as np
import pytest
import torch
from PIL import Image
from support.factories import QUICK, SHAPES, draw_shape, have_same_weights, read_saved_weights, write_shapes
from torch import nn
from torch.nn import functional
from torch.utils.data import TensorDataset

import grcnn
from grcnn.classify.flip_probe import find_flip_invariant_classes
from grcnn.classify.task import ClassifyTask
from grcnn.engine.optimizers import compute_lr_factor, orthogonalize
from grcnn.engine.recipe import Recipe
from grcnn.io.inputs import iter_inputs


class ViewingModule(nn.Module):
    """Its `view` fails on channels-last feature maps."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.conv, self.linear = nn.Conv2d(2, 4, 3), nn.Linear(16, 12)

    def forward(self, x):
        return self.linear(self.conv(x).relu().view(len(x), -1))


def create_tensor_dataset(count=64):
    generator = torch.Generator().manual_seed(0)
    targets = torch.tensor([2, 10])[torch.arange(count) % 2]
    return TensorDataset(
        torch.randn(count, 2, 4, 4, generator=generator) + (targets - 6.0)[:, None, None, None] / 4, targets
    )


def read_recipe(run):
    return json.loads((run.folder / "run.json").read_text())["recipe"]


def test_run_learns_and_writes_its_outputs(trained, tmp_path):
    assert grcnn.evaluate(trained, write_shapes(tmp_path, 20, seed=7))["accuracy"] >= 0.95
    lines = [json.loads(line) for line in (trained.folder / "metrics.jsonl").read_text().splitlines()]
    assert [line["epoch"] for line in lines] == list(range(1, 9))
    assert lines[-1]["loss"] < lines[0]["loss"]
    assert all(line["samples_per_second"] > 0 for line in lines)
    for name in ("curves", "confusion", "mistakes"):
        with Image.open(trained.folder / f"plots/{name}.png") as plot:
            assert np.ptp(np.asarray(plot.convert("L"))) > 100


def test_the_default_budget_is_announced_and_photographs_get_a_deeper_model(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("grcnn.engine.recipe.DEFAULT_MINUTES", 1e-6)
    run = grcnn.train(data=write_shapes(tmp_path / "data", 5, side=300, suffix="jpg"), out=tmp_path / "run")
    assert "Budget: 3 epochs" in capsys.readouterr().err
    assert grcnn.load(run).config.preprocessing.size == (128, 128)
    assert len(run.network.layers) == 4


def test_a_budget_in_minutes_follows_the_clock(shapes, tmp_path, monkeypatch):
    clock, loss = [0.0], ClassifyTask.compute_loss

    def slow_loss(*arguments, **options):
        clock[0] += 1
        return loss(*arguments, **options)

    monkeypatch.setattr(time, "monotonic", lambda: clock[0])
    monkeypatch.setattr(ClassifyTask, "compute_loss", slow_loss)
    lr_factors = []
    monkeypatch.setattr(
        "grcnn.engine.train_step.step_optimizer", lambda _, lr_factor: lr_factors.append(float(lr_factor))
    )
    grcnn.train(data=shapes, out=tmp_path, minutes=1, settings=QUICK)
    assert 52 <= clock[0] <= 60
    assert lr_factors[-1] < 0.05 < max(lr_factors)


def test_validation_chooses_the_model(shapes, tmp_path, monkeypatch):
    settings, scores = QUICK | {"schedule": "constant", "mirror": False}, iter([0.5, 0.9, 0.1, 0.5, 0.9])
    monkeypatch.setattr(ClassifyTask, "validate", lambda *_: {"val_accuracy": next(scores)})
    grcnn.train(data=shapes, out=tmp_path / "three", epochs=3, settings=settings)
    grcnn.train(data=shapes, out=tmp_path / "two", epochs=2, settings=settings)
    assert have_same_weights(tmp_path / "three", tmp_path / "two")


def test_test_split_does_not_affect_the_model(shapes, tmp_path):
    for seed in (1, 2):
        data = {"train": shapes, "test": write_shapes(tmp_path / f"test{seed}", 3, seed=seed)}
        run = grcnn.train(data=data, out=tmp_path / f"run{seed}", epochs=2, settings=QUICK)
        assert "val_accuracy" not in run.metrics
    assert have_same_weights(tmp_path / "run1", tmp_path / "run2")


@pytest.mark.parametrize(("count", "batch_size"), [(3, 2), (1, 64)])
def test_a_last_batch_of_one_or_less_than_a_batch_trains_selective_kernels(count, batch_size, tmp_path):
    settings = {"widths": (32, 32), "steps": (1, 1), "tied": True, "validation": 0}
    data = write_shapes(tmp_path / "data", count)
    run = grcnn.train("skgrcnn110", data, tmp_path / "run", epochs=1, batch_size=batch_size, settings=settings)
    assert math.isfinite(run.history[0]["loss"])
    position = torch.load(run.folder / "resume-state.pt")["position"]
    assert position["updates"] == math.ceil(3 * count / read_recipe(run)["batch_size"])


@pytest.mark.parametrize("kinds", [SHAPES, (*SHAPES, "one", "other")])
def test_flips_are_enabled_only_for_flip_invariant_classes(kinds, tmp_path):
    run = grcnn.train(data=write_shapes(tmp_path / "data", 80, kinds), out=tmp_path / "run", epochs=8, settings=QUICK)
    flags = torch.load(run.folder / "resume-state.pt")["task"]["mirrored_classes"]
    assert all(flags) if kinds == SHAPES else not any(flags[3:])
    assert run.metrics["val_accuracy"] >= 0.95


@pytest.mark.parametrize("learned", [True, False])
def test_one_flip_pair_among_many_classes_is_detected_before_it_is_learned(learned):
    rng, targets = np.random.default_rng(0), np.repeat(np.arange(40), 25)
    reference = rng.normal(size=(1000, 40)) + 6 * np.eye(40)[targets]
    if not learned:
        reference[targets < 2, :2] = 6 + rng.normal(size=(50, 2))
    mirrored = reference.copy()
    mirrored[targets < 2, :2] = reference[targets < 2, 1::-1]
    assert find_flip_invariant_classes(reference, mirrored, targets).tolist() == [False] * 2 + [True] * 38


def test_custom_module_trains_on_a_tensor_dataset(tmp_path):
    run = grcnn.train(ViewingModule(), create_tensor_dataset(200), tmp_path, epochs=60)
    assert run.metrics["val_accuracy"] == 1
    assert run.network(create_tensor_dataset().tensors[0]).argmax(1)[:2].tolist() == [2, 10]
    assert grcnn.evaluate(grcnn.load(run, network=ViewingModule()), create_tensor_dataset())["accuracy"] == 1
    with pytest.raises(grcnn.UsageError, match="your own module"):
        grcnn.load(run)


def test_a_created_model_and_a_dataset_of_images_give_a_loadable_run(tmp_path):
    rng = np.random.default_rng(0)
    data = [(draw_shape(kind, rng), kind) for kind in SHAPES * 30]
    run = grcnn.train(grcnn.create_model("grcnn_tiny", num_classes=3, **QUICK), data, tmp_path, epochs=8)
    assert grcnn.predict(run, draw_shape("disc", rng))[0].label == "disc"


@pytest.mark.parametrize("accumulate", [1, 4])
def test_steps_equal_plain_pytorch_with_accumulation_smoothing_and_ema(accumulate, tmp_path):
    settings = {"optimizer": "sgd", "lr": 0.1, "momentum": 0.9, "weight_decay": 0.01, "schedule": "constant"}
    settings |= {"warmup_steps": 0, "precision": "fp32", "validation": 0, "label_smoothing": 0.1}
    settings |= {"smooth_others_only": True, "accumulate_batches": accumulate, "ema": 0.15}
    run = grcnn.train(
        ViewingModule(), create_tensor_dataset(), tmp_path, epochs=3, batch_size=64 // accumulate, settings=settings
    )

    reference, (inputs, targets), average = ViewingModule(), create_tensor_dataset().tensors, 0
    optimizer = torch.optim.SGD(reference.parameters(), 0.1, 0.9, weight_decay=0.01, nesterov=True)
    smoothed_targets = torch.full((64, 12), 0.1 / 11).scatter(1, targets[:, None], 0.9)
    for decay in (0, 1 / 11, 0.15):
        optimizer.zero_grad()
        functional.cross_entropy(reference(inputs), smoothed_targets).backward()
        optimizer.step()
        average = decay * average + (1 - decay) * reference.conv.weight.detach()
    torch.testing.assert_close(read_saved_weights(run.folder)["conv.weight"], average)


def test_fine_tuning_keeps_what_fits_and_known_classes_rows(trained, tmp_path, capsys):
    data = write_shapes(tmp_path / "data", 6, ["disc", "ring"], side=24)
    run = grcnn.train(data=data, out=tmp_path / "run", init_from=trained, epochs=1, settings={"lr": 1e-12, "size": 24})
    assert "New classes: ring. New tensors: none." in capsys.readouterr().err
    old, new = read_saved_weights(trained.folder), read_saved_weights(run.folder)
    torch.testing.assert_close(new["head.linear.weight"][0], old["head.linear.weight"][2])
    torch.testing.assert_close(new["layers.0.start.conv.weight"], old["layers.0.start.conv.weight"])
    with pytest.raises(grcnn.InputError, match=r"layers\.1\.transforms\.1\.conv\.weight differs"):
        grcnn.train(data=data, out=tmp_path / "tied", init_from=trained, settings={"tied": True})


@pytest.mark.parametrize(
    ("architecture", "expected"),
    [
        ("grcnn56", {"lr": 0.1, "weight_decay": 1e-4, "milestones": [0.5, 0.75], "shift": 0.125, "mirror": True}),
        ("grcnn55", {"nesterov": True, "milestones": [0.3, 0.6, 0.9], "label_smoothing": 0.1, "random_crop": True}),
        ("skgrcnn55", {"schedule": "cosine", "mixup": 0.2}),
    ],
)
def test_paper_recipe_sets_the_published_hyperparameters(architecture, expected, tmp_path):
    data, settings = write_shapes(tmp_path / "data", 5), {"widths": (32, 32), "steps": (1, 1)}
    run = grcnn.train(architecture, data, tmp_path / "run", recipe="paper", epochs=1, settings=settings)
    assert read_recipe(run).items() >= expected.items()
    assert grcnn.load(run).config.preprocessing.size == ((32, 32) if architecture == "grcnn56" else (224, 224))
    assert math.isfinite(run.history[0]["loss"])


def test_lr_schedules_match_known_values():
    step, cosine = (Recipe(schedule=name, warmup_steps=0) for name in ("step", "cosine"))
    assert [compute_lr_factor(step, epoch / 300, 0) for epoch in (149, 150, 225)] == pytest.approx([1, 0.1, 0.01])
    assert compute_lr_factor(cosine, 1 / 3, 0) == pytest.approx(0.75)


@pytest.mark.parametrize("shape", [(16, 72), (72, 16)])
def test_muons_update_is_near_the_polar_factor(shape):
    matrix = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    left, _, right = torch.linalg.svd(matrix, full_matrices=False)
    assert torch.cosine_similarity(orthogonalize(matrix).flatten(), (left @ right).flatten(), 0) > 0.97


def test_training_preserves_the_global_rngs(shapes, tmp_path):
    def draw_random_values(action):
        random.seed(1), np.random.seed(1), torch.manual_seed(1)
        action()
        return random.random(), np.random.rand(), torch.rand(1).item()

    assert draw_random_values(
        lambda: grcnn.train(data=shapes, out=tmp_path, epochs=1, settings=QUICK)
    ) == draw_random_values(lambda: None)


def test_a_large_jpeg_gives_the_same_result_as_its_pixels(trained, tmp_path):
    draw_shape("cross", np.random.default_rng(0), 701).save(path := tmp_path / "large.jpg")
    with Image.open(path) as image:
        assert len({grcnn.predict(trained, source)[0].confidence for source in (path, image, np.asarray(image))}) == 1


def test_16_bit_images_use_one_scale(tmp_path):
    for name, value in (("dim", 1000), ("bright", 4000)):
        (tmp_path / "data" / name).mkdir(parents=True)
        Image.fromarray(np.full((8, 8), value, np.uint16)).save(tmp_path / "data" / name / "0.png")
    run = grcnn.train(data=tmp_path / "data", out=tmp_path / "run", epochs=1, settings=QUICK)
    prepare = grcnn.load(run).config.preprocessing.prepare_input
    maxima = [prepare(image).max() for image in iter_inputs(tmp_path / "data")]
    assert maxima == [round(4000 / 4095 * 255), round(1000 / 4095 * 255)]


def test_fine_tuning_learns_new_classes_in_a_few_steps(trained, tmp_path):
    rng, names = np.random.default_rng(0), dict(zip(SHAPES, "zyx", strict=True))
    data = {split: [(draw_shape(kind, rng), names[kind]) for kind in SHAPES * 32] for split in ("train", "test")}
    assert grcnn.train(data=data, out=tmp_path, init_from=trained, epochs=4).metrics["test_accuracy"] >= 0.9
