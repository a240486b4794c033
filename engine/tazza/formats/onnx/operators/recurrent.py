"""LSTM, GRU and plain recurrent layers. An ordinary LSTM becomes the engine's fused one, and the others a loop."""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

from tazza import ops
from tazza.errors import ModelError
from tazza.formats.onnx.call import Call, Choices, converts
from tazza.formats.onnx.operators.tools import along, compare, move_axis, where
from tazza.ir import INT32, Value, constant
from tazza.ops.elementwise import Clip
from tazza.ops.shape import broadcast_to, unstack, zeros
from tazza.ops.slicing import flip
from tazza.recurrent.cell import LSTMLayer
from tazza.recurrent.lstm import MAX_TIMESTEPS, last_state
from tazza.recurrent.scan import scan

ACTIVATIONS = {"sigmoid": ops.sigmoid, "tanh": ops.tanh, "relu": ops.relu}
USUAL_LSTM = ["sigmoid", "tanh", "tanh"]
CHOICES: dict[str, Choices] = {
    "direction": ("forward", "reverse", "bidirectional"),
    "activations": lambda names: all(name.lower() in ACTIVATIONS for name in names),
    "input_forget": (0,),
}

States = Sequence[Value]


class Direction(NamedTuple):
    """The weights and settings of one direction."""

    call: Call
    w: Value
    r: Value
    w_bias: Value
    r_bias: Value
    peepholes: Value | None
    activations: Sequence[str]

    def activate(self, number: int, x: Value) -> Value:
        bound = self.call("clip")
        return ACTIVATIONS[self.activations[number]](x if bound is None else Clip(-bound, bound)(x))


Cell = Callable[[Direction, Value, States], States]  # the next states, from the input's product and the states


