"""A small recognizer, trained once, through the command and Python."""

import json
import os
import signal

import numpy as np
import pytest
import torch
from PIL import Image
from support.factories import have_same_weights
from support.text_data import FONT, MARGIN, PITCH, SMALL, make_random_texts, render_text, write_lines

import grcnn
from grcnn.read.training.task import ReadTask

LATIN, LAM, AIN = "aAb07 ", "\u0644", "\u0639"  # the last two run from right to left
ARPA = "\\data\\\nngram 1=4\n\n\\1-grams:\n-99\t<s>\n-1\t</s>\n-1\tab0\n-1\t000\n\n\\end\\\n"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    data = [(render_text(text), text) for text in make_random_texts(LATIN, 500)]
    data += [(render_text(text[::-1]), text) for text in make_random_texts(LAM + AIN, 150)]
    settings = SMALL | {"variation": 0.4, "lr": 0.04}
    return grcnn.train("crnn_tiny", data, tmp_path_factory.mktemp("recognizer"), epochs=12, settings=settings)


@pytest.fixture(scope="module")
def predictor(run):
    return grcnn.load(run)


def test_training_converges_and_writes_plots(run, tmp_path):
    metrics = grcnn.evaluate(run, write_lines(tmp_path, make_random_texts(LATIN, 100, seed=1)))
    assert metrics["accuracy"] >= 0.9
    assert metrics["cer"] <= 0.04
    assert {path.name for path in (run.folder / "plots").iterdir()} == {"curves.png", "mistakes.png", "rejection.png"}


def test_long_line_has_correct_text_and_positions(predictor):
    text = "ab7 0Ab a70b" * 9
    (result,) = predictor(render_text(text).resize((2 * render_text(text).width, 64)))
    assert result.text == text
    for index, character in enumerate(result.characters):
        assert character.text == text[index]
        assert abs((character.left + character.right) / 4 - MARGIN - PITCH * (index + 0.5)) < PITCH * 0.6


def test_result_is_independent_of_batch_and_top(predictor):
    (alone,) = predictor(render_text("Ab7"))
    batched = predictor([Image.new("L", (2000, 32)), render_text("Ab7"), Image.new("RGB", (1, 1))], top=4)[1]
    assert (alone.text, alone.confidence) == ("Ab7", pytest.approx(batched.confidence, abs=1e-3))
    confidences = [item.confidence for item in batched.top]
    assert len({item.text for item in batched.top}) == 4
    assert confidences == sorted(confidences, reverse=True)
    assert sum(confidences) <= 1 + 1e-6


def test_confidence_matches_torch_ctc_probability(predictor):
    image = render_text("ab0")
    inputs = predictor.config.preprocessing.normalize(predictor.config.preprocessing.prepare_image(image)[None])
    scores = predictor.runner(torch.from_numpy(inputs))[0].log_softmax(1)
    for item in predictor(image, top=3)[0].top:
        labels = torch.tensor([1 + predictor.labels.index(character) for character in item.text])
        loss = torch.nn.functional.ctc_loss(scores, labels, (len(scores),), (len(labels),), reduction="sum")
        assert item.confidence == pytest.approx(np.exp(-loss.item()), rel=1e-3)


def test_grammars_constrain_the_text(predictor, tmp_path):
    image = render_text("Ab7")
    assert predictor(image, lexicon=["bb0", "ab7", "zzz"])[0].text == "Ab7"
    assert predictor(image, lexicon=["ab0", "000"])[0].text == "Ab0"
    assert predictor(image, pattern=r"[A-Z]b0")[0].text == "Ab0"
    assert predictor(image, lexicon=["ab7", "ab0"], pattern=r".*0")[0].text == "Ab0"
    assert [result.text for result in predictor([image, image], lexicons=[["ab0"], ["ab7", "ab0"]])] == ["Ab0", "Ab7"]
    (tmp_path / "words.arpa").write_text(ARPA)
    assert [result.text for result in predictor([render_text("ab7"), image], lm=tmp_path / "words.arpa")] == [
        "ab0",
        "Ab0",
    ]


def test_per_image_lexicons_are_independent(predictor, capsys):
    results = predictor([render_text("ab7")] * 3, lexicons=[["zz"], ["ab7", "é"], []])
    assert [result.text for result in results] == [None, "ab7", None]
    assert "2 lexicon words" in capsys.readouterr().err
    for wrong in ({"lexicons": ["ab7"]}, {"lexicon": [1]}):
        with pytest.raises(grcnn.UsageError, match="list of strings"):
            predictor(render_text("ab7"), **wrong)


def test_blank_image_matches_no_lexicon_word(predictor):
    (result,) = predictor(Image.new("RGB", (90, 30), "wheat"), lexicon=["a"])
    assert (result.text, result.rejected) == (None, True)


def test_modified_lexicon_file_is_reloaded(predictor, tmp_path):
    for words in ("ab0", "ab70"):
        (tmp_path / "words.txt").write_text(words)
        assert predictor(render_text("ab7"), lexicon=tmp_path / "words.txt")[0].text == words


def test_unsatisfiable_pattern_is_rejected(predictor):
    (result,) = predictor(render_text("a"), pattern="a{40}")
    assert (result.text, result.rejected, result.confidence) == (None, True, 0)


