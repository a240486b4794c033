"""A stack of LSTM layers in three forms that give the same result: stepped, unrolled and fused."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from tazza.errors import LimitError, ShapeError, require_choice
from tazza.ir import INT32, TensorType, Value, constant
from tazza.ir import layer as named
from tazza.ops.elementwise import add
from tazza.ops.linalg import dense
from tazza.ops.shape import concat, reshape, split, stack, unstack
from tazza.recurrent.cell import LSTMLayer, LSTMUnit
from tazza.recurrent.checkpoint import recompute as recomputed
from tazza.recurrent.scan import scan

Form = Literal["stepped", "unrolled", "fused"]

MAX_TIMESTEPS = 50_000  # each is bound on its own, which takes time and memory


class LSTMWeights(NamedTuple):
    """One layer of width H on D features. Gates come in the order input, forget, output, candidate."""

    h0: Value  # [N, H]
    c0: Value  # [N, H]
    w_in: Value  # [4H, D]
    b_in: Value  # [4H]
    w_rec: Value  # [4H, H]
    b_rec: Value  # [4H]


class LSTMOutputs(NamedTuple):
    """The top layer's states: `[T, N, H]` for all steps, `[N, H]` for the last."""

    h_all: Value
    h_last: Value
    c_all: Value
    c_last: Value


def lstm(
    x: Value,
    lengths: Value,
    layers: Sequence[LSTMWeights],
    *,
    form: Form = "fused",
    forget_bias: float = 0.0,
    drop_states: bool = False,
    recompute: bool = False,
) -> LSTMOutputs:
    """Run the layers over `x` of `[T, N, D]`.

    Past `lengths[n]` steps, row n keeps its state or, with `drop_states`, gets zeros.
    With `recompute`, the gradient computes the gates again instead of keeping them.
    """
    forms = {"stepped": _Stack.stepped, "unrolled": _Stack.unrolled, "fused": _Stack.fused}
    require_choice("LSTM form", form, forms)
    _check(x.type, lengths.type, layers)
    biases = []
    for layer in layers:
        with _own_name(layer):
            biases.append(add(layer.b_in, layer.b_rec))
    layer_stack = _Stack(layers, biases, lengths, LSTMUnit(float(forget_bias), drop_states), recompute)
    return forms[form](layer_stack, x, constant(np.arange(x.shape[0]), INT32))


