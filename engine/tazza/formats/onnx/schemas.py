"""What the onnx package knows of each operator: its versions, attributes and, for some, a body of simpler ones."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import onnx
from onnx import AttributeProto, FunctionProto, NodeProto, defs, helper

from tazza.errors import ModelError
from tazza.formats.onnx.limits import Unsupported, shown
from tazza.ir import Value

OLDEST_OPSET, NEWEST_OPSET = 7, 29  # the converters follow every definition that was in force between these

Attributes = Mapping[str, AttributeProto]


@functools.lru_cache(maxsize=1024)
def schema_of(type: str, opset: int) -> defs.OpSchema:
    if opset > defs.onnx_opset_version():
        raise ModelError(f"opset {opset} is newer than the installed onnx package; upgrade it")
    try:
        schema = defs.get_schema(type, max(opset, 0))
    except defs.SchemaError:
        raise Unsupported(f"of opset {opset}") from None
    if (
        schema.since_version > NEWEST_OPSET
        or schema.since_version < defs.get_schema(type, max(opset, OLDEST_OPSET)).since_version
    ):
        raise Unsupported(f"of opset {opset}")
    return schema


def checked(schema: defs.OpSchema, node: NodeProto, given: Attributes, inputs: Sequence[Value | None]) -> Attributes:
    """The attributes with their defaults, if the node has the form that its schema asks for."""
    if not (schema.min_input <= len(inputs) <= schema.max_input and len(node.output) <= schema.max_output):
        raise ModelError(f"it cannot have {len(inputs)} inputs and {len(node.output)} outputs")
    for number, x in enumerate(inputs):
        formal = schema.inputs[min(number, len(schema.inputs) - 1)]
        if not x and formal.option != formal.option.Optional:
            raise ModelError(f"its input {formal.name} is missing")
    declared = schema.attributes
    for name, attribute in given.items():
        if name not in declared:
            raise Unsupported(f"with the attribute {shown(name)}")
        if attribute.type != int(declared[name].type):  # type: ignore[call-overload]
            raise ModelError(f"its attribute {name} has the wrong type")
    if missing := [name for name, each in declared.items() if each.required and name not in given]:
        raise ModelError(f"its attribute {missing[0]} is missing")
    return {name: each.default_value for name, each in declared.items() if each.default_value.name} | dict(given)


def plain(attribute: AttributeProto) -> Any:
    value = helper.get_attribute_value(attribute)
    if attribute.type == AttributeProto.STRINGS:
        return [each.decode(errors="replace") for each in value]
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def body_of(schema: Any, node: NodeProto, attributes: Attributes, inputs: Sequence[Value | None]) -> FunctionProto:
    """The standard's own definition of the node in simpler operators."""
    if schema.has_function:
        body = schema.get_function_with_opset_version(min(schema.function_opset_versions))
    else:
        call = helper.make_node(node.op_type, [f"x{k}" if x else "" for k, x in enumerate(inputs)], node.output)
        for name, attribute in attributes.items():
            call.attribute.add().CopyFrom(attribute)
            call.attribute[-1].name = name
        types = [
            helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(x.dtype), x.shape) if x else onnx.TypeProto()
            for x in inputs
        ]
        body = schema.get_context_dependent_function_with_opset_version(
            min(schema.context_dependent_function_opset_versions),
            call.SerializeToString(),
            [type.SerializeToString() for type in types],
        )
    if not body:
        raise ModelError("its inputs and attributes do not suit each other")
    return FunctionProto.FromString(body)
