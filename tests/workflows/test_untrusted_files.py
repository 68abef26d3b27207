"""Checkpoints, run directories and ONNX files that are corrupt or malicious."""

import json
import shutil
import zipfile
from pathlib import Path

import onnx
import pytest
import torch
from onnx import TensorProto, helper
from safetensors.torch import save_file
from support import fuzzed_settings
from support.factories import FORMAT1_DIRECTORY, TASKS, read_saved_weights

import grcnn
from grcnn.models.checkpoint import load_optimizer
from grcnn.runtime.onnx.validation import validate_graph


@pytest.fixture
def copy_run(tmp_path):
    """Copies a task's interrupted run; returns the copy and the run's data."""
    return lambda task: (
        shutil.copytree(FORMAT1_DIRECTORY / task / "run", tmp_path / "run"),
        FORMAT1_DIRECTORY / task / "data",
    )


def edit_json(file, change):
    content = json.loads(file.read_text())
    change(content)
    file.write_text(json.dumps(content))


def edit_weights(run, change):
    weights = read_saved_weights(run)
    change(weights, next(key for key in weights if key.endswith("conv.weight")))
    save_file(weights, run / "model/model.safetensors")


def truncate_file(file):
    file.write_bytes(file.read_bytes()[:-40])


def get_error_line(result):
    assert (result.stdout, result.returncode > 0) == ("", True)
    return result.stderr.splitlines()[-1]


CORRUPTIONS = {
    "newer than this grcnn": lambda run: edit_json(
        run / "model/config.json", lambda content: content.update(format_version=2)
    ),
    "config.json: corrupt": lambda run: truncate_file(run / "model/config.json"),
    "labels do not match": lambda run: edit_json(run / "model/config.json", lambda content: content["labels"].pop()),
    "model.safetensors: corrupt": lambda run: truncate_file(run / "model/model.safetensors"),
    "model.safetensors: no such file": lambda run: (run / "model/model.safetensors").unlink(),
    "not finite": lambda run: edit_weights(run, lambda content, key: content[key].fill_(torch.nan)),
    "conv.weight, which this model needs": lambda run: edit_weights(run, lambda content, key: content.pop(key)),
    "unexpected key x": lambda run: edit_weights(run, lambda content, _: content.update(x=torch.ones(1))),
    "conv.weight is [3], not": lambda run: edit_weights(run, lambda content, key: content.update({key: torch.ones(3)})),
}


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("message", CORRUPTIONS)
def test_corrupt_checkpoint_error_names_the_cause(task, message, copy_run, command):
    run, data = copy_run(task)
    CORRUPTIONS[message](run)
    assert message in get_error_line(command("eval", run, "--data", data))


def test_symlink_to_a_device_is_not_read(copy_run):
    run, _ = copy_run("classify")
    (run / "model/config.json").unlink()
    (run / "model/config.json").symlink_to("/dev/null")
    with pytest.raises(grcnn.InputError, match="no such file"):
        grcnn.load(run)


def flip_weight_bit(file):
    content = bytearray(file.read_bytes())
    content[content.index(torch.load(file)["learner"]["network"]["head.linear.weight"].numpy().tobytes())] ^= 1
    file.write_bytes(content)


def embed_pickle_payload(file):
    class Payload:
        def __reduce__(self):
            return Path.touch, (file.parent / "ran",)

    torch.save(torch.load(file) | {"best": Payload()}, file)


