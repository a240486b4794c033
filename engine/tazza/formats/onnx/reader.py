"""From an ONNX file to a net."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from tazza.errors import ModelError, require_choice
from tazza.formats.onnx.batch import Resize
from tazza.formats.onnx.files import Tensors, parse
from tazza.formats.onnx.graph import FAILED, Walk
from tazza.formats.onnx.inputs import Sizes
from tazza.formats.onnx.sorting import needed
from tazza.ir import Net


def read_net(
    path: Path, batch_size: int | None, outputs: Sequence[str] | None, shapes: Mapping[str, Sequence[int]]
) -> Net:
    tensors, model = Tensors(path), parse(path)
    graph = model.graph
    stored = {tensor.name for tensor in graph.initializer}
    declared = [x for x in graph.input if x.name not in stored]  # older files list their weights as inputs too
    names = [y.name for y in graph.output] if outputs is None else list(outputs)
    values = [*[y.name for y in graph.output], *[y for node in graph.node[::-1] for y in node.output if y], *stored]
    choices = dict.fromkeys([*values, *[x.name for x in declared]])
    for name in names:
        require_choice("value", name, choices)

    sizes, walk = Sizes(declared, batch_size, shapes), Walk(model, tensors)
    inputs, (_, wanted) = {x.name: FAILED for x in declared}, needed(graph.node, names, ())
    if len(inputs) < len(declared):
        raise ModelError("two inputs have one name")
    for x in declared:
        if x.name in wanted:
            with walk.noting("inputs", x.name):
                inputs[x.name] = sizes.input(x)
    results = walk.outputs(inputs, names)
    tensors.require_unchanged()
    walk.finish()
    net = Net(dict(zip(names, results, strict=True)))
    if sizes.fixed_batch is None or sizes.resized is None:
        return net
    return Resize(sizes.fixed_batch, sizes.resized, walk.known).net(
        net, list(filter(sizes.has_fixed_batch, net.inputs))
    )
