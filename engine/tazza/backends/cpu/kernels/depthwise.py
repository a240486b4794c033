"""Depthwise convolution with the common windows, by tiles of neighbouring pixels."""

from collections.abc import Sequence

from tazza.backends.cpu.compiler.depthwise_tile import ROUTINES, TILE_PIXELS, depthwise_tile
from tazza.backends.cpu.compiler.jit import Kernel
from tazza.backends.cpu.compiler.primitives import Floats, Ints, prefetch
from tazza.backends.cpu.compiler.processor import LANES
from tazza.backends.cpu.compiler.tile import LINE_FLOATS
from tazza.backends.cpu.kernels.geometry import Geometry, epilogue_of, geometry_of, offset, read_geometry, taps_inside
from tazza.backends.cpu.lowering.blocking import CACHED_FLOATS
from tazza.backends.cpu.lowering.filters import PackedConv
from tazza.backends.cpu.runtime.launch import Launch, ceil_div, parts_for, task_range
from tazza.ir import Array

# A column of tiles takes so many channels down so many rows, while the rows above stay in the first-level cache.
CACHED_COLUMN = 128, 8
FETCHING_COLUMN = 32, 2  # a smaller one spreads the prefetches, and keeps closer to the order of the memory
FETCHED_FLOATS = 2 * CACHED_FLOATS  # a larger image is prefetched


@Kernel
def slide_tiles(
    task: Ints, x: Floats, w: Floats, bias: Floats, addend: Floats, bounds: Floats, y: Floats, geometry: Ints,
    routine: int, first_row: int, ring_rows: int, most_channels: int, most_rows: int, fetches: int,
) -> None:  # fmt: skip
    """Convolve each channel with its own filter. Row `i` of an image lies at row `(first_row + i) % ring_rows`."""
    g = read_geometry(geometry)
    line, line_stop = task_range(task, g.batch * g.out_height, 1)
    x_row, y_row = g.width * g.channels, g.out_width * g.out_stride
    reach = (TILE_PIXELS - 1) * g.stride_x + g.kernel_width
    # Each tile prefetches its share of what the next rows read and write.
    tiles = max(ceil_div(g.out_width, TILE_PIXELS) * ceil_div(g.channels, most_channels), 1)
    read_share, written_share = (g.stride_y * x_row // tiles, y_row // tiles) if fetches else (0, 0)
    while line < line_stop:
        n, start = divmod(line, g.out_height)
        rows, image = min(most_rows, line_stop - line, g.out_height - start), x + n * ring_rows * x_row
        read = image + ((start + rows - 1) * g.stride_y - g.top + g.kernel_height) * x_row
        written = y + (line + rows) * y_row
        for column in range(0, g.out_width, TILE_PIXELS):
            left, pixels = column * g.stride_x - g.left, min(TILE_PIXELS, g.out_width - column)
            first, stop = min(max(-left, 0), reach), min(max(g.width - left, 0), reach)
            for k in range(0, g.channels, most_channels):
                for r in range(rows):
                    for at in range(0, read_share, LINE_FLOATS):
                        prefetch(read + at)
                    for at in range(0, written_share, LINE_FLOATS):
                        prefetch(written + at)
                    read, written = read + read_share, written + written_share
                    top, pixel = (start + r) * g.stride_y - g.top, (line + r) * g.out_width + column
                    i, i_stop = taps_inside(top, g.kernel_height, g.dilation_y, g.height)
                    top += first_row + i * g.dilation_y
                    depthwise_tile(
                        routine, pixels, min(most_channels, g.channels - k), i_stop - i, first, stop,
                        image + (left * g.channels + k), (top if top < ring_rows else top - ring_rows) * x_row,
                        g.dilation_y * x_row, ring_rows * x_row, g.channels, w + (i * g.kernel_width * g.channels + k),
                        bias + k, offset(addend, pixel * g.channels + k), bounds,
                        y + (pixel * g.out_stride + k), g.out_stride,
                    )  # fmt: skip
        line += rows


def launch_tiles(
    op: PackedConv, inputs: Sequence[Array], y: Array, threads: int, fetches: bool, rows: range | None = None
) -> Launch:
    """Launch `slide_tiles`. With `rows`, the image is those rows of a ring, whose last row precedes its first."""
    (x, w, *terms), window = inputs, op.fused.conv.window
    geometry, rows = geometry_of(window, x, y), range(x.shape[1]) if rows is None else rows
    geometry[Geometry._fields.index("height")] = len(rows)
    routine = ROUTINES[window.kernel[1], window.stride[1]].address
    sizes = rows.start, x.shape[1], *(FETCHING_COLUMN if fetches else CACHED_COLUMN), fetches
    arguments = [x, w, *epilogue_of(op.fused, terms), y, geometry, routine, *sizes]
    return Launch(slide_tiles, arguments, parts_for(3 * y.size * len(w) / LANES, threads))
