"""The LSTM's gates, alone and fused into the tiles of their products."""

from collections.abc import Sequence

from tazza.backends.cpu.functions import sigmoid, tanh
from tazza.backends.cpu.host import LANES
from tazza.backends.cpu.jit import Kernel, inline
from tazza.backends.cpu.kernels.gemm import CACHED_FLOATS, tile_height
from tazza.backends.cpu.launch import Launch, binds, ceil_div, parts_for, scratch, share
from tazza.backends.cpu.packing import PackedLSTMLayer
from tazza.backends.cpu.primitives import (
    Floats,
    Int32s,
    Ints,
    Vector,
    address_of,
    floats_at,
    load_first,
    prefetch,
    splat,
    store_first,
)
from tazza.backends.cpu.tile import STRETCH, TILE_COLUMNS, TILE_ROWS, fetching_tile
from tazza.ir import Array
from tazza.recurrent.cell import LSTMUnit, LSTMUnitGrad

Gates = tuple[Vector, Vector, Vector, Vector]

GROUP_COLUMNS = 4 * LANES  # the gates of one vector of units
CYCLES_PER_UNIT = 100 / LANES


@inline
def load_gates(first: Floats, stride: int, count: int) -> Gates:
    i, f = load_first(first, count), load_first(first + stride, count)
    return i, f, load_first(first + 2 * stride, count), load_first(first + 3 * stride, count)


@inline
def store_gates(first: Floats, stride: int, count: int, gates: Gates) -> None:
    for number in range(4):
        store_first(first + number * stride, gates[number], count)


@inline
def activate(gates: Gates, forget_bias: float) -> Gates:
    return sigmoid(gates[0]), sigmoid(gates[1] + forget_bias), sigmoid(gates[2]), tanh(gates[3])


@inline
def advance(gates: Gates, c: Vector, forget_bias: float) -> tuple[Vector, Vector]:
    i, f, o, g = activate(gates, forget_bias)
    c = f * c + i * g
    return o * tanh(c), c


@inline
def carry_over(first: Floats, second: Floats, count: int, drop_states: int) -> tuple[Vector, Vector]:
    """What an inactive row passes on."""
    return (splat(0.0), splat(0.0)) if drop_states else (load_first(first, count), load_first(second, count))


@Kernel
def lstm_unit(
    task: Ints, h: Floats, c: Floats, gates: Floats, lengths: Int32s, t: Int32s, h_next: Floats, c_next: Floats,
    batch: int, hidden: int, forget_bias: float, drop_states: int,
) -> None:  # fmt: skip
    start, stop = share(task, batch, 1)
    for row in range(start, stop):
        for j in range(0, hidden, LANES):
            at, count = row * hidden + j, hidden - j
            if t[0] < lengths[row]:
                row_gates = load_gates(gates + (4 * row * hidden + j), hidden, count)
                new_h, new_c = advance(row_gates, load_first(c + at, count), forget_bias)
            else:
                new_h, new_c = carry_over(h + at, c + at, count, drop_states)
            store_first(h_next + at, new_h, count)
            store_first(c_next + at, new_c, count)


@Kernel
def lstm_unit_gradient(
    task: Ints, c: Floats, gates: Floats, lengths: Int32s, t: Int32s, dh_next: Floats, dc_next: Floats,
    dh: Floats, dc: Floats, dgates: Floats, batch: int, hidden: int, forget_bias: float, drop_states: int,
) -> None:  # fmt: skip
    start, stop = share(task, batch, 1)
    zero = splat(0.0)
    for row in range(start, stop):
        for j in range(0, hidden, LANES):
            at, gates_at, count = row * hidden + j, 4 * row * hidden + j, hidden - j
            if t[0] < lengths[row]:
                i, f, o, g = activate(load_gates(gates + gates_at, hidden, count), forget_bias)
                c_before, dh_after = load_first(c + at, count), load_first(dh_next + at, count)
                squashed = tanh(f * c_before + i * g)
                total = load_first(dc_next + at, count) + dh_after * o * (1.0 - squashed * squashed)
                di, df = total * g * i * (1.0 - i), total * c_before * f * (1.0 - f)
                row_dgates = di, df, dh_after * squashed * o * (1.0 - o), total * i * (1.0 - g * g)
                new_dh, new_dc = zero, total * f
            else:
                row_dgates = zero, zero, zero, zero
                new_dh, new_dc = carry_over(dh_next + at, dc_next + at, count, drop_states)
            store_gates(dgates + gates_at, hidden, count, row_dgates)
            store_first(dh + at, new_dh, count)
            store_first(dc + at, new_dc, count)


