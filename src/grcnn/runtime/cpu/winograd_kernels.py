"""Transforms between channels-last feature maps and 6x6 tiles, for Winograd's F(4x4, 3x3) (Lavin and Gray)."""

from collections.abc import Callable, Sequence
from enum import IntEnum
from functools import reduce
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from grcnn.runtime.cpu.fusion.winograd import INPUT_TRANSFORM, OUTPUT_TRANSFORM
from grcnn.utils.jit import kernel

LANES = 8  # channels per vector
_VECTOR = ir.VectorType(ir.FloatType(), LANES)


class Transform(IntEnum):
    INPUT_TO_TILES = 0
    TILES_TO_OUTPUT = 1
    GRADIENT_TO_TILES = 2
    TILES_TO_GRADIENT = 3


def _splat(value: float) -> ir.Constant:
    return ir.Constant(_VECTOR, [float(value)] * LANES)


def _combine_vectors(builder: ir.IRBuilder, weights: np.ndarray, vectors: Sequence[ir.Value]) -> ir.Value:
    """A weighted sum in a fixed order. With reassociation, a cached kernel would round differently from a new one."""
    kind = ir.FunctionType(_VECTOR, [_VECTOR] * 3)
    multiply_add = cgutils.get_or_insert_function(builder.module, kind, f"llvm.fmuladd.v{LANES}f32")
    first, *rest = [(vector, _splat(w)) for w, vector in zip(weights, vectors, strict=True) if w]
    return reduce(lambda total, term: builder.call(multiply_add, [*term, total]), rest, builder.fmul(*first))


def _build_transform(matrix: np.ndarray, *, to_tile: bool, add: bool = False) -> Callable[..., None]:
    """matrix @ patch @ matrix.T for one tile, as unrolled vector code: LLVM does not vectorize loops this short."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> Any:
        image, tiles = (
            context.make_array(signature.args[index])(context, builder, arguments[index]) for index in (0, 3)
        )
        height, width, channels = cgutils.unpack_tuple(builder, image.shape)
        tile_count, number = builder.extract_value(tiles.shape, 1), height.type
        padding_slot = cgutils.alloca_once_value(builder, _splat(0))

        with cgutils.for_range_slice(builder, number(0), channels, number(LANES)) as (channel, _):

            def address(array: Any, row: ir.Value, columns: ir.Value, column: ir.Value) -> ir.Value:
                offset = builder.add(builder.mul(builder.add(builder.mul(row, columns), column), channels), channel)
                return builder.bitcast(builder.gep(array.data, [offset]), _VECTOR.as_pointer())

            def pixel(row: int, column: int) -> ir.Value:
                y, x = builder.add(arguments[1], number(row)), builder.add(arguments[2], number(column))
                inside = builder.and_(builder.icmp_unsigned("<", y, height), builder.icmp_unsigned("<", x, width))
                return builder.select(inside, address(image, y, width, x), padding_slot)

            def cell(row: int, column: int) -> ir.Value:
                return address(tiles, number(6 * row + column), tile_count, arguments[4])

            source, target = (pixel, cell) if to_tile else (cell, pixel)
            mixed_rows = []
            for row in range(matrix.shape[1]):
                vectors = [builder.load(source(row, column), align=4) for column in range(matrix.shape[1])]
                mixed_rows.append([_combine_vectors(builder, weights, vectors) for weights in matrix])
            for column, mixed in enumerate(zip(*mixed_rows, strict=True)):
                for row, weights in enumerate(matrix):
                    value, position = _combine_vectors(builder, weights, mixed), target(row, column)
                    builder.store(
                        builder.fadd(value, builder.load(position, align=4)) if add else value, position, align=4
                    )
        return context.get_dummy_value()

    @intrinsic
    def transform(_context: Any, image: Any, top: Any, left: Any, tiles: Any, tile: Any) -> Any:
        return types.void(image, types.intp, types.intp, tiles, types.intp), generate

    return transform


_input_to_tile = _build_transform(INPUT_TRANSFORM, to_tile=True)
_tile_to_output = _build_transform(OUTPUT_TRANSFORM, to_tile=False)
_gradient_to_tile = _build_transform(OUTPUT_TRANSFORM.T, to_tile=True)
_tile_to_gradient = _build_transform(INPUT_TRANSFORM.T, to_tile=False, add=True)


def _transform_tiles(images: np.ndarray, tiles: np.ndarray, transform_id: int) -> None:
    """`images` is [N, H, W, C] and `tiles` [36, at least N * ceil(H / 4) * ceil(W / 4), C], both contiguous."""
    rows, columns = (images.shape[1] + 3) // 4, (images.shape[2] + 3) // 4
    for index in numba.prange(len(images)):
        image = images[index]
        if transform_id == Transform.TILES_TO_GRADIENT.value:
            image.fill(0)
        for position in range(rows * columns):
            top, left, tile = (
                4 * (position // columns),
                4 * (position % columns),
                np.intp(index) * rows * columns + position,
            )
            if transform_id == Transform.INPUT_TO_TILES.value:
                _input_to_tile(image, top - 1, left - 1, tiles, tile)
            elif transform_id == Transform.TILES_TO_OUTPUT.value:
                _tile_to_output(image, top, left, tiles, tile)
            elif transform_id == Transform.GRADIENT_TO_TILES.value:
                _gradient_to_tile(image, top, left, tiles, tile)
            else:
                _tile_to_gradient(image, top - 1, left - 1, tiles, tile)


# On Linux, Numba uses torch's OpenMP pool. A second pool would compete with it for the cores.
transform_tiles = kernel(_transform_tiles, parallel=True)


def set_thread_count(count: int) -> None:
    numba.set_num_threads(min(count, numba.config.NUMBA_NUM_THREADS))  # type: ignore[attr-defined]
