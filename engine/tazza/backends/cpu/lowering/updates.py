"""Fuses a large weight's gradient with the optimizer's rule, so that the gradient never reaches memory."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tazza.backends.cpu.lowering.blocking import BLOCK_DEPTH, CACHED_WEIGHT_FLOATS
from tazza.backends.cpu.lowering.packing import Pack, PackedDense
from tazza.ir import FLOAT32, Array, Node, Op, TensorType, Uses, Value
from tazza.ops.elementwise import Elementwise
from tazza.ops.linalg import MatMul
from tazza.ops.shape import transpose
from tazza.passes.fuse import Dense

PACK, GRADIENT = Pack(transposed=False), Dense(MatMul(transpose_a=True))


@dataclass(frozen=True)
class ProductUpdate(Op):
    """`rule`, whose input at `position` is the product of the last two inputs: a matrix and a packed one."""

    rule: Elementwise
    position: int

    @property
    def label(self) -> str:
        return f"Dense+{self.rule.label}"

    def infer(self, *inputs: TensorType) -> Any:
        return self.rule.infer(*inputs[:-2])

    def reference(self, *inputs: Array) -> Any:
        *operands, a, packed = inputs
        operands.insert(self.position, a @ PACK.undo(packed, operands[0].shape[1]))
        return self.rule.reference(*operands)

    def flops(self, *inputs: TensorType) -> int:
        return 2 * inputs[-2].size * inputs[0].shape[1]

    def may_overwrite(self, node: Node, output: int) -> range:
        return range(len(node.inputs) - 2)


def fuse_update(node: Node, uses: Uses) -> Sequence[Value] | None:
    """Fuse a rule that has state with the product that gives its gradient. Plain descent is already an addend."""
    if not isinstance(rule := node.op, Elementwise) or rule.output_count == 1:
        return None
    weight = node.types[0]
    if weight.size <= CACHED_WEIGHT_FLOATS or weight.dtype != FLOAT32 or node.inputs[0].type != weight:
        return None
    for position, gradient in enumerate(node.inputs):
        op, others = gradient.node.op, node.inputs[:position] + node.inputs[position + 1 :]
        if op in (GRADIENT, PackedDense(GRADIENT, weight.shape[-1])) and position and uses[gradient] == 1:
            a, b = gradient.node.inputs
            fits = gradient.type == weight and all(x.type == weight or not x.shape for x in others)
            if fits and a.shape[0] <= BLOCK_DEPTH:
                packed = PACK(b) if op == GRADIENT else b
                return ProductUpdate(rule, position).apply(*others, transpose(a, (1, 0)), packed)
    return None
