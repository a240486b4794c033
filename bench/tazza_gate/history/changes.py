"""Turns the shifts in each series into changes, and tells the machine's from the code's."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from tazza_gate.history import detector, hardware, paired_detector, paired_series, units
from tazza_gate.history.blame import CalibrationShift, blame
from tazza_gate.history.calibration import is_calibration
from tazza_gate.history.caveats import caveats
from tazza_gate.history.data import Change, History, Runner, Series
from tazza_gate.history.detector import Fit, Shift
from tazza_gate.history.opening import judged_together, mark_open, standing, undone_gain
from tazza_gate.history.series import HARDWARE
from tazza_gate.system import figures
from tazza_gate.system.errors import BadInput, Broken
from tazza_gate.system.text import first_few

CALIBRATION_FALSE_ALARM = 0.05  # lenient, as its shifts count only where another series has one


def analyse(
    history: History,
    threshold: float,
    calibration: Sequence[str] = (),
    progress: Callable[[str], None] = lambda _: None,
) -> None:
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
    history.changes, numbers = [], itertools.count(1)
    for runner in history.runners:
        fits = []
        for series in runner.series:
            progress(f"analysing series {next(numbers):,} of {len(everything):,}")
            fits.append(_fit(series, threshold))
        history.changes += _changes(runner, fits, threshold)
    history.warnings += [warning for runner in history.runners for warning in _warnings(runner, threshold)]


def _changes(runner: Runner, fits: list[Fit | None], threshold: float) -> list[Change]:
    """Make the changes of the runner's series from their fits, oldest first, and mark those that still matter."""
    fitted = [(index, runner.series[index], fit) for index, fit in enumerate(fits) if fit]
    workloads = [(index, series, fit) for index, series, fit in fitted if series.calibration]
    changes: list[Change] = []
    for index, series, fit in fitted:
        if series.paired and not series.calibration:
            changes += _paired_changes(runner, index, fit, threshold)
        elif not series.calibration:
            alongside = [
                each for each in workloads if each[1].conditions.get(HARDWARE) == series.conditions.get(HARDWARE)
            ]
            changes += _raw_changes(runner, index, fit, alongside, threshold)
    changes = sorted(paired_series.once(runner, changes, threshold), key=lambda change: change.run)
    unsettled = set()
    for group in judged_together(runner, changes):
        mark_open([change for change in group if change.is_of_code], threshold)
        of_machine_or_code = [change for change in group if change.kind != "environment"]
        unsettled |= {id(change) for change, _ in standing(of_machine_or_code, threshold) if change.unsettled}
    for change in changes:
        change.unsettled = id(change) in unsettled
    return changes


def _raw_changes(
    runner: Runner, index: int, fit: Fit, workloads: list[tuple[int, Series, Fit]], threshold: float
) -> list[Change]:
    """Say whose each of a raw series' shifts is. A change is `unsettled` here even if it did not last."""
    series = runner.series[index]
    workloads = [] if units.is_size(series.unit) else workloads  # a machine's speed does not move a size
    calibration = [
        CalibrationShift(workload.benchmark, number, shift, is_rate=units.direction(workload.unit) < 0)
        for number, workload, its_fit in workloads
        for shift in its_fit.shifts
    ]
    changes: list[Change] = []
    for shift in fit.shifts:
        change = _change(runner, index, shift)
        is_machine, change.reason, is_sure = blame(
            shift, units.direction(series.unit) < 0, runner.runs, calibration, threshold
        )
        if is_machine:
            change.kind = "machine"
        else:
            is_calibrated = any(each.runs[0] < shift.first <= each.runs[-1] for _, each, _ in workloads)
            change.caveats = [*filter(None, [change.reason]), *caveats(runner, series, shift, is_calibrated)]
        undone = undone_gain(change, changes, threshold)
        change.undoes = undone.commit if undone else None
        change.unsettled = not is_sure and not (undone and _is_machine_back(runner, undone, change))
        changes.append(change)
    return changes


def _paired_changes(runner: Runner, index: int, fit: Fit, threshold: float) -> Iterator[Change]:
    """Give a paired series' changes. Both sides of a pair ran on one machine, so none is the machine's.

    A gain under the threshold is among them if it mends a slowdown, which would otherwise stay open at its full size.
    """
    series, minor = runner.series[index], set(fit.minor)
    changes: list[Change] = []
    for shift in sorted([*fit.shifts, *minor], key=lambda shift: shift.first):
        change = _change(runner, index, shift)
        if shift not in minor or (change.harm < 0 and standing(changes, threshold)):
            change.caveats = list(caveats(runner, series, shift, is_calibrated=False))
            undone = undone_gain(change, changes, threshold)
            change.undoes = undone.commit if undone else None
            changes.append(change)
    yield from changes
    yield from _environment_changes(runner, index, threshold)


