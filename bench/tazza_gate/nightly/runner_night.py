"""One runner's part of a night: it measures the new commits, and has them and its history judged."""

import functools
import os
import shlex
from collections import defaultdict
from collections.abc import Collection

from tazza_gate.history import History
from tazza_gate.nightly import commits, dependencies, state
from tazza_gate.nightly.alerts import Alerts
from tazza_gate.nightly.confirming import PairedTest, gate_unit
from tazza_gate.nightly.history_verdicts import judge_changes
from tazza_gate.nightly.judging import RangeJudge
from tazza_gate.nightly.matching import RunnerHistory, commit_positions
from tazza_gate.nightly.measuring import ONCE_A_NIGHT, LocalRunner
from tazza_gate.nightly.options import NightOptions
from tazza_gate.nightly.state import AlertState, UndecidedRange
from tazza_gate.nightly.summary import NightSummary, first_line
from tazza_gate.paired import gate
from tazza_gate.paired.request import Request, Tell
from tazza_gate.result import Result
from tazza_gate.system.errors import Broken
from tazza_gate.system.text import first_few


class RunnerNight:
    """The steps of one runner. Its state is saved after each step, so that a killed night is resumed."""

    def __init__(self, runner: LocalRunner, tip: str, options: NightOptions, summary: NightSummary, tell: Tell) -> None:
        self.runner, self.tip, self.options, self.summary, self.tell = runner, tip, options, summary, tell
        self.repository = runner.project.repository
        self.positions = commit_positions(self.repository, tip)
        self.state: AlertState = state.read_or_move_aside(runner.state_file, summary.warnings)
        self.since: str | None = None  # the commit that tonight's follow

    def measure(self) -> None:
        """Measure the commits since the last night, and give each new benchmark its base."""
        self.state.problems = []
        self._follow_rewritten_branch()
        last_night = self.state.checked
        chosen = commits.since_last_night(self.repository, last_night, self.tip, self.options.most_commits)
        self._measure_missing(chosen)
        self._check_tip()
        with_results = {commit: units for commit in chosen if (units := self.runner.units(commit))}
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
        alerts = Alerts(RunnerHistory(history, self.runner.name, self.positions), self.state)
        paired_test = PairedTest(self.repository, self._run_gate) if self.options.confirm else None
        if paired_test and self.since and (newest := self.state.checked):
            judge = RangeJudge(alerts, paired_test, lambda text: self._warn(f"{self.runner.name}: {text}"), self._save)
            units = {
                name: unit for name, unit in self.runner.units(newest).items() if not name.startswith(ONCE_A_NIGHT)
            }
            judge.retry_undecided()
            judge.judge_commits(self.since, newest, units)
            if newest != self.since:
                judge.recheck_other_metrics(newest, units)
        judge_changes(alerts, paired_test, self._save)
        if self.state.undecided:
            self.summary.undecided[self.runner.name] = self.state.undecided
        if new := alerts.unreported():
            self.summary.new[self.runner.name] = new

    def mark_reported(self) -> None:
        for finding in self.summary.new.get(self.runner.name, []):
            finding.reported = True
        self._save()

    def _follow_rewritten_branch(self) -> None:
        """Move the commits in the state back to where they left the branch, if it was rebased or reset."""
        last_shared = functools.cache(lambda commit: commits.last_shared(self.repository, commit, self.tip))
        if self.state.checked:
            first_parents = self.repository.git("rev-list", "--first-parent", self.tip, "--").split()
            measured = (commit for commit in first_parents if self.runner.result_file(commit).exists())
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
        runner, newest = self.runner, measured[-1]
        entries = {commit: runner.entries(commit) for commit in measured}
        last_value = {name: commit for commit in measured for name in runner.units(commit)}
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
            if not fails and runner.selects(name):
                self.state.undecided.append(UndecidedRange(name, unit, base, newest))

    def _measure_missing(self, chosen: list[str]) -> None:
        """Complete the newest commit's file, and measure those of the commits that have none."""
        runner, measured = self.runner, set(self.summary.measured)
        missing = [commit for commit in chosen if not os.path.lexists(runner.result_file(commit))]
        problems: dict[str, list[str]] = defaultdict(list)  # each with the commits that have it
        if cases := runner.missing_cases(self.tip):
            self.tell(f"{self.tip[:10]} is being completed with {first_few(cases)}")
            if runner.complete(self.tip, cases):
                measured.add(self.tip)
            self._note_dependencies(self.tip, problems)
        for number, commit in enumerate(commits.in_measuring_order(missing, self.tip), 1):
            self.tell(f"{commit[:10]} is being measured, {number} of {len(missing)}")
            try:
                runner.measure(commit, is_newest=commit == self.tip)
            except Broken as error:
                problem = f"{commit[:10]} does not build or run on {runner.name}"
                if commit == self.tip:
                    self._fail(f"{problem}\n{error}")
                else:
                    self._warn(f"{problem}, so it was left out: {dependencies.cause_in(str(error))}")
            self._note_dependencies(commit, problems)
        for problem, affected in problems.items():
            self._warn(f"at {first_few([commit[:10] for commit in affected])} on {runner.name}, {problem}")
        measured.update(commit for commit in missing if runner.result_file(commit).exists())
        self.summary.measured = sorted(measured, key=self.positions.__getitem__)

    def _note_dependencies(self, commit: str, problems: dict[str, list[str]]) -> None:
        """Save the versions that asv has just measured the commit with, and add to `problems` what went wrong."""
        report = dependencies.read_report(self.runner.scratch, self.runner.environment.folder, commit)
        for problem in report.problems:
            problems[problem].append(commit)
        if report.versions:
            self.state.note_versions(commit, report.versions)
            self._save()

    def _check_tip(self) -> None:
        """Break the night if one of the newest commit's benchmarks fails, or if none has a value."""
        runner, tip = self.runner, self.tip
        if failed := [name for name, entry in runner.entries(tip).items() if entry.value == "failed"]:
            flags = [f"--config={runner.project.config}", f"--machine={runner.machine['machine']}", f"{tip[:10]}^!"]
            advice = f"To see why: asv run --quick --dry-run --show-stderr {shlex.join(flags)}"
            self._fail(f"{len(failed):,} benchmark(s) fail on {runner.name}: {first_few(failed)}\n{advice}")
        elif os.path.lexists(file := runner.result_file(tip)) and not runner.units(tip):
            advice = f"Every benchmark was skipped, or {file} is damaged; delete it to measure the commit again."
            self._fail(f"{tip[:10]} has no usable result on {runner.name}\n{advice}")

    def _run_gate(self, base: str, head: str, tests: Collection[str]) -> Result:
        environment = self.runner.environment
        request = Request(
            self.runner.project.config.parent,
            base=base,
            head=head,
            base_python=environment.python,
            head_python=environment.python,
            pytest_args=self.options.pytest_args,
            settings=self.options.gate_settings,
            only=tests,
            variables={**self.options.variables, **environment.variables},
        )
        return gate.gate(request, lambda doing: self.tell(f"{base[:10]}..{head[:10]} {doing}"))

    def _warn(self, message: str) -> None:
        self.summary.warnings.append(message)
        self.state.problems.append(first_line(message))

    def _fail(self, message: str) -> None:
        self.summary.errors.append(message)
        self.state.problems.append(first_line(message))

    def _save(self) -> None:
        self.state.save(self.runner.state_file)
