"""RMS norm, and layer norm, which is the RMS norm of centred rows."""

import math

from tazza.ir import Node, Uses, Value, constant
from tazza.ops.elementary import Pow
from tazza.ops.elementwise import Add, Div, InverseSqrt, Mul, Sqrt, Sub
from tazza.ops.layer_norm import LayerNorm, RMSNorm
from tazza.ops.shape import ReduceSum, broadcast_to, reshape
from tazza.passes.recognise.matching import as_read, either_order, number, unscaled
from tazza.passes.views import View, unreshaped

ROUNDING = 2e-7  # of a few constants in float32


def norm(node: Node, uses: Uses) -> Value | None:
    """Match `x * (mean(x * x) + epsilon) ** -0.5`, where `x` may already have its scale."""
    if node.op not in (Mul(), Div()):
        return None
    for _, numerator, factor in either_order(node.output, type(node.op)):
        total, exponent = _as_power(factor)
        wanted = -0.5 if node.op == Mul() else 0.5 if numerator == node.inputs[0] else None
        if exponent != wanted or uses[factor] > 1 or not (found := _mean_square(total)):
            continue
        x, width, epsilon = found
        scale = _filled(1, width) if unreshaped(numerator) == x else _term(numerator, Mul, x, width)
        if scale and _is_per_row(factor, node, width):
            return reshape(_normalised(x, scale, epsilon), node.output.shape)
    return None


def norm_terms(node: Node, uses: Uses) -> Value | None:
    """Give a norm the scale or the bias that follows it, if it has none yet."""
    if not isinstance(node.op, Mul | Add):
        return None
    for _, operand, _ in either_order(node.output, type(node.op)):
        y = unreshaped(operand)
        if not isinstance(y.node.op, LayerNorm | RMSNorm):
            continue
        x, scale, *bias = y.node.inputs
        if any(number(each) != 0 for each in bias) or not (term := _term(node.output, type(node.op), y, y.shape[1])):
            continue
        if node.op == Mul() and number(scale) == 1:
            return reshape(y.node.op(x, term, *bias), node.output.shape)
        if node.op == Add() and bias:
            return reshape(y.node.op(x, scale, term), node.output.shape)
    return None


def _normalised(x: Value, scale: Value, epsilon: float) -> Value:
    (width,) = scale.shape
    match x.node:
        case Node(Sub(), (raw, mean)) if _row_mean(mean) == (unreshaped(raw), width) and _is_per_row(
            mean, x.node, width
        ):
            return LayerNorm(epsilon)(reshape(raw, (-1, width)), scale, _filled(0, width))
    return RMSNorm(epsilon)(reshape(x, (-1, width)), scale)


def _as_power(x: Value) -> tuple[Value, float]:
    """`x` as a base and an exponent. It takes one root at most, since the square of a root is NaN below 0."""
    match unreshaped(x).node:
        case Node(Sqrt(), (base,)):
            return base, 0.5
        case Node(InverseSqrt(), (base,)):
            return base, -0.5
        case Node(Pow(), (base, exponent)) if base.type.size == x.type.size:
            return base, number(exponent) or 0
        case Node(Div(or_zero=False), (one, divisor)) if number(one) == 1 and divisor.type.size == x.type.size:
            if isinstance((root := unreshaped(divisor).node).op, Sqrt):
                return root.inputs[0], -0.5
    return x, 1


def _mean_square(total: Value) -> tuple[Value, int, float] | None:
    """If `total` is `mean(x * x) + epsilon` along rows, give `x`, the rows' width and epsilon."""
    for _, mean, term in either_order(total, Add):
        epsilon, found = number(term), _row_mean(mean)
        if found and epsilon is not None and 0 <= epsilon < math.inf:
            for _, a, b in either_order(found[0], Mul):
                if unreshaped(a) == unreshaped(b) and a.shape == b.shape:
                    return unreshaped(a), found[1], epsilon
    return None


def _row_mean(mean: Value) -> tuple[Value, int] | None:
    """If this is the mean of each row of a value, give that value and the rows' width."""
    total, factor = unscaled(mean)
    match total.node:
        case Node(ReduceSum(start, stop), (x,)) if math.prod(x.shape[stop:]) == 1:
            width = math.prod(x.shape[start:])
            return (unreshaped(x), width) if abs(factor * width - 1) <= ROUNDING else None
    return None


def _is_per_row(x: Value, node: Node, width: int) -> bool:
    """Whether the node reads the elements of `x` in order, each for one row of its result."""
    whole = View.whole(x)
    per_row = whole.broadcast((x.type.size, 1), (x.type.size, width))
    return whole.broadcast(x.shape, node.types[0].shape) == per_row


def _term(y: Value, kind: type[Add | Mul], x: Value, width: int) -> Value | None:
    """If `y` is `x` plus, or times, the same vector in each row, give that vector."""
    for node, first, vector in either_order(y, kind):
        if unreshaped(first) == x:
            view, shape = as_read(vector, node).compact((x.type.size // width, width), [0])
            if shape == (1, width):
                return view.value((width,))
    return None


def _filled(value: float, width: int) -> Value:
    return broadcast_to(constant(value), (width,))
