"""Matches a runner's findings with the changes in its history.

The history's estimate of where a change lies moves as results come in. So a finding and a change are taken to be the
same if they have the same benchmark and direction, and their ranges of commits overlap.
"""

import functools
import itertools
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from tazza_gate.history import Change, History, Runner, Series, units
from tazza_gate.history.detector import LASTING
from tazza_gate.history.opening import judged_together
from tazza_gate.nightly.state import Estimate, Finding
from tazza_gate.nightly.steering import Point, Rise
from tazza_gate.system.git import Repository

JUST_AFTER = 1e-6  # of a position, so that even the most runs that a history may have fit before the next commit


class Span(NamedTuple):
    """The commits after the position `good`, up to and including the position `bad`."""

    good: float
    bad: float

    def gap(self, other: "Span") -> float:
        """The distance between two spans, which is negative if they overlap."""
        return max(self.good, other.good) - min(self.bad, other.bad)

    def overlaps(self, other: "Span") -> bool:
        return self.gap(other) < 0


class Match(NamedTuple):
    finding: Finding
    change: Change | None  # None if the history does not show it


def commit_positions(repository: Repository, tip: str, measured: Collection[str] = ()) -> dict[str, float]:
    """Number the commits that lead to `tip`, oldest first. A merged branch comes just before its merge.

    No commit comes before a `measured` one that lacks it, as it would after a merge the wrong way round.
    """
    listing = repository.try_git("rev-list", "--topo-order", "--reverse", "--parents", tip, "--") or ""
    parents = {commit: rest for commit, *rest in map(str.split, listing.splitlines())}
    first_in: dict[str, int] = {}  # for a commit, the number of the first measured one that has it
    for number, commit in enumerate(each for each in parents if each in measured):
        waiting = [commit]
        while waiting:
            if (ancestor := waiting.pop()) not in first_in:
                first_in[ancestor] = number
                waiting += parents[ancestor]
    ordered = sorted(parents, key=lambda commit: first_in.get(commit, len(parents)))
    return {commit: float(position) for position, commit in enumerate(ordered)}


def as_cost(change: Change) -> Estimate:
    """Return the size of a change such that over 1 is worse, as in a finding."""
    return invert_rate(Estimate(change.ratio, change.low, change.high), change.unit)


def invert_rate(size: Estimate, unit: str | None) -> Estimate:
    """Turn the ratio of two rates into that of their costs, or back. That of any other unit stays as it is."""
    return Estimate(1 / size.ratio, 1 / size.high, 1 / size.low) if units.direction(unit) < 0 else size


