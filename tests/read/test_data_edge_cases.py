"""Unusual training and evaluation data for recognizers, through the command."""

import json

import numpy as np
import pytest
import torch
from PIL import Image
from support.factories import read_saved_weights
from support.handwriting_data import make_strokes
from support.text_data import SMALL, render_text, write_lines, write_lmdb

import grcnn
from grcnn.models import factory
from grcnn.models.checkpoint import read_weights

LABELS = ["007", "NA", "1,50", "new york", '"', "Cafe\u0301", "سلام", "<script>", "[red]", "$x^$", "=1+1", "../x"]
SIZES = [part for name, value in SMALL.items() for part in ("--set", f"{name}={value}")]


def write_dataset(directory, pen, labels):
    """The last input is too narrow for a long label."""
    directory.mkdir()
    suffix = "json" if pen else "png"
    for number in range(len(labels)):
        text = "42" * 4 if number < len(labels) - 1 else "1"
        if pen:
            (directory / f"{number}.json").write_text(json.dumps([stroke.tolist() for stroke in make_strokes(text)]))
        else:
            render_text(text).save(directory / f"{number}.png")
    (directory / "gt.txt").write_text("".join(f"{n}.{suffix}\t{label}\n" for n, label in enumerate(labels)), "utf-8")
    return directory


@pytest.mark.parametrize("source", ["words", "amounts", "pen-digits"])
def test_unusual_labels_survive_fine_tuning_evaluation_and_plots(source, command, tmp_path):
    data, run = write_dataset(tmp_path / "data", source == "pen-digits", [*LABELS, "", "1" * 20]), tmp_path / "run"
    flags = ("--from", source, "--data", data, "--out", run, "--epochs", 1, "--batch-size", len(LABELS) - 1)
    settings = ("--set", f"validate_on={data}", "--set", "lr=1e-12", "--set", "fuse=false")
    stderr = command("train", *flags, *settings).stderr
    for part in ("New characters: ", "1 labels are empty, and are skipped", "1 labels are too long", "Done in"):
        assert part in stderr
    old, new = grcnn.load(source).labels, grcnn.load(run).labels
    assert set(new) == {*old, *"".join(LABELS).replace("e\u0301", "é")}
    before, after = read_weights(factory.resolve_checkpoint_directory(source)), read_saved_weights(run)
    (head,) = (key for key in before if key.endswith("head.weight"))
    torch.testing.assert_close(after[head][[0, *(1 + new.index(name) for name in old)]], before[head].float())
    assert (run / "plots/mistakes.png").exists()
    assert "--resume" in command("train", *flags).stderr

    evaluation = command("eval", run, "--data", data, "--json")
    assert json.loads(evaluation.stdout)["samples"] == len(LABELS) + 2
    assert "1 labels are too long for their images, and count as wrong" in evaluation.stderr
    first = next(data.glob("0.*"))
    renamed = first.rename(tmp_path / f"$x^$[red]{first.suffix}")
    process = command("predict", run, renamed, "--pattern", r"\$x\^\$", "--plot", tmp_path / "plots")
    assert process.stdout.split("\t")[:2] == [str(renamed), "$x^$"]
    assert len(list((tmp_path / "plots").iterdir())) == 1


LISTS = {
    "gt.txt": "0.png\tHill\n1.png\tRoad\n",
    "icdar.txt": '0.png, "Hill"\n1.png, "Road"\n',
    "labels.csv": '\ufeffSigns\r\nfile;text\r\n\r\n.\\0.png;"Hill"\r\n1.png;Road\r\n',
    "annotation_test.txt": "./0.png 1\n./1.png 0\n",
}


@pytest.mark.parametrize("name", [*LISTS, "data.mdb"])
def test_every_layout_is_evaluated_despite_stray_files(name, command, tmp_path):
    data = (write_lines if name in LISTS else write_lmdb)(tmp_path / "data", ["Hill", "Road"])
    if name in LISTS:
        (data / "gt.txt").unlink()
        (data / name).write_bytes(LISTS[name].encode())
    if name.startswith("annotation"):
        (data / "lexicon.txt").write_text("Road\nHill\n")
    for stray in (".DS_Store", "Thumbs.db", "._0.png", "README.txt", "__MACOSX/gt.txt", ".ipynb_checkpoints/gt.txt"):
        (data / stray).parent.mkdir(exist_ok=True)
        (data / stray).write_bytes(b"\0\1")
    metrics = json.loads(command("eval", "words", "--data", data, "--json").stdout)
    assert (metrics["samples"], metrics["accuracy"]) == (2, 1)


@pytest.mark.parametrize(("model", "shipped"), [("crnn_tiny", "words"), ("sdnn", "amounts"), ("pen", "pen-digits")])
def test_corrupt_inputs_fail_before_training(model, shipped, command, tmp_path):
    data = write_dataset(tmp_path / "data", model == "pen", ["1", "2", "3"])
    (file,) = data.glob("2.*")
    file.write_bytes(file.read_bytes()[:20])
    for arguments in (("train", "--model", model, "--out", tmp_path / "run"), ("eval", shipped)):
        process = command(*arguments, "--data", data)
        assert (process.returncode, "Budget" in process.stderr) == (1, False)
        assert file.name in process.stderr.splitlines()[-1]


@pytest.mark.parametrize("model", ["crnn_tiny", "segmenter"])
def test_diverged_run_is_reported(model, command, tmp_path):
    data = write_lines(tmp_path / "data", ["12", "21"])
    settings = ("--set", "lr=1e30", "--set", "optimizer=sgd", "--set", f"validate_on={data}", "--set", "fuse=false")
    process = command("train", "--model", model, "--data", data, "--out", tmp_path / "run", *SIZES, *settings)
    assert (process.returncode, "a lower learning rate" in process.stderr) == (1, True)


def test_one_pixel_wide_image_trains_and_plots(command, tmp_path):
    data = write_lines(tmp_path / "data", ["12"])
    Image.fromarray(np.arange(3000, dtype=np.uint8)[:, None]).save(data / "0.png")
    flags = ("--model", "crnn_tiny", "--data", data, "--out", tmp_path / "run", "--epochs", 1)
    assert command("train", *flags, *SIZES).returncode == 0
    assert command("predict", tmp_path / "run", data, "--plot", tmp_path / "plots").returncode == 0
