"""Optimizer steps and the scalars that drive them.

Each rule takes `(parameter, gradient, rate, *state)` and gives the next `(parameter, *state)`.
"""

from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import numpy as np

from tazza.errors import UsageError, require_choice
from tazza.ir import FLOAT32, Array, Node, Op, TensorType
from tazza.ops.checks import require_type
from tazza.ops.elementwise import Elementwise
from tazza.ops.random import COUNTER

Policy = Literal["fixed", "step", "inv"]
POLICY_ARGUMENTS = {"fixed": (), "step": ("stepsize", "gamma"), "inv": ("gamma", "power")}


@dataclass(frozen=True)
class Schedule:
    """The rate's factor at step n: `fixed` 1, `step` `gamma ** (n // stepsize)`, `inv` `(1 + gamma * n) ** -power`."""

    policy: Policy = "fixed"
    stepsize: int | None = None
    gamma: float | None = None
    power: float | None = None

    def __post_init__(self) -> None:
        require_choice("learning-rate policy", self.policy, POLICY_ARGUMENTS)
        for name in POLICY_ARGUMENTS[self.policy]:
            value = getattr(self, name)
            if value is None:
                raise UsageError(f"the {self.policy!r} policy needs a {name}; give one, or use 'fixed'")
            if not 0 < value < 2**63 or (name == "stepsize" and not isinstance(value, int)):
                kind = "whole number" if name == "stepsize" else "number"
                raise UsageError(f"the {self.policy!r} policy needs a positive {kind} as its {name}, not {value}")


@dataclass(frozen=True)
class Increment(Op):
    def infer(self, counter: TensorType) -> TensorType:
        require_type(self, "the counter", counter, COUNTER)
        return counter

    def reference(self, counter: Array) -> Array:
        return counter + 1

    def may_overwrite(self, node: Node, output: int) -> tuple[int]:
        return (0,)


@dataclass(frozen=True, kw_only=True)
class OfCounter(Op):
    """A scalar that depends on the step counter alone."""

    dtype: np.dtype[Any] = FLOAT32

    def infer(self, counter: TensorType) -> TensorType:
        require_type(self, "the counter", counter, COUNTER)
        return TensorType((), self.dtype)


@dataclass(frozen=True)
class LearningRate(OfCounter):
    base: float
    schedule: Schedule

    def reference(self, counter: Array) -> Any:
        match self.schedule:
            case Schedule("step", stepsize, gamma) if stepsize and gamma:
                return self.base * float(gamma) ** (counter[0] // stepsize)
            case Schedule("inv", _, gamma, power) if gamma and power:
                return self.base * (1.0 + gamma * counter[0]) ** -power
        return self.base


@dataclass(frozen=True)
class AdamCorrection(OfCounter):
    """Adam's bias correction at `t = counter + 1`, as Caffe2 counts."""

    beta1: float
    beta2: float

    def reference(self, counter: Array) -> Any:
        t = counter[0] + 1.0
        return (1 - self.beta2**t) ** 0.5 / (1 - self.beta1**t)


@dataclass(frozen=True)
class MomentShare(OfCounter):
    """`1 - beta ** counter`: how much of a running mean that began at 0 is there after so many steps."""

    beta: float

    def reference(self, counter: Array) -> Any:
        return 1 - self.beta ** float(counter[0])


class UpdateRule(Elementwise):
    state: ClassVar[tuple[str, ...]] = ()

    @property
    def output_count(self) -> int:
        return 1 + len(self.state)


@dataclass(frozen=True)
class SgdUpdate(UpdateRule):
    def formula(self, math: Any, p: Any, g: Any, rate: Any) -> Any:
        return p - rate * g


@dataclass(frozen=True)
class MomentumUpdate(UpdateRule):
    momentum: float
    nesterov: bool
    state = ("momentum",)

    def formula(self, math: Any, p: Any, g: Any, rate: Any, m: Any) -> Any:
        step = rate * g
        m = self.momentum * m + step
        return p - (self.momentum * m + step if self.nesterov else m), m


@dataclass(frozen=True)
class AdamUpdate(UpdateRule):
    beta1: float
    beta2: float
    epsilon: float
    state = ("first_moment", "second_moment")

    def formula(self, math: Any, p: Any, g: Any, rate: Any, m: Any, v: Any) -> Any:
        m = self.beta1 * m + (1 - self.beta1) * g
        v = self.beta2 * v + (1 - self.beta2) * g * g
        return p - rate * m / (math.sqrt(v) + self.epsilon), m, v


@dataclass(frozen=True)
class AdamWUpdate(UpdateRule):
    """PyTorch's AdamW. The rate is followed by each moment's `MomentShare`, and then by the state."""

    beta1: float
    beta2: float
    epsilon: float
    decay: float
    state = ("first_moment", "second_moment")

    def formula(self, math: Any, p: Any, g: Any, rate: Any, m_share: Any, v_share: Any, m: Any, v: Any) -> Any:
        m = self.beta1 * m + (1 - self.beta1) * g
        v = self.beta2 * v + (1 - self.beta2) * g * g
        root = math.sqrt(v_share)  # the scalars stay together, so that a kernel works them out once
        step = rate * root / m_share * m / (math.sqrt(v) + self.epsilon * root)
        return p - (rate * self.decay * p + step), m, v


@dataclass(frozen=True)
class AdagradUpdate(UpdateRule):
    decay: float
    epsilon: float
    state = ("square_sum",)

    def formula(self, math: Any, p: Any, g: Any, rate: Any, v: Any) -> Any:
        v = self.decay * v + g * g
        return p - rate * g / (math.sqrt(v) + self.epsilon), v


@dataclass(frozen=True)
class RmsPropUpdate(UpdateRule):
    decay: float
    epsilon: float
    state: ClassVar[tuple[str, ...]] = ("mean_square",)

    def step(self, math: Any, g: Any, rate: Any, v: Any) -> tuple[Any, Any]:
        v = v + (1 - self.decay) * (g * g - v)
        return rate * g * math.inverse_sqrt(v + self.epsilon), v

    def formula(self, math: Any, p: Any, g: Any, rate: Any, *state: Any) -> Any:
        step, v = self.step(math, g, rate, state[0])
        return p - step, v


@dataclass(frozen=True)
class RmsPropMomentumUpdate(RmsPropUpdate):
    momentum: float
    state = ("mean_square", "momentum")

    def formula(self, math: Any, p: Any, g: Any, rate: Any, *state: Any) -> Any:
        step, v = self.step(math, g, rate, state[0])
        m = self.momentum * state[1] + step
        return p - m, v, m
