import os
import subprocess
import sys
import tempfile

import pytest
import torch
from support.factories import QUICK, write_shapes

import grcnn

# The hub's client reads these once, when it is imported.
_hub_cache = tempfile.TemporaryDirectory()
os.environ.update(HF_HUB_OFFLINE="1", HF_HUB_CACHE=_hub_cache.name, ORT_DISABLE_TELEMETRY="1")
if workers := os.environ.get("PYTEST_XDIST_WORKER_COUNT"):  # else each would take every core
    os.environ["OMP_NUM_THREADS"] = str(max(1, os.cpu_count() // int(workers)))
    torch.set_num_threads(int(os.environ["OMP_NUM_THREADS"]))


@pytest.fixture(scope="session")
def shapes(tmp_path_factory):
    """An unsplit dataset with one directory per class."""
    return write_shapes(tmp_path_factory.mktemp("shapes"), 40)


@pytest.fixture(scope="session")
def trained(shapes, tmp_path_factory):
    return grcnn.train(data=shapes, out=tmp_path_factory.mktemp("trained"), epochs=8, settings=QUICK)


@pytest.fixture
def command(capsys):
    """Runs the command in this process, and returns a `CompletedProcess`."""
    from grcnn.cli.app import app

    def run_command(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as exit_:
            app([str(argument) for argument in arguments], prog_name="grcnn")
        return subprocess.CompletedProcess(arguments, exit_.value.code, *capsys.readouterr())

    return run_command


@pytest.fixture
def python():
    """Runs a fresh interpreter."""

    def run_command(*arguments, **environment):
        return subprocess.run(
            [sys.executable, *map(str, arguments)],
            capture_output=True,
            text=True,
            timeout=400,
            env=os.environ | environment,
        )

    return run_command
