"""Operators without inputs: what is fed, what the workspace keeps, and what never changes."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Literal, get_args

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from tazza.errors import require_choice
from tazza.ir.graph import Op, Value
from tazza.ir.types import FLOAT32, Array, Shape, TensorType, tensor_type

Initializer = Callable[[Shape, np.random.Generator], ArrayLike]

# Weights and biases are trained, and only weights decay. Replicas share statistics, but each keeps its own state.
Role = Literal["weight", "bias", "statistic", "state"]
ROLES = get_args(Role)


@dataclass(frozen=True)
class CopyOf:
    """Start with the value that another parameter has."""

    name: str


@dataclass(frozen=True)
class Source(Op):
    type: TensorType

    def infer(self) -> TensorType:
        return self.type


@dataclass(frozen=True)
class Input(Source):
    name: str


@dataclass(frozen=True)
class Parameter(Source):
    """A tensor that lives in the workspace under its name."""

    name: str
    init: Initializer | CopyOf | None = field(default=None, compare=False)
    role: Role = "state"

    @property
    def is_trained(self) -> bool:
        return self.role in ("weight", "bias")


@dataclass(frozen=True)
class Constant(Source):
    data: bytes

    def reference(self) -> Array:
        return np.frombuffer(self.data, self.type.dtype).reshape(self.type.shape)


def input(name: str, shape: Iterable[int], dtype: DTypeLike = FLOAT32) -> Value:
    """A tensor that is fed to a program by name."""
    return Input(tensor_type(shape, dtype), name)()


def parameter(
    name: str, shape: Iterable[int], init: Initializer | None = None, role: Role = "weight", dtype: DTypeLike = FLOAT32
) -> Value:
    """A tensor that the workspace keeps. `init(shape, rng)` gives its first value, which is zero otherwise."""
    require_choice("role", role, ROLES)
    return Parameter(tensor_type(shape, dtype), name, init, role)()


def constant(value: ArrayLike, dtype: DTypeLike = FLOAT32) -> Value:
    array = np.asarray(value, dtype)
    return Constant(tensor_type(array.shape, array.dtype), array.tobytes())()
