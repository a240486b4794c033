"""Convolution and its gradients as matrix products. A row is the patch of input that one output pixel sees.

A convolution reads most patches where they lie. The others, and the gradients', are gathered a block at a time.
"""

import math
from collections.abc import Sequence

from tazza.backends.cpu.compiler.conv_tile import INPUT, OUTPUT, WEIGHTS, conv_tile
from tazza.backends.cpu.compiler.jit import Kernel, inline
from tazza.backends.cpu.compiler.primitives import (
    Floats,
    Ints,
    address_of,
    floats_at,
    zero_bytes,
)
from tazza.backends.cpu.compiler.processor import LANES
from tazza.backends.cpu.compiler.tile import LINE_FLOATS, TILE_COLUMNS, TILE_ROWS, multiply_tile
from tazza.backends.cpu.kernels.conv_tables import MOST_PLACES, plan_prefetch, plan_row_prefetch, tables_of
from tazza.backends.cpu.kernels.gemm import even_block, pack_left, pack_plain, tile_height
from tazza.backends.cpu.kernels.geometry import (
    bounds_of,
    epilogue_of,
    geometry_of,
    offset,
    pixel_at,
    read_geometry,
    scale_of,
)
from tazza.backends.cpu.kernels.patches import activate_patches, move_patches, newest_pixel, patch_stride, place_patches
from tazza.backends.cpu.lowering.blocking import BLOCK_DEPTH, BLOCK_ROWS, CACHED_FLOATS
from tazza.backends.cpu.lowering.filters import PackedConv
from tazza.backends.cpu.runtime.launch import (
    PART,
    PARTS,
    SCRATCH_FLOATS,
    Launch,
    ceil_div,
    nth_range,
    parts_for,
    scratch,
    task_range,
)
from tazza.errors import LimitError
from tazza.ir import Array
from tazza.ops.convolution import ConvFilterGrad, ConvInputGrad
from tazza.ops.elementwise import Clip

LEAST_ROWS = 4 * TILE_ROWS  # in a block, so that several tiles use each panel of filters that is fetched
PATCH_FLOATS = SCRATCH_FLOATS - (BLOCK_ROWS + TILE_COLUMNS) * BLOCK_DEPTH  # the rest is for packing
PIXELS_PER_SUM = 256  # patches that a gradient gathers at a time: a deep product, from a bounded piece of memory
assert BLOCK_ROWS < MOST_PLACES // 2


