"""Operators that span the replicas of a net."""

from dataclasses import dataclass

import numpy as np

from tazza.ir import Array, Node, Op, TensorType, Value
from tazza.ops.checks import require_floats, require_type
from tazza.ops.elementwise import add_all


@dataclass(frozen=True)
class AllReduce(Op):
    """One input and one output per replica. Every output is the sum of the inputs."""

    def infer(self, *xs: TensorType) -> tuple[TensorType, ...]:
        require_floats(self, xs[0])
        for x in xs:
            require_type(self, "each replica's tensor", x, xs[0])
        return xs

    def reference(self, *xs: Array) -> list[Array]:
        return [np.sum(xs, axis=0)] * len(xs)

    def gradient(self, node: Node, *dys: Value | None) -> list[Value]:
        return [add_all([dy for dy in dys if dy])] * len(dys)

    def expand(self, *xs: Value) -> list[Value]:
        """Replicas that share memory can all read one sum."""
        return [add_all(xs)] * len(xs)
