"""GELU and SiLU, which exporters write with their factors in any order, and SwiGLU."""

import functools
import math
from types import SimpleNamespace
from typing import Any

import numpy as np

from tazza.ir import Array, Node, Uses, Value, ancestors
from tazza.ops.activation import Gelu, Silu, SwiGlu
from tazza.ops.elementary import Erf
from tazza.ops.elementwise import NUMPY, Add, Elementwise, Mul, Sigmoid, Sub, Tanh
from tazza.ops.shape import Reshape, reshape
from tazza.passes.recognise.matching import either_order, number, scaling
from tazza.passes.views import unreshaped

CURVES = Erf, Tanh, Sigmoid
MAX_OPERATORS = 24  # GELU by tanh takes nine, and reshapes may lie between them
ROUNDING = 2e-7  # what constants in float32 may change, as a share of the argument

_SIZES = np.concatenate([np.geomspace(1e-12, 1e12, 49), np.linspace(0.1, 8, 80)])
POINTS = np.concatenate([-_SIZES, _SIZES])
MATH = SimpleNamespace(**vars(NUMPY) | {"erf": np.vectorize(math.erf)})  # which spares importing SciPy


def activation(node: Node, uses: Uses) -> Value | None:
    """Replace a formula in one value by the activation that gives the same results.

    The formula is a polynomial in that value and one curve. It is smooth, so comparing it at `POINTS` is enough.
    """
    x = _argument(node)
    if x is None:
        return None
    results: dict[Value, Any] = {x: POINTS}
    with np.errstate(all="ignore"):
        for each in ancestors([node.output], stop={x}):
            if (constant := number(each.output)) is not None:
                results[each.output] = constant
            else:
                operands = [results[operand] for operand in each.inputs]
                results[each.output] = (
                    each.op.formula(MATH, *operands) if isinstance(each.op, Elementwise) else operands[0]
                )
        for op in (Gelu(), Gelu(approximate=True), Silu()):
            if (abs(results[node.output] - _expected(op)) <= ROUNDING * abs(POINTS)).all():
                return reshape(op(x), node.output.shape)
    return None


def gated_activation(node: Node, uses: Uses) -> Value | None:
    """`silu(gate) * up`."""
    if not isinstance(node.op, Mul):
        return None
    for _, gated, up in either_order(node.output, Mul):
        silu = unreshaped(gated)
        if silu.node.op == Silu() and up.type.size == silu.type.size and uses[gated] == uses[silu] == 1:
            return reshape(SwiGlu()(silu.node.inputs[0], reshape(up, silu.shape)), node.output.shape)
    return None


def _argument(node: Node) -> Value | None:
    """The nearest value from which the node follows by constants, arithmetic and one curve."""
    if not isinstance(node.op, Elementwise) or isinstance(node.op, CURVES):
        return None
    unknown, curves = {node.output}, 0
    for _ in range(MAX_OPERATORS):
        latest = max(unknown, key=lambda x: x.node.serial)
        if not isinstance(latest.node.op, (Add, Sub, Mul, Reshape, *CURVES)) and not scaling(latest.node):
            return None
        curves += isinstance(latest.node.op, CURVES)
        unknown = unknown - {latest} | {x for x in latest.node.inputs if number(x) is None}
        if curves > 1 or {x.type.size for x in unknown} != {node.types[0].size}:
            return None
        if curves and len(unknown) == 1:
            return unknown.pop()
    return None


@functools.cache
def _expected(op: Elementwise) -> Array:
    return np.asarray(op.formula(MATH, POINTS))
