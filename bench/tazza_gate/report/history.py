"""The report on standard output. It ends with the open regressions and the verdict, which stay on screen."""

import itertools
import math
import re
from collections.abc import Iterator

from tazza_gate.history.data import COSTS, Change, History, Runner
from tazza_gate.history.detector import FEWEST
from tazza_gate.system import figures, text
from tazza_gate.system.console import Console, Line
from tazza_gate.system.text import first_few

SHOWN = 8  # changes at one commit, and warnings
SYMBOLS = {"seconds": "s", "bytes": "B"}


def show(history: History, everything: bool) -> None:
    Console().show((text.line(line), style) for line, style in _report(history, None if everything else SHOWN))


def _report(history: History, limit: int | None) -> Iterator[Line]:
    for runner in history.runners:
        yield _description(runner), ""
    for title, wanted in (("Other changes", False), ("Open regressions", True)):
        for runner in history.runners:
            if changes := [each for each in history.changes if each.runner == runner.name and each.open == wanted]:
                yield "", ""
                yield title + (f" on {runner.name}" if runner.name else ""), "bold"
                for _, group in itertools.groupby(changes, lambda change: change.run):
                    yield from _commit(sorted(group, key=lambda each: -abs(math.log(each.ratio))), limit)
    yield "", ""
    warnings = history.warnings[: limit and 5 * limit]
    yield from ((f"Warning: {warning}", "yellow") for warning in warnings)
    if hidden := len(history.warnings) - len(warnings):
        yield f"... and {hidden:,} more warnings; --all lists them", "yellow"
    yield _verdict(history)


def _description(runner: Runner) -> str:
    calibration = list(dict.fromkeys(series.benchmark for series in runner.series if series.calibration))
    if calibration:
        machine = f"Calibration: {first_few(calibration)}."
    elif any(run.hardware for run in runner.runs):
        machine = "No calibration, so a busy machine looks like slower code."
    else:
        machine = "No calibration or hardware is recorded, so a change may be the machine's."
    counts = f"{len(runner.runs):,} run(s), {len(runner.series):,} series."
    return f"{runner.name}: {counts} {machine}".removeprefix(": ")


def _commit(changes: list[Change], limit: int | None) -> Iterator[Line]:
    yield f"  {_short(changes[0].commit)}  {(changes[0].date or '')[:10]}".rstrip(), "bold"
    for change in changes[:limit]:
        style = "red" if change.open else "green" if change.ratio < 1 and change.kind != "machine" else ""
        yield f"    {change.kind:7} {figures.change(change.ratio):>7}  {change.benchmark}", style
        yield f"{'':21}{'; '.join(_details(change))}", "dim"
    if rest := changes[len(changes[:limit]) :]:
        ratios = sorted(change.ratio for change in rest)
        sizes = f"{figures.change(ratios[0])} to {figures.change(ratios[-1])}"
        yield f"    ... and {len(rest):,} more, of {sizes}; --all lists them", ""


def _details(change: Change) -> Iterator[str]:
    yield f"{_amount(change.before, change.unit)} to {_amount(change.after, change.unit)}"
    yield f"95% interval {figures.change(change.low)} to {figures.change(change.high)}"
    if change.confidence is not None:
        yield f"confidence {figures.confidence(change.confidence)}"
    if change.paired:
        yield f"{change.paired} in the paired test"
    if change.last_run != change.run:
        yield f"until {_short(change.last_commit)}"
    else:
        yield f"within {_short(change.good)}..{_short(change.bad)}"
    if change.reason:
        yield change.reason
    if change.ratio > 1 and change.kind != "machine" and not (change.open or change.paired) and change.unit in COSTS:
        yield "since undone, or its series has ended"


def _amount(value: float, unit: str | None) -> str:
    return figures.amount(value, SYMBOLS[unit]) if unit in SYMBOLS else f"{value:.3g} {unit or ''}".rstrip()


def _short(commit: str) -> str:
    return commit[:10] if re.fullmatch("[0-9a-f]{40,64}", commit) else commit[:80]


def _verdict(history: History) -> Line:
    if history.verdict == "inconclusive":
        return f"Inconclusive: no current series has the {FEWEST} results that it takes to see a change.", "bold yellow"
    regressions = [change for change in history.changes if change.open]
    others = f"{len(history.changes) - len(regressions):,} other change(s)"
    if not regressions:
        return f"No open regression over {figures.share(history.threshold)}; {others}.", "bold green"
    commits = len({change.commit for change in regressions})
    return f"{len(regressions):,} open regression(s), from {commits:,} commit(s); {others}.", "bold red"
