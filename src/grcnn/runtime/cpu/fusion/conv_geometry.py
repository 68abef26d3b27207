"""A convolution's geometry, and the memory layouts of its packed filters and their gradient."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor, nn

from grcnn.runtime.cpu.fusion.gemm import Tile
from grcnn.runtime.cpu.fusion.llvm import VectorUnit

type Pair = tuple[int, int]  # y, x
_MAX_TILE_ROWS = 8  # each takes an address register
WINOGRAD_OUTPUTS = 4  # the columns that one tile gives
_MIN_WINOGRAD_CHANNELS = 32  # with fewer, the transforms cost more than they save


def round_up(count: int, step: int) -> int:
    return -(-count // step) * step


class Geometry(NamedTuple):
    inputs: int
    outputs: int
    groups: int
    kernel: Pair
    stride: Pair
    padding: Pair
    dilation: Pair
    winograd: bool = False

    @classmethod
    def create(cls, conv: nn.Conv2d) -> Geometry:
        pairs: Any = conv.kernel_size, conv.stride, conv.padding, conv.dilation
        return cls(conv.in_channels, conv.out_channels, conv.groups, *pairs)

    @property
    def is_pointwise(self) -> bool:
        return (self.kernel, self.stride, self.padding) == ((1, 1), (1, 1), (0, 0))

    @property
    def kernel_extent(self) -> Pair:
        """The distance from the first tap to the last."""
        return self.dilation[0] * (self.kernel[0] - 1), self.dilation[1] * (self.kernel[1] - 1)

    @property
    def weight_count(self) -> int:
        return self.outputs * self.inputs // self.groups * self.kernel[0] * self.kernel[1]

    def compute_unstrided_size(self, height: int, width: int) -> Pair:
        return height + 2 * self.padding[0] - self.kernel_extent[0], width + 2 * self.padding[1] - self.kernel_extent[1]

    def compute_output_size(self, height: int, width: int) -> Pair:
        height, width = self.compute_unstrided_size(height, width)
        return -(-height // self.stride[0]), -(-width // self.stride[1])

    def transpose_geometry(self) -> Geometry:
        """The convolution that computes the input gradient from the zero-dilated output gradient."""
        padding = self.kernel_extent[0] - self.padding[0], self.kernel_extent[1] - self.padding[1]
        return self._replace(inputs=self.outputs, outputs=self.inputs, stride=(1, 1), padding=padding)

    def select_inference_algorithm(self, unit: VectorUnit) -> Geometry:
        """Use Winograd's algorithm for a wide, dense 3x3 convolution in fp32. In bf16 it is too inexact."""
        is_dense_3x3 = (self.groups, self.kernel, self.stride, self.dilation) == (1, (3, 3), (1, 1), (1, 1))
        is_wide = min(self.inputs, self.outputs) >= _MIN_WINOGRAD_CHANNELS
        return self._replace(winograd=is_dense_3x3 and is_wide and not unit.bf16)

    def has_narrow_groups(self, unit: VectorUnit) -> bool:
        """Whether `compile_narrow_convolution` applies. With a single tap, its shuffles cost what it saves."""
        is_square = self.inputs == self.outputs and self.inputs % unit.lanes == 0
        fills_vectors = unit.lanes // 2 % (self.inputs // self.groups) == 0
        return is_square and fills_vectors and self.kernel != (1, 1) and not unit.bf16

    def count_joined_taps(self, unit: VectorUnit) -> int:
        """With few channels, as in an image, a whole row of taps is loaded as one."""
        return self.kernel[1] if self.groups == 1 and self.inputs < unit.lanes and self.dilation[1] == 1 else 1


