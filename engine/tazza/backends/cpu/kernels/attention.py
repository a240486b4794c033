"""Attention over blocks of keys. `attention_blocks.py` has the layout and the words.

A panel first tries its softmax without a shift. The weights then come straight out of the product's registers, and
nothing is rescaled. From the first block that has a mask, or whose sums leave a safe range, the panel subtracts its
running maximum instead.
"""

from collections.abc import Sequence

from tazza.backends.cpu.compiler.attention_primitives import copy_rows, quick_exp, transpose_rows, zeros_at_start
from tazza.backends.cpu.compiler.attention_tile import powers_of_product, small_product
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
from tazza.backends.cpu.compiler.processor import LANES
from tazza.backends.cpu.kernels.attention_blocks import (
    BAND,
    BAND_FLOATS,
    BAND_WORDS,
    BLOCK_KEYS,
    LOWEST,
    MASK_FLOATS,
    PANEL,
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
    whole_vectors,
)
from tazza.backends.cpu.kernels.attention_decode import FEW_QUERIES, launch_few_queries
from tazza.backends.cpu.kernels.attention_gradient import launch_gradient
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
KB, TUNE = 128, 1


@inline
def pack_queries(
    panel: Floats, source: Floats, stride: int, rows: int, dim: int, factor: float, memory: Floats
) -> None:
    copy_rows(memory, padded(dim), source, stride, rows, dim, factor, 0)
    transpose_rows(panel, PANEL, memory, padded(dim), rows, dim)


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


@Kernel
def attention(
    task: Ints, table: Ints, q: Floats, k: Floats, v: Floats, mask: Floats, bounds: Ints, y: Floats, statistics: Floats,
    memory: Floats, floats: int, chunk: int, most_keys: int, tune: int, scale: float,
) -> None:  # fmt: skip
    queries, heads, dim, width = table[QUERIES], table[HEADS], table[DIM], table[WIDTH]
    k_pitch, v_pitch, panels = padded(dim), padded(width), ceil_div(queries, PANEL)
    k_stride, v_stride = table[K + TOKEN], table[V + TOKEN]
    scores = own_memory(task, memory, floats)
    factors = scores + BLOCK_KEYS * PANEL
    masking = factors + PANEL
    q_rows = masking + MASK_FLOATS
    v_block = q_rows + PANEL * k_pitch
    q_columns = v_block + BLOCK_KEYS * v_pitch
    results = q_columns + chunk * k_pitch
    shifts = results + chunk * v_pitch
    sums = shifts + chunk
    bands = ints_at(address_of(sums + chunk))

    number, stop = panel_range(task, table, bounds)
    while number < stop:
        item, head, top = number // panels // heads, number // panels % heads, number % panels * PANEL
        rows, group = min(queries - top, chunk, (stop - number) * PANEL), head * table[GROUPS] // heads
        number += ceil_div(rows, PANEL)
        own_bounds = bounds + place(table, BOUNDS, item, head, top)
        keys = describe_bands(bands, own_bounds, rows)
        for query in range(0, rows, LANES):
            store(shifts + query, LOWEST)  # finite, so that scores of minus infinity get a weight of 0
            store(sums + query, 0.0)
        zero_bytes(results, 4 * rows * v_pitch)

        block, is_trying, unshifted = block_size(keys, most_keys), True, -1  # a bit for each panel
        for first in range(0, keys, block):
            count, fetched = min(keys - first, block), 0
            own_k, own_v = k + place(table, K, item, group, first), v + place(table, V, item, group, first)
            copy_rows(v_block, v_pitch, own_v, v_stride, count, width, 1.0, 0)
            for start in range(0, rows, PANEL):
                size, own_bands, bit = min(rows - start, PANEL), bands + start // BAND * BAND_WORDS, 1 << start // PANEL
                panel, own_q = q_columns + start * k_pitch, q + place(table, Q, item, head, top + start)
                if unshifted & bit and is_trying and is_unmasked(own_bands, size, first + count):
                    if not first:
                        pack_queries(panel, own_q, table[Q + TOKEN], size, dim, scale * LOG2_E, q_rows)
                    ahead, stride = own_v + (block + fetched) * v_stride, v_stride  # the next block's values, then keys
                    if fetched >= block:
                        ahead, stride = own_k + fetched * k_stride, k_stride
                    zero_bytes(factors, 4 * PANEL)
                    powers_of_product(
                        count, padded(size), dim, own_k, k_stride, 1, panel, PANEL, scores, PANEL,
                        factors, ahead, stride, dim if fetched < 2 * block and first + block < keys else 0,
                    )  # fmt: skip
                    fetched += block // 3 + 1
                    is_trying = accept_totals(factors, shifts + start, sums + start, size)
                    if is_trying:
                        small_product(
                            size, v_pitch, count, scores, 1, PANEL, v_block, v_pitch,
                            results + start * v_pitch, v_pitch, 1, floats_at(0),
                        )  # fmt: skip
                        continue
                if not keys_reached(own_bands, size - 1, first, count):
                    continue
                if unshifted & bit:
                    pack_queries(panel, own_q, table[Q + TOKEN], size, dim, scale, q_rows)
                    unshifted ^= bit
                multiply_keys(scores, own_k, k_stride, panel, dim, own_bands, size, first, count)
                for query in range(0, size, BAND):
                    reach, at = keys_reached(own_bands, query, first, count), start + query
                    hide(
                        scores + query, bands + at // BAND * BAND_WORDS, own_bounds + 2 * at,
                        mask + place(table, MASK, item, head, top + at), table[MASK + TOKEN],
                        min(size - query, BAND), first, reach, masking,
                    )  # fmt: skip
                    for j in range(query, min(query + BAND, size), LANES):
                        exponentiate(scores + j, reach, shifts + (start + j), sums + (start + j), factors + j)
                own_results = results + start * v_pitch
                add_to_queries(own_results, factors, scores, v_block, v_pitch, own_bands, size, first, count)

        for query in range(0, rows, LANES):
            total = load(sums + query)
            store(sums + query, if_zero(total, 1.0, total))  # where all keys are masked
        for query in range(rows):
            target = y + place(table, Y, item, head, top + query)
            copy_rows(target, 0, results + query * v_pitch, 0, 1, width, 1 / sums[query], 0)
            if address_of(statistics):
                own = statistics + 2 * ((item * heads + head) * queries + top + query)
                own[0], own[1] = shifts[query], sums[query]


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
    pitches = whole_vectors(q.shape[3]) + whole_vectors(v.shape[3])
    chunk, parts = chunk_size(q.shape[1], pitches), parts_for(pitches * y[..., :1].size * k.shape[1] / 32, threads)
    floats = BLOCK_KEYS * (PANEL + pitches) + PANEL + MASK_FLOATS + chunk * (pitches + 2 + BAND_FLOATS)
    arguments = [*operands, *(statistics or [None]), *working_memory(floats, parts), chunk, KB, TUNE, op.scale]
    return [find_bounds, Launch(attention, arguments, parts * TUNE)]
