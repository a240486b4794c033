"""Operators that span the replicas of a net."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from tazza.errors import UsageError
from tazza.ir import Array, Node, Op, TensorType, Value
from tazza.ops.checks import require_floats, require_type
from tazza.ops.elementwise import add_all

Collective = Literal["AllReduce", "AllGather", "Broadcast"]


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


@dataclass(frozen=True)
class Transfer(Op):
    """Half of a collective between `ranks` processes, each of which runs the same net.

    Only the first input is data. The operator runs after the others exist, and keeps their memory alive until then.
    """

    collective: Collective
    ranks: int

    @property
    def label(self) -> str:
        return type(self).__name__ + self.collective

    def reference(self, x: Array, *earlier: Array) -> Array:
        if self.ranks > 1:
            raise UsageError(f"the net is one of {self.ranks} ranks, and only the pytorch backend can reach the others")
        return x

    def may_overwrite(self, node: Node, output: int) -> tuple[int]:
        return (0,)


@dataclass(frozen=True)
class Start(Transfer):
    """Begin to sum the ranks' `x`, to join them along the first axis, or to take rank 0's.

    The result is still being written while later operators run, so only its `Wait` may use the values.
    """

    def infer(self, x: TensorType, *earlier: TensorType) -> TensorType:
        if not x.shape:
            raise self.error(f"it needs at least one dimension, not {x}")
        return x.with_shape(self.ranks * x.shape[0], *x.shape[1:]) if self.collective == "AllGather" else x


@dataclass(frozen=True)
class Wait(Transfer):
    """The result of a `Start`, once it is complete."""

    def infer(self, started: TensorType, *earlier: TensorType) -> TensorType:
        return started
