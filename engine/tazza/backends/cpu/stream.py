"""The tile of a convolution. Its rows lie anywhere, each in several runs, and it prefetches what later tiles need.

Prefetches are spread over the products. Asked for all at once, the lines would take every fill buffer and stall them.
"""

import itertools

import llvmlite.binding as llvm
from llvmlite import ir
from numba.core import cgutils

from tazza.backends.cpu.host import LANES, TRIPLE, target_machine
from tazza.backends.cpu.jit import ENTRY, Kernel, inline
from tazza.backends.cpu.launch import ceil_div, scratch
from tazza.backends.cpu.primitives import (
    F32,
    FLOAT_LANES,
    FLOATS,
    I8,
    I64,
    INT,
    INTS,
    VOID,
    Builder,
    Emitted,
    Floats,
    Ints,
    address_of,
    call,
    emit_splat,
    ints_at,
    load,
    load_first,
    maximum,
    minimum,
    prefetch,
    primitive,
    store,
    store_first,
    zero_bytes,
)
from tazza.backends.cpu.tile import LINE_FLOATS, TILE_ROWS, TILE_VECTORS

TURN, UNROLL = 16, 4  # depths between prefetches, and in a row without a branch
LINE_BYTES = 4 * LINE_FLOATS
OPERANDS = INT, INT, INT, INT, INT, FLOATS, INTS, FLOATS, INT, FLOATS, FLOATS, INT, FLOATS, FLOATS, INT, INTS

# The words of a stream, in bytes: where it is, its row's end, a turn's share, the last row's end, and the rows' sizes.
NEXT, END, STEP, LAST_END, WIDTH, STRIDE = range(6)
WEIGHTS, INPUT, OUTPUT = STREAMS = 0, 6, 12
STREAM_WORDS, MOST_PLACES = 24, 1000
TABLE_FLOATS = 2 * (STREAM_WORDS + MOST_PLACES)


@inline
def tables_of(task: Ints) -> tuple[Ints, Ints, Floats]:
    """A tile's streams, which are idle, its places, and the scratch memory after them."""
    streams = ints_at(address_of(scratch(task)))
    zero_bytes(streams, 8 * STREAM_WORDS)
    return streams, streams + STREAM_WORDS, scratch(task) + TABLE_FLOATS


