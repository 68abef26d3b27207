"""A network's arithmetic and memory cost, and whether compilation or fusion would amortize."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import torch
from torch import Tensor, nn

_COMPILED_SAVING = 0.15  # fraction of the eager time
_MIN_FUSED_FLOPS = 1e9
_COMPILATION_SECONDS = 20  # plus one for each layer
_MEMORY_BOUND_FLOPS_PER_VALUE = 700  # grcnn56 has 300 and gains; grcnn_tiny has 900 and loses


class Cost(NamedTuple):
    """Of one forward pass over one sample. Activations are counted in values."""

    flops: int
    activations: int
    largest_activation: int
    layers: int


@contextmanager
def eval_mode(network: nn.Module) -> Iterator[None]:
    """Run without gradients or BatchNorm updates, then restore each module's `training` flag."""
    flags = [(module, module.training) for module in network.modules()]
    try:
        with torch.no_grad():
            network.eval()
            yield
    finally:
        for module, training in flags:
            module.training = training


def measure_cost(network: nn.Module, sample: Tensor) -> Cost:
    """Count the convolutions and linear layers on `sample`, a batch of one."""
    flops, sizes = [1], [sample.numel()]

    def record_layer(module: nn.Conv2d | nn.Linear, _inputs: object, output: Tensor) -> None:
        flops.append(2 * output.numel() * module.weight[0].numel())
        sizes.append(output.numel())

    layers = [module for module in network.modules() if isinstance(module, nn.Conv2d | nn.Linear)]
    hooks = [layer.register_forward_hook(record_layer) for layer in layers]
    try:
        with eval_mode(network):
            network(sample)
    finally:
        for hook in hooks:
            hook.remove()
    return Cost(sum(flops), sum(sizes), max(sizes), len(layers))


def should_compile(cost: Cost, device: torch.device, eager_seconds: float) -> bool:
    """Compilation fuses the operators between convolutions. On a CPU, that helps only a memory-bound network."""
    if device.type == "cpu" and cost.flops > _MEMORY_BOUND_FLOPS_PER_VALUE * cost.activations:
        return False
    return eager_seconds * _COMPILED_SAVING > _COMPILATION_SECONDS + cost.layers


def should_fuse(cost: Cost, batch_size: int) -> bool:
    """A fused operator has more Python overhead than a torch operator."""
    return cost.flops * batch_size >= _MIN_FUSED_FLOPS
