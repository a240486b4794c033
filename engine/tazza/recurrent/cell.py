"""The LSTM's operators: one step after its products, and one whole layer."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tazza.errors import UsageError
from tazza.ir import INT32, Array, Function, Node, Op, TensorType, Value, constant, phase, placeholder
from tazza.ops.checks import require_floats, require_rank, require_type
from tazza.ops.elementwise import add, sigmoid_of
from tazza.ops.linalg import dense, matmul
from tazza.ops.shape import broadcast_to, concat, flatten, reshape, split, stack, sum_to, transpose, zeros
from tazza.recurrent.scan import scan

FEW_FEATURES = 63


@dataclass(frozen=True)
class Gated(Op):
    """Gates come in the order input, forget, output, candidate. A row is active while `t < lengths[row]`.

    An inactive row keeps its state or, with `drop_states`, gets zeros.
    """

    forget_bias: float
    drop_states: bool

    def activate(self, c_before: Array, gates: Array) -> tuple[Any, ...]:
        i, f, o, g = np.split(gates, 4, axis=1)
        i, f, o, g = sigmoid_of(i), sigmoid_of(f + self.forget_bias), sigmoid_of(o), np.tanh(g)
        return i, f, o, g, f * c_before + i * g


@dataclass(frozen=True)
class LSTMUnit(Gated):
    def infer(
        self, h: TensorType, c: TensorType, gates: TensorType, lengths: TensorType, t: TensorType
    ) -> tuple[TensorType, TensorType]:
        require_floats(self, h)
        require_rank(self, "h", h, 2)
        require_type(self, "c", c, h)
        require_type(self, "gates", gates, h.with_shape(h.shape[0], 4 * h.shape[1]))
        require_type(self, "lengths", lengths, TensorType(h.shape[:1], INT32))
        require_type(self, "t", t, TensorType((), INT32))
        return h, c

    def reference(self, h: Array, c: Array, gates: Array, lengths: Array, t: Array) -> tuple[Array, Array]:
        *_, o, _, c_after = self.activate(c, gates)
        active = (t < lengths)[:, None]
        h, c = (np.zeros_like(h), np.zeros_like(c)) if self.drop_states else (h, c)
        return np.where(active, o * np.tanh(c_after), h), np.where(active, c_after, c)

    def gradient(self, node: Node, dh: Value | None, dc: Value | None) -> tuple[Value | None, ...]:
        op, state = LSTMUnitGrad(self.forget_bias, self.drop_states), node.types[0]
        dh, dc, dgates = op.apply(*node.inputs[1:], dh or zeros(state), dc or zeros(state))
        return None if self.drop_states else dh, dc, dgates, None, None

    def may_overwrite(self, node: Node, output: int) -> tuple[int]:
        return (output,)


@dataclass(frozen=True)
class LSTMUnitGrad(Gated):
    """Gradients for the earlier h (the part that inactive rows pass on), the earlier c, and the gates."""

    def infer(self, c: TensorType, gates: TensorType, *_: TensorType) -> tuple[TensorType, ...]:
        return c, c, gates

    def reference(self, c: Array, gates: Array, lengths: Array, t: Array, dh: Array, dc: Array) -> tuple[Any, ...]:
        i, f, o, g, c_after = self.activate(c, gates)
        squashed = np.tanh(c_after)
        total = dc + dh * o * (1 - squashed**2)
        dgates = [total * g * i * (1 - i), total * c * f * (1 - f), dh * squashed * o * (1 - o), total * i * (1 - g**2)]
        active = (t < lengths)[:, None]
        dh, dc = (np.zeros_like(dh), np.zeros_like(dc)) if self.drop_states else (dh, dc)
        return np.where(active, 0, dh), np.where(active, total * f, dc), np.where(active, np.hstack(dgates), 0)

    def may_overwrite(self, node: Node, output: int) -> tuple[int]:
        return ((4,), (5,), (1,))[output]


@dataclass(frozen=True)
class LSTMLayer(Gated):
    """All the steps of one layer: `(x, times, lengths, h0, c0, w_in, w_rec, bias)` to every h, c and gate input.

    The times ascend.
    """

    def infer(self, x: TensorType, times: TensorType, lengths: TensorType, h0: TensorType, *_: TensorType) -> Any:
        steps, (batch, hidden) = x.shape[0], h0.shape
        return (
            x.with_shape(steps, batch, hidden),
            x.with_shape(steps, batch, hidden),
            x.with_shape(steps, batch, 4 * hidden),
        )

    def reference(
        self, x: Array, times: Array, lengths: Array, h: Array, c: Array, w_in: Array, w_rec: Array, bias: Array
    ) -> list[Array]:
        unit, steps = LSTMUnit(self.forget_bias, self.drop_states), []
        for x_t, t in zip(x, times, strict=True):
            gates = x_t @ w_in.T + h @ w_rec.T + bias
            h, c = unit.reference(h, c, gates, lengths, t)
            steps.append((h, c, gates))
        return [np.stack(each) for each in zip(*steps, strict=True)]

    def as_loop(self, x: Value, times: Value, lengths: Value, h0: Value, c0: Value, *weights: Value) -> Sequence[Value]:
        """The same outputs from a loop over single steps, for wherever no whole layer will do."""
        (w_in, w_rec, bias), unit = weights, LSTMUnit(self.forget_bias, self.drop_states)

        def step(state: Sequence[Value], now: Sequence[Value]) -> tuple[Sequence[Value], Sequence[Value]]:
            gates = add(dense(state[0], w_rec), now[0])
            following = unit.apply(*state, gates, lengths, now[1])
            return following, [*following, gates]

        return scan(step, [h0, c0], [dense(x, w_in, bias, axis=2), times])[1]

    def gradient(self, node: Node, dh_all: Value | None, dc_all: Value | None, dgates: Value | None) -> Any:
        if dgates:
            raise UsageError("LSTMLayer's gates have no gradient; wrap them in stop_gradient")
        op, seeds = LSTMLayerGrad(self.forget_bias, self.drop_states), [dh_all or zeros(node.types[0])]
        dx, *others = op.apply(*node.inputs[:-1], *node.outputs, *seeds, *([dc_all] if dc_all else []))
        return dx, None, None, *others

    def flops(self, x: TensorType, times: TensorType, lengths: TensorType, h0: TensorType, *_: TensorType) -> int:
        return layer_flops(x, h0)


@dataclass(frozen=True)
class LSTMLayerGrad(Gated):
    """From a layer's inputs but the bias, its outputs, and the gradients of all h and perhaps all c: the gradients of
    `(x, h0, c0, w_in, w_rec, bias)`. It is one operator so that a library's own backward pass can take its place.
    """

    def infer(self, x: TensorType, times: TensorType, lengths: TensorType, *rest: TensorType) -> Any:
        h0, c0, w_in, w_rec = rest[:4]
        return x, h0, c0, w_in, w_rec, w_rec.with_shape(w_rec.shape[0])

    def reference(self, *arrays: Array) -> list[Array]:
        return _by_parts(self, arrays)

    def expand(self, *inputs: Value) -> tuple[Value, ...]:
        """Only the recurrence is a loop. Each weight's gradient is one product over all the steps."""
        x, times, lengths, h0, c0, w_in, w_rec, h_all, c_all, gates, *seeds = inputs
        with phase("backward", gates.node.layers):
            recurrence = LSTMRecurrenceGrad(self.forget_bias, self.drop_states)
            dgates, dc0, dh0 = recurrence.apply(gates, times, lengths, c0, c_all, w_rec, *seeds)
            rows = flatten(dgates, 2)
            dw_in, dbias = _input_gradients(rows, flatten(x, 2))
            dw_rec = matmul(rows, flatten(_before(h0, h_all), 2), transpose_a=True)
            return reshape(matmul(rows, w_in), x.shape), dh0, dc0, dw_in, dw_rec, dbias

    def flops(self, x: TensorType, times: TensorType, lengths: TensorType, h0: TensorType, *_: TensorType) -> int:
        return 2 * layer_flops(x, h0)


