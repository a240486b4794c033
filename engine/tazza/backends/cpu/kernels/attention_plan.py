"""What attention's kernels start from: a table of sizes and strides, and the keys that each query needs.

A query has two bounds. It sees no key from its `STOP` on, and its mask is zero before its `PLAIN`. So the other kernels
know nothing of `causal` or of a cache's position, and padding or a triangular mask is skipped just as they are.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tazza.backends.cpu.compiler.attention_primitives import zeros_at_end, zeros_at_start
from tazza.backends.cpu.compiler.jit import Kernel, inline
from tazza.backends.cpu.compiler.primitives import Floats, Ints, address_of, if_less, load, load_first
from tazza.backends.cpu.compiler.processor import LANES
from tazza.backends.cpu.runtime.launch import (
    PART,
    SCRATCH_FLOATS,
    Launch,
    checked_index,
    parts_for,
    scratch,
    task_range,
)
from tazza.ir import Array
from tazza.ops.attention import Attending

# The words of the table. Each tensor has three strides, in elements: of its batch, its heads and its tokens.
BATCH, QUERIES, KEYS, HEADS, GROUPS, DIM, WIDTH = range(7)
Q, K, V, Y, MASK, BOUNDS, DY = range(7, 28, 3)
TOKEN = 2  # the place of the last stride among the three

PLAIN, STOP = range(2)  # a query's bounds

# A key whose mask is below HIDING has no weight beside one whose mask is above SHOWING, for any scores up to 1e29.
HIDING, SHOWING = -1e30, -1e20


@inline
def place(table: Ints, tensor: int, item: int, head: int, token: int) -> int:
    """Find where a row starts in one of the tensors."""
    offset: int = item * table[tensor] + head * table[tensor + 1] + token * table[tensor + TOKEN]
    return offset


@inline
def needed_keys(mask: Floats, visible: int) -> int:
    """Count the keys without those that the mask hides at the end. A row that hides them all is kept whole."""
    stop = visible
    while stop >= LANES:
        hidden = zeros_at_end(if_less(load(mask + (stop - LANES)), HIDING, 0.0, 1.0))
        if hidden < LANES:
            stop -= hidden
            break
        stop -= LANES
    while stop and mask[stop - 1] < HIDING:
        stop -= 1
    return stop if stop and mask[stop - 1] > SHOWING else visible


@inline
def plain_keys(mask: Floats, stop: int) -> int:
    """Count the zeros at the start of a row of the mask."""
    for key in range(0, stop, LANES):
        zeros: int = zeros_at_start(load_first(mask + key, stop - key))
        if zeros < LANES:
            return key + zeros
    return stop


@Kernel
def attention_bounds(
    task: Ints,
    table: Ints,
    mask: Floats,
    position: int,
    bounds: Ints,
    itemsize: int,
    causal: int,
    heads: int,
    rows: int,
) -> None:
    queries, filled = table[QUERIES], table[KEYS]
    if position:
        filled = checked_index(task, position, itemsize, 0, 0, filled - queries + 1) + queries
        if filled < queries:
            return
    start, end = task_range(task, rows, 1)
    for number in range(start // queries, (end + queries - 1) // queries):
        plain = stop = -1
        for query in range(max(start - number * queries, 0), min(end - number * queries, queries)):
            visible = max(filled - queries + query + 1, 0) if causal else filled
            if not address_of(mask):
                plain = stop = visible
            elif stop < 0 or causal or table[MASK + TOKEN]:
                row = mask + place(table, MASK, number // heads, number % heads, query)
                stop = needed_keys(row, visible)
                plain = plain_keys(row, stop)
            own = bounds + 2 * (number * queries + query)
            own[PLAIN], own[STOP] = plain, stop


class Plan(NamedTuple):
    table: Array
    mask: Array | None
    bounds: Array
    launch: Launch  # finds the bounds


def plan(op: Attending, tensors: Sequence[Array], extras: Sequence[Array], threads: int) -> Plan:
    """`tensors` are q, k, v and y, and for the gradient also dy."""
    (q, k, v, y, *dy), (mask, position) = tensors, op.mask_and_position(extras)
    (batch, queries, heads, dim), (_, keys, groups, width) = q.shape, v.shape
    bounds = np.zeros((*((1, 1) if mask is None else mask.shape[:2]), queries, 2), np.int64)
    by_head = [*[x.swapaxes(1, 2) for x in (q, k, v, y)], mask, bounds, *[x.swapaxes(1, 2) for x in dy]]
    strides = [0 if x is None or x.shape[n] == 1 else x.strides[n] // x.itemsize for x in by_head for n in range(3)]
    table = np.array([batch, queries, keys, heads, groups, dim, width, *strides], np.int64)
    sizes = 0 if position is None else position.itemsize, op.causal, bounds.shape[1], bounds.size // 2
    parts = parts_for(0 if mask is None else mask.size / LANES, threads)
    return Plan(table, mask, bounds, Launch(attention_bounds, [table, mask, position, bounds, *sizes], parts))


def working_memory(floats: int, parts: int) -> tuple[Array | None, int]:
    """Memory for each part, and its size, in the rare case that a thread's scratch memory is too small."""
    return np.empty(parts * floats, np.float32) if floats > SCRATCH_FLOATS else None, floats


@inline
def own_memory(task: Ints, memory: Floats, floats: int) -> Floats:
    """Return this task's share of what `working_memory` gave."""
    return memory + task[PART] * floats if address_of(memory) else scratch(task)
