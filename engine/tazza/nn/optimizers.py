"""Optimizers: they turn gradients into the updates of a net."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, cast

import numpy as np

from tazza import ops
from tazza.autodiff import Gradient, gradients
from tazza.errors import UsageError, require_choice
from tazza.ir import INT64, Net, Parameter, Value, constant, layer, parameter, phase
from tazza.nn import init
from tazza.ops import update
from tazza.ops.elementwise import if_less
from tazza.ops.embedding import ScatterRows, SparseGradient
from tazza.ops.update import Schedule, UpdateRule

FIXED = Schedule()


@dataclass(frozen=True)
class Optimizer:
    """What all optimizers share. Their state lives in the workspace, beside the parameters.

    `iteration` counts steps, from 1. With `rate_injection`, the parameter of that name (first 1) multiplies the rate.
    `max_gradient_norm` scales the rate, not the gradients, as Caffe2 does.
    """

    rate: float
    _: KW_ONLY
    schedule: Schedule = FIXED
    weight_decay: float = 0.0
    max_gradient_norm: float | None = None
    rate_injection: bool = False

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if name in ("rate", "max_gradient_norm", "epsilon") and value is not None and not 0 < value < math.inf:
                raise UsageError(f"{name} must be positive, not {value}")
            if name in ("momentum", "beta1", "beta2") and not 0 <= value < 1:
                raise UsageError(f"{name} must be at least 0 and below 1, not {value}")
            if name in ("decay", "weight_decay") and not 0 <= value <= 1:
                raise UsageError(f"{name} must be between 0 and 1, not {value}")

    @property
    def _rule(self) -> UpdateRule:
        raise NotImplementedError

    @property
    def _takes_sparse(self) -> bool:
        """Whether it makes sense to leave the state of unvisited rows as it is."""
        return True

    def _scheduled_rate(self, iteration: Value, dtype: np.dtype[Any]) -> Value:
        return update.LearningRate(self.rate, self.schedule, dtype=dtype)(iteration)

    def updates(self, grads: Mapping[Value, Gradient], prefix: str = "") -> dict[Value, Value]:
        """The next value of each parameter, and of the optimizer's own state."""
        if not grads:
            raise UsageError("there is nothing to train; give the net a parameter whose role is weight or bias")
        if self.weight_decay:
            grads = self._decayed(grads)
        with layer(f"{prefix}optimizer"):
            counter = parameter(f"{prefix}iteration", (1,), role="state", dtype=INT64)
            updates = {counter: update.Increment()(counter)}
            scheduled, rule = self._rate(updates[counter], grads, prefix), self._rule
            rates = {dtype: ops.cast(scheduled, dtype) for dtype in {p.dtype: None for p in grads}}
        for p, g in grads.items():
            source, rate = cast(Parameter, p.node.op), rates[p.dtype]
            tensors = [p, *[Parameter(source.type, f"{source.name}/{name}")() for name in rule.state]]
            if not isinstance(g, Value) and not self._takes_sparse:
                raise UsageError(f"{source.name!r} has a sparse gradient; use SGD, Adam, or Adagrad without decay")
            with work_on(p, "update"):
                following = (
                    rule.apply(p, g, rate, *tensors[1:]) if isinstance(g, Value) else _by_rows(rule, g, rate, tensors)
                )
            updates.update(zip(tensors, following, strict=True))
        return updates

    def _rate(self, iteration: Value, grads: Mapping[Value, Gradient], prefix: str) -> Value:
        dtype = max({p.dtype for p in grads})
        rate = self._scheduled_rate(iteration, dtype)
        if limit := self.max_gradient_norm:
            norm = ops.sqrt(ops.add_all([ops.cast(_square_sum(g), dtype) for g in grads.values()]))
            rate = ops.mul(rate, ops.div(limit, if_less(norm, limit, limit, norm)))
        if self.rate_injection:
            injected = parameter(f"{prefix}rate_injection", (1,), init.given(1), "state", dtype)
            rate = ops.mul(rate, ops.reshape(injected, ()))
        return rate

    def _decayed(self, grads: Mapping[Value, Gradient]) -> dict[Value, Gradient]:
        decayed = dict(grads)
        factors = {dtype: constant(self.weight_decay, dtype) for dtype in {p.dtype: None for p in grads}}
        for p, g in grads.items():
            source = cast(Parameter, p.node.op)
            if source.role == "weight":
                if isinstance(g, SparseGradient):
                    raise UsageError(f"{source.name!r} has a sparse gradient and cannot decay; give it the role 'bias'")
                with work_on(p, "update"):
                    decayed[p] = ops.add(g, ops.mul(p, factors[p.dtype]))
        return decayed


