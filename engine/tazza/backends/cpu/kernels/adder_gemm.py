"""Large matrix products by the adder method, which `compiler/adder_tile.py` explains.

It adds one operand to the other, so it is accurate only if they are of one size. Each row of the left one is therefore
scaled to the length of the right one's columns. The plain tile takes whatever would still lose digits: a panel that
is sparse or has a column that is far longer or shorter, and a row whose results are small for the operands' lengths, or
not finite.
"""

import math
from collections.abc import Sequence

from tazza.backends.cpu.compiler.adder_tile import (
    ADDER_ROWS,
    FACTOR,
    FAILED,
    GROUP,
    LEAST,
    ROW_STRIDE,
    START,
    TURN,
    adder_tile,
    power_of_two_below,
)
from tazza.backends.cpu.compiler.jit import Kernel, inline
from tazza.backends.cpu.compiler.primitives import (
    Floats,
    Ints,
    address_of,
    floats_at,
    if_less,
    lane_sum,
    load,
    load_first,
    prefetch,
    splat,
    store,
    store_first,
    zero_bytes,
)
from tazza.backends.cpu.compiler.processor import LANES
from tazza.backends.cpu.compiler.tile import (
    LINE_FLOATS,
    STRETCH,
    TILE_COLUMNS,
    TILE_ROWS,
    prefetching_tile,
    transpose_square,
)
from tazza.backends.cpu.kernels.gemm import (
    ACTIVATIONS,
    activate,
    bind_pack,
    even_block,
    row_parts_for,
)
from tazza.backends.cpu.lowering.adders import (
    NEGLIGIBLE,
    SAMPLING,
    SPARSE_SHARE,
    AdderDense,
    MeasuredPack,
    block_depth_for,
)
from tazza.backends.cpu.lowering.packing import only_panels
from tazza.backends.cpu.runtime.launch import (
    PART,
    PARTS,
    Launch,
    binds,
    ceil_div,
    nth_range,
    parts_for,
    scratch,
    task_range,
)
from tazza.ir import Array

BLOCK_FLOATS = 112 * 1024  # of the scaled rows, which share the second-level cache with two panels
SHORTEST, LONGEST = 1 / 16, 6.0  # columns that the method takes, beside the length that the rows are scaled to
SMALLEST_RESULT = 0.5  # for a row's largest in a panel, beside the typical one of unrelated operands
TINY, HUGE = 1e-20, 1e20  # squared lengths between which nothing overflows or is flushed to zero


@inline
def is_sparse(panel: Floats, squares: Floats, depth: int) -> bool:
    negligible = splat(0.0)
    for v in range(0, TILE_COLUMNS, LANES):
        least = load(squares + v) * (NEGLIGIBLE / depth)
        for p in range(0, depth, SAMPLING):
            x = load(panel + (p * TILE_COLUMNS + v))
            negligible += if_less(x * x, least, 1.0, 0.0)
    count: float = lane_sum(negligible)
    return count > SPARSE_SHARE * TILE_COLUMNS * ceil_div(depth, SAMPLING)


