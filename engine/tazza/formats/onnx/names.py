"""The modules that an ONNX graph's nodes came from, which PyTorch's exporter records in their metadata."""

import re
from collections import defaultdict

from onnx import GraphProto, NodeProto

from tazza.formats.onnx.sorting import name_of

SCOPES = "pkg.torch.onnx.name_scopes"  # a list as Python writes it: the paths of the modules around it, then its call
PARAMETER = re.compile(r"(.+)\.(?:weight|bias)(?:_\w+)?")


def layer_names(graph: GraphProto) -> dict[str, str]:
    """The path of each node's module, by the node's name. Outside any module, it is the name of the node's call.

    Optimisers and quantisers make nodes without metadata. Such a node belongs to the module whose parameter it reads,
    or to the one whose bias is then added to its result.
    """
    if not any(map(_scopes, graph.node)):
        return {}
    found, leads_to = {}, defaultdict[str, set[str]](set)  # for a value, the module that each of its readers lends it
    for node in reversed(graph.node):
        *modules, call = _scopes(node) or [""]
        owner = next((match[1] for match in map(PARAMETER.fullmatch, node.input) if match), "")
        if not call:
            lent = set().union(*(leads_to[y] for y in node.output))
            module = owner or (lent.pop() if len(lent) == 1 else "")
        elif "batch_norm" in call and owner:  # a convolution with its batch norm folded in has that one's metadata
            module = owner
        else:
            module = modules[-1] if modules and modules[-1] else call
        for name in node.input:
            leads_to[name].add(module if not call or (owner and node.op_type == "Add") else "")
        if module:
            found[name_of(node)] = module
    return found


def _scopes(node: NodeProto) -> list[str]:
    return [name for each in node.metadata_props if each.key == SCOPES for name in re.findall("'([^']*)'", each.value)]
