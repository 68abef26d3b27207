"""A fake of CUDA graphs for the CPU. Like them, it repeats operators on the same memory and runs no Python."""

from contextlib import contextmanager, nullcontext

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from grcnn.runtime.cuda.backend import CudaBackend
from grcnn.runtime.cuda.graphs import GraphedFunction

HOST_SYNCHRONIZING_OPERATORS = ("aten::_local_scalar_dense", "aten::nonzero", "aten::lift_fresh", "aten::equal")


def list_tensors(*values):
    return [leaf for leaf in tree_leaves(values) if isinstance(leaf, torch.Tensor)]


class FakeGraph(TorchDispatchMode):
    is_capturing = False

    def __init__(self):
        super().__init__()
        self.operations, self.original_storages = [], {}

    def __torch_dispatch__(self, operation, _, arguments=(), options=None):
        assert operation.name() not in HOST_SYNCHRONIZING_OPERATORS, f"{operation} cannot be captured"
        for storage in (tensor.untyped_storage() for tensor in list_tensors(arguments, options)):
            if storage.data_ptr() not in self.original_storages:
                self.original_storages[storage.data_ptr()] = storage, storage.clone()
        results = operation(*arguments, **options or {})
        if not operation.is_view:
            self.operations.append(
                (operation, *tree_map_only(torch.Tensor, torch.detach, (arguments, options, results)))
            )
        return results

    def replay(self):
        with torch.no_grad(), torch.autocast("cpu", enabled=False):
            for operation, arguments, options, results in self.operations:
                replayed = operation(*arguments, **options or {})
                for captured, new in zip(list_tensors(results), list_tensors(replayed), strict=True):
                    captured.copy_(new)


@contextmanager
def capture_graph(graph, *_):
    """A capture executes nothing, so the memory that the operators changed is restored."""
    FakeGraph.is_capturing = True
    try:
        with graph:
            yield
    finally:
        FakeGraph.is_capturing = False
    for storage, content in graph.original_storages.values():
        storage.copy_(content)


def patch_cuda_graphs(monkeypatch):
    for name, value in {
        "CUDAGraph": FakeGraph,
        "graph": capture_graph,
        "graph_pool_handle": object,
        "Stream": lambda _: None,
        "device": nullcontext,
        "is_current_stream_capturing": lambda: FakeGraph.is_capturing,
    }.items():
        monkeypatch.setattr(torch.cuda, name, value)
    monkeypatch.setattr(GraphedFunction, "_has_capacity", lambda *_: True)
    for module in ("engine.train_step", "runtime.torch_runner"):
        monkeypatch.setattr(f"grcnn.{module}.select_backend", lambda _: CudaBackend())
