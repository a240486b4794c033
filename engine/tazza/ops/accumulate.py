"""Extremes, products and running sums along the middle axis of `[blocks, rows, width]`, of floats or integers."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from tazza.ir import Array, Node, Op, TensorType, Value
from tazza.ops.checks import require_rank
from tazza.ops.elementary import if_equal
from tazza.ops.elementwise import div, mul
from tazza.ops.shape import broadcast_to, sum_to
from tazza.ops.slicing import flip

Combination = Literal["add", "multiply", "maximum", "minimum"]


def _check(op: Op, x: TensorType) -> None:
    require_rank(op, "x", x, 3)
    if x.dtype.kind == "b":
        raise op.error(f"expected numbers, got {x}; cast it first")


@dataclass(frozen=True)
class Reduce(Op):
    """The rows of each block, combined into one. Tied extremes share the gradient."""

    combination: Combination

    def infer(self, x: TensorType) -> TensorType:
        _check(self, x)
        if not x.shape[1]:
            raise self.error(f"{x} has no rows to combine")
        return x.with_shape(x.shape[0], 1, x.shape[2])

    def reference(self, x: Array) -> Any:
        return getattr(np, self.combination).reduce(x, 1, x.dtype, keepdims=True)

    def gradient(self, node: Node, dy: Value) -> tuple[Value]:
        (x,) = node.inputs
        if self.combination == "multiply":
            others = if_equal(x, 0, 1, x)  # with one zero among the factors, only that one has a gradient
            is_zero = if_equal(x, 0, 1, 0)
            return (if_equal(sum_to(is_zero, dy.shape), is_zero, div(mul(dy, self(others)), others), 0),)
        if self.combination == "add":
            return (broadcast_to(dy, x.shape),)
        wins = if_equal(x, node.output, 1, 0)
        return (mul(wins, div(dy, sum_to(wins, dy.shape))),)


@dataclass(frozen=True)
class CumSum(Op):
    def infer(self, x: TensorType) -> TensorType:
        _check(self, x)
        return x

    def reference(self, x: Array) -> Any:
        return x.cumsum(1, x.dtype)

    def gradient(self, node: Node, dy: Value) -> tuple[Value]:
        return (flip(self(flip(dy, 1)), 1),)
