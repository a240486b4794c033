"""Row lookups, sparse updates and sinusoids."""

import decimal
import functools
import math
from collections.abc import Sequence

import numpy as np

from tazza.backends.cpu.compiler.elementary import sine_of_turns
from tazza.backends.cpu.compiler.jit import Kernel, inline
from tazza.backends.cpu.compiler.primitives import (
    Bytes,
    Floats,
    Int32s,
    Ints,
    Vector,
    address_of,
    copy_bytes,
    floats_at,
    int32s_at,
    ints_at,
    load,
    load_first,
    prefetch_to_write,
    splat,
    store,
    store_first,
    wrapped_products,
    zero_bytes,
)
from tazza.backends.cpu.compiler.processor import IS_ZEN, LANES
from tazza.backends.cpu.runtime.launch import Launch, binds, checked_index, parts_for, task_range
from tazza.backends.memory import aligned, allocate
from tazza.ir import Array
from tazza.ops.embedding import Gather, MergeRepeats, ScatterRows, Sinusoid
from tazza.ops.slicing import Take

BYTES_PER_CYCLE = 16  # a rough speed of writing whole rows, for `parts_for`
AHEAD_FLOATS = 512  # a result's lines are fetched this far ahead, since stores would wait for them one by one


@inline
def copy_row(target: int, source: int, count: int, copies: int = 1) -> None:
    """Copy one of many rows that are written in order, prefetching past its end, as the C library's copy cannot."""
    whole, row = count // (4 * LANES) * LANES, floats_at(source)
    for j in range(0, whole, LANES):
        vector = load(row + j)
        for copy in range(copies):
            to = floats_at(target + copy * count) + j
            if not IS_ZEN:  # Zen prefetches these lines by itself, and explicit prefetches slow it
                prefetch_to_write(to + copies * AHEAD_FLOATS)
            store(to, vector)
    for copy in range(copies if count > 4 * whole else 0):
        copy_bytes(floats_at(target + copy * count) + whole, row + whole, count - 4 * whole)


@Kernel
def gather(task: Ints, table: int, indices: int, y: int, itemsize: int, count: int, rows: int, row_bytes: int) -> None:
    """Copy the rows that `indices` names. A row that is named twice in succession is read once."""
    position, stop = task_range(task, count, 1)
    while position < stop:
        row = checked_index(task, indices, itemsize, position, -rows, rows)
        if row < 0:
            return
        if position + 1 < stop and checked_index(task, indices, itemsize, position + 1, -rows, rows) == row:
            copy_row(y + position * row_bytes, table + row * row_bytes, row_bytes, copies=2)
            position += 2
        else:
            copy_row(y + position * row_bytes, table + row * row_bytes, row_bytes)
            position += 1


@binds(Gather)
def bind_gather(op: Gather, inputs: Sequence[Array], outputs: Sequence[Array], threads: int) -> Launch:
    (table, indices), (y,) = inputs, outputs
    sizes = indices.itemsize, indices.size, len(table), y.nbytes // indices.size
    return Launch(gather, [table, indices, y, *sizes], parts_for(y.nbytes / BYTES_PER_CYCLE, threads))


@Kernel
def take(
    task: Ints, x: Bytes, indices: int, y: Bytes, itemsize: int, count: int, blocks: int, rows: int, row_bytes: int
) -> None:
    start, stop = task_range(task, blocks, 1)
    for block in range(start, stop):
        source, target = x + block * rows * row_bytes, y + block * count * row_bytes
        for position in range(count):
            row = checked_index(task, indices, itemsize, position, -rows, rows)
            if row < 0:
                return
            if row_bytes == 4:  # a known size makes the copy one instruction
                copy_bytes(target + position * 4, source + row * 4, 4)
            else:
                copy_bytes(target + position * row_bytes, source + row * row_bytes, row_bytes)


@binds(Take)
def bind_take(op: Take, inputs: Sequence[Array], outputs: Sequence[Array], threads: int) -> Launch:
    (x, indices), (y,) = inputs, outputs
    sizes = indices.itemsize, indices.size, *x.shape[:2], x.shape[2] * x.itemsize
    parts = parts_for(y.nbytes / BYTES_PER_CYCLE + 2 * len(x) * indices.size, threads)
    return Launch(take, [x, indices, y, *sizes], min(parts, len(x)))


@inline
def all_in_range(task: Ints, indices: int, itemsize: int, count: int, rows: int) -> bool:
    position = 0
    while position < count and checked_index(task, indices, itemsize, position, -rows, rows) >= 0:
        position += 1
    return position == count


@inline
def add_row(target: Floats, source: Floats, width: int) -> None:
    for j in range(0, width, LANES):
        store_first(target + j, load_first(target + j, width - j) + load_first(source + j, width - j), width - j)


@Kernel
def scatter_rows(
    task: Ints, table: Floats, indices: int, values: Floats, y: Floats,
    itemsize: int, count: int, rows: int, width: int, accumulate: int,
) -> None:  # fmt: skip
    if not all_in_range(task, indices, itemsize, count, rows):
        return
    if address_of(y) != address_of(table):
        copy_bytes(y, table, 4 * rows * width)
    for position in range(count):
        target = y + checked_index(task, indices, itemsize, position, -rows, rows) * width
        if accumulate:
            add_row(target, values + position * width, width)
        else:
            copy_bytes(target, values + position * width, 4 * width)


