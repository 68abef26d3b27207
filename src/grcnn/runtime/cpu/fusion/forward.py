"""The forward pass of a fused operator."""

import math
from collections.abc import Collection, Hashable, Sequence

from torch import Tensor

from grcnn.runtime.cpu.fusion.conv_geometry import Geometry, plan_filter_blocks
from grcnn.runtime.cpu.fusion.expressions import make_leaf, round_to_storage
from grcnn.runtime.cpu.fusion.ir import FusedOp, allocate_map, allocate_sums, bind_views, gather_inputs
from grcnn.runtime.cpu.fusion.llvm import VectorUnit
from grcnn.runtime.cpu.fusion.programs import Band, Program
from grcnn.runtime.cpu.fusion.scheduler import Grid, Schedule, split_into_bands
from grcnn.runtime.cpu.fusion.winograd import convolve_winograd

_BAND_BYTES = 384 << 10  # well within a core's L2 cache
_PIXELS_FOR_LARGE_FILTERS = 200  # per pass over filters that exceed that cache
_MAX_SUM_PIXELS = 1024  # from this size each image has its own sums, to limit float32 rounding


def compute_band_pixels(unit: VectorUnit, geometries: Sequence[Geometry], channels: int, copies: int = 1) -> int:
    """`copies` is the number of buffers on each side of a convolution."""
    size = unit.dtype.itemsize
    pixel_bytes = size * channels + sum(size * g.inputs * math.prod(g.stride) + 4 * g.outputs for g in geometries)
    filter_bytes = size * sum(geometry.weight_count for geometry in geometries)
    min_count = copies * _PIXELS_FOR_LARGE_FILTERS * min(1, filter_bytes / (1 << 20))
    return max(_BAND_BYTES // (copies * pixel_bytes), round(min_count), 48)


class ForwardPlan:
    """The plan for operands of one layout. It also stores the outputs of `saved_stages`."""

    def __init__(
        self, unit: VectorUnit, op: FusedOp, operands: Sequence[Tensor], threads: int, saved_stages: Collection[int]
    ) -> None:
        self.unit, self.op, self.threads, self.saved_stages = unit, op, threads, saved_stages
        self.grid = op.grid(operands)
        self._schedule: Schedule | None = None

    def __call__(self, operands: Sequence[Tensor], filters: Sequence[Tensor]) -> dict[Hashable, Tensor]:
        """Return the tensors by name, including `result`, `moments` and (`product`, stage) if requested."""
        op, grid = self.op, self.grid
        tensors: dict[Hashable, Tensor] = dict(enumerate(operands))
        for stage, weights in enumerate(filters):
            tensors["filters", stage] = weights
        for stage in self.saved_stages:
            tensors["product", stage] = allocate_map(grid, self.unit.dtype)
        if op.result == "map":
            tensors["result"] = allocate_map(grid, self.unit.dtype)
        if op.result == "mean" or op.moments:
            batch_size = grid[0] if op.result == "mean" or grid[2] * grid[3] >= _MAX_SUM_PIXELS else 1
            sums = allocate_sums((1 + op.moments) * self.threads, batch_size, grid[1]).unflatten(0, (-1, self.threads))
            tensors["sums"], tensors["squares"] = sums[0], sums[-1]
        if self._schedule is None:
            self._schedule = Schedule(
                self.unit,
                self.threads,
                self._plan_bands(),
                op.margin,
                tensors,
                lambda program: self._emit_program(program, operands),
            )
        self._schedule(tensors)
        if op.result == "mean":
            tensors["result"] = sums[0].sum(0).div_(grid[2] * grid[3])
        if op.moments:
            tensors["moments"] = sums.sum((1, 2, 4, 5)).div_(grid[0] * grid[2] * grid[3])
        return tensors

    def _plan_bands(self) -> list[Band]:
        geometries = [stage.geometry for stage in self.op.stages]
        by_channels = _split_by_channels(self.unit, geometries, self.grid, self.threads)
        return by_channels or split_into_bands(
            self.grid, compute_band_pixels(self.unit, geometries, self.grid[1]), self.threads
        )

    def _emit_program(self, program: Program, operands: Sequence[Tensor]) -> None:
        op, channels = self.op, program.band.channels
        products = {}
        for index, stage in enumerate(op.stages):
            convolve = convolve_winograd if stage.geometry.winograd else Program.convolve
            source = gather_inputs(program, stage, operands)
            products[index] = make_leaf(convolve(program, stage.geometry, source, ("filters", index), channels))
        value = bind_views(program, op.epilogue, products)
        writes = {program.view(("product", stage)): products[stage] for stage in self.saved_stages}
        if op.result == "map":
            writes[program.view("result")], value = value, round_to_storage(value)
        if "sums" in program.tensors:
            writes[program.view("sums")] = make_leaf(program.view("sums")) + value
        if op.moments:
            writes[program.view("squares")] = make_leaf(program.view("squares")) + value * value
        program.assign(writes, channels)


def _split_by_channels(unit: VectorUnit, geometries: Sequence[Geometry], grid: Grid, threads: int) -> list[Band]:
    """On small maps the filters are larger than the activations, so the threads split the output channels."""
    batch_size, channels, rows, columns = grid
    tilings = [plan_filter_blocks(unit, geometry) for geometry in geometries]
    is_aligned = all(
        blocks.padded == blocks.vector_channels
        and channels % (threads * blocks.tile_groups * blocks.tile_vectors * unit.lanes) == 0
        for blocks in tilings
    )
    if not tilings or not is_aligned or batch_size * rows * columns > min(64 * threads, _PIXELS_FOR_LARGE_FILTERS * 2):
        return []
    shard_size = channels // threads
    return [
        Band(0, batch_size, 0, rows, columns, range(first, first + shard_size))
        for first in range(0, channels, shard_size)
    ]
