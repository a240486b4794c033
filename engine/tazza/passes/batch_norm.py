"""Batch norm in training, as one pass that sums and elementwise operators, which then fuse with their neighbours."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tazza.ir import FLOAT32, Array, Net, Node, Op, TensorType, Uses, Value, rewrite
from tazza.ops.elementwise import add, div, mul, relu, sqrt, sub
from tazza.ops.norm import BatchNorm, BatchNormGrad
from tazza.ops.shape import flatten, sum_to, transpose, zeros
from tazza.ops.slicing import sliced

SAMPLED_ROWS = 64


@dataclass(frozen=True)
class CentredSums(Op):
    """Down the columns of two matrices, each less a row: the sums of `a`, and of `a * b`."""

    def infer(self, a: TensorType, a_centre: TensorType, *_: TensorType) -> tuple[TensorType, TensorType]:
        return a_centre, a_centre

    def reference(self, a: Array, a_centre: Array, b: Array, b_centre: Array) -> tuple[Any, Any]:
        return (a - a_centre).sum(0, np.float64), ((a - a_centre) * (b - b_centre)).sum(0, np.float64)


def expand_batch_norms(net: Net) -> Net:
    def rule(node: Node, uses: Uses) -> Sequence[Value] | None:
        op = node.op
        if not isinstance(op, BatchNorm | BatchNormGrad) or node.output.dtype != FLOAT32 or not node.output.type.size:
            return None
        rank = node.output.type.rank
        axes = [*range(op.axis), *range(op.axis + 1, rank), op.axis]
        inputs = [transpose(x, axes) if x.type.rank == rank and op.axis < rank - 1 else x for x in node.inputs]
        first, *vectors = _forward(op, *inputs) if isinstance(op, BatchNorm) else _backward(*inputs)
        return [transpose(first, np.argsort(axes).tolist()) if op.axis < rank - 1 else first, *vectors]

    return rewrite(net, rule)


def _forward(op: BatchNorm, x: Value, scale: Value, bias: Value, mean: Value, variance: Value) -> list[Value]:
    rows = flatten(x, -1)
    count = rows.shape[0]
    step = count // SAMPLED_ROWS | 1
    few = sliced(rows, 0, range(step // 2, count, step))
    sample = mul(sum_to(few, mean.shape), 1 / few.shape[0])  # near the mean, so that little cancels
    total, squares = CentredSums().apply(rows, sample, rows, sample)
    shift = mul(total, 1 / count)
    mu, spread = add(sample, shift), relu(sub(mul(squares, 1 / count), mul(shift, shift)))
    inverse, keep = div(1, sqrt(add(spread, op.epsilon))), op.momentum
    next_mean = add(mul(mean, keep), mul(mu, 1 - keep))
    next_variance = add(mul(variance, keep), mul(spread, (1 - keep) * count / max(count - 1, 1)))
    return [add(mul(sub(x, mu), mul(inverse, scale)), bias), next_mean, next_variance, mu, inverse]


def _backward(x: Value, scale: Value, mu: Value, inverse: Value, dy: Value) -> list[Value]:
    rows = flatten(x, -1)
    share = 1 / rows.shape[0]
    dbias, overlap = CentredSums().apply(flatten(dy, -1), zeros(mu.type), rows, mu)
    dscale = mul(overlap, inverse)
    slope = mul(mul(dscale, inverse), share)
    pull = mul(sub(mu, x), slope)  # not `x - mu`, which would be shared with the forward pass and so kept in memory
    return [mul(add(sub(dy, mul(dbias, share)), pull), mul(scale, inverse)), dscale, dbias]
