"""Turns the shifts in each series into changes, and tells the machine's from the code's."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from tazza_gate.history import detector
from tazza_gate.history.blame import CalibrationShift, blame
from tazza_gate.history.calibration import is_calibration
from tazza_gate.history.data import COSTS, Change, History, Runner, Series
from tazza_gate.history.detector import Shift
from tazza_gate.system import figures
from tazza_gate.system.errors import BadInput, Broken
from tazza_gate.system.text import first_few

CALIBRATION_FALSE_ALARM = 0.05  # lenient, as its shifts count only where another series has one


class _Slowdown(NamedTuple):
    change: Change
    remaining: float  # the logarithm of the ratio that later speedups have left of it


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
        CalibrationShift(series.benchmark, index, shift)
        for index, series in enumerate(runner.series)
        if series.calibration
        for shift in _fit(series, threshold / 2, CALIBRATION_FALSE_ALARM)
    ]
    changes = []
    for index, series in enumerate(runner.series):
        if series.calibration:
            continue
        shifts = _fit(series, threshold, detector.FALSE_ALARM)
        own = [_change(runner, index, shift) for shift in shifts]
        for change, shift in zip(own, shifts, strict=True):
            is_machine, change.reason = blame(
                shift, runner.runs, [] if series.unit == "bytes" else calibration, threshold
            )
            if is_machine:
                change.kind = "machine"
        if series.current and series.unit in COSTS:
            mark_open([change for change in own if change.kind != "machine"], threshold)
        changes += own
    return sorted(changes, key=lambda change: change.run)


def _fit(series: Series, threshold: float, false_alarm: float) -> list[Shift]:
    """Give the series its trend, and return its shifts with their positions among the runner's runs."""
    if len(series.values) < detector.FEWEST:
        return []
    fit, at = detector.detect(series.values, threshold, false_alarm), series.runs
    series.noise, series.spikes = fit.noise, [at[position] for position in fit.spikes]
    series.trend = [(at[position], math.exp(level)) for position, level in fit.corners]
    return [replace(s, first=at[s.first], last=at[s.last], good=at[s.good], bad=at[s.bad]) for s in fit.shifts]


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
        confidence=1 - shift.chance,
        before=math.exp(shift.before),
        after=math.exp(shift.after),
        unit=series.unit,
        series=index,
        run=shift.first,
        last_run=shift.last,
    )


def mark_open(changes: list[Change], threshold: float) -> None:
    """Mark the slowdowns among one series' changes that no later speedup has undone.

    A speedup first undoes a slowdown of its own size, if there is one, and otherwise the latest ones.
    """
    least = math.log1p(threshold)
    slowdowns: list[_Slowdown] = []
    for change in changes:
        size = math.log(change.ratio)
        if size > 0:
            slowdowns.append(_Slowdown(change, size))
            continue
        gain = -size
        slowdowns.sort(key=lambda each: (abs(each.remaining - gain) < least, each.change.run))
        while slowdowns and gain > 0:
            slowdown = slowdowns.pop()
            if slowdown.remaining - gain >= least:
                slowdowns.append(_Slowdown(slowdown.change, slowdown.remaining - gain))
            gain -= slowdown.remaining
    for slowdown in slowdowns:
        slowdown.change.open = True


def _warnings(runner: Runner, threshold: float) -> list[str]:
    """Name the series of which a pass says little, since a reader could take their silence for good news."""
    current = [series for series in runner.series if series.current and not series.calibration]
    groups = {
        f"have under {detector.FEWEST} results, too few to judge": [each for each in current if not each.trend],
        f"end on a high result, which counts once it lasts for {detector.LASTING} runs or more": [
            each
            for each in current
            if each.spikes[-1:] == each.runs[-1:] and each.values[-1] > each.trend[-1][1] * (1 + threshold)
        ],
        f"are too noisy for their length to show a step of {figures.share(2 * threshold)}": [
            each
            for each in current
            if each.noise and detector.least_step(each.noise, len(each.values)) > math.log1p(2 * threshold)
        ],
        "are neither times nor bytes, so a rise is no regression": [each for each in current if each.unit not in COSTS],
    }
    prefix = f"{runner.name}: " if runner.name else ""
    return [
        f"{prefix}{len(group):,} of {len(current):,} series {problem}: {first_few([each.benchmark for each in group])}"
        for problem, group in groups.items()
        if group
    ]
