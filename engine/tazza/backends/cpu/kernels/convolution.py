"""Convolution and its gradients as matrix products. A row is the patch of input that one output pixel sees.

Patches are gathered a block at a time, within the cache. Those of a 1 x 1 convolution are the image itself.
"""

from collections.abc import Sequence

from tazza.backends.cpu.filters import PackedConv
from tazza.backends.cpu.host import LANES
from tazza.backends.cpu.jit import Kernel, inline
from tazza.backends.cpu.kernels.gemm import BLOCK_DEPTH, BLOCK_ROWS, even_block, pack_left, pack_plain
from tazza.backends.cpu.kernels.geometry import Geometry, epilogue_of, geometry_of, offset, pixel_at, read_geometry
from tazza.backends.cpu.launch import (
    PART,
    PARTS,
    SCRATCH_FLOATS,
    Launch,
    binds,
    ceil_div,
    nth_range,
    parts_for,
    scratch,
    share,
)
from tazza.backends.cpu.primitives import Floats, Ints, floats_at, load, load_first, store, store_first, zero_bytes
from tazza.backends.cpu.tile import LINE_FLOATS, PREFETCHES, TILE_COLUMNS, TILE_ROWS, multiply_tile, stream_tile
from tazza.errors import LimitError
from tazza.ir import Array
from tazza.ops.convolution import ConvFilterGrad, ConvInputGrad
from tazza.passes.convolution import POINT

CACHED_FLOATS = 96 * 1024  # what an operand may take of the second-level cache
LEAST_ROWS = 4 * TILE_ROWS
PATCH_FLOATS = SCRATCH_FLOATS - (BLOCK_ROWS + TILE_COLUMNS) * BLOCK_DEPTH  # the rest is for packing
PIXELS_PER_SUM = 256


@inline
def patch_stride(depth: int) -> int:
    """Room for a vector past the end, in an odd number of lines, so that rows do not compete for cache sets."""
    return (ceil_div(depth + LANES, LINE_FLOATS) | 1) * LINE_FLOATS


@inline
def move_run(patch: Floats, pixels: Floats, length: int, back: bool) -> None:
    for k in range(0, length, LANES):
        if back:
            store_first(pixels + k, load_first(pixels + k, length - k) + load(patch + k), length - k)
        else:
            store(patch + k, load_first(pixels + k, length - k))


