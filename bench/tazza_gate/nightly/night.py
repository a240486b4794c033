"""Runs one night: measures the new commits, judges them and the history, and publishes the dashboard."""

import contextlib
import functools
import os
import shlex
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from tazza_gate import dashboard, settings
from tazza_gate.history import History
from tazza_gate.history.changes import analyse
from tazza_gate.nightly import commits, hardware, judging, site, state
from tazza_gate.nightly.alerts import Alerts
from tazza_gate.nightly.annotating import annotate
from tazza_gate.nightly.confirming import PairedTest
from tazza_gate.nightly.matching import RunnerHistory, commit_positions
from tazza_gate.nightly.measuring import ONCE_A_NIGHT, LocalRunner
from tazza_gate.nightly.project import AsvProject
from tazza_gate.nightly.state import AlertState
from tazza_gate.nightly.summary import NightSummary
from tazza_gate.paired import gate
from tazza_gate.paired.gate import Tell
from tazza_gate.result import Result
from tazza_gate.saved.histories import read_history
from tazza_gate.system import locks
from tazza_gate.system.errors import BadInput, Broken
from tazza_gate.system.scratch import Scratch, scratch
from tazza_gate.system.text import first_few

MAX_PROBLEM_CHARACTERS = 1000  # a problem is one line on the dashboard, and is stored with the results


@dataclass(frozen=True)
class NightOptions:
    project: AsvProject
    comparisons: Callable[[History], Sequence[dashboard.Comparison]]  # for the dashboard's "Side by side"
    machine: str | None = None
    most_commits: int = 20
    patterns: Sequence[str] = ()  # select asv's benchmarks
    confirm: bool = True  # with the paired test
    pytest_args: Sequence[str] = ()
    variables: Mapping[str, str] = field(default_factory=dict)  # of the environment, unless asv's sets them
    gate_settings: Mapping[str, float] = field(default_factory=dict)  # which override the project's
    publish_only: bool = False


@contextlib.contextmanager
def night(options: NightOptions, tell: Tell = lambda _: None) -> Iterator[NightSummary]:
    """Run a night, and yield its summary for the caller to report.

    Its regressions count as reported only once the caller's block has ended well, so that a kill cannot lose one.
    """
    project, summary = options.project, NightSummary()
    machine = hardware.describe(options.machine)
    project_threshold = settings.read(project.config.with_name("pyproject.toml"), "the project").threshold
    threshold = options.gate_settings.get("threshold", project_threshold)
    with (
        _locked(project.env_dir, tell),
        _locked(project.results_dir / machine["machine"], tell),
        scratch(options.variables) as night_scratch,
    ):
        try:
            hardware.register(machine)
        except BadInput as error:
            summary.warnings.append(f"asv's own commands will not know this machine: {error}")
        tip = project.repository.commit(project.branch)
        runner_nights = [
            _RunnerNight(
                LocalRunner(project, machine, environment, night_scratch, options.patterns), tip, options, summary, tell
            )
            for environment in ([] if options.publish_only else project.environments)
        ]
        for runner_night in runner_nights:
            runner_night.measure()
        tell("reading the history")
        history = _read_history(project, {each.runner.name: tip for each in runner_nights}, summary)
        analyse(history, threshold)
        for runner_night in runner_nights:
            runner_night.judge(history)
        tell("publishing")
        _publish(options, history, summary, night_scratch, machine)
        yield summary
        for runner_night in runner_nights:
            runner_night.mark_reported()


