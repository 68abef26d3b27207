"""The backward pass of a fused operator. Elementwise results are recomputed, so only the operands are saved."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from functools import cache, partial, reduce
from typing import Any

import torch
from torch import Tensor

from grcnn.runtime.cpu.fusion.conv_geometry import Geometry, GradientLayout
from grcnn.runtime.cpu.fusion.expressions import ZERO, Expression, differentiate, list_leaves, make_leaf
from grcnn.runtime.cpu.fusion.forward import compute_band_pixels
from grcnn.runtime.cpu.fusion.ir import (
    FusedOp,
    Load,
    allocate_map,
    allocate_sums,
    bind_views,
    gather_inputs,
    infer_grid,
)
from grcnn.runtime.cpu.fusion.llvm import VectorUnit
from grcnn.runtime.cpu.fusion.packing import pack_transposed_filters
from grcnn.runtime.cpu.fusion.programs import Band, Program, View
from grcnn.runtime.cpu.fusion.scheduler import Grid, Schedule, split_into_bands

_CHEAP_PRODUCT = 64  # multiplications per output value, up to which recomputing is faster than saving


@cache
def split_needed_products(op: FusedOp) -> tuple[list[int], list[int]]:
    """Return the stages whose outputs the derivatives need: those to save, and those to recompute."""
    needed = [
        name for name in list_leaves(*differentiate(op.epilogue, make_leaf(None)).values()) if isinstance(name, int)
    ]
    geometries = {stage: op.stages[stage].geometry for stage in needed}
    recomputed = [
        stage for stage, geometry in geometries.items() if geometry.weight_count <= _CHEAP_PRODUCT * geometry.outputs
    ]
    return [stage for stage in needed if stage not in recomputed], recomputed


class BackwardPlan:
    """The plan for operands of one layout. It differentiates by `grad_operands` and the filters of `trainable_stages`.

    One schedule covers the output's bands. Each stage that is not pointwise needs another over its input's bands.
    """

    def __init__(
        self,
        unit: VectorUnit,
        op: FusedOp,
        operands: Sequence[Tensor],
        threads: int,
        grad_operands: Collection[int],
        trainable_stages: Collection[int],
    ) -> None:
        self.unit, self.op, self.threads, self.grad_operands = unit, op, threads, grad_operands
        self.grid, stages = op.grid(operands), op.stages
        self.layouts = {index: GradientLayout.create(unit, stages[index].geometry) for index in trainable_stages}
        self.propagating_stages = [
            index
            for index, stage in enumerate(stages)
            if any(read.operand in grad_operands for read in list_leaves(stage.prologue))
        ]
        self.input_grids = {
            index: infer_grid(stages[index].prologue, operands)
            for index in self.propagating_stages
            if not stages[index].geometry.is_pointwise
        }
        reads = [
            read
            for expression in (op.epilogue, *(stage.prologue for stage in stages))
            for read in list_leaves(expression)
        ]
        self.pooled = {read.operand for read in reads if isinstance(read, Load) and read.window != (1, 1)}
        self._operand_count, self._bands = (
            len(operands),
            self._plan_bands(self.grid, [stage.geometry for stage in stages], 2),
        )
        self._schedules: list[Schedule] = []

    def __call__(
        self, tensors: dict[Hashable, Tensor], weights: Sequence[Tensor], accumulated: Mapping[int, Tensor]
    ) -> tuple[dict[int, Tensor], dict[int, Tensor]]:
        """Return the gradients of the operands and of the filters. Those in `accumulated` are added to in place.

        `tensors` has the saved tensors, the output gradient `incoming`, and the contribution of the moments' gradient
        as `constant` + `slope` * output.
        """
        sums = {
            index: allocate_sums(self.threads, *self._get_broadcast_shape(tensors[index]))
            for index in self.grad_operands
            if self._is_shared(index, tensors[index])
        }
        maps = {
            index: accumulated[index]
            if index in accumulated
            else allocate_map(tensors[index].shape, tensors[index].dtype)
            for index in self.grad_operands
            if index not in sums
        }
        active_threads = min(self.threads, len(self._bands))
        totals = {
            index: torch.empty(active_threads, *layout.shape, dtype=torch.float32)
            for index, layout in self.layouts.items()
        }
        tensors |= {("gradient", index): tensor for index, tensor in (sums | maps).items()}
        tensors |= {("total", index): total.view(active_threads, 1, -1, 1, 1) for index, total in totals.items()}
        for index in self.propagating_stages:
            tensors["transposed", index] = pack_transposed_filters(
                self.unit, self.op.stages[index].geometry, weights[index]
            )
        for index, grid in self.input_grids.items():
            geometry = self.op.stages[index].geometry
            dilated = allocate_map((*self.grid[:2], *geometry.compute_unstrided_size(*grid[2:])), self.unit.dtype)
            tensors["spread", index] = dilated if geometry.stride == (1, 1) else dilated.zero_()
            tensors["strided", index] = dilated[:, :, :: geometry.stride[0], :: geometry.stride[1]]
        self._schedules = self._schedules or self._plan_schedules(tensors, {*sums, *accumulated})
        for schedule in self._schedules:
            schedule(tensors)
        for index, total in sums.items():
            summed = total.sum(0).view(tensors[index].shape)
            maps[index] = summed + accumulated[index] if index in accumulated else summed
        return maps, {
            index: self.layouts[index].unpack_gradient(reduce(torch.add, total)) for index, total in totals.items()
        }

    def _is_shared(self, operand: int, tensor: Tensor) -> bool:
        return tensor.ndim == 1 or (tensor.shape[2:] == (1, 1) and operand not in self.pooled)

    @staticmethod
    def _get_broadcast_shape(tensor: Tensor) -> tuple[int, int]:
        return (1, len(tensor)) if tensor.ndim == 1 else (tensor.shape[0], tensor.shape[1])

    def _plan_schedules(self, tensors: Mapping[Hashable, Tensor], initialized: Collection[int]) -> list[Schedule]:
        write = partial(self._emit_program, initialized=initialized)
        schedules = [Schedule(self.unit, self.threads, self._bands, self.op.margin, tensors, write, bool(self.layouts))]
        for index, grid in self.input_grids.items():
            geometry, write = (
                self.op.stages[index].geometry.transpose_geometry(),
                partial(self._emit_spatial_program, stage_index=index, initialized=initialized),
            )
            schedules.append(
                Schedule(
                    self.unit, self.threads, self._plan_bands(grid, [geometry], 1), geometry.padding[0], tensors, write
                )
            )
        return schedules

    def _plan_bands(self, grid: Grid, geometries: Sequence[Geometry], copies: int) -> list[Band]:
        return split_into_bands(grid, compute_band_pixels(self.unit, geometries, grid[1], copies), self.threads)

    def _emit_program(self, program: Program, initialized: Collection[int]) -> None:
        op, (saved_stages, recomputed) = self.op, split_needed_products(self.op)
        operands = [program.tensors[index] for index in range(self._operand_count)]
        sources = {
            index: gather_inputs(program, op.stages[index], operands) for index in sorted({*self.layouts, *recomputed})
        }
        products = {index: make_leaf(program.view(("product", index))) for index in saved_stages}
        products |= {
            index: make_leaf(program.convolve(op.stages[index].geometry, sources[index], ("filters", index)))
            for index in recomputed
        }

        grad_output = make_leaf(Load("incoming")) if "incoming" in program.tensors else ZERO
        if "slope" in program.tensors:
            value = op.epilogue if len(products) == len(op.stages) else make_leaf(Load("result"))
            grad_output = grad_output + (make_leaf(Load("constant")) + make_leaf(Load("slope")) * value)
        partial_gradients = differentiate(op.epilogue, grad_output)
        stage_gradients = {
            index: program.buffer(self.grid[1], self.unit.dtype, spare=1)
            for index in sorted({*self.layouts, *self.propagating_stages})
        }
        written: set[Load] = set()
        writes = self._collect_operand_writes(program, partial_gradients, products, initialized, written)
        writes |= {
            view: bind_views(program, partial_gradients[index], products) for index, view in stage_gradients.items()
        }
        writes |= {program.view(("strided", index)): writes[stage_gradients[index]] for index in self.input_grids}
        program.assign(writes, range(self.grid[1]))

        for index, gradient in stage_gradients.items():
            if index in self.layouts:
                program.correlate(op.stages[index].geometry, sources[index], gradient, ("total", index))
            if index in self.propagating_stages and index not in self.input_grids:
                self._emit_input_gradient(program, index, gradient, initialized, written)

    def _emit_spatial_program(self, program: Program, stage_index: int, initialized: Collection[int]) -> None:
        geometry, size = (
            self.op.stages[stage_index].geometry.transpose_geometry(),
            program.tensors["spread", stage_index].shape[2:],
        )
        gradient = program.gather_inputs(geometry, make_leaf(program.view(("spread", stage_index))), *size)
        self._emit_input_gradient(program, stage_index, gradient, initialized, set())

    def _emit_input_gradient(
        self, program: Program, index: int, gradient: View, initialized: Collection[int], written: set[Load]
    ) -> None:
        geometry, prologue = self.op.stages[index]
        input_gradient = {
            None: make_leaf(program.convolve(geometry.transpose_geometry(), gradient, ("transposed", index)))
        }
        writes = self._collect_operand_writes(
            program, differentiate(prologue, make_leaf(None)), input_gradient, initialized, written
        )
        program.assign(writes, range(geometry.inputs))

    def _collect_operand_writes(
        self,
        program: Program,
        partial_gradients: Mapping[Any, Expression],
        views: Mapping[Any, Expression],
        initialized: Collection[int],
        written: set[Load],
    ) -> dict[View, Expression]:
        writes = {}
        for read, partial_gradient in partial_gradients.items():
            if isinstance(read, Load) and read.operand in self.grad_operands:
                view = read.view(program, ("gradient", read.operand))
                previous = make_leaf(view) if read in written or read.operand in initialized else ZERO
                writes[view] = previous + bind_views(program, partial_gradient, views)
                written.add(read)
        return writes
