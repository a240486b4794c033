"""The vector operations that only attention's kernels use. The longer ones are routines, which are compiled once."""

import functools
from collections.abc import Callable
from typing import Any

from llvmlite import ir

from tazza.backends.cpu.compiler.elementary import LOG2_E, ROUNDER
from tazza.backends.cpu.compiler.jit import Routine
from tazza.backends.cpu.compiler.numba_internals import is_true
from tazza.backends.cpu.compiler.primitives import (
    F32,
    FLOAT_LANES,
    FLOATS,
    I32,
    I64,
    INT,
    INTS,
    REAL,
    VECTOR,
    VOID,
    Builder,
    Emitted,
    Type,
    call,
    emit_splat,
    floor,
    load_first,
    maximum,
    minimum,
    primitive,
    shift_to_exponent,
    store_first,
)
from tazza.backends.cpu.compiler.processor import CPU, LANES
from tazza.backends.cpu.compiler.tile import loop, opaque, transpose_square

HAS_SCALEF = LANES == 16 and CPU not in ("knl", "knm")  # AVX-512, with its DQ part
# 2 ** r for r from 0 to 1: a minimax fit, with a relative error under 1e-7.
POWER_SERIES = 1.0, 0.693151312, 0.24016445, 0.0557999132, 0.00901703022, 0.00186713011


def routine(*parameters: Type) -> Callable[[Callable[..., None]], Callable[..., Any]]:
    """Like `primitive`, but kernels call the code instead of holding a copy of it. It has no result."""

    def define(emit: Callable[..., None]) -> Callable[..., Any]:
        @functools.wraps(emit)
        def body(builder: Builder, *values: Emitted) -> None:
            emit(builder, *values)
            builder.ret_void()

        types = {INT: I64, REAL: F32, INTS: I64.as_pointer(), FLOATS: F32.as_pointer()}
        compiled = Routine(emit.__name__, [types[type] for type in parameters], body)
        return primitive(VOID, *parameters)(lambda builder, *values: compiled.call(builder, values))

    return define


def multiply_add(builder: Builder, a: Emitted, b: Emitted, c: Emitted) -> Emitted:
    return call(builder, f"llvm.fmuladd.v{LANES}f32", FLOAT_LANES, a, b, c)


def moved(builder: Builder, pointer: Emitted, count: int | Emitted, stride: int | Emitted = 1) -> Emitted:
    return builder.gep(pointer, [builder.mul(*[I64(x) if isinstance(x, int) else x for x in (count, stride)])])


@routine(FLOATS, INT, FLOATS, INT, INT, INT, REAL, INT)
def copy_rows(builder: Builder, *operands: Emitted) -> None:
    """`(target, target_row, source, source_row, rows, width, factor, adds)`: copy or add rows times `factor`."""
    target, target_row, source, source_row, rows, width, factor, adds = operands
    factors, whole = emit_splat(builder, factor), builder.and_(width, I64(-LANES))

    def move(row: Emitted, column: Emitted, lanes: Emitted, with_old: bool) -> None:
        to = moved(builder, moved(builder, target, row, target_row), column)
        x = load_first(builder, moved(builder, moved(builder, source, row, source_row), column), lanes)
        x = builder.fmul(x, factors)
        store_first(builder, to, builder.fadd(x, load_first(builder, to, lanes)) if with_old else x, lanes)

    with builder.if_else(is_true(builder, adds)) as branches:
        for branch, with_old in zip(branches, (True, False), strict=True):
            with branch, loop(builder, I64(0), rows, 1) as row:
                with loop(builder, I64(0), whole, LANES) as column:
                    move(row, column, I64(LANES), with_old)
                with builder.if_then(builder.icmp_signed("<", whole, width), likely=False):
                    move(row, whole, builder.sub(width, whole), with_old)


@routine(FLOATS, INT, FLOATS, INT, INT, INT)
def transpose_rows(builder: Builder, *operands: Emitted) -> None:
    """`(target, target_row, source, source_row, rows, width)`: make columns of rows, in whole squares of `LANES`."""
    target, target_row, source, source_row, rows, width = operands
    with loop(builder, I64(0), rows, LANES) as row, loop(builder, I64(0), width, LANES) as column:
        to = moved(builder, moved(builder, target, column, target_row), row)
        square = moved(builder, moved(builder, source, row, source_row), column)
        transpose_square(builder, opaque(builder, to), target_row, opaque(builder, square), source_row)


def _everywhere(number: float) -> Emitted:
    return FLOAT_LANES([number] * LANES)


@primitive(VECTOR, VECTOR)
def power_of_two(builder: Builder, x: Emitted) -> Emitted:
    """`2 ** x`, from 0 at minus infinity up to infinity. A NaN stays."""
    if HAS_SCALEF:
        unmasked = FLOAT_LANES(None), ir.IntType(LANES)(-1), I32(4)  # all lanes, in the current rounding mode
        r = call(builder, "llvm.x86.avx512.mask.reduce.ps.512", FLOAT_LANES, x, I32(9), *unmasked)  # x - floor(x)
    else:  # at the bounds, the exponent's field is that of zero or of infinity
        x = minimum(builder, maximum(builder, x, _everywhere(-127)), _everywhere(128))
        r = builder.fsub(x, whole := floor(builder, x))
    series = _everywhere(POWER_SERIES[-1])
    for coefficient in reversed(POWER_SERIES[:-1]):
        series = multiply_add(builder, series, r, _everywhere(coefficient))
    if HAS_SCALEF:
        return call(builder, "llvm.x86.avx512.mask.scalef.ps.512", FLOAT_LANES, series, x, *unmasked)
    return builder.fmul(series, shift_to_exponent(builder, builder.fadd(whole, _everywhere(ROUNDER + 127))))


@primitive(VECTOR, VECTOR)
def quick_exp(builder: Builder, x: Emitted) -> Emitted:
    """`e ** x` in fewer steps than `exp`. Its relative error grows with the size of `x`, where a weight is small."""
    return power_of_two(builder, builder.fmul(x, _everywhere(LOG2_E)))


def _count_zeros(builder: Builder, x: Emitted, intrinsic: str) -> Emitted:
    bits = builder.bitcast(builder.fcmp_unordered("!=", x, FLOAT_LANES(None)), type := ir.IntType(LANES))
    return builder.zext(call(builder, f"llvm.{intrinsic}.i{LANES}", type, bits, ir.IntType(1)(0)), I64)


@primitive(INT, VECTOR)
def zeros_at_start(builder: Builder, x: Emitted) -> Emitted:
    """Count the lanes before the first that is not zero."""
    return _count_zeros(builder, x, "cttz")


@primitive(INT, VECTOR)
def zeros_at_end(builder: Builder, x: Emitted) -> Emitted:
    """Count the lanes after the last that is not zero."""
    return _count_zeros(builder, x, "ctlz")
