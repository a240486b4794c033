"""Attention over blocks of keys. `attention_blocks.py` has the layout and the words.

A panel first tries its softmax without a shift. The weights then come straight out of the product's registers, and
nothing is rescaled. From the first block that has a mask, or whose sums leave a safe range, the panel subtracts its
running maximum instead.
"""

from collections.abc import Sequence
from typing import NamedTuple

from tazza.backends.cpu.compiler.attention_primitives import copy_rows, quick_exp, transpose_rows, zeros_at_start
from tazza.backends.cpu.compiler.attention_tile import (
    PAIRED_PITCH,
    PAIRED_ROWS,
    PANEL,
    powers_by_pairs,
    powers_of_product,
)
from tazza.backends.cpu.compiler.elementary import LOG2_E
from tazza.backends.cpu.compiler.jit import Kernel, inline
from tazza.backends.cpu.compiler.primitives import (
    Floats,
    Ints,
    address_of,
    floats_at,
    if_less,
    if_zero,
    ints_at,
    load,
    maximum,
    splat,
    store,
    zero_bytes,
)
from tazza.backends.cpu.compiler.processor import HAS_SPARE_ADDERS, LANES
from tazza.backends.cpu.kernels.attention_blocks import (
    BAND,
    BAND_FLOATS,
    BAND_WORDS,
    BLOCK_KEYS,
    LOWEST,
    MASK_FLOATS,
    METHOD,
    STREAM_FLOATS,
    UNTOUCHED,
    add_to_queries,
    block_size,
    chunk_size,
    describe_bands,
    hide,
    keys_reached,
    multiply_keys,
    padded,
    panel_range,
    plan_prefetch,
)
from tazza.backends.cpu.kernels.attention_decode import FEW_QUERIES, launch_few_queries
from tazza.backends.cpu.kernels.attention_gradient import launch_gradient
from tazza.backends.cpu.kernels.attention_pairs import (
    LEAST_DIM,
    LEAST_QUERIES,
    balancing_factor,
    measure_columns,
    typical_square,
)
from tazza.backends.cpu.kernels.attention_plan import (
    BOUNDS,
    DIM,
    GROUPS,
    HEADS,
    MASK,
    QUERIES,
    TOKEN,
    WIDTH,
    K,
    Q,
    V,
    Y,
    own_memory,
    place,
    plan,
    working_memory,
)
from tazza.backends.cpu.lowering.attention import StridedAttention
from tazza.backends.cpu.runtime.launch import Launch, binds, ceil_div, parts_for
from tazza.ir import Array
from tazza.ops.attention import AttentionGrad

# Without a shift, a query's sum must stay between these, far from both ends of float32.
LEAST_SUM, MOST_SUM = 2.0**-40, 2.0**40

# A panel's method says how its queries are packed: not yet, in powers of two, the same and fit for pairs, or plainly.
UNPACKED, UNSHIFTED, PAIRED, SHIFTED = range(4)


class Memory(NamedTuple):
    """A task's memory. The arrays from `q_columns` on have a place for each query of a chunk."""

    streams: Ints
    scores: Floats
    factors: Floats
    masking: Floats
    staging: Floats
    k_columns: Floats
    k_starts: Floats
    v_rows: Floats
    q_columns: Floats
    q_starts: Floats
    results: Floats
    shifts: Floats
    sums: Floats
    bands: Ints


@inline
def lay_out(start: Floats, k_pitch: int, v_pitch: int, chunk: int) -> Memory:
    scores = start + STREAM_FLOATS
    factors = scores + BLOCK_KEYS * PANEL
    masking = factors + PANEL
    staging = masking + MASK_FLOATS
    k_columns = staging + BLOCK_KEYS * k_pitch
    k_starts = k_columns + PAIRED_PITCH * k_pitch
    v_rows = k_starts + BLOCK_KEYS
    q_columns = v_rows + BLOCK_KEYS * v_pitch
    q_starts = q_columns + chunk * k_pitch
    results = q_starts + chunk
    shifts = results + chunk * v_pitch
    return Memory(
        ints_at(address_of(start)), scores, factors, masking, staging, k_columns, k_starts, v_rows,
        q_columns, q_starts, results, shifts, shifts + chunk, ints_at(address_of(shifts + 2 * chunk)),
    )  # fmt: skip


