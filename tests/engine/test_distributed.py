"""Two CPU processes under torchrun, on loopback."""

import json
import socket

import pytest
import torch
from support.factories import QUICK, QUICK_FLAGS, read_saved_weights, write_shapes

import grcnn

DETERMINISTIC_SETTINGS = {"optimizer": "sgd", "precision": "fp32", "shift": 0, "mirror": False, "accumulate_batches": 2}


@pytest.fixture
def torchrun(python):
    def run(*arguments):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        options = ["--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}", "--local-addr=127.0.0.1"]
        result = python("-m", "torch.distributed.run", *options, "-m", "grcnn", "train", *arguments)
        assert result.returncode == 0, result.stderr
        return result.stderr

    return run


@pytest.mark.slow
def test_two_processes_with_sync_batchnorm_match_one(torchrun, shapes, tmp_path):
    flags = [word for key, value in DETERMINISTIC_SETTINGS.items() for word in ("--set", f"{key}={value}")]
    torchrun(
        "--data", shapes, "--out", tmp_path / "two", "--epochs", 1, "--set", "sync_batchnorm=true", *flags, *QUICK_FLAGS
    )
    one = grcnn.train(data=shapes, out=tmp_path / "one", epochs=1, settings=QUICK | DETERMINISTIC_SETTINGS)
    torch.testing.assert_close(
        read_saved_weights(tmp_path / "two"), read_saved_weights(one.folder), atol=2e-4, rtol=1e-3
    )
    assert json.loads((tmp_path / "two/metrics.jsonl").read_text())["loss"] == pytest.approx(
        one.history[0]["loss"], 1e-4
    )


@pytest.mark.slow
def test_every_evaluation_sample_is_counted_once(torchrun, tmp_path):
    write_shapes(tmp_path / "data/train", 30)
    write_shapes(tmp_path / "data/test", 7, seed=1)
    messages = torchrun("--data", tmp_path / "data", "--out", tmp_path / "run", "--epochs", 8, *QUICK_FLAGS)
    accuracy = grcnn.evaluate(tmp_path / "run", tmp_path / "data")["accuracy"]
    assert accuracy > 0.9
    assert messages.count(f"test accuracy: {accuracy:.2%} of 21 ") == 1


def test_failed_rendezvous_raises_grcnn_error(shapes, tmp_path, monkeypatch):
    def fail_to_connect(_):
        raise RuntimeError("Gloo connectFullMesh failed with [gloo/transport/tcp/pair.cc:152] timed out connecting")

    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setattr(torch.distributed, "init_process_group", fail_to_connect)
    with pytest.raises(grcnn.GrcnnError, match="could not be initialized"):
        grcnn.train(data=shapes, out=tmp_path / "run", epochs=1, settings=QUICK)
