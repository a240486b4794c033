"""Which broadcasts the elementwise kernel does by itself. The others become copies."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from tazza.ir import Node, Shape, Uses, Value
from tazza.ops.elementwise import Elementwise
from tazza.ops.shape import broadcast_to

MAX_AXES = 3  # the kernel loops over blocks, rows and columns
LEAST_WIDTH = 8  # narrower rows would waste most of each vector


class Axis(NamedTuple):
    size: int
    varies: tuple[bool, ...]  # for each operand, whether it has this axis or is repeated along it


def merged_axes(shape: Shape, operands: Sequence[Shape]) -> list[Axis]:
    """Describe the broadcast of `operands` to `shape` with the fewest axes."""
    padded = [(1,) * (len(shape) - len(operand)) + operand for operand in operands]
    axes = [Axis(size, tuple(operand[k] != 1 for operand in padded)) for k, size in enumerate(shape) if size != 1]
    runs = itertools.groupby(axes, lambda axis: axis.varies)
    return [Axis(math.prod(axis.size for axis in run), varies) for varies, run in runs]


def can_broadcast(shape: Shape, operands: Sequence[Shape]) -> bool:
    axes = merged_axes(shape, operands)
    return len(axes) <= 1 or (len(axes) <= MAX_AXES and axes[-1].size >= LEAST_WIDTH)


def expand_broadcasts(node: Node, uses: Uses) -> Sequence[Value] | None:
    """Copy an elementwise operator's operands to the result's shape, if its kernel cannot broadcast them."""
    shape = node.types[0].shape
    if isinstance(node.op, Elementwise) and not can_broadcast(shape, [x.shape for x in node.inputs]):
        return node.op.apply(*[x if x.type.size == 1 else broadcast_to(x, shape) for x in node.inputs])
    return None
