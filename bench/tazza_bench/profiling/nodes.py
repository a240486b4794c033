"""The profile of a model's nodes, from the profiler of the runtime that runs it."""

import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from tazza_bench.core.scenario import NodeTime, RunLength, Runtime
from tazza_bench.core.timing import Step
from tazza_bench.profiling.profile import Profile, Row, Span, alternate

NOTABLE = 0.1  # a difference between two totals that calls for a word


def measure(step: Step, runtime: Runtime, length: RunLength, on_gpu: bool) -> Profile:
    plain_seconds, steps = alternate(step, runtime.profile, length)
    rows = _rows(steps)
    middle = sorted(steps, key=_elapsed)[(len(steps) - 1) // 2]
    notes = [f"Times are from the profiler of {runtime.name} {runtime.version}, which counts in microseconds."]
    if on_gpu:
        notes.append("On a GPU, a node's time is that of its launch, and of any wait for earlier nodes.")
    if (summed := sum(row.seconds for row in rows)) > (1 + NOTABLE) * plain_seconds:
        notes.append("The rows add up to more than the plain step: the profiler slows the shortest nodes most.")
    elif summed < (1 - NOTABLE) * plain_seconds:
        notes.append("The plain step also includes entering the runtime and going from node to node.")
    return Profile("operators", rows, len(steps), plain_seconds, _elapsed(middle), notes, lambda: _slices(middle))


def _elapsed(step: Sequence[NodeTime]) -> float:
    return max((node.start_seconds + node.seconds for node in step), default=0.0)


def _rows(steps: Sequence[Sequence[NodeTime]]) -> list[Row]:
    """Sum the nodes into rows. Those alike in layers, kind and shapes share one."""
    groups: defaultdict[Any, list[list[NodeTime]]] = defaultdict(lambda: [[] for _ in steps])
    for number, step in enumerate(steps):
        for node in step:
            groups[node.layers, node.type, node.input_shapes, node.output_shapes][number].append(node)
    rows = []
    for (layers, type, inputs, outputs), calls in groups.items():
        seconds, most = statistics.median(sum(node.seconds for node in each) for each in calls), max(calls, key=len)
        size = sum(node.bytes for node in most)
        rows.append(Row(layers, type, len(most), seconds, bytes=size, input_shapes=inputs, output_shapes=outputs))
    return rows


def _slices(step: Sequence[NodeTime]) -> Iterator[Span]:
    for node in step:
        details = {"layers": node.layers, "shapes": f"{node.input_shapes} -> {node.output_shapes}", "bytes": node.bytes}
        start, name = node.start_seconds, f"{' + '.join(node.layers)} [{node.type}]"
        yield Span(name, node.type, 0, start, start + node.seconds, details)
