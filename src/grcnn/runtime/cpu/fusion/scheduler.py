"""Splits a batch of feature maps into bands, and runs their programs on torch's OpenMP threads."""

import ctypes
import threading
from array import array
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import cache
from itertools import pairwise

import numpy as np
import torch
from llvmlite import ir
from torch import Tensor

from grcnn.runtime.cpu.fusion.conv_geometry import round_up
from grcnn.runtime.cpu.fusion.llvm import INTEGER, POINTER, WORD, KernelBuilder, VectorUnit
from grcnn.runtime.cpu.fusion.programs import WORKSPACE, Band, Program, get_byte_strides

type Grid = tuple[int, int, int, int]  # N, C, H, W
_WORKSPACE_STEP = 4 << 20  # bytes; a thread's workspace keeps its address, and so stays in its core's cache
_thread_state = threading.local()


def split_into_bands(grid: Grid, pixels: int, threads: int) -> list[Band]:
    """Return bands of about `pixels` each, in a number that `threads` divides."""
    batch_size, channels, rows, columns = grid
    if rows * columns <= pixels and batch_size >= threads:
        count = round_up(-(-batch_size * rows * columns // pixels), threads)
        return [Band(first, size, 0, rows, columns, range(channels)) for first, size in _split_range(batch_size, count)]
    count = round_up(-(-rows * columns // pixels), threads // int(np.gcd(batch_size, threads)))
    pieces = _split_range(rows, count)
    return [Band(index, 1, top, size, columns, range(channels)) for index in range(batch_size) for top, size in pieces]


def _split_range(length: int, count: int) -> list[tuple[int, int]]:
    cuts = [length * index // count for index in range(count + 1)]
    return [(start, stop - start) for start, stop in pairwise(cuts) if stop > start]


class Schedule:
    """One pass over `bands`, for any tensors with the layouts of `tensors`. Equivalent bands share a program.

    `emit_program` may depend on a band's position only within `margin` rows of the top or the bottom.
    """

    def __init__(
        self,
        unit: VectorUnit,
        threads: int,
        bands: Sequence[Band],
        margin: int,
        tensors: Mapping[Hashable, Tensor],
        emit_program: Callable[[Program], None],
        marks_firsts: bool = False,
    ) -> None:
        slots: dict[tuple, int] = {(WORKSPACE, 0): 0}
        self._programs: dict[tuple, tuple[Program, np.ndarray]] = {}
        height, call_lists = bands[-1].top + bands[-1].rows, []
        self._threads = min(threads, len(bands))
        self._firsts = np.arange(self._threads + 1) * len(bands) // self._threads
        firsts = set(self._firsts.tolist())
        for number, band in enumerate(bands):
            band = band._replace(is_first=number in firsts and marks_firsts)
            kind = (
                band.batch_size,
                band.rows,
                band.channels,
                band.is_first,
                min(margin, band.top),
                min(margin, height - band.top - band.rows),
            )
            if kind not in self._programs:
                emit_program(program := Program(unit, band, tensors, slots))
                program.finalize()
                self._programs[kind] = program, np.array([call.ctypes.data for call in program.calls], np.int64)
            calls = self._programs[kind][1]
            call_lists.append((calls.ctypes.data, len(calls)))

        pitch = round_up(1 + max(program.workspace_bytes for program, _ in self._programs.values()), _WORKSPACE_STEP)
        named = list(slots)[1:]
        strides = [
            (pitch, 0, 0),
            *(np.multiply(get_byte_strides(tensors[name])[:3], (1, 1, rows)) for name, rows in named),
        ]
        positions = [
            np.repeat(np.arange(self._threads), np.diff(self._firsts)),
            *np.array([band[:3:2] for band in bands]).T,
        ]
        offsets = np.array(positions).T @ np.array(strides).T
        self._bands = np.ascontiguousarray(np.hstack([np.array(call_lists), offsets]), np.int64)
        self._names, self._workspace_bytes = [name for name, _ in named], pitch * self._threads
        self._header = [0, self._threads, len(slots), self._firsts.ctypes.data, self._bands.ctypes.data]
        self._interpreter = _compile_interpreter(unit)

    def __call__(self, tensors: Mapping[Hashable, Tensor]) -> None:
        if getattr(_thread_state, "size", 0) < self._workspace_bytes:
            _thread_state.workspace, _thread_state.size = (
                torch.empty(self._workspace_bytes, dtype=torch.uint8),
                self._workspace_bytes,
            )
        job = array(
            "q",
            [*self._header, _thread_state.workspace.data_ptr(), *[tensors[name].data_ptr() for name in self._names]],
        )
        _load_openmp().GOMP_parallel(self._interpreter, job.buffer_info()[0], 0, 0)


@cache
def _load_openmp() -> ctypes.CDLL:
    """The OpenMP runtime that torch has loaded. A second thread pool would compete with its spinning threads."""
    library = ctypes.CDLL(torch._C.__file__)
    library.GOMP_parallel.argtypes = ctypes.c_void_p, ctypes.c_void_p, ctypes.c_uint, ctypes.c_uint
    return library


@cache
def _compile_interpreter(unit: VectorUnit) -> int:
    """Compile the function that each thread runs. A band is its call list, the call count, and an offset per slot."""
    code = KernelBuilder(unit)
    builder, job = code.builder, code.function.args[0]
    shard_count, slots, firsts, bands = code.argument(), code.argument(), code.argument(POINTER), code.argument(POINTER)
    addresses = builder.bitcast(builder.alloca(WORD, slots), POINTER)

    def call_openmp(function: str) -> ir.Value:
        address = WORD(ctypes.cast(getattr(_load_openmp(), function), ctypes.c_void_p).value)
        return builder.zext(
            builder.call(builder.inttoptr(address, ir.FunctionType(INTEGER, []).as_pointer()), []), WORD
        )

    thread, team = call_openmp("omp_get_thread_num"), call_openmp("omp_get_num_threads")
    with (
        builder.if_then(builder.icmp_signed("<", thread, shard_count)),
        code.loop(shard_count, start=thread, step=team) as shard,
    ):
        first, last = (code.load(WORD, code.offset_pointer(firsts, (shard, 8), side)) for side in (0, 8))
        with code.loop(last, start=first) as number:
            band = code.offset_pointer(bands, (number, builder.mul(builder.add(slots, WORD(2)), WORD(8))))
            with code.loop(slots) as slot:
                base, offset = (
                    code.load(POINTER, code.offset_pointer(job, 40, (slot, 8))),
                    code.load(WORD, code.offset_pointer(band, 16, (slot, 8))),
                )
                code.store(code.offset_pointer(base, offset), code.offset_pointer(addresses, (slot, 8)))
            with code.loop(code.load(WORD, code.offset_pointer(band, 8))) as index:
                call = code.load(POINTER, code.offset_pointer(code.load(POINTER, band), (index, 8)))
                builder.call(builder.inttoptr(code.load(WORD, call), code.function.type), [call, addresses])
    return code.compile_function()
