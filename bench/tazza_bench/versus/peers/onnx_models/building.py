"""Writes the models that are not the engine's own export."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import helper, numpy_helper

from tazza_bench.versus.peers.task import Array

OPSET, IR_VERSION = 20, 9  # fixed, since the newest that the onnx package writes may be too new for a runtime
MICROSOFT = "com.microsoft"
NEWER = {"Attention": 23}  # operators, each with its first opset


class Graph:
    """Gathers nodes and their constants."""

    def __init__(self) -> None:
        self.nodes: list[Any] = []
        self.known: dict[str, Array] = {}

    def __call__(self, type: str, *inputs: Any, **attributes: Any) -> str:
        """Add a node with one output, and give that output's name."""
        return self.add(type, inputs, [None], **attributes)[0]

    def add(self, type: str, inputs: Sequence[Any], outputs: Sequence[str | None], **attributes: Any) -> list[str]:
        """Add a node, and give the names of its outputs. An input is a name or a constant, and None gets a new name."""
        names = [name or f"{type}{len(self.nodes)}.{k}" for k, name in enumerate(outputs)]
        given = [x if isinstance(x, str) else self._constant(x) for x in inputs]
        self.nodes.append(helper.make_node(type, given, names, **attributes))
        return names

    def _constant(self, value: Any) -> str:
        self.known[name := f"constant{len(self.known)}"] = np.asarray(value)
        return name


def serialized(nodes: list[Any], inputs: dict[str, Any], outputs: dict[str, Any], known: dict[str, Array]) -> bytes:
    """The bytes of a model. Its inputs and outputs are each given as a type and a shape."""
    ins, outs = (
        [helper.make_tensor_value_info(name, *type) for name, type in each.items()] for each in (inputs, outputs)
    )
    opsets = [helper.make_opsetid("", max(NEWER.get(node.op_type, OPSET) for node in nodes))]
    opsets += [helper.make_opsetid(MICROSOFT, 1)] * any(node.domain == MICROSOFT for node in nodes)
    model = helper.make_model(helper.make_graph(nodes, "peer", ins, outs), ir_version=IR_VERSION, opset_imports=opsets)
    model.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in known.items())
    return bytes(model.SerializeToString())
