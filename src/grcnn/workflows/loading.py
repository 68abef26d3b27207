"""Creating a predictor from a checkpoint or an ONNX file. Only a checkpoint needs torch."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from grcnn.errors import UsageError
from grcnn.models.model_config import TaskName
from grcnn.models.paths import is_onnx_path, resolve_checkpoint_directory
from grcnn.runtime.onnx.metadata import read_graph
from grcnn.runtime.onnx.runner import OnnxRunner
from grcnn.runtime.predictor import BasePredictor
from grcnn.workflows.tasks import get_task_spec

if TYPE_CHECKING:
    from torch import nn


def load_predictor(
    model: str | os.PathLike[str], device: str | None, network: nn.Module | None, runtime: str | None
) -> BasePredictor[Any]:
    if is_onnx_path(model):
        return load_onnx_predictor(read_graph(Path(model)), model, runtime, device)
    if runtime is not None:
        raise UsageError(f"`runtime` applies only to an exported .onnx file, not to {os.fspath(model)}; omit it")
    directory = resolve_checkpoint_directory(model)  # reports a bad path before the slow import of torch
    from grcnn.models.factory import load_model
    from grcnn.runtime.device import select_device
    from grcnn.runtime.torch_runner import TorchRunner

    config, network = load_model(directory, network)
    # NMS and box voting amplify bf16's rounding: a sixth of the boxes would have an IoU under 0.98 with those of fp32.
    bf16 = False if config.task == TaskName.DETECT else None
    runner = TorchRunner(network.to(select_device(device)), bf16=bf16)
    return get_task_spec(config.task).predictor_type(config, network, runner)


def load_onnx_predictor(
    graph: bytes, source: object, runtime: str | None = None, device: str | None = None
) -> BasePredictor[Any]:
    runner = OnnxRunner(graph, source, runtime, device)
    return get_task_spec(runner.config.task).predictor_type(runner.config, None, runner)
