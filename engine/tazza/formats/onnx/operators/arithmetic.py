"""Operators that work element by element."""

import functools
import math
from collections.abc import Callable

from tazza.formats.onnx.call import Call, converts
from tazza.formats.onnx.files import dtype_of
from tazza.formats.onnx.limits import Unsupported
from tazza.formats.onnx.operators.tools import absolute, choose, combine, compare, each, truth, where
from tazza.ir import Value, constant
from tazza.ops.activation import Gelu, HardSigmoid, HardSwish, LeakyRelu
from tazza.ops.elementary import Cos, Erf, Exp, Floor, IfEqual, Log, Pow, Sin
from tazza.ops.elementwise import Clip, IfLess, Relu, Sigmoid, Sqrt, Tanh
from tazza.ops.integer import integer
from tazza.ops.shape import broadcast_to, cast, reshape


def _in_turn(operation: str) -> Callable[..., Value]:
    return lambda call, *xs: functools.reduce(functools.partial(combine, operation), xs)


def _negative(x: Value) -> Value:
    return combine("mul", x, -1)


def _not(x: Value) -> Value:
    return cast(choose(truth(x), 0, 1), bool)


def _or(a: Value, b: Value) -> Value:
    return cast(choose(truth(a), 1, truth(b)), bool)


def _log1p(x: Value) -> Value:
    """The logarithm of the rounded sum, scaled by how much of `x` the rounding kept."""
    total = combine("add", x, 1)
    kept, log = combine("sub", total, 1), each(Log(), total)
    corrected = each(IfEqual(), kept, x, log, combine("mul", log, combine("div", x, kept)))
    return each(IfEqual(), kept, 0, x, corrected)


def _expm1(x: Value) -> Value:
    """It is `tanh(x / 2) * (exp(x) + 1)`, in which nothing cancels."""
    grown = each(Exp(), x)
    small = combine("mul", each(Tanh(), combine("mul", x, 0.5)), combine("add", grown, 1))
    return each(IfLess(), absolute(x), 1e-10, x, small)


SHORT: dict[str, Callable[..., Value]] = {
    "Add": _in_turn("add"),
    "Sum": _in_turn("add"),
    "Sub": _in_turn("sub"),
    "Mul": _in_turn("mul"),
    "Div": _in_turn("div"),
    "Max": _in_turn("maximum"),
    "Min": _in_turn("minimum"),
    "Mean": lambda call, *xs: combine("div", _in_turn("add")(call, *xs), len(xs)),
    "Abs": lambda call, x: absolute(x),
    "Neg": lambda call, x: _negative(x),
    "Sign": lambda call, x: where(compare("less", x, 0), constant(-1, x.dtype), where(compare("less", 0, x), 1, x)),
    "Reciprocal": lambda call, x: combine("div", 1, x),
    "Floor": lambda call, x: each(Floor(), x),
    "Ceil": lambda call, x: _negative(each(Floor(), _negative(x))),
    "Sqrt": lambda call, x: each(Sqrt(), x),
    "Exp": lambda call, x: each(Exp(), x),
    "Log": lambda call, x: each(Log(), x),
    "Log1p": lambda call, x: _log1p(x),
    "Expm1": lambda call, x: _expm1(x),
    "Erf": lambda call, x: each(Erf(), x),
    "Sin": lambda call, x: each(Sin(), x),
    "Cos": lambda call, x: each(Cos(), x),
    "Tan": lambda call, x: combine("div", each(Sin(), x), each(Cos(), x)),
    "Relu": lambda call, x: each(Relu(), x) if x.type.is_float else combine("maximum", x, 0),
    "Sigmoid": lambda call, x: each(Sigmoid(), x),
    "Tanh": lambda call, x: each(Tanh(), x),
    "LeakyRelu": lambda call, x: each(LeakyRelu(call("alpha")), x),
    "PRelu": lambda call, x, slope: where(compare("less", x, 0), combine("mul", x, slope), x),
    "HardSigmoid": lambda call, x: each(HardSigmoid(call("alpha"), call("beta")), x),
    "HardSwish": lambda call, x: each(HardSwish(), x),
    "Softplus": lambda call, x: combine("add", each(Relu(), x), _log1p(each(Exp(), _negative(absolute(x))))),
    "Equal": lambda call, a, b: compare("equal", a, b),
    "Less": lambda call, a, b: compare("less", a, b),
    "Greater": lambda call, a, b: compare("less", b, a),
    "LessOrEqual": lambda call, a, b: _or(compare("less", a, b), compare("equal", a, b)),
    "GreaterOrEqual": lambda call, a, b: _or(compare("less", b, a), compare("equal", a, b)),
    "IsNaN": lambda call, x: cast(each(IfEqual(), x, x, 0, 1), bool),
    "Not": lambda call, x: _not(x),
    "And": lambda call, a, b: cast(choose(truth(a), truth(b), 0), bool),
    "Or": lambda call, a, b: _or(a, b),
    "Xor": lambda call, a, b: where(a, _not(b), b),
    "Where": lambda call, condition, a, b: where(condition, a, b),
    "Cast": lambda call, x: cast(x, dtype_of(call("to"))),
    "CastLike": lambda call, x, like: cast(x, like.dtype),
}
for name, convert in SHORT.items():
    converts(name)(convert)


