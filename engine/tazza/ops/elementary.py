"""Elementary functions, extremes and choices, element by element."""

from dataclasses import dataclass
from math import pi
from typing import Any

from tazza.ir import Constant, Value
from tazza.ops.elementwise import Elementwise, div, if_less, inverse_sqrt, mul, sqrt, sub, with_numbers


@dataclass(frozen=True)
class Exp(Elementwise):
    def formula(self, math: Any, x: Any) -> Any:
        return math.exponential(x)

    def partials(self, dy: Value, y: Value, x: Value) -> tuple[Value]:
        return (mul(dy, y),)


@dataclass(frozen=True)
class Log(Elementwise):
    def formula(self, math: Any, x: Any) -> Any:
        return math.logarithm(x)

    def partials(self, dy: Value, y: Value, x: Value) -> tuple[Value]:
        return (div(dy, x),)


@dataclass(frozen=True)
class Erf(Elementwise):
    def formula(self, math: Any, x: Any) -> Any:
        return math.erf(x)

    def partials(self, dy: Value, y: Value, x: Value) -> tuple[Value]:
        return (mul(mul(dy, 2 / pi**0.5), Exp()(mul(mul(x, x), -1))),)


@dataclass(frozen=True)
class Sin(Elementwise):
    def formula(self, math: Any, x: Any) -> Any:
        return math.sin(x)

    def partials(self, dy: Value, y: Value, x: Value) -> tuple[Value]:
        return (mul(dy, Cos()(x)),)


@dataclass(frozen=True)
class Cos(Elementwise):
    def formula(self, math: Any, x: Any) -> Any:
        return math.cos(x)

    def partials(self, dy: Value, y: Value, x: Value) -> tuple[Value]:
        return (mul(mul(dy, -1), Sin()(x)),)


@dataclass(frozen=True)
class Floor(Elementwise):
    def formula(self, math: Any, x: Any) -> Any:
        return math.floor(x)

    def partials(self, dy: Value, y: Value, x: Value) -> tuple[None]:
        return (None,)


@dataclass(frozen=True)
class Pow(Elementwise):
    def formula(self, math: Any, x: Any, exponent: Any) -> Any:
        return math.power(x, exponent)

    def partials(self, dy: Value, y: Value, x: Value, exponent: Value) -> tuple[Value, Value]:
        dx = if_equal(exponent, 0, 0, mul(mul(dy, exponent), self(x, sub(exponent, 1))))
        return dx, if_equal(y, 0, 0, mul(mul(dy, y), Log()(x)))  # at x = 0, either product may be 0 times infinity


@dataclass(frozen=True)
class Maximum(Elementwise):
    """NaN if either is. At a tie, `a` gets the gradient."""

    def formula(self, math: Any, a: Any, b: Any) -> Any:
        return math.if_equal(b, b, math.maximum(a, b), b)

    def partials(self, dy: Value, y: Value, a: Value, b: Value) -> tuple[Value, Value]:
        return if_less(a, b, 0, dy), if_less(a, b, dy, 0)


@dataclass(frozen=True)
class Minimum(Elementwise):
    def formula(self, math: Any, a: Any, b: Any) -> Any:
        return math.if_equal(b, b, math.minimum(a, b), b)

    def partials(self, dy: Value, y: Value, a: Value, b: Value) -> tuple[Value, Value]:
        return if_less(b, a, 0, dy), if_less(b, a, dy, 0)


@dataclass(frozen=True)
class IfEqual(Elementwise):
    """`then` where `a == b`, and `otherwise` elsewhere."""

    def formula(self, math: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
        return math.if_equal(a, b, then, otherwise)

    def partials(self, dy: Value, y: Value, a: Value, b: Value, *_: Value) -> tuple[None, None, Value, Value]:
        return None, None, if_equal(a, b, dy, 0), if_equal(a, b, 0, dy)


def if_equal(a: Value | float, b: Value | float, then: Value | float, otherwise: Value | float) -> Value:
    return with_numbers(IfEqual(), a, b, then, otherwise)


def exp(x: Value) -> Value:
    return Exp()(x)


def log(x: Value) -> Value:
    """The natural logarithm."""
    return Log()(x)


def power(x: Value | float, exponent: Value | float) -> Value:
    """`x ** exponent`. The usual constant exponents become products or roots, which are much faster."""
    y = with_numbers(Pow(), x, exponent)
    x, exponent = y.node.inputs
    if exponent.shape or not isinstance(exponent.node.op, Constant):
        return y
    match exponent.node.op.reference().item():
        case 1:
            return x
        case 2:
            return mul(x, x)
        case 3:
            return mul(mul(x, x), x)
        case -1:
            return div(1, x)
        case 0.5:
            return sqrt(x)
        case -0.5:
            return inverse_sqrt(x)
    return y
