"""The bundled OCR models without torch, whose import takes longer than reading a page.

`graphs` has an ONNX graph for each, from `scripts/write_ocr_graphs.py`. It has no weights: it refers to the tensors of
the checkpoint by name.
"""

from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import load_file

from grcnn.models.model_config import CONFIG_FILE, WEIGHTS_FILE, ModelConfig, read_versioned
from grcnn.models.paths import resolve_checkpoint_directory
from grcnn.models.registry import SHIPPED_DIRECTORY
from grcnn.runtime.onnx.metadata import Metadata
from grcnn.runtime.predictor import BasePredictor
from grcnn.workflows.loading import load_onnx_predictor

GRAPH_PATHS = {name: Path(__file__).with_name("graphs") / f"{name}.onnx" for name in ("text-detector", "words")}


def has_prebuilt_graph(model: str) -> bool:
    """False also if a local checkpoint shadows the name of a bundled model."""
    return model in GRAPH_PATHS and resolve_checkpoint_directory(model) == SHIPPED_DIRECTORY / model


def load_prebuilt_predictor(name: str) -> BasePredictor[Any]:
    import onnx

    model, directory = onnx.load(GRAPH_PATHS[name]), SHIPPED_DIRECTORY / name
    for key, values in load_file(directory / WEIGHTS_FILE).items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(values.astype(np.float32), key))
    config = read_versioned(directory / CONFIG_FILE, ModelConfig)
    onnx.helper.set_model_props(model, Metadata(config, {}, needs_float32=False).to_entries())
    return load_onnx_predictor(model.SerializeToString(), name)
