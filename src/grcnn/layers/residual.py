"""Adapts a ResNet's blocks to the parts of a recurrent layer."""

from typing import Any

from torch import Tensor, nn

from grcnn.layers.common import build_sequential


class ResidualEntry(nn.Module):
    """A stage's first block, which changes the size and the channels, and so is the layer's x(0)."""

    def __init__(self, block: Any) -> None:
        super().__init__()
        self.branch, self.activation = split_residual_block(block)
        self.downsample = block.downsample or nn.Identity()

    def forward(self, u: Tensor) -> Tensor:
        return self.activation(self.branch(u) + self.downsample(u))


def split_residual_block(block: nn.Module) -> tuple[nn.Sequential, nn.Module]:
    """Return the residual branch and the final activation. timm registers the other children in execution order."""
    parts = {name: part for name, part in block.named_children() if not isinstance(part, nn.Identity)}
    parts.pop("downsample", None)
    activation = parts.pop("act3" if "act3" in parts else "act2")
    return build_sequential(**parts), activation
