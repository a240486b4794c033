"""Turns the shifts in each series into changes, and tells the machine's from the code's."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from tazza_gate.history import detector, hardware, units
from tazza_gate.history.blame import CalibrationShift, blame
from tazza_gate.history.calibration import is_calibration
from tazza_gate.history.data import Change, History, Runner, Series
from tazza_gate.history.detector import Shift
from tazza_gate.system import figures
from tazza_gate.system.errors import BadInput, Broken
from tazza_gate.system.text import first_few

CALIBRATION_FALSE_ALARM = 0.05  # lenient, as its shifts count only where another series has one


class _Slowdown(NamedTuple):
    change: Change
    remaining: float  # of its harm


def analyse(history: History, threshold: float, calibration: Sequence[str] = ()) -> None:
    """Fill in the history's trends and changes. `calibration` holds what the user gave to `--calibration`."""
    everything = [series for runner in history.runners for series in runner.series]
    for part in calibration:
        if not any(part.lower() in series.benchmark.lower() for series in everything):
            raise BadInput(f"no benchmark has {part!r:.80} in its name; give --calibration a part of a name")
    for series in everything:
        series.calibration = is_calibration(series.benchmark, calibration)
    if all(series.calibration for series in everything):
        raise Broken("nothing but calibration was measured; if that is not so, name it exactly with --calibration")
    history.threshold = threshold
    history.changes = [change for runner in history.runners for change in _changes(runner, threshold)]
    history.warnings += [warning for runner in history.runners for warning in _warnings(runner, threshold)]


def _changes(runner: Runner, threshold: float) -> list[Change]:
    """Find the changes in each of the runner's series, oldest first."""
    calibration = [
        CalibrationShift(series.benchmark, index, shift, is_rate=units.direction(series.unit) < 0)
        for index, series in enumerate(runner.series)
        if series.calibration
        for shift in _fit(series, threshold / 2, CALIBRATION_FALSE_ALARM)
    ]
    changes = [
        change
        for index, series in enumerate(runner.series)
        if not series.calibration
        for change in _series_changes(runner, index, calibration, threshold)
    ]
    return sorted(changes, key=lambda change: change.run)


def _series_changes(runner: Runner, index: int, calibration: list[CalibrationShift], threshold: float) -> list[Change]:
    """Find one series' changes, say whose each is, and mark those that still matter."""
    series = runner.series[index]
    direction = units.direction(series.unit)
    changes: list[Change] = []
    doubtful = []
    if units.base(series.unit).name in ("bytes", units.AMOUNT):
        calibration = []  # a machine's speed does not move a size
    for shift in _fit(series, threshold, detector.FALSE_ALARM):
        change = _change(runner, index, shift)
        is_machine, change.reason, is_sure = blame(shift, direction < 0, runner.runs, calibration, threshold)
        if is_machine:
            change.kind = "machine"
        undone = _undone_gain(change, changes, threshold)
        change.undoes = undone.commit if undone else None
        if not is_sure and not (undone and _is_machine_back(runner, undone, change)):
            doubtful.append(change)
        changes.append(change)
    if series.can_be_open:
        mark_open([change for change in changes if change.kind != "machine"], threshold)
        for change, _ in _standing(changes, threshold):
            change.unsettled = change in doubtful
    return changes


def _undone_gain(change: Change, earlier: list[Change], threshold: float) -> Change | None:
    """Find the latest earlier gain that a change for the worse only takes back, to the level before that gain."""

    def is_undone(gain: Change) -> bool:
        apart = max(abs(math.log(change.after / gain.before)), abs(gain.harm + change.harm))
        return gain.harm < 0 < change.harm and apart < math.log1p(threshold)

    return next(filter(is_undone, reversed(earlier)), None)


def _is_machine_back(runner: Runner, gain: Change, change: Change) -> bool:
    """Say whether the gain was a machine's, and the later change came with a return to the hardware before it."""
    old, new = runner.runs[gain.run - 1].hardware, runner.runs[change.run].hardware
    shared = (old.keys() & new.keys()) - {hardware.SOFTWARE}
    return gain.kind == "machine" and all(hardware.same(key, old[key], new[key]) for key in shared)


