"""Reads and overrides the activations of recurrent layers, through temporary forward hooks."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import partial

import torch
from torch import Tensor, nn

from grcnn.errors import UsageError, format_list
from grcnn.layers import Gate, RecurrentLayer


class _StopForward(Exception):
    """Ends a forward pass once all requested layers have run. It carries no data."""


def recurrent_layers(network: nn.Module, *, gated: bool = False) -> dict[str, RecurrentLayer]:
    """Return the recurrent layers by name, in forward order."""
    return {
        name: module
        for name, module in network.named_modules()
        if isinstance(module, RecurrentLayer) and (module.gate or not gated)
    }


def states(network: nn.Module, inputs: Tensor, layers: Iterable[str]) -> dict[str, list[Tensor]]:
    """x(0) to x(T) of each of `layers`, [N, C, H, W] each. Gradients flow through them."""
    return _record_outputs(
        network,
        inputs,
        _select_layers(recurrent_layers(network), layers),
        lambda layer: (layer.start, layer.activation),
    )


@torch.no_grad()
def gate_outputs(network: nn.Module, inputs: Tensor) -> dict[str, Tensor]:
    """G(1) to G(T) of each gated layer, [N, T, C, H, W], from 0 (closed) to 1 (open) regardless of `Gate.scale`."""
    layers = recurrent_layers(network, gated=True)
    if not layers:
        raise UsageError("`network` has no gated layers")
    outputs = _record_outputs(network, inputs, layers, lambda layer: (_get_gate(layer),))
    return {name: torch.stack(steps, 1).float() / _get_gate(layers[name]).scale for name, steps in outputs.items()}


@contextmanager
def gates_held(network: nn.Module, openings: float | Mapping[str, Tensor]) -> Iterator[None]:
    """Fix every gate at the value `openings` in [0, 1], or the named layers' gates at their tensors, [T, C]."""

    def override_output(name: str, gate: Gate, arguments: tuple[Tensor, Tensor, int], output: Tensor) -> Tensor:
        opening = openings[name][arguments[2], :, None, None] if isinstance(openings, Mapping) else openings
        return gate.scale * torch.as_tensor(opening).to(output).expand_as(output)

    with ExitStack() as hooks:
        gated = recurrent_layers(network, gated=True)
        for name, layer in _select_layers(gated, openings if isinstance(openings, Mapping) else gated).items():
            hooks.enter_context(_get_gate(layer).register_forward_hook(partial(override_output, name)))
        yield


def _select_layers(layers: Mapping[str, RecurrentLayer], names: Iterable[str]) -> dict[str, RecurrentLayer]:
    try:
        return {name: layers[name] for name in names}
    except KeyError as error:
        raise UsageError(f"`network` has no recurrent layer {error}; it has {format_list(list(layers))}") from None


def _get_gate(layer: RecurrentLayer) -> Gate:
    assert layer.gate is not None
    return layer.gate


def _record_outputs(
    network: nn.Module,
    inputs: Tensor,
    layers: Mapping[str, RecurrentLayer],
    get_modules: Callable[[RecurrentLayer], Iterable[nn.Module]],
) -> dict[str, list[Tensor]]:
    if network.training:
        raise UsageError("`network` is in training mode, which would update its statistics; pass network.eval()")
    outputs: dict[str, list[Tensor]] = {name: [] for name in layers}
    pending = set(layers)

    def record_output(name: str, _module: nn.Module, _arguments: object, output: Tensor) -> None:
        if name in pending:
            outputs[name].append(output.clone())  # later modules may operate in place

    def finish_layer(name: str, *_: object) -> None:
        pending.discard(name)
        if not pending:
            raise _StopForward

    with ExitStack() as hooks, suppress(_StopForward):
        for name, layer in layers.items():
            for module in get_modules(layer):
                hooks.enter_context(module.register_forward_hook(partial(record_output, name)))
            hooks.enter_context(layer.register_forward_hook(partial(finish_layer, name)))
        network(inputs)
    return outputs
