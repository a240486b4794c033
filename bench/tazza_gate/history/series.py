"""Sorts the results of successive runs into runners, and into series of comparable values."""

import itertools
import statistics

from tazza_gate.history import hardware, units
from tazza_gate.history.data import Runner, Series
from tazza_gate.history.entries import Entry, RunEntries
from tazza_gate.system.errors import BadInput
from tazza_gate.system.text import first_few

MAX_RUNS = 20_000  # of a runner; the detector's time grows with the square of a series' length
RANGE = (1e-30, 1e30)  # only positive values have ratios, and within these bounds no ratio overflows
GIVEN_UP = 20  # runs without a benchmark; one that is measured weekly on a nightly runner stays current
MISSED = 3  # of its usual turns in a row, after which a benchmark has stopped; one or two are a bad night
REVISIONS = ("version", "revision", "timer")  # a new value of these replaces a series; of the others, it adds one
MODEL = ("cpu", "cpu_id", "gpu", "machine", "hardware")  # the recorded hardware that tells one machine from another
# Machines take turns if earlier ones come back more often than both of these. Fewer returns are a stand-in's nights.
FEW_RETURNS = 4
RUNS_PER_RETURN = 10


def make_runners(name: str, runs: list[RunEntries], warnings: list[str]) -> list[Runner]:
    """Make a runner of the runs, or several if machines take turns under one name, as hosted runners do.

    A machine that replaces another stays the same runner.
    """
    if len(runs) > MAX_RUNS:
        raise BadInput(f"{len(runs):,} runs are over the limit of {MAX_RUNS:,} for a runner; keep the latest ones")
    models = _models(runs)
    turns = [model for model, _ in itertools.groupby(filter(None, models))]
    if len(turns) - len(set(turns)) <= max(FEW_RETURNS, len(runs) // RUNS_PER_RETURN):
        return [_runner(name, runs, warnings)]
    by_model: dict[str, list[RunEntries]] = {}
    for model, run in zip(models, runs, strict=True):
        by_model.setdefault(model or "unknown hardware", []).append(run)
    return [_runner(f"{name} ({model})" if name else model, own, warnings) for model, own in by_model.items()]


def _models(runs: list[RunEntries]) -> list[str]:
    """Name each run's machine, in one spelling. A part that only some runs record, and those alike, tells nothing."""
    parts = [hardware.first_spellings(key, [each.run.hardware.get(key, "") for each in runs]) for key in MODEL]
    telling = [values for values in parts if all(values) or len(set(values) - {""}) > 1]
    return [", ".join(filter(None, (values[index] for values in telling))) for index in range(len(runs))]


def _runner(name: str, runs: list[RunEntries], warnings: list[str]) -> Runner:
    series = _series(runs)
    prefix = f"{name}: " if name else ""
    if failed := [benchmark for benchmark, entry in runs[-1].entries.items() if _has_failed(entry)]:
        warnings.append(f"{prefix}{len(failed):,} benchmark(s) failed in the latest run: {first_few(failed)}")
    in_latest = {each.benchmark for each in series if each.runs[-1] == len(runs) - 1}.union(failed)
    current = dict.fromkeys(each.benchmark for each in series if each.current)
    if missing := [benchmark for benchmark in current if benchmark not in in_latest]:
        warnings.append(f"{prefix}{len(missing):,} benchmark(s) have no result in the latest run: {first_few(missing)}")
    return Runner(name, [each.run for each in runs], series)


def _series(runs: list[RunEntries]) -> list[Series]:
    """Make a series for each benchmark, unit and set of conditions, sorted by benchmark."""
    found: dict[tuple[object, ...], Series] = {}
    for index, (_, entries) in enumerate(runs):
        for benchmark, entry in entries.items():
            if not isinstance(entry.value, str) and RANGE[0] < entry.value < RANGE[1]:
                if (key := (benchmark, entry.unit, *entry.conditions.items())) not in found:
                    found[key] = Series(benchmark, entry.unit, dict(entry.conditions))
                found[key].runs.append(index)
                found[key].values.append(entry.value)
    series = sorted(found.values(), key=lambda each: each.benchmark)
    latest = {_across_restarts(each): each for each in sorted(series, key=lambda each: each.runs[-1])}
    for each in series:
        is_latest, since = latest[_across_restarts(each)] is each, len(runs) - 1 - each.runs[-1]
        usual_gap = statistics.median([b - a for a, b in itertools.pairwise(each.runs)] or [1])
        each.current = is_latest and since < GIVEN_UP
        each.is_overdue = is_latest and since >= usual_gap
        each.stopped = is_latest and since >= min(MISSED * usual_gap, GIVEN_UP)
        each.ends_worse = each.stopped and _has_failed(runs[-1].entries.get(each.benchmark))
    return series


def _has_failed(entry: Entry | None) -> bool:
    """Say whether the entry is a failure, which may be a timeout, or a rate of zero."""
    return entry is not None and (entry.value == "failed" or (entry.value == 0 and units.direction(entry.unit) < 0))


def _across_restarts(series: Series) -> tuple[object, ...]:
    """Return what the series shares with those that it replaced, and with those that replace it."""
    return (series.benchmark, *((key, value) for key, value in series.conditions.items() if key not in REVISIONS))
