"""Extremes, products and running sums, of floats or integers."""

from collections.abc import Sequence
from typing import Any

from tazza.backends.cpu.compiler.jit import Kernel, inline
from tazza.backends.cpu.compiler.primitives import Floats, Int32s, Ints
from tazza.backends.cpu.runtime.launch import Launch, binds, parts_for, task_range
from tazza.ir import Array
from tazza.ops.accumulate import CumSum, Reduce

NAMES = ("add", "multiply", "maximum", "minimum")
ADD, MULTIPLY, MAXIMUM, MINIMUM = range(len(NAMES))


@inline
def combine(total: Any, x: Any, how: int) -> Any:
    if how <= MULTIPLY:
        return total + x if how == ADD else total * x
    wins = x > total if how == MAXIMUM else x < total
    return x if wins | (x != x) else total


@inline
def accumulate(task: Ints, x: Any, y: Any, blocks: int, rows: int, width: int, how: int, running: int) -> None:
    """Combine the rows of each block. If `running`, keep the totals after every row, and otherwise only the last."""
    start, stop = task_range(task, blocks, 1)
    for block in range(start, stop):
        source, totals = x + block * rows * width, y + block * (rows if running else 1) * width
        if width == 1 and not running:
            total = source[0]
            for row in range(1, rows):
                total = combine(total, source[row], how)
            totals[0] = total
            continue
        for j in range(width):
            totals[j] = source[j]
        for row in range(1, rows):
            before, totals = totals, totals + running * width
            for j in range(width):
                totals[j] = combine(before[j], source[row * width + j], how)


@Kernel
def accumulate_floats(
    task: Ints, x: Floats, y: Floats, blocks: int, rows: int, width: int, how: int, running: int
) -> None:
    accumulate(task, x, y, blocks, rows, width, how, running)


@Kernel
def accumulate_int32(
    task: Ints, x: Int32s, y: Int32s, blocks: int, rows: int, width: int, how: int, running: int
) -> None:
    accumulate(task, x, y, blocks, rows, width, how, running)


@Kernel
def accumulate_int64(task: Ints, x: Ints, y: Ints, blocks: int, rows: int, width: int, how: int, running: int) -> None:
    accumulate(task, x, y, blocks, rows, width, how, running)


KERNELS = {"float32": accumulate_floats, "int32": accumulate_int32, "int64": accumulate_int64}


@binds(Reduce, CumSum)
def bind_accumulate(op: Reduce | CumSum, inputs: Sequence[Array], outputs: Sequence[Array], threads: int) -> Launch:
    (x,), (y,) = inputs, outputs
    settings = (NAMES.index(op.combination), False) if isinstance(op, Reduce) else (ADD, True)
    return Launch(KERNELS[x.dtype.name], [x, y, *x.shape, *settings], min(parts_for(x.size, threads), len(x)))
