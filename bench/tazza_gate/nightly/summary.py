"""What a night did and found, as data, as JSON and as lines for the terminal."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field
from typing import Literal

from tazza_gate.history import Change
from tazza_gate.metrics import METRICS, TYPICAL_CALL, VALUE
from tazza_gate.nightly.state import Finding, UndecidedRange
from tazza_gate.report import wording
from tazza_gate.system import figures, text

FORMAT = 1
MAX_PROBLEM_CHARACTERS = 1000  # a problem is one line on the dashboard, and is stored with the results
EVIDENCE = {
    "confirmed": "confirmed by the paired test",
    "undecided": "the paired test was undecided",
    None: "seen in the history alone",
}


def first_line(problem: str) -> str:
    """Shorten a warning or an error for the dashboard."""
    return problem.partition("\n")[0][:MAX_PROBLEM_CHARACTERS]


def first_and_last_lines(error: str) -> str:
    """Shorten an error to one line. Where a log follows the message, its last line has the cause."""
    first, *rest = error.strip().splitlines() or [""]
    return " ".join([first, *rest[-1:]])


def remarks(finding: Finding) -> Iterator[str]:
    """Say what is known of a finding beside its size: the metric, the dependencies that changed, and its note."""
    if finding.cause not in (None, TYPICAL_CALL.name, VALUE.name):
        yield METRICS[finding.cause].label
    if finding.dependencies:
        yield f"dependencies: {wording.dependencies(finding.dependencies)}"
    if finding.note:
        yield finding.note


def regression_lines(findings: list[Finding], subjects: Mapping[str, str]) -> Iterator[str]:
    """List regressions under their commits or ranges, the largest first. `subjects` are by commit."""
    groups = defaultdict(list)
    for finding in sorted(findings, key=lambda finding: -finding.ratio):
        commit = f"Commit {finding.bad[:10]}: {subjects.get(finding.bad, '')}"
        groups[commit if finding.named else f"Within {finding.good[:10]}..{finding.bad[:10]}"].append(finding)
    for heading, group in groups.items():
        yield f"  {heading}"
        for finding in group:
            interval = f"{figures.change(finding.low)} to {figures.change(finding.high)}"
            yield f"    {figures.change(finding.ratio):>7}  {finding.benchmark}"
            yield f"{'':13}{'; '.join([interval, EVIDENCE[finding.paired], *remarks(finding)])}"


@dataclass
class NightSummary:
    measured: list[str] = field(default_factory=list)  # commits, oldest first
    left: list[str] = field(default_factory=list)  # the commits that the budget has left for the next night
    new: dict[str, list[Finding]] = field(default_factory=dict)  # regressions, by runner
    open: list[Change] = field(default_factory=list)  # on every runner in the store
    subjects: dict[str, str] = field(default_factory=dict)  # of the new regressions' commits
    site: str | None = None  # the dashboard's file
    warnings: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    undecided: dict[str, list[UndecidedRange]] = field(default_factory=dict)  # to be tried again, by runner
    doubt: str | None = None  # what in the history looks worse, but is neither an open regression nor ruled out

    @property
    def verdict(self) -> Literal["pass", "regression", "broken"]:
        """A regression comes before an error, because it is reported only once."""
        return "regression" if self.new else "broken" if self.errors else "pass"

    def to_json(self) -> dict[str, object]:
        new = [{"runner": runner, **asdict(finding)} for runner, findings in self.new.items() for finding in findings]
        undecided = [{"runner": runner, **asdict(each)} for runner, ranges in self.undecided.items() for each in ranges]
        return {
            "format": FORMAT,
            "verdict": self.verdict,
            **asdict(self),
            "new": new,
            "undecided": undecided,
        }

    def lines(self) -> Iterator[str]:
        yield f"Measured {len(self.measured):,} commit(s)." if self.measured else "No commit was measured."
        if self.left:
            commits = text.first_few([commit[:10] for commit in self.left])
            yield f"The night's budget ran out, so {len(self.left):,} commit(s) are left for the next: {commits}"
        for runner, findings in self.new.items():
            yield from ("", f"New on {runner}", *regression_lines(findings, self.subjects))
        yield ""
        yield from (f"warning: {warning}" for warning in dict.fromkeys(self.warnings))
        for error in self.errors:
            yield from text.lines(f"error: {error}")
        yield f"Dashboard: {self.site}"
        count = sum(map(len, self.new.values()))
        headlines = {"pass": "Nothing new", "regression": f"{count:,} new regression(s)", "broken": "Broken"}
        ending = f"{headlines[self.verdict]}; {len(self.open):,} open in all."
        if undecided := sum(map(len, self.undecided.values())):
            ending += f" {undecided:,} undecided, to be tried again."
        yield f"{ending} Inconclusive: {self.doubt}." if self.doubt else ending
