"""Attention's products. They are only about 64 deep, so a call for each tile, as in `multiply_tile`, would show."""

import itertools
from collections.abc import Callable, Sequence

from llvmlite import ir

from tazza.backends.cpu.compiler.attention_primitives import moved, multiply_add, power_of_two, routine
from tazza.backends.cpu.compiler.numba_internals import alloca_once_value, is_not_null, is_true
from tazza.backends.cpu.compiler.primitives import (
    F32,
    FLOAT_LANES,
    FLOATS,
    I64,
    INT,
    INTS,
    Builder,
    Emitted,
    call,
    emit_splat,
    load,
    prefetch,
    store,
)
from tazza.backends.cpu.compiler.processor import LANES, REGISTERS
from tazza.backends.cpu.compiler.tile import LINE_FLOATS, loop, opaque

STRIP_VECTORS = REGISTERS // 8  # with 6 rows, three quarters of the registers accumulate
UNROLL = 2  # depths in a turn of a tile's loop

PANEL = 64  # queries in one product

# The adder method's tile: 16 registers accumulate, 8 hold `b`, and the others `a` and the sums of the two.
PAIRED_ROWS = 4
TURN = 3  # depths: a pair, and one as it is
PAIRED_PITCH = 144  # of its keys' columns. With 128, they would fall into too few sets of the cache

# Each tile prefetches the next few rows of each stream. Asked for all at once, they would stall the products.
STREAMS, STREAM_ROWS = 4, 2
NEXT_ROW, ROWS_LEFT, STRIDE, LENGTH = range(STREAM_WORDS := 4)

# streams, rows, columns, depth, a, a_row, a_step, b, b_step, c, c_row. Columns are whole vectors.
PRODUCT = INTS, INT, INT, INT, FLOATS, INT, INT, FLOATS, INT, FLOATS, INT


def _prefetch_streams(builder: Builder, streams: Emitted) -> None:
    with loop(builder, I64(0), I64(STREAMS * STREAM_WORDS), STREAM_WORDS) as first:
        words = [moved(builder, moved(builder, streams, first), word) for word in range(STREAM_WORDS)]
        with builder.if_then(builder.icmp_signed(">", left := builder.load(words[ROWS_LEFT]), I64(0))):
            start, stride = (
                builder.inttoptr(builder.load(words[NEXT_ROW]), F32.as_pointer()),
                builder.load(words[STRIDE]),
            )
            *rows, following = (moved(builder, start, row, stride) for row in range(STREAM_ROWS + 1))
            with loop(builder, I64(0), builder.load(words[LENGTH]), LINE_FLOATS) as column:
                for row in rows:
                    prefetch(builder, moved(builder, row, column))
            builder.store(builder.ptrtoint(following, I64), words[NEXT_ROW])
            builder.store(builder.sub(left, I64(STREAM_ROWS)), words[ROWS_LEFT])


