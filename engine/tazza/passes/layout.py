"""Images with their channels last, as vector kernels want them.

Each image operator is put between two transposes. The second moves on past whatever does not mind the order, until
it meets the next operator's first, and the two cancel.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any

from tazza.ir import Net, Node, Op, TensorType, Uses, Value, rewrite
from tazza.ops.elementwise import Elementwise
from tazza.ops.norm import PerChannel
from tazza.ops.shape import Concat, ReduceSum, Reshape, Split, Transpose, channel_shuffle, reshape
from tazza.ops.slicing import Pad, Slice
from tazza.ops.window import ImageOp

TO_LAST, TO_FIRST = Transpose((0, 2, 3, 1)), Transpose((0, 3, 1, 2))
SUMS = {(0, 1): (0, 1), (1, 2): (3, 4), (2, 4): (1, 3)}  # over the batch, the channels and the pixels


def channels_last(net: Net) -> Net:
    def rule(node: Node, uses: Uses) -> Sequence[Value] | None:
        if shuffled := _shuffled(node):
            return [TO_FIRST(shuffled)]
        if not (op := _channels_last_op(node)):
            return None
        is_image = [
            x.type.size > 1 or x.type.rank == 4 if isinstance(op, Elementwise) else x.type.rank == 4
            for x in node.inputs
        ]
        outputs = op.apply(*[_last(x) if image else x for x, image in zip(node.inputs, is_image, strict=True)])
        return [TO_FIRST(y) if y.type.rank == 4 else y for y in outputs]

    return rewrite(net, rule)


def _channels_last_op(node: Node) -> Op | None:
    """The operator that does this node's work with the channels last, if that is needed or saves a transpose."""
    op, moved = node.op, [x.node.op == TO_FIRST for x in node.inputs]
    if isinstance(op, ImageOp):
        types = {name: TO_LAST.infer(each) for name, each in vars(op).items() if isinstance(each, TensorType)}
        changes: dict[str, Any] = {"order": "NHWC", **types}
        return dataclasses.replace(op, **changes) if op.order == "NCHW" else None
    if not any(moved) or node.types[0].rank != 4:
        return None
    match op:
        case Elementwise():
            whole = [each for each, x in zip(moved, node.inputs, strict=True) if x.type.size == node.types[0].size > 1]
            return op if whole and all(whole) else None
        case Concat() | Split() | PerChannel():
            return dataclasses.replace(op, axis=TO_FIRST.axes[op.axis])
        case Slice(ranges):
            return Slice(tuple(ranges[axis] for axis in TO_LAST.axes))
        case Pad(ranges):
            return Pad(tuple(ranges[axis] for axis in TO_LAST.axes), TO_LAST.infer(node.types[0]).shape)
        case ReduceSum(start, stop) if (start, stop) in SUMS:
            return ReduceSum(*SUMS[start, stop])
    return None


def _last(x: Value) -> Value:
    return x.node.inputs[0] if x.node.op == TO_FIRST else TO_LAST(reshape(x, (1,) * (4 - x.type.rank) + x.shape))


def _shuffled(node: Node) -> Value | None:
    """A channel shuffle of an image that had its channels last, done on that image."""
    match node:
        case Node(Reshape(shape), (Value(Node(Transpose((0, 2, 1, *rest)), (Value(Node(Reshape(parts), (x,))),))),)):
            is_shuffle = shape == x.shape and rest == sorted(rest) and (parts[0], parts[1] * parts[2]) == shape[:2]
            if is_shuffle and x.node.op == TO_FIRST and x.type.size:
                return channel_shuffle(_last(x), parts[1], axis=3)
    return None
