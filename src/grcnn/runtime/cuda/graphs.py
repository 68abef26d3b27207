"""CUDA graphs. GRCNNs consist of many small kernels, whose launches take longer than their execution."""

import threading
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

_WARMUP_CALLS = 2  # cuDNN selects its kernels in these, which cannot be captured
_MAX_SHAPES = 8
_MAX_MEMORY_FRACTION = 0.4  # a graph owns its activations, and eager calls need memory besides
_CAPTURE_LOCK = threading.Lock()  # torch allows one capture at a time


class _Capture(NamedTuple):
    inputs: Tensor
    forward: torch.cuda.CUDAGraph
    outputs: Tensor
    backward: torch.cuda.CUDAGraph
    output_gradient: Tensor


class GraphedFunction:
    """`function`, captured for each input shape that recurs.

    With `parameters`, the backward pass is captured too, and must follow each call before the next. It accumulates
    into their gradients in place, so those must be zeroed and never set to None.
    """

    def __init__(self, function: Callable[[Tensor], Tensor], parameters: Sequence[Tensor] = ()) -> None:
        self._function, self._parameters = function, parameters
        self._call_counts = Counter[torch.Size]()
        self._captures: dict[torch.Size, _Capture] = {}
        self._pool = torch.cuda.graph_pool_handle()
        self._stream: torch.cuda.Stream | None = None  # graphs share the pool's memory only on one stream

    def __call__(self, inputs: Tensor) -> Tensor:
        self._call_counts[inputs.shape] += 1
        if self._call_counts[inputs.shape] == _WARMUP_CALLS + 1 and self._has_capacity(inputs.device):
            self._captures[inputs.shape] = self._capture_passes(inputs.clone())
        if (capture := self._captures.get(inputs.shape)) is None:
            return self._function(inputs)
        capture.inputs.copy_(inputs)
        capture.forward.replay()
        outputs = capture.outputs.clone()
        return _ReplayBackward.apply(outputs.requires_grad_(), capture) if self._parameters else outputs

    def _has_capacity(self, device: torch.device) -> bool:
        fraction = torch.cuda.max_memory_allocated(device) / torch.cuda.get_device_properties(device).total_memory
        return fraction < _MAX_MEMORY_FRACTION and len(self._captures) < _MAX_SHAPES

    def _capture_passes(self, inputs: Tensor) -> _Capture:
        forward, backward = torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph()
        with _CAPTURE_LOCK, torch.cuda.device(inputs.device):
            stream = self._stream = self._stream or torch.cuda.Stream(inputs.device)
            with torch.cuda.graph(forward, self._pool, stream, "thread_local"):
                outputs = self._function(inputs)
            output_gradient = torch.empty_like(outputs)
            if trainable := [parameter for parameter in self._parameters if parameter.grad is not None]:
                gradients: Any = [parameter.grad for parameter in trainable]
                with torch.cuda.graph(backward, self._pool, stream, "thread_local"):
                    torch._foreach_add_(gradients, torch.autograd.grad(outputs, trainable, output_gradient))
        return _Capture(inputs, forward, outputs.detach(), backward, output_gradient)


class _ReplayBackward(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, outputs: Tensor, capture: _Capture) -> Tensor:
        ctx.capture = capture
        return outputs.clone()

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[None, None]:
        ctx.capture.output_gradient.copy_(gradients[0])
        ctx.capture.backward.replay()
        return None, None
