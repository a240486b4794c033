"""Checks that many operators share."""

import numpy as np

from tazza.errors import RangeError, ShapeError
from tazza.ir import Array, Op, TensorType


def require_floats(op: Op, first: TensorType, *others: TensorType) -> None:
    if first.dtype.kind != "f":
        raise op.error(f"expected floats, got {first}; cast it first")
    for other in others:
        if other.dtype != first.dtype:
            raise op.error(f"{first} and {other} have different element types; cast one")


def require_integers(op: Op, what: str, given: TensorType) -> None:
    if given.dtype.kind != "i":
        raise op.error(f"{what} must be int32 or int64, not {given.dtype}")


def require_rank(op: Op, what: str, given: TensorType, rank: int) -> None:
    if len(given.shape) != rank:
        raise op.error(f"{what} must have {rank} dimensions, not shape {list(given.shape)}; reshape it first")


def require_shape(op: Op, what: str, given: TensorType, *shape: int) -> None:
    if given.shape != shape:
        raise op.error(f"{what} must have shape {list(shape)}, not {list(given.shape)}")


def require_type(op: Op, what: str, given: TensorType, expected: TensorType) -> None:
    if given != expected:
        raise op.error(f"{what} must be {expected}, not {given}")


def require_range(op: Op, what: str, indices: Array, low: int, stop: int) -> None:
    wrong = np.flatnonzero((indices < low) | (indices >= stop))
    if wrong.size:
        found = f"{what} {indices.flat[wrong[0]]} at position {wrong[0]}"
        raise RangeError(f"{op.label}: {found} is out of range; it must be at least {low} and below {stop}")


def resolve_axis(axis: int, rank: int, *, or_end: bool = False) -> int:
    """`axis` counted from the front. With `or_end` it may also name the place after the last dimension."""
    if not isinstance(axis, int | np.integer) or not -rank <= axis < rank + or_end:
        raise ShapeError(f"axis {axis!r} does not exist in a tensor of {rank} dimensions")
    return axis + rank if axis < 0 else axis