@dataclass(frozen=True)
class LSTMRecurrenceGrad(Gated):
    """From `(gates, times, lengths, c0, c_all, w_rec)` and the gradients of all h and perhaps all c: the gradients of
    `(gates, c0, h0)`.
    """

    def infer(self, gates: TensorType, times: TensorType, lengths: TensorType, c0: TensorType, *_: TensorType) -> Any:
        return gates, c0, c0

    def reference(self, *arrays: Array) -> list[Array]:
        return _by_parts(self, arrays)

    def expand(self, *inputs: Value) -> tuple[Value, ...]:
        gates, times, lengths, c0, c_all, w_rec, *seeds = inputs
        unit = LSTMUnitGrad(self.forget_bias, self.drop_states)

        def step(state: Sequence[Value], now: Sequence[Value]) -> tuple[list[Value], list[Value]]:
            (dh, dc), (c_t, gates_t, t, dh_t, *dc_t) = state, now
            passed, dc, dgates_t = unit.apply(c_t, gates_t, lengths, t, add(dh, dh_t), add(dc, *dc_t) if dc_t else dc)
            dh = matmul(dgates_t, w_rec)
            return [dh if self.drop_states else add(dh, passed), dc], [dgates_t]

        sequences = [_before(c0, c_all), gates, times, *seeds]
        (dh0, dc0), (dgates,) = scan(step, [zeros(c0.type), zeros(c0.type)], sequences, reverse=True)
        return dgates, dc0, dh0

    def flops(self, gates: TensorType, times: TensorType, lengths: TensorType, c0: TensorType, *_: TensorType) -> int:
        return 2 * gates.size * c0.shape[1]


def _by_parts(op: LSTMLayerGrad | LSTMRecurrenceGrad, arrays: Sequence[Array]) -> list[Array]:
    arguments = tuple(placeholder(TensorType(array.shape, array.dtype)) for array in arrays)
    return Function(arguments, op.expand(*arguments)).evaluate(*arrays)


def layer_flops(x: TensorType, h0: TensorType) -> int:
    steps, batch, features = x.shape
    return 2 * steps * batch * 4 * h0.shape[1] * (features + h0.shape[1])


def _input_gradients(dgates: Value, x: Value) -> tuple[Value, Value]:
    """Of `w_in` and the bias. With few features and more rows, reading `dgates` is the cost: one product gives both."""
    (rows, features), width = x.shape, dgates.shape[1]
    if features > min(FEW_FEATURES, rows):
        return matmul(dgates, x, transpose_a=True), sum_to(dgates, (width,))
    ones = broadcast_to(constant(1, x.dtype), (rows, 1))
    weights, bias = split(matmul(concat([x, ones], 1), dgates, transpose_a=True), [features, 1])
    return transpose(weights, (1, 0)), reshape(bias, (width,))


def _before(first: Value, states: Value) -> Value:
    """The state that each step began with."""
    return concat([stack([first]), split(states, [states.shape[0] - 1, 1])[0]])
