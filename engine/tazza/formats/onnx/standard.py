"""The engine's operators in terms of ONNX's, or of simpler ones of its own."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import helper

from tazza import ops
from tazza.formats.onnx.operators.recurrent import swap_gates
from tazza.ir import (
    FLOAT32,
    INT32,
    INT64,
    Constant,
    Function,
    Node,
    Op,
    Readers,
    TensorType,
    Uses,
    Value,
    ancestors,
    constant,
)
from tazza.ops import accumulate, activation, convolution, elementary, embedding, linalg, loss, norm, pool, slicing
from tazza.ops import shape as shaping
from tazza.ops.attention import Attention, UpdateCache
from tazza.ops.elementary import if_equal
from tazza.ops.elementwise import Add, Clip, Div, Elementwise, Mul, Relu, Sqrt, Sub, if_less, with_numbers
from tazza.ops.integer import Integer, integer
from tazza.ops.layer_norm import LayerNorm, RMSNorm
from tazza.ops.probability import Softmax
from tazza.ops.rotary import Rotary, RotaryTables
from tazza.ops.shape import Reshape, Split, broadcast_shape, broadcast_to, cast, reshape, sum_to, transpose, zeros
from tazza.ops.window import ImageOp, Window
from tazza.recurrent.cell import LSTMLayer, LSTMUnit

Parts = Value | Sequence[Value | None] | None
BOOL = np.dtype("bool")


@dataclass(frozen=True)
class Standard(Op):
    """One node of ONNX. `gaps` are the places of the optional inputs that it leaves out."""

    kind: str
    attributes: tuple[tuple[str, Any], ...]
    types: tuple[TensorType, ...]
    gaps: tuple[int, ...]

    def infer(self, *inputs: TensorType) -> tuple[TensorType, ...]:
        return self.types


def standard(
    kind: str, types: Sequence[TensorType], *inputs: Value | Sequence[int] | None, **attributes: Any
) -> Sequence[Value]:
    op = Standard(kind, tuple(attributes.items()), tuple(types), tuple(k for k, x in enumerate(inputs) if x is None))
    return op.apply(*[x if isinstance(x, Value) else constant(x, INT64) for x in inputs if x is not None])


def recognised(node: Node, uses: Uses) -> Parts:
    """Groups of operators that ONNX has as one, and that other runtimes only fuse in that form."""
    match node:
        case Node(Add(), (Value(Node(linalg.MatMul(ta, tb), (a, b))) as y, bias)) if uses[y] == 1:
            if bias.shape == y.shape[1:]:
                return standard("Gemm", node.types, a, b, bias, transA=int(ta), transB=int(tb))
        case Node(Add(), (Value(Node(Mul(), (Value(Node(Sub(), (x, mean))), factor))), bias)):
            vectors = [y.node.inputs[0] for y in (factor, bias, mean) if isinstance(y.node.op, Reshape)]
            per_channel = x.shape[1:2] + (1,) * len(x.shape[2:])
            if len(vectors) == 3 and {y.shape for y in (factor, bias, mean)} == {per_channel}:
                return _batch_norm(x, *vectors)
    return None


def _batch_norm(x: Value, factor: Value, bias: Value, mean: Value) -> Parts:
    match factor.node:
        case Node(
            Div(False), (scale, Value(Node(Sqrt(), (Value(Node(Add(), (variance, Value(Node(Constant() as e))))),))))
        ):
            vectors = scale, bias, mean, variance
            if e.type.size == 1 and {each.shape for each in vectors} == {x.shape[1:2]}:
                return standard("BatchNormalization", [x.type], x, *vectors, epsilon=e.reference().item())
    return None


def in_standard_terms(node: Node, readers: Readers) -> Parts:
    """None for an operator that only training uses."""
    same = functools.partial(_same, node)
    match node.op, node.inputs:
        case shaping.Copy() | shaping.After(), (x, *_):
            return x
        case shaping.Cast(dtype), _:
            return same("Cast", to=helper.np_dtype_to_tensor_dtype(dtype))
        case Reshape(shape), _:
            return same("Reshape", shape, allowzero=int(0 in shape))
        case shaping.Transpose(axes), _:
            return same("Transpose", perm=axes)
        case shaping.Concat(axis), _:
            return same("Concat", axis=axis)
        case Split(sizes, axis), _:
            return same("Split", sizes, axis=axis)
        case shaping.BroadcastTo(shape), _:
            return same("Expand", shape)
        case shaping.ReduceSum(start, stop), _:
            return same("ReduceSum", range(start, stop), noop_with_empty_axes=1)
        case slicing.Slice(ranges), _:
            bounds = [(r.start, r.stop if r.stop >= 0 else -(2**63), r.step) if r else (0, 0, 1) for r in ranges]
            starts, ends, steps = zip(*bounds, strict=True)
            return same("Slice", starts, ends, range(len(ranges)), steps)
        case slicing.Pad(ranges, shape), (x, fill) if all(r.step == 1 for r in ranges):
            after = [size - r.start - len(r) for r, size in zip(ranges, shape, strict=True)]
            return standard("Pad", node.types, x, [*[r.start for r in ranges], *after], fill)
        case slicing.Take() | embedding.Gather(), _:
            return same("Gather", axis=int(isinstance(node.op, slicing.Take)))
        case embedding.ScatterRows(adds), (table, indices, values):
            tuples = reshape(cast(indices, INT64), (*indices.shape, 1))
            return standard("ScatterND", node.types, table, tuples, values, reduction="add" if adds else "none")
        case embedding.Sinusoid(size, alpha, amplitude, dtype), (positions,):
            k, places = np.arange(size), reshape(cast(positions, "float64"), (*positions.shape, 1))
            angles = ops.add(ops.div(places, constant(alpha ** (k / size), "d")), constant(k % 2 * np.pi / 2, "d"))
            return cast(ops.mul(elementary.Sin()(angles), amplitude), dtype)
        case accumulate.Reduce(how), _:
            return same("Reduce" + {"add": "Sum", "multiply": "Prod", "maximum": "Max", "minimum": "Min"}[how], [1])
        case accumulate.CumSum(), _:
            return same("CumSum", constant(1, INT64))
        case Integer("less" | "equal" as relation), (a, b):
            return cast(_broadcasting(relation.title(), a, b, dtype=BOOL), INT64)
        case Integer(operation), _:
            return same(operation[:3].title())
        case linalg.MatMul(transpose_a, transpose_b), _:
            return same("Gemm", transA=int(transpose_a), transB=int(transpose_b))
        case linalg.BatchedMatMul(transpose_b), (a, b):
            return standard("MatMul", node.types, a, transpose(b, (0, 2, 1)) if transpose_b else b)
        case Attention() as op, _ if not readers[node.outputs[1]]:
            return op.explicit(*node.inputs), None
        case UpdateCache(), (cache, new, position):
            swapped = 1, 0, *range(2, len(cache.shape))
            places = integer("add", reshape(cast(position, INT64), ()), constant(range(new.shape[1]), INT64))
            updated = embedding.ScatterRows()(transpose(cache, swapped), places, transpose(new, swapped))
            return transpose(updated, swapped)
        case Softmax(log), _:
            return same("LogSoftmax" if log else "Softmax", axis=1)
        case LayerNorm(epsilon), _:
            return same("LayerNormalization", axis=1, epsilon=float(epsilon))
        case RMSNorm() as op, (x, scale):
            return x * op.factors(x) * scale
        case Rotary() as op, _:
            return op.composed(*node.inputs)
        case RotaryTables() as op, (positions,):
            angles = cast(positions, "float64")[..., None] * op.frequencies
            return [cast(wave(angles), op.dtype) for wave in (elementary.Cos(), elementary.Sin())]
        case Elementwise() as op, _:
            return _elementwise(op, node)
        case ImageOp() as op, _:
            return _image(op, node)
        case norm.BatchNorm() as op, _:
            return _batch_statistics(op, *node.inputs)
        case loss.Labelled() as op, (x, labels):
            return _labelled(op, x, labels)
        case LSTMUnit() as op, _:
            return _lstm_unit(op, *node.inputs)
        case LSTMLayer() as op, _:
            return _whole_lstm(op, node, readers) or op.as_loop(*node.inputs)
    return None


def _same(node: Node, kind: str, *more: Value | Sequence[int], **attributes: Any) -> Sequence[Value]:
    return standard(kind, node.types, *node.inputs, *more, **attributes)


def _broadcasting(kind: str, *xs: Value, dtype: np.dtype[Any] | None = None) -> Value:
    shape = functools.reduce(functools.partial(broadcast_shape, Add()), [x.shape for x in xs])
    return standard(kind, [TensorType(shape, xs[-1].dtype if dtype is None else dtype)], *xs)[0]


def _elementwise(op: Elementwise, node: Node) -> Parts:
    match op:
        case Relu() | activation.HardSwish():
            return _same(node, op.label)
        case elementary.Maximum() | elementary.Minimum():
            return _same(node, op.label[:3])
        case Clip(low, high):
            return _same(node, "Clip", *[constant(bound, node.output.dtype) for bound in (low, high)])
        case activation.LeakyRelu(slope):
            return _same(node, "LeakyRelu", alpha=float(slope))
        case activation.HardSigmoid(slope, offset):
            return _same(node, "HardSigmoid", alpha=float(slope), beta=float(offset))
        case activation.Gelu(approximate):
            return _same(node, "Gelu", approximate="tanh" if approximate else "none")
    results = op.formula(_Math(node.output.dtype), *map(_Term, node.inputs))
    return [each.value for each in results] if op.output_count > 1 else results.value


def _arithmetic(kind: str, swapped: bool = False) -> Callable[["_Term", Any], "_Term"]:
    return lambda a, b: _Math(a.value.dtype).apply(kind, *((b, a) if swapped else (a, b)))


@dataclass(frozen=True)
class _Term:
    value: Value

    __add__, __radd__ = _arithmetic("Add"), _arithmetic("Add", True)
    __sub__, __rsub__ = _arithmetic("Sub"), _arithmetic("Sub", True)
    __mul__, __rmul__ = _arithmetic("Mul"), _arithmetic("Mul", True)
    __truediv__, __rtruediv__ = _arithmetic("Div"), _arithmetic("Div", True)

    def __neg__(self) -> "_Term":
        return _Math(self.value.dtype).apply("Neg", self)


@dataclass(frozen=True)
class _Math:
    """Stands in for a formula's `math`."""

    dtype: np.dtype[Any]

    def apply(self, kind: str, *operands: _Term | float) -> _Term:
        xs = [x.value if isinstance(x, _Term) else constant(x, self.dtype) for x in operands]
        return _Term(_broadcasting(kind, *xs, dtype=BOOL if kind in ("Less", "Equal") else None))

    def __getattr__(self, function: str) -> Callable[..., _Term]:
        if function == "inverse_sqrt":
            return lambda x: self.apply("Reciprocal", self.sqrt(x))
        if function == "normal_cdf":
            return lambda x: 0.5 + 0.5 * self.erf(x * 0.5**0.5)
        if function == "if_zero":
            return lambda a, *choices: self.if_equal(a, 0.0, *choices)
        if function.startswith("if_"):
            return lambda a, b, *choices: self.apply("Where", self.apply(function[3:].title(), a, b), *choices)
        is_shortened = function in ("exponential", "logarithm", "power", "maximum", "minimum")
        return functools.partial(self.apply, (function[:3] if is_shortened else function).title())


