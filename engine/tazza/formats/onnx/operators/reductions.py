"""Sums, extremes, softmax and normalisation along axes."""

import itertools
import math
from collections.abc import Callable, Sequence

import numpy as np

from tazza import ops
from tazza.formats.onnx.call import Call, converts, resolve_axes
from tazza.formats.onnx.operators.tools import absolute, along, combine, compare, each, move_axis, where
from tazza.ir import Value, constant
from tazza.ops.accumulate import Combination, CumSum, Reduce
from tazza.ops.checks import resolve_axis
from tazza.ops.elementary import Exp, IfEqual, Log
from tazza.ops.layer_norm import LayerNorm
from tazza.ops.probability import Softmax
from tazza.ops.shape import ReduceSum, broadcast_to, cast, flatten, reshape
from tazza.ops.slicing import around, flip

Axes = Sequence[int]


def reduced(how: Combination, x: Value, axes: Axes) -> Value:
    """The axes stay, with size 1."""
    if x.dtype == bool:
        return cast(ops.relu(reduced(how, cast(x), axes)), bool)
    start = 0
    for is_chosen, run in itertools.groupby(axis in axes for axis in range(len(x.shape))):
        stop = start + len(list(run))
        if is_chosen:
            x = _reduced_run(how, x, start, stop)
        start = stop
    return x


def _reduced_run(how: Combination, x: Value, start: int, stop: int) -> Value:
    sizes, shape = around(x.shape, start, stop), (*x.shape[:start], *[1] * (stop - start), *x.shape[stop:])
    if sizes[1] == 0:
        low, high = (-math.inf, math.inf) if x.type.is_float else (np.iinfo(x.dtype).min, np.iinfo(x.dtype).max)
        return broadcast_to(constant({"add": 0, "multiply": 1, "maximum": low, "minimum": high}[how], x.dtype), shape)
    if sizes[1] == 1:
        return x
    return (
        ReduceSum(start, stop)(x)
        if how == "add" and x.type.is_float
        else reshape(Reduce(how)(reshape(x, sizes)), shape)
    )


def _sum(x: Value, axes: Axes) -> Value:
    return reduced("add", x, axes)


def _mean(x: Value, axes: Axes) -> Value:
    if len(x.shape) == 4 and sorted(axes) == [2, 3] and x.type.is_float and x.type.size:
        return ops.average_pool(x)  # how PyTorch's newer exporter writes global pooling
    return combine("div", _sum(x, axes), math.prod(x.shape[axis] for axis in axes))


def _log_sum_exp(x: Value, axes: Axes) -> Value:
    top = reduced("maximum", x, axes)
    shift = each(IfEqual(), absolute(top), math.inf, 0, top)
    return ops.add(Log()(_sum(Exp()(ops.sub(x, shift)), axes)), shift)


def _reduction(function: Callable[[Value, Axes], Value]) -> Callable[..., Value]:
    def convert(call: Call, x: Value, axes: Value | None = None) -> Value:
        chosen = resolve_axes(call.numbers(axes, "axes"), len(x.shape))
        if not chosen and not call("noop_with_empty_axes"):
            chosen = list(range(len(x.shape)))
        return _kept(call, function(x, chosen), chosen)

    return convert


def _kept(call: Call, y: Value, axes: Axes) -> Value:
    return y if call("keepdims") else reshape(y, [size for axis, size in enumerate(y.shape) if axis not in axes])


REDUCTIONS: dict[str, Callable[[Value, Axes], Value]] = {
    "ReduceSum": _sum,
    "ReduceMean": _mean,
    "ReduceProd": lambda x, axes: reduced("multiply", x, axes),
    "ReduceMax": lambda x, axes: reduced("maximum", x, axes),
    "ReduceMin": lambda x, axes: reduced("minimum", x, axes),
    "ReduceL1": lambda x, axes: _sum(absolute(x), axes),
    "ReduceL2": lambda x, axes: ops.sqrt(_sum(combine("mul", x, x), axes)),
    "ReduceSumSquare": lambda x, axes: _sum(combine("mul", x, x), axes),
    "ReduceLogSum": lambda x, axes: Log()(_sum(x, axes)),
    "ReduceLogSumExp": _log_sum_exp,
}
for name, function in REDUCTIONS.items():
    converts(name)(_reduction(function))


