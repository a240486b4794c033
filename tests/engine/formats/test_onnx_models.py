"""Whole models: PyTorch's exports against PyTorch's results, and both zoos against ONNX Runtime."""

import math
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import tazza
from support.nets import TARGETS
from support.onnx_runs import assert_same, ours, random_feeds, saved, theirs
from support.processes import ROOT
from tazza.formats.onnx import export
from tazza.models.catalogue import ZOO

EXPORTS = ROOT / "tests/data/onnx"
LIGHT = Path(onnx.__file__).parent / "backend/test/data/light"


@pytest.mark.parametrize("exporter", ["script14", "script17_fixed", "dynamo"])
@pytest.mark.parametrize("family", ["resnet", "mobilenet", "lstm", "bert"])
def test_pytorchs_exports_give_pytorchs_results_in_compiled_kernels(family, exporter):
    """They were exported at a batch of 2, and recorded at 3."""
    recorded = dict(np.load(EXPORTS / f"{family}.npz"))
    shapes = {"ids": (3, 7)} if family == "bert" and "fixed" not in exporter else None
    net = tazza.load_model(EXPORTS / f"{family}_{exporter}.onnx", batch_size=3, shapes=shapes)
    for backend in TARGETS:
        found, program = ours(net, recorded, backend)
        assert_same(found, {"y": recorded["y"]})
    assert not program.fallbacks
    assert program.operators["LSTMLayer"] == 5 * (family == "lstm")


def test_one_workspace_holds_a_model_at_several_sizes():
    workspace, path = tazza.Workspace("reference"), EXPORTS / "bert_script14.onnx"
    for shape in [(2, 6), (3, 4), (2, 5)]:
        net = tazza.load_model(path, shapes={"mask": shape})
        feeds = random_feeds(net)
        assert_same(ours(net, feeds, workspace=workspace)[0], theirs(path, feeds))


def test_shape_arithmetic_is_folded_and_biases_join_their_products():
    net = tazza.load_model(EXPORTS / "bert_dynamo.onnx", shapes={"ids": (2, 7)})
    assert [node.op.label for node in net.nodes if node.inputs and node.output.dtype == "int64"].count("Concat") == 0
    operators = tazza.Workspace().compile(net).operators
    assert (operators["Dense"], operators["Attention"], operators["LayerNorm"], operators["Add"]) == (13, 2, 5, 1)


def randomised(name, folder):
    """The path of one of the onnx package's graphs, and the names of its logits and its output.

    Those graphs fill their weights with one number. These weights keep the activations of order 1.
    """
    model, rng = onnx.load(LIGHT / f"light_{name}.onnx"), np.random.default_rng(0)
    graph = model.graph
    stored = {tensor.name: tensor for tensor in graph.initializer}
    scales = {node.input[k] for node in graph.node if node.op_type == "BatchNormalization" for k in (1, 4)}
    factors = {node.input[1] for node in graph.node if node.op_type == "Mul"}
    scales |= {node.input[0] for node in graph.node if node.output[0] in factors}
    with (folder / "weights").open("wb") as file:
        for node in [node for node in graph.node if node.op_type == "ConstantOfShape"]:
            shape = numpy_helper.to_array(stored[node.input[0]]).tolist()
            size, bound = math.prod(shape), math.sqrt(3 * ZOO[name][1] / math.prod(shape[1:])) if shape[1:] else 0.1
            tensor = graph.initializer.add(name=node.output[0], dims=shape, data_type=1, data_location="EXTERNAL")
            tensor.external_data.add(key="location", value="weights")
            tensor.external_data.add(key="offset", value=str(file.tell()))
            draws = rng.uniform(-bound, bound, min(size, 1_000_003)).astype("f") + (node.output[0] in scales)
            for start in range(0, size, len(draws)):  # a large matrix repeats them, out of step with its rows
                file.write(draws[: size - start])
            graph.node.remove(node)
    model.ir_version = 4  # weights need not be inputs too
    if graph.node[-1].op_type == "Softmax":
        graph.output.add(name=graph.node[-1].input[0])
    return saved(model, folder), [y.name for y in graph.output][::-1]


def assert_telling(logits):
    assert 0.01 < logits.std() < 100


@pytest.mark.slow
@pytest.mark.parametrize("name", ZOO)
def test_the_onnx_packages_zoo_matches_onnx_runtime(name, tmp_path):
    path, outputs = randomised(name, tmp_path)
    net = tazza.load_model(path, outputs=outputs)
    feeds = random_feeds(net)
    (found, program), expected = ours(net, feeds), theirs(path, feeds)
    (tmp_path / "weights").unlink()
    assert_same(found, expected, 1e-4)
    assert_telling(expected[outputs[0]])
    assert not program.fallbacks
    assert [y.shape[0] for y in tazza.load_model(LIGHT / f"light_{name}.onnx", 3).outputs.values()] == [3]


@pytest.mark.slow
def test_a_zoo_graph_with_a_fixed_batch_runs_a_larger_one(tmp_path):
    path, outputs = randomised("shufflenet", tmp_path)
    net = tazza.load_model(path, batch_size=2, outputs=outputs)
    ((name, images),) = random_feeds(net).items()
    singles = [theirs(path, {name: image[None]}) for image in images]
    assert_same(ours(net, {name: images})[0], {y: np.vstack([each[y] for each in singles]) for y in outputs}, 1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "order"), [*[(name, "NCHW") for name in ZOO], ("shufflenet", "NHWC")])
def test_our_zoo_exported_matches_onnx_runtime(name, order):
    net, workspace = tazza.models.zoo(name, order=order), tazza.Workspace()
    feeds = random_feeds(net)
    found, _ = ours(net, feeds, workspace=workspace)
    assert_same(found, theirs(export(net, workspace.read), feeds), 1e-4)
    assert_telling(found["logits"])
