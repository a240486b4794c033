"""What the image kernels share: a window's place on an image whose channels are last, and their epilogue."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tazza.backends.cpu.compiler.jit import inline
from tazza.backends.cpu.compiler.primitives import (
    VECTOR,
    Builder,
    Emitted,
    Floats,
    Ints,
    Vector,
    address_of,
    floats_at,
    if_less,
    load_first,
    maximum,
    minimum,
    primitive,
    store_first,
)
from tazza.ir import Array
from tazza.ops.elementwise import Clip
from tazza.ops.window import Window
from tazza.passes.convolution import FusedConv


class Geometry(NamedTuple):
    batch: int
    height: int
    width: int
    channels: int
    out_height: int
    out_width: int
    outputs: int
    out_stride: int  # from one output pixel to the next; more than `outputs` inside a concatenation
    kernel_height: int
    kernel_width: int
    stride_y: int
    stride_x: int
    top: int
    left: int
    dilation_y: int
    dilation_x: int


def geometry_of(window: Window, x: Array, y: Array, pool: int = 1) -> Array:
    """Write a `Geometry` as words for a kernel. Each pixel of `y` stands for `pool` by `pool` outputs."""
    sizes = *x.shape, pool * y.shape[1], pool * y.shape[2], y.shape[3], y.strides[2] // y.itemsize
    return np.array([*sizes, *window.kernel, *window.stride, *window.pads[:2], *window.dilation], np.int64)


@inline
def read_geometry(w: Ints) -> Geometry:
    return Geometry(
        w[0], w[1], w[2], w[3], w[4], w[5], w[6], w[7], w[8], w[9], w[10], w[11], w[12], w[13], w[14], w[15]
    )


@inline
def pixel_at(g: Geometry, image: int, y: int, x: int) -> int:
    """Where an input pixel's channels start."""
    return ((image * g.height + y) * g.width + x) * g.channels


@inline
def taps_inside(start: int, taps: int, dilation: int, size: int) -> tuple[int, int]:
    """Along one axis, the range of a window's taps that meet the image."""
    first, stop = 0, taps
    while first < stop and start + first * dilation < 0:
        first += 1
    while first < stop and start + (stop - 1) * dilation >= size:
        stop -= 1
    return first, stop


def bounds_of(clamp: Clip | None) -> Array | None:
    return np.array([clamp.low, clamp.high], np.float32) if clamp else None


def scale_of(terms: Sequence[Array]) -> Array | None:
    """The factors that follow the bias, if there are any."""
    return terms[0][1] if terms[0].ndim == 2 else None


def epilogue_of(op: FusedConv, terms: Sequence[Array]) -> list[Array | None]:
    """The bias, the addend and the bounds."""
    return [terms[0], terms[1] if terms[1:] else None, bounds_of(op.clamp)]


@primitive(VECTOR, VECTOR, VECTOR)
def larger(builder: Builder, a: Emitted, b: Emitted) -> Emitted:
    """The larger value in each lane. A NaN in either stays."""
    return builder.select(builder.fcmp_unordered("uno", b, b), b, if_less(builder, a, b, b, a))


@inline
def offset(pointer: Floats, count: int) -> Floats:
    """Move a pointer on by `count` floats, unless it is null."""
    return pointer + count if address_of(pointer) else floats_at(0)


@inline
def finish(target: Floats, value: Vector, addend: Floats, bounds: Floats, count: int) -> None:
    """Store `count` lanes of a result, after adding the addend and clamping. Either may be null."""
    if address_of(addend):
        value += load_first(addend, count)
    if address_of(bounds):
        value = minimum(maximum(value, bounds[0]), bounds[1])
    store_first(target, value, count)