@Kernel
def measure_panels(task: Ints, packed: Floats, panels: int, k: int, block_depth: int) -> None:
    """Fill in the measures that follow the panels of a `MeasuredPack`."""
    start, stop = task_range(task, panels, 1)
    for number in range(start, stop):
        for first in range(0, k, block_depth):
            depth, panel = min(block_depth, k - first), packed + (number * k + first) * TILE_COLUMNS
            starts = packed + (panels * k + 2 * (first // block_depth * panels + number)) * TILE_COLUMNS
            squares, whole = starts + TILE_COLUMNS, depth - depth % GROUP
            zero_bytes(starts, 8 * TILE_COLUMNS)
            for p in range(0, whole, TURN):
                for v in range(0, TILE_COLUMNS, LANES):
                    b = panel + (p * TILE_COLUMNS + v)
                    b0, b1, b2 = load(b), load(b + TILE_COLUMNS), load(b + 2 * TILE_COLUMNS)
                    b3, b4, b5 = load(b + 3 * TILE_COLUMNS), load(b + 4 * TILE_COLUMNS), load(b + 5 * TILE_COLUMNS)
                    store(starts + v, load(starts + v) + (b3 * b4 - b0 * b1))
                    store(squares + v, load(squares + v) + (b0 * b0 + b1 * b1 + b2 * b2 + b3 * b3 + b4 * b4 + b5 * b5))
            for at in range(whole * TILE_COLUMNS, depth * TILE_COLUMNS, LANES):
                x, square = load(panel + at), squares + at % TILE_COLUMNS
                store(square, load(square) + x * x)
            if is_sparse(panel, squares, depth):
                zero_bytes(squares, 4 * TILE_COLUMNS)


@binds(MeasuredPack)
def bind_measured_pack(
    op: MeasuredPack, inputs: Sequence[Array], outputs: Sequence[Array], threads: int
) -> list[Launch]:
    (b,), (packed,) = inputs, outputs
    k, n = b.shape[::-1] if op.transposed else b.shape
    panels = only_panels(packed, k, n)
    packing = bind_pack(op, inputs, [panels], threads)
    return [packing, Launch(measure_panels, [packed, len(panels), k, block_depth_for(k)], packing.parts)]


@inline
def typical_length(measures: Floats, n: int) -> float:
    """The root mean square of the columns' lengths, or NaN if it is too near the ends of a float's range."""
    total = splat(0.0)
    for j in range(0, n, LANES):
        total += load(measures + (j + (j // TILE_COLUMNS + 1) * TILE_COLUMNS))
    square = lane_sum(total) / n
    return math.sqrt(square) if TINY < square < HUGE else math.nan


@inline
def panel_bound(squares: Floats, length: float, depth: int) -> float:
    """The size that a row's largest result in a panel must reach, or 0 if the method cannot take the panel."""
    least, most, fitting, total = (SHORTEST * length) ** 2, (LONGEST * length) ** 2, splat(0.0), splat(0.0)
    for v in range(0, TILE_COLUMNS, LANES):
        square = load(squares + v)
        fitting, total = fitting + if_less(least, square, if_less(square, most, 1.0, 0.0), 0.0), total + square
    typical = (length * length + lane_sum(total) / TILE_COLUMNS) / (2 * math.sqrt(depth))
    return SMALLEST_RESULT * typical if lane_sum(fitting) == TILE_COLUMNS else 0.0


@inline
def scale_row(row: Floats, source: Floats, depth: int, length: float, signs: Floats) -> None:
    """Copy a row, scaled by a power of two to about `length`, and store what the tile needs to know of it."""
    whole, squares, surplus = depth - depth % GROUP, splat(0.0), splat(0.0)
    for group in range(0, whole, GROUP):
        more_squares = more_surplus = splat(0.0)
        for p in range(GROUP // LANES):
            at = group + p * LANES
            x, following = load(source + at), load_first(source + (at + 1), depth - at - 1)
            more_squares, more_surplus = more_squares + x * x, more_surplus + x * load(signs + p * LANES) * following
        squares, surplus = squares + more_squares, surplus + more_surplus
    for at in range(whole, depth, LANES):
        x = load_first(source + at, depth - at)
        squares += x * x
    square = lane_sum(squares)
    if TINY < square < HUGE:
        scale = power_of_two_below(length * math.sqrt(2 / square))
        store_first(row + FACTOR, 1.0 / scale, 1)
        row[START], row[LEAST] = -lane_sum(surplus * scale * scale), 1.0
    else:  # a row of zeros passes, and gives zeros. Any other fails
        scale, nonzero = splat(0.0), 0
        for p in range(depth):
            nonzero += source[p] != 0
        row[START], row[FACTOR], row[LEAST] = math.nan if nonzero else 0.0, 0.0, 0.0
    for p in range(0, depth, LANES):
        store(row + p, load_first(source + p, depth - p) * scale)


@inline
def transpose_rows(block: Floats, a: Floats, stride: int, depth: int, rows: int) -> None:
    """Copy `rows` columns of `a` to the rows of a block."""
    whole_depth, whole_rows = depth - depth % LANES, rows - rows % LANES
    for p in range(0, whole_depth, LANES):
        for i in range(0, whole_rows, LANES):
            transpose_square(block + (i * ROW_STRIDE + p), ROW_STRIDE, a + (p * stride + i), stride)
    for p in range(depth):
        for i in range(whole_rows if p < whole_depth else 0, rows):
            block[i * ROW_STRIDE + p] = a[p * stride + i]


@Kernel
def adder_gemm(
    task: Ints, a: Floats, b: Floats, bias: Floats, addend: Floats, c: Floats, m: int, n: int, k: int,
    transpose_a: int, activation: int, row_parts: int, most_rows: int, block_depth: int,
) -> None:  # fmt: skip
    """Compute this task's part of `c = activation(a @ b + bias + addend)`, where `b` is a `MeasuredPack`."""
    first_row, row_stop = nth_range(task[PART] % row_parts, row_parts, m, ADDER_ROWS)
    first_column, column_stop = nth_range(task[PART] // row_parts, task[PARTS] // row_parts, n, TILE_COLUMNS)
    block_rows = even_block(row_stop - first_row, most_rows, ADDER_ROWS)
    width = ceil_div(n, TILE_COLUMNS) * TILE_COLUMNS
    signs, null, (a_row, a_step) = scratch(task), floats_at(0), (1, m) if transpose_a else (k, 1)
    bound, block = signs + GROUP, signs + 2 * GROUP
    for p in range(GROUP):  # of each depth's product with the next, in the surplus
        signs[p] = (p % TURN == 0) - (p % TURN == 3)
    for i in range(first_row, row_stop, block_rows):
        rows = min(block_rows, row_stop - i)
        pace = min(ceil_div(3 * TILE_COLUMNS, ceil_div(rows, ADDER_ROWS)), LINE_FLOATS)  # the tiles share a panel
        for p in range(0, k, block_depth):
            depth, left, earlier = min(block_depth, k - p), a + (i * a_row + p * a_step), c if p else addend
            measures = b + (k + 2 * (p // block_depth)) * width
            length = typical_length(measures, n)
            if transpose_a:
                transpose_rows(block, left, m, depth, rows)
            for r in range(rows):
                row = block + r * ROW_STRIDE
                scale_row(row, row if transpose_a else left + r * k, depth, length, signs)
            for j in range(first_column, column_stop, TILE_COLUMNS):
                columns, panel, starts = min(TILE_COLUMNS, n - j), b + (j * k + p * TILE_COLUMNS), measures + 2 * j
                own_bias = bias + j if address_of(bias) and not p else null
                bound[0] = panel_bound(starts + TILE_COLUMNS, length, depth)
                for line in range(2 * TILE_COLUMNS, 4 * TILE_COLUMNS, LINE_FLOATS):
                    prefetch(starts + line)
                ahead = panel + k * TILE_COLUMNS
                if j + TILE_COLUMNS >= column_stop and p + depth < k:
                    ahead = b + (first_column * k + (p + depth) * TILE_COLUMNS)
                for r in range(0, rows, ADDER_ROWS):
                    stop, at = min(r + ADDER_ROWS, rows), (i + r) * n + j
                    if bound[0]:
                        adder_tile(
                            stop - r, columns, depth, block + r * ROW_STRIDE, 0, 0, panel, 0, own_bias,
                            earlier + at if address_of(earlier) else null, c + at, n, ahead, pace, starts, bound,
                        )  # fmt: skip
                    start = r
                    for end in range(r, stop + 1):  # each run of failed rows goes to the plain tile
                        if end < stop and (not bound[0] or block[end * ROW_STRIDE + FAILED]):
                            continue
                        if start < end:
                            run, fetched = (i + start) * n + j, 0 if bound[0] else pace * STRETCH // 3
                            prefetching_tile(
                                end - start, columns, depth, left + start * a_row, a_row, a_step, panel, TILE_COLUMNS,
                                own_bias, earlier + run if address_of(earlier) else null, c + run, n,
                                ahead, 1, fetched, 0, fetched,
                            )  # fmt: skip
                        start = end + 1
                    if activation and p + depth == k:
                        activate(c + at, n, stop - r, columns, activation)
                    ahead = ahead + pace * (depth // 3)


@binds(AdderDense)
def bind_adder_dense(op: AdderDense, inputs: Sequence[Array], outputs: Sequence[Array], threads: int) -> Launch:
    (a, b, *terms), (c,), dense = inputs, outputs, op.dense
    (m, n), k = c.shape, a.shape[not dense.product.transpose_a]
    parts, depth = parts_for((m + TILE_ROWS) * n * k / LANES, threads), block_depth_for(k)
    operands = a, b, terms[0] if dense.bias else None, terms[-1] if dense.addend else None, c, m, n, k
    blocks = row_parts_for(m, n, parts, packs_left=True), BLOCK_FLOATS // depth, depth
    return Launch(adder_gemm, [*operands, dense.product.transpose_a, ACTIVATIONS[dense.activation], *blocks], parts)
