"""Attention by the kernels behind `scaled_dot_product_attention`: flash on a CPU, memory-efficient on a GPU.

Those kernels have given wrong results without an error, so they never see
- a tensor whose last axis is not contiguous, or keys that are broadcast over heads;
- a row that is wholly masked, or that holds only huge negative numbers, which spoil its logarithmic sum;
- their own causal mask with a scale of 0 or less, by which they multiply its minus infinity;
- on a GPU, a mask so large that its offsets overflow.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from tazza.backends.pytorch import torch_internals
from tazza.backends.pytorch.calls import Call, kernel
from tazza.errors import LimitError, UsageError
from tazza.ops.attention import Attention, AttentionGrad, UpdateCache, swallowing

# What the GPU's kernel needs its rows to be multiples of.
DIM_MULTIPLE, BIAS_MULTIPLE, STATISTICS_MULTIPLE = 8, 16, 32
MAX_BIAS = 2**31  # elements for one head, on a GPU


@dataclass
class _Masking:
    """What hides keys, as the kernels can take it. The columns are `[batch, heads, queries, 1]`, or broadcast to it."""

    causal: bool = False  # the kernels' own, which needs as many queries as keys
    bias: Tensor | None = None
    is_empty: Tensor | None = None  # a column: the query sees no key
    is_swallowed: Tensor | None = None  # a column: the mask rounds its scores away


def _masking(call: Call, q: Tensor, keys: int, mask: Tensor | None, first: Tensor | None) -> _Masking:
    """`first` is the first query's place among the keys, if only the device knows it."""
    queries = q.shape[1]
    causal = call.op.causal and queries > 1
    if mask is None and first is None and (not causal or (queries == keys and call.op.scale > 0)):
        return _Masking(causal)
    if not call.device.is_host and queries * _rounded_up(keys, BIAS_MULTIPLE) >= MAX_BIAS:
        raise LimitError(f"torch cannot mask {queries:,} x {keys:,} scores on a GPU; shorten them, or use only causal")
    bias = q.new_zeros(1, 1, 1, keys) if mask is None else mask[..., :keys]
    if causal or first is not None:
        lasts = torch.arange(0 if causal else queries - 1, queries, device=q.device)[:, None]
        lasts = lasts + (keys - queries if first is None else first)
        bias = torch.where(torch.arange(keys, device=q.device) <= lasts, bias, -math.inf)
    if mask is None and queries <= keys:
        return _Masking(bias=bias)
    largest = bias.amax(3, keepdim=True)
    is_empty, is_swallowed = largest == -math.inf, largest.abs() >= swallowing(torch.finfo(q.dtype).eps)
    return _Masking(False, (bias - largest).masked_fill_(is_empty, 0), is_empty, is_swallowed)


def _rounded_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


def _widened(x: Tensor, width: int, fill: float = 0) -> Tensor:
    return x if x.shape[-1] == width else torch.constant_pad_nd(x, (0, width - x.shape[-1]), fill)


def _zeroed(x: Tensor, where: Tensor | None) -> Tensor:
    return x if where is None else torch.where(where, 0, x)


def _operands(call: Call, q: Tensor, k: Tensor, v: Tensor, *others: Tensor) -> list[Tensor]:
    """Put the heads first, and give all the tensors one `dim`."""
    if not call.device.is_host and q.dtype == torch.float64:
        raise UsageError("torch has no fused attention for float64 on a GPU; use float32, or a CPU")
    dim = _rounded_up(max(q.shape[3], v.shape[3], 1), 1 if call.device.is_host else DIM_MULTIPLE)
    return [_widened(call.device.operand(x), dim).transpose(1, 2) for x in (q, k, v, *others)]


