"""Copying graphs with changes. Both functions keep the order in which nodes were made."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence

from tazza.ir.graph import Node, Value, ancestors, as_tuple
from tazza.ir.net import Net

Uses = Counter[Value]
Rule = Callable[[Node, Uses], Value | Sequence[Value | None] | None]
Pass = Callable[[Net], Net]


def rewrite(net: Net, rule: Rule) -> Net:
    """Offer each node, with its inputs already rewritten, to `rule`, which returns its replacement or None.

    The rule also gets the number of readers of each value. It may return None in place of an output with none.
    """
    readers = Counter(x for node in net.nodes for x in node.inputs)
    readers.update([*net.outputs.values(), *net.updates.values()])
    uses: Uses = Counter()
    new: dict[Value, Value] = {}
    for old in net.nodes:
        node = Node(old.op, tuple([new[x] for x in old.inputs]), old.types) if old.inputs else old
        pairs = list(zip(old.outputs, node.outputs, strict=True))
        for before, after in pairs:
            new[before] = after
            uses[after] = readers[before]
        replacement = rule(node, uses)
        if replacement is not None:
            for (before, _), value in zip(pairs, as_tuple(replacement), strict=True):
                if readers[before]:
                    assert value.type == before.type, f"a rule turned {before} into {value}"
                    new[before] = value
                    uses[value] += readers[before]
    return Net({name: new[y] for name, y in net.outputs.items()}, {p: new[y] for p, y in net.updates.items()})


def substitute(values: Iterable[Value], replacements: Mapping[Value, Value]) -> list[Value]:
    """Copies of `values`, computed from the replacements. Other sources are shared with the original."""
    values = list(values)
    copies: dict[Node, Node] = {}

    def copy_of(value: Value) -> Value:
        return replacements.get(value) or Value(copies[value.node], value.index)

    for node in ancestors(values, stop=replacements):
        copies[node] = Node(node.op, tuple(map(copy_of, node.inputs)), node.types) if node.inputs else node
    return list(map(copy_of, values))
