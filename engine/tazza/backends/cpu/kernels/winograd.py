"""3 x 3 convolution by Winograd's method: 16 products for 2 x 2 outputs, or 36 for 4 x 4, in place of 9 for each.

A block of tiles is transformed, multiplied point by point with a panel of the filters, and transformed back. The
filters are transformed here too, a piece at a time, since kept that way they would take up to four times the memory.
"""

from collections.abc import Sequence

from tazza.backends.cpu.compiler.conv_tile import INPUT, OUTPUT, WEIGHTS, conv_tile
from tazza.backends.cpu.compiler.jit import Kernel, inline
from tazza.backends.cpu.compiler.primitives import Floats, Ints, floats_at
from tazza.backends.cpu.compiler.processor import LANES
from tazza.backends.cpu.compiler.tile import LINE_FLOATS, TILE_ROWS
from tazza.backends.cpu.kernels.conv_tables import TABLE_FLOATS, plan_prefetch, tables_of
from tazza.backends.cpu.kernels.convolution import grid_cell, grid_rows
from tazza.backends.cpu.kernels.gemm import even_block
from tazza.backends.cpu.kernels.geometry import Geometry, epilogue_of, geometry_of, offset, read_geometry, scale_of
from tazza.backends.cpu.kernels.winograd_transforms import (
    CHUNK,
    SQUARE_FLOATS,
    point_of,
    tile_origin,
    transform_filters,
    transform_input,
    transform_output,
)
from tazza.backends.cpu.lowering.blocking import CACHED_FLOATS
from tazza.backends.cpu.lowering.filters import PackedConv
from tazza.backends.cpu.runtime.launch import SCRATCH_FLOATS, Launch, ceil_div, parts_for
from tazza.ir import Array

KEPT_FLOATS = SCRATCH_FLOATS // 2  # transformed filters up to this size serve all the blocks of a step
MOST_TILES = 17 * TILE_ROWS  # in a block; more would reuse each filter better, but push the block out of the cache
POINT_GAP = 3 * LINE_FLOATS  # between points, so that they do not compete for cache sets


@inline
def last_read(g: Geometry, size: int, tile: int) -> int:
    """Estimate the last input pixel that the tiles before `tile` read, never too early. It moves evenly with `tile`."""
    n, row, column = tile_origin(g, size, tile)
    return (n * g.height + min(row + size + 2 - g.top, g.height + size)) * g.width + column * size


