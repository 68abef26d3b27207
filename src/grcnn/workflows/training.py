"""Starting and resuming runs: connects the model registry, a task and the trainer."""

import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import msgspec
import torch
from torch import Tensor, nn

from grcnn.datasets.sources import resolve_source_paths
from grcnn.engine import distributed
from grcnn.engine.budget import limit_listing
from grcnn.engine.plan import RunRequest
from grcnn.engine.recipe import Recipe
from grcnn.engine.run_directory import RunConfig, RunDirectory
from grcnn.engine.sampler import fit_batch_size, preserve_rng_state
from grcnn.engine.task import Task
from grcnn.engine.tensorboard_log import validate_tensorboard
from grcnn.engine.train_step import preserve_network_flags
from grcnn.engine.trainer import EpochCallback, Run, Trainer
from grcnn.errors import InputError, UsageError
from grcnn.models import factory
from grcnn.models.limits import report_out_of_memory
from grcnn.runtime.cost_model import should_compile, should_fuse
from grcnn.runtime.device import describe_machine, select_device
from grcnn.runtime.tuning import Tuning, estimate_flops_per_second, select_tuning
from grcnn.utils.logging import format_duration, logger
from grcnn.utils.settings import apply_overrides
from grcnn.workflows.model_selection import select_model
from grcnn.workflows.tasks import get_task_spec

_MIN_ESTIMATE_SECONDS = 100  # a shorter run is dominated by overhead, which the estimate omits


def start_run(
    *,
    model: str | nn.Module | None,
    data: Any,
    out: Path,
    init_from: str | os.PathLike[str] | None,
    recipe_name: str,
    settings: Mapping[str, Any],
    device_name: str | None,
    started: float,
    on_epoch_end: EpochCallback | None = None,
) -> Run:
    validate_tensorboard(settings)
    directory, device = RunDirectory(out), select_device(device_name)
    with limit_listing(apply_overrides(Recipe(), {"minutes": settings.get("minutes")}).minutes, started):
        selection = select_model(model, data, init_from, settings)
    with _enter_run(directory, device, fresh=True), ExitStack() as stack:
        flops_per_second = (
            estimate_flops_per_second(device, settings.get("precision", "auto")) * distributed.get_world_size()
        )
        plan = get_task_spec(selection.task).planner_type.plan_run(
            RunRequest(
                architecture=selection.architecture,
                model=selection.model,
                is_model_named=bool(model is not None or init_from),
                data=data,
                recipe=recipe_name,
                settings=selection.settings,
                source=selection.source,
                device=device,
                flops_per_second=flops_per_second,
                start_time=started,
            )
        )
        recipe = fit_batch_size(plan.recipe, len(plan.task.samples), plan.network)
        seconds = 60 * recipe.minutes if recipe.minutes else plan.epoch_seconds * (recipe.epochs or 0)
        compiled = should_compile(plan.cost, device, seconds) if recipe.compile is None else recipe.compile
        tuning = select_tuning(
            device,
            recipe.precision,
            compiled=compiled,
            to_fuse=plan.network if recipe.allows_fusion(should_fuse(plan.cost, recipe.batch_size)) else None,
        )
        _log_budget(recipe, seconds, is_explicit=bool(settings.keys() & {"epochs", "minutes"}))

        stack.enter_context(preserve_network_flags(plan.network))
        trainer = _create_trainer(plan.task, plan.network, recipe, tuning, device, directory, started)
        trainer.save()
        config = RunConfig(
            model=plan.task.config,
            recipe=msgspec.structs.asdict(recipe),
            tuning=tuning,
            processes=distributed.get_world_size(),
            data=resolve_source_paths(data),
            data_digest=plan.data_digest,
        )
        distributed.run_on_rank_zero(lambda: directory.write_config(config))
        try:
            return trainer.run(on_epoch_end)
        except Exception:
            if not trainer.position.updates:
                directory.discard_run_files()
            raise


def resume_run(
    *,
    path: Path,
    model: nn.Module | None,
    data: Any,
    device_name: str | None,
    started: float,
    on_epoch_end: EpochCallback | None = None,
) -> Run:
    directory, device = RunDirectory(path), select_device(device_name)
    saved = directory.read_config()
    validate_tensorboard(saved.recipe)
    if data is None and not saved.data:
        raise UsageError(f"{path}: was trained on Python objects; resume it in Python, passing the same data")
    with _enter_run(directory, device, fresh=False), ExitStack() as stack:
        network = factory.build_saved_network(saved.model, path, model)
        task_spec, data = get_task_spec(saved.model.task), saved.data if data is None else data
        task, recipe, digest = task_spec.planner_type.resume_task(data, saved.model, saved.recipe, network)
        if digest != saved.data_digest:
            raise InputError(f"{path}: its data has changed; restore it, or start anew with `init_from={path}`")
        tuning = saved.tuning
        if (tuning.machine, saved.processes) != (describe_machine(device), distributed.get_world_size()):
            logger.warning("The hardware or process count has changed, so results may differ in the last digits.")
            tuning = select_tuning(
                device, recipe.precision, compiled=tuning.compiled, to_fuse=network if tuning.fused else None
            )
        fitted = fit_batch_size(recipe, len(task.samples), network)
        if fitted.batch_size != recipe.batch_size:
            raise UsageError(
                f"{path}: batch size {recipe.batch_size} cannot be sharded evenly; use {saved.processes} processes"
            )
        stack.enter_context(preserve_network_flags(network))
        trainer = _create_trainer(task, network, recipe, tuning, device, directory, started)
        trainer.resume()
        return trainer.run(on_epoch_end)


@contextmanager
def _enter_run(directory: RunDirectory, device: torch.device, *, fresh: bool) -> Iterator[None]:
    thread_count = torch.get_num_threads()
    with distributed.join_process_group(device), directory.acquire_lock(fresh=fresh), preserve_rng_state(device):
        try:
            with report_out_of_memory("lower `batch_size` and set accumulate_batches, or lower size or widths"):
                yield
        finally:
            torch.set_num_threads(thread_count)


def _create_trainer(
    task: Task,
    network: nn.Module,
    recipe: Recipe,
    tuning: Tuning,
    device: torch.device,
    directory: RunDirectory,
    started: float,
) -> Trainer:
    torch.set_num_threads(tuning.threads)
    processes = f", {distributed.get_world_size()} processes" if distributed.get_world_size() > 1 else ""
    precision = "bf16" if tuning.bf16 else "fp32"
    mode = "fused" if tuning.fused else "compiled" if tuning.compiled else "eager"
    logger.info(f"Running on {device}: {precision}, {_format_count(tuning.threads, 'thread')}, {mode}{processes}.")
    sample: Tensor = task.samples.load_batch(torch.zeros(1, dtype=torch.long).numpy())[0]
    sample = sample.float() if sample.dtype == torch.uint8 else sample
    return Trainer(task, task.train_step_type(network, sample.to(device), recipe, tuning), directory, started)


def _log_budget(recipe: Recipe, seconds: float, *, is_explicit: bool) -> None:
    budget = _format_count(recipe.minutes, "minute") if recipe.minutes else _format_count(recipe.epochs or 0, "epoch")
    if recipe.epochs and seconds >= _MIN_ESTIMATE_SECONDS:
        budget += f", roughly {format_duration(seconds)}"
    hint = "" if is_explicit else " (change it with `epochs` or `minutes`)"
    logger.info(f"Budget: {budget}{hint}; batch {recipe.batch_size}.")


def _format_count(count: float, noun: str) -> str:
    return f"{count:,g} {noun}{'s' * (count != 1)}"
