"""A weight's gradient, a strip at a time. While its tiles multiply, they fetch what the optimizer's rule will need."""

from collections.abc import Sequence

import numpy as np

from tazza.backends.cpu.compiler.conv_tile import INPUT, OUTPUT, WEIGHTS, conv_tile
from tazza.backends.cpu.compiler.jit import Kernel
from tazza.backends.cpu.compiler.primitives import Floats, Ints, address_of, floats_at, ints_at
from tazza.backends.cpu.compiler.processor import LANES
from tazza.backends.cpu.compiler.scheduler_primitives import MAX_INTEGERS, MAX_REALS, call_kernel
from tazza.backends.cpu.compiler.tile import TILE_COLUMNS, TILE_ROWS
from tazza.backends.cpu.kernels.conv_tables import plan_row_prefetch, tables_of
from tazza.backends.cpu.kernels.elementwise import generate
from tazza.backends.cpu.kernels.gemm import even_block
from tazza.backends.cpu.lowering.updates import ProductUpdate
from tazza.backends.cpu.runtime.launch import PART, PARTS, Launch, binds, ceil_div, parts_for, task_range
from tazza.ir import Array

BLOCK_FLOATS = 128 * 1024  # of the right operand, which stays in the second-level cache
MOST_COLUMNS = 1024  # of a strip of the gradient, whose 24 KB then stay in the first-level cache
TABLE_WORDS = 256  # for the rule's task, its arguments, and the most operands that fusion gives it


@Kernel
def update_by_strips(
    task: Ints, a: Floats, b: Floats, m: int, n: int, k: int, most_columns: int,
    rule: int, numbers: Floats, operands: Ints, count: int, first: Floats, second: Floats, third: Floats,
) -> None:  # fmt: skip
    """Compute the gradient `a @ b` a strip at a time, and call the kernel at `rule` on each strip.

    `rule` is an elementwise kernel by rows. Each of its `count` operands has an address, 0 for the gradient, and two
    strides. Up to three of them are prefetched.
    """
    start, stop = task_range(task, m, TILE_ROWS)
    (streams, places, free), null, width = tables_of(task), floats_at(0), even_block(n, most_columns, TILE_COLUMNS)
    whole, strip = ints_at(address_of(free)), free + 2 * TABLE_WORDS
    arguments = whole + 2
    addresses = arguments + (MAX_REALS + MAX_INTEGERS)
    whole[PART], whole[PARTS] = 0, 1
    for r in range(TILE_ROWS):
        places[2 * r], places[2 * r + 1] = r * k, 0
    for left in range(0, n, width):
        columns = min(width, n - left)
        depths = ceil_div(columns, TILE_COLUMNS) * k
        for i in range(start, stop, TILE_ROWS):
            rows, at = min(TILE_ROWS, stop - i), i * n + left
            for stream, array in ((WEIGHTS, first), (INPUT, second), (OUTPUT, third)):
                plan_row_prefetch(streams + stream, array + at, columns, rows if address_of(array) else 0, n, depths)
            for j in range(0, columns, TILE_COLUMNS):
                conv_tile(
                    rows, min(TILE_COLUMNS, columns - j), 0, 1, k, a + i * k, places, b + (left + j) * k, TILE_COLUMNS,
                    null, null, null, 0, null, strip + j, width, streams,
                )  # fmt: skip
            for word in range(0, 3 * count, 3):
                base, stride = operands[word], operands[word + 2]
                addresses[word] = base + (4 * at if stride else 0) if base else address_of(strip)
                addresses[word + 1], addresses[word + 2] = 0, stride if base else 4 * width
            for number, value in enumerate((address_of(addresses), address_of(numbers), 1, rows, columns)):
                arguments[MAX_REALS + number] = value
            call_kernel(rule, whole, arguments)


@binds(ProductUpdate)
def bind_update(op: ProductUpdate, inputs: Sequence[Array], outputs: Sequence[Array], threads: int) -> Launch:
    (*rule_inputs, a, b), (m, n) = inputs, outputs[0].shape
    operands = [(x.ctypes.data, 0, x.strides[0] if x.shape else 0) for x in (*rule_inputs, *outputs)]
    operands.insert(op.position, (0, 0, 4))
    rule, numbers = generate(
        op.rule, tuple(not stride for *_, stride in operands[: len(rule_inputs) + 1]), by_rows=True
    )
    k, matrices = a.shape[1], list({x.ctypes.data: x for x in rule_inputs if x.shape}.values())
    columns = min(BLOCK_FLOATS // max(k, 1), MOST_COLUMNS) // TILE_COLUMNS * TILE_COLUMNS
    table = np.array(operands, np.int64)
    arguments = [a, b, m, n, k, columns, rule.address, numbers, table, len(table), *[*matrices, None, None][:3]]
    return Launch(update_by_strips, arguments, parts_for(m * n * (k + 20) / LANES, threads))
