"""Matches the history's changes with what the ledger knows, so that each is judged and reported once.

The place of a change moves as results come in, so two are the same if their benchmarks are and their ranges meet.
"""

import dataclasses
import math
import statistics
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from tazza_gate.history import Change, History, Runner
from tazza_gate.history.changes import mark_open
from tazza_gate.history.data import COSTS
from tazza_gate.history.detector import LASTING
from tazza_gate.nightly.ledger import Finding, Ledger, files, read
from tazza_gate.system.errors import BadInput
from tazza_gate.system.git import Repository

Span = tuple[float, float]  # after the first place, up to the second


class Suspect(NamedTuple):
    """An open change that awaits the paired test, with a range that is sure to hold it."""

    change: Change
    good: str
    bad: str


def places(repository: Repository, tip: str) -> dict[str, float]:
    """A merged branch comes just before its merge."""
    commits = (repository.try_git("rev-list", "--topo-order", "--reverse", tip, "--") or "").split()
    return {commit: float(place) for place, commit in enumerate(commits)}


def annotate(history: History, store: Path, repository: Repository) -> None:
    """Gives the history the verdicts and the problems in every runner's ledger."""
    for name, path in files(store).items():
        try:
            own = read(path)
        except BadInput as error:
            history.warnings.append(f"skipped: {error}")
            continue
        known = places(repository, (own.checked and repository.find(own.checked)) or "--all")
        Alerts(history, name, own, known).annotate()
        history.warnings[:0] = own.problems


