"""Maximum and average pooling, and their gradients."""

import math
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from tazza.backends.pytorch.calls import Call, Kernel, binds, kernel
from tazza.backends.pytorch.device import Device
from tazza.backends.pytorch.kernels.images import blank, cropped, from_nchw, is_even, padded, padded_sizes, to_nchw
from tazza.ir import Node, TensorType
from tazza.ops.pool import AveragePool, AveragePoolGrad, Averaging, MaxPool, MaxPoolGrad, Pool
from tazza.ops.window import Window

aten = torch.ops.aten


def _pads_itself(window: Window) -> bool:
    return is_even(window) and all(2 * pad <= size for pad, size in zip(window.pads, window.kernel, strict=False))


def _for_maximum(op: Pool, x: Tensor) -> tuple[Tensor, tuple[object, ...]]:
    """The images, and the kernel, stride, padding and dilation."""
    window, x = op.window, to_nchw(op, x)
    if _pads_itself(window) and window.dilation == (1, 1):
        return x, (window.kernel, window.stride, window.pads[:2], window.dilation)
    return padded(window, x, -math.inf), (window.kernel, window.stride, (0, 0), window.dilation)


@kernel(MaxPool)
def max_pool(call: Call, x: Tensor) -> Tensor:
    images, geometry = _for_maximum(call.op, x)
    return from_nchw(call.op, torch.max_pool2d(images, *geometry))


@kernel(MaxPoolGrad)
def max_pool_gradient(call: Call, x: Tensor, dy: Tensor) -> Tensor:
    op = call.op
    images, geometry = _for_maximum(op, x)
    _, winners = aten.max_pool2d_with_indices(images, *geometry)
    dx = aten.max_pool2d_with_indices_backward(to_nchw(op, dy), images, *geometry, False, winners)
    return from_nchw(op, dx if dx.numel() == x.numel() else cropped(op.window, dx))


def _is_plain(op: Averaging, x: TensorType) -> bool:
    return _pads_itself(op.window) and op.window.dilation == (1, 1) and bool(x.size)


def _shares(op: Averaging, x: TensorType, device: Device) -> Tensor:
    """For each window, one over the number of pixels that count."""
    return device.upload(op.weights(np.empty((1, 1, *op.sizes(x)[2:]), x.dtype)).max(0))


def _taps(window: Window, images: Tensor, height: int, width: int) -> Iterator[Tensor]:
    (down, across), (tall, wide) = window.stride, window.dilation
    for i, j in np.ndindex(window.kernel):
        yield images[:, :, i * tall :: down, j * wide :: across][:, :, :height, :width]


@binds(AveragePool)
def average_pool(op: AveragePool, node: Node, device: Device) -> Kernel:
    window, (_, _, height, width) = op.window, op.sizes(node.types[0])
    if window == Window(op.sizes(node.inputs[0].type)[2:4]):  # type: ignore[arg-type]
        return lambda call, x: x.mean((2, 3) if op.order == "NCHW" else (1, 2))
    if _is_plain(op, node.inputs[0].type):
        geometry = window.kernel, window.stride, window.pads[:2], False, op.count_pads
        return lambda call, x: from_nchw(op, aten.avg_pool2d(to_nchw(op, x), *geometry))
    shares = _shares(op, node.inputs[0].type, device)

    def run(call: Call, x: Tensor) -> Tensor:
        y = call.empty().zero_()
        total = to_nchw(op, y)
        for met in _taps(window, padded(window, to_nchw(op, x)), height, width):
            total.add_(met)
        total.mul_(shares)
        return y

    return run


@binds(AveragePoolGrad)
def average_pool_gradient(op: AveragePoolGrad, node: Node, device: Device) -> Kernel:
    window, sizes = op.window, op.sizes(op.x)
    if _is_plain(op, op.x):
        geometry = window.kernel, window.stride, window.pads[:2], False, op.count_pads, None
        if any(window.pads) and not device.is_host:
            # CUDA's kernel for channels last ignores the padding (pytorch/pytorch#188344), so this takes the other.
            return lambda call, dy: from_nchw(
                op, aten.avg_pool2d_backward(to_nchw(op, dy).contiguous(), dy.new_empty(sizes), *geometry)
            )
        return lambda call, dy: from_nchw(
            op, aten.avg_pool2d_backward(to_nchw(op, dy), blank(op, dy, *sizes), *geometry)
        )
    shares = _shares(op, op.x, device)

    def run(call: Call, dy: Tensor) -> Tensor:
        each, dx = to_nchw(op, dy) * shares, blank(op, dy, *padded_sizes(window, sizes)).zero_()
        for met in _taps(window, dx, *each.shape[2:]):
            met.add_(each)
        return from_nchw(op, cropped(window, dx))

    return run
