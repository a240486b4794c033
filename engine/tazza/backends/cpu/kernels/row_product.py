"""One row times a large, transposed matrix, as in a classifier at batch 1. It takes as long as fetching the matrix.

One core draws more from memory along eight streams, which it follows by itself, than along one. Packing would make
them one, and prefetch instructions would hold it to the same pace.
"""

from collections.abc import Sequence

from tazza.backends.cpu.compiler.jit import Kernel, inline
from tazza.backends.cpu.compiler.primitives import Floats, Ints, Vector, address_of, lane_sum, load_first, splat
from tazza.backends.cpu.compiler.processor import LANES
from tazza.backends.cpu.kernels.gemm import ACTIVATIONS, activate
from tazza.backends.cpu.lowering.row_product import RowDense
from tazza.backends.cpu.runtime.launch import Launch, binds, parts_for, task_range
from tazza.ir import Array

Four = tuple[Vector, Vector, Vector, Vector]


@inline
def four_more(sums: Four, x: Vector, b: Floats, stride: int, count: int) -> Four:
    return (
        sums[0] + x * load_first(b, count),
        sums[1] + x * load_first(b + stride, count),
        sums[2] + x * load_first(b + 2 * stride, count),
        sums[3] + x * load_first(b + 3 * stride, count),
    )


@Kernel
def row_product(
    task: Ints, a: Floats, b: Floats, bias: Floats, addend: Floats, c: Floats, n: int, k: int, activation: int
) -> None:
    """Multiply one row by the transposed `b`.

    Each stream is an eighth of this task's rows of `b`. The rows that are left over go one by one.
    """
    start, stop = task_range(task, n, 8)
    eighth, zero = (stop - start) // 8, splat(0.0)
    for turn in range(stop - start - 7 * eighth):
        j, apart = (start + turn, eighth) if turn < eighth else (start + 7 * eighth + turn, 0)
        low = high = zero, zero, zero, zero
        for p in range(0, k, LANES):
            x, row = load_first(a + p, k - p), b + (j * k + p)
            low = four_more(low, x, row, apart * k, k - p)
            high = four_more(high, x, row + 4 * apart * k, apart * k, k - p)
        for i in range(8 if apart else 1):
            at, total = j + i * apart, lane_sum(low[i] if i < 4 else high[i - 4])
            c[at] = total + (bias[at] if address_of(bias) else 0) + (addend[at] if address_of(addend) else 0)
    if activation:
        activate(c + start, n, 1, stop - start, activation)


@binds(RowDense)
def bind_row(op: RowDense, inputs: Sequence[Array], outputs: Sequence[Array], threads: int) -> Launch:
    (a, b, *terms), (c,) = inputs, outputs
    operands = a, b, terms[0] if op.bias else None, terms[-1] if op.addend else None, c, *b.shape
    return Launch(row_product, [*operands, ACTIVATIONS[op.activation]], parts_for(b.size / 2, threads))
