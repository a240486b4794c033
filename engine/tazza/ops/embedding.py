"""Row lookups, their sparse gradients, and sinusoid position encodings."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from tazza.ir import FLOAT32, INT64, Array, Node, Op, TensorType, Value
from tazza.ops.checks import require_floats, require_integers, require_range, require_type
from tazza.ops.shape import cast, concat, reshape, zeros


@dataclass(frozen=True)
class SparseGradient:
    """The gradient of a table: `values[i]` belongs to row `indices[i]`. Repeated rows add up."""

    indices: Value
    values: Value
    table: TensorType

    def dense(self) -> Value:
        return self.added_to(zeros(self.table))

    def added_to(self, table: Value) -> Value:
        return ScatterRows(accumulate=True)(table, self.indices, self.values)

    def merged(self) -> Value:
        """Like `values`, but every occurrence of a row holds that row's whole gradient."""
        return MergeRepeats(self.table.shape[0])(self.indices, self.values)

    @staticmethod
    def joined(*parts: "SparseGradient") -> "SparseGradient":
        table, counts = parts[0].table, [part.indices.type.size for part in parts]
        indices = [reshape(cast(part.indices, INT64), (n,)) for part, n in zip(parts, counts, strict=True)]
        values = [reshape(part.values, (n, *table.shape[1:])) for part, n in zip(parts, counts, strict=True)]
        return SparseGradient(concat(indices), concat(values), table)


class Indexed(Op):
    """An operator on some rows of a table. A negative index counts from the end."""

    def rows_type(self, table: TensorType, indices: TensorType) -> TensorType:
        require_integers(self, "indices", indices)
        if not table.shape:
            raise self.error("the table needs at least one dimension")
        return table.with_shape(*indices.shape, *table.shape[1:])

    def checked(self, indices: Array, rows: int) -> Array:
        require_range(self, "index", indices, -rows, rows)
        return np.where(indices < 0, indices + rows, indices)


@dataclass(frozen=True)
class Gather(Indexed):
    def infer(self, table: TensorType, indices: TensorType) -> TensorType:
        return self.rows_type(table, indices)

    def reference(self, table: Array, indices: Array) -> Any:
        return table[self.checked(indices, len(table))]

    def gradient(self, node: Node, dy: Value) -> tuple[SparseGradient, None]:
        table, indices = node.inputs
        return SparseGradient(indices, dy, table.type), None


@dataclass(frozen=True)
class ScatterRows(Indexed):
    """The table with some rows replaced by `values` or, with `accumulate`, increased by them."""

    accumulate: bool = False

    def infer(self, table: TensorType, indices: TensorType, values: TensorType) -> TensorType:
        require_floats(self, table)
        require_type(self, "values", values, self.rows_type(table, indices))
        return table

    def reference(self, table: Array, indices: Array, values: Array) -> Array:
        rows, result = self.checked(indices, len(table)), table.copy()
        if self.accumulate:
            np.add.at(result, rows, values)
        else:
            result[rows] = values
        return result

    def may_overwrite(self, node: Node, output: int) -> tuple[int]:
        return (0,)


@dataclass(frozen=True)
class MergeRepeats(Indexed):
    """Give each entry the sum of all the entries that have its index, in a table of `rows` rows."""

    rows: int

    def infer(self, indices: TensorType, values: TensorType) -> TensorType:
        return values

    def reference(self, indices: Array, values: Array) -> Any:
        distinct, places = np.unique(self.checked(indices, self.rows).ravel(), return_inverse=True)
        sums = np.zeros((len(distinct), *values.shape[indices.ndim :]), values.dtype)
        np.add.at(sums, places.reshape(indices.shape), values)
        return sums[places.reshape(indices.shape)]


@dataclass(frozen=True)
class Sinusoid(Op):
    """`amplitude * f(position / alpha ** (k / size))`, where f is sin for even k and cos for odd k."""

    size: int
    alpha: float
    amplitude: float
    dtype: np.dtype[Any]

    def infer(self, positions: TensorType) -> TensorType:
        require_integers(self, "positions", positions)
        if self.size < 1 or not 0 < self.alpha < math.inf:
            raise self.error(f"size and alpha must be positive, not {self.size} and {self.alpha}")
        result = TensorType((*positions.shape, self.size), self.dtype)
        require_floats(self, result)
        return result

    def reference(self, positions: Array) -> Any:
        k = np.arange(self.size)
        angles = positions[..., None] / self.alpha ** (k / self.size)
        return self.amplitude * np.where(k % 2, np.cos(angles), np.sin(angles))


def gather(table: Value, indices: Value) -> Value:
    return Gather()(table, indices)


def sinusoid(
    positions: Value, size: int, alpha: float = 10000.0, amplitude: float = 1.0, dtype: DTypeLike = FLOAT32
) -> Value:
    return Sinusoid(size, float(alpha), float(amplitude), np.dtype(dtype))(positions)
