"""The networks of LeCun et al. (1998): the space displacement network (section VII) and the segmenter (section V)."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from grcnn.models.backbones.lenet.network import LeNet5
from grcnn.models.configs.backbones import LeNetConfig
from grcnn.models.configs.recognition import FRAME_PIXELS, MAX_SEGMENT_FRAMES, InkConfig
from grcnn.models.recognition.crnn import build_tiny_crnn

_WINDOW = 32
_MAX_SEGMENT_PIECES = 4
_SEGMENT_COUNT_MULTIPLE, _MAX_SEGMENT_BATCH = 64, 512  # few distinct shapes keep the convolution primitives cached


class _ConvolutionalLeNet(LeNet5):
    def forward(self, lines: Tensor) -> Tensor:
        """[N, C, 32, W], from 0 to 1 -> logits for each 32x32 window, [N, W / 4 - 7, classes]."""
        return self.penalties(1.275 * lines - 0.1).squeeze(2).transpose(1, 2) / -self.config.temperature


class InkNetwork(nn.Module):
    """Class 0 is no character: the blank between two, or a segment of background."""

    label_keys = ("recogniser.head.weight", "recogniser.head.bias", "recogniser.output.codes")

    def __init__(self, config: InkConfig) -> None:
        super().__init__()
        self.config = config
        self.needs_float32 = config.reader == "segmenter"  # bf16 cannot index a long line's pieces
        self.recogniser: nn.Module
        if config.backbone == "lenet5":
            self.recogniser = _ConvolutionalLeNet(
                LeNetConfig(num_classes=1 + config.num_classes, in_channels=config.in_channels)
            )
        else:
            self.recogniser = build_tiny_crnn(config)

    def forward(self, lines: Tensor) -> Tensor:
        """sdnn: [N, C, 32, W] -> logits, [N, W / 4, 1 + num_classes].

        segmenter: [N, C + 1, 32, W], ending with the piece map -> logits for the segment that starts at each frame
        and is 1 to 10 frames wide, [N, W / 4, 10, 1 + num_classes]; -inf where there is none.
        """
        if self.config.reader == "segmenter":
            return self._recognize_segments(lines[:, :-1], lines[:, -1].long())
        margin = (_WINDOW - FRAME_PIXELS) // 2 if self.config.backbone == "lenet5" else 0
        return self.recogniser(functional.pad(lines, (margin, margin)) if margin else lines)

    def _recognize_segments(self, lines: Tensor, pieces: Tensor) -> Tensor:
        frames, pixels = lines.shape[3] // FRAME_PIXELS, pieces.flatten(1)
        frame_indices = torch.arange(frames + 1 + MAX_SEGMENT_FRAMES, device=lines.device)
        is_cut = (frame_indices == frames).long().repeat(lines.shape[0], 1).scatter(1, pixels, torch.ones_like(pixels))
        ends = is_cut[:, frame_indices[:frames, None] + frame_indices[1 : 1 + MAX_SEGMENT_FRAMES]]
        is_segment = is_cut[:, :frames, None] * ends * (ends.cumsum(2) <= _MAX_SEGMENT_PIECES).long()
        segments = is_segment.nonzero()
        padded = torch.cat(
            [segments, segments.new_zeros(_SEGMENT_COUNT_MULTIPLE - segments.shape[0] % _SEGMENT_COUNT_MULTIPLE, 3)]
        )
        parts = [padded] if self.training or torch.jit.is_tracing() else padded.split(_MAX_SEGMENT_BATCH)
        ink, piece_map = (functional.pad(x, (_WINDOW, _WINDOW)).permute(0, 3, 2, 1) for x in (lines, pieces[:, None]))
        logits = torch.cat([self.recogniser(_crop_segments(ink, piece_map, part)).float().mean(1) for part in parts])
        rows = is_segment.flatten().cumsum(0).reshape(is_segment.shape) * is_segment
        return torch.cat([torch.full_like(logits[:1], -math.inf), logits])[rows]


def _crop_segments(ink: Tensor, pieces: Tensor, segments: Tensor) -> Tensor:
    """Padded lines, [N, W + 64, H, _] -> each segment's ink alone, centered: [segments, C, H, 32]."""
    line, start, extra_frames = segments.unbind(1)
    center = (2 * start + extra_frames + 1) * FRAME_PIXELS // 2 + _WINDOW // 2
    window = (line * ink.shape[1] + center)[:, None] + torch.arange(_WINDOW, device=ink.device)
    offsets = pieces.flatten(0, 1)[window] - start[:, None, None, None]
    is_in_segment = (offsets >= 0) & (offsets <= extra_frames[:, None, None, None])
    return (
        (ink.flatten(0, 1)[window] * is_in_segment.to(ink.dtype))
        .permute(0, 3, 2, 1)
        .to(memory_format=torch.channels_last)
    )
