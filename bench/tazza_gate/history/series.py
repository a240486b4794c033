"""Sorts the results of successive runs into runners, and into series of comparable values."""

import itertools
import math
import statistics
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from tazza_gate.history import hardware, units
from tazza_gate.history.calibration import is_calibration
from tazza_gate.history.data import EnvironmentEffect, Runner, Series
from tazza_gate.history.entries import Entry, RunEntries, Steady
from tazza_gate.system.errors import BadInput
from tazza_gate.system.text import first_few

MAX_RUNS = 20_000  # of a runner, which is 50 years of nights; the dashboard holds them all in one page
RANGE = (1e-30, 1e30)  # only positive values have ratios, and within these bounds no ratio overflows
GIVEN_UP = 20  # runs without a benchmark; one that is measured weekly on a nightly runner stays current
MISSED = 3  # of its usual turns in a row, after which a benchmark has stopped; one or two are a bad night
REVISIONS = ("version", "revision", "timer")  # a new value of these replaces a series; of the others, it adds one
MODEL = ("cpu", "cpu_id", "gpu", "machine", "hardware")  # the recorded hardware that tells one machine from another
# Machines take turns if earlier ones come back more often than both of these. Fewer returns are a stand-in's nights.
FEW_RETURNS = 4
RUNS_PER_RETURN = 10
HARDWARE = "hardware"  # the condition that parts the raw series of machines that take turns
UNKNOWN = "unknown hardware"


