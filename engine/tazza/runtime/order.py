"""The order in which a net's operators run, chosen so that results land in place and few tensors are alive."""

import heapq
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from tazza.ir import Net, Node, Value
from tazza.ops.shape import Copy

Destination = str | Value  # the name of an output, or a parameter to update
SCALAR_BYTES = 8


class Place(NamedTuple):
    """Where a value lives: inside the memory of `root`, a value that is no view."""

    root: Value
    offset: int


class Order:
    """`nodes` are the operators that do work, in order. `destinations` names the values that they write for keeps.

    An update is written straight into its parameter once every reader of the old value has run.
    Where that cannot be arranged, a copy at the end does it.
    """

    def __init__(self, net: Net) -> None:
        self.places: dict[Value, Place] = {}
        self.destinations: dict[Value, Destination] = {}
        self.nodes: list[Node] = []
        self.readers: defaultdict[Value, list[Node]] = defaultdict(list)
        self._parents: dict[Node, set[Node]] = {}
        self._positions: dict[tuple[Node, Value], list[int]] = {}  # where among its inputs a node reads a root
        for node in net.nodes:
            self._add(node)
        for name, value in net.outputs.items():
            self._set_destination(value, name)
        for target, value in net.updates.items():
            if self.places[value].root != target:
                self._set_destination(value, target)
        self._sort()
        self._extend_destinations()

    def can_overwrite(self, y: Value, root: Value) -> bool:
        """Whether the node of `y` may write it over `root`, as far as that node's own reads go."""
        allowed = y.node.op.may_overwrite(y.node, y.index)
        return y.type.nbytes == root.type.nbytes and all(
            position in allowed and y.node.inputs[position].type.nbytes == root.type.nbytes
            for position in self._positions.get((y.node, root), ())
        )

    def overwritable(self, y: Value) -> list[Value]:
        """The roots of the inputs that `can_overwrite` allows."""
        inputs = y.node.inputs
        roots = [self.places[inputs[k]].root for k in y.node.op.may_overwrite(y.node, y.index) if k < len(inputs)]
        return [root for root in roots if self.can_overwrite(y, root)]

    def levels(self) -> dict[Node, int]:
        """A level for each node, such that the nodes of one level can run side by side."""
        levels: dict[Node, int] = {}
        children: defaultdict[Node, list[Node]] = defaultdict(list)
        for node in self.nodes:
            before = self._parents[node] | self._old_readers(node)
            levels[node] = 1 + max((levels[parent] for parent in before), default=0)
            for parent in before:
                children[parent].append(node)
        for node in reversed(self.nodes):  # a node that takes more memory than it frees waits until it is needed
            freed = sum(x.type.nbytes for x in node.inputs if self.places[x].root.node.inputs)
            if children[node] and sum(type.nbytes for type in node.types) > freed:
                levels[node] = min(levels[child] for child in children[node]) - 1
        return levels

    def _add(self, node: Node) -> None:
        parents: set[Node] = set()
        for x in node.inputs:
            parents |= {x.node} if x.node.inputs and self.places[x].root == x else self._parents[x.node]
        self._parents[node] = parents
        if (offsets := node.view_offsets) is not None:
            root, start = self.places[node.inputs[0]]
            self.places.update((y, Place(root, start + at)) for y, at in zip(node.outputs, offsets, strict=True))
            return
        self.places.update((y, Place(y, 0)) for y in node.outputs)
        for position, x in enumerate(node.inputs):
            self.readers[root := self.places[x].root].append(node)
            self._positions.setdefault((node, root), []).append(position)
        if node.inputs:
            self.nodes.append(node)

    def _set_destination(self, value: Value, destination: Destination) -> None:
        root = self.places[value].root
        direct = root.node.inputs and root.type.nbytes == value.type.nbytes and root not in self.destinations
        if not direct or (isinstance(destination, Value) and not self.can_overwrite(root, destination)):
            root = Copy()(value)
            self._add(root.node)
        self.destinations[root] = destination

    def _updates(self, node: Node) -> Iterable[tuple[Value, Value]]:
        return [(y, target) for y in node.outputs if isinstance(target := self.destinations.get(y), Value)]

    def _old_readers(self, node: Node) -> set[Node]:
        return {reader for _, target in self._updates(node) for reader in self.readers[target]} - {node}

    def _sort(self) -> None:
        """The order of making, except that updates and scalars run as early as they can, which frees gradients."""
        missing = {node: self._parents[node] | self._old_readers(node) for node in self.nodes}
        waiting: defaultdict[Node, list[Node]] = defaultdict(list)
        ready: list[tuple[bool, int, Node]] = []

        def queue_if_ready(node: Node) -> None:
            if not missing[node]:
                del missing[node]
                urgent = self._updates(node) or sum(type.nbytes for type in node.types) <= SCALAR_BYTES
                heapq.heappush(ready, (not urgent, node.serial, node))

        for node in self.nodes:
            for other in missing[node]:
                waiting[other].append(node)
            queue_if_ready(node)
        self.nodes = []
        late: list[tuple[Value, Value]] = []
        while ready or missing:
            if not ready:  # the oldest node left has its inputs, so it is an update whose old value is still wanted
                stuck = next(iter(missing))
                for y, target in self._updates(stuck):
                    late.append((y, target))
                    del self.destinations[y]
                missing[stuck].clear()
                queue_if_ready(stuck)
            self.nodes.append(node := heapq.heappop(ready)[-1])
            for other in waiting[node]:
                if other in missing:
                    missing[other].discard(node)
                    queue_if_ready(other)
        for y, target in late:
            copy = Copy()(y)
            self._add(copy.node)
            self.destinations[copy] = target

    def _extend_destinations(self) -> None:
        """A running sum that ends in a destination can live there from the start, if nobody reads the old value."""
        for node in reversed(self.nodes):
            for y in node.outputs:
                destination = self.destinations.get(y)
                if destination is None or (isinstance(destination, Value) and self.readers[destination]):
                    continue
                for root in self.overwritable(y):
                    if root.node.inputs and root not in self.destinations and set(self.readers[root]) == {node}:
                        self.destinations[root] = destination
                        break
