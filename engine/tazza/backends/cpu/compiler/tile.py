"""The two routines that need every register: a tile of a matrix product, and a square transpose."""

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence

from llvmlite import ir

from tazza.backends.cpu.compiler.jit import Routine
from tazza.backends.cpu.compiler.numba_internals import alloca_once_value, is_not_null
from tazza.backends.cpu.compiler.primitives import (
    F32,
    FLOAT_LANES,
    FLOATS,
    I64,
    INT,
    INT_LANES,
    INTS,
    VOID,
    Builder,
    Emitted,
    call,
    emit_splat,
    load,
    load_first,
    prefetch,
    prefetch_to_write,
    primitive,
    store,
    store_first,
)
from tazza.backends.cpu.compiler.processor import LANES, REGISTERS

# 6 rows by 4 (or 2) vectors: 24 of 32 (or 12 of 16) registers accumulate, and the others hold the operands.
TILE_ROWS = 6
TILE_VECTORS = REGISTERS // 8
TILE_COLUMNS = TILE_VECTORS * LANES
LINE_FLOATS = 16  # in a cache line
STRETCH = 16  # depths between a tile's prefetches: a cache line of each row of the left operand
UNROLL = 4  # depths in a turn of the inner loop, which share one branch

OPERANDS = INT, INT, INT, FLOATS, INT, INT, FLOATS, INT, FLOATS, FLOATS, FLOATS, INT
PREFETCH_OPERANDS = FLOATS, INT, INT, INT, INT


@primitive(VOID, *OPERANDS)
def multiply_tile(builder: Builder, *arguments: Emitted) -> None:
    """Compute `c = a @ b + bias + addend` for one tile. The operands are

        rows, columns, depth, a, a_row, a_step, b, b_step, bias, addend, c, c_row

    Strides are in floats. `b` is read in whole vectors. `bias` and `addend` may be null, and `addend` may be `c`.
    """
    _PLAIN.call(builder, arguments)


@primitive(VOID, *OPERANDS, *PREFETCH_OPERANDS)
def prefetching_tile(builder: Builder, *arguments: Emitted) -> None:
    """`multiply_tile`, with five more arguments: `(..., ahead, height, width, stride, step)`.

    In each `STRETCH` of its depth it prefetches `height` rows of `width` floats, `stride` apart, and then moves
    `ahead` on by `step`. Asked for all at once, those lines would take every fill buffer and stall the products.
    """
    _PREFETCHING.call(builder, arguments)


def _emit_all_sizes(kind: type["Tile"], builder: Builder, rows: Emitted, columns: Emitted, *operands: Emitted) -> None:
    """Emit a tile of each height and width, and a switch that jumps to the one that is asked for."""
    done = builder.append_basic_block()
    last_vector = builder.udiv(builder.sub(columns, I64(1)), I64(LANES))
    switch = builder.switch(builder.add(builder.mul(rows, I64(TILE_VECTORS)), last_vector), done)
    for height, vectors in itertools.product(range(1, kind.most_rows + 1), range(kind.least_vectors, TILE_VECTORS + 1)):
        builder.position_at_end(block := builder.append_basic_block())
        switch.add_case(height * TILE_VECTORS + vectors - 1, block)
        kind(builder, height, vectors, operands).emit(builder.sub(columns, I64((vectors - 1) * LANES)))
        builder.branch(done)
    builder.position_at_end(done)
    builder.ret_void()


@contextlib.contextmanager
def loop(builder: Builder, start: Emitted, stop: Emitted, step: int) -> Iterator[Emitted]:
    """Emit a loop around the block, and yield its index. The test is at the bottom, so a turn takes one branch."""
    with builder.if_then(builder.icmp_signed("<", start, stop)):
        before, (turn, after) = builder.block, (builder.append_basic_block() for _ in range(2))
        builder.branch(turn)
        builder.position_at_end(turn)
        index = builder.phi(I64)
        index.add_incoming(start, before)
        yield index
        index.add_incoming(following := builder.add(index, I64(step)), builder.block)
        builder.cbranch(builder.icmp_signed("<", following, stop), turn, after)
        builder.position_at_end(after)


