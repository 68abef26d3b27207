import errno
import inspect
import json
import re
import shutil
import sys
from unittest.mock import Mock

import numpy as np
import pytest
from PIL import Image
from support.factories import QUICK_FLAGS, write_shapes

import grcnn
from grcnn.classify.recipes import PAPER_RECIPES
from grcnn.engine.metrics import compute_rejection_metrics
from grcnn.utils.logging import logger
from grcnn.workflows.tasks import get_task_spec


def parse_json_lines(result):
    return [json.loads(line) for line in result.stdout.splitlines()]


def test_predict_prints_one_line_per_input_in_order(command, trained, shapes, tmp_path):
    (tmp_path / "empty.png").touch()
    inputs = [shapes / "disc/0.png", tmp_path / "empty.png", tmp_path / "absent.png", shapes / "bar/0.png"]
    result = command("predict", trained.folder, *inputs, "--json", "--top", 9, "--min-confidence", 0.999)
    lines = parse_json_lines(result)
    assert result.returncode == 1
    assert [line["input"] for line in lines] == [str(path) for path in inputs]
    assert [line.get("label") for line in lines] == ["disc", None, None, "bar"]
    assert "empty" in lines[1]["error"]
    assert "No such file" in lines[2]["error"]
    assert lines[0]["rejected"] is True
    assert sum(item["confidence"] for item in lines[0]["top"]) == pytest.approx(1)


def test_eval_prints_one_object(command, trained, tmp_path):
    data = write_shapes(tmp_path, 5, seed=4)
    shutil.move(data / "disc/0.png", data / "bar/mislabelled.png")
    (metrics,) = parse_json_lines(command("eval", trained.folder, "--data", data, "--json", "--max-error", 0))
    assert (metrics["samples"], metrics["accuracy"], metrics["top5"], metrics["wrong"]) == (15, 14 / 15, 1, 0)


def test_rejection_threshold_is_the_lowest_that_meets_max_error():
    confidence, predicted = np.array([0.9, 0.8, 0.7, 0.6, 0.5]), np.array([0, 1, 0, 1, 0])
    metrics = compute_rejection_metrics(confidence, predicted == 0, 0.2)
    assert metrics == pytest.approx({"min_confidence": 0.6, "right": 0.4, "wrong": 0.2, "rejected": 0.4})


def test_flags_override_set_which_overrides_the_config_file(command, shapes, tmp_path):
    (tmp_path / "s.toml").write_text("\ufeff[model]\ntied = true\n[recipe]\nminutes = 9\nlr = 0.5\nseed = 3\n", "utf-8")
    options = ["--config", tmp_path / "s.toml", "--set", "recipe.lr=1e-2", "--set", "size=12", "--set", "mirror=False"]
    assert (
        command("train", "--data", shapes, "--out", tmp_path / "run", "--epochs", 1, *options, *QUICK_FLAGS).returncode
        == 0
    )
    saved = json.loads((tmp_path / "run/run.json").read_text())
    assert saved["recipe"].items() >= {"epochs": 1, "minutes": None, "lr": 0.01, "seed": 3, "mirror": False}.items()
    assert saved["model"]["network"]["tied"] is True
    assert saved["model"]["preprocessing"]["size"] == [12, 12]


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("train --out run", 2, "needs --data and --out"),
        ("train --data absent --out run", 1, "absent: no such"),
        ("train --data DATA --out run --model grcnn65", 2, "did you mean"),
        ("train --data DATA --out run --set weight_dekay=1", 2, "did you mean weight_decay"),
        ("train --data DATA --out run --set learning_rate=1", 2, "did you mean lr"),
        ("train --data DATA --out run --set image_size=8", 2, "did you mean size"),
        ("train --data DATA --out run --lr 1", 2, "--set lr=VALUE"),
        ("predict mnist a.png --conf 0.5", 2, "--min-confidence"),
        ("predict mnist a.png --device 99", 2, "cuda:99"),
        ("train --data DATA --out run --set lr=fast", 2, "lr"),
        ("train --data DATA --out run --epochs 0", 2, "epochs"),
        ("train --data DATA --out run --epochs 1 --minutes 1", 2, "not both"),
        ("train --data DATA --out run --batch-size 1", 2, "at least 2"),
        ("train --data DATA --out run --device cuda:99", 2, "not available"),
        ("train --data DATA --out run --model runs/earlier", 2, "use --from"),
        ("train --resume run --epochs 20", 2, "to train for longer"),
        ("train --resume run", 2, "no run to resume"),
        ("predict grcnn55 a.png", 2, "without weights"),
        ("eval absent --data DATA", 1, "no such directory or shipped model"),
        ("eval mnist --data DATA --min-confidence 93", 2, "write 93% as 0.93"),
        ("import absent.pt --out run", 1, "no such file"),
    ],
)
def test_user_error_prints_one_line_with_its_exit_status(
    arguments, status, message, command, shapes, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    result = command(*(shapes if word == "DATA" else word for word in arguments.split()))
    assert (result.returncode, result.stdout) == (status, "")
    assert message in result.stderr.splitlines()[-1]


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("`batch_size` must be positive", "--batch-size must be positive"),
        ("use `init_from='words'`", "use --from words"),
        ("use `fit='stretch'` or `tied=False`", "use --set fit=stretch or --set tied=false"),
        ("`size` is a setting here; see `grcnn list`", "`size` is a setting here; see `grcnn list`"),
    ],
)
def test_parameter_names_become_flags_in_errors_and_log_lines(message, expected, command, monkeypatch):
    def train(*_, **__):
        logger.info(message)
        raise grcnn.UsageError(message)

    monkeypatch.setattr(grcnn, "train", train)
    assert command("train").stderr.splitlines() == [expected, f"grcnn: {expected}"]


