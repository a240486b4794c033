"""A tile that does a third of its products on the vector adders, which the plain tile leaves idle.

Winograd's identity gives two products for one, at the price of two additions:

    (a0 + b1) * (a1 + b0) = a0 * b0 + a1 * b1 + a0 * a1 + b0 * b1

The surplus terms each belong to one operand, so they are summed once for a row or a column, and taken off. Every other
pair is written with differences, which negates its surplus. Operands of one sign would otherwise swell the sums.
"""

import functools
from collections.abc import Callable

from llvmlite import ir

from tazza.backends.cpu.compiler.numba_internals import alloca_once_value
from tazza.backends.cpu.compiler.primitives import (
    FLOAT_LANES,
    FLOATS,
    I64,
    INT,
    INT_LANES,
    VECTOR,
    VOID,
    Builder,
    Emitted,
    call,
    emit_splat,
    load,
    prefetch_near,
    primitive,
)
from tazza.backends.cpu.compiler.processor import LANES
from tazza.backends.cpu.compiler.tile import (
    OPERANDS,
    STRETCH,
    TILE_VECTORS,
    Tile,
    loop,
    opaque,
    tile_routine,
)

ADDER_ROWS = 5  # 20 of 32 registers accumulate, 8 hold `b`, 2 hold `a`, and 2 hold their sums
TURN = 6  # depths: a pair with sums, one as it is, a pair with differences, and one as it is
GROUP = 3 * STRETCH  # depths that are whole turns and whole vectors. What is left after the last group has no pairs
MOST_DEPTH = 16 * GROUP
ROW_STRIDE = MOST_DEPTH + STRETCH  # of `a`. It is fixed, so that one register addresses all the rows

# The floats that follow each row of `a`. Its sums start at START, and are multiplied by FACTOR at the end.
# It passes if a sum is at least LEAST times the panel's bound. Otherwise FAILED is set, and nothing is stored.
START, FACTOR, LEAST, FAILED = range(MOST_DEPTH, MOST_DEPTH + 4)


@primitive(VOID, *OPERANDS, FLOATS, INT, FLOATS, FLOATS)
def adder_tile(builder: Builder, *arguments: Emitted) -> None:
    """`multiply_tile` for a whole panel's width, with four more arguments: `(..., ahead, pace, starts, bound)`.

    The strides of `a` and `b` are fixed. Every third depth, it moves `ahead` on by `pace` and prefetches that line.
    Each column's sums start at its place in `starts`, and `bound` points to the panel's bound.
    """
    _ROUTINE.call(builder, arguments)


@primitive(VECTOR, VECTOR)
def power_of_two_below(builder: Builder, x: Emitted) -> Emitted:
    """Round a positive number down to a power of two."""
    return builder.bitcast(builder.and_(builder.bitcast(x, INT_LANES), INT_LANES([0xFF << 23] * LANES)), FLOAT_LANES)