def opaque(builder: Builder, pointer: Emitted) -> Emitted:
    """Hide how a pointer moves from LLVM, which would reach each row by an addition, on a multiplier's port."""
    return builder.asm(ir.FunctionType(pointer.type, [pointer.type]), "", "=r,0", [pointer], side_effect=False)


class Tile:
    """Emits the code of a tile of one size. Subclasses change how it multiplies, prefetches and finishes."""

    least_vectors, most_rows = 1, TILE_ROWS  # no narrower or higher one is compiled

    def __init__(self, builder: Builder, rows: int, vectors: int, operands: Sequence[Emitted]) -> None:
        self.builder, self.rows, self.vectors = builder, rows, vectors
        self.depth, self.a, self.a_row, self.a_step, self.b, self.b_step, *others = operands
        self.bias, self.addend, self.c, self.c_row, *self.more = others
        cells = itertools.product(range(rows), range(vectors))
        self.sums = {cell: alloca_once_value(builder, FLOAT_LANES(None)) for cell in cells}

    def at(self, base: Emitted, row: int | Emitted, stride: Emitted, vector: int = 0) -> Emitted:
        """The address of a vector in a row."""
        start = self.builder.mul(I64(row) if isinstance(row, int) else row, stride)
        return self.builder.gep(base, [self.builder.add(start, I64(vector * LANES))])

    def emit(self, last_lanes: Emitted) -> None:
        """Emit the whole tile. Only `last_lanes` of each row's last vector belong to it."""
        builder, lanes = self.builder, [*[I64(LANES)] * (self.vectors - 1), last_lanes]
        self.multiply()
        self.add_terms(lanes)
        self.finish()
        for (row, vector), sum in self.sums.items():
            self.store(self.at(self.c, row, self.c_row, vector), builder.load(sum), lanes[vector])

    def add_terms(self, lanes: Sequence[Emitted]) -> None:
        """Add the bias and the addend to the sums, unless they are null."""
        builder = self.builder
        for term, stride in ((self.bias, I64(0)), (self.addend, self.addend_row())):
            with builder.if_then(is_not_null(builder, term)):
                for (row, vector), sum in self.sums.items():
                    extra = self.load(self.at(term, row, stride, vector), lanes[vector])
                    builder.store(builder.fadd(builder.load(sum), extra), sum)

    def multiply(self) -> None:
        """Add the products of the whole depth to the sums."""
        builder = self.builder
        places = [alloca_once_value(builder, x) for x in (self.a, self.b)]

        def advance(start: Emitted, stop: Emitted, unroll: int) -> None:
            with loop(builder, start, stop, unroll):
                for _ in range(unroll):
                    a, b = map(builder.load, places)
                    self.accumulate([self.at(a, row, self.a_row) for row in range(self.rows)], b)
                    for place, step in zip(places, (self.a_step, self.b_step), strict=True):
                        builder.store(opaque(builder, builder.gep(builder.load(place), [step])), place)

        # Only the larger tiles are unrolled. The others wait for their operands.
        unroll = UNROLL if 2 * self.rows * self.vectors >= TILE_ROWS * TILE_VECTORS else 1
        whole = builder.and_(self.depth, I64(-unroll))
        # The result's lines are fetched a row in each of the last stretches, or at once if there are too few.
        lead = builder.sub(builder.udiv(self.depth, I64(STRETCH)), I64(TILE_ROWS + 1))
        with builder.if_then(builder.icmp_signed("<", lead, I64(0))):
            for row in range(self.rows):
                self.fetch_result(row)
        with loop(builder, I64(0), whole, STRETCH) as start:
            number = builder.udiv(start, I64(STRETCH))
            with builder.if_then(builder.icmp_unsigned("<", row := builder.sub(number, lead), I64(self.rows))):
                self.fetch_result(row)
            self.each_stretch(number)
            advance(start, call(builder, "llvm.smin.i64", I64, builder.add(start, I64(STRETCH)), whole), unroll)
        if unroll > 1:
            advance(whole, self.depth, 1)

    def along(
        self, rows: Sequence[Emitted], b: Emitted, start: Emitted, stop: Emitted, unroll: int,
        each_turn: Callable[[Emitted], None] = lambda start: None,
    ) -> None:  # fmt: skip
        """Add the products of contiguous `rows` from depth `start` to `stop`. `b` is a variable, and moves on."""
        builder = self.builder
        with loop(builder, start, stop, unroll) as first:
            each_turn(first)
            for depth in [builder.add(first, I64(more)) for more in range(unroll)]:
                self.accumulate([builder.gep(row, [depth]) for row in rows], builder.load(b))
                builder.store(builder.gep(builder.load(b), [self.b_step]), b)

    def fetch_result(self, row: int | Emitted) -> None:
        for vector in range(0, self.vectors, LINE_FLOATS // LANES):
            prefetch_to_write(self.builder, self.at(self.c, row, self.c_row, vector))

    def each_stretch(self, number: Emitted) -> None:
        """Emit what a subclass does before each `STRETCH` of the depth."""

    def addend_row(self) -> Emitted:
        return self.c_row

    def finish(self) -> None:
        """Emit what a subclass does to the sums before they are stored."""

    def accumulate(self, lefts: Sequence[Emitted], b: Emitted) -> None:
        """Add one depth's products to the sums: a float of each row times a row of `b`."""
        builder = self.builder
        right = [load(builder, self.at(b, 0, self.b_step, vector)) for vector in range(self.vectors)]
        for row, pointer in enumerate(lefts):
            left = emit_splat(builder, builder.load(pointer))
            for vector in range(self.vectors):
                sum = self.sums[row, vector]
                terms = left, right[vector], builder.load(sum)
                builder.store(call(builder, f"llvm.fmuladd.v{LANES}f32", FLOAT_LANES, *terms), sum)

    def load(self, pointer: Emitted, lanes: Emitted) -> Emitted:
        return (
            load(self.builder, pointer) if isinstance(lanes, ir.Constant) else load_first(self.builder, pointer, lanes)
        )

    def store(self, pointer: Emitted, value: Emitted, lanes: Emitted) -> None:
        if isinstance(lanes, ir.Constant):
            store(self.builder, pointer, value)
        else:
            store_first(self.builder, pointer, value, lanes)


class _PrefetchingTile(Tile):
    def each_stretch(self, number: Emitted) -> None:
        builder, (ahead, height, width, stride, step) = self.builder, self.more
        with loop(builder, I64(0), height, 1) as row, loop(builder, I64(0), width, LINE_FLOATS) as column:
            prefetch(builder, builder.gep(self.at(self.at(ahead, number, step), row, stride), [column]))


def tile_routine(name: str, kind: type[Tile], *operands: object) -> Routine:
    """Make the routine that holds a `kind` of tile in all its sizes."""
    parameters = [I64 if type == INT else (I64 if type == INTS else F32).as_pointer() for type in operands]
    return Routine(name, parameters, functools.partial(_emit_all_sizes, kind))


_PLAIN = tile_routine("multiply_tile", Tile, *OPERANDS)
_PREFETCHING = tile_routine("prefetching_tile", _PrefetchingTile, *OPERANDS, *PREFETCH_OPERANDS)


@primitive(VOID, FLOATS, INT, FLOATS, INT)
def transpose_square(
    builder: Builder, target: Emitted, target_row: Emitted, source: Emitted, source_row: Emitted
) -> None:
    """`LANES` by `LANES` floats, by swapping ever larger blocks across the diagonal."""
    rows = [load(builder, builder.gep(source, [builder.mul(I64(row), source_row)])) for row in range(LANES)]
    for size in (1 << step for step in range(LANES.bit_length() - 1)):
        upper = INT_LANES([lane - size + LANES if lane & size else lane for lane in range(LANES)])
        lower = INT_LANES([lane + LANES if lane & size else lane + size for lane in range(LANES)])
        rows = [
            builder.shuffle_vector(rows[row & ~size], rows[row | size], lower if row & size else upper)
            for row in range(LANES)
        ]
    for row, value in enumerate(rows):
        store(builder, builder.gep(target, [builder.mul(I64(row), target_row)]), value)
