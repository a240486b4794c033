"""Layer and RMS normalisation."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from tazza.errors import ShapeError, UsageError
from tazza.ir import Array, Node, Op, TensorType, Value, constant
from tazza.ops.checks import require_floats, require_rank, require_shape, require_type
from tazza.ops.elementwise import InverseSqrt, add, mul, sub
from tazza.ops.reduction import mean
from tazza.ops.shape import flatten, reshape, sum_to, zeros


def _row_means(x: Array) -> Any:
    return x.sum(1, np.float64, keepdims=True) / max(x.shape[1], 1)


def _normalised(x: Array, epsilon: float, centred: bool) -> tuple[Array, Array]:
    """The normalised rows, and the factor that made each so."""
    x = x - _row_means(x) if centred else x.astype(np.float64)
    with np.errstate(all="ignore"):
        inverse = 1 / np.sqrt(_row_means(x**2) + epsilon)
        return x * inverse, inverse


def _check(op: Op, x: TensorType, **vectors: TensorType) -> None:
    require_floats(op, x, *vectors.values())
    require_rank(op, "x", x, 2)
    for name, vector in vectors.items():
        require_shape(op, f"the {name}", vector, x.shape[1])


@dataclass(frozen=True)
class LayerNorm(Op):
    """Each row of a matrix at mean 0 and variance 1, times the vector `scale`, plus the vector `bias`."""

    epsilon: float

    def infer(self, x: TensorType, scale: TensorType, bias: TensorType) -> TensorType:
        _check(self, x, scale=scale, bias=bias)
        return x

    def reference(self, x: Array, scale: Array, bias: Array) -> Any:
        return _normalised(x, self.epsilon, centred=True)[0] * scale + bias

    def statistics(self, x: Value) -> tuple[Value, Value]:
        """Each row's mean and inverse deviation, as columns."""
        middle = mean(x, 1, keepdims=True)
        return middle, RMSNorm(self.epsilon).factors(sub(x, middle))

    def gradient(self, node: Node, dy: Value) -> tuple[Value, ...]:
        return NormGrad(self.epsilon, centred=True).apply(*node.inputs[:2], dy)

    def may_overwrite(self, node: Node, output: int) -> tuple[int]:
        return (0,)


@dataclass(frozen=True)
class RMSNorm(Op):
    """Each row of a matrix over the root of its mean square, times the vector `scale`."""

    epsilon: float

    def infer(self, x: TensorType, scale: TensorType) -> TensorType:
        _check(self, x, scale=scale)
        return x

    def reference(self, x: Array, scale: Array) -> Any:
        return _normalised(x, self.epsilon, centred=False)[0] * scale

    def factors(self, x: Value) -> Value:
        """What each row is multiplied by, as a column."""
        return InverseSqrt()(add(mean(mul(x, x), 1, keepdims=True), self.epsilon))

    def gradient(self, node: Node, dy: Value) -> tuple[Value, ...]:
        return NormGrad(self.epsilon, centred=False).apply(*node.inputs, dy)

    def may_overwrite(self, node: Node, output: int) -> tuple[int]:
        return (0,)


@dataclass(frozen=True)
class NormGrad(Op):
    """The gradient for each input of `LayerNorm`, which is `centred`, or of `RMSNorm`."""

    epsilon: float
    centred: bool

    def infer(self, x: TensorType, scale: TensorType, dy: TensorType) -> tuple[TensorType, ...]:
        _check(self, x, scale=scale)
        require_type(self, "dy", dy, x)
        return (x, scale, scale) if self.centred else (x, scale)

    def reference(self, x: Array, scale: Array, dy: Array) -> tuple[Array, ...]:
        normal, inverse = _normalised(x, self.epsilon, self.centred)
        dnormal = dy * scale
        dx = inverse * (dnormal - normal * _row_means(dnormal * normal) - (_row_means(dnormal) if self.centred else 0))
        results = dx, (dy * normal).sum(0), dy.sum(0, np.float64)
        return results if self.centred else results[:2]

    def gradient(self, node: Node, *given: Value | None) -> tuple[Value, Value, Value]:
        x, scale, dy = node.inputs
        ddx, ddscale, *ddbias = (d or zeros(y.type) for d, y in zip(given, node.outputs, strict=True))
        centred = x - mean(x, 1, keepdims=True) if self.centred else x
        inverse = RMSNorm(self.epsilon).factors(centred)
        normal, dnormal = centred * inverse, dy * scale

        def along(y: Value) -> Value:
            return mean(y * normal, 1, keepdims=True)

        def back(y: Value) -> Value:
            """Carry a gradient from the normalised rows to `x`."""
            return inverse * ((y - mean(y, 1, keepdims=True) if self.centred else y) - normal * along(y))

        through_normal = back(ddscale * dy - inverse * (ddx * along(dnormal) + dnormal * along(ddx)))
        through_inverse = inverse * normal * mean(ddx * node.outputs[0], 1, keepdims=True)
        ddy = back(ddx) * scale + ddscale * normal
        return through_normal - through_inverse, sum_to(back(ddx) * dy, scale.shape), ddy + ddbias[0] if ddbias else ddy

    def may_overwrite(self, node: Node, output: int) -> tuple[int, ...]:
        return () if output else (2, 0)


def layer_norm(x: Value, scale: Value | None = None, bias: Value | None = None, epsilon: float = 1e-5) -> Value:
    """`(x - mean) / sqrt(variance + epsilon) * scale + bias` along the last axis. `scale` and `bias` are vectors."""
    rows = _rows("layer_norm", x, epsilon)
    return reshape(LayerNorm(float(epsilon))(rows, _or_filled(scale, 1, x), _or_filled(bias, 0, x)), x.shape)


def rms_norm(x: Value, scale: Value | None = None, epsilon: float = 1e-6) -> Value:
    """`x / sqrt(mean(x ** 2) + epsilon) * scale` along the last axis. `scale` is a vector."""
    rows = _rows("rms_norm", x, epsilon)
    return reshape(RMSNorm(float(epsilon))(rows, _or_filled(scale, 1, x)), x.shape)


def _rows(name: str, x: Value, epsilon: float) -> Value:
    if not x.shape:
        raise ShapeError(f"{name}: x needs an axis to normalise along, but is {x.type}")
    if not 0 <= epsilon < math.inf:
        raise UsageError(f"{name}: epsilon must be finite and at least 0, not {epsilon}")
    return flatten(x, -1)


def _or_filled(vector: Value | None, fill: float, x: Value) -> Value:
    return constant(np.full(x.shape[-1], fill), x.dtype) if vector is None else vector
