"""Softmax over the rows of a matrix."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tazza.ir import Array, Node, Op, TensorType, Value
from tazza.ops.checks import require_floats, require_rank
from tazza.ops.elementwise import mul, sub
from tazza.ops.shape import flatten, reshape, sum_to


def log_softmax_of(x: Array) -> Any:
    shifted = x - x.max(1, keepdims=True, initial=-np.inf)
    is_top = shifted == 0  # kept out of the sum, where it would swallow the small terms
    others = np.where(is_top, 0, np.exp(shifted)).sum(1, keepdims=True)
    return shifted - np.log1p(others + (is_top.sum(1, x.dtype, keepdims=True) - 1))


@dataclass(frozen=True)
class Softmax(Op):
    log: bool = False

    def infer(self, x: TensorType) -> TensorType:
        require_floats(self, x)
        require_rank(self, "x", x, 2)
        return x

    def reference(self, x: Array) -> Any:
        return log_softmax_of(x) if self.log else np.exp(log_softmax_of(x))

    def gradient(self, node: Node, dy: Value) -> tuple[Value]:
        if self.log:
            return (sub(dy, mul(Softmax()(*node.inputs), sum_to(dy, (dy.shape[0], 1)))),)
        return (SoftmaxGrad()(node.output, dy),)


@dataclass(frozen=True)
class SoftmaxGrad(Op):
    def infer(self, y: TensorType, dy: TensorType) -> TensorType:
        return y

    def reference(self, y: Array, dy: Array) -> Any:
        return y * (dy - (y * dy).sum(1, keepdims=True))


def softmax(x: Value, axis: int = 1) -> Value:
    """Softmax over all the dimensions from `axis` on, taken together. Give -1 for the last axis alone."""
    return reshape(Softmax()(flatten(x, axis)), x.shape)
