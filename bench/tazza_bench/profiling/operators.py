"""The profile of a workload's operators, from the engine's events."""

import itertools
import statistics
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from typing import TYPE_CHECKING

from tazza_bench.core.scenario import RunLength, Workload
from tazza_bench.profiling.profile import ENOUGH_STEPS, Profile, Row, Span, alternate, summed
from tazza_gate.system.units import scaled

if TYPE_CHECKING:
    from tazza.runtime.events import Event

    Step = Sequence[Sequence[Event]]  # the events of each batch

MOST_EVENTS = 300_000  # each takes about 400 bytes until the end
NOTABLE = 0.1  # a difference between two totals that calls for a word
TINY_SECONDS = 300e-9  # reading the clock takes about a tenth of this
BY_EVENTS = (
    "Times come from CUDA events, which add to the shortest operators. "
    "Where no graph is replayed, an operator that is quicker than Python shows the time of its launch."
)


def measure(workload: Workload, length: RunLength, on_gpu: bool) -> Profile:
    """Profile steps with the engine's own timers."""
    programs = workload.programs
    affordable = max(MOST_EVENTS // max(workload.counts()["operators"], 1), ENOUGH_STEPS)
    plain_seconds, steps = alternate(
        workload.step,
        lambda: [program.profile()[0] for program in programs],
        length._replace(timed=min(length.timed, affordable)),
    )
    rows = _rows(steps)
    middle = sorted(steps, key=_elapsed)[(len(steps) - 1) // 2]
    profiled_seconds = statistics.median(map(_elapsed, steps))
    notes = [*[BY_EVENTS] * on_gpu, *_notes(rows, middle, plain_seconds, profiled_seconds)]
    return Profile(
        "operators",
        rows,
        len(steps),
        plain_seconds,
        profiled_seconds,
        notes,
        lambda: _slices(middle),
        workload.fallbacks,
    )


def _end(batch: Sequence["Event"]) -> float:
    return max((event.end_seconds for event in batch), default=0.0)


def _elapsed(step: "Step") -> float:
    return sum(map(_end, step))


def _rows(steps: Sequence["Step"]) -> list[Row]:
    """Sum the events into rows. Operators alike in layers, kind and shapes share one, as a loop's iterations do."""
    runs = [list(itertools.chain(*step)) for step in steps]
    places: defaultdict[Hashable, list[int]] = defaultdict(list)
    for place, event in enumerate(runs[0]):
        places[event.layers, event.operator, event.input_shapes, event.output_shapes, event.fallback].append(place)
    rows = []
    for alike in places.values():
        calls = [[run[place] for place in alike] for run in runs]
        first = calls[0][0]
        rows.append(
            Row(
                first.layers,
                first.operator,
                len(alike),
                statistics.median(sum(call.end_seconds - call.start_seconds for call in each) for each in calls),
                sum(call.flops for call in calls[0]),
                sum(call.bytes for call in calls[0]),
                first.fallback,
                statistics.median_high(max(map(_workers, each)) for each in calls),
                first.input_shapes,
                first.output_shapes,
            )
        )
    return rows


def _workers(event: "Event") -> int:
    return len({span.worker for span in event.spans})


def _notes(rows: Sequence[Row], step: "Step", plain_seconds: float, profiled_seconds: float) -> Iterator[str]:
    total = summed("", rows)
    if not total.seconds:
        return
    if any(map(_overlaps, step)):
        busy = sum(event.end_seconds - event.start_seconds for batch in step for event in batch) / _elapsed(step)
        yield (
            f"Operators overlapped, and kept {busy:.1f} workers busy on average. Shares are of their summed time, "
            "which can exceed the step's, and GFLOP/s are those of one worker."
        )
    elif total.seconds < (1 - NOTABLE) * profiled_seconds:
        rest = scaled(profiled_seconds - total.seconds, "s")
        yield f"{rest} of the profiled step passed between operators, or in delays that their medians leave out."
    if profiled_seconds > (1 + NOTABLE) * plain_seconds:
        extra = scaled((profiled_seconds - plain_seconds) / total.calls, "s")
        yield f"The step took {profiled_seconds / plain_seconds - 1:.0%} longer when profiled: {extra} for each call."
    elif profiled_seconds < (1 - NOTABLE) * plain_seconds:
        yield "The plain step also includes feeding its inputs and entering the engine, which no operator counts."
    tiny = summed("", [row for row in rows if row.seconds < row.calls * TINY_SECONDS])
    if tiny.share_of(total) > NOTABLE:
        yield (
            f"{tiny.share_of(total):.0%} of the time is in calls of under {scaled(TINY_SECONDS, 's')}. "
            "Reading the clock is a large part of those."
        )
    if any(row.is_winograd for row in rows):
        yield (
            "* A Winograd convolution is credited with the FLOPs of the direct one, though it does far fewer. "
            "Its GFLOP/s, and any total with it, can pass the machine's peak."
        )


def _overlaps(batch: Sequence["Event"]) -> bool:
    in_order = sorted(batch, key=lambda event: event.start_seconds)
    return any(later.start_seconds < event.end_seconds for event, later in itertools.pairwise(in_order))


def _slices(step: "Step") -> Iterator[Span]:
    """A step's slices for a trace.

    An operator that several workers shared has a slice for each of its parts. The first has its FLOPs and bytes.
    """
    offset = 0.0
    for number, batch in enumerate(step):
        for event in batch:
            name = f"{' + '.join(event.layers)} [{event.operator}]" if event.layers else event.operator
            name = f"{name} (NumPy fallback)" if event.fallback else name
            details: dict[str, object] = {
                "layers": event.layers,
                "shapes": f"{_listed(event.input_shapes)} -> {_listed(event.output_shapes)}",
                "fallback": event.fallback,
                **({} if event.iteration is None else {"iteration": event.iteration}),
                **({"batch": number} if len(step) > 1 else {}),
            }
            spans = event.spans if _workers(event) > 1 else [(event.start_seconds, event.end_seconds, event.worker)]
            for part, (start, end, worker) in enumerate(spans):
                own: dict[str, object] = {} if part else {"flops": event.flops, "bytes": event.bytes}
                own |= {"part": f"{part + 1} of {len(spans)}"} if len(spans) > 1 else {}
                yield Span(name, event.operator, worker, offset + start, offset + end, details | own)
        offset += _end(batch)


def _listed(shapes: Sequence[Sequence[int]]) -> str:
    return ", ".join(str(list(shape)) for shape in shapes)
