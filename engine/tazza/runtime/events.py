"""What a profile says about each operator."""

from collections.abc import Sequence
from typing import NamedTuple

from tazza.backends import Span
from tazza.ir import Node, Shape
from tazza.ops.embedding import Gather, ScatterRows
from tazza.ops.shape import Copy
from tazza.passes.join import Into
from tazza.passes.prologue import Activated
from tazza.runtime.steps import Step


class Event(NamedTuple):
    """One operator's run. Times count from the start of the step's first operator.

    `spans` tells what each worker did of it, and when; `worker` is the one that began. `bytes` counts the tensors
    that it reads and writes, once each. `fallback` is true if it ran in NumPy for want of a kernel.
    """

    operator: str
    start_seconds: float
    end_seconds: float
    worker: int
    flops: int
    iteration: int | None  # the time index, inside a loop
    layers: tuple[str, ...]
    bytes: int
    input_shapes: tuple[Shape, ...]
    output_shapes: tuple[Shape, ...]
    fallback: bool
    spans: tuple[Span, ...]


class EventBuilder:
    """Turns the spans of a program's steps into events."""

    def __init__(self, steps: Sequence[Step], fallbacks: frozenset[Node]) -> None:
        distinct = {step.node: step for step in steps}
        described = {node: _describe(step, node in fallbacks) for node, step in distinct.items()}
        self._untimed = [described[step.node]._replace(iteration=step.iteration) for step in steps]

    def events(self, spans: Sequence[Sequence[Span]]) -> list[Event]:
        zero = min((span.start_seconds for each in spans for span in each), default=0.0)
        events = []
        for event, each in zip(self._untimed, spans, strict=True):
            own = tuple(sorted([Span(start - zero, end - zero, worker) for start, end, worker in each]))
            (start, _, worker), end = own[0], max([span.end_seconds for span in own])
            events.append(event._replace(start_seconds=start, end_seconds=end, worker=worker, spans=own))
        return events


def _describe(step: Step, fallback: bool) -> Event:
    node, layers = step.node, tuple(step.node.layers)
    if not layers and isinstance(node.op, Copy):  # the runtime's own, which puts a result where it is kept
        layers = tuple(node.inputs[0].node.layers or (step.loop or node).layers)
    inputs, outputs = tuple(x.shape for x in node.inputs), tuple(type.shape for type in node.types)
    return Event(node.op.label, 0.0, 0.0, 0, node.flops, None, layers, _bytes(node), inputs, outputs, fallback, ())


def _bytes(node: Node) -> int:
    """Of a table, only the rows that are visited count, and of a concatenation, only the part that is written."""
    match node:
        case Node(Gather(), (table, indices)):
            return indices.type.nbytes + min(table.type.nbytes, node.types[0].nbytes) + node.types[0].nbytes
        case Node(ScatterRows(accumulate), (_, indices, rows)):
            return indices.type.nbytes + (2 + accumulate) * rows.type.nbytes
        case Node(Into() as part, inputs):
            return _bytes(part.op(*part.own(inputs)).node)
        case Node(Activated() as op, (x, affine, *_)):
            unread = x.type.nbytes - op.part(x.type, affine.type).nbytes
            return sum(x.type.nbytes for x in {*node.inputs, *node.outputs}) - unread
    return sum(x.type.nbytes for x in {*node.inputs, *node.outputs})