@dataclass(frozen=True, kw_only=True)
class SGD(Optimizer):
    momentum: float = 0.0
    nesterov: bool = True

    @property
    def _rule(self) -> UpdateRule:
        return update.MomentumUpdate(self.momentum, self.nesterov) if self.momentum else update.SgdUpdate()


@dataclass(frozen=True, kw_only=True)
class Adam(Optimizer):
    beta1: float = 0.9
    beta2: float = 0.999
    epsilon: float = 1e-8

    @property
    def _rule(self) -> UpdateRule:
        return update.AdamUpdate(self.beta1, self.beta2, self.epsilon)

    def _scheduled_rate(self, iteration: Value, dtype: np.dtype[Any]) -> Value:
        correction = update.AdamCorrection(self.beta1, self.beta2, dtype=dtype)(iteration)
        return ops.mul(super()._scheduled_rate(iteration, dtype), correction)


@dataclass(frozen=True, kw_only=True)
class Adagrad(Optimizer):
    decay: float = 1.0
    epsilon: float = 1e-4

    @property
    def _rule(self) -> UpdateRule:
        return update.AdagradUpdate(self.decay, self.epsilon)

    @property
    def _takes_sparse(self) -> bool:
        return self.decay == 1


@dataclass(frozen=True, kw_only=True)
class RMSProp(Optimizer):
    decay: float = 0.9
    momentum: float = 0.0
    epsilon: float = 1e-5

    @property
    def _rule(self) -> UpdateRule:
        if self.momentum:
            return update.RmsPropMomentumUpdate(self.decay, self.epsilon, self.momentum)
        return update.RmsPropUpdate(self.decay, self.epsilon)

    @property
    def _takes_sparse(self) -> bool:
        return False


def train(net: Net, optimizer: Optimizer, loss: str = "loss", prefix: str = "") -> Net:
    """`net`, with each step also lowering the output named `loss`.

    Nets in one workspace share the optimizer's `iteration` and `rate_injection` unless their prefixes differ.
    """
    trained = parameters_to_train(net, loss)
    grads = dict(zip(trained, gradients(net.outputs[loss], trained), strict=True))
    return Net(net.outputs, {**net.updates, **optimizer.updates(grads, prefix)})


def parameters_to_train(net: Net, loss: str) -> list[Value]:
    require_choice("output", loss, net.outputs)
    trained = net.trained
    for name, p in trained.items():
        if p in net.updates:
            raise UsageError(f"the net already updates {name!r}, so no optimizer can; give it the role 'state'")
    return list(trained.values())


def work_on(p: Value, what: str) -> layer:
    """Names operators after a parameter's layer or, if it was made outside of any, after the parameter."""
    return phase(what, p.node.layers or [cast(Parameter, p.node.op).name])


def _by_rows(rule: UpdateRule, g: SparseGradient, rate: Value, tables: Sequence[Value]) -> Sequence[Value]:
    """Every occurrence of a row computes the same new row, so it does not matter which is written last."""
    old = [ops.gather(table, g.indices) for table in tables]
    new = rule.apply(old[0], g.merged(), rate, *old[1:])
    return [ScatterRows()(table, g.indices, rows) for table, rows in zip(tables, new, strict=True)]


def _square_sum(g: Gradient) -> Value:
    if isinstance(g, Value):
        return ops.total(ops.mul(g, g))
    # A row's entries add up to its merged gradient, so these products add up to that gradient's square.
    # Where the entries cancel, rounding can leave the sum below zero.
    return ops.relu(ops.total(ops.mul(g.values, g.merged())))
