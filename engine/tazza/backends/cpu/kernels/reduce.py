"""Sums along axes, and softmax along rows."""

import math
from collections.abc import Sequence

import numpy as np

from tazza.backends.cpu.compiler.elementary import exp
from tazza.backends.cpu.compiler.jit import Kernel, inline
from tazza.backends.cpu.compiler.primitives import (
    Floats,
    Ints,
    address_of,
    if_first,
    if_zero,
    lane_max,
    lane_sum,
    load,
    load_first,
    maximum,
    prefetch,
    splat,
    store,
    store_first,
    zero_bytes,
)
from tazza.backends.cpu.compiler.processor import LANES
from tazza.backends.cpu.runtime.launch import Launch, binds, parts_for, scratch, task_range
from tazza.ir import Array
from tazza.ops.probability import Softmax, SoftmaxGrad
from tazza.ops.shape import ReduceSum

# A float32 sum stops growing once its terms are small beside it, so long sums are taken in spans.
SPAN = 256 * LANES
SPAN_ROWS = 1024
STRIP_COLUMNS = 4096  # summed together; their 16 KB of sums stay in the first-level cache
CYCLES_PER_EXP = 20 / LANES  # a rough cost of one score in a softmax, for `parts_for`


@inline
def row_sum(x: Floats, width: int) -> float:
    total = 0.0
    for first in range(0, width, SPAN):
        sums = others = splat(0.0)  # two chains of sums, which run side by side
        for j in range(first, min(first + SPAN, width), LANES):
            sums, others = others, sums + load_first(x + j, width - j)
        total += lane_sum(sums + others)
    return total


@Kernel
def sum_rows(task: Ints, x: Floats, y: Floats, rows: int, width: int) -> None:
    start, stop = task_range(task, rows, 1)
    for row in range(start, stop):
        y[row] = row_sum(x + row * width, width)


@Kernel
def sum_columns(task: Ints, x: Floats, y: Floats, blocks: int, rows: int, width: int) -> None:
    start, stop = task_range(task, width, 16)
    sums = scratch(task)
    for block in range(blocks):
        for left in range(start, stop, STRIP_COLUMNS):
            columns, target = min(STRIP_COLUMNS, stop - left), y + (block * width + left)
            zero_bytes(target, 4 * columns)
            for first in range(0, rows, SPAN_ROWS):
                zero_bytes(sums, 4 * (columns + LANES))
                for row in range(first, min(first + SPAN_ROWS, rows)):
                    source = x + ((block * rows + row) * width + left)
                    for j in range(0, columns, LANES):
                        store(sums + j, load(sums + j) + load_first(source + j, columns - j))
                for j in range(0, columns, LANES):
                    store_first(target + j, load_first(target + j, columns - j) + load(sums + j), columns - j)


@binds(ReduceSum)
def bind_sum(op: ReduceSum, inputs: Sequence[Array], outputs: Sequence[Array], threads: int) -> Launch:
    (x,), (y,) = inputs, outputs
    before, summed, after = map(math.prod, (x.shape[: op.start], x.shape[op.start : op.stop], x.shape[op.stop :]))
    parts = parts_for(3 * x.size / LANES, threads)
    if after == 1:
        return Launch(sum_rows, [x, y, before, summed], min(parts, before))
    return Launch(sum_columns, [x, y, before, summed, after], parts)


@inline
def softmax_row(x: Floats, y: Floats, width: int, factor: float) -> tuple[float, float]:
    """Return a row's largest score and the log of the sum of `exp(score - largest)`.

    Any `y` gets the probabilities, times `factor`.
    """
    whole, rest = width - width % LANES, width % LANES
    tops = last = if_first(rest, load_first(x + whole, rest), -np.inf)
    others = tops  # a second chain of comparisons, to run beside the first
    for j in range(0, whole, LANES):
        tops, others = others, maximum(tops, load(x + j))
    top, total = lane_max(maximum(tops, others)), 0.0
    for first in range(0, whole, SPAN):
        sums = splat(0.0)
        for j in range(first, min(first + SPAN, whole), LANES):
            prefetch(x + (width + j))
            term = exp(load(x + j) - top)
            sums += term
            if address_of(y):
                store(y + j, term)
        total += lane_sum(sums)
    last = exp(last - top)
    total += lane_sum(last)
    if address_of(y):
        scale = splat(factor / total)
        for j in range(0, whole, LANES):
            store(y + j, load(y + j) * scale)
        store_first(y + whole, last * scale, rest)
    return top, math.log(total)


@Kernel
def softmax(task: Ints, x: Floats, y: Floats, rows: int, width: int, log: int) -> None:
    start, stop = task_range(task, rows, 1)
    for row in range(start, stop):
        scores, target = x + row * width, y + row * width
        top, log_total = softmax_row(scores, target, width, 1.0)
        if log and log_total < 0.5:  # one score leads, and has swallowed the last digits of the others' sum
            for j in range(0, width, LANES):
                gap = load_first(scores + j, width - j) - top
                store_first(target + j, if_zero(gap, 0.0, exp(gap)), width - j)
            log_total = math.log1p(row_sum(target, width))
        for j in range(0, width if log else 0, LANES):
            store_first(target + j, load_first(scores + j, width - j) - top - log_total, width - j)


@binds(Softmax)
def bind_softmax(op: Softmax, inputs: Sequence[Array], outputs: Sequence[Array], threads: int) -> Launch:
    (x,), (y,) = inputs, outputs
    return Launch(softmax, [x, y, *x.shape, op.log], parts_for(x.size * CYCLES_PER_EXP, threads))


@Kernel
def softmax_gradient(task: Ints, y: Floats, dy: Floats, dx: Floats, rows: int, width: int) -> None:
    start, stop = task_range(task, rows, 1)
    for row in range(start, stop):
        first, end = row * width, (row + 1) * width
        for at in range(first, end, LANES):
            store_first(dx + at, load_first(y + at, end - at) * load_first(dy + at, end - at), end - at)
        overlap = splat(row_sum(dx + first, width))
        for at in range(first, end, LANES):
            store_first(dx + at, load_first(y + at, end - at) * (load_first(dy + at, end - at) - overlap), end - at)


@binds(SoftmaxGrad)
def bind_softmax_gradient(op: SoftmaxGrad, inputs: Sequence[Array], outputs: Sequence[Array], threads: int) -> Launch:
    (dx,) = outputs
    return Launch(softmax_gradient, [*inputs, dx, *dx.shape], parts_for(8 * dx.size / LANES, threads))