def _place_of(how: Combination) -> Callable[..., Value]:
    def convert(call: Call, x: Value) -> Value:
        axis, is_last = call.axis(x), call("select_last_index")
        best, places = reduced(how, x, [axis]), along(call.constant(call.count_to(x.shape[axis])), axis, len(x.shape))
        loses = compare("less", x, best) if how == "maximum" else compare("less", best, x)
        candidates = where(loses, 0 if is_last else x.shape[axis], places)
        return _kept(call, reduced("maximum" if is_last else "minimum", candidates, [axis]), [axis])

    return convert


converts("ArgMax")(_place_of("maximum"))
converts("ArgMin")(_place_of("minimum"))


@converts("CumSum")
def _cumulative_sum(call: Call, x: Value, along_axis: Value) -> Value:
    axis = resolve_axis(call.number(along_axis), len(x.shape))
    rows = reshape(flip(x, axis) if call("reverse") else x, around(x.shape, axis, axis + 1))
    if call("exclusive") and x.type.size:
        first = broadcast_to(constant(0, x.dtype), (rows.shape[0], 1, rows.shape[2]))
        rows = ops.concat([first, ops.split(rows, [rows.shape[1] - 1, 1], 1)[0]], 1)
    sums = reshape(CumSum()(rows), x.shape)
    return flip(sums, axis) if call("reverse") else sums


def _softmax(op: Softmax) -> Callable[..., Value]:
    def convert(call: Call, x: Value) -> Value:
        axis, last = call.axis(x), len(x.shape) - 1
        if call.opset < 13:  # it took all the dimensions from the axis on together
            return reshape(op(flatten(x, axis)), x.shape)
        moved = move_axis(x, axis, last)
        return move_axis(reshape(op(flatten(moved, last)), moved.shape), last, axis)

    return convert


converts("Softmax")(_softmax(Softmax()))
converts("LogSoftmax")(_softmax(Softmax(log=True)))


def _normalised(op: LayerNorm, x: Value, axis: int, *terms: Value) -> Value:
    """`terms` are the scale and the bias, or some of them."""
    scale, bias = (*terms, *[constant(1, x.dtype), constant(0, x.dtype)][len(terms) :])
    vectors = [reshape(broadcast_to(term, x.shape[axis:]), (math.prod(x.shape[axis:]),)) for term in (scale, bias)]
    return reshape(op(flatten(x, axis), *vectors), x.shape)


@converts("LayerNormalization", stash_type=(1,))
def _layer_norm(call: Call, x: Value, scale: Value, bias: Value | None = None) -> Sequence[Value]:
    op, axis, terms = LayerNorm(call("epsilon")), call.axis(x), [scale, bias] if bias else [scale]
    if all(len(term.shape) <= len(x.shape) - axis for term in terms):
        y = _normalised(op, x, axis, *terms)
    else:
        y = ops.add(ops.mul(_normalised(op, x, axis), scale), bias or 0)
    shape = (*x.shape[:axis], *[1] * (len(x.shape) - axis))
    return [y, *[reshape(cast(statistic), shape) for statistic in op.statistics(flatten(x, axis))]]


@converts("InstanceNormalization")
def _instance_norm(call: Call, x: Value, scale: Value, bias: Value) -> Value:
    normal, rank = _normalised(LayerNorm(call("epsilon")), x, 2), len(x.shape)
    return ops.add(ops.mul(normal, along(scale, 1, rank)), along(bias, 1, rank))


@converts("LpNormalization", p=(1, 2))
def _lp_norm(call: Call, x: Value) -> Value:
    length = REDUCTIONS[f"ReduceL{call('p')}"](x, [call.axis(x)])
    return ops.div(x, each(IfEqual(), length, 0, 1, length))