def memory_floats(k_pitch: int, v_pitch: int, chunk: int) -> int:
    """Count the floats that `lay_out` takes."""
    for_block = BLOCK_KEYS * (PANEL + k_pitch + 1 + v_pitch) + PAIRED_PITCH * k_pitch
    return STREAM_FLOATS + PANEL + MASK_FLOATS + for_block + chunk * (k_pitch + v_pitch + 3 + BAND_FLOATS)


@inline
def pack_columns(
    columns: Floats, pitch: int, source: Floats, stride: int, rows: int, dim: int, factor: float, staging: Floats
) -> None:
    copy_rows(staging, padded(dim), source, stride, rows, dim, factor, 0)
    transpose_rows(columns, pitch, staging, padded(dim), rows, dim)


@inline
def is_unmasked(bands: Ints, queries: int, keys: int) -> bool:
    """Tell whether all of a panel's queries see the first `keys` keys as they are."""
    untouched = keys
    for band in range(ceil_div(queries, BAND)):
        untouched = min(untouched, bands[band * BAND_WORDS + UNTOUCHED])
    return untouched == keys


@inline
def accept_totals(totals: Floats, shifts: Floats, sums: Floats, queries: int) -> bool:
    """Add a block's totals to a panel's sums if they can do without a shift, and tell whether they can."""
    for j in range(0, queries, LANES):
        total = load(sums + j) + load(totals + j)
        is_outside = if_less(total, MOST_SUM, if_less(LEAST_SUM, total, 0.0, 1.0), 1.0)
        if zeros_at_start(is_outside) < min(queries - j, LANES):
            return False
    for j in range(0, queries, LANES):
        store(sums + j, load(sums + j) + load(totals + j))
        store(shifts + j, 0.0)
    return True


@inline
def exponentiate(scores: Floats, keys: int, shifts: Floats, sums: Floats, factors: Floats) -> None:
    """Turn one vector of queries' scores into weights. `factors` bring what they have summed to the new shifts."""
    a = b = c = d = old = load(shifts)
    for key in range(0, keys - 3, 4):
        at = scores + key * PANEL
        a, b = maximum(a, load(at)), maximum(b, load(at + PANEL))
        c, d = maximum(c, load(at + 2 * PANEL)), maximum(d, load(at + 3 * PANEL))
    for key in range(keys & -4, keys):
        a = maximum(a, load(scores + key * PANEL))
    shift, total = maximum(maximum(a, b), maximum(c, d)), splat(0.0)
    for key in range(keys):
        weights = quick_exp(load(scores + key * PANEL) - shift)
        store(scores + key * PANEL, weights)
        total += weights
    factor = quick_exp(old - shift)
    store(shifts, shift)
    store(sums, load(sums) * factor + total)
    store(factors, factor)


@inline
def write_results(y: Floats, stride: int, statistics: Floats, own: Memory, start: int, rows: int, width: int) -> None:
    """Write the results of the panel at `start`, and its statistics unless they are null."""
    sums, results = own.sums + start, own.results + start * padded(width)
    for j in range(0, rows, LANES):
        total = if_zero(load(sums + j), 1.0, load(sums + j))  # zero where all keys are masked
        store(sums + j, total)
        store(own.factors + j, 1.0 / total)
    for row in range(rows):
        copy_rows(y + row * stride, 0, results + row * padded(width), 0, 1, width, own.factors[row], 0)
        if address_of(statistics):
            statistics[2 * row], statistics[2 * row + 1] = own.shifts[start + row], sums[row]


