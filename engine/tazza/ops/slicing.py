"""Evenly spaced or listed parts of a tensor."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from tazza.ir import Array, Node, Shape, TensorType, Value, constant, tensor_type
from tazza.ops.checks import require_integers, require_type
from tazza.ops.embedding import Indexed, SparseGradient
from tazza.ops.shape import Concat, Rearranging, transpose


@dataclass(frozen=True)
class Ranged(Rearranging):
    """An operator on the part of a tensor that has a range of indices along each axis."""

    ranges: tuple[range, ...]

    def part_type(self, whole: TensorType) -> TensorType:
        pairs = zip(self.ranges, whole.shape, strict=False)
        if len(self.ranges) != whole.rank or any(r and not (0 <= r[0] < n and 0 <= r[-1] < n) for r, n in pairs):
            raise self.error(f"{list(self.ranges)} do not lie within {whole}")
        return whole.with_shape(*map(len, self.ranges))

    def part(self, whole: Array) -> Array:
        """A view."""
        index: list[Any] = [
            slice(r.start, r.stop if r.stop >= 0 else None, r.step) if r else slice(0) for r in self.ranges
        ]
        return np.asarray(whole[*index, ...])


@dataclass(frozen=True)
class Slice(Ranged):
    def infer(self, x: TensorType) -> TensorType:
        return self.part_type(x)

    def reference(self, x: Array) -> Array:
        return self.part(x)

    def gradient(self, node: Node, dy: Value) -> tuple[Value]:
        return (Pad(self.ranges, node.inputs[0].shape)(dy, constant(0, dy.dtype)),)

    def view_offsets(self, first: TensorType) -> tuple[int] | None:
        offset, stride, run = 0, first.dtype.itemsize, first.dtype.itemsize
        for r, size in zip(reversed(self.ranges), reversed(first.shape), strict=True):
            if not r or (len(r) > 1 and r.step * stride != run):
                return None
            offset, stride, run = offset + r.start * stride, stride * size, run * len(r)
        return (offset,)


@dataclass(frozen=True)
class Pad(Ranged):
    """A tensor of `shape` that holds `x` at the ranges, and the number `fill` elsewhere. `fill` gets no gradient."""

    shape: Shape

    def infer(self, x: TensorType, fill: TensorType) -> TensorType:
        whole = tensor_type(self.shape, x.dtype)
        require_type(self, "x", x, self.part_type(whole))
        require_type(self, "the fill", fill, x.with_shape())
        return whole

    def reference(self, x: Array, fill: Array) -> Array:
        y = np.full(self.shape, fill)
        self.part(y)[...] = x
        return y

    def gradient(self, node: Node, dy: Value) -> tuple[Value, None]:
        return Slice(self.ranges)(dy), None


@dataclass(frozen=True)
class Take(Indexed):
    """`Gather` along the middle axis of `[blocks, rows, width]`, with a vector of indices."""

    def infer(self, x: TensorType, indices: TensorType) -> TensorType:
        require_integers(self, "indices", indices)
        if (x.rank, indices.rank) != (3, 1):
            raise self.error(f"x must have 3 dimensions and the indices 1, not {x} and {indices}")
        return x.with_shape(x.shape[0], indices.size, x.shape[2])

    def reference(self, x: Array, indices: Array) -> Any:
        return x[:, self.checked(indices, x.shape[1])]

    def gradient(self, node: Node, dy: Value) -> tuple[Value, None]:
        x, indices = node.inputs
        rows_first = SparseGradient(indices, transpose(dy, (1, 0, 2)), transpose(x, (1, 0, 2)).type)
        return transpose(rows_first.dense(), (1, 0, 2)), None


def sliced(x: Value, axis: int, indices: range) -> Value:
    ranges = [range(size) for size in x.shape]
    if ranges[axis] == indices:
        return x
    ranges[axis] = indices
    return Slice(tuple(ranges))(x)


def joined_pads(a: Value, b: Value) -> Value | None:
    """`a + b` without arithmetic, if they are the gradients of two slices that lie side by side."""
    first, second, zero = a.node.op, b.node.op, constant(0, a.dtype).node.op
    if (
        not isinstance(first, Pad)
        or not isinstance(second, Pad)
        or any(y.node.inputs[1].node.op != zero for y in (a, b))
    ):
        return None
    differing = [k for k, (r, s) in enumerate(zip(first.ranges, second.ranges, strict=True)) if r != s]
    if len(differing) != 1:
        return None
    (axis,) = differing
    (low, before), (high, after) = sorted([(first.ranges[axis], a), (second.ranges[axis], b)], key=lambda x: x[0].start)
    if (low.step, high.step) != (1, 1) or low.start + len(low) != high.start:
        return None
    concat, parts = Concat(axis), [y.node.inputs[0] for y in (before, after)]
    joined = concat(*[x for part in parts for x in (part.node.inputs if part.node.op == concat else [part])])
    ranges = (*first.ranges[:axis], range(low.start, high.start + len(high)), *first.ranges[axis + 1 :])
    return joined if ranges == tuple(map(range, a.shape)) else Pad(ranges, a.shape)(joined, a.node.inputs[1])


def flip(x: Value, axis: int) -> Value:
    return sliced(x, axis, range(x.shape[axis])[::-1])


def around(shape: Shape, start: int, stop: int) -> Shape:
    """The number of elements before the axes from `start` up to `stop`, along them, and after them."""
    return math.prod(shape[:start]), math.prod(shape[start:stop]), math.prod(shape[stop:])
