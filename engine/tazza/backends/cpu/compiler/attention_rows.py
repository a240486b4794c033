"""One query's work on `LANES` rows of keys or values, which are read in place.

Both primitives end in the operands `(rows, stride, length, ahead, pace)`, where `length` is a multiple of `LANES`. With
each vector of the rows, they prefetch a line in as many rows at `ahead`, which then moves on by `pace`.
"""

from collections.abc import Iterator

from tazza.backends.cpu.compiler.attention_primitives import moved, multiply_add
from tazza.backends.cpu.compiler.numba_internals import alloca_once_value
from tazza.backends.cpu.compiler.primitives import (
    FLOAT_LANES,
    FLOATS,
    I64,
    INT,
    VECTOR,
    VOID,
    Builder,
    Emitted,
    add_pairs,
    emit_splat,
    load,
    prefetch_near,
    primitive,
    store,
)
from tazza.backends.cpu.compiler.processor import LANES
from tazza.backends.cpu.compiler.tile import loop, opaque

ROWS = FLOATS, INT, INT, FLOATS, INT


def _column(builder: Builder, at: Emitted, *operands: Emitted) -> Iterator[Emitted]:
    """Load each row's vector at column `at`."""
    rows, stride, _, ahead, pace = operands
    row, line = moved(builder, rows, at), moved(builder, ahead, builder.udiv(at, I64(LANES)), pace)
    for _ in range(LANES):
        prefetch_near(builder, line)
        yield load(builder, row)
        row, line = (opaque(builder, moved(builder, pointer, stride)) for pointer in (row, line))


@primitive(VECTOR, FLOATS, *ROWS)
def dot_products(builder: Builder, x: Emitted, *operands: Emitted) -> Emitted:
    """The product of `x` with each of the rows."""
    sums = [alloca_once_value(builder, FLOAT_LANES(None)) for _ in range(LANES)]
    with loop(builder, I64(0), operands[2], LANES) as at:
        left = load(builder, moved(builder, x, at))
        for sum, right in zip(sums, _column(builder, at, *operands), strict=True):
            builder.store(multiply_add(builder, left, right, builder.load(sum)), sum)
    totals = [builder.load(sum) for sum in sums]
    while len(totals) > 1:
        totals = [add_pairs(builder, a, b) for a, b in zip(totals[::2], totals[1::2], strict=True)]
    return totals[0]


@primitive(VOID, FLOATS, FLOATS, *ROWS)
def add_weighted_rows(builder: Builder, total: Emitted, weights: Emitted, *operands: Emitted) -> None:
    """Add each row, times its weight, to `total`."""
    factors = [emit_splat(builder, builder.load(moved(builder, weights, row))) for row in range(LANES)]
    with loop(builder, I64(0), operands[2], LANES) as at:
        even = odd = FLOAT_LANES(None)
        for factor, vector in zip(factors, _column(builder, at, *operands), strict=True):
            even, odd = odd, multiply_add(builder, factor, vector, even)
        place = moved(builder, total, at)
        store(builder, place, builder.fadd(load(builder, place), builder.fadd(even, odd)))
