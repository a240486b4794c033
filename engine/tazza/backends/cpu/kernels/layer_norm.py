"""Layer and RMS normalisation. A row is read from memory once, and its later passes find it in the cache."""

import math
from collections.abc import Sequence

import numpy as np

from tazza.backends.cpu.compiler.jit import Kernel, inline
from tazza.backends.cpu.compiler.primitives import (
    Floats,
    Ints,
    Vector,
    address_of,
    if_first,
    lane_sum,
    load,
    load_first,
    prefetch,
    splat,
    store_first,
)
from tazza.backends.cpu.compiler.processor import LANES
from tazza.backends.cpu.kernels.norm import SPAN_ROWS, join_sums
from tazza.backends.cpu.kernels.reduce import SPAN, row_sum
from tazza.backends.cpu.runtime.launch import PART, Launch, binds, parts_for, scratch, task_range
from tazza.ir import Array
from tazza.ops.layer_norm import LayerNorm, NormGrad, RMSNorm

# Each pass takes a band of rows, so that their sums overlap in time. The band stays in the first-level cache.
BAND_ROWS, BAND_FLOATS = 8, 3072


@inline
def square_sum(x: Floats, mean: Vector, width: int) -> float:
    """Sum the squares around the mean, so that a large mean costs no precision."""
    whole, rest = width - width % LANES, width % LANES
    last = if_first(rest, load_first(x + whole, rest) - mean, 0.0)
    sums, others, total = last * last, splat(0.0), 0.0
    for first in range(0, max(whole, 1), SPAN):
        for j in range(first, min(first + SPAN, whole), LANES):
            centred = load(x + j) - mean
            sums, others = others, sums + centred * centred  # two chains of sums, which run side by side
        total += lane_sum(sums + others)
        sums = others = splat(0.0)
    return total


@Kernel
def normalise_rows(
    task: Ints, x: Floats, scale: Floats, bias: Floats, y: Floats, rows: int, width: int, epsilon: float
) -> None:
    """Layer normalisation or, without a bias, RMS normalisation."""
    start, stop = task_range(task, rows, 1)
    share, band = 1 / width, max(min(BAND_FLOATS // width, BAND_ROWS), 1)
    means, variances = scratch(task), scratch(task) + BAND_ROWS
    for first in range(start, stop, band):
        rows = min(band, stop - first)
        sources, targets = x + first * width, y + first * width
        for r in range(rows):
            means[r] = row_sum(sources + r * width, width) * share if address_of(bias) else 0.0
        for r in range(rows):
            variances[r] = square_sum(sources + r * width, splat(means[r]), width) * share + epsilon
        for r in range(rows):
            source, target = sources + r * width, targets + r * width
            mean, inverse = splat(means[r]), splat(1 / np.sqrt(variances[r]))
            for j in range(0, width, LANES):
                count = width - j
                prefetch(source + (band * width + j))
                shift = load_first(bias + j, count) if address_of(bias) else splat(0.0)
                normal = (load_first(source + j, count) - mean) * inverse
                store_first(target + j, normal * load_first(scale + j, count) + shift, count)


@binds(LayerNorm, RMSNorm)
def bind_norm(op: LayerNorm | RMSNorm, inputs: Sequence[Array], outputs: Sequence[Array], threads: int) -> Launch:
    (y,), operands = outputs, [*inputs, None][:3]
    return Launch(normalise_rows, [*operands, y, *y.shape, op.epsilon], parts_for(24 * y.size / LANES, threads))


@Kernel
def norm_gradient(
    task: Ints, x: Floats, scale: Floats, dy: Floats, dx: Floats, partial: Floats,
    rows: int, width: int, centred: int, epsilon: float,
) -> None:  # fmt: skip
    """Write `dx`, and leave this part's sums for the scale and the bias in `partial`, as `join_sums` takes them."""
    start, stop = task_range(task, rows, 1)
    totals, share = partial + task[PART] * 4 * width, 1 / width
    dscale, dbias = totals + 2 * width, totals + 3 * width
    for j in range(4 * width):
        totals[j] = 0
    for row in range(start, stop):
        at = row * width
        mean = splat(row_sum(x + at, width) * share if centred else 0.0)
        square_total, plain_total, product_total = 0.0, 0.0, 0.0
        for first in range(0, width, SPAN):
            squares = plain = products = splat(0.0)
            for j in range(first, min(first + SPAN, width), LANES):
                count = min(width - j, LANES)
                apart = if_first(count, load_first(x + (at + j), count) - mean, 0.0)
                dnormal = load_first(dy + (at + j), count) * load_first(scale + j, count)
                squares, plain, products = squares + apart * apart, plain + dnormal, products + dnormal * apart
            square_total += lane_sum(squares)
            plain_total += lane_sum(plain)
            product_total += lane_sum(products)
        factor = 1 / math.sqrt(square_total * share + epsilon)
        inverse, along = splat(factor), splat(product_total * share * factor)
        offset = splat(plain_total * share if centred else 0.0)
        for j in range(0, width, LANES):
            count = width - j
            prefetch(x + (at + 2 * width + j))
            prefetch(dy + (at + 2 * width + j))
            normal, given = (load_first(x + (at + j), count) - mean) * inverse, load_first(dy + (at + j), count)
            own = given * load_first(scale + j, count) - offset - normal * along
            store_first(dx + (at + j), own * inverse, count)
            store_first(dscale + j, load_first(dscale + j, count) + given * normal, count)
            store_first(dbias + j, load_first(dbias + j, count) + given, count)
        if (row + 1) % SPAN_ROWS == 0 or row + 1 == stop:
            for j in range(2 * width):
                totals[j], dscale[j] = totals[j] + dscale[j], 0


@binds(NormGrad)
def bind_norm_gradient(op: NormGrad, inputs: Sequence[Array], outputs: Sequence[Array], threads: int) -> list[Launch]:
    dx, dscale, dbias = [*outputs, np.empty_like(outputs[1])][:3]
    (rows, width), parts = dx.shape, parts_for(32 * dx.size / LANES, threads)
    partial = np.zeros((parts, 4, width), np.float32)
    return [
        Launch(norm_gradient, [*inputs, dx, partial, rows, width, op.centred, op.epsilon], parts),
        Launch(join_sums, [partial, dscale, dbias, parts, width]),
    ]
