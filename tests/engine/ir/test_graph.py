"""Building graphs: what is refused at the call, and what a net keeps."""

import gc
import traceback
import weakref

import numpy as np
import pytest

import tazza
from support.nets import assert_close, compute
from tazza import nn, ops
from tazza.ops.convolution import Conv
from tazza.ops.linalg import BatchedMatMul, MatMul
from tazza.ops.window import Window


def floats(*shape):
    return tazza.input("x", shape)


def integers(*shape):
    return tazza.input("i", shape, "int32")


def lstm_with(**changes):
    (layer,) = nn.Model().lstm_weights("lstm", floats(2, 3, 4), [5])
    return nn.lstm(floats(2, 3, 4), changes.pop("lengths", integers(3)), [layer._replace(**changes)])


REFUSED = {
    r"\[2, 3\] and \[4\] do not broadcast": lambda: ops.add(floats(2, 3), floats(4)),
    "different element types": lambda: ops.add(floats(2), tazza.input("y", (2,), "float64")),
    "expected floats": lambda: ops.relu(integers(2)),
    "cannot multiply 2 x 3 by 4 x 5": lambda: ops.matmul(floats(2, 3), floats(4, 5)),
    "must have 2 dimensions": lambda: ops.accuracy(floats(2), floats(2, 2)),
    "x has 12 features": lambda: ops.dense(floats(2, 3, 4), floats(5, 3)),
    r"b must be \[5\]": lambda: ops.dense(floats(2, 3), floats(5, 3), floats(3)),
    "6 elements": lambda: ops.reshape(floats(2, 3), (4, -1)),
    "whole numbers": lambda: ops.reshape(floats(2, 3), (6 / 2, 2)),
    "axis 2 does not exist": lambda: ops.concat([floats(2, 3), floats(2, 3)], 2),
    "may differ only along axis 0": lambda: ops.concat([floats(2, 3), floats(2, 4)]),
    "at least one tensor": lambda: ops.concat([]),
    "do not add up": lambda: ops.split(floats(5), [2, 2]),
    "each dimension": lambda: ops.transpose(floats(2, 3), (0, 0)),
    "do not divide into 2 groups": lambda: ops.channel_shuffle(floats(1, 3, 2), 2),
    "has 2 rows, but labels are": lambda: ops.softmax_with_loss(floats(2, 3), integers(3)),
    "as many weights": lambda: ops.softmax_with_loss(floats(2, 3), integers(2), floats(1)),
    "must be int32 or int64": lambda: ops.gather(floats(2, 3), floats(2)),
    "must be positive, not 0": lambda: ops.sinusoid(integers(2), 0),
    "do not suit 3 input channels": lambda: ops.conv(floats(1, 3, 5, 5), floats(4, 2, 3, 3), None, Window.square(3)),
    "larger than the 2 x 2 image": lambda: ops.max_pool(floats(1, 1, 2, 2), Window.square(3)),
    "smaller than the kernel": lambda: ops.max_pool(floats(1, 1, 4, 4), Window.square(2, pad=2)),
    "odd number": lambda: ops.lrn(floats(1, 1, 2, 2), 2, 1, 1),
    r"w_rec of layer 0 must be float32\[20, 5\]": lambda: lstm_with(w_rec=floats(20, 4)),
    r"lengths must be int32\[3\]": lambda: lstm_with(lengths=integers(2)),
    "none negative": lambda: floats(-1),
    "float16 are not supported": lambda: tazza.input("x", (1,), "float16"),
    "only floats have gradients": lambda: tazza.gradients(floats(1), [integers(1)]),
    "its update is": lambda: tazza.Net({}, {tazza.parameter("p", (2,)): floats(3)}),
}


@pytest.mark.parametrize("message", REFUSED)
def test_a_shape_error_names_its_cause_at_the_callers_line(message):
    with pytest.raises(tazza.ShapeError, match=message) as caught:
        REFUSED[message]()
    assert "<lambda>" in [frame.name for frame in traceback.extract_tb(caught.tb)]


