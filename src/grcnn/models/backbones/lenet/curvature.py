"""The diagonal of the Gauss-Newton matrix, by backpropagating second derivatives (the paper's Appendix C)."""

from functools import partial

import torch
from torch import Tensor
from torch.func import functional_call, vjp

from grcnn.models.backbones.lenet.network import AMPLITUDE, SLOPE, LeNet5, scaled_tanh


@torch.no_grad()
def estimate_curvatures(network: LeNet5, images: Tensor) -> list[Tensor]:
    """Return the squared distance's curvature for each of `network.parameters()`, averaged over `images`.

    A shared weight sums over its connections, without cross terms. Through a linear layer, curvature backpropagates
    like a gradient with the layer's weights and inputs squared.
    """
    states = [images]
    for layer in network.layers:
        states.append(scaled_tanh(layer(states[-1])))
    output_curvature = torch.full_like(states[-1], 2 / len(images))
    curvatures: list[Tensor] = []
    for layer, inputs, outputs in reversed(list(zip(network.layers, states, states[1:], strict=False))):
        squared = {name: parameter.square() for name, parameter in layer.named_parameters()}
        backward = vjp(partial(functional_call, layer), squared, inputs.square())[1]
        weight_curvatures, output_curvature = backward(
            output_curvature * (SLOPE * (AMPLITUDE - outputs.square() / AMPLITUDE)).square()
        )
        curvatures[:0] = weight_curvatures.values()
    return curvatures