class _RunnerNight:
    """One runner's part of the night. Its state is saved after each step, so that a killed night is resumed."""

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
        self._save()

    def judge(self, history: History) -> None:
        """Put tonight's commits and then the history's changes to the paired test, and note the new regressions."""
        alerts = Alerts(RunnerHistory(history, self.runner.name, self.positions), self.state)
        paired_test = PairedTest(self.repository, self._run_gate) if self.options.confirm else None
        if paired_test and self.since and (newest := self.state.checked):
            units = {
                name: unit for name, unit in self.runner.units(newest).items() if not name.startswith(ONCE_A_NIGHT)
            }
            for warning in judging.judge_commits(alerts, paired_test, self.since, newest, units):
                self._warn(f"{self.runner.name}: {warning}")
            self._save()
        for _ in judging.judge_changes(alerts, paired_test):
            self._save()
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
        self._save()

    def _measure_missing(self, chosen: list[str]) -> None:
        """Complete the newest commit's file, and measure those of the commits that have none."""
        runner, measured = self.runner, set(self.summary.measured)
        missing = [commit for commit in chosen if not os.path.lexists(runner.result_file(commit))]
        if cases := runner.missing_cases(self.tip):
            self.tell(f"{self.tip[:10]} is being completed with {first_few(cases)}")
            if runner.complete(self.tip, cases):
                measured.add(self.tip)
        for number, commit in enumerate(commits.in_measuring_order(missing, self.tip), 1):
            self.tell(f"{commit[:10]} is being measured, {number} of {len(missing)}")
            try:
                runner.measure(commit, is_newest=commit == self.tip)
            except Broken as error:
                problem = f"{commit[:10]} does not build or run on {runner.name}"
                if commit == self.tip:
                    self._fail(f"{problem}\n{error}")
                else:
                    self._warn(f"{problem}, so it was left out")
        measured.update(commit for commit in missing if runner.result_file(commit).exists())
        self.summary.measured = sorted(measured, key=self.positions.__getitem__)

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
        request = gate.Request(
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
        self.state.problems.append(_first_line(message))

    def _fail(self, message: str) -> None:
        self.summary.errors.append(message)
        self.state.problems.append(_first_line(message))

    def _save(self) -> None:
        self.state.save(self.runner.state_file)


def _read_history(project: AsvProject, tips: dict[str, str], summary: NightSummary) -> History:
    """Read every runner's results. Those in `tips` have reached that commit, and the others the one in their state."""
    try:
        return read_history(project.results_dir, project.repository.root, state.tips(project.results_dir) | tips)
    except (BadInput, Broken) as error:
        raise Broken("\n".join(["nothing has been measured", *summary.errors, str(error)])) from None


def _publish(
    options: NightOptions, history: History, summary: NightSummary, night_scratch: Scratch, machine: Mapping[str, str]
) -> None:
    """Give the history every runner's findings, complete the summary from it, and write the site."""
    project = options.project
    annotate(history, project.results_dir, project.repository)
    known = {*summary.warnings, *map(_first_line, summary.errors)}
    summary.warnings += [warning for warning in history.warnings if warning not in known]
    summary.open = [change for change in history.changes if change.open]
    subjects = dashboard.subjects(history, project.repository.root)
    blamed = [finding.bad for findings in summary.new.values() for finding in findings]
    summary.subjects = {commit: subjects[commit] for commit in blamed if commit in subjects}

    draft, failure = site.draft(project, night_scratch, machine)
    if failure:
        summary.errors.append(f"asv could not publish its site\n{failure}")
    history.warnings = [*map(_first_line, summary.errors), *summary.warnings]
    page = dashboard.page(
        history,
        title=project.name,
        subjects=subjects,
        commit_url=project.commit_url,
        asv_site=None if failure else f"{site.ASV_FOLDER}/index.html",
        comparisons=options.comparisons(history),
    )
    site.publish(draft, page, project.html_dir)
    summary.site = str(project.html_dir / site.FRONT_PAGE)


def _first_line(message: str) -> str:
    return message.partition("\n")[0][:MAX_PROBLEM_CHARACTERS]


@contextlib.contextmanager
def _locked(folder: Path, tell: Tell) -> Iterator[None]:
    """Keep other nights out of the folder, which is created if it is missing."""
    waiting = f"waiting for another nightly, which is using {folder}"
    with contextlib.ExitStack() as held:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            held.enter_context(locks.locked(folder / ".lock", before_waiting=lambda: tell(waiting)))
        except OSError as error:
            problem = f"cannot write in {folder}: {error.strerror}"
            raise BadInput(f"{problem}; check the folders in asv's configuration") from None
        yield
