"""The zoo against the conversions of Caffe2's own graphs that ship with the onnx package."""

import math
from pathlib import Path

import numpy as np
import pytest

import tazza
from support.nets import assert_close
from tazza import nn
from tazza.models.catalogue import ZOO

KINDS = {"Conv", "MaxPool", "AveragePool", "LRN", "Concat", "MatMul", "Relu", "Transpose"}


class Wiring:
    """Numbers each tensor by the layers that lead to it, so that two graphs agree only if they are wired alike."""

    def __init__(self):
        self.numbers = {}

    def after(self, kind, details, inputs):
        inputs = tuple(each for each in inputs if each is not None)
        if kind not in KINDS and len(inputs) < 2:
            return inputs[0] if inputs else None
        key = (kind, details, inputs) if kind in KINDS else ("Sum", frozenset(inputs))
        return self.numbers.setdefault(key, len(self.numbers))


def details(kind, x, y, window, groups, lrn):
    if kind == "AveragePool" and y[2:] == (1, 1):
        return "global"
    if kind in ("Conv", "MaxPool", "AveragePool"):
        return x, y, *window(), groups
    return tuple(np.float32(lrn())) if kind == "LRN" else (math.prod(y), y[1] if kind == "Transpose" else None)


def ours(net, wiring):
    numbers = {net.inputs["data"]: -1}
    for node in (node for node in net.nodes if node.inputs):
        op = node.op
        facts = op.label in KINDS and details(
            op.label,
            node.inputs[0].shape,
            node.output.shape,
            lambda op=op: (op.window.kernel, op.window.stride, op.window.pads),
            getattr(op, "groups", 1),
            lambda op=op: (op.size, op.alpha, op.beta, op.bias),
        )
        numbers[node.output] = wiring.after(op.label, facts, map(numbers.get, node.inputs))
    values = sum(p.type.size for p in net.parameters.values())
    return numbers[net.outputs["logits"]], values, sum(node.flops for node in net.nodes)


def published(name, wiring):
    onnx = pytest.importorskip("onnx")
    path = Path(onnx.__file__).parent / f"backend/test/data/light/light_{name}.onnx"
    graph = onnx.shape_inference.infer_shapes(onnx.load(path)).graph
    declared = [*graph.input, *graph.value_info, *graph.output]
    shapes = {each.name: tuple(size.dim_value for size in each.type.tensor_type.shape.dim) for each in declared}
    numbers, values, flops = {each.name: -1 for each in graph.input if each.name.endswith("data_0")}, 0, 0
    for node in graph.node:
        kind = {"Gemm": "MatMul", "GlobalAveragePool": "AveragePool"}.get(node.op_type, node.op_type)
        given = {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}
        given = {"strides": [1, 1], "pads": [0] * 4, "group": 1, **given}
        facts = kind in KINDS and details(
            kind,
            shapes[node.input[0]],
            shapes[node.output[0]],
            lambda given=given: [tuple(given[key]) for key in ("kernel_shape", "strides", "pads")],
            given["group"],
            lambda given=given: [given[key] for key in ("size", "alpha", "beta", "bias")],
        )
        numbers[node.output[0]] = wiring.after(kind, facts, map(numbers.get, node.input))
        if kind in ("Conv", "MatMul", "BatchNormalization"):  # not Caffe's second scale and shift after each of those
            values += sum(math.prod(shapes[weight]) for weight in node.input[1:])
        if kind in ("Conv", "MatMul"):
            flops += 2 * math.prod(shapes[node.output[0]] + shapes[node.input[1]][1:])
    return numbers[graph.output[0].name], values, flops


@pytest.mark.parametrize("name", ZOO)
def test_a_model_has_the_layers_parameters_and_flops_of_caffe2s(name):
    wiring = Wiring()
    assert ours(tazza.models.zoo(name), wiring) == published(name, wiring)


@pytest.mark.parametrize("order", ["NCHW", "NHWC"])
@pytest.mark.parametrize("name", ZOO)
def test_every_operator_belongs_to_a_named_layer(name, order):
    net = tazza.models.zoo(name, 3, order)
    assert [node.op.label for node in net.nodes if node.inputs and not node.layers] == []
    assert {key: y.shape for key, y in net.outputs.items()} == {"logits": (3, 1000), "prob": (3, 1000)}


def infer(net, workspace, images):
    program = workspace.compile(net)
    program.feed(data=images)
    program.run()
    return {name: program.fetch(name) for name in net.outputs}


@pytest.mark.slow
@pytest.mark.parametrize("name", ZOO)
def test_seeded_weights_keep_activations_of_order_one_and_the_softmax_unsaturated(name):
    net = tazza.models.zoo(name)
    watched = {str(node.serial): node.output for node in net.nodes if node.op.label == "Relu"}
    images = np.random.default_rng(0).standard_normal((1, 3, 224, 224), "float32")
    found = infer(tazza.Net({**net.outputs, **watched}), tazza.Workspace("reference"), images)
    assert 0.003 < found.pop("prob").max() < 0.5
    sizes = [np.sqrt(np.mean(each**2)) for each in found.values()]
    assert 0.2 < min(sizes) <= max(sizes) < 5


@pytest.mark.parametrize("name", ["inception_v1", "shufflenet"])
def test_both_orders_describe_the_same_function(name):
    first, last = tazza.Workspace("reference"), tazza.Workspace("reference")
    images = np.random.default_rng(0).standard_normal((1, 3, 224, 224), "float32")
    expected, net = infer(tazza.models.zoo(name), first, images), tazza.models.zoo(name, order="NHWC")
    last.compile(net)
    for key in net.parameters:
        array = first.read(key)
        last.write(key, np.moveaxis(array, 1, -1) if array.ndim == 4 else array)
    assert_close(infer(net, last, np.moveaxis(images, 1, -1))["logits"], expected["logits"])


def test_wrong_arguments_are_refused():
    with pytest.raises(tazza.UsageError, match="choose from bvlc_alexnet"):
        tazza.models.zoo("alexnet")
    with pytest.raises(tazza.UsageError, match="at least 1"):
        tazza.models.zoo("vgg19", 0)
    with pytest.raises(tazza.UsageError, match="NHWC"):
        nn.Model(order="CHWN")
