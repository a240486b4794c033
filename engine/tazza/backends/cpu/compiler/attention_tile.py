"""Attention's products. They are only about 64 deep, so a call for each tile, as in `multiply_tile`, would show."""

import itertools
from collections.abc import Callable, Sequence

from tazza.backends.cpu.compiler.attention_primitives import moved, multiply_add, opaque, power_of_two, routine
from tazza.backends.cpu.compiler.numba_internals import alloca_once_value, is_not_null, is_true
from tazza.backends.cpu.compiler.primitives import (
    FLOAT_LANES,
    FLOATS,
    I64,
    INT,
    Builder,
    Emitted,
    call,
    emit_splat,
    load,
    prefetch,
    store,
)
from tazza.backends.cpu.compiler.processor import LANES, REGISTERS
from tazza.backends.cpu.compiler.tile import LINE_FLOATS, loop

STRIP_VECTORS = REGISTERS // 8  # with 6 rows, three quarters of the registers accumulate
UNROLL = 2  # depths in a turn of a tile's loop

# rows, columns, depth, a, a_row, a_step, b, b_step, c, c_row. Strides are in floats, and columns are whole vectors.
PRODUCT = INT, INT, INT, FLOATS, INT, INT, FLOATS, INT, FLOATS, INT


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

    def targets(self) -> dict[tuple[int, int], Emitted]:
        """The address in `c` of each row's vectors."""
        builder = self.builder
        corner = opaque(builder, moved(builder, moved(builder, self.c, self.top, self.c_row), self.left))
        return {
            (row, vector): moved(builder, moved(builder, corner, row, self.c_row), vector, LANES)
            for row, vector in self.sums
        }


def _emit_tiles(builder: Builder, operands: Sequence[Emitted], emit: Callable[[_Tile], None]) -> None:
    """Cover a product with strips of columns, and each strip with tall tiles, then those of 4 rows and of 1."""
    rows, columns, *others = operands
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
                        emit(_Tile(builder, height, vectors, top, left, others))


@routine(*PRODUCT, INT, FLOATS)
def small_product(builder: Builder, *operands: Emitted) -> None:
    """`(*PRODUCT, adds, factors)`: compute `c = a @ b`.

    With `adds`, the old `c` is added, each of its rows times one of the `factors` unless that is null.
    """
    *product, adds, factors = operands

    def emit(tile: _Tile) -> None:
        tile.multiply()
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

    _emit_tiles(builder, product, emit)


@routine(*PRODUCT, FLOATS, FLOATS, INT, INT)
def powers_of_product(builder: Builder, *operands: Emitted) -> None:
    """`(*PRODUCT, totals, ahead, stride, width)`: compute `c = 2 ** (a @ b)`, and add its columns' sums to `totals`.

    Each tile also prefetches the next two of the rows at `ahead`.
    """
    *product, totals, first, stride, width = operands
    ahead = alloca_once_value(builder, first)

    def emit(tile: _Tile) -> None:
        rows = [moved(builder, builder.load(ahead), row, stride) for row in range(3)]
        with loop(builder, I64(0), width, LINE_FLOATS) as column:
            for row in rows[:-1]:
                prefetch(builder, moved(builder, row, column))
        builder.store(rows[-1], ahead)
        tile.multiply()
        targets = tile.targets()
        for vector in range(tile.vectors):
            total = moved(builder, moved(builder, totals, tile.left), vector, LANES)
            sum = load(builder, total)
            for row in range(tile.rows):
                weights = power_of_two(builder, builder.load(tile.sums[row, vector]))
                store(builder, targets[row, vector], weights)
                sum = builder.fadd(sum, weights)
            store(builder, total, sum)

    _emit_tiles(builder, product, emit)
