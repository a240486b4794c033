"""Gives the history's changes their verdicts from the paired test."""

import dataclasses
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import NamedTuple

from tazza_gate.history import Change
from tazza_gate.history.opening import mark_open
from tazza_gate.metrics import MEMORY
from tazza_gate.nightly.alerts import Alerts
from tazza_gate.nightly.confirming import PairedTest, RangeResult, gate_unit
from tazza_gate.nightly.matching import RunnerHistory, as_cost
from tazza_gate.nightly.state import TRIES, Finding
from tazza_gate.saved import naming
from tazza_gate.system import figures


class _Due(NamedTuple):
    change: Change
    unsettled: list[Finding]  # its findings from earlier nights, which tonight's replace


def judge_changes(alerts: Alerts, paired_test: PairedTest | None, save: Callable[[], None]) -> None:
    """Give a finding to each slowdown that is new, has grown or is still unsettled. Call `save` after each range."""
    by_range = defaultdict(list)
    for due in _due(alerts, can_test=paired_test is not None):
        by_range[alerts.history.widened(due.change)].append(due)
    for (good, bad), group in sorted(by_range.items()):
        units = {due.change.benchmark: due.change.unit for due in group}
        result = paired_test.examine(good, bad, units) if paired_test else None
        for due in group:
            findings = result.findings_of(due.change.benchmark) if result else []
            slowdowns = [finding for finding in findings if finding.ratio > 1]
            if not slowdowns:
                slowdowns = [unconfirmed := _unconfirmed(due, result)]
                unconfirmed.dependencies = alerts.state.changed_dependencies(unconfirmed.good, unconfirmed.bad)
            for finding in slowdowns:
                finding.seen = as_cost(due.change).ratio
                alerts.add(finding, replacing=due.unsettled)
        save()


def _due(alerts: Alerts, can_test: bool) -> Iterator[_Due]:
    """Yield the changes to judge tonight.

    Those that the history puts down to the machine are among them: the code may have changed at the same time, and
    the paired test runs both commits on one machine.
    """
    history, matches = alerts.history, alerts.history.match(alerts.state.findings)
    open_changes = [change for change in history.changes() if change.open]
    for change in [*open_changes, *(_lasting_machine_slowdowns(history) if can_test else ())]:
        findings = [match.finding for match in matches if match.change is change]
        unsettled = [finding for finding in findings if finding.paired in (None, "undecided")]
        is_worth_a_try = can_test and any(finding.tries_left for finding in unsettled)
        has_lost_its_excuse = change.open and any(finding.excused for finding in unsettled)
        if not findings or alerts.has_grown(change, findings) or is_worth_a_try or has_lost_its_excuse:
            yield _Due(change, unsettled)


def _lasting_machine_slowdowns(history: RunnerHistory) -> Iterator[Change]:
    """Yield the changes of the machine that would be open if they were the code's."""
    for changes in history.changes_by_judged_series():
        copies = [dataclasses.replace(change, open=False) for change in changes]
        mark_open(copies, history.threshold)
        yield from (
            change for change, copy in zip(changes, copies, strict=True) if copy.open and change.kind == "machine"
        )


def _unconfirmed(due: _Due, result: RangeResult | None) -> Finding:
    """Make the finding for a change that the paired test refuted, left undecided or did not time."""
    change, name = due.change, due.change.benchmark
    finding = Finding(name, change.good, change.bad, *as_cost(change), None)
    finding.excused = change.kind == "machine"
    if not result:
        return finding
    finding.note = result.error and f"no paired test: {result.error}"
    judged = result.verdicts.get(name)
    if result.was_not_timed(name):
        finding.tries_left = max(max((old.tries_left for old in due.unsettled), default=TRIES) - 1, 0)
    elif not result.is_undecided(name, change.unit):
        finding.tries_left = 0
    if name.endswith(naming.OF_MEMORY) and judged and judged.memory:
        is_open = judged.verdict == "inconclusive" or MEMORY.name in judged.causes
        finding.paired = "undecided" if is_open else "refuted"
        finding.note = None if is_open else "side by side, it does not rise by as much as the gate would fail"
    # The gate does not judge a scenario's tensors, so it can name a commit for a change in those, but not refute it.
    elif judged and judged.ratio and (judged.value or gate_unit(change.unit) == "s"):
        finding.paired = "refuted" if judged.verdict in ("same", "faster") else "undecided"
        interval = figures.interval(judged.low, judged.high)
        finding.note = f"side by side, the commits differ by {figures.change(judged.ratio)} ({interval})"
    if result.untraced_slowdown(name, change.unit):
        finding.excused = False
    return finding
