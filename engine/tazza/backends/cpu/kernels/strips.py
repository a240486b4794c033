"""The direct method for shallow filters. It copies no patch: the taps that meet a pad are left out instead."""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tazza.backends.cpu.compiler.conv_strip import MOST_ROWS, conv_strip
from tazza.backends.cpu.compiler.conv_tile import LINE_BYTES
from tazza.backends.cpu.compiler.jit import Kernel
from tazza.backends.cpu.compiler.primitives import Floats, Ints, address_of, ints_at
from tazza.backends.cpu.compiler.processor import LANES
from tazza.backends.cpu.compiler.tile import TILE_ROWS
from tazza.backends.cpu.kernels.geometry import epilogue_of, offset, scale_of
from tazza.backends.cpu.lowering.blocking import CACHED_FLOATS
from tazza.backends.cpu.lowering.filters import PackedConv, has_strips
from tazza.backends.cpu.runtime.launch import Launch, ceil_div, parts_for, scratch, task_range
from tazza.ir import Array, Shape
from tazza.ops.window import Window

GRAIN = math.lcm(TILE_ROWS, MOST_ROWS)  # pixels that fill tiles of any height
BLOCK_FLOATS = 4096  # of the input, which stay in the first-level cache while the panels pass


class Region(NamedTuple):
    """Output pixels whose windows meet the image with the same taps: `lines` of a `length` in each of the `images`.

    The `x` fields are in floats, and the `y` fields in pixels: the first, then the step along each of the three.
    """

    images: int
    lines: int
    length: int
    x_first: int
    x_image: int
    x_line: int
    x_step: int
    y_first: int
    y_image: int
    y_line: int
    y_step: int
    tap: int  # the first row of a panel of filters
    runs: int
    depth: int


REGION_WORDS = len(Region._fields)


@Kernel
def convolve_strips(
    task: Ints, x: Floats, w: Floats, scale: Floats, bias: Floats, addend: Floats, bounds: Floats, y: Floats,
    regions: Ints, region_count: int, ahead: Ints, most_rows: int, out_stride: int, x_run: int, w_run: int,
    groups: int, channels: int, outputs: int, panel_width: int, panel_floats: int,
) -> None:  # fmt: skip
    """Multiply a block of pixels by each panel of filters, for this task's share of each region.

    `ahead` holds two addresses, each followed by a count of bytes. Those are prefetched in step with the first region.
    Its last word tells whether the filters are to be prefetched too.
    """
    streams, strips, is_cold = ints_at(address_of(scratch(task))), groups * ceil_div(outputs, panel_width), ahead[4] > 0
    for number in range(region_count):
        t = regions + number * REGION_WORDS
        r = Region(t[0], t[1], t[2], t[3], t[4], t[5], t[6], t[7], t[8], t[9], t[10], t[11], t[12], t[13])
        pixels = r.images * r.lines * r.length
        done, stop = task_range(task, pixels, MOST_ROWS)
        while done < stop:
            line, i = divmod(done, r.length)
            n, line = divmod(line, r.lines)
            rows, right = min(most_rows, r.length - i, stop - done), w + r.tap * panel_width
            left = x + (r.x_first + n * r.x_image + line * r.x_line + i * r.x_step)
            pixel = r.y_first + n * r.y_image + line * r.y_line + i * r.y_step
            depths = ceil_div(rows, MOST_ROWS) * max(r.runs * r.depth, 1)
            for k in range(0, 4, 2):
                share = 0.0 if number else ahead[k + 1] / pixels
                streams[k] = ahead[k] + int(share * done)
                streams[k + 1] = min(int(share * rows / (strips * depths) + 0.99), LINE_BYTES)
            for group in range(groups):
                for column in range(0, outputs, panel_width):
                    if is_cold:  # the next panel is needed sooner
                        streams[0] = address_of(right + panel_floats)
                        streams[1] = min(ceil_div(4 * panel_floats, depths), LINE_BYTES)
                    j = group * outputs + column
                    conv_strip(
                        rows, min(panel_width, outputs - column), r.runs, r.depth,
                        left + group * channels, r.x_step, x_run, right, panel_width, w_run,
                        offset(scale, j), bias + j, offset(addend, pixel * groups * outputs + j),
                        r.y_step * groups * outputs, bounds,
                        y + (pixel * out_stride + j), r.y_step * out_stride, streams,
                    )  # fmt: skip
                    right = right + panel_floats
            done, is_cold = done + rows, False


