"""Settings of the classifiers."""

from typing import Annotated, Any, ClassVar, Literal

from msgspec import Meta, Struct

Steps = Annotated[tuple[Annotated[int, Meta(ge=1, le=100)], ...], Meta(min_length=1, max_length=8)]
Widths = Annotated[tuple[Annotated[int, Meta(ge=1, le=8192)], ...], Meta(min_length=1, max_length=8)]
Fraction = Annotated[float, Meta(ge=0, lt=1)]


class NetworkConfig(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    num_classes: Annotated[int, Meta(ge=1, le=1_000_000)] = 10
    in_channels: Annotated[int, Meta(ge=1, le=1024)] = 3

    @property
    def max_input_size(self) -> int:
        """Larger images are downscaled to about this many pixels a side, unless `size` is set."""
        raise NotImplementedError

    def adapt_to_size(self, size: tuple[int, int]) -> NetworkConfig:
        """Return the config to use for inputs of `size`."""
        return self


class RecurrentConfig(NetworkConfig, frozen=True, kw_only=True):
    steps: Steps  # T, for each recurrent layer
    widths: Widths  # filters of each layer's 3x3
    gated: bool = True
    accumulate: bool = True
    tied: bool = False
    tied_gates: bool | None = True  # None: as `tied`
    dropout: Fraction = 0.0
    bn_momentum: Annotated[float, Meta(gt=0, le=1)] = 0.1

    def __post_init__(self) -> None:
        if len(self.steps) != len(self.widths):
            raise ValueError(f"steps and widths need an entry for each layer, not {self.steps}, {self.widths}")

    @property
    def has_tied_gates(self) -> bool:
        return self.tied if self.tied_gates is None else self.tied_gates


class PaperConfig(RecurrentConfig, frozen=True, kw_only=True):
    """The classifiers of Wang and Hu."""

    stem: Literal["cifar", "imagenet"]
    transform: Literal["conv", "bottleneck", "selective"] = "bottleneck"
    expansion: Annotated[int, Meta(ge=1, le=16)] = 4
    groups: Annotated[int, Meta(ge=1)] | None = None  # None: 16 for the improved GRCL, else 1 (Table I)
    dense: bool = False  # a bottleneck's 3x3 is not grouped
    deformable: Literal[0, 1, 2] = 0  # v1 in the last layer, or v2 in all but the first (Table VI)

    def __post_init__(self) -> None:
        super().__post_init__()
        if any(channels % self.group_count for channels in (64, *self.widths)):
            raise ValueError(f"groups ({self.group_count}) must divide 64 and each of widths {self.widths}")
        if self.deformable and self.transform != "bottleneck":
            raise ValueError("deformable needs transform=bottleneck")

    @property
    def group_count(self) -> int:
        return self.groups or (16 if self.gated and self.accumulate else 1)

    @property
    def max_input_size(self) -> int:
        return 224 if self.stem == "imagenet" else 32


class TinyConfig(RecurrentConfig, frozen=True, kw_only=True):
    """A compact improved GRCNN for CPUs."""

    steps: Steps = (1, 2, 2)
    widths: Widths = (64, 128, 256)
    stem_stride: Literal[1, 2] = 1
    bn_momentum: Annotated[float, Meta(gt=0, le=1)] = 0.3

    @property
    def max_input_size(self) -> int:
        return 128

    def adapt_to_size(self, size: tuple[int, int]) -> TinyConfig:
        if size[0] * size[1] <= 48 * 48:
            return self
        # Two more downsamplings extend the last layer's receptive field over the whole image.
        return TinyConfig(steps=(1, *self.steps), widths=(32, *self.widths), stem_stride=2)


class ResNetConfig(NetworkConfig, frozen=True, kw_only=True):
    """One of timm's plain ResNets, with gates. After a dot, `resnet` may name which of its weights to start from."""

    resnet: Annotated[str, Meta(pattern=r"^\w+(\.\w+)?$")]
    num_classes: Annotated[int, Meta(ge=1, le=1_000_000)] = 1000
    gated: bool = True
    tied_gates: bool = True
    bn_momentum: Annotated[float, Meta(gt=0, le=1)] = 0.1

    @property
    def max_input_size(self) -> int:
        return 224


class LeNetConfig(NetworkConfig, frozen=True, kw_only=True):
    """LeNet-5. Its penalties run to hundreds, so they are divided by `temperature` to give usable confidences."""

    size: ClassVar[tuple[int, int]] = (32, 32)
    in_channels: Annotated[int, Meta(ge=1, le=1024)] = 1
    temperature: Annotated[float, Meta(gt=0, le=1000)] = 12.0
    reject_above: Annotated[float, Meta(gt=0, le=1e6)] = 60.0  # the reject class's penalty, for confidences

    @property
    def max_input_size(self) -> int:
        return 32

    def get_glyph_preprocessing(self, channels: int) -> dict[str, Any]:
        """Black is -0.1 and white 1.175, and MNIST's 28 pixels are framed, not enlarged."""
        mean, std = (0.1 / 1.275,) * channels, (1 / 1.275,) * channels
        return {"size": self.size, "fit": "glyph", "border": 2, "mean": mean, "std": std}
