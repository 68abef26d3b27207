"""Times the command and the Python API from files to results, and training on real data."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from grcnn.bench.networks import Files, Row
from grcnn.bench.workloads import Workload
from grcnn.deploy.calibration import sample_images
from grcnn.errors import GrcnnError
from grcnn.io.images import ImageSource
from grcnn.io.strokes.types import Strokes
from grcnn.models import factory
from grcnn.models.model_config import ModelConfig, TaskName
from grcnn.workflows.loading import load_predictor

_DISTINCT_INPUTS = 500
_JOB_SECONDS = 0.7  # of the shorter of the two jobs
_START_COUNT = 3
_LARGE_PIXELS, _LARGE_LINE_PIXELS, _LARGE_COUNT = 12_000_000, 1_000_000, 8


def time_prediction(workload: Workload, files: Files, data: Any, device: str, scratch: Path) -> Iterator[Row]:
    config = factory.read_model_config(workload.directory)
    images = sample_images(config, data, _DISTINCT_INPUTS) if data else _generate_images(config, workload.size)
    sets = {"": _write_inputs(images, scratch / "small")}
    if not config.takes_strokes:
        pixels = _LARGE_LINE_PIXELS if config.task == TaskName.READ else _LARGE_PIXELS
        sets[f" of {pixels / 1e6:g} megapixels"] = _write_inputs(images[:_LARGE_COUNT], scratch / "large", pixels)
    model_paths = {"checkpoint": workload.directory} | files
    commands = {name: ["predict", path, "--json", "--device", device] for name, path in model_paths.items()}

    single_input_commands = {"import torch alone": None} | {
        f"command, {name}": [*item, sets[""][0]] for name, item in commands.items()
    }
    starts = [
        {path: _time_command(arguments, scratch) for path, arguments in single_input_commands.items()}
        for _ in range(_START_COUNT)
    ]
    for path in single_input_commands:
        yield {"work": "One input, whole process", "path": path} | sorted(
            (run[path] for run in starts), key=_get_milliseconds
        )[1]

    predictors = {name: load_predictor(path, device, None, None) for name, path in model_paths.items()}
    for kind, inputs in sets.items():
        for predictor in predictors.values():
            seconds = [_time_python(predictor, inputs) for _ in range(2)][-1]
        count = max(2, round(_JOB_SECONDS * len(inputs) / seconds))
        for total in (count, 10 * count) if not kind else (count,):
            listed, scenario = list(islice(cycle(inputs), total)), f"{total:,} inputs{kind}"
            directory = _link_files(listed, scratch / scenario)
            for name, predictor in predictors.items():
                rows = {"Python": {"milliseconds": 1000 * _time_python(predictor, listed), "peak_mb": None}}
                rows["command"] = _time_command([*commands[name], directory], scratch)
                for interface, row in rows.items():
                    yield {
                        "work": scenario,
                        "path": f"{interface}, {name}",
                        "per_second": 1000 * total / _get_milliseconds(row),
                    } | row


def time_training(workload: Workload, data: Sequence[str], device: str, scratch: Path) -> Iterator[Row]:
    """The second epoch's rate includes decoding and augmentation, but not start-up."""
    sources = [part for source in data for part in ("--data", source)]
    start = ["--from", workload.directory] if workload.is_trained else ["--model", workload.directory.name]
    arguments = ["train", *start, *sources, "--device", device]
    row = _time_command([*arguments, "--epochs", 2, "--out", scratch / "run"], scratch)
    throughput = json.loads((scratch / "run" / "metrics.jsonl").read_text().splitlines()[-1])["samples_per_second"]
    yield {"work": "Training, two epochs", "path": "command", "per_second": throughput} | row


def _get_milliseconds(row: Row) -> float:
    return row["milliseconds"]


def _time_python(predictor: Any, inputs: Sequence[Path]) -> float:
    start_time = time.perf_counter()
    for _ in predictor.stream(inputs):
        pass
    return time.perf_counter() - start_time


def _time_command(arguments: Sequence[object] | None, scratch: Path) -> Row:
    record = scratch / "peak.json"
    record.write_text("null")
    words = ["-c", "import torch"] if arguments is None else ["-m", "grcnn.cli.measured", record, *arguments]
    start_time = time.perf_counter()
    run = subprocess.run(
        [sys.executable, *map(str, words)], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    )
    seconds = time.perf_counter() - start_time
    if run.returncode:
        raise GrcnnError(f"the timed command failed: {run.stderr.strip().splitlines()[-1:]}")
    return {"milliseconds": 1000 * seconds, "peak_mb": json.loads(record.read_text())}


def _generate_images(config: ModelConfig, size: tuple[int, int]) -> list[Any]:
    if config.task == TaskName.READ:
        from grcnn.models.registry import get_network_config
        from grcnn.read.generator import GeneratorSettings
        from grcnn.read.generator.factory import create_generator

        network_config: Any = get_network_config(config.architecture or "")
        generator = create_generator(GeneratorSettings(draw=network_config.generator_mode))
        return [generator.picture(number)[0] for number in range(_DISTINCT_INPUTS // 5)]
    blobs = np.random.default_rng(0).integers(0, 256, (_LARGE_COUNT * 4, 12, 12, 3), np.uint8)
    return [Image.fromarray(item).resize(size[::-1], Image.Resampling.BICUBIC) for item in blobs]


def _write_inputs(
    images: Sequence[ImageSource | Image.Image], directory: Path, pixels: int | None = None
) -> list[Path]:
    """Write JPEG files, enlarged to `pixels` if given; strokes as JSON."""
    directory.mkdir()
    for number, image in enumerate(images):
        if isinstance(image, Strokes):
            (directory / f"{number:04}.json").write_text(
                json.dumps([stroke.tolist() for stroke in image.iter_strokes()])
            )
            continue
        image = image if isinstance(image, Image.Image) else image.decode()
        scale = (pixels / (image.width * image.height)) ** 0.5 if pixels else 1
        image = image.convert("RGB").resize((round(image.width * scale), round(image.height * scale)))
        image.save(directory / f"{number:04}.jpg", quality=92)
    return sorted(directory.iterdir())


def _link_files(files: Sequence[Path], directory: Path) -> Path:
    directory.mkdir()
    for number, file in enumerate(files):
        os.link(file, directory / f"{number:07}{file.suffix}")
    return directory