class Blocks(NamedTuple):
    """A block-diagonal matrix cut into panels, each as wide as a tile. Narrow groups are merged to fill a vector."""

    unit: VectorUnit
    merged: int
    groups: int  # these and the next two are after merging
    scalar_channels: int  # a group's channels on the side that is broadcast
    vector_channels: int  # and on the side that is vectorized
    tile_groups: int
    tile_vectors: int

    @property
    def padded(self) -> int:
        """`vector_channels`, rounded up to whole tiles."""
        return round_up(self.vector_channels, self.tile_vectors * self.unit.lanes)

    def plan_tile(self, row_count: int) -> Tile:
        """Use as many rows as the registers hold, or one fewer if that pads `row_count` less."""
        vectors = self.tile_groups * self.tile_vectors
        max_count = min(_MAX_TILE_ROWS, (self.unit.registers - 1) // vectors - 1)
        rows = min(
            (max_count, max_count - 1), key=lambda rows: round_up(row_count, rows) * (1 + 0.04 * (max_count - rows))
        )
        strides = (self.scalar_channels, self.vector_channels) if self.tile_groups > 1 else (0, 0)
        return Tile(rows if row_count > 1 else 1, self.tile_groups, self.tile_vectors, *strides)

    def list_panels(self) -> np.ndarray:
        """[panels, 2]: each one's first channel on both sides."""
        starts = range(0, self.vector_channels, self.tile_vectors * self.unit.lanes)
        groups = range(0, self.groups, self.tile_groups)
        return np.array(
            [
                (group * self.scalar_channels, group * self.vector_channels + start)
                for group in groups
                for start in starts
            ]
        )


@cache
def plan_blocks(unit: VectorUnit, groups: int, scalar_channels: int, vector_channels: int) -> Blocks:
    def find_divisor(count: int, max_count: int) -> int:
        return max(part for part in range(1, max(1, max_count) + 1) if count % part == 0)

    merged, max_count = find_divisor(groups, unit.lanes // vector_channels), unit.registers // 8
    groups, vectors = groups // merged, -(-merged * vector_channels // unit.lanes)
    if vectors > max_count:
        vectors = min((max_count, max_count + 1, max(2, max_count - 1)), key=lambda width: round_up(vectors, width))
    return Blocks(
        unit,
        merged,
        groups,
        merged * scalar_channels,
        merged * vector_channels,
        find_divisor(groups, max_count // vectors),
        vectors,
    )


def plan_filter_blocks(unit: VectorUnit, geometry: Geometry) -> Blocks:
    inputs = geometry.inputs // geometry.groups * geometry.count_joined_taps(unit)
    return plan_blocks(unit, geometry.groups, inputs, geometry.outputs // geometry.groups)


class GradientLayout(NamedTuple):
    """The filter gradient is accumulated as [rows, taps, groups, padded]. Rows are outputs, unless `swapped`."""

    geometry: Geometry
    blocks: Blocks
    swapped: bool

    @classmethod
    def create(cls, unit: VectorUnit, geometry: Geometry) -> GradientLayout:
        inputs = geometry.inputs // geometry.groups * geometry.count_joined_taps(unit)
        outputs = geometry.outputs // geometry.groups
        swapped = inputs < min(outputs, 2 * unit.lanes) and inputs % unit.lanes > 0
        sides = (inputs, outputs) if swapped else (outputs, inputs)
        return cls(geometry, plan_blocks(unit, geometry.groups, *sides), swapped)

    @property
    def shape(self) -> tuple[int, int, int, int]:
        blocks, (height, width) = self.blocks, self.geometry.kernel
        rows = round_up(blocks.scalar_channels, blocks.plan_tile(blocks.scalar_channels).rows)
        return rows, height * width // self.geometry.count_joined_taps(blocks.unit), blocks.groups, blocks.padded

    def unpack_gradient(self, total: Tensor) -> Tensor:
        """-> [outputs, inputs of a group, height, width], channels-last."""
        blocks = self.blocks
        parts = total[: blocks.scalar_channels, :, :, : blocks.vector_channels].unflatten(3, (blocks.merged, -1))
        parts = parts.unflatten(0, (blocks.merged, -1)).diagonal(dim1=0, dim2=4)  # row, tap, group, lane, merged
        parts = parts.permute(2, 4, 3, 1, 0) if self.swapped else parts.permute(2, 4, 0, 1, 3)
        return parts.reshape(self.geometry.outputs, *self.geometry.kernel, -1).permute(0, 3, 1, 2)
