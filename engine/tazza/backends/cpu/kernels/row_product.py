"""One row times a large, transposed matrix, as in a classifier at batch 1. It takes as long as fetching the matrix.

Most cores draw more from memory along eight streams, which they follow by themselves, than along one. Packing would
make them one, and prefetch instructions would hold them to the same pace. Zen 5 draws a fifth more along one.
"""

from collections.abc import Sequence

from tazza.backends.cpu.compiler.jit import Kernel, inline
from tazza.backends.cpu.compiler.primitives import Floats, Ints, Vector, address_of, lane_sum, load, load_first, splat
from tazza.backends.cpu.compiler.processor import LANES, PREFERS_ONE_STREAM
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


@Kernel
def row_product_in_order(
    task: Ints, a: Floats, b: Floats, bias: Floats, addend: Floats, c: Floats, n: int, k: int, activation: int
) -> None:
    """`row_product` along one stream."""
    start, stop = task_range(task, n, 8)
    whole = k - k % (4 * LANES)
    for j in range(start, stop):
        row, s0, s1, s2, s3 = b + j * k, splat(0.0), splat(0.0), splat(0.0), splat(0.0)
        for p in range(0, whole, 4 * LANES):
            x, y = a + p, row + p
            s0, s1 = s0 + load(x) * load(y), s1 + load(x + LANES) * load(y + LANES)
            s2, s3 = s2 + load(x + 2 * LANES) * load(y + 2 * LANES), s3 + load(x + 3 * LANES) * load(y + 3 * LANES)
        for p in range(whole, k, LANES):
            s0 += load_first(a + p, k - p) * load_first(row + p, k - p)
        total = lane_sum((s0 + s1) + (s2 + s3))
        c[j] = total + (bias[j] if address_of(bias) else 0) + (addend[j] if address_of(addend) else 0)
    if activation:
        activate(c + start, n, 1, stop - start, activation)


@binds(RowDense)
def bind_row(op: RowDense, inputs: Sequence[Array], outputs: Sequence[Array], threads: int) -> Launch:
    (a, b, *terms), (c,) = inputs, outputs
    operands = a, b, terms[0] if op.bias else None, terms[-1] if op.addend else None, c, *b.shape
    kernel = row_product_in_order if PREFERS_ONE_STREAM else row_product
    return Launch(kernel, [*operands, ACTIVATIONS[op.activation]], parts_for(b.size / 2, threads))
