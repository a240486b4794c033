"""Copies in another order, shape or type."""

from collections.abc import Sequence

import torch
from torch import Tensor

from tazza.backends.pytorch.calls import Call, kernel
from tazza.ops.shape import BroadcastTo, Cast, Concat, Copy, Split, Transpose
from tazza.ops.slicing import Pad, Slice


@kernel(Copy, Cast, BroadcastTo)
def copy(call: Call, x: Tensor) -> Tensor:
    return call.empty().copy_(x)


@kernel(Transpose)
def transpose(call: Call, x: Tensor) -> Tensor:
    return call.empty().copy_(x.permute(call.op.axes))


@kernel(Concat)
def concat(call: Call, *xs: Tensor) -> Tensor:
    return torch.cat(xs, call.op.axis, out=call.empty())


@kernel(Split)
def split(call: Call, x: Tensor) -> list[Tensor]:
    return [call.empty(k).copy_(part) for k, part in enumerate(x.split(call.op.sizes, call.op.axis))]


@kernel(Slice)
def take_part(call: Call, x: Tensor) -> Tensor:
    part, backwards = _part(x, call.op.ranges)
    return part.flip(backwards) if backwards else call.empty().copy_(part)


@kernel(Pad)
def pad(call: Call, x: Tensor, fill: Tensor) -> Tensor:
    y = call.empty().copy_(fill)
    if x.numel():
        part, backwards = _part(y, call.op.ranges)
        part.copy_(x.flip(backwards) if backwards else x)
    return y


def _part(whole: Tensor, ranges: Sequence[range]) -> tuple[Tensor, list[int]]:
    """A view in ascending order, since torch has no negative strides, and the axes that were meant to descend."""
    ascending = [r if r.step > 0 else r[::-1] for r in ranges]
    part = whole[tuple(slice(r[0], r[-1] + 1, r.step if len(r) > 1 else 1) for r in ascending)]
    return part, [axis for axis, r in enumerate(ranges) if r.step < 0]
