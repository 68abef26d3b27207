"""Data sets that store their images in arrays: IDX files, and SVHN's MAT files."""

import re
from pathlib import Path

import numpy as np

from grcnn.datasets.samples import UNSPLIT, Samples, Splits
from grcnn.errors import InputError
from grcnn.io.annotations.idx import read_idx
from grcnn.io.directories import SPLIT_NAMES

IDX_IMAGES = re.compile(r"(.*?)[-_]?images[-.]idx3[-.]ubyte(\.gz)?", re.IGNORECASE)
_SVHN_FILE = re.compile(r"(train|test|extra)_32x32\.mat")


def read_array_files(files: list[Path]) -> Splits:
    svhn_files = {match[1]: file for file in files if (match := _SVHN_FILE.fullmatch(file.name))}
    return _read_idx_files(files) or {split: _read_svhn(file) for split, file in svhn_files.items()}


def _read_idx_files(files: list[Path]) -> Splits:
    splits: Splits = {}
    for file in files:
        if not (match := IDX_IMAGES.fullmatch(file.name)):
            continue
        prefix = match[1].lower()
        split = "test" if prefix.endswith("t10k") else SPLIT_NAMES.get(re.split("[-_]", prefix)[-1], UNSPLIT)
        if match[2] and file.with_suffix("") in files:  # the compressed copy of an unpacked file
            continue
        if split in splits:
            raise InputError(f"{file.parent}: contains several IDX data sets; put each in its own directory")
        pattern = re.compile(rf"{re.escape(match[1])}[-_]?labels[-.]idx1[-.]ubyte(\.gz)?", re.IGNORECASE)
        if not (label_file := next((other for other in files if pattern.fullmatch(other.name)), None)):
            raise InputError(f"{file}: has no labels; put its labels-idx1-ubyte file in the same directory")
        splits[split] = _make_samples(file, read_idx(file, 3), read_idx(label_file, 1))
    return splits


def _read_svhn(file: Path) -> Samples:
    from scipy.io import loadmat

    try:
        content = loadmat(file)
        images, labels = np.moveaxis(content["X"], 3, 0), content["y"].ravel() % 10  # the digit 0 is stored as 10
    except Exception as error:  # SciPy raises arbitrary exception types on corrupt files
        raise InputError(f"{file}: corrupt, or not an SVHN file ({error}); download it again") from error
    return _make_samples(file, images, labels)


def _make_samples(file: Path, images: np.ndarray, labels: np.ndarray) -> Samples:
    if len(images) != len(labels):
        raise InputError(f"{file}: {len(labels)} labels for {len(images)} images; download the data set again")
    return Samples.from_arrays(file, images, labels.tolist())