class _Tile:
    """Emits the tile of `a @ b` whose corner is at row `top` and column `left`."""

    def __init__(
        self, builder: Builder, rows: int, vectors: int, top: Emitted, left: Emitted, operands: Sequence[Emitted]
    ) -> None:
        self.builder, self.rows, self.vectors, self.top, self.left = builder, rows, vectors, top, left
        self.depth, self.a, self.a_row, self.a_step, self.b, self.b_step, self.c, self.c_row = operands
        cells = itertools.product(range(rows), range(vectors))
        self.sums = {cell: alloca_once_value(builder, FLOAT_LANES(None)) for cell in cells}

    def multiply(self) -> None:
        """Add the products of the whole depth to the sums."""
        builder = self.builder
        a = alloca_once_value(builder, moved(builder, self.a, self.top, self.a_row))
        b = alloca_once_value(builder, moved(builder, self.b, self.left))
        whole = builder.and_(self.depth, I64(-UNROLL))
        for start, stop, unroll in (I64(0), whole, UNROLL), (whole, self.depth, 1):
            with loop(builder, start, stop, unroll):
                for _ in range(unroll):
                    self._accumulate(builder.load(a), builder.load(b))
                    for place, step in (a, self.a_step), (b, self.b_step):
                        builder.store(opaque(builder, moved(builder, builder.load(place), step)), place)

    def _accumulate(self, a: Emitted, b: Emitted) -> None:
        builder = self.builder
        rights = [load(builder, moved(builder, b, vector, LANES)) for vector in range(self.vectors)]
        for row in range(self.rows):
            number = emit_splat(builder, builder.load(moved(builder, a, row, self.a_row)))
            for vector, right in enumerate(rights):
                sum = self.sums[row, vector]
                builder.store(multiply_add(builder, number, right, builder.load(sum)), sum)

    def store_powers(self, totals: Emitted) -> None:
        """Store 2 to the power of each sum, and add each column's to its place in `totals`."""
        builder, targets = self.builder, self.targets()
        for vector in range(self.vectors):
            place = moved(builder, moved(builder, totals, self.left), vector, LANES)
            total = load(builder, place)
            for row in range(self.rows):
                powers = power_of_two(builder, builder.load(self.sums[row, vector]))
                store(builder, targets[row, vector], powers)
                total = builder.fadd(total, powers)
            store(builder, place, total)

    def targets(self) -> dict[tuple[int, int], Emitted]:
        """The address in `c` of each row's vectors."""
        builder = self.builder
        corner = opaque(builder, moved(builder, moved(builder, self.c, self.top, self.c_row), self.left))
        return {
            (row, vector): moved(builder, moved(builder, corner, row, self.c_row), vector, LANES)
            for row, vector in self.sums
        }


def _emit_tiles(builder: Builder, operands: Sequence[Emitted], finish: Callable[[_Tile], None]) -> None:
    """Cover a product with strips of columns, and each strip with tall tiles, then those of 4 rows and of 1."""
    streams, rows, columns, *others = operands
    with loop(builder, I64(0), columns, STRIP_VECTORS * LANES) as left:
        width = call(builder, "llvm.smin.i64", I64, builder.sub(columns, left), I64(STRIP_VECTORS * LANES))
        for vectors in range(STRIP_VECTORS, 0, -1):
            with builder.if_then(builder.icmp_signed("==", width, I64(vectors * LANES))):
                tallest = 6 if vectors == STRIP_VECTORS else 8
                tall = builder.sub(rows, rest := builder.urem(rows, I64(tallest)))
                if tallest == 6:  # 6 + 2 rows become 4 + 4
                    is_uneven = builder.and_(is_true(builder, builder.and_(rest, I64(2))), is_true(builder, tall))
                    tall = builder.select(is_uneven, builder.sub(tall, I64(6)), tall)
                low = builder.add(tall, builder.and_(builder.sub(rows, tall), I64(-4)))
                for height, start, stop in (tallest, I64(0), tall), (4, tall, low), (1, low, rows):
                    with loop(builder, start, stop, height) as top:
                        _prefetch_streams(builder, streams)
                        tile = _Tile(builder, height, vectors, top, left, others)
                        tile.multiply()
                        finish(tile)


@routine(*PRODUCT, INT, FLOATS)
def small_product(builder: Builder, *operands: Emitted) -> None:
    """`(*PRODUCT, adds, factors)`: compute `c = a @ b`.

    With `adds`, the old `c` is added, each of its rows times one of the `factors` unless that is null.
    """
    *product, adds, factors = operands

    def finish(tile: _Tile) -> None:
        targets = tile.targets()
        with builder.if_then(is_true(builder, adds)), builder.if_else(is_not_null(builder, factors)) as (scaled, plain):
            with scaled:
                for (row, vector), sum in tile.sums.items():
                    factor = emit_splat(builder, builder.load(moved(builder, factors, builder.add(tile.top, I64(row)))))
                    old = load(builder, targets[row, vector])
                    builder.store(multiply_add(builder, old, factor, builder.load(sum)), sum)
            with plain:
                for cell, sum in tile.sums.items():
                    builder.store(builder.fadd(load(builder, targets[cell]), builder.load(sum)), sum)
        for cell, sum in tile.sums.items():
            store(builder, targets[cell], builder.load(sum))

    _emit_tiles(builder, product, finish)