@inline
def aim(stream: Ints, first: Floats, floats: int, depths: int) -> None:
    """Have the next tiles, which are `depths` deep in all, prefetch so many `floats` between them."""
    stream[NEXT] = address_of(first)
    stream[END] = stream[LAST_END] = address_of(first + floats)
    stream[STEP] = ceil_div(floats, LINE_FLOATS * max(depths // TURN, 1)) * LINE_BYTES


@inline
def aim_rows(stream: Ints, first: Floats, width: int, rows: int, stride: int, depths: int) -> None:
    if rows <= 0 or width == stride:
        aim(stream, first, rows * width, depths)
    else:
        aim(stream, first, width, depths // rows)
        stream[LAST_END], stream[WIDTH], stream[STRIDE] = stream[END] + 4 * (rows - 1) * stride, 4 * width, 4 * stride


@primitive(VOID, INT, *OPERANDS)
def stream_tile(builder: Builder, address: Emitted, *operands: Emitted) -> None:
    """Call `TILE`, at its address: `c = clamp(a @ b + bias + addend)`. The operands are

        rows, columns, run, run_stop, depth, a, places, b, b_step, bias, addend, addend_row, bounds, c, c_row, streams

    Run `k` of row `r` is `depth` floats from `a + places[2r] + k * places[2r + 1]`. `b` is read in whole vectors.
    `bias`, `addend` and the two `bounds` may be null, and `addend` may be `c`.
    """
    type = ir.FunctionType(ir.VoidType(), [operand.type for operand in operands])
    builder.call(builder.inttoptr(address, type.as_pointer()), operands)


def convolution_tile(builder: Builder, rows: Emitted, columns: Emitted, *operands: Emitted) -> None:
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


class _Shared(Kernel):
    """Compiled once for all its callers, and much as it is written: LLVM's loop passes would only take seconds."""

    def module(self) -> llvm.ModuleRef:
        source, types = ir.Module(), {INT: I64, FLOATS: F32.as_pointer(), INTS: I64.as_pointer()}
        source.triple = TRIPLE
        function = ir.Function(source, ir.FunctionType(ir.VoidType(), [types[each] for each in OPERANDS]), ENTRY)
        self.function(ir.IRBuilder(function.append_basic_block()), *function.args)
        module, passes = llvm.parse_assembly(str(source)), llvm.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.add_simplify_cfg_pass()
        passes.run(module, llvm.create_pass_builder(target_machine(), llvm.create_pipeline_tuning_options()))
        return module


TILE = _Shared(convolution_tile)


class _Tile:
    def __init__(self, builder: Builder, rows: int, vectors: int) -> None:
        self.builder, self.rows, self.vectors = builder, rows, vectors
        cells = itertools.product(range(rows), range(vectors))
        self.sums = {cell: cgutils.alloca_once_value(builder, FLOAT_LANES(None)) for cell in cells}

    def at(self, base: Emitted, row: int, stride: Emitted, vector: int = 0) -> Emitted:
        return self.builder.gep(base, [self.builder.add(self.builder.mul(I64(row), stride), I64(vector * LANES))])

    def word(self, words: Emitted, number: int) -> Emitted:
        return self.builder.load(self.builder.gep(words, [I64(number)]))

    def emit(self, last_lanes: Emitted, *operands: Emitted) -> None:
        first_run, run_stop, depth, a, places, b, b_step, bias, addend, addend_row, bounds, c, c_row, streams = operands
        builder, lanes = self.builder, [*[I64(LANES)] * (self.vectors - 1), last_lanes]
        right, unroll = cgutils.alloca_once_value(builder, b), UNROLL if self.rows > TILE_ROWS // 2 else 1
        whole = builder.and_(depth, I64(-unroll))
        for row, vector in self.sums:
            prefetch(builder, self.at(c, row, c_row, vector))
        with cgutils.for_range_slice(builder, first_run, run_stop, I64(1)) as (run, _):
            starts = [builder.gep(a, [self.word(places, 2 * r)]) for r in range(self.rows)]
            rows = [builder.gep(x, [builder.mul(run, self.word(places, 2 * r + 1))]) for r, x in enumerate(starts)]
            with cgutils.for_range_slice(builder, I64(0), whole, I64(TURN)) as (turn, _):
                for stream in STREAMS:
                    self.fetch(builder.gep(streams, [I64(stream)]))
                stop = self.least(builder.add(turn, I64(TURN)), whole)
                with cgutils.for_range_slice(builder, turn, stop, I64(unroll)) as (k, _):
                    for more in range(unroll):
                        self.accumulate(rows, builder.add(k, I64(more)), right, b_step)
            if unroll > 1:
                with cgutils.for_range_slice(builder, whole, depth, I64(1)) as (k, _):
                    self.accumulate(rows, k, right, b_step)
        for term, stride in ((bias, I64(0)), (addend, addend_row)):
            with builder.if_then(cgutils.is_not_null(builder, term)):
                for (row, vector), sum in self.sums.items():
                    extra = self.load(self.at(term, row, stride, vector), lanes[vector])
                    builder.store(builder.fadd(builder.load(sum), extra), sum)
        with builder.if_then(cgutils.is_not_null(builder, bounds)):
            low, high = (emit_splat(builder, self.word(bounds, k)) for k in range(2))
            for sum in self.sums.values():
                builder.store(minimum(builder, maximum(builder, builder.load(sum), low), high), sum)
        for (row, vector), sum in self.sums.items():
            self.store(self.at(c, row, c_row, vector), builder.load(sum), lanes[vector])

    def least(self, a: Emitted, b: Emitted) -> Emitted:
        return call(self.builder, "llvm.smin.i64", I64, a, b)

    def fetch(self, stream: Emitted) -> None:
        builder, first, end = self.builder, self.word(stream, NEXT), self.word(stream, END)
        with builder.if_then(builder.icmp_signed("<", first, end)):
            stop = builder.add(first, self.word(stream, STEP))
            builder.store(stop, builder.gep(stream, [I64(NEXT)]))
            with cgutils.for_range_slice(builder, first, stop, I64(LINE_BYTES)) as (address, _):
                prefetch(builder, builder.inttoptr(address, I8.as_pointer()))
            with (
                builder.if_then(builder.icmp_signed(">=", stop, end), likely=False),
                builder.if_then(builder.icmp_signed("<", end, self.word(stream, LAST_END))),
            ):
                next_end = builder.add(end, self.word(stream, STRIDE))
                builder.store(next_end, builder.gep(stream, [I64(END)]))
                builder.store(builder.sub(next_end, self.word(stream, WIDTH)), builder.gep(stream, [I64(NEXT)]))

    def accumulate(self, rows: list[Emitted], k: Emitted, b: Emitted, b_step: Emitted) -> None:
        builder = self.builder
        right = [load(builder, self.at(builder.load(b), 0, b_step, vector)) for vector in range(self.vectors)]
        builder.store(builder.gep(builder.load(b), [b_step]), b)
        for row, start in enumerate(rows):
            left = emit_splat(builder, builder.load(builder.gep(start, [k])))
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
