"""Measures a recognizer's throughput and latency from image files, and the generator's cost in a training step.

python benchmarks/words.py --data DIRECTORY [--model words] [--fonts DIRECTORY --words FILE]
"""

import argparse
import time

import numpy as np
import torch

import grcnn
from grcnn.datasets.text_layouts import read_text_source
from grcnn.engine.train_step import TrainStep
from grcnn.read.generator import GeneratorSettings, WordGenerator
from grcnn.read.training.losses import ctc_loss
from grcnn.read.training.recipes import ReadRecipe
from grcnn.runtime.tuning import select_tuning


def time_call(function, *arguments, **options):
    start = time.perf_counter()
    result = function(*arguments, **options)
    return time.perf_counter() - start, result


def measure_prediction(model, data):
    files = [image.name for samples in read_text_source(data).values() for image in samples.images]
    seconds, predictor = time_call(grcnn.load, model)
    print(f"loading: {seconds:.2f} s, and {time_call(predictor, files[0])[0]:.2f} s for the first word")
    for name in ("first", "second"):
        print(f"{name} pass: {len(files) / time_call(predictor, files)[0]:.0f} words a second")
    print(f"one at a time: {1000 * np.median([time_call(predictor, file)[0] for file in files[:200]]):.1f} ms")


def measure_generator(settings, steps=40, warm_up=150):
    """Generation and training steps alternate. The warm-up renders the fonts' glyphs."""
    generator, recipe = WordGenerator(settings), ReadRecipe()
    network = grcnn.create_model("crnn_tiny", num_classes=len(generator.alphabet))
    sample = torch.zeros(1, 1, 32, 96)
    train_step = TrainStep(
        network, sample, recipe, select_tuning(sample.device, "auto", compiled=False, to_fuse=network)
    )
    for seed in range(-warm_up, 0):
        generator.batch(seed, recipe.batch_size, 32, 1)
    generation_times, step_times = [], []
    for seed in range(2 * steps):  # the first half prepares each width's convolutions
        seconds, (pixels, texts) = time_call(generator.batch, seed, recipe.batch_size, 32, 1)
        inputs = torch.from_numpy(pixels).permute(0, 3, 1, 2) / 127.5 - 1
        labels = [torch.tensor([1 + generator.alphabet.index(character) for character in text]) for text in texts]
        targets = torch.nn.utils.rnn.pad_sequence(labels, batch_first=True)
        generation_times.append(seconds)
        step_times.append(
            time_call(train_step.run_step, [lambda run, x=inputs, y=targets: ctc_loss(run(x), y)], 0, 1)[0]
        )
    ratio = sum(generation_times[steps:]) / sum(step_times[steps:])
    print(f"the generator adds {ratio:.1%} to a training step of crnn_tiny")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True)
    parser.add_argument("--model", default="words")
    parser.add_argument("--fonts", action="append", default=[])
    parser.add_argument("--words", action="append", default=[])
    options = parser.parse_args()
    measure_prediction(options.model, options.data)
    if options.fonts:
        measure_generator(GeneratorSettings(fonts=tuple(options.fonts), word_lists=tuple(options.words)))
