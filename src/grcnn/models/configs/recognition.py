"""Settings of the text recognizers."""

from itertools import pairwise
from typing import Annotated, ClassVar, Literal

from msgspec import Meta

from grcnn.models.configs.backbones import RecurrentConfig, Steps, Widths
from grcnn.transforms.amap import PEN_CHANNELS
from grcnn.transforms.preprocessing import Fit

FRAME_PIXELS = 4  # at a height of 32
REJECT_CHARACTER = "\ufffd"  # the reject class's label
MAX_SEGMENT_FRAMES = 10  # the widest segment
REGION_SIZE = 32, 160  # height and width of a region proposal
Units = Annotated[int, Meta(ge=1, le=4096)]


def count_required_frames(text: str) -> int:
    """CTC needs a frame for each character, and a blank between two that are the same."""
    return len(text) + sum(a == b for a, b in pairwise(text))


class RecognizerConfig(RecurrentConfig, frozen=True, kw_only=True):
    """`num_classes` is the size of the alphabet."""

    fit: ClassVar[Fit] = Fit.LINE
    has_dynamic_shapes: ClassVar[bool] = True
    generator_mode: ClassVar[str] = "words"  # the generator's `draw` setting
    channel_counts: ClassVar[tuple[int, ...]] = (1, 3)  # valid values of in_channels
    mean_and_std: ClassVar[tuple[float, float]] = (0.5, 0.5)
    in_channels: Annotated[int, Meta(ge=1, le=1024)] = 1
    hidden: Units = 256
    lstm_layers: Annotated[int, Meta(ge=0, le=8)] = 2

    @property
    def min_input_size(self) -> tuple[int, int]:
        """The height of every input, and the width that narrower crops are stretched to."""
        return 32, 48

    def count_frames(self, width: int) -> int:
        """Return the output sequence length for an input of `width` pixels."""
        return width // FRAME_PIXELS

    def can_emit(self, text: str, width: int) -> bool:
        return count_required_frames(text) <= self.count_frames(width)

    def _require_layers(self, count: int) -> None:
        if len(self.steps) != count:
            raise ValueError(f"this recognizer has {count} recurrent layers, so steps and widths need {count} entries")

    def _require_groups(self, groups: int) -> None:
        if any(width % groups for width in self.widths):
            raise ValueError(f"groups ({groups}) must divide each of widths {self.widths}")


class TinyRecognizerConfig(RecognizerConfig, frozen=True, kw_only=True):
    """Three gated layers over the image, then one along the line."""

    steps: Steps = (1, 2, 1, 3)
    widths: Widths = (64, 128, 192, 256)
    hidden: Units = 128
    lstm_layers: Annotated[int, Meta(ge=0, le=8)] = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_layers(4)


class InkConfig(TinyRecognizerConfig, frozen=True, kw_only=True):
    """LeCun et al.'s handwriting recognizers: a network applied as a sliding window or to candidate segments."""

    fit: ClassVar[Fit] = Fit.INK
    generator_mode: ClassVar[str] = "handwriting"
    channel_counts: ClassVar[tuple[int, ...]] = (1,)
    mean_and_std: ClassVar[tuple[float, float]] = (0.0, 1.0)
    reader: Literal["sdnn", "segmenter"] = "sdnn"
    backbone: Literal["grcnn_tiny", "lenet5"] = "grcnn_tiny"
    steps: Steps = (1, 2, 1, 2)
    widths: Widths = (32, 64, 128, 192)

    @property
    def min_input_size(self) -> tuple[int, int]:
        return 32, 32


class PenConfig(InkConfig, frozen=True, kw_only=True):
    fit: ClassVar[Fit] = Fit.PEN
    generator_mode: ClassVar[str] = "strokes"
    channel_counts: ClassVar[tuple[int, ...]] = (PEN_CHANNELS,)
    in_channels: Annotated[int, Meta(ge=1, le=1024)] = PEN_CHANNELS
    widths: Widths = (32, 64, 96, 128)


class ChequeConfig(InkConfig, frozen=True, kw_only=True):
    """A field locator in front of a recognizer."""

    fit: ClassVar[Fit] = Fit.PAGE
    generator_mode: ClassVar[str] = "cheques"
    train_reader: bool = True  # else only the locator learns

    @property
    def min_input_size(self) -> tuple[int, int]:
        return 64, 960

    def count_frames(self, width: int) -> int:
        return super().count_frames(REGION_SIZE[1])


class CrnnConfig(RecognizerConfig, frozen=True, kw_only=True):
    """Table VII. `year` 2017 is the conference model, with the original GRCL."""

    steps: Steps = (1, 3, 3, 3, 3)
    widths: Widths = (32, 64, 128, 256, 512)
    groups: Annotated[int, Meta(ge=1)] = 8
    year: Literal[2017, 2021] = 2021

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_layers(3 if self.year == 2017 else 5)
        self._require_groups(self.groups)

    def count_frames(self, width: int) -> int:
        return width // FRAME_PIXELS + (1 if self.year == 2017 else 3)


class AsterConfig(RecognizerConfig, frozen=True, kw_only=True):
    """ASTER (Shi et al.) on a bottleneck GRCNN."""

    steps: Steps = (1, 2, 4, 4, 3)
    widths: Widths = (32, 64, 128, 256, 512)
    groups: Annotated[int, Meta(ge=1)] = 8
    expansion: Annotated[int, Meta(ge=1, le=16)] = 2
    beam_width: Annotated[int, Meta(ge=1, le=100)] = 5

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_layers(5)
        self._require_groups(self.groups)

    @property
    def min_input_size(self) -> tuple[int, int]:
        return 64, 256

    def get_rectified_width(self, width: int) -> int:
        return width * 25 // 256 * FRAME_PIXELS

    def count_frames(self, width: int) -> int:
        return self.get_rectified_width(width) // FRAME_PIXELS + 3

    def can_emit(self, text: str, width: int) -> bool:
        """The decoders stop after 30 steps on the paper's 28 frames, the last of which is the end."""
        return len(text) <= self.count_frames(width) + 1
