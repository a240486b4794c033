"""Convolution, pooling and normalisation across channels. A sequence is treated as an image one pixel high."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from tazza import ops
from tazza.errors import ModelError
from tazza.formats.onnx.call import Call, Choices, converts
from tazza.formats.onnx.limits import Unsupported
from tazza.formats.onnx.operators.indexing import padded
from tazza.ir import Value, constant
from tazza.ops.convolution import ConvInputGrad
from tazza.ops.norm import fixed_batch_norm
from tazza.ops.shape import broadcast_to, reshape
from tazza.ops.window import Window

WINDOWED: dict[str, Choices] = {
    "auto_pad": ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER", ""),
    "kernel_shape": lambda kernel: len(kernel) <= 2,
}


class Axis(NamedTuple):
    """How a window moves along one axis of an image."""

    size: int = 1
    kernel: int = 1
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0

    @property
    def span(self) -> int:
        return self.dilation * (self.kernel - 1) + 1

    def padded_by(self, total: int, is_upper: bool) -> "Axis":
        before = total // 2 if is_upper else total - total // 2
        return self._replace(before=before, after=total - before)

    def rounded_up(self) -> "Axis":
        """With padding for a last, partial window, unless that would start past the image."""
        steps = -((self.span - self.size - self.before - self.after) // self.stride)
        steps -= steps * self.stride >= self.size + self.before
        return self._replace(after=max(steps * self.stride + self.span - self.size - self.before, 0))


def _declared_axes(call: Call, x: Value, kernel: Sequence[int]) -> list[Axis]:
    sizes = x.shape[2:]
    if len(sizes) > 2:
        raise Unsupported("on volumes")
    if not sizes or list(call("kernel_shape", kernel)) != list(kernel):
        raise ModelError(f"{x.type} and a kernel of {list(kernel)} do not suit its attributes")
    ones = [1] * len(sizes)
    pads = call("pads") if call("pads") and call("auto_pad") in ("NOTSET", "") else [0, 0] * len(sizes)
    columns = sizes, kernel, call("strides") or ones, call("dilations") or ones, pads[: len(sizes)], pads[len(sizes) :]
    return [Axis(*row) for row in zip(*columns, strict=True)]


def _axes(call: Call, x: Value, kernel: Sequence[int]) -> list[Axis]:
    axes = _declared_axes(call, x, kernel)
    if call("auto_pad").startswith("SAME"):
        totals = [max((a.size - 1) // a.stride * a.stride + a.span - a.size, 0) for a in axes]
        axes = [a.padded_by(total, call("auto_pad") == "SAME_UPPER") for a, total in zip(axes, totals, strict=True)]
    return [Axis(), *axes][-2:]


def _window(axes: Sequence[Axis]) -> Window:
    a, b = axes
    pads = a.before, b.before, a.after, b.after
    return Window((a.kernel, b.kernel), (a.stride, b.stride), pads, (a.dilation, b.dilation))


def _as_images(x: Value) -> Value:
    return x if len(x.shape) == 4 else reshape(x, (*x.shape[:2], 1, math.prod(x.shape[2:])))


def _like(x: Value, images: Value) -> Value:
    return images if len(x.shape) == 4 else reshape(images, (*images.shape[:2], images.shape[3]))


@converts("Conv", **WINDOWED)
def _conv(call: Call, x: Value, w: Value, b: Value | None = None) -> Value:
    return _like(x, ops.conv(_as_images(x), _as_images(w), b, _window(_axes(call, x, w.shape[2:])), call("group")))


@converts("ConvTranspose", **WINDOWED)
def _conv_transpose(call: Call, x: Value, w: Value, b: Value | None = None) -> Value:
    """It is the gradient of the convolution that leads from its result back to `x`."""
    axes, declared = [], _declared_axes(call, x, w.shape[2:])
    for k, axis in enumerate(declared):
        full = axis.stride * (axis.size - 1) + axis.span + (call("output_padding") or [0, 0])[k]
        size = full - axis.before - axis.after
        if call("output_shape") or call("auto_pad").startswith("SAME"):
            size = call("output_shape")[k - len(declared)] if call("output_shape") else axis.size * axis.stride
            if size > full and call("auto_pad").startswith("SAME"):
                raise Unsupported("with auto_pad and a stride longer than the kernel, which runtimes read differently")
            axis = axis.padded_by(max(full - size, 0), call("auto_pad") == "SAME_UPPER")
        axes.append(axis._replace(size=size))
    height, width = [Axis(), *axes][-2:]
    window, images, filters = _window([height, width]), _as_images(x), _as_images(w)
    if min(height.size, width.size) < 1 or window.output_size(height.size, width.size) != images.shape[2:]:
        raise Unsupported("with an output that is empty or padded by a whole stride")
    result = x.type.with_shape(x.shape[0], w.shape[1] * call("group"), height.size, width.size)
    y = ConvInputGrad(window, call("group"), result)(filters, images)
    if ops.conv(y, filters, None, window, call("group")).type != images.type:
        raise ModelError(f"filters of {w.type} do not suit {x.type}")
    return _like(x, ops.add(y, reshape(b, (result.shape[1], 1, 1))) if b else y)


def _pool_axes(call: Call, x: Value) -> tuple[list[Axis], list[Axis]]:
    """As declared, and with the padding that `ceil_mode` adds."""
    axes = _axes(call, x, call("kernel_shape"))
    _window(axes)  # checks the numbers
    if call("ceil_mode") and call("auto_pad") == "VALID":
        raise Unsupported("with both ceil_mode and auto_pad='VALID', which runtimes read differently")
    return axes, [axis.rounded_up() for axis in axes] if call("ceil_mode") else axes


def _fits(axes: Sequence[Axis]) -> bool:
    """Whether the engine's pooling takes this much padding."""
    return all(max(axis.before, axis.after) < axis.kernel for axis in axes)


