"""ASTER's rectifier: a thin-plate spline through 20 control points that a small network predicts."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from grcnn.layers.common import FullPrecisionLinear, build_conv, build_norm_relu, build_sequential

_POINTS_PER_EDGE = 10
_LOCALIZER_INPUT, _LOCALIZER_WIDTHS, _LOCALIZER_UNITS = (32, 64), (32, 64, 128, 256, 256, 256), 512
_INITIAL_MARGIN, _TARGET_MARGIN = 0.01, 0.05


class _Points(FullPrecisionLinear):
    adam_lr_scale = 0.03  # at the full learning rate, the points cross before the decoders have learned


class Rectifier(nn.Module):
    needs_float32 = True  # for its coordinates, in a runtime that has one precision for a whole graph

    def __init__(self, channels: int) -> None:
        super().__init__()
        blocks: list[nn.Module] = []
        for inputs, width in zip((channels, *_LOCALIZER_WIDTHS), _LOCALIZER_WIDTHS, strict=False):
            blocks += [build_sequential(conv=build_conv(inputs, width, 3), out=build_norm_relu(width)), nn.MaxPool2d(2)]
        # The linear layer over the last 1x2 map is a convolution, so that it shares their BatchNorm.
        units = nn.Conv2d(_LOCALIZER_WIDTHS[-1], _LOCALIZER_UNITS, (1, 2), bias=False)
        self.localiser = nn.Sequential(
            *blocks[:-1], build_sequential(conv=units, out=build_norm_relu(_LOCALIZER_UNITS)), nn.Flatten()
        )
        self.points = _Points(_LOCALIZER_UNITS, 4 * _POINTS_PER_EDGE)
        with torch.no_grad():
            self.points.weight.zero_()
            self.points.bias.copy_(create_edge_points(_INITIAL_MARGIN).flatten())

    def predict_control_points(self, images: Tensor) -> Tensor:
        """[N, C, H, W] -> [N, 20, 2]: x and y from 0 to 1, along the top edge and then the bottom."""
        with torch.autocast(images.device.type, enabled=False):
            row_pooling, column_pooling = (
                _build_pooling_matrix(images, 2 + axis, side) for axis, side in enumerate(_LOCALIZER_INPUT)
            )
            small = row_pooling @ images @ column_pooling.T
        return self.points(0.1 * self.localiser(small)).reshape(-1, 2 * _POINTS_PER_EDGE, 2)

    def forward(self, images: Tensor, size: tuple[int, int]) -> tuple[Tensor, Tensor]:
        """-> the rectified images, [N, C, *size], and the sampling grid, [N, *size, 2]."""
        points = self.predict_control_points(images)
        with torch.autocast(images.device.type, enabled=False):
            grid = compute_spline_grid(points, size)
            rectified = functional.grid_sample(images.float(), 2 * grid - 1, "bilinear", "border", align_corners=False)
        return rectified, grid


def _build_pooling_matrix(images: Tensor, axis: int, count: int) -> Tensor:
    """[count, the axis's length]: adaptive average pooling as a matrix, since ONNX has none for a dynamic width."""
    length = images.shape[axis]
    pixel, cell = torch.arange(length, device=images.device), torch.arange(count, device=images.device)[:, None]
    inside = (((pixel + 1) * count > cell * length) & (pixel * count < (cell + 1) * length)).to(images.dtype)
    return inside / inside.sum(1, keepdim=True)


def create_edge_points(margin: float) -> Tensor:
    x = torch.linspace(margin, 1 - margin, _POINTS_PER_EDGE)
    return torch.cat([torch.stack([x, torch.full_like(x, y)], 1) for y in (margin, 1 - margin)])


def compute_spline_grid(points: Tensor, size: tuple[int, int]) -> Tensor:
    """The thin-plate spline that takes the evenly spaced edge points to `points`, at each pixel's center."""
    anchors = create_edge_points(_TARGET_MARGIN).to(points.device)
    rows, columns = ((torch.arange(side, device=points.device) + 0.5) / side for side in size)
    pixels = torch.stack(torch.meshgrid(rows, columns, indexing="ij")[::-1], 2).flatten(0, 1)
    return (_compute_basis(pixels, anchors) @ (_SOLUTION.to(points) @ points)).reshape(-1, *size, 2)


def _compute_basis(positions: Tensor, anchors: Tensor) -> Tensor:
    """[P, 2] -> [P, 23]: r^2 log r to each anchor, then 1, x and y."""
    squares = (positions[:, None] - anchors).square().sum(2)
    return torch.cat([squares * squares.clamp(min=1e-30).log() / 2, torch.ones_like(positions[:, :1]), positions], 1)


def _solve_spline_system() -> Tensor:
    """[23, 20]: maps the control points to the coefficients of the basis."""
    anchors = create_edge_points(_TARGET_MARGIN).double()
    top = _compute_basis(anchors, anchors)
    system = torch.cat([top, functional.pad(top[:, -3:].T, (0, 3))])
    return torch.linalg.inv(system)[:, :-3].float()


_SOLUTION = _solve_spline_system()
