"""Attention, with a running softmax over blocks of keys. `attention_blocks.py` has the layout and the words."""

from collections.abc import Sequence

from tazza.backends.cpu.compiler.attention_tile import exp_of_negative
from tazza.backends.cpu.compiler.jit import Kernel, inline
from tazza.backends.cpu.compiler.primitives import (
    Floats,
    Ints,
    address_of,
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
    add_to_queries,
    block_size,
    chunk_size,
    describe_bands,
    hide,
    keys_reached,
    multiply_keys,
    pack_rows,
    padded,
    panel_range,
    transpose_band,
    transposed_place,
    unpack_row,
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
        weights = exp_of_negative(load(scores + key * PANEL) - shift)
        store(scores + key * PANEL, weights)
        total += weights
    factor = exp_of_negative(old - shift)
    store(shifts, shift)
    store(sums, load(sums) * factor + total)
    store(factors, factor)


@Kernel
def attention(
    task: Ints, table: Ints, q: Floats, k: Floats, v: Floats, mask: Floats, bounds: Ints, y: Floats, statistics: Floats,
    memory: Floats, floats: int, chunk: int, most_keys: int, scale: float,
) -> None:  # fmt: skip
    queries, heads, dim, width = table[QUERIES], table[HEADS], table[DIM], table[WIDTH]
    k_pitch, v_pitch, panels = padded(dim), padded(width), ceil_div(queries, PANEL)
    scores = own_memory(task, memory, floats)
    factors = scores + BLOCK_KEYS * PANEL
    masking = factors + PANEL
    k_block = masking + MASK_FLOATS
    v_block = k_block + BLOCK_KEYS * k_pitch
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
        for query in range(0, rows, BAND):
            source = q + place(table, Q, item, head, top + query)
            pack_rows(k_block, k_pitch, source, table[Q + TOKEN], min(rows - query, BAND), dim, scale)
            transpose_band(q_columns + transposed_place(query, k_pitch), PANEL, k_block, k_pitch, dim)
        for query in range(0, rows, LANES):
            store(shifts + query, LOWEST)  # finite, so that scores of minus infinity get a weight of 0
            store(sums + query, 0.0)
        zero_bytes(results, 4 * rows * v_pitch)

        block = block_size(keys, most_keys)
        for first in range(0, keys, block):
            count = min(keys - first, block)
            pack_rows(k_block, k_pitch, k + place(table, K, item, group, first), table[K + TOKEN], count, dim, 1.0)
            pack_rows(v_block, v_pitch, v + place(table, V, item, group, first), table[V + TOKEN], count, width, 1.0)
            for start in range(0, rows, PANEL):
                size, own_bands = min(rows - start, PANEL), bands + start // BAND * BAND_WORDS
                multiply_keys(scores, k_block, q_columns + start * k_pitch, dim, own_bands, size, first, count)
                for query in range(0, size, BAND):
                    reach, at = keys_reached(own_bands, query, first, count), start + query
                    if reach:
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
            store(sums + query, maximum(load(sums + query), 1.0))  # the largest weight is 1, unless all are masked
        for query in range(rows):
            unpack_row(y + place(table, Y, item, head, top + query), results + query * v_pitch, width, 1 / sums[query])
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
    arguments = [*operands, *(statistics or [None]), *working_memory(floats, parts), chunk, BLOCK_KEYS, op.scale]
    return [find_bounds, Launch(attention, arguments, parts)]
