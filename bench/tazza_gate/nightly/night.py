"""Runs one night: measures the new commits, judges them and the history, and publishes the dashboard."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from tazza_gate import dashboard
from tazza_gate.history import History, silence
from tazza_gate.history.changes import analyse
from tazza_gate.nightly import environments, hardware, site, state
from tazza_gate.nightly.annotating import annotate
from tazza_gate.nightly.asv_internals import AsvEnvironment
from tazza_gate.nightly.options import NightOptions
from tazza_gate.nightly.project import AsvProject
from tazza_gate.nightly.recording import NoneSelected
from tazza_gate.nightly.runner_night import RunnerNight
from tazza_gate.nightly.store import RunnerStore
from tazza_gate.nightly.summary import NightSummary, first_line
from tazza_gate.paired.request import Request, Tell
from tazza_gate.paired.schedule import Budget
from tazza_gate.report import history_wording
from tazza_gate.saved.histories import read_history
from tazza_gate.system import locks
from tazza_gate.system.errors import BadInput, Broken
from tazza_gate.system.scratch import Scratch, scratch


@contextlib.contextmanager
def night(options: NightOptions, tell: Tell = lambda _: None) -> Iterator[NightSummary]:
    """Run a night, and yield its summary for the caller to report.

    Its regressions count as reported only once the caller's block has ended well, so that a kill cannot lose one.
    """
    project, summary = options.project, NightSummary()
    detected = hardware.describe(options.machine)
    machine_dir = project.results_dir / detected["machine"]
    threshold = options.gate_settings.get("threshold", project.settings.threshold)
    with (
        _locked(project.env_dir, tell),
        _locked(machine_dir, tell),
        scratch(options.variables) as night_scratch,
    ):
        tip, budget = project.repository.commit(project.branch), Budget(options.seconds)
        runner_nights = []
        if not options.publish_only:
            machine = hardware.register(detected, machine_dir, summary.warnings)
            for environment in project.environments:
                if request := _prepare(environment, tip, options, night_scratch, summary, tell):
                    store = RunnerStore(project, machine, environment)
                    runner_nights.append(RunnerNight(store, request, tip, options, summary, tell))
        runner_nights = _measure(runner_nights, budget)
        tell("reading the history")
        history = _read_history(project, {each.store.name: tip for each in runner_nights}, summary)
        analyse(history, threshold, options.calibration)
        for runner_night in runner_nights:
            runner_night.judge(history)
        tell("publishing")
        with _locked(project.results_dir, tell):  # runners with their own environments may still share html_dir
            _publish(options, history, summary, night_scratch)
        yield summary
        for runner_night in runner_nights:
            runner_night.mark_reported()


def _prepare(
    environment: AsvEnvironment, tip: str, options: NightOptions, folder: Scratch, summary: NightSummary, tell: Tell
) -> Request | None:
    """Get an environment ready. One that cannot be made breaks the night, but keeps no other from being measured."""
    chosen = options.variables, options.gate_settings
    try:
        return environments.prepare(options.project, environment, tip, folder, *chosen, tell, summary.warnings.append)
    except Broken as error:
        summary.errors.append(str(error))
        return None


def _measure(runner_nights: list[RunnerNight], budget: Budget) -> list[RunnerNight]:
    """Measure on each runner, and return those that have a selected benchmark. Each may have a suite of its own."""
    measured = []
    for runner_night in runner_nights:
        try:
            runner_night.measure(budget)
            measured.append(runner_night)
        except NoneSelected:
            if not measured and runner_night is runner_nights[-1]:
                raise
    return measured


def _read_history(project: AsvProject, tips: dict[str, str], summary: NightSummary) -> History:
    """Read every runner's results. Those in `tips` have reached that commit, and the others the one in their state."""
    try:
        return read_history(project.results_dir, project.repository.root, state.tips(project.results_dir) | tips)
    except (BadInput, Broken) as error:
        raise Broken("\n".join(["nothing has been measured", *(summary.errors or [str(error)])])) from None


def _publish(options: NightOptions, history: History, summary: NightSummary, night_scratch: Scratch) -> None:
    """Give the history every runner's findings, complete the summary from it, and write the site."""
    project = options.project
    annotate(history, project.results_dir, project.repository)
    silence.set_aside(history)
    known = {*summary.warnings, *map(first_line, summary.errors)}
    summary.warnings += [warning for warning in history.warnings if warning not in known]
    summary.open = [change for change in history.changes if change.open]
    if history.verdict == "inconclusive" and history.has_doubts:
        summary.doubt = history_wording.doubt(history)
    subjects = dashboard.subjects(history, project.repository.root)
    blamed = [finding.bad for findings in summary.new.values() for finding in findings]
    summary.subjects = {commit: subjects[commit] for commit in blamed if commit in subjects}

    def front_page(asv_site: str | None) -> str:
        history.warnings = [*map(first_line, summary.errors), *summary.warnings]
        return dashboard.page(
            history,
            title=project.name,
            subjects=subjects,
            commit_url=project.commit_url,
            asv_site=asv_site,
            comparisons=options.comparisons(history),
        )

    site.publish(project, night_scratch, front_page, summary)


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
