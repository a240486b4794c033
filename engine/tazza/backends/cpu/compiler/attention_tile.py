"""What attention's kernels need beside the general primitives: a product of small matrices, and an exponential."""

import itertools
from collections.abc import Sequence

from llvmlite import ir

from tazza.backends.cpu.compiler.elementary import LOG2_E, ROUNDER
from tazza.backends.cpu.compiler.jit import Routine
from tazza.backends.cpu.compiler.numba_internals import alloca_once_value, is_not_null, is_true
from tazza.backends.cpu.compiler.primitives import (
    F32,
    FLOAT_LANES,
    FLOATS,
    I32,
    I64,
    INT,
    VECTOR,
    VOID,
    Builder,
    Emitted,
    add_pairs,
    call,
    emit_splat,
    load,
    maximum,
    primitive,
    shift_to_exponent,
    store,
)
from tazza.backends.cpu.compiler.processor import CPU, LANES, REGISTERS
from tazza.backends.cpu.compiler.tile import loop

STRIP_VECTORS = REGISTERS // 8  # with 6 rows, three quarters of the registers accumulate
UNROLL = 2  # depths in a turn of a tile's loop
HAS_SCALEF = LANES == 16 and CPU not in ("knl", "knm")  # AVX-512, with its DQ part
POWER_SERIES = 1.0, 0.693147144, 0.240223513, 0.0555050021, 0.00966624542, 0.00133335382  # 2 ** r, within 1/2 of 0

OPERANDS = INT, INT, INT, FLOATS, INT, INT, FLOATS, INT, FLOATS, INT, INT, FLOATS


@primitive(VOID, *OPERANDS)
def small_product(builder: Builder, *operands: Emitted) -> None:
    """Compute `c = a @ b` for operands that are in the cache. They are

        rows, columns, depth, a, a_row, a_step, b, b_step, c, c_row, adds, factors

    Strides are in floats, and `columns` is a multiple of `LANES`. With `adds`, the old `c` is added, each of its rows
    times one of the `factors` unless that is null. Attention's products are only about 64 deep, so a call for each
    tile, as in `multiply_tile`, would show.
    """
    _ROUTINE.call(builder, operands)


def _multiply_add(builder: Builder, a: Emitted, b: Emitted, c: Emitted) -> Emitted:
    return call(builder, f"llvm.fmuladd.v{LANES}f32", FLOAT_LANES, a, b, c)


def _moved(builder: Builder, pointer: Emitted, count: int | Emitted, stride: int | Emitted = 1) -> Emitted:
    return builder.gep(pointer, [builder.mul(*[I64(x) if isinstance(x, int) else x for x in (count, stride)])])


def _emit_tile(builder: Builder, rows: int, vectors: int, top: Emitted, operands: Sequence[Emitted]) -> None:
    """Emit the tile that starts at row `top`."""
    depth, a, a_row, a_step, b, b_step, c, c_row, adds, factors = operands
    cells = itertools.product(range(rows), range(vectors))
    sums = {cell: alloca_once_value(builder, FLOAT_LANES(None)) for cell in cells}
    places = [alloca_once_value(builder, x) for x in (_moved(builder, a, top, a_row), b)]

    def advance(start: Emitted, stop: Emitted, unroll: int) -> None:
        with loop(builder, start, stop, unroll):
            for _ in range(unroll):
                left, right = map(builder.load, places)
                rights = [load(builder, _moved(builder, right, vector, LANES)) for vector in range(vectors)]
                for row in range(rows):
                    number = emit_splat(builder, builder.load(_moved(builder, left, row, a_row)))
                    for vector, each in enumerate(rights):
                        sum = sums[row, vector]
                        builder.store(_multiply_add(builder, number, each, builder.load(sum)), sum)
                for place, pointer, step in zip(places, (left, right), (a_step, b_step), strict=True):
                    builder.store(_opaque(builder, _moved(builder, pointer, step)), place)

    whole = builder.and_(depth, I64(-UNROLL))
    advance(I64(0), whole, UNROLL)
    advance(whole, depth, 1)
    corner = _opaque(builder, _moved(builder, c, top, c_row))
    targets = {cell: _moved(builder, _moved(builder, corner, cell[0], c_row), cell[1], LANES) for cell in sums}
    with builder.if_then(is_true(builder, adds)), builder.if_else(is_not_null(builder, factors)) as (scaled, plain):
        with scaled:
            for (row, vector), sum in sums.items():
                factor = emit_splat(builder, builder.load(_moved(builder, factors, builder.add(top, I64(row)))))
                builder.store(
                    _multiply_add(builder, load(builder, targets[row, vector]), factor, builder.load(sum)), sum
                )
        with plain:
            for cell, sum in sums.items():
                builder.store(builder.fadd(load(builder, targets[cell]), builder.load(sum)), sum)
    for cell, sum in sums.items():
        store(builder, targets[cell], builder.load(sum))


