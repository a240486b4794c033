"""Elementary functions, extremes and choices, element by element."""

from dataclasses import dataclass
from math import pi
from typing import Any

from tazza.ir import Value
from tazza.ops.elementwise import Elementwise, div, if_less, mul, sub, with_numbers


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
        return mul(mul(dy, exponent), self(x, sub(exponent, 1))), mul(mul(dy, y), Log()(x))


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
