"""What convolution and pooling share. Torch indexes images as NCHW, whatever their order in memory."""

import torch
from torch import Tensor

from tazza.ops.window import ImageOp, Window


def to_nchw(op: ImageOp, x: Tensor) -> Tensor:
    return x if op.order == "NCHW" else x.permute(0, 3, 1, 2)


def from_nchw(op: ImageOp, x: Tensor) -> Tensor:
    return x if op.order == "NCHW" else x.permute(0, 2, 3, 1)


def is_even(window: Window) -> bool:
    """Torch's kernels pad opposite sides alike."""
    return window.pads[:2] == window.pads[2:]


def padded(window: Window, x: Tensor, value: float = 0) -> Tensor:
    top, left, bottom, right = window.pads
    return torch.constant_pad_nd(x, (left, right, top, bottom), value)


def cropped(window: Window, x: Tensor) -> Tensor:
    top, left, bottom, right = window.pads
    return x[:, :, top : x.shape[2] - bottom, left : x.shape[3] - right]


def blank(op: ImageOp, like: Tensor, n: int, channels: int, height: int, width: int) -> Tensor:
    """Images that are never read. A backward kernel takes their sizes and their order from them."""
    shape = (n, channels, height, width) if op.order == "NCHW" else (n, height, width, channels)
    return to_nchw(op, like.new_empty(shape))


def padded_sizes(window: Window, sizes: tuple[int, ...]) -> tuple[int, ...]:
    (n, channels, height, width), (top, left, bottom, right) = sizes, window.pads
    return n, channels, height + top + bottom, width + left + right
