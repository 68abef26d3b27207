"""The commands that list and benchmark models."""

import json
from typing import Annotated

from typer import Argument, Option

import grcnn
from grcnn.cli.options import DATA, Device, Json, split_list


def list_models(as_json: Json = False) -> None:
    """List the architectures and the shipped models."""
    from grcnn.cli.output import print_models

    print_models(grcnn.list_models(), as_json)


def bench(
    model: Annotated[str, Argument(metavar="MODEL_OR_ARCH", help="An architecture gets random weights.")],
    parts: Annotated[str, Option(metavar="PART,...", help="The workloads to time.")] = "infer,train,predict",
    batch_size: Annotated[int | None, Option(metavar="N", help="Default: 1, and one chosen from the size.")] = None,
    size: Annotated[int | None, Option(metavar="PIXELS", help="Image side, or text line width.")] = None,
    data: Annotated[list[str] | None, DATA] = None,
    stock: Annotated[bool, Option("--stock", help="Also time torch.compile, which takes minutes to start.")] = False,
    only: Annotated[str, Option(metavar="REGEX", help="Time only the matching paths, ResNet included.")] = "",
    rounds: Annotated[int, Option(metavar="N", help="Interleaved timing rounds per path.")] = 5,
    precision: Annotated[str, Option(metavar="auto|fp32", help="Of the stock and tuned networks.")] = "auto",
    as_json: Json = False,
    device: Device = None,
) -> None:
    """Benchmark a model's latency, throughput and memory against the alternatives."""
    from grcnn.bench.runner import format_table

    rows = grcnn.benchmark(
        model,
        split_list(parts),
        batch_size=batch_size,
        size=size,
        data=data or (),
        stock=stock,
        only=only,
        rounds=rounds,
        precision=precision,
        device=device,
    )
    for line in map(json.dumps, rows) if as_json else format_table(rows):
        print(line, flush=True)
