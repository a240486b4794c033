"""Takes a runner through the commits that wait for it, and stores their results, until the night's budget is spent."""

import functools
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from tazza_gate.nightly import commits, environment_change
from tazza_gate.nightly.anchors import Anchors
from tazza_gate.nightly.measuring import CommitMeasuring, Unlinked
from tazza_gate.nightly.pairing import ONCE_A_NIGHT, Pairing
from tazza_gate.nightly.state import AlertState, EnvironmentChange
from tazza_gate.nightly.store import RunnerStore
from tazza_gate.nightly.summary import first_and_last_lines
from tazza_gate.paired.schedule import Budget
from tazza_gate.system.errors import BadInput
from tazza_gate.system.text import first_few

MOST_DETAILS = 3  # failures whose message is shown


class NoneSelected(BadInput):
    """The newest commit has benchmarks, but none of them is selected."""


@dataclass
class Recorder:
    """Its state is saved before each commit's results, so that a kill loses no more than that commit's work."""

    store: RunnerStore
    pairing: Pairing
    state: AlertState
    positions: Mapping[str, float]  # of the branch's commits, oldest first
    tip: str
    fail: Callable[[str], None]
    measured: list[str] = field(default_factory=list)  # the commits that have gained values

    @functools.cached_property
    def anchors(self) -> Anchors:
        return Anchors(self.state.anchors, self.positions, self.store)

    def run(self, wanted: Sequence[str], backfilled: Sequence[str], budget: Budget) -> None:
        """Measure the wanted commits, those to backfill and those that earlier nights left, the newest first.

        The newest commit is measured, or completed, whatever the budget. The state lists those that still wait.
        """
        state, stored = self.state, self.store.among(self.positions)
        environment_change.forget_if_off_branch(state, self.positions)
        if stored and state.installed:
            environment_change.follow(stored[-1], state, self.pairing, self.anchors)
        older = {each for each in (*backfilled, *state.waiting) if each in self.positions}
        due = {each for each in (*wanted, *older) if each in self.positions and not self.store.has(each)}
        latest = self._measured_in(stored[-1]) if stored else set()
        due |= {each for each in older - due if not latest <= self._measured_in(each)}
        line = sorted({*stored, *due}, key=self.positions.__getitem__)
        repository, folder = self.store.project.repository, self.pairing.request.folder
        carried_from = {
            commit: previous
            for previous, commit in itertools.pairwise(line)
            if commit in due and commits.may_run_alike(repository, folder, previous, commit)
        }
        queue = commits.in_measuring_order([each for each in line if each in due], carried_from)
        state.waiting = queue if self.tip in queue else [self.tip, *queue]
        self._save()
        while state.waiting and (self.tip in state.waiting or not budget.is_spent(with_overtime=False)):
            commit, skipped = state.waiting[0], self._skipped_by(state.waiting[0])
            if skipped and self._pending_change():  # it is noted on the first commit that has it, and runs
                commit, skipped = skipped[0], []
            self.pairing.tell(f"{commit[:10]} is being measured; {len(state.waiting) - 1:,} more are waiting")
            try:
                self._record(commit, carried_from.get(commit), bool(skipped))
                state.waiting.remove(commit)
            except Unlinked:  # in their own order, only the commit that broke the benchmark shows no change
                state.waiting = [*dict.fromkeys([*skipped, *state.waiting])]
        if change := self._pending_change():
            self.pairing.warn(environment_change.described(change))
        self._save()

    def _measured_in(self, commit: str) -> set[str]:
        """The series that have a value for a commit, of those that an older one is measured for."""
        entries = self.store.entries(commit).items()
        with_value = (name for name, entry in entries if not isinstance(entry.value, str))
        return {name for name in with_value if self.pairing.selects(name) and not name.startswith(ONCE_A_NIGHT)}

    def _has_later(self, commit: str) -> bool:
        """Whether a later commit has steady values."""
        position = self.positions[commit]
        return bool(self.store.among(each for each in self.positions if self.positions[each] > position))

    def _skipped_by(self, commit: str) -> list[str]:
        """List the waiting commits between this one and the last that has steady values, oldest first."""
        last = max((self.positions[each] for each in self.store.among(self.positions)), default=math.inf)
        between = (each for each in self.state.waiting if last < self.positions[each] < self.positions[commit])
        return sorted(between, key=self.positions.__getitem__)

    def _pending_change(self) -> EnvironmentChange | None:
        """The last change of the environment, if no commit shows it yet, or the one that did has left the branch."""
        change = self.state.environment_change
        return change if change and not self._has_later(change.after) else None

    def _record(self, commit: str, carry_from: str | None, skips_commits: bool) -> None:
        """Measure what the commit's file lacks. Without any value no file is made: the machine may be to blame."""
        store, is_tip = self.store, commit == self.tip
        if not (file := store.read(commit)):
            return self.fail(f"{store.path(commit)} is damaged; delete it to measure {commit[:10]} again")
        is_newest = not self._has_later(commit)
        measuring, notes = CommitMeasuring(commit, file, is_newest, self.pairing, self.anchors), file.notes
        change = self._pending_change()
        brings_change = change is not None and is_newest and not store.has(commit)
        if carry_from and not brings_change and store.has(carry_from) and (before := store.read(carry_from)):
            measuring.carry(carry_from, before)
            notes.packages |= before.notes.packages
        measuring.measure(skips_commits)

        results = measuring.results
        if is_tip and measuring.suite == []:
            raise NoneSelected("no benchmark was selected; check --bench, and `bench` in [tool.tazza.gate]")
        if results.has_values:
            notes.carried = all(isinstance(each, str) for each in results.raw.values())
            notes.packages |= results.packages
            notes.usage |= results.usage
            if change and brings_change:
                notes.environment_changes, notes.environment = change.packages, {**change.ratios}
            self.state.installed |= measuring.installed
            self.state.note_versions(commit, notes.packages)
            self._save()
            store.add(commit, results, notes, is_newest)
            self.measured.append(commit)
        return self._report(measuring)

    def _report(self, measuring: CommitMeasuring) -> None:
        """Break the night for a fault of the newest commit, and warn of an older one that was left out."""
        commit, runner, failures = measuring.commit, self.store.name, measuring.failures
        details = [f"{name}: {message}" for name, message in failures.items()]
        if commit != self.tip:
            if not self.store.has(commit) and (measuring.errors or failures):
                cause = first_and_last_lines(measuring.errors[-1]) if measuring.errors else details[0]
                self.pairing.warn(f"{commit[:10]} does not build or run on {runner}, so it was left out: {cause}")
            elif not self.store.has(commit):
                self.pairing.warn(f"{commit[:10]} ran no benchmark on {runner}, so it was left out")
        elif failures:
            problem = f"{len(failures):,} benchmark(s) fail on {runner}: {first_few(list(failures))}"
            self.fail("\n".join([problem, *details[:MOST_DETAILS]]))
        elif measuring.is_incomplete:
            self.fail(f"{commit[:10]} does not build or run on {runner}\n{measuring.errors[-1]}")
        elif not self.store.has(commit):
            self.fail(f"{commit[:10]} has no usable result on {runner}\nEvery benchmark was skipped.")

    def _save(self) -> None:
        self.state.save(self.store.state_file)
