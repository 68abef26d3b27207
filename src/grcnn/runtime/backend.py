"""The interface through which training and inference use device-specific optimizations."""

from collections.abc import Callable, Sequence

from torch import Tensor, nn

type TensorFunction = Callable[[Tensor], Tensor]


class Backend:
    """Eager torch, which runs on any device. A subclass overrides what its device can do faster."""

    def can_fuse(self, network: nn.Module, bf16: bool) -> bool:
        """Whether `fused=True` has an effect on `network`."""
        return False

    def prepare_training(self, network: nn.Module, *, bf16: bool, fused: bool) -> nn.Module:
        """Return a module that computes what `network` does, on the same parameters and buffers."""
        return network

    def prepare_inference(self, network: nn.Module, *, bf16: bool, fused: bool) -> nn.Module:
        """Return a module that computes what `network` does. The weights of `network` must not change afterwards."""
        return network

    def capture_graph(
        self, network: nn.Module, function: TensorFunction, parameters: Sequence[Tensor] = ()
    ) -> TensorFunction | None:
        """Return `function`, which uses `network`, as a replayable graph; None if that is not supported."""
        return None

    def get_max_activation_size(self, bf16: bool) -> int:
        """The number of values in the largest activation at which a batch is split for inference."""
        return 1 << 28