@inline
def move_patches(
    patches: Floats, image: Floats, g: Geometry, channels: int, first: int, count: int, back: bool
) -> None:
    """Gather the patches of `count` output pixels, `channels` deep. With `back`, add them onto the image instead."""
    length, step = g.kernel_width * channels, g.stride_x * g.channels
    stride, is_joined = patch_stride(g.kernel_height * length), channels == g.channels and g.dilation_x == 1
    done = 0
    while done < count:
        line, column = divmod(first + done, g.out_width)
        n, row = divmod(line, g.out_height)
        top, left = row * g.stride_y - g.top, column * g.stride_x - g.left
        # Neighbours whose windows stay within the image's width move together, a row of the kernel at a time.
        spare = g.width - g.kernel_width - left if is_joined and left >= 0 else -1
        together = min(spare // g.stride_x + 1, g.out_width - column, count - done) if spare >= 0 else 1
        runs, run = (1, length) if spare >= 0 else (g.kernel_width, channels)
        for i in range(g.kernel_height):
            for j in range(runs):
                y, x = top + i * g.dilation_y, left + j * g.dilation_x
                patch, pixels = patches + (done * stride + i * length + j * run), image + pixel_at(g, n, y, x)
                if not (0 <= y < g.height and 0 <= x < g.width):
                    for pixel in range(0 if back else together):
                        zero_bytes(patch + pixel * stride, 4 * run)
                elif run <= LANES and not back:  # as in a model's first layer
                    for pixel in range(together):
                        store(patch + pixel * stride, load_first(pixels + pixel * step, run))
                else:
                    for pixel in range(together):
                        move_run(patch + pixel * stride, pixels + pixel * step, run, back)
        done += together


@inline
def fetch_step(rows: int, columns: int) -> int:
    """What each tile must prefetch at each depth, for the tiles of `rows` to fetch a whole panel between them."""
    return min(ceil_div(columns, ceil_div(rows, TILE_ROWS)), PREFETCHES * LINE_FLOATS)


@inline
def cell(task: Ints, row_parts: int, rows: int, columns: int) -> tuple[int, int, int, int]:
    """This task's rows and columns, in a grid of parts."""
    first_row, row_stop = nth_range(task[PART] % row_parts, row_parts, rows, TILE_ROWS)
    first_column, column_stop = nth_range(task[PART] // row_parts, task[PARTS] // row_parts, columns, 1)
    return first_row, row_stop, first_column, column_stop


def grid_rows(rows: int, panels: int, parts: int) -> int:
    """The grid's rows, where each cell gathers its rows' input and fetches its panels."""

    def cost(row_parts: int) -> float:
        return (-(-rows // (row_parts * TILE_ROWS)) + 4) * (-(-panels // (parts // row_parts)) + 0.3)

    return min((count for count in range(1, parts + 1) if parts % count == 0), key=cost)


@Kernel
def convolve(
    task: Ints, x: Floats, w: Floats, bias: Floats, addend: Floats, bounds: Floats, y: Floats, geometry: Ints,
    groups: int, panels: int, panel_width: int, in_place: int, most_rows: int, row_parts: int,
) -> None:  # fmt: skip
    g, null = read_geometry(geometry), floats_at(0)
    channels, outputs = g.channels // groups, g.outputs // groups
    k = g.kernel_height * g.kernel_width * channels
    first_row, row_stop, first_panel, panel_stop = cell(
        task, row_parts, g.batch * g.out_height * g.out_width, groups * panels
    )
    block_rows, block_depth = even_block(row_stop - first_row, most_rows, TILE_ROWS), even_block(k, BLOCK_DEPTH, 1)
    for i in range(first_row, row_stop, block_rows):
        rows, left, left_row = min(block_rows, row_stop - i), scratch(task), patch_stride(k)
        step = fetch_step(rows, panel_width)
        for panel in range(first_panel, panel_stop):
            group, j = panel // panels, panel % panels * panel_width
            if in_place:
                left, left_row = x + (i * g.channels + group * channels), g.channels
            elif panel == first_panel or j == 0:
                move_patches(left, x + group * channels, g, channels, i, rows, False)
            columns, j = min(panel_width, outputs - j), group * outputs + j
            for p in range(0, max(k, 1), block_depth):
                depth, right = min(block_depth, k - p), w + (panel * k + p) * panel_width
                for r in range(0, rows, TILE_ROWS):
                    c = y + ((i + r) * g.out_stride + j)
                    stream_tile(
                        min(TILE_ROWS, rows - r), columns, depth, left + (r * left_row + p), left_row, 1,
                        right, panel_width,
                        null if p else bias + j,
                        c if p else offset(addend, (i + r) * g.outputs + j),
                        c, g.out_stride, g.out_stride if p else g.outputs,
                        bounds if p + depth == k else null,
                        right + depth * (panel_width + r // TILE_ROWS * step), step,
                    )  # fmt: skip


def launch_direct(op: PackedConv, inputs: Sequence[Array], y: Array, threads: int) -> Launch:
    (x, w, *terms), window = inputs, op.fused.conv.window
    (groups, panels, depth, panel_width), rows = w.shape, y[..., 0].size
    parts = parts_for(rows * w.size / LANES / 2, threads)
    # Weights that stay in the cache can be read again for every few rows. Others should be fetched only once.
    wanted = max(CACHED_FLOATS // 8 // max(depth, 1), LEAST_ROWS) if w.size <= CACHED_FLOATS else BLOCK_ROWS
    most_rows = min(wanted, BLOCK_ROWS, 4 * CACHED_FLOATS // max(depth, 1) + TILE_ROWS) // TILE_ROWS * TILE_ROWS
    sizes = groups, panels, panel_width, window == POINT, most_rows, grid_rows(rows, groups * panels, parts)
    return Launch(convolve, [x, w, *epilogue_of(op.fused, terms), y, geometry_of(window, x, y), *sizes], parts)


@Kernel
def convolve_back(task: Ints, w: Floats, dy: Floats, dx: Floats, geometry: Ints, groups: int, most_rows: int) -> None:
    g, null, panel = read_geometry(geometry), floats_at(0), scratch(task)
    channels, outputs, pixels = g.channels // groups, g.outputs // groups, g.out_height * g.out_width
    k, patches = g.kernel_height * g.kernel_width * channels, panel + (SCRATCH_FLOATS - PATCH_FLOATS)
    (first, stop), stride = share(task, g.batch, 1), patch_stride(k)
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
    g, null, block = read_geometry(geometry), floats_at(0), scratch(task)
    channels, outputs, pixels = g.channels // groups, g.outputs // groups, g.batch * g.out_height * g.out_width
    k, patches = g.kernel_height * g.kernel_width * channels, block + (SCRATCH_FLOATS - PATCH_FLOATS)
    (first, stop), stride = share(task, g.outputs, TILE_ROWS), patch_stride(k)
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


@binds(ConvInputGrad, ConvFilterGrad)
def bind_gradient(
    op: ConvInputGrad | ConvFilterGrad, inputs: Sequence[Array], outputs: Sequence[Array], threads: int
) -> Launch:
    (given, dy), (found,) = inputs, outputs
    x, w = (found, given) if isinstance(op, ConvInputGrad) else (given, found)
    depth = w.size // max(len(w), 1)
    most_rows = min(PIXELS_PER_SUM, PATCH_FLOATS // (depth + LANES + 2 * LINE_FLOATS))
    if not most_rows:
        raise LimitError(f"{op.label}: a filter of {depth:,} numbers is past the limit of {PATCH_FLOATS:,}")
    kernel, pieces = (convolve_back, len(x)) if isinstance(op, ConvInputGrad) else (convolve_filters, len(w))
    parts = min(parts_for(dy.size * depth / LANES / 2, threads), pieces)
    return Launch(kernel, [given, dy, found, geometry_of(op.window, x, dy), op.groups, most_rows], parts)
