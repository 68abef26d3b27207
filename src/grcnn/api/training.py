"""Training, studies, data generation and checkpoint conversion."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from grcnn.api import DeviceLike, PathLike, normalize_device
from grcnn.errors import UsageError

if TYPE_CHECKING:
    from torch import nn

    from grcnn.analysis.study_report import Study
    from grcnn.engine.trainer import EpochCallback, Run


def train(
    model: str | nn.Module | None = None,
    data: Any = None,
    out: PathLike | None = None,
    *,
    epochs: int | None = None,
    minutes: float | None = None,
    batch_size: int | None = None,
    seed: int | None = None,
    init_from: PathLike | None = None,
    recipe: str | None = None,
    backbone: str | nn.Module | None = None,
    config: PathLike | None = None,
    settings: Mapping[str, Any] | None = None,
    device: DeviceLike = None,
    resume: PathLike | None = None,
    on_epoch_end: EpochCallback | None = None,
) -> Run:
    """Train `model`, an architecture's name or a custom `nn.Module`, on `data`, into the run directory `out`.

    `data` is a path, a public dataset's name, a Dataset of (image, label), a dict of those by split, or a
    list of them to mix. Keyword arguments override `settings`, which overrides the TOML file `config`.
    `resume` continues a run; pass `model` and `data` with it only if they were Python objects, or have moved.
    `on_epoch_end` receives each epoch's metrics, and may return True to end the run.
    """
    started, device = time.monotonic(), normalize_device(device)
    from grcnn.utils.settings import merge_settings

    named_settings = {
        "epochs": epochs,
        "minutes": minutes,
        "batch_size": batch_size,
        "seed": seed,
        "backbone": backbone,
    }
    merged_settings = merge_settings(config, settings, named_settings)
    changes_run = merged_settings or out or init_from or recipe or isinstance(model, str)
    if resume is not None and (changes_run or isinstance(resume, bool)):
        raise UsageError(
            "`resume` takes a run directory and keeps its settings; pass only `data` and `device` with it. "
            "To change the run, or to train for longer, start a new run with `init_from`"
        )
    if resume is None and (data is None or out is None):
        raise UsageError("training needs `data` and `out`, or `resume`")

    from grcnn.workflows import training

    if resume is not None:
        custom_module = None if isinstance(model, str) else model
        return training.resume_run(
            path=Path(resume),
            model=custom_module,
            data=data,
            device_name=device,
            started=started,
            on_epoch_end=on_epoch_end,
        )
    return training.start_run(
        model=model,
        data=data,
        out=Path(out or ""),
        init_from=init_from,
        recipe_name=recipe or "default",
        settings=merged_settings,
        device_name=device,
        started=started,
        on_epoch_end=on_epoch_end,
    )


def study(
    data: Any,
    out: PathLike,
    *,
    model: str = "grcnn_study",
    steps: Sequence[int] = (2, 3, 4, 5),
    weights: str | Sequence[str] = ("tied", "untied"),
    seeds: int = 5,
    recipe: str = "paper",
    epochs: int | None = None,
    batch_size: int | None = None,
    config: PathLike | None = None,
    settings: Mapping[str, Any] | None = None,
    device: DeviceLike = None,
) -> Study:
    """Train the grid of the paper's Table I into `out`, and write its table and curves. The defaults are the paper's.

    A second call resumes the study. Processes that are given the same `out` divide the runs between them.
    """
    from grcnn.utils.settings import merge_settings
    from grcnn.workflows.study import run_study

    return run_study(
        model=model,
        data=data,
        out=Path(out),
        steps=steps,
        weights=[weights] if isinstance(weights, str) else weights,
        seeds=seeds,
        recipe=recipe,
        settings=merge_settings(config, settings, {"epochs": epochs, "batch_size": batch_size}),
        device=normalize_device(device),
    )


def generate(out: PathLike, count: int = 1000, *, seed: int = 0, settings: Mapping[str, Any] | None = None) -> Path:
    """Write `count` synthetic samples and their `gt.txt` into `out`. The setting `draw` selects the kind."""
    from grcnn.read.generator import GeneratorSettings
    from grcnn.read.generator.dataset_writer import write_generated_dataset
    from grcnn.utils.settings import apply_overrides, flatten_settings

    write_generated_dataset(
        apply_overrides(GeneratorSettings(), flatten_settings(settings or {})), Path(out), count, seed
    )
    return Path(out)


def import_checkpoint(file: PathLike, out: PathLike, *, labels: PathLike | None = None) -> Path:
    """Convert a checkpoint of the GRCNN authors' code into a checkpoint directory at `out`."""
    from grcnn.classify.checkpoint_conversion import build_imported_config, convert_state_dict
    from grcnn.classify.foreign_checkpoint import read_state_dict
    from grcnn.io.directories import RUN_FILE
    from grcnn.models import registry
    from grcnn.models.checkpoint import save_checkpoint
    from grcnn.models.model_config import CONFIG_FILE, WEIGHTS_FILE
    from grcnn.utils.logging import logger

    directory = Path(out)
    if any((directory / name).exists() for name in (CONFIG_FILE, WEIGHTS_FILE, RUN_FILE)):
        raise UsageError(f"{directory}: already contains a model; choose another `out`")
    network, weights = convert_state_dict(read_state_dict(Path(file)), Path(file))
    architecture = registry.find_closest_architecture(network)
    save_checkpoint(directory, build_imported_config(architecture, network, Path(labels) if labels else None), weights)
    logger.info(
        f"Imported {architecture}{', tied' if network.tied else ''}, {network.num_classes} classes, into {directory}"
    )
    return directory
