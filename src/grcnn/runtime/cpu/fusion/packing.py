"""Packs filters into the order in which the convolution kernel loads them."""

from functools import cache

import torch
from torch import Tensor
from torch.nn import functional

from grcnn.runtime.cpu.fusion.conv_geometry import Geometry, plan_filter_blocks
from grcnn.runtime.cpu.fusion.expressions import make_leaf, pack_pair
from grcnn.runtime.cpu.fusion.llvm import VectorUnit
from grcnn.runtime.cpu.fusion.programs import Program
from grcnn.runtime.cpu.fusion.scheduler import Schedule, split_into_bands

_OUTPUT_BLOCK = 16


def pack_filters(unit: VectorUnit, geometry: Geometry, weight: Tensor) -> Tensor:
    """[outputs, inputs of a group, height, width] -> [panels, taps and inputs, outputs of a tile], in lanes."""
    if geometry.has_narrow_groups(unit):
        return _pack_narrow_filters(unit, weight.detach())
    blocks = plan_filter_blocks(unit, geometry)
    filters = weight.detach().permute(0, 2, 3, 1).to(unit.dtype, memory_format=torch.contiguous_format)
    if blocks.merged > 1:
        filters = filters.unflatten(0, (blocks.groups, blocks.merged, -1)).movedim(1, -1).diag_embed(dim1=1, dim2=5)
    filters = filters.reshape(blocks.groups, blocks.vector_channels, -1, blocks.scalar_channels)
    if any(padding := (0, blocks.scalar_channels % unit.pair, 0, 0, 0, blocks.padded - blocks.vector_channels)):
        filters = functional.pad(filters, padding)
    lanes = filters.contiguous().flatten(2).view(torch.int32)
    return lanes.view(-1, blocks.tile_groups * blocks.tile_vectors * unit.lanes, lanes.shape[2]).mT.contiguous()


def _pack_narrow_filters(unit: VectorUnit, weight: Tensor) -> Tensor:
    """-> [vectors of channels, taps and rotations, lanes], for `compile_narrow_convolution`."""
    size = weight.shape[1]
    inputs = torch.arange(size, device=weight.device)
    filters = weight.float().flatten(2).unflatten(0, (-1, unit.lanes // size, size))
    diagonals = filters[:, :, (inputs[:, None] + inputs) % size, inputs]  # vector, group, rotation, input, tap
    return diagonals.permute(0, 4, 2, 1, 3).reshape(len(filters), -1, unit.lanes).contiguous()


def pack_transposed_filters(unit: VectorUnit, geometry: Geometry, weight: Tensor) -> Tensor:
    """Pack for the transposed convolution. Training does so in every step, so large filters take a single pass."""
    blocks, filters = plan_filter_blocks(unit, geometry.transpose_geometry()), weight.detach()
    if geometry.groups > 1 or blocks.padded > blocks.vector_channels or geometry.outputs % _OUTPUT_BLOCK:
        filters = filters.unflatten(0, (geometry.groups, -1)).transpose(1, 2).flip(3, 4).flatten(0, 1)
        return pack_filters(unit, geometry.transpose_geometry(), filters)
    result = torch.empty(filters.numel() // unit.pair, dtype=torch.int32)
    schedule = _plan_transpose(unit, geometry, torch.get_num_threads())
    schedule({"source": filters.float().permute(0, 2, 3, 1).contiguous(), "target": result})
    return result


@cache
def _plan_transpose(unit: VectorUnit, geometry: Geometry, threads: int) -> Schedule:
    """Source and target are viewed as maps: an image per panel, a row per pair of outputs, a column per tap."""
    width = plan_filter_blocks(unit, geometry.transpose_geometry()).tile_vectors * unit.lanes
    panels, taps, steps = (
        geometry.inputs // width,
        geometry.kernel[0] * geometry.kernel[1],
        geometry.outputs // unit.pair,
    )
    source = torch.empty(geometry.outputs, taps, panels, width, dtype=torch.float32, device="meta").permute(2, 3, 0, 1)
    target = torch.empty(panels, taps, steps, width, dtype=torch.float32, device="meta").permute(0, 3, 2, 1)

    def emit_program(program: Program) -> None:
        flipped = program.view("source", unit.pair).shifted(columns=taps - 1)
        rows = [make_leaf(flipped.shifted(rows=row).every(unit.pair, -1)) for row in range(unit.pair)]
        program.assign({program.view("target"): pack_pair(*rows) if unit.bf16 else rows[0]}, range(width))

    bands = split_into_bands((panels, width, steps, taps), steps * taps, threads)
    return Schedule(unit, threads, bands, 0, {"source": source, "target": target}, emit_program)
