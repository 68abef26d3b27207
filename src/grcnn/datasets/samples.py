"""Labeled images that have not been decoded yet."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from grcnn.errors import InputError, format_list
from grcnn.io.images import ImageSource, InMemoryImage
from grcnn.io.inputs import read_file_items
from grcnn.utils.deadlines import listing_deadline


@dataclass
class Samples:
    images: list[ImageSource] = field(default_factory=list)
    labels: list[str] = field(default_factory=list)

    @classmethod
    def from_files(cls, files: Iterable[tuple[Path, str]]) -> Samples:
        """Each page of a file gets the file's label. Unreadable files are reported later, when all are decoded."""
        samples = cls()
        for path, label in files:
            listing_deadline.check()
            for image in read_file_items(path):
                samples.append(image, label)
        return samples

    @classmethod
    def from_arrays(cls, source: object, arrays: np.ndarray, labels: Iterable[object]) -> Samples:
        images: list[ImageSource] = [InMemoryImage(array, f"{source}#{i}") for i, array in enumerate(arrays, 1)]
        return cls(images, [str(label) for label in labels])

    def __len__(self) -> int:
        return len(self.labels)

    def __add__(self, other: Samples) -> Samples:
        return Samples(self.images + other.images, self.labels + other.labels)

    def append(self, image: ImageSource, label: str) -> None:
        self.images.append(image)
        self.labels.append(label)

    def select(self, indices: Sequence[int]) -> Samples:
        return Samples([self.images[i] for i in indices], [self.labels[i] for i in indices])

    def select_where(self, mask: np.ndarray) -> Samples:
        return self.select(np.flatnonzero(mask).tolist())

    def encode_labels(self, classes: Sequence[str], aliases: Sequence[str] = ()) -> np.ndarray:
        """Return each label's index in `classes` or `aliases`. A class that is absent here shifts no index."""
        indices = {name: index for names in (aliases, classes) for index, name in enumerate(names)}
        if unknown := sorted(set(self.labels) - indices.keys()):
            raise make_unknown_class_error(self.images[self.labels.index(unknown[0])], unknown, classes)
        return np.array([indices[label] for label in self.labels], np.int64)


UNSPLIT = "all"
type Splits = dict[str, Samples]  # keyed by "train", "val", "test" and SVHN's "extra", or else by UNSPLIT


def add_split(splits: Splits, name: str, samples: Samples) -> None:
    split = splits.setdefault(name, Samples())
    split.images += samples.images
    split.labels += samples.labels


def make_unknown_class_error(example: ImageSource, unknown: Sequence[str], classes: Sequence[str]) -> InputError:
    return InputError(
        f"{example.name}: unknown class {format_list(unknown)}; the model's classes are {format_list(classes)}. "
        "Rename or remove it"
    )


def get_file_name(image: ImageSource) -> str:
    return image.name.rpartition(os.sep)[2]


def sort_labels(labels: Iterable[str]) -> list[str]:
    """Return the distinct labels in natural order, with 2 before 10."""
    return sorted(set(labels), key=lambda label: (label.zfill(20) if label.isdecimal() else label, label))
