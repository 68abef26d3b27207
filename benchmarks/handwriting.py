"""An ablation of the handwriting recognizers, and the value accuracy and throughput of `amounts`.

python benchmarks/handwriting.py ideas --mnist DIRECTORY --out runs/ideas
python benchmarks/handwriting.py amounts --mnist DIRECTORY --out runs/ideas [--model amounts] [--crops LIST]
"""

import argparse
import shutil
import time
from pathlib import Path

import numpy as np

import grcnn
from grcnn.datasets.text_layouts import read_text_source
from grcnn.read.decoding.grammars import create_amount_format
from grcnn.read.decoding.rejection import parse_amount

AMOUNTS = {"sketched_share": 0, "printed_share": 0, "rubbish_share": 0, "amount_share": 1, "difficulty": 0.5}
ABLATION = {"alphabet": "0123456789.,", **AMOUNTS}
STRINGS, CHARACTERS_IN_A_STRING = 12_000, 5
LENET, SMALL_GRCNN = {"backbone": "lenet5"}, {"widths": (16, 32, 48, 64), "steps": (1, 1, 1, 1)}
LOSSES = ("viterbi", "discriminative_viterbi", "forward", "discriminative_forward")
# Name, architecture, settings, and the run to start from.
RUNS = [
    ("isolated", "segmenter", LENET | {"longest_text": 1, "generated": STRINGS * CHARACTERS_IN_A_STRING}, None),
    *((loss, "segmenter", LENET | {"loss": loss}, "isolated") for loss in LOSSES),
    ("segmenter-lenet5", "segmenter", LENET, None),
    ("sdnn-lenet5", "sdnn", LENET, None),
    ("segmenter-grcnn", "segmenter", SMALL_GRCNN, None),
    ("sdnn-grcnn", "sdnn", SMALL_GRCNN, None),
]


def generate_test_set(mnist, out, name, count, settings):
    digits = out / "test-digits"
    digits.mkdir(parents=True, exist_ok=True)
    for file in mnist.glob("t10k*"):
        shutil.copy(file, digits)
    if not (out / name / "gt.txt").exists():
        grcnn.generate(out / name, count, settings=settings | {"draw": "handwriting", "hands": digits})
    return read_text_source(out / name)["all"]


def compute_value_accuracy(recognizer, samples, **options):
    amount_format, readings = create_amount_format("any"), recognizer(samples.images, **options)
    pairs = zip(samples.labels, readings, strict=True)
    return np.mean(
        [
            parse_amount(label, amount_format) == parse_amount(reading.text or "", amount_format)
            for label, reading in pairs
        ]
    )


def run_ablation(options):
    test = generate_test_set(options.mnist, options.out, "test", 1000, ABLATION)
    for name, architecture, settings, source in RUNS:
        run = options.out / name
        if not (run / "plots").exists():
            settings = ABLATION | {"hands": options.mnist, "generated": STRINGS, "batch_size": 32} | settings
            grcnn.train(
                architecture, "generated", run, epochs=1, settings=settings, init_from=source and options.out / source
            )
        recognizer = grcnn.load(run)
        free, constrained = (
            compute_value_accuracy(recognizer, test),
            compute_value_accuracy(recognizer, test, amounts="any"),
        )
        print(f"{name}: {free:.1%}; with the grammar {constrained:.1%}", flush=True)


def benchmark_amounts(options):
    recognizer = grcnn.load(options.model)
    for difficulty in (0, 0.5, 1):
        test = generate_test_set(
            options.mnist, options.out, f"amounts-{difficulty}", 2000, AMOUNTS | {"difficulty": difficulty}
        )
        metrics = grcnn.evaluate(recognizer, options.out / f"amounts-{difficulty}", protocol="value")
        throughput = measure_throughput(recognizer, test)
        print(f"difficulty {difficulty}: {metrics['accuracy']:.1%} of the values are right; {throughput}")
    for samples in read_text_source(options.crops).values() if options.crops else ():
        print(f"{options.crops}: {measure_throughput(recognizer, samples)}")


def measure_throughput(recognizer, samples):
    files, started = [image.name for image in samples.images], time.perf_counter()
    recognizer(files)
    return f"{len(files) / (time.perf_counter() - started):.0f} fields a second"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["ideas", "amounts"])
    parser.add_argument("--mnist", type=Path, required=True)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--model", default="amounts")
    parser.add_argument("--crops")
    arguments = parser.parse_args()
    {"ideas": run_ablation, "amounts": benchmark_amounts}[arguments.part](arguments)
