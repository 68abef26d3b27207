"""A classifier's predictions on labelled samples, and the metrics and plots derived from them."""

from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from grcnn.classify import plots
from grcnn.classify.dataset import ClassificationDataset
from grcnn.classify.results import REJECT_THRESHOLD, rank_classes
from grcnn.utils.plotting import make_thumbnail

type Prediction = tuple[int, float, bool]  # the top class, its confidence, and whether the target is in the top 5
type ComputeLogits = Callable[[np.ndarray], np.ndarray]  # from sample indices


def predict_samples(
    compute_logits: ComputeLogits, dataset: ClassificationDataset, indices: np.ndarray
) -> list[Prediction]:
    predictions: list[Prediction] = []
    for chunk in dataset.iter_chunks(indices):
        classes, confidences = rank_classes(compute_logits(chunk), 5, dataset.config.rubbish_logit)
        in_top5 = (classes == dataset.targets[chunk, None]).any(1)
        predictions += zip(classes[:, 0].tolist(), confidences[:, 0].tolist(), in_top5.tolist(), strict=True)
    return predictions


class Evaluation:
    """If the data has the reject class, a confidence under `REJECT_THRESHOLD` counts as predicting that class."""

    def __init__(self, dataset: ClassificationDataset, indices: np.ndarray, predictions: Sequence[Prediction]) -> None:
        self.dataset, self.indices, self.targets = dataset, indices, dataset.targets[indices]
        self.top_class, self.confidence, self.in_top5 = map(np.array, zip(*predictions, strict=True))
        is_rejected = dataset.has_reject_class & (self.confidence < REJECT_THRESHOLD)
        self.predicted = np.where(is_rejected, len(dataset.config.labels), self.top_class)
        self.is_correct = self.predicted == self.targets

    def compute_metrics(self) -> dict[str, float]:
        """`balanced_accuracy` and `macro_f1` are unweighted means over the classes that have samples."""
        support, _, recall, f1 = self._compute_class_scores()
        return {
            "samples": len(self.indices),
            "accuracy": float(self.is_correct.mean()),
            "top5": float((self.in_top5 | self.is_correct).mean()),
            "balanced_accuracy": float(recall[support > 0].mean()),
            "macro_f1": float(f1[support > 0].mean()),
        }

    def compute_class_metrics(self) -> dict[str, dict[str, Any]]:
        """Cover the classes that occur as a target or a prediction. The confusion matrix omits its zeros."""
        names, classes = self.dataset.class_names, np.union1d(self.targets, self.predicted)
        keys = ("samples_by_class", "precision_by_class", "recall_by_class", "f1_by_class")
        metrics = {
            key: {names[index]: scores[index].item() for index in classes}
            for key, scores in zip(keys, self._compute_class_scores(), strict=True)
        }
        confusion: dict[str, dict[str, int]] = {names[index]: {} for index in classes}
        for (target, predicted), count in sorted(Counter(zip(self.targets, self.predicted, strict=True)).items()):
            confusion[names[target]][names[predicted]] = count
        return metrics | {"confusion_matrix": confusion}

    def write_plots(self, split: str, directory: Path) -> None:
        """Write the confusion matrix, and the most confident errors, which reveal label noise."""
        names = self.dataset.class_names
        plots.plot_confusion_matrix(self.targets, self.predicted, names, split, directory / "confusion.png")
        errors = np.flatnonzero(~self.is_correct)
        errors = errors[np.argsort(-self.confidence[errors])][: plots.MAX_MISCLASSIFIED]
        examples = [
            plots.Misclassified(
                self._load_preview(self.indices[row]),
                self.dataset.images[self.indices[row]].name,
                names[self.targets[row]],
                names[self.predicted[row]],
                self.confidence[row],
            )
            for row in errors
        ]
        plots.plot_misclassified(examples, directory / "mistakes.png")

    def _compute_class_scores(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Return each class's sample count, precision, recall and F1. An undefined ratio is 0."""
        support, predicted, correct = (
            np.bincount(classes, minlength=len(self.dataset.class_names))
            for classes in (self.targets, self.predicted, self.targets[self.is_correct])
        )
        f1 = 2 * correct / (support + predicted).clip(1)
        return support, correct / predicted.clip(1), correct / support.clip(1), f1

    def _load_preview(self, index: int) -> np.ndarray:
        if self.dataset.preprocessing is not None:
            return make_thumbnail(self.dataset.images[index].decode(256), 256)
        tensor = np.atleast_3d(self.dataset.get_inputs(np.array([index]))[0])
        tensor = np.moveaxis(tensor if len(tensor) == 3 else tensor[[0, 0, 0]], 0, -1)
        return (tensor - tensor.min()) / (np.ptp(tensor) or 1)