class Alerts:
    """Of one machine with one environment. The history parts it into several runners if its hardware takes turns."""

    def __init__(self, history: History, name: str, ledger: Ledger, known: dict[str, float]) -> None:
        self.history, self.ledger, self.places = history, ledger, dict(known)
        self.runners = {each.name: each for each in history.runners if name in (each.name, each.name.split(" (")[0])}
        self.threshold = history.threshold or 0.0
        for runner in self.runners.values():
            place = -1.0
            for run in runner.runs:  # a commit that was rebased away stays behind the one before it
                place = self.places.setdefault(run.commit, place + 1e-6)

    def suspects(self) -> Iterator[Suspect]:
        """The open changes that are new, or have grown since they were judged."""
        matched = self._matched()
        for change in self._changes():
            own = [finding for finding, match in matched if match is change]
            judged = max(math.prod(each.ratio for each in own), max((each.seen for each in own), default=1))
            if change.open and (not own or change.low > judged * (1 + self.threshold)):
                yield Suspect(change, *self._widened(change))

    def unreported(self) -> list[Finding]:
        """Without those whose commits have left the branch."""
        return [each for each in self.ledger.findings if each.is_regression and not each.reported and self._span(each)]

    def add(self, new: Finding) -> None:
        """What is known already is only brought up to date. A finding replaces the vaguer ones that it overlaps."""
        span = self._span(new)
        assert span
        new.reported = any(
            old.reported and old.authored and (old.benchmark, old.authored) == (new.benchmark, new.authored)
            for old in self.ledger.findings
            if not self._span(old)  # it was rebased
        )
        rivals = [
            (old, own)
            for old in self.ledger.findings
            if old.benchmark == new.benchmark and (old.ratio > 1) == (new.ratio > 1)
            if (own := self._span(old)) and _meet(own, span)
        ]
        for old, own in rivals:
            if old.paired == "confirmed" and (new.paired != "confirmed" or own == span):
                old.seen = max(old.seen, new.seen)
                if own == span or new.paired == "refuted":
                    return
            elif not old.named:
                self.ledger.findings.remove(old)
                if old.reported and old.is_regression and new.low <= old.ratio * (1 + self.threshold):
                    new.reported = True
        self.ledger.findings.append(new)

    def annotate(self) -> None:
        """A confirmed finding takes the place of the change that it explains."""
        matched, excused = self._matched(), []
        explained = {id(change) for finding, change in matched if finding.paired == "confirmed"}
        changes = [change for change in self.history.changes if id(change) not in explained]
        for finding, change in matched:
            if finding.paired == "confirmed":
                change = self._as_change(finding, change)
                changes += [change] if change else []
            elif change and id(change) not in explained:
                change.paired, change.reason = finding.paired, finding.note or change.reason
            if change and not finding.is_regression:
                excused.append(change)
        self.history.changes = sorted(changes, key=lambda change: (change.runner, change.run))

        by_series: dict[tuple[str, int], list[Change]] = {}
        for change in self._changes():
            change.open = False
            by_series.setdefault((change.runner, change.series), []).append(change)
        for (runner, index), own in by_series.items():
            if (series := self.runners[runner].series[index]).current and series.unit in COSTS:
                mark_open(self._with_other_hardware(own), self.threshold)
        for change in excused:
            change.open = False

    def _with_other_hardware(self, own: list[Change]) -> list[Change]:
        """What the paired test confirmed holds on all the hardware, so a fix counts whichever measured it."""
        if len(self.runners) == 1:
            return own
        runner, seen = self.runners[own[0].runner], {each.bad for each in own}
        others = {
            each.bad: dataclasses.replace(
                each, run=sum(self.places[run.commit] < self.places[each.bad] for run in runner.runs)
            )
            for each in self._changes()
            if each.paired == "confirmed" and each.benchmark == own[0].benchmark and each.runner != runner.name
            if each.bad not in seen
        }
        return sorted([*own, *others.values()], key=lambda each: (each.run, self.places[each.bad]))

    def _changes(self) -> list[Change]:
        return [each for each in self.history.changes if each.runner in self.runners and each.kind != "machine"]

    def _matched(self) -> list[tuple[Finding, Change | None]]:
        """Each finding with the nearest change that it may be. Each kind of hardware has one of its own."""
        by_benchmark: dict[tuple[str, bool], list[Change]] = {}
        for change in self._changes():
            by_benchmark.setdefault((change.benchmark, change.ratio > 1), []).append(change)
        matched: list[tuple[Finding, Change | None]] = []
        for finding in self.ledger.findings:
            if span := self._span(finding):
                alike = by_benchmark.get((finding.benchmark, finding.ratio > 1), [])
                near = [each for each in alike if _meet(span, self._between(*self._widened(each)))]
                gaps = {id(each): _gap(span, self._between(each.good, each.bad)) for each in near}
                nearest = {each.runner: each for each in sorted(near, key=lambda each: -gaps[id(each)])}
                matched += [(finding, each) for each in nearest.values()] or [(finding, None)]
        return matched

    def _widened(self, change: Change) -> tuple[str, str]:
        """One time in twenty a change lies outside its range. The results just beyond are of the same two levels."""
        runner = self.runners[change.runner]
        commits = [runner.runs[run].commit for run in runner.series[change.series].runs]
        good, bad = commits.index(change.good), commits.index(change.bad)
        return commits[max(good - LASTING + 1, 0)], commits[min(bad + LASTING - 1, len(commits) - 1)]

    def _span(self, finding: Finding) -> Span | None:
        if finding.good not in self.places or finding.bad not in self.places:
            return None
        first, last = self._between(finding.good, finding.bad)
        return (last - 1 if finding.named else first), last

    def _between(self, good: str, bad: str) -> Span:
        return self.places[good], self.places[bad]

    def _as_change(self, finding: Finding, like: Change | None) -> Change | None:
        """On the series that has the first result since. The level after it is the one before, times the ratio."""
        span = self._span(finding)
        assert span
        runners = [self.runners[like.runner]] if like else list(self.runners.values())
        if not (found := min(self._results_from(span[1], finding.benchmark, runners), default=None)):
            return None
        _, name, index, last = found
        runs, series = self.runners[name].runs, self.runners[name].series[index]
        first = next(k for k, run in enumerate(series.runs) if self.places[runs[run].commit] > span[0])
        before = statistics.median(series.values[:first][-LASTING:] or [series.values[last] / finding.ratio])
        is_creep = like is not None and like.kind == "creep" and not finding.named
        start = series.runs[first if is_creep else last]
        return Change(
            finding.benchmark,
            name,
            "creep" if is_creep else "step",
            commit=runs[start].commit if is_creep else finding.bad,
            last_commit=finding.bad,
            good=finding.good,
            bad=finding.bad,
            date=runs[start].date,
            ratio=finding.ratio,
            low=finding.low,
            high=finding.high,
            confidence=like.confidence if like else None,
            before=before,
            after=before * finding.ratio,
            unit=series.unit,
            series=index,
            run=start,
            last_run=series.runs[last],
            reason=finding.note,
            paired="confirmed",
        )

    def _results_from(
        self, place: float, benchmark: str, runners: Sequence[Runner]
    ) -> Iterator[tuple[float, str, int, int]]:
        for runner in runners:
            for index, series in enumerate(runner.series):
                for position, run in enumerate(series.runs if series.benchmark == benchmark else ()):
                    if (own := self.places[runner.runs[run].commit]) >= place:
                        yield own, runner.name, index, position


def _gap(one: Span, other: Span) -> float:
    return max(one[0], other[0]) - min(one[1], other[1])


def _meet(one: Span, other: Span) -> bool:
    return _gap(one, other) < 0
