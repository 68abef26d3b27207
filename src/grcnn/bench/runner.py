"""Runs the selected parts of the benchmark, and formats their table."""

import os
import re
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from pathlib import Path

from grcnn.bench import networks, pipelines
from grcnn.bench.networks import Row
from grcnn.bench.variants import Scenario
from grcnn.bench.workloads import create_resnet_baseline, create_workload
from grcnn.errors import UsageError
from grcnn.runtime.device import describe_machine, select_device
from grcnn.utils.logging import logger

PARTS = ("infer", "train", "predict")
_INFERENCE_PIXELS, _TRAINING_PIXELS, _MAX_DEFAULT_BATCH_SIZE = 64 * 224**2, 16 * 224**2, 64
_MAX_SIDE, _MAX_BATCH_SIZE = 4096, 65_536
_COLUMNS = {  # with their headings and decimals
    "milliseconds": ("ms", 1),
    "over_stock": ("times stock", 2),
    "over_plain": ("times plain", 2),
    "per_second": ("per second", 0),
    "start_up_seconds": ("start-up, s", 1),
    "peak_mb": ("peak MB", 0),
    "activations_mb": ("activations MB", 0),
}


def run_bench(
    model: str | os.PathLike[str],
    parts: Sequence[str],
    *,
    batch_size: int | None,
    size: int | None,
    data: Sequence[str],
    stock: bool,
    only: str,
    rounds: int,
    precision: str,
    device: str | None,
) -> Iterator[Row]:
    if unknown := [part for part in parts if part not in PARTS]:
        raise UsageError(f"`parts` must be among {', '.join(PARTS)}, got {unknown[0]!r}")
    sizes_fit = (batch_size is None or 1 <= batch_size <= _MAX_BATCH_SIZE) and (size is None or 32 <= size <= _MAX_SIDE)
    if not sizes_fit or rounds < 1:
        raise UsageError(
            f"`batch_size` must be in [1, {_MAX_BATCH_SIZE}], `size` in [32, {_MAX_SIDE}] and `rounds` at least 1, "
            f"got {batch_size}, {size} and {rounds}"
        )
    if precision not in ("auto", "fp32"):
        raise UsageError(f"`precision` must be auto or fp32, got {precision!r}")
    try:
        re.compile(only)
    except re.error as error:
        raise UsageError(f"`only` must be a regular expression, got {only!r} ({error})") from error
    torch_device = select_device(device)
    with tempfile.TemporaryDirectory() as directory:
        scratch, device_name = Path(directory), str(torch_device)
        workload = create_workload(model, size, scratch)
        logger.info(
            f"Timing {os.fspath(model)} at {workload.size[1]}x{workload.size[0]} on {describe_machine(torch_device)}."
        )
        exports = {"infer", "predict"} & set(parts) if device_name == "cpu" else set()
        if "predict" not in parts and not networks.selects_exported_files(only):
            exports = set()
        workloads = {"": (workload, networks.export_variants(workload, scratch / "files") if exports else {})}
        has_resnet = {"infer", "train"} & set(parts) and (not only or "ResNet" in only)
        if has_resnet and (resnet := create_resnet_baseline(workload, scratch)):
            files = networks.export_variants(resnet, scratch / "resnet") if "infer" in exports else {}
            workloads[f"ResNet-50 at {resnet.size[0]}"] = resnet, files

        def select_batch_size(pixels: int) -> int:
            return batch_size or max(2, min(_MAX_DEFAULT_BATCH_SIZE, pixels // (workload.size[0] * workload.size[1])))

        scenarios = [
            Scenario(False, count, device_name, precision)
            for count in {batch_size or 1: 0, select_batch_size(_INFERENCE_PIXELS): 0}
        ]
        scenarios = scenarios * ("infer" in parts) + [
            Scenario(True, max(2, select_batch_size(_TRAINING_PIXELS)), device_name, precision)
        ] * ("train" in parts)
        for scenario in scenarios:
            yield from networks.time_network(workloads, scenario, rounds, stock=stock, only=only)
        if "train" in parts and data:
            yield from pipelines.time_training(workload, data, device_name, scratch)
        if "predict" in parts:
            exported = {kind: file for kind, file in workloads[""][1].items() if kind == "exported"}
            yield from pipelines.time_prediction(workload, exported, list(data), device_name, scratch)


def format_table(rows: Iterable[Row]) -> Iterator[str]:
    """Yield the lines as the rows arrive. All rows of one `work` have the same keys."""
    for scenario, group in groupby(rows, lambda row: row["work"]):
        for number, row in enumerate(group):
            columns = [key for key in _COLUMNS if key in row]
            if not number:
                yield f"{scenario:<40}" + "".join(f"{_COLUMNS[key][0]:>15}" for key in columns)
            cells = ("" if row[key] is None else f"{row[key]:,.{_COLUMNS[key][1]}f}" for key in columns)
            yield f"  {row['path']:<38}" + "".join(f"{cell:>15}" for cell in cells)
