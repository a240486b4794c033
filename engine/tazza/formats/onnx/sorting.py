"""Which nodes of an ONNX graph its outputs need, and in what order."""

import graphlib
import heapq
from collections.abc import Container, Iterable, Sequence

from onnx import GraphProto, NodeProto

from tazza.errors import ModelError
from tazza.formats.onnx.limits import shown


def name_of(node: NodeProto) -> str:
    return node.name or next(filter(None, node.output), node.op_type)


def subgraphs(node: NodeProto) -> list[GraphProto]:
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def reads(node: NodeProto) -> set[str]:
    """The node's inputs, and the values from outside that its subgraphs use."""
    names = set(node.input)
    for graph in subgraphs(node):
        own = {x.name for x in graph.input} | {x.name for x in graph.initializer}
        own.update(*[inner.output for inner in graph.node])
        names |= {y.name for y in graph.output}.union(*map(reads, graph.node)) - own
    return names - {""}


def needed(
    nodes: Sequence[NodeProto], outputs: Iterable[str], given: Container[str]
) -> tuple[list[NodeProto], set[str]]:
    """The nodes, in the file's order as far as that is possible, and every name that they or the outputs read."""
    makers: dict[str, int] = {}
    for number, node in enumerate(nodes):
        for name in filter(None, node.output):
            if name in makers or name in given:
                raise ModelError(f"{shown(name)} is assigned twice, but a graph may have no cycle and no repeated name")
            makers[name] = number
    read = list(map(reads, nodes))
    sorter = graphlib.TopologicalSorter({k: [makers[x] for x in each if x in makers] for k, each in enumerate(read)})
    try:
        sorter.prepare()
    except graphlib.CycleError as error:
        raise ModelError(f"the graph has a cycle through the node {shown(name_of(nodes[error.args[1][0]]))}") from None
    order: list[int] = []
    ready: list[int] = []
    while sorter.is_active():
        for number in sorter.get_ready():
            heapq.heappush(ready, number)
        order.append(heapq.heappop(ready))
        sorter.done(order[-1])
    names, kept = set(outputs), []
    for number in reversed(order):
        if not names.isdisjoint(nodes[number].output):
            names |= read[number]
            kept.append(nodes[number])
    return kept[::-1], names
