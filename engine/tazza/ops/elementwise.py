"""Arithmetic on each element, with NumPy's broadcasting."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np

from tazza.errors import ShapeError
from tazza.ir import Array, Node, Op, TensorType, Value, as_tuple, constant
from tazza.ops.checks import require_floats
from tazza.ops.shape import broadcast_shape, stop_gradient, sum_to


def sigmoid_of(x: Array) -> Any:
    small = np.exp(-np.abs(x))  # never overflows
    return np.where(x < 0, small, 1) / (1 + small)


def erf_of(x: Array) -> Any:
    from scipy.special import erf

    return erf(x)


def normal_cdf_of(x: Array) -> Any:
    from scipy.special import ndtr

    return ndtr(x)


# What a formula may call besides + - * / and unary minus. Each backend passes an object with the same names.
NUMPY = SimpleNamespace(
    sqrt=np.sqrt,
    inverse_sqrt=lambda x: 1 / np.sqrt(x),
    tanh=np.tanh,
    sigmoid=sigmoid_of,
    exponential=np.exp,
    logarithm=np.log,
    erf=erf_of,
    normal_cdf=normal_cdf_of,
    sin=np.sin,
    cos=np.cos,
    floor=np.floor,
    power=np.power,
    maximum=np.maximum,
    minimum=np.minimum,
    if_less=lambda a, b, then, otherwise: np.where(a < b, then, otherwise),
    if_equal=lambda a, b, then, otherwise: np.where(a == b, then, otherwise),
    if_zero=lambda a, then, otherwise: np.where(a == 0, then, otherwise),
)


class Elementwise(Op):
    """An operator given by `formula(math, *inputs)`, which serves NumPy and generated kernels alike."""

    @property
    def output_count(self) -> int:
        return 1

    def formula(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError

    def partials(self, *args: Any, **kwargs: Any) -> Any:
        """`partials(dy, y, *inputs)`: the gradient for each input, before broadcasting is undone."""
        return Op.gradient(self)

    def infer(self, first: TensorType, *others: TensorType) -> tuple[TensorType, ...]:
        require_floats(self, first, *others)
        shape = first.shape
        for other in others:
            shape = broadcast_shape(self, shape, other.shape)
        return (TensorType(shape, first.dtype),) * self.output_count

    def reference(self, *xs: Array) -> tuple[Array, ...]:
        with np.errstate(all="ignore"):
            return as_tuple(self.formula(NUMPY, *np.broadcast_arrays(*xs)))

    def gradient(self, node: Node, *dys: Value) -> list[Value | None]:
        partials = self.partials(dys[0], node.output, *node.inputs)
        return [dx and sum_to(dx, x.shape) for dx, x in zip(partials, node.inputs, strict=True)]

    def may_overwrite(self, node: Node, output: int) -> range:
        return range(len(node.inputs))


@dataclass(frozen=True)
class Add(Elementwise):
    def formula(self, math: Any, a: Any, b: Any) -> Any:
        return a + b

    def partials(self, dy: Value, y: Value, a: Value, b: Value) -> tuple[Value, Value]:
        return dy, dy


@dataclass(frozen=True)
class Sub(Elementwise):
    def formula(self, math: Any, a: Any, b: Any) -> Any:
        return a - b

    def partials(self, dy: Value, y: Value, a: Value, b: Value) -> tuple[Value, Value]:
        return dy, mul(dy, -1)


@dataclass(frozen=True)
class Mul(Elementwise):
    def formula(self, math: Any, a: Any, b: Any) -> Any:
        return a * b

    def partials(self, dy: Value, y: Value, a: Value, b: Value) -> tuple[Value, Value]:
        return mul(dy, b), mul(dy, a)


@dataclass(frozen=True)
class Div(Elementwise):
    """`a / b`. With `or_zero`, 0 where `b` is 0."""

    or_zero: bool = False

    def formula(self, math: Any, a: Any, b: Any) -> Any:
        return math.if_zero(b, 0.0, a / b) if self.or_zero else a / b

    def partials(self, dy: Value, y: Value, a: Value, b: Value) -> tuple[Value, Value]:
        da = self(dy, b)
        return da, mul(mul(da, y), -1)


@dataclass(frozen=True)
class Sqrt(Elementwise):
    def formula(self, math: Any, x: Any) -> Any:
        return math.sqrt(x)

    def partials(self, dy: Value, y: Value, x: Value) -> tuple[Value]:
        return (div(mul(dy, 0.5), y),)


@dataclass(frozen=True)
class InverseSqrt(Elementwise):
    def formula(self, math: Any, x: Any) -> Any:
        return math.inverse_sqrt(x)

    def partials(self, dy: Value, y: Value, x: Value) -> tuple[Value]:
        return (mul(mul(mul(mul(dy, -0.5), y), y), y),)


@dataclass(frozen=True)
class IfLess(Elementwise):
    """`then` where `a < b`, and `otherwise` elsewhere."""

    def formula(self, math: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
        return math.if_less(a, b, then, otherwise)

    def partials(self, dy: Value, y: Value, a: Value, b: Value, *_: Value) -> tuple[None, None, Value, Value]:
        return None, None, if_less(a, b, dy, 0), if_less(a, b, 0, dy)


@dataclass(frozen=True)
class Relu(Elementwise):
    def formula(self, math: Any, x: Any) -> Any:
        return math.maximum(x, 0.0)

    def partials(self, dy: Value, y: Value, x: Value) -> tuple[Value]:
        return (ReluGrad()(y, dy),)


@dataclass(frozen=True)
class ReluGrad(Elementwise):
    def formula(self, math: Any, y: Any, dy: Any) -> Any:
        return math.if_zero(y, 0.0, dy)


@dataclass(frozen=True)
class Clip(Elementwise):
    """Either bound may be infinite. If they cross, the result is `high`."""

    low: float
    high: float

    def formula(self, math: Any, x: Any) -> Any:
        return math.minimum(math.maximum(x, self.low), self.high)

    def partials(self, dy: Value, y: Value, x: Value) -> tuple[Value]:
        return (if_less(self.low, x, if_less(x, self.high, dy, 0), 0),)


@dataclass(frozen=True)
class Sigmoid(Elementwise):
    def formula(self, math: Any, x: Any) -> Any:
        return math.sigmoid(x)

    def partials(self, dy: Value, y: Value, x: Value) -> tuple[Value]:
        return (mul(dy, mul(y, sub(1, y))),)


@dataclass(frozen=True)
class Tanh(Elementwise):
    def formula(self, math: Any, x: Any) -> Any:
        return math.tanh(x)

    def partials(self, dy: Value, y: Value, x: Value) -> tuple[Value]:
        return (mul(dy, sub(1, mul(y, y))),)


def with_numbers(op: Op, *operands: Value | float) -> Value:
    dtype = next((x.dtype for x in operands if isinstance(x, Value)), np.float32)
    return op(*[x if isinstance(x, Value) else constant(x, dtype) for x in operands])


def add(a: Value | float, b: Value | float) -> Value:
    return with_numbers(Add(), a, b)


def sub(a: Value | float, b: Value | float) -> Value:
    return with_numbers(Sub(), a, b)


def mul(a: Value | float, b: Value | float) -> Value:
    return with_numbers(Mul(), a, b)


def div(a: Value | float, b: Value | float) -> Value:
    return with_numbers(Div(), a, b)


def if_less(a: Value | float, b: Value | float, then: Value | float, otherwise: Value | float) -> Value:
    return with_numbers(IfLess(), a, b, then, otherwise)


def sqrt(x: Value) -> Value:
    return Sqrt()(x)


def inverse_sqrt(x: Value) -> Value:
    """`1 / sqrt(x)`, which is infinite at 0, and 0 at infinity."""
    return InverseSqrt()(x)


def relu(x: Value) -> Value:
    return Relu()(x)


def sigmoid(x: Value) -> Value:
    return Sigmoid()(x)


def tanh(x: Value) -> Value:
    return Tanh()(x)


def add_all(xs: Sequence[Value]) -> Value:
    """The sum of tensors of one shape."""
    if len({x.type for x in xs}) != 1:
        raise ShapeError(f"a sum needs tensors of one type, not [{', '.join(str(x.type) for x in xs)}]")
    return functools.reduce(Add(), xs)


def weighted_sum(xs: Sequence[Value], weights: Sequence[Value]) -> Value:
    """Each weight has one element and gets no gradient."""
    if len(xs) != len(weights) or any(w.type.size != 1 for w in weights):
        raise ShapeError("weighted_sum needs one weight of one element for each tensor")
    return add_all([mul(x, sum_to(stop_gradient(w), ())) for x, w in zip(xs, weights, strict=True)])
