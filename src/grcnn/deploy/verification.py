"""Checks that an ONNX graph computes what its network does."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from grcnn.errors import GrcnnError
from grcnn.runtime.onnx.sessions import RUNTIMES, Arrays, list_installed_runtimes

_MAX_OUTLIER_FRACTION = 1e-3  # rounding may cross a threshold, such as RefineDet's


def run_graph(graph: bytes, trials: Sequence[Sequence[Tensor]]) -> dict[str, list[Arrays]]:
    """Return the outputs for each trial's inputs, on every installed runtime, in float32."""
    outputs = {}
    for name in list_installed_runtimes():
        try:
            session = RUNTIMES[name](graph).create_session(float32=True)
            outputs[name] = session([[x.numpy() for x in inputs] for inputs in trials])
        except Exception as error:  # the runtimes' exceptions have no other common base class
            cause = " ".join(str(error).split())[-200:]
            raise GrcnnError(f"the export failed: {name} cannot run the graph ({cause}); upgrade it") from error
    return outputs


def verify_graph(
    graph: bytes,
    network: nn.Module,
    trials: Sequence[Sequence[Tensor]],
    *,
    tolerance: float = 5e-3,
    by_column: bool = False,
) -> None:
    """`tolerance` is relative to the largest output; with `by_column`, to the largest in each column."""
    with torch.no_grad():
        references = [network(*inputs) for inputs in trials]
    for name, results in run_graph(graph, trials).items():
        for outputs, reference in zip(results, references, strict=True):
            for actual, expected in zip(
                outputs, [reference] if isinstance(reference, Tensor) else reference, strict=True
            ):
                if mismatch := _describe_mismatch(actual, expected.numpy(), tolerance, by_column):
                    raise GrcnnError(f"the export failed: on {name}, {mismatch}; use the checkpoint instead")


def _describe_mismatch(actual: np.ndarray, expected: np.ndarray, tolerance: float, by_column: bool) -> str | None:
    if actual.shape != expected.shape:
        return f"the output has shape {list(actual.shape)} instead of {list(expected.shape)}"
    magnitudes = np.abs(np.where(np.isfinite(expected), expected, 0))
    scale = magnitudes.max(tuple(range(magnitudes.ndim - 1)) if by_column else None)
    outlier_fraction = 1 - np.isclose(actual, expected, rtol=0, atol=tolerance * scale + 1e-4).mean()
    if outlier_fraction > _MAX_OUTLIER_FRACTION:
        return f"{outlier_fraction:.1%} of the outputs differ from the model's by more than {tolerance:.1%}"
    return None
