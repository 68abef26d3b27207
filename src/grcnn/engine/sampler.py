"""Batch order and loading. A batch depends only on the seed and its position, so resuming is exact."""

import multiprocessing
import os
import random
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
from msgspec.structs import replace
from torch import nn
from torch.utils.data import DataLoader, Dataset

from grcnn.engine.distributed import get_rank, get_world_size
from grcnn.engine.recipe import Recipe
from grcnn.engine.signals import STOP_SIGNALS
from grcnn.engine.task import Batch, BatchSource
from grcnn.errors import GrcnnError, UsageError
from grcnn.utils.cpu import get_cpu_count

_CAN_FORK = sys.platform == "linux"


def seed_rngs(*entropy: int) -> None:
    seed = int(np.random.SeedSequence(entropy).generate_state(1)[0])
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)


@contextmanager
def preserve_rng_state(device: torch.device) -> Iterator[None]:
    """Restore the global RNGs of Python, NumPy and torch on exit."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    try:
        with torch.random.fork_rng([device] if device.type == "cuda" else []):
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


def fit_batch_size(recipe: Recipe, sample_count: int, network: nn.Module) -> Recipe:
    """Round `batch_size` down to a multiple of the world size, and limit it to `sample_count`."""
    world_size = get_world_size()
    local_size = min(recipe.batch_size // world_size, max(2, -(-sample_count // world_size)))
    min_size = 2 if any(isinstance(module, nn.modules.batchnorm._BatchNorm) for module in network.modules()) else 1
    if local_size < min_size:
        raise UsageError(
            f"`batch_size` must be at least {min_size * world_size} for this network, got {recipe.batch_size}"
        )
    return replace(recipe, batch_size=local_size * world_size)


def count_steps_per_epoch(sample_count: int, recipe: Recipe) -> int:
    return -(-sample_count // (recipe.batch_size * recipe.accumulate_batches))


class EpochBatches(Dataset[Batch | GrcnnError]):
    """This process's batches of one epoch.

    The last batch is filled from the start of the epoch. So no sample is dropped, BatchNorm never gets a batch of one,
    and a compiled network never gets a new shape.
    """

    def __init__(self, samples: BatchSource, recipe: Recipe, epoch: int) -> None:
        self.samples = samples
        self.seed = (recipe.seed, epoch, get_rank())
        rng = np.random.default_rng([recipe.seed, epoch if recipe.reshuffle else 0])
        batch_count = count_steps_per_epoch(len(samples), recipe) * recipe.accumulate_batches
        order = np.resize(rng.permutation(len(samples)), batch_count * recipe.batch_size)
        if (keys := samples.get_batch_keys(rng)) is not None:
            order = rng.permutation(order[np.argsort(keys[order], kind="stable")].reshape(batch_count, -1))
        self.indices = order.reshape(batch_count, get_world_size(), -1)[:, get_rank()]

    def __getitem__(self, batch_index: int) -> Batch | GrcnnError:
        seed_rngs(*self.seed, batch_index, 0)
        try:
            return self.samples.load_batch(self.indices[batch_index])
        except GrcnnError as error:
            return error  # if raised in a worker, its message would be wrapped in a traceback

    def iterate_from(self, start: int, workers: int, device: torch.device) -> Iterator[tuple[np.ndarray, Batch]]:
        """Yield the sample indices and the tensors of each batch, on `device`, with the global RNGs seeded for it."""
        batch_indices = range(start, len(self.indices))
        # The workers must outlive a signal to the whole process group, until the trainer has saved.
        loader = _start_loader(self, workers, STOP_SIGNALS, sampler=batch_indices, pin_memory=device.type == "cuda")
        for batch_index, batch in zip(batch_indices, loader, strict=True):
            if isinstance(batch, GrcnnError):
                raise batch
            seed_rngs(*self.seed, batch_index, 1)
            yield self.indices[batch_index], tuple(tensor.to(device, non_blocking=True) for tensor in batch)


def map_in_processes(function: Callable[[Any], Any], items: Any) -> Iterator[Any]:
    """`map` for work that holds the GIL, such as decoding small images. Only forked processes start fast enough."""
    workers = min(torch.get_num_threads(), get_cpu_count(), len(items), 16)
    if not _CAN_FORK or workers < 2 or multiprocessing.current_process().daemon:
        return map(function, items)
    return _start_loader(items, workers, (signal.SIGINT,), collate_fn=function)


def _start_loader(dataset: Any, workers: int, ignored_signals: tuple[int, ...], **options: Any) -> Iterator[Any]:
    """Workers are forked where that is safe: other start methods pickle `dataset` and rerun the user's script."""
    if not (workers and _CAN_FORK):
        initializer = partial(_ignore_signals, ignored_signals)
        return iter(DataLoader(dataset, None, num_workers=workers, worker_init_fn=initializer, **options))
    # A worker inherits the mask, so unlike with `worker_init_fn` no signal can reach it while it starts.
    previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, ignored_signals)
    try:
        options |= {"multiprocessing_context": "fork", "worker_init_fn": _exit_when_parent_terminates}
        return iter(DataLoader(dataset, None, num_workers=workers, **options))
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)


def _exit_when_parent_terminates(_worker_id: int) -> None:
    """If SIGTERM is blocked, still obey it from the parent, which stops its workers that way when it exits."""

    def wait_for_parent() -> None:
        while signal.sigwaitinfo([signal.SIGTERM]).si_pid != os.getppid():
            pass
        os._exit(0)

    if signal.SIGTERM in signal.pthread_sigmask(signal.SIG_BLOCK, []):
        threading.Thread(target=wait_for_parent, daemon=True).start()


def _ignore_signals(signal_numbers: tuple[int, ...], _worker_id: int) -> None:
    for signal_number in signal_numbers:
        signal.signal(signal_number, signal.SIG_IGN)
