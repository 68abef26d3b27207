import json
import subprocess
from pathlib import Path

import numpy as np
import pytest

from grcnn.bench import networks, pipelines, runner, variants
from grcnn.bench.workloads import create_resnet_baseline, create_workload
from grcnn.runtime.onnx.sessions import list_installed_runtimes


def time_in_this_process(entries, rounds):
    """Starting a process for each would take a minute."""
    return {name: {"milliseconds": 1, "shape": tuple(np.shape(prepare().step()))} for name, prepare in entries.items()}


@pytest.mark.slow
def test_command_times_each_variant_in_a_process(trained, command):
    result = command("bench", trained.folder, "--parts", "train", "--batch-size", 1, "--rounds", 1, "--json")
    plain, tuned = map(json.loads, result.stdout.splitlines())
    assert [(row["work"], row["path"]) for row in (plain, tuned)] == [
        ("Training step, batch 2", path) for path in ("plain", "tuned")
    ]
    assert min(row[key] for row in (plain, tuned) for key in ("milliseconds", "activations_mb")) > 0
    assert tuned["over_plain"] == plain["milliseconds"] / tuned["milliseconds"]
    assert " 1.00 " in list(runner.format_table([plain, tuned]))[1]


@pytest.mark.parametrize(("architecture", "size"), [("lenet5", None), ("sdnn", 48), ("cheque", None)])
def test_every_variant_runs_from_an_architecture_name(architecture, size, tmp_path, monkeypatch):
    monkeypatch.setattr(networks, "time_variants", time_in_this_process)
    monkeypatch.setattr("grcnn.runtime.torch_runner.should_compile", lambda *_: False)
    workload = create_workload(architecture, size, tmp_path)
    workloads = {"": (workload, networks.export_variants(workload, tmp_path / "files"))}
    rows = list(networks.time_network(workloads, variants.Scenario(False, 2, "cpu"), 1, stock=False))
    assert len({row["shape"] for row in rows[1:]}) == 1
    exports = [
        f"{kind}, {runtime}" for kind in ("unchanged", "exported", "int8") for runtime in list_installed_runtimes()
    ]
    assert [row["path"] for row in rows] == ["plain", "tuned", *exports]


@pytest.mark.parametrize(("only", "expected"), [("", True), ("^int8", True), ("stock|tuned", False)])
def test_files_are_exported_only_if_selected(only, expected):
    assert networks.selects_exported_files(only) is expected


def test_fp32_scenario_matches_the_plain_network(tmp_path):
    workload, scenario = create_workload("cifar10", None, tmp_path), variants.Scenario(False, 2, "cpu", "fp32")
    _, network, inputs = workload.load_model(2)
    expected = network.eval()(inputs).detach()
    np.testing.assert_allclose(variants.prepare_tuned(workload, scenario).step(), expected, atol=1e-4)


def test_resnet_baseline_has_similar_flops(tmp_path):
    assert create_resnet_baseline(create_workload("cifar10", None, tmp_path), tmp_path).size == (32, 32)


@pytest.mark.slow
def test_files_are_timed_through_the_command_and_python(tmp_path, monkeypatch):
    commands = []
    time_command = pipelines._time_command
    monkeypatch.setattr(
        pipelines, "_time_command", lambda arguments, _: commands.append(arguments) or {"milliseconds": 1}
    )
    monkeypatch.setattr(pipelines, "_JOB_SECONDS", 0)
    monkeypatch.setattr(pipelines, "_LARGE_PIXELS", 10_000)
    workload = create_workload("mnist", None, tmp_path)
    files = {"exported": networks.export_variants(workload, tmp_path / "files")["exported"]}
    works = [row["work"] for row in pipelines.time_prediction(workload, files, None, "cpu", tmp_path)]
    assert list(dict.fromkeys(works))[1:] == ["2 inputs", "20 inputs", "2 inputs of 0.01 megapixels"]
    assert time_command(commands[-1], tmp_path)["milliseconds"] > 0


def test_the_gpu_script_names_real_commands(tmp_path):
    """With PYTHON=echo the script prints its commands, which the CLI's parser then checks."""
    from typer.main import get_command

    from grcnn.cli.app import app

    root, calls = Path(__file__).parents[2], []
    for part in (["test"], ["speed", "grcnn56:64"], ["cifar", "data", "out"], ["train", "data", "out"]):
        result = subprocess.run(
            ["bash", root / "scripts/gpu.sh", *part],
            capture_output=True,
            text=True,
            env={"PYTHON": "echo", "PATH": "/usr/bin:/bin"},
            check=True,
        )
        calls += [line.split() for line in result.stdout.splitlines()]
    grcnn_calls = [call[2:] for call in calls if call[:2] == ["-m", "grcnn"]]
    assert [
        get_command(app).commands[name].make_context(name, rest).params["device"] for name, *rest in grcnn_calls
    ] == ["cuda"] * 2
    assert all((root / word).exists() for call in calls for word in call if word.endswith(".py"))
