"""Running the grid of Table I: one run directory per cell and seed, claimed by any process through a file lock."""

import os
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import filelock
import msgspec
import torch

from grcnn.analysis.study_grid import WEIGHTS, Cell, build_grid
from grcnn.analysis.study_report import History, Study
from grcnn.datasets.sources import list_sources, read_source
from grcnn.datasets.splits import DataSplits
from grcnn.engine.run_directory import RunDirectory
from grcnn.engine.signals import Interrupted
from grcnn.errors import InputError, UsageError
from grcnn.io.directories import RUN_FILE
from grcnn.models import registry
from grcnn.models.configs.backbones import PaperConfig, TinyConfig
from grcnn.models.model_config import Versioned, read_versioned
from grcnn.utils.atomic import write_json
from grcnn.utils.logging import logger
from grcnn.utils.settings import apply_overrides
from grcnn.workflows import training

_STUDY_FILE = "study.json"
# The default recipe would tune these for each network, and the cells would differ in more than their layers.
_FIXED_SETTINGS = {"batch_size": 64, "mirror": True}


class StudyConfig(Versioned, frozen=True, kw_only=True):
    """What all of a study's runs have in common. It excludes the grid, so that the grid can be extended later."""

    model: str
    data_digest: str
    recipe: str
    settings: dict[str, Any]


def run_study(
    *,
    model: str,
    data: Any,
    out: Path,
    steps: Sequence[int],
    weights: Sequence[str],
    seeds: int,
    recipe: str,
    settings: Mapping[str, Any],
    device: str | None,
) -> Study:
    if int(os.environ.get("WORLD_SIZE", "1")) > 1:
        raise UsageError("a study does not use torchrun; start it once for each device, with the same `out`")
    if not (steps and weights and set(weights) <= set(WEIGHTS) and seeds >= 1 and 1 <= min(steps) <= max(steps) <= 100):
        raise UsageError("a study needs `steps` in [1, 100], `weights` of tied, untied or both, and `seeds` >= 1")
    cells = build_grid(sorted(set(steps)), sorted(set(weights)))
    if reserved := settings.keys() & {"seed", "minutes", "watch_test", *cells[0].get_settings(1)}:
        raise UsageError(f"a study sets {min(reserved)} itself; use `steps`, `weights`, `seeds` and `epochs`")
    if recipe == "default" and "epochs" not in settings:
        raise UsageError("pass `epochs`, so that every cell trains equally long")
    layer_count = _count_layers(model, settings)
    study_config = StudyConfig(
        model=model, data_digest=_compute_data_digest(data), recipe=recipe, settings=dict(settings)
    )
    with _lock_study(out):
        _save_or_verify_config(study_config, out)

    runs = [
        (cell, seed, RunDirectory(out / cell.format_directory_name(seed))) for seed in range(seeds) for cell in cells
    ]
    for number, (cell, seed, directory) in enumerate(runs, 1):
        with suppress(filelock.Timeout), filelock.FileLock(out / f".{directory.path.name}.lock", timeout=0):
            if _read_finished_history(directory) is None:
                logger.info(f"Run {number} of {len(runs)}: {cell}, seed {seed}.")
                _train_cell(directory, study_config, data, cell.get_settings(layer_count) | {"seed": seed}, device)

    with _lock_study(out):
        study = Study(
            _read_finished_runs(out), sum(_read_finished_history(directory) is None for *_, directory in runs)
        )
        if study.histories:
            study.save(out)
    remainder = f" Other processes are training {study.unfinished} of its runs." if study.unfinished else ""
    logger.info(f"The study's table.md, errors.json and curves.png are in {out}.{remainder}")
    return study


def _read_finished_runs(out: Path) -> dict[Cell, list[History]]:
    """Read every finished run in `out`, including those outside this process's grid."""
    histories: dict[Cell, list[History]] = {}
    for path in sorted(out.iterdir()):
        if (cell := Cell.from_directory_name(path.name)) and (history := _read_finished_history(RunDirectory(path))):
            histories.setdefault(cell, []).append(history)
    order = build_grid(sorted({cell.steps for cell in histories}), WEIGHTS)
    return {cell: histories[cell] for cell in order if cell in histories}


def _compute_data_digest(data: Any) -> str:
    return " ".join(DataSplits(read_source(source), []).compute_digest() for source in list_sources(data))


def _count_layers(model: str, settings: Mapping[str, Any]) -> int:
    config = registry.get_network_config(model)
    if not isinstance(config, PaperConfig | TinyConfig):
        raise UsageError(f"{model} is not a GRCNN classifier; study grcnn_study, or grcnn_tiny on a CPU")
    widths = settings.get("widths", config.widths)
    layer_count = len(widths) if isinstance(widths, list | tuple) else 1
    apply_overrides(config, {"widths": widths, "steps": (1,) * layer_count})
    return layer_count


def _lock_study(out: Path) -> filelock.AcquireReturnProxy:
    try:
        return filelock.FileLock(out / ".lock").acquire()
    except OSError as error:
        raise UsageError(f"{out}: cannot write there ({error.strerror}); choose another `out`") from error


def _save_or_verify_config(study_config: StudyConfig, out: Path) -> None:
    """Prevent runs with different data or settings from being tabulated together."""
    if not any(out.glob(f"*/{RUN_FILE}")):
        write_json(out / _STUDY_FILE, study_config)
    elif not (out / _STUDY_FILE).exists():
        raise UsageError(f"{out}: contains runs that belong to no study; choose another `out`")
    elif _normalize_config(read_versioned(out / _STUDY_FILE, StudyConfig)) != _normalize_config(study_config):
        raise UsageError(f"{out}: contains a study with other data or settings; repeat those in {_STUDY_FILE}")


def _normalize_config(study_config: StudyConfig) -> str:
    """Make settings comparable: the command passes them as strings, and Python as typed values."""
    return msgspec.json.encode(study_config, order="sorted").decode().replace('"', "").lower()


def _train_cell(
    directory: RunDirectory, study_config: StudyConfig, data: Any, cell_settings: Mapping[str, Any], device: str | None
) -> None:
    torch.compiler.reset()  # each network is compiled anew, and torch stops after eight
    started = time.monotonic()
    try:
        if (directory.path / RUN_FILE).exists():
            training.resume_run(path=directory.path, model=None, data=data, device_name=device, started=started)
            return
        fixed = _FIXED_SETTINGS if study_config.recipe == "default" else {}
        training.start_run(
            model=study_config.model,
            data=data,
            out=directory.path,
            init_from=None,
            recipe_name=study_config.recipe,
            settings={**fixed, **study_config.settings, **cell_settings, "watch_test": True},
            device_name=device,
            started=started,
        )
    except Interrupted as interrupt:
        raise Interrupted("Stopped and saved. The same command resumes the study.", interrupt.signal_number) from None


def _read_finished_history(directory: RunDirectory) -> History | None:
    history = directory.read_metrics()
    if not history or len(history) < directory.read_config().recipe["epochs"]:
        return None
    if not history[-1].keys() & {"test_accuracy", "val_accuracy"}:
        raise InputError(f"{directory.path}: its data has no test or validation split to score; add one")
    return history
