"""Maximum and average pooling, and their gradients."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tazza.ir import Array, Node, TensorType, Value
from tazza.ops.window import ImageOp, Order, Window


@dataclass(frozen=True)
class Pool(ImageOp):
    window: Window

    def pooled_type(self, x: TensorType) -> TensorType:
        n, channels, height, width = self.sizes(x)
        if any(pad >= kernel for pad, kernel in zip(self.window.pads, self.window.kernel * 2, strict=True)):
            raise self.error(f"each pad of {self.window} must be smaller than the kernel")
        return self.image_type(x, n, channels, *self.window.output_size(height, width))

    def windows(self, x: Array, padding: float) -> Array:
        """The pixels of every window, along a new first axis."""
        return np.stack([met for _, _, met in self.window.taps(self.window.pad(x, padding))])

    def spread(self, shares: Array, like: Array) -> Any:
        """The adjoint of `windows`."""
        padded = self.window.pad(np.zeros_like(like))
        for (_, _, met), share in zip(self.window.taps(padded), shares, strict=True):
            met += share
        return self.from_nchw(self.window.crop(padded))


@dataclass(frozen=True)
class MaxPool(Pool):
    def infer(self, x: TensorType) -> TensorType:
        return self.pooled_type(x)

    def reference(self, x: Array) -> Any:
        return self.from_nchw(self.windows(self.to_nchw(x), -np.inf).max(0))

    def gradient(self, node: Node, dy: Value) -> tuple[Value]:
        return (MaxPoolGrad(self.window, order=self.order)(*node.inputs, dy),)


@dataclass(frozen=True)
class MaxPoolGrad(Pool):
    """A window's gradient goes to the first of its largest pixels."""

    def infer(self, x: TensorType, dy: TensorType) -> TensorType:
        return x

    def reference(self, x: Array, dy: Array) -> Any:
        windows = self.windows(self.to_nchw(x), -np.inf)
        wins = np.arange(len(windows)).reshape(-1, 1, 1, 1, 1) == windows.argmax(0)
        return self.spread(wins * self.to_nchw(dy), self.to_nchw(x))


@dataclass(frozen=True)
class Averaging(Pool):
    count_pads: bool

    def weights(self, x: Array) -> Any:
        counted = self.windows(np.ones((1, 1, *x.shape[2:]), x.dtype), self.count_pads)
        return counted / np.maximum(counted.sum(0), 1)


@dataclass(frozen=True)
class AveragePool(Averaging):
    def infer(self, x: TensorType) -> TensorType:
        return self.pooled_type(x)

    def reference(self, x: Array) -> Any:
        x = self.to_nchw(x)
        return self.from_nchw((self.windows(x, 0) * self.weights(x)).sum(0))

    def gradient(self, node: Node, dy: Value) -> tuple[Value]:
        return (AveragePoolGrad(self.window, self.count_pads, node.inputs[0].type, order=self.order)(dy),)


@dataclass(frozen=True)
class AveragePoolGrad(Averaging):
    x: TensorType

    def infer(self, dy: TensorType) -> TensorType:
        return self.x

    def reference(self, dy: Array) -> Any:
        like = np.empty(self.sizes(self.x), dy.dtype)
        return self.spread(self.weights(like) * self.to_nchw(dy), like)


def max_pool(x: Value, window: Window | None = None, order: Order = "NCHW") -> Value:
    """Without a window, the whole image is pooled."""
    return MaxPool(window or _whole_image(x, order), order=order)(x)


def average_pool(x: Value, window: Window | None = None, order: Order = "NCHW", count_pads: bool = False) -> Value:
    """Without a window, the whole image is pooled. Padding counts in the divisor only with `count_pads`."""
    return AveragePool(window or _whole_image(x, order), count_pads, order=order)(x)


def _whole_image(x: Value, order: Order) -> Window:
    _, _, height, width = ImageOp(order=order).sizes(x.type)
    return Window((height, width))
