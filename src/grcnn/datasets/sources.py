"""The values that `data` accepts: a path, the name of a public data set, a Dataset, or a list or dict of those."""

import os
import sys
from collections.abc import Callable, Mapping
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np

from grcnn.datasets.class_layouts import read_class_layout
from grcnn.datasets.samples import UNSPLIT, Samples, Splits
from grcnn.datasets.torch_dataset import read_torch_dataset
from grcnn.errors import InputError, UsageError, format_list
from grcnn.io.directories import SPLIT_NAMES

PUBLIC_DATASETS = {  # torchvision's class, and a glob for what it caches
    "cifar10": ("CIFAR10", "cifar-10-*"),
    "cifar100": ("CIFAR100", "cifar-100-*"),
    "svhn": ("SVHN", "*_32x32.mat"),
    "mnist": ("MNIST", "MNIST/raw/*"),
    "fashion-mnist": ("FashionMNIST", "FashionMNIST/raw/*"),
    "kmnist": ("KMNIST", "KMNIST/raw/*"),
}


def list_sources(data: Any) -> list[Any]:
    """A list holds several data sets, unless its items are (image, label) pairs."""
    return list(data) if isinstance(data, list | tuple) and data and not _is_pair(data[0]) else [data]


def is_path(source: Any) -> bool:
    return isinstance(source, str | os.PathLike)


def resolve_source_paths(data: Any) -> list[str]:
    """Return what a run stores to find its data again, which is nothing for Python objects."""
    sources = list_sources(data)
    if not all(map(is_path, sources)):
        return []
    return [str(Path(source).absolute()) if Path(source).exists() else str(source) for source in sources]


def get_source_name(source: Any, number: int) -> str:
    return str(source) if is_path(source) else f"data set {number}"


def read_split_mapping(sources: Mapping[str, Any], read_splits: Callable[[Any], Splits]) -> Splits:
    if unknown := [name for name in sources if name not in SPLIT_NAMES]:
        raise UsageError(f"the keys of `data` must be train, val or test, got {unknown[0]!r}")
    return {
        SPLIT_NAMES[name]: source if isinstance(source, Samples) else sum(read_splits(source).values(), Samples())
        for name, source in sources.items()
    }


def read_source(source: Any, *, extra: bool = False) -> Splits:
    """Read a classification data set. With `extra`, SVHN's large extra split is downloaded too."""
    if isinstance(source, Mapping):
        return read_split_mapping(source, read_source)
    if not is_path(source):
        return {UNSPLIT: read_torch_dataset(source)}
    if Path(source).exists():
        return read_class_layout(Path(source))
    if (name := str(source)) in PUBLIC_DATASETS:
        splits = ("train", "test", "extra") if extra and name == "svhn" else ("train", "test")
        return {split: _read_public_split(name, split) for split in splits}
    raise InputError(f"{source}: no such file or directory; pass a path or one of {', '.join(PUBLIC_DATASETS)}")


def _is_pair(item: Any) -> bool:
    return isinstance(item, tuple) or (isinstance(item, list) and len(item) == 2 and not isinstance(item[0], tuple))


def _read_public_split(name: str, split: str) -> Samples:
    import torch.hub
    from filelock import FileLock
    from torchvision import datasets

    root, (class_name, cache_glob) = Path(torch.hub.get_dir()).parent / "datasets", PUBLIC_DATASETS[name]
    arguments: dict[str, Any] = {"split": split} if name == "svhn" else {"train": split == "train"}
    try:
        with FileLock(root / f"{name}.lock"), redirect_stdout(sys.stderr):
            dataset = getattr(datasets, class_name)(root, download=True, **arguments)
    except Exception as error:  # torchvision raises arbitrary exception types on a corrupt cache
        cause = " ".join(str(error).split())[:300] or type(error).__name__
        if cached := sorted(map(str, root.glob(cache_glob))):
            raise InputError(
                f"{name}: the cached copy is incomplete or corrupt ({cause}); "
                f"delete it to download it again: {format_list(cached, 3)}"
            ) from error
        raise InputError(
            f"{name}: no such directory, and it cannot be downloaded ({cause}); connect, or pass the path of a copy"
        ) from error
    if name == "svhn":
        return Samples.from_arrays(f"svhn/{split}", dataset.data.transpose(0, 2, 3, 1), dataset.labels)
    classes = [str(digit) for digit in range(10)] if name == "mnist" else dataset.classes
    labels = [classes[target] for target in np.asarray(dataset.targets)]
    return Samples.from_arrays(f"{name}/{split}", np.asarray(dataset.data), labels)
