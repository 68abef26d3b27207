"""A user's `torch.utils.data.Dataset`, or a list of (image, label) pairs."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from PIL import Image

from grcnn.datasets.samples import Samples
from grcnn.errors import UsageError
from grcnn.io.digests import compute_digest
from grcnn.io.images import FileImage, ImageSource, InMemoryImage
from grcnn.utils.text import normalize_label

_SPOT_CHECK_COUNT = 64
_EXPECTED_DATA = "`data` must be a path, or a Dataset or list whose items are (image, label)"


@dataclass(frozen=True, slots=True)
class DatasetItem:
    """Loaded again on each access, so that the Dataset's augmentation takes effect."""

    thread_safe: ClassVar[bool] = False
    dataset: Any
    index: int

    @property
    def name(self) -> str:
        return f"item {self.index}"

    def get_content(self) -> Any:
        return self.dataset[self.index][0]

    def is_tensor(self) -> bool:
        """A float tensor goes to the network unchanged; anything else is an image to preprocess."""
        return _is_float_tensor(self.get_content())

    def get_tensor(self) -> np.ndarray:
        return _convert_to_numpy(self.get_content())

    def decode(self, min_side: int | None = None, /) -> Image.Image:
        return self._wrap_content(self.get_content()).decode(min_side)

    def digest(self) -> str:
        if _is_float_tensor(content := self.get_content()):
            return compute_digest(_convert_to_numpy(content).tobytes())
        return self._wrap_content(content).digest()

    def _wrap_content(self, content: Any) -> ImageSource:
        if isinstance(content, bytes):
            return FileImage(self.name, content=content)
        is_path = isinstance(content, str | os.PathLike)
        return FileImage(os.fspath(content)) if is_path else InMemoryImage(content, self.name)


def contains_tensors(samples: Samples) -> bool:
    return bool(samples) and isinstance(samples.images[0], DatasetItem) and samples.images[0].is_tensor()


def read_torch_dataset(dataset: Any) -> Samples:
    if not (hasattr(dataset, "__len__") and hasattr(dataset, "__getitem__") and len(dataset)):
        raise UsageError(f"{_EXPECTED_DATA}, with a nonzero length")
    targets, classes = _get_declared_targets(dataset)
    # `targets` avoids loading every item, but a subclass may remap them in `__getitem__`.
    indices = np.random.default_rng(0).permutation(len(dataset))[:_SPOT_CHECK_COUNT].tolist()
    if targets is not None and any(_load_target(dataset, index) != targets[index] for index in indices):
        targets = classes = None
    if targets is None:
        targets = [_load_target(dataset, index) for index in range(len(dataset))]
    if classes is not None and all(isinstance(target, int) and 0 <= target < len(classes) for target in targets):
        targets = [classes[target] for target in targets]
    labels = [normalize_label(str(target)) for target in targets]
    return Samples([DatasetItem(dataset, index) for index in range(len(dataset))], labels)


def _is_float_tensor(content: Any) -> bool:
    return hasattr(content, "is_floating_point") and content.is_floating_point()


def _convert_to_numpy(tensor: Any) -> np.ndarray:
    return tensor.detach().float().cpu().numpy()


def _get_declared_targets(dataset: Any) -> tuple[list[Any] | None, Sequence[Any] | None]:
    """Return torchvision's `targets` and `classes`, also through a `Subset`."""
    if hasattr(dataset, "dataset") and hasattr(dataset, "indices"):
        targets, classes = _get_declared_targets(dataset.dataset)
        return targets and [targets[index] for index in dataset.indices], classes
    if getattr(dataset, "target_transform", None):
        return None, None
    targets, classes = getattr(dataset, "targets", None), getattr(dataset, "classes", None)
    if targets is None or len(targets) != len(dataset):
        return None, classes
    return [_convert_target(target, index) for index, target in enumerate(targets)], classes


def _load_target(dataset: Any, index: int) -> str | int:
    item = dataset[index]
    if not isinstance(item, tuple | list) or len(item) < 2:
        raise UsageError(
            f"{_EXPECTED_DATA}, but item {index} is a {type(item).__name__}; try list(zip(images, labels))"
        )
    return _convert_target(item[1], index)


def _convert_target(target: Any, index: int) -> str | int:
    if isinstance(target, str):
        return target
    values = np.ravel(target.tolist() if hasattr(target, "tolist") else target)
    if len(values) != 1 or values.dtype.kind not in "biuf" or not float(values[0]).is_integer():
        raise UsageError(f"item {index} has the label {target!r:.40}; a label must be a string or one integer")
    return int(values[0])
