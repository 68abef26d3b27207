"""INT8 convolutions: activation ranges, the ONNX QDQ form, and each layer's sensitivity."""

import copy
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from grcnn.deploy.rewrites import replace_modules

_MIN_CHANNELS = 8  # a convolution over an image's few channels gains nothing


class ActivationRange(NamedTuple):
    """Of a convolution's input."""

    low: float
    high: float
    means: Tensor  # by channel


class _Observed(nn.Module):
    def __init__(self, conv: nn.Conv2d, observe: Callable[[nn.Conv2d, Tensor], Tensor]) -> None:
        super().__init__()
        self.conv, self.observe = conv, observe

    def forward(self, x: Tensor) -> Tensor:
        return self.observe(self.conv, x)


def _map_convolutions(network: nn.Module, function: Callable[[str, nn.Conv2d], nn.Module]) -> nn.Module:
    def replace_module(name: str, module: Any) -> nn.Module:
        is_quantizable = (
            type(module) is nn.Conv2d and module.in_channels >= _MIN_CHANNELS and module.padding_mode == "zeros"
        )
        return function(name, module) if is_quantizable else module

    return replace_modules(copy.deepcopy(network), replace_module)


def calibrate_ranges(network: nn.Module, batches: Sequence[Tensor]) -> dict[str, ActivationRange]:
    """A bound is a quantile of the per-image extremes, so that one outlier does not widen it."""
    observations: dict[str, list[tuple[Tensor, Tensor, Tensor]]] = {}

    def wrap_convolution(name: str, module: nn.Conv2d) -> nn.Module:
        def observe(conv: nn.Conv2d, x: Tensor) -> Tensor:
            observations.setdefault(name, []).append((x.amin((1, 2, 3)), x.amax((1, 2, 3)), x.mean((2, 3))))
            return conv(x)

        return _Observed(module, observe)

    network = _map_convolutions(network, wrap_convolution).to(memory_format=torch.channels_last)
    with torch.no_grad():
        for batch in batches:
            network(batch)
    joined = {name: [torch.cat(column) for column in zip(*rows, strict=True)] for name, rows in observations.items()}
    return {
        name: ActivationRange(min(0, lows.quantile(0.1).item()), max(1e-6, highs.quantile(0.9).item()), means.mean(0))
        for name, (lows, highs, means) in joined.items()
    }


def quantize_convolutions(
    network: nn.Module, ranges: Mapping[str, ActivationRange], float_layers: Collection[str] = ()
) -> nn.Module:
    return _map_convolutions(
        network,
        lambda name, conv: Int8Conv(conv, ranges[name]) if name in ranges and name not in float_layers else conv,
    )


def rank_by_sensitivity(
    network: nn.Module, ranges: Mapping[str, ActivationRange], batches: Sequence[Tensor]
) -> list[str]:
    """Return the layer names by descending quantization error, weighted by the output's gradient at the layer."""
    sensitivities = dict.fromkeys(ranges, 0.0)

    def wrap_convolution(name: str, module: nn.Conv2d) -> nn.Module:
        def observe(conv: nn.Conv2d, x: Tensor) -> Tensor:
            def record_gradient(gradient: Tensor) -> None:
                sensitivities[name] += (gradient * error).sum((2, 3)).square().sum().item()

            y = conv(x) if x.requires_grad else conv(x).requires_grad_()
            error = quantized(x.detach()) - y.detach()
            y.register_hook(record_gradient)
            return y.clone()  # an activation may work in place

        quantized = Int8Conv(module, ranges[name])
        return _Observed(module, observe)

    network, rng = _map_convolutions(network, wrap_convolution), torch.Generator().manual_seed(0)
    for batch in batches:
        outputs = network(batch).nan_to_num(neginf=0)
        std = outputs.detach().flatten(0, -2).std(0) + 1e-6 if outputs.ndim > 2 else 1
        outputs.backward(torch.randn(outputs.shape, generator=rng) / std)
    return sorted(sensitivities, key=lambda name: -sensitivities[name])


class Int8Conv(nn.Module):
    """Unsigned inputs with one scale, and signed weights with a scale for each output. The result is float."""

    weight: Tensor
    weight_scales: Tensor
    bias: Tensor

    def __init__(self, conv: nn.Conv2d, inputs: ActivationRange) -> None:
        super().__init__()
        self.scale = (inputs.high - inputs.low) / 255
        self.zero = round(-inputs.low / self.scale)
        self.geometry: Any = conv.stride, conv.padding, conv.dilation, conv.groups
        scales = conv.weight.abs().amax((1, 2, 3), keepdim=True).clamp(min=1e-9) / 127
        integers = (conv.weight / scales).round()
        # Bias correction: the mean effect of rounding the weights is added back.
        rounding_error = (conv.weight - integers * scales).sum((2, 3), keepdim=True)
        bias = functional.conv2d(inputs.means[None, :, None, None], rounding_error, conv.bias, groups=conv.groups)
        for name, tensor in (
            ("weight", integers.char()),
            ("weight_scales", scales.flatten()),
            ("bias", bias.flatten()),
        ):
            self.register_buffer(name, tensor.contiguous())

    def forward(self, x: Tensor) -> Tensor:
        x = torch.fake_quantize_per_tensor_affine(x, self.scale, self.zero, 0, 255)
        return functional.conv2d(x, _Dequantize.apply(self.weight, self.weight_scales), self.bias, *self.geometry)


class _Dequantize(torch.autograd.Function):
    @staticmethod
    def forward(_ctx: Any, integers: Tensor, scales: Tensor) -> Tensor:
        return integers * scales[:, None, None, None]

    @staticmethod
    def symbolic(graph: Any, integers: Any, scales: Any) -> Any:
        zeros = graph.op("Constant", value_t=torch.zeros(scales.type().sizes(), dtype=torch.int8))
        node = graph.op("DequantizeLinear", integers, scales, zeros, axis_i=0)
        return node.setType(integers.type().with_dtype(torch.float32))
