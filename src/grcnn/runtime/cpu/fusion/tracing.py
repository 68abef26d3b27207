"""Creates a network's fused equivalent, which shares its parameters, by tracing its layers once."""

from collections.abc import Callable
from functools import cache
from typing import Any

from torch import Tensor, fx, nn

from grcnn.layers import Gate, RecurrentLayer, SelectiveKernel, Transition
from grcnn.layers.residual import ResidualEntry
from grcnn.models.backbones.classifier import Classifier, Head
from grcnn.runtime.cpu.fusion.llvm import VectorUnit
from grcnn.runtime.cpu.fusion.lowering import Lowering, is_fusable
from grcnn.runtime.cpu.fusion.pooling import CompactMaxPool
from grcnn.runtime.rewrites import is_hooked, is_library_module, map_children

# Their control flow depends on neither shapes nor values, so one trace is complete.
_TRACEABLE_TYPES = (nn.Sequential, Classifier, ResidualEntry, Gate, Head, RecurrentLayer, SelectiveKernel, Transition)


def fuse_network(
    network: nn.Module, *, bf16: bool, frozen: bool, replace: Callable[[nn.Module], nn.Module] = lambda module: module
) -> nn.Module:
    """The modules' current modes are fixed, and if `frozen` their weights. `replace` may substitute a leaf module."""
    unit = VectorUnit.detect(bf16)

    def fusable(module: nn.Module) -> bool:
        return is_fusable(module, unit) and not is_hooked(module) and replace(module) is module

    def convert_module(module: nn.Module) -> nn.Module:
        if not is_library_module(module):
            is_replaceable = type(module) is nn.MaxPool2d and not (frozen or module.return_indices or is_hooked(module))
            return CompactMaxPool(module) if is_replaceable else replace(module)
        copied = map_children(module, convert_module)
        if _is_traceable(module):
            graph, eager_forward = cache(lambda: lower_graph(module)), copied.forward

            def forward(x: Tensor, *extra_inputs: Any) -> Tensor:
                return eager_forward(x, *extra_inputs) if extra_inputs or x.ndim != 4 or not x.numel() else graph()(x)

            copied.forward = forward
        return copied

    def lower_graph(module: nn.Module) -> Callable[[Tensor], Tensor]:
        graph, called = _trace_module(module)
        modules = {name: child if fusable(child) else convert_module(child) for name, child in called.items()}
        return Lowering(unit, modules, fusable, frozen=frozen).lower_graph(graph).forward

    return convert_module(network)


def _trace_module(root: nn.Module) -> tuple[fx.Graph, dict[str, nn.Module]]:
    """`fx.symbolic_trace` would patch `nn.Module` for the whole process, including other threads."""
    graph, called = fx.Graph(), dict[str, nn.Module]()
    tracer = fx.proxy.GraphAppendingTracer(graph)

    def create_recorder(module: nn.Module) -> nn.Module:
        if _is_traceable(module) or type(module) is nn.ModuleList:
            return map_children(module, create_recorder)
        if _is_identity(module):
            return nn.Identity()
        called[name := f"module{len(called)}"], proxy_module = module, nn.Module()
        proxy_module.forward = lambda x: tracer.create_proxy("call_module", name, (x,), {})
        return proxy_module

    graph.output(create_recorder(root)(fx.Proxy(graph.placeholder("x"), tracer)).node)
    return graph, called


def _is_traceable(module: nn.Module) -> bool:
    return type(module) in _TRACEABLE_TYPES and not getattr(module, "checkpointing", False) and not is_hooked(module)


def _is_identity(module: nn.Module) -> bool:
    idle = type(module) is nn.Dropout and not (module.training and module.p)
    return (idle or type(module) is nn.Identity) and not is_hooked(module)
