"""What a chart marks among its runs: changes and restarts."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from tazza_gate.dashboard import wording
from tazza_gate.dashboard.commits import short, shown
from tazza_gate.history import Change, Runner, Series
from tazza_gate.report import history_wording
from tazza_gate.system import figures
from tazza_gate.system.text import first_few

VISIBLE = 0.005  # changes that move the project as a whole by less than this are left off its chart
TOGETHER = {"regression": "worse", "faster": "better", "past": "worse for a time"}  # by tone


@dataclass(frozen=True)
class Mark:
    first: int  # the first run affected
    last: int  # the run at which it is complete
    kind: str
    tone: str
    weight: float  # by which labels compete for room
    label: str
    size: str = ""
    note: str = ""


def of_change(change: Change, runner: Runner) -> Mark:
    label = f"{figures.change(change.ratio)} {wording.kind(change)}"
    if not math.isclose(change.shown_ratio, change.ratio):
        label += f", {figures.change(change.shown_ratio)} left"
    notes = [
        *([] if change.commit == runner.runs[change.run].commit else [f"at {short(change.commit)}"]),
        *([wording.PAIRED[change.paired]] if change.paired else []),
        *map(shown, history_wording.caveats(change)),
        *map(shown, history_wording.remarks(change, runner)),
    ]
    weight, tone = round(history_wording.weight(change), 3), wording.tone(change)
    return Mark(change.run, change.last_run, change.kind, tone, weight, label, wording.size(change), "; ".join(notes))


def of_small_effects(series: Series, found: list[Mark]) -> list[Mark]:
    """Mark what the environment did where that is under the threshold, since the line shows it all the same."""
    marked = {mark.first for mark in found if mark.kind == "environment"}
    marks = []
    for run, ratio, low, high in series.environment:
        if run not in marked:
            label, size = f"{figures.change(ratio)} environment", f"95% interval {figures.interval(low, high)}"
            marks.append(Mark(run, run, "environment", "environment", 0, label, size))
    return marks


def of_restart(earlier: Series, later: Series) -> Mark:
    label = "paired from here" if later.paired and not earlier.paired else "restart"
    return Mark(later.runs[0], later.runs[0], "restart", "restart", 0, label, note="Earlier values are not comparable")


def of_whole(changes: Iterable[Change], benchmarks: int) -> list[Mark]:
    """Join the changes of one run and tone into one mark, if together they move the mean of that many benchmarks."""
    groups = defaultdict(list)
    for change in sorted(changes, key=history_wording.weight, reverse=True):
        groups[change.run, wording.tone(change)].append(change)
    marks = []
    for (run, tone), group in groups.items():
        weight = abs(sum(math.log(change.ratio) for change in group)) / benchmarks
        if weight >= VISIBLE:
            label = f"{len(group):,} {TOGETHER[tone]}" if tone in TOGETHER else tone
            names = shown(first_few([change.benchmark for change in group]))
            last = max(change.last_run for change in group)
            marks.append(Mark(run, last, group[0].kind, tone, round(weight, 3), label, note=names))
    return marks
