"""The profile of a step that uses PyTorch, from torch's own profiler."""

import dataclasses
import math
import os
import statistics
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from tazza_bench.core.scenario import RunLength
from tazza_bench.profiling.functions import TRACED_SHARE
from tazza_bench.profiling.profile import ModuleRow, Profile, Row, Span, alternate_timed
from tazza_gate.paired import operators, sites
from tazza_gate.probe.calls import Caller
from tazza_gate.probe.messages import Site, TorchPart, TorchParts
from tazza_gate.probe.pytorch import profiling

NOTABLE = 1.1  # a ratio of the rows' sum to the plain step that calls for a word
LEAST_SECONDS, MOST_CALLS = 0.002, 10  # quick steps are profiled in groups, since the profiler's start slows the first
PYTHON = "Python"
ON_GPU = (
    "Rows on the GPU are the times of its kernels, which run while the processor goes on. "
    "So the rows can add up to more than the step."
)


def measure(caller: Caller, length: RunLength) -> Profile | None:
    """Profile steps, unless they spend hardly any time in torch's operators or run its profiler themselves."""
    if not operators.runs_operators(profiling.profile(caller, 1, 1)):
        return None
    seconds: list[float] = []
    calls = min(math.ceil(LEAST_SECONDS / caller.round(1)), MOST_CALLS)

    def profiled() -> TorchParts:
        return operators.seen([profiling.profile(caller, calls, 1, seconds.append)], _short)

    plain_seconds, steps = alternate_timed(lambda: caller.round(1), profiled, length)
    parts = _medians([step for step in steps if step.parts])
    with_roots = sites.needs_roots(part.site for part in parts)
    rows = [_row(part, with_roots) for part in parts]
    breaks = (each for step in steps for each in step.breaks)
    return Profile(
        "pytorch",
        rows,
        len(steps),
        plain_seconds,
        statistics.median(seconds),
        list(_notes(rows, plain_seconds)),
        lambda: _slices(caller, with_roots, TRACED_SHARE * plain_seconds),
        modules=_modules(parts, with_roots),
        graph_breaks=list({f"{sites.place_name(x.site, with_roots)}: {sites.break_name(x)}": None for x in breaks}),
    )


def _short(file: str) -> str:
    """A file's path from the working folder, or from the folder that it is imported from."""
    folders = [each + os.sep for each in (os.getcwd(), *sys.path) if each and file.startswith(each + os.sep)]
    return file.removeprefix(max(folders, key=len, default=""))


def _medians(steps: Sequence[TorchParts]) -> list[TorchPart]:
    by_site = [{part.site: part for part in step.parts} for step in steps]
    medians = []
    for site, last in {site: part for step in by_site for site, part in step.items()}.items():
        own = [step[site].seconds if site in step else {} for step in by_site]
        total = statistics.median(sum(each.values()) for each in own)
        inner = {name: statistics.median(each.get(name, 0) for each in own) for name in last.seconds}
        scale = total / (sum(inner.values()) or 1)
        calls = statistics.median_low(step[site].calls if site in step else 0 for step in by_site)
        if total or calls:
            seconds = {name: each * scale for name, each in inner.items()}
            medians.append(dataclasses.replace(last, calls=calls, seconds=seconds))
    return medians


def _row(part: TorchPart, with_roots: bool) -> Row:
    site = part.site
    kind = sites.work_name(site, {}) if site.operator else PYTHON
    figures = round(part.calls), sum(part.seconds.values()), round(part.flops)
    return Row((sites.place_name(site, with_roots),), kind, *figures, part=part)


def _modules(parts: Sequence[TorchPart], with_roots: bool) -> list[ModuleRow]:
    """Each module before its parts. On a GPU, its time is that of its kernels."""
    device = "gpu" if any(part.site.device == "gpu" for part in parts) else ""
    kinds = {(part.site.root, part.site.path): part.site.kind for part in parts if part.site.root}
    seconds: defaultdict[tuple[str, ...], list[float]] = defaultdict(lambda: [0.0, 0.0])
    for part in (each for each in parts if each.site.root and each.site.device == device):
        names = part.site.root, *filter(None, part.site.path.split("."))
        for depth in range(len(names)):
            seconds[names[: depth + 1]][part.site.phase in ("backward", "recomputed")] += sum(part.seconds.values())
    order = {names: number for number, names in enumerate(seconds)}
    rows = []
    for names in sorted(seconds, key=lambda names: [order[names[: depth + 1]] for depth in range(len(names))]):
        root, path = names[0], ".".join(names[1:])
        if (root, path) in kinds:  # a list of layers is never called itself
            name = sites.place_name(Site(root=root, path=path), with_roots)
            rows.append(ModuleRow(name, kinds[root, path], *seconds[names]))
    return rows


def _notes(rows: Sequence[Row], plain_seconds: float) -> Iterator[str]:
    yield (
        "An operator has the time of those that it calls, and > names the one with most of it. In the backward pass, "
        "it stands for its gradient. The inputs are those of its largest call."
    )
    if any(row.part and row.part.site.device == "gpu" for row in rows):
        yield ON_GPU
    elif (ratio := sum(row.seconds for row in rows) / plain_seconds) > NOTABLE:
        yield (
            f"The rows add up to {ratio:.1f} times the plain step. The profiler adds to each call alike, so Python and "
            "small operators look costlier than they are."
        )


def _slices(caller: Caller, with_roots: bool, least_seconds: float) -> Iterator[Span]:
    """One further step: its modules, operators and functions on one lane, and a GPU's kernels on another."""
    with profiling.Recording(profiling.usable_torch()) as recording:
        caller.round(1, around=recording.frames)
    timeline = recording.timeline()
    zero, ends = timeline.spans[0].start, dict[Any, int]()
    for lane, spans in enumerate((timeline.spans, timeline.kernels)):
        for span in spans:
            site, outer = span.site, span.parent.site if span.parent else Site()
            ends[span] = end = min(span.end, ends.get(span.parent, span.end))  # two clocks, but slices must nest
            place = sites.place_name(site._replace(file=_short(site.file)), with_roots)
            name = span.inner or site.operator or site.function
            if site.root and (site.phase, site.root, site.path) != (outer.phase, outer.root, outer.path):
                name = f"{place}: {site.operator}" if site.operator else place
            if name and not name.startswith("Module._") and end - span.start >= least_seconds * 1e9:
                yield Span(name, site.phase, lane, (span.start - zero) / 1e9, (end - zero) / 1e9, {"module": place})
