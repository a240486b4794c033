"""3 x 3 convolution by Winograd's method: 16 products for 2 x 2 outputs, or 36 for 4 x 4, in place of 9 for each.

A block of tiles is transformed, multiplied point by point with a band of the filters, and transformed back.
"""

from collections.abc import Sequence

import numpy as np

from tazza.backends.cpu.filters import FAR, NEAR, PackedConv
from tazza.backends.cpu.host import LANES
from tazza.backends.cpu.jit import Kernel, inline
from tazza.backends.cpu.kernels.convolution import CACHED_FLOATS, cell, grid_rows
from tazza.backends.cpu.kernels.gemm import even_block
from tazza.backends.cpu.kernels.geometry import (
    Geometry,
    epilogue_of,
    finish,
    geometry_of,
    offset,
    pixel_at,
    read_geometry,
)
from tazza.backends.cpu.launch import SCRATCH_FLOATS, Launch, ceil_div, parts_for
from tazza.backends.cpu.primitives import (
    Floats,
    Ints,
    Vector,
    address_of,
    floats_at,
    load_first,
    maximum,
    minimum,
    prefetch_to_write,
    splat,
    store,
)
from tazza.backends.cpu.stream import INPUT, OUTPUT, TABLE_FLOATS, WEIGHTS, aim, stream_tile, tables_of
from tazza.backends.cpu.tile import LINE_FLOATS, TILE_COLUMNS, TILE_ROWS
from tazza.ir import Array

BAND_COLUMNS = 256  # outputs that share one pass over a block's transformed input
SQUARE = 36 * LANES  # floats in the largest tile of vectors


Six = tuple[Vector, Vector, Vector, Vector, Vector, Vector]


@inline
def read(source: Floats, step: int, first: int, stop: int, count: int) -> Six:
    """Those of six vectors that are in a range, with `count` lanes each. The rest is zero."""

    def nth(k: int) -> Vector:
        return load_first(source + k * step, count) if first <= k < stop else splat(0.0)

    return nth(0), nth(1), nth(2), nth(3), nth(4), nth(5)


@inline
def spread(size: int, target: Floats, to: int, pixels: Six) -> None:
    """Along one axis: from `size + 2` pixels to the points."""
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
def collect(size: int, source: Floats, step: int) -> tuple[Vector, Vector, Vector, Vector]:
    """Along one axis: from the points to `size` pixels."""
    m0, m1, m2, m3, m4, m5 = read(source, step, 0, size + 2, LANES)
    near_even, near_odd, far_even, far_odd = m1 + m2, m1 - m2, m3 + m4, m3 - m4
    if size == 2:
        return m0 + near_even, near_odd + m3, m4, m5
    return (
        m0 + near_even + far_even,
        NEAR * near_odd + FAR * far_odd,
        NEAR**2 * near_even + FAR**2 * far_even,
        NEAR**3 * near_odd + (FAR**3 * far_odd + m5),
    )


@inline
def corner(g: Geometry, size: int, tile: int) -> tuple[int, int, int]:
    """A tile's image, and its first output's row and column."""
    across, down = ceil_div(g.out_width, size), ceil_div(g.out_height, size)
    return tile // across // down, tile // across % down * size, tile % across * size


@inline
def last_read(g: Geometry, size: int, tile: int) -> int:
    """The input pixels up to this one include those of the tiles before `tile`. It moves on evenly with `tile`."""
    n, row, column = corner(g, size, tile)
    return (n * g.height + min(row + size + 2 - g.top, g.height + size)) * g.width + column * size


@inline
def transform_input(size: int, points: Floats, stride: int, x: Floats, g: Geometry, tile: int, spare: Floats) -> None:
    n, row, column = corner(g, size, tile)
    top, left, span = row - g.top, column - g.left, size + 2
    is_inside, down = 0 <= top <= g.height - span and 0 <= left <= g.width - span, g.width * g.channels
    for k in range(0, g.channels, LANES):
        source, count = x + (pixel_at(g, n, top, left) + k), g.channels - k
        if is_inside and count >= LANES:
            for j in range(span):
                spread(size, spare + j * LANES, span * LANES, read(source + j * g.channels, down, 0, span, LANES))
        else:
            for j in range(span):
                stop = min(g.height - top, span) if 0 <= left + j < g.width else 0
                spread(size, spare + j * LANES, span * LANES, read(source + j * g.channels, down, -top, stop, count))
        for i in range(span):
            target = points + (i * span * stride + k)
            for j in range(span):
                prefetch_to_write(target + (j * stride + LINE_FLOATS))
            spread(size, target, stride, read(spare + i * span * LANES, LANES, 0, span, LANES))


