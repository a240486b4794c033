"""The two routines that need every register: a tile of a matrix product, and a square transpose."""

import itertools
from collections.abc import Sequence

from llvmlite import ir
from numba.core import cgutils

from tazza.backends.cpu.host import LANES, REGISTERS
from tazza.backends.cpu.primitives import (
    FLOAT_LANES,
    FLOATS,
    I64,
    INT,
    INT_LANES,
    VOID,
    Builder,
    Emitted,
    call,
    emit_splat,
    load,
    load_first,
    maximum,
    minimum,
    prefetch,
    primitive,
    store,
    store_first,
)

# 6 rows by 4 (or 2) vectors: 24 of 32 (or 12 of 16) registers accumulate, and the others hold the operands.
TILE_ROWS = 6
TILE_VECTORS = REGISTERS // 8
TILE_COLUMNS = TILE_VECTORS * LANES
LINE_FLOATS = 16
PREFETCHES = 2 if TILE_COLUMNS > 2 * LINE_FLOATS else 1  # at each depth of a streaming tile


@primitive(VOID, INT, INT, INT, FLOATS, INT, INT, FLOATS, INT, FLOATS, FLOATS, FLOATS, INT)
def multiply_tile(builder: Builder, *arguments: Emitted) -> None:
    """`(rows, columns, depth, a, a_row, a_step, b, b_step, bias, addend, c, c_row)`: `c = a @ b + bias + addend`.

    Strides are in floats. `b` is read in whole vectors. `bias` and `addend` may be null, and `addend` may be `c`.
    """
    _call_tile(builder, "multiply_tile", arguments)


@primitive(VOID, INT, INT, INT, FLOATS, INT, INT, FLOATS, INT, FLOATS, FLOATS, FLOATS, INT, INT, FLOATS, FLOATS, INT)
def stream_tile(builder: Builder, *arguments: Emitted) -> None:
    """`multiply_tile`, with four more arguments: `(..., addend_row, bounds, ahead, ahead_step)`.

    The result is clamped between the two `bounds`, unless they are null. At each depth it prefetches the next
    `ahead_step` floats from `ahead` on, at most `PREFETCHES` lines: with few rows, weights come straight from memory.
    """
    _call_tile(builder, "stream_tile", arguments)


def _call_tile(builder: Builder, name: str, arguments: Sequence[Emitted]) -> None:
    function = builder.module.globals.get(name)
    if function is None:
        type = ir.FunctionType(ir.VoidType(), [argument.type for argument in arguments])
        function = ir.Function(builder.module, type, name)
        function.linkage = "internal"
        function.attributes.add("noinline")
        _emit_all_sizes(ir.IRBuilder(function.append_basic_block()), *function.args)
    builder.call(function, arguments)


def _emit_all_sizes(builder: Builder, rows: Emitted, columns: Emitted, *operands: Emitted) -> None:
    done = builder.append_basic_block()
    last_vector = builder.udiv(builder.sub(columns, I64(1)), I64(LANES))
    switch = builder.switch(builder.add(builder.mul(rows, I64(TILE_VECTORS)), last_vector), done)
    for height, vectors in itertools.product(range(1, TILE_ROWS + 1), range(1, TILE_VECTORS + 1)):
        builder.position_at_end(block := builder.append_basic_block())
        switch.add_case(height * TILE_VECTORS + vectors - 1, block)
        _Tile(builder, height, vectors).emit(builder.sub(columns, I64((vectors - 1) * LANES)), *operands)
        builder.branch(done)
    builder.position_at_end(done)
    builder.ret_void()


class _Tile:
    def __init__(self, builder: Builder, rows: int, vectors: int) -> None:
        self.builder, self.rows, self.vectors = builder, rows, vectors
        cells = itertools.product(range(rows), range(vectors))
        self.sums = {cell: cgutils.alloca_once_value(builder, FLOAT_LANES(None)) for cell in cells}

    def at(self, base: Emitted, row: int, stride: Emitted, vector: int = 0) -> Emitted:
        return self.builder.gep(base, [self.builder.add(self.builder.mul(I64(row), stride), I64(vector * LANES))])

    def emit(self, last_lanes: Emitted, *operands: Emitted) -> None:
        builder = self.builder
        depth, a, a_row, a_step, b, b_step, bias, addend, c, c_row, *streaming = operands
        addend_row, bounds, ahead, ahead_step = streaming or (c_row, None, None, None)
        lanes = [*[I64(LANES)] * (self.vectors - 1), last_lanes]
        for row, vector in self.sums:
            prefetch(builder, self.at(c, row, c_row, vector))
        with cgutils.for_range(builder, depth) as loop:
            a_now, b_now = (builder.gep(x, [builder.mul(loop.index, step)]) for x, step in ((a, a_step), (b, b_step)))
            self.accumulate(a_now, a_row, b_now)
            for line in range(PREFETCHES if streaming else 0):
                offset = builder.add(builder.mul(loop.index, ahead_step), I64(line * LINE_FLOATS))
                prefetch(builder, builder.gep(ahead, [offset]))
        for term, stride in ((bias, I64(0)), (addend, addend_row)):
            with builder.if_then(cgutils.is_not_null(builder, term)):
                for (row, vector), sum in self.sums.items():
                    extra = self.load(self.at(term, row, stride, vector), lanes[vector])
                    builder.store(builder.fadd(builder.load(sum), extra), sum)
        if streaming:
            with builder.if_then(cgutils.is_not_null(builder, bounds)):
                low, high = (emit_splat(builder, builder.load(builder.gep(bounds, [I64(k)]))) for k in range(2))
                for sum in self.sums.values():
                    builder.store(minimum(builder, maximum(builder, builder.load(sum), low), high), sum)
        for (row, vector), sum in self.sums.items():
            self.store(self.at(c, row, c_row, vector), builder.load(sum), lanes[vector])

    def accumulate(self, a: Emitted, a_row: Emitted, b: Emitted) -> None:
        builder = self.builder
        right = [load(builder, self.at(b, 0, a_row, vector)) for vector in range(self.vectors)]
        for row in range(self.rows):
            left = emit_splat(builder, builder.load(self.at(a, row, a_row)))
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
