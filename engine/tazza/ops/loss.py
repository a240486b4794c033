"""Losses and accuracy."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tazza.errors import ShapeError
from tazza.ir import Array, Node, Op, TensorType, Value
from tazza.ops.checks import require_floats, require_integers, require_range, require_rank, require_shape
from tazza.ops.elementwise import Div, add_all, mul, sub
from tazza.ops.probability import Softmax, SoftmaxGrad, log_softmax_of
from tazza.ops.reduction import mean, total
from tazza.ops.shape import flatten, reshape, stop_gradient, sum_to

PROBABILITY_FLOOR = 1e-20


class Labelled(Op):
    """An operator on a matrix of scores and one class label per row."""

    def check(self, x: TensorType, labels: TensorType) -> None:
        require_floats(self, x)
        require_rank(self, "x", x, 2)
        require_integers(self, "labels", labels)
        require_shape(self, "labels", labels, x.shape[0])

    def at_labels(self, x: Array, labels: Array) -> tuple[Array, Array]:
        require_range(self, "label", labels, 0, x.shape[1])
        return np.arange(len(labels)), labels


@dataclass(frozen=True)
class SoftmaxCrossEntropy(Labelled):
    """The probabilities, and each row's `-log softmax(x)[label]`."""

    def infer(self, x: TensorType, labels: TensorType) -> tuple[TensorType, TensorType]:
        self.check(x, labels)
        return x, x.with_shape(x.shape[0])

    def reference(self, x: Array, labels: Array) -> tuple[Array, Array]:
        where, logs = self.at_labels(x, labels), log_softmax_of(x)
        return np.exp(logs), -logs[where]

    def gradient(self, node: Node, dp: Value | None, dloss: Value | None) -> tuple[Value, None]:
        p, labels = node.output, node.inputs[1]
        parts = [dp and SoftmaxGrad()(p, dp), dloss and SoftmaxCrossEntropyGrad()(p, labels, dloss)]
        return add_all([part for part in parts if part]), None

    def may_overwrite(self, node: Node, output: int) -> tuple[int, ...]:
        return () if output else (0,)


@dataclass(frozen=True)
class SoftmaxLoss(Labelled):
    """What a backend may make of `SoftmaxCrossEntropy` when nothing reads the probabilities."""

    def infer(self, x: TensorType, labels: TensorType) -> TensorType:
        return SoftmaxCrossEntropy().infer(x, labels)[1]

    def reference(self, x: Array, labels: Array) -> Array:
        return SoftmaxCrossEntropy().reference(x, labels)[1]


@dataclass(frozen=True)
class SoftmaxCrossEntropyGrad(Labelled):
    def infer(self, p: TensorType, labels: TensorType, dloss: TensorType) -> TensorType:
        return p

    def reference(self, p: Array, labels: Array, dloss: Array) -> Any:
        dx = p.copy()
        dx[self.at_labels(p, labels)] -= 1
        return dx * dloss[:, None]

    def may_overwrite(self, node: Node, output: int) -> tuple[int]:
        return (0,)


@dataclass(frozen=True)
class LabelCrossEntropy(Labelled):
    """Each row's `-log max(p[label], 1e-20)`. Where the floor applies, the gradient is 0."""

    def infer(self, p: TensorType, labels: TensorType) -> TensorType:
        self.check(p, labels)
        return p.with_shape(p.shape[0])

    def reference(self, p: Array, labels: Array) -> Any:
        return -np.log(np.maximum(p[self.at_labels(p, labels)], PROBABILITY_FLOOR))

    def gradient(self, node: Node, dy: Value) -> tuple[Value, None]:
        return LabelCrossEntropyGrad()(*node.inputs, dy), None


@dataclass(frozen=True)
class LabelCrossEntropyGrad(Labelled):
    def infer(self, p: TensorType, labels: TensorType, dy: TensorType) -> TensorType:
        return p

    def reference(self, p: Array, labels: Array, dy: Array) -> Array:
        where, dp = self.at_labels(p, labels), np.zeros_like(p)
        dp[where] = np.where(p[where] < PROBABILITY_FLOOR, 0, -dy / np.maximum(p[where], PROBABILITY_FLOOR))
        return dp


@dataclass(frozen=True)
class InTopK(Labelled):
    """1 for each row whose label is among its `k` highest scores, else 0. A tie goes to the lower class."""

    k: int

    def infer(self, x: TensorType, labels: TensorType) -> TensorType:
        self.check(x, labels)
        if self.k < 1:
            raise self.error(f"top_k must be at least 1, not {self.k}")
        return x.with_shape(x.shape[0])

    def reference(self, x: Array, labels: Array) -> Any:
        own = x[self.at_labels(x, labels)][:, None]
        behind = np.where(np.arange(x.shape[1]) < labels[:, None], x < own, x <= own)
        return (~behind).sum(1) < self.k

    def gradient(self, node: Node, dy: Value) -> tuple[None, None]:
        return None, None


def softmax_with_loss(x: Value, labels: Value, weights: Value | None = None, axis: int = 1) -> tuple[Value, Value]:
    """Probabilities, and the weighted mean cross-entropy (0 if the weights add up to 0).

    The dimensions from `axis` on are the classes, so scores of `[batch, length, vocabulary]` need `axis=-1`.
    `labels` holds a class per row or, as floats, a distribution per row.
    """
    rows = flatten(x, axis)
    if not labels.type.is_float and labels.type.size != rows.shape[0]:
        raise ShapeError(
            f"softmax_with_loss: with axis={axis}, {x.type} has {rows.shape[0]} rows, but labels are {labels.type}; "
            "give a label for each row, and axis=-1 for a sequence"
        )
    if labels.type.is_float:
        p, targets = Softmax()(rows), reshape(stop_gradient(labels), rows.shape)
        losses = reshape(mul(sum_to(mul(targets, Softmax(log=True)(rows)), (rows.shape[0], 1)), -1), rows.shape[:1])
    else:
        p, losses = SoftmaxCrossEntropy().apply(rows, _as_vector(labels))
    if weights is None:
        return reshape(p, x.shape), mean(losses)
    weights = _as_vector(stop_gradient(weights))
    if weights.shape != losses.shape:
        raise ShapeError(f"softmax_with_loss: {rows.shape[0]} rows need as many weights, not {weights.type}")
    return reshape(p, x.shape), Div(or_zero=True)(total(mul(losses, weights)), total(weights))


def label_cross_entropy(p: Value, labels: Value) -> Value:
    """`p` has a row of probabilities for each label. A vector is one row."""
    return LabelCrossEntropy()(flatten(p, 1 if len(p.shape) > 1 else 0), _as_vector(labels))


def squared_l2_distance(a: Value, b: Value) -> Value:
    """Half the sum of each row's squared differences."""
    if a.type != b.type:
        raise ShapeError(f"squared_l2_distance: {a.type} and {b.type} must have one type")
    difference = flatten(sub(a, b))
    return reshape(mul(sum_to(mul(difference, difference), (a.shape[0], 1)), 0.5), a.shape[:1])


def accuracy(x: Value, labels: Value, top_k: int = 1) -> Value:
    return mean(InTopK(top_k)(x, _as_vector(labels)))


def _as_vector(x: Value) -> Value:
    return reshape(x, (x.type.size,))
