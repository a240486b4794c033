"""Attention for a few queries, as in decoding. It waits for memory, so it reads the keys and values once, in place.

All of a task's heads go through the keys together, since a cache holds the heads of a token side by side.
"""

import math
from collections.abc import Sequence
from typing import Any

from tazza.backends.cpu.compiler.attention_primitives import copy_rows, dot_products, quick_exp
from tazza.backends.cpu.compiler.attention_tile import small_product
from tazza.backends.cpu.compiler.jit import Kernel, inline
from tazza.backends.cpu.compiler.primitives import (
    Floats,
    Ints,
    address_of,
    floats_at,
    if_first,
    ints_at,
    lane_max,
    lane_sum,
    load,
    load_first,
    maximum,
    prefetch,
    splat,
    store,
    zero_bytes,
)
from tazza.backends.cpu.compiler.processor import LANES
from tazza.backends.cpu.compiler.tile import LINE_FLOATS
from tazza.backends.cpu.kernels.attention_blocks import LOWEST, STREAM_FLOATS, padded
from tazza.backends.cpu.kernels.attention_plan import (
    BATCH,
    BOUNDS,
    DIM,
    GROUPS,
    HEADS,
    MASK,
    PLAIN,
    QUERIES,
    STOP,
    TOKEN,
    WIDTH,
    K,
    Q,
    V,
    Y,
    own_memory,
    place,
    working_memory,
)
from tazza.backends.cpu.runtime.launch import Launch, parts_for, task_range

FEW_QUERIES = 4  # with more, it pays to put them along the lanes
STEP = 16  # values in one product
BYTES_PER_CYCLE = 8  # a rough speed of reading a cache, for `parts_for`


@inline
def prefetch_rows(source: Floats, stride: int, rows: int, width: int) -> None:
    for row in range(rows):
        for j in range(0, width, LINE_FLOATS):
            prefetch(source + (row * stride + j))


@inline
def softmax(scores: Floats, pitch: int, mask: Floats, bounds: Ints) -> None:
    """Turn one query's scores into probabilities."""
    largest, total = splat(LOWEST), splat(0.0)
    for key in range(0, pitch, LANES):
        x, seen = load(scores + key), min(bounds[STOP] - key, LANES)
        if bounds[PLAIN] < bounds[STOP]:
            x += load_first(mask + key, seen)
        x = if_first(seen, x, -math.inf)
        store(scores + key, x)
        largest = maximum(largest, x)
    shift = splat(lane_max(largest))
    for key in range(0, pitch, LANES):
        weights = quick_exp(load(scores + key) - shift)
        store(scores + key, weights)
        total += weights
    factor = 1.0 / maximum(lane_sum(total), 1.0)  # the largest weight is 1, unless all are masked
    for key in range(0, pitch, LANES):
        store(scores + key, load(scores + key) * factor)


@Kernel
def attention_of_few(
    task: Ints, table: Ints, q: Floats, k: Floats, v: Floats, mask: Floats, bounds: Ints, y: Floats,
    memory: Floats, floats: int, ahead: int, scale: float,
) -> None:  # fmt: skip
    queries, heads, dim, width = table[QUERIES], table[HEADS], table[DIM], table[WIDTH]
    k_pitch, v_pitch, sharing = padded(dim), padded(width), heads // table[GROUPS]
    streams = ints_at(address_of(own_memory(task, memory, floats)))
    zero_bytes(streams, 4 * STREAM_FLOATS)
    v_edge = own_memory(task, memory, floats) + STREAM_FLOATS  # the edges are for rows that do not fill whole vectors
    k_edge = v_edge + STEP * v_pitch
    q_rows = k_edge + STEP * k_pitch
    results = q_rows + heads * queries * k_pitch
    scores = results + heads * queries * v_pitch
    if dim < k_pitch:
        zero_bytes(k_edge, 4 * (STEP + heads * queries) * k_pitch)

    number, stop = task_range(task, table[BATCH] * heads, 1)
    while number < stop:
        item, low = number // heads, number % heads
        high, keys = min(low + stop - number, heads), 0
        number += high - low
        for head in range(low, high):
            source = q + place(table, Q, item, head, 0)
            copy_rows(q_rows + head * queries * k_pitch, k_pitch, source, table[Q + TOKEN], queries, dim, scale, 0)
            for query in range(queries):
                keys = max(keys, bounds[place(table, BOUNDS, item, head, query) + STOP])
        pitch, first_group, stop_group = padded(keys), low // sharing, (high - 1) // sharing + 1

        for key in range(0, keys, LANES):
            for group in range(first_group, stop_group):
                block, stride = k + place(table, K, item, group, key), table[K + TOKEN]
                if ahead:
                    prefetch_rows(block + ahead * stride, stride, min(keys - key - ahead, LANES), dim)
                if dim < k_pitch or key + LANES > keys:
                    copy_rows(k_edge, k_pitch, block, stride, min(keys - key, LANES), dim, 1.0, 0)
                    block, stride = k_edge, k_pitch
                for row in range(max(group * sharing, low) * queries, min((group + 1) * sharing, high) * queries):
                    store(scores + (row * pitch + key), dot_products(q_rows + row * k_pitch, block, stride, k_pitch))
        for head in range(low, high):
            for query in range(queries):
                own_mask = mask + place(table, MASK, item, head, query)
                own_bounds = bounds + place(table, BOUNDS, item, head, query)
                softmax(scores + (head * queries + query) * pitch, pitch, own_mask, own_bounds)

        zero_bytes(results, 4 * heads * queries * v_pitch)
        for key in range(0, keys, STEP):
            for group in range(first_group, stop_group):
                block, stride, count = v + place(table, V, item, group, key), table[V + TOKEN], min(keys - key, STEP)
                if ahead:
                    prefetch_rows(block + ahead * stride, stride, min(keys - key - ahead, STEP), width)
                if width < v_pitch:
                    copy_rows(v_edge, v_pitch, block, stride, count, width, 1.0, 0)
                    block, stride = v_edge, v_pitch
                row = max(group * sharing, low) * queries
                small_product(
                    streams,
                    min((group + 1) * sharing, high) * queries - row, v_pitch, count, scores + (row * pitch + key),
                    pitch, 1, block, stride, results + row * v_pitch, v_pitch, 1, floats_at(0),
                )  # fmt: skip
        for head in range(low, high):
            for query in range(queries):
                row = head * queries + query
                copy_rows(y + place(table, Y, item, head, query), 0, results + row * v_pitch, 0, 1, width, 1.0, 0)


AHEAD = 0


def launch_few_queries(operands: Sequence[Any], scale: float, threads: int) -> Launch:
    """`operands` are the kernel's, from the table to y."""
    _, q, k, v, *_ = operands
    (_, queries, heads, dim), (_, keys, _, width) = q.shape, v.shape
    pitches = padded(dim) + padded(width)
    parts = parts_for((k.nbytes + v.nbytes) / BYTES_PER_CYCLE, threads)
    floats = STREAM_FLOATS + STEP * pitches + heads * queries * (pitches + padded(keys))
    return Launch(attention_of_few, [*operands, *working_memory(floats, parts), AHEAD, scale], parts)