def make_runners(name: str, runs: list[RunEntries], warnings: list[str]) -> list[Runner]:
    """Make a runner of the runs, or several if machines take turns under one name, as hosted runners do.

    A machine that replaces another stays the same runner. So do all that measure in pairs, which cancels the machine;
    only their raw values are kept apart, by a condition `hardware`.
    """
    if len(runs) > MAX_RUNS:
        raise BadInput(f"{len(runs):,} runs are over the limit of {MAX_RUNS:,} for a runner; keep the latest ones")
    models = _models(runs)
    turns = [model for model, _ in itertools.groupby(filter(None, models))]
    if len(turns) - len(set(turns)) <= max(FEW_RETURNS, len(runs) // RUNS_PER_RETURN):
        return [_runner(name, runs, warnings)]
    if any(each.steady for each in runs):
        return [_runner(name, [*map(_on_hardware, runs, models)], warnings)]
    by_model: dict[str, list[RunEntries]] = {}
    for model, run in zip(models, runs, strict=True):
        by_model.setdefault(model or UNKNOWN, []).append(run)
    return [_runner(f"{name} ({model})" if name else model, own, warnings) for model, own in by_model.items()]


def _on_hardware(run: RunEntries, model: str) -> RunEntries:
    """Make the machine a condition of the run's raw entries."""
    more = {HARDWARE: model or UNKNOWN}
    entries = {name: replace(each, conditions={**each.conditions, **more}) for name, each in run.entries.items()}
    return run._replace(entries=entries)


def _models(runs: list[RunEntries]) -> list[str]:
    """Name each run's machine, in one spelling. A part that only some runs record, and those alike, tells nothing."""
    parts = [hardware.first_spellings(key, [each.run.hardware.get(key, "") for each in runs]) for key in MODEL]
    telling = [values for values in parts if all(values) or len(set(values) - {""}) > 1]
    return [", ".join(filter(None, (values[index] for values in telling))) for index in range(len(runs))]


def _runner(name: str, runs: list[RunEntries], warnings: list[str]) -> Runner:
    latest = {**runs[-1].entries, **{benchmark: each.entry for benchmark, each in runs[-1].steady.items()}}
    series = _series(runs, latest)
    prefix = f"{name}: " if name else ""
    if failed := [benchmark for benchmark, entry in latest.items() if _has_failed(entry)]:
        warnings.append(f"{prefix}{len(failed):,} benchmark(s) failed in the latest run: {first_few(failed)}")
    in_latest = {each.benchmark for each in series if each.runs[-1] == len(runs) - 1}.union(failed)
    current = dict.fromkeys(each.benchmark for each in series if each.current)
    if runs[-1].steady:  # pairs need no calibration
        in_latest.update(filter(is_calibration, current))
    if missing := [benchmark for benchmark in current if benchmark not in in_latest]:
        warnings.append(f"{prefix}{len(missing):,} benchmark(s) have no result in the latest run: {first_few(missing)}")
    return Runner(name, [each.run for each in runs], series)


def _series(runs: list[RunEntries], latest: dict[str, Entry]) -> list[Series]:
    """Make a series for each benchmark, unit and set of conditions, sorted by benchmark."""
    paired = _paired_series(runs)
    ends = {(each.benchmark, each.unit): each.runs[-1] for each in sorted(paired, key=lambda each: each.runs[-1])}
    earlier, raw = list[Series](), list[Series]()
    for series in _raw_series(runs, ends):
        (earlier if series.runs[0] <= ends.get((series.benchmark, series.unit), -1) else raw).append(series)
    for group in (paired, raw):
        for each, is_latest in _with_latest(group):
            since = len(runs) - 1 - each.runs[-1]
            usual_gap = statistics.median([b - a for a, b in itertools.pairwise(each.runs)] or [1])
            each.current = is_latest and since < GIVEN_UP
            each.is_overdue = is_latest and since >= usual_gap
            each.stopped = is_latest and since >= min(MISSED * usual_gap, GIVEN_UP)
            each.ends_worse = each.stopped and _has_failed(latest.get(each.benchmark))
    # The raw and the paired values spell a version differently, so only a restart of the paired ones ends both.
    first_paired = {(each.benchmark, each.unit): each for each in reversed(paired)}
    for each, is_latest in _with_latest(earlier):
        successor = first_paired[each.benchmark, each.unit]
        each.current, each.continued = False, is_latest and (successor.current or successor.stopped)
    return sorted([*earlier, *paired, *raw], key=lambda each: each.benchmark)


def _raw_series(runs: list[RunEntries], ends: dict[tuple[str, str | None], int]) -> list[Series]:
    """Gather the raw values. Those after a benchmark's last paired run, which `ends` gives, are a series apart."""
    found: dict[tuple[object, ...], Series] = {}
    for index, run in enumerate(runs):
        for benchmark, entry in run.entries.items():
            if not isinstance(entry.value, str) and RANGE[0] < entry.value < RANGE[1]:
                is_later = bool(ends) and index > ends.get((benchmark, entry.unit), index)
                if (series := found.get(key := (benchmark, entry.unit, is_later, *entry.conditions.items()))) is None:
                    series = found[key] = Series(benchmark, entry.unit, dict(entry.conditions))
                series.runs.append(index)
                series.values.append(entry.value)
    return list(found.values())


def _paired_series(runs: list[RunEntries]) -> list[Series]:
    """Gather the steady values, in the order in which their series begin.

    The effect of a new environment enters with a benchmark's next value, which the run that notes it may lack.
    """
    found: dict[tuple[object, ...], Series] = {}
    effects: dict[str, list[tuple[float, float, float]]] = defaultdict(list)
    for index, run in enumerate(runs):
        for benchmark, effect in run.environment.items():
            effects[benchmark].append(effect)
        for benchmark, steady in run.steady.items():
            entry = steady.entry
            if not isinstance(entry.value, str) and RANGE[0] < entry.value < RANGE[1]:
                if (key := (benchmark, entry.unit, *entry.conditions.items())) not in found:
                    found[key] = Series(benchmark, entry.unit, dict(entry.conditions), paired=True)
                if (own := effects.pop(benchmark, None)) and found[key].runs:
                    whole = (min(max(math.prod(each), RANGE[0]), RANGE[1]) for each in zip(*own, strict=True))
                    found[key].environment.append(EnvironmentEffect(index, *whole))
                _append(found[key], index, entry.value, steady)
    return list(found.values())


def _append(series: Series, run: int, value: float, steady: Steady) -> None:
    """Add a steady value. A repeat was carried over, unless it is an exact figure that was measured again."""
    low, high = steady.entry.interval or (value, value)
    is_repeat = bool(series.runs) and (series.values[-1], series.lows[-1], series.highs[-1]) == (value, low, high)
    if is_repeat and (low < high or steady.raw is None or steady.is_carried):
        series.carried.append(run)
    series.runs.append(run)
    series.values.append(value)
    series.lows.append(low)
    series.highs.append(high)
    series.raw.append(steady.raw)


def _with_latest(series: list[Series]) -> Iterator[tuple[Series, bool]]:
    """Give each series, and whether it is still the latest of those that replace each other."""
    latest = {_across_restarts(each): each for each in sorted(series, key=lambda each: each.runs[-1])}
    return ((each, latest[_across_restarts(each)] is each) for each in series)


def _has_failed(entry: Entry | None) -> bool:
    """Say whether the entry is a failure, which may be a timeout, or a rate of zero."""
    return entry is not None and (entry.value == "failed" or (entry.value == 0 and units.direction(entry.unit) < 0))


def _across_restarts(series: Series) -> tuple[object, ...]:
    """Return what the series shares with those that it replaced, and with those that replace it."""
    return (series.benchmark, *((key, value) for key, value in series.conditions.items() if key not in REVISIONS))
