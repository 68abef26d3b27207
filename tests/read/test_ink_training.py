"""Training the handwriting, pen and cheque recognizers."""

import numpy as np
import pytest
import torch
from PIL import Image
from support.factories import have_same_weights
from support.handwriting_data import make_strokes, render_handwriting
from support.text_data import FONT, SMALL, make_random_texts

import grcnn
from grcnn.models.configs.recognition import REJECT_CHARACTER
from grcnn.read.batching import append_segment_channel
from grcnn.read.forms.region_proposals import propose_regions
from grcnn.read.generator import GeneratorSettings
from grcnn.read.generator.factory import create_generator
from grcnn.read.generator.rng import Rng
from grcnn.read.training.graph_losses import GraphLosses

FONTS = {"fonts": (str(FONT.path),)}


@pytest.mark.parametrize(
    ("model", "backbone"), [("sdnn", "grcnn_tiny"), ("segmenter", "lenet5"), ("pen", "grcnn_tiny")]
)
def test_recognizer_learns_from_string_labels(tmp_path, model, backbone):
    render = make_strokes if model == "pen" else render_handwriting
    data = {
        split: [(render(text), text) for text in make_random_texts("047", count, seed)]
        for seed, (split, count) in enumerate([("train", 320), ("test", 40)])
    }
    run = grcnn.train(
        model, data, tmp_path / "run", epochs=6, backbone=backbone, settings=SMALL | {"variation": 0.3, "lr": 0.03}
    )
    assert run.metrics["test_accuracy"] >= 0.9
    (reading,) = grcnn.load(run)([render("7040")], pattern=r"\d{4}")
    assert reading.text == "7040"
    centers = [(item.left + item.right) / 2 for item in reading.characters]
    assert centers == pytest.approx(
        [3, 12, 21, 30] if model == "pen" else [22, 58, 95, 132], abs=4.5 if model == "pen" else 18
    )
    reading.draw(render_handwriting("7040"), tmp_path / "plot.png")
    assert Image.open(tmp_path / "plot.png").height > 500


def test_fine_tuning_on_digit_only_labels_keeps_separators(tmp_path, capsys):
    texts = make_random_texts("1247", 200)
    data = [(render_handwriting(f"{text}.50"), f"{text}50") for text in texts]
    run = grcnn.train(data=data, out=tmp_path, init_from="amounts", epochs=2, settings={"lr": 0.003})
    assert "No label has any of" in capsys.readouterr().err
    assert str(grcnn.load(run)(render_handwriting("742.50"))[0].value) == "742.50"


def test_training_on_generated_strokes_is_deterministic(tmp_path):
    data = {"val": [(make_strokes("1"), "1")]}
    runs = [
        grcnn.train("pen", ["generated", data], tmp_path / name, epochs=1, settings=SMALL | {"generated": 48})
        for name in "ab"
    ]
    assert have_same_weights(*(run.folder for run in runs))


@pytest.mark.parametrize("reader", ["sdnn", "segmenter"])
def test_page_loss_reaches_locator_and_recognizer(reader):
    page, _, _ = create_generator(GeneratorSettings(draw="cheques", **FONTS)).generate_page(Rng("0", 0), None)
    network = grcnn.create_model("cheque", reader=reader, num_classes=3, **SMALL)
    views = propose_regions(page).views[:4].transpose(0, 3, 1, 2).astype(np.float32) / 255
    losses = GraphLosses("discriminative_forward", grcnn.gtn.Symbols("12" + REJECT_CHARACTER, first=1), "")
    losses.compute_page_loss(
        network(torch.from_numpy(append_segment_channel(views, network.config))), torch.tensor([[1, 2]]), torch.zeros(4)
    ).backward()
    assert all(parameter.grad.isfinite().all() and parameter.grad.any() for parameter in network.parameters())


def test_cheque_recognizer_locates_the_amount_or_rejects(tmp_path):
    settings = FONTS | {"layouts": "personal", "difficulty": 0, "printed_share": 0}
    render = grcnn.generate(tmp_path / "made", 10, settings=settings | {"draw": "cheques"})
    training = settings | {"generated": 560, "validate_on": render}
    run = grcnn.train("cheque", "generated", tmp_path / "run", init_from="amounts", epochs=1, settings=training)
    assert run.metrics["val_accuracy"] >= 0.7
    page = Image.open(render / "000/0000000.png")
    reading, blank = grcnn.load(run)([page.resize((2 * page.width, 2 * page.height)), Image.new("L", (900, 400), 250)])
    left, _, _, bottom = np.divide(reading.box, page.size * 2) / 2
    assert (left, bottom) == pytest.approx((0.8, 0.42), abs=0.1)
    assert (blank.text, blank.rejected) == (None, True)
    reading.draw(page, tmp_path / "plot.png")


@pytest.mark.parametrize(
    ("arguments", "hint"),
    [
        (("--model", "segmenter", "--set", "loss=viterbi"), "--backbone lenet5"),
        (("--model", "sdnn", "--recipe", "paper"), "omit --recipe"),
        (("--model", "pen", "--set", "amounts=dollars"), "point, comma"),
        (("--model", "cheque", "--set", "layouts=german"), "choose from"),
        (("--model", "cheque", "--set", "alphabet=0123456789"), "add them to alphabet"),
    ],
)
def test_invalid_settings_exit_with_a_hint(tmp_path, command, arguments, hint):
    result = command("train", "--data", "generated", "--out", tmp_path, "--set", f"fonts={FONT.path}", *arguments)
    assert (result.returncode, hint in result.stderr) == (2, True)
