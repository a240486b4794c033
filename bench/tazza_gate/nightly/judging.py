"""Decides what is worth an alert: the paired test on the night's commits, and on what the history finds."""

import itertools
from collections.abc import Iterator, Mapping

from tazza_gate.history.data import COSTS, Paired
from tazza_gate.nightly.alerts import Alerts, Suspect
from tazza_gate.nightly.ledger import Finding
from tazza_gate.nightly.paired import Compare, Outcome, examine
from tazza_gate.system import figures
from tazza_gate.system.git import Repository
from tazza_gate.system.text import first_few


def sweep(
    alerts: Alerts, repository: Repository, compare: Compare, since: str, tip: str, units: Mapping[str, str | None]
) -> Iterator[str]:
    """Pairs `tip` with each benchmark's base, which is `since` unless the benchmark has missed a night.

    The history needs some nights to see a step, and more noise than the step hides it. Yields warnings.
    """
    bases = alerts.ledger.bases
    groups: dict[str, dict[str, str | None]] = {}
    for name, unit in units.items():
        if unit in COSTS and (base := bases.get(name, since)) != tip:
            groups.setdefault(base, {})[name] = unit
    thwarted: dict[str, str] = {}
    for base, own in groups.items():
        outcome = examine(repository, compare, base, tip, own)
        yield from _record(alerts, outcome, base, tip)
        bases |= {name: tip for name in own if not outcome.was_thwarted(name)}
        thwarted |= {name: base for name in own if outcome.was_thwarted(name)}

    # If a later base works, the old one was to blame. If not, the test is made up for on another night.
    late = {name: units[name] for name, base in thwarted.items() if alerts.places[base] < alerts.places[since]}
    if late and since != tip:
        outcome = examine(repository, compare, since, tip, late)
        yield from _record(alerts, outcome, since, tip)
        bases |= {name: tip for name in late if not outcome.was_thwarted(name)}
    if waiting := {name: base for name, base in thwarted.items() if bases.get(name) != tip}:
        bases |= dict.fromkeys(waiting, min(waiting.values(), key=alerts.places.__getitem__))  # one gate for them all


def _record(alerts: Alerts, outcome: Outcome, base: str, tip: str) -> Iterator[str]:
    for finding in outcome.findings:
        alerts.add(finding)
    found = {outcome.verdicts[each.benchmark].name for each in outcome.findings}
    undecided = {each.name for each in outcome.verdicts.values() if each.verdict != "same"} - found
    if not outcome.verdicts:
        why = outcome.error or "no test matches a benchmark"
        yield f"{base[:10]}..{tip[:10]} had no paired test, so only the history can show a slowdown: {why}"
    elif undecided:
        yield f"the paired test settled nothing for {len(undecided):,} benchmark(s): {first_few(sorted(undecided))}"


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
        note = (
            f"side by side, the commits differ by {figures.change(own.ratio)} ({figures.interval(own.low, own.high)})"
        )
    return [
        Finding(change.benchmark, change.good, change.bad, change.ratio, change.low, change.high, paired, note=note)
    ]
