"""Matrix products: tiles over a block of the left operand and a panel of the right, both in the second-level cache."""

from collections.abc import Sequence

from tazza.backends.cpu.functions import sigmoid, tanh
from tazza.backends.cpu.host import LANES
from tazza.backends.cpu.jit import Kernel, inline
from tazza.backends.cpu.launch import (
    PART,
    PARTS,
    SCRATCH_FLOATS,
    Launch,
    binds,
    ceil_div,
    nth_range,
    parts_for,
    scratch,
    share,
)
from tazza.backends.cpu.packing import Pack, PackedDense
from tazza.backends.cpu.primitives import (
    Floats,
    Ints,
    address_of,
    copy_bytes,
    floats_at,
    load_first,
    maximum,
    prefetch,
    store,
    store_first,
)
from tazza.backends.cpu.tile import LINE_FLOATS, TILE_COLUMNS, TILE_ROWS, TILE_VECTORS, multiply_tile, transpose_square
from tazza.ir import Array
from tazza.ops.elementwise import Relu, Sigmoid, Tanh
from tazza.passes.fuse import Dense

BLOCK_ROWS, BLOCK_DEPTH = 44 * TILE_ROWS, 512
assert (BLOCK_ROWS + TILE_COLUMNS) * BLOCK_DEPTH <= SCRATCH_FLOATS

PLAIN, TRANSPOSED, PACKED, IN_PLACE = range(4)  # the right operand; IN_PLACE is plain, and not worth packing
NONE, RELU, SIGMOID, TANH = range(4)
ACTIVATIONS = {None: NONE, Relu(): RELU, Sigmoid(): SIGMOID, Tanh(): TANH}


@inline
def even_block(count: int, most: int, grain: int) -> int:
    """The size that cuts `count` into the fewest equal blocks of up to `most`."""
    return max(ceil_div(ceil_div(count, max(ceil_div(count, most), 1)), grain), 1) * grain


@inline
def pack_plain(panel: Floats, b: Floats, stride: int, depth: int, columns: int) -> None:
    for p in range(depth):
        for j in range(0, TILE_COLUMNS, LANES):
            store(panel + (p * TILE_COLUMNS + j), load_first(b + (p * stride + j), columns - j))


@inline
def pack_transposed(panel: Floats, b: Floats, stride: int, depth: int, columns: int) -> None:
    """One vector's width of a panel, from the first `columns` rows of `b`."""
    whole = depth - depth % LANES if columns >= LANES else 0
    for p in range(0, whole, LANES):
        transpose_square(panel + p * TILE_COLUMNS, TILE_COLUMNS, b + p, stride)
    for p in range(whole, depth):
        store(panel + p * TILE_COLUMNS, 0.0)
        for j in range(min(columns, LANES)):
            panel[p * TILE_COLUMNS + j] = b[j * stride + p]


@inline
def pack_left(block: Floats, a: Floats, stride: int, depth: int, rows: int) -> None:
    """A transposed left operand as `[tile, depth, TILE_ROWS]`."""
    whole = rows - rows % TILE_ROWS
    for first in range(0, depth, 8):  # a few rows of `a` at a time, so that both sides move along cache lines
        stop = min(first + 8, depth)
        for i in range(0, whole, TILE_ROWS):
            for p in range(first, stop):
                prefetch(a + ((p + 8) * stride + i))
                copy_bytes(block + (i * depth + p * TILE_ROWS), a + (p * stride + i), 4 * TILE_ROWS)
    for i in range(whole, rows):
        for p in range(depth):
            block[whole * depth + p * TILE_ROWS + i - whole] = a[p * stride + i]


@inline
def prefetch_rows(first: Floats, stride: int, width: int, start: int, stop: int) -> None:
    for row in range(start, stop):
        for j in range(0, width, LINE_FLOATS):
            prefetch(first + (row * stride + j))


@inline
def activate(c: Floats, stride: int, rows: int, columns: int, activation: int) -> None:
    for row in range(rows):
        for j in range(0, columns, LANES):
            x = load_first(c + (row * stride + j), columns - j)
            y = maximum(x, 0.0) if activation == RELU else sigmoid(x) if activation == SIGMOID else tanh(x)
            store_first(c + (row * stride + j), y, columns - j)


@inline
def panel_source(b: Floats, layout: int, n: int, k: int, j: int, p: int) -> tuple[Floats, int]:
    """Where the panel at column `j` and depth `p` starts in `b`, and the stride there."""
    if layout == PACKED:
        return b + (j * k + p * TILE_COLUMNS), TILE_COLUMNS
    return (b + (j * k + p), k) if layout == TRANSPOSED else (b + (p * n + j), n)


