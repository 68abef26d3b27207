"""A torch network as a predictor's runner."""

import math
import threading
import time
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from grcnn.models.limits import report_out_of_memory
from grcnn.runtime.allocator import retain_freed_memory
from grcnn.runtime.backend import TensorFunction
from grcnn.runtime.compilation import try_compile
from grcnn.runtime.cost_model import Cost, measure_cost, should_compile, should_fuse
from grcnn.runtime.device import autocast, has_fast_bf16
from grcnn.runtime.rewrites import (
    convert_weights,
    freeze_for_inference,
    has_only_known_modules,
    select_memory_format,
    to_memory_format,
)
from grcnn.runtime.tuning import select_backend

_TYPICAL_BATCH_SIZE = 16
# Fused kernels plan for each shape. With dynamic shapes or a small network, they start after this many input pixels,
# by when eager mode has lost about as much time as the planning takes.
_FUSION_AMORTIZATION_PIXELS = 6_000_000
_CALL_OVERHEAD_PIXELS = 40_000  # the equivalent of an eager call's fixed cost over a fused call's
_MIN_BATCHES_TO_COMPILE = 100
# Weights that exceed the cache are read from memory for each micro-batch, while fused kernels cache their own bands.
_LARGE_NETWORK_FACTOR = 4


class TorchRunner:
    """Runs a snapshot of `network`'s weights in eval mode. Thread-safe; on a CPU, calls run concurrently.

    A batch is split into micro-batches whose activations fit the device. After `deadline`, a `time.monotonic()` value,
    a call raises `TimeoutError`.
    """

    def __init__(self, network: nn.Module, *, bf16: bool | None = None, deadline: float | None = None) -> None:
        retain_freed_memory()
        self.device = next(network.parameters(), torch.empty(0)).device
        self.bf16 = has_fast_bf16(self.device) if bf16 is None else bf16
        self.snapshot = freeze_for_inference(network, bf16=self.bf16)
        self._parameter_count = sum(parameter.numel() for parameter in network.parameters())
        self.network_config = getattr(network, "config", None)
        self._backend, self._deadline, self._lock = select_backend(self.device), deadline, threading.RLock()
        self._is_builtin = has_only_known_modules(self.snapshot) and type(self.snapshot).__module__.startswith("grcnn.")
        self._is_reentrant = self._is_builtin and self.device.type == "cpu"
        self._eager = self._backend.prepare_inference(self.snapshot, bf16=self.bf16, fused=False)
        self._default = self._capture_graph(self._eager)
        self._compiled: dict[torch.Size, TensorFunction] = {}  # by micro-batch shape
        self._pixels_until_fusion: float = _FUSION_AMORTIZATION_PIXELS
        self._memory_format: torch.memory_format | None = None
        self._measurement: tuple[Cost, int] | None = None  # of one sample, with its number of values

    def __call__(self, inputs: Tensor) -> Tensor:
        """[N, ...] -> [N, ...] in float32, on the network's device."""
        with torch.no_grad(), self.autocast():
            with self._lock:
                inputs = inputs.to(self.device)
                self._pixels_until_fusion -= inputs[:, :1].numel() + _CALL_OVERHEAD_PIXELS
                parts = inputs.split(self._plan_micro_batches(inputs))
                # Graphs have static buffers, and the measurement attaches hooks to the network.
                is_concurrent = self._is_reentrant and self._measurement is not None and not self._compiled
            with nullcontext() if is_concurrent else self._lock:
                outputs = [self._run_micro_batch(part) for part in parts]
            return outputs[0] if len(outputs) == 1 else torch.cat(outputs)

    @property
    def is_fused(self) -> bool:
        return self._pixels_until_fusion <= 0 and self._fused is not None

    def autocast(self) -> AbstractContextManager[object]:
        return autocast(self.device, self.bf16)

    @report_out_of_memory("use smaller images or a smaller model")
    def run_batch(self, inputs: np.ndarray) -> np.ndarray:
        return self(torch.from_numpy(inputs)).cpu().numpy()

    def run_part(self, name: str, *inputs: np.ndarray) -> Sequence[np.ndarray]:
        network: Any = self.snapshot
        with torch.no_grad():
            outputs = network.parts()[name](*(torch.from_numpy(x).to(self.device) for x in inputs))
        return [x.cpu().numpy() for x in outputs]

    def warm_up(self, example: np.ndarray, sample_count: int = 0) -> None:
        """Run the batch `example`, and compile if `sample_count` such samples would amortize that."""
        self.run_batch(example)
        if sample_count < _MIN_BATCHES_TO_COMPILE * len(example) or self._fused is not None:
            return
        start_time = time.monotonic()
        self.run_batch(example)
        eager_seconds = (time.monotonic() - start_time) * sample_count / len(example)
        with self._lock, self.autocast():
            cost, _ = self._measure_cost(torch.from_numpy(example).to(self.device))
        if should_compile(cost, self.device, eager_seconds):
            self.compile_network(torch.from_numpy(example))

    def compile_network(self, example: Tensor) -> None:
        """Fuse the network, or else compile it for batches like `example`. Other shapes still run, in eager mode."""
        with self._lock, torch.no_grad(), self.autocast():
            example = example.to(self.device)
            size = self._plan_micro_batches(example)[0]
            if self._fused is not None:
                self._pixels_until_fusion = 0
                self._run_micro_batch(example[:size])
            elif (part := example[:size].clone(memory_format=self._memory_format)).shape not in self._compiled:
                compiled = torch.compile(self._eager, dynamic=False)
                from torch._inductor import config

                with config.patch(freezing=True):  # the weights become constants, which are packed once
                    function = compiled if try_compile(lambda: compiled(part)) else self._eager
                self._compiled[part.shape] = self._capture_graph(function)

    @cached_property
    def _fused(self) -> nn.Module | None:
        if self._memory_format == torch.contiguous_format or not self._backend.can_fuse(self.snapshot, self.bf16):
            return None
        return self._backend.prepare_inference(self.snapshot, bf16=self.bf16, fused=True)

    def _capture_graph(self, function: TensorFunction) -> TensorFunction:
        return self._backend.capture_graph(self.snapshot, function) or function

    def _run_micro_batch(self, inputs: Tensor) -> Tensor:
        if self._deadline is not None and time.monotonic() > self._deadline:
            raise TimeoutError("the runner's deadline has passed")
        function: Any = self._fused if self.is_fused else self._compiled.get(inputs.shape, self._default)
        return function(to_memory_format(inputs, self._memory_format or torch.contiguous_format)).float()

    def _plan_micro_batches(self, inputs: Tensor) -> list[int]:
        """Return their sizes. Fused kernels plan for each shape, so their remainder is cut into powers of two."""
        if self._memory_format is None:
            self._memory_format = self._initialize_network(inputs)
        max_size, sample_size = self._backend.get_max_activation_size(self.bf16), inputs.shape[1:].numel()
        if len(inputs) < 2 or 2 * sample_size > max_size:
            return [1] * len(inputs) or [0]
        cost, measured_size = self._measure_cost(inputs)
        if self.is_fused and self._parameter_count > max_size:
            max_size *= _LARGE_NETWORK_FACTOR
        capacity = max(1, max_size * measured_size // (cost.largest_activation * sample_size))
        size = 1 << (capacity.bit_length() - 1)  # a power of two divides most batches
        full_count, remainder = divmod(len(inputs), size)
        powers = [1 << bit for bit in range(remainder.bit_length()) if remainder >> bit & 1]
        return [size] * full_count + (powers if self.is_fused else [remainder] * (remainder > 0))

    def _initialize_network(self, inputs: Tensor) -> torch.memory_format:
        """Select the memory format and when to fuse. A first call on dynamic shapes costs no extra forward pass."""
        if self._is_builtin:
            memory_format = torch.channels_last
            convert_weights(self.snapshot, memory_format)
        else:
            memory_format = select_memory_format(self.snapshot, inputs.new_zeros(1, *inputs.shape[1:]))
        if not getattr(self.network_config, "has_dynamic_shapes", False):
            if should_fuse(self._measure_cost(inputs)[0], _TYPICAL_BATCH_SIZE):
                self._pixels_until_fusion = 0
        elif not any(isinstance(module, nn.BatchNorm2d) for module in self.snapshot.modules()):
            self._pixels_until_fusion = math.inf  # with every BatchNorm folded, oneDNN is as fast without planning
        return memory_format

    def _measure_cost(self, inputs: Tensor) -> tuple[Cost, int]:
        """Measure once; activations of other shapes are proportional to their number of input values."""
        if self._measurement is None:
            sample = inputs.new_zeros(1, *inputs.shape[1:])
            self._measurement = measure_cost(self.snapshot, sample), sample.numel()
        return self._measurement
