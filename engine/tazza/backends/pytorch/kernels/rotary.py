"""Rotary position embeddings."""

import torch
from torch import Tensor

from tazza.backends.pytorch.calls import Call, Kernel, binds, kernel
from tazza.backends.pytorch.device import Device
from tazza.ir import Node
from tazza.ops.rotary import Rotary, RotaryTables


@kernel(Rotary)
def rotary(call: Call, x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    op, width = call.op, cos.shape[-1]
    y, (a, b) = torch.empty_like(x), op.pair_slices(width)
    sin_a, sin_b, sign = (sin[..., b], sin[..., a], -1) if op.transposed else (sin[..., a], sin[..., b], 1)
    torch.mul(x[..., :width], cos, out=y[..., :width])
    y[..., a].addcmul_(x[..., b], sin_a, value=-sign)
    y[..., b].addcmul_(x[..., a], sin_b, value=sign)
    if width < x.shape[-1]:
        y[..., width:].copy_(x[..., width:])
    return y


@binds(RotaryTables)
def rotary_tables(op: RotaryTables, node: Node, device: Device) -> Kernel:
    frequencies = device.upload(op.frequencies)

    def run(call: Call, positions: Tensor) -> tuple[Tensor, Tensor]:
        angles = positions[..., None].double() * frequencies
        return angles.cos(), angles.sin()

    return run