def _fit(series: Series, threshold: float, false_alarm: float) -> list[Shift]:
    """Give the series its trend, and return its shifts with their positions among the runner's runs."""
    if len(series.values) < detector.FEWEST:
        return []
    fit, at = detector.detect(series.values, threshold, false_alarm), series.runs
    series.noise, series.spikes = fit.noise, [at[position] for position in fit.spikes]
    series.trend = [(at[position], math.exp(level)) for position, level in fit.corners]
    last_harm = units.direction(series.unit) * math.log(series.values[-1] / series.trend[-1][1])
    # A stopped series keeps the verdict inconclusive for good, and among many retired ones a few end on a small spike.
    least = math.log1p(2 * threshold if series.is_overdue or series.stopped else threshold)
    series.ends_worse |= series.spikes[-1:] == at[-1:] and last_harm > least
    series.stopped |= series.is_overdue and series.ends_worse
    return [shift.at(at) for shift in fit.shifts]


def _change(runner: Runner, index: int, shift: Shift) -> Change:
    series, runs = runner.series[index], runner.runs
    return Change(
        series.benchmark,
        runner.name,
        "creep" if shift.gradual else "step",
        commit=runs[shift.first].commit,
        last_commit=runs[shift.last].commit,
        good=runs[shift.good].commit,
        bad=runs[shift.bad].commit,
        date=runs[shift.first].date,
        ratio=math.exp(shift.size),
        low=math.exp(shift.size - shift.margin),
        high=math.exp(shift.size + shift.margin),
        confidence=None if shift.mix else 1 - shift.chance,
        before=math.exp(shift.before),
        after=math.exp(shift.after),
        unit=series.unit,
        series=index,
        run=shift.first,
        last_run=shift.last,
    )


def mark_open(changes: list[Change], threshold: float) -> None:
    """Mark the slowdowns among one series' changes that no later speedup has undone, and what remains of each."""
    for change in changes:
        change.remaining = None
    for change, remaining in _standing(changes, threshold):
        change.open = True
        change.remaining = change.ratio ** (remaining / change.harm)


def _standing(changes: list[Change], threshold: float) -> list[_Slowdown]:
    """Return what later speedups have left of the slowdowns. A fall in a rate is a slowdown.

    A speedup first undoes a slowdown of its own size, if there is one, and otherwise the latest ones.
    """
    least = math.log1p(threshold)
    slowdowns: list[_Slowdown] = []
    for change in changes:
        if change.harm > 0:
            slowdowns.append(_Slowdown(change, change.harm))
            continue
        gain = -change.harm
        slowdowns.sort(key=lambda each: (abs(each.remaining - gain) < least, each.change.run))
        while slowdowns and gain > 0:
            slowdown = slowdowns.pop()
            if slowdown.remaining - gain >= least:
                slowdowns.append(_Slowdown(slowdown.change, slowdown.remaining - gain))
            gain -= slowdown.remaining
    return slowdowns


def _warnings(runner: Runner, threshold: float) -> list[str]:
    """Name the series of which a pass says little, since a reader could take their silence for good news."""
    current = [series for series in runner.series if series.current and not series.calibration]
    ending_worse = [series for series in current if series.ends_worse and not series.stopped]
    groups = {
        f"have under {detector.FEWEST} results, too few to judge": [each for each in current if not each.trend],
        f"end on a high result, which counts once it lasts for {detector.LASTING} runs or more": [
            each for each in ending_worse if units.direction(each.unit) > 0
        ],
        f"end on a low rate, which counts once it lasts for {detector.LASTING} runs or more": [
            each for each in ending_worse if units.direction(each.unit) < 0
        ],
        f"are too noisy for their length to show a step of {figures.share(2 * threshold)}": [
            each
            for each in current
            if each.noise and detector.least_step(each.noise, len(each.values)) > math.log1p(2 * threshold)
        ],
        "are not times, sizes or rates, so neither a rise nor a fall is judged": [
            each for each in current if not each.can_be_open
        ],
    }
    prefix = f"{runner.name}: " if runner.name else ""
    return [
        f"{prefix}{len(group):,} of {len(current):,} series {problem}: {first_few([each.benchmark for each in group])}"
        for problem, group in groups.items()
        if group
    ]