@binds(LSTMUnit, LSTMUnitGrad)
def bind_unit(op: LSTMUnit | LSTMUnitGrad, inputs: Sequence[Array], outputs: Sequence[Array], threads: int) -> Launch:
    kernel, state = lstm_unit if isinstance(op, LSTMUnit) else lstm_unit_gradient, outputs[0]
    arguments = [*inputs, *outputs, *state.shape, op.forget_bias, op.drop_states]
    return Launch(kernel, arguments, parts_for(state.size * CYCLES_PER_UNIT, threads))


@inline
def multiply_group(
    tile: Floats, rows: int, depth: int, left: Floats, panels: Floats, earlier: Floats,
    onward: int, fetched: int, quota: int,
) -> None:  # fmt: skip
    """Some rows times the panels that hold one vector of units, plus `earlier` if given.

    Of each stretch of the panels `onward` units on, it prefetches `quota` rows past those `fetched` already.
    """
    for j in range(0, GROUP_COLUMNS, TILE_COLUMNS):
        panel, addend = panels + j * depth, earlier + j if address_of(earlier) else earlier
        fetching_tile(
            rows, TILE_COLUMNS, depth, left, depth, 1, panel, TILE_COLUMNS,
            floats_at(0), addend, tile + j, GROUP_COLUMNS,
            panel + (4 * onward * depth + fetched * TILE_COLUMNS), min(quota, STRETCH - fetched),
            TILE_COLUMNS, TILE_COLUMNS, STRETCH * TILE_COLUMNS,
        )  # fmt: skip


@Kernel
def lstm_step(
    task: Ints, x: Floats, t: Int32s, lengths: Int32s, h: Floats, c: Floats, w_rec: Floats, w_in: Floats, bias: Floats,
    h_next: Floats, c_next: Floats, gates: Floats,
    batch: int, features: int, hidden: int, forget_bias: float, drop_states: int, onward: int,
) -> None:  # fmt: skip
    """Both products and the gates, one vector of units at a time, `onward` units apart.

    Without a `bias`, `x` has been through its product. The gates reach memory only if `gates` is given.
    """
    start, stop = share(task, hidden, LANES)
    tile, null, groups, tiles = scratch(task), floats_at(0), ceil_div(stop - start, LANES), ceil_div(batch, TILE_ROWS)
    quota = ceil_div(STRETCH, tiles) if tiles > 1 and hidden * (features + hidden) > CACHED_FLOATS else 0
    for group in range(groups):
        j = start + LANES * (group if onward > 0 else groups - 1 - group)
        count, first = hidden - j, 0
        for fetched in range(tiles):
            rows, ahead = tile_height(batch - first), (onward, fetched * quota, quota)
            if features:
                multiply_group(tile, rows, features, x + first * features, w_in + 4 * j * features, null, *ahead)
            multiply_group(
                tile, rows, hidden, h + first * hidden, w_rec + 4 * j * hidden, tile if features else null, *ahead
            )
            for row in range(first, first + rows):
                # The next tile needs one line from each of its rows, which the processor would not foresee.
                next_row, next_j = (row + rows, j) if row + rows < batch else (row + rows - batch, j + onward)
                for state in (c, h_next, c_next):
                    prefetch(state + (next_row * hidden + next_j))
                for gate in range(4 if address_of(gates) else 0):
                    prefetch(gates + ((4 * next_row + gate) * hidden + next_j))

                at, gates_at = row * hidden + j, 4 * row * hidden + j
                sums = load_gates(tile + (row - first) * GROUP_COLUMNS, LANES, LANES)
                b = load_gates(bias + j if address_of(bias) else x + gates_at, hidden, count)
                row_gates = sums[0] + b[0], sums[1] + b[1], sums[2] + b[2], sums[3] + b[3]
                if address_of(gates):
                    store_gates(gates + gates_at, hidden, count, row_gates)
                if t[0] < lengths[row]:
                    new_h, new_c = advance(row_gates, load_first(c + at, count), forget_bias)
                else:
                    new_h, new_c = carry_over(h + at, c + at, count, drop_states)
                store_first(h_next + at, new_h, count)
                store_first(c_next + at, new_c, count)
            first += rows


@binds(PackedLSTMLayer)
def bind_layer(op: PackedLSTMLayer, inputs: Sequence[Array], outputs: Sequence[Array], threads: int) -> list[Launch]:
    """Steps go through the weights forth and back in turn, so each begins with those that the cache still holds."""
    (x, times, lengths, h0, c0, w_rec, *from_below), (h_all, c_all, *kept) = inputs, outputs
    (steps, batch, hidden), features = h_all.shape, x.shape[2] if from_below else 0
    weights = w_rec, *(from_below or (None, None))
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
