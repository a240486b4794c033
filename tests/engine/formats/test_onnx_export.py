"""Exported nets give the same results in ONNX Runtime, and when they are read back."""

import numpy as np
import onnx
import pytest

import tazza
from support.nets import inputs_like
from support.onnx_runs import assert_same, ours, random_feeds, theirs
from support.operator_rows import Draw
from support.operator_table import TABLE
from support.processes import files_limited_to
from tazza import nn, ops
from tazza.autodiff import dense
from tazza.formats.onnx import export, limits
from tazza.ir import as_tuple

# Operators of gradients, optimizers, ranks and the cpu backend's own, which no inference net holds.
NOT_FORWARD = "Grad", "Pack", "Dense", "MergeRepeats", "RandomUniform", "Increment", "LearningRate", "AdamCorrection"
NOT_FORWARD += "Update", "dropout", "Start", "Wait", "SoftmaxLoss", "MomentShare"


def is_forward(row_net):
    return not any(
        any(word in type(node.op).__name__ for word in NOT_FORWARD)
        or type(node.op).__module__.startswith(("tazza.backends", "tazza.passes"))
        for node in row_net.nodes
    )


def net_of(name):
    function, *arrays = TABLE[name].build(Draw(0), 4, 3, 5)
    arrays = [np.asarray(array, "f" if array.dtype.kind == "f" else None) for array in arrays]
    net = tazza.Net({f"y{k}": dense(y) for k, y in enumerate(as_tuple(function(*inputs_like(arrays))))})
    return net, {str(k): array for k, array in enumerate(arrays)}


def check(net, feeds, folder):
    workspace, path = tazza.Workspace("reference"), folder / "net.onnx"
    tazza.save_model(net, path, workspace)
    onnx.checker.check_model(path, full_check=True)
    expected, _ = ours(net, feeds, workspace=workspace)
    assert_same(theirs(path, feeds), expected)
    assert_same(ours(tazza.load_model(path), feeds, "reference")[0], expected)
    return onnx.load(path).graph


@pytest.mark.parametrize("name", [name for name in TABLE if is_forward(net_of(name)[0]) or name == "ConvInputGrad"])
def test_every_forward_operator(name, tmp_path):
    check(*net_of(name), tmp_path)


@pytest.mark.parametrize("lengths", [None, [5, 9, 5], [0, 2, 5]])
@pytest.mark.parametrize("options", [{}, {"drop_states": True, "forget_bias": 1}, {"recompute": True}])
def test_a_fused_lstm_becomes_onnxs_own(lengths, options, tmp_path):
    x, draw = tazza.input("x", (5, 3, 2)), Draw(1)
    shapes = [(3, 4), (3, 4), (16, 2), (16,), (16, 4), (16,)]
    weights = nn.LSTMWeights(*[tazza.parameter(f"p{k}", s, nn.init.given(draw(*s))) for k, s in enumerate(shapes)])
    limit = tazza.constant(lengths, "int32") if lengths else tazza.input("lengths", (3,), "int32")
    states = nn.lstm(x, limit, [weights], **options)
    net = tazza.Net({"h_all": states.h_all, "h_last": states.h_last, "c_last": states.c_last})
    graph = check(net, {**random_feeds(net), "lengths": np.array([3, -1, 7], "int32")}, tmp_path)
    assert {node.op_type for node in graph.node} & {"LSTM", "Scan"} == {"LSTM"}


@pytest.mark.parametrize(("transpose_a", "transpose_b"), [(True, False), (False, True)])
def test_a_product_with_a_bias_becomes_one_gemm(transpose_a, transpose_b, tmp_path):
    a, b, bias = tazza.input("a", (3, 3)), tazza.input("b", (3, 3)), tazza.input("bias", (3,))
    net = tazza.Net({"y": ops.add(ops.matmul(a, b, transpose_a=transpose_a, transpose_b=transpose_b), bias)})
    assert [node.op_type for node in check(net, random_feeds(net), tmp_path).node] == ["Gemm", "Identity"]


def small_net(training=False):
    model = nn.Model(training)
    x = model.batch_norm("norm", model.conv("conv", tazza.input("x", (2, 3, 9, 9)), 40, 3))
    with tazza.layer("pool"):
        x = ops.average_pool(ops.relu(x))
    return model.net({"scores": model.dense("scores", x, 4)})


def test_layers_and_weights_keep_their_names(tmp_path):
    net = small_net()
    graph = check(net, random_feeds(net), tmp_path)
    kinds = {node.name: node.op_type for node in graph.node}
    assert [kinds[name] for name in ("conv", "norm", "pool", "scores")] == [
        "Conv",
        "BatchNormalization",
        "Relu",
        "Gemm",
    ]
    again = tazza.load_model(tmp_path / "net.onnx")
    assert again.parameters.keys() == net.parameters.keys()
    assert {name for node in again.nodes for name in node.layers} >= {"conv", "norm", "pool", "scores"}


def test_the_weights_are_the_workspaces_present_ones(tmp_path):
    net, workspace = small_net(), tazza.Workspace("reference")
    workspace.compile(net)
    workspace.write("scores/b", [1, 2, 3, 4])
    tazza.save_model(net, tmp_path / "net.onnx", workspace)
    assert theirs(tmp_path / "net.onnx", {"x": np.zeros((2, 3, 9, 9), "f")})["scores"].tolist() == [[1, 2, 3, 4]] * 2


def test_weights_too_large_for_one_file_go_to_a_second(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_FILE_BYTES", 5000)
    net = small_net()
    check(net, random_feeds(net), tmp_path)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["net.onnx", "net.onnx.data"]


def test_outputs_may_be_inputs_weights_or_each_other(tmp_path):
    x, w = tazza.input("x", (2,)), tazza.parameter("y", (2,), nn.init.given([1, 2]))
    y = ops.add(x, w)
    check(tazza.Net({"x": x, "y": y, "again": y, "w": w}), {"x": np.ones(2, "f")}, tmp_path)
    with pytest.raises(tazza.UsageError, match="cannot both be named 'x'"):
        export(tazza.Net({"x": y}), np.zeros)


def test_training_is_refused_and_leaves_no_file(tmp_path):
    with pytest.raises(tazza.UsageError, match="only an inference net"):
        tazza.save_model(small_net(training=True), tmp_path / "net.onnx", tazza.Workspace("reference"))
    x = tazza.input("x", (1, 1, 4, 4))
    (dx,) = tazza.gradients(ops.softmax(ops.max_pool(x, ops.Window.square(2))), [x])
    with pytest.raises(tazza.UsageError, match="nothing like MaxPoolGrad, SoftmaxGrad"):
        tazza.save_model(tazza.Net({"dx": dx}), tmp_path / "net.onnx", tazza.Workspace("reference"))
    assert not list(tmp_path.iterdir())


def test_a_model_that_does_not_fit_on_the_disk_leaves_the_old_one_whole(tmp_path):
    (path := tmp_path / "net.onnx").write_text("old")
    with files_limited_to(1000), pytest.raises(tazza.UsageError, match="cannot be written"):
        tazza.save_model(small_net(), path, tazza.Workspace("reference"))
    assert [each.read_bytes() for each in tmp_path.iterdir()] == [b"old"]


def test_an_unwritable_path_is_named(tmp_path):
    with pytest.raises(tazza.UsageError, match=r"net\.onnx cannot be written: No such file"):
        tazza.save_model(small_net(), tmp_path / "missing/net.onnx", tazza.Workspace("reference"))