def _parts(x: Value, count: int, axis: int = -1) -> Sequence[Value]:
    return ops.split(x, [x.shape[axis] // count] * count, axis)


def _rnn_cell(d: Direction, x: Value, states: States) -> States:
    return [d.activate(0, ops.add(ops.dense(states[0], d.r, d.r_bias), x))]


def _gru_cell(d: Direction, x: Value, states: States) -> States:
    (h,), (x_update, x_reset, x_new) = states, _parts(x, 3)
    (r_update, r_reset, r_new), (b_update, b_reset, b_new) = _parts(d.r, 3, 0), _parts(d.r_bias, 3)
    update = d.activate(0, ops.add(ops.dense(h, r_update, b_update), x_update))
    reset = d.activate(0, ops.add(ops.dense(h, r_reset, b_reset), x_reset))
    if d.call("linear_before_reset"):
        past = ops.mul(reset, ops.dense(h, r_new, b_new))
    else:
        past = ops.dense(ops.mul(reset, h), r_new, b_new)
    new = d.activate(1, ops.add(past, x_new))
    return [ops.add(new, ops.mul(update, ops.sub(h, new)))]


def _lstm_cell(d: Direction, x: Value, states: States) -> States:
    h, c = states
    *gates, candidate = _parts(ops.add(ops.dense(h, d.r, d.r_bias), x), 4)

    def gate(number: int, seen: Value) -> Value:
        total = ops.add(gates[number], ops.mul(_parts(d.peepholes, 3)[number], seen)) if d.peepholes else gates[number]
        return d.activate(0, total)

    c = ops.add(ops.mul(gate(2, c), c), ops.mul(gate(0, c), d.activate(1, candidate)))
    return [ops.mul(gate(1, c), ACTIVATIONS[d.activations[2]](c)), c]


def _looped(
    cell: Cell, d: Direction, x: Value, times: Value, lengths: Value | None, first: States, reverse: bool
) -> tuple[Value, States]:
    def step(states: States, now: States) -> tuple[States, States]:
        following = cell(d, now[0], states)
        if lengths:
            active = along(compare("less", now[1], lengths), 0, 2)
            following = [where(active, new, old) for new, old in zip(following, states, strict=True)]
        return following, following[:1]

    last, (h_all,) = scan(step, first, [ops.dense(x, d.w, d.w_bias, axis=2), times], reverse=reverse)
    return h_all, last


def _fused(
    d: Direction, x: Value, times: Value, lengths: Value | None, first: States, reverse: bool
) -> tuple[Value, States]:
    """Backwards, a short row waits in its first state until time has come down to its length."""
    if reverse:
        x, times = flip(x, 0), flip(times, 0) if lengths else times
    lengths = lengths or broadcast_to(constant(x.shape[0], INT32), x.shape[1:2])
    weights = [swap_gates(each) for each in (d.w, d.r, ops.add(d.w_bias, d.r_bias))]
    h_all, c_all, _ = LSTMLayer(0.0, False).apply(x, times, lengths, *first, *weights)
    return flip(h_all, 0) if reverse else h_all, [last_state(h_all), last_state(c_all)]


def swap_gates(x: Value) -> Value:
    """ONNX has the output gate before the forget gate, and the engine after it."""
    first, second, third, fourth = _parts(x, 4, 0)
    return ops.concat([first, third, second, fourth])


def _layer(
    cell: Cell, gates: int, usual: list[str], call: Call, x: Value, w: Value, r: Value, *more: Value | None
) -> States:
    bias, lengths, h0, c0, peepholes = [*more, *[None] * 5][:5]
    first = [h0, c0] if cell is _lstm_cell else [h0]
    if call("layout"):
        x, first = move_axis(x, 1, 0), [state and move_axis(state, 1, 0) for state in first]
    (steps, batch, features), hidden = x.shape, call("hidden_size", r.shape[-1])
    count, rows = 1 + (call("direction") == "bidirectional"), gates * hidden
    shapes = [(rows, features), (rows, hidden), (2 * rows,), (3 * hidden,), (batch, hidden), (batch, hidden)]
    given = list(zip([w, r, bias, peepholes, *first], [x.type.with_shape(count, *s) for s in shapes], strict=False))
    if any(value and value.type != type for value, type in given) or (lengths and lengths.type != ((batch,), INT32)):
        raise ModelError(f"its weights, states or lengths do not suit {x.type} and {hidden} units")
    if not 0 < steps <= MAX_TIMESTEPS:
        raise ModelError(f"it has {steps:,} timesteps, but must have from 1 to the limit of {MAX_TIMESTEPS:,}")
    names, times = [name.lower() for name in call("activations") or usual * count], call.constant(range(steps), INT32)
    outputs, last = [], []
    for k, (w_k, r_k, b_k, p_k, *states) in enumerate(
        zip(*[unstack(v or zeros(type)) for v, type in given], strict=True)
    ):
        w_bias, r_bias = _parts(b_k, 2)
        d = Direction(call, w_k, r_k, w_bias, r_bias, peepholes and p_k, names[k * len(usual) :][: len(usual)])
        is_usual = d.activations == USUAL_LSTM and not peepholes and call("clip") is None
        run = _fused if is_usual else functools.partial(_looped, cell)
        h_all, ends = run(d, x, times, lengths, states, k == 1 or call("direction") == "reverse")
        if lengths:
            h_all = where(compare("less", along(times, 0, 3), along(lengths, 1, 3)), h_all, 0)
        outputs.append(h_all)
        last.append(ends)
    y, finals = ops.stack(outputs, 1), [ops.stack(each) for each in zip(*last, strict=True)]
    return [move_axis(y, 2, 0), *[move_axis(each, 1, 0) for each in finals]] if call("layout") else [y, *finals]


converts("RNN", **CHOICES)(functools.partial(_layer, _rnn_cell, 1, ["tanh"]))
converts("GRU", **CHOICES)(functools.partial(_layer, _gru_cell, 3, ["sigmoid", "tanh"]))
converts("LSTM", **CHOICES)(functools.partial(_layer, _lstm_cell, 4, USUAL_LSTM))
