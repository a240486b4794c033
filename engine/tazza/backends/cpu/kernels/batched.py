"""Many small matrix products, as in attention. Each thread takes whole panels of whole products."""

from collections.abc import Sequence

from tazza.backends.cpu.compiler.jit import Kernel
from tazza.backends.cpu.compiler.primitives import Floats, Ints, floats_at
from tazza.backends.cpu.compiler.processor import LANES
from tazza.backends.cpu.compiler.tile import TILE_COLUMNS, TILE_ROWS, multiply_tile
from tazza.backends.cpu.kernels.gemm import pack_plain, pack_transposed
from tazza.backends.cpu.lowering.blocking import BLOCK_DEPTH
from tazza.backends.cpu.runtime.launch import Launch, binds, ceil_div, parts_for, scratch, task_range
from tazza.ir import Array
from tazza.ops.linalg import BatchedMatMul


@Kernel
def batched_gemm(
    task: Ints, a: Floats, b: Floats, c: Floats, batch: int, m: int, n: int, k: int, transpose_b: int
) -> None:
    panels, panel, null = ceil_div(n, TILE_COLUMNS), scratch(task), floats_at(0)
    start, stop = task_range(task, batch * panels, 1)
    for number in range(start, stop):
        item, j = number // panels, number % panels * TILE_COLUMNS
        columns = min(TILE_COLUMNS, n - j)
        for p in range(0, max(k, 1), BLOCK_DEPTH):
            depth = min(BLOCK_DEPTH, k - p)
            if transpose_b:
                for v in range(0, columns, LANES):
                    pack_transposed(panel + v, b + ((item * n + j + v) * k + p), k, depth, columns - v)
            else:
                pack_plain(panel, b + ((item * k + p) * n + j), n, depth, columns)
            for i in range(0, m, TILE_ROWS):
                left, tile = a + ((item * m + i) * k + p), c + ((item * m + i) * n + j)
                multiply_tile(
                    min(TILE_ROWS, m - i), columns, depth, left, k, 1, panel, TILE_COLUMNS,
                    null, tile if p else null, tile, n,
                )  # fmt: skip


@binds(BatchedMatMul)
def bind_batched(op: BatchedMatMul, inputs: Sequence[Array], outputs: Sequence[Array], threads: int) -> Launch:
    (a, b), (c,) = inputs, outputs
    parts = parts_for((c.size * a.shape[2] + TILE_ROWS * b.size) / LANES, threads)
    return Launch(batched_gemm, [a, b, c, *c.shape, a.shape[2], op.transpose_b], parts)
