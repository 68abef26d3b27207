"""RetinaNet's feature pyramid (FPN) and towers (Lin et al. 2017), which FreeAnchor uses too."""

import math
from collections import OrderedDict
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torchvision.ops import FeaturePyramidNetwork

from grcnn.layers.common import build_conv, build_sequential
from grcnn.models.configs.detection import DetectorConfig
from grcnn.models.detection.anchors import decode_boxes, generate_anchors
from grcnn.models.detection.common import build_prediction_conv, flatten_by_anchor


class RetinaOutputs(NamedTuple):
    """[..., A, 4] twice, and [..., A, classes]."""

    anchors: Tensor
    offsets: Tensor
    logits: Tensor

    @classmethod
    def from_tensor(cls, outputs: Tensor) -> RetinaOutputs:
        return cls(*outputs.float().split((4, 4, int(outputs.shape[-1]) - 8), -1))


class Tower(nn.Module):
    """All levels share the convolutions. BatchNorms are per level, since the levels' statistics differ."""

    def __init__(self, config: DetectorConfig, value_count: int, bias: float = 0.0) -> None:
        super().__init__()
        width, has_norm = config.head_channels, config.head_norm
        shared = [build_conv(width, width, 3, bias=not has_norm, std=0.01) for _ in range(config.head_depth)]

        def build_block(convolution: nn.Conv2d) -> nn.Sequential:
            return build_sequential(
                conv=convolution, norm=nn.BatchNorm2d(width) if has_norm else nn.Identity(), relu=nn.ReLU(True)
            )

        self.levels = nn.ModuleList(nn.Sequential(*map(build_block, shared)) for _ in config.strides)
        self.out = build_prediction_conv(width, config.anchors_per_location, value_count, bias)
        self.anchors = config.anchors_per_location

    def forward(self, maps: list[Tensor]) -> Tensor:
        return flatten_by_anchor((self.out(level(x)) for level, x in zip(self.levels, maps, strict=True)), self.anchors)


class RetinaHead(nn.Module):
    def __init__(self, config: DetectorConfig, channels: list[int]) -> None:
        super().__init__()
        self.config, width = config, config.head_channels
        self.pyramid = FeaturePyramidNetwork(channels, width, norm_layer=nn.BatchNorm2d if config.head_norm else None)
        # P6 is made from C5, as in the paper, and each further level from the one before.
        self.coarser = nn.ModuleList(
            build_sequential(
                relu=nn.ReLU() if level else nn.Identity(),
                conv=nn.Conv2d(width if level else channels[-1], width, 3, stride=2, padding=1),
            )
            for level in range(len(config.strides) - len(channels))
        )
        prior = 0.02 if config.detector == "freeanchor" else 0.01
        self.classes = Tower(config, config.num_classes, math.log(prior / (1 - prior)))
        self.boxes = Tower(config, 4)

    def forward(self, features: list[Tensor]) -> Tensor:
        """Return the fields of `RetinaOutputs` concatenated, [N, A, 8 + classes]."""
        maps = list(self.pyramid(OrderedDict((str(level), x) for level, x in enumerate(features))).values())
        for level, coarser in enumerate(self.coarser):
            x = maps[-1] if level else features[-1]
            if self.training and x.shape[3] == 1:
                # In bf16, oneDNN's weight gradient for stride 2 and width 1 is wrong. A zero column changes no output.
                x = nn.functional.pad(x, (0, 1))
            maps.append(coarser(x))
        offsets = self.boxes(maps)
        return torch.cat([generate_anchors(self.config, maps).expand_as(offsets), offsets, self.classes(maps)], 2)

    def decode_outputs(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        anchors, offsets, logits = RetinaOutputs.from_tensor(outputs)
        return decode_boxes(offsets, anchors, self.config.box_coder_weights), logits.sigmoid()

    def list_class_keys(self) -> list[str]:
        return ["classes.out.weight", "classes.out.bias"]
