"""`grcnn eval` for text detectors."""

from typing import Any

import numpy as np

from grcnn.datasets.fingerprints import read_evaluation_samples
from grcnn.detect_text.annotations import decode_regions, read_quadrilateral_source
from grcnn.detect_text.metrics import count_matches, summarize_matches
from grcnn.detect_text.predictor import TextDetector
from grcnn.errors import UsageError


def evaluate(
    detector: TextDetector, data: Any, max_error: float | None, min_confidence: float | None
) -> dict[str, Any]:
    if max_error is not None:
        raise UsageError("`max_error` is for classifiers and recognizers; a text detector takes `min_confidence`")
    samples = read_evaluation_samples(data, read_quadrilateral_source, detector.config)
    counts = [
        count_matches(
            detector.detect_lines(np.asarray(image.decode()), min_score=min_confidence).polygons, *decode_regions(label)
        )
        for image, label in zip(samples.images, samples.labels, strict=True)
    ]
    return {"samples": len(samples), "lines": sum(count.expected for count in counts), **summarize_matches(counts)}
