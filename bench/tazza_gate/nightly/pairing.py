"""Puts two commits to the gate's machinery, and gives what it finds in terms of the store's series."""

import dataclasses
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tazza_gate.nightly import catalogue
from tazza_gate.nightly.catalogue import Measure, Tracked
from tazza_gate.paired import estimating, gate
from tazza_gate.paired.estimating import Comparison
from tazza_gate.paired.ratios import Absence, Precision, Ratio, Ratios
from tazza_gate.paired.request import Request, Tell
from tazza_gate.probe.messages import Listing
from tazza_gate.result import Result

ONCE_A_NIGHT = "nightly."  # benchmarks in a module of this name are measured only on the newest commit


class Selected(NamedTuple):
    """One of the gate's benchmarks that the night measures."""

    series: tuple[Tracked, ...]  # its time or value comes first

    @property
    def id(self) -> str:
        return self.series[0].id

    @property
    def version(self) -> str | None:
        return self.series[0].version

    @property
    def is_once_a_night(self) -> bool:
        return self.series[0].series.startswith(ONCE_A_NIGHT)


class Found(NamedTuple):
    """What a comparison of two sides has found."""

    suite: list[Selected]  # head's
    ratios: dict[Selected, dict[Measure, Ratio]]
    absent: dict[Selected, Absence]
    comparison: Comparison


Choose = Callable[[Selected], object]  # whether to measure a benchmark


@dataclass(frozen=True)
class Pairing:
    request: Request  # without its commits
    patterns: Sequence[str]  # regular expressions that select benchmarks. Without any, all are selected
    tell: Tell
    warn: Callable[[str], None]

    def selects(self, *names: str) -> bool:
        return not self.patterns or any(re.search(pattern, name) for pattern in self.patterns for name in names)

    def compare(self, base: str, head: str, choose: Choose, precision: Precision, unless_edited: bool = False) -> Found:
        """Estimate head over base. With `unless_edited`, a benchmark whose code differs between them is left out."""
        request, tell = self._between(base, head)
        return self._found(estimating.commits(request, self._ids(choose), precision, unless_edited, tell))

    def compare_environments(self, commit: str, old: Mapping[str, str], choose: Choose) -> Found:
        """Estimate a commit with the installed versions over the same with the `old` ones, if those differ."""
        request, tell = self._between(commit, commit)
        return self._found(estimating.environments(request, old, self._ids(choose), tell))

    def unreached(self, base: str, head: str) -> dict[Selected, bool]:
        """Say for each of head's benchmarks whether all that it runs is the same in base."""
        listing, names = estimating.unreached(*self._between(base, head))
        return {benchmark: benchmark.id in names for benchmark in self._suite(listing)}

    def gate(self, base: str, head: str, tests: Collection[str]) -> Result:
        request, tell = self._between(base, head)
        return gate.gate(dataclasses.replace(request, only=tests), tell)

    def _between(self, base: str, head: str) -> tuple[Request, Tell]:
        label = head[:10] if base == head else f"{base[:10]}..{head[:10]}"
        return dataclasses.replace(self.request, base=base, head=head), lambda doing: self.tell(f"{label} {doing}")

    def _suite(self, listing: Listing) -> list[Selected]:
        by_id = defaultdict(list)
        for series in catalogue.tracked(listing):
            by_id[series.id].append(series)
        return [
            Selected(tuple(all_)) for name, all_ in by_id.items() if self.selects(name, *(str(x.stored) for x in all_))
        ]

    def _ids(self, choose: Choose) -> estimating.Choose:
        return lambda listing: [benchmark.id for benchmark in self._suite(listing) if choose(benchmark)]

    def _found(self, comparison: Comparison) -> Found:
        for warning in comparison.warnings:
            self.warn(warning)
        suite, measured = self._suite(comparison.listing), comparison.ratios
        ratios = {benchmark: own for benchmark in suite if (own := _by_measure(measured, benchmark.id))}
        absent = {benchmark: measured.absent[benchmark.id] for benchmark in suite if benchmark.id in measured.absent}
        return Found(suite, ratios, absent, comparison)


def _by_measure(measured: Ratios, name: str) -> dict[Measure, Ratio]:
    tables: dict[Measure, dict[str, Ratio]] = {
        "time": measured.times,
        "memory": measured.memory,
        "value": measured.values,
    }
    found = {measure: table[name] for measure, table in tables.items() if name in table}
    base, head = (counts.get(catalogue.TENSORS_COUNT) for counts in measured.counts.get(name, ({}, {})))
    if base and head:
        found["tensors"] = Ratio.absolute(base, head, found["time"].pairs)
    return found
