"""Pretrain `dbnet` on generated pages and scenes, for a fixed time, on one device.

Rendering an image takes longer than training on it, so the rendered images stay in a ring buffer on the device, where
each step crops and degrades a batch of them. There the whole step is one CUDA graph.
"""

import argparse
import copy
import math
import multiprocessing
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from itertools import count, islice, product
from pathlib import Path

import cv2
import numpy as np
import torch

import grcnn
from grcnn.detect_text.augment import augment_batch
from grcnn.detect_text.generator.generator import PageGenerator, PageGeneratorSettings
from grcnn.detect_text.losses import compute_losses
from grcnn.detect_text.planning import PREPROCESSING, create_model_config
from grcnn.detect_text.targets import MAX_LINE_COUNT, encode_lines
from grcnn.engine.optimizers import create_optimizers, step_optimizer, update_ema
from grcnn.engine.recipe import Recipe
from grcnn.models.checkpoint import copy_weights, save_checkpoint
from grcnn.models.configs.text_detection import DBNetConfig
from grcnn.models.detection.dbnet import DBNet
from grcnn.models.factory import load_model
from grcnn.models.model_config import MODEL_DIRECTORY
from grcnn.runtime.allocator import retain_freed_memory

IMAGE_SIZE = 768
MEAN, STD = PREPROCESSING.mean[0], PREPROCESSING.std[0]
INITIAL_IMAGE_COUNT = 100
WARMUP_STEP_COUNT = 100
EMA_DECAY = 0.99  # for each group of five steps


@cache
def get_generator(settings: PageGeneratorSettings) -> PageGenerator:
    cv2.setNumThreads(1)
    return PageGenerator(settings)


def render_windows(settings: PageGeneratorSettings, seed: int, size: int) -> list[tuple[np.ndarray, ...]]:
    """One generated image, cut into windows of `size` pixels a side, each with its encoded lines."""
    image, polygons, ignored = get_generator(settings).generate_image(seed, IMAGE_SIZE)
    origins = product(range(0, IMAGE_SIZE - size + 1, size), repeat=2)
    return [
        (image[y : y + size, x : x + size], *encode_lines(polygons - np.float32([x, y]), ignored, size, size))
        for x, y in origins
    ]


