"""Finds one commit's steady values, and moves the anchors that can no longer serve."""

import contextlib
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping
from typing import TypeVar

from tazza_gate.nightly.anchors import Anchors, Latest, Values, as_equal, steady_values, values_in
from tazza_gate.nightly.catalogue import Measure
from tazza_gate.nightly.pairing import Choose, Found, Pairing, Selected
from tazza_gate.nightly.result_file import ResultFile, Value
from tazza_gate.nightly.state import Anchor
from tazza_gate.nightly.store import Results
from tazza_gate.paired import ratios
from tazza_gate.paired.ratios import Absence, Precision, Ratio
from tazza_gate.probe.messages import Counted
from tazza_gate.probe.pytorch import counting
from tazza_gate.saved.steady import Usage
from tazza_gate.system.errors import BadInput, Broken
from tazza_gate.system.text import first_few

MOST_ANCHORS = 4  # in force at once. Each costs every commit a build and its own processes

Key = TypeVar("Key")
Group = TypeVar("Group")
AnchorOf = Callable[[str, str], Anchor | None]  # gives a benchmark's anchor for a commit
Served = Callable[[Selected], Anchor | None]  # gives a benchmark's anchor, if that is the one in a comparison


class Unlinked(Exception):
    """A benchmark runs on no earlier commit that has values. The commits between those must be measured first."""


