"""Sums, means and extremes along axes, as NumPy has them."""

import math
from collections.abc import Sequence

from tazza.errors import ShapeError
from tazza.ir import Value
from tazza.ops.accumulate import Combination, Reduce
from tazza.ops.checks import resolve_axis
from tazza.ops.elementwise import mul
from tazza.ops.shape import reshape, sum_to, transpose, zeros
from tazza.ops.slicing import around

Axes = int | Sequence[int] | None


def total(x: Value, axis: Axes = None, keepdims: bool = False) -> Value:
    """The sum along one axis, several, or all. With `keepdims`, those axes stay with size 1."""
    return _reduced(x, axis, keepdims, "add")


def mean(x: Value, axis: Axes = None, keepdims: bool = False) -> Value:
    """The mean along one axis, several, or all. The mean of no elements is 0."""
    if not x.type.is_float:
        raise ShapeError(f"mean: expected floats, got {x.type}; cast it first")
    count = math.prod(x.shape[k] for k in _axes(x, axis))
    return mul(total(x, axis, keepdims), 1 / (count or 1))


def max(x: Value, axis: Axes = None, keepdims: bool = False) -> Value:
    """The largest element along one axis, several, or all. Ties share the gradient."""
    return _reduced(x, axis, keepdims, "maximum")


def min(x: Value, axis: Axes = None, keepdims: bool = False) -> Value:
    """The smallest element along one axis, several, or all. Ties share the gradient."""
    return _reduced(x, axis, keepdims, "minimum")


def _axes(x: Value, axis: Axes) -> list[int]:
    if axis is None:
        return list(range(x.type.rank))
    axes = sorted(resolve_axis(k, x.type.rank) for k in (axis if isinstance(axis, Sequence) else [axis]))
    if len(set(axes)) < len(axes):
        raise ShapeError(f"axes {axis} name one dimension of {x.type} twice")
    return axes


def _reduced(x: Value, axis: Axes, keepdims: bool, combination: Combination) -> Value:
    axes = _axes(x, axis)
    others = [k for k in range(x.type.rank) if k not in axes]
    kept = tuple(1 if k in axes else size for k, size in enumerate(x.shape))
    shape = kept if keepdims else tuple(x.shape[k] for k in others)
    if combination == "add" and x.type.is_float:
        return reshape(sum_to(x, kept if others else ()), shape)
    if any(not x.shape[k] for k in axes):
        if combination == "add":
            return zeros(x.type.with_shape(*shape))
        raise ShapeError(f"{x.type} has no {combination} along an empty axis")
    if axes and axes[-1] - axes[0] >= len(axes):  # made neighbours, so that all ties get an equal share
        x, axes = transpose(x, [*others, *axes]), list(range(len(others), x.type.rank))
    return reshape(Reduce(combination)(reshape(x, around(x.shape, axes[0], axes[-1] + 1))) if axes else x, shape)
