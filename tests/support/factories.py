"""Factories for small synthetic datasets and models."""

import gzip
import struct
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageDraw
from safetensors.torch import load_file

import grcnn

QUICK = {"widths": (8, 16), "steps": (1, 2)}
QUICK_FLAGS = ("--set", "widths=8,16", "--set", "steps=1,2")
TASKS = ("classify", "read", "detect")
FORMAT1_DIRECTORY = Path(__file__).parents[1] / "data" / "format1"  # an interrupted run of each task
SHAPES = ("bar", "cross", "disc")


def draw_shape(kind, rng, side=16):
    image = Image.fromarray(rng.integers(0, 60, (side, side, 3), dtype=np.uint8))
    draw, color = ImageDraw.Draw(image), tuple(rng.integers(150, 256, 3).tolist())
    (x, y), r = side / 2 + rng.uniform(-side / 8, side / 8, 2), side * rng.uniform(0.22, 0.33)
    if kind == "disc":
        draw.ellipse([x - r, y - r, x + r, y + r], color)
    if kind == "ring":
        draw.ellipse([x - r, y - r, x + r, y + r], outline=color)
    if kind in ("bar", "cross"):
        draw.line([x - r, y, x + r, y], color, side // 8)
    if kind == "cross":
        draw.line([x, y - r, x, y + r], color, side // 8)
    if kind in ("one", "other"):  # arrows, each the horizontal flip of the other
        tip = r if kind == "one" else -r
        draw.polygon([x + tip, y, x - tip, y - r, x - tip, y + r], color)
    return image


def write_shapes(directory, count_per_class, kinds=SHAPES, seed=0, side=16, suffix="png"):
    rng = np.random.default_rng(seed)
    for kind in kinds:
        (directory / kind).mkdir(parents=True)
        for index in range(count_per_class):
            draw_shape(kind, rng, side).save(directory / kind / f"{index}.{suffix}")
    return directory


def write_idx(path, array):
    content = struct.pack(f">4B{array.ndim}I", 0, 0, 8, array.ndim, *array.shape) + array.astype(np.uint8).tobytes()
    path.write_bytes(gzip.compress(content) if path.suffix == ".gz" else content)


def read_saved_weights(run_directory):
    return load_file(run_directory / "model" / "model.safetensors")


def have_same_weights(first, second):
    first, second = read_saved_weights(first), read_saved_weights(second)
    return first.keys() == second.keys() and all(first[key].equal(second[key]) for key in first)


def create_perturbed_model(architecture, **settings):
    """In eval mode, with statistics and affine terms that folding could get wrong."""
    torch.manual_seed(0)
    network = grcnn.create_model(architecture, **settings)
    for module in network.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            for tensor in (*module.parameters(), module.running_mean, module.running_var):
                tensor.data += 0.3 * torch.rand_like(tensor)
    return network.eval()
