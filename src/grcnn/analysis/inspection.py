"""The measurements of `grcnn inspect`, for one model and its inputs."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import batched, groupby, islice
from typing import Any, cast

import torch
from torch import Tensor, nn

from grcnn.analysis.gates import GateStatistics, gate_statistics
from grcnn.analysis.hooks import gate_outputs, gates_held, recurrent_layers, states
from grcnn.analysis.input_capture import CapturedInput, InputCapture
from grcnn.analysis.receptive_field import Neuron, field_size, receptive_fields, sizes_by_object
from grcnn.analysis.size_tuning import SizeTuning, size_tuning
from grcnn.errors import InputError, UsageError, format_list
from grcnn.layers import Gate
from grcnn.runtime.predictor import BasePredictor, Failure
from grcnn.utils.logging import logger

OBJECT_SCALES = (0.25, 0.35, 0.5, 0.7, 1.0, 1.4, 2.0)
_EXAMPLE_COUNT, _FIELD_IMAGE_COUNT = 4, 16
_BATCH_PIXELS = 1 << 17
_LOG_INTERVAL = 200  # images
_MAX_ASPECT_RATIO = 8  # the receptive fields of a wider line are measured on its center


@dataclass(frozen=True)
class Example:
    name: str
    tensor: Tensor  # the backbone's input, [C, H, W]
    channels: dict[str, Tensor]  # for each layer, its gates' means over the map, [T, C]
    maps: dict[str, Tensor]  # and over the channels, [T, H, W]


@dataclass(frozen=True)
class Inspection:
    """`fields`, `object_sizes` and `tuning` have an entry for the gates "as trained", and one for each override."""

    statistics: dict[str, GateStatistics]
    examples: list[Example]
    failures: list[Failure]
    neuron: Neuron
    threshold: float
    fields: dict[str, Tensor]  # [T + 1, H, W]
    object_sizes: dict[str, Tensor]  # the last field's size at each of OBJECT_SCALES
    tuning: dict[str, SizeTuning]

    @property
    def field_sizes(self) -> dict[str, Tensor]:
        return {mode: field_size(fields, self.threshold) for mode, fields in self.fields.items()}

    def as_dict(self) -> dict[str, Any]:
        def to_lists(tensors: dict[str, Any]) -> dict[str, Any]:
            return {key: value.tolist() if isinstance(value, Tensor) else value for key, value in tensors.items()}

        return {
            "gates": {
                name: to_lists(vars(layer) | {"step_mean": layer.step_mean, "step_spread": layer.step_spread})
                for name, layer in self.statistics.items()
            },
            "examples": [{"input": example.name, "gates": to_lists(example.channels)} for example in self.examples],
            "failures": [failure.as_dict() for failure in self.failures],
            "neuron": self.neuron._asdict(),
            "threshold": self.threshold,
            "field_sizes": to_lists(self.field_sizes),
            "object_scales": OBJECT_SCALES,
            "sizes_by_object": to_lists(self.object_sizes),
            "size_tuning": {
                mode: to_lists(vars(tuning) | {"suppression": tuning.suppression})
                for mode, tuning in self.tuning.items()
            },
        }


def inspect_model(
    predictor: BasePredictor[Any],
    inputs: Any,
    layer: int | None,
    channel: int | None,
    at: tuple[float, float],
    threshold: float,
) -> Inspection:
    """`layer` counts the gated layers from 1."""
    capture, failures = InputCapture(predictor), list[Failure]()
    network, names = capture.backbone, list(recurrent_layers(capture.backbone, gated=True))
    layer = min(2, len(names)) if layer is None else layer
    if not 1 <= layer <= len(names):
        raise UsageError(f"`layer` must be in [1, {len(names)}], the model's gated layers, got {layer}")

    def iter_valid_inputs() -> Iterator[CapturedInput]:
        for count, item in enumerate(capture.capture_inputs(inputs), 1):
            if count % _LOG_INTERVAL == 0:
                logger.info(f"  {count:,} inputs processed")
            if isinstance(item, Failure):
                failures.append(item)
            else:
                yield item

    stream = iter_valid_inputs()
    first = list(islice(stream, _FIELD_IMAGE_COUNT))
    if not first:
        raise InputError(
            format_list([failure.error for failure in failures], 3, " | ") or "`inputs` contains no images"
        )
    field_inputs = _stack_center_crops([item.tensor for item in first])
    neuron = Neuron(names[layer - 1], channel or 0, at)
    if channel is None:
        neuron = neuron._replace(channel=_find_max_activation_channel(network, field_inputs, neuron))
    fields = {"as trained": receptive_fields(network, field_inputs, neuron)}
    field_size(fields["as trained"], threshold)  # validates `threshold` before the slow part
    logger.info(f"The neuron is channel {neuron.channel} of gated layer {layer} of {len(names)}.")

    logger.info("[1/4] Measuring gate statistics.")
    statistics = gate_statistics(network, _batch_by_shape(item.tensor for items in (first, stream) for item in items))
    blank = field_inputs.mean((0, 2, 3))[:, None, None].expand(field_inputs.shape[1:])
    amplitude = 2**0.5 * float(field_inputs.std((2, 3)).mean().nan_to_num()) or 1.0  # the images' contrast
    logger.info("[2/4] Measuring receptive fields by object size.")
    object_sizes = {"as trained": sizes_by_object(network, field_inputs, neuron, OBJECT_SCALES, threshold)}
    logger.info("[3/4] Measuring size tuning.")
    tuning = {"as trained": size_tuning(network, blank, neuron, amplitude)}
    logger.info("[4/4] Repeating the measurements with the gates held fixed.")
    scale = cast(Gate, network.get_submodule(f"{neuron.layer}.gate")).scale
    for mode, opening in (("open", 1 / scale), ("shut", 0.0)):  # an open gate is the identity
        with gates_held(network, {neuron.layer: torch.full_like(statistics[neuron.layer].mean, opening)}):
            fields[mode] = receptive_fields(network, field_inputs, neuron)
    with gates_held(network, {name: gates.mean for name, gates in statistics.items()}):
        object_sizes["held at their means"] = sizes_by_object(network, field_inputs, neuron, OBJECT_SCALES, threshold)
        tuning["held at their means"] = size_tuning(network, blank, neuron, amplitude)
    examples = [_measure_example(network, item) for item in first[:_EXAMPLE_COUNT]]
    return Inspection(statistics, examples, failures, neuron, threshold, fields, object_sizes, tuning)


def _stack_center_crops(tensors: list[Tensor]) -> Tensor:
    """Crop to a common size, since text lines differ in width."""
    height, width = min(tensor.shape[1] for tensor in tensors), min(tensor.shape[2] for tensor in tensors)
    width = min(width, _MAX_ASPECT_RATIO * height)
    crops = [tensor[:, (tensor.shape[1] - height) // 2 :, (tensor.shape[2] - width) // 2 :] for tensor in tensors]
    max_count = max(1, 4 * _BATCH_PIXELS // (height * width))
    return torch.stack([crop[:, :height, :width] for crop in crops[:max_count]])


@torch.no_grad()
def _find_max_activation_channel(network: nn.Module, inputs: Tensor, neuron: Neuron) -> int:
    """A channel that is zero after a ReLU has no gradient, and so no receptive field."""
    first, *_, last = states(network, inputs, [neuron.layer])[neuron.layer]
    return int(neuron.select_channels(first).minimum(neuron.select_channels(last)).mean(0).argmax())


def _batch_by_shape(tensors: Iterable[Tensor]) -> Iterator[Tensor]:
    for shape, group in groupby(tensors, lambda tensor: tensor.shape):
        yield from map(torch.stack, batched(group, max(1, _BATCH_PIXELS // (shape[1] * shape[2])), strict=False))


def _measure_example(network: nn.Module, captured: CapturedInput) -> Example:
    gates = {name: maps[0].cpu() for name, maps in gate_outputs(network, captured.tensor[None]).items()}
    channels, maps = ({name: values.mean(axes) for name, values in gates.items()} for axes in ((2, 3), 1))
    return Example(captured.name, captured.tensor.cpu(), channels, maps)
