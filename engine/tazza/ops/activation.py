"""Activations beyond `Relu`, `Clip`, `Sigmoid` and `Tanh`."""

from dataclasses import dataclass
from math import pi
from typing import Any

from tazza.errors import UsageError
from tazza.ir import Value
from tazza.ops.elementary import Exp
from tazza.ops.elementwise import Elementwise, add, if_less, mul, sigmoid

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
        return x * math.normal_cdf(x)

    def partials(self, dy: Value, y: Value, x: Value) -> tuple[Value]:
        return (GeluGrad(self.approximate)(x, dy),)


@dataclass(frozen=True)
class GeluGrad(Elementwise):
    approximate: bool = False

    def formula(self, math: Any, x: Any, dy: Any) -> Any:
        x = math.minimum(math.maximum(x, -30.0), 30.0)  # the slope is 0 or 1 by then, and no power of x overflows
        square = x * x
        if self.approximate:
            share = math.sigmoid(x * (2 * GELU_SLOPE + 2 * GELU_SLOPE * GELU_BEND * square))
            return dy * (share + share * (1.0 - share) * x * (2 * GELU_SLOPE + 6 * GELU_SLOPE * GELU_BEND * square))
        return dy * (math.normal_cdf(x) + x * (GELU_SLOPE / 2) * math.exponential(square * -0.5))

    def partials(self, dz: Value, z: Value, x: Value, dy: Value) -> tuple[Value, Value]:
        square = x * x
        if self.approximate:
            share = sigmoid(x * (2 * GELU_SLOPE + 2 * GELU_SLOPE * GELU_BEND * square))
            slope = 2 * GELU_SLOPE + 6 * GELU_SLOPE * GELU_BEND * square
            bend = 12 * GELU_SLOPE * GELU_BEND * square + (1 - 2 * share) * x * slope * slope
            curvature = share * (1 - share) * (2 * slope + bend)
        else:
            curvature = GELU_SLOPE / 2 * Exp()(square * -0.5) * (2 - square)
        return dz * dy * curvature, self(x, dz)


@dataclass(frozen=True)
class Silu(Elementwise):
    def formula(self, math: Any, x: Any) -> Any:
        return x * math.sigmoid(x)

    def partials(self, dy: Value, y: Value, x: Value) -> tuple[Value]:
        return (SiluGrad()(x, dy),)


@dataclass(frozen=True)
class SiluGrad(Elementwise):
    def formula(self, math: Any, x: Any, dy: Any) -> Any:
        share = math.sigmoid(x)
        return dy * (share + x * share * (1.0 - share))


@dataclass(frozen=True)
class SwiGlu(Elementwise):
    def formula(self, math: Any, gate: Any, up: Any) -> Any:
        return gate * math.sigmoid(gate) * up

    def partials(self, dy: Value, y: Value, gate: Value, up: Value) -> tuple[Value, ...]:
        return SwiGluGrad().apply(gate, up, dy)


@dataclass(frozen=True)
class SwiGluGrad(Elementwise):
    """The gradients of the gate and of `up`, which share one sigmoid."""

    @property
    def output_count(self) -> int:
        return 2

    def formula(self, math: Any, gate: Any, up: Any, dy: Any) -> Any:
        share = math.sigmoid(gate)
        opened = gate * share
        return dy * up * (share + opened * (1.0 - share)), dy * opened


def gelu(x: Value, approximate: bool = False) -> Value:
    """`x` times the normal distribution function at `x`. `approximate` chooses the form made of tanh, as in GPT-2."""
    if approximate not in (False, True):
        raise UsageError(f"gelu: approximate must be True, for the form made of tanh, or False, not {approximate!r}")
    return Gelu(approximate)(x)


def silu(x: Value) -> Value:
    """`x * sigmoid(x)`."""
    return Silu()(x)


def swiglu(gate: Value, up: Value) -> Value:
    """`silu(gate) * up`."""
    return SwiGlu()(gate, up)
