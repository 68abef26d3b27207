"""A stem without parameters that decorrelates neighboring pixels."""

import torch
from torch import Tensor, nn
from torch.nn import functional


class Whitening(nn.Module):
    """Whitens each 2x2 patch, and gives each component with both signs.

    Whitening the input speeds up the first epochs (Keller Jordan's airbench). The principal components
    of photographs' patches are close to the cosine basis, so that basis and a BatchNorm stand in for
    an eigendecomposition, and the network needs no data to be initialized.
    """

    basis: Tensor

    def __init__(self, channels: int, stride: int) -> None:
        super().__init__()
        basis = torch.kron(_build_cosine_basis(channels), torch.kron(_build_cosine_basis(2), _build_cosine_basis(2)))
        self.register_buffer("basis", torch.cat([basis, -basis]).view(-1, channels, 2, 2), persistent=False)
        self.stride = stride
        self.out_channels = len(self.basis)
        self.norm = nn.BatchNorm2d(self.out_channels, eps=5e-4, affine=False)

    def forward(self, x: Tensor) -> Tensor:
        """[N, C, H, W] -> [N, 8C, ceil(H / stride), ceil(W / stride)]."""
        padded = functional.pad(x, (0, 1, 0, 1), mode="replicate")
        return self.norm(functional.conv2d(padded, self.basis, stride=self.stride))


def _build_cosine_basis(size: int) -> Tensor:
    index = torch.arange(size)
    return functional.normalize(torch.cos(torch.pi / size * index[:, None] * (index + 0.5)))
