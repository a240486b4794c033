"""Operators that pick, pad or place elements by their indices."""

import functools
import math
from collections.abc import Sequence

import numpy as np

from tazza.errors import ModelError
from tazza.formats.onnx.call import Call, converts, resolve_axes
from tazza.formats.onnx.limits import Unsupported
from tazza.formats.onnx.operators.tools import along, combine, compare, take, where
from tazza.ir import INT64, Shape, Value, constant
from tazza.ops.checks import resolve_axis
from tazza.ops.embedding import ScatterRows, gather
from tazza.ops.shape import cast, reshape
from tazza.ops.slicing import Pad, Slice, sliced


@converts("Slice")
def _slice(call: Call, x: Value, *given: Value | None) -> Value:
    starts, ends, axes, steps = map(call.numbers, [*given, *[None] * 4], ["starts", "ends", "axes", "steps"])
    ranges = [range(size) for size in x.shape]
    chosen = resolve_axes(axes or range(len(starts)), len(x.shape))
    for axis, start, end, step in zip(chosen, starts, ends, steps or [1] * len(starts), strict=True):
        part = ranges[axis][max(start, -x.shape[axis]) : end : step]  # unlike Python, ONNX never starts before 0
        ranges[axis] = part if part[1:] else range(part.start, part.start + 1) if part else range(0)
    return x if ranges == [range(size) for size in x.shape] else Slice(tuple(ranges))(x)


@converts("Gather")
def _gather(call: Call, x: Value, indices: Value) -> Value:
    axis, fixed = call.axis(x), call.known.fixed(indices)
    if fixed is None or fixed.size != 1 or not -x.shape[axis] <= fixed.item() < x.shape[axis]:
        return take(x, indices, axis)
    index = fixed.item() % x.shape[axis]
    return reshape(sliced(x, axis, range(index, index + 1)), (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]))


def _offsets(call: Call, shape: Shape, coordinates: Sequence[Value]) -> Value:
    """Flat indices into `shape`. Looking a coordinate up checks its range, and counts a negative one from the end."""
    tables = [call.constant(call.count_to(size) * math.prod(shape[axis + 1 :])) for axis, size in enumerate(shape)]
    parts = [gather(table, each) for table, each in zip(tables, coordinates, strict=True)]
    return functools.reduce(functools.partial(combine, "add"), parts)


def _positions(call: Call, shape: Shape, axis: int) -> Value:
    return along(call.constant(call.count_to(shape[axis])), axis, len(shape))


def _element_offsets(call: Call, x: Value, indices: Value) -> Value:
    axis = call.axis(x)
    places = [indices if k == axis else _positions(call, indices.shape, k) for k in range(len(indices.shape))]
    return _offsets(call, x.shape, places)


def _rows_and_offsets(call: Call, x: Value, indices: Value) -> tuple[Value, Value]:
    """`x` with the axes that the index tuples address merged into one, and an index into that for each tuple."""
    (*outer, count), shared = indices.shape, call("batch_dims", 0)
    if shared < 0 or x.shape[:shared] != indices.shape[:shared] or not 0 < count <= len(x.shape) - shared:
        raise ModelError(f"indices of {indices.type} do not suit {x.type}")
    places = [_positions(call, tuple(outer), k) for k in range(shared)]
    places += [reshape(sliced(indices, len(outer), range(k, k + 1)), outer) for k in range(count)]
    addressed, rest = x.shape[: len(places)], x.shape[len(places) :]
    return reshape(x, (math.prod(addressed), *rest)), _offsets(call, addressed, places)


@converts("GatherElements")
def _gather_elements(call: Call, x: Value, indices: Value) -> Value:
    return take(reshape(x, (x.type.size,)), _element_offsets(call, x, indices))


@converts("GatherND")
def _gather_nd(call: Call, x: Value, indices: Value) -> Value:
    return take(*_rows_and_offsets(call, x, indices))


def _scattered(call: Call, rows: Value, offsets: Value, updates: Value) -> Value:
    if not rows.type.is_float:
        raise Unsupported(f"of {rows.dtype}")
    return ScatterRows(accumulate=call("reduction") == "add")(rows, offsets, updates)


@converts("Scatter", "ScatterElements", reduction=("none", "add"))
def _scatter_elements(call: Call, x: Value, indices: Value, updates: Value) -> Value:
    return reshape(_scattered(call, reshape(x, (x.type.size,)), _element_offsets(call, x, indices), updates), x.shape)


@converts("ScatterND", reduction=("none", "add"))
def _scatter_nd(call: Call, x: Value, indices: Value, updates: Value) -> Value:
    return reshape(_scattered(call, *_rows_and_offsets(call, x, indices), updates), x.shape)


def padded(x: Value, pads: Sequence[tuple[int, int]], fill: Value) -> Value:
    ranges = tuple(range(before, before + size) for size, (before, _) in zip(x.shape, pads, strict=True))
    shape = tuple(size + sum(pair) for size, pair in zip(x.shape, pads, strict=True))
    return x if shape == x.shape else Pad(ranges, shape)(x, fill)


@converts("Pad", mode=("constant", "edge", "reflect", "wrap"))
def _pad(
    call: Call, x: Value, pads: Value | None = None, fill: Value | None = None, axes: Value | None = None
) -> Value:
    sizes, chosen = call.numbers(pads, "pads"), resolve_axes(call.numbers(axes) or range(len(x.shape)), len(x.shape))
    pairs = [(0, 0)] * len(x.shape)
    for axis, before, after in zip(chosen, sizes[: len(chosen)], sizes[len(chosen) :], strict=True):
        size, kept = x.shape[axis] + before + after, range(max(-before, 0), x.shape[axis] + min(after, 0))
        if size < 0:
            raise ModelError(f"pads of {before} and {after} remove more than axis {axis} of {x.type} has")
        x = sliced(x, axis, kept or range(0))
        pairs[axis] = (max(before, 0), max(after, 0)) if kept else (size, 0)
    if call("mode") == "constant":
        return padded(x, pairs, reshape(fill, ()) if fill and fill.type.size else constant(call("value", 0), x.dtype))
    for axis, (size, pair) in enumerate(zip(x.shape, pairs, strict=True)):
        if any(pair):
            x = take(x, call.constant(np.pad(call.count_to(size + sum(pair))[:size], pair, call("mode"))), axis)
    return x


@converts("Trilu")
def _trilu(call: Call, x: Value, k: Value | None = None) -> Value:
    columns, rows = _positions(call, x.shape[-2:], 1), _positions(call, x.shape[-2:], 0)
    diagonals, shift = combine("sub", columns, rows), reshape(k, ()) if k else 0
    return where(compare("less", diagonals, shift) if call("upper") else compare("less", shift, diagonals), 0, x)


@converts("OneHot")
def _one_hot(call: Call, indices: Value, depth: Value, values: Value) -> Value:
    size, axis = int(call.number(depth)), resolve_axis(call("axis"), len(indices.shape) + 1)
    wanted = reshape(cast(indices, INT64), (*indices.shape[:axis], 1, *indices.shape[axis:]))
    if call.opset >= 11:
        wanted = where(compare("less", wanted, 0), combine("add", wanted, size), wanted)
    off, on = (reshape(sliced(values, 0, range(k, k + 1)), ()) for k in range(2))
    return where(compare("equal", wanted, along(call.constant(call.count_to(size)), axis, len(wanted.shape))), on, off)
