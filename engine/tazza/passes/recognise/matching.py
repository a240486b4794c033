"""What the rules share: looking through reshapes, constant factors and the order of operands."""

import math
from collections.abc import Iterator

from tazza.ir import Constant, Node, Op, Value
from tazza.ops.elementwise import Div, Mul
from tazza.ops.shape import BroadcastTo, Reshape
from tazza.passes.views import View, unreshaped


def number(x: Value) -> float | None:
    """The constant that every element of `x` is, if there is one."""
    while isinstance(x.node.op, Reshape | BroadcastTo):
        x = x.node.inputs[0]
    return float(op.reference().item()) if isinstance(op := x.node.op, Constant) and x.type.size == 1 else None


def either_order(x: Value, kind: type[Op]) -> Iterator[tuple[Node, Value, Value]]:
    """If `x` is this kind of operator on two operands, its node with each operand of full size, and the other one."""
    node = unreshaped(x).node
    if isinstance(node.op, kind):
        a, b = node.inputs
        yield from ((node, full, other) for full, other in ((a, b), (b, a)) if full.type.size == x.type.size)


def scaling(node: Node) -> tuple[Value, float] | None:
    """If the node multiplies or divides a value by a constant other than 0 or infinity, that value and the factor."""
    if node.op == Mul():
        options = [(x, number(other)) for _, x, other in either_order(node.output, Mul)]
    elif node.op == Div() and (divisor := number(node.inputs[1])) and node.inputs[0].type.size == node.types[0].size:
        options = [(node.inputs[0], 1 / divisor)]
    else:
        return None
    return next(((x, factor) for x, factor in options if factor and math.isfinite(factor)), None)


def unscaled(x: Value) -> tuple[Value, float]:
    """`x` as a value without reshapes, and a constant factor."""
    total = 1.0
    while found := scaling(unreshaped(x).node):
        x, total = found[0], total * found[1]
    return unreshaped(x), total


def as_read(x: Value, node: Node) -> View:
    """An operand of an elementwise node, broadcast to the node's result."""
    return View.behind(x).broadcast(x.shape, node.types[0].shape)
