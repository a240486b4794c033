"""A 1 x 1 convolution takes in the fixed batch norm and the clamp before it, as in DenseNet."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from tazza.ir import Array, Net, Node, Op, TensorType, Uses, Value, constant, rewrite
from tazza.ops.elementwise import Add, Clip, Mul, Relu, Sub
from tazza.ops.shape import concat, reshape
from tazza.passes.convolution import Fixed


@dataclass(frozen=True)
class Activated(Op):
    """`op(clamp(x * affine[0] + affine[1]), ...)`, on as many of the first channels of `x` as `affine` has columns."""

    op: Op
    clamp: Clip

    @property
    def label(self) -> str:
        return self.op.label

    def infer(self, x: TensorType, affine: TensorType, *others: TensorType) -> Any:
        return self.op.infer(self.part(x, affine), *others)

    def part(self, x: TensorType, affine: TensorType) -> TensorType:
        return x.with_shape(*x.shape[:-1], affine.shape[1])

    def reference(self, x: Array, affine: Array, *others: Array) -> Any:
        return self.op.reference(self.clamp.reference(x[..., : affine.shape[1]] * affine[0] + affine[1])[0], *others)

    def flops(self, x: TensorType, affine: TensorType, *others: TensorType) -> int:
        return self.op.flops(self.part(x, affine), *others)

    def may_overwrite(self, node: Node, output: int) -> tuple[int, ...]:
        return (4,)


def fuse_prologues(net: Net, fixed: Fixed, takes_one: Callable[[Op], bool]) -> Net:
    def rule(node: Node, uses: Uses) -> Value | None:
        if not takes_one(node.op):
            return None
        y, *others = node.inputs
        if not isinstance(clamp := y.node.op, Relu | Clip) or uses[y] > 1:
            return None
        x, steps = y.node.inputs[0], []
        while uses[x] == 1 and isinstance(op := x.node.op, Add | Sub | Mul):
            image, term = x.node.inputs
            if image.type != x.type or term not in fixed or term.type.size != (term.shape[-1] if term.shape else 1):
                break
            x = image
            steps.append((op, reshape(term, (1, term.type.size))))
        scale, shift = (constant(np.full((1, y.shape[3]), start)) for start in (1.0, 0.0))
        for op, term in reversed(steps):
            scale, shift = op(scale, term) if isinstance(op, Mul) else scale, op(shift, term)
        activated = Activated(node.op, clamp if isinstance(clamp, Clip) else Clip(0, math.inf))
        return activated(x, concat([scale, shift], 0), *others) if steps else None

    return rewrite(net, rule)
