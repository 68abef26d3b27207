"""The settings of the text line detector."""

from typing import Annotated, ClassVar, Literal

from msgspec import Meta

from grcnn.models.configs.backbones import NetworkConfig

Width = Annotated[int, Meta(ge=2, le=1024)]
StepCount = Annotated[int, Meta(ge=1, le=16)]
Probability = Annotated[float, Meta(gt=0, lt=1)]


class DBNetConfig(NetworkConfig, frozen=True, kw_only=True):
    has_dynamic_shapes: ClassVar[bool] = True
    num_classes: Literal[1] = 1
    in_channels: Literal[3] = 3
    widths: tuple[Width, Width, Width, Width] = (32, 64, 96, 128)  # channels at strides 4, 8, 16 and 32
    steps: tuple[StepCount, StepCount, StepCount] = (2, 2, 3)  # of the GRCLs at strides 8, 16 and 32
    pyramid_width: Width = 64

    kernel_threshold: Probability = 0.4  # the probability above which a pixel belongs to a shrunk line
    min_score: Probability = 0.6  # the mean probability below which a line is dropped
