"""Decides what is worth an alert: the paired test on the night's commits, and on what the history finds."""

import itertools
from collections.abc import Iterator, Mapping

from tazza_gate.history.data import COSTS
from tazza_gate.history.series import some
from tazza_gate.nightly.alerts import Alerts, Suspect
from tazza_gate.nightly.ledger import Finding, Paired
from tazza_gate.nightly.paired import Compare, Outcome, examine
from tazza_gate.report import figures
from tazza_gate.sides.git import Repository


def sweep(
    alerts: Alerts, repository: Repository, compare: Compare, good: str, bad: str, units: Mapping[str, str | None]
) -> Iterator[str]:
    """The history needs some nights to see a step, and more noise than the step hides it. Yields warnings."""
    outcome = examine(repository, compare, good, bad, {name: unit for name, unit in units.items() if unit in COSTS})
    for finding in outcome.findings:
        alerts.add(finding)
    found = {outcome.verdicts[each.benchmark].name for each in outcome.findings}
    undecided = {own.name for own in outcome.verdicts.values() if own.verdict != "same"} - found
    if not outcome.verdicts:
        why = outcome.error or "no test matches a benchmark"
        yield f"the new commits had no paired test, so only the history can show a slowdown: {why}"
    elif undecided:
        yield f"the paired test settled nothing for {len(undecided):,} benchmark(s): {some(sorted(undecided))}"


def judge(alerts: Alerts, repository: Repository, compare: Compare | None) -> Iterator[None]:
    """Gives each open change a finding. It yields after each range, so that the caller can save what is settled."""
    suspects = sorted(alerts.suspects(), key=lambda each: (each.good, each.bad))
    for (good, bad), group in itertools.groupby(suspects, lambda each: (each.good, each.bad)):
        own = list(group)
        units = {each.change.benchmark: each.change.unit for each in own}
        outcome = examine(repository, compare, good, bad, units) if compare else Outcome()
        for suspect in own:
            for finding in _findings(suspect, outcome):
                finding.seen = suspect.change.ratio
                alerts.add(finding)
        yield


def _findings(suspect: Suspect, outcome: Outcome) -> list[Finding]:
    change = suspect.change
    if confirmed := [each for each in outcome.findings if each.benchmark == change.benchmark and each.ratio > 1]:
        return confirmed
    paired: Paired | None = None
    note = outcome.error and f"no paired test: {outcome.error}"
    # The gate measures memory in its own way, so it can name a commit for a change in bytes, but not refute it.
    if change.unit != "bytes" and (own := outcome.verdicts.get(change.benchmark)) and own.ratio:
        paired = "undecided" if own.verdict not in ("same", "faster") else "refuted"
        note = f"side by side, the commits differ by {figures.change(own.ratio)} ({figures.interval(own)})"
    return [
        Finding(change.benchmark, change.good, change.bad, change.ratio, change.low, change.high, paired, note=note)
    ]
