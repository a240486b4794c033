"""Attention for a few queries, as in decoding. It waits for memory, so it reads the keys and values once, in place.

All of a task's heads go through the keys together, since a cache holds the heads of a token side by side.
"""

import math
from collections.abc import Sequence
from typing import Any

from tazza.backends.cpu.compiler.attention_primitives import copy_rows, quick_exp
from tazza.backends.cpu.compiler.attention_rows import add_weighted_rows, dot_products
from tazza.backends.cpu.compiler.jit import Kernel, inline
from tazza.backends.cpu.compiler.primitives import (
    Floats,
    Ints,
    if_first,
    lane_max,
    lane_sum,
    load,
    load_first,
    maximum,
    splat,
    store,
    zero_bytes,
)
from tazza.backends.cpu.compiler.processor import LANES
from tazza.backends.cpu.kernels.attention_blocks import LOWEST, padded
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
AHEAD = 16  # tokens from those that are read to those that are prefetched
BYTES_PER_CYCLE = 8  # a rough speed of reading a cache, for `parts_for`


@inline
def whole_rows(source: Floats, stride: int, rows: int, width: int, edge: Floats) -> tuple[Floats, int]:
    """Return `LANES` rows of whole vectors, and their stride. Where the source lacks some, they are a padded copy."""
    if rows >= LANES and width == padded(width):
        return source, stride
    zero_bytes(edge, 4 * LANES * padded(width))
    copy_rows(edge, padded(width), source, stride, min(rows, LANES), width, 1.0, 0)
    return edge, padded(width)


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
    memory: Floats, floats: int, scale: float,
) -> None:  # fmt: skip
    queries, heads, dim, width = table[QUERIES], table[HEADS], table[DIM], table[WIDTH]
    k_pitch, v_pitch, sharing = padded(dim), padded(width), heads // table[GROUPS]
    readers = sharing * queries  # of a group's rows. Each prefetches a share of the next, so that memory is never idle
    pace, k_share, v_share = LANES // readers, k_pitch // readers, v_pitch // readers
    edge = own_memory(task, memory, floats)  # for rows that do not fill whole vectors
    q_rows = edge + LANES * max(k_pitch, v_pitch)
    results = q_rows + heads * queries * k_pitch
    scores = results + heads * queries * v_pitch
    zero_bytes(q_rows, 4 * heads * queries * k_pitch)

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
                source = k + place(table, K, item, group, key)
                block, stride = whole_rows(source, table[K + TOKEN], keys - key, dim, edge)
                start, end = max(group * sharing, low) * queries, min((group + 1) * sharing, high) * queries
                for row in range(start, end):
                    line = source + (AHEAD * stride + (row - start) * k_share)
                    products = dot_products(q_rows + row * k_pitch, block, stride, k_pitch, line, pace)
                    store(scores + (row * pitch + key), products)
        for head in range(low, high):
            for query in range(queries):
                own_mask = mask + place(table, MASK, item, head, query)
                own_bounds = bounds + place(table, BOUNDS, item, head, query)
                softmax(scores + (head * queries + query) * pitch, pitch, own_mask, own_bounds)

        zero_bytes(results, 4 * heads * queries * v_pitch)
        for key in range(0, keys, LANES):
            for group in range(first_group, stop_group):
                source = v + place(table, V, item, group, key)
                block, stride = whole_rows(source, table[V + TOKEN], keys - key, width, edge)
                start, end = max(group * sharing, low) * queries, min((group + 1) * sharing, high) * queries
                for row in range(start, end):
                    line, weights = source + (AHEAD * stride + (row - start) * v_share), scores + (row * pitch + key)
                    add_weighted_rows(results + row * v_pitch, weights, block, stride, v_pitch, line, pace)
        for head in range(low, high):
            for query in range(queries):
                row = head * queries + query
                copy_rows(y + place(table, Y, item, head, query), 0, results + row * v_pitch, 0, 1, width, 1.0, 0)


def launch_few_queries(operands: Sequence[Any], scale: float, threads: int) -> Launch:
    """`operands` are the kernel's, from the table to y."""
    _, q, k, v, *_ = operands
    (_, queries, heads, dim), (_, keys, _, width) = q.shape, v.shape
    pitches = padded(dim) + padded(width)
    parts = parts_for((k.nbytes + v.nbytes) / BYTES_PER_CYCLE, threads)
    floats = LANES * pitches + heads * queries * (pitches + padded(keys))
    return Launch(attention_of_few, [*operands, *working_memory(floats, parts), scale], parts)