@inline
def grid_cell(task: Ints, row_parts: int, rows: int, columns: int) -> tuple[int, int, int, int]:
    """Return this task's ranges of rows and of columns, in a grid of parts."""
    first_row, row_stop = nth_range(task[PART] % row_parts, row_parts, rows, TILE_ROWS)
    first_column, column_stop = nth_range(task[PART] // row_parts, task[PARTS] // row_parts, columns, 1)
    return first_row, row_stop, first_column, column_stop


def grid_rows(rows: int, panels: int, parts: int) -> int:
    """Choose how many rows the grid of parts has. Each cell gathers its rows' input and fetches its panels."""

    def cost(row_parts: int) -> float:
        # Tiles times panels. Fetching a panel counts as 4 more tiles, and gathering a tile as 0.3 more panels.
        return (-(-rows // (row_parts * TILE_ROWS)) + 4) * (-(-panels // (parts // row_parts)) + 0.3)

    return min((count for count in range(1, parts + 1) if parts % count == 0), key=cost)


@Kernel
def convolve(
    task: Ints, x: Floats, w: Floats, scale: Floats, bias: Floats, addend: Floats, bounds: Floats, y: Floats,
    geometry: Ints, affine: Floats, x_bounds: Floats, groups: int, panels: int, channels: int, panel_width: int,
    most_rows: int, row_parts: int,
) -> None:  # fmt: skip
    """Convolve by the direct method: each block of patches times each panel of filters."""
    g, null, (streams, places, patches) = read_geometry(geometry), floats_at(0), tables_of(task)
    outputs, runs, length = g.outputs // groups, g.kernel_height, g.kernel_width * channels
    first_row, row_stop, first_panel, panel_stop = grid_cell(
        task, row_parts, g.batch * g.out_height * g.out_width, groups * panels
    )
    block_rows, block_depth = even_block(row_stop - first_row, most_rows, TILE_ROWS), even_block(length, BLOCK_DEPTH, 4)
    block_runs = even_block(runs, BLOCK_DEPTH // block_depth, 1)
    low = first_panel // panels * outputs + first_panel % panels * panel_width
    high = panel_stop // panels * outputs + panel_stop % panels * panel_width
    # Only what is too large to be in the cache already is prefetched.
    fetches_input = g.batch * g.height * g.width * groups * channels > CACHED_FLOATS and g.stride_y <= runs
    fetches_output = (row_stop - first_row) * (high - low) > CACHED_FLOATS
    keeps_weights = (panel_stop - first_panel) * runs * length * panel_width <= CACHED_FLOATS
    written, written_row = (addend, g.outputs) if address_of(addend) else (y, g.out_stride)
    for i in range(first_row, row_stop, block_rows):
        rows, is_stale = min(block_rows, row_stop - i), True
        tiles, next_rows = ceil_div(rows, TILE_ROWS), min(rows, row_stop - i - rows)
        depths, start = tiles * runs * length * (panel_stop - first_panel), newest_pixel(g, i + rows)
        pixels = newest_pixel(g, i + rows + next_rows) - start if fetches_input else 0
        plan_row_prefetch(streams + INPUT, x + start * g.channels, groups * channels, pixels, g.channels, depths)
        ahead = written + ((i + rows) * written_row + low)
        plan_row_prefetch(streams + OUTPUT, ahead, high - low, next_rows * fetches_output, written_row, depths)
        for panel in range(first_panel, panel_stop):
            group, j = divmod(panel, panels)
            left, columns = x + group * channels, min(panel_width, outputs - j * panel_width)
            if is_stale and (panel == first_panel or j == 0):
                is_stale = place_patches(places, patches, left, g, channels, i, rows)
                if address_of(affine):
                    activate_patches(places, patches, x, channels, rows, affine, x_bounds)
            j = group * outputs + j * panel_width
            for run in range(0, runs, block_runs):
                run_stop = min(run + block_runs, runs)
                for p in range(0, max(length, 1), block_depth):
                    depth, right = min(block_depth, length - p), w + ((panel * runs + run) * length + p) * panel_width
                    deep, is_first = (run_stop - run) * depth, run + p == 0
                    fetched = 0 if keeps_weights and i > first_row else deep * panel_width
                    plan_prefetch(streams + WEIGHTS, right + deep * panel_width, fetched, tiles * deep)
                    r = 0
                    while r < rows:
                        c, height = y + ((i + r) * g.out_stride + j), tile_height(rows - r)
                        conv_tile(
                            height, columns, run, run_stop, depth, left + p, places + 2 * r,
                            right, panel_width, offset(scale, j),
                            bias + j if is_first else null,
                            offset(addend, (i + r) * g.outputs + j) if is_first else c,
                            g.outputs if is_first else g.out_stride,
                            bounds if run_stop == runs and p + depth == length else null,
                            c, g.out_stride, streams,
                        )  # fmt: skip
                        r += height


def launch_direct(
    op: PackedConv, inputs: Sequence[Array], y: Array, threads: int, prologue: tuple[Array, Clip] | None = None
) -> Launch:
    """Launch `convolve`. A `prologue` holds the scales, shifts and clamp that are applied to the input first."""
    (x, w, *terms), window = inputs, op.fused.conv.window
    (groups, panels, depth, panel_width), rows = w.shape, y[..., 0].size
    parts, room = parts_for(rows * w.size / LANES / 2, threads), CACHED_FLOATS // max(depth, 1)
    # Weights that stay in the cache can be read again for every few rows. Others should be fetched only once.
    few, many = CACHED_FLOATS // 8 // max(depth, y.shape[3], 1), room if prologue else BLOCK_ROWS
    wanted = few if w.size <= CACHED_FLOATS else many
    most_rows = min(max(wanted, LEAST_ROWS), BLOCK_ROWS, 4 * room + TILE_ROWS) // TILE_ROWS * TILE_ROWS
    before = [prologue[0], bounds_of(prologue[1])] if prologue else [None, None]
    arrays = x, w, scale_of(terms), *epilogue_of(op.fused, terms), y, geometry_of(window, x, y), *before
    sizes = groups, panels, depth // math.prod(window.kernel), panel_width, most_rows
    return Launch(convolve, [*arrays, *sizes, grid_rows(rows, groups * panels, parts)], parts)


@Kernel
def convolve_back(task: Ints, w: Floats, dy: Floats, dx: Floats, geometry: Ints, groups: int, most_rows: int) -> None:
    """Compute the image's gradient: `dy` times the filters gives patches, which are added onto `dx`."""
    g, null, panel = read_geometry(geometry), floats_at(0), scratch(task)
    channels, outputs, pixels = g.channels // groups, g.outputs // groups, g.out_height * g.out_width
    k, patches = g.kernel_height * g.kernel_width * channels, panel + (SCRATCH_FLOATS - PATCH_FLOATS)
    (first, stop), stride = task_range(task, g.batch, 1), patch_stride(k)
    zero_bytes(dx + pixel_at(g, first, 0, 0), 4 * pixel_at(g, stop - first, 0, 0))
    for i in range(first * pixels, stop * pixels, most_rows):
        rows = min(most_rows, stop * pixels - i)
        for group in range(groups if outputs else 0):
            for p in range(0, outputs, BLOCK_DEPTH):
                depth, filters = min(BLOCK_DEPTH, outputs - p), group * outputs + p
                for j in range(0, k, TILE_COLUMNS):
                    pack_plain(panel, w + (filters * k + j), k, depth, k - j)
                    for r in range(0, rows, TILE_ROWS):
                        c = patches + (r * stride + j)
                        multiply_tile(
                            min(TILE_ROWS, rows - r), min(TILE_COLUMNS, k - j), depth,
                            dy + ((i + r) * g.outputs + filters), g.outputs, 1,
                            panel, TILE_COLUMNS, null, c if p else null, c, stride,
                        )  # fmt: skip
            move_patches(patches, dx + group * channels, g, channels, i, rows, True)


@Kernel
def convolve_filters(
    task: Ints, x: Floats, dy: Floats, dw: Floats, geometry: Ints, groups: int, most_rows: int
) -> None:
    """Compute the filters' gradient: the transposed `dy` times the patches."""
    g, null, block = read_geometry(geometry), floats_at(0), scratch(task)
    channels, outputs, pixels = g.channels // groups, g.outputs // groups, g.batch * g.out_height * g.out_width
    k, patches = g.kernel_height * g.kernel_width * channels, block + (SCRATCH_FLOATS - PATCH_FLOATS)
    (first, stop), stride = task_range(task, g.outputs, TILE_ROWS), patch_stride(k)
    block_depth = even_block(pixels, most_rows, 1)
    for group in range(groups):
        own_first, own_stop = max(first, group * outputs), min(stop, (group + 1) * outputs)
        for p in range(0, max(pixels, 1) if own_first < own_stop else 0, block_depth):
            depth = min(block_depth, pixels - p)
            move_patches(patches, x + group * channels, g, channels, p, depth, False)
            for i in range(own_first, own_stop, BLOCK_ROWS):
                rows = min(BLOCK_ROWS, own_stop - i)
                pack_left(block, dy + (p * g.outputs + i), g.outputs, depth, rows)
                for j in range(0, k, TILE_COLUMNS):
                    for r in range(0, rows, TILE_ROWS):
                        c = dw + ((i + r) * k + j)
                        multiply_tile(
                            min(TILE_ROWS, rows - r), min(TILE_COLUMNS, k - j), depth, block + r * depth, 1, TILE_ROWS,
                            patches + j, stride, null, c if p else null, c, k,
                        )  # fmt: skip


def launch_gradient(op: ConvInputGrad | ConvFilterGrad, given: Array, dy: Array, found: Array, threads: int) -> Launch:
    x, w = (found, given) if isinstance(op, ConvInputGrad) else (given, found)
    depth = w.size // max(len(w), 1)
    most_rows = min(PIXELS_PER_SUM, PATCH_FLOATS // (depth + LANES + 2 * LINE_FLOATS))
    if not most_rows:
        raise LimitError(f"{op.label}: a filter of {depth:,} numbers is past the limit of {PATCH_FLOATS:,}")
    kernel, pieces = (convolve_back, len(x)) if isinstance(op, ConvInputGrad) else (convolve_filters, len(w))
    parts = min(parts_for(dy.size * depth / LANES / 2, threads), pieces)
    return Launch(kernel, [given, dy, found, geometry_of(op.window, x, dy), op.groups, most_rows], parts)
