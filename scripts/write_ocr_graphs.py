"""Write the weightless ONNX graphs of `grcnn.ocr.prebuilt`. Run it when an architecture or an alphabet changes."""

import io

import onnx
import torch

import grcnn
from grcnn.deploy.dummy_inputs import create_example, get_dynamic_axes
from grcnn.deploy.onnx_graph import OPSET
from grcnn.deploy.rewrites import copy_to_cpu
from grcnn.ocr.prebuilt import GRAPH_PATHS


def trace_weightless_graph(name: str) -> bytes:
    predictor = grcnn.load(name, device="cpu")
    network, file = copy_to_cpu(predictor.network), io.BytesIO()
    torch.onnx.export(
        network,
        (create_example(predictor.config, network, 2),),
        file,
        input_names=["inputs"],
        output_names=["outputs"],
        dynamic_axes={"inputs": get_dynamic_axes(predictor.config, network), "outputs": {0: "batch"}},
        opset_version=OPSET,
        dynamo=False,
        export_params=False,
        do_constant_folding=False,
    )
    model = onnx.load_from_string(file.getvalue())
    del model.graph.input[1:]  # the parameters, which become initializers on loading
    return model.SerializeToString()


if __name__ == "__main__":
    for name, path in GRAPH_PATHS.items():
        path.write_bytes(trace_weightless_graph(name))
