"""Rewrites that keep a network's outputs, and adapt it to ONNX and its runtimes."""

import copy
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from grcnn.layers import DeformableConv2d
from grcnn.models.backbones.lenet.network import SparseConvolution
from grcnn.runtime.rewrites import find_rewritable_modules, freeze_for_inference

_OFFSETS = 18  # dy and dx for each tap
_MAX_MERGED_GROUPS = 4  # merging n groups multiplies the FLOPs by n
_VECTOR_CHANNELS = 16  # both runtimes have fast kernels only for groups of a multiple of this


def rewrite_for_export(network: nn.Module) -> nn.Module:
    """Return a frozen copy with folded BatchNorms and merged groups."""
    frozen = replace_with_onnx_operators(freeze_for_inference(network, bf16=False))
    for module in find_rewritable_modules(frozen):
        if type(module) is nn.Conv2d:
            _merge_groups(module)
    return frozen


def copy_to_cpu(network: nn.Module) -> nn.Module:
    """Return a frozen, otherwise unchanged copy."""
    return copy.deepcopy(network).cpu().float().eval().requires_grad_(False).to(memory_format=torch.contiguous_format)


def replace_with_onnx_operators(network: nn.Module) -> nn.Module:
    """Replace the layers that grcnn composes from several operators by single ONNX operators."""
    converters: dict[type, Callable[[Any], nn.Module]] = {
        DeformableConv2d: _OnnxDeformable,
        SparseConvolution: _densify_convolution,
    }
    return replace_modules(
        network, lambda _, module: converters[type(module)](module) if type(module) in converters else module
    )


def _densify_convolution(sparse: SparseConvolution) -> nn.Conv2d:
    conv = nn.Conv2d(1 + int(sparse.table[:, 1].max()), len(sparse.bias), 5, device="meta")
    conv.weight, conv.bias = nn.Parameter(sparse.to_dense_weight(conv.in_channels), False), sparse.bias
    return conv


def replace_modules(network: nn.Module, function: Callable[[str, Any], nn.Module]) -> nn.Module:
    """Replace each module by `function(name, module)`. A shared module is passed once for each parent."""
    for path, parent in list(network.named_modules()):
        for name, child in list(parent._modules.items()):
            if child is not None:
                setattr(parent, name, function(f"{path}.{name}".lstrip("."), child))
    return network


def _merge_groups(conv: nn.Conv2d) -> None:
    """Merge narrow groups in place, into block-diagonal weights."""
    inputs, outputs = conv.in_channels // conv.groups, conv.out_channels // conv.groups
    candidates = (
        count
        for count in range(1, conv.groups)
        if conv.groups % count == 0 and not (count * inputs % _VECTOR_CHANNELS or count * outputs % _VECTOR_CHANNELS)
    )
    if (merged := next(candidates, conv.groups)) == 1 or merged > _MAX_MERGED_GROUPS:
        return
    blocks = conv.weight.unflatten(0, (-1, merged, outputs)).movedim(1, -1).diag_embed(dim1=1, dim2=3)
    conv.weight, conv.groups = nn.Parameter(blocks.flatten(3, 4).flatten(0, 2), False), conv.groups // merged


class _OnnxDeformable(nn.Module):
    def __init__(self, layer: DeformableConv2d) -> None:
        super().__init__()
        self.layer = layer

    def forward(self, x: Tensor) -> Tensor:
        if not torch.jit.is_tracing():
            return self.layer(x)
        fields = self.layer.offsets(x)
        scales = (2 * fields[:, _OFFSETS:].sigmoid(),) if self.layer.modulated else ()
        return _DeformConv.apply(x, self.layer.weight, fields[:, :_OFFSETS], self.layer.groups, *scales)


class _DeformConv(torch.autograd.Function):
    @staticmethod
    def forward(_ctx: Any, x: Tensor, weight: Tensor, offsets: Tensor, groups: int, *scales: Tensor) -> Tensor:
        return x.clone()  # a trace keeps only its shape

    @staticmethod
    def symbolic(graph: Any, x: Any, weight: Any, offsets: Any, groups: int, *scales: Any) -> Any:
        bias = graph.op("Constant", value_t=torch.zeros(weight.type().sizes()[0]))
        node = graph.op("DeformConv", x, weight, offsets, bias, *scales, group_i=groups, pads_i=[1] * 4)
        return node.setType(x.type())
