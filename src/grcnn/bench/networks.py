"""Times the network alone: a training step, and inference in torch and from ONNX files."""

import re
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from grcnn.bench import variants
from grcnn.bench.timing import time_variants
from grcnn.bench.variants import PreparedVariant, Scenario
from grcnn.bench.workloads import Workload
from grcnn.deploy.exporter import create_exporter
from grcnn.deploy.int8_layers import calibrate_ranges, quantize_convolutions
from grcnn.deploy.rewrites import copy_to_cpu, replace_with_onnx_operators, rewrite_for_export
from grcnn.runtime.onnx.sessions import list_installed_runtimes

type Row = dict[str, Any]
type Files = dict[str, Path]


def selects_exported_files(only: str) -> bool:
    """Whether the regex `only` can match a path that runs from an ONNX file."""
    kinds, runtimes = ("unchanged", "exported", "int8"), list_installed_runtimes()
    return (
        not only or "ResNet" in only or any(re.search(only, f"{kind}, {name}") for kind in kinds for name in runtimes)
    )


def export_variants(workload: Workload, directory: Path) -> Files:
    """The INT8 file has every layer quantized, and is fit only for timing."""
    config, network, inputs = workload.load_model(2)
    export, rewritten = create_exporter(config, network), rewrite_for_export(copy_to_cpu(network))
    modules = {"unchanged": replace_with_onnx_operators(copy_to_cpu(network)), "exported": rewritten}
    modules["int8"] = quantize_convolutions(rewritten, calibrate_ranges(rewritten, [inputs]))
    directory.mkdir()
    for name, item in modules.items():
        (directory / f"{name}.onnx").write_bytes(export(item))
    return {name: directory / f"{name}.onnx" for name in modules}


def time_network(
    workloads: dict[str, tuple[Workload, Files]], scenario: Scenario, rounds: int, *, stock: bool, only: str = ""
) -> Iterator[Row]:
    """The model has the empty name; baselines run only tuned and from their files. `only` filters by regex."""
    model, entries = workloads[""][0], dict[str, Callable[[], PreparedVariant]]()
    if stock:
        entries["stock"] = partial(variants.prepare_stock, model, scenario)
    for name, (workload, files) in workloads.items():
        entries[f"{name} tuned".strip()] = partial(variants.prepare_tuned, workload, scenario)
        inputs = workload.load_model(scenario.batch_size)[2].numpy()
        for kind, file in () if scenario.is_training else files.items():
            for runtime in list_installed_runtimes()[: 1 if name else None]:
                if not name or kind != "exported":
                    entries[f"{name} {kind}, {runtime}".strip()] = partial(variants.prepare_onnx, file, runtime, inputs)
    plain: dict[str, Callable[[], PreparedVariant]] = {"plain": partial(variants.prepare_plain, model, scenario)}
    plain, entries = ({path: item[path] for path in item if re.search(only, path)} for item in (plain, entries))
    # With a large batch, plain is slow and takes as much memory as all the others, so it runs separately.
    is_separate = scenario.batch_size > 1 and scenario.device == "cpu"
    measurements = (
        time_variants(plain, 1) | time_variants(entries, rounds)
        if is_separate
        else time_variants(plain | entries, rounds)
    )
    title = f"{'Training step' if scenario.is_training else 'Inference'}, batch {scenario.batch_size}"
    base = next((path for path in ("stock", "plain") if path in measurements), None)
    for path, measurement in measurements.items():
        ratio = {f"over_{base}": measurements[base]["milliseconds"] / measurement["milliseconds"]} if base else {}
        yield {"work": title, "path": path} | measurement | ratio
