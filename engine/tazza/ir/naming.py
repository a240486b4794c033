"""How the names of the user's layers follow their work through the transforms."""

from collections.abc import Iterable, Sequence
from operator import attrgetter

from tazza.ir.graph import Node, layer


class Borrowed(tuple[str, ...]):
    """The names of a node that only serves those layers, such as an inserted transpose. It does not pass them on."""

    __slots__ = ()


def phase(name: str, layers: Iterable[str]) -> layer:
    """The nodes made meanwhile do further work for these layers, and are named like `fc0 (backward)`."""
    return layer(*[f"{each} ({name})" for each in layers])


def bequeath(replaced: Node, dead: Sequence[Node], born: Sequence[Node]) -> None:
    """Name the nodes that a rule has made after those whose work they have taken over.

    The names go to the nodes that compute. One that rearranges keeps to its own kind, so that a transpose which is
    pushed through a net neither collects names on its way nor leaves any behind.
    """
    heirs: dict[Node, list[Node]] = {node: [] for node in _by_age(born) if not node.layers}
    if not heirs:
        return
    absorbed = _absorbed(replaced, dead, born)
    successors: dict[Node, Node] = {}
    for old in absorbed:
        if old.op.rearranges and (kin := [new for new in heirs if type(new.op) is type(old.op)]):
            successors[old] = next((new for new in kin if new not in successors.values()), kin[-1])
    workers = [new for new in heirs if not new.op.rearranges] or list(successors.values()) or list(heirs)
    for old in absorbed:
        for new in [successors[old]] if old in successors else workers:
            heirs[new].append(old)
    served = Borrowed(_names(absorbed) or replaced.layers)
    for new, olds in heirs.items():
        new.layers = _names(olds) or served


def merge(kept: Node, repeat: Node) -> None:
    """`kept` now does the work of both."""
    own = _names([node for node in (kept, repeat) if not isinstance(node.layers, Borrowed)])
    kept.layers = own or Borrowed(_names([kept, repeat]))


def _absorbed(replaced: Node, dead: Sequence[Node], born: Sequence[Node]) -> list[Node]:
    """The named nodes on the way from what the new ones read. The other dead ones were dropped, not absorbed."""
    reached, found = {x.node for node in born for x in node.inputs}, []
    for node in _by_age(dead):
        if node is replaced or any(x.node in reached for x in node.inputs):
            reached.add(node)
            found.append(node)
    return [node for node in found if node.layers and not isinstance(node.layers, Borrowed)]


def _by_age(nodes: Iterable[Node]) -> list[Node]:
    return sorted(nodes, key=attrgetter("serial"))


def _names(nodes: Iterable[Node]) -> tuple[str, ...]:
    return tuple({name: None for node in nodes for name in node.layers})
