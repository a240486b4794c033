"""Activations that imported models use, beyond `Relu`, `Clip`, `Sigmoid` and `Tanh`."""

from dataclasses import dataclass
from math import pi
from typing import Any

from tazza.ir import Value
from tazza.ops.elementary import Erf, Exp
from tazza.ops.elementwise import Elementwise, add, if_less, mul, sub, tanh

GELU_SLOPE, GELU_BEND = (2 / pi) ** 0.5, 0.044715


@dataclass(frozen=True)
class LeakyRelu(Elementwise):
    slope: float

    def formula(self, math: Any, x: Any) -> Any:
        return math.if_less(x, 0.0, x * self.slope, x)

    def partials(self, dy: Value, y: Value, x: Value) -> tuple[Value]:
        return (if_less(x, 0, mul(dy, self.slope), dy),)


@dataclass(frozen=True)
class HardSigmoid(Elementwise):
    """`slope * x + offset`, kept between 0 and 1."""

    slope: float
    offset: float

    def formula(self, math: Any, x: Any) -> Any:
        return math.minimum(math.maximum(x * self.slope + self.offset, 0.0), 1.0)

    def partials(self, dy: Value, y: Value, x: Value) -> tuple[Value]:
        return (if_less(0, y, if_less(y, 1, mul(dy, self.slope), 0), 0),)


@dataclass(frozen=True)
class HardSwish(Elementwise):
    def formula(self, math: Any, x: Any) -> Any:
        return x * HardSigmoid(1 / 6, 0.5).formula(math, x)

    def partials(self, dy: Value, y: Value, x: Value) -> tuple[Value]:
        return (mul(dy, if_less(x, -3, 0, if_less(x, 3, add(mul(x, 1 / 3), 0.5), 1))),)


@dataclass(frozen=True)
class Gelu(Elementwise):
    """`x` times the normal distribution function at `x` or, if `approximate`, its usual stand-in made of tanh."""

    approximate: bool = False

    def formula(self, math: Any, x: Any) -> Any:
        if self.approximate:  # as a sigmoid, since 1 + tanh cancels
            return x * math.sigmoid(x * (2 * GELU_SLOPE + 2 * GELU_SLOPE * GELU_BEND * x * x))
        return x * (0.5 + 0.5 * math.erf(x * 0.5**0.5))

    def partials(self, dy: Value, y: Value, x: Value) -> tuple[Value]:
        square = mul(x, x)
        if self.approximate:
            odd = tanh(mul(x, add(GELU_SLOPE, mul(square, GELU_SLOPE * GELU_BEND))))
            slope = mul(sub(1, mul(odd, odd)), add(GELU_SLOPE, mul(square, 3 * GELU_SLOPE * GELU_BEND)))
        else:
            odd, slope = Erf()(mul(x, 0.5**0.5)), mul(Exp()(mul(square, -0.5)), GELU_SLOPE)
        return (mul(mul(dy, 0.5), add(add(odd, 1), mul(x, slope))),)
