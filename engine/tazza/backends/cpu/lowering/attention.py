"""Attention that reads its operands where they lie, so that slices and transposes before it cost nothing."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tazza.ir import FLOAT32, Array, Net, Node, Op, Shape, TensorType, Uses, Value, layer, rewrite
from tazza.ops.attention import Attending, Attention
from tazza.ops.shape import Reshape, Split, Transpose
from tazza.ops.slicing import Slice


class View(NamedTuple):
    """Evenly spaced elements of a tensor. The offset and the strides are in bytes."""

    shape: Shape
    offset: int
    strides: tuple[int, ...]

    def of(self, x: Array) -> Array:
        return np.ndarray(self.shape, x.dtype, np.ascontiguousarray(x), self.offset, self.strides)


@dataclass(frozen=True)
class StridedAttention(Op):
    """Attention or its gradient, on a view of each input. Only the first `kept` outputs are computed."""

    op: Attending
    views: tuple[View, ...]
    kept: int

    @property
    def label(self) -> str:
        return self.op.label

    def viewed(self, inputs: Sequence[Array]) -> list[Array]:
        return [view.of(x) for view, x in zip(self.views, inputs, strict=True)]

    def infer(self, *inputs: TensorType) -> Any:
        return self.op.infer(*self._types(inputs))[: self.kept]

    def reference(self, *inputs: Array) -> Any:
        return self.op.reference(*self.viewed(inputs))[: self.kept]

    def flops(self, *inputs: TensorType) -> int:
        return self.op.flops(*self._types(inputs))

    def _types(self, inputs: Sequence[TensorType]) -> list[TensorType]:
        return [x.with_shape(*view.shape) for view, x in zip(self.views, inputs, strict=True)]


def lower_attention(net: Net, fuse: bool) -> Net:
    """Replace attention and its gradient with `StridedAttention`."""

    def rule(node: Node, uses: Uses) -> Sequence[Value | None] | None:
        if not isinstance(node.op, Attending) or node.types[0].dtype != FLOAT32:
            return None
        kept = 1 if isinstance(node.op, Attention) and not uses[node.outputs[1]] else len(node.types)
        sources, views = zip(*[_farthest_source(x, fuse) for x in node.inputs], strict=True)
        with layer(*node.layers):  # or it would be named after the layers whose views it takes in
            return [*StridedAttention(node.op, views, kept).apply(*sources), *[None] * (len(node.types) - kept)]

    return rewrite(net, rule) if any(isinstance(node.op, Attending) for node in net.nodes) else net


def _farthest_source(x: Value, fuse: bool) -> tuple[Value, View]:
    """The earliest value that `x` is a view of, with the last axis contiguous, and that view."""
    chain = [x]
    while fuse and x.type.size and isinstance(chain[-1].node.op, Reshape | Transpose | Split | Slice):
        chain.append(chain[-1].node.inputs[0])
    while True:
        source = chain.pop()
        part = whole = np.empty(source.shape, source.dtype)  # these operators' references give views where they can
        for y in reversed(chain):
            part = y.node.evaluate(part)[y]
        if not chain or (np.may_share_memory(part, whole) and part.strides[-1:] == (part.itemsize,)):
            return source, View(part.shape, part.ctypes.data - whole.ctypes.data, part.strides)
