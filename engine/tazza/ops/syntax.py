"""What Python's operators mean on values. Importing this module gives them that meaning."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from tazza.errors import ShapeError, UsageError
from tazza.ir import Value, constant
from tazza.ir.graph import OPERATORS
from tazza.ops.elementary import power
from tazza.ops.elementwise import add, div, mul, sub
from tazza.ops.integer import integer
from tazza.ops.linalg import matmul
from tazza.ops.shape import reshape
from tazza.ops.slicing import Slice

ON_FLOATS: dict[str, Callable[[Value, Value], Value]] = {
    "add": add,
    "sub": sub,
    "mul": mul,
    "div": div,
    "pow": power,
    "matmul": matmul,
}
ON_INTEGERS = ("add", "sub", "mul")


def _operand(x: Any, dtype: np.dtype[Any]) -> Value | None:
    """A number or an array as a constant of the other operand's type, or None if it is neither."""
    if isinstance(x, Value):
        return x
    if not isinstance(x, int | float | np.generic | np.ndarray) or np.asarray(x).dtype.kind not in "biuf":
        return None
    array = np.asarray(x)
    if dtype.kind != "f" and (array.dtype.kind == "f" or (array.astype(dtype) != array).any()):
        given = f"an array of {array.dtype}" if array.shape else x
        raise ShapeError(f"{given} does not fit a value of {dtype}; cast the value first")
    return constant(array, dtype)


def _arithmetic(name: str, left: Any, right: Any) -> Any:
    dtype = (left if isinstance(left, Value) else right).dtype
    a, b = _operand(left, dtype), _operand(right, dtype)
    if a is None or b is None:
        return NotImplemented
    return integer(name, a, b) if dtype.kind == "i" and name in ON_INTEGERS else ON_FLOATS[name](a, b)


def _indexed(x: Value, index: Any) -> Value:
    """NumPy's basic indexing: whole numbers, slices, None and one ellipsis."""
    items = list(index) if isinstance(index, tuple) else [index]
    ellipses = [k for k, item in enumerate(items) if item is Ellipsis]
    spare = x.type.rank - sum(item is not None for item in items) + len(ellipses)
    if spare < 0 or len(ellipses) > 1:
        raise ShapeError(f"{x.type} takes at most {x.type.rank} indices and one ellipsis")
    at = ellipses[0] if ellipses else len(items)
    items[at : at + 1] = [slice(None)] * spare
    ranges: list[range] = []
    shape: list[int] = []
    for item in items:
        if item is None:
            shape.append(1)
        else:
            ranges.append(_chosen(item, len(ranges), x))
            shape += [len(ranges[-1])] if isinstance(item, slice) else []
    is_whole = ranges == [range(size) for size in x.shape]
    return reshape(x if is_whole else Slice(tuple(ranges))(x), shape)


def _chosen(item: Any, axis: int, x: Value) -> range:
    """The indices that a slice or a whole number takes along an axis."""
    whole = range(x.shape[axis])
    try:
        if isinstance(item, slice):
            return whole[item] or range(0)
        if not isinstance(item, bool):
            place = whole[operator.index(item)]
            return range(place, place + 1)
    except IndexError:
        raise ShapeError(f"index {item} is out of range for axis {axis} of {x.type}") from None
    except ValueError:
        raise UsageError("a slice's step cannot be 0") from None
    except TypeError:
        pass
    raise UsageError(f"cannot index a value by {item!r}; use whole numbers and slices, or ops.gather for a tensor")


OPERATORS.update({name: functools.partial(_arithmetic, name) for name in ON_FLOATS}, index=_indexed)
