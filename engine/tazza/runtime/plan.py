"""The memory plan: every temporary gets an offset in one arena, and tensors that never coexist share memory."""

import bisect
from collections import defaultdict
from typing import NamedTuple

from tazza.backends.memory import aligned
from tazza.errors import LimitError
from tazza.ir import Net, Node, Value
from tazza.recurrent.scan import Scan
from tazza.runtime.order import Order

MAX_OPERATORS = 500_000  # in one program, with every step of a loop counted


class Loop(NamedTuple):
    """A loop's own plan, and a few copies of its arena so that neighbouring steps can overlap."""

    plan: "Plan"
    offset: int
    copies: int


class Plan:
    """With several `workers`, memory passes only from one wave of operators to a later one, so reuse blocks little."""

    def __init__(self, net: Net, workers: int = 1) -> None:
        self.order = order = Order(net)
        times = order.waves() if workers > 1 else {node: time for time, node in enumerate(order.nodes)}
        self.nodes = sorted(order.nodes, key=times.__getitem__)
        self.offsets: dict[Value, int] = {}
        self.loops: dict[Node, Loop] = {}
        self.operators = 0
        self._times = times
        self._arena = _Arena()
        self._ends: defaultdict[int, dict[Value | Node, tuple[int, int]]] = defaultdict(dict)
        now = 0
        for node in self.nodes:
            for time in range(now, times[node]):
                for block in self._ends.pop(time, {}).values():
                    self._arena.release(*block)
            now = times[node]
            self._place(node, workers)
        self.arena_bytes = self._arena.size
        if self.operators > MAX_OPERATORS:
            raise LimitError(
                f"a step of {self.operators:,} operators is past the limit of {MAX_OPERATORS:,}; shorten it"
            )

    def _place(self, node: Node, workers: int) -> None:
        now = self._times[node]
        for y in node.outputs:
            if y not in self.order.destinations:
                block = self._take_over(y) or self._arena.take(y.type.nbytes)
                self.offsets[y] = block[0]
                self._ends[max((self._times[reader] for reader in self.order.readers[y]), default=now)][y] = block
        if isinstance(node.op, Scan):
            plan, copies = Plan(node.op.step_net, workers), min(workers, node.op.length)
            block = self._ends[now][node] = self._arena.take(plan.arena_bytes * copies)
            self.loops[node] = Loop(plan, block[0], copies)
            self.operators += plan.operators * node.op.length
        else:
            self.operators += 1

    def _take_over(self, y: Value) -> tuple[int, int] | None:
        """The block of an input that dies at this node, if the operator can work in place."""
        node, now = y.node, self._times[y.node]
        for x in node.inputs:
            root = self.order.places[x].root
            if root in self._ends[now] and self.order.can_overwrite(y, root):
                rivals = [
                    reader for reader in self.order.readers[root] if self._times[reader] == now and reader is not node
                ]
                if not rivals:
                    return self._ends[now].pop(root)
        return None


class _Arena:
    """Best fit from a sorted list of free blocks."""

    def __init__(self) -> None:
        self.size = 0
        self.free: list[tuple[int, int]] = []

    def take(self, nbytes: int) -> tuple[int, int]:
        nbytes = aligned(nbytes)
        fits = [block for block in self.free if block[1] - block[0] >= nbytes]
        if fits:
            start, stop = min(fits, key=lambda block: block[1] - block[0])
            self.free.remove((start, stop))
            self.release(start + nbytes, stop)
        else:
            start = self.free.pop()[0] if self.free and self.free[-1][1] == self.size else self.size
            self.size = start + nbytes
        return start, start + nbytes

    def release(self, start: int, stop: int) -> None:
        if start == stop:
            return
        at = bisect.bisect(self.free, (start, stop))
        if at < len(self.free) and self.free[at][0] == stop:
            stop = self.free.pop(at)[1]
        if at and self.free[at - 1][1] == start:
            at -= 1
            start = self.free.pop(at)[0]
        self.free.insert(at, (start, stop))
