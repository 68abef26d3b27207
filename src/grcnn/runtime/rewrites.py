"""Module rewrites that keep a network's outputs and make it faster on any device."""

import copy
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

from grcnn.layers import RecurrentLayer
from grcnn.layers.common import FullPrecisionLinear
from grcnn.models.backbones.classifier import Head
from grcnn.models.checkpoint import SkipWeightInit
from grcnn.runtime.cost_model import eval_mode


def select_memory_format(network: nn.Module, sample: Tensor) -> torch.memory_format:
    """Convert `network` to channels-last, unless it then fails on `sample`, as `view` on a feature map does."""
    try:
        with eval_mode(network):
            convert_weights(network, torch.channels_last)(to_memory_format(sample, torch.channels_last))
    except RuntimeError:
        convert_weights(network, torch.contiguous_format)
        return torch.contiguous_format
    return torch.channels_last


def to_memory_format(inputs: Tensor, memory_format: torch.memory_format) -> Tensor:
    """With one channel, both formats count as contiguous, and only `to` sets the strides that convolutions check."""
    return inputs.to(memory_format=memory_format).contiguous(memory_format=memory_format)


def convert_weights(network: nn.Module, memory_format: torch.memory_format) -> nn.Module:
    for parameter in network.parameters():
        if parameter.ndim == 4:
            parameter.data = parameter.data.to(memory_format=memory_format)
    return network


def freeze_for_inference(network: nn.Module, *, bf16: bool) -> nn.Module:
    """Return a frozen copy in eval mode, with BatchNorms folded into the convolutions before them."""
    frozen = copy.deepcopy(network).eval().requires_grad_(False)
    rewritable = find_rewritable_modules(frozen)
    for module in list(frozen.modules()):
        if type(module) is nn.Sequential and module in rewritable:
            _fold_batch_norms(module, rewritable)
        elif isinstance(module, Head) and type(module.linear) is nn.Linear and not is_hooked(module.linear):
            module.linear = _to_full_precision(module.linear)
    if bf16:  # once, instead of by autocast in every call
        # Other linear layers may run without autocast, as those of an attention decoder do.
        recurrent = {child for layer in frozen.modules() if type(layer) is RecurrentLayer for child in layer.modules()}
        for module in find_rewritable_modules(frozen):
            if type(module) is nn.Conv2d or (type(module) is nn.Linear and module in recurrent):
                module.bfloat16()
    return frozen


def find_rewritable_modules(network: nn.Module) -> set[nn.Module]:
    """Return the modules that no user code can observe: none has a hook, or lies within a hooked or custom module."""
    observable = set[nn.Module]()
    for module in network.modules():
        if is_hooked(module) or (module._modules and not is_library_module(module)):
            observable.update(module.modules())
    return set(network.modules()) - observable


def is_library_module(module: nn.Module) -> bool:
    """Whether `module` is a container or is defined by grcnn, so that its children can be replaced."""
    is_container = type(module) in (nn.Sequential, nn.ModuleList, nn.ModuleDict)
    return (is_container or type(module).__module__.startswith("grcnn.")) and "forward" not in vars(module)


def has_only_known_modules(network: nn.Module) -> bool:
    """Whether calling `network` runs no user code."""
    packages = ("torch.nn.", "timm.", "grcnn.")
    return all(type(module).__module__.startswith(packages) and not is_hooked(module) for module in network.modules())


def is_hooked(module: nn.Module) -> bool:
    """Whether `module` has hooks or a `forward` of its own instance."""
    hooks = module._forward_hooks, module._forward_pre_hooks, module._backward_hooks, module._backward_pre_hooks
    return "forward" in vars(module) or any(hooks)


def map_children(module: nn.Module, function: Callable[[nn.Module], nn.Module]) -> Any:
    """Return a shallow copy of `module` with each child replaced by `function(child)`."""
    copied = copy.copy(module)
    copied._modules = {name: None if child is None else function(child) for name, child in module._modules.items()}
    return copied


def _fold_batch_norms(sequence: Any, rewritable: set[nn.Module]) -> None:
    for index in range(len(sequence) - 1):
        conv, following = sequence[index], sequence[index + 1]
        is_nested = type(following) is nn.Sequential and len(following) > 0
        norm = following[0] if is_nested else following
        is_pair = type(conv) is nn.Conv2d and type(norm) is nn.BatchNorm2d and norm.track_running_stats
        if is_pair and rewritable.issuperset((conv, following, norm)):
            replacement: Any = nn.Identity()
            if is_nested:  # a copy, as the container may be used elsewhere too
                replacement = map_children(following, lambda child: child)
                replacement[0] = nn.Identity()
            sequence[index], sequence[index + 1] = fuse_conv_bn_eval(conv, norm), replacement


def _to_full_precision(linear: nn.Linear) -> FullPrecisionLinear:
    with SkipWeightInit():  # initializing on the meta device instead would import SymPy, which takes half a second
        precise = FullPrecisionLinear(linear.in_features, linear.out_features)
    precise.weight, precise.bias = linear.weight, linear.bias
    return precise
