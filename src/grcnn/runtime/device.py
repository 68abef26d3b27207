"""Device selection and capabilities."""

import os
from collections.abc import Callable
from contextlib import AbstractContextManager

import torch
from torch import Tensor

from grcnn.errors import UsageError
from grcnn.utils.cpu import get_cpu_count


def select_device(name: str | int | None = None) -> torch.device:
    """`name` is `auto`, a torch device such as `cpu` or `cuda:1`, or the index of a GPU."""
    if name in (None, "auto"):
        name = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        device = torch.device(f"cuda:{name}" if str(name).isdecimal() else name)
        if device.type == "cuda" and device.index is None:
            device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", "0")))
        torch.zeros(1, device=device).item()
    except (RuntimeError, AssertionError, ImportError) as error:
        raise UsageError(
            f"device {name} is not available here; leave out `device`, or give cpu, cuda or cuda:N"
        ) from error
    return device


def fetch_scalar_async(value: Tensor) -> Callable[[], float]:
    """Start copying `value` to the host. The returned function waits for that copy, but not for later kernels."""
    if not value.is_cuda:
        return value.item
    host_value, event = value.to("cpu", non_blocking=True), torch.cuda.current_stream(value.device).record_event()

    def read_scalar() -> float:
        event.synchronize()
        return host_value.item()

    return read_scalar


def has_fast_bf16(device: torch.device) -> bool:
    """Whether the hardware has bf16 arithmetic. Emulated bf16 is slower than fp32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return device.type == "cpu" and torch.backends.mkldnn.is_available() and torch.cpu._is_avx512_bf16_supported()


def autocast(device: torch.device, bf16: bool) -> AbstractContextManager[object]:
    return torch.autocast(device.type, torch.bfloat16, enabled=bf16)


def describe_machine(device: torch.device) -> str:
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else device.type
    return f"{name}, {get_cpu_count()} {torch.backends.cpu.get_cpu_capability()} cores, bf16 {has_fast_bf16(device)}"