def _repeated(call: Call, x: Tensor, heads: int) -> Tensor:
    """Copy each shared head for all of its group, which the GPU's kernel needs."""
    if call.device.is_host or x.shape[1] == heads:
        return x
    return x[:, :, None].expand(-1, -1, heads // x.shape[1], -1, -1).contiguous().flatten(1, 2)


def _bias(call: Call, bias: Tensor | None, q: Tensor) -> Tensor | None:
    if bias is None or call.device.is_host:
        return bias
    keys = bias.shape[3]
    return _widened(bias.to(q.dtype), _rounded_up(keys, BIAS_MULTIPLE))[..., :keys].expand(*q.shape[:3], keys)


@kernel(Attention)
def attention(call: Call, q: Tensor, k: Tensor, v: Tensor, *extras: Tensor) -> tuple[Tensor, Tensor]:
    (batch, queries, heads, _), (_, keys, groups, width) = q.shape, v.shape
    mask, position = call.op.mask_and_position(extras)
    first = None if position is None else call.checked("start", position, 0, keys - queries + 1)
    if first is not None and call.device.is_host:
        keys, first = int(first) + queries, None
        k, v = k[:, :keys], v[:, :keys]
    if not keys:
        return call.empty(0).zero_(), call.empty(1).zero_()
    masking = _masking(call, q, keys, mask, first)
    q, k, v = _operands(call, q, k, v)
    q, bias = _zeroed(q, masking.is_swallowed), masking.bias
    if queries == 1:  # the heads of a group become queries, so that a cache is read once and never repeated
        q = q.reshape(batch, groups, heads // groups, -1)
        bias = bias if bias is None or bias.shape[1] == 1 else bias.reshape(len(bias), groups, -1, keys)
    k, v, bias = _repeated(call, k, q.shape[1]), _repeated(call, v, q.shape[1]), _bias(call, bias, q)
    if call.device.is_host:
        y, logs = torch_internals.flash_attention(q, k, v, 0.0, masking.causal, attn_mask=bias, scale=call.op.scale)
    else:
        y, logs, *_ = torch_internals.efficient_attention(q, k, v, bias, True, 0.0, masking.causal, scale=call.op.scale)
    y = _zeroed(y[..., :width].reshape(batch, heads, queries, width), masking.is_empty)
    logs = logs[..., : q.shape[2]].reshape(batch, heads, queries, 1)
    return y.transpose(1, 2), logs.expand(-1, -1, -1, 2)


@kernel(AttentionGrad)
def attention_gradient(
    call: Call, q: Tensor, k: Tensor, v: Tensor, y: Tensor, statistics: Tensor, dy: Tensor, mask: Tensor | None = None
) -> list[Tensor]:
    (_, queries, heads, dim), (_, keys, groups, width) = q.shape, v.shape
    masking = _masking(call, q, keys, mask, None)
    q, k, v, y, dy = _operands(call, q, k, v, y, dy)
    q, dy, logs = _zeroed(q, masking.is_swallowed), _zeroed(dy, masking.is_empty), statistics[..., 0].contiguous()
    k, v, bias = _repeated(call, k, heads), _repeated(call, v, heads), _bias(call, masking.bias, q)
    if call.device.is_host:
        dq, dk, dv = torch_internals.flash_attention_backward(
            dy, q, k, v, y, logs, 0.0, masking.causal, attn_mask=bias, scale=call.op.scale
        )
    else:
        logs = _widened(logs, _rounded_up(queries, STATISTICS_MULTIPLE), math.inf)
        seed = q.new_empty((), dtype=torch.int64)  # read only for dropout
        dq, dk, dv, _ = torch_internals.efficient_attention_backward(
            dy, q, k, v, bias, y, logs, seed, seed, 0.0, [True, True, True, False], masking.causal, scale=call.op.scale
        )
        if groups != heads:
            dk, dv = (x.unflatten(1, (groups, -1)).sum(2) for x in (dk, dv))
    dq = _zeroed(dq, masking.is_swallowed)
    return [x.transpose(1, 2) for x in (dq[..., :dim], dk[..., :dim], dv[..., :width])]


@kernel(UpdateCache)
def update_cache(call: Call, cache: Tensor, new: Tensor, position: Tensor) -> Tensor:
    tokens = new.shape[1]
    first = call.checked("start", position, 0, cache.shape[1] - tokens + 1)
    return call.starting_as(cache).index_copy_(1, first + torch.arange(tokens, device=new.device), new)
