"""From the user's data sets to one training, validation and test split, with no image in training and another."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from itertools import chain, count
from typing import Any, NamedTuple

import numpy as np

from grcnn.datasets.fingerprints import Provenance, compute_digests, get_training_filters, match_filters, pack_digests
from grcnn.datasets.samples import UNSPLIT, Samples, Splits, get_file_name, sort_labels
from grcnn.errors import InputError, format_list
from grcnn.io.digests import compute_digest
from grcnn.utils.bloom_filter import BloomFilter
from grcnn.utils.logging import logger

_DEFAULT_VALIDATION_FRACTION = 0.1
_MAX_HELD_OUT = 5000  # per data set
_MIN_CLASS_SIZE = 5  # a smaller class is not split


@dataclass(frozen=True)
class DataSplits:
    splits: Splits  # always has train, val and test; the last two may be empty
    held_out: list[Samples]  # the validation splits that were made from training data
    provenance: dict[str, Any] = field(default_factory=dict)  # keyword arguments for `ModelConfig`

    def compute_digest(self) -> str:
        """Changes when images are added, removed, renamed or relabeled, but not when their directory moves."""
        lines = (
            f"{split}\0{get_file_name(image)}\0{label}"
            for split, samples in self.splits.items()
            for image, label in zip(samples.images, samples.labels, strict=True)
        )
        return compute_digest("\n".join(lines).encode(errors="backslashreplace"))


class _HashedSamples(NamedTuple):
    samples: Samples
    digests: np.ndarray  # uint64, [N]

    def select_where(self, mask: np.ndarray) -> _HashedSamples:
        return _HashedSamples(self.samples.select_where(mask), self.digests[mask])


def collect_class_names(sources: dict[str, Splits]) -> list[str]:
    parts = [splits[name] for splits in sources.values() for name in ("train", UNSPLIT) if name in splits]
    labels = sort_labels(label for part in parts for label in part.labels)
    if len(labels) < 2:
        description = f"only the class {labels[0]}" if labels else "no training split"
        raise InputError(f"{', '.join(sources)}: found {description}; training needs images of at least two classes")
    return labels


def make_splits(
    sources: dict[str, Splits],
    validation: float | None,
    seed: int,
    *,
    use_extra: bool = False,
    stratify: bool = True,
    extra_validation: Samples | None = None,
    parent: Provenance | None = None,
    resumed: Provenance | None = None,
) -> DataSplits:
    """Merge `sources`, holding out the fraction `validation` of each one that has no validation split.

    Images that `parent`, the model being fine-tuned, was trained on are never validated or tested on.
    With `resumed`, the config of an interrupted run, the result is that run's splits.
    """
    unique_ids = count()

    def hash_samples(samples: Samples) -> _HashedSamples:
        if resumed and not resumed.training_filters:  # that run was split without regard to content
            return _HashedSamples(samples, np.fromiter(unique_ids, np.uint64, len(samples)))
        return _HashedSamples(samples, pack_digests(compute_digests(samples)))

    hashed: dict[str, dict[str, _HashedSamples]] = {}
    for name, splits in sources.items():
        train = splits.get("train") or splits.get(UNSPLIT) or Samples()
        train += splits.get("extra", Samples()) if use_extra else Samples()
        hashed[name] = {split: hash_samples(splits.get(split, Samples())) for split in ("val", "test")}
        hashed[name]["train"] = hash_samples(train)
    extra = hash_samples(extra_validation or Samples())

    all_digests = _concatenate([extra, *(part for parts in hashed.values() for part in parts.values())]).digests
    filters = list(resumed.training_filters[:-1]) if resumed else []
    if parent:
        # Only unsplit data can be what an older checkpoint's sample of training digests stands for.
        filters = get_training_filters(parent, _concatenate([parts["train"] for parts in hashed.values()]).digests)
    previous = resumed or parent
    previously_held_out = pack_digests(chain(*previous.held_out) if previous else ())
    trained_digests = np.setdiff1d(all_digests[match_filters(filters, all_digests)], previously_held_out)

    held_out = []
    for name, parts in hashed.items():
        for split in ("val", "test"):
            parts[split] = _drop_trained_images(
                parts[split], parts["train"], trained_digests, f"the {split} split of {name}"
            )
        fraction = _DEFAULT_VALIDATION_FRACTION * (not parts["test"].samples) if validation is None else validation
        if fraction and parts["train"].samples and not parts["val"].samples:
            mask = _select_held_out(parts["train"], fraction, seed, stratify, trained_digests, previously_held_out)
            parts["train"], parts["val"] = parts["train"].select_where(~mask), parts["train"].select_where(mask)
            if mask.any():
                held_out.append(parts["val"])
                logger.info(f"{name} has no validation split: holding out {mask.sum():,} images (seed {seed}).")
            else:
                logger.warning(f"{name} has too few distinct, unseen images to hold any out; it is not validated.")

    merged = {split: _concatenate([parts[split] for parts in hashed.values()]) for split in ("train", "val", "test")}
    merged["val"] = _concatenate(
        [merged["val"], _drop_trained_images(extra, merged["train"], trained_digests, "`validate_on`")]
    )
    merged["train"] = _drop_evaluation_images(merged["train"], _concatenate([merged["val"], merged["test"]]))
    provenance = {
        "held_out": [[f"{digest:016x}" for digest in part.digests.tolist()] for part in held_out],
        "training_filters": [
            *filters,
            BloomFilter.from_digests(np.setdiff1d(merged["train"].digests, trained_digests)),
        ],
    }
    splits = {split: part.samples for split, part in merged.items()}
    return DataSplits(splits, [part.samples for part in held_out], provenance)


def _concatenate(parts: list[_HashedSamples]) -> _HashedSamples:
    digests = np.concatenate([np.zeros(0, np.uint64), *(part.digests for part in parts)])
    return _HashedSamples(sum((part.samples for part in parts), Samples()), digests)


def _drop_trained_images(
    part: _HashedSamples, train: _HashedSamples, trained_digests: np.ndarray, name: str
) -> _HashedSamples:
    """Remove from a validation or test split the images that cannot be kept out of training."""
    if train.samples and np.isin(train.digests, part.digests).all():
        is_trained = np.isin(part.digests, np.union1d(train.digests, trained_digests))
        reason = "they are the whole training split"
    else:
        is_trained, reason = np.isin(part.digests, trained_digests), "the initial model was trained on them"
    if is_trained.any():
        logger.warning(f"Excluding {is_trained.sum():,} images from {name}, because {reason}.")
    return part.select_where(~is_trained)


def _drop_evaluation_images(train: _HashedSamples, evaluation: _HashedSamples) -> _HashedSamples:
    if not (is_shared := np.isin(train.digests, evaluation.digests)).any():
        return train
    if is_shared.all():
        raise InputError("every training image is also in a validation or test split; pass other training data")
    names = format_list([image.name for image in train.samples.select_where(is_shared).images], 3)
    logger.warning(f"Excluding {is_shared.sum():,} images from training that are also in val or test: {names}")
    return train.select_where(~is_shared)


def _select_held_out(
    part: _HashedSamples, fraction: float, seed: int, stratify: bool, excluded: np.ndarray, required: np.ndarray
) -> np.ndarray:
    """Return which samples to hold out: bool, [N]. Identical images stay together, and no class leaves training.

    Samples are ranked by a hash of their file name, so adding a few barely changes the split of the others.
    """
    samples, digests = part
    fraction = min(fraction, _MAX_HELD_OUT / len(samples))
    strata = samples.labels if stratify else [""] * len(samples)
    remaining = Counter(strata)
    quotas = {name: max(1, round(size * fraction)) * (size >= _MIN_CLASS_SIZE) for name, size in remaining.items()}
    keys, copies = digests.tolist(), defaultdict(list)
    unique, counts = np.unique(digests, return_counts=True)
    for index in np.flatnonzero(np.isin(digests, unique[counts > 1])).tolist():
        copies[keys[index]].append(index)

    ranks = [compute_digest(f"{seed}/{get_file_name(x)}".encode(errors="backslashreplace")) for x in samples.images]
    is_required, is_excluded = np.isin(digests, required), np.isin(digests, excluded)
    mask = np.zeros(len(samples), bool)
    for index in np.lexsort((pack_digests(ranks), ~is_required)).tolist():
        if mask[index] or is_excluded[index] or not (is_required[index] or quotas[strata[index]] > 0):
            continue
        group = copies.get(keys[index], [index])
        sizes = Counter(strata[member] for member in group)
        if all(size < remaining[name] for name, size in sizes.items()):
            mask[group] = True
            for name, size in sizes.items():
                quotas[name] -= size
                remaining[name] -= size
        else:
            is_excluded[group] = True
    return mask
