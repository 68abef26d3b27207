"""`grcnn eval` for text recognizers."""

from functools import partial
from typing import Any

import numpy as np

from grcnn.datasets.fingerprints import read_evaluation_samples
from grcnn.datasets.text_layouts import read_text_source
from grcnn.engine.metrics import compute_rejection_metrics
from grcnn.errors import InputError, UsageError, raise_input_errors
from grcnn.read.dataset import LineDataset, report_invalid_labels
from grcnn.read.decoding.grammars import create_amount_format
from grcnn.read.metrics import Predictions, collect_readings, has_punctuation, normalize_text
from grcnn.read.predictor import TextPredictor
from grcnn.read.typography import build_folding_table
from grcnn.utils.logging import logger

_LOGGED_ERROR_COUNT = 10


def evaluate(
    predictor: TextPredictor,
    data: Any,
    max_error: float | None,
    min_confidence: float | None,
    protocol: str = "exact",
    **grammar: Any,
) -> dict[str, float]:
    """`accuracy` is forced choice: it scores each best text, rejected or not."""
    config = predictor.config
    alphabet = {normalize_text(character, protocol) for character in config.labels}
    if "fields" in grammar:
        raise UsageError("evaluation takes no `fields`; label the crops themselves")
    predictor.stream([], **grammar)  # validates the options before the data is decoded
    if not (samples := read_evaluation_samples(data, partial(read_text_source, pen=config.takes_strokes), config)):
        raise InputError(f"{data}: contains no images")
    folding = build_folding_table(config.labels)
    samples.labels = [label.translate(folding) for label in samples.labels]
    dataset = LineDataset(samples, config, predictor.runner.network_config, memory_bytes=0)
    raise_input_errors(list(dataset.errors.values()))
    report_invalid_labels(dataset, alphabet, protocol, "count as wrong")

    amounts = None
    if protocol == "value":
        grammar = {"amounts": config.amounts or "any"} | grammar
        if not (amounts := create_amount_format(grammar["amounts"], grammar.get("decimals", 2))):
            raise UsageError("`protocol='value'` needs a convention in `amounts`, got none")
    readings = collect_readings(predictor.stream(samples.images, min_confidence=0, **grammar))
    predictions = Predictions(samples, readings, protocol, amounts)
    if protocol == "exact" and config.amounts and not has_punctuation(samples.labels):
        logger.warning(
            "No label has a separator. If they were omitted, score the digits alone with `protocol='paper'`."
        )
    if errors := predictions.find_confident_errors(_LOGGED_ERROR_COUNT):
        logger.info("The most confident errors:")
    for reading, label in ((readings[index], samples.labels[index]) for index in errors):
        logger.info(f"  {reading.input}: {label!r} was read as {reading.text!r} ({reading.confidence:.2f})")
    confidence = np.where([reading.rejected for reading in readings], -1, predictions.confidence)
    rejection_metrics = compute_rejection_metrics(confidence, predictions.is_correct, max_error, min_confidence)
    return predictions.compute_metrics() | rejection_metrics
