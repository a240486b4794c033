"""Operators that move, view or convert elements without arithmetic."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from tazza.errors import ShapeError
from tazza.ir import FLOAT32, Array, Node, Op, Shape, TensorType, Value, constant, tensor_type
from tazza.ops.checks import require_floats, resolve_axis


class Rearranging(Op):
    rearranges = True


class Lossless(Op):
    """Its result holds every bit of its first input."""

    def recover(self, y: Array, x: TensorType) -> Array:
        raise NotImplementedError


@dataclass(frozen=True)
class Copy(Rearranging):
    def infer(self, x: TensorType) -> TensorType:
        return x

    def reference(self, x: Array) -> Array:
        return x

    def gradient(self, node: Node, dy: Value) -> tuple[Value]:
        return (dy,)


@dataclass(frozen=True)
class After(Rearranging):
    """`x`, but not before the other inputs exist. It keeps recomputed work late, and apart from the original."""

    def infer(self, x: TensorType, *earlier: TensorType) -> TensorType:
        return x

    def reference(self, x: Array, *earlier: Array) -> Array:
        return x

    def gradient(self, node: Node, dy: Value) -> list[Value | None]:
        return [dy, *[None] * (len(node.inputs) - 1)]

    def view_offsets(self, first: TensorType) -> tuple[int]:
        return (0,)


@dataclass(frozen=True)
class StopGradient(Op):
    def infer(self, x: TensorType) -> TensorType:
        return x

    def reference(self, x: Array) -> Array:
        return x

    def gradient(self, node: Node, dy: Value) -> tuple[None]:
        return (None,)

    def expand(self, x: Value) -> Value:
        return x


@dataclass(frozen=True)
class Cast(Op):
    dtype: np.dtype[Any]

    def infer(self, x: TensorType) -> TensorType:
        return tensor_type(x.shape, self.dtype)

    def reference(self, x: Array) -> Array:
        return x.astype(self.dtype)

    def gradient(self, node: Node, dy: Value) -> tuple[Value]:
        return (cast(dy, node.inputs[0].dtype),)


@dataclass(frozen=True)
class Reshape(Rearranging, Lossless):
    shape: Shape

    def infer(self, x: TensorType) -> TensorType:
        if min(self.shape, default=0) < 0 or math.prod(self.shape) != x.size:
            raise self.error(f"the {x.size} elements of {x} do not fill shape {list(self.shape)}")
        return tensor_type(self.shape, x.dtype)

    def reference(self, x: Array) -> Array:
        return x.reshape(self.shape)

    def recover(self, y: Array, x: TensorType) -> Array:
        return y.reshape(x.shape)

    def gradient(self, node: Node, dy: Value) -> tuple[Value]:
        return (reshape(dy, node.inputs[0].shape),)

    def view_offsets(self, first: TensorType) -> tuple[int]:
        return (0,)


@dataclass(frozen=True)
class Transpose(Rearranging, Lossless):
    axes: tuple[int, ...]

    def infer(self, x: TensorType) -> TensorType:
        if sorted(self.axes) != list(range(x.rank)):
            raise self.error(f"axes {list(self.axes)} must name each dimension of {x} once")
        return x.with_shape(*[x.shape[axis] for axis in self.axes])

    def reference(self, x: Array) -> Array:
        return x.transpose(self.axes)

    def recover(self, y: Array, x: TensorType) -> Array:
        return y.transpose(np.argsort(self.axes))

    def gradient(self, node: Node, dy: Value) -> tuple[Value]:
        return (Transpose(tuple(map(self.axes.index, range(len(self.axes)))))(dy),)


@dataclass(frozen=True)
class Concat(Rearranging, Lossless):
    axis: int

    def infer(self, first: TensorType, *others: TensorType) -> TensorType:
        before, after = first.shape[: self.axis], first.shape[self.axis + 1 :]
        for x in others:
            if x.rank != first.rank or x != first.with_shape(*before, x.shape[self.axis], *after):
                raise self.error(f"{first} and {x} may differ only along axis {self.axis}")
        return first.with_shape(*before, sum(x.shape[self.axis] for x in (first, *others)), *after)

    def reference(self, *xs: Array) -> Array:
        return np.concatenate(xs, self.axis)

    def recover(self, y: Array, x: TensorType) -> Array:
        return y[tuple(map(slice, x.shape))]

    def gradient(self, node: Node, dy: Value) -> tuple[Value, ...]:
        return split(dy, [x.shape[self.axis] for x in node.inputs], self.axis)


@dataclass(frozen=True)
class Split(Rearranging):
    sizes: tuple[int, ...]
    axis: int

    def infer(self, x: TensorType) -> list[TensorType]:
        if min(self.sizes, default=-1) < 0 or sum(self.sizes) != x.shape[self.axis]:
            raise self.error(f"parts of {list(self.sizes)} do not add up to axis {self.axis} of {x}")
        return [tensor_type((*x.shape[: self.axis], size, *x.shape[self.axis + 1 :]), x.dtype) for size in self.sizes]

    def reference(self, x: Array) -> list[Array]:
        return np.split(x, np.cumsum(self.sizes)[:-1], self.axis)

    def gradient(self, node: Node, *dys: Value | None) -> tuple[Value]:
        return (concat([dy or zeros(type) for dy, type in zip(dys, node.types, strict=True)], self.axis),)

    def view_offsets(self, first: TensorType) -> list[int] | None:
        if math.prod(first.shape[: self.axis]) != 1:
            return None
        stride = first.with_shape(*first.shape[self.axis + 1 :]).nbytes
        return [start * stride for start in itertools.accumulate(self.sizes[:-1], initial=0)]


@dataclass(frozen=True)
class BroadcastTo(Rearranging):
    shape: Shape

    def infer(self, x: TensorType) -> TensorType:
        if broadcast_shape(self, x.shape, self.shape) != self.shape:
            raise self.error(f"{x} does not broadcast to {list(self.shape)}")
        return x.with_shape(*self.shape)

    def reference(self, x: Array) -> Array:
        return np.broadcast_to(x, self.shape)

    def gradient(self, node: Node, dy: Value) -> tuple[Value]:
        return (sum_to(dy, node.inputs[0].shape),)


@dataclass(frozen=True)
class ReduceSum(Op):
    """Sum over the axes from `start` up to `stop`, which stay with size 1. It is the adjoint of broadcasting."""

    start: int
    stop: int

    def infer(self, x: TensorType) -> TensorType:
        require_floats(self, x)
        return x.with_shape(*x.shape[: self.start], *[1] * (self.stop - self.start), *x.shape[self.stop :])

    def reference(self, x: Array) -> Any:
        return x.sum(tuple(range(self.start, self.stop)), np.float64, keepdims=True)

    def gradient(self, node: Node, dy: Value) -> tuple[Value]:
        return (broadcast_to(dy, node.inputs[0].shape),)


def broadcast_shape(op: Op, a: Shape, b: Shape) -> Shape:
    if a == b or not b:
        return a
    pairs = list(itertools.zip_longest(reversed(a), reversed(b), fillvalue=1))
    if any(m != n and 1 not in (m, n) for m, n in pairs):
        raise op.error(f"shapes {list(a)} and {list(b)} do not broadcast; from the right, sizes must match or be 1")
    return tuple(n if m == 1 else m for m, n in reversed(pairs))


def broadcast_to(x: Value, shape: Shape) -> Value:
    return x if x.shape == shape else BroadcastTo(shape)(x)


def sum_to(x: Value, shape: Shape) -> Value:
    """Sum `x` over the axes along which `shape` broadcasts to it."""
    if x.shape == shape:
        return x
    padded = (1,) * (len(x.shape) - len(shape)) + shape
    start = 0
    for summed, run in itertools.groupby(size == 1 for size in padded):
        stop = start + len(list(run))
        if summed and math.prod(x.shape[start:stop]) != 1:
            x = ReduceSum(start, stop)(x)
        start = stop
    return reshape(x, shape)


def zeros(type: TensorType) -> Value:
    return broadcast_to(constant(0, type.dtype), type.shape)


def stop_gradient(x: Value) -> Value:
    return StopGradient()(x)


def barrier(x: Value) -> Value:
    """`x` itself. No pass fuses the operators before it with those after it."""
    return After()(x)


def cast(x: Value, dtype: DTypeLike = FLOAT32) -> Value:
    return x if x.dtype == dtype else Cast(np.dtype(dtype))(x)


def reshape(x: Value, shape: Sequence[int]) -> Value:
    """One size may be -1: it takes what the others leave."""
    sizes = tuple(shape)
    if sizes.count(-1) == 1 and (rest := -math.prod(sizes)) > 0 and x.type.size % rest == 0:
        sizes = tuple(x.type.size // rest if size == -1 else size for size in sizes)
    return x if x.shape == sizes else Reshape(sizes)(x)


def flatten(x: Value, axis: int = 1) -> Value:
    """`x` as a matrix: the dimensions before `axis` make the rows, and the others the columns."""
    axis = resolve_axis(axis, len(x.shape), or_end=True)
    return reshape(x, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


def transpose(x: Value, axes: Sequence[int] | None = None) -> Value:
    return Transpose(tuple(reversed(range(len(x.shape))) if axes is None else axes))(x)


def concat(xs: Sequence[Value], axis: int = 0) -> Value:
    if not xs:
        raise ShapeError("concat needs at least one tensor")
    axis = resolve_axis(axis, len(xs[0].shape))
    return xs[0] if len(xs) == 1 else Concat(axis)(*xs)


def stack(xs: Sequence[Value], axis: int = 0) -> Value:
    if not xs:
        raise ShapeError("stack needs at least one tensor")
    axis = resolve_axis(axis, len(xs[0].shape) + 1)
    return concat([reshape(x, (*x.shape[:axis], 1, *x.shape[axis:])) for x in xs], axis)


def split(x: Value, sizes: Sequence[int], axis: int = 0) -> tuple[Value, ...]:
    return Split(tuple(sizes), resolve_axis(axis, len(x.shape))).apply(x)


def unstack(x: Value) -> list[Value]:
    return [reshape(row, x.shape[1:]) for row in split(x, [1] * x.shape[0])]


def channel_shuffle(x: Value, groups: int, axis: int = 1) -> Value:
    axis = resolve_axis(axis, len(x.shape))
    channels = x.shape[axis]
    if groups < 1 or channels % groups:
        raise ShapeError(f"channel_shuffle: {channels} channels do not divide into {groups} groups")
    grouped = reshape(x, (math.prod(x.shape[:axis]), groups, channels // groups, math.prod(x.shape[axis + 1 :])))
    return reshape(transpose(grouped, (0, 2, 1, 3)), x.shape)
