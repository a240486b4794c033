"""A loaded model's weights take memory once, and its net keeps the file's values whatever happens afterwards."""

import gc
import io
import os
import shutil
import weakref

import numpy as np
import onnx
import psutil
import pytest
from onnx import helper, numpy_helper

import tazza
from support.nets import assert_close
from tazza.formats.onnx import files, wire

IDS = np.array([3, 0, 5])


def model_file(path, width=130, layers=1, external=False):
    """A table, which stays plain, and then products, whose weights are packed. It gives the weights."""
    rng, last = np.random.default_rng(0), f"y{layers}"
    weights = {f"w{k}": rng.standard_normal((width, width), np.float32) / 16 for k in range(layers + 1)}
    nodes = [helper.make_node("Gather", ["w0", "ids"], ["y0"])]
    nodes += [helper.make_node("MatMul", [f"y{k}", f"w{k + 1}"], [f"y{k + 1}"]) for k in range(layers)]
    ends = [[helper.make_tensor_value_info(*each)] for each in (("ids", 7, [3]), (last, 1, [3, width]))]
    graph = helper.make_graph(nodes, "g", *ends, [numpy_helper.from_array(w, name) for name, w in weights.items()])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)])
    onnx.save(model, path, save_as_external_data=external, location="weights")
    return weights


def result(program, net):
    program.feed(ids=IDS)
    program.run()
    return program.fetch(*net.outputs)


def resident_bytes():
    return psutil.Process().memory_info().rss


@pytest.mark.parametrize("external", [False, True])
def test_loading_and_compiling_never_hold_the_weights_twice(tmp_path, external, monkeypatch):
    path, seen = tmp_path / "model.onnx", []
    nbytes = sum(w.nbytes for w in model_file(path, 1024, 11, external).values())
    result(tazza.Workspace().compile(net := tazza.load_model(path)), net)  # loads the code
    del net
    gc.collect()
    # The peak comes when the last weight has been read, or while one is being stored.
    for owner, name in ((files.Tensors, "require_unchanged"), (tazza.runtime.parameters.Parameters, "share")):
        real = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *given, real=real: (seen.append(resident_bytes()), real(*given)))
    before, workspace = resident_bytes(), tazza.Workspace()
    result(program := workspace.compile(net := tazza.load_model(path)), net)
    assert 0.9 * nbytes < max(seen) - before < 1.3 * nbytes
    other = workspace.compile(again := tazza.load_model(path))
    workspace.reset()
    assert (result(other, again) == result(program, net)).all()
    assert resident_bytes() - before < 1.3 * nbytes


@pytest.mark.parametrize("seed", range(12))
def test_a_net_keeps_its_first_values_through_any_sequence_of_uses(tmp_path, seed):
    """Its files are overwritten or deleted first."""
    rng, folder = np.random.default_rng(seed), tmp_path / "model"
    folder.mkdir()
    first = model_file(folder / "model.onnx", external=seed % 2 == 1)
    nets = [tazza.load_model(folder / "model.onnx") for _ in range(2)]
    for path in folder.iterdir():
        with path.open("r+b") as file:
            file.write(bytes(path.stat().st_size))
    if seed % 3:
        shutil.rmtree(folder)
    actions = ["compile", "unhoisted", "train", "write", "reset", "save", "replace"]
    sides = [None, None]  # each has a workspace, its programs, and what its parameters should be
    for action in rng.choice(actions, 14):
        side, net, name = rng.integers(2), nets[rng.integers(2)], str(rng.choice(list(first)))
        if action == "replace" or not sides[side]:
            workspace = tazza.Workspace(str(rng.choice(["cpu", "cpu", "reference"])))
            sides[side] = workspace, [workspace.compile(net)], dict(first)
        workspace, programs, expected = sides[side]
        match action:
            case "compile" | "unhoisted":
                programs.append(workspace.compile(net, hoist=action == "compile"))
            case "train":
                workspace.compile(tazza.Net({}, {net.parameters[name]: net.parameters[name] * -2})).run()
                expected[name] = expected[name] * -2
            case "write":
                expected[name] = rng.standard_normal(first[name].shape, np.float32)
                workspace.write(name, expected[name])
            case "reset":
                workspace.reset()
                expected |= first
            case "save":
                tazza.save_model(net, tmp_path / "saved.onnx", workspace)
                saved = onnx.load(tmp_path / "saved.onnx").graph.initializer
                np.testing.assert_equal({each.name: numpy_helper.to_array(each) for each in saved}, expected)
        for workspace, programs, expected in filter(None, sides):
            np.testing.assert_equal({name: workspace.read(name) for name in first}, expected)
            for program in programs:
                assert_close(result(program, net), expected["w0"][IDS] @ expected["w1"])
        for each in nets:
            np.testing.assert_equal({name: x.node.op.init.values for name, x in each.parameters.items()}, first)


