"""How large a model may say that it is, and the two ways in which reading one fails."""

import math
from collections.abc import Sequence

from tazza.errors import ModelError

GIB = 2**30

MAX_FILE_BYTES = 2 * GIB - 1  # protobuf's own limit
MAX_TENSOR_BYTES = 16 * GIB
MAX_WEIGHT_BYTES = 32 * GIB
MAX_FOLDED_BYTES = 2 * GIB  # read and written while constants are worked out
MAX_RANK = 16
MAX_NODES = 100_000  # with every call of a function counted
MAX_NESTING = 32


class Unsupported(Exception):
    """Valid ONNX that the engine cannot run. The text follows the operator's name: "on volumes"."""


def check_size(what: str, shape: Sequence[int], itemsize: int) -> None:
    if len(shape) > MAX_RANK:
        raise ModelError(f"{what} has {len(shape):,} dimensions, past the limit of {MAX_RANK}")
    if min(shape, default=0) < 0:
        raise ModelError(f"{what} has a negative size in its shape {list(shape)}")
    if math.prod(max(size, 1) for size in shape) * itemsize > MAX_TENSOR_BYTES:
        raise ModelError(f"{what} has shape {list(shape)}, past the limit of {MAX_TENSOR_BYTES // GIB} GiB a tensor")


def shown(name: str) -> str:
    """A name from a file, quoted, short and without control characters."""
    return repr(name if len(name) <= 80 else f"{name[:77]}...")
