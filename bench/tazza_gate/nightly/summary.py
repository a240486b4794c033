"""What a night did and found, as data, as JSON and as lines for the terminal."""

import dataclasses
import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

from tazza_gate.history import Change
from tazza_gate.nightly.state import Finding
from tazza_gate.system import figures, text

FORMAT = 1
EVIDENCE = {
    "confirmed": "confirmed by the paired test",
    "undecided": "seen in the history; the paired test was undecided",
    None: "seen in the history alone",
}


@dataclass
class NightSummary:
    measured: list[str] = field(default_factory=list)  # commits, oldest first
    new: dict[str, list[Finding]] = field(default_factory=dict)  # regressions, by runner
    open: list[Change] = field(default_factory=list)  # on every runner in the store
    subjects: dict[str, str] = field(default_factory=dict)  # of the new regressions' commits
    site: str | None = None  # the dashboard's file
    warnings: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)

    @property
    def verdict(self) -> Literal["pass", "regression", "broken"]:
        """A regression comes before an error, because it is reported only once."""
        return "regression" if self.new else "broken" if self.errors else "pass"

    def to_json(self) -> dict[str, object]:
        new = [{"runner": runner, **vars(finding)} for runner, findings in self.new.items() for finding in findings]
        return {"format": FORMAT, "verdict": self.verdict, **dataclasses.asdict(self), "new": new}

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
        yield f"{headlines[self.verdict]}; {len(self.open):,} open in all."

    def _regression_lines(self, findings: list[Finding]) -> Iterator[str]:
        ordered = sorted(findings, key=lambda finding: (self._commit_heading(finding), -finding.ratio))
        for heading, group in itertools.groupby(ordered, self._commit_heading):
            yield f"  {heading}"
            for finding in group:
                interval = f"{figures.change(finding.low)} to {figures.change(finding.high)}"
                yield f"    {figures.change(finding.ratio):>7}  {finding.benchmark}"
                yield f"{'':13}{'; '.join(filter(None, [interval, EVIDENCE[finding.paired], finding.note]))}"

    def _commit_heading(self, finding: Finding) -> str:
        if finding.named:
            return f"Commit {finding.bad[:10]}: {self.subjects.get(finding.bad, '')}"
        return f"Within {finding.good[:10]}..{finding.bad[:10]}"
