"""Arithmetic, comparisons and movement for tensors of any element type, as ONNX's operators have them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tazza.errors import ModelError
from tazza.ir import FLOAT32, Node, Parameter, Value, constant
from tazza.ops import elementary, elementwise
from tazza.ops.embedding import gather
from tazza.ops.integer import integer
from tazza.ops.shape import Cast, Reshape, Transpose, cast, reshape
from tazza.ops.slicing import Take, around

Operand = Value | float

ON_FLOATS = {
    "add": elementwise.Add(),
    "sub": elementwise.Sub(),
    "mul": elementwise.Mul(),
    "div": elementwise.Div(),
    "maximum": elementary.Maximum(),
    "minimum": elementary.Minimum(),
}


def _values(operands: Sequence[Operand]) -> list[Value]:
    dtype = next(x.dtype for x in operands if isinstance(x, Value))
    return [x if isinstance(x, Value) else constant(x, dtype) for x in operands]


def each(op: elementwise.Elementwise, *operands: Operand) -> Value:
    """`op(*operands)`. A sequence that is an image one pixel high stays an image, as the next convolution will want."""
    xs = _values(operands)
    shape = op.infer(*[x.type for x in xs])[0].shape
    sources = [x.node.inputs[0] for x in xs if x.shape == shape and isinstance(x.node.op, Reshape)]
    if len(shape) == 3 and any(source.shape == (*shape[:2], 1, shape[2]) for source in sources):
        images = [reshape(x, (*x.shape[:-1], 1, x.shape[-1])) if len(x.shape) > 1 else x for x in xs]
        return reshape(op(*images), shape)
    return op(*xs)


def combine(operation: str, first: Operand, second: Operand) -> Value:
    a, b = _values([first, second])
    return each(ON_FLOATS[operation], a, b) if a.type.is_float else integer(operation, a, b)


def absolute(x: Value) -> Value:
    return combine("maximum", x, combine("sub", 0, x))


def truth(x: Value, dtype: np.dtype[Any] = FLOAT32) -> Value:
    """Floats that are not zero where `x` is true. Logic is done on those, so it fuses with the arithmetic around it."""
    if x.dtype != bool:
        raise ModelError(f"a condition must hold booleans, not {x.dtype}")
    match x.node:
        case Node(Cast(), (source,)) if source.dtype == dtype:
            return source
    return cast(x, dtype)


def choose(test: Value, then: Operand, otherwise: Operand) -> Value:
    """`then` where the floats of `test` are not zero."""
    return each(elementary.IfEqual(), test, 0, otherwise, then)


def compare(relation: str, first: Operand, second: Operand) -> Value:
    """`relation` is "less" or "equal"."""
    a, b = (cast(x) if x.dtype == bool else x for x in _values([first, second]))
    if not a.type.is_float:
        return cast(integer(relation, a, b), bool)
    return cast(each(elementwise.IfLess() if relation == "less" else elementary.IfEqual(), a, b, 1, 0), bool)


def where(condition: Value, then: Operand, otherwise: Operand) -> Value:
    a, b = _values([then, otherwise])
    if a.type.is_float:
        return choose(truth(condition, a.dtype), a, b)
    if a.dtype == bool:
        return cast(choose(truth(condition), truth(a), truth(b)), bool)
    return combine("add", b, combine("mul", cast(condition, a.dtype), combine("sub", a, b)))  # exact, as integers wrap


def permuted(x: Value, axes: Sequence[int]) -> Value:
    """A transpose, which is only a reshape if no element moves."""
    y = Transpose(tuple(axes))(x)
    moved = [axis for axis in axes if x.shape[axis] != 1]
    return reshape(x, y.shape) if moved == sorted(moved) else y


def move_axis(x: Value, source: int, target: int) -> Value:
    axes = list(range(len(x.shape)))
    axes.insert(target, axes.pop(source))
    return permuted(x, axes)


def take(x: Value, indices: Value, axis: int = 0) -> Value:
    if axis == 0 and isinstance(x.node.op, Parameter):
        return gather(x, indices)
    rows = Take()(reshape(x, around(x.shape, axis, axis + 1)), reshape(indices, (indices.type.size,)))
    return reshape(rows, (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]))


def along(vector: Value, axis: int, rank: int) -> Value:
    """`vector` in the shape that broadcasts along this axis."""
    return reshape(vector, (vector.type.size, *[1] * (rank - axis - 1)))
