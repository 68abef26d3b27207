"""The selective-kernel unit of Li et al., as SK-GRCNN uses it."""

from torch import Tensor, nn

from grcnn.layers.common import build_conv, build_norm_relu, build_sequential


class SelectiveKernel(nn.Module):
    """Two branches with different receptive fields, mixed by attention over channels.

    The first branch is 3x3. The second is a dilated 3x3 (ImageNet) or, if not `dilated`, a 1x1 (CIFAR).
    """

    def __init__(self, width: int, *, groups: int, reduction: int, dilated: bool, stride: int = 1) -> None:
        super().__init__()
        self.branches = nn.ModuleList(
            build_sequential(
                conv=build_conv(width, width, kernel, stride=stride, groups=groups, dilation=dilation),
                out=build_norm_relu(width),
            )
            for kernel, dilation in ((3, 1), (3, 2) if dilated else (1, 1))
        )
        hidden = max(width // reduction, 32)
        self.attention = build_sequential(
            squeeze=build_conv(width, hidden, 1, std=0.01),
            hidden=build_norm_relu(hidden),
            select=build_conv(hidden, 2 * width, 1, std=0.01),
        )

    def forward(self, x: Tensor) -> Tensor:
        """[N, C, H, W] -> [N, C, H / stride, W / stride]."""
        first, second = (branch(x) for branch in self.branches)
        scores = self.attention((first + second).mean((2, 3), keepdim=True))
        first_score, second_score = scores.chunk(2, dim=1)
        first_weight = (first_score - second_score).sigmoid()  # a softmax over two branches
        return first_weight * first + (1 - first_weight) * second
