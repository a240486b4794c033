"""Arithmetic on integers, such as masks and positions."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from tazza.errors import require_choice
from tazza.ir import INT64, Array, Node, Op, TensorType, Value
from tazza.ops.checks import require_integers, require_type
from tazza.ops.shape import broadcast_shape, broadcast_to, cast

# Results wrap around, a quotient rounds towards zero, `mod` has the divisor's sign, and dividing by zero gives zero.
OPERATIONS: dict[str, Callable[[Array, Array], Any]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": lambda a, b: (a - np.fmod(a, b)) // b,
    "mod": np.mod,
    "maximum": np.maximum,
    "minimum": np.minimum,
    "less": np.less,
    "equal": np.equal,
}


@dataclass(frozen=True)
class Integer(Op):
    """One of `OPERATIONS` on int64 tensors of one shape, or on a tensor and one number. A comparison gives 0 or 1."""

    operation: str

    @property
    def label(self) -> str:
        return f"Integer{self.operation.title()}"

    def infer(self, a: TensorType, b: TensorType) -> TensorType:
        require_choice("integer operation", self.operation, OPERATIONS)
        result = TensorType(broadcast_shape(self, a.shape, b.shape), INT64)
        for x in (a, b):
            require_type(self, "each operand", x, TensorType(x.shape, INT64) if x.size == 1 else result)
        return result

    def reference(self, a: Array, b: Array) -> Any:
        with np.errstate(all="ignore"):
            return OPERATIONS[self.operation](a, b)

    def may_overwrite(self, node: Node, output: int) -> tuple[int, int]:
        return 0, 1


def integer(operation: str, a: Value, b: Value) -> Value:
    """With NumPy's broadcasting, on two tensors of int32 or two of int64."""
    op = Integer(operation)
    require_integers(op, "each operand", a.type)
    if a.dtype != b.dtype:
        raise op.error(f"{a.type} and {b.type} have different element types; cast one")
    shape = broadcast_shape(op, a.shape, b.shape)
    wide = [cast(a, INT64), cast(b, INT64)]
    return cast(op(*[x if x.type.size == 1 else broadcast_to(x, shape) for x in wide]), a.dtype)
