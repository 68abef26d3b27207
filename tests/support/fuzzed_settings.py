"""Gives each field of a checkpoint's config, a run's config and `--set` extreme and ill-typed values, one at a time.

    (ulimit -v 16000000; PYTHONPATH=tests python -m support.fuzzed_settings SECONDS [SEED [graphs]])

With `graphs`, it tries the check of ONNX files instead.
It prints each trial that ends in anything but a result or one of our own errors.
"""

import json
import os
import random
import shutil
import signal
import sys
import tempfile
import time
import traceback
from collections import Counter
from contextlib import chdir, redirect_stderr
from copy import deepcopy
from functools import reduce
from io import StringIO
from operator import getitem
from pathlib import Path
from unittest.mock import patch

import onnx
from google.protobuf.message import DecodeError, Message
from onnx import helper

import grcnn
from grcnn.engine.trainer import Trainer
from grcnn.models import registry
from grcnn.models.model_config import ModelConfig, decode_versioned
from grcnn.models.validation import validate_model_config
from grcnn.runtime.onnx.validation import validate_graph
from grcnn.utils.atomic import encode_json
from grcnn.utils.settings import parse_assignments
from grcnn.workflows.setting_types import SETTING_TYPES
from support.factories import FORMAT1_DIRECTORY, TASKS

ABSENT = object()
NUMBERS = [0, -1, 1, 2, 3, 7, 100, 4096, 8192, 10**6, 2**31, 10**30, 0.5, 0.999999, 1e-300, 1e300, float("nan")]
WORDS = ["", "x", "../x", "é\0", "sgd", "adamw", "glyph", "line", "ink", "page", "scaled", "crop", "lenet5", "aster"]
WORDS += [*TASKS, "refinedet", "grcnn55", "gated_x"]
OTHERS = [ABSENT, None, True, False, [], {}, [[]], [0], [1, 1], [4096, 4096], [8192] * 4, [100] * 8, ["x"], {"x": 1}]
NOT_TRIED = ("compile", "compiled")  # true is right, and takes a minute
TIMEOUT_SECONDS = 60


def iter_key_paths(value, path=()):
    """Of every field, and of the first item of each list."""
    inner = list(value.items())[:60] if isinstance(value, dict) else enumerate(value[:1]) if type(value) is list else ()
    for key, item in inner:
        if key not in NOT_TRIED and path[-1:] != ("spelling",):
            yield (*path, key)
            yield from iter_key_paths(item, (*path, key))


def mutate_value(value, rng):
    """Mostly of the same kind, since those get past the schema."""
    alike = {int: NUMBERS, float: NUMBERS, str: WORDS, bool: [not value]}.get(type(value), OTHERS)
    return rng.choice(alike if rng.random() < 0.7 else NUMBERS + WORDS + OTHERS)


def corrupt_config(file, rng):
    config = json.loads(file.read_text())
    *above, key = rng.choice(list(iter_key_paths(config)))
    holder = reduce(getitem, above, config)
    holder[key] = value = mutate_value(holder[key], rng)
    if value is ABSENT:
        del holder[key]
    file.write_text(json.dumps(config))
    return f"{file.name} {[*above, key]} = {value!r}"


def list_settings(run):
    config = json.loads((run / "run.json").read_text())
    network = deepcopy(config["model"]["network"])
    body = network.pop("backbone_settings", {})
    small = {
        key: (network | body)[key] for key in ("backbone", "steps", "widths", "head_channels") if key in network | body
    }
    known = network | body | config["model"]["preprocessing"] | config["recipe"] | config["recipe"].get("generator", {})
    return config["model"]["architecture"], small, {key: known[key] for key in known if key not in NOT_TRIED}


def run_trial(rng, scratch):
    """What is tried, and the function that tries it."""
    task, way = rng.choice(TASKS), rng.choice(["predict", "shipped", "resume", "resume", "from", "set", "set"])
    directory = shutil.copytree(FORMAT1_DIRECTORY / task, scratch / task)
    run, data, out = directory / "run", directory / "data", directory / "out"
    image_path = next(data.rglob("0.png"))
    config = json.loads((run / "run.json").read_text()) | {"data": [str(data)]}
    config["tuning"]["fused"] = False  # which is quicker to start
    (run / "run.json").write_text(json.dumps(config))

    def predict(model):
        json.dumps(grcnn.predict(model, image_path, top=2)[0].as_dict(), allow_nan=False, default=str)

    if way == "shipped":
        task = rng.choice(["mnist", "amounts"])
        model = shutil.copytree(registry.SHIPPED_DIRECTORY / task, scratch / task)
        return f"{task} {corrupt_config(model / 'config.json', rng)}", lambda: predict(model)
    if way == "resume":
        return f"{task} {corrupt_config(run / 'run.json', rng)}", lambda: grcnn.train(resume=run)
    if way != "set":
        name = f"{task} {way} {corrupt_config(run / 'model/config.json', rng)}"
        return name, lambda: predict(run) if way == "predict" else grcnn.train(data=data, out=out, init_from=run)
    architecture, small, known = list_settings(run)
    key = rng.choice(list(known))
    value = mutate_value(known[key], rng)
    typed = {key: None if value is ABSENT else value}  # as from --config
    given = typed if rng.random() < 0.5 else parse_assignments([f"{key}={typed[key]}"], SETTING_TYPES)
    return f"{task} set {given}", lambda: grcnn.train(architecture, data, out, settings=small | given)


