"""Sorts the results of successive runs into series of comparable values."""

import itertools

from tazza_gate.history.data import Runner, Series
from tazza_gate.history.entries import RunEntries
from tazza_gate.system.errors import BadInput
from tazza_gate.system.text import first_few

MAX_RUNS = 20_000
RANGE = (1e-30, 1e30)  # only positive values have ratios
GIVEN_UP = 20  # runs without a benchmark
REVISIONS = ("version", "revision", "timer")  # a new value of these replaces a series; of the others, it adds one


def runners(name: str, records: list[RunEntries], warnings: list[str]) -> list[Runner]:
    """Machines that take turns under one name, as hosted runners do, are parted. A replacement is not."""
    if len(records) > MAX_RUNS:
        raise BadInput(f"{len(records):,} runs are over the limit of {MAX_RUNS:,} for a runner; keep the latest ones")
    models = [
        ", ".join(filter(None, map(each.run.hardware.get, ("cpu", "cpu_id", "gpu", "machine")))) for each in records
    ]
    turns = [model for model, _ in itertools.groupby(filter(None, models))]
    if len(turns) - len(set(turns)) <= max(4, len(records) // 10):
        return [_runner(name, records, warnings)]
    return [
        _runner(
            f"{name} ({model or 'unknown hardware'})".lstrip(),
            [record for record, own in zip(records, models, strict=True) if own == model],
            warnings,
        )
        for model in dict.fromkeys(models)
    ]


def _runner(name: str, records: list[RunEntries], warnings: list[str]) -> Runner:
    found: dict[tuple[object, ...], Series] = {}
    for index, record in enumerate(records):
        for benchmark, entry in record.entries.items():
            if not isinstance(entry.value, str) and RANGE[0] < entry.value < RANGE[1]:
                if (key := (benchmark, entry.unit, *entry.conditions.items())) not in found:
                    found[key] = Series(benchmark, entry.unit, dict(entry.conditions))
                found[key].runs.append(index)
                found[key].values.append(entry.value)
    series = sorted(found.values(), key=lambda each: each.benchmark)
    latest = {_subject(each): each for each in sorted(series, key=lambda each: each.runs[-1])}
    for each in series:
        each.current = latest[_subject(each)] is each and len(records) - each.runs[-1] <= GIVEN_UP
    prefix = f"{name}: " if name else ""
    if failed := [benchmark for benchmark, entry in records[-1].entries.items() if entry.value == "failed"]:
        warnings.append(f"{prefix}{len(failed):,} benchmark(s) failed in the latest run: {first_few(failed)}")
    measured = {each.benchmark for each in series if each.runs[-1] == len(records) - 1}.union(failed)
    if missing := [
        *dict.fromkeys(each.benchmark for each in series if each.current and each.benchmark not in measured)
    ]:
        warnings.append(f"{prefix}{len(missing):,} benchmark(s) have no result in the latest run: {first_few(missing)}")
    return Runner(name, [record.run for record in records], series)


def _subject(series: Series) -> tuple[object, ...]:
    return (series.benchmark, *(item for item in series.conditions.items() if item[0] not in REVISIONS))
