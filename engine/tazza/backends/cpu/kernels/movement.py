"""Copies and conversions."""

import itertools
from collections.abc import Callable, Sequence

import numpy as np
from llvmlite import ir

from tazza.backends.cpu.compiler.jit import Kernel
from tazza.backends.cpu.compiler.primitives import (
    FLOATS,
    I32,
    I64,
    INT,
    INT_LANES,
    VOID,
    Builder,
    Bytes,
    Emitted,
    Floats,
    Ints,
    address_of,
    copy_bytes,
    floats_at,
    int32s_at,
    ints_at,
    load,
    prefetch,
    primitive,
    store,
)
from tazza.backends.cpu.compiler.processor import LANES
from tazza.backends.cpu.compiler.tile import transpose_square
from tazza.backends.cpu.lowering.blocking import CACHED_FLOATS
from tazza.backends.cpu.runtime.launch import Launch, binds, ceil_div, parts_for, task_range
from tazza.ir import Array
from tazza.ops.shape import BroadcastTo, Cast, Concat, Copy, Split, Transpose
from tazza.ops.slicing import Pad, Slice

BYTES_PER_CYCLE = 8  # a rough speed of strided copies, for `parts_for`
BAND = 64  # rows of a transpose that move together, so that their lines stay in the cache until they are full


@Kernel
def copy_contiguous(task: Ints, target: Bytes, source: Bytes, nbytes: int) -> None:
    start, stop = task_range(task, nbytes, 64)
    copy_bytes(target + start, source + start, stop - start)


@Kernel
def copy_strided(task: Ints, target: Bytes, source: Bytes, axes: Ints, rank: int, runs: int, run_bytes: int) -> None:
    """Copy `runs` runs of `run_bytes`, each contiguous on both sides.

    `axes` holds each axis's size and its two strides, innermost first.
    """
    done, stop = task_range(task, runs, 1)
    size, target_step, source_step = axes[0], axes[1], axes[2]
    while done < stop:
        to, origin, rest = target, source, done
        for axis in range(rank):
            rest, index = rest // axes[3 * axis], rest % axes[3 * axis]
            to, origin = to + index * axes[3 * axis + 1], origin + index * axes[3 * axis + 2]
        count = min(size - done % size, stop - done)
        if run_bytes == 4 and target_step == 4 and source_step == 0:
            words, value = int32s_at(address_of(to)), int32s_at(address_of(origin))[0]
            for k in range(count):
                words[k] = value
        elif run_bytes == 4:
            for k in range(count):
                copy_bytes(to + k * target_step, origin + k * source_step, 4)
        else:
            for k in range(count):
                copy_bytes(to + k * target_step, origin + k * source_step, run_bytes)
        done += count


