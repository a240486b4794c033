"""Turns the shifts in each series into changes, and tells the machine's from the code's."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from tazza_gate.history import detector
from tazza_gate.history.calibration import is_calibration
from tazza_gate.history.data import COSTS, Change, History, Run, Runner, Series
from tazza_gate.history.detector import Shift
from tazza_gate.system import figures
from tazza_gate.system.errors import BadInput, Broken
from tazza_gate.system.text import first_few

CALIBRATION_FALSE_ALARM = 0.05  # lenient, as its shifts count only where another series has one
SENSITIVITY = 1.5  # a benchmark may feel the machine this much more than any calibration workload does
NEARBY = 10  # runs
SOFTWARE = "system"  # among the recorded hardware; hosted runners get a new kernel every few weeks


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
    witnesses = [
        (series, _fit(series, threshold / 2, CALIBRATION_FALSE_ALARM)) for series in runner.series if series.calibration
    ]
    changes = []
    for index, series in enumerate(runner.series):
        if series.calibration:
            continue
        shifts = _fit(series, threshold, detector.FALSE_ALARM)
        own = [_change(runner, index, shift) for shift in shifts]
        for change, shift in zip(own, shifts, strict=True):
            machine, change.reason = _blame(shift, runner.runs, [] if series.unit == "bytes" else witnesses, threshold)
            if machine:
                change.kind = "machine"
            elif not change.reason:
                change.reason = _doubt(shift, runner.runs)
        if series.current and series.unit in COSTS:
            mark_open([change for change in own if change.kind != "machine"], threshold)
        changes += own
    return sorted(changes, key=lambda change: change.run)


def _fit(series: Series, threshold: float, false_alarm: float) -> list[Shift]:
    """Gives the series its trend. The shifts' positions are those of the runner's runs."""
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


def _blame(
    shift: Shift, runs: list[Run], witnesses: list[tuple[Series, list[Shift]]], threshold: float
) -> tuple[bool, str | None]:
    """Whether the machine accounts for the shift, and what it did."""
    if not shift.gradual and (swaps := _swaps(runs, shift)).keys() - {SOFTWARE}:
        return True, "; ".join(swaps.values())
    sign = math.copysign(1, shift.size)
    moved = [(series.benchmark, sum(_part(each, shift) for each in shifts)) for series, shifts in witnesses]
    if not (along := {name: size for name, size in moved if size * sign > 0}):  # a name may have several series
        return False, None
    reason = ", ".join(f"{name} {figures.change(math.exp(size))}" for name, size in along.items())
    most = max(map(abs, along.values()))
    if abs(shift.size) - shift.error <= max(SENSITIVITY * most, most + math.log1p(threshold)):
        return True, reason
    return False, f"the machine accounts for only a part: {reason}"


def _doubt(shift: Shift, runs: list[Run]) -> str | None:
    """A reason to suspect the machine that is too weak to clear the code."""
    if runs[shift.good].commit == runs[shift.bad].commit:
        return "the commit is the same on both sides, so look at the machine, the packages or uncommitted changes"
    return None if shift.gradual else _swaps(runs, shift).get(SOFTWARE)


def _part(witness: Shift, shift: Shift) -> float:
    """How much of a calibration workload's shift came with the other."""
    if not (witness.good < shift.bad and shift.good < witness.bad):
        return 0
    if not witness.gradual:
        return witness.size
    overlap = min(witness.bad, shift.bad + NEARBY) - max(witness.good, shift.good - NEARBY)
    return witness.size * overlap / (witness.bad - witness.good)


def _swaps(runs: list[Run], shift: Shift) -> dict[str, str]:
    """The recorded hardware that changed with a step, for longer than a stand-in's single night."""
    before = runs[max(shift.good + 1 - detector.LASTING, 0) : shift.good + 1]
    after = runs[shift.bad : shift.bad + detector.LASTING]
    swaps = {}
    for key, new in runs[shift.bad].hardware.items():
        old = runs[shift.good].hardware.get(key)
        if old not in (None, new) and _usual(before, key) != _usual(after, key):
            swaps[key] = f"{key} changed from {old} to {new}"
    return swaps


def _usual(runs: list[Run], key: str) -> str | None:
    return Counter(run.hardware.get(key) for run in runs).most_common(1)[0][0]


def mark_open(changes: list[Change], threshold: float) -> None:
    """A speedup undoes the slowdown nearest to it in size if one matches, and otherwise the latest ones first."""
    least = math.log1p(threshold)
    owed: list[tuple[Change, float]] = []
    for change in changes:
        size = math.log(change.ratio)
        if size > 0:
            owed.append((change, size))
            continue
        gain = -size
        owed.sort(key=lambda debt: (abs(debt[1] - gain) < least, debt[0].run))
        while owed and gain > 0:
            slowdown, debt = owed.pop()
            if debt - gain >= least:
                owed.append((slowdown, debt - gain))
            gain -= debt
    for change, _ in owed:
        change.open = True


def _warnings(runner: Runner, threshold: float) -> list[str]:
    """What a reader could otherwise take for good news."""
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