def test_missing_tensorboard_is_reported_before_data_is_read(command, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorboard", None)
    arguments = ["train", "--data", "absent", "--out", tmp_path / "run", "--set"]
    assert "pip install tensorboard" in command(*arguments, "tensorboard=true").stderr
    assert not (tmp_path / "run").exists()
    assert "absent: no such" in command(*arguments, "tensorboard=false").stderr


def test_markup_in_labels_is_inert(command, shapes, tmp_path):
    labels = ["<script>", "[red]", "$x^$", "=1+1", "../x", "\x1b[2J", "猫"]
    (tmp_path / "list.tsv").write_text("".join(f"{shapes}/bar/{i}.png\t{labels[i % 7]}\n" for i in range(35)), "utf-8")
    input_image = shutil.copy(shapes / "bar/0.png", tmp_path / "$x^$ [red].png")
    training = command("train", "--data", tmp_path / "list.tsv", "--out", tmp_path / "run", "--epochs", 1, *QUICK_FLAGS)
    result = command("predict", tmp_path / "run", input_image, input_image, "--top", 7, "--plot", tmp_path / "plots")
    assert (training.returncode, result.returncode) == (0, 0)
    assert set(grcnn.load(tmp_path / "run").labels) == set(labels)
    assert all(label in result.stdout for label in labels[:5])
    assert "\x1b" not in result.stdout + training.stderr
    assert len(list((tmp_path / "plots").iterdir())) == 2
    assert {path.name for path in tmp_path.iterdir()} == {"list.tsv", input_image.name, "run", "plots"}


def test_list_names_architectures_and_shipped_models(command):
    assert {"grcnn_tiny", "skgrcnn109", "cifar10"} <= set(command("list").stdout.split())


def test_help_shows_version_and_recipes(command):
    assert command("--version").stdout == f"grcnn {grcnn.__version__}\n"
    assert set(re.findall(r"paper-[\w-]+", command("train", "--help").stdout)) == set(PAPER_RECIPES)


def test_exit_prints_nothing_with_triton_loaded(python):
    pytest.importorskip("triton")
    result = python("-c", "import triton, grcnn.cli.main; grcnn.cli.main.main()", "--version")
    assert (result.returncode, result.stderr) == (0, "")


def test_public_signatures_are_introspectable():
    """Some annotations name what only a type checker imports."""
    for name in set(grcnn.__all__) - {"GrcnnError", "InputError", "UsageError"}:
        assert "return" in getattr(grcnn, name).__annotations__
    for task in ("classify", "read", "detect"):
        assert "network" in inspect.signature(get_task_spec(task).predictor_type).parameters


def test_stdout_is_utf8_under_any_code_page(python):
    script = "import grcnn.cli.main; grcnn.list_models = lambda: [dict(kind='shipped', name='Ж', task='', summary='')]"
    result = python("-c", f"{script}; grcnn.cli.main.main()", "list", PYTHONIOENCODING="cp1252")
    assert (result.returncode, result.stdout.split()[-1]) == (0, "Ж")


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        (PermissionError(errno.EACCES, "Permission denied", "shipped"), "Permission denied: 'shipped'"),
        (MemoryError(), "out of memory"),
        (grcnn.InputError(f"gt.txt: {'x' * 200_000}; fix it"), r"gt.txt: x+ \.\.\. x+; fix it"),
    ],
    ids=["system", "memory", "long message"],
)
def test_system_error_prints_one_short_line(error, expected, command, monkeypatch):
    monkeypatch.setattr(grcnn, "list_models", Mock(side_effect=error))
    result = command("list")
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert re.search(expected, result.stderr) and len(result.stderr) < 1000


def test_plot_path_that_is_a_file_fails_before_prediction(command, trained, shapes):
    result = command("predict", trained.folder, shapes / "bar/0.png", "--plot", shapes / "bar/1.png")
    assert (result.returncode, result.stdout, "is a file" in result.stderr) == (2, "", True)


def test_api_accepts_run_or_predictor_but_not_module(trained, shapes, tmp_path):
    input_image = shapes / "bar/0.png"
    (result,) = grcnn.predict(grcnn.load(trained), input_image)
    assert isinstance(result, grcnn.Classification) and [result] == grcnn.predict(trained, input_image)
    for function in (grcnn.predict, grcnn.evaluate, grcnn.inspect, grcnn.export):
        with pytest.raises(grcnn.UsageError, match="network=module"):
            function(trained.network, tmp_path / "other.onnx")


def test_train_names_the_parameter_for_a_trained_model(trained, shapes, tmp_path):
    for arguments, hint in [
        ({"model": trained}, "as `init_from`"),
        ({"init_from": trained.network}, "as `model`"),
        ({"resume": True}, "takes a run directory"),
    ]:
        with pytest.raises(grcnn.UsageError, match=hint):
            grcnn.train(data=shapes, out=None if "resume" in arguments else tmp_path, **arguments)


def test_draw_is_identical_for_path_image_and_array(trained, shapes, tmp_path):
    (result,) = grcnn.predict(trained, path := shapes / "bar/0.png")
    with Image.open(path) as image:
        for index, input_image in enumerate([str(path), image, np.asarray(image)]):
            result.draw(input_image, f"{tmp_path}/{index}.png")
    assert len({(tmp_path / f"{index}.png").read_bytes() for index in range(3)}) == 1
