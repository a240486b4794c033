"""Sums and extremes, softmax, and the normalisations."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from tazza.backends.pytorch import torch_internals
from tazza.backends.pytorch.calls import Call, kernel
from tazza.ops.accumulate import CumSum, Reduce
from tazza.ops.layer_norm import LayerNorm, NormGrad, RMSNorm
from tazza.ops.norm import LRN, AcrossChannels, BatchNorm, BatchNormGrad, LRNGrad
from tazza.ops.probability import Softmax, SoftmaxGrad
from tazza.ops.shape import ReduceSum
from tazza.ops.slicing import around

LAYER_NORM_ELEMENTS = 2**31  # in one call: CUDA's kernel has 32-bit offsets (pytorch/pytorch#181555)
COMBINATIONS = {"add": torch.sum, "multiply": torch.prod, "maximum": torch.amax, "minimum": torch.amin}


@kernel(ReduceSum)
def reduce_sum(call: Call, x: Tensor) -> Tensor:
    return x.view(around(x.shape, call.op.start, call.op.stop)).sum(1)


@kernel(Reduce)
def reduce(call: Call, x: Tensor) -> Tensor:
    return COMBINATIONS[call.op.combination](x, 1)


@kernel(CumSum)
def running_sum(call: Call, x: Tensor) -> Tensor:
    return x.cumsum(1)


@kernel(Softmax)
def softmax(call: Call, x: Tensor) -> Tensor:
    if not call.op.log:
        return x.softmax(1)
    top, winner = x.max(1, keepdim=True)  # torch's own sums it with the rest, which rounds a logarithm near 0 to 0
    shifted = x - top
    return shifted.sub_(shifted.exp().scatter_(1, winner, 0).sum(1, keepdim=True).log1p_())


@kernel(SoftmaxGrad)
def softmax_gradient(call: Call, y: Tensor, dy: Tensor) -> Tensor:
    return torch_internals.softmax_backward_data(dy, y, 1, y.dtype)


def _in_parts(normalise: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    if x.numel() <= LAYER_NORM_ELEMENTS:
        return normalise(x)
    return torch.cat([normalise(part) for part in x.split(max(LAYER_NORM_ELEMENTS // x.shape[1], 1))])


@kernel(LayerNorm)
def layer_norm(call: Call, x: Tensor, scale: Tensor, bias: Tensor) -> Tensor:
    return _in_parts(lambda rows: torch.native_layer_norm(rows, scale.shape, scale, bias, call.op.epsilon)[0], x)


@kernel(RMSNorm)
def rms_norm(call: Call, x: Tensor, scale: Tensor) -> Tensor:
    return _in_parts(lambda rows: torch.rms_norm(rows, scale.shape, scale, call.op.epsilon), x)


@kernel(NormGrad)
def norm_gradient(call: Call, x: Tensor, scale: Tensor, dy: Tensor) -> Any:
    op = call.op
    if op.centred and 0 < x.numel() <= LAYER_NORM_ELEMENTS:
        _, *statistics = torch.native_layer_norm(x, scale.shape, None, None, op.epsilon)
        dx, *sums = torch.ops.aten.native_layer_norm_backward(dy, x, scale.shape, *statistics, scale, scale, [True] * 3)
    else:
        apart = x - x.mean(1, keepdim=True) if op.centred else x
        inverse = apart.square().mean(1, keepdim=True).add_(op.epsilon).rsqrt_()
        normal, dnormal = apart * inverse, dy * scale
        dx = torch.addcmul(dnormal, normal, (dnormal * normal).mean(1, keepdim=True), value=-1)
        dx = (dx.sub_(dnormal.mean(1, keepdim=True)) if op.centred else dx).mul_(inverse)
        sums = [normal.mul_(dy).sum(0), *([dy.sum(0)] if op.centred else [])]
    return dx, *sums


def _channels_second(x: Tensor, axis: int) -> Tensor:
    """With the channels last, a matrix, for which torch has kernels of their own."""
    return x.view(around(x.shape, axis, axis + 1)).squeeze(2)


@kernel(BatchNorm)
def batch_norm(call: Call, x: Tensor, scale: Tensor, bias: Tensor, mean: Tensor, variance: Tensor) -> Any:
    op, next_mean, next_variance = call.op, call.starting_as(mean, 1), call.starting_as(variance, 2)
    y, mu, inverse = torch.native_batch_norm(
        _channels_second(x, op.axis), scale, bias, next_mean, next_variance, True, 1 - op.momentum, op.epsilon
    )
    is_single = x.numel() == len(scale)  # torch then divides the variance by zero
    return y, next_mean, variance * op.momentum if is_single else next_variance, mu, inverse


@kernel(BatchNormGrad)
def batch_norm_gradient(call: Call, x: Tensor, scale: Tensor, mu: Tensor, inverse: Tensor, dy: Tensor) -> Any:
    x, dy = _channels_second(x, call.op.axis), _channels_second(dy, call.op.axis)
    return torch.ops.aten.native_batch_norm_backward(dy, x, scale, None, None, mu, inverse, True, 0.0, [True] * 3)


def _neighbourhood(op: AcrossChannels, x: Tensor) -> Tensor:
    axis, total = 1 if op.order == "NCHW" else 3, x.clone()
    for shift in range(1, min(op.size // 2 + 1, x.shape[axis])):
        count = x.shape[axis] - shift
        total.narrow(axis, 0, count).add_(x.narrow(axis, shift, count))
        total.narrow(axis, shift, count).add_(x.narrow(axis, 0, count))
    return total.mul_(op.alpha / op.size)


@kernel(LRN)
def lrn(call: Call, x: Tensor) -> tuple[Tensor, Tensor]:
    scale = _neighbourhood(call.op, x * x).add_(call.op.bias)
    return scale.pow(-call.op.beta).mul_(x), scale


@kernel(LRNGrad)
def lrn_gradient(call: Call, x: Tensor, scale: Tensor, dy: Tensor, dscale: Tensor) -> Tensor:
    direct = scale.pow(-call.op.beta).mul_(dy)
    through_scale = torch.addcdiv(dscale, direct * x, scale, value=-call.op.beta)
    return direct.addcmul_(x, _neighbourhood(call.op, through_scale), value=2)
