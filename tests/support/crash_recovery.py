"""Stops training at random moments until it has ended, and compares it with an unbroken run.

    PYTHONPATH=tests python -m support.crash_recovery --stops 50 --by signal disk torchrun [--disk FOLDER]

`--disk` is a small file system of its own, which gets filled. Without it, a limit on the size of files stands in.
Each attempt is forked from this process, which imports everything and never computes.
"""

import argparse
import json
import logging
import multiprocessing
import os
import random
import resource
import runpy
import shutil
import signal
import socket
import sys
import tempfile
import threading
from collections import Counter
from contextlib import suppress
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

import torch
from numba.core.registry import cpu_target
from torch.distributed.elastic.multiprocessing.errors import ChildFailedError
from torch.distributed.launcher.api import LaunchConfig, elastic_launch

import grcnn
from grcnn.engine import trainer
from support import detection_data, factories, text_data

SETTINGS = {
    "classify": factories.QUICK | {"ema": 0.9, "dropout": 0.1, "mixup": 0.2, "batch_size": 8},
    "read": {"widths": (4, 4, 4, 8), "steps": (1, 1, 1, 1), "batch_size": 4, "validation": 0.2},
    "detect": detection_data.SMALL | {"head_channels": 8, "head_depth": 1, "batch_size": 4, "validation": 0.2},
}
MODELS = {"classify": "grcnn_tiny", "read": "crnn_tiny", "detect": "retinanet"}
SIGNALS = [signal.SIGKILL] * 4 + [signal.SIGTERM, signal.SIGINT]
TIMEOUT_SECONDS = 300
SLOW_IMPORTS = ["torch._dynamo", "matplotlib.backends.backend_agg", "matplotlib.figure", "grcnn.cli.app"]
PROCESSES = multiprocessing.RawArray("i", 2)  # their ids, by rank


def write_data(task, directory):
    if task == "classify":
        return factories.write_shapes(directory, 10)
    if task == "read":
        return text_data.write_lines(directory, text_data.make_random_texts("012", 15))
    return detection_data.write_coco(directory, detection_data.make_annotated_images(15))


class Stop(NamedTuple):
    """It comes `delay` seconds after that many operations on the run's files, or after the first on its plots."""

    operations: int
    delay: float
    during_plots: bool
    action: partial

    def arm(self, run):
        event_counts = []

        def fire():
            timer = threading.Timer(self.delay, self.action)
            timer.daemon = True
            timer.start() if self.delay else self.action()

        def watch(event, arguments):
            is_ours = event in ("open", "os.rename", "os.mkdir") and str(arguments[0]).startswith(str(run))
            if is_ours and len(event_counts) < self.operations:
                event_counts.extend(
                    [event] * (self.operations if self.during_plots and "plots" in str(arguments[0]) else 1)
                )
                if len(event_counts) >= self.operations:
                    fire()

        sys.addaudithook(watch) if self.operations else fire()


def send_signal(number, rank):
    """Unless its command has ended: torchrun would wait for ever for a fork that is killed then."""
    if process := PROCESSES[rank]:
        os.kill(process, number)


def fill_disk(disk, spare):
    if disk is None:
        resource.setrlimit(resource.RLIMIT_FSIZE, (spare, spare))
    else:
        with suppress(OSError):
            (disk / "ballast").write_bytes(bytes(max(0, shutil.disk_usage(disk).free - spare)))


def sample_stop(rng, by, disk, number):
    operations = 0 if by != "torchrun" and rng.random() < 0.15 else rng.randint(1, 45)
    signals = SIGNALS if operations else SIGNALS[:-1]  # until the command begins, Ctrl-C is Python's to report
    actions = {
        "signal": partial(send_signal, rng.choice(signals), 0),
        "disk": partial(fill_disk, disk, rng.choice([0, 100, 5000, 30_000])),
        "torchrun": partial(send_signal, signal.SIGKILL, number % 2),
    }
    delay = rng.uniform(0, 0.1) if rng.random() < 0.5 or not operations else 0
    return Stop(operations, delay, rng.random() < 0.7, actions[by])


def command(arguments, run, stop):
    rank = int(os.environ.get("RANK", "0"))
    PROCESSES[rank] = os.getpid()
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # a fork has torchrun's handler
    if stop and rank == 0:
        stop.arm(run)
    sys.argv = ["grcnn", *map(str, arguments)]
    try:
        runpy.run_module("grcnn", run_name="__main__")
    except SystemExit as exit_:
        if exit_.code:
            raise
    except Exception:
        sys.excepthook(*sys.exc_info())  # torchrun would keep it to itself
        sys.exit(1)
    finally:
        PROCESSES[rank] = 0


