"""Adapts any module that returns feature maps to the backbone interface of `Detector`."""

import copy
import math
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from grcnn.errors import UsageError

_PROBE_SIDE = 256


class CustomBackbone(nn.Module):
    """`module` maps [N, 3, H, W] to a list or dict of NCHW feature maps, each at half the previous one's resolution."""

    is_pretrained = False

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module
        probe = copy.deepcopy(module).cpu().eval()
        with torch.no_grad():
            maps = _list_feature_maps(probe(torch.zeros(1, 3, _PROBE_SIDE, _PROBE_SIDE)))
        shapes = [list(getattr(x, "shape", ())) for x in maps]
        is_pyramid = all(len(shape) == 4 and shape[2] == shape[3] for shape in shapes)
        strides = [2 ** round(math.log2(_PROBE_SIDE / shape[2])) for shape in shapes] if is_pyramid else []
        if not strides or strides != [strides[0] << level for level in range(len(strides))]:
            raise UsageError(
                "`backbone` must return NCHW feature maps that halve in resolution, as timm's features_only=True "
                f"does; for a {_PROBE_SIDE}x{_PROBE_SIDE} input it returned the shapes {shapes}"
            )
        self.feature_info = [
            {"num_chs": shape[1], "reduction": stride} for shape, stride in zip(shapes, strides, strict=True)
        ]

    def forward_intermediates(self, images: Tensor, indices: Sequence[int], intermediates_only: bool) -> list[Tensor]:
        maps = _list_feature_maps(self.module(images))
        return [maps[index] for index in indices]

    def prune_intermediate_layers(self, indices: Sequence[int], prune_norm: bool) -> None:
        """Do nothing: the module's structure is unknown."""


def _list_feature_maps(outputs: Tensor | Sequence[Tensor] | Mapping[str, Tensor]) -> list[Tensor]:
    if isinstance(outputs, Mapping):
        return list(outputs.values())
    return [outputs] if isinstance(outputs, Tensor) else list(outputs)
