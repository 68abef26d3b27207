"""Tracing a module into an ONNX graph."""

import copy
import io
import warnings
from collections.abc import Mapping, Sequence
from typing import Any
from unittest.mock import patch

import onnx
import torch
from torch import Tensor, nn

from grcnn.errors import UsageError

type Axes = Mapping[int, str]  # the names of the dynamic axes
OPSET = 19  # the first with DeformConv


def trace_graph(
    module: nn.Module,
    inputs: Sequence[Tensor],
    input_axes: Sequence[Axes],
    input_name: str = "inputs",
    output_axes: Mapping[str, Axes] | None = None,
) -> bytes:
    """`input_axes` has the dynamic axes of each input, and `output_axes` those of each named output."""
    output_axes = output_axes or {"outputs": {0: "batch"}}
    names, file = [input_name + (str(index) if index else "") for index in range(len(inputs))], io.BytesIO()
    try:
        # The graph is verified instead of heeding warnings. Torch enables a log that prints a failed graph.
        with warnings.catch_warnings(action="ignore"), patch("torch._C._jit_set_onnx_log_enabled"), torch.no_grad():
            # The dynamo exporter cannot give an LSTM a dynamic width, and takes ten times as long.
            torch.onnx.export(
                module.eval(),
                tuple(inputs),
                file,  # type: ignore[arg-type]
                input_names=names,
                output_names=list(output_axes),
                dynamic_axes={**dict(zip(names, input_axes, strict=True)), **output_axes},
                opset_version=OPSET,
                dynamo=False,
            )
    except RuntimeError as error:
        cause = str(error).strip().partition("\n")[0][:300]
        raise UsageError(f"this network cannot be written as ONNX ({cause}); use the checkpoint instead") from error
    return file.getvalue()


def finalize_graph(graph: bytes, metadata: Mapping[str, str]) -> bytes:
    model = onnx.load_from_string(graph)
    _untie_int8_weights(model.graph)
    onnx.helper.set_model_props(model, dict(metadata))
    return model.SerializeToString()


def _untie_int8_weights(graph: Any) -> None:
    """Duplicate the INT8 weights of tied steps: OpenVINO runs convolutions that share theirs in floating point."""
    producers = {node.output[0]: node for node in graph.node}
    initializers = {tensor.name: tensor for tensor in graph.initializer}
    nodes, used = list[Any](), set[str]()

    def resolve_identity(name: str) -> str:
        return (
            resolve_identity(producers[name].input[0])
            if name in producers and producers[name].op_type == "Identity"
            else name
        )

    for node in graph.node:
        producer = producers.get(node.input[1]) if node.op_type == "Conv" else None
        if producer and producer.op_type == "DequantizeLinear":
            if (weights := resolve_identity(producer.input[0])) in used:
                weight_copy, node_copy = copy.deepcopy(initializers[weights]), copy.deepcopy(producer)
                node_copy.input[0] = weight_copy.name = f"{weights}.{len(nodes)}"
                node.input[1] = node_copy.output[0] = node_copy.name = f"{weight_copy.name}.float"
                graph.initializer.append(weight_copy)
                nodes.append(node_copy)
            used.add(weights)
        nodes.append(copy.deepcopy(node))
    del graph.node[:]
    graph.node.extend(nodes)