def run_under_torchrun(*arguments):
    logging.disable()  # torchrun's own report has a traceback
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    meeting = {"rdzv_backend": "static", "rdzv_endpoint": address, "rdzv_configs": {"rank": 0}, "run_id": "killing"}
    config = LaunchConfig(1, 1, 2, local_addr="127.0.0.1", start_method="fork", max_restarts=0, **meeting)
    try:
        elastic_launch(config, command)(*arguments)
    except ChildFailedError:
        sys.exit(1)


def run_forked(function, *arguments):
    """Its exit status, and all that it printed."""

    def child():
        os.setsid()
        os.dup2(writing, 2)
        signal.alarm(TIMEOUT_SECONDS)
        function(*arguments)

    reading, writing = os.pipe()
    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    os.close(writing)
    with os.fdopen(reading) as messages:
        printed_ = messages.read()
    process.join()
    assert process.exitcode != -signal.SIGALRM, f"it hung:\n{printed_}"
    return process.exitcode, printed_


def list_run_files(run):
    return {str(path.relative_to(run)) for path in run.rglob("*")}


def read_metric_lines(run):
    """Without what the clock decides."""
    rows = (run / "metrics.jsonl").read_text().splitlines() if (run / "metrics.jsonl").exists() else []
    return [{key: value for key, value in json.loads(row).items() if "second" not in key} for row in rows]


def read_position(run):
    saved = (run / "run.json").exists()
    return torch.load(run / "resume-state.pt")["position"] if saved else {"updates": 0, "progress": 0}


def run_campaign(task, by, options, scratch):
    """Counts what happened, over as many runs as `options.stops` take."""
    rng, tally, data = random.Random(f"{options.seed} {task} {by}"), Counter(), write_data(task, scratch / "data")
    start = ["train", "--model", MODELS[task], "--data", data, "--epochs", options.epochs]
    for key, value in (SETTINGS[task] | dict(pair.split("=") for pair in options.set)).items():
        start += ["--set", f"{key}={value}"]
    disk = options.disk if by == "disk" else None
    launch, whole, run = (
        run_under_torchrun if by == "torchrun" else command,
        scratch / "whole",
        (disk or scratch) / "run",
    )
    status, messages = run_forked(launch, [*start, "--out", whole], whole, None)
    assert status == 0, messages

    while tally["stops"] < options.stops:
        status, updates, lines, files = None, 0, [], set()
        while status != 0:
            stop = sample_stop(rng, by, disk, tally["stops"]) if tally["stops"] < options.stops else None
            arguments = ["train", "--resume", run] if (run / "run.json").exists() else [*start, "--out", run]
            status, messages = run_forked(launch, arguments, run, stop)
            if disk:
                (disk / "ballast").unlink(missing_ok=True)
            context = f"{task}, {stop}, exit status {status}:\n{messages}"
            assert "Traceback" not in messages, context
            assert status == 0 or stop, context
            assert status != 1 or by == "torchrun" or "cannot write" in messages, context

            position, litter = read_position(run), {name for name in list_run_files(run) if ".partial" in name}
            assert position["updates"] >= updates, context
            assert len(lines) <= len(read_metric_lines(run)), context
            assert read_metric_lines(run) == read_metric_lines(whole)[: len(read_metric_lines(run))], context
            assert files <= list_run_files(run) or not updates, context
            if (run / "model").exists():
                assert (loading := run_forked(grcnn.load, run))[0] == 0, context + loading[1]
            if status != 0:
                stage = "start-up" if "Running on" not in messages else "saving" if litter else "steps"
                tally.update(["stops", "closing" if position["progress"] == 1 else stage, f"exit {status}"])
                tally["after advancing"] += position["updates"] > updates
            updates, lines, files = position["updates"], read_metric_lines(run), list_run_files(run) - litter
        weights = "model/model.safetensors"
        assert (run / weights).read_bytes() == (whole / weights).read_bytes(), context
        assert (lines, list_run_files(run)) == (read_metric_lines(whole), list_run_files(whole)), context
        tally["runs"] += 1
        shutil.rmtree(run)
    assert tally["after advancing"], "no run advanced between two stops"
    return tally


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--tasks", nargs="+", default=list(MODELS), choices=list(MODELS))
    parser.add_argument("--by", nargs="+", default=["signal"], choices=["signal", "disk", "torchrun"])
    parser.add_argument("--stops", type=int, default=50)
    parser.add_argument("--epochs", type=int, default=8)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--disk", type=Path)
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    options = parser.parse_args()
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    trainer._MAX_SAVE_FRACTION = 1e9  # it saves after every epoch, however short
    for module in SLOW_IMPORTS:
        import_module(module)
    cpu_target.target_context.refresh()  # Numba's own imports
    for task in options.tasks:
        import_module(f"grcnn.{task}.planning")
        for by in options.by:
            with tempfile.TemporaryDirectory() as scratch:
                print(task, by, dict(sorted(run_campaign(task, by, options, Path(scratch)).items())), flush=True)


if __name__ == "__main__":
    main()
