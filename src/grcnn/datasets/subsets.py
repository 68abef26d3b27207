"""Random subsets of data sets that would take too long to load."""

import time
from collections import Counter
from collections.abc import Callable

import numpy as np

from grcnn.datasets.samples import Samples, Splits
from grcnn.io.images import ImageSource
from grcnn.io.parallel import map_images

_EVALUATION_DIVISOR = 4  # `val` and `test` keep this many times fewer images than the other splits
_MIN_TIMED_COUNT, _MAX_TIMING_FRACTION = 8, 0.03


def count_loadable_images(
    sources: dict[str, Splits], load_image: Callable[[ImageSource], object], max_seconds: float
) -> int | None:
    """Time `load_image` on random images. Return the `max_images` that fits `max_seconds`, or None if all images do."""
    parts = [(name, samples) for splits in sources.values() for name, samples in splits.items()]
    images = [image for _, samples in parts for image in samples.images]
    order = np.random.default_rng(0).permutation(len(images))
    map_images(load_image, images[:1])  # the first call imports the decoder
    start_time, timed_count, seconds = time.monotonic(), 0, 0.0
    while seconds < _MAX_TIMING_FRACTION * max_seconds:
        chunk = order[timed_count : max(_MIN_TIMED_COUNT, 3 * timed_count)]
        map_images(load_image, [images[index] for index in chunk])
        timed_count, seconds = timed_count + len(chunk), time.monotonic() - start_time
        if timed_count == len(images) or 10 * seconds * len(images) < max_seconds * timed_count:
            return None
    if (affordable_count := max_seconds * timed_count / seconds) >= len(images):
        return None
    max_images = len(images)
    while max_images > 1 and sum(min(len(x), _get_limit(name, max_images)) for name, x in parts) > affordable_count:
        max_images = max_images * 9 // 10
    return max_images


def select_subsets(splits: Splits, max_images: int, seed: int, *, stratify: bool) -> Splits:
    """Keep at most `max_images` of each split. With `stratify`, classes keep their proportions, and one image."""
    return {
        name: _select_subset(samples, _get_limit(name, max_images), seed, stratify) for name, samples in splits.items()
    }


def _get_limit(split: str, max_images: int) -> int:
    return -(-max_images // _EVALUATION_DIVISOR) if split in ("val", "test") else max_images


def _select_subset(samples: Samples, count: int, seed: int, stratify: bool) -> Samples:
    if len(samples) <= count:
        return samples
    strata = samples.labels if stratify else [""] * len(samples)
    quotas = {name: max(1, size * count // len(samples)) for name, size in Counter(strata).items()}
    mask = np.zeros(len(samples), bool)
    for index in np.random.default_rng(seed).permutation(len(samples)).tolist():
        mask[index] = quotas[strata[index]] > 0
        quotas[strata[index]] -= 1
    return samples.select_where(mask)
