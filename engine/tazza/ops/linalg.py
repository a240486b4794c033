"""Matrix products."""

import math
from dataclasses import dataclass
from typing import Any

from tazza.errors import ShapeError
from tazza.ir import Array, Node, Op, TensorType, Value
from tazza.ops.checks import require_floats, require_rank, resolve_axis
from tazza.ops.elementwise import add
from tazza.ops.shape import broadcast_shape, broadcast_to, flatten, reshape, transpose


@dataclass(frozen=True)
class MatMul(Op):
    transpose_a: bool = False
    transpose_b: bool = False

    def infer(self, a: TensorType, b: TensorType) -> TensorType:
        require_floats(self, a, b)
        require_rank(self, "a", a, 2)
        require_rank(self, "b", b, 2)
        m, k = a.shape[::-1] if self.transpose_a else a.shape
        rows, n = b.shape[::-1] if self.transpose_b else b.shape
        if k != rows:
            raise self.error(f"cannot multiply {m} x {k} by {rows} x {n}; the inner sizes must be equal")
        return a.with_shape(m, n)

    def reference(self, a: Array, b: Array) -> Any:
        return (a.T if self.transpose_a else a) @ (b.T if self.transpose_b else b)

    def gradient(self, node: Node, dy: Value) -> tuple[Value, Value]:
        (a, b), ta, tb = node.inputs, self.transpose_a, self.transpose_b
        da = MatMul(tb, True)(b, dy) if ta else MatMul(False, not tb)(dy, b)
        db = MatMul(True, ta)(dy, a) if tb else MatMul(not ta, False)(a, dy)
        return da, db

    def flops(self, a: TensorType, b: TensorType) -> int:
        return 2 * a.size * self.infer(a, b).shape[1]


@dataclass(frozen=True)
class BatchedMatMul(Op):
    """One product for each index of the first axis."""

    transpose_b: bool = False

    def infer(self, a: TensorType, b: TensorType) -> TensorType:
        require_rank(self, "a", a, 3)
        require_rank(self, "b", b, 3)
        if a.shape[0] != b.shape[0]:
            raise self.error(f"{a} and {b} must hold the same number of matrices")
        each = MatMul(False, self.transpose_b).infer(a.with_shape(*a.shape[1:]), b.with_shape(*b.shape[1:]))
        return a.with_shape(a.shape[0], *each.shape)

    def reference(self, a: Array, b: Array) -> Any:
        return a @ (b.mT if self.transpose_b else b)

    def gradient(self, node: Node, dy: Value) -> tuple[Value, Value]:
        a, b = node.inputs
        left, right = (dy, a) if self.transpose_b else (a, dy)
        return BatchedMatMul(not self.transpose_b)(dy, b), BatchedMatMul()(transpose(left, (0, 2, 1)), right)

    def flops(self, a: TensorType, b: TensorType) -> int:
        return 2 * a.size * self.infer(a, b).shape[2]


def matmul(a: Value, b: Value, *, transpose_a: bool = False, transpose_b: bool = False) -> Value:
    """`a @ b`, as in NumPy: the last two axes are matrices, the others broadcast, and a vector is a row or a column.

    `transpose_a` and `transpose_b` swap an operand's last two axes first.
    """
    op = MatMul(transpose_a, transpose_b)
    if not (isinstance(a, Value) and isinstance(b, Value)) or a.type.rank == b.type.rank == 2:
        return op(a, b)
    if not a.shape or not b.shape:
        raise op.error(f"{a.type} and {b.type} must each have an axis; multiply by a number with *")
    if b.type.rank == 1:
        y = matmul(a, reshape(b, (1, *b.shape)), transpose_a=transpose_a, transpose_b=True)
        return reshape(y, y.shape[:-1])
    if a.type.rank == 1:
        y = matmul(reshape(a, (1, *a.shape)), b, transpose_b=transpose_b)
        return reshape(y, (*y.shape[:-2], y.shape[-1]))
    rows, columns = op.infer(a.type.with_shape(*a.shape[-2:]), b.type.with_shape(*b.shape[-2:])).shape
    batch = broadcast_shape(op, a.shape[:-2], b.shape[:-2])
    if transpose_a:
        a = transpose(a, (*range(a.type.rank - 2), a.type.rank - 1, a.type.rank - 2))
    # Where `b` is the same along the batch's last axes, the matrices of `a` along them join into a taller one.
    own = (1,) * (len(batch) + 2 - b.type.rank) + b.shape[:-2]
    outer = max((k + 1 for k, size in enumerate(own) if size != 1), default=0)
    count, height = math.prod(batch[:outer]), math.prod(batch[outer:]) * rows
    a = broadcast_to(a, (*batch, *a.shape[-2:]))
    if outer:
        b = broadcast_to(b, (*batch[:outer], *own[outer:], *b.shape[-2:]))
        y = BatchedMatMul(transpose_b)(reshape(a, (count, height, a.shape[-1])), reshape(b, (count, *b.shape[-2:])))
    else:
        y = MatMul(False, transpose_b)(flatten(a, -1), reshape(b, b.shape[-2:]))
    return reshape(y, (*batch, rows, columns))


def dense(x: Value, w: Value, b: Value | None = None, axis: int = 1) -> Value:
    """`x @ w.T + b` for `w` of `[outputs, features]`. The dimensions of `x` from `axis` on are its features."""
    axis = resolve_axis(axis, len(x.shape), or_end=True)
    rows = flatten(x, axis)
    if len(w.shape) != 2 or rows.shape[1] != w.shape[1]:
        raise ShapeError(
            f"dense: x has {rows.shape[1]} features, so w must be [outputs, {rows.shape[1]}], not {w.type}"
        )
    if b and b.shape != w.shape[:1]:
        raise ShapeError(f"dense: w has {w.shape[0]} outputs, so b must be [{w.shape[0]}], not {b.type}")
    y = matmul(rows, w, transpose_b=True)
    return reshape(add(y, b) if b else y, (*x.shape[:axis], w.shape[0]))