def _kernel(size: int) -> Kernel:
    """Make the kernel for tiles of `size` by `size` outputs."""
    points, pairs, in_pair = (size + 2) ** 2, size // 2 + 1, 2 * (size + 2)

    def winograd(
        task: Ints, x: Floats, w: Floats, scale: Floats, bias: Floats, addend: Floats, bounds: Floats, y: Floats,
        geometry: Ints, groups: int, panels: int, panel_width: int, most_rows: int, keeps_filters: int, pools: int,
        row_parts: int,
    ) -> None:  # fmt: skip
        """Convolve this task's tiles with its panels of filters.

        Scratch memory holds, point by point, a block's input (`left`), its `sums` for one panel, and the filters. Of
        those it holds a pair of rows for one chunk of channels (`right`), or all of them if it `keeps_filters`.
        """
        g, null, (streams, places, spare) = read_geometry(geometry), floats_at(0), tables_of(task)
        channels, outputs, group_panels = g.channels // groups, g.outputs // groups, panels // groups
        tiles = g.batch * ceil_div(g.out_height, size) * ceil_div(g.out_width, size)
        first_tile, tile_stop, first_panel, panel_stop = grid_cell(task, row_parts, tiles, panels)
        block, chunks = even_block(tile_stop - first_tile, most_rows, TILE_ROWS), ceil_div(channels, CHUNK)
        left_row, tap = min(CHUNK, ceil_div(channels, LANES) * LANES), channels * panel_width
        left_stride, sum_stride = block * left_row + POINT_GAP, block * panel_width + POINT_GAP
        right_stride, sums = left_row * panel_width + POINT_GAP, spare + SQUARE_FLOATS
        left = sums + points * sum_stride
        filters = left + chunks * points * left_stride
        is_cached = points * (panel_stop - first_panel) * tap <= 2 * CACHED_FLOATS
        for r in range(TILE_ROWS):
            places[2 * r] = r * left_row
        for first in range(first_tile, tile_stop if first_panel < panel_stop else 0, block):
            rows, right = min(block, tile_stop - first), filters
            products, is_fresh = points * ceil_div(rows, TILE_ROWS), first == first_tile or not keeps_filters
            start, stop = last_read(g, size, first + rows), last_read(g, size, min(first + 2 * rows, tile_stop))
            depths = products * channels * (panel_stop - first_panel)
            plan_prefetch(streams + INPUT, x + start * g.channels, (stop - start) * g.channels, depths)
            for panel in range(first_panel, panel_stop):
                group, column = panel // group_panels, panel % group_panels * panel_width
                k, columns = group * outputs + column, min(panel_width, outputs - column)
                for r in range(rows if panel == first_panel or not column else 0):
                    transform_input(
                        size, left + r * left_row, left_stride, points * left_stride, x + group * channels, g, channels,
                        first + r, spare,
                    )  # fmt: skip
                for p in range(0, channels, CHUNK):
                    depth, taps = min(CHUNK, channels - p), w + 9 * (panel * tap + p * panel_width)
                    if is_fresh:
                        next_panel = panel + 1 if panel + 1 < panel_stop else first_panel
                        ahead = taps + 9 * CHUNK * panel_width if p + depth < channels else w + 9 * next_panel * tap
                        plan_prefetch(streams + WEIGHTS, ahead, 9 * left_row * panel_width, products * depth)
                    elif not is_cached:
                        plan_prefetch(streams + WEIGHTS, right + right_stride, points * right_stride, products * depth)
                    for pair in range(pairs):
                        if is_fresh:
                            transform_filters(size, pair, right, right_stride, taps, depth, panel_width)
                        for j in range(in_pair):
                            point = point_of(size, pair, j)
                            a, c = left + (p // CHUNK * points + point) * left_stride, sums + point * sum_stride
                            if not keeps_filters:  # so large a block does not stay in the cache
                                plan_prefetch(
                                    streams + OUTPUT, a + left_stride, rows * left_row, products // points * depth
                                )
                            for r in range(0, rows, TILE_ROWS):
                                at = c + r * panel_width
                                conv_tile(
                                    min(TILE_ROWS, rows - r), ceil_div(columns, LANES) * LANES, 0, 1, depth,
                                    a + r * left_row, places, right + j * right_stride, panel_width,
                                    null, null, at if p else null, panel_width, null, at, panel_width, streams,
                                )  # fmt: skip
                        right = right + keeps_filters * in_pair * right_stride
                for r in range(rows):
                    transform_output(
                        size, y + k, sums + r * panel_width, sum_stride, g, first + r, columns,
                        offset(scale, k), bias + k, offset(addend, k), bounds, pools, spare,
                    )  # fmt: skip

    return Kernel(winograd, f"winograd{size}")


KERNELS = {size: _kernel(size) for size in (2, 4)}


def launch_winograd(op: PackedConv, inputs: Sequence[Array], y: Array, threads: int) -> Launch:
    (x, w, *terms), size = inputs, op.tile_size
    (panels, channels, _, panel_width), geometry = w.shape, geometry_of(op.fused.conv.window, x, y, 1 + op.pools)
    g = Geometry(*geometry.tolist())
    points, chunks = (size + 2) ** 2, -(-channels // CHUNK)
    tiles, piece = g.batch * -(-g.out_height // size) * -(-g.out_width // size), CHUNK * panel_width + POINT_GAP
    transformed, all_pieces = w.size // 9 * points, points * panels * chunks * piece
    parts = parts_for(tiles * transformed / LANES / 2, threads)
    keeps_filters = all_pieces <= KEPT_FLOATS and tiles > MOST_TILES
    # More tiles in a block make better use of each filter that is fetched, but push the block out of the cache.
    wanted = MOST_TILES if not keeps_filters else TILE_ROWS * (2 if transformed <= 2 * CACHED_FLOATS else 7)
    taken = (
        TABLE_FLOATS
        + SQUARE_FLOATS
        + (chunks + 1) * points * POINT_GAP
        + (all_pieces if keeps_filters else points * piece)
    )
    room = (SCRATCH_FLOATS - taken) // (points * (chunks * CHUNK + panel_width)) // TILE_ROWS * TILE_ROWS
    arrays = x, w, scale_of(terms), *epilogue_of(op.fused, terms), y, geometry
    sizes = panels, panel_width, min(wanted, room), keeps_filters, op.pools, grid_rows(tiles, panels, parts)
    return Launch(KERNELS[size], [*arrays, op.fused.conv.groups, *sizes], parts)
