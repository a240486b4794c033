"""The report on standard output. It ends with the open regressions and the verdict, which stay on screen."""

import itertools
from collections.abc import Iterator
from datetime import date
from operator import attrgetter

from tazza_gate.history.data import Change, History, Runner
from tazza_gate.history.silence import SILENCE
from tazza_gate.report.history_wording import (
    ENVIRONMENT,
    UNSETTLED,
    caveats,
    doubt,
    environment_changes,
    kind,
    levels,
    other_changes,
    remarks,
    short,
    weight,
)
from tazza_gate.system import figures, text
from tazza_gate.system.console import Console, Line
from tazza_gate.system.text import first_few

SHOWN = 8  # changes at one commit, and warnings


def show(history: History, everything: bool) -> None:
    """Print the report. `everything` lifts the limits on how many changes and warnings it lists."""
    Console().show((text.line(line), style) for line, style in _report(history, None if everything else SHOWN))


def _report(history: History, limit: int | None) -> Iterator[Line]:
    for runner in history.runners:
        yield _description(runner), ""
    sections = {
        "Other changes": other_changes(history),
        ENVIRONMENT: environment_changes(history),
        UNSETTLED: history.unsettled,
        "Open regressions": [change for change in history.changes if change.open],
    }
    for title, section in sections.items():
        largest = {change.runner: weight(change) for change in sorted(section, key=weight)}
        for runner in sorted(history.runners, key=lambda runner: -largest.get(runner.name, 0)):
            if changes := [each for each in section if each.runner == runner.name]:
                yield "", ""
                yield title + (f" on {runner.name}" if runner.name else ""), "bold"
                by_run = [
                    sorted(group, key=weight, reverse=True)
                    for _, group in itertools.groupby(changes, attrgetter("run"))
                ]
                if title != "Other changes":
                    by_run.sort(key=lambda group: weight(group[0]), reverse=True)
                for group in by_run:
                    yield from _commit(group, runner, limit)
    yield "", ""
    warnings = history.warnings[: limit and 5 * limit]
    yield from ((f"Warning: {warning}", "yellow") for warning in warnings)
    if hidden := len(history.warnings) - len(warnings):
        yield f"... and {hidden:,} more warnings; --all lists them", "yellow"
    latest = max((run.date[:10] for runner in history.runners for run in runner.runs if run.date), default=None)
    if latest and date.today() - date.fromisoformat(latest) > SILENCE:
        yield f"The latest result is dated {latest}, so this is how things stood then.", "yellow"
    yield _verdict(history)


def _description(runner: Runner) -> str:
    calibration = list(dict.fromkeys(series.benchmark for series in runner.series if series.calibration))
    if paired := sum(series.paired for series in runner.series):
        machine = f"{paired:,} measured in pairs, which cancels the machine."
    elif calibration:
        machine = f"Calibration: {first_few(calibration)}."
    elif any(run.hardware for run in runner.runs):
        machine = "No calibration, so a busy machine looks like slower code."
    else:
        machine = "No calibration or hardware is recorded, so a change may be the machine's."
    counts = f"{len(runner.runs):,} run(s), {len(runner.series):,} series."
    return f"{runner.name}: {counts} {machine}".removeprefix(": ")


def _commit(changes: list[Change], runner: Runner, limit: int | None) -> Iterator[Line]:
    yield f"  {short(changes[0].commit)}  {(changes[0].date or '')[:10]}".rstrip(), "bold"
    for change in changes[:limit]:
        style = "red" if change.open else "green" if change.harm < 0 and change.is_of_code else ""
        yield f"    {kind(change):7} {figures.change(change.shown_ratio):>7}  {change.benchmark}", style
        yield f"{'':21}{'; '.join(_details(change, runner))}", "dim"
    if rest := changes[len(changes[:limit]) :]:
        ratios = sorted(change.shown_ratio for change in rest)
        sizes = f"{figures.change(ratios[0])} to {figures.change(ratios[-1])}"
        yield f"    ... and {len(rest):,} more, of {sizes}; --all lists them", ""


def _details(change: Change, runner: Runner) -> Iterator[str]:
    yield levels(change)
    yield f"95% interval {figures.change(change.low)} to {figures.change(change.high)}"
    if change.confidence is not None:
        but = f" (but {'; '.join(caveats(change))})" if caveats(change) else ""
        yield f"confidence {figures.confidence(change.confidence)}{but}"
    if change.paired:
        yield f"{change.paired} in the paired test"
    if change.last_run != change.run:
        yield f"until {short(change.last_commit)}"
    else:
        yield f"within {short(change.good)}..{short(change.bad)}"
    yield from remarks(change, runner)


def _verdict(history: History) -> Line:
    if history.verdict == "inconclusive":
        return f"Inconclusive: {doubt(history)}.", "bold yellow"
    regressions = [change for change in history.changes if change.open]
    others = f"{len(history.changes) - len(regressions):,} other change(s)"
    if slower := [change for change in environment_changes(history) if change.harm > 0]:
        others += f", of which {len(slower):,} for the worse by the environment"
    if not regressions:
        return f"No open regression over {figures.share(history.threshold)}; {others}.", "bold green"
    commits = len({change.commit for change in regressions})
    worst = max(regressions, key=weight)
    largest = (
        f" The largest is {figures.change(worst.shown_ratio)}, in {worst.benchmark:.120}." if regressions[1:] else ""
    )
    return f"{len(regressions):,} open regression(s), from {commits:,} commit(s); {others}.{largest}", "bold red"
