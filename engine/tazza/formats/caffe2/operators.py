"""Caffe2's operators, with their arguments and defaults, in terms of the engine's."""

import functools
import math
from collections.abc import Callable, Mapping, MutableMapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tazza import nn, ops
from tazza.errors import UsageError, require_choice
from tazza.formats.caffe2.geometry import pooled, windowed
from tazza.ir import INT32, INT64, Constant, Initializer, Shape, Value, as_tuple, constant, parameter, tensor_type
from tazza.ops import norm, update
from tazza.ops.checks import resolve_axis
from tazza.ops.elementwise import Clip, Elementwise, if_less, weighted_sum
from tazza.ops.random import apply_dropout, dropout_mask
from tazza.ops.shape import broadcast_to, zeros
from tazza.ops.window import Order
from tazza.recurrent.cell import LSTMUnit

DATA_TYPES = {1: "float32", 2: "int32", 5: "bool", 10: "int64", 13: "float64"}


@dataclass(frozen=True)
class Call:
    """One operator of a Caffe2 net, without its inputs."""

    type: str
    outputs: Sequence[str]
    arguments: Mapping[str, Any]
    model: nn.Model

    def __call__(self, name: str, default: Any = None) -> Any:
        """An argument. Without a default, it is required."""
        if default is None and name not in self.arguments:
            raise UsageError(f"{self.type} needs the argument {name!r}")
        return self.arguments.get(name, default)

    @property
    def order(self) -> Order:
        order: Order = self("order", "NCHW")
        return order

    def shape(self, like: Value | None) -> Shape:
        """What a filler fills."""
        if not like:
            return tensor_type(self("shape", ())).shape
        first = known_integers(like) if self("input_as_shape", 0) else like.shape
        return tensor_type([*first, *self("extra_shape", ())]).shape

    def filled(self, init: Initializer, like: Value | None, dtype: str = "float32") -> Value:
        return parameter(self.outputs[0], self.shape(like), init, "weight", dtype)

    def data_type(self, name: str) -> str:
        if self(name, 1) not in DATA_TYPES:
            raise UsageError(f"{self.type}: unknown data type {self(name)}; the engine has {DATA_TYPES}")
        return DATA_TYPES[self(name, 1)]


def apply_operator(call: Call, inputs: Sequence[str], blobs: MutableMapping[str, Value]) -> None:
    """Add the operator to the graph. `blobs` maps each name to its latest value, so an output may reuse a name."""
    require_choice("Caffe2 operator", call.type, OPERATORS)
    for name in inputs:
        require_choice("blob", name, blobs)
    results = OPERATORS[call.type](call, *[blobs[name] for name in inputs])
    blobs.update(zip(call.outputs, as_tuple(results), strict=False))


def known_integers(shape: Value) -> list[int]:
    if not isinstance(op := shape.node.op, Constant) or shape.dtype.kind != "i":
        raise UsageError("a shape must be integers that are known before the net runs; give it as an argument")
    return list(map(int, op.reference().flat))


def _lined_up(call: Call, a: Value, b: Value) -> tuple[Value, Value]:
    axis = call.order.index(call("axis_str")) if call("axis_str", "") else call("axis", -1)
    if call("broadcast", 0) and axis >= 0:
        b = ops.reshape(b, (*b.shape, *[1] * (len(a.shape) - axis - len(b.shape))))
    return a, b


def _per_channel(call: Call, x: Value, vector: Value) -> Value:
    return ops.reshape(vector, (-1, *[1] * (len(x.shape) - norm.channel_axis(x, call.order) - 1)))


def _leaky(x: Value, slope: Value | float) -> Value:
    return if_less(x, 0, ops.mul(x, slope), x)


def _reshape(call: Call, x: Value, given: Value | None = None) -> tuple[Value, Value]:
    sizes = known_integers(given) if given else call("shape")
    shape = [x.shape[axis] if size == 0 and axis < len(x.shape) else size for axis, size in enumerate(sizes)]
    return ops.reshape(x, shape), constant(x.shape, INT64)


def _shape(call: Call, x: Value) -> Value:
    axes = call("axes", ()) or range(len(x.shape))
    return constant([x.shape[resolve_axis(axis, len(x.shape))] for axis in axes], INT64)