class _StopTraining(BaseException):
    pass


def _run_one_step(trainer, *_):
    """In the place of an epoch. Whatever may be trained must load again."""
    if not trainer.position.updates:
        try:
            validate_model_config(decode_versioned(encode_json(trainer.task.config), ModelConfig, "it"), "it")
        except grcnn.GrcnnError as error:
            raise AssertionError(f"it would not load: {error}") from error
    losses = trainer._iterate_losses(workers=0)
    trainer.task.before_step(trainer.position.progress, trainer._create_probe_runner)
    trainer.train_step.run_step([next(losses)], trainer.position.progress, trainer.position.updates)
    trainer.budget.record_step(trainer.position.progress, trainer.position.updates + 1, 0.1)
    raise _StopTraining


def run_settings_case(seed):
    """One of "worked" and "refused", or else what went wrong."""
    with tempfile.TemporaryDirectory() as scratch, patch.object(Trainer, "_train_epoch", _run_one_step):
        (Path(scratch) / "empty").mkdir()
        name, attempt = run_trial(random.Random(seed), Path(scratch))
        try:
            with chdir(Path(scratch) / "empty"), redirect_stderr(StringIO()):
                attempt()
        except grcnn.GrcnnError:
            return "refused"
        except _StopTraining:
            pass
        except Exception as error:
            ours = [frame for frame in traceback.extract_tb(error.__traceback__) if "src/grcnn" in frame.filename]
            location = f"{ours[-1].filename.rpartition('grcnn/')[2]}:{ours[-1].lineno}" if ours else "the result"
            return f"seed {seed}, {name}: {error!r:.150} at {location}"
    return "worked"


def has_external_reference(message):
    if isinstance(message, onnx.TensorProto) and message.external_data:
        return True
    if isinstance(message, onnx.NodeProto) and message.domain not in ("", "ai.onnx"):
        return True
    inner = [value for field, value in message.ListFields() if field.message_type and field.name != "training_info"]
    return any(
        has_external_reference(each) for value in inner for each in ([value] if isinstance(value, Message) else value)
    )


def run_graph_case(seed):
    """Changes a few bytes of an ONNX file. If our check lets it pass, protobuf must find nothing in it either."""
    rng = random.Random(seed)
    tensor = helper.make_tensor("t", onnx.TensorProto.FLOAT, [1], [1.0])
    if rng.random() < 0.7:
        tensor.external_data.add(key="location", value="private")
    graph = helper.make_graph([], "", [], [], [tensor])
    for _ in range(rng.randrange(3)):
        value = rng.choice([tensor, [tensor], graph, [graph], helper.make_sparse_tensor(tensor, tensor, [1])])
        graph = helper.make_graph([helper.make_node("If", [], [], a=value, b=0.5)], "", [], [])
    content = bytearray(helper.make_model(graph).SerializeToString())
    for _ in range(rng.randrange(4)):
        offset = rng.randrange(len(content))
        content[offset : offset + rng.choice([0, 1, 1, 1, 2])] = rng.randbytes(rng.choice([0, 1, 1, 1, 2]))
    try:
        validate_graph(bytes(content))
        return (
            f"seed {seed}: it reaches out"
            if has_external_reference(onnx.load_from_string(bytes(content)))
            else "worked"
        )
    except ValueError, DecodeError:
        return "refused"


def _raise_timeout(*_):
    raise TimeoutError


if __name__ == "__main__":
    os.environ["HF_HUB_OFFLINE"] = "1"
    signal.signal(signal.SIGALRM, _raise_timeout)
    tally, seed = Counter(), int(sys.argv[2]) if sys.argv[2:] else 0
    while time.process_time() < float(sys.argv[1]):
        signal.alarm(TIMEOUT_SECONDS)
        result = (run_graph_case if sys.argv[3:] else run_settings_case)(seed + tally.total())
        tally[result if result in ("worked", "refused") else print(result, flush=True) or "failed"] += 1
    print(dict(tally))
    sys.exit(bool(tally["failed"]))
