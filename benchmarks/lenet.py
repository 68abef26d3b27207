"""LeNet-5 by the paper's recipes, three seeds each; then beside a fully connected network on transformed digits.

python benchmarks/lenet.py --data MNIST_DIR --out DIR
"""

import argparse
import multiprocessing
import statistics
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torchvision.transforms import InterpolationMode
from torchvision.transforms.functional import affine

import grcnn
from grcnn.classify.dataset import ClassificationDataset
from grcnn.datasets.sources import read_source
from grcnn.utils.cpu import get_cpu_count

RECIPES, SEEDS = ("paper-mnist", "paper-mnist-distorted"), range(3)
TRANSFORMS = {
    "none": {},
    "shifted 2 pixels": {"translate": [2, 0]},
    "shifted 3 pixels": {"translate": [3, 0]},
    "scaled by 0.7": {"scale": 0.7},
    "scaled by 1.3": {"scale": 1.3},
    "rotated 15 degrees": {"angle": 15},
    "rotated 30 degrees": {"angle": 30},
}


def measure_test_error(data, out, recipe, seed):
    torch.set_num_threads(1)  # one update follows another, so a run has no use for more
    run = grcnn.train(model="lenet5", data=data, out=out / f"{recipe}-{seed}", recipe=recipe, seed=seed, device="cpu")
    return 1 - run.metrics["test_accuracy"]


def train_fully_connected(data, out, preprocessing):
    """The paper's 300-100 network, on the same inputs and, like that LeNet-5, on undistorted digits."""
    network = nn.Sequential(
        nn.Flatten(), nn.Linear(1024, 300), nn.Tanh(), nn.Linear(300, 100), nn.Tanh(), nn.Linear(100, 10)
    )
    settings = {name: getattr(preprocessing, name) for name in ("size", "border", "mean", "std")}
    settings |= {"optimizer": "adamw", "shift": 0, "zoom": 0, "rotate": 0, "mirror": False}
    return grcnn.train(model=network, data=data, out=out / "dense", epochs=15, settings=settings, device="cpu").network


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True)
    parser.add_argument("--out", required=True, type=Path)
    options = parser.parse_args()
    with ProcessPoolExecutor(get_cpu_count(), multiprocessing.get_context("spawn")) as pool:
        runs = {
            r: [pool.submit(measure_test_error, options.data, options.out, r, seed) for seed in SEEDS] for r in RECIPES
        }
    for recipe, futures in runs.items():
        errors = [future.result() for future in futures]
        print(f"{recipe}: {', '.join(f'{error:.2%}' for error in errors)}; mean {statistics.mean(errors):.2%}")

    lenet = grcnn.load(options.out / f"{RECIPES[0]}-0", device="cpu")
    networks = {
        "lenet5": lenet.network,
        "dense": train_fully_connected(options.data, options.out, lenet.config.preprocessing),
    }
    dataset = ClassificationDataset(read_source(options.data)["test"], lenet.config)
    digits = torch.from_numpy(dataset.get_inputs(np.arange(len(dataset))))
    identity = {
        "angle": 0,
        "translate": [0, 0],
        "scale": 1.0,
        "shear": [0.0],
        "interpolation": InterpolationMode.BILINEAR,
    }
    for name, transform in TRANSFORMS.items():
        transformed = affine(digits + 0.1, **identity | transform) - 0.1
        with torch.no_grad():
            errors = {
                key: (net(transformed).argmax(1).numpy() != dataset.targets).mean() for key, net in networks.items()
            }
        print(f"{name}: {', '.join(f'{key} {error:.1%}' for key, error in errors.items())}")
