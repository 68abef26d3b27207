"""Trains `words` or `handwriting` on `recognizer_data.py`'s stream. The card of `words` says how to fill CORPUS."""

import argparse
import json
import re
import time
from collections import defaultdict, deque
from pathlib import Path

import msgspec
import numpy as np
import torch
from PIL import Image
from rapidfuzz.distance import Levenshtein
from recognizer_batches import stream_batches
from recognizer_data import ALPHABET, HEIGHT, MIXES, TrainingStream
from torch import Tensor, nn
from torch.nn import functional

from grcnn.engine.optimizers import Muon, step_optimizer
from grcnn.engine.recipe import Recipe
from grcnn.models.checkpoint import copy_weights, save_checkpoint
from grcnn.models.configs.recognition import TinyRecognizerConfig
from grcnn.models.factory import build_network, read_checkpoint
from grcnn.models.model_config import ModelConfig
from grcnn.runtime.allocator import retain_freed_memory
from grcnn.runtime.tuning import select_backend
from grcnn.transforms.preprocessing import Fit, Preprocessing

PREPROCESSING = Preprocessing(size=(HEIGHT, HEIGHT), fit=Fit.LINE, width_growth=1.15, mean=(0.5,), std=(0.5,))
WARMUP_STEPS = 100


def load_validation(directory: Path) -> dict[int, list[tuple[np.ndarray, str]]]:
    by_width = defaultdict(list)
    for name, text in (row.split("\t") for row in (directory / "gt.txt").read_text("utf-8").splitlines()):
        pixels = PREPROCESSING.prepare_image(Image.open(directory / name).convert("L"))
        by_width[pixels.shape[1]].append((pixels[..., 0], text))
    return by_width


@torch.no_grad()
def evaluate_network(network: nn.Module, samples: dict[int, list[tuple[np.ndarray, str]]], device: str) -> str:
    """Greedy decoding: caseless exact match, the same of letters and digits alone, and the latter's error rate."""
    pairs = []
    for group in samples.values():
        images = torch.from_numpy(np.stack([pixels for pixels, _ in group])).to(device)[:, None] / 127.5 - 1
        for path, (_, text) in zip(network(images).argmax(2).cpu(), group, strict=True):
            predicted = "".join(ALPHABET[index - 1] for index in path.unique_consecutive().tolist() if index)
            pairs.append((predicted.lower(), text.lower()))
    stripped = [[re.sub(r"[\W_]", "", text) for text in pair] for pair in pairs]
    error_rate = sum(Levenshtein.distance(*pair) for pair in stripped) / sum(len(text) for _, text in stripped)
    return " ".join(f"{np.mean([a == b for a, b in rows]):.3f}" for rows in (pairs, stripped)) + f" {error_rate:.3f}"


def create_optimizers(network: nn.Module, learning_rate: float) -> list[torch.optim.Optimizer]:
    """Muon for the hidden matrices and dense filters, AdamW for the rest."""
    matrices, others = [], []
    for name, parameter in network.named_parameters():
        is_hidden_matrix = parameter.ndim > 1 and parameter.shape[1] > 3 and not name.startswith("head.")
        (matrices if is_hidden_matrix else others).append(parameter)
    recipe = Recipe(lr=learning_rate, momentum=0.95, weight_decay=0.04)
    return [
        Muon([{"params": matrices, "peak_lr": learning_rate}], recipe, torch.bfloat16),
        torch.optim.AdamW(
            [{"params": others, "peak_lr": 0.15 * learning_rate}], betas=(0.9, 0.99), weight_decay=0.01, fused=True
        ),
    ]


def compute_ctc_loss(logits: Tensor, labels: Tensor) -> Tensor:
    """The loss for each 25 frames. `labels` are zero-padded, and on the host."""
    lengths = (labels > 0).sum(1)
    targets = labels[:, : max(int(lengths.max()), 1)].long().to(logits.device, non_blocking=True)
    frame_counts = torch.full_like(lengths, logits.shape[1])
    log_probabilities = logits.log_softmax(2).transpose(0, 1)
    loss = functional.ctc_loss(log_probabilities, targets, frame_counts, lengths, reduction="sum", zero_infinity=True)
    return loss * (25 / logits.shape[:2].numel())


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--minutes", type=float, required=True)
    parser.add_argument("--from", dest="source", help="a crnn_tiny model with the same alphabet")
    parser.add_argument("--freeze", nargs="*", default=[], help="stages of the encoder, such as stem and stage0")
    parser.add_argument("--mix", choices=MIXES, default="words")
    parser.add_argument("--validate-on", type=Path, nargs="*", default=[], help="directories with a gt.txt")
    parser.add_argument("--lr", type=float, default=0.008)
    parser.add_argument("--batch-columns", type=int, default=131_072, help="batch size times image width")
    parser.add_argument("--workers", type=int, default=8, help="0 renders each batch in this process")
    parser.add_argument("--device", default="cuda")
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments()
    deadline, device = time.monotonic() + 60 * arguments.minutes, arguments.device
    retain_freed_memory()
    stream = TrainingStream(arguments.corpus, arguments.mix)
    batches = stream_batches(stream, arguments.batch_columns, arguments.workers, device)
    network_config = TinyRecognizerConfig(num_classes=len(ALPHABET))
    network = build_network(network_config)
    if arguments.source:
        network.load_state_dict(read_checkpoint(arguments.source)[1])
    network.to(device, memory_format=torch.channels_last)
    config = ModelConfig(
        task="read",
        architecture="crnn_tiny",
        network=msgspec.structs.asdict(network_config),
        preprocessing=PREPROCESSING,
        labels=list(ALPHABET),
    )
    validation = {directory.name: load_validation(directory) for directory in arguments.validate_on}
    for name in arguments.freeze:
        network.encoder.convolutions.get_submodule(name).requires_grad_(False)
    optimizers = create_optimizers(network, arguments.lr)
    forward = select_backend(torch.device(device)).prepare_training(network, bf16=True, fused=True)

    step, progress, next_report, start_time, losses = 0, 0.0, 0.1, 0.0, deque(maxlen=200)
    while progress < 1:
        images, labels = next(batches)
        with torch.autocast(device, torch.bfloat16):
            logits = forward(images)
        loss = compute_ctc_loss(logits, labels)
        loss.backward()
        losses.append(loss.detach())
        nn.utils.clip_grad_norm_(network.parameters(), 5.0)
        for optimizer in optimizers:
            step_optimizer(optimizer, min((step + 1) / WARMUP_STEPS, 1, (1 - progress) / 0.8))
            optimizer.zero_grad()
        step, start_time = step + 1, start_time or time.monotonic()
        progress = (time.monotonic() - start_time) / max(deadline - start_time, 1)
        if progress >= min(next_report, 1):
            next_report += 0.15
            weights = {key: value.half() if value.ndim > 1 else value for key, value in copy_weights(network).items()}
            save_checkpoint(arguments.out, config, weights)
            record = {"seconds": round(time.monotonic() - start_time), "steps": step}
            record["loss"] = round(torch.stack(list(losses)).mean().item(), 3)
            record |= {name: evaluate_network(network.eval(), samples, device) for name, samples in validation.items()}
            print(json.dumps(record), flush=True)
            network.train()


if __name__ == "__main__":
    main()
