"""`grcnn eval` for classifiers."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from grcnn.classify.dataset import ClassificationDataset
from grcnn.classify.metrics import Evaluation, predict_samples
from grcnn.classify.predictor import ClassificationPredictor
from grcnn.datasets.fingerprints import read_evaluation_samples
from grcnn.datasets.sources import read_source
from grcnn.engine.metrics import compute_rejection_metrics
from grcnn.errors import InputError, raise_input_errors
from grcnn.utils.logging import logger

_MEMORY_BYTES = 1 << 28


def evaluate(
    predictor: ClassificationPredictor,
    data: Any,
    max_error: float | None,
    min_confidence: float | None,
    plot: str | os.PathLike[str] | None = None,
) -> dict[str, Any]:
    """`plot` is a directory for `confusion.png` and `mistakes.png`."""
    config, runner = predictor.config, predictor.runner
    if not (samples := read_evaluation_samples(data, read_source, config)):
        raise InputError(f"{data}: contains no images")
    dataset, indices = ClassificationDataset(samples, config), np.arange(len(samples))
    raise_input_errors(dataset.scan(_MEMORY_BYTES))
    runner.warm_up(dataset.get_inputs(next(dataset.iter_chunks(indices))), len(dataset))
    predictions = predict_samples(lambda chunk: runner.run_batch(dataset.get_inputs(chunk)), dataset, indices)
    evaluation = Evaluation(dataset, indices, predictions)
    if plot is not None:
        evaluation.write_plots("eval", Path(plot))
        logger.info(f"Wrote confusion.png and mistakes.png to {plot}")
    is_correct = evaluation.top_class == evaluation.targets
    rejection = compute_rejection_metrics(evaluation.confidence, is_correct, max_error, min_confidence)
    return evaluation.compute_metrics() | rejection | evaluation.compute_class_metrics()
