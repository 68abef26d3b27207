"""SIGTERM in each phase of a run: it must stop that phase at once, save, and resume to the same weights."""

import os
import signal
import subprocess
import sys
import time
from itertools import count
from pathlib import Path

import pytest
import torch
from support.factories import QUICK, QUICK_FLAGS, have_same_weights

import grcnn
from grcnn.classify.task import ClassifyTask
from grcnn.engine.signals import Interrupted, SignalGuard

SETTINGS = QUICK | {"ema": 0.9, "accumulate_batches": 2, "batch_size": 16}


@pytest.fixture(scope="module")
def uninterrupted(shapes, tmp_path_factory):
    return grcnn.train(data=shapes, out=tmp_path_factory.mktemp("uninterrupted"), epochs=2, settings=SETTINGS)


def terminate():
    signal.raise_signal(signal.SIGTERM)
    pytest.fail("the phase continued after SIGTERM")


@pytest.mark.parametrize(
    ("method", "call_number"),
    [("before_step", 3), ("compute_loss", 6), ("backward", 6), ("validate", 1), ("validate", 2), ("evaluate_final", 1)],
)
def test_sigterm_aborts_the_phase_and_resuming_is_exact(
    method, call_number, uninterrupted, shapes, tmp_path, monkeypatch
):
    patched_method, calls = "compute_loss" if method == "backward" else method, count(1)
    original = getattr(ClassifyTask, patched_method)

    def call_then_terminate(*arguments, **options):
        result = original(*arguments, **options)
        if next(calls) == call_number:
            result.register_hook(lambda _: terminate()) if method == "backward" else terminate()
        return result

    with monkeypatch.context() as patch, pytest.raises(Interrupted, match="--resume") as raised:
        patch.setattr("grcnn.engine.trainer._SLOW_STEP_SECONDS", 0)
        patch.setattr(ClassifyTask, patched_method, call_then_terminate)
        grcnn.train(data=shapes, out=tmp_path, epochs=2, settings=SETTINGS)
    assert raised.value.exit_status == 128 + signal.SIGTERM
    assert len(grcnn.load(tmp_path).labels) == 3

    resumed = grcnn.train(resume=tmp_path)
    assert have_same_weights(resumed.folder, uninterrupted.folder)
    states = [torch.load(run.folder / "resume-state.pt") for run in (resumed, uninterrupted)]
    torch.testing.assert_close(states[0]["learner"]["network"], states[1]["learner"]["network"], rtol=0, atol=0)
    assert states[0]["task"] == states[1]["task"]
    assert [row["loss"] for row in resumed.history] == [row["loss"] for row in uninterrupted.history]


def test_sigterm_aborts_compilation(shapes, tmp_path, monkeypatch):
    monkeypatch.setattr(torch, "compile", lambda *_, **__: lambda _inputs: terminate())
    with pytest.raises(Interrupted):
        grcnn.train(data=shapes, out=tmp_path, epochs=1, settings=QUICK | {"compile": True})
    assert torch.load(tmp_path / "resume-state.pt")["position"]["updates"] == 0


def test_signal_that_arrives_in_a_finalizer_is_not_lost():
    class Finalized:
        def __del__(self):
            signal.raise_signal(signal.SIGTERM)

    guard = SignalGuard("stopped")
    with pytest.raises(Interrupted), guard.install_handlers(), guard.allow_interruption():
        Finalized()
        for _ in range(6000):
            time.sleep(0.01)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="signals a process group")
def test_sigterm_to_the_process_group_saves_despite_workers(shapes, tmp_path):
    arguments = ["train", "--data", shapes, "--out", tmp_path, "--epochs", 10**6, "--set", "workers=2", *QUICK_FLAGS]
    arguments += ["--set", "compile=false"]
    command = [sys.executable, "-m", "grcnn", *map(str, arguments)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, start_new_session=True) as process:
        try:
            assert any(line.startswith("epoch 2:") for line in process.stderr)
            while not Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text():  # until a worker starts
                time.sleep(0.01)
            os.killpg(process.pid, signal.SIGTERM)
            _, messages = process.communicate(timeout=120)  # ends once the workers have closed the pipe too
        finally:
            process.kill()
    assert (process.returncode, "Traceback" in messages, "Stopped and saved" in messages) == (143, False, True), (
        messages
    )
    assert len(torch.load(tmp_path / "resume-state.pt")["position"]["history"]) >= 2


def test_interrupted_command_does_not_wait_for_background_threads(python):
    script = """
import signal, sys, threading, grcnn
from grcnn.cli.main import main

def export_until_interrupted(*_, **__):
    threading.Thread(target=threading.Event().wait).start()
    print("buffered output")
    signal.raise_signal(signal.SIGINT)

grcnn.export, sys.argv = export_until_interrupted, ["grcnn", "export", "model", "--out", "model.onnx"]
signal.signal(signal.SIGINT, signal.default_int_handler)
main()
"""
    result = python("-c", script)
    assert (result.returncode, result.stdout) == (130, "buffered output\n")
