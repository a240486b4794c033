"""Copying graphs with changes. Both functions keep the order in which nodes were made, and their layers' names."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from tazza.ir import naming
from tazza.ir.graph import Node, Value, ancestors, as_tuple, outside_layers
from tazza.ir.net import Net

Uses = Counter[Value]
Rule = Callable[[Node, Uses], Value | Sequence[Value | None] | None]
Pass = Callable[[Net], Net]


def rewrite(net: Net, rule: Rule, notes: dict[Node, Any] | None = None) -> Net:
    """Offer each node, with its inputs already rewritten, to `rule`, which returns its replacement or None.

    The rule also gets the number of readers of each value, as the replacements so far have left it. It may return
    None in place of an output with none. The nodes that it makes are named after the layers that they absorb.

    The rule sees copies of the net's nodes. Each copy is entered in `notes` with its original's entry, if there is one.
    """
    readers = Counter(x for node in net.nodes for x in node.inputs)
    readers.update([*net.outputs.values(), *net.updates.values()])
    graph = _PartialNet()
    new: dict[Value, Value] = {}
    with outside_layers():
        for old in net.nodes:
            node = Node(old.op, tuple([new[x] for x in old.inputs]), old.types, old.layers) if old.inputs else old
            graph.alive.add(node)
            if notes and old in notes:
                notes[node] = notes[old]
            pairs = list(zip(old.outputs, node.outputs, strict=True))
            for before, after in pairs:
                new[before] = after
                graph.uses[after] += readers[before]
            replacement = rule(node, graph.uses)
            if replacement is None:
                continue
            moves = {}
            for (before, after), value in zip(pairs, as_tuple(replacement), strict=True):
                if readers[before]:
                    assert value.type == before.type, f"a rule turned {before} into {value}"
                    new[before] = moves[after] = value
            graph.replace(node, moves)
    return Net({name: new[y] for name, y in net.outputs.items()}, {p: new[y] for p, y in net.updates.items()})


class _PartialNet:
    """The rewritten part of a net. A value's uses include the readers that are still to be copied."""

    def __init__(self) -> None:
        self.uses: Uses = Counter()
        self.alive: set[Node] = set()

    def replace(self, node: Node, moves: Mapping[Value, Value]) -> None:
        for before, after, count in [(before, after, self.uses[before]) for before, after in moves.items()]:
            self.uses[before] -= count
            self.uses[after] += count
        successors = [value.node for value in moves.values()]
        created = self._admit(successors)
        naming.copy_names(node, self._release(node), created)
        for kept in successors:
            if node.inputs and kept.inputs == node.inputs and kept.layers != node.layers and kept.op == node.op:
                naming.merge(kept, node)

    def _admit(self, nodes: Iterable[Node]) -> list[Node]:
        created, stack = [], list(nodes)
        while stack:
            if (node := stack.pop()).inputs and node not in self.alive:
                self.alive.add(node)
                created.append(node)
                for x in node.inputs:
                    self.uses[x] += 1
                    stack.append(x.node)
        return created

    def _release(self, node: Node) -> list[Node]:
        dead, stack = [], [node]
        while stack:
            if (node := stack.pop()).inputs and node in self.alive and not any(self.uses[y] for y in node.outputs):
                self.alive.remove(node)
                dead.append(node)
                for x in node.inputs:
                    self.uses[x] -= 1
                    stack.append(x.node)
        return dead


def substitute(values: Iterable[Value], replacements: Mapping[Value, Value]) -> list[Value]:
    """Copies of `values`, computed from the replacements. Other sources are shared with the original."""
    values = list(values)
    copies: dict[Node, Node] = {}

    def copy_of(value: Value) -> Value:
        return replacements.get(value) or Value(copies[value.node], value.index)

    for node in ancestors(values, stop=replacements):
        copies[node] = Node(node.op, tuple(map(copy_of, node.inputs)), node.types, node.layers) if node.inputs else node
    return list(map(copy_of, values))
