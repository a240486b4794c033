"""The gradient of the LSTM's gates, for one step and back through all of a layer's."""

from collections.abc import Sequence

from tazza.backends.cpu.compiler.elementary import sigmoid_denominator, tanh_fraction
from tazza.backends.cpu.compiler.jit import Kernel, inline
from tazza.backends.cpu.compiler.primitives import (
    Floats,
    Int32s,
    Ints,
    Vector,
    address_of,
    load_first,
    prefetch,
    splat,
    store_first,
)
from tazza.backends.cpu.compiler.processor import LANES
from tazza.backends.cpu.kernels.gemm import bind_dense
from tazza.backends.cpu.kernels.lstm import CYCLES_PER_UNIT, load_gates, store_gates
from tazza.backends.cpu.lowering.lstm import PackedRecurrenceGrad
from tazza.backends.cpu.lowering.packing import PackedDense
from tazza.backends.cpu.runtime.launch import Launch, binds, parts_for, task_range
from tazza.ir import Array
from tazza.ops.linalg import MatMul
from tazza.passes.fuse import Dense
from tazza.recurrent.cell import Gated, LSTMUnitGrad


@inline
def sum_of(first: Floats, second: Floats, at: int, count: int) -> Vector:
    """Add two terms, either of which may be null."""
    term = load_first(first + at, count) if address_of(first) else splat(0.0)
    return term + load_first(second + at, count) if address_of(second) else term


@inline
def forward_tanh(x: Vector) -> Vector:
    """Compute tanh exactly as the forward pass does."""
    above, below = tanh_fraction(x)
    return above / below


@Kernel
def lstm_unit_gradient(
    task: Ints, c: Floats, gates: Floats, lengths: Int32s, t: Int32s, dh_next: Floats, dc_next: Floats,
    dh_more: Floats, dc_more: Floats, dh: Floats, dc: Floats, dgates: Floats,
    batch: int, hidden: int, forget_bias: float, drop_states: int,
) -> None:  # fmt: skip
    """Compute the gradients of one timestep's gates and earlier states.

    The gradient of each next state is the sum of two terms. `dh` may be null, and is then taken to be unwanted.
    """
    start, stop = task_range(task, batch, 1)
    zero = splat(0.0)
    for row in range(start, stop):
        # The gates are activated in a pass of their own, since short chains of instructions overlap better.
        for j in range(0, hidden if t[0] < lengths[row] else 0, LANES):
            gates_at, count = 4 * row * hidden + j, hidden - j
            for line in range(4):
                prefetch(gates + (4 * (row + 1) * hidden + 4 * j + line * LANES))
            prefetch(c + (row * hidden + j))
            prefetch((dh_more if address_of(dh_more) else dh_next) + (row * hidden + j))
            i, f, o, g = load_gates(gates + gates_at, hidden, count)
            i, f, o = sigmoid_denominator(i), sigmoid_denominator(f + forget_bias), sigmoid_denominator(o)
            store_gates(dgates + gates_at, hidden, count, (1.0 / i, 1.0 / f, 1.0 / o, forward_tanh(g)))
        for j in range(0, hidden, LANES):
            at, gates_at, count = row * hidden + j, 4 * row * hidden + j, hidden - j
            dh_after, dc_after = sum_of(dh_next, dh_more, at, count), sum_of(dc_next, dc_more, at, count)
            if t[0] < lengths[row]:
                (i, f, o, g), c_before = load_gates(dgates + gates_at, hidden, count), load_first(c + at, count)
                tanh_c = forward_tanh(f * c_before + i * g)
                total = dc_after + dh_after * o * (1.0 - tanh_c * tanh_c)
                di, df = total * g * i * (1.0 - i), total * c_before * f * (1.0 - f)
                row_dgates = di, df, dh_after * tanh_c * o * (1.0 - o), total * i * (1.0 - g * g)
                new_dh, new_dc = zero, total * f
            else:
                row_dgates = zero, zero, zero, zero
                new_dh, new_dc = (zero, zero) if drop_states else (dh_after, dc_after)
            store_gates(dgates + gates_at, hidden, count, row_dgates)
            store_first(dc + at, new_dc, count)
            if address_of(dh):
                store_first(dh + at, new_dh, count)


def _launch(op: Gated, operands: Sequence[Array | None], state: Array, threads: int) -> Launch:
    arguments = [*operands, *state.shape, op.forget_bias, op.drop_states]
    return Launch(lstm_unit_gradient, arguments, parts_for(state.size * CYCLES_PER_UNIT, threads))


@binds(LSTMUnitGrad)
def bind_unit(op: LSTMUnitGrad, inputs: Sequence[Array], outputs: Sequence[Array], threads: int) -> Launch:
    return _launch(op, [*inputs, None, None, *outputs], outputs[0], threads)


@binds(PackedRecurrenceGrad)
def bind_steps(
    op: PackedRecurrenceGrad, inputs: Sequence[Array], outputs: Sequence[Array], threads: int
) -> list[Launch]:
    (gates, times, lengths, c0, c_all, w_rec, dh_all, *dc_all), (dgates, dc, dh) = inputs, outputs
    passes_on = not op.recurrence.drop_states
    product, launches = PackedDense(Dense(MatMul(), addend=passes_on), c0.shape[1]), list[Launch]()
    for t in reversed(range(len(gates))):
        step = c_all[t - 1] if t else c0, gates[t], lengths, times[t:]
        later, seeds = (dh, dc) if launches else (None, None), (dh_all[t], dc_all[0][t] if dc_all else None)
        results = dh if passes_on else None, dc, dgates[t]
        launches.append(_launch(op.recurrence, [*step, *later, *seeds, *results], c0, threads))
        if t or op.to_start:
            launches.append(bind_dense(product, [dgates[t], w_rec, dh], [dh], threads))
    return launches
