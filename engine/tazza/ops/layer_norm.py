"""Layer normalisation."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tazza.ir import Array, Node, Op, TensorType, Value
from tazza.ops.checks import require_floats, require_rank, require_shape
from tazza.ops.elementwise import add, div, mul, sqrt, sub
from tazza.ops.shape import sum_to


@dataclass(frozen=True)
class LayerNorm(Op):
    """Each row of a matrix at mean 0 and variance 1, times the vector `scale`, plus the vector `bias`."""

    epsilon: float

    def infer(self, x: TensorType, scale: TensorType, bias: TensorType) -> TensorType:
        require_floats(self, x, scale, bias)
        require_rank(self, "x", x, 2)
        require_shape(self, "the scale", scale, x.shape[1])
        require_shape(self, "the bias", bias, x.shape[1])
        return x

    def reference(self, x: Array, scale: Array, bias: Array) -> Any:
        width = max(x.shape[1], 1)
        centred = x - x.sum(1, np.float64, keepdims=True) / width
        return centred / np.sqrt((centred**2).sum(1, keepdims=True) / width + self.epsilon) * scale + bias

    def statistics(self, x: Value) -> tuple[Value, Value]:
        """Each row's mean and inverse deviation, as columns."""
        mean = _row_mean(x)
        centred = sub(x, mean)
        return mean, div(1, sqrt(add(_row_mean(mul(centred, centred)), self.epsilon)))

    def gradient(self, node: Node, dy: Value) -> tuple[Value, Value, Value]:
        x, scale, bias = node.inputs
        mean, inverse = self.statistics(x)
        normal, dnormal = mul(sub(x, mean), inverse), mul(dy, scale)
        dx = mul(inverse, sub(sub(dnormal, _row_mean(dnormal)), mul(normal, _row_mean(mul(dnormal, normal)))))
        return dx, sum_to(mul(dy, normal), scale.shape), sum_to(dy, bias.shape)


def _row_mean(x: Value) -> Value:
    return mul(sum_to(x, (x.shape[0], 1)), 1 / max(x.shape[1], 1))
