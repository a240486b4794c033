"""Writes the models that are not the engine's own export."""

from typing import Any

from onnx import helper, numpy_helper

from tazza_bench.versus.peers.task import Array

OPSET, IR_VERSION = 20, 9  # fixed, since the newest that the onnx package writes may be too new for a runtime


def serialized(nodes: list[Any], inputs: dict[str, Any], outputs: dict[str, Any], known: dict[str, Array]) -> bytes:
    """The bytes of a model. Its inputs and outputs are each given as a type and a shape."""
    ins, outs = (
        [helper.make_tensor_value_info(name, *type) for name, type in each.items()] for each in (inputs, outputs)
    )
    constants = [numpy_helper.from_array(array, name) for name, array in known.items()]
    graph, opsets = helper.make_graph(nodes, "peer", ins, outs, constants), [helper.make_opsetid("", OPSET)]
    return bytes(helper.make_model(graph, ir_version=IR_VERSION, opset_imports=opsets).SerializeToString())
