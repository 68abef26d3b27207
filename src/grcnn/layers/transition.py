"""The downsampling block between two recurrent layers (the paper's Figure 3)."""

from torch import Tensor, nn

from grcnn.layers.common import build_conv, build_sequential
from grcnn.layers.transforms import build_bottleneck


class Transition(nn.Module):
    """A bottleneck around `middle`, which has stride 2, plus an average-pooled shortcut."""

    def __init__(self, channels: int, width: int, middle: nn.Module) -> None:
        super().__init__()
        self.main = build_bottleneck(channels, width, middle, activate_middle=False)
        self.shortcut = build_sequential(
            norm=nn.BatchNorm2d(channels),
            relu=nn.ReLU(inplace=True),
            pool=nn.AvgPool2d(2, ceil_mode=True),  # rounds up on odd maps, as the main path does
            conv=build_conv(channels, channels, 1),
        )

    def forward(self, x: Tensor) -> Tensor:
        """[N, C, H, W] -> [N, C, ceil(H / 2), ceil(W / 2)]."""
        return self.main(x) + self.shortcut(x)
