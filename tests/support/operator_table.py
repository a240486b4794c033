"""The table of operators. A row gives, for three sizes, a function and the arrays to call it with."""

import numpy as np

from support.attention_rows import ATTENTION_ROWS
from support.operator_rows import (
    CONV,
    Row,
    activated,
    banded,
    binary,
    conv_arrays,
    image,
    joined,
    labelled,
    layer,
    layer_arrays,
    layer_gradient,
    lstm,
    matmul,
    of_counter,
    packed_conv,
    packed_layer,
    packed_recurrence,
    planar,
    product_update,
    recurrence,
    reductions,
    rule,
    running_sums,
    slices,
    unary,
    unit_arrays,
)
from tazza import nn, ops
from tazza.backends.cpu.lowering.adders import AdderDense, MeasuredPack
from tazza.backends.cpu.lowering.loss import SoftmaxLossAndGrad
from tazza.backends.cpu.lowering.packing import Pack, PackedDense
from tazza.backends.cpu.lowering.row_product import RowDense
from tazza.ops import (
    accumulate,
    activation,
    convolution,
    elementary,
    elementwise,
    embedding,
    integer,
    loss,
    norm,
    pool,
    probability,
    shape,
    slicing,
    update,
)
from tazza.ops.collective import AllReduce, Start, Wait
from tazza.ops.layer_norm import LayerNorm, NormGrad, RMSNorm
from tazza.ops.linalg import BatchedMatMul, MatMul
from tazza.ops.random import RandomUniform, apply_dropout, dropout_mask
from tazza.ops.rotary import Rotary
from tazza.ops.window import Window
from tazza.passes.batch_norm import CentredSums
from tazza.passes.convolution import FusedConv
from tazza.passes.fuse import Dense, Fused
from tazza.recurrent import cell
from tazza.recurrent.checkpoint import recompute

WINDOW = Window((3, 2), (2, 1), (1, 0, 2, 1))
DILATED = Window((2, 2), (1, 2), (0, 1, 1, 0), (2, 1))

