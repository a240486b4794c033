"""Concatenation without copies: an operator writes its result straight into its place among the channels."""

import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np

from tazza.ir import FLOAT32, Array, Net, Node, Op, TensorType, Uses, Value, layer, rewrite
from tazza.ops.shape import Concat, Copy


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
    """`writers` are the operators whose kernels take an output with gaps between its pixels."""

    def rule(node: Node, uses: Uses) -> Value | None:
        y = node.output
        if node.op != Concat(3) or y.type.rank != 4 or y.dtype != FLOAT32 or not all(x.type.size for x in node.inputs):
            return None
        direct = [uses[x] == 1 and isinstance(x.node.op, writers) for x in node.inputs]
        if not any(direct):
            return None
        whole: list[Value] = []
        starts = itertools.accumulate((x.shape[3] for x in node.inputs), initial=0)
        for x, start, is_direct in zip(node.inputs, starts, direct, strict=False):
            op, inputs, names = (x.node.op, x.node.inputs, x.node.layers) if is_direct else (Copy(), (x,), node.layers)
            with layer(*names):
                whole = [Into(op, start, y.shape[3])(*inputs, *whole)]
        return whole[0]

    return rewrite(net, rule)
