"""Says which series a suite has, and describes them for benchmarks.json, asv's list of the benchmarks.

asv draws only the benchmarks and cases that this file lists.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Literal

from tazza_gate.probe.messages import Listed, Listing
from tazza_gate.saved import naming
from tazza_gate.saved.naming import StoreName

FILE = "benchmarks.json"
API_VERSION = 2  # of that file
TYPES = {"time": "time", "timeraw": "time", "mem": "memory", "peakmem": "peakmemory"}  # all others are `track`
TEST_PARAMETER = ("test",)  # the name of the one that holds a test's id
TENSORS_COUNT = "peak bytes"  # among the counts that a scenario hands over

# `value` is what one of asv's benchmarks returns in place of a time, and `tensors` is a scenario's TENSORS_COUNT.
Measure = Literal["time", "memory", "value", "tensors"]


@dataclass(frozen=True)
class Tracked:
    """One series: a measure of one of the gate's benchmarks."""

    id: str  # the gate's
    measure: Measure
    stored: StoreName
    version: str | None  # if the benchmark declares one. asv takes a result without one for any version
    unit: str
    param_names: tuple[str, ...] = ()
    type: str = "track"  # asv's kind of benchmark

    @property
    def series(self) -> str:
        """Its name in the history and in alerts."""
        return naming.series(str(self.stored))


def tracked(listing: Listing) -> list[Tracked]:
    """List the series of a suite's benchmarks, in its order."""
    return [each for name, listed in listing.benchmarks.items() for each in _series_of(name, listed)]


def _series_of(name: str, listed: Listed) -> Iterator[Tracked]:
    if not (own := listed.description):
        first = Tracked(name, "time", naming.of_test(name), None, "seconds", TEST_PARAMETER)
    else:
        kind = listed.asv.kind if listed.asv else "scenario"
        folder = name.removesuffix(listed.asv.name) if listed.asv else ""  # if another suite has taken the name
        stored = StoreName(folder + own.benchmark, tuple(own.labels))
        measure: Measure = "time" if kind in ("time", "timeraw", "scenario") else "value"
        first = Tracked(name, measure, stored, own.version, own.unit, tuple(own.param_names), TYPES.get(kind, "track"))
    yield first
    if own and own.counts_tensors:
        benchmark = first.stored.benchmark.removesuffix(naming.TIME) + naming.TENSORS
        yield replace(first, measure="tensors", stored=first.stored._replace(benchmark=benchmark), unit="bytes")
    elif first.measure == "time":
        yield replace(first, measure="memory", stored=naming.of_memory(first.stored), unit="bytes", type="track")


def axes(cases: Iterable[Tracked]) -> list[list[str]]:
    """List the labels of each parameter of one of asv's benchmarks, given its cases. asv calls them `params`."""
    return [list(dict.fromkeys(labels)) for labels in zip(*(case.stored.labels for case in cases), strict=True)]


def by_benchmark(series: Iterable[Tracked]) -> dict[str, list[Tracked]]:
    """Group series by asv's benchmarks. A result file has one row for each."""
    groups = defaultdict(list)
    for each in series:
        groups[each.stored.benchmark].append(each)
    return groups


def updated(listed: Mapping[str, object], series: Iterable[Tracked]) -> dict[str, object]:
    """Add series to the content of a benchmarks.json. What it lists stays, since another runner may measure that."""
    entries = dict(listed)
    for name, cases in by_benchmark(series).items():
        first, params, old = cases[0], axes(cases), listed.get(name)
        if not (isinstance(old, dict) and _has_axes(old, len(params))):
            old = {"code": "", "params": [[] for _ in params]}
        params = [list(dict.fromkeys([*known, *new])) for known, new in zip(old["params"], params, strict=True)]
        described: dict[str, object] = {"name": name, "type": first.type, "unit": first.unit}
        described |= {"version": first.version or old.get("version")}  # asv's own digest, which its results have
        entries[name] = {**old, **described, "params": params, "param_names": list(first.param_names)}
    return entries | {"version": API_VERSION}


def own_cases(parameters: Mapping[str, list[list[str]]]) -> Iterator[StoreName]:
    """Pick the cases that asv's own discovery does not find, given the parameters of a result file's benchmarks."""
    for benchmark, labels in parameters.items():
        if benchmark.startswith(f"{naming.TESTS}.") or benchmark.endswith(f".{naming.MEMORY}"):
            yield from (StoreName(benchmark, each) for each in itertools.product(*labels))


def restored(listed: Mapping[str, object], cases: Iterable[StoreName]) -> dict[str, object]:
    """Add those of `own_cases` whose benchmarks a benchmarks.json lacks. Memory is described as its time is."""
    series, counts = [], dict[str, int]()
    for case in cases:
        timed = case.benchmark.removesuffix(f".{naming.MEMORY}")
        if case.benchmark in listed or counts.setdefault(case.benchmark, len(case.labels)) != len(case.labels):
            continue
        unit = "seconds" if timed == case.benchmark else "bytes"
        if timed.startswith(f"{naming.TESTS}.") and len(case.labels) == 1:
            series.append(Tracked("", "time", case, None, unit, TEST_PARAMETER))
        elif isinstance(entry := listed.get(timed), dict) and _has_axes(entry, len(case.labels)):
            series.append(Tracked("", "memory", case, entry.get("version"), unit, tuple(entry.get("param_names", ()))))
    return updated(listed, series) if series else dict(listed)


def _has_axes(entry: Mapping[str, object], count: int) -> bool:
    params = entry.get("params")
    if not isinstance(params, list) or len(params) != count:
        return False
    return all(isinstance(axis, list) and all(isinstance(label, str) for label in axis) for axis in params)
