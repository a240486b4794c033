"""Attention's gradient, which computes each block's scores again. `attention_blocks.py` has the layout and the words.

The task that takes a group's first queries writes that group's dk and dv. A task that starts within a group has spare
memory for its share of them, which a last launch adds.
"""

from collections.abc import Sequence

import numpy as np

from tazza.backends.cpu.compiler.attention_primitives import copy_rows, quick_exp, transpose_rows
from tazza.backends.cpu.compiler.attention_tile import PANEL, small_product
from tazza.backends.cpu.compiler.jit import Kernel, inline
from tazza.backends.cpu.compiler.primitives import (
    Floats,
    Ints,
    address_of,
    floats_at,
    ints_at,
    lane_sum,
    load,
    load_first,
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
    MASK_FLOATS,
    STREAM_FLOATS,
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
    transposed_place,
)
from tazza.backends.cpu.kernels.attention_plan import (
    BOUNDS,
    DIM,
    DY,
    GROUPS,
    HEADS,
    KEYS,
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
from tazza.backends.cpu.runtime.launch import PART, Launch, ceil_div, parts_for, task_range
from tazza.ir import Array
from tazza.ops.attention import AttentionGrad, swallowing

GRADIENT_KEYS = 96  # in a block, at most: it has two sets of scores


@inline
def add_to_keys(
    streams: Ints, sums: Floats, weights: Floats, panel: Floats, pitch: int,
    bands: Ints, queries: int, first: int, count: int,
) -> None:  # fmt: skip
    """Compute `sums += weights @ panel`, for each key from the first band that reaches it."""
    done = 0
    for query in range(0, queries, BAND):
        reach = keys_reached(bands, query, first, count)
        if reach > done:
            small_product(
                streams, reach - done, pitch, queries - query, weights + (done * PANEL + query), PANEL, 1,
                panel + query * pitch, pitch, sums + done * pitch, pitch, 1, floats_at(0),
            )  # fmt: skip
            done = reach


@inline
def differentiate(scores: Floats, slopes: Floats, keys: int, shifts: Floats, means: Floats) -> None:
    """Turn one vector of queries' scores into weights, and the weights' gradients into those of the scores."""
    shift, mean = load(shifts), load(means)
    for key in range(keys):
        weights = quick_exp(load(scores + key * PANEL) - shift)
        store(scores + key * PANEL, weights)
        store(slopes + key * PANEL, weights * (load(slopes + key * PANEL) - mean))


@Kernel
def attention_gradient(
    task: Ints, table: Ints, q: Floats, k: Floats, v: Floats, y: Floats, statistics: Floats, dy: Floats, mask: Floats,
    bounds: Ints, dq: Floats, dk: Floats, dv: Floats, spares: Floats, owners: Ints,
    memory: Floats, floats: int, chunk: int, scale: float, swallowed: float,
) -> None:  # fmt: skip
    queries, heads, groups, dim, width = table[QUERIES], table[HEADS], table[GROUPS], table[DIM], table[WIDTH]
    k_pitch, v_pitch, panels, all_keys = padded(dim), padded(width), ceil_div(queries, PANEL), table[KEYS]
    k_stride, v_stride = table[K + TOKEN], table[V + TOKEN]
    streams = ints_at(address_of(own_memory(task, memory, floats)))
    scores = own_memory(task, memory, floats) + STREAM_FLOATS
    slopes = scores + BLOCK_KEYS * PANEL
    masking = slopes + BLOCK_KEYS * PANEL
    k_block = masking + MASK_FLOATS
    v_block = k_block + BLOCK_KEYS * k_pitch
    dk_block = v_block + BLOCK_KEYS * v_pitch
    dv_block = dk_block + BLOCK_KEYS * k_pitch
    q_rows = dv_block + BLOCK_KEYS * v_pitch
    q_columns = q_rows + chunk * k_pitch
    dq_rows = q_columns + chunk * k_pitch
    dy_rows = dq_rows + chunk * k_pitch
    dy_columns = dy_rows + chunk * v_pitch
    shifts = dy_columns + chunk * v_pitch
    means = shifts + chunk
    bands = ints_at(address_of(means + chunk))

    begin, stop = panel_range(task, table, bounds)
    number, group_panels = begin, heads // groups * panels
    owners[task[PART]] = begin // group_panels if begin < stop and begin % group_panels else -1
    while number < stop:
        item, head, top = number // panels // heads, number // panels % heads, number % panels * PANEL
        rows, group = min(queries - top, chunk, (stop - number) * PANEL), head * groups // heads
        is_first = number == begin or number % group_panels == 0
        row = item * all_keys * groups + group
        own_dk, own_dv, spacing = dk + row * dim, dv + row * width, groups
        if number // group_panels == owners[task[PART]]:
            own_dk, spacing = spares + (task[PART] - 1) * all_keys * (dim + width), 1
            own_dv = own_dk + all_keys * dim
        number += ceil_div(rows, PANEL)
        own_bounds = bounds + place(table, BOUNDS, item, head, top)
        keys = describe_bands(bands, own_bounds, rows)

        # Dividing dy by the softmax's sum spares dividing each weight.
        own_statistics = statistics + 2 * ((item * heads + head) * queries + top)
        copy_rows(q_rows, k_pitch, q + place(table, Q, item, head, top), table[Q + TOKEN], rows, dim, scale, 0)
        for query in range(rows):
            own_y, own_dy = y + place(table, Y, item, head, top + query), dy + place(table, DY, item, head, top + query)
            factor, total = splat(1 / own_statistics[2 * query + 1]), splat(0.0)
            for j in range(0, width, LANES):
                x = load_first(own_dy + j, width - j) * factor
                store(dy_rows + (query * v_pitch + j), x)
                total += x * load_first(own_y + j, width - j)
            shifts[query], means[query] = own_statistics[2 * query], lane_sum(total)
        for query in range(0, rows, BAND):
            q_column, dy_column = transposed_place(query, k_pitch), transposed_place(query, v_pitch)
            transpose_rows(q_columns + q_column, PANEL, q_rows + query * k_pitch, k_pitch, BAND, dim)
            transpose_rows(dy_columns + dy_column, PANEL, dy_rows + query * v_pitch, v_pitch, BAND, width)
        for query in range(rows):
            if abs(shifts[query]) >= swallowed:
                means[query] = 0
                for j in range(width):
                    dy_columns[transposed_place(query, v_pitch) + j * PANEL] = 0
        zero_bytes(dq_rows, 4 * rows * k_pitch)

        block = block_size(keys, GRADIENT_KEYS)
        for first in range(0, keys, block):
            count = min(keys - first, block)
            own_k, own_v = k + place(table, K, item, group, first), v + place(table, V, item, group, first)
            dk_rows, dv_rows = own_dk + first * spacing * dim, own_dv + first * spacing * width
            copy_rows(k_block, k_pitch, own_k, k_stride, count, dim, 1.0, 0)
            copy_rows(v_block, v_pitch, own_v, v_stride, count, width, 1.0, 0)
            plan_prefetch(streams, 0, own_k + block * k_stride, k_stride, min(keys - first - block, block), dim)
            plan_prefetch(streams, 1, own_v + block * v_stride, v_stride, min(keys - first - block, block), width)
            plan_prefetch(streams, 2, dk_rows, spacing * dim, count, dim)
            plan_prefetch(streams, 3, dv_rows, spacing * width, count, width)
            zero_bytes(dk_block, 4 * count * k_pitch)
            zero_bytes(dv_block, 4 * count * v_pitch)
            for start in range(0, rows, PANEL):
                size, own_bands = min(rows - start, PANEL), bands + start // BAND * BAND_WORDS
                q_panel, dy_panel = q_columns + start * k_pitch, dy_columns + start * v_pitch
                multiply_keys(streams, scores, k_block, k_pitch, q_panel, dim, own_bands, size, first, count)
                multiply_keys(streams, slopes, v_block, v_pitch, dy_panel, width, own_bands, size, first, count)
                for query in range(0, size, BAND):
                    reach, at = keys_reached(own_bands, query, first, count), start + query
                    hide(
                        scores + query, bands + at // BAND * BAND_WORDS, own_bounds + 2 * at,
                        mask + place(table, MASK, item, head, top + at), table[MASK + TOKEN],
                        min(size - query, BAND), first, reach, masking,
                    )  # fmt: skip
                    for j in range(query, min(query + BAND, size), LANES):
                        differentiate(scores + j, slopes + j, reach, shifts + (start + j), means + (start + j))
                own_q, own_dq, own_dy = q_rows + start * k_pitch, dq_rows + start * k_pitch, dy_rows + start * v_pitch
                add_to_keys(streams, dv_block, scores, own_dy, v_pitch, own_bands, size, first, count)
                add_to_keys(streams, dk_block, slopes, own_q, k_pitch, own_bands, size, first, count)
                add_to_queries(streams, own_dq, floats_at(0), slopes, k_block, k_pitch, own_bands, size, first, count)
            copy_rows(dk_rows, spacing * dim, dk_block, k_pitch, count, dim, 1.0, not is_first)
            copy_rows(dv_rows, spacing * width, dv_block, v_pitch, count, width, 1.0, not is_first)

        for key in range(keys, all_keys if is_first else 0):
            zero_bytes(own_dk + key * spacing * dim, 4 * dim)
            zero_bytes(own_dv + key * spacing * width, 4 * width)
        target = dq + ((item * queries + top) * heads + head) * dim
        copy_rows(target, heads * dim, dq_rows, k_pitch, rows, dim, scale, 0)


@Kernel
def add_spare_gradients(
    task: Ints,
    gradient: Floats,
    spares: Floats,
    owners: Ints,
    parts: int,
    stride: int,
    keys: int,
    groups: int,
    dim: int,
) -> None:
    start, stop = task_range(task, keys, 1)
    for part in range(1, parts):
        if owners[part] >= 0:
            target = gradient + ((owners[part] // groups * keys + start) * groups + owners[part] % groups) * dim
            copy_rows(
                target, groups * dim, spares + ((part - 1) * stride + start * dim), dim, stop - start, dim, 1.0, 1
            )


def launch_gradient(op: AttentionGrad, inputs: Sequence[Array], outputs: Sequence[Array], threads: int) -> list[Launch]:
    (q, k, v, y, statistics, dy, *extras), (_, dk, dv) = inputs, outputs
    (_, queries, _, dim), (_, keys, groups, width) = q.shape, v.shape
    table, mask, bounds, find_bounds = plan(op, [q, k, v, y, dy], extras, threads)
    k_pitch, v_pitch = padded(dim), padded(width)
    per_query = 3 * k_pitch + 2 * v_pitch
    chunk, parts = chunk_size(queries, per_query), parts_for(per_query * y[..., :1].size * keys / 32, threads)
    floats = STREAM_FLOATS + 2 * BLOCK_KEYS * (PANEL + k_pitch + v_pitch) + MASK_FLOATS
    floats += chunk * (per_query + 2 + BAND_FLOATS)
    spares, owners = np.empty((parts - 1, keys * (dim + width)), np.float32), np.empty(parts, np.int64)
    swallowed = np.inf if mask is None else swallowing(float(np.finfo(np.float32).eps))
    operands = table, q, k, v, y, statistics, dy, mask, bounds, *outputs, spares, owners
    arguments = [*operands, *working_memory(floats, parts), chunk, op.scale, swallowed]
    launches = [find_bounds, Launch(attention_gradient, arguments, parts)]
    for gradient, spare in ((dk, spares), (dv, spares[:, keys * dim :])) if parts > 1 else ():
        sizes = parts, spares.shape[1], keys, groups, gradient.shape[3]
        launches.append(Launch(add_spare_gradients, [gradient, spare, owners, *sizes], parts_for(spare.size, threads)))
    return launches
