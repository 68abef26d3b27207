"""GEMM microkernels. Each keeps a tile of accumulators in registers while it iterates over the reduction axis.

They also prefetch the next band. `prefetches` has a slot, an offset and the bytes per iteration for each tile.
"""

from collections.abc import Callable
from functools import cache, reduce
from typing import NamedTuple

from llvmlite import ir

from grcnn.runtime.cpu.fusion.llvm import FLOAT, INTEGER, POINTER, WORD, KernelBuilder, VectorUnit


class Tile(NamedTuple):
    """`rows` by `vectors` accumulators for each of `groups` adjacent channel groups."""

    rows: int
    groups: int
    vectors: int
    scalar_stride: int  # channels from one group to the next, on the side that is broadcast
    vector_stride: int  # and on the side that is vectorized

    def offsets(self, unit: VectorUnit) -> list[int]:
        """Of each vector, in bytes of float32."""
        addresses = ((group, vector) for group in range(self.groups) for vector in range(self.vectors))
        return [4 * (group * self.vector_stride + vector * unit.lanes) for group, vector in addresses]


@cache
def compile_convolution(unit: VectorUnit, tile: Tile) -> int:
    """result[pixel, output] = sum over taps and inputs of source[pixel + tap, input] * filter, for packed filters.

    A group's last vector may reach into the next group, which is written later.
    """
    code, width = KernelBuilder(unit), tile.groups * tile.vectors * unit.vector_bytes
    source, filters, result, pitch = code.address(), code.address(), code.address(), code.argument()
    pixels, pixel_count, taps, tap_count, panels, panel_count = (code.argument(kind) for kind in (POINTER, WORD) * 3)
    steps, panel_bytes, lookahead, prefetches = (
        code.argument(),
        code.argument(),
        code.argument(),
        [code.argument(POINTER)],
    )
    with code.loop(panel_count, prefetches) as panel:
        inputs, outputs = (code.load(WORD, code.offset_pointer(panels, (panel, 16), side)) for side in (0, 8))
        panel_filters = code.offset_pointer(filters, (panel, panel_bytes))
        upcoming = [
            code.offset_pointer(panel_filters, panel_bytes),
            *prefetches,
        ]  # the next panel's filters are fetched too
        with code.loop(pixel_count, upcoming, step=tile.rows) as first:
            offsets = [code.load(WORD, code.offset_pointer(pixels, (first, 8), 8 * row)) for row in range(tile.rows)]
            rows = [code.offset_pointer(source, inputs, offset) for offset in offsets]
            prefetch_pointer, prefetch_step = _load_prefetch(code, upcoming[1])
            carried = [panel_filters, upcoming[0], prefetch_pointer, *_zero_accumulators(code, tile)]
            with code.loop(tap_count, carried) as tap:
                start = code.load(WORD, code.offset_pointer(taps, (tap, 8)))
                with code.loop(code.builder.add(start, steps), carried, start=start, step=4) as step:
                    weights, ahead, prefetch_pointer, *sums = carried
                    code.prefetch(ahead)
                    code.prefetch(prefetch_pointer)
                    vectors = [
                        code.offset_pointer(weights, byte_offset) for byte_offset in range(0, width, unit.vector_bytes)
                    ]
                    sums = _emit_multiply_adds(
                        code,
                        tile,
                        sums,
                        vectors,
                        lambda row, byte_offset: code.offset_pointer(rows[row], step, byte_offset // unit.pair),
                    )
                    carried[:] = (
                        code.offset_pointer(weights, width),
                        code.offset_pointer(ahead, lookahead),
                        code.offset_pointer(prefetch_pointer, prefetch_step),
                        *sums,
                    )
            upcoming[:], totals = (carried[1], code.offset_pointer(upcoming[1], 24)), iter(carried[3:])
            for row in range(tile.rows):
                line = code.offset_pointer(result, outputs, (first, pitch), (row, pitch))
                for offset in tile.offsets(unit):
                    code.store(next(totals), code.offset_pointer(line, offset))
        prefetches[0] = upcoming[1]
    return code.compile_function()


@cache
def compile_narrow_convolution(unit: VectorUnit, row_count: int, group_size: int) -> int:
    """`compile_convolution` for groups that are narrower than a vector, without multiplying by zeros.

    Accumulator r holds each input channel's contribution to the output channel r after it, cyclically within the group.
    So taps need no broadcasts, and one shuffle per accumulator aligns the sums at the end.
    """
    code, width = KernelBuilder(unit), group_size * unit.vector_bytes
    source, filters, result, pitch = code.address(), code.address(), code.address(), code.argument()
    pixels, pixel_count, taps, tap_count = (code.argument(kind) for kind in (POINTER, WORD) * 2)
    start, stop, prefetches = code.argument(), code.argument(), [code.argument(POINTER)]
    rotations = [
        code.integers([lane - lane % group_size + (lane - shift) % group_size for lane in range(unit.lanes)])
        for shift in range(group_size)
    ]
    with (
        code.loop(stop, prefetches, start=start) as panel,
        code.loop(pixel_count, prefetches, step=row_count) as first,
    ):
        offsets = [code.load(WORD, code.offset_pointer(pixels, (first, 8), 8 * row)) for row in range(row_count)]
        rows = [code.offset_pointer(source, (panel, unit.vector_bytes), offset) for offset in offsets]
        prefetch_pointer, prefetch_step = _load_prefetch(code, prefetches[0])
        panel_filters = code.offset_pointer(filters, (code.builder.mul(panel, tap_count), width))
        carried = [panel_filters, prefetch_pointer, *[code.floats(None)] * (group_size * row_count)]
        with code.loop(tap_count, carried) as tap:
            weights, prefetch_pointer, *sums = carried
            code.prefetch(prefetch_pointer)
            tap_offset, previous = code.load(WORD, code.offset_pointer(taps, (tap, 8))), iter(sums)
            inputs = [code.load(code.floats, code.offset_pointer(row, tap_offset)) for row in rows]
            carried[:] = code.offset_pointer(weights, width), code.offset_pointer(prefetch_pointer, prefetch_step)
            for byte_offset in range(0, width, unit.vector_bytes):
                weight = code.load(code.floats, code.offset_pointer(weights, byte_offset))
                carried += [code.multiply_add(weight, vector, next(previous)) for vector in inputs]
        for row in range(row_count):
            pairs = zip(carried[2 + row :: row_count], rotations, strict=True)
            total = reduce(code.builder.fadd, [code.builder.shuffle_vector(x, x, lanes) for x, lanes in pairs])
            code.store(total, code.offset_pointer(result, (panel, unit.vector_bytes), (first, pitch), (row, pitch)))
        prefetches[0] = code.offset_pointer(prefetches[0], 24)
    return code.compile_function()


@cache
def compile_correlation(unit: VectorUnit, tile: Tile, accumulates: bool) -> int:
    """total[i, j] = or += sum over pixels of scalars[pixel, i] * vectors[pixel, j]: a tap's gradient."""
    code, width = KernelBuilder(unit), tile.groups * tile.vectors * unit.vector_bytes
    scalars, vectors, total = code.address(), code.address(), code.address()
    scalar_pitch, vector_pitch, total_pitch, steps, row_count = (code.argument() for _ in range(5))
    panels, panel_count, prefetches = code.argument(POINTER), code.argument(), [code.argument(POINTER)]
    with code.loop(panel_count, prefetches) as panel:
        scalar_offset, vector_offset = (
            code.load(WORD, code.offset_pointer(panels, (panel, 16), side)) for side in (0, 8)
        )
        with code.loop(row_count, prefetches, step=tile.rows) as first:
            lines = [
                code.offset_pointer(total, (panel, width), (first, total_pitch), (row, total_pitch))
                for row in range(tile.rows)
            ]
            addresses = [(line, offset) for line in lines for offset in range(0, width, unit.vector_bytes)]
            for address in addresses:
                code.prefetch(code.offset_pointer(*address))
            prefetch_pointer, prefetch_step = _load_prefetch(code, prefetches[0])
            carried = [
                code.offset_pointer(scalars, scalar_offset, (first, 4)),
                code.offset_pointer(vectors, vector_offset),
                prefetch_pointer,
                *_zero_accumulators(code, tile),
            ]
            with code.loop(steps, carried):
                left, right, prefetch_pointer, *sums = carried
                code.prefetch(prefetch_pointer)
                vector_pointers = [code.offset_pointer(right, offset) for offset in tile.offsets(unit)]
                sums = _emit_multiply_adds(
                    code,
                    tile,
                    sums,
                    vector_pointers,
                    lambda row, byte_offset: code.offset_pointer(left, 4 * row + byte_offset),
                )
                carried[:] = (
                    code.offset_pointer(left, scalar_pitch),
                    code.offset_pointer(right, vector_pitch),
                    code.offset_pointer(prefetch_pointer, prefetch_step),
                    *sums,
                )
            for address, value in zip(addresses, carried[3:], strict=True):
                total_pointer = code.offset_pointer(*address)
                code.store(
                    code.builder.fadd(value, code.load(code.floats, total_pointer)) if accumulates else value,
                    total_pointer,
                )
            prefetches[0] = code.offset_pointer(prefetches[0], 24)
    return code.compile_function()


@cache
def compile_pairing(unit: VectorUnit) -> int:
    """Gathers the pixels at given offsets. In bf16, pairs are interleaved, as the dot product sums adjacent values."""
    code = KernelBuilder(unit)
    source, target, pitch, channels = code.address(), code.address(), code.argument(), code.argument()
    pixels, steps = code.argument(POINTER), code.argument()
    kind = ir.VectorType(ir.IntType(32 // unit.pair), unit.lanes)
    zipped = ir.VectorType(INTEGER, 2 * unit.lanes)(
        [byte_offset // 2 + byte_offset % 2 * unit.lanes for byte_offset in range(2 * unit.lanes)]
    )
    with code.loop(steps) as step:
        offsets = [
            code.load(WORD, code.offset_pointer(pixels, (step, 8 * unit.pair), 8 * half)) for half in range(unit.pair)
        ]
        rows, line = (
            [code.offset_pointer(source, offset) for offset in offsets],
            code.offset_pointer(target, (step, pitch)),
        )
        with code.loop(channels, step=unit.lanes) as channel:
            parts = [code.load(kind, code.offset_pointer(row, (channel, 4 // unit.pair))) for row in rows]
            code.store(
                code.builder.shuffle_vector(*parts, zipped) if unit.bf16 else parts[0],
                code.offset_pointer(line, (channel, 4)),
            )
    return code.compile_function()


def _load_prefetch(code: KernelBuilder, entry: ir.Value) -> tuple[ir.Value, ir.Value]:
    slot, offset, prefetch_step = (
        code.load(WORD, code.offset_pointer(entry, byte_offset)) for byte_offset in (0, 8, 16)
    )
    return code.in_slot(slot, offset), prefetch_step


def _zero_accumulators(code: KernelBuilder, tile: Tile) -> list[ir.Value]:
    return [code.floats(None)] * (tile.rows * tile.groups * tile.vectors)


def _emit_multiply_adds(
    code: KernelBuilder,
    tile: Tile,
    sums: list[ir.Value],
    vectors: list[ir.Value],
    get_scalar_pointer: Callable[[int, int], ir.Value],
) -> list[ir.Value]:
    """One reduction step. `get_scalar_pointer` takes the row, and the group's offset in bytes of float32."""
    bf16, previous, added = code.unit.bf16, iter(sums), []
    loaded = [code.load(code.integers if bf16 else code.floats, pointer) for pointer in vectors]
    for row in range(tile.rows):
        for group in range(tile.groups):
            scalar = code.splat(
                code.load(INTEGER if bf16 else FLOAT, get_scalar_pointer(row, 4 * group * tile.scalar_stride))
            )
            for vector in loaded[group * tile.vectors : (group + 1) * tile.vectors]:
                if bf16:
                    added.append(
                        code.call("llvm.x86.avx512bf16.dpbf16ps.512", code.floats, next(previous), vector, scalar)
                    )
                else:
                    added.append(code.multiply_add(vector, scalar, next(previous)))
    return added
