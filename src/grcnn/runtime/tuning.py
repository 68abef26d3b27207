"""Selection of the backend, the precision and the thread count."""

import os

import msgspec
import torch
from torch import nn

from grcnn.runtime.backend import Backend
from grcnn.runtime.cpu.backend import CpuBackend
from grcnn.runtime.cuda.backend import CudaBackend
from grcnn.runtime.device import describe_machine, has_fast_bf16
from grcnn.utils.cpu import get_cpu_count

_BACKENDS: dict[str, type[Backend]] = {"cpu": CpuBackend, "cuda": CudaBackend}
_MAX_FUSED_THREADS = 8  # in training, where each thread has its own copy of the weight gradients


class Tuning(msgspec.Struct, frozen=True, kw_only=True):
    """The choices that affect a run's rounding. A resumed run repeats them, to give bit-identical weights."""

    machine: str
    bf16: bool
    threads: int
    compiled: bool
    fused: bool = False


def select_backend(device: torch.device) -> Backend:
    return _BACKENDS.get(device.type, Backend)()


def select_tuning(device: torch.device, precision: str, *, compiled: bool, to_fuse: nn.Module | None = None) -> Tuning:
    """If the network `to_fuse` can be fused, fusion replaces compilation."""
    # Torch uses every core, except under torchrun, which gives each process one thread.
    process_count = int(os.environ.get("LOCAL_WORLD_SIZE", "1"))
    threads = torch.get_num_threads() if process_count == 1 else max(1, get_cpu_count() // process_count)
    bf16 = has_fast_bf16(device) if precision == "auto" else precision == "bf16"
    fused = to_fuse is not None and threads <= _MAX_FUSED_THREADS and select_backend(device).can_fuse(to_fuse, bf16)
    return Tuning(
        machine=describe_machine(device), bf16=bf16, threads=threads, compiled=compiled and not fused, fused=fused
    )


def estimate_flops_per_second(device: torch.device, precision: str) -> float:
    """A nominal sustained rate. It is not measured, so the same command always gives the same plan."""
    tuning = select_tuning(device, precision, compiled=False)
    if device.type == "cpu":
        return tuning.threads * (300e9 if tuning.bf16 else 120e9)
    if device.type != "cuda":
        return 4e12
    gpu = torch.cuda.get_device_properties(device)
    return gpu.multi_processor_count * (500e9 if gpu.major >= 9 else 250e9) / (1 if tuning.bf16 else 4)