def _geometry(window: Window) -> dict[str, Any]:
    return {"kernel_shape": window.kernel, "strides": window.stride, "pads": window.pads, "dilations": window.dilation}


def _image(op: ImageOp, node: Node) -> Parts:
    x = node.inputs[0]
    if op.order == "NHWC":
        types = {name: each.with_shape(*op.sizes(each)) for name, each in vars(op).items() if type(each) is TensorType}
        changes: dict[str, Any] = {"order": "NCHW", **types}
        inputs = [transpose(each, (0, 3, 1, 2)) if each.type.rank == 4 else each for each in node.inputs]
        return [transpose(y, (0, 2, 3, 1)) for y in dataclasses.replace(op, **changes).apply(*inputs)]
    match op:
        case convolution.Conv(window, groups):
            return _same(node, "Conv", group=groups, **_geometry(window))
        case convolution.ConvInputGrad(window, groups, result):
            (w, dy), pads = node.inputs, np.reshape(window.pads, (2, 2)).sum(0)
            spans = np.multiply(window.dilation, np.subtract(window.kernel, 1)) + 1
            spare = tuple(((result.shape[2:] + pads - spans) % window.stride).tolist())
            return standard("ConvTranspose", node.types, dy, w, group=groups, output_padding=spare, **_geometry(window))
        case pool.MaxPool(window) | pool.AveragePool(window) if (window.kernel, max(window.pads)) == (x.shape[2:], 0):
            return _same(node, f"Global{op.label}")
        case pool.MaxPool(window):
            return _same(node, "MaxPool", **_geometry(window))
        case pool.AveragePool(window, count_pads):
            return _same(node, "AveragePool", count_include_pad=int(count_pads), **_geometry(window))
        case norm.LRN(size, alpha, beta, bias):
            squares = reshape(ops.mul(x, x), (x.shape[0], 1, x.shape[1], x.shape[2] * x.shape[3]))
            means = ops.average_pool(squares, Window((size, 1), pads=(size // 2, 0, size // 2, 0)), count_pads=True)
            (y,) = standard("LRN", [x.type], x, size=size, alpha=float(alpha), beta=float(beta), bias=float(bias))
            return y, ops.add(ops.mul(reshape(means, x.shape), alpha), bias)
    return None


def _batch_statistics(op: norm.BatchNorm, x: Value, scale: Value, bias: Value, mean: Value, variance: Value) -> Parts:
    shape, count = (*scale.shape, *[1] * len(x.shape[op.axis + 1 :])), x.type.size // scale.type.size
    mu = ops.div(sum_to(x, shape), count)
    centred = ops.sub(x, mu)
    spread = reshape(ops.div(sum_to(ops.mul(centred, centred), shape), count), scale.shape)
    inverse, mu = ops.div(1, ops.sqrt(ops.add(spread, op.epsilon))), reshape(mu, scale.shape)
    y = ops.add(ops.mul(centred, reshape(ops.mul(inverse, scale), shape)), reshape(bias, shape))
    pairs = (mean, mu), (variance, ops.mul(spread, count / max(count - 1, 1)))
    return [y, *[ops.add(ops.mul(old, op.momentum), ops.mul(new, 1 - op.momentum)) for old, new in pairs], mu, inverse]


def _labelled(op: loss.Labelled, x: Value, labels: Value) -> Parts:
    column = reshape(labels, (x.shape[0], 1))

    def at_labels(scores: Value) -> Value:
        return standard("GatherElements", [x.type.with_shape(*column.shape)], scores, column, axis=1)[0]

    match op:
        case loss.SoftmaxCrossEntropy():
            return Softmax()(x), reshape(ops.mul(at_labels(Softmax(log=True)(x)), -1), labels.shape)
        case loss.LabelCrossEntropy():
            floored = with_numbers(elementary.Maximum(), at_labels(x), loss.PROBABILITY_FLOOR)
            return reshape(ops.mul(elementary.Log()(floored), -1), labels.shape)
        case loss.InTopK(k):
            own, is_earlier = at_labels(x), integer("less", constant(range(x.shape[1]), labels.dtype), column)
            behind = if_less(x, own, 1, if_equal(x, own, ops.sub(1, cast(is_earlier, x.dtype)), 0))
            return reshape(if_less(ops.sub(x.shape[1], sum_to(behind, column.shape)), k, 1, 0), labels.shape)
    return None


def _if_before(times: Value, lengths: Value, then: Value, otherwise: Value) -> Value:
    """For states of `[batch, hidden]`, or a sequence of them."""
    is_before = _broadcasting("Less", times, reshape(lengths, (*lengths.shape, 1)), dtype=BOOL)
    return _broadcasting("Where", is_before, then, otherwise)


def _lstm_unit(op: LSTMUnit, h: Value, c: Value, gates: Value, lengths: Value, t: Value) -> list[Value]:
    i, f, o, g = ops.split(gates, [h.shape[1]] * 4, 1)
    c_next = ops.add(ops.mul(ops.sigmoid(ops.add(f, op.forget_bias)), c), ops.mul(ops.sigmoid(i), ops.tanh(g)))
    pairs = (ops.mul(ops.sigmoid(o), ops.tanh(c_next)), h), (c_next, c)
    return [_if_before(t, lengths, new, constant(0, h.dtype) if op.drop_states else old) for new, old in pairs]


def _whole_lstm(op: LSTMLayer, node: Node, readers: Readers) -> Parts:
    """ONNX's LSTM, if it will do. It counts time upwards, gives only the last cell state, and zeroes finished rows."""
    x, times, lengths, h0, c0, w_in, w_rec, bias = node.inputs
    (h_all, c_all, gates), (steps, batch, hidden) = node.outputs, node.output.shape
    last_only = all(
        each and each.op == Split((steps - 1, 1), 0) and not readers[each.output] for each in readers[c_all]
    )
    clock, limits = _constant_array(times), _constant_array(lengths)
    if x.dtype != FLOAT32 or readers[gates] or not last_only or clock is None or (np.diff(clock) != 1).any():
        return None
    if op.forget_bias:
        bias = ops.add(bias, constant(np.repeat([0, op.forget_bias, 0, 0], hidden)))
    weights = swap_gates(w_in), swap_gates(w_rec), ops.concat([swap_gates(bias), zeros(bias.type)])
    first, counts = constant(clock[0], INT32), None
    if limits is None or (limits <= clock[-1]).any():
        bounded = integer("minimum", integer("maximum", lengths, first), constant(clock[-1] + 1, INT32))
        counts = integer("sub", bounded, first)
    state = x.type.with_shape(1, batch, hidden)
    types = x.type.with_shape(steps, 1, batch, hidden), state, state
    stacked = [ops.stack([each]) for each in (*weights, h0, c0)]
    y, h, c = standard("LSTM", types, x, *stacked[:3], counts, *stacked[3:], hidden_size=hidden)
    y = reshape(y, h_all.shape)
    if counts and op.drop_states:
        c = _if_before(constant(clock[-1], INT32), lengths, c, constant(0))
    elif counts:
        h, c = _if_before(first, lengths, h, h0), _if_before(first, lengths, c, c0)
        y = _if_before(reshape(times, (steps, 1, 1)), lengths, y, h)
    return y, broadcast_to(c, c_all.shape), None  # of the cell states, only the last is read


def _constant_array(x: Value) -> Any:
    is_constant = all(node.inputs or isinstance(node.op, Constant) for node in ancestors([x]))
    return Function((), (x,)).evaluate()[0] if is_constant else None
