"""Operators that treat each channel of a window apart: pooling, its gradients, and depthwise convolution."""

from collections.abc import Sequence

import numpy as np

from tazza.backends.cpu.compiler.jit import Kernel, inline
from tazza.backends.cpu.compiler.primitives import (
    Floats,
    Ints,
    Vector,
    address_of,
    if_less,
    if_zero,
    load,
    load_first,
    splat,
    store,
    store_first,
    zero_bytes,
)
from tazza.backends.cpu.compiler.processor import LANES
from tazza.backends.cpu.kernels.geometry import (
    Geometry,
    epilogue_of,
    finish,
    geometry_of,
    larger,
    offset,
    pixel_at,
    read_geometry,
    taps_inside,
)
from tazza.backends.cpu.lowering.filters import PackedConv
from tazza.backends.cpu.runtime.launch import Launch, binds, ceil_div, parts_for, scratch, task_range
from tazza.ir import Array
from tazza.ops.convolution import ConvFilterGrad, ConvInputGrad
from tazza.ops.pool import AveragePool, AveragePoolGrad, MaxPool, MaxPoolGrad
from tazza.ops.window import Window

LARGEST, MEAN, WEIGHTED = range(3)
STRIP = 4 * LANES  # channels that share one walk over the window, as four independent chains of instructions


@inline
def window_at(g: Geometry, n: int, row: int, column: int) -> tuple[int, int, int, int]:
    """The part of an output pixel's window that meets the image: its first pixel and tap, its height and width."""
    top, left = row * g.stride_y - g.top, column * g.stride_x - g.left
    i, i_stop = taps_inside(top, g.kernel_height, g.dilation_y, g.height)
    j, j_stop = taps_inside(left, g.kernel_width, g.dilation_x, g.width)
    return (
        pixel_at(g, n, top + i * g.dilation_y, left + j * g.dilation_x),
        i * g.kernel_width + j,
        i_stop - i,
        j_stop - j,
    )


@inline
def tap_at(g: Geometry, i: int, j: int) -> int:
    return pixel_at(g, 0, i * g.dilation_y, j * g.dilation_x)


@inline
def weight_of(g: Geometry, taps: int, count_pads: int) -> Vector:
    return splat(1 / (g.kernel_height * g.kernel_width if count_pads else max(taps, 1)))


def _kernel(kind: int, name: str) -> Kernel:
    """Make the kernel that takes the largest value, the mean or the weighted sum of each window."""

    @inline
    def take(so_far: Vector, x: Vector, w: Floats, count: int) -> Vector:
        return larger(so_far, x) if kind == LARGEST else so_far + (x if kind == MEAN else x * load_first(w, count))

    @inline
    def start(bias: Floats, count: int) -> Vector:
        return load_first(bias, count) if kind == WEIGHTED else splat(-np.inf if kind == LARGEST else 0.0)

    def slide_window(
        task: Ints, x: Floats, w: Floats, bias: Floats, addend: Floats, bounds: Floats, y: Floats, geometry: Ints,
        count_pads: int,
    ) -> None:  # fmt: skip
        g = read_geometry(geometry)
        first, stop = task_range(task, g.batch * g.out_height, 1)
        whole = g.channels - g.channels % STRIP

        def put(value: Vector, pixel: int, k: int, count: int) -> None:
            finish(y + (pixel * g.out_stride + k), value, offset(addend, pixel * g.channels + k), bounds, count)

        for line in range(first, stop):
            n, row = line // g.out_height, line % g.out_height
            for column in range(g.out_width):
                at, tap, height, width = window_at(g, n, row, column)
                pixel = line * g.out_width + column
                scale = weight_of(g, height * width, count_pads) if kind == MEAN else splat(1.0)
                for k in range(0, whole, STRIP):
                    a, b = start(bias + k, LANES), start(bias + (k + LANES), LANES)
                    c, d = start(bias + (k + 2 * LANES), LANES), start(bias + (k + 3 * LANES), LANES)
                    for i in range(height):
                        for j in range(width):
                            p, q = x + (at + tap_at(g, i, j) + k), w + ((tap + i * g.kernel_width + j) * g.channels + k)
                            a, b = take(a, load(p), q, LANES), take(b, load(p + LANES), q + LANES, LANES)
                            c = take(c, load(p + 2 * LANES), q + 2 * LANES, LANES)
                            d = take(d, load(p + 3 * LANES), q + 3 * LANES, LANES)
                    put(a * scale, pixel, k, LANES)
                    put(b * scale, pixel, k + LANES, LANES)
                    put(c * scale, pixel, k + 2 * LANES, LANES)
                    put(d * scale, pixel, k + 3 * LANES, LANES)
                for k in range(whole, g.channels, LANES):
                    count = g.channels - k
                    a = start(bias + k, count)
                    for i in range(height):
                        for j in range(width):
                            p, q = x + (at + tap_at(g, i, j) + k), w + ((tap + i * g.kernel_width + j) * g.channels + k)
                            a = take(a, load_first(p, count), q, count)
                    put(a * scale, pixel, k, count)

    return Kernel(slide_window, name)


max_pool, average_pool, depthwise = (
    _kernel(LARGEST, "max_pool"),
    _kernel(MEAN, "average_pool"),
    _kernel(WEIGHTED, "depthwise"),
)


def _parts(window: Window, y: Array, threads: int) -> int:
    return parts_for(2 * y.size * window.kernel[0] * window.kernel[1] / LANES, threads)


