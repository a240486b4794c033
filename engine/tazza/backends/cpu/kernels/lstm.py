"""The LSTM's gates, alone and fused into the tiles of their products."""

from collections.abc import Sequence

from tazza.backends.cpu.compiler.elementary import sigmoid_denominator, tanh_fraction
from tazza.backends.cpu.compiler.jit import Kernel, inline
from tazza.backends.cpu.compiler.lstm_tile import GROUP_COLUMNS, lstm_tile
from tazza.backends.cpu.compiler.primitives import (
    Floats,
    Int32s,
    Ints,
    Vector,
    address_of,
    ints_at,
    load,
    load_first,
    splat,
    store,
    store_first,
)
from tazza.backends.cpu.compiler.processor import LANES
from tazza.backends.cpu.compiler.tile import LINE_FLOATS, TILE_COLUMNS, TILE_ROWS, UNROLL
from tazza.backends.cpu.kernels.gemm import tile_height
from tazza.backends.cpu.lowering.blocking import CACHED_WEIGHT_FLOATS
from tazza.backends.cpu.lowering.lstm import PackedLSTMLayer
from tazza.backends.cpu.runtime.launch import Launch, binds, ceil_div, parts_for, scratch, task_range
from tazza.ir import Array
from tazza.recurrent.cell import LSTMUnit

Gates = tuple[Vector, Vector, Vector, Vector]

BAND = 4 * TILE_ROWS  # rows whose gates are computed together, to keep many in flight
CYCLES_PER_UNIT = 100 / LANES  # a rough cost of one unit's five activations, for `parts_for`


@inline
def load_gates(first: Floats, stride: int, count: int) -> Gates:
    i, f = load_first(first, count), load_first(first + stride, count)
    return i, f, load_first(first + 2 * stride, count), load_first(first + 3 * stride, count)


@inline
def store_gates(first: Floats, stride: int, count: int, gates: Gates) -> None:
    for number in range(4):
        store_first(first + number * stride, gates[number], count)


@inline
def next_cell(gates: Gates, c: Vector, forget_bias: float) -> Vector:
    above, below = tanh_fraction(gates[3])
    return c / sigmoid_denominator(gates[1] + forget_bias) + above / (below * sigmoid_denominator(gates[0]))


@inline
def next_hidden(output_gate: Vector, c: Vector) -> Vector:
    above, below = tanh_fraction(c)
    return above / (below * sigmoid_denominator(output_gate))


@inline
def carry_over(first: Floats, second: Floats, count: int, drop_states: int) -> tuple[Vector, Vector]:
    """Return the states that a finished sequence passes on: its old ones, or zeros."""
    return (splat(0.0), splat(0.0)) if drop_states else (load_first(first, count), load_first(second, count))


@Kernel
def lstm_unit(
    task: Ints, h: Floats, c: Floats, gates: Floats, lengths: Int32s, t: Int32s, h_next: Floats, c_next: Floats,
    batch: int, hidden: int, forget_bias: float, drop_states: int,
) -> None:  # fmt: skip
    start, stop = task_range(task, batch, 1)
    for row in range(start, stop):
        for j in range(0, hidden, LANES):
            at, count = row * hidden + j, hidden - j
            if t[0] < lengths[row]:
                row_gates = load_gates(gates + (4 * row * hidden + j), hidden, count)
                new_c = next_cell(row_gates, load_first(c + at, count), forget_bias)
                new_h = next_hidden(row_gates[2], new_c)
            else:
                new_h, new_c = carry_over(h + at, c + at, count, drop_states)
            store_first(h_next + at, new_h, count)
            store_first(c_next + at, new_c, count)


@binds(LSTMUnit)
def bind_unit(op: LSTMUnit, inputs: Sequence[Array], outputs: Sequence[Array], threads: int) -> Launch:
    arguments = [*inputs, *outputs, *outputs[0].shape, op.forget_bias, op.drop_states]
    return Launch(lstm_unit, arguments, parts_for(outputs[0].size * CYCLES_PER_UNIT, threads))


@inline
def list_lines(lines: Ints, count: int, first: Floats, rows: int, stride: int) -> int:
    """Append the address of each row to `count` others."""
    for row in range(rows):
        lines[count + row] = address_of(first + row * stride)
    return count + rows


