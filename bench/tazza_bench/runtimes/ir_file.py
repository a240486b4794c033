"""The outline of an OpenVINO IR: an .xml file, with its weights in a .bin file of the same name."""

from pathlib import Path
from typing import Any

import onnx
from onnx import TensorProto, helper

from tazza_bench.runtimes import loading, open_vino
from tazza_bench.runtimes.onnx_file import Shapes, sized
from tazza_bench.runtimes.outline import Node, Outline, Precision, lookups
from tazza_bench.runtimes.session import refusals

INPUT_TYPES = ("boolean", "f16", "f32", "f64", "i8", "i16", "i32", "i64", "u8", "u16", "u32", "u64")


def outline(path: Path, batch_size: int | None, shapes: Shapes) -> Outline:
    for file in filter(Path.is_file, (path, path.with_suffix(".bin"))):
        file.open("rb").close()  # the gate sees only the files that Python opens
    with refusals("openvino", path):
        model = loading.load("openvino").Core().read_model(path)
    operators = model.get_ordered_ops()
    inputs = {open_vino.value_name(x): open_vino.port_name(x) for x in model.inputs}
    nodes = [_node(each, inputs) for each in operators]
    return Outline(path, sized(list(map(_declared, model.inputs)), batch_size, shapes), nodes, _precision(operators))


def _declared(port: Any) -> onnx.ValueInfoProto:
    """An input as ONNX would declare it."""
    element, shape = port.get_element_type(), port.get_partial_shape()
    is_known = element.get_type_name() in INPUT_TYPES
    number = helper.np_dtype_to_tensor_dtype(element.to_dtype()) if is_known else TensorProto.UNDEFINED
    sizes = [size.get_length() if size.is_static else None for size in shape] if shape.rank.is_static else None
    return helper.make_tensor_value_info(open_vino.port_name(port), number, sizes)


def _node(operator: Any, inputs: dict[str, str]) -> Node:
    node, read = open_vino.node_of(operator), operator.input_values()
    rows = {
        indices: shape.to_shape()[0]
        for table, indices in lookups(node.type, len(read))
        if (shape := read[table].get_partial_shape()).is_static and len(shape) == 2
    }
    return node._replace(inputs=[inputs.get(x, x) for x in node.inputs], rows=rows)


def _precision(operators: list[Any]) -> Precision:
    types = [y.get_element_type() for each in operators for y in each.outputs()]
    weights = [each.get_element_type() for each in operators if each.get_type_name() == "Constant"]
    has_small_weights = any(each.bitwidth <= 8 and each.get_type_name() != "boolean" for each in weights)
    if has_small_weights or any(each.get_type_name() in ("FakeQuantize", "FakeConvert") for each in operators):
        return "quantised"
    names = {each.get_type_name() for each in types}
    return "bfloat16" if "bf16" in names else "float16" if "f16" in names else "float32"
