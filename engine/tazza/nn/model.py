"""Layers that own parameters."""

import math
from collections.abc import Mapping, Sequence

from numpy.typing import DTypeLike

from tazza import ops
from tazza.errors import ShapeError, UsageError, require_choice
from tazza.ir import FLOAT32, INT64, Initializer, Net, Role, Shape, Value, layer, parameter
from tazza.nn import init
from tazza.ops.norm import BatchNorm, channel_axis, fixed_batch_norm
from tazza.ops.random import RandomUniform, apply_dropout, dropout_mask
from tazza.ops.update import Increment
from tazza.ops.window import Order
from tazza.recurrent.lstm import LSTMWeights


class Model:
    """Makes layers, and collects the updates that they need, such as running statistics.

    A layer named `name` keeps its parameters as `name/w`, `name/b` and so on, and has that name in profiles.
    Images and filters are in `order`.
    """

    def __init__(self, training: bool = True, order: Order = "NCHW") -> None:
        require_choice("order", order, ("NCHW", "NHWC"))
        self.training = training
        self.order = order
        self.updates: dict[Value, Value] = {}
        self._tables: dict[str, Value] = {}

    def net(self, outputs: Mapping[str, Value]) -> Net:
        return Net(outputs, self.updates)

    def dense(self, name: str, x: Value, outputs: int) -> Value:
        """A dense layer on all the axes after the first, giving `[batch, outputs]`.

        It flattens a sequence of `[batch, length, features]` into one row. `linear` treats each position alone.
        """
        with layer(name):
            w = self._parameter(f"{name}/w", (outputs, math.prod(x.shape[1:])), init.xavier, "weight", x.dtype)
            b = self._parameter(f"{name}/b", (outputs,), None, "bias", x.dtype)
            return ops.dense(x, w, b)

    def linear(self, name: str, x: Value, outputs: int, *, bias: bool = True) -> Value:
        """A dense layer on the last axis: `[..., features]` becomes `[..., outputs]`."""
        with layer(name):
            w = self._parameter(f"{name}/w", (outputs, _features(name, x)), init.xavier, "weight", x.dtype)
            b = self._parameter(f"{name}/b", (outputs,), None, "bias", x.dtype) if bias else None
            return ops.dense(x, w, b, axis=-1)

    def embedding(self, name: str, indices: Value, rows: int, width: int, *, dtype: DTypeLike = FLOAT32) -> Value:
        """For each index, its row of a table of `[rows, width]`, which starts normal with deviation 0.02."""
        with layer(name):
            self._tables[name] = self._parameter(f"{name}/w", (rows, width), init.gaussian(0, 0.02), "weight", dtype)
            return ops.gather(self._tables[name], indices)

    def tied_linear(self, name: str, x: Value) -> Value:
        """A score for each row of the embedding `name`: a `linear` layer with that table as its weights."""
        if name not in self._tables:
            raise UsageError(f"the model has no embedding named {name!r} to tie to; call model.embedding first")
        with layer(f"{name}/tied"):
            return ops.dense(x, self._tables[name], axis=-1)

    def layer_norm(self, name: str, x: Value, epsilon: float = 1e-5) -> Value:
        """`ops.layer_norm`, with a scale that starts at 1 and a bias that starts at 0."""
        with layer(name):
            scale = self._parameter(f"{name}/scale", (_features(name, x),), init.given(1), "weight", x.dtype)
            return ops.layer_norm(
                x, scale, self._parameter(f"{name}/bias", scale.shape, None, "bias", x.dtype), epsilon
            )

    def rms_norm(self, name: str, x: Value, epsilon: float = 1e-6) -> Value:
        """`ops.rms_norm`, with a scale that starts at 1."""
        with layer(name):
            scale = self._parameter(f"{name}/scale", (_features(name, x),), init.given(1), "weight", x.dtype)
            return ops.rms_norm(x, scale, epsilon)

    def conv(
        self,
        name: str,
        x: Value,
        outputs: int,
        kernel: int,
        stride: int = 1,
        pad: int = 0,
        *,
        groups: int = 1,
        bias: bool = True,
    ) -> Value:
        read = self._channels(x) // max(groups, 1)
        with layer(name):
            if self.order == "NCHW":
                w = self._parameter(f"{name}/w", (outputs, read, kernel, kernel), init.msra, "weight", x.dtype)
            else:
                first = init.gaussian(0, math.sqrt(2 / max(outputs * kernel * kernel, 1)))  # as `msra` has it for NCHW
                w = self._parameter(f"{name}/w", (outputs, kernel, kernel, read), first, "weight", x.dtype)
            b = self._parameter(f"{name}/b", (outputs,), None, "bias", x.dtype) if bias else None
            return ops.conv(x, w, b, ops.Window.square(kernel, stride, pad), groups, self.order)

    def batch_norm(self, name: str, x: Value, epsilon: float = 1e-5, momentum: float = 0.9) -> Value:
        shape, dtype, ones = (self._channels(x),), x.dtype, init.given(1)
        with layer(name):
            scale = self._parameter(f"{name}/scale", shape, ones, "weight", dtype)
            bias = self._parameter(f"{name}/bias", shape, None, "bias", dtype)
            mean = self._parameter(f"{name}/mean", shape, None, "statistic", dtype)
            variance = self._parameter(f"{name}/variance", shape, ones, "statistic", dtype)
            if not self.training:
                return fixed_batch_norm(x, scale, bias, mean, variance, epsilon, self.order)
            results = BatchNorm(channel_axis(x, self.order), epsilon, momentum).apply(x, scale, bias, mean, variance)
        y, self.updates[mean], self.updates[variance], *_ = results
        return y

    def dropout(self, name: str, x: Value, ratio: float = 0.5) -> Value:
        with layer(name):
            return apply_dropout(x, dropout_mask(x, self.counter(name), ratio), ratio) if self.training else x

    def uniform(self, name: str, shape: Sequence[int]) -> Value:
        """Fresh numbers in [0, 1) at every step."""
        with layer(name):
            return RandomUniform(tuple(shape))(self.counter(name))

    def counter(self, name: str) -> Value:
        """A stream of seeds, one per step."""
        counter = parameter(f"{name}/counter", (1,), init.random_counter, "state", INT64)
        with layer(name):
            self.updates[counter] = Increment()(counter)
        return counter

    def lstm_weights(self, name: str, x: Value, widths: Sequence[int]) -> list[LSTMWeights]:
        """Layers for `nn.lstm` over `x`, named `name/0` onwards. The first states are parameters too, at zero."""
        if len(x.shape) != 3:
            raise ShapeError(f"an LSTM reads [T, N, D], not {x.type}")
        batch, dtype, layers = x.shape[1], x.dtype, []
        for k, (below, hidden) in enumerate(zip([x.shape[2], *widths], widths, strict=False)):
            with layer(f"{name}/{k}"):
                weights = LSTMWeights(
                    parameter(f"{name}/{k}/h0", (batch, hidden), None, "state", dtype),
                    parameter(f"{name}/{k}/c0", (batch, hidden), None, "state", dtype),
                    parameter(f"{name}/{k}/w_in", (4 * hidden, below), init.xavier, "weight", dtype),
                    parameter(f"{name}/{k}/b_in", (4 * hidden,), None, "bias", dtype),
                    parameter(f"{name}/{k}/w_rec", (4 * hidden, hidden), init.xavier, "weight", dtype),
                    parameter(f"{name}/{k}/b_rec", (4 * hidden,), None, "bias", dtype),
                )
            layers.append(weights)
        return layers

    def _channels(self, x: Value) -> int:
        if len(x.shape) < 2:
            raise ShapeError(f"the layer needs a batch and a channel dimension, not {x.type}")
        return x.shape[channel_axis(x, self.order)]

    def _parameter(self, name: str, shape: Shape, first: Initializer | None, role: Role, dtype: DTypeLike) -> Value:
        """Where a subclass chooses other first values."""
        return parameter(name, shape, first, role, dtype)


def _features(name: str, x: Value) -> int:
    if not x.shape:
        raise ShapeError(f"layer {name!r} works on the last axis, and {x.type} has none")
    return x.shape[-1]
