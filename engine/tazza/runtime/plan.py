"""The memory plan: every temporary gets a block of one arena, and tensors that never coexist share memory."""

from typing import NamedTuple

from tazza.errors import LimitError
from tazza.ir import Net, Node, Value
from tazza.recurrent.scan import Scan
from tazza.runtime.arena import Block, arrange
from tazza.runtime.order import Order

MAX_OPERATORS = 500_000  # in one program, with every step of a loop counted


class Loop(NamedTuple):
    """A loop's own plan, and a block with a few copies of its arena, so that neighbouring steps can overlap."""

    plan: "Plan"
    block: Block
    copies: int


class Plan:
    """With several `workers`, memory passes only from one level of operators to a later one, so reuse blocks little."""

    def __init__(self, net: Net, workers: int = 1) -> None:
        self.order = order = Order(net)
        self._times = order.levels() if workers > 1 else {node: time for time, node in enumerate(order.nodes)}
        self.nodes = sorted(order.nodes, key=self._times.__getitem__)
        self.blocks: dict[Value, Block] = {}
        self.loops: dict[Node, Loop] = {}
        self.operators = 0
        for node in self.nodes:
            self._add(node, workers)
        if self.operators > MAX_OPERATORS:
            raise LimitError(f"{self.operators:,} operators are past the limit of {MAX_OPERATORS:,}; shorten the net")
        blocks = [*dict.fromkeys(self.blocks.values()), *[loop.block for loop in self.loops.values()]]
        self.arena_bytes = arrange(sorted(blocks, key=lambda block: block.first))

    def _add(self, node: Node, workers: int) -> None:
        now, taken = self._times[node], set[Block]()
        for y in node.outputs:
            if y not in self.order.destinations:
                block = self.blocks[y] = self._dying_input(y, taken) or Block(y.type.nbytes, now, now)
                block.last = max((self._times[reader] for reader in self.order.readers[y]), default=now)
                taken.add(block)
        if isinstance(node.op, Scan):
            plan, copies = Plan(node.op.step_net, workers), min(workers, node.op.length)
            self.loops[node] = Loop(plan, Block(plan.arena_bytes * copies, now, now), copies)
            self.operators += plan.operators * node.op.length
        else:
            self.operators += 1

    def _dying_input(self, y: Value, taken: set[Block]) -> Block | None:
        """The block of an input that nothing else reads from now on, if the operator can work in place."""
        node, now = y.node, self._times[y.node]
        for root in self.order.overwritable(y):
            block = self.blocks.get(root)
            is_dying = block and block.last == now and block not in taken
            if is_dying and all(reader is node or self._times[reader] < now for reader in self.order.readers[root]):
                return block
        return None