@binds(ScatterRows)
def bind_scatter(op: ScatterRows, inputs: Sequence[Array], outputs: Sequence[Array], threads: int) -> Launch:
    table, indices, _ = inputs
    sizes = indices.itemsize, indices.size, len(table), math.prod(table.shape[1:])
    return Launch(scatter_rows, [*inputs, *outputs, *sizes, op.accumulate])


@Kernel
def merge_repeats(
    task: Ints, indices: int, values: Floats, y: Floats, last: Ints, itemsize: int, count: int, rows: int, width: int
) -> None:
    """Sum the rows of `values` that have the same index, and give each of them that sum.

    A sum is taken at its index's last occurrence, which `last` records, and is then copied to the others.
    """
    if not all_in_range(task, indices, itemsize, count, rows):
        return
    for position in range(count):
        last[checked_index(task, indices, itemsize, position, -rows, rows)] = position
    zero_bytes(y, 4 * count * width)
    for position in range(count):
        last_position = last[checked_index(task, indices, itemsize, position, -rows, rows)]
        add_row(y + last_position * width, values + position * width, width)
    for position in range(count):
        last_position = last[checked_index(task, indices, itemsize, position, -rows, rows)]
        if last_position != position:
            copy_bytes(y + position * width, y + last_position * width, 4 * width)


@binds(MergeRepeats)
def bind_merge(op: MergeRepeats, inputs: Sequence[Array], outputs: Sequence[Array], threads: int) -> Launch:
    indices, values = inputs
    sizes = indices.itemsize, indices.size, op.rows, values.size // indices.size
    return Launch(merge_repeats, [*inputs, *outputs, np.empty(op.rows, np.int64), *sizes])


@inline
def turns_of(position: int, coarse: Int32s, fine: Floats, earlier: Vector) -> Vector:
    """`earlier` plus an int32 position times some frequencies, less whole turns, which overflow removes exactly."""
    return wrapped_products(coarse, position) * 2.0**-32 + (load(fine) * position + earlier)


@Kernel
def sinusoid(
    task: Ints, positions: int, y: Floats, coarse: Int32s, fine: Floats, phases: Floats,
    itemsize: int, count: int, size: int, stride: int, amplitude: float,
) -> None:  # fmt: skip
    """Write a row of sines and cosines for each position. A position that repeats the one before is copied."""
    start, stop = task_range(task, count, 1)
    previous, phase, scale = 0, load(phases), splat(amplitude)
    for number in range(start, stop):
        position = ints_at(positions)[number] if itemsize == 8 else int32s_at(positions)[number]
        row = y + number * size
        if number > start and position == previous:
            copy_row(address_of(row), address_of(row + -size), 4 * size)
            continue
        previous, low = position, int(np.int32(position))
        high = (position >> 32) + (low < 0)
        paired = 0 if high else size - size % (2 * LANES)  # the usual case, in a loop with no branches
        for k in range(0, paired, 2 * LANES):
            for at in (k, k + LANES):
                prefetch_to_write(row + (at + AHEAD_FLOATS))
                store(row + at, sine_of_turns(turns_of(low, coarse + at, fine + at, phase), scale))
        for k in range(paired, size, LANES):
            prefetch_to_write(row + (k + AHEAD_FLOATS))
            turns = turns_of(low, coarse + k, fine + k, phase)
            if high:
                turns = turns_of(high, coarse + (stride + k), fine + (stride + k), turns)
            store_first(row + k, sine_of_turns(turns, scale), size - k)


@functools.lru_cache(maxsize=16)
def frequencies_in_turns(size: int, alpha: float) -> tuple[Array, Array]:
    """Turns per position, and per 2 ** 32 positions, each as a 32-bit fraction and the float that it leaves over."""
    coarse, fine = (allocate(2 * aligned(4 * size)).view(type).reshape(2, -1) for type in (np.uint32, np.float32))
    with decimal.localcontext(prec=60):
        ratio = decimal.Decimal(alpha) ** (decimal.Decimal(-1) / size)
        turns = 1 / decimal.Decimal("6.283185307179586476925286766559005768394338798750211641949889")
        for k in range(size):
            for half in range(2):
                scaled = turns * 2 ** (32 + 32 * half)
                coarse[half, k], fine[half, k] = round(scaled) % 2**32, (scaled - round(scaled)) / 2**32
            turns *= ratio
    return coarse, fine


@binds(Sinusoid)
def bind_sinusoid(op: Sinusoid, inputs: Sequence[Array], outputs: Sequence[Array], threads: int) -> Launch:
    (positions,), (y,), (coarse, fine) = inputs, outputs, frequencies_in_turns(op.size, op.alpha)
    phases = np.arange(LANES, dtype=np.float32) % 2 / 4  # a cosine is a sine, a quarter turn on
    sizes = positions.itemsize, positions.size, op.size, fine.shape[1]
    parts = parts_for(y.nbytes / BYTES_PER_CYCLE, threads)
    return Launch(sinusoid, [positions, y, coarse, fine, phases, *sizes, op.amplitude], parts)
