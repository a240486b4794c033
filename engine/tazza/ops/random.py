"""Random numbers as a pure function of a counter, so that every backend and every recomputation draws the same."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tazza.errors import UsageError
from tazza.ir import FLOAT32, INT64, Array, Op, Shape, TensorType, Value, tensor_type
from tazza.ops.checks import require_type
from tazza.ops.elementwise import if_less, mul
from tazza.ops.shape import cast

COUNTER = TensorType((1,), INT64)


def scramble(z: Any) -> Any:
    """SplitMix64's output function."""
    z = z * np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))


@dataclass(frozen=True)
class RandomUniform(Op):
    """Uniform in [0, 1)."""

    shape: Shape

    def infer(self, counter: TensorType) -> TensorType:
        require_type(self, "the counter", counter, COUNTER)
        return tensor_type(self.shape, FLOAT32)

    def reference(self, counter: Array) -> Any:
        places = np.arange(np.prod(self.shape, dtype=int), dtype=np.uint64)
        bits = scramble(scramble(counter.astype(np.uint64)) + places)
        return ((bits >> np.uint64(40)) * 2.0**-24).reshape(self.shape)


def dropout_mask(x: Value, counter: Value, ratio: float) -> Value:
    """0 with probability `ratio`, else 1."""
    return if_less(cast(RandomUniform(x.shape)(counter), x.dtype), ratio, 0, 1)


def apply_dropout(x: Value, mask: Value, ratio: float) -> Value:
    if not 0 <= ratio < 1:
        raise UsageError(f"the dropout ratio must be at least 0 and below 1, not {ratio}")
    return mul(mul(x, cast(mask, x.dtype)), 1 / (1 - ratio))
