"""LeNet-5 as specified in section II-B of LeCun et al.: 60,000 trainable parameters."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn
from torch.nn import functional

from grcnn.models.backbones.lenet.codes import COLUMNS, ROWS, get_output_codes
from grcnn.models.configs.backbones import LeNetConfig

AMPLITUDE, SLOPE = 1.7159, 2 / 3
_INIT_BOUND = 2.4  # divided by the fan-in, not its square root (Appendix A)

# Table I: the maps of S2 that feed each map of C3.
C3_INPUTS = (
    *(sorted((first + step) % 6 for step in range(count)) for count in (3, 4) for first in range(6)),
    [0, 1, 3, 4],
    [1, 2, 4, 5],
    [0, 2, 3, 5],
    [0, 1, 2, 3, 4, 5],
)


def scaled_tanh(sums: Tensor) -> Tensor:
    """Equation 6. It maps 1 to 1 and -1 to -1."""
    return AMPLITUDE * torch.tanh(SLOPE * sums)


def _init_parameter(fan_in: Tensor) -> nn.Parameter:
    return nn.Parameter((2 * torch.rand(fan_in.shape) - 1) * _INIT_BOUND / fan_in)


def _build_conv(inputs: int, outputs: int, kernel: int) -> nn.Conv2d:
    layer, fan_in = nn.Conv2d(inputs, outputs, kernel), inputs * kernel**2
    layer.weight = _init_parameter(torch.full_like(layer.weight, fan_in))
    layer.bias = _init_parameter(torch.full((outputs,), fan_in))
    return layer


class Subsampling(nn.Module):
    """Each map's coefficient times the sum of a 2x2 block, plus its bias."""

    def __init__(self, maps: int) -> None:
        super().__init__()
        self.weight, self.bias = _init_parameter(torch.full((maps,), 4)), _init_parameter(torch.full((maps,), 4))

    def forward(self, x: Tensor) -> Tensor:
        """[N, C, H, W] -> [N, C, H / 2, W / 2]."""
        sums = 4 * functional.avg_pool2d(x, 2)
        return torch.addcmul(self.bias[:, None, None], self.weight[:, None, None], sums)


class SparseConvolution(nn.Module):
    """5x5, with a kernel only for the connections in `table`, [kernels, 2]: output map, then input map."""

    table: Tensor

    def __init__(self, connections: Iterable[Iterable[int]]) -> None:
        super().__init__()
        table = torch.tensor([(output, source) for output, sources in enumerate(connections) for source in sources])
        self.register_buffer("table", table, persistent=False)
        fan_in = 25 * table[:, 0].bincount()
        self.weight = _init_parameter(fan_in[table[:, 0], None, None].expand(-1, 5, 5))
        self.bias = _init_parameter(fan_in)

    def forward(self, x: Tensor) -> Tensor:
        """[N, I, H, W] -> [N, O, H - 4, W - 4]."""
        return functional.conv2d(x, self.to_dense_weight(x.shape[1]), self.bias)

    def to_dense_weight(self, inputs: int) -> Tensor:
        """[O, I, 5, 5], with zeros where there is no connection."""
        return self.weight.new_zeros(len(self.bias), inputs, 5, 5).index_put(self.table.unbind(1), self.weight)


class RadialBasis(nn.Module):
    """Equation 7: each class's penalty is the squared distance to its fixed code."""

    needs_float32 = True
    codes: Tensor

    def __init__(self, classes: int) -> None:
        super().__init__()
        self.register_buffer("codes", torch.from_numpy(get_output_codes(map(str, range(classes)))))

    @torch.no_grad()
    def relabel(self, labels: Iterable[str]) -> None:
        """Set the codes to those of `labels`, unless they already differ from the class indices' default codes."""
        if torch.equal(self.codes.cpu(), RadialBasis(len(self.codes)).codes):
            self.codes.copy_(torch.from_numpy(get_output_codes(labels)))

    def forward(self, x: Tensor) -> Tensor:
        """[N, 84, H, W] -> [N, classes, H, W], in full precision."""
        with torch.autocast(x.device.type, enabled=False):
            x = x.to(self.codes.dtype).movedim(1, 3)
            penalties = x.square().sum(3, keepdim=True) - 2 * x @ self.codes.T + self.codes.square().sum(1)
        return penalties.movedim(3, 1)


class LeNet5(nn.Module):
    def __init__(self, config: LeNetConfig) -> None:
        super().__init__()
        self.config = config
        self.c1, self.s2 = _build_conv(config.in_channels, 6, 5), Subsampling(6)
        self.c3, self.s4 = SparseConvolution(C3_INPUTS), Subsampling(16)
        self.c5, self.f6 = _build_conv(16, 120, 5), _build_conv(120, ROWS * COLUMNS, 1)
        self.output = RadialBasis(config.num_classes)

    @property
    def layers(self) -> list[nn.Module]:
        """The layers with weights. Each is linear, and is followed by `scaled_tanh`."""
        return [self.c1, self.s2, self.c3, self.s4, self.c5, self.f6]

    def penalties(self, images: Tensor) -> Tensor:
        """[N, in_channels, H, W] -> [N, classes, H / 4 - 7, W / 4 - 7]: for a 32x32 window at every fourth pixel."""
        return self.output(self.forward_features(images))

    def forward_features(self, images: Tensor) -> Tensor:
        """[N, in_channels, H, W] -> the activations of F6, [N, 84, H / 4 - 7, W / 4 - 7]."""
        x = images
        for layer in self.layers:
            x = scaled_tanh(layer(x))
        return x

    def forward(self, images: Tensor) -> Tensor:
        """[N, in_channels, 32, 32] -> logits, [N, num_classes]: the negated penalties divided by `temperature`."""
        if images.shape[2:] != (32, 32):
            raise ValueError(f"lenet5 requires 32x32 inputs, got {list(images.shape[2:])}; pad or resize them")
        return self.penalties(images).flatten(1) / -self.config.temperature
