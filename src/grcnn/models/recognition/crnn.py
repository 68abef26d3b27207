"""CRNNs: networks that classify each frame, and are trained with CTC."""

from torch import Tensor, nn

from grcnn.layers.common import FullPrecisionLinear
from grcnn.models.configs.recognition import CrnnConfig, RecognizerConfig, TinyRecognizerConfig
from grcnn.models.recognition.encoders import (
    Encoder,
    build_conference_encoder,
    build_table_seven_encoder,
    build_tiny_encoder,
)


class Crnn(nn.Module):
    label_keys = ("head.weight", "head.bias")  # the tensors with a row for each label

    def __init__(self, config: RecognizerConfig, encoder: Encoder) -> None:
        super().__init__()
        self.config = config
        self.encoder = encoder
        self.head = FullPrecisionLinear(encoder.channels, 1 + config.num_classes)

    def forward(self, lines: Tensor) -> Tensor:
        """[N, in_channels, 32, W] -> logits, [N, frames, 1 + num_classes]."""
        return self.head(self.encoder(lines))


def build_tiny_crnn(config: TinyRecognizerConfig) -> Crnn:
    return Crnn(config, build_tiny_encoder(config))


def build_crnn(config: CrnnConfig) -> Crnn:
    return Crnn(config, build_conference_encoder(config) if config.year == 2017 else build_table_seven_encoder(config))
