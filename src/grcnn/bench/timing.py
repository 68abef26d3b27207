"""Times variants in interleaved rounds, so that changes in the machine's load affect all alike.

Each runs in its own process, since allocator settings and peak memory are per process.
"""

import multiprocessing
import os
import statistics
import time
from collections.abc import Callable, Mapping
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from contextlib import ExitStack
from typing import Any

import torch

from grcnn.bench.memory import read_peak_megabytes
from grcnn.bench.variants import PreparedVariant
from grcnn.errors import GrcnnError
from grcnn.utils.logging import logger

_ROUND_SECONDS = 0.25
_PAUSE_SECONDS = 0.05  # for the previous variant's threads to stop spinning
_prepared: list[PreparedVariant] = []  # in a variant's process


def time_variants(
    variants: Mapping[str, Callable[[], PreparedVariant]], rounds: int, *, start_together: bool = False
) -> dict[str, dict[str, Any]]:
    """Return the median `milliseconds`, start-up time and memory of each variant that could start.

    With many cores, `start_together` compiles in parallel, but distorts the start-up times.
    """
    context, measurements, processes = multiprocessing.get_context("spawn" if os.name == "nt" else "forkserver"), {}, {}
    context.set_forkserver_preload([__name__])  # so that torch is imported once
    try:
        with ExitStack() as stack:
            pools = {name: stack.enter_context(ProcessPoolExecutor(1, context)) for name in variants}
            starts = (pools[name].submit(_start_variant, prepare) for name, prepare in variants.items())
            for name, start in zip(variants, list(starts) if start_together else starts, strict=True):
                try:
                    measurements[name], processes[name] = start.result(), pools[name]
                except BrokenExecutor:
                    raise
                except RuntimeError as error:  # such as a missing compiler
                    logger.info(f"{name} is skipped: {str(error).splitlines()[0][:200]}")
            timings = [[process.submit(_time_round).result() for process in processes.values()] for _ in range(rounds)]
            for (name, process), seconds in zip(processes.items(), zip(*timings, strict=True), strict=True):
                measurements[name] = {"milliseconds": 1000 * statistics.median(seconds)} | measurements[name]
                measurements[name]["peak_mb"] = process.submit(read_peak_megabytes).result()
    except BrokenExecutor as error:
        raise GrcnnError(
            "a timed process died, probably out of memory; lower `batch_size`. "
            "A script must call benchmark under `if __name__ == '__main__':`"
        ) from error
    return measurements


def _start_variant(prepare: Callable[[], PreparedVariant]) -> dict[str, Any]:
    start_time, saved_bytes = time.perf_counter(), dict[int, int]()
    _prepared.append(variant := prepare())
    _time_step(variant)
    measurements = {"start_up_seconds": time.perf_counter() - start_time}

    def record_size(tensor: torch.Tensor) -> torch.Tensor:
        saved_bytes[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor.detach()

    if variant.parameters:
        with torch.autograd.graph.saved_tensors_hooks(record_size, lambda tensor: tensor):
            _time_step(variant)
        weights = {parameter.untyped_storage().data_ptr() for parameter in variant.parameters}
        measurements["activations_mb"] = (
            sum(size for address, size in saved_bytes.items() if address not in weights) / 1e6
        )
    return measurements


def _time_round() -> float:
    time.sleep(_PAUSE_SECONDS)
    seconds = [_time_step(_prepared[0])]
    while sum(seconds) < _ROUND_SECONDS:
        seconds.append(_time_step(_prepared[0]))
    return statistics.median(seconds)


def _time_step(variant: PreparedVariant) -> float:
    start_time = time.perf_counter()
    variant.step()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter() - start_time
