"""A detection head on a backbone."""

from typing import Any

import torch
from torch import Tensor, nn

from grcnn.errors import UsageError
from grcnn.models.backbones.classifier import Classifier
from grcnn.models.configs.detection import DetectorConfig
from grcnn.models.detection.custom_backbone import CustomBackbone
from grcnn.models.detection.refinedet import RefineHead
from grcnn.models.detection.retinanet import RetinaHead


class Detector(nn.Module):
    def __init__(
        self,
        config: DetectorConfig,
        backbone: Classifier | CustomBackbone,
        levels: list[int],
        head: RetinaHead | RefineHead,
    ) -> None:
        super().__init__()
        self.config, self.levels = config, levels
        self.backbone = backbone
        self.head = head
        self.label_keys = [f"head.{key}" for key in self.head.list_class_keys()]

    def forward(self, images: Tensor) -> Tensor:
        """[N, C, H, W] -> each anchor's xyxy box and class probabilities, [N, A, 4 + num_classes].

        In training mode it returns the head's raw outputs, which the losses take.
        """
        outputs = self.head(self.backbone.forward_intermediates(images, self.levels, intermediates_only=True))
        return outputs if self.training else torch.cat(self.head.decode_outputs(outputs), 2)


def build_custom_detector(config: DetectorConfig, module: nn.Module) -> Detector:
    """`module` returns feature maps, as `CustomBackbone` specifies."""
    return build_detector(config, CustomBackbone(module))


def build_detector(config: DetectorConfig, backbone: Any) -> Detector:
    strides = [feature["reduction"] for feature in backbone.feature_info]
    if config.first_stride not in strides:
        raise UsageError(
            f"`first_stride` must be one of {config.backbone}'s strides {strides}, got {config.first_stride}"
        )
    levels = [index for index, stride in enumerate(strides) if stride in config.strides]
    backbone.prune_intermediate_layers(levels, prune_norm=True)
    channels = [backbone.feature_info[index]["num_chs"] for index in levels]
    return Detector(
        config, backbone, levels, (RefineHead if config.detector == "refinedet" else RetinaHead)(config, channels)
    )
