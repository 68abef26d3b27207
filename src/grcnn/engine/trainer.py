"""The training loop, for every task."""

import math
import shlex
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, closing, contextmanager, nullcontext, suppress
from dataclasses import asdict, dataclass, field
from functools import partial
from itertools import islice
from pathlib import Path

from torch import nn

from grcnn.engine import distributed
from grcnn.engine.budget import Budget
from grcnn.engine.evaluation import EvaluationLimit, limit_evaluation
from grcnn.engine.progress import ShowProgress, open_progress_display
from grcnn.engine.run_directory import RunDirectory
from grcnn.engine.sampler import EpochBatches, count_steps_per_epoch
from grcnn.engine.signals import Interrupted, SignalGuard
from grcnn.engine.task import Metrics, Task
from grcnn.engine.tensorboard_log import LogScalars, open_tensorboard_log
from grcnn.engine.train_step import LossFunction, TrainStep
from grcnn.errors import GrcnnError
from grcnn.models.checkpoint import Weights, are_all_finite, copy_weights, load_weights, save_checkpoint
from grcnn.runtime.device import fetch_scalar_async
from grcnn.runtime.torch_runner import TorchRunner
from grcnn.utils.cpu import get_cpu_count
from grcnn.utils.deadlines import DeadlineExceeded, jit_deadline
from grcnn.utils.logging import format_duration, logger
from grcnn.utils.plotting import plot_training_curves

_SAVE_INTERVAL_SECONDS = 300  # within an epoch
_MAX_SAVE_FRACTION = 0.05  # of the elapsed time, if epochs are very short
_SLOW_STEP_SECONDS = 1.0  # a signal discards a longer step instead of waiting for it

type EpochCallback = Callable[[Metrics], object]  # receives an epoch's metrics; returns True to end the run


@dataclass(frozen=True)
class Run:
    """A finished run. It is accepted wherever a model's path is."""

    folder: Path
    network: nn.Module = field(repr=False)  # the selected model, in eval mode
    metrics: Metrics  # of that model
    history: list[Metrics] = field(repr=False)  # the lines of metrics.jsonl

    def __fspath__(self) -> str:
        return str(self.folder)


@dataclass
class _Position:
    updates: int = 0
    progress: float = 0.0
    seconds: float = 0.0
    epoch_loss: float = 0.0  # summed over the steps since the last validation
    epoch_seconds: float = 0.0  # likewise
    best_score: float = -math.inf
    history: list[Metrics] = field(default_factory=list)