@routine(*PRODUCT, FLOATS)
def powers_of_product(builder: Builder, *operands: Emitted) -> None:
    """`(*PRODUCT, totals)`: compute `c = 2 ** (a @ b)`, and add the sums of its columns to `totals`."""
    *product, totals = operands
    _emit_tiles(builder, product, lambda tile: tile.store_powers(totals))


@routine(INTS, INT, INT, FLOATS, FLOATS, FLOATS, FLOATS, FLOATS, FLOATS)
def powers_by_pairs(builder: Builder, *operands: Emitted) -> None:
    """`(streams, rows, depth, a, a_starts, b, b_starts, c, totals)`: `powers_of_product` by the adder method.

    `a` is `[depth, PAIRED_PITCH]`, and `rows` a multiple of `PAIRED_ROWS`. `b` and `c` are `PANEL` wide. The starts are
    the negated surpluses of the rows and the columns.
    """
    streams, rows, depth, a, a_starts, b, b_starts, c, totals = operands
    paired = builder.sub(depth, rest := builder.urem(depth, I64(TURN)))
    rest_of_a, rest_of_b = moved(builder, a, paired, PAIRED_PITCH), moved(builder, b, paired, PANEL)
    others = rest, rest_of_a, I64(1), I64(PAIRED_PITCH), rest_of_b, I64(PANEL), c, I64(PANEL)

    def lefts(at: Emitted, row: int, *depths: int) -> list[Emitted]:
        return [emit_splat(builder, builder.load(moved(builder, at, p * PAIRED_PITCH + row))) for p in depths]

    def rights(at: Emitted, *depths: int) -> list[list[Emitted]]:
        return [[load(builder, moved(builder, at, p * PANEL + j)) for p in depths] for j in range(0, PANEL, LANES)]

    def add_product(sum: Emitted, x: Emitted, y: Emitted) -> None:
        """Naming the instruction fixes the order; LLVM's own runs out of registers."""
        terms, type = [x, y, builder.load(sum)], ir.FunctionType(FLOAT_LANES, [FLOAT_LANES] * 3)
        builder.store(builder.asm(type, "vfmadd231ps $1, $2, $0", "=v,v,v,0", terms, side_effect=True), sum)

    with loop(builder, I64(0), rows, PAIRED_ROWS) as top:
        _prefetch_streams(builder, streams)
        tile = _Tile(builder, PAIRED_ROWS, PANEL // LANES, top, I64(0), others)
        column_starts = rights(b_starts, 0)
        for (row, vector), sum in tile.sums.items():
            builder.store(builder.fadd(*lefts(moved(builder, a_starts, top), row, 0), *column_starts[vector]), sum)
        places = [alloca_once_value(builder, place) for place in (moved(builder, a, top), b)]
        with loop(builder, I64(0), paired, TURN):
            at_a, at_b = map(builder.load, places)
            pairs = rights(at_b, 0, 1)
            for row in range(PAIRED_ROWS):
                a0, a1 = lefts(at_a, row, 0, 1)
                for vector, (b0, b1) in enumerate(pairs):
                    add_product(tile.sums[row, vector], builder.fadd(a0, b1), builder.fadd(a1, b0))
            singles = rights(at_b, 2)
            for row in range(PAIRED_ROWS):
                (a2,) = lefts(at_a, row, 2)
                for vector, (b2,) in enumerate(singles):
                    add_product(tile.sums[row, vector], a2, b2)
            for place, pointer, pitch in zip(places, (at_a, at_b), (PAIRED_PITCH, PANEL), strict=True):
                builder.store(opaque(builder, moved(builder, pointer, TURN * pitch)), place)
        tile.multiply()
        tile.store_powers(totals)
