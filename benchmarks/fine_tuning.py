"""Compares default fine-tuning with a standard timm ResNet-18 fine-tune, in accuracy and CPU time.

    python benchmarks/fine_tuning.py DATA... [--split test] [--only grcnn|timm]

Each DATA has `train/CLASS/*` and the scored split. Timing covers loading the weights and images, and training.
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import timm
import torch
from torch.utils.data import DataLoader
from torchvision.datasets import ImageFolder

import grcnn

type Evaluate = Callable[[Path], float]
EPOCHS, BATCH_SIZE, LEARNING_RATE = 10, 32, 1e-3


def train_timm(data: Path, _output_directory: str) -> Evaluate:
    """All layers at 224 pixels: AdamW, a one-cycle schedule, random crops and flips, and bf16 where the CPU has it."""
    torch.manual_seed(0)
    dataset = ImageFolder(data / "train", timm.data.create_transform(224, True, scale=(0.5, 1), color_jitter=0))
    network = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=len(dataset.classes))
    network.to(memory_format=torch.channels_last)
    loader = DataLoader(dataset, BATCH_SIZE, shuffle=True)
    optimizer = torch.optim.AdamW(network.parameters(), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, LEARNING_RATE, EPOCHS * len(loader))

    def compute_logits(images: torch.Tensor) -> torch.Tensor:
        with torch.autocast("cpu", enabled=torch.cpu._is_avx512_bf16_supported()):
            return network(images.to(memory_format=torch.channels_last)).float()

    for _ in range(EPOCHS):
        for images, targets in loader:
            torch.nn.functional.cross_entropy(compute_logits(images), targets).backward()
            optimizer.step()
            optimizer.zero_grad()
            schedule.step()

    @torch.no_grad()
    def evaluate(split: Path) -> float:
        network.eval()
        batches = DataLoader(ImageFolder(split, timm.data.create_transform(224)), BATCH_SIZE)
        correct = [compute_logits(images).argmax(1) == targets for images, targets in batches]
        return torch.cat(correct).float().mean().item()

    return evaluate


def train_grcnn(data: Path, output_directory: str) -> Evaluate:
    run = grcnn.train(data=data / "train", out=output_directory, device="cpu")
    return lambda split: grcnn.evaluate(run, split, device="cpu")["accuracy"]


def main() -> None:
    trainers = {"timm": train_timm, "grcnn": train_grcnn}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="+")
    parser.add_argument("--split", nargs="+", default=["test"])
    parser.add_argument("--only", choices=trainers)
    arguments = parser.parse_args()
    for data in arguments.data:
        for name in [arguments.only] if arguments.only else trainers:
            with tempfile.TemporaryDirectory() as output_directory:
                cpu_start, wall_start = time.process_time(), time.perf_counter()
                evaluate = trainers[name](data, output_directory)
                cpu_seconds, wall_seconds = time.process_time() - cpu_start, time.perf_counter() - wall_start
                for split in arguments.split:
                    print(
                        f"{data.name}\t{name}\t{split} accuracy {evaluate(data / split):.3f}"
                        f"\t{cpu_seconds:.1f} s CPU\t{wall_seconds:.1f} s elapsed",
                        flush=True,
                    )


if __name__ == "__main__":
    main()