@pytest.mark.parametrize("grammar", [{}, {"pattern": f"{LAM}+{AIN}"}, {"lexicon": [LAM * 2 + AIN, AIN + LAM * 2]}])
def test_right_to_left_text_is_in_logical_order(grammar, predictor):
    (result,) = predictor(render_text(AIN + LAM + LAM), **grammar)
    assert result.text == LAM + LAM + AIN
    assert result.characters[0].left > result.characters[2].left


def test_eval_applies_each_protocol(run, command, tmp_path):
    data = write_lines(tmp_path, ["Ab7", "ab0", "b07", "a70"])
    (data / "gt.txt").write_text("0.png\tAb7\n1.png\tAB-0\n2.png\t\n3.png\ta77\n")
    exact = command("eval", run.folder, "--data", data, "--json")
    assert json.loads(exact.stdout).items() >= {"samples": 4, "accuracy": 0.25, "cer": (3 + 3 + 1) / 10}.items()
    assert all(
        part in exact.stderr for part in ("1 labels are empty", "outside the alphabet", "'a77' was read as 'a70'")
    )
    assert grcnn.evaluate(run, data, protocol="paper")["accuracy"] == 0.5
    (data / "each.txt").write_text("ab7,b\r\nab0,b\r\nb07\r\nb,a77\r\n")
    assert grcnn.evaluate(run, data / "gt.txt", protocol="paper", lexicons=data / "each.txt")["accuracy"] == 0.75


def test_predict_command_reports_each_input(run, command, tmp_path):
    write_lines(tmp_path, ["b07"])
    (tmp_path / "bad.png").touch()
    inputs = (tmp_path / "0.png", tmp_path / "bad.png")
    process = command("predict", run.folder, *inputs, "--json", "--pattern", "b.7", "--plot", tmp_path / "plots")
    good, bad = map(json.loads, process.stdout.splitlines())
    assert (process.returncode, good["text"], good["rejected"], set(bad)) == (1, "b07", False, {"input", "error"})
    assert len(list((tmp_path / "plots").iterdir())) == 1


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        (("--pattern", "(a"), 2, "pattern"),
        (("--pattern", r"(a)\1"), 2, "ackreference"),
        (("--lexicon", "missing.txt"), 1, "missing.txt"),
        (("--lm", "missing.arpa"), 1, "missing.arpa"),
        (("--lexicons", os.devnull), 2, "0 lexicons for 1 images"),
    ],
)
def test_grammar_errors_are_one_line(flags, status, message, run, command, tmp_path):
    process = command("predict", run.folder, write_lines(tmp_path, ["ab"]) / "0.png", *flags)
    assert (process.returncode, process.stderr.count("\n"), message in process.stderr) == (status, 1, True)


def test_invalid_option_and_aspect_ratio_raise(trained, predictor):
    with pytest.raises(grcnn.UsageError, match="takes no `lexicon`"):
        grcnn.predict(trained, render_text("a"), lexicon=["a"])
    with pytest.raises(grcnn.InputError, match="limit of 512 times"):
        predictor(Image.new("L", (60_000, 2)))


def test_invalid_labels_are_logged_and_skipped(tmp_path, capsys):
    data = write_lines(tmp_path / "data", ["ab", "ba", "a", "b", "aa"])
    (data / "gt.txt").write_text("0.png\tab\n1.png\t\n2.png\taaaaaaa\n3.png\tx\n4.png\taaaaaa\n")
    settings = SMALL | {"alphabet": "ab", "validation": 0}
    run = grcnn.train("crnn_tiny", data, tmp_path / "run", epochs=1, settings=settings)
    stderr = capsys.readouterr().err
    for cause, name in (("are empty", "1.png"), ("are too long", "2.png"), ("have characters outside", "3.png")):
        assert any(f"1 labels {cause}" in line and name in line for line in stderr.splitlines())
    assert np.isfinite(run.history[0]["loss"])


def test_generated_run_resumes_exactly(tmp_path, monkeypatch):
    (tmp_path / "words.txt").write_text("ab\nabba\nbab\n")
    data = ["generated", write_lines(tmp_path / "data", make_random_texts("ab", 30))]
    fonts = FONT.path
    settings = SMALL | {"generated": 40, "word_lists": tmp_path / "words.txt", "fonts": fonts, "lstm_layers": 1}
    grcnn.train("crnn_tiny", data, tmp_path / "whole", epochs=2, settings=settings)
    loss, steps = ReadTask.compute_loss, iter(range(99))

    def interrupted(*arguments, **options):
        if next(steps) == 2:
            signal.raise_signal(signal.SIGINT)
        return loss(*arguments, **options)

    monkeypatch.setattr(ReadTask, "compute_loss", interrupted)
    with pytest.raises(KeyboardInterrupt):
        grcnn.train("crnn_tiny", data, tmp_path / "broken", epochs=2, settings=settings)
    grcnn.train(resume=tmp_path / "broken")
    assert have_same_weights(tmp_path / "whole", tmp_path / "broken")


def test_generated_dataset_can_be_evaluated(run, command, tmp_path):
    (tmp_path / "words.txt").write_text("ab\nabba\n")
    flags = ("--out", tmp_path / "set", "--count", 5, "--set", f"word_lists={tmp_path / 'words.txt'}")
    assert command("generate", *flags, "--set", 'alphabet=ab,"').returncode == 0
    assert grcnn.evaluate(run, tmp_path / "set")["samples"] == 5
    assert command("generate", *flags).returncode == 2