def _environment_changes(runner: Runner, index: int, threshold: float) -> Iterator[Change]:
    """Give the measured effects of new environments whose intervals reach the threshold."""
    series = runner.series[index]
    for run, ratio, low, high in series.environment:
        if max(high, 1 / low) >= 1 + threshold:
            good = series.runs[series.runs.index(run) - 1]
            corners, levels = zip(*series.trend, strict=True)
            before = math.log(np.interp(good, corners, levels))
            change = _change(
                runner, index, Shift(False, run, run, good, run, before, before + math.log(ratio), 0, 0, 0)
            )
            change.kind, change.low, change.high, change.confidence = "environment", low, high, None
            since = runner.runs[good + 1 : run + 1]
            change.reason = ", ".join(text for each in since for text in each.environment_changes) or None
            yield change


def _is_machine_back(runner: Runner, gain: Change, change: Change) -> bool:
    """Say whether the gain was a machine's, and the later change came with a return to the hardware before it."""
    old, new = runner.runs[gain.run - 1].hardware, runner.runs[change.run].hardware
    shared = (old.keys() & new.keys()) - {hardware.SOFTWARE}
    return gain.kind == "machine" and all(hardware.same(key, old[key], new[key]) for key in shared)


def _fit(series: Series, threshold: float) -> Fit | None:
    """Give the series its trend, if it is long enough. The shifts have their positions among the runner's runs."""
    if len(series.values) < _fewest(series):
        return None
    if series.calibration:
        threshold /= 2
    if series.paired:
        fit = paired_series.fit(series, threshold)
    else:
        false_alarm = CALIBRATION_FALSE_ALARM if series.calibration else detector.FALSE_ALARM
        fit = detector.detect(series.values, threshold, false_alarm)
    at = series.runs
    series.noise, series.spikes = fit.noise, [at[position] for position in fit.spikes]
    series.trend = [(at[position], math.exp(level)) for position, level in fit.corners]
    last_harm = units.direction(series.unit) * math.log(series.values[-1] / series.trend[-1][1])
    # A stopped series keeps the verdict inconclusive for good, and among many retired ones a few end on a small spike.
    least = math.log1p(2 * threshold if series.is_overdue or series.stopped else threshold)
    series.ends_worse |= series.spikes[-1:] == at[-1:] and last_harm > least
    series.stopped |= series.is_overdue and series.ends_worse
    return replace(fit, shifts=[each.at(at) for each in fit.shifts], minor=[each.at(at) for each in fit.minor])


def _fewest(series: Series) -> int:
    """Return how many values it takes to see a change in the series."""
    return paired_detector.FEWEST_PAIRED if series.paired and series.lows else detector.FEWEST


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


def _warnings(runner: Runner, threshold: float) -> list[str]:
    """Name the series of which a pass says little, since a reader could take their silence for good news."""
    current = [series for series in runner.series if series.current and not series.calibration]
    ending_worse = [series for series in current if series.ends_worse and not series.stopped]
    raw, paired = [each for each in current if not each.paired], [each for each in current if each.paired]
    groups = {
        f"have under {detector.FEWEST} results, too few to judge": [each for each in raw if not each.trend],
        "have too few paired results to judge": [each for each in paired if not each.trend],
        f"end on a high result, which counts once it lasts for {detector.LASTING} runs or more": [
            each for each in ending_worse if not each.paired and units.direction(each.unit) > 0
        ],
        f"end on a low rate, which counts once it lasts for {detector.LASTING} runs or more": [
            each for each in ending_worse if not each.paired and units.direction(each.unit) < 0
        ],
        "end on a worse paired result, which counts once another agrees": [
            each for each in ending_worse if each.paired
        ],
        f"are too noisy for their length to show a step of {figures.share(2 * threshold)}": [
            each for each in current if _least_step(each) > math.log1p(2 * threshold)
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


def _least_step(series: Series) -> float:
    """Return the size of step that the series can show, or 0 if it has no trend, or only one value that was carried."""
    results = len(series.values) - len(series.carried)
    if not series.noise or results == 1:
        return 0
    return detector.least_step(series.noise, results, paired_detector.FREEDOM if series.paired else 0)
