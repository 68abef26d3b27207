"""The planning of a recognizer's run."""

import time
from types import SimpleNamespace

import msgspec
import numpy as np
import pytest
import torch
from PIL import Image
from support.handwriting_data import make_strokes, render_handwriting
from support.text_data import FONT, SMALL

from grcnn.engine.plan import RunRequest, SourceModel
from grcnn.models import factory, registry
from grcnn.models.checkpoint import copy_weights, read_weights
from grcnn.read.planning import ReadPlanner
from grcnn.read.predictor import TextPredictor
from grcnn.read.results import Reading
from grcnn.runtime.torch_runner import TorchRunner

LINE = render_handwriting("12.50")
AMOUNTS = {"train": [(LINE, "12.50")], "val": [(render_handwriting("25.10"), "25.10")]}


def create_plan(architecture, data, source=None, **settings):
    request = RunRequest(
        architecture=architecture,
        model=registry.get_network_config(architecture),
        is_model_named=True,
        data=data,
        recipe="default",
        settings=settings,
        source=source,
        device=torch.device("cpu"),
        flops_per_second=1e11,
        start_time=time.monotonic(),
    )
    return ReadPlanner.plan_run(request)


def compute_validation_accuracy(plan):
    return plan.task.validate(lambda: TorchRunner(plan.network))["val_accuracy"]


@pytest.fixture(scope="module")
def amounts():
    directory = factory.resolve_checkpoint_directory("amounts")
    return SourceModel("amounts", factory.read_model_config(directory), read_weights(directory))


@pytest.mark.parametrize(
    ("overrides", "expected"), [({}, "any"), ({"amounts": None}, None), ({"amounts": "none"}, None)]
)
def test_amount_grammar_is_inherited_unless_overridden(overrides, expected, amounts):
    plan = create_plan("sdnn", AMOUNTS, amounts, **overrides)
    assert (plan.task.config.amounts, compute_validation_accuracy(plan)) == (expected, 1)


def test_amount_grammar_is_dropped_for_generated_words(amounts, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "words.txt").write_text("hill\nroad\n")
    plan = create_plan(
        "sdnn", ["generated", {"val": AMOUNTS["val"]}], amounts, word_lists="~/words.txt", fonts=FONT.path
    )
    assert (plan.task.config.amounts, "h" in plan.task.config.labels) == (None, True)


def test_handwriting_validation_is_case_sensitive(monkeypatch):
    monkeypatch.setattr(TextPredictor, "stream", lambda *_, **__: [Reading("", "ab", 1.0, False, (), ())] * 2)
    data = {"train": [(LINE, "abAB")], "val": [(render_handwriting("1"), "ab"), (render_handwriting("2"), "AB")]}
    assert compute_validation_accuracy(create_plan("sdnn", data, **SMALL)) == 0.5


@pytest.mark.parametrize(("label", "is_trained"), [("12.50", False), ("17.50", True)])
def test_cheque_freezes_only_a_source_with_all_characters(label, is_trained):
    lines = create_plan("segmenter", AMOUNTS, **SMALL)
    source = SourceModel("lines", lines.task.config, copy_weights(lines.network))
    network = create_plan("cheque", {"train": [(LINE, label)]}, source).network
    expected = {"reader": "segmenter", "widths": SMALL["widths"], "train_reader": is_trained}
    assert msgspec.structs.asdict(network.config).items() >= expected.items()


@pytest.mark.parametrize(
    ("architecture", "image", "label"),
    [
        ("cheque", LINE, "12" * 21),
        ("segmenter", render_handwriting("1"), "121212"),
        ("pen", make_strokes("1"), "12" * 5),
    ],
)
def test_label_without_a_path_is_skipped(architecture, image, label, capsys):
    plan = create_plan(architecture, {"train": [(image, label), (image, "1")]}, validation=0, **SMALL)
    assert len(plan.task.samples) == 1
    assert "1 labels are too long" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("architecture", "settings"),
    [("aster", {"widths": (8,) * 5, "steps": (1,) * 5, "hidden": 8}), ("sdnn", {"backbone": "lenet5"})],
)
def test_larger_alphabet_keeps_known_rows(architecture, settings, capsys):
    old = create_plan(architecture, {"train": [(LINE, "17")]}, validation=0, **settings)
    weights = {key: torch.randn(value.shape) for key, value in copy_weights(old.network).items()}
    source = SourceModel("old", old.task.config, weights)
    new = copy_weights(create_plan(architecture, {"train": [(LINE, "04")]}, source, validation=0, **settings).network)
    assert "New characters: 0, 4. New tensors: none." in capsys.readouterr().err
    grown = [key for key in weights if new[key].shape != weights[key].shape]
    assert grown
    assert all(torch.equal(new[key][[0, 2, 4]], weights[key]) for key in grown)


def test_only_spaces_are_decoded_without_ink():
    plan = create_plan("sdnn", {"train": [(LINE, "1 2")]}, validation=0, **SMALL)

    def run_batch(inputs):
        """A 1 on each stroke, and half-way between them a 2, or else a space."""
        logits = np.zeros((1, inputs.shape[3] // 4, 4), np.float32)
        logits[0, :, 0], logits[0, len(logits[0]) // 2] = 12, (0, 15, 0, 18)
        logits[0, inputs[0, 0].max(0).reshape(-1, 4).max(1) > 0.5, 2] = 24
        return logits

    image = Image.new("L", (160, 40), 235)
    for left in (10, 146):
        image.paste(30, (left, 5, left + 4, 35))
    runner = SimpleNamespace(network_config=plan.network.config, run_batch=run_batch)
    assert TextPredictor(plan.task.config, None, runner)(image)[0].text == "1 1"


def test_validation_zero_does_not_select_the_epoch_on_generated_images():
    data = [{"train": [(LINE, "17")]}, "generated"]
    assert not create_plan("sdnn", data, validation=0, printed_share=0, **SMALL).task.splits["val"]
