"""The gated ResNets against timm's own, and what they give on few images.

python benchmarks/pretrained.py logits --data PHOTOGRAPHS
python benchmarks/pretrained.py few --data CIFAR10 --out DIR [--models gated ungated tiny]
"""

import argparse
import random
import shutil
import time
from pathlib import Path

import numpy as np
import timm
import torch

import grcnn
from grcnn.analysis import gate_statistics
from grcnn.io.inputs import iter_inputs
from grcnn.models.imagenet import IMAGENET_INPUTS
from grcnn.transforms.preprocessing import Preprocessing

ALL_STAGES = {"cache_features": False, "linear_probe": False}
MODELS = {
    "gated": {"model": "gated_resnet18", "settings": ALL_STAGES},
    "ungated": {"model": "gated_resnet18", "settings": ALL_STAGES | {"gated": False}},
    "tiny": {"model": "grcnn_tiny"},
}


def prepare_batch(images, preprocessing):
    return torch.from_numpy(preprocessing.normalize(np.stack([preprocessing.prepare_input(image) for image in images])))


@torch.no_grad()
def compare_logits(options):
    inputs = prepare_batch(iter_inputs(options.data), Preprocessing(**IMAGENET_INPUTS))
    gated = grcnn.create_model("gated_resnet50", pretrained=True).eval()
    reference = timm.create_model("resnet50.a1_in1k", pretrained=True).eval()
    difference = max((gated(batch) - reference(batch)).abs().max() for batch in inputs.split(4))
    print(f"gated_resnet50 on {len(inputs)} images: its logits differ from timm's by at most {difference:.2g}")


def measure_few_shot(options):
    rng, train = random.Random(0), options.out / "train"
    for directory in sorted((options.data / "train").iterdir()):
        (train / directory.name).mkdir(parents=True, exist_ok=True)
        for file in rng.sample(sorted(directory.iterdir()), 300)[:100]:  # the other 200 chose the recipe
            shutil.copy(file, train / directory.name)
    data = {"train": train, "test": options.data / "test"}
    for name in options.models:
        start = time.monotonic()
        run = grcnn.train(data=data, out=options.out / name, **MODELS[name])
        print(f"{name}: {run.metrics['test_accuracy']:.2%} in {(time.monotonic() - start) / 60:.1f} minutes")
        if name == "gated":
            inputs = prepare_batch(list(iter_inputs(train))[::5], grcnn.load(run).config.preprocessing)
            for layer, gates in gate_statistics(run.network.cpu(), inputs.split(8)).items():
                print(f"  {layer}: mean {gates.mean.mean():.3f}; deviation between images {gates.spread.mean():.4f}")


parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("part", choices=["logits", "few"])
parser.add_argument("--data", type=Path, required=True)
parser.add_argument("--out", type=Path, default=Path("runs/few"))
parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
arguments = parser.parse_args()
{"logits": compare_logits, "few": measure_few_shot}[arguments.part](arguments)