def append_compressed_zeros(file):
    with zipfile.ZipFile(file, "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("archive/more", bytes(10**7))


def copy_other_state(file):
    shutil.copy(FORMAT1_DIRECTORY / "read/run" / file.name, file)


@pytest.mark.parametrize(
    "corrupt",
    [truncate_file, flip_weight_bit, embed_pickle_payload, append_compressed_zeros, copy_other_state, Path.unlink],
)
def test_corrupt_resume_state_is_rejected(corrupt, copy_run, command):
    run, data = copy_run("classify")
    corrupt(run / "resume-state.pt")
    assert "resume-state.pt: missing, corrupt" in get_error_line(command("train", "--resume", run, "--data", data))
    assert not (run / "ran").exists()


def test_optimizer_state_smaller_than_its_parameter_is_rejected():
    """A fused step would write past its end."""
    parameter = torch.nn.Parameter(torch.ones(1000))
    parameter.grad, optimizer = torch.ones(1000), torch.optim.AdamW([parameter], fused=True)
    optimizer.step()
    saved = optimizer.state_dict()
    saved["state"][0] = saved["state"][0] | {"exp_avg": torch.ones(2)}
    with pytest.raises(RuntimeError, match="size"):
        load_optimizer(optimizer, saved)


@pytest.mark.parametrize("name", ["model", "plots", "tensorboard", ".lock"])
def test_run_does_not_write_through_a_directory_symlink(name, copy_run, command, tmp_path):
    (run, data), outside = copy_run("classify"), tmp_path / "outside"
    outside.mkdir()
    shutil.rmtree(run / name, ignore_errors=True)
    (run / name).symlink_to(outside)
    assert "is a link" in get_error_line(command("train", "--resume", run, "--data", data))
    assert not list(outside.iterdir())


def test_run_does_not_write_through_a_file_symlink(copy_run, tmp_path):
    (run, data), outside = copy_run("classify"), tmp_path / "outside"
    outside.write_text("mine")
    edit_json(run / "run.json", lambda content: content["recipe"].update(epochs=1))
    for name in ("metrics.jsonl", ".resume-state.pt.partial", "model/model.safetensors"):
        (run / name).unlink(missing_ok=True)
        (run / name).symlink_to(outside)
    grcnn.train(resume=run, data=data)
    assert outside.read_text() == "mine"
    assert not any(path.is_symlink() for path in run.rglob("*"))


@pytest.mark.filterwarnings("ignore:Validating sparse")
@pytest.mark.parametrize("tensor", [torch.eye(3).to_sparse(), torch.empty(3, device="meta")], ids=["sparse", "meta"])
def test_only_plain_tensors_are_imported(tensor, command, tmp_path):
    torch.save({"classifier.weight": tensor}, tmp_path / "theirs.pt")
    assert "sparse, quantized" in get_error_line(command("import", tmp_path / "theirs.pt", "--out", tmp_path / "out"))


def test_a_small_file_cannot_import_as_a_huge_model(command, tmp_path):
    torch.save({"classifier.weight": torch.ones(1).expand(10**6, 10**6)}, tmp_path / "theirs.pt")
    assert "limit of 500,000,000" in get_error_line(
        command("import", tmp_path / "theirs.pt", "--out", tmp_path / "out")
    )


OVERSIZED_SETTINGS = {
    "classify": {"widths": [8192], "steps": [100]},
    "read": {"hidden": 4096, "lstm_layers": 8},
    "detect": {"head_channels": 2048, "head_depth": 16},
}


@pytest.mark.parametrize("task", TASKS)
def test_config_over_the_parameter_limit_is_rejected(task, copy_run, command):
    run, data = copy_run(task)
    edit_json(run / "model/config.json", lambda content: content["network"].update(OVERSIZED_SETTINGS[task]))
    assert "limit of 500,000,000 weights" in get_error_line(command("eval", run, "--data", data))


def test_torch_allocation_failure_prints_one_line(copy_run, command, monkeypatch):
    run, data = copy_run("classify")
    monkeypatch.setattr(torch.nn.Conv2d, "forward", lambda *_: torch.empty(2**60))
    assert "ran out of memory" in get_error_line(command("eval", run, "--data", data))
    assert "ran out of memory" in get_error_line(command("train", "--resume", run, "--data", data))


@pytest.mark.parametrize(
    "text", ["a." * 100_000 + "a = 1", "a = " + "[" * 100_000, "lr = " + "9" * 5000, "#" * 6**9], ids=len
)
def test_pathological_settings_file_is_rejected(text, command, tmp_path):
    (tmp_path / "mine.toml").write_text(text)
    assert "mine.toml: " in get_error_line(command("train", "--config", tmp_path / "mine.toml"))


@pytest.mark.slow
def test_fuzzed_settings_raise_only_user_errors():
    assert {fuzzed_settings.run_settings_case(seed) for seed in range(25)} == {"worked", "refused"}


def make_graph(nodes, tensors=()):
    output = helper.make_tensor_value_info("y", TensorProto.FLOAT, None)
    return helper.make_graph(nodes, "graph", [], [output], tensors)


def make_external_tensor():
    location = onnx.StringStringEntryProto(key="location", value="private")
    return TensorProto(name="y", dims=[1], data_type=1, data_location=TensorProto.EXTERNAL, external_data=[location])


def make_external_constant():
    return helper.make_node("Constant", [], ["y"], value=make_external_tensor())


@pytest.mark.parametrize(
    ("graph", "message"),
    [
        (make_graph([], [make_external_tensor()]), "other files"),
        (make_graph([make_external_constant()]), "other files"),
        (
            make_graph([helper.make_node("If", ["x"], ["y"], then_branch=make_graph([make_external_constant()]))]),
            "other files",
        ),
        (make_graph([helper.make_node("EPContext", [], ["y"], domain="com.microsoft")]), "not ONNX's"),
    ],
    ids=["weights", "constant", "branch", "operator"],
)
def test_onnx_external_data_and_custom_operators_are_rejected(graph, message, command, tmp_path):
    (tmp_path / "theirs.onnx").write_bytes(helper.make_model(graph).SerializeToString())
    assert message in get_error_line(command("predict", tmp_path / "theirs.onnx", tmp_path))


def test_graph_validation_agrees_with_protobuf():
    outcomes = [fuzzed_settings.run_graph_case(seed) for seed in range(2000)]
    assert set(outcomes) == {"worked", "refused"}
    with pytest.raises(ValueError, match="corrupt"):
        validate_graph(b"not a graph")


def test_subprocesses_import_nothing_from_the_working_directory(python, tmp_path, monkeypatch):
    """Numba, for one, starts multiprocessing's tracker with `python -c`."""
    script = tmp_path / "command.py"
    script.write_text(
        "import atexit, subprocess, sys; from grcnn.cli.main import main\n"
        "atexit.register(subprocess.run, [sys.executable, '-c', 'import multiprocessing']); main()"
    )
    (working_directory := tmp_path / "theirs").mkdir()
    (working_directory / "multiprocessing.py").write_text("print('theirs ran')")
    monkeypatch.chdir(working_directory)
    assert python(script, "--version", PYTHONSAFEPATH="").stdout.split() == ["grcnn", grcnn.__version__]


def test_saved_recipe_incompatible_with_its_model_is_rejected(copy_run):
    run, data = copy_run("classify")
    edit_json(run / "run.json", lambda saved: saved["recipe"].update(scribbles=0.5))
    with pytest.raises(grcnn.UsageError, match=r"scribbles.*lenet5"):
        grcnn.train(resume=run, data=data)


@pytest.mark.parametrize(
    ("task", "model", "settings", "cause"),
    [
        ("classify", "grcnn_tiny", {"std": [1e-300] * 3}, "std"),
        ("detect", "retinanet", {"backbone": [1]}, "one architecture"),
    ],
)
def test_out_of_range_settings_are_rejected(task, model, settings, cause, tmp_path):
    with pytest.raises(grcnn.UsageError, match=cause):
        grcnn.train(model, FORMAT1_DIRECTORY / task / "data", tmp_path / "run", epochs=1, settings=settings)