@Kernel
def lstm_step(
    task: Ints, x: Floats, t: Int32s, lengths: Int32s, h: Floats, c: Floats, w_rec: Floats, w_in: Floats, bias: Floats,
    h_next: Floats, c_next: Floats, gates: Floats,
    batch: int, features: int, hidden: int, forget_bias: float, drop_states: int, onward: int,
) -> None:  # fmt: skip
    """Compute one timestep, both products and the gates, a vector of units at a time and `onward` units apart.

    Without a `bias`, `x` has been through its product. The gates reach memory only if `gates` is given.
    """
    start, stop = task_range(task, hidden, LANES)
    band, groups, tiles = scratch(task), ceil_div(stop - start, LANES), ceil_div(batch, TILE_ROWS)
    lines = ints_at(address_of(band + BAND * GROUP_COLUMNS))
    is_uncached = tiles > 1 and hidden * (features + hidden) > CACHED_WEIGHT_FLOATS
    pace = min(ceil_div(TILE_COLUMNS, tiles), LINE_FLOATS) * is_uncached  # a group's tiles fetch the next one's weights
    for group in range(groups):
        j = start + LANES * (group if onward > 0 else groups - 1 - group)
        count, row = hidden - j, 0
        for first in range(0, batch, BAND):
            end = min(first + BAND, batch)
            while row < end:
                rows, at, listed = tile_height(end - row), row * hidden + j, 0
                if is_uncached:  # the gates will need a line from each row, which the processor would not prefetch
                    for state in (c, h_next, c_next):
                        listed = list_lines(lines, listed, state + at, rows, hidden)
                    if address_of(gates):
                        listed = list_lines(lines, listed, gates + (4 * row * hidden + j), 4 * rows, hidden)
                for column in range(0, GROUP_COLUMNS, TILE_COLUMNS):
                    panel = 4 * j + column
                    ahead = panel + 4 * onward + ceil_div(row, TILE_ROWS) * pace
                    lstm_tile(
                        rows, features, x + row * features, w_in + panel * features, w_in + ahead * features,
                        hidden, h + row * hidden, w_rec + panel * hidden, w_rec + ahead * hidden,
                        band + ((row - first) * GROUP_COLUMNS + column), pace, lines, min(listed, hidden // UNROLL),
                    )  # fmt: skip
                row += rows

            # Two short passes overlap their rows better than one long chain of dependent instructions.
            for n in range(first, end):
                own, gates_at = band + (n - first) * GROUP_COLUMNS, 4 * n * hidden + j
                sums = load_gates(own, LANES, LANES)
                b = load_gates(bias + j if address_of(bias) else x + gates_at, hidden, count)
                row_gates = sums[0] + b[0], sums[1] + b[1], sums[2] + b[2], sums[3] + b[3]
                if address_of(gates):
                    store_gates(gates + gates_at, hidden, count, row_gates)
                store(own, next_cell(row_gates, load_first(c + (n * hidden + j), count), forget_bias))
                store(own + LANES, row_gates[2])
            for n in range(first, end):
                own, at = band + (n - first) * GROUP_COLUMNS, n * hidden + j
                if t[0] < lengths[n]:
                    new_h, new_c = next_hidden(load(own + LANES), load(own)), load(own)
                else:
                    new_h, new_c = carry_over(h + at, c + at, count, drop_states)
                store_first(h_next + at, new_h, count)
                store_first(c_next + at, new_c, count)


@binds(PackedLSTMLayer)
def bind_layer(op: PackedLSTMLayer, inputs: Sequence[Array], outputs: Sequence[Array], threads: int) -> list[Launch]:
    """Launch `lstm_step` for each timestep.

    Steps go through the weights forwards and backwards in turn, so each begins with those that the cache still holds.
    """
    (x, times, lengths, h0, c0, w_rec, *input_weights), (h_all, c_all, *kept) = inputs, outputs
    (steps, batch, hidden), features = h_all.shape, x.shape[2] if input_weights else 0
    weights = w_rec, *(input_weights or (None, None))
    settings = batch, features, hidden, op.layer.forget_bias, op.layer.drop_states
    parts = parts_for((batch + TILE_ROWS) * 4 * hidden * (features + hidden) / LANES, threads)
    hs, cs = [h0, *h_all], [c0, *[c_all[t % len(c_all)] for t in range(steps)]]
    gates = kept[0] if kept else [None] * steps
    return [
        Launch(
            lstm_step,
            [
                x[t],
                times[t:],
                lengths,
                hs[t],
                cs[t],
                *weights,
                hs[t + 1],
                cs[t + 1],
                gates[t],
                *settings,
                (-1) ** t * LANES,
            ],
            parts,
        )
        for t in range(steps)
    ]
