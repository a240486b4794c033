"""Layers that own parameters."""

import math
from collections.abc import Mapping, Sequence

from tazza import ops
from tazza.errors import ShapeError
from tazza.ir import INT64, Net, Value, parameter
from tazza.nn import init
from tazza.ops.norm import BatchNorm, fixed_batch_norm
from tazza.ops.random import RandomUniform, apply_dropout, dropout_mask
from tazza.ops.update import Increment
from tazza.recurrent.lstm import LSTMWeights


class Model:
    """Makes layers, and collects the updates that they need, such as running statistics.

    A layer named `name` keeps its parameters as `name/w`, `name/b` and so on. Images are NCHW.
    """

    def __init__(self, training: bool = True) -> None:
        self.training = training
        self.updates: dict[Value, Value] = {}

    def net(self, outputs: Mapping[str, Value]) -> Net:
        return Net(outputs, self.updates)

    def dense(self, name: str, x: Value, outputs: int) -> Value:
        w = parameter(f"{name}/w", (outputs, math.prod(x.shape[1:])), init.xavier, dtype=x.dtype)
        return ops.dense(x, w, parameter(f"{name}/b", (outputs,), role="bias", dtype=x.dtype))

    def conv(self, name: str, x: Value, outputs: int, kernel: int, stride: int = 1, pad: int = 0) -> Value:
        w = parameter(f"{name}/w", (outputs, *x.shape[1:2], kernel, kernel), init.msra, dtype=x.dtype)
        b = parameter(f"{name}/b", (outputs,), role="bias", dtype=x.dtype)
        return ops.conv(x, w, b, ops.Window.square(kernel, stride, pad))

    def batch_norm(self, name: str, x: Value, epsilon: float = 1e-5, momentum: float = 0.9) -> Value:
        shape, dtype, ones = x.shape[1:2], x.dtype, init.given(1)
        scale = parameter(f"{name}/scale", shape, ones, "weight", dtype)
        bias = parameter(f"{name}/bias", shape, None, "bias", dtype)
        mean = parameter(f"{name}/mean", shape, None, "statistic", dtype)
        variance = parameter(f"{name}/variance", shape, ones, "statistic", dtype)
        if not self.training:
            return fixed_batch_norm(x, scale, bias, mean, variance, epsilon)
        results = BatchNorm(1, epsilon, momentum).apply(x, scale, bias, mean, variance)
        y, self.updates[mean], self.updates[variance], *_ = results
        return y

    def dropout(self, name: str, x: Value, ratio: float = 0.5) -> Value:
        return apply_dropout(x, dropout_mask(x, self.counter(name), ratio), ratio) if self.training else x

    def uniform(self, name: str, shape: Sequence[int]) -> Value:
        """Fresh numbers in [0, 1) at every step."""
        return RandomUniform(tuple(shape))(self.counter(name))

    def counter(self, name: str) -> Value:
        """A stream of seeds, one per step."""
        counter = parameter(f"{name}/counter", (1,), init.random_counter, "state", INT64)
        self.updates[counter] = Increment()(counter)
        return counter

    def lstm_weights(self, name: str, x: Value, widths: Sequence[int]) -> list[LSTMWeights]:
        """Layers for `nn.lstm` over `x`, named `name/0` onwards. The first states are parameters too, at zero."""
        if len(x.shape) != 3:
            raise ShapeError(f"an LSTM reads [T, N, D], not {x.type}")
        batch, dtype = x.shape[1], x.dtype
        return [
            LSTMWeights(
                parameter(f"{name}/{k}/h0", (batch, hidden), None, "state", dtype),
                parameter(f"{name}/{k}/c0", (batch, hidden), None, "state", dtype),
                parameter(f"{name}/{k}/w_in", (4 * hidden, below), init.xavier, "weight", dtype),
                parameter(f"{name}/{k}/b_in", (4 * hidden,), None, "bias", dtype),
                parameter(f"{name}/{k}/w_rec", (4 * hidden, hidden), init.xavier, "weight", dtype),
                parameter(f"{name}/{k}/b_rec", (4 * hidden,), None, "bias", dtype),
            )
            for k, (below, hidden) in enumerate(zip([x.shape[2], *widths], widths, strict=False))
        ]
