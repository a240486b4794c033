"""Decides what is worth an alert, by putting the night's commits and the history's changes to the paired test."""

from collections import defaultdict
from collections.abc import Iterator

from tazza_gate.history import Change
from tazza_gate.history.data import COSTS
from tazza_gate.nightly.alerts import Alerts
from tazza_gate.nightly.confirming import PairedTest, RangeResult, Units
from tazza_gate.nightly.state import Finding
from tazza_gate.system import figures
from tazza_gate.system.text import first_few


def judge_commits(alerts: Alerts, paired_test: PairedTest, since: str, tip: str, units: Units) -> Iterator[str]:
    """Pair `tip` with each benchmark's base, which is `since` unless the benchmark has missed a night. Yield warnings.

    This does not wait for the history, which needs some nights to see a step, and misses one that noise hides.
    """
    bases, positions = alerts.state.bases, alerts.history.positions

    def pair_with(base: str, benchmarks: list[str]) -> Iterator[str]:
        result = paired_test.examine(base, tip, {name: units[name] for name in benchmarks})
        for finding in result.findings:
            alerts.add(finding)
        bases.update({name: tip for name in benchmarks if not result.was_not_timed(name)})
        yield from _warnings(result, base, tip)

    starts = {name: bases.get(name, since) for name, unit in units.items() if unit in COSTS}
    by_base = defaultdict(list)
    for name, base in starts.items():
        if base != tip:
            by_base[base].append(name)
    for base, benchmarks in by_base.items():
        yield from pair_with(base, benchmarks)

    # If a later base works, the old one was to blame. If not, the test is made up for on another night.
    untimed = [name for benchmarks in by_base.values() for name in benchmarks if bases.get(name) != tip]
    if since != tip and (behind := [name for name in untimed if positions[starts[name]] < positions[since]]):
        yield from pair_with(since, behind)
    if waiting := [name for name in untimed if bases.get(name) != tip]:
        oldest = min((starts[name] for name in waiting), key=positions.__getitem__)
        bases.update(dict.fromkeys(waiting, oldest))  # so that one gate will do for them all


def _warnings(result: RangeResult, base: str, tip: str) -> Iterator[str]:
    with_finding = {result.verdicts[finding.benchmark].name for finding in result.findings}
    undecided = {judged.name for judged in result.verdicts.values() if judged.verdict != "same"} - with_finding
    if not result.verdicts:
        why = result.error or "no test matches a benchmark"
        yield f"{base[:10]}..{tip[:10]} had no paired test, so only the history can show a slowdown: {why}"
    elif undecided:
        yield f"the paired test settled nothing for {len(undecided):,} benchmark(s): {first_few(sorted(undecided))}"


def judge_changes(alerts: Alerts, paired_test: PairedTest | None) -> Iterator[None]:
    """Give each open change in the history a finding. Yield after each range, so that the caller can save the state."""
    by_range = defaultdict(list)
    for change in alerts.unjudged():
        by_range[alerts.history.widened(change)].append(change)
    for (good, bad), changes in sorted(by_range.items()):
        units = {change.benchmark: change.unit for change in changes}
        result = paired_test.examine(good, bad, units) if paired_test else RangeResult()
        for change in changes:
            confirmed = [found for found in result.findings if found.benchmark == change.benchmark and found.ratio > 1]
            for finding in confirmed or [_unconfirmed(change, result)]:
                finding.seen = change.ratio
                alerts.add(finding)
        yield


def _unconfirmed(change: Change, result: RangeResult) -> Finding:
    """Make the finding for a change that the paired test refuted, left undecided or did not time."""
    finding = Finding(change.benchmark, change.good, change.bad, change.ratio, change.low, change.high, paired=None)
    finding.note = result.error and f"no paired test: {result.error}"
    # The gate measures memory in its own way, so it can name a commit for a change in bytes, but not refute it.
    if change.unit != "bytes" and (judged := result.verdicts.get(change.benchmark)) and judged.ratio:
        finding.paired = "refuted" if judged.verdict in ("same", "faster") else "undecided"
        interval = figures.interval(judged.low, judged.high)
        finding.note = f"side by side, the commits differ by {figures.change(judged.ratio)} ({interval})"
    return finding
