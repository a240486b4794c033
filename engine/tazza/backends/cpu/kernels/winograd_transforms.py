"""Winograd's transforms: from images and filters to their values at a square of points, and from products back.

Along each axis, the points are 0, 1, -1 and infinity for tiles of `size` 2, or 0, NEAR, -NEAR, FAR, -FAR and infinity.
"""

import numpy as np

from tazza.backends.cpu.compiler.jit import inline
from tazza.backends.cpu.compiler.primitives import (
    Floats,
    Vector,
    address_of,
    load,
    load_first,
    maximum,
    minimum,
    prefetch_to_write,
    splat,
    store,
)
from tazza.backends.cpu.compiler.processor import LANES
from tazza.backends.cpu.compiler.tile import LINE_FLOATS
from tazza.backends.cpu.kernels.geometry import Geometry, finish, larger, offset, pixel_at
from tazza.backends.cpu.runtime.launch import ceil_div

NEAR, FAR = 0.625, 1.5  # they lose less precision than 1 and 2 would
CHUNK = 64  # channels whose transformed filters are in the cache together
SQUARE_FLOATS = 36 * LANES  # floats in the largest tile of vectors

Four = tuple[Vector, Vector, Vector, Vector]
Six = tuple[Vector, Vector, Vector, Vector, Vector, Vector]


@inline
def read(source: Floats, step: int, first: int, stop: int, count: int) -> Six:
    """Load those of six vectors that are in a range, with `count` lanes each. The rest is zero."""

    def nth(k: int) -> Vector:
        return load_first(source + k * step, count) if first <= k < stop else splat(0.0)

    return nth(0), nth(1), nth(2), nth(3), nth(4), nth(5)


@inline
def to_points(size: int, target: Floats, to: int, pixels: Six) -> None:
    """Transform `size + 2` pixels to the points, along one axis."""
    d0, d1, d2, d3, d4, d5 = pixels
    if size == 2:
        store(target, d2 - d0)
        store(target + to, d2 + d1)
        store(target + 2 * to, d2 - d1)
        store(target + 3 * to, d3 - d1)
        return
    near, far = NEAR * NEAR, FAR * FAR
    store(target, near * far * d0 - (near + far) * d2 + d4)
    even, odd = d4 - far * d2, d3 - far * d1
    store(target + to, even + NEAR * odd)
    store(target + 2 * to, even - NEAR * odd)
    even, odd = d4 - near * d2, d3 - near * d1
    store(target + 3 * to, even + FAR * odd)
    store(target + 4 * to, even - FAR * odd)
    store(target + 5 * to, near * far * d1 - (near + far) * d3 + d5)


@inline
def to_pixels(size: int, source: Floats, step: int) -> Four:
    """Transform the points to `size` pixels, along one axis."""
    m0, m1, m2, m3, m4, m5 = read(source, step, 0, size + 2, LANES)
    near_even, near_odd, far_even, far_odd = m1 + m2, m1 - m2, m3 + m4, m3 - m4
    if size == 2:
        return 0.5 * near_even - m0, 0.5 * near_odd + m3, m4, m5
    apart = NEAR**2 - FAR**2
    centre, near, far = 1 / (NEAR * FAR) ** 2, 0.5 / (NEAR**2 * apart), -0.5 / (FAR**2 * apart)
    return (
        centre * m0 + near * near_even + far * far_even,
        near * NEAR * near_odd + far * FAR * far_odd,
        near * NEAR**2 * near_even + far * FAR**2 * far_even,
        near * NEAR**3 * near_odd + (far * FAR**3 * far_odd + m5),
    )


@inline
def point_pair(size: int, pair: int, a: Vector, b: Vector, c: Vector) -> tuple[Vector, Vector]:
    """Transform three taps to a pair of points. Pair 0 is infinity and 0, and the others are opposites."""
    if pair == 0:
        return c, a
    point = 1.0 if size == 2 else NEAR if pair == 1 else FAR
    even = a + point * point * c
    return even + point * b, even - point * b


@inline
def point_of(size: int, pair: int, k: int) -> int:
    """Where the `k`-th point in a pair of rows lies in the square."""
    span = size + 2
    return (k + (2 * pair + span - 1) * span) % (span * span)