def _spans(window: Window, axis: int, size: int, outputs: int) -> Iterator[tuple[range, range, int]]:
    """Along one axis: each range of outputs that meet the image with the same taps, those taps, and the first pixel."""
    kernel, stride, pad, dilation = window.kernel[axis], window.stride[axis], window.pads[axis], window.dilation[axis]

    def inside(tap: int) -> range:
        shift = tap * dilation - pad
        return range(min(max(-(shift // stride), 0), outputs), min(max(-((shift - size) // stride), 0), outputs))

    seeing = list(map(inside, range(kernel)))
    edges = sorted({0, outputs, *[edge for each in seeing for edge in (each.start, each.stop)]})
    for first, stop in itertools.pairwise(edges):
        met = [tap for tap, each in enumerate(seeing) if first in each]
        taps = range(met[0], met[-1] + 1) if met else range(0)
        yield range(first, stop), taps, first * stride - pad + taps.start * dilation


@functools.lru_cache(maxsize=1024)
def _regions(window: Window, x: Shape, y: Shape, channels: int) -> Array:
    """List the regions of the output, the largest first."""
    (batch, height, width, step), (_, out_height, out_width, _), regions = x, y, []
    for (rows, runs, top), (columns, taps, left) in itertools.product(
        _spans(window, 0, height, out_height), _spans(window, 1, width, out_width)
    ):
        axes = _merged(
            (batch, height * width * step, out_height * out_width),
            (len(rows), window.stride[0] * width * step, out_width),
            (len(columns), window.stride[1] * step, 1),
        )
        if axes[2][0] < min(axes[1][0], MOST_ROWS):  # as beside a pad, where strips go down the columns
            axes[1:] = axes[2], axes[1]
        sizes, x_steps, y_steps = zip(*axes, strict=True)
        places = (top * width + left) * step, *x_steps, rows.start * out_width + columns.start, *y_steps
        tap = (runs.start * window.kernel[1] + taps.start) * channels
        regions.append(Region._make([*sizes, *places, tap, len(runs), len(taps) * channels]))
    return np.array(sorted(regions, key=lambda region: -region.lines * region.length), np.int64)


def _merged(*axes: tuple[int, int, int]) -> list[tuple[int, int, int]]:
    """Of three axes, each a size and two steps, join the last with those that follow on from it."""
    *outer, (size, x_step, y_step) = axes
    while outer and outer[-1][1:] == (size * x_step, size * y_step):
        size *= outer.pop()[0]
    return [*[(1, 0, 0)] * (2 - len(outer)), *outer, (size, x_step, y_step)]


def launch_strips(
    op: PackedConv, inputs: Sequence[Array], y: Array, threads: int, ahead: Sequence[Array] | None = None,
    is_cold: bool = True,
) -> Launch:  # fmt: skip
    """Launch `convolve_strips`. It prefetches the two arrays `ahead` if they are given, or else its own operands.

    If it `is_cold`, it first prefetches the filters.
    """
    (x, w, *terms), window = inputs, op.fused.conv.window
    (groups, _, depth, panel_width), pixels = w.shape, math.prod(y.shape[:3])
    channels, most_rows = x.shape[3] // groups, max(BLOCK_FLOATS // x.shape[3] // GRAIN, 1) * GRAIN
    regions, x_run = _regions(window, x.shape, y.shape, channels), window.dilation[0] * x.shape[2] * x.shape[3]
    if ahead is None:
        lead, written = min(most_rows, Region(*regions[0]).length) / pixels, terms[1] if terms[1:] else y
        streams = [*_stream(x, lead, 4 * (window.kernel[0] - 1) * x_run), *_stream(written, lead, 0)]
    else:
        streams = [word for array in ahead for word in (array.ctypes.data, array.nbytes)]
    arrays = x, w, scale_of(terms), *epilogue_of(op.fused, terms), y, regions
    steps = y.strides[2] // y.itemsize, x_run, window.kernel[1] * channels * panel_width
    sizes = groups, channels, y.shape[3] // groups, panel_width, depth * panel_width
    arguments = [*arrays, len(regions), np.array([*streams, is_cold], np.int64), most_rows, *steps, *sizes]
    return Launch(convolve_strips, arguments, _parts(w, y, threads))


def suits_strips(op: PackedConv, w: Array, y: Array, threads: int) -> bool:
    """Whether a convolution has strips, and enough pixels for each thread. Threads cannot share them by filters."""
    return has_strips(op, w.shape, y.shape) and math.prod(y.shape[:3]) >= GRAIN * _parts(w, y, threads)


def _parts(w: Array, y: Array, threads: int) -> int:
    return parts_for(math.prod(y.shape[:3]) * w.size / LANES / 2, threads)


def _stream(array: Array, lead: float, further: int) -> tuple[int, int]:
    """Where to start prefetching an array, a share `lead` of it and some bytes ahead of its use, and how much."""
    is_worth_it = array.size > CACHED_FLOATS and array.flags.c_contiguous
    return array.ctypes.data + int(lead * array.nbytes) + further, array.nbytes if is_worth_it else 0
