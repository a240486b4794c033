"""Two-dimensional convolution (cross-correlation) and its gradients."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tazza.ir import Array, Node, TensorType, Value
from tazza.ops.checks import require_floats, require_shape
from tazza.ops.shape import reshape, sum_to
from tazza.ops.window import ImageOp, Order, Window


@dataclass(frozen=True)
class ConvOp(ImageOp):
    window: Window
    groups: int

    def by_group(self, images: Array) -> Array:
        """NCHW as `[batch, group, channel, pixel]`."""
        n, channels, height, width = images.shape
        return images.reshape(n, self.groups, channels // self.groups, height * width)

    def filters(self, w: Array, i: int, j: int) -> Array:
        """One place of the kernel as `[group, output channel, input channel]`."""
        tap = self.to_nchw(w)[:, :, i, j]
        return tap.reshape(self.groups, len(tap) // self.groups, tap.shape[1])

    def product_flops(self, y: TensorType, w: TensorType) -> int:
        return 2 * y.size * w.with_shape(*w.shape[1:]).size


@dataclass(frozen=True)
class Conv(ConvOp):
    def infer(self, x: TensorType, w: TensorType, b: TensorType | None = None) -> TensorType:
        require_floats(self, x, w, b or x)
        n, channels, height, width = self.sizes(x)
        outputs, per_group, *kernel = self.sizes(w)
        if self.groups < 1 or per_group * self.groups != channels or outputs % self.groups:
            raise self.error(f"filters of {w} in {self.groups} group(s) do not suit {channels} input channels")
        if tuple(kernel) != self.window.kernel:
            raise self.error(f"the filters are {kernel} but the kernel is {list(self.window.kernel)}")
        if b:
            require_shape(self, "the bias", b, outputs)
        return self.image_type(x, n, outputs, *self.window.output_size(height, width))

    def reference(self, x: Array, w: Array, b: Array | None = None) -> Any:
        x = self.to_nchw(x)
        y = np.zeros((len(x), len(w), *self.window.output_size(*x.shape[2:])), x.dtype)
        for i, j, met in self.window.taps(self.window.pad(x)):
            y += (self.filters(w, i, j) @ self.by_group(met)).reshape(y.shape)
        return self.from_nchw(y if b is None else y + b[:, None, None])

    def gradient(self, node: Node, dy: Value) -> list[Value]:
        x, w, *bias = node.inputs
        dx = ConvInputGrad(self.window, self.groups, x.type, order=self.order)(w, dy)
        dw = ConvFilterGrad(self.window, self.groups, order=self.order)(x, dy)
        return [
            dx,
            dw,
            *[reshape(sum_to(dy, self.image_type(b.type, 1, b.shape[0], 1, 1).shape), b.shape) for b in bias],
        ]

    def flops(self, x: TensorType, w: TensorType, b: TensorType | None = None) -> int:
        return self.product_flops(self.infer(x, w), w)


@dataclass(frozen=True)
class ConvInputGrad(ConvOp):
    x: TensorType

    def infer(self, w: TensorType, dy: TensorType) -> TensorType:
        return self.x

    def reference(self, w: Array, dy: Array) -> Any:
        padded, grouped = self.window.pad(np.zeros(self.sizes(self.x), dy.dtype)), self.by_group(self.to_nchw(dy))
        for i, j, met in self.window.taps(padded):
            met += (self.filters(w, i, j).mT @ grouped).reshape(met.shape)
        return self.from_nchw(self.window.crop(padded))

    def flops(self, w: TensorType, dy: TensorType) -> int:
        return self.product_flops(dy, w)


@dataclass(frozen=True)
class ConvFilterGrad(ConvOp):
    def infer(self, x: TensorType, dy: TensorType) -> TensorType:
        return self.image_type(x, self.sizes(dy)[1], self.sizes(x)[1] // self.groups, *self.window.kernel)

    def reference(self, x: Array, dy: Array) -> Any:
        x, dy = self.to_nchw(x), self.to_nchw(dy)
        dw = np.zeros((dy.shape[1], x.shape[1] // self.groups, *self.window.kernel), x.dtype)
        for i, j, met in self.window.taps(self.window.pad(x)):
            dw[:, :, i, j] = (self.by_group(dy) @ self.by_group(met).mT).sum(0).reshape(dw.shape[:2])
        return self.from_nchw(dw)

    def flops(self, x: TensorType, dy: TensorType) -> int:
        return self.product_flops(dy, self.infer(x, dy))


def conv(x: Value, w: Value, b: Value | None, window: Window, groups: int = 1, order: Order = "NCHW") -> Value:
    """`w` is `[outputs, channels / groups, height, width]`, with its channels last for NHWC."""
    op = Conv(window, groups, order=order)
    return op(x, w, b) if b else op(x, w)
