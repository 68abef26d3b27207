"""Settings of the object detectors. The defaults are their papers', for COCO."""

from typing import Annotated, Any, ClassVar, Literal

from msgspec import Meta

from grcnn.models.configs.backbones import NetworkConfig
from grcnn.models.configs.presets import get_backbone_config

Numbers = Annotated[tuple[Annotated[float, Meta(gt=0, le=10_000)], ...], Meta(min_length=1, max_length=9)]
Probability = Annotated[float, Meta(ge=0, le=1)]
CUSTOM_BACKBONE = "custom"  # the `backbone` of a detector on the user's module


class DetectorConfig(NetworkConfig, frozen=True, kw_only=True):
    has_dynamic_shapes: ClassVar[bool] = True
    num_classes: Annotated[int, Meta(ge=1, le=10_000)] = 80
    detector: Literal["retinanet", "freeanchor", "refinedet"] = "retinanet"
    backbone: str = "gated_resnet18"
    backbone_settings: dict[str, Any] = {}  # noqa: RUF012 (msgspec copies it)

    first_stride: Literal[1, 2, 4, 8, 16, 32] = 8  # of the finest level; each next has twice that
    anchor_sizes: Numbers = (32, 64, 128, 256, 512)  # one for each level, in the network's pixels
    anchor_scales: Numbers = (1, 2 ** (1 / 3), 2 ** (2 / 3))
    anchor_ratios: Numbers = (0.5, 1, 2)  # height over width
    head_channels: Annotated[int, Meta(ge=4, le=2048)] = 256
    head_depth: Annotated[int, Meta(ge=1, le=16)] = 4  # a tower's convolutions, or RefineDet's residual blocks
    head_norm: bool = False  # BatchNorms in the FPN and the towers; RefineDet always has them

    least_score: Probability = 0.05
    nms_overlap: Probability = 0.5  # the IoU threshold of NMS
    max_boxes: Annotated[int, Meta(ge=1, le=20_000)] = 100
    box_voting: bool = False  # a box becomes the mean of those that it suppresses

    @property
    def strides(self) -> list[int]:
        return [self.first_stride << level for level in range(len(self.anchor_sizes))]

    @property
    def anchors_per_location(self) -> int:
        return len(self.anchor_scales) * len(self.anchor_ratios)

    @property
    def box_coder_weights(self) -> tuple[float, float]:
        """Weights of the center offset and the log size in the regression targets."""
        return (1, 1) if self.detector == "retinanet" else (10, 5)

    @property
    def backbone_config(self) -> NetworkConfig | None:
        if self.backbone == CUSTOM_BACKBONE:
            return None
        return get_backbone_config(self.backbone, self.backbone_settings | {"in_channels": self.in_channels})


REFINEDET = DetectorConfig(
    detector="refinedet",
    anchor_sizes=(32, 64, 128, 256),
    anchor_scales=(1,),
    head_depth=1,
    least_score=0.01,
    nms_overlap=0.45,
    max_boxes=500,
)
