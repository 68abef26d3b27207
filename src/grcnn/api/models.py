"""Listing, building, accelerating and benchmarking networks."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from grcnn.api import DeviceLike, PathLike, normalize_device
from grcnn.errors import UsageError

if TYPE_CHECKING:
    from torch import Tensor, nn

    from grcnn.runtime.torch_runner import TorchRunner


def list_models() -> list[dict[str, str]]:
    """List the architectures and the shipped models, each with its `name`, `kind`, `task` and `summary`."""
    from grcnn.models.registry import ARCHITECTURES, DOWNLOADED_MODELS, SHIPPED_MODELS

    return [
        {"name": name, "kind": kind, "task": entry.task, "summary": entry.summary}
        for kind, table in (("architecture", ARCHITECTURES), ("shipped", SHIPPED_MODELS | DOWNLOADED_MODELS))
        for name, entry in table.items()
    ]


def create_model(architecture: str, *, pretrained: bool = False, **settings: Any) -> nn.Module:
    """Build a network, overriding any of its settings, as in `num_classes=10, tied=True`.

    Weights are random, except in a gated ResNet with `pretrained=True`, whose outputs equal those of timm's ResNet.
    """
    from grcnn.models.factory import build_network
    from grcnn.models.registry import get_network_config

    return build_network(get_network_config(architecture, settings), pretrained=pretrained)


def accelerate(network: nn.Module, example: Tensor, *, compile: bool = True) -> TorchRunner:
    """Return an optimized inference function over a snapshot of `network`'s current weights.

    It is compiled for batches like `example`; pass `compile=False` for a job of under a few minutes.
    """
    from grcnn.runtime.torch_runner import TorchRunner

    if network.training:
        raise UsageError("accelerate is for inference; pass network.eval()")
    runner = TorchRunner(network)
    if compile:
        runner.compile_network(example)
    return runner


def benchmark(
    model: PathLike,
    parts: Sequence[str] = ("infer", "train", "predict"),
    *,
    batch_size: int | None = None,
    size: int | None = None,
    data: PathLike | Sequence[PathLike] = (),
    stock: bool = False,
    only: str = "",
    rounds: int = 5,
    precision: str = "auto",
    device: DeviceLike = None,
) -> Iterator[dict[str, Any]]:
    """Benchmark a model or an architecture, yielding a row with `milliseconds` for each `work` and `path`.

    `stock` adds `torch.compile`, which takes minutes. It spawns processes, so a script needs a `__main__` guard.
    """
    from grcnn.bench.runner import run_bench

    sources = [os.fspath(source) for source in ([data] if isinstance(data, str | os.PathLike) else data)]
    part_names = [parts] if isinstance(parts, str) else parts
    return run_bench(
        model,
        part_names,
        batch_size=batch_size,
        size=size,
        data=sources,
        stock=stock,
        only=only,
        rounds=rounds,
        precision=precision,
        device=normalize_device(device),
    )
