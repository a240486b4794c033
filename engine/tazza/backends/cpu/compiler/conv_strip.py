"""A strip of a convolution: tile after tile along evenly spaced pixels, with one panel of filters.

A shallow tile takes little longer than `conv_tile` needs to start. Here, next to nothing lies between two tiles.
"""

from collections.abc import Iterator, Sequence

from llvmlite import ir

from tazza.backends.cpu.compiler.conv_tile import accumulate, clamp, hidden
from tazza.backends.cpu.compiler.jit import Routine
from tazza.backends.cpu.compiler.numba_internals import alloca_once_value, is_not_null
from tazza.backends.cpu.compiler.primitives import (
    F32,
    FLOAT_LANES,
    FLOATS,
    I8,
    I64,
    INT,
    INT_LANES,
    INTS,
    VOID,
    Builder,
    Emitted,
    emit_splat,
    if_first,
    load,
    load_first,
    prefetch,
    primitive,
    store,
    store_first,
)
from tazza.backends.cpu.compiler.processor import LANES
from tazza.backends.cpu.compiler.tile import TILE_COLUMNS, TILE_ROWS, TILE_VECTORS, loop

MOST_ROWS = 8  # in a narrow tile: enough sums to keep two multipliers busy, and few enough pointers for x86
HALF = LANES // 2
WIDTH_STEP = min(LANES, 8)  # channels mostly come in eights, so with AVX-512 a strip may end with half a vector
LOWER_TWICE, UPPER_TWICE = (INT_LANES(2 * list(range(first, first + HALF))) for first in (0, HALF))

FACTORS = FLOATS, INT, INT, FLOATS, INT, INT
OPERANDS = INT, INT, INT, INT, *FACTORS, FLOATS, FLOATS, FLOATS, INT, FLOATS, FLOATS, INT, INTS


@primitive(VOID, *OPERANDS)
def conv_strip(builder: Builder, *operands: Emitted) -> None:
    """Compute `c = clamp(a @ b * scale + bias + addend)` for any rows, and one tile's columns. The operands are

        rows, columns, runs, depth, a, a_row, a_run, b, b_step, b_run,
        scale, bias, addend, addend_row, bounds, c, c_row, streams

    Run `k` of row `r` is `depth` floats from `a + r * a_row + k * a_run`, and meets the rows from `b + k * b_run`.
    `b` is read in whole vectors. `scale`, `addend` and the two `bounds` may be null, and `addend` may be `c`.
    `streams` holds two addresses, each followed by a step. At each depth of a tile, both are prefetched and move on.
    """
    _ROUTINE.call(builder, operands)