class RunnerHistory:
    """One runner's part of a history, laid along the commits of its branch.

    Where several kinds of hardware take turns under one name, the history has a `Runner` for each; `runners` has all.
    """

    def __init__(self, history: History, name: str, positions: Mapping[str, float]) -> None:
        self.history, self.positions = history, dict(positions)
        self.threshold = history.threshold or 0.0
        self.runners = _runners_named(history, name)
        for runner in self.runners.values():
            previous = -1.0
            for run in runner.runs:  # a commit that was rebased away stays behind the one that was measured before it
                previous = self.positions.setdefault(run.commit, previous + JUST_AFTER)

    @classmethod
    def up_to(cls, tip: str, history: History, name: str, repository: Repository) -> "RunnerHistory":
        measured = {run.commit for runner in _runners_named(history, name).values() for run in runner.runs}
        return cls(history, name, commit_positions(repository, tip, measured))

    def changes(self) -> list[Change]:
        """List its changes. Those of the environment are left out: they were measured as such, and no commit's."""
        return [x for x in self.history.changes if x.runner in self.runners and x.kind != "environment"]

    def changes_by_judged_series(self) -> list[list[Change]]:
        """Group the changes that can undo each other, and leave out the series in which a slowdown is no regression."""
        changes = self.changes()
        return [
            group
            for name, runner in self.runners.items()
            for group in judged_together(runner, (change for change in changes if change.runner == name))
        ]

    def series_of(self, change: Change) -> Series:
        return self.runners[change.runner].series[change.series]

    def is_judged(self, change: Change) -> bool:
        return self.series_of(change).can_be_open

    def within(self, finding: Finding) -> list[Change]:
        """List the changes of a finding's benchmark that lie wholly among its commits."""
        span = self._between(finding.good, finding.bad)
        own = ((x, self._between(x.good, x.bad)) for x in self.changes() if x.benchmark == finding.benchmark)
        return [change for change, (good, bad) in own if span.good <= good and bad <= span.bad]

    def span(self, finding: Finding) -> Span | None:
        """The commits that a finding blames, or None if they have left the branch."""
        if finding.good not in self.positions or finding.bad not in self.positions:
            return None
        span = self._between(finding.good, finding.bad)
        return Span(span.bad - 1, span.bad) if finding.named else span

    def widened(self, change: Change) -> tuple[str, str]:
        """A good and a bad commit that are sure to enclose the change.

        One time in twenty, a change lies outside the history's own range. A level lasts for `LASTING` results, so the
        range can grow by that much without taking in another change. Steady values need none of that.
        """
        runner = self.runners[change.runner]
        if self.series_of(change).paired:
            return change.good, change.bad
        commits = [runner.runs[run].commit for run in runner.series[change.series].runs]
        good, bad = commits.index(change.good), commits.index(change.bad)
        return commits[max(good - LASTING + 1, 0)], commits[min(bad + LASTING - 1, len(commits) - 1)]

    def rises(self, benchmark: str, good: str, bad: str) -> list[Rise]:
        """List the moves between a benchmark's neighbouring steady values, if it has such values at both commits."""
        span, points = self._between(good, bad), {}
        for runner, series in self.steady_series.get(benchmark, ()):
            for run, value, low, high in zip(series.runs, series.values, series.lows, series.highs, strict=False):
                if span.good <= (position := self.positions[runner.runs[run].commit]) <= span.bad:
                    points[position] = Point(runner.runs[run].commit, value, low, high)
        line = [points[position] for position in sorted(points)]
        is_whole = bool(line) and (line[0].commit, line[-1].commit) == (good, bad)
        return [Rise(*pair) for pair in itertools.pairwise(line)] if is_whole else []

    @functools.cached_property
    def steady_series(self) -> dict[str, list[tuple[Runner, Series]]]:
        """The current series of steady values, by benchmark. They do not depend on the hardware."""
        found = defaultdict(list)
        for runner in self.runners.values():
            for series in runner.series:
                if series.paired and series.current:
                    found[series.benchmark].append((runner, series))
        return found

    def match(self, findings: Iterable[Finding]) -> list[Match]:
        """Pair each finding that is still on the branch with the nearest change on each kind of hardware."""
        alike: dict[tuple[str, bool], list[Change]] = defaultdict(list)
        for change in self.changes():
            alike[change.benchmark, change.harm > 0].append(change)
        matches = []
        for finding in findings:
            if span := self.span(finding):
                nearest = self._nearest(span, alike[finding.benchmark, finding.ratio > 1])
                matches += [Match(finding, change) for change in nearest] or [Match(finding, None)]
        return matches

    def _nearest(self, span: Span, changes: list[Change]) -> list[Change]:
        overlapping = [change for change in changes if span.overlaps(self._between(*self.widened(change)))]
        farthest_first = sorted(overlapping, key=lambda change: -span.gap(self._between(change.good, change.bad)))
        return list({change.runner: change for change in farthest_first}.values())

    def _between(self, good: str, bad: str) -> Span:
        return Span(self.positions[good], self.positions[bad])


def _runners_named(history: History, name: str) -> dict[str, Runner]:
    return {runner.name: runner for runner in history.runners if name in (runner.name, runner.name.split(" (")[0])}
