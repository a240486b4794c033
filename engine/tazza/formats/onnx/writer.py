"""From a net to an ONNX model."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from onnx import AttributeProto, GraphProto, ModelProto, NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

from tazza.errors import UsageError
from tazza.formats.onnx.standard import Standard, in_standard_terms, recognised
from tazza.ir import (
    Array,
    Constant,
    Net,
    Node,
    Parameter,
    Readers,
    Value,
    ancestors,
    as_tuple,
    layer,
    readers_of,
    rewrite,
)
from tazza.recurrent.scan import Scan

OPSET, IR_VERSION = 20, 9
MOVEMENT = "Cast", "Concat", "Expand", "Identity", "Reshape", "Slice", "Split", "Transpose"


def model_of(net: Net, read: Callable[[str], Array]) -> ModelProto:
    if net.updates or not net.outputs:
        raise UsageError("only an inference net can be exported: it needs outputs, and may update no parameter")
    if clashes := [name for name, y in net.outputs.items() if net.inputs.get(name, y) != y]:
        raise UsageError(f"in ONNX, an input and an output cannot both be named {clashes[0]!r}; rename one")
    opsets = [helper.make_opsetid("", OPSET)]
    model = ModelProto(ir_version=IR_VERSION, opset_import=opsets, producer_name="tazza")
    net = rewrite(net, recognised)
    writer = _Writer(model.graph, read, [*net.inputs, *net.outputs])
    writer.fill(model.graph, dict(net.inputs), dict(net.outputs), {})
    if writer.refused:
        raise UsageError(f"ONNX has nothing like {', '.join(sorted(writer.refused))}; export the forward net alone")
    return model


class _Names(set[str]):
    def __init__(self, taken: Sequence[str] = ()) -> None:
        super().__init__(taken)
        self._numbers = defaultdict[str, "itertools.count[int]"](lambda: itertools.count(2))

    def new(self, *wishes: str) -> str:
        """The first wish that is free, or else the last with a number."""
        numbered = (f"{wishes[-1]}_{number}" for number in self._numbers[wishes[-1]])
        name = next(name for name in itertools.chain(wishes, numbered) if name not in self)
        self.add(name)
        return name


class _Writer:
    def __init__(self, main: GraphProto, read: Callable[[str], Array], reserved: Sequence[str]) -> None:
        self.refused: set[str] = set()
        self._main, self._read = main, read
        self._values, self._nodes = _Names(reserved), _Names()
        self._sources: dict[Constant | Parameter, str] = {}

    def fill(
        self, graph: GraphProto, inputs: dict[str, Value], outputs: dict[str, Value], outside: dict[Value, str]
    ) -> None:
        graph.name = self._nodes.new("graph")
        graph.input.extend(itertools.starmap(_described, inputs.items()))
        graph.output.extend(itertools.starmap(_described, outputs.items()))
        names = outside | {x: name for name, x in inputs.items()}
        self._write(graph, list(outputs.values()), names)
        for name, y in outputs.items():
            if names[y] != name:
                graph.node.append(helper.make_node("Identity", [names[y]], [name], self._nodes.new(f"{name}/output")))

    def _write(self, graph: GraphProto, values: Sequence[Value], names: dict[Value, str]) -> None:
        nodes = ancestors(values, stop=names)
        readers = readers_of(nodes, values)
        for node in nodes:
            if isinstance(op := node.op, Constant | Parameter):
                names[node.output] = self._source(op)
            elif isinstance(op, Standard):
                inputs = iter(names[x] for x in node.inputs)
                slots = ["" if k in op.gaps else next(inputs) for k in range(len(node.inputs) + len(op.gaps))]
                graph.node.append(self._named(op.kind, node, slots, node.outputs, names, **dict(op.attributes)))
            elif isinstance(op, Scan):
                graph.node.append(self._loop(op, node, readers, names))
            else:
                with layer(*node.layers):
                    parts = node.op.expand(*node.inputs) or in_standard_terms(node, readers)
                if parts is None:
                    self.refused.add(op.label)
                    names.update(dict.fromkeys(node.outputs, ""))
                    continue
                wanted = {y: part for y, part in zip(node.outputs, as_tuple(parts), strict=True) if readers[y]}
                self._write(graph, list(wanted.values()), names)
                names.update({y: names[part] for y, part in wanted.items()})

    def _source(self, op: Constant | Parameter) -> str:
        if op not in self._sources:
            array = op.reference() if isinstance(op, Constant) else np.asarray(self._read(op.name), op.type.dtype)
            name = self._sources[op] = self._values.new("constant" if isinstance(op, Constant) else op.name)
            tensor: TensorProto = self._main.initializer.add()
            tensor.CopyFrom(numpy_helper.from_array(array.reshape(op.type.shape), name))
        return self._sources[op]

    def _named(
        self,
        kind: str,
        node: Node,
        inputs: Sequence[str],
        outputs: Sequence[Value],
        names: dict[Value, str],
        **attributes: Any,
    ) -> NodeProto:
        """The first node that computes for a layer takes the layer's name, and the others add their type to it."""
        own = "+".join(node.layers)
        name = self._nodes.new(*[own] * (bool(own) and kind not in MOVEMENT), f"{own}/{kind}" if own else kind)
        names.update({y: self._values.new(name) for y in outputs})
        proto = helper.make_node(kind, inputs, [names[y] for y in outputs], name)
        for key, value in attributes.items():  # the type of an empty list cannot be guessed
            proto.attribute.append(
                helper.make_attribute(key, value, attr_type=AttributeProto.INTS if value == () else None)
            )
        return proto

    def _loop(self, op: Scan, node: Node, readers: Readers, names: dict[Value, str]) -> NodeProto:
        """A loop stacks every value of its body for the gradient's sake. Only the stacks that are read are written."""
        kept = [k for k, y in enumerate(node.outputs) if k < op.carries or readers[y]]
        own, given, body = op.carries + op.sequences, [names[x] for x in node.inputs], GraphProto()
        self.fill(
            body,
            {self._values.new("step/input"): x for x in op.body.arguments[:own]},
            {self._values.new("step/output"): op.body.results[k] for k in kept},
            dict(zip(op.body.arguments[own:], given[own:], strict=True)),
        )
        attributes: dict[str, Any] = {"body": body, "num_scan_inputs": op.sequences}
        if op.reverse:
            attributes["scan_input_directions"] = (1,) * op.sequences
            attributes["scan_output_directions"] = (1,) * (len(kept) - op.carries)
        return self._named("Scan", node, given[:own], [node.outputs[k] for k in kept], names, **attributes)


def _described(name: str, x: Value) -> ValueInfoProto:
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
