"""The operator for one row times a large, transposed matrix, which is faster unpacked."""

from tazza.ir import Value
from tazza.passes.fuse import Dense

LEAST_FLOATS = 1024 * 1024  # a smaller matrix comes from the cache
LEAST_DEPTH = 256  # in a shorter row, adding up the lanes at its end takes too much of the time


class RowDense(Dense):
    """A `Dense` that `kernels/row_product.py` runs."""

    @property
    def label(self) -> str:
        return "Dense"


def is_row_product(op: Dense, a: Value, b: Value) -> bool:
    is_large = b.type.size >= LEAST_FLOATS and b.shape[1] >= LEAST_DEPTH
    return is_large and op.product.transpose_b and a.type.size == b.shape[1]