class _AdderTile(Tile):
    least_vectors, most_rows = TILE_VECTORS, ADDER_ROWS

    def emit(self, last_lanes: Emitted) -> None:
        builder, vectors = self.builder, range(self.vectors)
        *_, starts, bound = self.more
        self.a_row, self.b_step = I64(ROW_STRIDE), I64(TILE_VECTORS * LANES)
        for (row, vector), sum in self.sums.items():
            builder.store(builder.fadd(self.left(self.a, row, START), self.right(starts, 0, vector)), sum)
        self.multiply()
        bound = emit_splat(builder, builder.load(bound))
        passes = []
        for row in range(self.rows):
            sums, least = [self.sums[row, v] for v in vectors], builder.fmul(self.left(self.a, row, LEAST), bound)
            sizes = [call(builder, f"llvm.fabs.v{LANES}f32", FLOAT_LANES, builder.load(sum)) for sum in sums]
            reached = functools.reduce(builder.or_, [builder.fcmp_ordered(">=", size, least) for size in sizes])
            passes.append(
                builder.icmp_unsigned("!=", builder.bitcast(reached, ir.IntType(LANES)), ir.IntType(LANES)(0))
            )
            for sum in sums:
                builder.store(builder.fmul(builder.load(sum), self.left(self.a, row, FACTOR)), sum)
        self.add_terms([I64(LANES)] * self.vectors)
        for row, passed in enumerate(passes):
            failed = builder.uitofp(builder.not_(passed), FLOAT_LANES.element)
            builder.store(failed, builder.gep(self.a, [I64(row * ROW_STRIDE + FAILED)]))
            with builder.if_then(passed, likely=True):
                for v in vectors:
                    self.store(self.at(self.c, row, self.c_row, v), builder.load(self.sums[row, v]), I64(LANES))

    def multiply(self) -> None:
        builder = self.builder
        ahead, pace, *_ = self.more
        whole = builder.sub(self.depth, builder.urem(self.depth, I64(GROUP)))
        places = [alloca_once_value(builder, place) for place in (self.a, self.b, ahead)]
        for row in range(self.rows):
            self.fetch_result(row)
        with loop(builder, I64(0), whole, TURN):
            a, b, ahead = map(builder.load, places)
            for start, combine in ((0, builder.fadd), (3, builder.fsub)):
                prefetch_near(builder, ahead := builder.gep(ahead, [pace]))
                self.accumulate_pair(a, b, start, combine)
                self.accumulate_one(a, b, start + 2)
            moved = builder.gep(a, [I64(TURN)]), self.at(b, TURN, self.b_step), ahead
            for place, pointer in zip(places, moved, strict=True):
                builder.store(opaque(builder, pointer), place)
        rest = alloca_once_value(builder, self.at(self.b, whole, self.b_step))
        self.along([self.at(self.a, row, self.a_row) for row in range(self.rows)], rest, whole, self.depth, 1)

    def accumulate_pair(self, a: Emitted, b: Emitted, first: int, combine: Callable[..., Emitted]) -> None:
        """Add the products at depth `first` and the next, with their surplus."""
        depths = first, first + 1
        rights = [[self.right(b, depth, vector) for depth in depths] for vector in range(self.vectors)]
        for row in range(self.rows):
            a0, a1 = (self.left(a, row, depth) for depth in depths)
            for vector, (b0, b1) in enumerate(rights):
                self.add_product(self.sums[row, vector], combine(a0, b1), combine(b0, a1))

    def accumulate_one(self, a: Emitted, b: Emitted, depth: int) -> None:
        rights = [self.right(b, depth, vector) for vector in range(self.vectors)]
        for row in range(self.rows):
            left = self.left(a, row, depth)
            for vector, right in enumerate(rights):
                self.add_product(self.sums[row, vector], left, right)

    def add_product(self, sum: Emitted, x: Emitted, y: Emitted) -> None:
        """Add a product to a sum. Naming the instruction fixes the order; LLVM's own runs out of registers."""
        builder, terms = self.builder, [x, y, self.builder.load(sum)]
        if LANES == 16:
            type = ir.FunctionType(FLOAT_LANES, [FLOAT_LANES] * 3)
            builder.store(builder.asm(type, "vfmadd231ps $1, $2, $0", "=v,v,v,0", terms, side_effect=True), sum)
        else:
            builder.store(call(builder, f"llvm.fmuladd.v{LANES}f32", FLOAT_LANES, *terms), sum)

    def left(self, a: Emitted, row: int, depth: int) -> Emitted:
        return emit_splat(self.builder, self.builder.load(self.builder.gep(a, [I64(row * ROW_STRIDE + depth)])))

    def right(self, b: Emitted, depth: int, vector: int) -> Emitted:
        return load(self.builder, self.at(b, depth, self.b_step, vector))


_ROUTINE = tile_routine("adder_tile", _AdderTile, *OPERANDS, FLOATS, INT, FLOATS, FLOATS)
