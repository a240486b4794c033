"""Concatenation without copies: an operator writes its result straight into its place among the channels."""

import itertools
from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np

from tazza.ir import FLOAT32, Array, Net, Node, Op, TensorType, Uses, Value, layer, rewrite
from tazza.ops.shape import Concat, Copy
from tazza.ops.slicing import sliced
from tazza.passes.prologue import Activated


@dataclass(frozen=True)
class Into(Op):
    """The result of `op` from `start` on, along a last axis of size `width`.

    The first part of a tensor leaves the rest undefined. Each later one has the tensor so far as its last input.
    """

    op: Op
    start: int
    width: int

    @property
    def label(self) -> str:
        return "Concat" if isinstance(self.op, Copy) else self.op.label

    def own(self, inputs: Any) -> Any:
        return inputs[:-1] if self.start else inputs

    def infer(self, *inputs: TensorType) -> TensorType:
        part: TensorType = self.op.infer(*self.own(inputs))
        return part.with_shape(*part.shape[:-1], self.width)

    def reference(self, *inputs: Array) -> Array:
        part = self.op.reference(*self.own(inputs))
        whole = inputs[-1].copy() if self.start else np.zeros((*part.shape[:-1], self.width), part.dtype)
        whole[..., self.start : self.start + part.shape[-1]] = part
        return whole

    def flops(self, *inputs: TensorType) -> int:
        return self.op.flops(*self.own(inputs))

    def may_overwrite(self, node: Node, output: int) -> tuple[int, ...]:
        return (len(node.inputs) - 1,) if self.start else ()


def join_in_place(net: Net, writers: tuple[type[Op], ...]) -> Net:
    """`writers` are the operators whose kernels take an output with gaps between its pixels.

    A concatenation that grows into a longer one lies at the start of that, if its other readers can find it there.
    """
    widths = _final_widths(net)
    wholes: dict[Value, Value] = {}

    def rule(node: Node, uses: Uses) -> Value | None:
        if isinstance(node.op, Activated) and node.inputs[0] in wholes:
            return node.op(wholes[node.inputs[0]], *node.inputs[1:])
        if node not in widths:
            return None
        y, width = node.output, widths[node]
        direct = [uses[x] == 1 and isinstance(x.node.op, writers) for x in node.inputs]
        whole = [wholes[node.inputs[0]]] if node.inputs[0] in wholes else []
        if not any(direct) and not whole and width == y.shape[3]:
            return None
        starts = itertools.accumulate((x.shape[3] for x in node.inputs), initial=0)
        for x, start, is_direct in list(zip(node.inputs, starts, direct, strict=False))[len(whole) :]:
            op, inputs, names = (x.node.op, x.node.inputs, x.node.layers) if is_direct else (Copy(), (x,), node.layers)
            with layer(*names):
                whole = [Into(op, start, width)(*inputs, *whole)]
        if width == y.shape[3]:
            return whole[0]
        wholes[part := sliced(whole[0], 3, range(y.shape[3]))] = whole[0]
        return part

    return rewrite(net, rule, widths)


def _is_join(node: Node) -> bool:
    is_image = node.op == Concat(3) and node.output.type.rank == 4 and node.output.dtype == FLOAT32
    return is_image and len(node.inputs) > 1 and all(x.type.size for x in node.inputs)


def _final_widths(net: Net) -> dict[Node, int]:
    """For each concatenation, the channels of the last that it grows into."""
    others = Counter([*net.outputs.values(), *net.updates.values()])
    others.update(x for node in net.nodes for x in node.inputs[isinstance(node.op, Activated) :])
    joins, widths = list(filter(_is_join, net.nodes)), dict[Value, int]()
    for node in reversed(joins):
        width = widths.setdefault(node.output, node.output.shape[3])
        if others[first := node.inputs[0]] == 1:
            widths[first] = width
    return {node: widths[node.output] for node in joins}