@inline
def transform_filters(size: int, pair: int, points: Floats, stride: int, w: Floats, depth: int, width: int) -> None:
    """Transform `depth` channels of a panel of filters to a pair of rows of the square."""
    span = size + 2
    for channel in range(depth):
        for k in range(0, width, LANES):
            taps, target = w + (9 * channel * width + k), points + (channel * width + k)
            a = point_pair(size, pair, load(taps), load(taps + 3 * width), load(taps + 6 * width))
            b = point_pair(size, pair, load(taps + width), load(taps + 4 * width), load(taps + 7 * width))
            c = point_pair(size, pair, load(taps + 2 * width), load(taps + 5 * width), load(taps + 8 * width))
            for i in range(2):
                for j in range(span // 2):
                    first, second = point_pair(size, j, a[i], b[i], c[i])
                    store(target + (i * span + (2 * j + span - 1) % span) * stride, first)
                    store(target + (i * span + 2 * j) * stride, second)


@inline
def tile_origin(g: Geometry, size: int, tile: int) -> tuple[int, int, int]:
    """A tile's image, and its first output's row and column."""
    across, down = ceil_div(g.out_width, size), ceil_div(g.out_height, size)
    return tile // across // down, tile // across % down * size, tile % across * size


@inline
def transform_input(
    size: int, points: Floats, stride: int, chunk: int, x: Floats, g: Geometry, channels: int, tile: int, spare: Floats
) -> None:
    """Transform a tile of the input. Its points lie `stride` apart, and each `CHUNK` of channels `chunk` further on."""
    n, row, column = tile_origin(g, size, tile)
    top, left, span = row - g.top, column - g.left, size + 2
    is_inside, down = 0 <= top <= g.height - span and 0 <= left <= g.width - span, g.width * g.channels
    for k in range(0, channels, LANES):
        source, count = x + (pixel_at(g, n, top, left) + k), channels - k
        if is_inside and count >= LANES:
            for j in range(span):
                to_points(size, spare + j * LANES, span * LANES, read(source + j * g.channels, down, 0, span, LANES))
        else:
            for j in range(span):
                stop = min(g.height - top, span) if 0 <= left + j < g.width else 0
                to_points(size, spare + j * LANES, span * LANES, read(source + j * g.channels, down, -top, stop, count))
        for i in range(span):
            target = points + (k // CHUNK * chunk + i * span * stride + k % CHUNK)
            for j in range(span):
                prefetch_to_write(target + (j * stride + LINE_FLOATS))
            to_points(size, target, stride, read(spare + i * span * LANES, LANES, 0, span, LANES))


@inline
def output_row(size: int, halfway: Floats, i: int, factor: Vector, start: Vector) -> Four:
    a, b, c, d = to_pixels(size, halfway + i * (size + 2) * LANES, LANES)
    return a * factor + start, b * factor + start, c * factor + start, d * factor + start


@inline
def transform_output(
    size: int, y: Floats, points: Floats, stride: int, g: Geometry, tile: int, columns: int,
    scale: Floats, bias: Floats, addend: Floats, bounds: Floats, pools: int, spare: Floats,
) -> None:  # fmt: skip
    """Transform a tile's sums to its output pixels, and finish them.

    With `pools`, `y` has half the rows and columns, and gets the largest of each 2 x 2 outputs.
    """
    (n, top, left), span = tile_origin(g, size, tile), size + 2
    first, height, width = (n * g.out_height + top) * g.out_width + left, g.out_height - top, g.out_width - left
    low, high = (splat(bounds[0]), splat(bounds[1])) if address_of(bounds) else (splat(-np.inf), splat(np.inf))
    for k in range(0, columns, LANES):
        count = columns - k
        for j in range(span):
            halfway = to_pixels(size, points + (j * stride + k), span * stride)
            for i in range(size):
                store(spare + (i * span + j) * LANES, halfway[i])
        factor, start = load_first(scale + k, count) if address_of(scale) else splat(1.0), load_first(bias + k, count)
        for i in range(0, min(size, height), 1 + pools):
            pixels, pixel = output_row(size, spare, i, factor, start), first + i * g.out_width
            target = y + (pixel * g.out_stride + k)
            if pools:
                below = output_row(size, spare, i + 1, factor, start)
                target = y + (((pixel - left) // 4 + left // 2) * g.out_stride + k)
                for j in range(0, min(size, width), 2):
                    best = larger(larger(pixels[j], pixels[j + 1]), larger(below[j], below[j + 1]))
                    finish(target + j // 2 * g.out_stride, best, addend, bounds, count)
            elif count >= LANES and width >= size and not address_of(addend):
                for j in range(size):
                    prefetch_to_write(target + (j + size) * g.out_stride)
                    store(target + j * g.out_stride, minimum(maximum(pixels[j], low), high))
            else:
                for j in range(min(size, width)):
                    term = offset(addend, (pixel + j) * g.outputs + k)
                    finish(target + j * g.out_stride, pixels[j], term, bounds, count)