class CommitMeasuring:
    """Gathers one commit's results, for the selected benchmarks that have no value in its file yet."""

    def __init__(self, commit: str, stored: ResultFile, is_newest: bool, pairing: Pairing, anchors: Anchors) -> None:
        self.commit, self.stored, self.is_newest = commit, stored, is_newest
        self.pairing, self.anchors = pairing, anchors
        self.results = Results()
        self.suite: list[Selected] | None = None  # the commit's own, once it has been listed
        self.settled: set[str] = set()  # the ids that have a value, or that the commit itself fails or skips
        self.failures: dict[str, str] = {}  # the message, by id
        self.errors: list[str] = []  # why comparisons did not take place
        self.installed: dict[str, str] = {}  # the user's versions of what the benchmarks loaded

    def carry(self, previous: str, file: ResultFile) -> None:
        """Take over from the commit before the values of the benchmarks for which nothing that runs has changed."""
        with contextlib.suppress(BadInput, Broken):  # measuring will tell what is wrong
            is_unreached = self.pairing.unreached(previous, self.commit)
            self.suite = list(is_unreached)
            for benchmark in filter(self._is_open, self.suite):
                if is_unreached[benchmark] and (values := values_in(file, benchmark)):
                    self._settle(benchmark, values, {})
                    if usage := file.notes.usage.get(benchmark.id):
                        self.results.usage[benchmark.id] = usage

    def measure(self, skips_commits: bool) -> None:
        """Measure the rest. Only the newest commit moves anchors: an older one has one on each side to choose from.

        `skips_commits` says that commits wait between this one and the last that has values.
        """
        self._pair_with_each(self.anchors.at, self._pair_with_earlier)
        if not self.is_newest:
            self._pair_with_each(self.anchors.after, self._pair_with_later)
        elif self.is_incomplete:
            self._become_anchor(skips_commits)

    @property
    def is_incomplete(self) -> bool:
        """Whether the commit's own suite could not be listed, or some of it is still to be measured."""
        return self.suite is None or bool(self._open())

    def _is_open(self, benchmark: Selected) -> bool:
        is_due = self.is_newest or not benchmark.is_once_a_night
        return is_due and benchmark.id not in self.settled and not values_in(self.stored, benchmark)

    def _open(self) -> list[Selected]:
        return [*filter(self._is_open, self.suite or ())]

    def _pair_with_each(self, anchor_of: AnchorOf, pair: Callable[[str], None]) -> None:
        """Call `pair` with each commit that is the anchor of open benchmarks, first with that of the most."""
        tried: set[str] = set()
        while True:
            is_own_suite = self.suite is not None and anchor_of == self.anchors.at
            names = [each.id for each in self._open()] if is_own_suite else self.anchors.by_id.keys() - self.settled
            found = filter(None, (anchor_of(name, self.commit) for name in sorted(names)))
            waiting = Counter(anchor.commit for anchor in found if anchor.commit not in tried).most_common()
            if not waiting or (self.is_newest and len(tried) == MOST_ANCHORS - 1 and len(waiting) > 1):
                return  # those that are left over move to this commit together
            tried.add(waiting[0][0])
            pair(waiting[0][0])

    def _pair_with_earlier(self, earlier: str) -> None:
        anchor_of = self._served_by(earlier, self.anchors.at)
        precision = ratios.ROUGH if earlier == self.commit else ratios.USUAL
        if found := self._compare(earlier, self.commit, anchor_of, precision, unless_edited=True):
            own = {x: as_equal(each) if earlier == self.commit else each for x, each in found.ratios.items()}
            self._settle_against(earlier, anchor_of, own)

    def _pair_with_later(self, later: str) -> None:
        """The anchor is head here, so that its benchmark code runs on both, as when its level was set."""
        anchor_of = self._served_by(later, self.anchors.after)
        if found := self._compare(self.commit, later, anchor_of, ratios.USUAL):
            self._settle_against(later, anchor_of, {x: _inverted(own) for x, own in found.ratios.items()})
            for benchmark, absence in found.absent.items():  # it may need what the commit does not have yet
                self._settle_absent(benchmark, absence._replace(outcome="skipped"))
                self.errors.append(f"{benchmark.id}: {absence.message}")

    def _served_by(self, commit: str, anchor_of: AnchorOf) -> Served:
        """Make the function that gives a benchmark's anchor, if that is this commit and has its version."""

        def served(benchmark: Selected) -> Anchor | None:
            anchor = anchor_of(benchmark.id, self.commit)
            return anchor if anchor and (anchor.commit, anchor.version) == (commit, benchmark.version) else None

        return served

    def _become_anchor(self, skips_commits: bool) -> None:
        """Make this commit the anchor of the open benchmarks. Those that have earlier values go on from them."""
        is_first = not self.anchors.store.among(self.anchors.positions)
        if self.suite is None and not is_first and not self._compare(self.commit, self.commit, among(()), ratios.ROUGH):
            return
        latest = self.anchors.latest(self._open(), self.commit)
        for last, group in grouped({each: found.commit for each, found in latest.items()}).items():
            self._link(last, self._measured_again(last, {each: latest[each] for each in group}))
        if skips_commits and not latest.keys().isdisjoint(self._open()):
            raise Unlinked  # to go on at the last level would cancel what all those commits did
        if (is_first or self._open()) and (
            found := self._compare(self.commit, self.commit, lambda _: True, ratios.ROUGH)
        ):
            for benchmark, own in found.ratios.items():
                start = latest[benchmark].as_anchor(None) if benchmark in latest else Anchor(self.commit, None, {})
                self._move_here(benchmark, start, as_equal(own))
            for benchmark, absence in found.absent.items():
                self._settle_absent(benchmark, absence)
            if unlinked := [benchmark.id for benchmark in found.ratios if benchmark in latest]:
                problem = f"{first_few(unlinked)} could not be paired with any earlier commit"
                self.pairing.warn(f"at {self.commit[:10]}, {problem}, so the steady values show no change there")

    def _measured_again(self, last: str, latest: Mapping[Selected, Latest]) -> dict[Selected, Anchor]:
        """Give the levels at the last commit, with extra care where the old anchor still runs: they will stay."""
        levels = {benchmark: each.as_anchor(benchmark.version) for benchmark, each in latest.items()}
        by_id = {benchmark.id: benchmark for benchmark in latest}
        old = {name: anchor for name in by_id if (anchor := self.anchors.at(name, last)) and anchor.commit != last}
        for commit, names in grouped({name: anchor.commit for name, anchor in old.items()}).items():
            with contextlib.suppress(BadInput, Broken):
                found = self.pairing.compare(commit, last, among(names), ratios.CAREFUL, unless_edited=True)
                for benchmark, own in found.ratios.items():
                    levels[by_id[benchmark.id]] = Latest(last, steady_values(old[benchmark.id], own)).as_anchor(None)
        return levels

    def _link(self, last: str, levels: Mapping[Selected, Anchor]) -> None:
        """Measure this commit against the last with extra care: by its own benchmark code, or else by the last's."""
        by_id = {benchmark.id: benchmark for benchmark in levels}
        if found := self._compare(last, self.commit, among(by_id), ratios.CAREFUL):
            for benchmark, own in found.ratios.items():
                self._move_here(benchmark, levels[benchmark], own)
        is_worth_a_try = found and not self.settled.issuperset(by_id)
        if is_worth_a_try and (found := self._compare(self.commit, last, among(by_id), ratios.CAREFUL)):
            for old, own in found.ratios.items():
                self._move_here(by_id[old.id], levels[by_id[old.id]], _inverted(own))

    def _compare(
        self, base: str, head: str, choose: Choose, precision: Precision, unless_edited: bool = False
    ) -> Found | None:
        """Compare two commits on the chosen benchmarks that are open, and note what that tells of this commit."""
        try:
            found = self.pairing.compare(base, head, lambda x: self._is_open(x) and choose(x), precision, unless_edited)
        except (BadInput, Broken) as error:
            self.errors.append(str(error))
            return None
        self.installed |= found.comparison.installed
        self.results.packages |= found.comparison.loaded.head if head == self.commit else found.comparison.loaded.base
        for name, both in found.comparison.ratios.counted.items():
            if (counted := both.head if head == self.commit else both.base).devices:
                self.results.usage[name] = _usage(counted)
        if head == self.commit:
            self.suite = found.suite
            for benchmark, absence in found.absent.items():
                if absence.is_heads:
                    self._settle_absent(benchmark, absence)
        return found

    def _move_here(self, benchmark: Selected, start: Anchor, own: Mapping[Measure, Ratio]) -> None:
        values = steady_values(start, own)
        self.anchors.move(benchmark, Latest(self.commit, values))
        self._settle(benchmark, values, own)

    def _settle_against(
        self, commit: str, anchor_of: Served, found: Mapping[Selected, Mapping[Measure, Ratio]]
    ) -> None:
        """Settle the benchmarks whose anchor is `commit`, given their ratios to it."""
        anchors = {benchmark: anchor for benchmark in found if (anchor := anchor_of(benchmark))}
        if not self.is_newest:
            anchors |= self.anchors.before_environment_change(anchors, commit, self.commit)
        for benchmark, own in found.items():
            self._settle(benchmark, steady_values(anchors[benchmark], own), own)

    def _settle(self, benchmark: Selected, values: Values, own: Mapping[Measure, Ratio]) -> None:
        self.settled.add(benchmark.id)
        for series in benchmark.series:
            if series.measure in values:
                self.results.steady[series] = values[series.measure]
            if ratio := own.get(series.measure):
                self.results.raw[series] = Value(ratio.head, ratio.head, ratio.head)

    def _settle_absent(self, benchmark: Selected, absence: Absence) -> None:
        """Its time or value stands for all its series, so that it is counted once."""
        self.settled.add(benchmark.id)
        self.results.steady[benchmark.series[0]] = self.results.raw[benchmark.series[0]] = absence.outcome
        if absence.outcome == "failed":
            self.failures[benchmark.id] = absence.message


def grouped(table: Mapping[Key, Group]) -> dict[Group, list[Key]]:
    """List the keys of a table by their values."""
    groups = defaultdict(list)
    for key, group in table.items():
        groups[group].append(key)
    return groups


def among(ids: Collection[str]) -> Choose:
    chosen = set(ids)
    return lambda benchmark: benchmark.id in chosen


def _usage(counted: Counted) -> Usage:
    framework, flops = {"name": "torch", "version": counted.version}, counted.counts.get(counting.FLOPS) or None
    return Usage(framework, counting.main_device(counted.devices), counted.threads, flops, counted.peak_bytes)


def _inverted(own: Mapping[Measure, Ratio]) -> dict[Measure, Ratio]:
    return {measure: ratio.inverted() for measure, ratio in own.items()}
