"""A neuron's effective receptive field at each recurrent step: a measurement of the paper's Figure 1b."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from grcnn.analysis.hooks import states
from grcnn.errors import UsageError


class Neuron(NamedTuple):
    layer: str
    channel: int
    at: tuple[float, float] = (0.5, 0.5)  # (x, y), as fractions of the image

    def get_location(self, maps: Tensor) -> tuple[int, int]:
        """Return the neuron's row and column in `maps`, [..., H, W]."""
        if not all(0 <= fraction <= 1 for fraction in self.at):
            raise UsageError(f"`at` must be an (x, y) pair in [0, 1], got {self.at}")
        height, width = maps.shape[-2:]
        return min(height - 1, int(self.at[1] * height)), min(width - 1, int(self.at[0] * width))

    def select_channels(self, state: Tensor) -> Tensor:
        """Return all channels at the neuron's location: [N, C, H, W] -> [N, C]."""
        if not 0 <= self.channel < state.shape[1]:
            raise UsageError(f"`channel` must be in [0, {state.shape[1] - 1}] for {self.layer}, got {self.channel}")
        row, select_channels = self.get_location(state)
        return state[:, :, row, select_channels]


@torch.enable_grad()
def receptive_fields(network: nn.Module, inputs: Tensor, neuron: Neuron) -> Tensor:
    """Return the absolute gradient of the neuron at x(0) to x(T) with respect to each pixel, [T + 1, H, W].

    It is summed over the input channels, averaged over the images, and includes the paths through the gates.
    """
    inputs = inputs.detach().requires_grad_()
    fields = []
    for state in states(network, inputs, [neuron.layer])[neuron.layer]:
        (gradient,) = torch.autograd.grad(
            neuron.select_channels(state)[:, neuron.channel].sum(), inputs, retain_graph=True
        )
        fields.append(gradient.abs().sum(1).mean(0))
    return torch.stack(fields).cpu()


def field_size(fields: Tensor, threshold: float) -> Tensor:
    """[..., H, W] -> [...]: the side of a square with as many pixels as are above `threshold` times the peak."""
    if not 0 <= threshold < 1:
        raise UsageError(f"`threshold` must be a fraction of the field's peak in [0, 1), got {threshold}")
    return (fields > threshold * fields.amax((-2, -1), keepdim=True)).sum((-2, -1)).sqrt()


def sizes_by_object(
    network: nn.Module, inputs: Tensor, neuron: Neuron, scales: Sequence[float], threshold: float
) -> Tensor:
    """Return the field size at x(T), [scales], with the images rescaled by each of `scales` about the neuron."""
    fields = [receptive_fields(network, rescale_about_point(inputs, scale, neuron.at), neuron)[-1] for scale in scales]
    return field_size(torch.stack(fields), threshold)


def rescale_about_point(inputs: Tensor, scale: float, center: tuple[float, float]) -> Tensor:
    """A downscaled image is padded with its mean color."""
    background = inputs.mean((2, 3), keepdim=True)
    size = [max(1, round(side * scale)) for side in inputs.shape[2:]]
    resized = functional.interpolate(inputs - background, size, mode="bilinear", antialias=True)
    pad_y, pad_x = (side - new_side for side, new_side in zip(inputs.shape[2:], size, strict=True))
    left, top = round(pad_x * center[0]), round(pad_y * center[1])
    return functional.pad(resized, (left, pad_x - left, top, pad_y - top)) + background
