"""Keeps a runner's findings, so that each change is judged once and each regression is reported once."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from tazza_gate.history import Change
from tazza_gate.nightly.matching import RunnerHistory, as_cost
from tazza_gate.nightly.state import AlertState, Finding
from tazza_gate.nightly.trailers import test_for_the_same_work
from tazza_gate.paired.matching import id_forms


@dataclass(frozen=True)
class Alerts:
    history: RunnerHistory
    state: AlertState

    def regressions(self) -> list[Finding]:
        """List the findings that are regressions, if their commits are still on the branch."""
        return [finding for finding in self.state.findings if finding.is_regression and self.history.span(finding)]

    def unreported(self) -> list[Finding]:
        return [finding for finding in self.regressions() if not finding.reported]

    def take_as_reported(self, others: Iterable[Finding]) -> None:
        """Count a test's regression as reported if that of asv's benchmark of the same work was, for the same commits.

        A project that has both may start to track its tests long after its asv suite.
        """
        reported = [each for each in others if each.reported and each.is_regression]
        known = {(test, each.good, each.bad) for each in reported for test in test_for_the_same_work(each.benchmark)}
        for finding in self.unreported():
            finding.reported = any((name, finding.good, finding.bad) in known for name in id_forms(finding.benchmark))

    def has_grown(self, change: Change, findings: list[Finding]) -> bool:
        """Whether a change is surely over the threshold above both its findings' sum and its size when last judged."""
        judged = max(math.prod(finding.ratio for finding in findings), *(finding.seen for finding in findings))
        return as_cost(change).low > judged * (1 + self.history.threshold)

    def add(self, new: Finding, replacing: Sequence[Finding] = ()) -> None:
        """Record a finding in place of `replacing` and the vaguer ones that it overlaps, unless it is known already.

        It counts as reported if one of those was, and it is no worse.
        """
        span = self.history.span(new)
        assert span
        new.reported, is_known = self._was_reported_before_a_rebase(new), False
        for old in [old for old in self.state.findings if old in replacing or self._overlaps(old, new)]:
            has_same_commits = self.history.span(old) == span
            if old.paired == "confirmed" and (has_same_commits or new.paired != "confirmed"):
                old.seen = max(old.seen, new.seen)
                is_known |= has_same_commits or new.paired == "refuted"
            elif not old.named:
                self.state.findings.remove(old)
                is_no_worse = new.low <= old.ratio * (1 + self.history.threshold)
                new.reported |= old.reported and old.is_regression and is_no_worse
        if not is_known:
            self.state.findings.append(new)

    def withdraw_undecided(self, benchmark: str, good: str, bad: str) -> None:
        """Remove the alert for a range that only looked slower, now that the paired test has settled it."""
        withdrawn = (benchmark, good, bad, "undecided")
        findings = self.state.findings
        findings[:] = [old for old in findings if (old.benchmark, old.good, old.bad, old.paired) != withdrawn]

    def _overlaps(self, old: Finding, new: Finding) -> bool:
        """Whether two findings have the same benchmark and direction, and some commits in common."""
        if (old.benchmark, old.ratio > 1) != (new.benchmark, new.ratio > 1):
            return False
        old_span, new_span = self.history.span(old), self.history.span(new)
        return bool(old_span and new_span and old_span.overlaps(new_span))

    def _was_reported_before_a_rebase(self, new: Finding) -> bool:
        return any(
            old.reported and old.authored and (old.benchmark, old.authored) == (new.benchmark, new.authored)
            for old in self.state.findings
            if not self.history.span(old)
        )
