"""The outline of an ONNX file. No operator or element type is refused: that is for the runtime to judge."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import onnx
from onnx import TensorProto, helper

from tazza.errors import ModelError
from tazza.formats.onnx import files, names, sorting
from tazza.formats.onnx.inputs import Sizes
from tazza.formats.onnx.limits import check_size, shown
from tazza_bench.runtimes.naming import module_path
from tazza_bench.runtimes.outline import Input, Node, Outline, Precision, lookups

Shapes = Mapping[str, Sequence[int]]

QUANTISED = re.compile(r"Quantiz|Integer|NBits|Bnb4|^Q[A-Z]")  # in an operator's name
KEEP_SHAPE = ("Cast", "Identity", "QuantizeLinear", "DequantizeLinear")  # a table may pass through these


def outline(path: Path, batch_size: int | None, shapes: Shapes) -> Outline:
    model = files.parse(path)
    graph = model.graph
    stored = {tensor.name: list(tensor.dims) for tensor in graph.initializer}
    _open_weight_files(path, graph)
    ordered, _ = sorting.needed(graph.node, [y.name for y in graph.output], ())
    inputs = sized([x for x in graph.input if x.name not in stored], batch_size, shapes)
    nodes = list(_nodes(ordered, stored, names.layer_names(graph)))
    return Outline(path, inputs, _with_readers_names(nodes), _precision(model))


def sized(declared: Sequence[onnx.ValueInfoProto], batch_size: int | None, shapes: Shapes) -> dict[str, Input]:
    """The inputs at the sizes that are asked for, by the engine's rules for the batch."""
    sizes, inputs = Sizes(declared, batch_size, shapes), {}
    if sizes.resized:
        fix = f"set the batch size to {sizes.fixed_batch}, or export it with a symbolic batch"
        raise ModelError(f"its batch size is fixed at {sizes.fixed_batch}, and a runtime cannot change that; {fix}")
    for x in declared:
        element = x.type.tensor_type.elem_type
        dtype = helper.tensor_dtype_to_np_dtype(element) if element in helper.get_all_tensor_dtypes() else None
        if dtype is None or dtype.kind not in "fiub" or dtype.type.__module__ != "numpy":
            raise ModelError(f"the input {shown(x.name)} is no array of NumPy's numbers; export it with such inputs")
        inputs[x.name] = Input(sizes.shape(x.name), dtype)
        check_size(f"the input {shown(x.name)}", inputs[x.name].shape, dtype.itemsize)
    return inputs


def _open_weight_files(path: Path, graph: onnx.GraphProto) -> None:
    """Refuse a weight file that is missing or out of bounds. The gate sees only the files that Python opens."""
    tensors = files.Tensors(path)
    for tensor in graph.initializer:
        if tensor.data_location == TensorProto.EXTERNAL:
            tensors.weight_file(tensor).open("rb").close()


def _nodes(
    ordered: Sequence[onnx.NodeProto], stored: dict[str, list[int]], layers: Mapping[str, str]
) -> Iterator[Node]:
    for node in ordered:
        attributes = {each.name: each for each in node.attribute}
        if node.op_type == "Constant" and "value" in attributes:
            stored[node.output[0]] = list(attributes["value"].t.dims)
        elif node.op_type in KEEP_SHAPE and node.input and node.input[0] in stored:
            stored[node.output[0]] = stored[node.input[0]]
        axis = next((attributes[name].i for name in ("axis", "gather_axis") if name in attributes), 0)
        rows = {
            indices: shape[axis]
            for table, indices in lookups(node.op_type, len(node.input))
            if (shape := stored.get(node.input[table])) and -len(shape) <= axis < len(shape)
        }
        name = sorting.name_of(node)
        yield Node(name, layers.get(name) or module_path(name), node.op_type, list(node.input), list(node.output), rows)


def _with_readers_names(nodes: Sequence[Node]) -> list[Node]:
    """A quantiser is named after its input, which the layer before made. Give it to the layer that it serves."""
    readers = {x: node.layer for node in reversed(nodes) for x in node.inputs}
    return [
        node._replace(layer=readers.get(node.outputs[0], node.layer)) if node.type == "DynamicQuantizeLinear" else node
        for node in nodes
    ]


def _precision(model: onnx.ModelProto) -> Precision:
    graphs, nodes = [model.graph], [node for function in model.functions for node in function.node]
    for graph in graphs:
        nodes += graph.node
        graphs += [inner for node in graph.node for inner in sorting.subgraphs(node)]
    if any(QUANTISED.search(node.op_type) for node in nodes):
        return "quantised"
    types = {tensor.data_type for graph in graphs for tensor in graph.initializer}
    types |= {x.type.tensor_type.elem_type for x in model.graph.input}
    types |= {each.i for node in nodes for each in node.attribute if (node.op_type, each.name) == ("Cast", "to")}
    return "bfloat16" if TensorProto.BFLOAT16 in types else "float16" if TensorProto.FLOAT16 in types else "float32"
