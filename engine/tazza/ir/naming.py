"""How the names of the user's layers follow their work through the transforms."""

from collections.abc import Iterable, Sequence
from operator import attrgetter

from tazza.ir.graph import Node, layer


class Borrowed(tuple[str, ...]):
    """The names of a node that only serves those layers, such as an inserted transpose. It does not pass them on."""

    __slots__ = ()


def phase(name: str, layers: Iterable[str]) -> layer:
    """Name the nodes made within the block as further work for these layers, like `fc0 (backward)`."""
    return layer(*[f"{owner} ({name})" for owner in layers])


def copy_names(replaced: Node, dead: Sequence[Node], created: Sequence[Node]) -> None:
    """Name the nodes that a rule has made after those whose work they have taken over.

    The names go to the nodes that compute. One that rearranges keeps to its own kind, so that a transpose which is
    pushed through a net neither collects names on its way nor leaves any behind.
    """
    origins: dict[Node, list[Node]] = {node: [] for node in _in_creation_order(created) if not node.layers}
    if not origins:
        return
    absorbed = _absorbed(replaced, dead, created)
    successors: dict[Node, Node] = {}
    for old in absorbed:
        if old.op.rearranges and (same_kind := [new for new in origins if type(new.op) is type(old.op)]):
            successors[old] = next((new for new in same_kind if new not in successors.values()), same_kind[-1])
    computing = [new for new in origins if not new.op.rearranges] or list(successors.values()) or list(origins)
    for old in absorbed:
        for new in [successors[old]] if old in successors else computing:
            origins[new].append(old)
    served = Borrowed(_names(absorbed) or replaced.layers)
    for new, olds in origins.items():
        new.layers = _names(olds) or served


def merge(kept: Node, repeat: Node) -> None:
    """Give `kept` the names of both nodes, since it now does the work of both."""
    own = _names([node for node in (kept, repeat) if not isinstance(node.layers, Borrowed)])
    kept.layers = own or Borrowed(_names([kept, repeat]))


def _absorbed(replaced: Node, dead: Sequence[Node], created: Sequence[Node]) -> list[Node]:
    """Find the named nodes between the new nodes' inputs and `replaced`. Other dead nodes were only dropped."""
    reached, found = {x.node for node in created for x in node.inputs}, []
    for node in _in_creation_order(dead):
        if node is replaced or any(x.node in reached for x in node.inputs):
            reached.add(node)
            found.append(node)
    return [node for node in found if node.layers and not isinstance(node.layers, Borrowed)]


def _in_creation_order(nodes: Iterable[Node]) -> list[Node]:
    return sorted(nodes, key=attrgetter("serial"))


def _names(nodes: Iterable[Node]) -> tuple[str, ...]:
    return tuple({name: None for node in nodes for name in node.layers})
