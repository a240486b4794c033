"""Fusion: what follows a matrix product joins it, and chains of elementwise operators become one."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from tazza.ir import Array, Net, Node, Op, TensorType, Uses, Value, as_tuple, rewrite
from tazza.ops.elementwise import Add, Elementwise, Relu, Sigmoid, Tanh, with_numbers
from tazza.ops.linalg import MatMul
from tazza.ops.update import SgdUpdate

MAX_FUSED_OPERATORS = 12  # beyond this, the operands no longer fit in registers


@dataclass(frozen=True)
class Dense(Op):
    """`activation(a @ b + bias + addend)`. The bias (one row) and the addend (a matrix) are inputs if present."""

    product: MatMul
    bias: bool = False
    addend: bool = False
    activation: Relu | Sigmoid | Tanh | None = None

    def infer(self, a: TensorType, b: TensorType, *terms: TensorType) -> TensorType:
        return self.product.infer(a, b)

    def reference(self, a: Array, b: Array, *terms: Array) -> Any:
        y = sum(terms, self.product.reference(a, b))
        return self.activation.reference(y) if self.activation else y

    def flops(self, a: TensorType, b: TensorType, *terms: TensorType) -> int:
        return self.product.flops(a, b)

    def may_overwrite(self, node: Node, output: int) -> tuple[int, ...]:
        return (len(node.inputs) - 1,) if self.addend else ()


def fuse_products(net: Net) -> Net:
    def rule(node: Node, uses: Uses) -> Value | None:
        if isinstance(node.op, MatMul):
            return Dense(node.op)(*node.inputs)
        # The later of two products takes the earlier as its addend, so that a running sum needs only one buffer.
        for x in sorted(node.inputs, key=lambda x: -x.node.serial):
            dense = x.node.op
            if not isinstance(dense, Dense) or dense.activation or uses[x] > 1:
                continue
            if isinstance(node.op, Relu | Sigmoid | Tanh):
                return replace(dense, activation=node.op)(*x.node.inputs)
            if isinstance(node.op, Add) and not dense.addend:
                term = node.inputs[node.inputs[0] == x]
                if term.shape == x.shape:
                    return replace(dense, addend=True)(*x.node.inputs, term)
                if term.shape in (x.shape[1:], (1, x.shape[1])) and not dense.bias:
                    return replace(dense, bias=True)(*x.node.inputs, term)
        return None

    return rewrite(net, rule)


def fuse_descent(net: Net, most_depth: int) -> Net:
    """`p - rate * (a @ b)` becomes `p + (0 - rate * a) @ b`, so that the gradient never reaches memory.

    A product deeper than `most_depth` is left alone: it is summed in parts, and `p` would be rounded after each.
    """

    def rule(node: Node, uses: Uses) -> Value | None:
        match node:
            case Node(SgdUpdate(), (p, Value(Node(Dense(product, False, False, None), (a, b))) as gradient, rate)):
                is_shallow = a.shape[not product.transpose_a] <= most_depth and 2 * a.type.size <= p.type.size
                if is_shallow and uses[gradient] == 1 and p.shape == gradient.shape and not rate.shape:
                    return Dense(product, addend=True)(with_numbers(node.op, 0, a, rate), b, p)
        return None

    return rewrite(net, rule)


@dataclass(frozen=True)
class Fused(Elementwise):
    """`outer`, with its input at `position` computed by `inner` from the last `arity` inputs."""

    outer: Elementwise
    position: int
    inner: Elementwise
    arity: int

    @property
    def output_count(self) -> int:
        return self.outer.output_count

    @property
    def label(self) -> str:
        return f"{self.inner.label}+{self.outer.label}"

    def formula(self, math: Any, *xs: Any) -> Any:
        own = xs[: -self.arity]
        (computed,) = as_tuple(self.inner.formula(math, *xs[-self.arity :]))
        return self.outer.formula(math, *own[: self.position], computed, *own[self.position :])


def _operator_count(op: Op) -> int:
    return _operator_count(op.outer) + _operator_count(op.inner) if isinstance(op, Fused) else 1


def _would_wait(x: Value, beside: Sequence[Value]) -> bool:
    """Whether fusing `x` would keep several temporaries alive until a later one is there, as in a running sum."""

    def temporaries(values: Sequence[Value]) -> list[Node]:
        return [value.node for value in values if value.node.inputs and value.type.size == x.type.size]

    later = [node for node in temporaries(beside) if node.serial > x.node.serial]
    return len(temporaries(x.node.inputs)) > 1 and not all(isinstance(node.op, Elementwise) for node in later)


def fuse_elementwise(net: Net) -> Net:
    def rule(node: Node, uses: Uses) -> tuple[Value, ...] | None:
        if not isinstance(op := node.op, Elementwise):
            return None
        inputs = list(node.inputs)
        for position, x in reversed(list(enumerate(inputs))):
            inner = x.node.op
            if not isinstance(inner, Elementwise) or x.node.types != node.types[:1] or uses[x] > 1:
                continue
            if _operator_count(op) + _operator_count(inner) <= MAX_FUSED_OPERATORS and not _would_wait(x, inputs):
                op = Fused(op, position, inner, len(x.node.inputs))
                inputs = [*inputs[:position], *inputs[position + 1 :], *x.node.inputs]
        return None if op is node.op else op.apply(*inputs)

    return rewrite(net, rule)
