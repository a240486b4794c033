"""Arithmetic on each element: one ATen operator where there is one, and otherwise the operator's own formula."""

import operator
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor

from tazza.backends.pytorch.calls import Call, kernel
from tazza.ir import Op
from tazza.ops import activation, elementary, elementwise
from tazza.ops.integer import Integer

aten = torch.ops.aten


def _where(test: Callable[[Any, Any], Tensor]) -> Callable[..., Tensor]:
    def choose(a: Tensor | float, b: Tensor | float, then: Tensor | float, otherwise: Tensor | float) -> Tensor:
        like = next(x for x in (a, b) if isinstance(x, Tensor))
        choices = [x if isinstance(x, Tensor) else like.new_full((), x) for x in (then, otherwise)]
        return torch.where(test(a, b), *choices)

    return choose


def _in_either_order(clamp: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Torch takes a number only as the bound."""
    return lambda a, b: clamp(a, b) if isinstance(a, Tensor) else clamp(b, a)


TORCH = SimpleNamespace(
    sqrt=torch.sqrt,
    inverse_sqrt=torch.rsqrt,
    tanh=torch.tanh,
    sigmoid=torch.sigmoid,
    exponential=torch.exp,
    logarithm=torch.log,
    erf=torch.erf,
    normal_cdf=torch.special.ndtr,
    sin=torch.sin,
    cos=torch.cos,
    floor=torch.floor,
    power=torch.pow,
    maximum=_in_either_order(torch.clamp_min),
    minimum=_in_either_order(torch.clamp_max),
    if_less=_where(operator.lt),
    if_equal=_where(operator.eq),
    if_zero=lambda a, then, otherwise: _where(operator.eq)(a, 0, then, otherwise),
)

DIRECT: dict[type[Op], Callable[..., Tensor]] = {
    elementwise.Add: torch.add,
    elementwise.Sub: torch.sub,
    elementwise.Mul: torch.mul,
    elementwise.Sqrt: torch.sqrt,
    elementwise.InverseSqrt: torch.rsqrt,
    elementwise.Sigmoid: torch.sigmoid,
    elementwise.Tanh: torch.tanh,
    elementary.Exp: torch.exp,
    elementary.Maximum: torch.maximum,
    elementary.Minimum: torch.minimum,
}


@kernel(elementwise.Elementwise)
def formula(call: Call, *xs: Tensor) -> Any:
    return call.op.formula(TORCH, *(torch.broadcast_tensors(*xs) if call.op.output_count > 1 else xs))


@kernel(*DIRECT)
def direct(call: Call, *xs: Tensor) -> Tensor:
    return DIRECT[type(call.op)](*xs, out=call.out)


@kernel(elementwise.Div)
def divide(call: Call, a: Tensor, b: Tensor) -> Tensor:
    return formula(call, a, b) if call.op.or_zero else torch.div(a, b, out=call.out)


@kernel(elementwise.Relu)
def relu(call: Call, x: Tensor) -> Tensor:
    return torch.clamp_min(x, 0, out=call.out)


@kernel(elementwise.ReluGrad)
def relu_gradient(call: Call, y: Tensor, dy: Tensor) -> Tensor:
    return aten.threshold_backward.grad_input(dy, y, 0, grad_input=call.empty())


@kernel(elementwise.Clip)
def clip(call: Call, x: Tensor) -> Tensor:
    return torch.clamp(x, call.op.low, call.op.high, out=call.out)


@kernel(activation.LeakyRelu)
def leaky_relu(call: Call, x: Tensor) -> Tensor:
    return aten.leaky_relu(x, call.op.slope)


@kernel(activation.HardSwish)
def hard_swish(call: Call, x: Tensor) -> Tensor:
    return aten.hardswish(x)


@kernel(activation.Gelu)
def gelu(call: Call, x: Tensor) -> Tensor:
    if call.op.approximate:
        return aten.gelu(x, approximate="tanh")
    return (x * -(0.5**0.5)).erfc_().mul_(0.5).mul_(x)  # torch's own adds erf to 1, which loses the negative tail


@kernel(activation.GeluGrad)
def gelu_gradient(call: Call, x: Tensor, dy: Tensor) -> Tensor:
    return aten.gelu_backward(dy, x, approximate="tanh" if call.op.approximate else "none")


@kernel(activation.Silu)
def silu(call: Call, x: Tensor) -> Tensor:
    return aten.silu(x)


@kernel(activation.SiluGrad)
def silu_gradient(call: Call, x: Tensor, dy: Tensor) -> Tensor:
    return aten.silu_backward(dy, x)


@kernel(activation.SwiGlu)
def swiglu(call: Call, gate: Tensor, up: Tensor) -> Tensor:
    return torch.mul(aten.silu(gate), up, out=call.out)


@kernel(activation.SwiGluGrad)
def swiglu_gradient(call: Call, gate: Tensor, up: Tensor, dy: Tensor) -> tuple[Tensor, Tensor]:
    gate, up, dy = torch.broadcast_tensors(gate, up, dy)
    return aten.silu_backward(dy * up, gate), aten.silu(gate).mul_(dy)


@kernel(Integer)
def integer(call: Call, a: Tensor, b: Tensor) -> Tensor:
    operation = call.op.operation
    if operation not in ("div", "mod"):
        return getattr(torch, "eq" if operation == "equal" else operation)(a, b)
    traps = (b == 0) | (b == -1)  # the least number over -1 overflows
    divisor = b.masked_fill(traps, 1)
    if operation == "mod":
        return a.remainder(divisor)
    return torch.where(traps, a * b, a.div(divisor, rounding_mode="trunc"))