@inline
def locate(table: Ints, number: int) -> tuple[int, int, int, int]:
    """Find a panel's item in the batch, its head, its head's group and its first query."""
    panels, heads = ceil_div(table[QUERIES], PANEL), table[HEADS]
    head = number // panels % heads
    return number // panels // heads, head, head * table[GROUPS] // heads, number % panels * PANEL


@Kernel
def attention(
    task: Ints, table: Ints, q: Floats, k: Floats, v: Floats, mask: Floats, bounds: Ints, y: Floats, statistics: Floats,
    memory: Floats, floats: int, chunk: int, scale: float,
) -> None:  # fmt: skip
    queries, dim, width, null = table[QUERIES], table[DIM], table[WIDTH], floats_at(0)
    q_stride, k_stride, v_stride, y_stride = table[Q + TOKEN], table[K + TOKEN], table[V + TOKEN], table[Y + TOKEN]
    k_pitch, v_pitch = padded(dim), padded(width)
    own = lay_out(own_memory(task, memory, floats), k_pitch, v_pitch, chunk)
    streams, scores, factors = own.streams, own.scores, own.factors
    zero_bytes(streams, 4 * STREAM_FLOATS)

    number, stop = panel_range(task, table, bounds)
    while number < stop:
        item, head, group, top = locate(table, number)
        rows = min(queries - top, chunk, (stop - number) * PANEL)
        number += ceil_div(rows, PANEL)
        next_item, next_head, next_group, next_top = locate(table, number)
        own_q, own_bounds = q + place(table, Q, item, head, top), bounds + place(table, BOUNDS, item, head, top)
        own_k, own_v = k + place(table, K, item, group, 0), v + place(table, V, item, group, 0)
        keys = describe_bands(own.bands, own_bounds, rows)
        block, is_trying, balance = block_size(keys, BLOCK_KEYS), True, 0.0
        if HAS_SPARE_ADDERS and rows >= LEAST_QUERIES and dim >= LEAST_DIM:
            q_square = typical_square(own_q, q_stride, rows, dim) * (scale * LOG2_E) ** 2
            balance = balancing_factor(q_square, typical_square(own_k, k_stride, keys, dim))

        for first in range(0, max(keys, 1), block):
            count, block_k, block_v = min(keys - first, block), own_k + first * k_stride, own_v + first * v_stride
            copy_rows(own.v_rows, v_pitch, block_v, v_stride, count, width, 1.0, 0)
            lefts, left_row, left_step, are_keys_fit = block_k, k_stride, 1, False
            if balance and is_trying:
                pack_columns(own.k_columns, PAIRED_PITCH, block_k, k_stride, count, dim, balance, own.staging)
                lefts, left_row, left_step = own.k_columns, 1, PAIRED_PITCH
                are_keys_fit = not count % PAIRED_ROWS and measure_columns(own.k_starts, lefts, left_step, count, dim)
            next_k, next_v, ahead = block_k + block * k_stride, block_v + block * v_stride, keys - first - block
            if ahead <= 0 and number < stop:
                next_k, ahead = k + place(table, K, next_item, next_group, 0), keys
                next_v = v + place(table, V, next_item, next_group, 0)
            plan_prefetch(streams, 0, next_k, k_stride, min(ahead, block), dim)
            plan_prefetch(streams, 1, next_v, v_stride, min(ahead, block), width)

            for start in range(0, rows, PANEL):
                size, bands = min(rows - start, PANEL), own.bands + start // BAND * BAND_WORDS
                reach = keys_reached(bands, size - 1, first, count + 1)
                if first and not reach:
                    continue
                panel, panel_q = own.q_columns + start * k_pitch, own_q + start * q_stride
                results, shifts, sums = own.results + start * v_pitch, own.shifts + start, own.sums + start
                panel_y, starts = y + place(table, Y, item, head, top + start), own.q_starts + start
                if not first:
                    zero_bytes(results, 4 * size * v_pitch)
                    for j in range(0, size, LANES):
                        store(shifts + j, LOWEST)  # finite, so that scores of minus infinity get a weight of 0
                        store(sums + j, 0.0)
                if start + PANEL < rows and not first:
                    plan_prefetch(streams, 2, panel_q + PANEL * q_stride, q_stride, PANEL, dim)
                elif start + PANEL >= rows and first + block >= keys:
                    plan_prefetch(streams, 2, q + place(table, Q, next_item, next_head, next_top), q_stride, PANEL, dim)
                if reach <= count:
                    plan_prefetch(streams, 3, panel_y, y_stride, size, width)

                is_weighed = False
                if is_trying and bands[METHOD] != SHIFTED and is_unmasked(bands, size, first + count):
                    if bands[METHOD] == UNPACKED:
                        factor = scale * LOG2_E / (balance or 1.0)
                        pack_columns(panel, PANEL, panel_q, q_stride, size, dim, factor, own.staging)
                        is_fit = balance > 0 and size == PANEL and measure_columns(starts, panel, PANEL, size, dim)
                        bands[METHOD] = PAIRED if is_fit else UNSHIFTED
                    zero_bytes(factors, 4 * PANEL)
                    if HAS_SPARE_ADDERS and are_keys_fit and bands[METHOD] == PAIRED:
                        powers_by_pairs(streams, count, dim, lefts, own.k_starts, panel, starts, scores, factors)
                    else:
                        powers_of_product(
                            streams, count, padded(size), dim, lefts, left_row, left_step, panel, PANEL,
                            scores, PANEL, factors,
                        )  # fmt: skip
                    is_weighed = is_trying = accept_totals(factors, shifts, sums, size)
                if not is_weighed:
                    if bands[METHOD] != SHIFTED:
                        pack_columns(panel, PANEL, panel_q, q_stride, size, dim, scale, own.staging)
                        bands[METHOD] = SHIFTED
                    multiply_keys(streams, scores, block_k, k_stride, panel, dim, bands, size, first, count)
                    for query in range(0, size, BAND):
                        seen = keys_reached(bands, query, first, count)
                        hide(
                            scores + query, bands + query // BAND * BAND_WORDS, own_bounds + 2 * (start + query),
                            mask + place(table, MASK, item, head, top + start + query), table[MASK + TOKEN],
                            min(size - query, BAND), first, seen, own.masking,
                        )  # fmt: skip
                        for j in range(query, min(query + BAND, size), LANES):
                            exponentiate(scores + j, seen, shifts + j, sums + j, factors + j)
                rescaling = null if is_weighed else factors
                add_to_queries(streams, results, rescaling, scores, own.v_rows, v_pitch, bands, size, first, count)
                if reach <= count:
                    row = (item * table[HEADS] + head) * queries + top + start
                    own_statistics = statistics + 2 * row if address_of(statistics) else null
                    write_results(panel_y, y_stride, own_statistics, own, start, size, width)


@binds(StridedAttention)
def bind_attention(
    strided: StridedAttention, inputs: Sequence[Array], outputs: Sequence[Array], threads: int
) -> list[Launch]:
    op, inputs = strided.op, strided.viewed(inputs)
    if isinstance(op, AttentionGrad):
        return launch_gradient(op, inputs, outputs, threads)
    (q, k, v, *extras), (y, *statistics) = inputs, outputs
    table, mask, bounds, find_bounds = plan(op, [q, k, v, y], extras, threads)
    operands = table, q, k, v, mask, bounds, y
    if q.shape[1] <= FEW_QUERIES and not statistics:  # the gradient needs scores that are rounded as its own are
        return [find_bounds, launch_few_queries(operands, op.scale, threads)]
    k_pitch, v_pitch = padded(q.shape[3]), padded(v.shape[3])
    pitches = k_pitch + v_pitch
    chunk, parts = chunk_size(q.shape[1], pitches), parts_for(pitches * y[..., :1].size * k.shape[1] / 32, threads)
    floats = memory_floats(k_pitch, v_pitch, chunk)
    arguments = [*operands, statistics[0] if statistics else None, *working_memory(floats, parts), chunk, op.scale]
    return [find_bounds, Launch(attention, arguments, parts)]
