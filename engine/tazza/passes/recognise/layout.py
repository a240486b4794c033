"""Moving the transposes that put heads first on to the attention, which reads its operands without them."""

from collections.abc import Sequence

from tazza.ir import Node, Uses, Value
from tazza.ops.rotary import Rotary
from tazza.ops.shape import Split, Transpose, reshape
from tazza.ops.slicing import Slice


def transpose_later(node: Node, uses: Uses) -> Sequence[Value] | None:
    """Slice, split or turn a value before its transpose, if that leaves the last axis in place."""
    x, *tables = node.inputs
    moving = x.node.op
    if not isinstance(moving, Transpose) or not x.shape or moving.axes[-1] != x.type.rank - 1:
        return None
    (source,), back = x.node.inputs, Transpose(tuple(map(moving.axes.index, range(x.type.rank))))
    match node.op:
        case Slice(ranges):
            return [moving(Slice(tuple(ranges[axis] for axis in back.axes))(source))]
        case Split(sizes, axis):
            return [moving(part) for part in Split(sizes, moving.axes[axis]).apply(source)]
        case Rotary():
            padded = [reshape(table, (1,) * (x.type.rank - table.type.rank) + table.shape) for table in tables]
            return [moving(node.op(source, *map(back, padded)))]
    return None