@inline
def transform_output(
    size: int, y: Floats, points: Floats, stride: int, g: Geometry, tile: int, columns: int,
    bias: Floats, addend: Floats, bounds: Floats, spare: Floats,
) -> None:  # fmt: skip
    (n, top, left), span = corner(g, size, tile), size + 2
    first, height, width = (n * g.out_height + top) * g.out_width + left, g.out_height - top, g.out_width - left
    low, high = (splat(bounds[0]), splat(bounds[1])) if address_of(bounds) else (splat(-np.inf), splat(np.inf))
    for k in range(0, columns, LANES):
        count = columns - k
        for j in range(span):
            halfway = collect(size, points + (j * stride + k), span * stride)
            for i in range(size):
                store(spare + (i * span + j) * LANES, halfway[i])
        start = load_first(bias + k, count)
        for i in range(min(size, height)):
            pixels, pixel = collect(size, spare + i * span * LANES, LANES), first + i * g.out_width
            target = y + (pixel * g.out_stride + k)
            if count >= LANES and width >= size and not address_of(addend):
                for j in range(size):
                    prefetch_to_write(target + (j + size) * g.out_stride)
                    store(target + j * g.out_stride, minimum(maximum(pixels[j] + start, low), high))
            else:
                for j in range(min(size, width)):
                    term = offset(addend, (pixel + j) * g.outputs + k)
                    finish(target + j * g.out_stride, pixels[j] + start, term, bounds, count)


def _kernel(size: int) -> Kernel:
    points = (size + 2) ** 2

    def winograd(
        task: Ints, x: Floats, w: Floats, bias: Floats, addend: Floats, bounds: Floats, y: Floats, geometry: Ints,
        panels: int, panel_width: int, most_rows: int, band: int, row_parts: int,
    ) -> None:  # fmt: skip
        g, null, (streams, places, spare) = read_geometry(geometry), floats_at(0), tables_of(task)
        tiles = g.batch * ceil_div(g.out_height, size) * ceil_div(g.out_width, size)
        first_tile, tile_stop, first_panel, panel_stop = cell(task, row_parts, tiles, panels)
        block, depth = even_block(tile_stop - first_tile, most_rows, TILE_ROWS), ceil_div(g.channels, LANES) * LANES
        left_stride, sum_stride = block * depth + LINE_FLOATS, block * band * panel_width + LINE_FLOATS
        sums, chunk = spare + SQUARE, g.channels * panel_width
        left = sums + points * sum_stride
        is_cached = points * (panel_stop - first_panel) * chunk <= 2 * CACHED_FLOATS
        for r in range(TILE_ROWS):
            places[2 * r] = r * depth
        for first in range(first_tile, tile_stop if first_panel < panel_stop else 0, block):
            rows = min(block, tile_stop - first)
            depths = ceil_div(rows, TILE_ROWS) * g.channels
            start, stop = last_read(g, size, first + rows), last_read(g, size, min(first + 2 * rows, tile_stop))
            all_depths = depths * points * (panel_stop - first_panel)
            aim(streams + INPUT, x + start * g.channels, (stop - start) * g.channels, all_depths)
            for r in range(rows):
                transform_input(size, left + r * depth, left_stride, x, g, first + r, spare)
            for low in range(first_panel, panel_stop, band):
                high, sum_row = min(low + band, panel_stop), band * panel_width
                for point in range(points):
                    a, b = left + point * left_stride, w + point * panels * chunk
                    if not is_cached:  # the weights have pushed the input out
                        following = left + (point + 1) % points * left_stride
                        aim(streams + OUTPUT, following, rows * depth, depths * (high - low))
                    turn = b + (panels + low) * chunk if point + 1 < points else w + high % panels * chunk
                    for panel in range(low, high):
                        if not is_cached or first == first_tile:
                            aim(streams + WEIGHTS, b + (panel + 1) * chunk if panel + 1 < high else turn, chunk, depths)
                        c = sums + (point * sum_stride + (panel - low) * panel_width)
                        columns = min(panel_width, ceil_div(g.outputs - panel * panel_width, LANES) * LANES)
                        for r in range(0, rows, TILE_ROWS):
                            stream_tile(
                                min(TILE_ROWS, rows - r), columns, 0, 1, g.channels, a + r * depth, places,
                                b + panel * chunk, panel_width, null, null, 0, null, c + r * sum_row, sum_row, streams,
                            )  # fmt: skip
                k, columns = low * panel_width, min(high * panel_width, g.outputs) - low * panel_width
                for r in range(rows):
                    transform_output(
                        size, y + k, sums + r * sum_row, sum_stride, g, first + r, columns,
                        bias + k, offset(addend, k), bounds, spare,
                    )  # fmt: skip

    return Kernel(winograd, f"winograd{size}")


KERNELS = {size: _kernel(size) for size in (2, 4)}


def launch_winograd(op: PackedConv, inputs: Sequence[Array], y: Array, threads: int) -> Launch:
    (x, w, *terms), size = inputs, int(op.method[-1])
    (points, panels, channels, panel_width), (batch, height, width, _) = w.shape, y.shape
    tiles = batch * -(-height // size) * -(-width // size)
    parts = parts_for(tiles * w.size / LANES / 2, threads)
    # More tiles in a block make better use of each weight that is fetched, but push the block out of the cache.
    wanted = 3 if w.size <= 2 * CACHED_FLOATS else 10
    band = min(panels, BAND_COLUMNS // TILE_COLUMNS)
    free = SCRATCH_FLOATS - TABLE_FLOATS - SQUARE - 72 * LINE_FLOATS
    room = free // (points * TILE_ROWS * (channels + LANES + band * TILE_COLUMNS))
    sizes = panels, panel_width, min(wanted, room) * TILE_ROWS, band, grid_rows(tiles, panels, parts)
    geometry = geometry_of(op.fused.conv.window, x, y)
    return Launch(KERNELS[size], [x, w, *epilogue_of(op.fused, terms), y, geometry, *sizes], parts)
