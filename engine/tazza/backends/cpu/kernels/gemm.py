"""Matrix products: tiles over a block of the left operand and a panel of the right, both in the second-level cache."""

from collections.abc import Sequence

from tazza.backends.cpu.compiler.elementary import sigmoid, tanh
from tazza.backends.cpu.compiler.jit import Kernel, inline, not_inline
from tazza.backends.cpu.compiler.primitives import (
    Floats,
    Ints,
    add_pairs,
    address_of,
    copy_bytes,
    floats_at,
    load,
    load_first,
    maximum,
    prefetch,
    splat,
    store,
    store_first,
)
from tazza.backends.cpu.compiler.processor import LANES
from tazza.backends.cpu.compiler.tile import (
    LINE_FLOATS,
    STRETCH,
    TILE_COLUMNS,
    TILE_ROWS,
    TILE_VECTORS,
    prefetching_tile,
    transpose_square,
)
from tazza.backends.cpu.lowering.blocking import BLOCK_DEPTH, BLOCK_ROWS, CACHED_WEIGHT_FLOATS, IN_PLACE_FLOATS
from tazza.backends.cpu.lowering.packing import Pack, PackedDense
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
from tazza.ops.elementwise import Relu, Sigmoid, Tanh
from tazza.passes.fuse import Dense

DOT_ROWS = 8  # up to here, transposing the right operand costs more than summing across lanes

PLAIN, TRANSPOSED, PACKED, IN_PLACE = range(4)  # the right operand; IN_PLACE is plain, and not worth packing
NONE, RELU, SIGMOID, TANH = range(4)
ACTIVATIONS = {None: NONE, Relu(): RELU, Sigmoid(): SIGMOID, Tanh(): TANH}


@inline
def even_block(count: int, most: int, grain: int) -> int:
    """The size that cuts `count` into the fewest equal blocks of up to `most`."""
    return max(ceil_div(ceil_div(count, max(ceil_div(count, most), 1)), grain), 1) * grain


@inline
def pack_plain(panel: Floats, b: Floats, stride: int, depth: int, columns: int) -> None:
    """Copy `columns` columns of `b` into a panel, padded with zeros."""
    for p in range(depth):
        for j in range(0, TILE_COLUMNS, LANES):
            store(panel + (p * TILE_COLUMNS + j), load_first(b + (p * stride + j), columns - j))


@inline
def pack_transposed(panel: Floats, b: Floats, stride: int, depth: int, columns: int) -> None:
    """Fill one vector's width of a panel from the first `columns` rows of `b`."""
    whole = depth - depth % LANES if columns >= LANES else 0
    for p in range(0, whole, LANES):
        transpose_square(panel + p * TILE_COLUMNS, TILE_COLUMNS, b + p, stride)
    for p in range(whole, depth):
        store(panel + p * TILE_COLUMNS, 0.0)
        for j in range(min(columns, LANES)):
            panel[p * TILE_COLUMNS + j] = b[j * stride + p]


