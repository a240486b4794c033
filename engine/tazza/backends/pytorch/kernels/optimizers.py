"""Optimizer updates in place, on lists of tensors. The rate is a tensor, so that a CUDA graph can follow a schedule."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from tazza.backends.pytorch import torch_internals
from tazza.backends.pytorch.calls import Call, Kernel, binds
from tazza.backends.pytorch.device import Device
from tazza.backends.pytorch.updates import Updates
from tazza.ir import Node
from tazza.ops import update

Tensors = list[Tensor]

PIECE_ELEMENTS = 1 << 16  # for each thread
LATE_STEP = 1e30  # at which torch's correction of Adam's bias is 1; ours is part of the rate


@binds(Updates)
def updates(op: Updates, node: Node, device: Device) -> Kernel:
    rule, count = op.rule, op.count
    steps = [device.upload(np.array(LATE_STEP, "float32"))] * count if isinstance(rule, update.AdamUpdate) else []

    def run(call: Call, *inputs: Tensor) -> Tensors:
        results = [call.starting_as(x, k) for k, x in enumerate(inputs[: -count - 1])]
        p, *state = [results[start : start + count] for start in range(0, len(results), count)]
        g, rate = list(inputs[-count - 1 : -1]), inputs[-1]
        match rule:
            case update.SgdUpdate():
                _sgd(p, g, [], lr=rate, weight_decay=op.decay, momentum=0.0, nesterov=False)
            case update.AdamUpdate(beta1, beta2, epsilon):
                settings = {"beta1": beta1, "beta2": beta2, "eps": epsilon, "amsgrad": False, "maximize": False}
                torch_internals.fused_adam_(p, g, *state, [], steps, lr=rate, weight_decay=op.decay, **settings)
            case update.AdamWUpdate(beta1, beta2, epsilon, decay):
                settings = {"beta1": beta1, "beta2": beta2, "eps": epsilon, "amsgrad": False, "maximize": False}
                lr, step = rate.unbind()
                torch_internals.fused_adamw_(p, g, *state, [], [step] * count, lr=lr, weight_decay=decay, **settings)
            case _ if not device.is_host:
                _by_lists(op, rate, p, g, *state)
            case _:
                for pieces in _in_pieces(p, g, *state):
                    _by_lists(op, rate, *pieces)
        return results

    return run


def _in_pieces(*lists: Tensors) -> Iterator[list[Tensors]]:
    """A rule without a fused kernel makes several passes, which a CPU can make within its cache."""
    size = PIECE_ELEMENTS * torch.get_num_threads()
    for tensors in zip(*lists, strict=True):
        cut = [x.view(-1).split(size) if x.numel() > size else (x,) for x in tensors]
        for pieces in zip(*cut, strict=True):
            yield [[piece] for piece in pieces]


def _sgd(p: Tensors, g: Tensors, momenta: Tensors, **settings: object) -> None:
    torch_internals.fused_sgd_(p, g, momenta, dampening=0.0, maximize=False, is_first_step=False, **settings)


def _with_momentum(p: Tensors, steps: Tensors, momenta: Tensors, momentum: float, nesterov: bool) -> None:
    """Our momentum holds steps, where torch's holds gradients, so the rate is applied beforehand."""
    if not momentum:  # the fused kernel would not touch the momenta
        torch_internals.foreach_copy_(momenta, steps)
    _sgd(p, steps, momenta if momentum else [], lr=1.0, weight_decay=0.0, momentum=momentum, nesterov=nesterov)


def _by_lists(op: Updates, rate: Tensor, p: Tensors, g: Tensors, v: Tensors, *momenta: Tensors) -> None:
    rule, g = op.rule, torch_internals.foreach_add(g, p, alpha=op.decay) if op.decay else g
    if isinstance(rule, update.MomentumUpdate):
        _with_momentum(p, torch_internals.foreach_mul(g, rate), v, rule.momentum, rule.nesterov)
        return
    assert isinstance(rule, update.AdagradUpdate | update.RmsPropUpdate)
    if rule.decay != 1:
        torch_internals.foreach_mul_(v, rule.decay)
    if isinstance(rule, update.AdagradUpdate):
        torch_internals.foreach_addcmul_(v, g, g)
        divisors = torch_internals.foreach_sqrt(v)
        torch_internals.foreach_add_(divisors, rule.epsilon)
    else:
        torch_internals.foreach_addcmul_(v, g, g, value=1 - rule.decay)
        divisors = torch_internals.foreach_add(v, rule.epsilon)
        torch_internals.foreach_sqrt_(divisors)
    torch_internals.foreach_div_(divisors, rate)
    if isinstance(rule, update.RmsPropMomentumUpdate):
        _with_momentum(p, torch_internals.foreach_div(g, divisors), momenta[0], rule.momentum, False)
    else:
        torch_internals.foreach_addcdiv_(p, g, divisors, value=-1)
