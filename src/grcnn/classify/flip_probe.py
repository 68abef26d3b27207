"""Tests which classes keep their label under a horizontal flip.

Training starts without flips, so a flipped training image is one that the network has not seen.
"""

from collections.abc import Callable

import numpy as np

from grcnn.classify.dataset import ClassificationDataset

_SAMPLE_COUNT, _MIN_PER_CLASS = 1000, 20
_MIN_RELATIVE_ACCURACY = 0.85  # relative to the accuracy on unflipped images
_MAX_WIN_FRACTION_DROP = 0.15  # in the rate at which a class outscores another
_MIN_Z_SCORE = 2.5  # above random guessing


def probe_flips(
    infer: Callable[[np.ndarray], np.ndarray], dataset: ClassificationDataset, class_count: int, seed: int
) -> np.ndarray:
    """Return a flag for each class: whether it was shown to be flip-invariant."""
    order = np.random.default_rng(seed).permutation(len(dataset))
    per_class = max(_MIN_PER_CLASS, _SAMPLE_COUNT // class_count)
    indices = np.concatenate([order[dataset.targets[order] == target][:per_class] for target in range(class_count)])
    original, flipped = [], []
    for chunk in dataset.iter_chunks(indices):
        inputs = dataset.get_inputs(chunk)
        original.append(infer(inputs))
        flipped.append(infer(np.flip(inputs, 3).copy()))
    return find_flip_invariant_classes(
        np.concatenate(original)[:, :class_count], np.concatenate(flipped)[:, :class_count], dataset.targets[indices]
    )


def find_flip_invariant_classes(original: np.ndarray, flipped: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Compare logits, [N, classes], for the same images unflipped and flipped.

    Overall accuracy would hide one pair of arrows among many classes, and would pass a pair that the network cannot
    separate yet. So a class is invariant only if, flipped, it is significantly separated from every other class.
    """
    class_count = original.shape[1]
    if (flipped.argmax(1) == targets).mean() < _MIN_RELATIVE_ACCURACY * (original.argmax(1) == targets).mean():
        return np.zeros(class_count, bool)
    inverse_counts = 1 / np.bincount(targets, minlength=class_count)
    standard_error = np.sqrt(inverse_counts[:, None] + inverse_counts) / 4
    before, after = _compute_win_fractions(original, targets), _compute_win_fractions(flipped, targets)
    pair_accuracy = (after + before.T) / 2  # [a, b]: flipped a against original b; a class bias cancels
    is_separable = (pair_accuracy >= 0.5 + _MIN_Z_SCORE * standard_error) & (after >= before - _MAX_WIN_FRACTION_DROP)
    return (is_separable | np.eye(class_count, dtype=bool)).all(1)


def _compute_win_fractions(logits: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Return [a, b]: the fraction of class a's images that score higher for a than for b."""
    class_logits = (logits[targets == target] for target in range(logits.shape[1]))
    return np.stack([(rows[:, target, None] > rows).mean(0) for target, rows in enumerate(class_logits)])
