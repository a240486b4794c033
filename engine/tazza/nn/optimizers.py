"""Optimizers: they turn gradients into the updates of a net."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, cast

import numpy as np

from tazza import ops
from tazza.autodiff import Gradient, dense, gradients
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
        with layer(f"{prefix}optimizer"):
            counter = parameter(f"{prefix}iteration", (1,), role="state", dtype=INT64)
            iteration = update.Increment()(counter)
        return {counter: iteration, **self._steps(grads, iteration, prefix)}

    def _steps(self, grads: Mapping[Value, Gradient], iteration: Value, prefix: str) -> dict[Value, Value]:
        if self.weight_decay:
            grads = self._decayed(grads)
        with layer(f"{prefix}optimizer"):
            scheduled, rule = self._rate(iteration, grads, prefix), self._rule
            rates = {dtype: ops.cast(scheduled, dtype) for dtype in {p.dtype: None for p in grads}}
        updates: dict[Value, Value] = {}
        for p, g in grads.items():
            source, rate, tensors = cast(Parameter, p.node.op), rates[p.dtype], _with_state(p, rule)
            if not isinstance(g, Value) and not self._takes_sparse:
                raise UsageError(
                    f"{source.name!r} has a sparse gradient; use SGD, Adam, AdamW, or Adagrad without decay"
                )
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
            rate = ops.mul(rate, _clipping(grads, limit, dtype))
        return self._injected(rate, prefix)

    def _injected(self, rate: Value, prefix: str) -> Value:
        if not self.rate_injection:
            return rate
        injected = parameter(f"{prefix}rate_injection", (1,), init.given(1), "state", rate.dtype)
        return ops.mul(rate, ops.reshape(injected, ()))

    def _decayed(self, grads: Mapping[Value, Gradient]) -> dict[Value, Gradient]:
        decayed = dict(grads)
        factors = {dtype: constant(self.weight_decay, dtype) for dtype in {p.dtype: None for p in grads}}
        for p, g in grads.items():
            source = cast(Parameter, p.node.op)
            if source.role == "weight":
                if isinstance(g, SparseGradient):
                    raise UsageError(
                        f"{source.name!r} has a sparse gradient and cannot decay; use AdamW, or give it the role 'bias'"
                    )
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
class AdamW(Optimizer):
    """Adam with the decay apart from the gradient, step for step as PyTorch's.

    Every row of an embedding decays and moves, also one that a step does not read. Biases decay too, unless
    `decay_biases` is off. `max_gradient_norm` scales the gradients, as `clip_grad_norm_` does, and not the rate.
    """

    beta1: float = 0.9
    beta2: float = 0.999
    epsilon: float = 1e-8
    weight_decay: float = 0.01
    decay_biases: bool = True

    def _steps(self, grads: Mapping[Value, Gradient], iteration: Value, prefix: str) -> dict[Value, Value]:
        widest = max({p.dtype for p in grads})
        with layer(f"{prefix}optimizer"):
            rate = self._injected(self._scheduled_rate(iteration, widest), prefix)
            shares = [update.MomentShare(beta, dtype=widest)(iteration) for beta in (self.beta1, self.beta2)]
            scalars = {dtype: [ops.cast(x, dtype) for x in (rate, *shares)] for dtype in {p.dtype: None for p in grads}}
            clipping = _clipping(grads, self.max_gradient_norm, widest) if self.max_gradient_norm else None
        updates: dict[Value, Value] = {}
        for p, gradient in grads.items():
            decays = self.decay_biases or cast(Parameter, p.node.op).role == "weight"
            rule = update.AdamWUpdate(self.beta1, self.beta2, self.epsilon, self.weight_decay if decays else 0.0)
            tensors = _with_state(p, rule)
            with work_on(p, "update"):
                g = dense(gradient) * ops.cast(clipping, p.dtype) if clipping else dense(gradient)
                updates.update(zip(tensors, rule.apply(p, g, *scalars[p.dtype], *tensors[1:]), strict=True))
        return updates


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


def _with_state(p: Value, rule: UpdateRule) -> list[Value]:
    """A parameter, and then the state that a rule keeps for it."""
    source = cast(Parameter, p.node.op)
    return [p, *[Parameter(source.type, f"{source.name}/{name}")() for name in rule.state]]


def _clipping(grads: Mapping[Value, Gradient], limit: float, dtype: np.dtype[Any]) -> Value:
    """The factor, at most 1, that brings the norm of all the gradients within `limit`."""
    norm = ops.sqrt(ops.add_all([ops.cast(_square_sum(g), dtype) for g in grads.values()]))
    return ops.div(limit, if_less(norm, limit, limit, norm))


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