def test_the_weights_are_freed_without_the_garbage_collector(tmp_path):
    model_file(tmp_path / "model.onnx")
    net, workspace = tazza.load_model(tmp_path / "model.onnx"), tazza.Workspace()
    workspace.compile(net)
    gc.collect()
    tensors = [weakref.ref(tensor) for tensor in workspace._parameters.tensors().values()]
    del net, workspace
    assert [tensor() for tensor in tensors] == [None, None]


def test_an_array_that_the_caller_gave_stays_the_callers():
    array = np.ones((40, 40), np.float32)
    w = tazza.parameter("w", array.shape, tazza.nn.init.given(array))
    tazza.Workspace().compile(tazza.Net({"y": tazza.input("x", (3, 40)) @ w}))
    assert w.node.op.init.values is array


CHANGES = {
    "replaced": lambda path: os.replace(shutil.copy(path, path.with_name("other")), path),
    "cut short": lambda path: os.truncate(path, 100),
    "deleted": os.unlink,
}


@pytest.mark.parametrize("changed", ["model.onnx", "weights"])
@pytest.mark.parametrize("change", CHANGES)
def test_a_file_that_changes_while_it_is_read_is_refused(tmp_path, changed, change, monkeypatch):
    model_file(tmp_path / "model.onnx", external=changed == "weights")
    path, read = tmp_path / changed, files.Tensors.read

    def read_and_change(tensors, tensor):
        array = read(tensors, tensor)
        if tensor.name == "w0":
            CHANGES[change](path)
        return array

    monkeypatch.setattr(files.Tensors, "read", read_and_change)
    with pytest.raises(tazza.ModelError, match=rf"'{changed}' changed while it was read|No such file"):
        tazza.load_model(tmp_path / "model.onnx")


def test_a_model_is_read_as_protobuf_reads_it_but_for_the_place_of_its_data(tmp_path):
    model_file(tmp_path / "model.onnx")
    expected = onnx.load(tmp_path / "model.onnx")
    expected.graph.initializer[0].data_location = onnx.TensorProto.DEFAULT  # follows the data, as after onnx.load
    unknown = b"\xf9\x07" + bytes(8) + b"\xfd\x07" + bytes(4)  # field 127, with each fixed size
    data = expected.SerializeToString() + unknown
    found = onnx.ModelProto.FromString(wire.without_weights(io.BytesIO(data), len(data)))
    assert found.ByteSize() < 1000
    for tensor in found.graph.initializer:
        offset, length = map(int, tensor.external_data.pop().value.split())
        tensor.raw_data = data[offset : offset + length]
    assert found.SerializeToString() == data


@pytest.mark.parametrize("values", [0, 1, np.nan, [1, 1], [1, np.nan], [np.nan, 1], [True, True]])
def test_first_values_agree_where_they_are_equal_or_both_nan(values):
    for others in (1, np.nan, [1, np.nan]):
        are_equal = np.array_equal(*np.broadcast_arrays(values, others), equal_nan=True)
        assert tazza.nn.init.given(values).contradicts(tazza.nn.init.given(others)) != are_equal
