"""The output directory of a training run."""

import io
import json
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import filelock
import msgspec
import torch
from msgspec.structs import replace

from grcnn.engine.distributed import run_on_rank_zero
from grcnn.errors import InputError, UsageError
from grcnn.io.directories import RUN_FILE
from grcnn.models.checkpoint import read_torch_file
from grcnn.models.model_config import (
    CONFIG_FILE,
    MODEL_DIRECTORY,
    ModelConfig,
    Versioned,
    read_versioned,
    require_regular_file,
)
from grcnn.runtime.tuning import Tuning
from grcnn.utils.atomic import write_atomically, write_json
from grcnn.utils.cpu import get_cpu_count

_STATE_FILE, _METRICS_FILE, _PLOTS_DIRECTORY = "resume-state.pt", "metrics.jsonl", "plots"


class RunConfig(Versioned, frozen=True, kw_only=True):
    """The content of `run.json`: everything that was requested or decided before the first step."""

    model: ModelConfig
    recipe: dict[str, Any]
    tuning: Tuning
    processes: int
    data: list[str]  # empty if the data was given as Python objects
    data_digest: str


@dataclass(frozen=True)
class RunDirectory:
    path: Path

    @property
    def model(self) -> Path:
        return self.path / MODEL_DIRECTORY

    @property
    def plots(self) -> Path:
        return self.path / _PLOTS_DIRECTORY

    @property
    def tensorboard(self) -> Path:
        return self.path / "tensorboard"

    @contextmanager
    def acquire_lock(self, *, fresh: bool) -> Iterator[None]:
        """Exclude other runs. The lock ends with the process. A `fresh` run must not overwrite an earlier one."""
        with ExitStack() as stack:
            run_on_rank_zero(lambda: self._lock_directory(stack, fresh))
            yield

    def _lock_directory(self, stack: ExitStack, fresh: bool) -> None:
        lock_path = self.path / ".lock"
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            if links := [path for path in (lock_path, self.model, self.plots, self.tensorboard) if path.is_symlink()]:
                raise UsageError(f"{links[0]}: is a link, and a run writes only inside its directory; remove it")
            stack.enter_context(filelock.FileLock(lock_path, timeout=0))
        except filelock.Timeout:
            raise UsageError(
                f"{self.path}: another run is training here; choose another `out`, or use `resume` once it has ended"
            ) from None
        except OSError as error:
            raise UsageError(f"{self.path}: cannot write there ({error.strerror}); choose another `out`") from error
        if not fresh:
            return
        if (self.path / RUN_FILE).exists():
            raise UsageError(f"{self.path}: already holds a run; continue it with `resume`, or choose another `out`")
        for name in (_METRICS_FILE, _PLOTS_DIRECTORY, MODEL_DIRECTORY, CONFIG_FILE):
            if (self.path / name).exists():
                raise UsageError(f"{self.path}: already holds {name}; choose another `out`")

    def discard_run_files(self) -> None:
        """Make the directory reusable after a run that failed before its first step."""
        for name in (RUN_FILE, _STATE_FILE):
            (self.path / name).unlink(missing_ok=True)

    def read_config(self) -> RunConfig:
        if not (self.path / RUN_FILE).exists():
            raise UsageError(f"{self.path}: holds no run to resume; start one with `data` and `out`")
        config = read_versioned(self.path / RUN_FILE, RunConfig)
        threads = min(max(1, config.tuning.threads), max(torch.get_num_threads(), get_cpu_count()))
        return replace(config, tuning=replace(config.tuning, threads=threads))

    def write_config(self, config: RunConfig) -> None:
        write_json(self.path / RUN_FILE, config)

    @contextmanager
    def open_state(self) -> Iterator[dict[str, Any]]:
        """Yield the resume state. Any exception inside the block is reported as an invalid state file."""
        path = self.path / _STATE_FILE
        try:
            yield read_torch_file(require_regular_file(path))
        except Exception as error:
            raise InputError(
                f"{path}: missing, corrupt or from another run; start a new run with `init_from={str(self.path)!r}`"
            ) from error

    def write_state(self, state: dict[str, Any]) -> None:
        content = io.BytesIO()
        torch.save(state, content)
        write_atomically(self.path / _STATE_FILE, content.getvalue())

    def read_metrics(self) -> list[dict[str, float]]:
        path = self.path / _METRICS_FILE
        try:
            return msgspec.json.Decoder(dict[str, float]).decode_lines(path.read_bytes()) if path.is_file() else []
        except msgspec.DecodeError as error:
            raise InputError(f"{path}: corrupt ({error}); delete it, and resume the run to write it again") from error

    def write_metrics(self, history: list[dict[str, float]]) -> None:
        write_atomically(self.path / _METRICS_FILE, "".join(json.dumps(row) + "\n" for row in history).encode())
