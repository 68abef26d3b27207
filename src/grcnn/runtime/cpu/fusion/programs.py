"""The sequence of kernel calls that computes one band of a feature map, with all intermediates in the cache."""

from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from grcnn.runtime.cpu.fusion.conv_geometry import (
    WINOGRAD_OUTPUTS,
    Geometry,
    GradientLayout,
    plan_filter_blocks,
    round_up,
)
from grcnn.runtime.cpu.fusion.elementwise import Format, Write, compile_elementwise
from grcnn.runtime.cpu.fusion.expressions import ZERO, Expression, list_leaves, make_leaf, substitute_leaves
from grcnn.runtime.cpu.fusion.gemm import (
    compile_convolution,
    compile_correlation,
    compile_narrow_convolution,
    compile_pairing,
)
from grcnn.runtime.cpu.fusion.llvm import VectorUnit

WORKSPACE = "workspace"
_CACHE_LINE = 64  # bytes
_GUARD_BYTES = 512  # after each buffer, as whole tiles may read past its end


class View(NamedTuple):
    """A strided view that starts at a band's first pixel. Channels are contiguous."""

    slot: int
    offset: int
    strides: tuple[int, int, int]  # in bytes, by image, row and column
    dtype: torch.dtype

    def shifted(self, rows: int = 0, columns: int = 0, channels: int = 0) -> View:
        moved = rows * self.strides[1] + columns * self.strides[2] + channels * self.dtype.itemsize
        return self._replace(offset=self.offset + moved)

    def every(self, rows: int, columns: int) -> View:
        return self._replace(strides=(self.strides[0], self.strides[1] * rows, self.strides[2] * columns))


class Band(NamedTuple):
    """Whole images, or consecutive rows of one."""

    image: int
    batch_size: int
    top: int
    rows: int
    columns: int
    channels: range
    is_first: bool = False  # the first band of its thread, if the schedule marks those


