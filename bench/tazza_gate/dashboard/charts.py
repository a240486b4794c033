"""The data that the page's script draws: each runner's runs, series and charts."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from tazza_gate.dashboard import links, marks, names, packing, whole, wording
from tazza_gate.dashboard.commits import Commits, shown
from tazza_gate.dashboard.variants import Comparison, Variant, latest_values
from tazza_gate.history import Change, History, Runner, Series
from tazza_gate.history.detector import FEWEST
from tazza_gate.report.wording import plural

WHOLE_THRESHOLD = 0.05  # for the trend of the project as a whole, in a history that has not been analysed


@dataclass(frozen=True)
class Chart:
    id: str
    name: str
    heading: str  # under which it stands on the front page, with its label
    label: str
    measure: str
    series: list[int]  # indices into the runner's packed series
    marks: list[marks.Mark]
    settings: str = ""  # what tells it from another chart of the same benchmark
    calibration: bool = False
    start: int = 0  # the first run that it shows by default
    variants: list[Variant] | None = None  # one for each series, if those stand side by side
    run: int | None = None  # in which the variants are compared


@dataclass(frozen=True)
class RunnerCharts:
    name: str
    label: str
    runs: list[packing.PackedRun]
    series: list[packing.PackedSeries]
    charts: list[Chart]
    comparisons: list[Chart]
    wholes: list[Chart] = field(default_factory=list)


@dataclass(frozen=True)
class Data:
    runners: list[RunnerCharts]
    commit_url: str | None
    grain: int = packing.GRAIN


def data(history: History, commits: Commits, comparisons: Sequence[Comparison]) -> Data:
    """Describe the history for the page's script. Silent runners come last."""
    labels = names.runners([runner.name for runner in history.runners])
    runners = []
    for runner in sorted((each for each in history.runners if each.series), key=lambda each: each.silent):
        changes = [change for change in history.changes if change.runner == runner.name]
        packed = RunnerCharts(
            shown(runner.name),
            shown(labels[runner.name]),
            packing.runs(runner.runs, commits),
            [*map(packing.series, runner.series)],
            list(_charts(runner, changes)),
            list(_comparisons(runner, comparisons)),
        )
        _add_wholes(packed, runner, changes, history.threshold or WHOLE_THRESHOLD)
        runners.append(packed)
    return Data(runners, commits.address)


def _charts(runner: Runner, changes: list[Change]) -> Iterator[Chart]:
    """Describe a chart for each benchmark. Its restarts share it, oldest first."""
    members, measured, settings, found = defaultdict(list), defaultdict(set), defaultdict(list), defaultdict(list)
    for index, series in sorted(enumerate(runner.series), key=lambda each: (each[1].current, each[1].runs[-1])):
        members[links.anchor(runner, series)].append(index)
        measured[wording.measure(series.unit)].add(series.benchmark)
        settings[series.benchmark].append(links.settings(series))
    for change in changes:
        found[change.series].append(marks.of_change(change, runner))
    places = {measure: names.places(benchmarks) for measure, benchmarks in measured.items()}
    for anchor, indices in sorted(members.items(), key=lambda each: min(each[1])):
        lines = [runner.series[index] for index in indices]
        latest, measure = lines[-1], wording.measure(lines[-1].unit)
        heading, label = places[measure][latest.benchmark]
        others = settings[latest.benchmark]
        own = [f"{key} {value}" for key, value in links.settings(latest) if any((key, value) not in x for x in others)]
        changed = [mark for index in indices for mark in found[index]]
        yield Chart(
            anchor,
            shown(latest.benchmark),
            "Calibration" if latest.calibration else shown(heading),
            shown(", ".join([label, *own])),
            measure,
            indices,
            [*changed, *marks.of_small_effects(latest, changed), *map(marks.of_restart, lines, lines[1:])],
            settings=shown(", ".join(own)),
            calibration=latest.calibration,
            start=_start(lines, changed),
        )


def _start(lines: list[Series], changed: list[marks.Mark]) -> int:
    """Find a chart's first run. The noise of earlier raw values would flatten a steady series that can stand alone."""
    steady = lines[-1]
    is_open_before = any(mark.tone == "regression" and mark.first <= steady.runs[0] for mark in changed)
    can_stand_alone = steady.paired and len(steady.runs) >= FEWEST and not is_open_before
    return min(each.runs[0] for each in lines if each.paired or not can_stand_alone)


def _comparisons(runner: Runner, comparisons: Sequence[Comparison]) -> Iterator[Chart]:
    for each in comparisons:
        if each.runner == runner.name and (latest := latest_values(each, runner)):
            indices = list(each.variants.values())
            first = runner.series[indices[0]]
            yield Chart(
                links.chart_id(links.anchor(runner, first), "variants"),
                shown(f"{each.heading} {each.settings}"),
                shown(each.heading),
                shown(each.settings),
                wording.measure(first.unit),
                indices,
                [],
                variants=latest.variants,
                run=latest.run,
            )


def _add_wholes(packed: RunnerCharts, runner: Runner, changes: list[Change], threshold: float) -> None:
    """Add a series and a chart for each measure that several benchmarks have. Scores have no mean that says much."""
    for measure in ("Time", "Rate", "Memory"):
        members = whole.members(runner, measure)
        if (count := len({links.anchor(runner, each) for each in members.values()})) > 1:
            mean = whole.mean_of(list(members.values()), len(runner.runs), threshold)
            if not (mean.paired or mean.trend):  # nothing tells its noise, so any move would look like a change
                continue
            packed.series.append(packing.series(mean, is_ratio=True))
            changed = marks.of_whole((change for change in changes if change.series in members), count)
            anchor, label = links.chart_id(runner.name, measure), f"{measure}, {plural(count, 'benchmark')}"
            indices = [len(packed.series) - 1]
            packed.wholes.append(Chart(anchor, whole.NAME, "", label, measure, indices, changed, start=mean.runs[0]))
