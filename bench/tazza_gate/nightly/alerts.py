"""Keeps a runner's findings, so that each change is judged once and each regression is reported once."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from tazza_gate.history import Change
from tazza_gate.nightly.matching import RunnerHistory, Span
from tazza_gate.nightly.state import AlertState, Finding


@dataclass(frozen=True)
class Alerts:
    history: RunnerHistory
    state: AlertState

    def unjudged(self) -> Iterator[Change]:
        """Yield the history's open changes that have no finding yet, or have grown by the threshold since."""
        matches = self.history.match(self.state.findings)
        for change in self.history.changes():
            findings = [match.finding for match in matches if match.change is change]
            if change.open and (not findings or change.low > _judged_ratio(findings) * (1 + self.history.threshold)):
                yield change

    def unreported(self) -> list[Finding]:
        """List the regressions that no night has reported, if their commits are still on the branch."""
        regressions = [finding for finding in self.state.findings if finding.is_regression]
        return [finding for finding in regressions if not finding.reported and self.history.span(finding)]

    def add(self, new: Finding) -> None:
        """Record a finding, in place of the vaguer ones that it overlaps. One that is known already is not added."""
        span = self.history.span(new)
        assert span
        new.reported = self._was_reported_before_a_rebase(new)
        for old in self._overlapping(new, span):
            has_same_commits = self.history.span(old) == span
            if old.paired == "confirmed" and (has_same_commits or new.paired != "confirmed"):
                old.seen = max(old.seen, new.seen)
                if has_same_commits or new.paired == "refuted":
                    return
            elif not old.named:
                self.state.findings.remove(old)
                is_no_worse = new.low <= old.ratio * (1 + self.history.threshold)
                if old.reported and old.is_regression and is_no_worse:
                    new.reported = True
        self.state.findings.append(new)

    def _overlapping(self, new: Finding, span: Span) -> list[Finding]:
        """List the findings of the same benchmark and direction whose commits overlap `span`."""
        return [
            old
            for old in self.state.findings
            if old.benchmark == new.benchmark and (old.ratio > 1) == (new.ratio > 1)
            if (old_span := self.history.span(old)) and old_span.overlaps(span)
        ]

    def _was_reported_before_a_rebase(self, new: Finding) -> bool:
        return any(
            old.reported and old.authored and (old.benchmark, old.authored) == (new.benchmark, new.authored)
            for old in self.state.findings
            if not self.history.span(old)
        )


def _judged_ratio(findings: list[Finding]) -> float:
    """How much of a change its findings account for: their sum, or its size in the history when it was judged."""
    return max(math.prod(finding.ratio for finding in findings), *(finding.seen for finding in findings))
