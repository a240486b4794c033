"""Rotary position embeddings."""

import math
from collections.abc import Sequence

import numpy as np

from tazza.backends.cpu.compiler.elementary import sine_of_turns
from tazza.backends.cpu.compiler.jit import Kernel
from tazza.backends.cpu.compiler.primitives import (
    INT_LANES,
    VECTOR,
    Builder,
    Emitted,
    Floats,
    Int32s,
    Ints,
    address_of,
    copy_bytes,
    int32s_at,
    ints_at,
    load_first,
    primitive,
    splat,
    store_first,
)
from tazza.backends.cpu.compiler.processor import LANES
from tazza.backends.cpu.kernels.embedding import frequencies_in_turns, turns_of
from tazza.backends.cpu.runtime.launch import Launch, binds, parts_for, task_range
from tazza.ir import Array
from tazza.ops.rotary import Rotary, RotaryTables


@primitive(VECTOR, VECTOR)
def partners(builder: Builder, x: Emitted) -> Emitted:
    """`(-b, a)` for each pair `(a, b)` of neighbouring lanes."""
    lanes = [lane - 1 if lane % 2 else LANES + lane + 1 for lane in range(LANES)]
    return builder.shuffle_vector(x, builder.fneg(x), INT_LANES(lanes))


@Kernel
def turn_pairs(
    task: Ints, x: Floats, cos: Floats, sin: Floats, y: Floats, places: Ints,
    groups: int, repeats: int, features: int, width: int, interleaved: int, transposed: int,
) -> None:  # fmt: skip
    """Turn the rows of `x`. Each group of `repeats` rows shares the row of the tables that `places` points to."""
    start, stop = task_range(task, groups, 1)
    half = width // 2
    for group in range(start, stop):
        cosines, sines = cos + places[group], sin + places[group]
        for row in range(group * repeats, (group + 1) * repeats):
            source, target = x + row * features, y + row * features
            for j in range(0, width if interleaved else 0, LANES):
                count = width - j
                pairs, s = load_first(source + j, count), load_first(sines + j, count)
                crossed = 0.0 - partners(pairs * s) if transposed else partners(pairs) * s
                store_first(target + j, pairs * load_first(cosines + j, count) + crossed, count)
            for j in range(0, 0 if interleaved else half, LANES):
                count, k = half - j, half + j
                a, b = load_first(source + j, count), load_first(source + k, count)
                sin_a, sin_b = load_first(sines + j, count), load_first(sines + k, count)
                if transposed:
                    sin_a, sin_b = 0.0 - sin_b, 0.0 - sin_a
                store_first(target + j, a * load_first(cosines + j, count) - b * sin_a, count)
                store_first(target + k, b * load_first(cosines + k, count) + a * sin_b, count)
            if width < features and address_of(y) != address_of(x):
                copy_bytes(target + width, source + width, 4 * (features - width))


@binds(Rotary)
def bind_rotary(op: Rotary, inputs: Sequence[Array], outputs: Sequence[Array], threads: int) -> Launch:
    x, cos, _ = inputs
    starts = np.arange(math.prod(cos.shape[:-1]), dtype=np.int64).reshape(cos.shape[:-1]) * cos.shape[-1]
    places, repeats = np.broadcast_to(starts, x.shape[:-1]), 1
    while places.ndim > 1 and not places.strides[-1]:  # as the heads of one token do
        places, repeats = places[..., 0], repeats * places.shape[-1]
    sizes = places.size, repeats, x.shape[-1], cos.shape[-1]
    parts = parts_for(18 * x.size / LANES, threads)
    return Launch(turn_pairs, [*inputs, *outputs, places.flatten(), *sizes, op.interleaved, op.transposed], parts)


@Kernel
def rotary_tables(
    task: Ints, positions: int, cos: Floats, sin: Floats, coarse: Int32s, fine: Floats,
    itemsize: int, rows: int, width: int, stride: int,
) -> None:  # fmt: skip
    """Fill a row of both tables for each position, which is taken in two halves, as `sinusoid` takes it."""
    start, stop = task_range(task, rows, 1)
    for row in range(start, stop):
        position = ints_at(positions)[row] if itemsize == 8 else int32s_at(positions)[row]
        low = int(np.int32(position))
        high = (position >> 32) + (low < 0)
        for k in range(0, width, LANES):
            turns = turns_of(high, coarse + (stride + k), fine + (stride + k), splat(0.0))
            turns = turns_of(low, coarse + k, fine + k, turns)
            store_first(cos + (row * width + k), sine_of_turns(turns + 0.25, splat(1.0)), width - k)
            store_first(sin + (row * width + k), sine_of_turns(turns, splat(1.0)), width - k)


@binds(RotaryTables)
def bind_rotary_tables(op: RotaryTables, inputs: Sequence[Array], outputs: Sequence[Array], threads: int) -> Launch:
    (positions,), pairs = inputs, np.pad(op.pairs, (0, -op.width % LANES))
    coarse, fine = (np.ascontiguousarray(table[:, pairs]) for table in frequencies_in_turns(op.width // 2, op.base))
    sizes = positions.itemsize, positions.size, op.width, len(pairs)
    parts = parts_for(20 * outputs[0].size / LANES, threads)
    return Launch(rotary_tables, [positions, *outputs, coarse, fine, *sizes], parts)
