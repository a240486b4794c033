"""Batch norm's sums, and local response normalisation, with the channels last."""

from collections.abc import Sequence

import numpy as np

from tazza.backends.cpu.compiler.jit import Kernel, inline
from tazza.backends.cpu.compiler.primitives import (
    Floats,
    Ints,
    Vector,
    load,
    load_first,
    prefetch,
    splat,
    sqrt,
    store,
    store_first,
)
from tazza.backends.cpu.compiler.processor import LANES
from tazza.backends.cpu.runtime.launch import (
    PART,
    SCRATCH_FLOATS,
    Launch,
    binds,
    ceil_div,
    parts_for,
    scratch,
    task_range,
)
from tazza.errors import LimitError
from tazza.ir import Array
from tazza.ops.norm import LRN, LRNGrad
from tazza.passes.batch_norm import CentredSums

MAX_CHANNELS = SCRATCH_FLOATS // 4  # LRN keeps a pixel in scratch memory, with padding of up to twice its channels
BAND_ROWS = 8  # summed in registers, so that the sums in memory are touched once for several rows
SPAN_ROWS = 512  # summed apart from the total, since a float32 sum stops growing once its terms are small beside it


@Kernel
def centred_sums(
    task: Ints, a: Floats, a_centre: Floats, b: Floats, b_centre: Floats, partial: Floats, rows: int, width: int
) -> None:
    """Sum `a - a_centre`, and its product with `b - b_centre`, down each column.

    Each part leaves four rows in `partial`: its two sums, and those of the span that it is in.
    """
    start, stop = task_range(task, rows, BAND_ROWS)
    totals = partial + task[PART] * 4 * width
    spans, ahead = totals + 2 * width, BAND_ROWS * ceil_div(128, max(width, 1))
    for j in range(4 * width):
        totals[j] = 0
    for span in range(start, stop, SPAN_ROWS):
        for band in range(span, min(span + SPAN_ROWS, stop), BAND_ROWS):
            for j in range(0, width, LANES):
                count, plain, products = width - j, splat(0.0), splat(0.0)
                a_middle, b_middle = load_first(a_centre + j, count), load_first(b_centre + j, count)
                for row in range(band, min(band + BAND_ROWS, stop)):
                    prefetch(a + ((row + ahead) * width + j))
                    prefetch(b + ((row + ahead) * width + j))
                    term = load_first(a + (row * width + j), count) - a_middle
                    plain += term
                    products += term * (load_first(b + (row * width + j), count) - b_middle)
                store_first(spans + j, load_first(spans + j, count) + plain, count)
                store_first(spans + (width + j), load_first(spans + (width + j), count) + products, count)
        for j in range(2 * width):
            totals[j], spans[j] = totals[j] + spans[j], 0


@Kernel
def join_sums(task: Ints, partial: Floats, plain: Floats, products: Floats, parts: int, width: int) -> None:
    """Add up the parts' sums that `centred_sums` left."""
    for j in range(width):
        plain[j], products[j] = partial[j], partial[width + j]
    for part in range(1, parts):
        for j in range(width):
            plain[j] += partial[4 * part * width + j]
            products[j] += partial[(4 * part + 1) * width + j]


@binds(CentredSums)
def bind_centred_sums(op: CentredSums, inputs: Sequence[Array], outputs: Sequence[Array], threads: int) -> list[Launch]:
    (rows, width), parts = inputs[0].shape, parts_for(4 * inputs[0].size / LANES, threads)
    partial = np.zeros((parts, 4, width), np.float32)
    return [
        Launch(centred_sums, [*inputs, partial, rows, width], parts),
        Launch(join_sums, [partial, *outputs, parts, width]),
    ]


@inline
def inverse_power(x: Vector, beta: float, spare: Floats) -> Vector:
    if beta == 0.75:  # as nearly every model has it
        root = sqrt(x)
        return 1.0 / (root * sqrt(root))
    store(spare, x)
    for lane in range(LANES):
        spare[lane] = spare[lane] ** -beta
    return load(spare)


@inline
def neighbourhood(padded: Floats, size: int) -> Vector:
    """Sum a window of `size` channels for each lane."""
    total = splat(0.0)
    for k in range(size):
        total += load(padded + k)
    return total


@inline
def zero_padded(spare: Floats, channels: int, size: int) -> Floats:
    for k in range(channels + size + 3 * LANES):
        spare[k] = 0
    return spare + LANES


@Kernel
def lrn(
    task: Ints, x: Floats, y: Floats, scale: Floats, pixels: int, channels: int, size: int,
    alpha: float, beta: float, bias: float,
) -> None:  # fmt: skip
    start, stop = task_range(task, pixels, 1)
    squares = zero_padded(scratch(task), channels, size)
    for at in range(start * channels, stop * channels, channels):
        for k in range(0, channels, LANES):
            value = load_first(x + (at + k), channels - k)
            store(squares + (size // 2 + k), value * value)
        for k in range(0, channels, LANES):
            count, base = channels - k, bias + alpha * neighbourhood(squares + k, size)
            store_first(scale + (at + k), base, count)
            store_first(y + (at + k), load_first(x + (at + k), count) * inverse_power(base, beta, scratch(task)), count)


@Kernel
def lrn_gradient(
    task: Ints, x: Floats, scale: Floats, dy: Floats, dscale: Floats, dx: Floats, pixels: int, channels: int, size: int,
    alpha: float, beta: float,
) -> None:  # fmt: skip
    start, stop = task_range(task, pixels, 1)
    through_scale = zero_padded(scratch(task), channels, size)
    for at in range(start * channels, stop * channels, channels):
        for k in range(0, channels, LANES):
            count, base = channels - k, load_first(scale + (at + k), channels - k)
            direct = load_first(dy + (at + k), count) * inverse_power(base, beta, scratch(task))
            total = load_first(dscale + (at + k), count) - beta * direct * load_first(x + (at + k), count) / base
            store_first(dx + (at + k), direct, count)
            store_first(through_scale + (size // 2 + k), total, count)
        for k in range(0, channels, LANES):
            count, spread = channels - k, 2 * alpha * neighbourhood(through_scale + k, size)
            store_first(
                dx + (at + k), load_first(dx + (at + k), count) + load_first(x + (at + k), count) * spread, count
            )


@binds(LRN, LRNGrad)
def bind_lrn(op: LRN | LRNGrad, inputs: Sequence[Array], outputs: Sequence[Array], threads: int) -> Launch:
    x, (kernel, bias) = inputs[0], (lrn, [op.bias]) if isinstance(op, LRN) else (lrn_gradient, [])
    if x.shape[3] > MAX_CHANNELS:
        raise LimitError(f"{op.label}: {x.shape[3]:,} channels are past the limit of {MAX_CHANNELS:,}")
    size = min(op.size, 2 * x.shape[3] + 1)  # a wider one adds only zeros
    numbers = x[..., 0].size, x.shape[3], size, op.alpha / op.size, op.beta, *bias
    return Launch(kernel, [*inputs, *outputs, *numbers], parts_for(30 * x.size / LANES, threads))
