"""Page OCR."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from grcnn.api import DeviceLike, PathLike
from grcnn.api.inference import load
from grcnn.errors import UsageError

if TYPE_CHECKING:
    from grcnn.ocr.predictor import OcrPipeline
    from grcnn.runtime.predictor import BasePredictor


def load_ocr(
    *,
    detector: PathLike | BasePredictor[Any] = "text-detector",
    recognizer: PathLike | BasePredictor[Any] = "words",
    device: DeviceLike = None,
) -> OcrPipeline:
    """The OCR pipeline for pages, PDF files and photos. Each model is a predictor, or what `load` accepts."""
    from grcnn.ocr.predictor import OcrPipeline

    return OcrPipeline(
        _load_stage(detector, device, "detect_lines", "`detector` must be a text detector, such as text-detector"),
        _load_stage(recognizer, device, "recognize_lines", "`recognizer` must be a text recognizer, such as words"),
    )


def _load_stage(model: Any, device: DeviceLike, method: str, requirement: str) -> Any:
    predictor = model if hasattr(model, method) or hasattr(model, "runner") else load(model, device=device)
    if not hasattr(predictor, method):
        raise UsageError(f"{requirement}, but its task is {predictor.config.task}")
    if predictor.config.takes_strokes:
        raise UsageError(f"{requirement}, but it reads pen strokes")
    return predictor