def _opaque(builder: Builder, pointer: Emitted) -> Emitted:
    """Hide where a pointer comes from, or LLVM would keep one for each row, and run out of registers."""
    return builder.asm(ir.FunctionType(pointer.type, [pointer.type]), "", "=r,0", [pointer], side_effect=False)


def _emit_strip(builder: Builder, rows: Emitted, vectors: int, operands: Sequence[Emitted]) -> None:
    """Emit the tiles of some columns: as many tall ones as leave the fewest single rows, then those of 4 and of 1."""
    tallest = 6 if vectors == STRIP_VECTORS else 8
    tall = builder.sub(rows, rest := builder.urem(rows, I64(tallest)))
    if tallest == 6:  # 6 + 2 rows become 4 + 4
        is_uneven = builder.and_(is_true(builder, builder.and_(rest, I64(2))), is_true(builder, tall))
        tall = builder.select(is_uneven, builder.sub(tall, I64(6)), tall)
    low = builder.add(tall, builder.and_(builder.sub(rows, tall), I64(-4)))
    for height, start, stop in (tallest, I64(0), tall), (4, tall, low), (1, low, rows):
        with loop(builder, start, stop, height) as top:
            _emit_tile(builder, height, vectors, top, operands)


def _emit_product(builder: Builder, rows: Emitted, columns: Emitted, *operands: Emitted) -> None:
    depth, a, a_row, a_step, b, b_step, c, *others = operands
    with loop(builder, I64(0), columns, STRIP_VECTORS * LANES) as first:
        strip = depth, a, a_row, a_step, _moved(builder, b, first), b_step, _moved(builder, c, first), *others
        width = call(builder, "llvm.smin.i64", I64, builder.sub(columns, first), I64(STRIP_VECTORS * LANES))
        for vectors in range(STRIP_VECTORS, 0, -1):
            with builder.if_then(builder.icmp_signed("==", width, I64(vectors * LANES))):
                _emit_strip(builder, rows, vectors, strip)
    builder.ret_void()


_ROUTINE = Routine("small_product", [I64 if type == INT else F32.as_pointer() for type in OPERANDS], _emit_product)


@primitive(VECTOR, FLOATS, FLOATS, INT, INT)
def dot_products(builder: Builder, x: Emitted, rows: Emitted, stride: Emitted, length: Emitted) -> Emitted:
    """The products of `x` with `LANES` rows. `length` is a multiple of `LANES`."""
    sums = [alloca_once_value(builder, FLOAT_LANES(None)) for _ in range(LANES)]
    with loop(builder, I64(0), length, LANES) as at:
        left, row = load(builder, _moved(builder, x, at)), _moved(builder, rows, at)
        for sum in sums:
            builder.store(_multiply_add(builder, left, load(builder, row), builder.load(sum)), sum)
            row = _opaque(builder, _moved(builder, row, stride))
    totals = [builder.load(sum) for sum in sums]
    while len(totals) > 1:
        totals = [add_pairs(builder, a, b) for a, b in zip(totals[::2], totals[1::2], strict=True)]
    return totals[0]


def _everywhere(number: float) -> Emitted:
    return FLOAT_LANES([number] * LANES)


@primitive(VECTOR, VECTOR)
def exp_of_negative(builder: Builder, x: Emitted) -> Emitted:
    """`e ** x` for `x` from minus infinity to 0, where it is exactly 1. A NaN stays. It is quicker than `exp`."""
    power = builder.fmul(x, _everywhere(LOG2_E))
    if HAS_SCALEF:
        unmasked = FLOAT_LANES(None), ir.IntType(LANES)(-1), I32(4)  # all lanes, in the current rounding mode
        r = call(builder, "llvm.x86.avx512.mask.reduce.ps.512", FLOAT_LANES, power, I32(8), *unmasked)
    else:
        power = maximum(builder, power, _everywhere(-127))  # whose exponent field is that of zero
        biased = builder.fadd(power, _everywhere(ROUNDER + 127))
        r = builder.fsub(power, builder.fsub(biased, _everywhere(ROUNDER + 127)))
    series = _everywhere(POWER_SERIES[-1])
    for coefficient in reversed(POWER_SERIES[:-1]):
        series = _multiply_add(builder, series, r, _everywhere(coefficient))
    if HAS_SCALEF:
        whole = builder.fsub(power, r)
        return call(builder, "llvm.x86.avx512.mask.scalef.ps.512", FLOAT_LANES, series, whole, *unmasked)
    return builder.fmul(series, shift_to_exponent(builder, biased))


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
