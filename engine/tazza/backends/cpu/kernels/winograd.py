"""3 x 3 convolution by Winograd's method: 16 products for 2 x 2 outputs, or 36 for 4 x 4, in place of 9 for each.

A block of tiles is transformed, multiplied point by point with a panel of the filters, and transformed back.
"""

from collections.abc import Sequence

from tazza.backends.cpu.filters import FAR, NEAR, PackedConv
from tazza.backends.cpu.host import LANES
from tazza.backends.cpu.jit import Kernel, inline
from tazza.backends.cpu.kernels.convolution import CACHED_FLOATS, cell, fetch_step, grid_rows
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
from tazza.backends.cpu.launch import SCRATCH_FLOATS, Launch, ceil_div, parts_for, scratch
from tazza.backends.cpu.primitives import Floats, Ints, floats_at, load, load_first, store
from tazza.backends.cpu.tile import LINE_FLOATS, TILE_COLUMNS, TILE_ROWS, stream_tile
from tazza.ir import Array

SQUARE = 36 * LANES  # floats in the largest tile of vectors


@inline
def spread(size: int, target: Floats, to: int, source: Floats, step: int) -> None:
    """Along one axis: from `size + 2` pixels to the points."""
    d0, d1, d2, d3 = load(source), load(source + step), load(source + 2 * step), load(source + 3 * step)
    if size == 2:
        store(target, d2 - d0)
        store(target + to, d2 + d1)
        store(target + 2 * to, d2 - d1)
        store(target + 3 * to, d3 - d1)
        return
    d4, d5 = load(source + 4 * step), load(source + 5 * step)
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
def collect(size: int, target: Floats, to: int, source: Floats, step: int) -> None:
    """Along one axis: from the points to `size` pixels."""
    m0, m1, m2, m3 = load(source), load(source + step), load(source + 2 * step), load(source + 3 * step)
    near_even, near_odd = m1 + m2, m1 - m2
    if size == 2:
        store(target, m0 + near_even)
        store(target + to, near_odd + m3)
        return
    m4, m5 = load(source + 4 * step), load(source + 5 * step)
    far_even, far_odd = m3 + m4, m3 - m4
    store(target, m0 + near_even + far_even)
    store(target + to, NEAR * near_odd + FAR * far_odd)
    store(target + 2 * to, NEAR**2 * near_even + FAR**2 * far_even)
    store(target + 3 * to, NEAR**3 * near_odd + (FAR**3 * far_odd + m5))


@inline
def corner(g: Geometry, size: int, tile: int) -> tuple[int, int, int]:
    """A tile's image, and its first output's row and column."""
    across, down = ceil_div(g.out_width, size), ceil_div(g.out_height, size)
    return tile // across // down, tile // across % down * size, tile % across * size


@inline
def transform_input(size: int, points: Floats, stride: int, x: Floats, g: Geometry, tile: int, spare: Floats) -> None:
    n, row, column = corner(g, size, tile)
    top, left, span = row - g.top, column - g.left, size + 2
    is_inside = 0 <= top <= g.height - span and 0 <= left <= g.width - span
    for k in range(0, g.channels, LANES):
        source, down, across = x + (pixel_at(g, n, top, left) + k), g.width * g.channels, g.channels
        if not is_inside or k + LANES > g.channels:
            for i in range(span):
                for j in range(span):
                    if 0 <= top + i < g.height and 0 <= left + j < g.width:
                        pixel = load_first(source + (i * down + j * across), g.channels - k)
                        store(spare + (SQUARE + (i * span + j) * LANES), pixel)
                    else:
                        store(spare + (SQUARE + (i * span + j) * LANES), 0.0)
            source, down, across = spare + SQUARE, span * LANES, LANES
        for j in range(span):
            spread(size, spare + j * LANES, span * LANES, source + j * across, down)
        for i in range(span):
            spread(size, points + (i * span * stride + k), stride, spare + i * span * LANES, LANES)


@inline
def transform_output(size: int, pixels: Floats, points: Floats, stride: int) -> None:
    span, spare = size + 2, pixels + SQUARE
    for j in range(span):
        collect(size, spare + j * LANES, span * LANES, points + j * stride, span * stride)
    for i in range(size):
        collect(size, pixels + i * size * LANES, LANES, spare + i * span * LANES, LANES)


