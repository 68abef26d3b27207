"""The CUDA backend: CUDA graphs around eager or compiled torch."""

from collections.abc import Sequence

from torch import Tensor, nn

from grcnn.models.backbones.classifier import Classifier
from grcnn.runtime.backend import Backend, TensorFunction
from grcnn.runtime.cuda.graphs import GraphedFunction
from grcnn.runtime.rewrites import has_only_known_modules


class CudaBackend(Backend):
    def capture_graph(
        self, network: nn.Module, function: TensorFunction, parameters: Sequence[Tensor] = ()
    ) -> TensorFunction | None:
        """A replay executes no Python, so `network` must be known to need none."""
        uses_checkpointing = any(getattr(module, "checkpointing", False) for module in network.modules())
        if type(network) is Classifier and has_only_known_modules(network) and not uses_checkpointing:
            return GraphedFunction(function, parameters)
        return None
