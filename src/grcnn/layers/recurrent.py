"""The recurrent convolutional layer of Wang and Hu, with or without gates."""

from collections.abc import Iterable
from contextlib import nullcontext

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint


class Gate(nn.Module):
    """G(t) = scale * sigmoid(drive(u) + feedback[t](x(t-1))), equation 5.

    `drive` must give the state's shape, so it is strided where the layer's start is.
    """

    def __init__(self, drive: nn.Module, feedback: Iterable[nn.Module], scale: float = 1.0) -> None:
        super().__init__()
        self.drive = drive
        self.feedback = nn.ModuleList(feedback)
        self.scale = scale

    def forward(self, drive: Tensor, state: Tensor, step: int) -> Tensor:
        """[N, C, H, W] twice -> [N, C, H, W]: one gate for each channel and pixel."""
        value = torch.sigmoid(drive + self.feedback[step](state))
        return value if self.scale == 1 else self.scale * value


class RecurrentLayer(nn.Module):
    """x(0) = start(u), then one step for each of `transforms`:

    no gate                x(t) = x(0)   +        R_t(x(t-1))    RCL, equation 3
    gate                   x(t) = x(0)   + G(t) * R_t(x(t-1))    original GRCL, equation 4
    gate and `accumulate`  x(t) = x(t-1) + G(t) * R_t(x(t-1))    improved GRCL, equation 6

    Accumulating without a gate gives a ResNet stage. `activation`, if any, follows each sum.
    Weights are tied by passing transforms that share modules.
    """

    def __init__(
        self,
        start: nn.Module,
        transforms: Iterable[nn.Module],
        gate: Gate | None = None,
        *,
        accumulate: bool = True,
        activation: nn.Module | None = None,
    ) -> None:
        super().__init__()
        self.start = start
        self.transforms = nn.ModuleList(transforms)
        self.gate = gate
        self.accumulate = accumulate
        self.activation = activation or nn.Identity()
        self.checkpointing = False  # gradient checkpointing: save only each step's state for the backward pass

    def forward(self, u: Tensor) -> Tensor:
        """[N, I, H, W] -> x(T), [N, C, H', W']."""
        state = first = self.start(u)
        drive = self.gate.drive(u) if self.gate else None
        advance = self._advance_with_checkpoint if self.checkpointing and torch.is_grad_enabled() else self.advance
        for step in range(len(self.transforms)):
            state = advance(step, state, first, drive)
        return state

    def advance(self, step: int, state: Tensor, first: Tensor, drive: Tensor | None) -> Tensor:
        """x(t) from x(t-1), x(0) and the gate's drive."""
        update = self.transforms[step](state)
        if self.gate:
            update = self.gate(drive, state, step) * update
        return self.activation((state if self.accumulate else first) + update)

    def _advance_with_checkpoint(self, step: int, state: Tensor, first: Tensor, drive: Tensor | None) -> Tensor:
        if torch.compiler.is_compiling():  # the compiler applies buffer updates once, and rejects other contexts
            return checkpoint(self.advance, step, state, first, drive, use_reentrant=False)
        contexts = nullcontext(), _ScratchStatistics(self)
        return checkpoint(self.advance, step, state, first, drive, use_reentrant=False, context_fn=lambda: contexts)


class _ScratchStatistics:
    """While entered, the BatchNorms of `module` update copies of their buffers, so no batch is counted twice."""

    def __init__(self, module: nn.Module) -> None:
        self._module = module

    def __enter__(self) -> None:
        norms = (norm for norm in self._module.modules() if isinstance(norm, nn.modules.batchnorm._NormBase))
        self._buffers = [(norm, name, buffer) for norm in norms for name, buffer in norm.named_buffers(recurse=False)]
        for norm, name, buffer in self._buffers:
            setattr(norm, name, buffer.clone())

    def __exit__(self, *_exception: object) -> None:
        for norm, name, buffer in self._buffers:
            setattr(norm, name, buffer)