@converts("Gelu", approximate=("none", "tanh"))
def _gelu(call: Call, x: Value) -> Value:
    return each(Gelu(call("approximate") == "tanh"), x)


@converts("IsInf")
def _is_inf(call: Call, x: Value) -> Value:
    positive = each(IfEqual(), x, math.inf, call("detect_positive"), 0)
    return cast(each(IfEqual(), x, -math.inf, call("detect_negative"), positive), bool)


@converts("Round")
def _round(call: Call, x: Value) -> Value:
    """A half goes to the even neighbour."""
    below = each(Floor(), x)
    rest, half = combine("sub", x, below), combine("mul", below, 0.5)
    is_odd = each(IfEqual(), half, each(Floor(), half), 0, 1)
    return combine("add", below, each(IfEqual(), rest, 0.5, is_odd, each(IfLess(), 0.5, rest, 1, 0)))


@converts("Clip")
def _clip(call: Call, x: Value, low: Value | None = None, high: Value | None = None) -> Value:
    if x.type.is_float and all(call.known.fixed(bound) is not None for bound in (low, high) if bound):
        lowest = call.number(low) if low else call("min", -math.inf)
        return each(Clip(lowest, call.number(high) if high else call("max", math.inf)), x)
    x = combine("maximum", x, reshape(low, ())) if low else x
    return combine("minimum", x, reshape(high, ())) if high else x


@converts("Pow")
def _pow(call: Call, x: Value, exponent: Value) -> Value:
    fixed = call.known.fixed(exponent)
    number = fixed.item() if fixed is not None and fixed.size == 1 and fixed.ndim <= len(x.shape) else None
    if number in (1, 2, 3, 4):
        return _in_turn("mul")(call, *[x] * int(number))
    if number == 0.5 and x.type.is_float:
        return each(Sqrt(), x)
    if x.type.is_float:
        return each(Pow(), x, cast(exponent, x.dtype))
    return cast(Pow()(cast(x, "float64"), cast(exponent, "float64")), x.dtype)


@converts("Mod")
def _mod(call: Call, a: Value, b: Value) -> Value:
    if a.type.is_float:
        raise Unsupported("of floats")
    return combine("sub", a, combine("mul", combine("div", a, b), b)) if call("fmod") else integer("mod", a, b)


@converts("Dropout")
def _dropout(call: Call, x: Value, ratio: Value | None = None, training: Value | None = None) -> tuple[Value, Value]:
    if training and call.number(training) and (not ratio or call.number(ratio)):
        raise Unsupported("in training mode")
    return x, broadcast_to(constant(1, bool if call.opset >= 10 else x.dtype), x.shape)
