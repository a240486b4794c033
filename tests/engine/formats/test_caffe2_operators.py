"""Corners of Caffe2's operators that the recorded cases do not reach."""

import numpy as np
import pytest

import tazza
from support.nets import assert_close, inputs_like, run
from tazza.formats.caffe2.operators import Call, apply_operator


def caffe2(type, *arrays, outputs="y", **arguments):
    blobs = {str(k): x for k, x in enumerate(inputs_like(arrays))}
    apply_operator(Call(type, outputs, arguments, tazza.nn.Model()), list(blobs), blobs)
    return run([blobs[name] for name in outputs], arrays)[0]


@pytest.mark.parametrize(("width", "kept"), [(4, [0, 3]), (5, [0, 3]), (6, [1, 4])])
def test_same_padding_that_comes_out_negative_skips_pixels_as_caffe2_does(width, kept):
    x = np.arange(width, dtype="f").reshape(1, 1, 1, width)
    assert caffe2("MaxPool", x, kernel=1, stride=3, legacy_pad=2)[0].ravel().tolist() == kept


def test_a_vector_of_probabilities_is_one_row():
    assert_close(caffe2("LabelCrossEntropy", np.array([0.5, 0.25], "f"), np.array([1], "i"))[0], [np.log(4)])


def test_momentum_sgd_update_subtracts_its_step():
    g, m, lr, p = np.array([[2], [1], [0.5], [10]], "f")
    assert np.ravel(caffe2("MomentumSGDUpdate", g, m, lr, p, outputs="gmp", momentum=0.5)).tolist() == [1.5, 1.5, 8.5]


@pytest.mark.parametrize(
    ("type", "arguments", "message"),
    [
        ("Pool", {}, "unknown Caffe2 operator 'Pool'"),
        ("Dropout", {}, "needs the argument 'is_test'"),
        ("MaxPool", {}, "positive kernel"),
        ("MaxPool", {"kernels": [1, 1, 1]}, "only 2-D"),
        ("MaxPool", {"kernel": 2, "pad": 1, "legacy_pad": 2}, "cannot go with pads"),
        ("MaxPool", {"kernel": 1, "stride": 2, "legacy_pad": 3}, "smaller than the kernel"),
        ("AveragePool", {"global_pooling": 1, "stride": 2}, "no pads or strides"),
        ("ConstantFill", {"dtype": 4}, "unknown data type"),
    ],
)
def test_wrong_arguments_are_named(type, arguments, message):
    with pytest.raises(tazza.TazzaError, match=message):
        caffe2(type, np.ones((1, 1, 4, 4), "f"), **arguments)
