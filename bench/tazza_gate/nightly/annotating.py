"""Writes the nightly's findings into a history, so that the dashboard and `tazza history` show its verdicts."""

import dataclasses
import statistics
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from tazza_gate.history import Change, History
from tazza_gate.history.changes import mark_open
from tazza_gate.history.detector import LASTING
from tazza_gate.nightly import state
from tazza_gate.nightly.matching import RunnerHistory, commit_positions
from tazza_gate.nightly.state import Finding
from tazza_gate.system.errors import BadInput
from tazza_gate.system.git import Repository


class _Value(NamedTuple):
    """Where one value of a benchmark is in a history."""

    position: float  # of its commit
    runner: str
    series: int  # an index into the runner's series
    number: int  # an index into the series' values


def annotate(history: History, results_dir: Path, repository: Repository) -> None:
    """Give the history every runner's findings, and the problems of its last night as warnings."""
    for name, path in state.files(results_dir).items():
        try:
            saved = state.read(path)
        except BadInput as error:
            history.warnings.append(f"skipped: {error}")
            continue
        tip = saved.checked and repository.find(saved.checked)
        runner_history = RunnerHistory(history, name, commit_positions(repository, tip or "--all"))
        excused = _apply_findings(runner_history, saved.findings)
        _mark_open_again(runner_history)
        for change in excused:
            change.open = False
        history.warnings[:0] = saved.problems


def _apply_findings(runner_history: RunnerHistory, findings: list[Finding]) -> list[Change]:
    """Put each confirmed finding in place of the change that it explains, and give other changes their verdicts.

    Return the changes that are no regressions: those that were refuted or accepted, and the speedups.
    """
    history, matches = runner_history.history, runner_history.match(findings)
    explained = {id(change) for finding, change in matches if finding.paired == "confirmed"}
    changes = [change for change in history.changes if id(change) not in explained]
    excused = []
    for finding, change in matches:
        if finding.paired == "confirmed":
            change = _as_change(runner_history, finding, change)
            changes += [change] if change else []
        elif change and id(change) not in explained:
            change.paired, change.reason = finding.paired, finding.note or change.reason
        if change and not finding.is_regression:
            excused.append(change)
    history.changes = sorted(changes, key=lambda change: (change.runner, change.run))
    return excused


def _mark_open_again(runner_history: RunnerHistory) -> None:
    """Decide anew which slowdowns no speedup has undone, now that the findings are among the changes."""
    by_series: dict[tuple[str, int], list[Change]] = defaultdict(list)
    for change in runner_history.changes():
        change.open = False
        by_series[change.runner, change.series].append(change)
    for (runner, index), changes in by_series.items():
        series = runner_history.runners[runner].series[index]
        if series.can_be_open:
            mark_open(_with_other_hardware(runner_history, changes), runner_history.threshold)


def _with_other_hardware(runner_history: RunnerHistory, changes: list[Change]) -> list[Change]:
    """Add to one series' changes copies of those that were confirmed on the runner's other hardware.

    What the paired test confirms holds on all the hardware, so a fix counts whichever measured it.
    """
    if len(runner_history.runners) == 1:
        return changes
    positions, runner = runner_history.positions, runner_history.runners[changes[0].runner]
    by_commit = {}
    for other in runner_history.changes():
        if other.paired == "confirmed" and other.benchmark == changes[0].benchmark and other.runner != runner.name:
            earlier_runs = sum(positions[run.commit] < positions[other.bad] for run in runner.runs)
            by_commit[other.bad] = dataclasses.replace(other, run=earlier_runs)
    for change in changes:
        by_commit.pop(change.bad, None)
    return sorted([*changes, *by_commit.values()], key=lambda change: (change.run, positions[change.bad]))


def _as_change(runner_history: RunnerHistory, finding: Finding, matched: Change | None) -> Change | None:
    """Make a change from a finding, on the series that has the first value from its commit on.

    The level before the change is the series' own. The level after it is that one times the paired test's ratio.
    """
    span = runner_history.span(finding)
    assert span
    values = _values(runner_history, finding.benchmark, matched.runner if matched else None)
    if not (after := min((value for value in values if value.position >= span.bad), default=None)):
        return None
    runner = runner_history.runners[after.runner]
    series = runner.series[after.series]
    positions = [runner_history.positions[runner.runs[run].commit] for run in series.runs]
    first_affected = next(number for number, position in enumerate(positions) if position > span.good)
    earlier_values = series.values[:first_affected][-LASTING:]
    before = statistics.median(earlier_values or [series.values[after.number] / finding.ratio])
    is_creep = matched is not None and matched.kind == "creep" and not finding.named
    first_run = series.runs[first_affected if is_creep else after.number]
    return Change(
        finding.benchmark,
        runner.name,
        "creep" if is_creep else "step",
        commit=runner.runs[first_run].commit if is_creep else finding.bad,
        last_commit=finding.bad,
        good=finding.good,
        bad=finding.bad,
        date=runner.runs[first_run].date,
        ratio=finding.ratio,
        low=finding.low,
        high=finding.high,
        confidence=matched.confidence if matched else None,
        before=before,
        after=before * finding.ratio,
        unit=series.unit,
        series=after.series,
        run=first_run,
        last_run=series.runs[after.number],
        reason=finding.note,
        paired="confirmed",
    )


def _values(runner_history: RunnerHistory, benchmark: str, only_runner: str | None) -> Iterator[_Value]:
    for runner in runner_history.runners.values():
        for index, series in enumerate(runner.series):
            if series.benchmark == benchmark and only_runner in (None, runner.name):
                for number, run in enumerate(series.runs):
                    yield _Value(runner_history.positions[runner.runs[run].commit], runner.name, index, number)
