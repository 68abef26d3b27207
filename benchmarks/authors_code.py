"""Times the tuned path beside the GRCNN authors' own networks, under channels-last and `torch.compile`.

    git clone https://github.com/Jianf-Wang/GRCNN
    python benchmarks/authors_code.py GRCNN [--precision fp32|auto] [--only grcnn55] [--data cifar10]

With `--data`, the training step is also compared with the second epoch of `grcnn train`, which includes data loading
and augmentation. `ceiling` is the time that the network's FLOPs would take at the rate of one large convolution.
"""

import argparse
import importlib
import json
import math
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import torch

from grcnn.bench.timing import time_variants
from grcnn.bench.variants import PreparedVariant, Scenario, prepare_compiled, prepare_tuned
from grcnn.bench.workloads import create_workload
from grcnn.runtime.allocator import retain_freed_memory
from grcnn.runtime.cost_model import measure_cost

CASES = {  # the authors' package, the input size, and the scenario
    "grcnn55": ("imagenet", 224, Scenario(False, 1, "cpu")),
    "skgrcnn55": ("imagenet", 224, Scenario(False, 8, "cpu")),
    "grcnn56": ("cifar", 32, Scenario(True, 32, "cpu")),
}
STEPS_PER_EPOCH = 10
CONVOLUTION_SHAPE = 8, 256, 56, 56
CONVOLUTION_FLOPS = 2 * 9 * CONVOLUTION_SHAPE[1] * math.prod(CONVOLUTION_SHAPE)


def prepare_authors_network(checkout: Path, name: str, scenario: Scenario) -> PreparedVariant:
    package, size, _ = CASES[name]
    sys.path.insert(0, str(checkout / "models" / package))
    network = getattr(importlib.import_module("GRCNN"), name)().train(scenario.is_training)
    return prepare_compiled(network, torch.randn(scenario.batch_size, 3, size, size), scenario)


def prepare_convolution(scenario: Scenario) -> PreparedVariant:
    retain_freed_memory()
    options = {"dtype": torch.bfloat16 if scenario.bf16 else torch.float32, "memory_format": torch.channels_last}
    inputs, channels = torch.randn(CONVOLUTION_SHAPE).to(**options), CONVOLUTION_SHAPE[1]
    weight = torch.randn(channels, channels, 3, 3).to(**options)
    return PreparedVariant(lambda: torch.conv2d(inputs, weight, padding=1))


def measure_command_throughput(name: str, scenario: Scenario, data: str, output_directory: Path) -> float:
    """Return the images per second of the second epoch."""
    settings = f"precision={scenario.precision}", f"max_images={STEPS_PER_EPOCH * scenario.batch_size}"
    arguments = ["--model", name, "--data", data, "--epochs", "2", "--batch-size", str(scenario.batch_size)]
    arguments += ["--out", str(output_directory), *(word for setting in settings for word in ("--set", setting))]
    subprocess.run([sys.executable, "-m", "grcnn", "train", "--device", "cpu", *arguments], check=True)
    return json.loads((output_directory / "metrics.jsonl").read_text().splitlines()[-1])["samples_per_second"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("--precision", choices=("fp32", "auto"), default="fp32")
    parser.add_argument("--only", choices=CASES, nargs="+", default=list(CASES))
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--data")
    arguments = parser.parse_args()
    for name in arguments.only:
        scenario = CASES[name][2]._replace(precision=arguments.precision)
        with tempfile.TemporaryDirectory() as directory:
            workload = create_workload(name, None, Path(directory))
            flops = measure_cost(*workload.load_model(1)[1:]).flops * scenario.batch_size
            variants = {
                "authors": partial(prepare_authors_network, arguments.checkout, name, scenario),
                "tuned": partial(prepare_tuned, workload, scenario),
                "ceiling": partial(prepare_convolution, scenario),
            }
            measurements = time_variants(variants, arguments.rounds)
            milliseconds = {variant: values["milliseconds"] for variant, values in measurements.items()}
            milliseconds["ceiling"] *= flops * (3 if scenario.is_training else 1) / CONVOLUTION_FLOPS
            if scenario.is_training and arguments.data:
                throughput = measure_command_throughput(name, scenario, arguments.data, Path(directory, "run"))
                milliseconds["command"] = 1000 * scenario.batch_size / throughput
        for variant, value in milliseconds.items():
            print(
                f"{name}\tbatch {scenario.batch_size}\t{'bf16' if scenario.bf16 else 'fp32'}\t{variant}"
                f"\t{value:.1f} ms\t{milliseconds['authors'] / value:.2f} times",
                flush=True,
            )


if __name__ == "__main__":
    main()
