"""Provenance: recognizing by content digest which images a model, or a model it started from, was trained on."""

from collections.abc import Callable, Iterable, Sequence
from itertools import chain
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from grcnn.datasets.samples import UNSPLIT, Samples, Splits
from grcnn.datasets.sources import is_path, list_sources
from grcnn.errors import InputError
from grcnn.io.digests import compute_digest
from grcnn.io.directories import parse_split_name
from grcnn.io.parallel import map_images
from grcnn.utils.bloom_filter import BloomFilter
from grcnn.utils.logging import logger

_SIGNIFICANCE_LEVEL = 1e-3
_MAX_EXACT_FALSE_POSITIVE_RATE = 1e-5
_MIN_SAMPLED_DIGESTS = 150  # a shorter `trained_on` lists the whole training set
_MIN_SAMPLED_FRACTION, _MIN_HELD_OUT_FRACTION, _MIN_SUBSET_FRACTION = 0.1, 0.5, 0.05


class Provenance(Protocol):
    """The fields of a `ModelConfig` that describe its data."""

    @property
    def training_filters(self) -> Sequence[BloomFilter]: ...

    @property
    def held_out(self) -> Sequence[Sequence[str]]: ...

    @property
    def trained_on(self) -> Sequence[str]: ...


def compute_digests(samples: Samples) -> list[str]:
    """An unreadable image gets the digest of its name. It is reported later, when all images are decoded."""
    results = map_images(lambda image: image.digest(), samples.images)
    return [
        result if isinstance(result, str) else compute_digest(image.name.encode(errors="backslashreplace"))
        for image, result in zip(samples.images, results, strict=True)
    ]


def pack_digests(digests: Iterable[str]) -> np.ndarray:
    """Hexadecimal digests -> uint64, [N]."""
    try:
        return np.array([int(digest or "0", 16) for digest in digests], np.uint64)
    except (ValueError, OverflowError) as error:
        raise InputError(f"the model's config has an invalid digest ({error}); restore it from a copy") from error


def match_filters(filters: Sequence[BloomFilter], digests: np.ndarray) -> np.ndarray:
    """Return which `digests` are in any filter. A filter with no more matches than chance predicts is ignored."""
    matches = np.zeros(len(digests), bool)
    for bloom_filter in filters:
        candidates, error_rate = bloom_filter.contains(digests), bloom_filter.false_positive_rate
        if candidates.any() and error_rate > _MAX_EXACT_FALSE_POSITIVE_RATE:
            from scipy.special import bdtrc  # the binomial survival function

            match_count, total_count = len(np.unique(digests[candidates])), len(np.unique(digests))
            if bdtrc(match_count - 1, total_count, error_rate) > _SIGNIFICANCE_LEVEL:
                continue
        matches |= candidates
    return matches


def get_training_filters(model: Provenance, digests: np.ndarray) -> list[BloomFilter]:
    """Return the model's filters. For a checkpoint that predates them, infer one for the data set `digests`."""
    if model.training_filters or not (model.trained_on or model.held_out):
        return list(model.training_filters)
    # Such a checkpoint lists all held-out images, but only a sample of the training images.
    trained, held_out = pack_digests(model.trained_on), [pack_digests(split) for split in model.held_out]
    match_count = np.isin(trained, digests).sum()
    is_training_set = len(trained) >= _MIN_SAMPLED_DIGESTS and match_count >= _MIN_SAMPLED_FRACTION * len(trained)
    for split in held_out:
        count = np.isin(split, digests).sum()
        is_training_set |= count >= _MIN_HELD_OUT_FRACTION * len(split)
        is_training_set |= match_count > 0 and count >= _MIN_SUBSET_FRACTION * len(digests)
    if is_training_set:
        trained = np.union1d(trained, np.setdiff1d(digests, pack_digests(chain(*model.held_out))))
    return [BloomFilter.from_digests(trained)]


def find_training_images(model: Provenance, samples: Samples) -> np.ndarray:
    """Return which of `samples` the model was trained on: bool, [N]."""
    if not (model.training_filters or model.trained_on or model.held_out):
        return np.zeros(len(samples), bool)
    digests = pack_digests(compute_digests(samples))
    is_held_out = np.isin(digests, pack_digests(chain(*model.held_out)))  # never a false positive
    return match_filters(get_training_filters(model, digests), digests) & ~is_held_out


def read_evaluation_samples(data: Any, read_splits: Callable[[Any], Splits], model: Provenance) -> Samples:
    """Read each source of `data` with `read_splits`, and concatenate the samples that `model` may be scored on."""
    parts = (select_evaluation_samples(source, read_splits(source), model) for source in list_sources(data))
    return sum(parts, Samples())


def select_evaluation_samples(source: Any, splits: Splits, model: Provenance) -> Samples:
    """Return the test split, else the validation split, else all samples; without the model's training images."""
    name = source if is_path(source) else "the data"
    split = next((split for split in ("test", "val") if splits.get(split)), None)
    samples = splits[split] if split else splits.get(UNSPLIT) or splits.get("train") or Samples()
    description = f"the {split} split of {name}" if split else name
    is_trained = find_training_images(model, samples)
    if not is_trained.any():
        logger.info(f"Evaluating all {len(samples):,} images of {description}.")
        return samples
    if not is_trained.all():
        logger.warning(
            f"The model was trained on {is_trained.sum():,} images of {description}: "
            f"evaluating only the {(~is_trained).sum():,} images that it has not seen."
        )
        return samples.select_where(~is_trained)
    if split or (is_path(source) and parse_split_name(Path(source).stem) in ("val", "test")):
        raise InputError(f"the model was trained on all {len(samples):,} images of {description}; evaluate on others")
    logger.warning(f"The model was trained on all {len(samples):,} images of {name}: these are training metrics.")
    return samples
