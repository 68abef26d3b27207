"""The kernel that evaluates expressions for each channel of each pixel, accessing every operand once."""

import math
from functools import cache
from typing import NamedTuple

from llvmlite import ir

from grcnn.runtime.cpu.fusion.expressions import Expression, sort_topologically
from grcnn.runtime.cpu.fusion.llvm import INTEGER, KernelBuilder, VectorUnit

# Polynomials for 2^x with |x| <= 1/2, highest power first: accurate to 1e-4, and to float32's precision.
_BF16_EXP2 = (0.05517167, 0.24261112, 0.69326099, 0.99992807)
_FP32_EXP2 = tuple(math.log(2) ** n / math.factorial(n) for n in range(6, -1, -1))
_ROUNDER = 1.5 * 2**23 + 127  # adding it leaves the nearest integer, as a biased exponent, in the low bits


class Format(NamedTuple):
    bf16: bool
    by_column: bool  # if False, all pixels of a row have the same address


class Write(NamedTuple):
    operand: int
    expression: Expression  # its leaves are operand indices


@cache
def compile_elementwise(unit: VectorUnit, formats: tuple[Format, ...], writes: tuple[Write, ...], ragged: bool) -> int:
    """The kernel takes the batch size, rows, columns and channels, then each operand's address and three strides.

    `ragged`: the channels do not fill the last vector.
    """
    code = KernelBuilder(unit)
    batch_size, rows, columns, channels = (code.argument() for _ in range(4))
    operands = [(code.address(), code.argument(), code.argument(), code.argument()) for _ in formats]
    with code.loop(batch_size) as image, code.loop(rows) as row:
        lines = [
            code.offset_pointer(start, (image, image_stride), (row, row_stride))
            for start, image_stride, row_stride, _ in operands
        ]
        with code.loop(columns) as column:
            pixels = [
                code.offset_pointer(line, (column, operand[3])) if operand_format.by_column else line
                for line, operand, operand_format in zip(lines, operands, formats, strict=True)
            ]
            with code.loop(channels, step=unit.lanes) as channel:
                vectors = _Vectors(code, code.builder.sub(channels, channel) if ragged else None)
                addresses = [
                    code.offset_pointer(pointer, (channel, 4 - 2 * operand_format.bf16))
                    for pointer, operand_format in zip(pixels, formats, strict=True)
                ]
                values: dict[Expression, ir.Value] = {}
                for expression in sort_topologically(write.expression for write in writes):
                    if expression.kind == "leaf":
                        values[expression] = vectors.load(addresses[expression.value], formats[expression.value].bf16)
                    else:
                        values[expression] = vectors.apply(expression, [values[part] for part in expression.parts])
                for operand, expression in writes:
                    vectors.store(values[expression], addresses[operand], formats[operand].bf16)
    return code.compile_function()


class _Vectors:
    """Float32 arithmetic on one vector of channels. Loads and stores are masked to the first `count` lanes."""

    def __init__(self, code: KernelBuilder, count: ir.Value | None) -> None:
        self.code, self.builder, self.halves = code, code.builder, ir.VectorType(ir.IntType(16), code.unit.lanes)
        lanes = code.integers(list(range(code.unit.lanes)))
        self.mask = count and self.builder.icmp_signed("<", lanes, code.splat(self.builder.trunc(count, INTEGER)))

    def load(self, pointer: ir.Value, bf16: bool) -> ir.Value:
        kind = self.halves if bf16 else self.code.floats
        if self.mask:
            value = self.code.call(
                self._get_masked_intrinsic("load", bf16), kind, pointer, INTEGER(1), self.mask, kind(None)
            )
        else:
            value = self.code.load(kind, pointer)
        return self._extend_bf16(value) if bf16 else value

    def store(self, value: ir.Value, pointer: ir.Value, bf16: bool) -> None:
        value = self._truncate_to_bf16(value) if bf16 else value
        if self.mask:
            self.code.call(
                self._get_masked_intrinsic("store", bf16), ir.VoidType(), value, pointer, INTEGER(1), self.mask
            )
        else:
            self.code.store(value, pointer)

    def apply(self, expression: Expression, parts: list[ir.Value]) -> ir.Value:
        match expression.kind:
            case "number":
                return self.code.floats(expression.value)
            case "sigmoid":
                return self._sigmoid(*parts)
            case "rounded":
                return self._extend_bf16(self._truncate_to_bf16(*parts)) if self.code.unit.bf16 else parts[0]
            case "paired":
                low, high = (self.builder.zext(self._truncate_to_bf16(part), self.code.integers) for part in parts)
                return self.builder.bitcast(
                    self.builder.or_(low, self.builder.shl(high, low.type(16))), self.code.floats
                )
            case "if_at_least":
                return self._select_ge(*parts)
        return getattr(self.builder, f"f{expression.kind}")(*parts, flags=["contract"])

    def _select_ge(self, x: ir.Value, limit: ir.Value, then: ir.Value, otherwise: ir.Value) -> ir.Value:
        # For a maximum, the strict comparison compiles to one instruction.
        return self.builder.select(
            self.builder.fcmp_ordered(">" if (x, limit) == (then, otherwise) else ">=", x, limit), then, otherwise
        )

    def _sigmoid(self, x: ir.Value) -> ir.Value:
        code, builder, floats = self.code, self.builder, self.code.floats
        power, lower, upper = builder.fmul(x, floats(-math.log2(math.e))), floats(-60.0), floats(60.0)
        power = self._select_ge(lower, power, lower, power)
        power = builder.select(builder.fcmp_ordered("<", upper, power), upper, power)
        shifted = builder.fadd(power, floats(_ROUNDER))
        fraction = builder.fsub(power, builder.fsub(shifted, floats(_ROUNDER)))
        series, *others = (floats(coefficient) for coefficient in (_BF16_EXP2 if code.unit.bf16 else _FP32_EXP2))
        for coefficient in others:
            series = code.multiply_add(series, fraction, coefficient)
        integer_power = builder.bitcast(builder.shl(builder.bitcast(shifted, code.integers), code.integers(23)), floats)
        return builder.fdiv(floats(1.0), code.multiply_add(series, integer_power, floats(1.0)))

    def _extend_bf16(self, halves: ir.Value) -> ir.Value:
        integers = self.code.integers
        return self.builder.bitcast(
            self.builder.shl(self.builder.zext(halves, integers), integers(16)), self.code.floats
        )

    def _truncate_to_bf16(self, floats: ir.Value) -> ir.Value:
        return self.code.call("llvm.x86.avx512bf16.cvtneps2bf16.512", self.halves, floats)

    def _get_masked_intrinsic(self, operation: str, bf16: bool) -> str:
        return f"llvm.masked.{operation}.v{self.code.unit.lanes}{'i16' if bf16 else 'f32'}.p0"