def _padded(images: Value, axes: Sequence[Axis], fill: float) -> Value:
    return padded(images, [(0, 0), (0, 0), *[(a.before, a.after) for a in axes]], constant(fill, images.dtype))


def _bare(axes: Sequence[Axis]) -> Window:
    return _window([axis._replace(before=0, after=0) for axis in axes])


@converts("MaxPool", **WINDOWED)
def _max_pool(call: Call, x: Value) -> Value:
    (_, axes), images = _pool_axes(call, x), _as_images(x)
    if _fits(axes):
        return _like(x, ops.max_pool(images, _window(axes)))
    return _like(x, ops.max_pool(_padded(images, axes, -math.inf), _bare(axes)))


@converts("AveragePool", **WINDOWED)
def _average_pool(call: Call, x: Value) -> Value:
    (declared, axes), images, counts_pads = _pool_axes(call, x), _as_images(x), bool(call("count_include_pad"))
    if not counts_pads or not any(a.before or a.after for a in declared):
        declared, counts_pads = [a._replace(before=0, after=0) for a in declared], False
    counted = [d._replace(after=min(d.after, a.after)) for d, a in zip(declared, axes, strict=True)]
    if _fits(axes) and (not counts_pads or counted == axes):
        return _like(x, ops.average_pool(images, _window(axes), count_pads=counts_pads))
    # Only some of the padding counts, so divide by the share of each window that does.
    ones = broadcast_to(constant(1, x.dtype), (1, 1, *[c.size + c.before + c.after for c in counted]))
    rest = [a._replace(before=a.before - c.before, after=a.after - c.after) for a, c in zip(axes, counted, strict=True)]
    means, shares = (ops.average_pool(each, _bare(axes)) for each in (_padded(images, axes, 0), _padded(ones, rest, 0)))
    return _like(x, ops.div(means, shares))


@converts("GlobalAveragePool")
def _global_average_pool(call: Call, x: Value) -> Value:
    return reshape(ops.average_pool(_as_images(x)), (*x.shape[:2], *[1] * len(x.shape[2:])))


@converts("GlobalMaxPool")
def _global_max_pool(call: Call, x: Value) -> Value:
    return reshape(ops.max_pool(_as_images(x)), (*x.shape[:2], *[1] * len(x.shape[2:])))


@converts("BatchNormalization", training_mode=(0,), spatial=(1,))
def _batch_norm(call: Call, x: Value, scale: Value, bias: Value, mean: Value, variance: Value) -> Value:
    if call.output_count > 1:
        raise Unsupported("in training mode")
    channels = x if len(x.shape) > 1 else reshape(x, (x.type.size, 1))
    return reshape(fixed_batch_norm(channels, scale, bias, mean, variance, call("epsilon")), x.shape)


@converts("LRN", size=lambda size: size % 2 == 1)
def _lrn(call: Call, x: Value) -> Value:
    return reshape(ops.lrn(_as_images(x), call("size"), call("alpha"), call("beta"), call("bias")), x.shape)
