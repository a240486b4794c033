"""What the rows of the operator table are made of."""

from typing import NamedTuple

import numpy as np

from tazza import nn, ops
from tazza.backends.cpu.lowering.bands import PREVIOUS, Banded, Stage
from tazza.backends.cpu.lowering.filters import PackedConv, PlanarConv, pack_filters
from tazza.backends.cpu.lowering.lstm import PACK_GATES, PackedLSTMLayer, PackedRecurrenceGrad
from tazza.backends.cpu.lowering.packing import Pack
from tazza.backends.cpu.lowering.updates import ProductUpdate
from tazza.ops import (
    accumulate,
    convolution,
    elementwise,
    pool,
    shape,
    slicing,
    update,
)
from tazza.ops.linalg import MatMul
from tazza.ops.window import Window
from tazza.passes.convolution import FusedConv
from tazza.passes.join import Into
from tazza.passes.prologue import Activated
from tazza.recurrent import cell
from tazza.recurrent.scan import scan


class Draw:
    """Seeded arrays. Floats are exact in float32, and keep away from the kink at zero."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)

    def __call__(self, *sizes):
        return self.positive(*sizes) * self.rng.choice([-1, 1], sizes)

    def positive(self, *sizes):
        return self.rng.uniform(0.1, 1.5, sizes).astype("f").astype(float)

    def small(self, *sizes):
        return self(*sizes) / 8

    def whole(self, low, stop, *sizes, dtype="int32"):
        return self.rng.integers(low, max(stop, low + 1), sizes, dtype)


class Row(NamedTuple):
    """`build(draw, m, n, k)` gives the function, then its arrays."""

    build: object
    differentiable: bool = True
    native: bool = True  # the cpu backend has a kernel
    least: tuple = (0, 0, 0)  # the smallest sizes that mean something
    portable: bool = True  # false for what only the cpu backend's own passes make


def unary(function, **options):
    return Row(lambda d, m, n, k: (function, d(m, n)), **options)


def binary(function):
    return Row(lambda d, m, n, k: (function, d(m, 1, k), d(n, k)))


def labelled(function, positive=False, dtype="int32", **options):
    return Row(
        lambda d, m, n, k: (function, (d.positive if positive else d)(m, n), d.whole(0, n, m, dtype=dtype)),
        least=(0, 1, 0),
        **options,
    )


def image(function, **options):
    return Row(lambda d, m, n, k: (function, d(m, n, k + 3, 5)), **options)


CONV = convolution.Conv(Window.square(3, pad=1), 1, order="NHWC")


def conv_arrays(d, m, n, k, groups=1):
    return d(m, 5, 11, k * groups), d.small(n, 3, 3, k), d(n), d(m, 5, 11, n)


def packed_conv(method, groups=1, factors=False, pools=False, **options):
    def build(d, m, n, k):
        count, n, k = (n, n, 1) if method == "depthwise" else (groups, n * groups, k)
        fused = FusedConv(convolution.Conv(CONV.window, count, order="NHWC"), elementwise.Clip(-1, 2))

        def function(x, w, *terms):
            return PackedConv(fused, w.shape, method, pools)(x, pack_filters(w, count, method), *terms)

        x, w, bias, addend = conv_arrays(d, m, n, k, count)
        return function, x, w, d(2, n) if factors else bias, *([] if pools else [addend])

    return Row(build, False, portable=False, **options)


def activated(d, m, n, k):
    """It reads all but two of the channels."""
    fused = FusedConv(convolution.Conv(Window((1, 1), (1, 2)), 1, order="NHWC"), elementwise.Clip(-1, 2))

    def function(x, affine, w, *terms):
        op = Activated(PackedConv(fused, w.shape, "direct"), elementwise.Clip(-0.5, 1))
        return op(x, affine, pack_filters(w, 1, "direct"), *terms)

    return function, d(m, 5, 11, k + 2), d(2, k), d.small(n, 1, 1, k), d(n), d(m, 5, 6, n)


def banded(d, m, n, k):
    """It widens, takes a depthwise step down the rows, and narrows."""
    (x, w, bias, _), point = conv_arrays(d, m, n, k), Window((1, 1))
    windows = point, Window((3, 3), (2, 1), (1, 1, 1, 1)), point

    def function(x, *weights):
        inputs, stages, y = [x], [], x
        for window, groups, w, bias in zip(windows, (1, n, 1), weights[::2], weights[1::2], strict=True):
            fused = FusedConv(convolution.Conv(window, groups, order="NHWC"), elementwise.Clip(-1, 2))
            op = PackedConv(fused, w.shape, "direct" if window == point else "depthwise")
            inputs += [pack_filters(w, groups, op.method), bias]
            y = op(y, *inputs[-2:])
            stages.append(Stage(op, (PREVIOUS if stages else 0, len(inputs) - 2, len(inputs) - 1), y.type))
        return Banded(tuple(stages))(*inputs)

    return function, x, w[:, :1, :1], bias, d(n, 3, 3, 1), d(n), d.small(k, 1, 1, n), d(k)


def planar(d, m, n, k):
    def function(x, w):
        return [PlanarConv((1, 1), None)(x, w), PlanarConv((2, 3), elementwise.Clip(-1, 2))(x, w)]

    return function, d(m, k, 7, 11), d.small(n, k + 1)


def joined(a, b):
    """The part so far is read again, so the second operator cannot work in place."""
    first, width = a.shape[3], a.shape[3] + b.shape[3]
    so_far = [Into(shape.Copy(), 0, width)(a)] if first else []
    whole = Into(pool.MaxPool(CONV.window, order="NHWC"), first, width)(b, *so_far)
    return [whole, *[ops.split(each, [first, width - first], 3)[0] for each in so_far]]


def rule(op):
    return Row(
        lambda d, m, n, k: (op.apply, d(m, n), d(m, n), d.positive(), *[d.positive(m, n) for _ in op.state]), False
    )


def of_counter(op):
    return Row(lambda d, m, n, k: (op, np.array([m * n + k])), False)


def matmul(ta, tb):
    return Row(lambda d, m, n, k: (MatMul(ta, tb), d(k, m) if ta else d(m, k), d(n, k) if tb else d(k, n)))


def layer(activate):
    def function(x, w, b, residual):
        return activate(ops.add(ops.dense(x, w, b), residual))

    return Row(lambda d, m, n, k: (function, d(m, k), d.small(n, k), d(n), d(m, n)))


def lstm(form, **options):
    def function(x, lengths, *flat):
        return nn.lstm(x, lengths, [nn.LSTMWeights(*flat[:6]), nn.LSTMWeights(*flat[6:])], form=form, **options)

    def weights(d, batch, hidden, below):
        gates = 4 * hidden
        return d(batch, hidden), d(batch, hidden), d.small(gates, below), d(gates), d.small(gates, hidden), d(gates)

    return Row(lambda d, m, n, k: (function, d(5, m, k), d.whole(0, 7, m), *weights(d, m, n, k), *weights(d, m, 3, n)))


def unit_arrays(d, m, n):
    return d(m, n), d(m, 4 * n), d.whole(0, 4, m), np.array(1, "int32")


def layer_arrays(d, m, n, k):
    steps = d(3, m, k), np.arange(3, dtype="int32"), d.whole(0, 5, m)
    return *steps, d(m, n), d(m, n), d.small(4 * n, k), d.small(4 * n, n), d(4 * n)


def packed_layer(x, times, lengths, h, c, w_in, w_rec, bias):
    """With each number of outputs kept, and on an input before and after its product."""
    state, outputs = (times, lengths, h, c, PACK_GATES(w_rec)), []
    for kept in (1, 2, 3):
        op = PackedLSTMLayer(cell.LSTMLayer(0.5, False), kept)
        outputs += op.apply(x, *state, PACK_GATES(w_in), bias)
        outputs += op.apply(ops.dense(x, w_in, bias, axis=2), *state)
    return outputs


def layer_gradient(*values):
    forward = cell.LSTMLayer(0.5, False).apply(*values)
    return cell.LSTMLayerGrad(0.5, False).apply(*values[:-1], *forward, ops.tanh(forward[1]))


def recurrence(x, times, lengths, h, c, w_in, w_rec, bias, op=None, pack=lambda w: w):
    h_all, c_all, gates = cell.LSTMLayer(0.5, True).apply(x, times, lengths, h, c, w_in, w_rec, bias)
    op = op or cell.LSTMRecurrenceGrad(0.5, True)
    return op.apply(gates, times, lengths, c, c_all, pack(w_rec), ops.tanh(h_all))


def packed_recurrence(*values):
    """With the gradient of h0, and without."""
    whole, short = (PackedRecurrenceGrad(cell.LSTMRecurrenceGrad(0.5, False), each) for each in (True, False))
    return *recurrence(*values, whole, Pack(False)), *recurrence(*values, short, Pack(False))[:2]


def product_update(p, rate, v, a, b):
    return ProductUpdate(update.RmsPropUpdate(0.9, 0.1), 1).apply(p, rate, v, a, Pack(False)(b))


def running_sums(xs, first, w, reverse=False):
    """Two carries, one of which only copies the other, and a stack."""

    def step(state, now):
        total = ops.tanh(ops.add(ops.matmul(state[0], w), now[0]))
        return [total, state[0]], [ops.mul(total, state[1])]

    last, stacks = scan(step, [first, first], [xs], reverse=reverse)
    return [*last, *stacks]


def reductions(x):
    return [accumulate.Reduce(how)(x) for how in ("add", "multiply", "maximum", "minimum")]


def slices(x):
    """Parts that are views, and parts that are not."""
    m, n, k = map(range, x.shape)
    return [slicing.Slice(each)(x) for each in [(m[1:], n, k), (m[-1:], n[:2], k), (m[::-2], n[1::3], k[::-1])]]
