"""Batch normalisation and local response normalisation."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tazza.errors import UsageError
from tazza.ir import Array, Node, Op, TensorType, Value
from tazza.ops.checks import require_floats, require_type
from tazza.ops.elementwise import add, div, mul, sqrt, sub
from tazza.ops.shape import reshape, zeros
from tazza.ops.window import ImageOp, Order


@dataclass(frozen=True)
class PerChannel(Op):
    """An operator with one statistic per index of `axis`, taken over all the other axes."""

    axis: int

    def check(self, x: TensorType, *vectors: TensorType) -> TensorType:
        require_floats(self, x)
        if len(x.shape) < 2:
            raise self.error(f"x needs a batch and a channel dimension, not {x}")
        channels = x.with_shape(x.shape[self.axis])
        for vector in vectors:
            require_type(self, "each of scale, bias, mean and variance", vector, channels)
        return channels

    def channels_last(self, x: Array) -> tuple[Array, tuple[int, ...]]:
        return np.moveaxis(x, self.axis, -1), tuple(range(x.ndim - 1))


@dataclass(frozen=True)
class BatchNorm(PerChannel):
    """Training form: `y`, the next running mean and variance, and the batch's mean and inverse deviation."""

    epsilon: float
    momentum: float

    def infer(self, x: TensorType, *vectors: TensorType) -> tuple[TensorType, ...]:
        channels = self.check(x, *vectors)
        if not x.size:
            raise self.error(f"an empty batch {x} has no statistics")
        return x, channels, channels, channels, channels

    def reference(self, x: Array, scale: Array, bias: Array, mean: Array, variance: Array) -> tuple[Any, ...]:
        x, others = self.channels_last(x)
        count = x.size // len(scale)
        mu, v = x.mean(others, np.float64), x.var(others, np.float64)
        inverse = 1 / np.sqrt(v + self.epsilon)
        y = np.moveaxis((x - mu) * inverse * scale + bias, -1, self.axis)
        keep, unbiased = self.momentum, v * count / max(count - 1, 1)
        return y, keep * mean + (1 - keep) * mu, keep * variance + (1 - keep) * unbiased, mu, inverse

    def gradient(self, node: Node, dy: Value, *dstatistics: Value | None) -> tuple[Value | None, ...]:
        if any(dstatistics):
            raise UsageError("BatchNorm's statistics have no gradient; wrap them in stop_gradient")
        return *BatchNormGrad(self.axis).apply(*node.inputs[:2], *node.outputs[3:], dy), None, None


@dataclass(frozen=True)
class BatchNormGrad(PerChannel):
    def infer(self, x: TensorType, scale: TensorType, *_: TensorType) -> tuple[TensorType, ...]:
        return x, scale, scale

    def reference(self, x: Array, scale: Array, mu: Array, inverse: Array, dy: Array) -> tuple[Any, ...]:
        (x, others), (dy, _) = self.channels_last(x), self.channels_last(dy)
        normal = (x - mu) * inverse
        dscale, dbias = (dy * normal).sum(others, np.float64), dy.sum(others, np.float64)
        dx = scale * inverse * (dy - (dbias + normal * dscale) / (x.size // len(scale)))
        return np.moveaxis(dx, -1, self.axis), dscale, dbias


@dataclass(frozen=True)
class AcrossChannels(ImageOp):
    size: int
    alpha: float
    beta: float

    def neighbourhood(self, x: Array) -> Any:
        """`alpha` times the mean over the `size` channels centred on each one, with zeros outside."""
        x, half = self.to_nchw(x), self.size // 2
        padded = np.pad(x, ((0, 0), (half, half), (0, 0), (0, 0)))
        total = np.sum([padded[:, k : k + x.shape[1]] for k in range(self.size)], axis=0)
        return self.from_nchw(self.alpha / self.size * total)


@dataclass(frozen=True)
class LRN(AcrossChannels):
    """`x * scale ** -beta`, and `scale`."""

    bias: float

    def infer(self, x: TensorType) -> tuple[TensorType, TensorType]:
        self.sizes(x)
        if self.size < 1 or self.size % 2 == 0:
            raise self.error(f"size must be a positive odd number, not {self.size}")
        return x, x

    def reference(self, x: Array) -> tuple[Any, Any]:
        scale = self.bias + self.neighbourhood(x * x)
        return x * scale**-self.beta, scale

    def gradient(self, node: Node, dy: Value | None, dscale: Value | None) -> tuple[Value]:
        op, (x,) = LRNGrad(self.size, self.alpha, self.beta, order=self.order), node.inputs
        return (op(x, node.outputs[1], dy or zeros(x.type), dscale or zeros(x.type)),)


@dataclass(frozen=True)
class LRNGrad(AcrossChannels):
    def infer(self, x: TensorType, *_: TensorType) -> TensorType:
        return x

    def reference(self, x: Array, scale: Array, dy: Array, dscale: Array) -> Any:
        dscale = dscale - self.beta * dy * x * scale ** (-self.beta - 1)
        return dy * scale**-self.beta + 2 * x * self.neighbourhood(dscale)


def channel_axis(x: Value, order: Order) -> int:
    return 1 if order == "NCHW" else len(x.shape) - 1


def fixed_batch_norm(
    x: Value, scale: Value, bias: Value, mean: Value, variance: Value, epsilon: float = 1e-5, order: Order = "NCHW"
) -> Value:
    """Batch normalisation with given statistics, as in inference."""
    axis = channel_axis(x, order)
    PerChannel(axis).check(x.type, scale.type, bias.type, mean.type, variance.type)
    shape = (x.shape[axis], *[1] * (len(x.shape) - axis - 1))
    factor = div(scale, sqrt(add(variance, epsilon)))
    return add(mul(sub(x, reshape(mean, shape)), reshape(factor, shape)), reshape(bias, shape))


def lrn(x: Value, size: int, alpha: float, beta: float, bias: float = 1.0, order: Order = "NCHW") -> Value:
    return LRN(size, alpha, beta, bias, order=order)(x)
