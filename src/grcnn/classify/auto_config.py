"""Chooses a new classifier's preprocessing from a sample of its training images."""

import math
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import msgspec
import numpy as np
from PIL import Image

from grcnn.datasets.samples import Samples
from grcnn.datasets.torch_dataset import contains_tensors
from grcnn.errors import InputError, UsageError
from grcnn.io.image_conversion import get_white_level
from grcnn.models.model_config import ModelConfig
from grcnn.transforms.glyphs import are_mnist_normalized, have_plain_background
from grcnn.transforms.preprocessing import FIXED_SIZE_FITS, Fit, Preprocessing
from grcnn.utils.settings import apply_overrides

INPUT_SETTINGS = Preprocessing.__struct_fields__
_SAMPLE_COUNT = 256
_MIN_PHOTOGRAPH_SIDE = 32
_MAX_GLYPH_COUNT = 10_000  # glyph normalization takes milliseconds per image; larger sets do not need it


def choose_preprocessing(
    samples: Samples, max_side: int, overrides: Mapping[str, Any], channels: int | None, min_side: int = 1
) -> Preprocessing:
    """Measure on `samples` the preprocessing settings that `overrides` does not contain."""
    images = _sample_images(samples, max_side)
    if channels not in (None, 1, 3):
        raise UsageError(f"`in_channels` must be 1 or 3 for image files, got {channels}; pass a Dataset of tensors")
    overrides = dict(overrides)
    if isinstance(overrides.get("size"), int | str):
        overrides["size"] = [overrides["size"]] * 2
    overrides |= {key: [overrides[key]] for key in ("mean", "std") if isinstance(overrides.get(key), float | int | str)}
    if channels is None:
        mean_given = isinstance(overrides.get("mean"), list | tuple)
        channels = 1 if (len(overrides["mean"]) == 1 if mean_given else all(map(is_grayscale, images))) else 3

    neutral = Preprocessing(
        size=_choose_size(images, min_side, max_side),
        fit=Fit.GLYPH if are_mnist_normalized(images) else Fit.STRETCH,
        white=max(get_white_level(image) or 0 for image in images) or None,
        mean=(0.0,) * channels,
        std=(1.0,) * channels,
    )
    geometry = apply_overrides(
        neutral, {key: overrides[key] for key in ("size", "fit", "border", "white") if key in overrides}
    )
    if geometry.fit not in FIXED_SIZE_FITS:
        raise UsageError(f"`fit` must be stretch, crop or glyph for a classifier, got {geometry.fit}")
    pixels = np.concatenate([geometry.prepare_image(image).reshape(-1, channels)[::7] for image in images]) / 255
    mean, std = pixels.mean(0).round(4).tolist(), pixels.std(0).clip(0.02).round(4).tolist()
    preprocessing = apply_overrides(geometry, {"mean": mean, "std": std} | overrides)
    if preprocessing.channels != channels:
        raise UsageError(f"`mean` and `std` must have one value per channel ({channels}), got {preprocessing.mean}")
    return preprocessing


def inherit_preprocessing(source: ModelConfig, samples: Samples, channels: int | None) -> dict[str, Any]:
    """Return the preprocessing settings of `source` that also apply to `samples`."""
    if (preprocessing := source.preprocessing) is None:
        return {}
    settings, images = msgspec.structs.asdict(preprocessing), _sample_images(samples, 64)
    del settings["white"]
    if preprocessing.fit == Fit.GLYPH:
        still_glyphs = _contain_glyphs(samples, images) or set(source.labels) & set(samples.labels)
        return settings if still_glyphs else {"size": preprocessing.size}
    needs_color = preprocessing.channels == 1 and not all(map(is_grayscale, images))
    if (channels or (3 if needs_color else preprocessing.channels)) != preprocessing.channels:
        del settings["mean"], settings["std"]
    return settings


def are_glyphs(samples: Samples) -> bool:
    return _contain_glyphs(samples, _sample_images(samples, 64))


def are_photographs(samples: Samples) -> bool:
    """Return False for characters, icons and preprocessed tensors."""
    if contains_tensors(samples):
        return False
    images = _sample_images(samples, 64)
    return (
        not _contain_glyphs(samples, images)
        and np.median([min(image.size) for image in images]) >= _MIN_PHOTOGRAPH_SIDE
    )


def _contain_glyphs(samples: Samples, images: list[Image.Image]) -> bool:
    characters = len(samples) <= _MAX_GLYPH_COUNT and all(len(label) == 1 for label in samples.labels)
    return are_mnist_normalized(images) or (characters and have_plain_background(images))


def is_grayscale(image: Image.Image) -> bool:
    return image.mode == "L" or not np.ptp(np.asarray(image), axis=2).any()


def _sample_images(samples: Samples, max_side: int) -> list[Image.Image]:
    """Include every class, so that a small class in color is not missed."""
    order = np.random.default_rng(0).permutation(len(samples)).tolist()
    one_per_class = list({samples.labels[index]: index for index in order}.values())
    images = []
    for index in dict.fromkeys(one_per_class[:_SAMPLE_COUNT] + order[:_SAMPLE_COUNT]):
        with suppress(InputError):  # the data set's scan reports every unreadable image
            image = samples.images[index].decode(max_side)
            images.append(image.reduce(max(1, min(image.size) // (2 * max_side))))
    return images or [samples.images[0].decode()]


def _choose_size(images: list[Image.Image], min_side: int, max_side: int) -> tuple[int, int]:
    height, width = np.median([image.size[::-1] for image in images], axis=0)
    side = math.sqrt(height * width)
    scale = min(max(1.0, min_side / side), max_side / side, 4096 / max(height, width))
    multiple = 1 if scale == 1 else 8
    return (
        max(multiple, round(height * scale / multiple) * multiple),
        max(multiple, round(width * scale / multiple) * multiple),
    )
