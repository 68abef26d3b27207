"""Training batches of `scripts/pretrain_recognizer.py`.

Rendering is slower than a GPU trains, so with workers, images stay in a pool and are augmented on each use.
"""

import math
import threading
import time
from collections.abc import Iterator

import numpy as np
import torch
from recognizer_data import HEIGHT, WIDTH_WEIGHTS, Chunk, TrainingStream, sample_key
from torch import Tensor
from torch.nn import functional

POOL_BATCHES = 1500
MAX_WORD_WIDTH = 224
BLUR_MARGIN = 8  # pixels, so that the FFT's circular convolution does not mix opposite edges


class ImagePool:
    """A ring buffer of the newest images of one width. Labels stay on the host, where CTC needs their lengths."""

    def __init__(self, width: int, capacity: int, device: str) -> None:
        self.images = torch.empty((capacity, HEIGHT, width), dtype=torch.uint8, device=device)
        self.labels = torch.empty((capacity, width // 4), dtype=torch.int16)
        self.is_scene = torch.empty(capacity, dtype=torch.bool)
        self.added_count = 0
        self.pending: list[Chunk] = []

    def sample_batch(self, batch_size: int) -> tuple[Tensor, Tensor]:
        if chunks := [self.pending.pop() for _ in range(len(self.pending))]:
            images, labels, is_scene = (torch.from_numpy(np.concatenate(parts)) for parts in zip(*chunks, strict=True))
            rows = torch.arange(self.added_count, self.added_count + len(images)) % len(self.images)
            self.images[self._upload(rows)] = self._upload(images)
            self.labels[rows], self.is_scene[rows] = labels, is_scene
            self.added_count += len(images)
        rows = torch.randint(min(self.added_count, len(self.images)), (batch_size,))
        return augment_images(self.images[self._upload(rows)], self._upload(self.is_scene[rows])), self.labels[rows]

    def _upload(self, tensor: Tensor) -> Tensor:
        return tensor.to(self.images.device, non_blocking=True)


def stream_batches(stream: TrainingStream, columns: int, workers: int, device: str) -> Iterator[tuple[Tensor, Tensor]]:
    """Returns normalized images [N, 1, 32, W] and their labels. The workers start at once, before CUDA does."""
    if not workers:
        return _stream_fresh_batches(stream, columns)
    loader = torch.utils.data.DataLoader(
        stream, None, num_workers=workers, collate_fn=tuple, multiprocessing_context="fork", prefetch_factor=16
    )
    chunks = iter(loader)
    pool_columns = POOL_BATCHES * columns / sum(WIDTH_WEIGHTS.values())
    pools = {
        width: ImagePool(width, int(pool_columns * weight / width), device) for width, weight in WIDTH_WEIGHTS.items()
    }

    def fill_pools() -> None:
        for chunk in map(Chunk._make, chunks):
            if len(chunk.images):
                pools[chunk.images.shape[2]].pending.append(chunk)

    threading.Thread(target=fill_pools, daemon=True).start()
    return _stream_pooled_batches(pools, columns)


def _stream_fresh_batches(stream: TrainingStream, columns: int) -> Iterator[tuple[Tensor, Tensor]]:
    while True:
        width = sample_key(WIDTH_WEIGHTS)
        pixels, labels, is_scene = map(torch.from_numpy, stream.render_batch(columns // width, width))
        yield augment_images(pixels, is_scene), labels


def _stream_pooled_batches(pools: dict[int, ImagePool], columns: int) -> Iterator[tuple[Tensor, Tensor]]:
    while not all(pool.pending for pool in pools.values()):
        time.sleep(0.2)
    while True:
        width = sample_key(WIDTH_WEIGHTS)
        yield pools[width].sample_batch(columns // width)


def augment_images(pixels: Tensor, is_scene: Tensor) -> Tensor:
    """uint8 [N, 32, W] -> normalized [N, 1, 32, W]. Scene text gets the stronger distortions."""
    images, is_scene = pixels[:, None] / 255, is_scene[:, None, None, None]
    uniform = torch.rand(7, len(images), 1, 1, 1, device=images.device)
    signed = 2 * uniform - 1
    images = warp_images(images, (uniform[0] < 0.7) * uniform[1] * (1 + 1.5 * is_scene * uniform[2]))
    is_word = images.shape[3] <= MAX_WORD_WIDTH
    if is_word:
        images = degrade_photographs(images, is_scene)
    blurred = functional.avg_pool2d(images, 3, 1, 1, count_include_pad=False)
    images = images.lerp(blurred, signed[3] ** 3).clamp(0, 1) ** (0.35 * signed[4]).exp()
    images += 0.12 * uniform[5] ** 4 * images.std((2, 3), keepdim=True) * torch.randn_like(images)
    images = 2 * images - 1
    return images.where(uniform[6] > (0.12 if is_word else 0.02), -images)


def warp_images(images: Tensor, strength: Tensor) -> Tensor:
    """Zooms out, shears and distorts elastically. The field of view only grows, so no character is cut off."""
    (count, _, height, width), device = images.shape, images.device
    uniform = torch.rand(5, count, 1, 1, 1, device=device)
    signed = 2 * uniform - 1
    x = (torch.arange(width, device=device) + 0.5) * (2 / width) - 1
    y = (torch.arange(height, device=device)[:, None] + 0.5) * (2 / height) - 1
    knots = torch.randn(count, 2, 3, 2 + width // 16, device=device)
    shift = 0.035 * functional.interpolate(knots, (height, width), mode="bilinear", align_corners=True)
    offset_x = height / width * (0.2 * uniform[0] * x + 0.12 * signed[1] * y + shift[:, :1])
    tilt = 0.1 * signed[3]
    offset_y = (0.12 * uniform[2] + 0.7 * tilt.abs()) * y + tilt * x + 0.04 * signed[4] + shift[:, 1:]
    grid = torch.stack([(x + strength * offset_x)[:, 0], (y + strength * offset_y)[:, 0]], 3)
    return functional.grid_sample(images, grid, "bicubic", "border", align_corners=False).clamp(0, 1)


def degrade_photographs(images: Tensor, is_scene: Tensor) -> Tensor:
    """Adds reflections, an occlusion, motion blur and overexposure, each to some of the images with `is_scene`."""
    (count, _, height, width), device = images.shape, images.device
    uniform = torch.rand(14, count, 1, 1, 1, device=device)
    deviation, mean = torch.std_mean(images, (2, 3), keepdim=True)
    reflection = ((images - mean) / (deviation + 1e-3)).roll(1, 0).flip(2)
    images = images + (is_scene & (uniform[0] < 0.1)) * 0.45 * uniform[1] * deviation * reflection

    x, y = torch.arange(width, device=device), torch.arange(height, device=device)[:, None]
    is_covered = ((x - width * uniform[2]).abs() < 1 + 5 * uniform[3]) & ((y - height * uniform[4]).abs() < 8)
    images = images.where(~(is_covered & is_scene & (uniform[5] < 0.06)), mean + deviation * (4 * uniform[6] - 2))

    is_blurred = is_scene & (uniform[7] < 0.36)
    major, angle = 0.6 + 1.5 * uniform[8], math.pi * uniform[9]
    minor = major * (0.15 + 0.7 * uniform[10])
    # Light adds linearly, before the camera's gamma, so bright strokes spread further than dark ones.
    gamma = 1 + 2 * uniform[11]
    linear = functional.pad(images.clamp(0, 1) ** gamma, (BLUR_MARGIN,) * 4, "replicate")
    v = torch.fft.fftfreq(linear.shape[2], device=device)[:, None]
    u = torch.fft.rfftfreq(linear.shape[3], device=device)
    spread = (major * (u * angle.cos() + v * angle.sin())) ** 2 + (minor * (v * angle.cos() - u * angle.sin())) ** 2
    linear = torch.fft.irfft2(torch.fft.rfft2(linear) * (-2 * math.pi**2 * spread).exp())
    blurred = linear[..., BLUR_MARGIN:-BLUR_MARGIN, BLUR_MARGIN:-BLUR_MARGIN].clamp(0, 1) ** (1 / gamma)
    saturated = blurred.minimum(blurred.amax((2, 3), keepdim=True).lerp(mean, 0.5 * uniform[12]))
    return images.where(~is_blurred, saturated.where(uniform[13] < 0.3, blurred))
