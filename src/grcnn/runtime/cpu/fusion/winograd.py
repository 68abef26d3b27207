"""Winograd's F(4, 3) along each row (Lavin and Gray): a 3x3 convolution with half of the multiplications.

Unlike F(4x4, 3x3), it works on bands of any height, and its filters are twice the size instead of four times.
"""

import operator
from collections.abc import Hashable, Sequence
from functools import reduce

import numpy as np
import torch
from torch import Tensor

from grcnn.runtime.cpu.fusion.conv_geometry import WINOGRAD_OUTPUTS, Geometry
from grcnn.runtime.cpu.fusion.expressions import Expression, make_constant, make_leaf
from grcnn.runtime.cpu.fusion.llvm import VectorUnit
from grcnn.runtime.cpu.fusion.packing import pack_filters
from grcnn.runtime.cpu.fusion.programs import Program, View

INPUT_TRANSFORM = np.array(
    [
        [4, 0, -5, 0, 1, 0],
        [0, -4, -4, 1, 1, 0],
        [0, 4, -4, -1, 1, 0],
        [0, -2, -1, 2, 1, 0],
        [0, 2, -1, -2, 1, 0],
        [0, 4, 0, -5, 0, 1],
    ]
)
FILTER_TRANSFORM = np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24
OUTPUT_TRANSFORM = np.array([[1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]])
_TILE_WIDTH = len(INPUT_TRANSFORM)


def pack_winograd_filters(unit: VectorUnit, geometry: Geometry, weight: Tensor) -> Tensor:
    """Return the packed 3x1 filters of each position in a tile, concatenated."""
    transform = torch.from_numpy(FILTER_TRANSFORM).to(weight)
    transformed = torch.einsum("px,oiyx->poyi", transform, weight.detach()).mT.unsqueeze(-1)
    return torch.cat([pack_filters(unit, _get_column_geometry(geometry), filters) for filters in transformed])


def convolve_winograd(program: Program, geometry: Geometry, source: View, filters: Hashable, channels: range) -> View:
    """The equivalent of `Program.convolve`, for filters from `pack_winograd_filters`."""
    batch_size, rows, columns = program.size
    tile_count, filter_bytes = -(-columns // WINOGRAD_OUTPUTS), program.tensors[filters].nbytes // _TILE_WIDTH
    input_size, output_size = (batch_size, rows + 2, tile_count), (batch_size, rows, tile_count)

    tiles = [program.buffer(geometry.inputs, torch.float32, input_size, spare=1) for _ in range(_TILE_WIDTH)]
    writes = _apply_transform(INPUT_TRANSFORM, _split_columns(source, _TILE_WIDTH), tiles)
    program.assign(writes, range(geometry.inputs), input_size)
    products = [
        program.convolve(
            _get_column_geometry(geometry), tile, filters, channels, size=output_size, offset=index * filter_bytes
        )
        for index, tile in enumerate(tiles)
    ]
    result = program.buffer(geometry.outputs, torch.float32, (batch_size, rows, tile_count * WINOGRAD_OUTPUTS))
    writes = _apply_transform(OUTPUT_TRANSFORM, products, _split_columns(result, WINOGRAD_OUTPUTS))
    program.assign(writes, channels, output_size)
    return result


def _get_column_geometry(geometry: Geometry) -> Geometry:
    return geometry._replace(kernel=(3, 1), winograd=False)


def _split_columns(view: View, count: int) -> list[View]:
    """Return a view of each of the first `count` positions in every tile."""
    return [view.shifted(columns=column).every(1, WINOGRAD_OUTPUTS) for column in range(count)]


def _apply_transform(matrix: np.ndarray, sources: Sequence[View], targets: Sequence[View]) -> dict[View, Expression]:
    def compute_weighted_sum(weights: np.ndarray) -> Expression:
        pairs = zip(weights, sources, strict=True)
        return reduce(operator.add, (make_constant(weight) * make_leaf(view) for weight, view in pairs if weight))

    return dict(zip(targets, map(compute_weighted_sum, matrix), strict=True))