def _squeeze(call: Call, x: Value) -> Value:
    dropped = {resolve_axis(axis, len(x.shape)) for axis in call("dims")}
    return ops.reshape(x, [size for axis, size in enumerate(x.shape) if axis not in dropped])


def _expand_dims(call: Call, x: Value) -> Value:
    shape = list(x.shape)
    for axis in sorted(set(call("dims"))):
        shape.insert(resolve_axis(axis, len(shape) + 1), 1)
    return ops.reshape(x, shape)


def _concat(call: Call, first: Value, *others: Value) -> tuple[Value, Value]:
    xs, axis = (first, *others), call("axis", norm.channel_axis(first, call.order))
    if call("add_axis", 0):
        return ops.stack(xs, axis), constant([1] * len(xs), INT32)
    return ops.concat(xs, axis), constant([x.shape[axis] for x in xs], INT32)


def _split(call: Call, x: Value) -> tuple[Value, ...]:
    axis, parts = resolve_axis(call("axis", norm.channel_axis(x, call.order)), len(x.shape)), len(call.outputs)
    if call("add_axis", 0):
        return tuple(ops.reshape(y, x.shape[:axis] + x.shape[axis + 1 :]) for y in ops.split(x, [1] * parts, axis))
    return ops.split(x, call("split", ()) or [x.shape[axis] // parts] * parts, axis)


def _constant_fill(call: Call, like: Value | None = None) -> Value:
    return broadcast_to(_numbers(call("value", 0), call.data_type("dtype")), call.shape(like))


def _given_fill(dtype: str | None, call: Call, like: Value | None = None) -> Value:
    """Floats are weights. Integers are constants, since they may be shapes."""
    values, shape, dtype = call("values", ()), call.shape(like), dtype or call.data_type("dtype")
    if len(values) != math.prod(shape):
        raise UsageError(f"{call.type} has {len(values):,} values for shape {list(shape)}")
    if dtype.startswith("float"):
        return call.filled(nn.init.given(np.asarray(values, dtype).reshape(shape)), like, dtype)
    return _numbers(np.reshape(values, shape), dtype)


def _numbers(values: Any, dtype: str) -> Value:
    with np.errstate(all="ignore"):
        converted = np.asarray(values).astype(dtype)
    if dtype.startswith("int") and (converted != values).any():
        raise UsageError(f"its values do not all fit in {dtype}")
    return constant(converted, dtype)


def _conv(call: Call, x: Value, w: Value, b: Value | None = None) -> Value:
    x, window = windowed(x, call.arguments, call.order)
    return ops.conv(x, w, b, window, call("group", 1), call.order)


def _dropout(call: Call, x: Value) -> Value | tuple[Value, Value]:
    if call("is_test"):
        return x
    mask = dropout_mask(x, call.model.counter(call.outputs[0]), call("ratio", 0.5))
    return apply_dropout(x, mask, call("ratio", 0.5)), ops.cast(mask, bool)


def _gather(call: Call, table: Value, indices: Value) -> Value:
    if resolve_axis(call("axis", 0), len(table.shape)):
        raise UsageError(f"Gather takes rows, along axis 0, not along axis {call('axis')}; transpose the table first")
    return ops.gather(table, indices)


def _softmax_with_loss(call: Call, x: Value, labels: Value, weights: Value | None = None) -> tuple[Value, Value]:
    if call("label_prob", 0) != labels.type.is_float:
        raise UsageError("SoftmaxWithLoss takes floats as labels with label_prob, and integers without")
    probabilities, loss = ops.softmax_with_loss(x, labels, weights, call("axis", 1))
    return probabilities, ops.mul(loss, call("scale", 1.0))


def _batch_norm(call: Call, x: Value, scale: Value, bias: Value, mean: Value, variance: Value) -> Any:
    if call("is_test"):
        return norm.fixed_batch_norm(x, scale, bias, mean, variance, call("epsilon", 1e-5), call.order)
    op = norm.BatchNorm(norm.channel_axis(x, call.order), call("epsilon", 1e-5), call("momentum", 0.9))
    return op.apply(x, scale, bias, mean, variance)


def _lstm_unit(call: Call, h: Value, c: Value, gates: Value, lengths: Value, t: Value) -> list[Value]:
    unit = LSTMUnit(call("forget_bias", 0.0), bool(call("drop_states", False)))
    states = unit.apply(ops.flatten(h, 2), ops.flatten(c, 2), ops.flatten(gates, 2), lengths, ops.reshape(t, ()))
    return [ops.reshape(state, h.shape) for state in states]


def _learning_rate(call: Call, counter: Value) -> Value:
    schedule = nn.Schedule(call("policy"), *map(call.arguments.get, ("stepsize", "gamma", "power")))
    return update.LearningRate(call("base_lr"), schedule)(counter)


def _adam(call: Call, p: Value, m: Value, v: Value, g: Value, lr: Value, counter: Value) -> tuple[Value, ...]:
    betas = call("beta1", 0.9), call("beta2", 0.999)
    rate = ops.mul(ops.mul(ops.reshape(lr, ()), -1), update.AdamCorrection(*betas)(counter))
    return update.AdamUpdate(*betas, call("epsilon", 1e-5)).apply(p, g, rate, m, v)


def _adagrad(call: Call, p: Value, v: Value, g: Value, lr: Value) -> tuple[Value, ...]:
    rule = update.AdagradUpdate(call("decay", 1.0), call("epsilon", 1e-5))
    return rule.apply(p, g, ops.mul(ops.reshape(lr, ()), -1), v)


def _step_alone(rule: Elementwise, g: Value, lr: Value, *state: Value) -> list[Value]:
    """What a rule would subtract from its parameter, and its next state."""
    moved, *following = rule.apply(zeros(g.type), g, ops.reshape(lr, ()), *state)
    return [ops.mul(moved, -1), *following]


def _momentum(call: Call) -> update.MomentumUpdate:
    return update.MomentumUpdate(call("momentum", 0.0), bool(call("nesterov", 0)))


def _momentum_update(call: Call, g: Value, m: Value, lr: Value, p: Value) -> tuple[Value, Value, Value]:
    step, m = _step_alone(_momentum(call), g, lr, m)
    return step, m, ops.sub(p, step)


def _rms_prop(call: Call, g: Value, v: Value, m: Value, lr: Value) -> list[Value]:
    rule = update.RmsPropMomentumUpdate(call("decay", 0.9), call("epsilon", 1e-5), call("momentum", 0.0))
    return _step_alone(rule, g, lr, v, m)


OPERATORS: dict[str, Callable[..., Any]] = {
    "Accuracy": lambda call, p, labels: ops.accuracy(p, labels, call("top_k", 1)),
    "Adagrad": _adagrad,
    "Adam": _adam,
    "Add": lambda call, a, b: ops.add(*_lined_up(call, a, b)),
    "AffineChannel": lambda call, x, scale, bias: ops.add(
        ops.mul(x, _per_channel(call, x, scale)), _per_channel(call, x, bias)
    ),
    "AveragePool": lambda call, x: ops.average_pool(
        *pooled(x, call.arguments, call.order), call.order, bool(call("count_include_pad", 0))
    ),
    "AveragedLoss": lambda call, x: ops.mean(x),
    "Cast": lambda call, x: ops.cast(x, call.data_type("to")),
    "ChannelShuffle": lambda call, x: ops.channel_shuffle(x, call("group", 1), norm.channel_axis(x, call.order)),
    "Clip": lambda call, x: Clip(call("min", -math.inf), call("max", math.inf))(x),
    "Concat": _concat,
    "ConstantFill": _constant_fill,
    "Conv": _conv,
    "ConvRelu": lambda call, x, w, b=None: ops.relu(_conv(call, x, w, b)),
    "Copy": lambda call, x: x,
    "Div": lambda call, a, b: ops.div(*_lined_up(call, a, b)),
    "Dropout": _dropout,
    "DropoutGrad": lambda call, dy, mask: apply_dropout(dy, mask, call("ratio", 0.5)),
    "ExpandDims": _expand_dims,
    "FC": lambda call, x, w, b: ops.dense(x, ops.flatten(w, call("axis_w", 1)), b, call("axis", 1)),
    "FCTransposed": lambda call, x, w, b: ops.dense(
        x, ops.transpose(ops.flatten(w, call("axis_w", 1))), b, call("axis", 1)
    ),
    "Flatten": lambda call, x: ops.flatten(x, call("axis", 1)),
    "FlattenToVec": lambda call, x: ops.reshape(x, (x.type.size,)),
    "Gather": _gather,
    "GaussianFill": lambda call, like=None: call.filled(nn.init.gaussian(call("mean", 0.0), call("std", 1.0)), like),
    "GivenTensorBoolFill": functools.partial(_given_fill, "bool"),
    "GivenTensorDoubleFill": functools.partial(_given_fill, "float64"),
    "GivenTensorFill": functools.partial(_given_fill, None),
    "GivenTensorInt64Fill": functools.partial(_given_fill, "int64"),
    "GivenTensorIntFill": functools.partial(_given_fill, "int32"),
    "Iter": lambda call, counter: update.Increment()(counter),
    "LRN": lambda call, x: norm.LRN(
        call("size"), call("alpha"), call("beta"), call("bias", 1.0), order=call.order
    ).apply(x),
    "LSTMUnit": _lstm_unit,
    "LabelCrossEntropy": lambda call, p, labels: ops.label_cross_entropy(p, labels),
    "LeakyRelu": lambda call, x: _leaky(x, call("alpha", 0.01)),
    "LearningRate": _learning_rate,
    "MSRAFill": lambda call, like=None: call.filled(nn.init.msra, like),
    "MatMul": lambda call, a, b: ops.matmul(
        a, b, transpose_a=bool(call("trans_a", 0)), transpose_b=bool(call("trans_b", 0))
    ),
    "MaxPool": lambda call, x: ops.max_pool(*pooled(x, call.arguments, call.order), call.order),
    "MomentumSGD": lambda call, g, m, lr: _step_alone(_momentum(call), g, lr, m),
    "MomentumSGDUpdate": _momentum_update,
    "Mul": lambda call, a, b: ops.mul(*_lined_up(call, a, b)),
    "NCHW2NHWC": lambda call, x: ops.transpose(x, (0, *range(2, len(x.shape)), 1)),
    "NHWC2NCHW": lambda call, x: ops.transpose(x, (0, len(x.shape) - 1, *range(1, len(x.shape) - 1))),
    "Negative": lambda call, x: ops.mul(x, -1),
    "PRelu": lambda call, x, slopes: _leaky(x, _per_channel(call, x, slopes)),
    "Relu": lambda call, x: ops.relu(x),
    "Reshape": _reshape,
    "RmsProp": _rms_prop,
    "Scale": lambda call, x: ops.mul(x, call("scale", 1.0)),
    "Shape": _shape,
    "Sigmoid": lambda call, x: ops.sigmoid(x),
    "SinusoidPositionEncoding": lambda call, positions: ops.sinusoid(
        positions, call("embedding_size", 100), call("alpha", 10000.0), call("amplitude", 1.0)
    ),
    "Softmax": lambda call, x: ops.softmax(x, call("axis", 1)),
    "SoftmaxWithLoss": _softmax_with_loss,
    "SpatialBN": _batch_norm,
    "Split": _split,
    "Sqrt": lambda call, x: ops.sqrt(x),
    "SquaredL2Distance": lambda call, a, b: ops.squared_l2_distance(a, b),
    "Squeeze": _squeeze,
    "StopGradient": lambda call, x: ops.stop_gradient(x),
    "Sub": lambda call, a, b: ops.sub(*_lined_up(call, a, b)),
    "Sum": lambda call, *xs: ops.add_all(xs),
    "SumRelu": lambda call, *xs: ops.relu(ops.add_all(xs)),
    "Tanh": lambda call, x: ops.tanh(x),
    "Transpose": lambda call, x: ops.transpose(x, call("axes", ()) or None),
    "UniformFill": lambda call, like=None: call.filled(nn.init.uniform(call("min", 0.0), call("max", 1.0)), like),
    "WeightedSum": lambda call, *pairs: weighted_sum(pairs[::2], pairs[1::2]),
    "XavierFill": lambda call, like=None: call.filled(nn.init.xavier, like),
}
ALIASES = {
    **dict.fromkeys(["Alias", "CopyCPUToGPU", "CopyFromCPUInput", "CopyGPUToCPU", "EnsureCPUOutput"], "Copy"),
    **{f"{name}2D": name for name in ("AveragePool", "Conv", "MaxPool")},
    **{f"Depth{name}": name for name in ("Concat", "Split")},
}
OPERATORS |= {alias: OPERATORS[name] for alias, name in ALIASES.items()}
