"""A 1 x 1 convolution with the channels first: the filters times each image, with the vectors along its pixels."""

from collections.abc import Sequence

from tazza.backends.cpu.compiler.conv_tile import INPUT, conv_tile
from tazza.backends.cpu.compiler.jit import Kernel, inline
from tazza.backends.cpu.compiler.primitives import Floats, Ints, floats_at, load_first, store
from tazza.backends.cpu.compiler.processor import LANES
from tazza.backends.cpu.compiler.tile import LINE_FLOATS, TILE_COLUMNS, TILE_ROWS
from tazza.backends.cpu.kernels.conv_tables import plan_row_prefetch, tables_of
from tazza.backends.cpu.kernels.convolution import grid_cell, grid_rows
from tazza.backends.cpu.kernels.geometry import bounds_of
from tazza.backends.cpu.lowering.blocking import CACHED_FLOATS
from tazza.backends.cpu.lowering.filters import PlanarConv
from tazza.backends.cpu.runtime.launch import Launch, binds, ceil_div, parts_for
from tazza.ir import Array

MOST_PIXELS = 128  # in a block; each takes a word among the tile's places, which are limited


@inline
def in_panel(pixel: int, depth: int) -> int:
    return pixel // TILE_COLUMNS * depth * TILE_COLUMNS + pixel % TILE_COLUMNS


@Kernel
def convolve_planes(
    task: Ints, x: Floats, w: Floats, bounds: Floats, y: Floats, batch: int, channels: int, height: int, width: int,
    outputs: int, stride_y: int, stride_x: int, block: int, row_parts: int,
) -> None:  # fmt: skip
    """Multiply the filters by panels of pixels. Each filter ends with its bias, which meets a row of ones in them."""
    (streams, places, panels), null, depth = tables_of(task), floats_at(0), channels + 1
    plane, out_width, sources = height * width, ceil_div(width, stride_x), places + 2 * TILE_ROWS
    pixels = ceil_div(height, stride_y) * out_width
    blocks = ceil_div(pixels, block)
    first_row, row_stop, first_block, block_stop = grid_cell(task, row_parts, outputs, batch * blocks)
    for r in range(TILE_ROWS):
        places[2 * r] = r * depth
    for j in range(0, block, LANES):
        store(panels + (in_panel(j, depth) + channels * TILE_COLUMNS), 1.0)
    for piece in range(first_block, block_stop):
        n, first = piece // blocks, piece % blocks * block
        count, image = min(block, pixels - first), x + n * channels * plane
        if pixels == plane:
            for c in range(channels):
                source = image + (c * plane + first)
                for j in range(0, count, LANES):
                    store(panels + (in_panel(j, depth) + c * TILE_COLUMNS), load_first(source + j, count - j))
            if piece + 1 < block_stop:  # more streams than a processor follows by itself
                ahead = image + (first + block if first + block < plane else channels * plane)
                tiles = ceil_div(row_stop - first_row, TILE_ROWS) * ceil_div(count, TILE_COLUMNS)
                plan_row_prefetch(streams + INPUT, ahead, block + LINE_FLOATS, channels, plane, tiles * depth)
        else:
            row, column = divmod(first, out_width)
            for j in range(count):
                sources[j] = row * stride_y * width + column * stride_x
                row, column = (row + 1, 0) if column + 1 == out_width else (row, column + 1)
            for j in range(0, count, TILE_COLUMNS):
                for c in range(channels):
                    target, source = panels + (j * depth + c * TILE_COLUMNS), image + c * plane
                    for k in range(min(TILE_COLUMNS, count - j)):
                        target[k] = source[sources[j + k]]
        for r in range(first_row, row_stop, TILE_ROWS):
            for j in range(0, count, TILE_COLUMNS):
                conv_tile(
                    min(TILE_ROWS, row_stop - r), min(TILE_COLUMNS, count - j), 0, 1, depth,
                    w + r * depth, places, panels + j * depth, TILE_COLUMNS, null, null, null, 0, bounds,
                    y + ((n * outputs + r) * pixels + first + j), pixels, streams,
                )  # fmt: skip


@binds(PlanarConv)
def bind_planar(op: PlanarConv, inputs: Sequence[Array], outputs: Sequence[Array], threads: int) -> Launch:
    (x, w), (y,) = inputs, outputs
    block = max(min(CACHED_FLOATS // w.shape[1], MOST_PIXELS) // TILE_COLUMNS, 1) * TILE_COLUMNS
    parts = parts_for(y.size * (w.shape[1] + 8) / LANES / 2, threads)
    row_parts = grid_rows(len(w), len(y) * -(-y.shape[2] * y.shape[3] // block), parts)
    sizes = *x.shape, len(w), *op.stride, block, row_parts
    return Launch(convolve_planes, [x, w, bounds_of(op.clamp), y, *sizes], parts)