@dataclass(frozen=True)
class _Stack:
    layers: Sequence[LSTMWeights]
    biases: Sequence[Value]
    lengths: Value
    unit: LSTMUnit
    recompute: bool

    @property
    def first_state(self) -> list[Value]:
        return [state for layer in self.layers for state in (layer.h0, layer.c0)]

    def block(self, body: Callable[..., Sequence[Value]], *inputs: Value) -> Sequence[Value]:
        return recomputed(body, *inputs) if self.recompute else body(*inputs)

    def step(self, state: Sequence[Value], x: Value, t: Value, projected: bool = False) -> list[Value]:
        """Every layer's next h and c. If `projected`, `x` has been through the first layer's input weights."""
        following: list[Value] = []
        for k in range(len(self.layers)):
            with _own_name(self.layers[k]):
                cell = functools.partial(self.cell, k, t, projected and k == 0)
                x, c = self.block(cell, x, *state[2 * k : 2 * k + 2])
            following += [x, c]
        return following

    def cell(self, k: int, t: Value, projected: bool, x: Value, h: Value, c: Value) -> Sequence[Value]:
        from_below = x if projected else dense(x, self.layers[k].w_in, self.biases[k])
        return self.unit.apply(h, c, add(dense(h, self.layers[k].w_rec), from_below), self.lengths, t)

    def stepped(self, x: Value, times: Value) -> LSTMOutputs:
        """One loop over all the layers. The first layer's input product is done beforehand, for all steps at once."""
        projected = not self.recompute  # that product is as large as the gates, which recomputing is meant to spare

        def step(state: Sequence[Value], now: Sequence[Value]) -> tuple[list[Value], list[Value]]:
            following = self.step(state, now[0], now[1], projected)
            return following, following[-2:]

        if projected:
            with _own_name(self.layers[0]):
                x = dense(x, self.layers[0].w_in, self.biases[0], axis=2)
        with _own_name(*self.layers):
            last, (h_all, c_all) = scan(step, self.first_state, [x, times])
        return LSTMOutputs(h_all, last[-2], c_all, last[-1])

    def unrolled(self, x: Value, times: Value) -> LSTMOutputs:
        states = [self.first_state]
        for x_t, t in zip(unstack(x), unstack(times), strict=True):
            states.append(self.step(states[-1], x_t, t))
        hs, cs = [state[-2] for state in states[1:]], [state[-1] for state in states[1:]]
        with _own_name(self.layers[-1]):
            return LSTMOutputs(stack(hs), hs[-1], stack(cs), cs[-1])

    def fused(self, x: Value, times: Value) -> LSTMOutputs:
        """One operator per layer. Recomputing cuts time into spans, and keeps the gates of one span at a time."""
        steps = x.shape[0]
        span = math.isqrt(steps) if self.recompute else steps
        sizes = [min(span, steps - start) for start in range(0, steps, span)]
        hs: Sequence[Value] = split(x, sizes)
        for layer, bias in zip(self.layers, self.biases, strict=True):
            spans, h, c = [], layer.h0, layer.c0
            for below, span_times in zip(hs, split(times, sizes), strict=True):
                body = functools.partial(self.fused_span, layer, bias, span_times)
                with _own_name(layer):
                    spans.append(LSTMOutputs(*self.block(body, below, h, c)))
                h, c = spans[-1].h_last, spans[-1].c_last
            hs = [each.h_all for each in spans]
        with _own_name(self.layers[-1]):
            return LSTMOutputs(concat(hs), h, concat([each.c_all for each in spans]), c)

    def fused_span(self, layer: LSTMWeights, bias: Value, times: Value, x: Value, h: Value, c: Value) -> LSTMOutputs:
        op = LSTMLayer(self.unit.forget_bias, self.unit.drop_states)
        h_all, c_all, _ = op.apply(x, times, self.lengths, h, c, layer.w_in, layer.w_rec, bias)
        return LSTMOutputs(h_all, last_state(h_all), c_all, last_state(c_all))


def _own_name(*layers: LSTMWeights) -> named:
    """A layer's operators take the name under which its weights were made, if there is one."""
    return named(*{name: None for layer in layers for name in layer.w_rec.node.layers})


def last_state(states: Value) -> Value:
    return reshape(split(states, [states.shape[0] - 1, 1])[1], states.shape[1:])


def _check(x: TensorType, lengths: TensorType, layers: Sequence[LSTMWeights]) -> None:
    if x.rank != 3 or not x.is_float or not x.shape[0] or not layers:
        raise ShapeError(f"lstm needs a layer, and floats of [T, N, D] with T at least 1; x is {x}")
    steps, batch, features = x.shape
    if steps > MAX_TIMESTEPS:
        raise LimitError(f"lstm: {steps:,} timesteps are past the limit of {MAX_TIMESTEPS:,}; cut the sequence up")
    if lengths != TensorType((batch,), INT32):
        raise ShapeError(f"lstm: lengths must be int32[{batch}], not {lengths}")
    for number, layer in enumerate(layers):
        hidden = layer.h0.shape[-1] if layer.h0.shape else 0
        state, gates = (batch, hidden), 4 * hidden
        shapes = [state, state, (gates, features), (gates,), (gates, hidden), (gates,)]
        for name, value, shape in zip(layer._fields, layer, shapes, strict=True):
            if value.type != x.with_shape(*shape):
                raise ShapeError(f"lstm: {name} of layer {number} must be {x.with_shape(*shape)}, not {value.type}")
        features = hidden