TABLE = {
    "Add": binary(ops.add),
    "Add same": unary(lambda x: ops.add(x, x)),
    "Sub": binary(ops.sub),
    "Mul": binary(ops.mul),
    "Mul number": unary(lambda x: ops.mul(0.25, x)),
    "Div": binary(ops.div),
    "Div or_zero": Row(lambda d, m, n, k: (lambda a, b: elementwise.Div(True)(a, ops.relu(b)), d(m, n), d(m, n))),
    "Sqrt": Row(lambda d, m, n, k: (ops.sqrt, d.positive(m, n))),
    "InverseSqrt": Row(lambda d, m, n, k: (ops.inverse_sqrt, d.positive(m, n))),
    "IfLess": Row(lambda d, m, n, k: (lambda a, b, c: elementwise.if_less(a, 0, b, c), d(m, n), d(m, n), d(n))),
    "Relu": unary(ops.relu),
    "ReluGrad": unary(lambda x: elementwise.ReluGrad()(ops.relu(x), x), differentiable=False),
    "Clip": unary(elementwise.Clip(-0.5, 1.0)),
    "Sigmoid": unary(ops.sigmoid),
    "Tanh": unary(ops.tanh),
    "Exp": unary(elementary.Exp()),
    "Log": Row(lambda d, m, n, k: (elementary.Log(), d.positive(m, n))),
    "Erf": unary(elementary.Erf()),
    "Sin": unary(elementary.Sin()),
    "Cos": unary(elementary.Cos()),
    "Floor": unary(elementary.Floor()),
    "Pow": Row(lambda d, m, n, k: (elementary.Pow(), d.positive(m, n), d(n))),
    "Maximum": binary(elementary.Maximum()),
    "Minimum": binary(elementary.Minimum()),
    "IfEqual": binary(lambda a, b: elementary.if_equal(ops.relu(a), 0, a, b)),
    "LeakyRelu": unary(activation.LeakyRelu(0.2)),
    "HardSigmoid": unary(activation.HardSigmoid(0.7, 0.4)),
    "HardSwish": Row(lambda d, m, n, k: (activation.HardSwish(), 4 * d(m, n))),
    "Gelu": unary(activation.Gelu()),
    "Gelu approximate": unary(activation.Gelu(approximate=True)),
    "GeluGrad": Row(lambda d, m, n, k: (activation.GeluGrad(), 4 * d(m, n), d(m, n)), False),
    "Silu": unary(ops.silu),
    "SiluGrad": Row(lambda d, m, n, k: (activation.SiluGrad(), 4 * d(m, n), d(m, n)), False),
    "SwiGlu": Row(lambda d, m, n, k: (ops.swiglu, 4 * d(m, n), d(m, n))),
    "SwiGluGrad": Row(lambda d, m, n, k: (activation.SwiGluGrad().apply, d(m, n), d(m, n), d(m, n)), False),
    "Integer": Row(
        lambda d, m, n, k: (
            lambda a, b: [integer.integer(operation, a, b) for operation in integer.OPERATIONS],
            d.whole(-9, 9, m, 1, k),
            d.whole(-2, 2, n, k) * 2 + 1,
        ),
        False,
    ),
    "Fused": Row(lambda d, m, n, k: (Fused(elementwise.Sub(), 0, elementwise.Tanh(), 1), d(m, n), d(m, n)), False),
    "sum": Row(lambda d, m, n, k: (lambda *xs: ops.add_all(xs), d(m, n), d(m, n), d(m, n))),
    "weighted_sum": unary(
        lambda x: elementwise.weighted_sum([x, x], [shape.constant([w], x.dtype) for w in (2, -0.5)])
    ),
    "Copy": unary(shape.Copy()),
    "After": unary(lambda x: ops.relu(shape.After()(x, ops.tanh(x)))),
    "StopGradient": unary(ops.stop_gradient, differentiable=False),
    "Cast": unary(
        lambda x: [ops.cast(ops.cast(ops.mul(ops.relu(x), 4), kind), x.dtype) for kind in ("int32", "int64", "bool")],
        differentiable=False,
    ),
    "Cast integers": Row(
        lambda d, m, n, k: (lambda x: ops.cast(ops.cast(x, "int64"), "int32"), d.whole(-(2**31), 2**31, m, n)), False
    ),
    "Reshape": Row(lambda d, m, n, k: (lambda x: ops.reshape(x, (k, m * n)), d(m, n, k))),
    "Transpose": Row(
        lambda d, m, n, k: (lambda x: [ops.transpose(x, axes) for axes in (None, (1, 0, 2), (2, 0, 1))], d(m, n, k))
    ),
    "Transpose integers": Row(lambda d, m, n, k: (ops.transpose, d.whole(0, 2**62, m, n, dtype="int64")), False),
    "Concat": Row(lambda d, m, n, k: (lambda *xs: ops.concat(xs, -1), d(m, n), d(m, k), d(m, 1))),
    "Concat rows": Row(lambda d, m, n, k: (lambda *xs: ops.concat(xs), d(m, n), d(k, n))),
    "stack": unary(lambda x: ops.stack([x, ops.tanh(x)], 1)),
    "Split": Row(lambda d, m, n, k: (lambda x: ops.split(x, [n, 1, k], 1)[::2], d(m, n + 1 + k, 2))),
    "Split rows": Row(lambda d, m, n, k: (lambda x: [ops.tanh(y) for y in ops.split(x, [m, k])], d(m + k, n))),
    "Slice": Row(lambda d, m, n, k: (slices, d(m, n, k))),
    "Pad": Row(
        lambda d, m, n, k: (
            lambda x: slicing.Pad((range(2, 2 + m), range(n)), (m + 3, n + k))(x, shape.constant(-2, x.dtype)),
            d(m, n),
        )
    ),
    "Take": Row(lambda d, m, n, k: (slicing.Take(), d(m, n, k), d.whole(-n, n, 7)), least=(0, 1, 0)),
    "channel_shuffle": Row(lambda d, m, n, k: (lambda x: ops.channel_shuffle(x, 3), d(m, 3 * n, k))),
    "BroadcastTo": Row(lambda d, m, n, k: (shape.BroadcastTo((2, m, n, k)), d(m, 1, k))),
    "ReduceSum": Row(
        lambda d, m, n, k: (lambda x: [shape.ReduceSum(*axes)(x) for axes in ((0, 1), (1, 2), (1, 3))], d(m, n, k))
    ),
    "Reduce": Row(lambda d, m, n, k: (reductions, d(m, n, k)), least=(0, 1, 0)),
    "Reduce rows": Row(lambda d, m, n, k: (reductions, d(m, n, 1)), least=(0, 1, 0)),
    "Reduce zeros": Row(lambda d, m, n, k: (accumulate.Reduce("multiply"), d(m, 3, k) * d.whole(0, 2, m, 3, k))),
    "Reduce integers": Row(lambda d, m, n, k: (reductions, d.whole(-9, 9, m, n, k)), False, least=(0, 1, 0)),
    "CumSum": Row(lambda d, m, n, k: (accumulate.CumSum(), d(m, n, k))),
    "CumSum integers": Row(lambda d, m, n, k: (accumulate.CumSum(), d.whole(0, 2**40, m, n, 1, dtype="int64")), False),
    "LayerNorm": Row(lambda d, m, n, k: (LayerNorm(0.01), d(m, n), d(n), d(n))),
    "RMSNorm": Row(lambda d, m, n, k: (RMSNorm(0.01), d(m, n), d(n))),
    "NormGrad": Row(
        lambda d, m, n, k: (
            lambda *xs: [*NormGrad(0.01, True).apply(*xs), *NormGrad(0.01, False).apply(*xs)],
            *(d(m, n), d(n), d(m, n)),
        ),
        False,
    ),
    "Rotary": Row(lambda d, m, n, k: (Rotary(), d(2, m, k, 2 * n), d(m, 1, 2 * n), d(m, 1, 2 * n))),
    "Rotary interleaved, in part": Row(
        lambda d, m, n, k: (Rotary(interleaved=True), d(2, m, 2 * n + k), d(m, 2 * n), d(m, 2 * n))
    ),
    "Rotary transposed": Row(lambda d, m, n, k: (Rotary(transposed=True), d(m, 2 * n + k), d(2 * n), d(2 * n))),
    "RotaryTables": Row(
        lambda d, m, n, k: (
            lambda x, at: [ops.rotary(x, at), ops.rotary(x, at, base=50, interleaved=True)],
            d(m, k, 2, 2 * n),
            d.whole(0, 10**6, m, k),
        ),
        False,
        least=(0, 1, 0),
    ),
    "mean": unary(ops.mean),
    "MatMul": matmul(False, False),
    "MatMul a transposed": matmul(True, False),
    "MatMul b transposed": matmul(False, True),
    "MatMul both transposed": matmul(True, True),
    "MatMul shared": Row(
        lambda d, m, n, k: (lambda a, b, w: [ops.matmul(a, w), ops.matmul(b, w)], d(m, k), d(2, k), d(k, n))
    ),
    "BatchedMatMul": Row(lambda d, m, n, k: (BatchedMatMul(), d(3, m, k), d(3, k, n))),
    "BatchedMatMul b transposed": Row(lambda d, m, n, k: (BatchedMatMul(True), d(2, m, k), d(2, n, k))),
    "dense relu": layer(ops.relu),
    "dense sigmoid": layer(ops.sigmoid),
    "dense tanh": layer(ops.tanh),
    "Dense": Row(
        lambda d, m, n, k: (Dense(MatMul(), True, True, elementwise.Relu()), d(m, k), d(k, n), d(n), d(m, n)), False
    ),
    "Pack": unary(lambda x: [Pack(False)(x), Pack(True)(x)], differentiable=False, portable=False),
    "PackedDense": Row(
        lambda d, m, n, k: (lambda a, b: PackedDense(Dense(MatMul(True, True)), n)(a, Pack(True)(b)), d(k, m), d(n, k)),
        False,
        portable=False,
    ),
    "AdderDense": Row(
        lambda d, m, n, k: (
            lambda a, b: AdderDense(Dense(MatMul(True)), n + 64)(a, MeasuredPack(False)(b)),
            d(k + 48, m),
            d(k + 48, n + 64),
        ),
        False,
        portable=False,
    ),
    "MeasuredPack": Row(lambda d, m, n, k: (MeasuredPack(True), d(n, k + 48)), False, portable=False),
    "RowDense": Row(
        lambda d, m, n, k: (RowDense(MatMul(False, True), True, True), d(1, k), d(m * n, k), d(m * n), d(1, m * n)),
        False,
        portable=False,
    ),
    "Softmax": unary(ops.softmax),
    "Softmax log": unary(probability.Softmax(log=True)),
    "SoftmaxGrad": Row(lambda d, m, n, k: (probability.SoftmaxGrad(), d(m, n), d(m, n)), False),
    "SoftmaxCrossEntropy": labelled(ops.softmax_with_loss),
    "SoftmaxCrossEntropy int64": labelled(ops.softmax_with_loss, dtype="int64"),
    "SoftmaxLoss": labelled(loss.SoftmaxLoss(), differentiable=False, portable=False),
    "SoftmaxLossAndGrad": Row(
        lambda d, m, n, k: (SoftmaxLossAndGrad().apply, d(m, n), d.whole(0, n, m), d(m)),
        False,
        least=(0, 1, 0),
        portable=False,
    ),
    "SoftmaxCrossEntropyGrad": Row(
        lambda d, m, n, k: (loss.SoftmaxCrossEntropyGrad(), d(m, n), d.whole(0, n, m), d(m)), False, least=(0, 1, 0)
    ),
    "softmax_with_loss weights": labelled(
        lambda x, labels: ops.softmax_with_loss(x, labels, ops.cast(labels, x.dtype))
    ),
    "softmax_with_loss distributions": unary(
        lambda x: ops.softmax_with_loss(x, shape.constant(np.eye(*x.shape), x.dtype))
    ),
    "LabelCrossEntropy": labelled(ops.label_cross_entropy, positive=True),
    "LabelCrossEntropyGrad": Row(
        lambda d, m, n, k: (loss.LabelCrossEntropyGrad(), d(m, n), d.whole(0, n, m), d(m)), False, least=(0, 1, 0)
    ),
    "InTopK": labelled(lambda x, labels: ops.accuracy(ops.relu(x), labels, 2), differentiable=False),
    "squared_l2_distance": Row(lambda d, m, n, k: (ops.squared_l2_distance, d(m, n, k), d(m, n, k))),
    "Gather": Row(lambda d, m, n, k: (ops.gather, d(m, n), d.whole(-m, m, k, 2)), least=(1, 0, 0)),
    "Gather twice": Row(
        lambda d, m, n, k: (
            lambda x, i, j: [ops.gather(x, i), ops.gather(x, j)],
            d(m, n),
            d.whole(0, m, k),
            d.whole(0, m, dtype="int64"),
        ),
        least=(1, 0, 0),
    ),
    "Gather and dense": Row(
        lambda d, m, n, k: (lambda x, i: [ops.gather(ops.tanh(x), i), ops.gather(x, i)], d(m, n), d.whole(0, m, k)),
        least=(1, 0, 0),
    ),
    "ScatterRows": Row(
        lambda d, m, n, k: (embedding.ScatterRows(), d(m + k, n), np.arange(k)[::-1] - k, d(k, n)), False
    ),
    "MergeRepeats": Row(
        lambda d, m, n, k: (embedding.MergeRepeats(m), d.whole(-m, m, k, 2), d(k, 2, n)), False, least=(1, 0, 0)
    ),
    "Sinusoid": Row(
        lambda d, m, n, k: (lambda p: ops.sinusoid(p, n, 50, 2), d.whole(-3, 3, m, k)), False, least=(0, 1, 0)
    ),
    "RandomUniform": Row(lambda d, m, n, k: (RandomUniform((m, n)), np.array([k - 2])), False),
    "dropout": Row(
        lambda d, m, n, k: (
            lambda x, counter: apply_dropout(x, dropout_mask(x, counter, 0.25), 0.25),
            d(m, n),
            np.array([k]),
        )
    ),
    "Increment": of_counter(update.Increment()),
    "LearningRate": of_counter(update.LearningRate(0.5, nn.Schedule())),
    "LearningRate step": of_counter(update.LearningRate(0.5, nn.Schedule("step", 40, 0.9))),
    "LearningRate inv": of_counter(update.LearningRate(0.5, nn.Schedule("inv", None, 0.2, 0.75))),
    "AdamCorrection": of_counter(update.AdamCorrection(0.8, 0.99)),
    "MomentShare": of_counter(update.MomentShare(0.99)),
    "SgdUpdate": rule(update.SgdUpdate()),
    "MomentumUpdate": rule(update.MomentumUpdate(0.9, False)),
    "MomentumUpdate nesterov": rule(update.MomentumUpdate(0.9, True)),
    "AdamUpdate": rule(update.AdamUpdate(0.8, 0.9, 0.01)),
    "AdamWUpdate": Row(
        lambda d, m, n, k: (
            update.AdamWUpdate(0.8, 0.9, 0.01, 0.1).apply,
            *(d(m, n), d(m, n), d.positive(), d.positive(), d.positive(), d(m, n), d.positive(m, n)),
        ),
        False,
    ),
    "AdagradUpdate": rule(update.AdagradUpdate(0.9, 0.01)),
    "RmsPropUpdate": rule(update.RmsPropUpdate(0.8, 0.01)),
    "RmsPropMomentumUpdate": rule(update.RmsPropMomentumUpdate(0.8, 0.01, 0.5)),
    "AllReduce": Row(lambda d, m, n, k: (AllReduce().apply, d(m, n), d(m, n), d(m, n))),
    **dict.fromkeys(
        ["Start", "Wait"],
        unary(lambda x: Wait("AllReduce", 1)(Start("AllReduce", 1)(x)), differentiable=False, native=False),
    ),
    "Conv": Row(
        lambda d, m, n, k: (convolution.Conv(WINDOW, 2), d(m, 2 * k, 5, 4), d.small(2 * n, k, 3, 2), d(2 * n)),
    ),
    "Conv NHWC": Row(
        lambda d, m, n, k: (convolution.Conv(DILATED, 1, order="NHWC"), d(m, 5, 4, k), d.small(n, 2, 2, k)),
    ),
    "ConvInputGrad": Row(
        lambda d, m, n, k: (
            lambda w, dy: convolution.ConvInputGrad(WINDOW, 1, w.type.with_shape(m, k, 5, 4))(w, dy),
            d(n, k, 3, 2),
            d(m, n, 3, 4),
        ),
        False,
    ),
    "ConvFilterGrad": Row(
        lambda d, m, n, k: (convolution.ConvFilterGrad(WINDOW, 1), d(m, k, 5, 4), d(m, n, 3, 4)), False
    ),
    "ConvInputGrad depthwise": Row(
        lambda d, m, n, k: (
            lambda w, dy: convolution.ConvInputGrad(WINDOW, n, w.type.with_shape(m, n, 5, 4))(w, dy),
            d(n, 1, 3, 2),
            d(m, n, 3, 4),
        ),
        False,
        least=(0, 1, 0),
    ),
    "ConvFilterGrad depthwise": Row(
        lambda d, m, n, k: (convolution.ConvFilterGrad(WINDOW, n), d(m, n, 5, 4), d(m, n, 3, 4)), False, least=(0, 1, 0)
    ),
    "FusedConv": Row(
        lambda d, m, n, k: (FusedConv(CONV, elementwise.Clip(-1, 2)), *conv_arrays(d, m, n, k)), False, False
    ),
    "PackedConv": packed_conv("direct"),
    "PackedConv narrow groups": packed_conv("direct", groups=6),
    "PackedConv winograd2": packed_conv("winograd2"),
    "PackedConv winograd4": packed_conv("winograd4"),
    "PackedConv winograd4 in groups": packed_conv("winograd4", groups=2, factors=True),
    "PackedConv with factors": packed_conv("direct", groups=2, factors=True),
    "PackedConv winograd4 with factors": packed_conv("winograd4", factors=True),
    "PackedConv winograd2 pooled": packed_conv("winograd2", pools=True),
    "PackedConv winograd4 pooled": packed_conv("winograd4", factors=True, pools=True),
    "PackedConv depthwise": packed_conv("depthwise", least=(0, 1, 0)),
    "Activated": Row(activated, False, portable=False),
    "Banded": Row(banded, False, portable=False, least=(0, 1, 1)),
    "PlanarConv": Row(planar, False, portable=False),
    "Into": Row(lambda d, m, n, k: (joined, d(m, 4, 3, n), d(m, 4, 3, k)), False, portable=False),
    "CentredSums": Row(
        lambda d, m, n, k: (CentredSums().apply, d(m * k, n), d(n), d(m * k, n), d(n)), False, portable=False
    ),
    "MaxPool": image(lambda x: [ops.max_pool(x, WINDOW), ops.max_pool(x)]),
    "MaxPool NHWC": image(lambda x: ops.max_pool(ops.transpose(x, (0, 2, 3, 1)), WINDOW, "NHWC")),
    "MaxPoolGrad": image(lambda x: pool.MaxPoolGrad(WINDOW)(x, ops.max_pool(x, WINDOW)), differentiable=False),
    "AveragePool": image(lambda x: [ops.average_pool(x, WINDOW), ops.average_pool(x, WINDOW, count_pads=True)]),
    "AveragePoolGrad": image(
        lambda x: pool.AveragePoolGrad(WINDOW, False, x.type)(ops.max_pool(x, WINDOW)), differentiable=False
    ),
    "BatchNorm": Row(
        lambda d, m, n, k: (lambda *xs: norm.BatchNorm(1, 0.1, 0.9)(*xs), d(m, n, k), d(n), d(n), d(n), d.positive(n)),
        least=(1, 1, 1),
    ),
    "BatchNormGrad": Row(
        lambda d, m, n, k: (norm.BatchNormGrad(2).apply, d(m, k, n), d(n), d(n), d(n), d(m, k, n)),
        False,
        least=(1, 1, 1),
    ),
    "fixed_batch_norm": Row(lambda d, m, n, k: (norm.fixed_batch_norm, d(m, n, k), d(n), d(n), d(n), d.positive(n))),
    "LRN": image(norm.LRN(3, 0.5, 0.75, 2.0).apply),
    "LRNGrad": image(lambda x: norm.LRNGrad(3, 0.5, 0.75)(x, ops.sigmoid(x), x, x), differentiable=False),
    "LSTMUnit": Row(lambda d, m, n, k: (cell.LSTMUnit(1.0, False).apply, d(m, n), *unit_arrays(d, m, n))),
    "LSTMUnit drop": Row(lambda d, m, n, k: (cell.LSTMUnit(0.0, True).apply, d(m, n), *unit_arrays(d, m, n))),
    "LSTMUnitGrad": Row(
        lambda d, m, n, k: (cell.LSTMUnitGrad(1.0, False).apply, *unit_arrays(d, m, n), d(m, n), d(m, n)), False
    ),
    "LSTMLayer": Row(
        lambda d, m, n, k: (lambda *xs: cell.LSTMLayer(0.5, True).apply(*xs)[:2], *layer_arrays(d, m, n, k))
    ),
    "LSTMLayerGrad": Row(lambda d, m, n, k: (layer_gradient, *layer_arrays(d, m, n, k)), False),
    "LSTMRecurrenceGrad": Row(lambda d, m, n, k: (recurrence, *layer_arrays(d, m, n, k)), False),
    "PackedRecurrenceGrad": Row(
        lambda d, m, n, k: (packed_recurrence, *layer_arrays(d, m, n, k)), False, portable=False
    ),
    "ProductUpdate": Row(
        lambda d, m, n, k: (product_update, d(m, n), d(), d.positive(m, n), d(m, k), d(k, n)), False, portable=False
    ),
    "PackedLSTMLayer": Row(lambda d, m, n, k: (packed_layer, *layer_arrays(d, m, n, k)), False, portable=False),
    **{f"lstm {form}": lstm(form, forget_bias=1) for form in ("stepped", "unrolled", "fused")},
    **{f"lstm {form} again": lstm(form, drop_states=True, recompute=True) for form in ("stepped", "unrolled", "fused")},
    **ATTENTION_ROWS,
    "Scan": Row(lambda d, m, n, k: (running_sums, d(k, m, n), d(m, n), d.small(n, n) / 2)),
    "Scan reverse": Row(
        lambda d, m, n, k: (lambda *xs: running_sums(*xs, reverse=True), d(k, m, n), d(m, n), d.small(n, n) / 2)
    ),
    "Recompute": Row(
        lambda d, m, n, k: (
            lambda x, w: recompute(lambda y: [ops.tanh(ops.dense(y, w)), ops.mul(y, x)], x),
            d(m, k),
            d.small(n, k),
        )
    ),
}
