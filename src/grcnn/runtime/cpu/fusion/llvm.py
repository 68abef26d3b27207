"""Building LLVM IR for this CPU's vector unit, and JIT-compiling it."""

import itertools
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple

import torch
from llvmlite import binding, ir

WORD, INTEGER, FLOAT, POINTER = ir.IntType(64), ir.IntType(32), ir.FloatType(), ir.IntType(8).as_pointer()
_COMPILATION_LOCK, _KERNEL_IDS = threading.Lock(), itertools.count()


class VectorUnit(NamedTuple):
    """A SIMD unit, and the precision of storage and multiplication. Accumulation is always in float32."""

    lanes: int
    registers: int
    bf16: bool

    @classmethod
    def detect(cls, bf16: bool) -> VectorUnit:
        return cls(16, 32, bf16) if bf16 or torch.backends.cpu.get_cpu_capability() == "AVX512" else cls(8, 16, bf16)

    @property
    def dtype(self) -> torch.dtype:
        return torch.bfloat16 if self.bf16 else torch.float32

    @property
    def pair(self) -> int:
        """The number of products that one lane accumulates per instruction."""
        return 2 if self.bf16 else 1

    @property
    def vector_bytes(self) -> int:
        return 4 * self.lanes


class KernelBuilder:
    """Builds a function of two pointers: to its arguments, and to the addresses of its band's slots."""

    def __init__(self, unit: VectorUnit) -> None:
        self.unit, self.module = unit, ir.Module()
        self.floats, self.integers = ir.VectorType(FLOAT, unit.lanes), ir.VectorType(INTEGER, unit.lanes)
        signature = ir.FunctionType(ir.VoidType(), [POINTER, POINTER])
        self.function = ir.Function(self.module, signature, f"kernel{next(_KERNEL_IDS)}")
        self.builder = ir.IRBuilder(self.function.append_basic_block())
        self._argument_indices = itertools.count(1)  # after the function's own address

    def argument(self, value_type: ir.Type = WORD) -> ir.Value:
        return self.load(value_type, self.offset_pointer(self.function.args[0], 8 * next(self._argument_indices)))

    def address(self) -> ir.Value:
        """Consume two arguments: a slot, and an offset in it."""
        return self.in_slot(self.argument(), self.argument())

    def in_slot(self, slot: ir.Value, offset: ir.Value) -> ir.Value:
        return self.offset_pointer(self.load(POINTER, self.offset_pointer(self.function.args[1], (slot, 8))), offset)

    def offset_pointer(self, pointer: ir.Value, *offsets: Any) -> ir.Value:
        """Each offset is a byte count, or a pair of factors."""
        for offset in offsets:
            factors = [WORD(x) if isinstance(x, int) else x for x in (offset if type(offset) is tuple else (offset,))]
            pointer = self.builder.gep(pointer, [self.builder.mul(*factors) if len(factors) > 1 else factors[0]])
        return pointer

    def load(self, value_type: ir.Type, pointer: ir.Value) -> ir.Value:
        return self.builder.load(self.builder.bitcast(pointer, value_type.as_pointer()), align=1)

    def store(self, value: ir.Value, pointer: ir.Value) -> None:
        self.builder.store(value, self.builder.bitcast(pointer, value.type.as_pointer()), align=1)

    def call(self, name: str, result: ir.Type, *arguments: ir.Value) -> ir.Value:
        if name not in self.module.globals:
            ir.Function(self.module, ir.FunctionType(result, [argument.type for argument in arguments]), name)
        return self.builder.call(self.module.globals[name], arguments)

    def multiply_add(self, x: ir.Value, y: ir.Value, addend: ir.Value) -> ir.Value:
        return self.call(f"llvm.fma.v{self.unit.lanes}f32", self.floats, x, y, addend)

    def prefetch(self, pointer: ir.Value) -> None:
        self.call("llvm.prefetch.p0", ir.VoidType(), pointer, INTEGER(0), INTEGER(2), INTEGER(1))

    def splat(self, value: ir.Value) -> ir.Value:
        empty = ir.VectorType(value.type, self.unit.lanes)(ir.Undefined)
        return self.builder.shuffle_vector(
            self.builder.insert_element(empty, value, INTEGER(0)), empty, self.integers(None)
        )

    @contextmanager
    def loop(self, stop: Any, carried: list[ir.Value] | None = None, *, start: Any = 0, step: Any = 1) -> Iterator[Any]:
        """A do-while loop. `carried` holds the loop-carried values; assign to its items."""
        builder, values = self.builder, [] if carried is None else carried
        start, stop, step = (WORD(x) if isinstance(x, int) else x for x in (start, stop, step))
        preheader, body = builder.block, builder.append_basic_block()
        builder.branch(body)
        builder.position_at_end(body)
        index, *merged = phis = [builder.phi(value.type) for value in (start, *values)]
        for phi, value in zip(phis, (start, *values), strict=True):
            phi.add_incoming(value, preheader)
        values[:] = merged
        yield index
        next_index, exit_block = builder.add(index, step), builder.append_basic_block()
        for phi, value in zip(phis, (next_index, *values), strict=True):
            phi.add_incoming(value, builder.block)
        builder.cbranch(builder.icmp_signed("<", next_index, stop), body, exit_block)
        builder.position_at_end(exit_block)

    def compile_function(self) -> int:
        """Return the function's address, which is valid for the life of the process."""
        self.builder.ret_void()
        with _COMPILATION_LOCK:
            engine = _get_engine()
            engine.add_module(binding.parse_assembly(str(self.module)))
            engine.finalize_object()
            return engine.get_function_address(self.function.name)


@cache
def _get_engine() -> binding.ExecutionEngine:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    features = binding.get_host_cpu_features().flatten()
    machine = binding.Target.from_default_triple().create_target_machine(binding.get_host_cpu_name(), features)
    return binding.create_mcjit_compiler(binding.parse_assembly(""), machine)