def _kernel(size: int) -> Kernel:
    points = (size + 2) ** 2

    def winograd(
        task: Ints, x: Floats, w: Floats, bias: Floats, addend: Floats, bounds: Floats, y: Floats, geometry: Ints,
        panels: int, panel_width: int, most_rows: int, row_parts: int,
    ) -> None:  # fmt: skip
        g, null, spare = read_geometry(geometry), floats_at(0), scratch(task)
        tiles = g.batch * ceil_div(g.out_height, size) * ceil_div(g.out_width, size)
        first_tile, tile_stop, first_panel, panel_stop = cell(task, row_parts, tiles, panels)
        block, depth = even_block(tile_stop - first_tile, most_rows, TILE_ROWS), ceil_div(g.channels, LANES) * LANES
        left_stride, sum_stride = block * depth + LINE_FLOATS, block * panel_width + LINE_FLOATS
        sums, chunk = spare + 2 * SQUARE, g.channels * panel_width
        left = sums + points * sum_stride
        for first in range(first_tile, tile_stop if first_panel < panel_stop else 0, block):
            rows = min(block, tile_stop - first)
            step = fetch_step(rows, panel_width)
            for r in range(rows):
                transform_input(size, left + r * depth, left_stride, x, g, first + r, spare)
            for panel in range(first_panel, panel_stop):
                columns = min(panel_width, g.outputs - panel * panel_width)
                for point in range(points):
                    following = (point + 1) * panels + panel if point + 1 < points else (panel + 1) % panels
                    for r in range(0, rows, TILE_ROWS):
                        stream_tile(
                            min(TILE_ROWS, rows - r), ceil_div(columns, LANES) * LANES, g.channels,
                            left + (point * left_stride + r * depth), depth, 1,
                            w + (point * panels + panel) * chunk, panel_width,
                            null, null, sums + (point * sum_stride + r * panel_width), panel_width, 0, null,
                            w + (following * chunk + r // TILE_ROWS * step * g.channels), step,
                        )  # fmt: skip
                for r in range(rows):
                    n, top, start = corner(g, size, first + r)
                    for v in range(0, columns, LANES):
                        transform_output(size, spare, sums + (r * panel_width + v), sum_stride)
                        k = panel * panel_width + v
                        b = load_first(bias + k, columns - v)
                        for i in range(min(size, g.out_height - top)):
                            for j in range(min(size, g.out_width - start)):
                                pixel = (n * g.out_height + top + i) * g.out_width + start + j
                                value, term = (
                                    load(spare + (i * size + j) * LANES),
                                    offset(addend, pixel * g.outputs + k),
                                )
                                finish(y + (pixel * g.out_stride + k), value + b, term, bounds, columns - v)

    return Kernel(winograd, f"winograd{size}")


KERNELS = {size: _kernel(size) for size in (2, 4)}


def launch_winograd(op: PackedConv, inputs: Sequence[Array], y: Array, threads: int) -> Launch:
    (x, w, *terms), size = inputs, int(op.method[-1])
    (points, panels, channels, panel_width), (batch, height, width, _) = w.shape, y.shape
    tiles = batch * -(-height // size) * -(-width // size)
    parts = parts_for(tiles * w.size / LANES / 2, threads)
    # More tiles in a block make better use of each weight that is fetched, but push the block out of the cache.
    wanted = 2 if w.size <= 2 * CACHED_FLOATS else 4 if w.size <= 16 * CACHED_FLOATS else 10
    room = (SCRATCH_FLOATS - 4 * SQUARE - 72 * LINE_FLOATS) // (points * TILE_ROWS * (channels + LANES + TILE_COLUMNS))
    sizes = panels, panel_width, min(wanted, room) * TILE_ROWS, grid_rows(tiles, panels, parts)
    geometry = geometry_of(op.fused.conv.window, x, y)
    return Launch(KERNELS[size], [x, w, *epilogue_of(op.fused, terms), y, geometry, *sizes], parts)
