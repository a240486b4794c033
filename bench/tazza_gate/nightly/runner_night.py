"""One runner's part of a night: it measures the new commits, and has them and its history judged."""

import functools
from collections.abc import Iterator

from tazza_gate.history import Entry, History
from tazza_gate.nightly import commits, state
from tazza_gate.nightly.alerts import Alerts
from tazza_gate.nightly.confirming import PairedTest, gate_unit
from tazza_gate.nightly.history_verdicts import judge_changes
from tazza_gate.nightly.judging import RangeJudge
from tazza_gate.nightly.matching import RunnerHistory, commit_positions
from tazza_gate.nightly.options import NightOptions
from tazza_gate.nightly.pairing import ONCE_A_NIGHT, Pairing
from tazza_gate.nightly.recording import Recorder
from tazza_gate.nightly.state import AlertState, UndecidedRange
from tazza_gate.nightly.store import RunnerStore
from tazza_gate.nightly.summary import NightSummary, first_line
from tazza_gate.paired.request import Request, Tell
from tazza_gate.paired.schedule import Budget
from tazza_gate.system.text import first_few


class RunnerNight:
    """The steps of one runner. Its state is saved after each step, so that a killed night is resumed."""

    def __init__(
        self, store: RunnerStore, request: Request, tip: str, options: NightOptions, summary: NightSummary, tell: Tell
    ) -> None:
        self.store, self.tip, self.options, self.summary = store, tip, options, summary
        self.repository = store.project.repository
        self.pairing = Pairing(request, options.patterns, tell, self._warn)
        self.positions = commit_positions(self.repository, tip)
        self.state: AlertState = state.read_or_move_aside(store.state_file, summary.warnings)
        self.since: str | None = None  # the commit that tonight's follow

    def measure(self, budget: Budget) -> None:
        """Measure the commits since the last night and those to backfill, and give each new benchmark its base."""
        self.state.problems = []
        backfilled = [*self._backfilled()]
        self._follow_rewritten_branch()
        last_night = self.state.checked
        chosen = commits.since_last_night(self.repository, last_night, self.tip, self.options.most_commits)
        recorder = Recorder(self.store, self.pairing, self.state, self.positions, self.tip, self._fail)
        # The last night's commit has only raw values if an earlier release measured it.
        recorder.run([*filter(None, [last_night]), *chosen], backfilled, budget)
        self.summary.measured = sorted({*self.summary.measured, *recorder.measured}, key=self.positions.__getitem__)
        self.summary.left = sorted({*self.summary.left, *self.state.waiting}, key=self.positions.__getitem__)

        with_results = {commit: units for commit in chosen if (units := self._units(commit))}
        for number, (commit, units) in enumerate(with_results.items()):
            base = last_night if last_night and number == 0 else commit
            self.state.bases = dict.fromkeys(units, base) | self.state.bases
            self.state.checked = commit
        self.since = last_night or next(iter(with_results), None)
        if self.since:
            self._note_stopped_benchmarks([self.since, *with_results])
        self._save()

    def judge(self, history: History) -> None:
        """Put the undecided ranges, tonight's commits and the history's changes to the paired test."""
        own = RunnerHistory.up_to(self.tip, history, self.store.name, self.repository)
        alerts = Alerts(own, self.state)
        paired_test = PairedTest(self.repository, self.pairing.gate, own.rises) if self.options.confirm else None
        if paired_test and self.since and (newest := self.state.checked):
            judge = RangeJudge(alerts, paired_test, lambda text: self._warn(f"{self.store.name}: {text}"), self._save)
            units = {name: unit for name, unit in self._units(newest).items() if not name.startswith(ONCE_A_NIGHT)}
            judge.retry_undecided()
            judge.judge_commits(self.since, newest, units)
            if newest != self.since:
                judge.recheck_other_metrics(newest, units)
        judge_changes(alerts, paired_test, self._save)
        alerts.take_as_reported(state.findings_on(self.store.state_file.parent))
        if self.state.undecided:
            self.summary.undecided[self.store.name] = self.state.undecided
        if new := alerts.unreported():
            self.summary.new[self.store.name] = new

    def mark_reported(self) -> None:
        for finding in self.summary.new.get(self.store.name, []):
            finding.reported = True
        self._save()

    def _follow_rewritten_branch(self) -> None:
        """Move the commits in the state back to where they left the branch, if it was rebased or reset."""
        last_shared = functools.cache(lambda commit: commits.last_shared(self.repository, commit, self.tip))
        if self.state.checked:
            first_parents = self.repository.git("rev-list", "--first-parent", self.tip, "--").split()
            measured = (commit for commit in first_parents if self.store.path(commit, suffix="").exists())
            self.state.checked = last_shared(self.state.checked) or next(measured, None)
        moved = {name: last_shared(base) or self.state.checked for name, base in self.state.bases.items()}
        self.state.bases = {name: base for name, base in moved.items() if base}
        for rewritten in [each for each in self.state.undecided if not {each.good, each.bad} <= self.positions.keys()]:
            self.state.undecided.remove(rewritten)
            starts = filter(None, [last_shared(rewritten.good), self.state.bases.get(rewritten.benchmark)])
            if earliest := min(starts, key=self.positions.__getitem__, default=None):
                self.state.bases[rewritten.benchmark] = earliest
        self._save()

    def _note_stopped_benchmarks(self, measured: list[str]) -> None:
        """Leave undecided ranges for the benchmarks that stopped reporting within these commits, oldest first.

        Pairing the newest commit would pass them over, though they may have got slower before they stopped.
        """
        newest = measured[-1]
        entries = {commit: self._entries(commit) for commit in measured}
        last_value = {name: commit for commit in measured for name in self._units(commit)}
        tried = {
            name: entry.unit
            for commit in measured
            for name, entry in entries[commit].items()
            if entry.value != "skipped"
        }
        for name, unit in tried.items():
            base = self.state.bases.get(name)
            if last_value.get(name) == newest or not base or not gate_unit(unit) or name.startswith(ONCE_A_NIGHT):
                continue
            if name in last_value and self.positions[last_value[name]] > self.positions[base]:
                self.state.undecided.append(UndecidedRange(name, unit, base, last_value[name]))
                base = self.state.bases[name] = last_value[name]
            # One that fails breaks the night until it is mended. For the others, the gate can run base's version.
            fails = name in entries[newest] and entries[newest][name].value == "failed"
            if not fails and self.pairing.selects(name):
                self.state.undecided.append(UndecidedRange(name, unit, base, newest))

    def _entries(self, commit: str) -> dict[str, Entry]:
        return self.store.entries(commit, self.options.calibration)

    def _units(self, commit: str) -> dict[str, str | None]:
        """List the series that have a value for the commit, each with its unit."""
        return {name: entry.unit for name, entry in self._entries(commit).items() if not isinstance(entry.value, str)}

    def _backfilled(self) -> Iterator[str]:
        for wanted in self.options.backfill:
            found, elsewhere = commits.to_backfill(self.repository, wanted, self.positions)
            yield from found
            if elsewhere:
                shown = first_few([commit[:10] for commit in elsewhere])
                self._warn(f"{len(elsewhere):,} commit(s) of `{wanted}` do not lead to {self.tip[:10]}: {shown}")
            elif not found:
                self._warn("this clone has no tags to backfill; run `git fetch --tags`")

    def _warn(self, message: str) -> None:
        if message not in self.summary.warnings:
            self.summary.warnings.append(message)
            self.state.problems.append(first_line(message))

    def _fail(self, message: str) -> None:
        self.summary.errors.append(message)
        self.state.problems.append(first_line(message))

    def _save(self) -> None:
        self.state.save(self.store.state_file)
