"""The names of an ONNX file's nodes in profiles, on the engine and after a runtime has fused them."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import helper

import tazza
from support.runtime_models import encoder
from tazza.formats.onnx.names import SCOPES, layer_names
from tazza_bench.runtimes import naming
from tazza_bench.runtimes.outline import Node


def nodes(*lines):
    """Each line is `name type inputs outputs`, with commas between values."""
    return [Node(name, name, type, x.split(","), y.split(",")) for name, type, x, y in map(str.split, lines)]


def test_the_engine_names_layers_after_their_modules(tmp_path):
    net = tazza.load_model(encoder(tmp_path / "m.onnx"), shapes={"ids": [1, 4]})
    named = {node.op.label: node.layers for node in net.nodes}
    assert [named[kind] for kind in ("Gather", "MatMul", "Mul")] == [("embed",), ("blocks.0.dense",), ("mul",)]


def test_nodes_that_the_exporters_optimiser_or_a_quantiser_made_find_their_module():
    def node(name, type, inputs, *scopes):
        made = helper.make_node(type, inputs, [name], name)
        if scopes:
            made.metadata_props.add(key=SCOPES, value=repr(["", *scopes]))
        return made

    made = [
        node("folded", "Conv", ["x", "stem.conv.weight"], "stem", "stem.bn", "_native_batch_norm_legit_no_training"),
        node("product", "MatMulInteger", ["folded", "val_3_quantized"]),
        node("cast", "Cast", ["product"]),
        node("sum", "Add", ["cast", "fc.bias"], "fc", "linear"),
        node("unknown", "MatMul", ["sum", "val_4"]),
        node("relu", "Relu", ["unknown"], "act", "relu"),
    ]
    expected = {"folded": "stem.conv", "product": "fc", "cast": "fc", "sum": "fc", "relu": "act"}
    assert layer_names(helper.make_graph(made, "net", [], [])) == expected


@pytest.mark.parametrize(
    ("name", "module"),
    [
        ("/encoder/layer.0/output/dense/MatMul_quant", "encoder.layer.0.output.dense"),
        ("/layer1/layer1.0/conv1/Conv", "layer1.0.conv1"),
        ("__module.blocks.0.qkv/aten::linear/MatMul", "blocks.0.qkv"),
        ("/Add", "/Add"),
        ("conv1/Relu", "conv1/Relu"),
    ],
)
def test_older_names_give_their_module(name, module):
    assert naming.module_path(name) == module


def test_a_fused_node_stands_for_all_between_its_inputs_and_outputs():
    original = nodes("norm Norm x a", "dense MatMul a,w b", "bias Add b,c d", "act Gelu d y")
    running = nodes("norm Norm x a", "token_1 Reshape a flat", "token_2 FusedGemm flat,w,c y")
    assert naming.by_values(original, running) == {
        "norm": ("norm",),
        "token_1": ("dense",),
        "token_2": ("dense", "bias", "act"),
    }


def test_a_residual_sum_stays_with_the_convolution_before_it_in_a_blocked_layout():
    original = nodes("one Conv x a", "sum Add x,a b", "relu Relu b c", "two Conv c d", "last Relu d y")
    running = nodes("a_nchwc Conv x t0", "y_nchwc Conv t0 t1", "out ReorderOutput t1 y")
    assert naming.by_values(original, running) == {
        "a_nchwc": ("one", "sum", "relu"),
        "y_nchwc": ("two", "last"),
        "out": ("last",),
    }


@given(st.lists(st.booleans(), max_size=12))
def test_however_a_chain_is_fused_each_layer_is_named_once_and_in_order(cuts):
    original = nodes(*(f"n{k} Op v{k} v{k + 1}" for k in range(len(cuts) + 1)))
    ends = [0, *(k + 1 for k, is_cut in enumerate(cuts) if is_cut), len(original)]
    running = nodes(*(f"fused{k} Fused v{ends[k]} v{ends[k + 1]}" for k in range(len(ends) - 1)))
    found = naming.by_values(original, running)
    assert [name for node in running for name in found[node.name]] == [node.name for node in original]
