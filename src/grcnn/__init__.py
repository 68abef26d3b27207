"""Gated recurrent convolutional networks and graph transformer networks."""

from importlib import import_module
from typing import Any

from grcnn.api.inference import evaluate, export, inspect, load, predict
from grcnn.api.models import accelerate, benchmark, create_model, list_models
from grcnn.api.ocr import load_ocr
from grcnn.api.training import generate, import_checkpoint, study, train
from grcnn.errors import GrcnnError, InputError, UsageError

__version__ = "0.1.0"

__all__ = [
    "GrcnnError",
    "InputError",
    "UsageError",
    "accelerate",
    "benchmark",
    "create_model",
    "evaluate",
    "export",
    "generate",
    "import_checkpoint",
    "inspect",
    "list_models",
    "load",
    "load_ocr",
    "predict",
    "study",
    "train",
]

# Their modules import NumPy or torch, so each is imported on first access.
_RESULT_TYPES = {
    "Block": "ocr.document",
    "Classification": "classify.results",
    "Detections": "detect.results",
    "Failure": "runtime.predictor",
    "FieldResult": "ocr.document",
    "Inspection": "analysis.inspection",
    "Line": "ocr.document",
    "Page": "ocr.document",
    "Reading": "read.results",
    "Run": "engine.trainer",
    "Study": "analysis.study_report",
    "Word": "ocr.document",
}


def __getattr__(name: str) -> Any:
    if name not in _RESULT_TYPES:
        raise AttributeError(f"module 'grcnn' has no attribute {name!r}")
    return getattr(import_module(f"grcnn.{_RESULT_TYPES[name]}"), name)
