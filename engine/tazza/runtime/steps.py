"""A plan laid onto real memory: a flat list of steps, and the dependencies that their memory implies."""

import bisect
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, cast

from tazza.backends.memory import Memory, Storage, extent
from tazza.ir import Node, TensorType, Value
from tazza.ops.shape import Copy
from tazza.recurrent.scan import Scan
from tazza.runtime.order import Destination
from tazza.runtime.plan import Loop, Plan


class Step(NamedTuple):
    node: Node
    inputs: Sequence[Storage]
    outputs: Sequence[Storage]
    iteration: int | None = None  # the time index, inside a loop
    loop: Node | None = None


def lay_out(plan: Plan, memory: Memory, arena: Storage, outside: Mapping[Destination, Storage]) -> Iterator[Step]:
    """`outside` holds the memory of each source, and of each output by its name."""
    blocks = {block: memory.temporary(arena, block.offset, block.nbytes) for block in set(plan.blocks.values())}

    def tensor(value: Value) -> Storage:
        root, offset = plan.order.places[value]
        base = blocks[plan.blocks[root]] if root in plan.blocks else outside[plan.order.destinations.get(root, root)]
        return memory.window(base, offset, value.type)

    for node in plan.nodes:
        step = Step(node, list(map(tensor, node.inputs)), list(map(tensor, node.outputs)))
        if node in plan.loops:
            yield from _loop(step, plan.loops[node], memory, arena)
        elif any(y.size for y in step.outputs):
            yield step


def _loop(whole: Step, loop: Loop, memory: Memory, arena: Storage) -> Iterator[Step]:
    """The body, planned once, on each time's slices in turn. The carries stay in the loop's outputs."""
    op, nbytes = cast(Scan, whole.node.op), loop.plan.arena_bytes
    carries, stacks = whole.outputs[: op.carries], whole.outputs[op.carries :]
    sequences, shared = whole.inputs[op.carries : op.carries + op.sequences], whole.inputs[op.carries + op.sequences :]

    def at(t: int, sequence: Storage) -> Storage:
        type = TensorType(sequence.shape[1:], sequence.dtype)
        return memory.window(sequence, t * type.nbytes, type)

    for first, source, carry in zip(whole.node.inputs, whole.inputs, carries, strict=False):
        if carry.size and extent(source) != extent(carry):
            yield Step(Copy()(first).node, [source], [carry], loop=whole.node)
    for t in op.times:
        arguments = [*carries, *[at(t, sequence) for sequence in sequences], *shared]
        outside: dict[Destination, Storage] = dict(zip(op.body.arguments, arguments, strict=True))
        outside |= {str(k): at(t, stack) for k, stack in enumerate(stacks)}
        own = memory.temporary(arena, loop.block.offset + t % loop.copies * nbytes, nbytes)
        for step in lay_out(loop.plan, memory, own, outside):
            yield step._replace(iteration=t, loop=whole.node)


def dependencies(steps: Iterable[Step]) -> list[list[int]]:
    """For each step, the earlier ones that wrote what it touches or read what it overwrites.

    Going by addresses covers data flow, buffer reuse, updates in place and the slices of loops alike.
    """
    starts = [0]  # the address space, cut into ranges that each have one history
    writers: list[list[int]] = [[]]
    readers: list[list[int]] = [[]]

    def cut(address: int) -> int:
        at = bisect.bisect_left(starts, address)
        if at == len(starts) or starts[at] != address:
            starts.insert(at, address)
            writers.insert(at, writers[at - 1])
            readers.insert(at, readers[at - 1].copy())
        return at

    found = []
    for number, step in enumerate(steps):
        earlier: set[int] = set()
        for start, stop in [extent(x) for x in step.inputs if x.size]:
            for at in range(cut(start), cut(stop)):
                earlier.update(writers[at])
                readers[at].append(number)
        for start, stop in [extent(y) for y in step.outputs if y.size]:
            covered = slice(cut(start), cut(stop))
            earlier.update(*writers[covered], *readers[covered])
            starts[covered], writers[covered], readers[covered] = [start], [[number]], [[]]
        found.append(sorted(earlier - {number}))
    return found