def _interleaver(count: int) -> Callable[..., None]:
    @primitive(VOID, FLOATS, FLOATS, INT)
    def interleave(builder: Builder, target: Emitted, source: Emitted, stride: Emitted) -> None:
        """A vector from each of `count` rows, as `LANES` rows of `count` floats."""
        rows = [load(builder, builder.gep(source, [builder.mul(I64(min(k, count - 1)), stride)])) for k in range(4)]
        both = ir.VectorType(I32, 2 * LANES)(list(range(2 * LANES)))
        halves = builder.shuffle_vector(rows[0], rows[1], both), builder.shuffle_vector(rows[2], rows[3], both)
        for first in range(0, count * LANES, LANES):
            lanes = INT_LANES([k % count * LANES + k // count for k in range(first, first + LANES)])
            store(builder, builder.gep(target, [I64(first)]), builder.shuffle_vector(*halves, lanes))

    return interleave


interleave_2, interleave_3, interleave_4 = map(_interleaver, (2, 3, 4))


@Kernel
def interleave_rows(task: Ints, target: Floats, source: Floats, count: int, rows: int, columns: int) -> None:
    """`transpose_matrices` for up to 4 columns, as in a channel shuffle or a colour image."""
    vectors = ceil_div(rows, LANES)
    start, stop = task_range(task, count * vectors, 1)
    at, row = start // vectors * rows * columns, start % vectors * LANES
    for _ in range(start, stop):
        i = min(row, rows - LANES)  # the last vector overlaps the one before
        to, origin = target + (at + i * columns), source + (at + i)
        if columns == 2:
            interleave_2(to, origin, rows)
        elif columns == 3:
            interleave_3(to, origin, rows)
        else:
            interleave_4(to, origin, rows)
        at, row = (at, row + LANES) if row + LANES < rows else (at + rows * columns, 0)


@Kernel
def transpose_matrices(task: Ints, target: Floats, source: Floats, count: int, rows: int, columns: int) -> None:
    """Fill `count` matrices of `rows` by `columns` from their transposes. Narrow ones move along their long side."""
    bands, is_large = ceil_div(rows, BAND), count * rows * columns > CACHED_FLOATS
    start, stop = task_range(task, count * bands, 1)
    for piece in range(start, stop):
        at, first = piece // bands * rows * columns, piece % bands * BAND
        to, origin, height = target + (at + first * columns), source + (at + first), min(BAND, rows - first)
        if height >= LANES and columns >= LANES:  # the last square overlaps the one before
            for column in range(0, columns, LANES):
                for row in range(0, height, LANES):
                    i, j = min(row, height - LANES), min(column, columns - LANES)
                    for k in range(LANES if is_large else 0):  # more streams than a processor follows by itself
                        prefetch(origin + ((j + k) * rows + i + BAND))
                        prefetch(to + ((i + k) * columns + j + 2 * LANES))
                    transpose_square(to + (i * columns + j), columns, origin + (j * rows + i), rows)
        elif height >= columns:
            for j in range(columns):
                for i in range(height):
                    to[i * columns + j] = origin[j * rows + i]
        else:
            for i in range(height):
                for j in range(columns):
                    to[i * columns + j] = origin[j * rows + i]


def _copy(target: Array, source: Array, threads: int) -> Launch:
    """Copy between two views of one shape, merging the axes that lie end to end in both."""
    axes = [[target.itemsize, 1, 1]]
    for size, *strides in reversed(list(zip(target.shape, target.strides, source.strides, strict=True))):
        if strides == [axes[-1][0] * stride for stride in axes[-1][1:]]:
            axes[-1][0] *= size
        elif size != 1:
            axes.append([size, *strides])
    (run_bytes, *_), *outer = axes
    parts = parts_for(target.nbytes / BYTES_PER_CYCLE, threads)
    if not outer or not target.size:
        return Launch(copy_contiguous, [target, source, target.nbytes], parts)
    if len(outer) in (2, 3):
        columns, rows, count = [*[size for size, *_ in outer], 1][:3]
        swapped = [[columns, 4, 4 * rows], [rows, 4 * columns, 4], [count, *[4 * rows * columns] * 2]]
        if run_bytes == 4 and outer == swapped[: len(outer)]:
            kernel = interleave_rows if columns <= 4 and rows >= LANES else transpose_matrices
            return Launch(kernel, [target, source, count, rows, columns], parts)
    table = np.array(outer, np.int64)
    return Launch(copy_strided, [target, source, table, len(outer), target.nbytes // run_bytes, run_bytes], parts)


@binds(Copy, Transpose, BroadcastTo, Slice)
def bind_view_copy(
    op: Copy | Transpose | BroadcastTo | Slice, inputs: Sequence[Array], outputs: Sequence[Array], threads: int
) -> Launch:
    return _copy(outputs[0], op.reference(inputs[0]), threads)  # these references give views, and touch no data


@binds(Pad)
def bind_pad(op: Pad, inputs: Sequence[Array], outputs: Sequence[Array], threads: int) -> list[Launch]:
    (x, fill), (y,) = inputs, outputs
    return [_copy(y, np.broadcast_to(fill, y.shape), threads), _copy(op.part(y), x, threads)]


@binds(Concat)
def bind_concat(op: Concat, inputs: Sequence[Array], outputs: Sequence[Array], threads: int) -> list[Launch]:
    places = np.split(outputs[0], list(itertools.accumulate(x.shape[op.axis] for x in inputs[:-1])), op.axis)
    return [_copy(place, x, threads) for place, x in zip(places, inputs, strict=True)]


@binds(Split)
def bind_split(op: Split, inputs: Sequence[Array], outputs: Sequence[Array], threads: int) -> list[Launch]:
    return [_copy(y, part, threads) for y, part in zip(outputs, op.reference(inputs[0]), strict=True)]


FLOAT, BOOL, INT32, INT64 = 0, 1, 4, 8  # kinds of element; all but the first are their sizes in bytes


@Kernel
def cast(task: Ints, source: Bytes, target: Bytes, size: int, source_kind: int, target_kind: int) -> None:
    for k in range(size):
        if source_kind == FLOAT:
            real = floats_at(address_of(source))[k]
            whole = np.int64(real)
        else:
            wide, narrow = ints_at(address_of(source)), int32s_at(address_of(source))
            whole = np.int64(wide[k] if source_kind == INT64 else narrow[k] if source_kind == INT32 else source[k])
            real = np.float32(whole)
        if target_kind == FLOAT:
            floats_at(address_of(target))[k] = real
        elif target_kind == BOOL:
            target[k] = real != 0
        elif target_kind == INT32:
            int32s_at(address_of(target))[k] = whole
        else:
            ints_at(address_of(target))[k] = whole


@binds(Cast)
def bind_cast(op: Cast, inputs: Sequence[Array], outputs: Sequence[Array], threads: int) -> Launch:
    kinds = [FLOAT if array.dtype.kind == "f" else array.itemsize for array in (*inputs, *outputs)]
    return Launch(cast, [*inputs, *outputs, outputs[0].size, *kinds])
