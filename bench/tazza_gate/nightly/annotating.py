"""Writes the nightly's findings into a history, so that the dashboard and `tazza history` show its verdicts."""

import dataclasses
import math
import statistics
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from tazza_gate.history import Change, History
from tazza_gate.history.detector import LASTING
from tazza_gate.history.opening import mark_open
from tazza_gate.nightly import state, summary
from tazza_gate.nightly.matching import Match, RunnerHistory, invert_rate
from tazza_gate.nightly.state import Estimate, Finding, UndecidedRange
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
        runner_history = RunnerHistory.up_to(tip or "--all", history, name, repository)
        _apply_findings(runner_history, saved.findings)
        _add_undecided(runner_history, saved.undecided)
        history.changes.sort(key=lambda change: (change.runner, change.run))
        history.warnings[:0] = saved.problems


def _apply_findings(runner_history: RunnerHistory, findings: list[Finding]) -> None:
    """Put each confirmed finding in place of the change that it explains, and give other changes their verdicts."""
    history = runner_history.history
    matches = [match for match in runner_history.match(findings) if not _is_only_a_sum(runner_history, match)]
    explained = {id(change) for _, change in matches if change and _is_explained(change, matches, history.threshold)}
    changes = [change for change in history.changes if id(change) not in explained]
    outside_series: list[Change] = []
    harmless = []
    for finding, change in matches:
        # The history's own findings go with its changes. The paired test's stand even where it shows none.
        if finding.paired == "confirmed" or (finding.paired == "undecided" and finding.cause and not change):
            is_in_series = finding.shows_in_series or change is not None
            if change := _as_change(runner_history, finding, change):
                (changes if is_in_series else outside_series).append(change)
        elif change and id(change) not in explained:
            _give_verdict(change, finding)
        if change and not finding.is_regression:
            harmless.append(change)

    history.changes = sorted(changes, key=lambda change: (change.runner, change.run))
    _mark_open_again(runner_history)
    for change in outside_series:  # the series did not move, so no speedup in it undoes one
        change.after, change.open = change.before, runner_history.is_judged(change)
    history.changes += outside_series
    for change in harmless:
        change.open = False


def _is_only_a_sum(runner_history: RunnerHistory, match: Match) -> bool:
    """Whether a finding over a range sums up changes that the history tells apart. It must not stand for one of them.

    A speedup is never traced to its commit, so even one change in steady values says more.
    """
    finding = match.finding
    if finding.named or finding.paired != "confirmed" or not (finding.shows_in_series and match.change):
        return False
    inside = [change for change in runner_history.within(finding) if change.is_of_code]
    if finding.ratio > 1:
        return finding.is_regression and any(change.harm < 0 for change in inside)
    return any(change is not match.change or runner_history.series_of(change).paired for change in inside)


def _is_explained(change: Change, matches: list[Match], threshold: float | None) -> bool:
    """Whether confirmed findings take a change's place. One of the machine stays if they explain only a part of it."""
    ratios = [finding.ratio for finding, matched in matches if matched is change and finding.paired == "confirmed"]
    rest = abs(math.log(change.ratio)) - abs(math.log(math.prod(ratios)))
    return bool(ratios) and (change.kind != "machine" or rest < math.log1p(threshold or 0))


def _give_verdict(change: Change, finding: Finding) -> None:
    """Note on a change what the paired test said, short of confirming it."""
    if change.kind == "machine" and finding.is_regression and finding.paired == "undecided":
        change.kind, change.unsettled = "step", False  # it looked slower on one machine too
    if change.kind != "machine":
        change.paired, change.reason = finding.paired, _reason(finding) or change.reason
    elif finding.paired:
        change.reason = "; ".join(filter(None, [change.reason, finding.note]))
        change.unsettled = finding.paired == "undecided"


def _mark_open_again(runner_history: RunnerHistory) -> None:
    """Decide anew which slowdowns no speedup has undone, now that the findings are among the changes."""
    for change in runner_history.changes():
        change.open = False
    for changes in runner_history.changes_by_judged_series():
        if of_the_code := [change for change in changes if change.kind != "machine"]:
            mark_open(_with_other_hardware(runner_history, of_the_code), runner_history.threshold)


def _add_undecided(runner_history: RunnerHistory, ranges: list[UndecidedRange]) -> None:
    """Add an unsettled change for each range that looks slower but has no alert yet, so that the page is not green."""
    note = "it looked slower side by side, and will be tried again"
    for finding, matched in runner_history.match(each.as_finding(note) for each in ranges if each.slowdown):
        is_shown = any(
            (change.benchmark, change.good, change.bad) == (finding.benchmark, finding.good, finding.bad)
            for change in runner_history.changes()
        )
        if not (matched or is_shown) and (change := _as_change(runner_history, finding, None)):
            change.unsettled = runner_history.is_judged(change)
            runner_history.history.changes.append(change)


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
    """Make a change from a finding, on the series that has the first value from its commit on, or else the last.

    The level before the change is the series' own. The level after it is that one times the paired test's ratio.
    """
    span = runner_history.span(finding)
    assert span
    if not (values := sorted(_values(runner_history, finding.benchmark, matched.runner if matched else None))):
        return None
    after = next((value for value in values if value.position >= span.bad), values[-1])
    runner = runner_history.runners[after.runner]
    series = runner.series[after.series]
    positions = [runner_history.positions[runner.runs[run].commit] for run in series.runs]
    first_affected = sum(position <= span.good for position in positions)
    earlier_values = series.values[:first_affected][-LASTING:]
    size = invert_rate(Estimate(finding.ratio, finding.low, finding.high), series.unit)
    before = statistics.median(earlier_values or [series.values[after.number] / size.ratio])
    level = before * size.ratio
    if matched and not finding.shows_in_series:  # the series has moved, but not by the finding's ratio
        before, level = matched.before, matched.after
    is_creep = matched is not None and matched.kind == "creep" and not finding.named
    first_run = series.runs[min(first_affected, after.number) if is_creep else after.number]
    return Change(
        finding.benchmark,
        runner.name,
        "creep" if is_creep else "step",
        commit=runner.runs[first_run].commit if is_creep else finding.bad,
        last_commit=finding.bad,
        good=finding.good,
        bad=finding.bad,
        date=runner.runs[first_run].date,
        ratio=size.ratio,
        low=size.low,
        high=size.high,
        confidence=matched.confidence if matched else None,
        before=before,
        after=level,
        unit=series.unit,
        series=after.series,
        run=first_run,
        last_run=series.runs[after.number],
        reason=_reason(finding),
        paired=finding.paired,
    )


def _reason(finding: Finding) -> str | None:
    return "; ".join(summary.remarks(finding)) or None


def _values(runner_history: RunnerHistory, benchmark: str, only_runner: str | None) -> Iterator[_Value]:
    for runner in runner_history.runners.values():
        for index, series in enumerate(runner.series):
            if series.benchmark == benchmark and only_runner in (None, runner.name):
                for number, run in enumerate(series.runs):
                    yield _Value(runner_history.positions[runner.runs[run].commit], runner.name, index, number)
