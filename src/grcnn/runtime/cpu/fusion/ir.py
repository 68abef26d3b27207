"""The IR of a fused operator: elementwise prologues, convolutions, and one elementwise epilogue."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor

from grcnn.runtime.cpu.fusion.conv_geometry import Geometry, Pair
from grcnn.runtime.cpu.fusion.expressions import Expression, list_leaves, make_leaf, substitute_leaves
from grcnn.runtime.cpu.fusion.programs import Program, View
from grcnn.runtime.cpu.fusion.scheduler import Grid


class Load(NamedTuple):
    """Loads a feature map or a per-channel vector. Pooling loads one `phase` of each `window`."""

    operand: Any
    window: Pair = (1, 1)
    phase: Pair = (0, 0)

    def view(self, program: Program, name: Hashable, stride: int = 1) -> View:
        """A view of the tensor `name`, which has the operand's shape."""
        return program.view(name, stride * self.window[0]).shifted(*self.phase).every(*self.window)


class ConvStage(NamedTuple):
    geometry: Geometry
    prologue: Expression  # the convolution's input; its leaves are Loads


class FusedOp(NamedTuple):
    stages: tuple[ConvStage, ...]
    epilogue: Expression  # its leaves are Loads, and the indices of the stages whose outputs it uses
    result: Literal["map", "mean", "none"]  # the mean is per image
    moments: bool  # also return each channel's mean and mean square, for BatchNorm

    @property
    def margin(self) -> int:
        """The rows at the top and at the bottom whose taps may reach into padding."""
        return max((stage.geometry.padding[0] for stage in self.stages), default=0)

    def grid(self, operands: Sequence[Tensor]) -> Grid:
        """The output shape. The kernels check no bounds, so every mismatch raises `RuntimeError` here."""
        shapes = []
        for geometry, prologue in self.stages:
            batch_size, channels, *size = infer_grid(prologue, operands)
            if channels != geometry.inputs or min(geometry.compute_output_size(*size)) < 1:
                raise RuntimeError(f"a convolution of {geometry.inputs} channels cannot take {[channels, *size]}")
            shapes.append((batch_size, geometry.outputs, *geometry.compute_output_size(*size)))
        return infer_grid(self.epilogue, operands, shapes)


def infer_grid(expression: Expression, operands: Sequence[Tensor], conv_grids: Sequence[Grid] = ()) -> Grid:
    shapes = list(conv_grids)
    for read in list_leaves(expression):
        if isinstance(read, Load):
            shape = operands[read.operand].shape
            batch_size, channels, rows, columns = (1, *shape, 1, 1) if len(shape) == 1 else shape
            shapes.append((batch_size, channels, rows // read.window[0], columns // read.window[1]))
    grid: Any = tuple(max(sizes) for sizes in zip(*shapes, strict=True))
    allowed = grid, (grid[0], grid[1], 1, 1), (1, grid[1], 1, 1)
    if any(shape not in allowed for shape in shapes) or any(shape != grid for shape in conv_grids) or not all(grid):
        raise RuntimeError(f"maps of the sizes {shapes} cannot be combined")
    return grid


def bind_views(
    program: Program, expression: Expression, views: Mapping[Any, Expression] | None = None, stride: int = 1
) -> Expression:
    """Replace each leaf by its entry in `views`, or else by a view of the tensor that it loads."""
    overrides = views or {}
    return substitute_leaves(
        expression,
        lambda name: overrides[name] if name in overrides else make_leaf(name.view(program, name.operand, stride)),
    )


def gather_inputs(program: Program, stage: ConvStage, operands: Sequence[Tensor]) -> View:
    expression = bind_views(program, stage.prologue, stride=stage.geometry.stride[0])
    return program.gather_inputs(stage.geometry, expression, *infer_grid(stage.prologue, operands)[2:])


def allocate_map(grid: Sequence[int], dtype: torch.dtype) -> Tensor:
    return torch.empty(grid, dtype=dtype, memory_format=torch.channels_last)


def allocate_sums(threads: int, batch_size: int, channels: int) -> Tensor:
    """One accumulator for each thread."""
    return torch.zeros(threads, batch_size, channels, 1, 1, dtype=torch.float32)