class Trainer:
    def __init__(self, task: Task, train_step: TrainStep, directory: RunDirectory, start_time: float) -> None:
        self.task, self.train_step, self.directory, self.recipe = task, train_step, directory, train_step.recipe
        self.epoch_steps = count_steps_per_epoch(len(task.samples), self.recipe)
        self.budget = Budget(self.recipe, self.epoch_steps, task.final_sample_count, start_time)
        self.position = _Position()
        self.best_weights: Weights | None = None  # stays None without a validation split
        self._last_save_time, self._save_seconds = time.monotonic(), 0.0
        self._pending_losses: list[Callable[[], float]] = []  # of steps that a GPU may still be executing
        self._evaluation_limit = EvaluationLimit(None)
        self._on_epoch_end: EpochCallback | None = None
        self._log_scalars: LogScalars = lambda scalars, step: None
        self.signals = SignalGuard(
            f"Stopped and saved. Continue with: grcnn train --resume {shlex.quote(str(directory.path))}"
        )

    def resume(self) -> None:
        with self.directory.open_state() as state:
            self.train_step.load_state_dict(state["learner"], self.directory.path)
            self.position, self.best_weights = _Position(**state["position"]), state["best"]
            self.task.state.update(state["task"])
        self.budget.start_time -= self.position.seconds
        logger.info(f"Resuming {self.directory.path} at {self.position.progress:.0%} of its budget.")

    def run(self, on_epoch_end: EpochCallback | None = None) -> Run:
        self._on_epoch_end = on_epoch_end
        with self.signals.install_handlers():
            try:
                self._train_until_done()
            finally:
                self.train_step.release_memory()
            with self.signals.allow_interruption():  # the final state is saved
                return self._finalize_run()

    def _train_until_done(self) -> None:
        position = self.position
        if self.train_step.tuning.compiled and position.progress < 1:
            with self._save_if_interrupted(), self.signals.allow_interruption():
                self.train_step.compile_network(next(self._iterate_losses(workers=0)))
        tensorboard = open_tensorboard_log(self.recipe, self.directory.tensorboard, position.updates)
        with open_progress_display() as show_progress, tensorboard as self._log_scalars:
            while position.progress < 1 or position.epoch_seconds:
                # The loader is closed after saving, as its workers may take seconds to exit.
                with closing(self._iterate_losses(self._select_worker_count())) as losses, self._save_if_interrupted():
                    self._train_epoch(losses, show_progress)
                    self._finish_epoch()
            self.save()

    def _iterate_losses(self, workers: int) -> Generator[LossFunction]:
        """Yield the loss functions of the remaining batches of the current epoch."""
        epoch, step = divmod(self.position.updates, self.epoch_steps)
        batches = EpochBatches(self.task.samples, self.recipe, epoch)
        start = step * self.recipe.accumulate_batches
        for indices, batch in batches.iterate_from(start, workers, self.train_step.device):
            yield partial(self.task.compute_loss, batch=batch, epoch=epoch, indices=indices)

    def _train_epoch(self, losses: Iterator[LossFunction], show_progress: ShowProgress) -> None:
        """Take the steps that remain before the next validation: none, if a signal interrupted that validation."""
        position = self.position
        while position.progress < 1 and not (position.epoch_seconds and position.updates % self.epoch_steps == 0):
            step_seconds = self._take_step(losses)
            position.epoch_seconds += max(step_seconds, 1e-9)
            progress = self.budget.record_step(position.progress, position.updates, step_seconds)
            unsaved_seconds, has_diverged = (
                time.monotonic() - self._last_save_time,
                not math.isfinite(position.epoch_loss),
            )
            position.progress, diverged, signal_number, unsaved_seconds = distributed.reduce_max(
                [progress, has_diverged, self.signals.signal_number, unsaved_seconds]
            )
            if diverged:
                raise self._create_divergence_error()
            epoch, step = self._get_epoch_and_step()
            caption = f"epoch {epoch}, loss {position.epoch_loss / step:.3f}"
            show_progress(position.progress, self.budget.estimate_remaining_seconds(position.updates), caption)
            if signal_number:
                raise Interrupted(self.signals.message, int(signal_number))
            if unsaved_seconds > _SAVE_INTERVAL_SECONDS:
                self.save()

    def _take_step(self, losses: Iterator[LossFunction]) -> float:
        """Return the duration in seconds. If `Interrupted` is raised, the state is that before the step."""
        position, task_state = self.position, dict(self.task.state)
        # Several processes must stop at the same step, so they defer signals until they agree after it.
        is_alone = distributed.get_world_size() == 1
        is_slow = self.budget.timed_steps == 0 or self.budget.step_seconds > _SLOW_STEP_SECONDS
        try:
            with self.signals.allow_interruption() if is_alone else nullcontext(), self._limit_jit():
                self.task.before_step(position.progress, self._create_probe_runner)
            start_time = time.monotonic()
            self.train_step.gradient_context = self._discard_if_interrupted if is_alone and is_slow else nullcontext
            batches = islice(losses, self.recipe.accumulate_batches)
            loss = self.train_step.run_step(batches, position.progress, position.updates)
        except Interrupted:
            self.task.state.clear()
            self.task.state.update(task_state)
            raise
        self._pending_losses.append(fetch_scalar_async(loss))
        position.updates += 1
        self._collect_losses(keep=int(loss.is_cuda))  # a GPU gets its next step before it has finished this one
        return time.monotonic() - start_time

    @contextmanager
    def _discard_if_interrupted(self) -> Iterator[None]:
        """Make the forward and backward passes interruptible, and undo their BatchNorm updates if they are."""
        network = self.train_step.network
        buffers = {buffer: buffer.clone() for buffer in network.buffers()}
        with ExitStack() as hooks:
            # Python handles signals only between bytecodes, which a backward pass otherwise never executes.
            for parameter in network.parameters():
                if parameter.requires_grad and parameter.is_cpu:
                    hooks.enter_context(parameter.register_hook(lambda _gradient: None))
            try:
                with self.signals.allow_interruption():
                    yield
            except Interrupted:
                for buffer, value in buffers.items():
                    buffer.copy_(value)
                raise

    @contextmanager
    def _limit_jit(self) -> Iterator[None]:
        """Skip the rest of the block if it needs to compile a kernel after the budget, as it may after installation."""
        is_alone = distributed.get_world_size() == 1  # otherwise the others would wait for this process
        with suppress(DeadlineExceeded), jit_deadline.apply(self.budget.get_jit_deadline() if is_alone else math.inf):
            yield

    @contextmanager
    def _save_if_interrupted(self) -> Iterator[None]:
        try:
            yield
        except Interrupted:
            self._collect_losses()
            if distributed.get_rank() == 0:  # without collectives: the other processes may be anywhere
                self._write_files(self._get_train_state())
            raise

    def _get_epoch_and_step(self) -> tuple[int, int]:
        """The position of the last step, both counted from 1."""
        epoch, step = divmod(self.position.updates - 1, self.epoch_steps)
        return epoch + 1, step + 1

    def _collect_losses(self, keep: int = 0) -> None:
        while len(self._pending_losses) > keep:
            loss = self._pending_losses.pop(0)()
            self.position.epoch_loss += loss
            self._log_scalars({"step/loss": loss}, self.position.updates - len(self._pending_losses))

    def _select_worker_count(self) -> int:
        if self.recipe.workers is not None:
            return self.recipe.workers
        # On a CPU, workers would only take cores from the network; batches are decoded on threads instead.
        if self.task.samples.in_memory or self.train_step.device.type == "cpu":
            return 0
        return min(self.train_step.tuning.threads, get_cpu_count() - 1, 16)

    def _create_runner(self, network: nn.Module | None = None, deadline: float | None = None) -> TorchRunner:
        network = self.train_step.eval_network if network is None else network
        distributed.broadcast_buffers(network)
        return TorchRunner(network, bf16=self.train_step.tuning.bf16, deadline=deadline)

    def _create_probe_runner(self) -> TorchRunner:
        return self._create_runner(deadline=self.budget.get_deadline())

    def _finish_epoch(self) -> None:
        """Validate, record the epoch's metrics, and save if that is cheap enough."""
        position, (epoch, steps) = self.position, self._get_epoch_and_step()
        self._collect_losses()
        losses = distributed.gather_objects(position.epoch_loss / steps)
        if not math.isfinite(loss := sum(losses) / len(losses)):
            raise self._create_divergence_error()
        speed = steps * self.recipe.batch_size * self.recipe.accumulate_batches / position.epoch_seconds
        scores = self._validate_network()
        elapsed = self.budget.elapsed_seconds
        row = {"epoch": epoch, "loss": loss, "samples_per_second": round(speed, 1), "seconds": round(elapsed, 1)}
        position.history.append(row | scores)
        position.epoch_loss = position.epoch_seconds = 0.0
        self._log_scalars({f"epoch/{name}": value for name, value in position.history[-1].items()}, position.updates)
        summary = "".join(f", {name} {value:.4f}" for name, value in scores.items())
        speed_text = f"{speed:,.{2 if speed < 10 else 0}f}"
        logger.info(f"epoch {epoch}: loss {loss:.4f}{summary}, {speed_text} samples/s, {format_duration(elapsed)}")

        has_stalled = self._should_stop_early()
        should_stop, unsaved_seconds = distributed.reduce_max(
            [has_stalled or self.budget.is_exhausted(position.updates), time.monotonic() - self._last_save_time]
        )
        if should_stop:
            position.progress = 1.0
        elif position.progress < 1 and self._save_seconds < _MAX_SAVE_FRACTION * unsaved_seconds:
            self.save()

    def _should_stop_early(self) -> bool:
        history, limit = self.position.history, self.recipe.early_stopping
        if self._on_epoch_end and self._on_epoch_end(dict(history[-1])) is True:
            logger.info("Stopping early: `on_epoch_end` returned True.")
            return True
        if limit is None:
            return False
        if (name := next((name for name in history[-1] if name.startswith("val_")), None)) is None:
            if len(history) == 1:
                logger.warning("`early_stopping` has no effect without a validation split; set `validation`.")
            return False
        scores = [row[name] for row in history]
        if has_stalled := len(scores) - 1 - scores.index(max(scores)) >= limit:
            logger.info(f"Stopping early: {name} has not improved for {limit} epochs.")
        return has_stalled

    def _validate_network(self) -> Metrics:
        """Return the task's metrics, and keep the weights if they are the best so far."""
        position, limit, start_time = self.position, self._evaluation_limit, time.monotonic()
        limit.deadline, previous_subsets = self.budget.get_deadline(), dict(limit.truncated)
        scores: Metrics = {}
        with self.signals.allow_interruption(), limit_evaluation(limit), self._limit_jit():
            scores = self.task.validate(self._create_runner)
        self.budget.validation_seconds = time.monotonic() - start_time
        if limit.truncated != previous_subsets:  # scores on different subsets are not comparable
            position.best_score = -math.inf
            self._log_truncation()
        score = next((value for name, value in scores.items() if name.startswith("val_")), None)
        if score is not None and score >= position.best_score:  # a tie goes to the later epoch
            weights = copy_weights(self.train_step.eval_network)
            if not are_all_finite(weights):
                raise self._create_divergence_error()
            position.best_score, self.best_weights = score, weights
        return scores

    def _log_truncation(self) -> None:
        for name, (count, total) in self._evaluation_limit.truncated.items():
            logger.info(
                f"To stay within {self.recipe.minutes:g} minutes, {name} is scored on a random {count:,} of its "
                f"{total:,} samples; `grcnn eval` scores all."
            )

    def save(self) -> None:
        start_time = time.monotonic()
        self._collect_losses()
        distributed.broadcast_buffers(self.train_step.network)
        train_state = self._get_train_state()
        distributed.run_on_rank_zero(lambda: self._write_files(train_state))
        self._last_save_time = time.monotonic()
        (self._save_seconds,) = distributed.reduce_max([self._last_save_time - start_time])

    def _get_train_state(self) -> dict:
        state = self.train_step.state_dict()
        if not are_all_finite(state["network"]):
            raise self._create_divergence_error()
        return state

    def _write_files(self, train_state: dict) -> None:
        self.position.seconds = self.budget.elapsed_seconds
        # The resume state is written first, as the other files can be recreated from it.
        self.directory.write_state(
            {
                "learner": train_state,
                "position": asdict(self.position),
                "best": self.best_weights,
                "task": self.task.state,
            }
        )
        if self.position.updates:  # a model with random weights is never saved
            weights = self.best_weights or train_state["average"] or train_state["network"]
            save_checkpoint(self.directory.model, self.task.config, weights)
            self.directory.write_metrics(self.position.history)

    def _create_divergence_error(self) -> GrcnnError:
        model = self.directory.model
        if self.best_weights and distributed.get_rank() == 0:
            save_checkpoint(model, self.task.config, self.best_weights)
        outcome = f"the last good model is in {model}" if self.best_weights or model.exists() else "no model was saved"
        return GrcnnError(
            f"the loss or the weights turned NaN or infinite at step {self.position.updates}; {outcome}. "
            f"Start again with a lower learning rate, such as `lr={self.recipe.peak_lr / 10:g}`"
        )

    def _finalize_run(self) -> Run:
        network, directory, limit = self.train_step.network, self.directory, self._evaluation_limit
        plots = directory.plots if distributed.get_rank() == 0 else None
        load_weights(network, self.best_weights or copy_weights(self.train_step.eval_network), directory.path)
        if plots:
            plot_training_curves(self.position.history, plots / "curves.png")
        limit.deadline = self.budget.get_deadline(final=True)
        metrics: Metrics | None = None
        with limit_evaluation(limit), self._limit_jit():
            metrics = self.task.evaluate_final(self._create_runner(network), plots)
        if metrics is None:
            metrics = {}
            logger.warning(
                f"Compiling kernels, which later runs reuse, took the rest of {self.recipe.minutes:g} minutes, "
                "so the model is not scored; `grcnn eval` scores it."
            )
        self._log_truncation()
        metrics |= {f"{name}_scored_fraction": count / total for name, (count, total) in limit.truncated.items()}
        elapsed = format_duration(self.budget.elapsed_seconds)
        logger.info(f"Done in {elapsed}. Model: {directory.model}. Plots: {directory.plots}")
        return Run(directory.path, network.eval(), metrics, self.position.history)
