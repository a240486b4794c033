"""What a night did and found, as data, as JSON and as lines for the terminal."""

import itertools
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from typing import Literal

from tazza_gate.history import Change
from tazza_gate.metrics import METRICS, TYPICAL_CALL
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


def remarks(finding: Finding) -> Iterator[str]:
    """Say what is known of a finding beside its size: the metric, the dependencies that changed, and its note."""
    if finding.cause not in (None, TYPICAL_CALL.name):
        yield METRICS[finding.cause].label
    if finding.dependencies:
        yield f"dependencies: {wording.dependencies(finding.dependencies)}"
    if finding.note:
        yield finding.note


@dataclass
class NightSummary:
    measured: list[str] = field(default_factory=list)  # commits, oldest first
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
        for runner, findings in self.new.items():
            yield from ("", f"New on {runner}", *self._regression_lines(findings))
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

    def _regression_lines(self, findings: list[Finding]) -> Iterator[str]:
        ordered = sorted(findings, key=lambda finding: (self._commit_heading(finding), -finding.ratio))
        for heading, group in itertools.groupby(ordered, self._commit_heading):
            yield f"  {heading}"
            for finding in group:
                interval = f"{figures.change(finding.low)} to {figures.change(finding.high)}"
                yield f"    {figures.change(finding.ratio):>7}  {finding.benchmark}"
                yield f"{'':13}{'; '.join([interval, EVIDENCE[finding.paired], *remarks(finding)])}"

    def _commit_heading(self, finding: Finding) -> str:
        if finding.named:
            return f"Commit {finding.bad[:10]}: {self.subjects.get(finding.bad, '')}"
        return f"Within {finding.good[:10]}..{finding.bad[:10]}"