class Program:
    """Expressions here have views as leaves. A slot is a tensor's name with its number of rows per row of the band."""

    def __init__(
        self, unit: VectorUnit, band: Band, tensors: Mapping[Hashable, Tensor], slots: dict[tuple, int]
    ) -> None:
        self.unit, self.band, self.tensors, self.slots = unit, band, tensors, slots
        self.size = band.batch_size, band.rows, band.columns
        self.calls: list[np.ndarray] = []
        self.workspace_bytes = 0
        self._tables: list[np.ndarray] = []
        self._prefetches: list[tuple[np.ndarray, int]] = []  # for each GEMM call, its table and the iterations per tile
        self._next_band: dict[int, int] = {}  # its size in bytes by slot; it starts where this band ends

    def view(self, name: Hashable, rows_per_row: int = 1) -> View:
        slot = self.slots.setdefault((name, rows_per_row), len(self.slots))
        view = View(slot, 0, get_byte_strides(self.tensors[name])[1:], self.tensors[name].dtype)
        if view.strides[1]:
            self._next_band[slot] = (self.band.batch_size - 1) * view.strides[
                0
            ] + self.band.rows * rows_per_row * view.strides[1]
        return view

    def finalize(self) -> None:
        """The program outlives the tensors that it was emitted for, so it drops its references to them."""
        self._distribute_prefetches()
        self.tensors = {}

    def _distribute_prefetches(self) -> None:
        """Spread the prefetches of the next band evenly over this band's GEMM calls."""
        steps = sum(len(table) * count for table, count in self._prefetches)
        prefetch_step, selected, done = (
            min(_CACHE_LINE, 1 + sum(self._next_band.values()) // max(1, steps)),
            list(self._next_band.items()),
            0,
        )
        for table, count in self._prefetches:
            filled = 0
            while selected and filled < len(table):
                slot, size = selected[0]
                offsets = np.arange(size + done, 2 * size, prefetch_step * count)[: len(table) - filled]
                part = table[filled : filled + len(offsets)]
                part[:, 0], part[:, 1], part[:, 2] = slot, offsets, prefetch_step
                filled, done = filled + len(offsets), done + len(offsets) * prefetch_step * count
                if done >= size:
                    selected, done = selected[1:], 0

    def buffer(self, pitch: int, dtype: torch.dtype, size: tuple[int, int, int] | None = None, spare: int = 0) -> View:
        """Allocate `pitch` values per pixel in the thread's workspace, plus `spare` pixels."""
        (batch_size, rows, columns), pitch, start = size or self.size, pitch * dtype.itemsize, self.workspace_bytes
        self.workspace_bytes += round_up((batch_size * rows * columns + spare) * pitch, _CACHE_LINE) + _GUARD_BYTES
        slot = self.slots.setdefault((WORKSPACE, 0), len(self.slots))
        return View(slot, start, (rows * columns * pitch, columns * pitch, pitch), dtype)

    def assign(
        self, writes: Mapping[View, Expression], channels: range, size: tuple[int, int, int] | None = None
    ) -> None:
        size = size or self.size
        if not writes or not all(size):
            return
        views = list(dict.fromkeys([*list_leaves(*writes.values()), *writes]))
        numbered = (
            Write(views.index(target), substitute_leaves(expression, lambda index: make_leaf(views.index(index))))
            for target, expression in writes.items()
        )
        formats = tuple(Format(view.dtype == torch.bfloat16, view.strides[2] != 0) for view in views)
        kernel = compile_elementwise(self.unit, formats, tuple(numbered), len(channels) % self.unit.lanes > 0)
        moved = (view.shifted(channels=channels.start) for view in views)
        self._append_call(kernel, *size, len(channels), *(word for view in moved for word in (view, *view.strides)))

    def fill_zeros(self, target: View, channels: range, size: Sequence[int]) -> None:
        """`assign` without its analysis of expressions. Padding takes most calls, and so most of the planning time."""
        if all(size):
            formats = (Format(target.dtype == torch.bfloat16, target.strides[2] != 0),)
            kernel = compile_elementwise(self.unit, formats, (Write(0, ZERO),), len(channels) % self.unit.lanes > 0)
            self._append_call(kernel, *size, len(channels), target.shifted(channels=channels.start), *target.strides)

    def gather_inputs(self, geometry: Geometry, expression: Expression, height: int, width: int) -> View:
        """Copy the padded region that the band's taps read from `expression`, a map of `height` by `width`."""
        band, (stride_y, stride_x), channels = self.band, geometry.stride, range(geometry.inputs)
        output_columns = round_up(band.columns, WINOGRAD_OUTPUTS) if geometry.winograd else band.columns
        rows = (band.rows - 1) * stride_y + geometry.kernel_extent[0] + 1
        columns = (output_columns - 1) * stride_x + geometry.kernel_extent[1] + 1
        first_row, left = band.top * stride_y - geometry.padding[0], geometry.padding[1]
        top, bottom, right = max(0, -first_row), min(rows, height - first_row), min(columns, width + left)
        target = self.buffer(geometry.inputs, self.unit.dtype, (band.batch_size, rows, columns), spare=1)
        inside = substitute_leaves(expression, lambda view: make_leaf(view.shifted(top - geometry.padding[0])))
        self.assign({target.shifted(top, left): inside}, channels, (band.batch_size, bottom - top, right - left))
        borders = (
            (0, 0, top, columns),
            (bottom, 0, rows - bottom, columns),
            (0, 0, rows, left),
            (0, right, rows, columns - right),
        )
        for row, column, *size in borders:
            self.fill_zeros(target.shifted(row, column), channels, (band.batch_size, *size))
        return target

    def convolve(
        self,
        geometry: Geometry,
        source: View,
        filters: Hashable,
        channels: range | None = None,
        *,
        size: tuple[int, int, int] | None = None,
        offset: int = 0,
    ) -> View:
        """`source` comes from `gather_inputs`, with one spare pixel. `channels` must cover whole panels.

        `size` is the output's, by default the band's. `offset` is the byte offset in `filters`.
        """
        unit, size, channels = self.unit, size or self.size, channels or range(geometry.outputs)
        pixels = _compute_offsets(size, source.every(*geometry.stride).strides)
        if geometry.has_narrow_groups(unit):
            return self._convolve_narrow_groups(geometry, source, self.view(filters), channels, pixels)
        blocks = plan_filter_blocks(unit, geometry)
        if blocks.scalar_channels % unit.pair:  # the last pair reaches one value further, which must not be NaN
            end = source._replace(offset=source.offset + self.band.batch_size * source.strides[0])
            self.fill_zeros(end, range(1), (1, 1, 1))
        tile, taps, panels = (
            blocks.plan_tile(len(pixels)),
            self._list_tap_offsets(source, geometry),
            blocks.list_panels(),
        )
        pixels = np.resize(pixels, round_up(len(pixels), tile.rows))
        selected = np.flatnonzero([start in channels for start in panels[:, 1].tolist()])
        pitch = round_up(geometry.outputs + blocks.padded - blocks.vector_channels, 2 * unit.lanes) + unit.lanes
        result, steps = self.buffer(pitch, torch.float32, size, tile.rows), -(-blocks.scalar_channels // unit.pair)
        width = tile.groups * tile.vectors * unit.vector_bytes
        panel_bytes, lookahead = len(taps) * steps * width, min(_CACHE_LINE, -(-width * tile.rows // len(pixels)))
        self._append_call(
            compile_convolution(unit, tile),
            *(source, self.view(filters)._replace(offset=offset + int(selected[0]) * panel_bytes), result, 4 * pitch),
            *(pixels, len(pixels), taps, len(taps), panels[selected] * (unit.dtype.itemsize, 4), len(selected)),
            *(
                4 * steps,
                panel_bytes,
                lookahead,
                self._reserve_prefetches(len(selected) * len(pixels) // tile.rows, len(taps) * steps),
            ),
        )
        return result

    def _convolve_narrow_groups(
        self, geometry: Geometry, source: View, filters: View, channels: range, pixels: np.ndarray
    ) -> View:
        unit, group_size, taps = self.unit, geometry.inputs // geometry.groups, self._list_tap_offsets(source, geometry)
        row_count = unit.registers * 3 // 4 // max(4, group_size)
        pixels = np.resize(pixels, round_up(len(pixels), row_count))
        result = self.buffer(round_up(geometry.outputs, 2 * unit.lanes) + unit.lanes, torch.float32, spare=row_count)
        start, stop = channels.start // unit.lanes, channels.stop // unit.lanes
        self._append_call(
            compile_narrow_convolution(unit, row_count, group_size),
            *(source, filters, result, result.strides[2], pixels, len(pixels), taps, len(taps), start, stop),
            self._reserve_prefetches((stop - start) * len(pixels) // row_count, len(taps)),
        )
        return result

    def correlate(self, geometry: Geometry, source: View, gradient: View, total: Hashable) -> None:
        """Add the band's contribution to the filter gradient `total`. `gradient` has one spare pixel."""
        unit, layout = self.unit, GradientLayout.create(self.unit, geometry)
        rows, tap_count, groups, padded = layout.shape
        count = self.band.batch_size * self.band.rows * self.band.columns
        steps, channels = -(-count // unit.pair), geometry.inputs * geometry.count_joined_taps(unit)
        if count % unit.pair:
            self.fill_zeros(gradient.shifted(columns=count), range(geometry.outputs), (1, 1, 1))
        # An odd number of cache lines from one row to the next keeps the rows from evicting each other.
        inputs, outputs = (
            self.buffer(round_up(width, 32) + 16, torch.float32, (1, 1, steps))
            for width in (channels, geometry.outputs)
        )
        pair, pixels = (
            compile_pairing(unit),
            np.resize(_compute_offsets(self.size, source.every(*geometry.stride).strides), steps * unit.pair),
        )
        self._append_call(
            pair,
            gradient,
            outputs,
            outputs.strides[2],
            geometry.outputs,
            np.arange(len(pixels)) * gradient.strides[2],
            steps,
        )
        scalars, vectors = (inputs, outputs) if layout.swapped else (outputs, inputs)
        tile, panels = layout.blocks.plan_tile(layout.blocks.scalar_channels), 4 * layout.blocks.list_panels()
        kernel = compile_correlation(unit, tile, not self.band.is_first)
        for number, tap in enumerate(self._list_tap_offsets(source, geometry).tolist()):
            self._append_call(
                pair, source._replace(offset=source.offset + tap), inputs, inputs.strides[2], channels, pixels, steps
            )
            pitches = scalars.strides[2], vectors.strides[2], 4 * tap_count * groups * padded
            tap_total = self.view(total).shifted(channels=number * groups * padded)
            prefetches = self._reserve_prefetches(len(panels) * rows // tile.rows, steps)
            self._append_call(
                kernel, scalars, vectors, tap_total, *pitches, steps, rows, panels, len(panels), prefetches
            )

    def _reserve_prefetches(self, tiles: int, steps: int) -> np.ndarray:
        self._prefetches.append((np.zeros((tiles, 3), np.int64), steps))
        return self._prefetches[-1][0]

    def _list_tap_offsets(self, source: View, geometry: Geometry) -> np.ndarray:
        counts = geometry.kernel[0], geometry.kernel[1] // geometry.count_joined_taps(self.unit)
        return _compute_offsets(counts, source.every(*geometry.dilation).strides[1:])

    def _append_call(self, kernel: int, *arguments: int | View | np.ndarray) -> None:
        words = [kernel]
        for argument in arguments:
            if isinstance(argument, np.ndarray):
                self._tables.append(np.ascontiguousarray(argument, np.int64))
                words.append(self._tables[-1].ctypes.data)
            else:
                words += argument[:2] if isinstance(argument, View) else [argument]
        self.calls.append(np.array(words, np.int64))


def get_byte_strides(tensor: Tensor) -> tuple[int, int, int, int]:
    """Strides by thread, image, row and column, of [threads, N, C, H, W], [N, C, H, W] or a per-channel vector."""
    strides = [
        stride * tensor.element_size() * (size > 1) for size, stride in zip(tensor.shape, tensor.stride(), strict=True)
    ]
    threads, batch_size, _, rows, columns = [0, *strides][-5:] if tensor.ndim >= 4 else [0] * 5
    return threads, batch_size, rows, columns


def _compute_offsets(counts: Sequence[int], strides: Sequence[int]) -> np.ndarray:
    return np.array(strides) @ np.indices(counts).reshape(len(counts), -1)
