"""Suggestions for other tools' names, and the confusion matrix in the terminal."""

import pytest
import typer
from support.text_data import render_text

import grcnn
from grcnn.cli.app import app
from grcnn.cli.messages import suggest_flags
from grcnn.cli.output import _print_confusion_matrix


@pytest.mark.parametrize(
    ("command_name", "flag", "expected"),
    [
        ("predict", "--nms", ["--iou"]),
        ("export", "--nms", ["--end-to-end"]),
        ("train", "--nms", ["--set nms_overlap=VALUE"]),
        ("predict", "--save", ["--plot"]),
        ("predict", "--jsno", ["--json"]),
        ("predict", "--source", []),
        ("train", "--weights", ["--from"]),
        ("train", "--patience", ["--set early_stopping=VALUE"]),
        ("train", "--class-weights", ["--set class_weights=VALUE"]),
        ("train", "--save", []),
    ],
)
def test_flag_suggestion_depends_on_the_command(command_name, flag, expected):
    assert suggest_flags(flag, typer.main.get_command(app).commands[command_name]) == expected


def test_predictor_suggests_its_name_for_an_option():
    with pytest.raises(grcnn.UsageError, match="takes no `conf`; use `min_confidence`"):
        grcnn.predict("mnist", render_text("1"), conf=0.5)


@pytest.mark.parametrize(("repeats", "headings"), [(1, ["terrier_adult", "terrier_puppy"]), (5, ["1", "2"])])
def test_confusion_matrix_columns_stay_distinct(repeats, headings, capsys):
    adult, puppy = names = ["terrier_" * repeats + age for age in ("adult", "puppy")]
    _print_confusion_matrix({adult: {adult: 7, puppy: 2}, puppy: {puppy: 9}}, names, len(adult))
    header, *rows = (line.split() for line in capsys.readouterr().out.splitlines()[2:])
    assert (header, [row[-3:] for row in rows]) == (headings, [[adult, "7", "2"], [puppy, "0", "9"]])