@inline
def pack_left(block: Floats, a: Floats, stride: int, depth: int, rows: int) -> None:
    """Lay a transposed left operand out as `[tile, depth, TILE_ROWS]`."""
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
def tile_height(rows: int) -> int:
    """Choose the next tile's height. The last two share their rows evenly, since a low tile waits for its operand."""
    return rows if rows <= TILE_ROWS else min((rows + 1) // 2, TILE_ROWS)


@not_inline  # or its constants are loaded again after every tile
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
    most_rows: int,
    most_depth: int,
) -> None:
    """Compute this task's part of `c = activation(a @ b + bias + addend)`."""
    first_row, row_stop = nth_range(task[PART] % row_parts, row_parts, m, TILE_ROWS)
    first_column, column_stop = nth_range(task[PART] // row_parts, task[PARTS] // row_parts, n, TILE_COLUMNS)
    block_rows, block_depth = even_block(row_stop - first_row, most_rows, TILE_ROWS), even_block(k, most_depth, STRETCH)
    own_panel, null = scratch(task), floats_at(0)
    own_block = own_panel + block_depth * TILE_COLUMNS
    height, width = (TILE_COLUMNS, STRETCH) if layout == TRANSPOSED else (STRETCH, TILE_COLUMNS)  # of a stretch in `b`
    tiles = ceil_div(block_rows, TILE_ROWS)
    quota = ceil_div(height, tiles) if n * k > CACHED_WEIGHT_FLOATS and tiles > 1 else 0
    for i in range(first_row, row_stop, block_rows):
        rows = min(block_rows, row_stop - i)
        for p in range(0, max(k, 1), block_depth):
            depth = min(block_depth, k - p)
            left, left_row, left_step, tile_stride = a + (i * k + p), k, 1, k
            if transpose_a == IN_PLACE:
                left, left_row, left_step, tile_stride = a + (p * m + i), 1, m, 1
            elif transpose_a:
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
                ahead_step, unfetched = STRETCH if layout == TRANSPOSED else STRETCH * stride, height * (next_p < k)
                r = 0
                while r < rows:
                    tile_rows, at = min(TILE_ROWS, rows - r) if transpose_a else tile_height(rows - r), (i + r) * n + j
                    prefetching_tile(
                        tile_rows, columns, depth, left + r * tile_stride, left_row, left_step, panel, step,
                        bias + j if address_of(bias) and not p else null,
                        earlier + at if address_of(earlier) else null,
                        c + at, n, ahead, min(quota, unfetched), width, stride, ahead_step,
                    )  # fmt: skip
                    if activation and p + depth == k:
                        activate(c + at, n, tile_rows, columns, activation)
                    r, ahead, unfetched = r + tile_rows, ahead + quota * stride, unfetched - quota


@Kernel
def dot_products(
    task: Ints, a: Floats, b: Floats, bias: Floats, addend: Floats, c: Floats, m: int, n: int, k: int, activation: int
) -> None:
    """Multiply a few rows by a transposed `b`, which is read once and where it lies, four of its rows at a time."""
    start, stop = task_range(task, n, LINE_FLOATS)
    whole, rest, pace = k - k % LANES, k % LANES, ceil_div(4 * LANES, m)
    for j in range(start, stop, 4):
        count = min(stop - j, 4)
        b0, b1, b2, b3 = b + j * k, b + min(j + 1, n - 1) * k, b + min(j + 2, n - 1) * k, b + min(j + 3, n - 1) * k
        ahead = b0 + 4 * k
        for i in range(m):
            row, s0, s1, s2, s3 = a + i * k, splat(0.0), splat(0.0), splat(0.0), splat(0.0)
            for p in range(0, whole, LANES):
                prefetch(ahead)
                x, ahead = load(row + p), ahead + pace
                s0, s1, s2, s3 = (
                    s0 + x * load(b0 + p),
                    s1 + x * load(b1 + p),
                    s2 + x * load(b2 + p),
                    s3 + x * load(b3 + p),
                )
            if rest:
                x = load_first(row + whole, rest)
                s0, s1 = s0 + x * load_first(b0 + whole, rest), s1 + x * load_first(b1 + whole, rest)
                s2, s3 = s2 + x * load_first(b2 + whole, rest), s3 + x * load_first(b3 + whole, rest)
            sums = add_pairs(add_pairs(s0, s1), add_pairs(s2, s3))
            for _ in range(LANES // 8):  # 16, 8 or 4 lanes become four
                sums = add_pairs(sums, sums)
            if address_of(bias):
                sums += load_first(bias + j, count)
            if address_of(addend):
                sums += load_first(addend + (i * n + j), count)
            store_first(c + (i * n + j), sums, count)
    if activation:
        activate(c + start, n, m, stop - start, activation)


@binds(Dense, PackedDense)
def bind_dense(op: Dense | PackedDense, inputs: Sequence[Array], outputs: Sequence[Array], threads: int) -> Launch:
    dense = op.dense if isinstance(op, PackedDense) else op
    (a, b, *terms), (c,), product = inputs, outputs, dense.product
    (m, n), k = c.shape, a.shape[not product.transpose_a]
    parts = parts_for((m + TILE_ROWS) * n * k / LANES, threads)
    operands = a, b, terms[0] if dense.bias else None, terms[-1] if dense.addend else None, c, m, n, k
    activation = ACTIVATIONS[dense.activation]
    if op is dense and product.transpose_b and not product.transpose_a and m <= DOT_ROWS:
        return Launch(dot_products, [*operands, activation], parts)
    # A shallow product is bound by its result's traffic, which is quickest along a few rows at a time.
    is_shallow = k <= STRETCH and (op is not dense or not product.transpose_b)
    in_place = is_shallow or m <= TILE_ROWS or b.size <= IN_PLACE_FLOATS
    layout = PACKED if op is not dense else TRANSPOSED if product.transpose_b else IN_PLACE if in_place else PLAIN
    left = PLAIN if not product.transpose_a else IN_PLACE if is_shallow or a.size <= IN_PLACE_FLOATS else TRANSPOSED
    rows, depth = BLOCK_ROWS, BLOCK_DEPTH
    if is_shallow:
        rows = 2 * TILE_ROWS
    elif layout == PLAIN and m <= BLOCK_ROWS // 2 and k > BLOCK_DEPTH // 2:  # fewer rows of `b` in flight at once
        depth = BLOCK_DEPTH // 4
    elif layout == PACKED and m <= BLOCK_ROWS // 2:  # fewer passes over the result, in no more of the cache
        depth = BLOCK_DEPTH * 13 // 8
    elif left == TRANSPOSED and layout != PACKED:  # as large a block, which takes fewer passes over `b`
        rows, depth = 2 * BLOCK_ROWS, BLOCK_DEPTH // 2
    return Launch(
        gemm, [*operands, left, layout, activation, row_parts_for(m, n, parts, product.transpose_a), rows, depth], parts
    )


def row_parts_for(m: int, n: int, parts: int, packs_left: bool) -> int:
    """Choose the rows of a grid of `parts` cells, so that its largest cell costs least, packing included."""

    def cost(row_parts: int) -> float:
        rows = -(-m // (row_parts * TILE_ROWS)) * TILE_ROWS
        columns = -(-n // (parts // row_parts * TILE_COLUMNS)) * TILE_COLUMNS
        return (rows + TILE_ROWS * -(-rows // BLOCK_ROWS)) * (columns + LANES * packs_left)

    return min((count for count in range(1, parts + 1) if parts % count == 0), key=cost)


@Kernel
def pack(task: Ints, b: Floats, packed: Floats, panels: int, k: int, n: int, transposed: int, gates: int) -> None:
    """Lay out the right operand of a product as `Pack` describes."""
    start, stop = task_range(task, panels, 1)
    width = n // gates
    if not transposed:
        for p in range(0, k, 8):  # along the rows of `b`, which the processor prefetches by itself
            for j in range(start * TILE_COLUMNS, stop * TILE_COLUMNS, TILE_COLUMNS):
                pack_plain(packed + (j * k + p * TILE_COLUMNS), b + (p * n + j), n, min(8, k - p), n - j)
        return
    for number in range(start, stop):
        panel = packed + number * k * TILE_COLUMNS
        for v in range(TILE_VECTORS):
            vector = number * TILE_VECTORS + v
            gate, unit = vector % gates, vector // gates * LANES
            pack_transposed(panel + v * LANES, b + (gate * width + unit) * k, k, k, width - unit)


@binds(Pack)
def bind_pack(op: Pack, inputs: Sequence[Array], outputs: Sequence[Array], threads: int) -> Launch:
    (b,), (packed,) = inputs, outputs
    n = b.shape[not op.transposed]
    return Launch(pack, [b, packed, *packed.shape[:2], n, op.transposed, op.gates], parts_for(b.size / 2, threads))
