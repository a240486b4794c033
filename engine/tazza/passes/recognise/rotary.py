"""Rotary embeddings, on whole rows or on their first features."""

from collections.abc import Sequence
from typing import NamedTuple

from tazza.ir import Node, Shape, Uses, Value
from tazza.ops.elementwise import Add, Mul, Sub
from tazza.ops.rotary import Rotary
from tazza.ops.shape import Concat, Split, reshape
from tazza.ops.slicing import Slice
from tazza.passes.recognise.matching import as_read, either_order, unscaled
from tazza.passes.views import View, unreshaped


class _Columns(NamedTuple):
    """Some columns of `source`, taken as rows of this width."""

    source: Value
    width: int
    columns: range


def rotary(node: Node, uses: Uses) -> Value | None:
    """Match `x * cos + concat(-second, first) * sin`, where the two are the halves of each pair in `x`."""
    if not isinstance(node.op, Add):
        return None
    for _, plain, crossed in either_order(node.output, Add):
        for by_sin, partners, sin in either_order(crossed, Mul):
            if not (joined := _joined(partners)) or crossed.type.size != plain.type.size:
                continue
            negated, first, half = joined
            second, sign = unscaled(negated)
            x = _paired(first, second, half)
            for by_cos, own, cos in either_order(plain, Mul):
                if sign == -1 and unreshaped(own) == x:
                    shape = max(by_cos.types[0].shape, by_sin.types[0].shape, key=len)
                    turned = _turned(own, shape, half, [as_read(cos, by_cos), as_read(sin, by_sin)])
                    return turned and reshape(turned, node.output.shape)
    return None


def rotary_by_halves(node: Node, uses: Uses) -> Value | None:
    """Match `concat(first * cos - second * sin, first * sin + second * cos)`."""
    if not isinstance(node.op, Concat) or not (joined := _joined(node.output)):
        return None
    low, high, half = joined
    if not isinstance((difference := unreshaped(low).node).op, Sub) or not isinstance(unreshaped(high).node.op, Add):
        return None
    shape = difference.types[0].shape
    crossed = [_products(term, low.type.size) for term in unreshaped(high).node.inputs]
    for first, cos in _products(difference.inputs[0], low.type.size):
        for second, sin in _products(difference.inputs[1], low.type.size):
            is_turn = any((first, sin) in a and (second, cos) in b for a, b in (crossed, crossed[::-1]))
            if is_turn and shape and half in (1, shape[-1]) and (x := _paired(first, second, half)):
                whole = (*shape[:-1], 2 * shape[-1])
                turned = _turned(x, whole, half, [_doubled(table, half) for table in (cos, sin)])
                return turned and reshape(turned, node.output.shape)
    return None


def partial_rotary(node: Node, uses: Uses) -> Value | None:
    """Match the turned first features of a value, joined with the rest of it."""
    match node:
        case Node(Concat(axis), (turned, rest)) if axis == node.types[0].rank - 1:
            turn, (*_, width) = unreshaped(turned).node, node.types[0].shape
            if isinstance(turn.op, Rotary) and turn.types[0].shape == turned.shape and uses[turned] == 1:
                (x, cos, sin), stop = turn.inputs, turned.shape[-1]
                found, others = _columns(x), _columns(rest)
                if found and found[1:] == (width, range(stop)) and others == (found.source, width, range(stop, width)):
                    return turn.op(reshape(found.source, node.output.shape), cos, sin)
    return None


def _turned(x: Value, shape: Shape, half: int, tables: Sequence[View]) -> Value | None:
    """`Rotary` along the last axis of `shape`, if pairs that lie `half` apart suit it."""
    if not shape or shape[-1] % 2 or half not in (1, shape[-1] // 2):
        return None
    leading = range(len(shape) - 1)
    shapes = [table.compact(shape, leading)[1] for table in tables]
    repeated = [axis for axis in leading if shapes[0][axis] == shapes[1][axis] == 1]
    cos, sin = (View.value(*table.compact(shape, repeated)) for table in tables)
    return Rotary(interleaved=2 * half != shape[-1])(reshape(x, shape), cos, sin)


def _doubled(table: View, half: int) -> View:
    """A table with one column for each pair, as one with a column for each feature."""
    rows = table.size // half
    return table.broadcast((rows, 1, half), (rows, 2, half))


def _products(y: Value, size: int) -> list[tuple[Value, View]]:
    """The ways to read `y`, if it has this size, as a value times a table."""
    return [(unreshaped(x), as_read(table, node)) for node, x, table in either_order(y, Mul) if y.type.size == size]


def _joined(y: Value) -> tuple[Value, Value, int] | None:
    """If `y` takes runs of one length from two values in turn, give those values and that length."""
    match unreshaped(y).node:
        case Node(Concat(axis), (a, b)) if a.type == b.type and axis == a.type.rank - 1:
            return a, b, a.shape[-1]
    return None


def _paired(first: Value, second: Value, half: int) -> Value | None:
    """The value that `_joined` would take apart into these two."""
    a, b = _columns(first), _columns(second)
    if not a or not b or a[:2] != b[:2]:
        return None
    is_split = (a.width, a.columns, b.columns) == (2 * half, range(half), range(half, 2 * half))
    is_alternating = a.width % 2 == 0 and (a.columns, b.columns) == (range(0, a.width, 2), range(1, a.width, 2))
    return a.source if is_split or (half == 1 and is_alternating) else None


def _columns(part: Value) -> _Columns | None:
    part = unreshaped(part)
    match part.node:
        case Node(Slice((*rows, columns)), (x,)) if rows == [range(size) for size in x.shape[:-1]]:
            return _Columns(unreshaped(x), x.shape[-1], columns)
        case Node(Split(sizes, axis), (x,)) if axis == x.type.rank - 1:
            start = sum(sizes[: part.index])
            return _Columns(unreshaped(x), x.shape[-1], range(start, start + sizes[part.index]))
    return None