class ImagePool:
    """A ring buffer of windows on the device, which worker processes keep filling."""

    def __init__(self, settings: PageGeneratorSettings, options: argparse.Namespace) -> None:
        self.capacity, self.image_count, self.window_count = options.pool_size, 0, 0
        size = min(options.crop_size * 3 // 2, IMAGE_SIZE)
        self.executor = ProcessPoolExecutor(options.workers, multiprocessing.get_context("spawn"))
        self.tasks = (self.executor.submit(render_windows, settings, seed, size) for seed in count(options.seed << 32))
        self.futures = deque(islice(self.tasks, 16 * options.workers))
        layouts = ((size, size, 3), torch.uint8), ((size, size), torch.int16), ((MAX_LINE_COUNT, 4, 2), torch.float32)
        self.buffers = [
            torch.empty(self.capacity, *shape, dtype=dtype, device=options.device) for shape, dtype in layouts
        ]
        self.filled_count = torch.zeros((), device=options.device)

    def collect_images(self, min_count: int, max_count: float) -> None:
        while self.image_count < min_count or (self.futures[0].done() and self.image_count < max_count):
            for window in self.futures.popleft().result():
                for buffer, array in zip(self.buffers, window, strict=True):
                    buffer[self.window_count % self.capacity] = torch.from_numpy(array)
                self.window_count += 1
            self.futures.append(next(self.tasks))
            self.image_count += 1
        self.filled_count.fill_(min(self.window_count, self.capacity))

    def sample_batch(self, batch_size: int) -> list[torch.Tensor]:
        positions = torch.rand(batch_size, device=self.filled_count.device) * (self.filled_count - 0.01)
        return [buffer.index_select(0, positions.long()) for buffer in self.buffers]


def capture_graph(run_step: Callable[[], None]) -> Callable[[], None]:
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(3):
            run_step()
    torch.cuda.current_stream().wait_stream(stream)
    with torch.cuda.graph(graph):
        run_step()
    return graph.replay


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--minutes", type=float, default=18)
    for name in ("--fonts", "--backgrounds", "--text-files", "--handwritten-lines"):
        parser.add_argument(name, nargs="+", default=[])
    parser.add_argument("--validation", type=Path, nargs="+", default=[], help="data sets, for the log")
    parser.add_argument("--from", dest="init_from", help="a model to start from; also change --seed")
    parser.add_argument("--images-per-step", type=float, default=math.inf, help="limits rendering, on a CPU")
    parser.add_argument("--checkpoint-minutes", type=float, default=2)
    parser.add_argument("--scene-fraction", type=float, default=0.5)
    parser.add_argument("--learning-rate", type=float, default=0.012)
    parser.add_argument("--batch-size", type=int, default=24)
    parser.add_argument("--crop-size", type=int, default=512)
    parser.add_argument("--pool-size", type=int, default=3500, help="windows on the device, 3 MB each at most")
    parser.add_argument("--workers", type=int, default=3)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--eager", action="store_true", help="train without a CUDA graph")
    return parser.parse_args()


def main() -> None:
    start, options = time.monotonic(), parse_options()
    deadline, is_cuda = start + 60 * options.minutes, options.device == "cuda"
    options.out.mkdir(parents=True, exist_ok=True)
    paths = {
        name: tuple(getattr(options, name)) for name in ("fonts", "backgrounds", "text_files", "handwritten_lines")
    }
    pool = ImagePool(PageGeneratorSettings(**paths, scene_fraction=options.scene_fraction), options)
    retain_freed_memory()
    torch.manual_seed(options.seed)
    torch.backends.cudnn.benchmark = True
    network = load_model(options.init_from)[1].train() if options.init_from else DBNet(DBNetConfig())
    network.to(options.device, memory_format=torch.channels_last)
    average = copy.deepcopy(network).eval()
    recipe = Recipe(optimizer="muon", lr=options.learning_rate, momentum=0.9, weight_decay=0.03, adam_ratio=0.2)
    optimizers = create_optimizers(network, recipe, torch.bfloat16 if is_cuda else torch.float32)
    use_graph = is_cuda and not options.eager
    lr_factor = torch.zeros((), device=options.device if use_graph else "cpu")
    mean_losses = torch.zeros(4, device=options.device)

    def run_step() -> None:
        crops = augment_batch(*pool.sample_batch(options.batch_size), options.crop_size)
        images = ((crops.images - MEAN) / STD).contiguous(memory_format=torch.channels_last)
        with torch.autocast(options.device, torch.bfloat16, cache_enabled=False):
            output = network(images)
        losses = torch.stack(list(compute_losses(output, crops).values()))
        network.zero_grad()
        losses.sum().backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 2.0)
        for optimizer in optimizers:
            step_optimizer(optimizer, lr_factor if use_graph else lr_factor.item())
        mean_losses.lerp_(losses.detach(), 0.02)

    def save_model() -> None:
        save_checkpoint(options.out / MODEL_DIRECTORY, create_model_config(network.config), copy_weights(average))
        for data in options.validation:
            print(data, grcnn.evaluate(options.out / MODEL_DIRECTORY, data, device=options.device), flush=True)

    pool.collect_images(options.batch_size, options.batch_size)
    step = capture_graph(run_step) if use_graph else run_step
    step_count, first_step = 0, time.monotonic()
    last_checkpoint = last_log = first_step
    while (now := time.monotonic()) < deadline:
        decay = min((deadline - now) / (deadline - first_step) / 0.7, 1)
        lr_factor.fill_(decay * min((step_count + 5) / WARMUP_STEP_COUNT, 1))
        for _ in range(5):
            step()
        update_ema(average, network, EMA_DECAY, step_count // 5)
        step_count += 5
        losses = [round(loss, 4) for loss in mean_losses.tolist()]  # keeps the host's clock in step with the device
        if not np.isfinite(losses).all():
            raise SystemExit(f"the losses are {losses} at step {step_count}")
        pool.collect_images(0, INITIAL_IMAGE_COUNT + options.images_per_step * step_count)
        if now - last_log > 20:
            last_log = now
            print(f"{now - start:.0f} s, step {step_count}, {pool.image_count} images, losses {losses}", flush=True)
        if now - last_checkpoint > 60 * options.checkpoint_minutes:
            last_checkpoint = now
            save_model()
    print(f"{step_count} steps on {pool.image_count} images", flush=True)
    save_model()
    pool.executor.shutdown(cancel_futures=True)


if __name__ == "__main__":
    main()
