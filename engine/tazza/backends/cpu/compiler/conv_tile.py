"""The tile of a convolution. Its rows lie anywhere, each in several runs, and it prefetches what later tiles need.

Prefetches are spread over the products. Asked for all at once, the lines would take every fill buffer and stall them.
"""

from collections.abc import Iterable, Sequence

from llvmlite import ir

from tazza.backends.cpu.compiler.numba_internals import alloca_once_value, is_not_null
from tazza.backends.cpu.compiler.primitives import (
    FLOAT_LANES,
    FLOATS,
    I8,
    I64,
    INT,
    INTS,
    VOID,
    Builder,
    Emitted,
    call,
    emit_splat,
    maximum,
    minimum,
    prefetch,
    primitive,
)
from tazza.backends.cpu.compiler.processor import LANES
from tazza.backends.cpu.compiler.tile import LINE_FLOATS, STRETCH, TILE_ROWS, UNROLL, Tile, loop, tile_routine

LINE_BYTES = 4 * LINE_FLOATS
OPERANDS = INT, INT, INT, INT, INT, FLOATS, INTS, FLOATS, INT, FLOATS, FLOATS, FLOATS, INT, FLOATS, FLOATS, INT, INTS

# The words of a stream, in bytes: its place, its row's end, a stretch's share, the last row's end, and the rows' sizes.
NEXT, END, STEP, LAST_END, WIDTH, STRIDE = range(6)
WEIGHTS, INPUT, OUTPUT = STREAMS = 0, 6, 12


@primitive(VOID, *OPERANDS)
def conv_tile(builder: Builder, *operands: Emitted) -> None:
    """Compute `c = clamp(a @ b * scale + bias + addend)` for one tile. The operands are

        rows, columns, run, run_stop, depth, a, places, b, b_step,
        scale, bias, addend, addend_row, bounds, c, c_row, streams

    Run `k` of row `r` is `depth` floats from `a + places[2r] + k * places[2r + 1]`. `b` is read in whole vectors.
    `scale`, `bias`, `addend` and the two `bounds` may be null, and `addend` may be `c`.
    """
    _ROUTINE.call(builder, operands)


def accumulate(builder: Builder, sum: Emitted, a: Emitted, b: Emitted) -> None:
    """Add the product of two vectors to a variable."""
    builder.store(call(builder, f"llvm.fmuladd.v{LANES}f32", FLOAT_LANES, a, b, builder.load(sum)), sum)


def hidden(builder: Builder, value: Emitted) -> Emitted:
    """Pass on an integer or a pointer, and keep LLVM from knowing anything about it."""
    return builder.asm(ir.FunctionType(value.type, [value.type]), "", "=r,0", [value], side_effect=False)


def clamp(builder: Builder, sums: Iterable[Emitted], bounds: Emitted) -> None:
    """Keep the vectors in these variables between the two `bounds`, unless that pointer is null."""
    with builder.if_then(is_not_null(builder, bounds)):
        low, high = (emit_splat(builder, builder.load(builder.gep(bounds, [I64(k)]))) for k in range(2))
        for sum in sums:
            builder.store(minimum(builder, maximum(builder, builder.load(sum), low), high), sum)


class _ConvTile(Tile):
    def __init__(self, builder: Builder, rows: int, vectors: int, operands: Sequence[Emitted]) -> None:
        self.first_run, self.run_stop, depth, a, self.places, b, b_step, self.scale, bias, addend, *others = operands
        self.addend_stride, self.bounds, c, c_row, self.streams = others
        super().__init__(builder, rows, vectors, [depth, a, None, None, b, b_step, bias, addend, c, c_row])

    def word(self, words: Emitted, number: int) -> Emitted:
        return self.builder.load(self.builder.gep(words, [I64(number)]))

    def multiply(self) -> None:
        builder, unroll = self.builder, UNROLL if self.rows > TILE_ROWS // 2 else 1
        b, whole = alloca_once_value(builder, self.b), builder.and_(self.depth, I64(-unroll))
        for row, vector in self.sums:
            prefetch(builder, self.at(self.c, row, self.c_row, vector))
        with loop(builder, self.first_run, self.run_stop, 1) as run:
            starts = [builder.gep(self.a, [self.word(self.places, 2 * r)]) for r in range(self.rows)]
            rows = [self.at(start, run, self.word(self.places, 2 * r + 1)) for r, start in enumerate(starts)]
            with loop(builder, I64(0), whole, STRETCH) as start:
                for stream in STREAMS:
                    self.fetch(builder.gep(self.streams, [I64(stream)]))
                stop = call(builder, "llvm.smin.i64", I64, builder.add(start, I64(STRETCH)), whole)
                self.along(rows, b, start, stop, unroll)
            if unroll > 1:
                self.along(rows, b, whole, self.depth, 1)

    def add_terms(self, lanes: Sequence[Emitted]) -> None:
        builder = self.builder
        with builder.if_then(is_not_null(builder, self.scale)):
            factors = [self.load(self.at(self.scale, 0, I64(0), vector), count) for vector, count in enumerate(lanes)]
            for (_, vector), sum in self.sums.items():
                builder.store(builder.fmul(builder.load(sum), factors[vector]), sum)
        super().add_terms(lanes)

    def fetch(self, stream: Emitted) -> None:
        """Prefetch a stream's lines for one stretch, and move on to its next row if this one has ended."""
        builder, first, end = self.builder, self.word(stream, NEXT), self.word(stream, END)
        with builder.if_then(builder.icmp_signed("<", first, end)):
            stop = builder.add(first, self.word(stream, STEP))
            builder.store(stop, builder.gep(stream, [I64(NEXT)]))
            with loop(builder, first, stop, LINE_BYTES) as address:
                prefetch(builder, builder.inttoptr(address, I8.as_pointer()))
            with (
                builder.if_then(builder.icmp_signed(">=", stop, end), likely=False),
                builder.if_then(builder.icmp_signed("<", end, self.word(stream, LAST_END))),
            ):
                next_end = builder.add(end, self.word(stream, STRIDE))
                builder.store(next_end, builder.gep(stream, [I64(END)]))
                builder.store(builder.sub(next_end, self.word(stream, WIDTH)), builder.gep(stream, [I64(NEXT)]))

    def addend_row(self) -> Emitted:
        return self.addend_stride

    def finish(self) -> None:
        clamp(self.builder, self.sums.values(), self.bounds)


_ROUTINE = tile_routine("conv_tile", _ConvTile, *OPERANDS)
