"""The report of `tazza bisect`."""

from collections.abc import Iterator

from tazza_gate.paired.bisect import Bisection, Slowdown
from tazza_gate.report import wording
from tazza_gate.report.outline import SMALL_SUITE
from tazza_gate.result import Benchmark
from tazza_gate.system import figures, text

MOST_ROWS = 20  # of a large suite. A longer list is not read
RANGES = {
    "spread": "the slowdown is spread over them, and none is to blame alone",
    "untestable": "all but the last do not build or run, so it may be any of them",
    "unclear": "the timings could not tell them apart; raise --budget, or use a quieter machine",
}
HEADLINES = {
    "pass": "Nothing got slower, so no commit is named.",
    "inconclusive": "Inconclusive: no slowdown was confirmed, so no commit is named.",
    "broken": "Broken: the good and the bad commit must both build and run.",
    "regression": "Regression.",
}


def lines(found: Bisection) -> Iterator[str]:
    yield f"From {str(found.good.commit)[:10]} to {str(found.bad.commit)[:10]}, in {found.gates} gate(s):"
    yield from _verdicts(found.benchmarks)
    groups: dict[str, list[Slowdown]] = {}
    for slowdown in found.slowdowns:
        groups.setdefault(_culprit(slowdown, found), []).append(slowdown)
    for culprit, slowdowns in groups.items():
        yield from ("", culprit)
        for one in slowdowns:
            interval = f" ({figures.change(one.low)} to {figures.change(one.high)})" if one.low else ""
            change = wording.value_change(one.value) if one.value else figures.change(one.ratio)
            yield f"  {one.benchmark}  {one.quantity} {change}{interval} against {one.base[:10]}"
        if changes := wording.dependencies(slowdowns[0].dependencies):
            yield f"  Dependencies: {changes}"
    yield ""
    yield from (f"skipped {commit[:10]} {found.subjects[commit]}: {why}" for commit, why in found.skipped.items())
    yield from (f"warning: {warning}" for warning in dict.fromkeys(found.warnings))
    for error in found.errors:
        yield from text.lines(f"error: {error}")
    yield HEADLINES[found.verdict]


def _verdicts(benchmarks: list[Benchmark]) -> Iterator[str]:
    """A line for each benchmark, or for the gravest of a large suite."""
    shown, rest = benchmarks, []
    if len(benchmarks) > SMALL_SUITE:
        ranked = sorted(benchmarks, key=wording.rank)
        shown = [each for each in ranked[:MOST_ROWS] if each.verdict != "same"]
        rest = ranked[len(shown) :]
    for each in shown:
        yield f"  {each.name}  {wording.label(each)}  {wording.cells(each).change}".rstrip()
    if rest:
        yield f"  Not listed: {wording.tally(rest)}. --json FILE writes the whole list."


def _culprit(slowdown: Slowdown, found: Bisection) -> str:
    if slowdown.commit:
        return f"Commit {slowdown.commit[:10]}: {found.subjects[slowdown.commit]}"
    span = f"{slowdown.base[:10]}..{slowdown.commits[-1][:10]}"
    return f"The {len(slowdown.commits)} commits {span}: {RANGES[slowdown.kind]}"
