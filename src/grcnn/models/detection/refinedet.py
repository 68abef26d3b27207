"""RefineDet (Zhang et al. 2018), in its ResNet form: the ARM refines the anchors, and the ODM starts from those."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from grcnn.layers.common import build_sequential
from grcnn.models.configs.detection import DetectorConfig
from grcnn.models.detection.anchors import decode_boxes, generate_anchors
from grcnn.models.detection.common import build_conv_norm, build_prediction_conv, flatten_by_anchor

MIN_OBJECTNESS = 0.01  # the ARM filters out anchors below this probability
_BACKGROUND_ODDS = 20  # initial odds of the background against all classes


class RefineOutputs(NamedTuple):
    """For each anchor: 4, 4, 2, 4 and 1 + classes values. Logit 0 is the background's."""

    anchors: Tensor
    arm_offsets: Tensor
    arm_logits: Tensor
    offsets: Tensor
    logits: Tensor

    @classmethod
    def from_tensor(cls, outputs: Tensor) -> RefineOutputs:
        return cls(*outputs.float().split((4, 4, 2, 4, int(outputs.shape[-1]) - 14), -1))

    @property
    def is_filtered(self) -> Tensor:
        return self.arm_logits.softmax(-1)[..., 1] < MIN_OBJECTNESS


class Residual(nn.Module):
    """A bottleneck block with `4 * width` output channels."""

    def __init__(self, in_channels: int, width: int, stride: int = 1) -> None:
        super().__init__()
        self.branch = nn.Sequential(
            build_conv_norm(in_channels, width, 1),
            build_conv_norm(width, width, 3, stride=stride),
            build_conv_norm(width, 4 * width, 1, relu=False),
        )
        self.shortcut = build_conv_norm(in_channels, 4 * width, 1, stride=stride, relu=False)

    def forward(self, x: Tensor) -> Tensor:
        return (self.branch(x) + self.shortcut(x)).relu()


class TransferConnection(nn.Module):
    """The TCB: merges a level's features with the upsampled coarser level."""

    def __init__(self, in_channels: int, width: int, *, top: bool) -> None:
        super().__init__()
        self.own = nn.Sequential(build_conv_norm(in_channels, width, 3), build_conv_norm(width, width, 3, relu=False))
        self.enlarge = None
        if not top:
            self.enlarge = build_sequential(
                conv=nn.ConvTranspose2d(width, width, 2, 2, bias=False), norm=nn.BatchNorm2d(width)
            )
        self.out = build_conv_norm(width, width, 3)

    def forward(self, source: Tensor, coarser: Tensor | None) -> Tensor:
        x = self.own(source)
        if self.enlarge:
            x = x + self.enlarge(coarser)[:, :, : x.shape[2], : x.shape[3]]
        return self.out(x.relu())


class PredictionModule(nn.Module):
    """The ARM or the ODM. Each level has its own weights."""

    def __init__(self, config: DetectorConfig, channels: list[int], classes: int) -> None:
        super().__init__()
        width, self.anchors = config.head_channels, config.anchors_per_location
        self.blocks = nn.ModuleList(
            nn.Sequential(*(Residual(4 * width if depth else in_channels, width) for depth in range(config.head_depth)))
            for in_channels in channels
        )
        biases = [math.log(_BACKGROUND_ODDS * classes)] + [0.0] * classes
        self.boxes = nn.ModuleList(build_prediction_conv(4 * width, self.anchors, 4) for _ in channels)
        self.classes = nn.ModuleList(
            build_prediction_conv(4 * width, self.anchors, 1 + classes, biases) for _ in channels
        )

    def forward(self, maps: list[Tensor]) -> list[Tensor]:
        maps = [block(x) for block, x in zip(self.blocks, maps, strict=True)]
        return [
            flatten_by_anchor((layer(x) for layer, x in zip(layers, maps, strict=True)), self.anchors)
            for layers in (self.boxes, self.classes)
        ]


class RefineHead(nn.Module):
    def __init__(self, config: DetectorConfig, channels: list[int]) -> None:
        super().__init__()
        self.config, width, extra_level_count = config, config.head_channels, len(config.strides) - len(channels)
        sources = channels + [4 * (width // 2)] * extra_level_count
        self.coarser = nn.ModuleList(
            Residual(in_channels, width // 2, 2) for in_channels in sources[len(channels) - 1 : -1]
        )
        self.arm = PredictionModule(config, sources, 1)
        self.transfers = nn.ModuleList(
            TransferConnection(in_channels, width, top=level == len(sources))
            for level, in_channels in enumerate(sources, 1)
        )
        self.odm = PredictionModule(config, [width] * len(sources), config.num_classes)

    def forward(self, features: list[Tensor]) -> Tensor:
        """Return the fields of `RefineOutputs` concatenated, [N, A, 15 + classes]."""
        sources, maps = list(features), list[Tensor]()
        for coarser in self.coarser:
            sources.append(coarser(sources[-1]))
        for level in reversed(range(len(sources))):
            maps.insert(0, self.transfers[level](sources[level], maps[0] if maps else None))
        parts = [*self.arm(sources), *self.odm(maps)]
        return torch.cat([generate_anchors(self.config, sources).expand_as(parts[0]), *parts], 2)

    def decode_outputs(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        parts, weights = RefineOutputs.from_tensor(outputs), self.config.box_coder_weights
        boxes = decode_boxes(parts.offsets, decode_boxes(parts.arm_offsets, parts.anchors, weights), weights)
        return boxes, parts.logits.softmax(-1)[..., 1:].masked_fill(parts.is_filtered[..., None], 0)

    def list_class_keys(self) -> list[str]:
        return [f"odm.classes.{key}" for key in self.odm.classes.state_dict()]
