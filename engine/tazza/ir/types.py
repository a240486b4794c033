"""Tensor types. Shapes are static, and every tensor is dense and row-major."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from tazza.errors import ShapeError

Array = NDArray[Any]
Shape = tuple[int, ...]

FLOAT32, INT32, INT64 = np.dtype("float32"), np.dtype("int32"), np.dtype("int64")
DTYPES = (FLOAT32, np.dtype("float64"), INT32, INT64, np.dtype("bool"))


class TensorType(NamedTuple):
    shape: Shape
    dtype: np.dtype[Any]

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def is_float(self) -> bool:
        return self.dtype.kind == "f"

    def with_shape(self, *shape: int) -> "TensorType":
        return TensorType(shape, self.dtype)

    def __str__(self) -> str:
        return f"{self.dtype}{list(self.shape)}"


def tensor_type(shape: Iterable[int], dtype: DTypeLike = FLOAT32) -> TensorType:
    """A type from the caller's words, checked."""
    sizes, element = tuple(shape), np.dtype(dtype)
    for size in sizes:
        if not isinstance(size, int | np.integer) or size < 0:
            raise ShapeError(f"shape {list(sizes)} must hold whole numbers, none negative")
    if element not in DTYPES:
        raise ShapeError(f"tensors of {element} are not supported; use one of {', '.join(map(str, DTYPES))}")
    return TensorType(tuple(map(int, sizes)), element)