@Kernel
def gemm(
    task: Ints,
    a: Floats,
    b: Floats,
    bias: Floats,
    addend: Floats,
    c: Floats,
    m: int,
    n: int,
    k: int,
    transpose_a: int,
    layout: int,
    activation: int,
    row_parts: int,
) -> None:
    first_row, row_stop = nth_range(task[PART] % row_parts, row_parts, m, TILE_ROWS)
    first_column, column_stop = nth_range(task[PART] // row_parts, task[PARTS] // row_parts, n, TILE_COLUMNS)
    block_rows, block_depth = even_block(row_stop - first_row, BLOCK_ROWS, TILE_ROWS), even_block(k, BLOCK_DEPTH, LANES)
    own_panel, null = scratch(task), floats_at(0)
    own_block = own_panel + BLOCK_DEPTH * TILE_COLUMNS
    for i in range(first_row, row_stop, block_rows):
        rows = min(block_rows, row_stop - i)
        for p in range(0, max(k, 1), block_depth):
            depth = min(block_depth, k - p)
            left, left_row, left_step, tile_stride = a + (i * k + p), k, 1, k
            if transpose_a:
                pack_left(own_block, a + (p * m + i), m, depth, rows)
                left, left_row, left_step, tile_stride = own_block, 1, TILE_ROWS, depth
            earlier = c if p else addend
            for j in range(first_column, column_stop, TILE_COLUMNS):
                columns = min(TILE_COLUMNS, n - j)
                panel, step = panel_source(b, layout, n, k, j, p)
                if layout == TRANSPOSED:
                    for v in range(0, columns, LANES):
                        pack_transposed(own_panel + v, panel + v * k, k, depth, columns - v)
                    panel, step = own_panel, TILE_COLUMNS
                elif layout == PLAIN or (layout == IN_PLACE and columns % LANES):
                    pack_plain(own_panel, panel, n, depth, columns)
                    panel, step = own_panel, TILE_COLUMNS

                # While this panel is in use, each tile fetches its share of the next one.
                wraps = j + TILE_COLUMNS >= column_stop
                next_j, next_p = (first_column, p + depth) if wraps else (j + TILE_COLUMNS, p)
                ahead, stride = panel_source(b, layout, n, k, next_j, next_p)
                height, width = (TILE_COLUMNS, depth) if layout == TRANSPOSED else (depth, TILE_COLUMNS)
                quota = ceil_div(height, ceil_div(rows, TILE_ROWS)) if next_p < k and n * k > 65536 and rows > 24 else 0

                for r in range(0, rows, TILE_ROWS):
                    fetched = r // TILE_ROWS * quota
                    prefetch_rows(ahead, stride, width, fetched, min(fetched + quota, height))
                    tile_rows, at = min(TILE_ROWS, rows - r), (i + r) * n + j
                    multiply_tile(
                        tile_rows, columns, depth, left + r * tile_stride, left_row, left_step, panel, step,
                        bias + j if address_of(bias) and not p else null,
                        earlier + at if address_of(earlier) else null,
                        c + at, n,
                    )  # fmt: skip
                    if activation and p + depth == k:
                        activate(c + at, n, tile_rows, columns, activation)


@binds(Dense, PackedDense)
def bind_dense(op: Dense | PackedDense, inputs: Sequence[Array], outputs: Sequence[Array], threads: int) -> Launch:
    dense = op.dense if isinstance(op, PackedDense) else op
    (a, b, *terms), (c,), product = inputs, outputs, dense.product
    (m, n), k = c.shape, a.shape[not product.transpose_a]
    in_place = m <= TILE_ROWS or b.size <= 16384
    layout = PACKED if op is not dense else TRANSPOSED if product.transpose_b else IN_PLACE if in_place else PLAIN
    parts = parts_for((m + TILE_ROWS) * n * k / LANES, threads)
    bias, addend = terms[0] if dense.bias else None, terms[-1] if dense.addend else None
    options = product.transpose_a, layout, ACTIVATIONS[dense.activation], _row_parts(m, n, parts, product.transpose_a)
    return Launch(gemm, [a, b, bias, addend, c, m, n, k, *options], parts)


def _row_parts(m: int, n: int, parts: int, transpose_a: bool) -> int:
    """Of the grids with `parts` cells, the one whose largest cell costs least, packing included."""

    def cost(row_parts: int) -> float:
        rows = -(-m // (row_parts * TILE_ROWS)) * TILE_ROWS
        columns = -(-n // (parts // row_parts * TILE_COLUMNS)) * TILE_COLUMNS
        return (rows + TILE_ROWS * -(-rows // BLOCK_ROWS)) * (columns + LANES * transpose_a)

    return min((count for count in range(1, parts + 1) if parts % count == 0), key=cost)


@Kernel
def pack(task: Ints, b: Floats, packed: Floats, panels: int, k: int, n: int, transposed: int, gates: int) -> None:
    start, stop = share(task, panels, 1)
    width = n // gates
    for number in range(start, stop):
        panel, j = packed + number * k * TILE_COLUMNS, number * TILE_COLUMNS
        if not transposed:
            pack_plain(panel, b + j, n, k, n - j)
            continue
        for v in range(TILE_VECTORS):
            vector = number * TILE_VECTORS + v
            gate, unit = vector % gates, vector // gates * LANES
            pack_transposed(panel + v * LANES, b + (gate * width + unit) * k, k, k, width - unit)


@binds(Pack)
def bind_pack(op: Pack, inputs: Sequence[Array], outputs: Sequence[Array], threads: int) -> Launch:
    (b,), (packed,) = inputs, outputs
    n = b.shape[not op.transposed]
    return Launch(pack, [b, packed, *packed.shape[:2], n, op.transposed, op.gates], parts_for(b.size / 2, threads))