def test_an_array_is_not_a_value():
    with pytest.raises(tazza.UsageError, match=r"tazza\.constant"):
        ops.relu(np.ones(3))


def test_a_sparse_gradient_is_not_a_value():
    table = floats(3, 2)
    with pytest.raises(tazza.UsageError, match=r"call \.dense\(\)"):
        tazza.Net({"g": tazza.gradients(ops.gather(table, integers(1)), [table])[0]})


def test_an_endless_lstm_is_refused_at_once():
    x = floats(10**12, 1, 1)
    with pytest.raises(tazza.LimitError, match="timesteps"):
        nn.lstm(x, integers(1), nn.Model().lstm_weights("lstm", x, [1]))


def test_two_sources_may_not_share_a_name():
    with pytest.raises(tazza.UsageError, match="'x' is declared twice"):
        tazza.Net({"y": ops.add(floats(2), floats(2))})


def test_only_parameters_are_updated():
    x = floats(2)
    with pytest.raises(tazza.UsageError, match="only a parameter"):
        tazza.Net({}, {x: ops.relu(x)})


def test_what_no_output_needs_drops_out_and_the_rest_prints():
    x, p = floats(2), tazza.parameter("p", (2,))
    ops.tanh(x)
    assert str(tazza.Net({"y": ops.relu(x)}, {p: x})).splitlines() == [
        "x: float32[2] = Input()",
        "p: float32[2] = Parameter()",
        "%2: float32[2] = Relu(x)",
        "update p = x",
        "output y = %2",
    ]


def test_a_chain_far_deeper_than_the_stack_is_differentiated_and_compiled():
    def slope(x):
        y = x
        for _ in range(3000):
            y = ops.add(y, x)
        return tazza.gradients(y, [x])[0]

    assert_close(compute(slope, np.ones(2, "f")), [3001, 3001])


def test_a_value_that_the_loss_ignores_has_a_zero_gradient():
    assert (
        compute(lambda x, y: tazza.gradients(ops.relu(x), [y])[0], np.ones(2, "f"), np.ones(3, "f")).tolist() == [0] * 3
    )


def test_gradients_reach_both_an_inner_value_and_what_lies_behind_it():
    def both(x):
        inner = ops.mul(x, 3)
        return ops.stack(tazza.gradients(ops.mul(inner, inner), [inner, x]))

    assert compute(both, np.array([2], "f")).tolist() == [[12], [36]]


@pytest.mark.parametrize(
    ("product", "a", "b", "multiply_adds"),
    [
        (MatMul(True, True), (5, 3), (7, 5), 3 * 5 * 7),
        (BatchedMatMul(), (2, 3, 5), (2, 5, 7), 2 * 3 * 5 * 7),
        (BatchedMatMul(True), (2, 3, 5), (2, 7, 5), 2 * 3 * 5 * 7),
        (Conv(Window.square(3, stride=2), 2), (1, 4, 9, 9), (10, 2, 3, 3), 10 * 4 * 4 * 2 * 3 * 3),
    ],
)
def test_a_product_and_each_of_its_gradients_count_two_flops_for_a_multiply_add(product, a, b, multiply_adds):
    operands = tazza.input("a", a), tazza.input("b", b)
    y = product(*operands)
    assert [each.node.flops for each in (y, *tazza.gradients(y, operands))] == [2 * multiply_adds] * 3


def test_a_graph_is_freed_without_the_collector():
    gc.disable()
    try:
        x = floats(2, 2)
        op = weakref.ref(x.node.op)
        net = nn.train(tazza.Net({"loss": ops.mean(nn.Model().dense("fc", x, 2))}), nn.SGD(0.1))
        del x
        assert op() is not None
        del net
        assert op() is None
    finally:
        gc.enable()