class _Strip:
    """Emits the strip of one width. If that ends with half a vector, two rows share the last vector's sum."""

    def __init__(self, builder: Builder, width: int, *operands: Emitted) -> None:
        self.rows, columns, self.runs, self.depth, self.a, self.a_row, self.a_run, *others = operands
        self.b, self.b_step, self.b_run, self.scale, self.bias, self.addend, self.addend_row, *others = others
        self.bounds, self.c, self.c_row, streams = others
        self.builder, self.vectors, self.is_halved = builder, range(-(-width // LANES)), width % LANES > 0
        self.height = min(MOST_ROWS, TILE_ROWS * TILE_VECTORS // len(self.vectors))
        self.last_lanes = builder.sub(columns, I64(self.vectors[-1] * LANES))
        self.half = hidden(builder, I64(HALF))  # or LLVM would make a shuffle of the blend, which fewer units can do
        self.sums = [[alloca_once_value(builder, FLOAT_LANES(None)) for _ in self.vectors] for _ in range(self.height)]
        words = [builder.gep(streams, [I64(k)]) for k in range(4)]
        self.places, self.steps = words[::2], words[1::2]
        self.addresses = [alloca_once_value(builder, builder.load(place)) for place in self.places]

    def emit(self) -> None:
        builder, sums = self.builder, [sum for row in self.sums for sum in row]
        has_streams = builder.icmp_signed("!=", builder.or_(*map(builder.load, self.steps)), I64(0))
        with loop(builder, I64(0), self.rows, self.height) as first:
            for sum in sums:
                builder.store(FLOAT_LANES(None), sum)
            rows = list(self.each_row(self.a, self.a_row, first))
            with builder.if_else(has_streams) as branches:
                for fetches, branch in zip((True, False), branches, strict=True):
                    with branch:
                        self.multiply(rows, fetches)
            for upper, lower in zip(self.sums[::2], self.sums[1::2], strict=True) if self.is_halved else ():
                builder.store(self.permuted(builder.load(upper[-1]), UPPER_TWICE), lower[-1])
            self.add_terms(first)
            clamp(builder, sums, self.bounds)
            for row, (*whole, last) in zip(self.each_row(self.c, self.c_row, first), self.sums, strict=True):
                for vector, sum in enumerate(whole):
                    store(builder, self.at(row, vector), builder.load(sum))
                store_first(builder, self.at(row, len(whole)), builder.load(last), self.last_lanes)
        for place, address in zip(self.places, self.addresses, strict=True):
            builder.store(builder.load(address), place)

    def multiply(self, rows: Sequence[Emitted], fetches: bool) -> None:
        """Add the products of all the runs to the sums."""
        builder = self.builder
        with loop(builder, I64(0), self.runs, 1) as run:
            b = alloca_once_value(builder, builder.gep(self.b, [builder.mul(run, self.b_run)]))
            start = builder.mul(run, self.a_run)
            with loop(builder, start, builder.add(start, self.depth), 1) as at:
                for address, step in zip(self.addresses, self.steps, strict=True) if fetches else ():
                    prefetch(builder, builder.inttoptr(builder.load(address), I8.as_pointer()))
                    builder.store(builder.add(builder.load(address), builder.load(step)), address)
                right = [load(builder, self.at(builder.load(b), vector)) for vector in self.vectors]
                builder.store(builder.gep(builder.load(b), [self.b_step]), b)
                shared = self.permuted(right.pop(), LOWER_TWICE) if self.is_halved else None
                for number in range(0, self.height, 2):
                    lefts = [emit_splat(builder, builder.load(builder.gep(row, [at]))) for row in rows[number:][:2]]
                    for left, sums in zip(lefts, self.sums[number:], strict=False):
                        for sum, weights in zip(sums, right, strict=False):
                            accumulate(builder, sum, left, weights)
                    if shared:
                        accumulate(builder, self.sums[number][-1], if_first(builder, self.half, *lefts), shared)

    def add_terms(self, first: Emitted) -> None:
        builder = self.builder

        def combine(instruction: str, sums: list[Emitted], terms: list[Emitted]) -> None:
            for sum, term in zip(sums, terms, strict=True):
                builder.store(getattr(builder, instruction)(builder.load(sum), term), sum)

        with builder.if_then(is_not_null(builder, self.scale)):
            factors = self.read(self.scale)
            for sums in self.sums:
                combine("fmul", sums, factors)
        bias = self.read(self.bias)
        for sums in self.sums:
            combine("fadd", sums, bias)
        with builder.if_then(is_not_null(builder, self.addend)):
            for row, sums in zip(self.each_row(self.addend, self.addend_row, first), self.sums, strict=True):
                combine("fadd", sums, self.read(row))

    def each_row(self, base: Emitted, step: Emitted, first: Emitted) -> Iterator[Emitted]:
        """Yield the address of each row of a tile. Past the strip's end, a tile repeats the last row."""
        builder = self.builder
        row, left = builder.gep(base, [builder.mul(first, step)]), builder.sub(self.rows, first)
        for number in range(1, self.height + 1):
            yield row
            row = builder.gep(row, [builder.select(builder.icmp_signed("<", I64(number), left), step, I64(0))])

    def at(self, row: Emitted, vector: int) -> Emitted:
        return self.builder.gep(row, [I64(vector * LANES)])

    def read(self, row: Emitted) -> list[Emitted]:
        *whole, last = (self.at(row, vector) for vector in self.vectors)
        return [*[load(self.builder, pointer) for pointer in whole], load_first(self.builder, last, self.last_lanes)]

    def permuted(self, vector: Emitted, lanes: ir.Constant) -> Emitted:
        return self.builder.shuffle_vector(vector, vector, lanes)


def _emit_all_widths(builder: Builder, rows: Emitted, columns: Emitted, *operands: Emitted) -> None:
    for width in range(WIDTH_STEP, TILE_COLUMNS + 1, WIDTH_STEP):
        with builder.if_then(builder.icmp_signed("<=", columns, I64(width))):
            _Strip(builder, width, rows, columns, *operands).emit()
            builder.ret_void()
    builder.ret_void()


_PARAMETERS = [I64 if type == INT else (I64 if type == INTS else F32).as_pointer() for type in OPERANDS]
_ROUTINE = Routine("conv_strip", _PARAMETERS, _emit_all_widths)
