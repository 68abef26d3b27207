"""ASTER (Shi et al. 2018): a rectifier, an encoder, and an attention decoder in each direction."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from grcnn.models.configs.recognition import AsterConfig
from grcnn.models.recognition.encoders import build_table_seven_encoder
from grcnn.models.recognition.rectifier import Rectifier


class Step(NamedTuple):
    logits: Tensor  # [N, labels]
    attention: Tensor  # [N, frames]
    state: tuple[Tensor, Tensor]


class AttentionDecoder(nn.Module):
    def __init__(self, channels: int, units: int, labels: int) -> None:
        super().__init__()
        self.keys = nn.Linear(channels, units)
        self.query = nn.Linear(units, units, bias=False)
        self.score = nn.Linear(units, 1, bias=False)
        self.embedding = nn.Embedding(labels, units)
        self.cell = nn.LSTMCell(channels + units, units)
        self.head = nn.Linear(units, labels)

    def step(self, frames: Tensor, keys: Tensor, previous: Tensor, state: tuple[Tensor, Tensor] | None) -> Step:
        """`frames` and their `keys` are [N or 1, T, _]; `previous` is the last label emitted, [N]."""
        query = 0 if state is None else self.query(state[0])[:, None]
        attention = self.score(torch.tanh(keys + query)).squeeze(2).softmax(1).expand(previous.shape[0], -1)
        glimpse = (attention[:, None] @ frames).squeeze(1)
        state = self.cell(torch.cat([glimpse, self.embedding(previous)], 1), state)
        return Step(self.head(state[0]), attention, state)

    def forward(self, frames: Tensor, labels: Tensor) -> Tensor:
        """[N, T, C] and the targets, [N, L], padded with 0 -> logits for them and the end token, [N, L + 1, labels]."""
        keys, state, logits = self.keys(frames), None, []
        for previous in functional.pad(labels, (1, 0)).unbind(1):
            step = self.step(frames, keys, previous, state)
            state = step.state
            logits.append(step.logits)
        return torch.stack(logits, 1)


class SearchStep(nn.Module):
    """One decoder step for the hypotheses of one image, as a module that can be exported."""

    free_axes = ({0: "frames"}, {0: "texts"}, {0: "texts"})

    def __init__(self, decoder: AttentionDecoder) -> None:
        super().__init__()
        self.decoder = decoder

    def example(self, frames: int, texts: int) -> tuple[Tensor, Tensor, Tensor]:
        keys = self.decoder.keys
        return torch.randn(frames, keys.in_features), torch.arange(texts) % 2, torch.randn(texts, 2, keys.out_features)

    def forward(self, frames: Tensor, previous: Tensor, state: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """[T, C], [N] and [N, 2, units], zeros at first -> log probabilities, the attention, and the next state."""
        step = self.decoder.step(frames[None], self.decoder.keys(frames[None]), previous, (state[:, 0], state[:, 1]))
        return step.logits.log_softmax(1), step.attention, torch.stack(step.state, 1)


class Aster(nn.Module):
    label_keys = tuple(
        f"decoders.{n}.{key}" for n in (0, 1) for key in ("embedding.weight", "head.weight", "head.bias")
    )

    def __init__(self, config: AsterConfig) -> None:
        super().__init__()
        self.config = config
        self.rectifier = Rectifier(config.in_channels)
        self.encoder = build_table_seven_encoder(config)
        labels = 1 + config.num_classes
        self.decoders = nn.ModuleList(AttentionDecoder(self.encoder.channels, config.hidden, labels) for _ in range(2))

    def parts(self) -> dict[str, SearchStep]:
        decoders: Any = self.decoders
        return {"forwards": SearchStep(decoders[0]), "backwards": SearchStep(decoders[1])}

    def rectify(self, images: Tensor) -> tuple[Tensor, Tensor]:
        return self.rectifier(images, (32, self.config.get_rectified_width(images.shape[3])))

    def forward(self, images: Tensor, labels: Tensor | None = None) -> Tensor:
        """[N, in_channels, 64, W] -> the encoded frames, [N, frames, channels + 1]. The last channel is each
        frame's x in the image, from 0 to 1.

        With `labels`, [N, 2, L] (forwards and backwards) -> both decoders' logits, [N, 2, L + 1, 1 + num_classes].
        """
        rectified, grid = self.rectify(images)
        frames = self.encoder(rectified)
        if labels is not None:
            return torch.stack([decoder(frames, labels[:, n]) for n, decoder in enumerate(self.decoders)], 1)
        positions = functional.interpolate(
            grid[:, None, 16, :, 0], [frames.shape[1]], mode="linear", align_corners=True
        )
        return torch.cat([frames.float(), positions.transpose(1, 2)], 2)
