"""`grcnn eval` for detectors."""

import os
from functools import partial
from pathlib import Path
from typing import Any

from grcnn.datasets.box_layouts import read_box_source
from grcnn.datasets.fingerprints import read_evaluation_samples
from grcnn.detect.ground_truth import encode_labels, load_ground_truths
from grcnn.detect.metrics import AveragePrecision, to_coco_results
from grcnn.detect.predictor import DetectionPredictor
from grcnn.errors import InputError, UsageError
from grcnn.utils.atomic import write_json
from grcnn.utils.logging import logger


def evaluate(
    predictor: DetectionPredictor,
    data: Any,
    max_error: float | None,
    min_confidence: float | None,
    results: str | os.PathLike[str] | None = None,
    iou: float | None = None,
) -> dict[str, Any]:
    """`results` is a COCO result file to write, and `iou` overrides the NMS threshold."""
    if max_error is not None:
        raise UsageError("`max_error` applies to classifiers and recognizers; a detector's AP covers every threshold")
    if results and Path(results).exists() and not _contains_results(Path(results)):
        raise UsageError(f"{results}: exists, and is no result file; choose another `results`")
    samples = read_evaluation_samples(data, partial(read_box_source, unlabelled=bool(results)), predictor.config)
    ground_truths = load_ground_truths(samples, "scored")
    encode_labels(ground_truths, predictor.labels)
    detections = predictor(
        [ground_truth.source.image for ground_truth in ground_truths], min_confidence=min_confidence or 0.0, iou=iou
    )
    if results:
        write_json(Path(results), to_coco_results(ground_truths, detections, predictor.config))
        logger.info(f"Wrote COCO results to {results}")
        # COCO's test-dev, for example, has no boxes; only its server scores it.
        if not any(len(ground_truth.boxes) for ground_truth in ground_truths):
            return {"samples": len(ground_truths)}
    if not any(len(ground_truth.target_labels) for ground_truth in ground_truths):
        raise InputError(f"the {len(ground_truths):,} images to score have no boxes; `data` must have some")
    return AveragePrecision(ground_truths, detections, predictor.labels).compute_metrics()


def _contains_results(path: Path) -> bool:
    """Guards against overwriting an annotation file by mistake."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return b"".join(file.read(40).split()).startswith((b"[]", b'[{"image_id"'))