@binds(MaxPool, AveragePool)
def bind_pool(op: MaxPool | AveragePool, inputs: Sequence[Array], outputs: Sequence[Array], threads: int) -> Launch:
    (x,), (y,) = inputs, outputs
    kernel, count_pads = (average_pool, op.count_pads) if isinstance(op, AveragePool) else (max_pool, False)
    arguments = [x, None, None, None, None, y, geometry_of(op.window, x, y), count_pads]
    return Launch(kernel, arguments, _parts(op.window, y, threads))


def launch_depthwise(op: PackedConv, inputs: Sequence[Array], y: Array, threads: int) -> Launch:
    (x, w, *terms), window = inputs, op.fused.conv.window
    arguments = [x, w, *epilogue_of(op.fused, terms), y, geometry_of(window, x, y)]
    return Launch(depthwise, [*arguments, False], _parts(window, y, threads))


@Kernel
def depthwise_gradient(task: Ints, given: Floats, dy: Floats, found: Floats, geometry: Ints, of_filters: int) -> None:
    """Compute the filters' gradient from the image, or the image's from the filters. Threads divide the channels."""
    g, by_tap = read_geometry(geometry), scratch(task)
    (first, stop), taps = task_range(task, g.channels, LANES), g.kernel_height * g.kernel_width
    image, step = given if of_filters else found, g.stride_x * g.channels
    for low in range(first, stop, STRIP):
        width = min(STRIP, stop - low)
        for tap in range(taps):
            for k in range(width):
                by_tap[tap * STRIP + k] = 0 if of_filters else given[(low + k) * taps + tap]
        for pixel in range(0 if of_filters else g.batch * g.height * g.width):
            zero_bytes(found + (pixel * g.channels + low), 4 * width)
        for line in range(g.batch * g.out_height):
            n, top = line // g.out_height, line % g.out_height * g.stride_y - g.top
            i_first, i_stop = taps_inside(top, g.kernel_height, g.dilation_y, g.height)
            for j in range(g.kernel_width):
                left = j * g.dilation_x - g.left
                column_first, column_stop = taps_inside(left, g.out_width, g.stride_x, g.width)
                for i in range(i_first, i_stop):
                    for k in range(0, width, LANES):
                        weights, count = by_tap + ((i * g.kernel_width + j) * STRIP + k), width - k
                        met = image + (pixel_at(g, n, top + i * g.dilation_y, left) + low + k)
                        outputs, total = dy + (line * g.out_width * g.channels + low + k), splat(0.0)
                        for column in range(column_first, column_stop):
                            x = load_first(met + column * step, count)
                            d = load_first(outputs + column * g.channels, count)
                            if of_filters:
                                total += x * d
                            else:
                                store_first(met + column * step, x + d * load(weights), count)
                        store(weights, load(weights) + total)
        for k in range(width if of_filters else 0):
            for tap in range(taps):
                found[(low + k) * taps + tap] = by_tap[tap * STRIP + k]


def launch_depthwise_gradient(
    op: ConvInputGrad | ConvFilterGrad, given: Array, dy: Array, found: Array, threads: int
) -> Launch:
    of_filters = isinstance(op, ConvFilterGrad)
    geometry = geometry_of(op.window, given if of_filters else found, dy)
    return Launch(depthwise_gradient, [given, dy, found, geometry, of_filters], _parts(op.window, dy, threads))


@Kernel
def pool_gradient(task: Ints, x: Floats, dy: Floats, dx: Floats, geometry: Ints, count_pads: int) -> None:
    """Compute the gradient of average pooling or, with `x`, of max pooling.

    Windows overlap, so threads divide the images and channels, and not the pixels.
    """
    g = read_geometry(geometry)
    strips = ceil_div(g.channels, STRIP)
    first, stop = task_range(task, g.batch * strips, 1)
    for piece in range(first, stop):
        n, low = piece // strips, piece % strips * STRIP
        high = min(low + STRIP, g.channels)
        for pixel in range(g.height * g.width):
            for k in range(low, high, LANES):
                store_first(dx + (pixel_at(g, n, 0, pixel) + k), 0.0, high - k)
        for row in range(g.out_height):
            for column in range(g.out_width):
                at, _, height, width = window_at(g, n, row, column)
                for k in range(low, high, LANES):
                    given = load_first(
                        dy + (((n * g.out_height + row) * g.out_width + column) * g.channels + k), high - k
                    )
                    best, winner = splat(-np.inf), splat(0.0)
                    for i in range(height if address_of(x) else 0):
                        for j in range(width):
                            value = load_first(x + (at + tap_at(g, i, j) + k), high - k)
                            best, winner = (
                                if_less(best, value, value, best),
                                if_less(best, value, i * width + j, winner),
                            )
                    even = given * weight_of(g, height * width, count_pads)
                    for i in range(height):
                        for j in range(width):
                            part = if_zero(winner - (i * width + j), given, 0.0) if address_of(x) else even
                            target = dx + (at + tap_at(g, i, j) + k)
                            store_first(target, load_first(target, high - k) + part, high - k)


@binds(MaxPoolGrad, AveragePoolGrad)
def bind_pool_gradient(
    op: MaxPoolGrad | AveragePoolGrad, inputs: Sequence[Array], outputs: Sequence[Array], threads: int
) -> Launch:
    dy, (dx,) = inputs[-1], outputs
    x, count_pads = (None, op.count_pads) if isinstance(op, AveragePoolGrad) else (inputs[0], False)
    return Launch(
        pool_gradient, [x, dy, dx, geometry_of(op.window, dx, dy), count_pads], _parts(op.window, dy, threads)
    )
