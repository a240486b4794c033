"""Decides what is worth an alert, by putting ranges of commits to the paired test.

The ranges are tonight's commits, and those that earlier nights left undecided. A range stays in the runner's state
until the paired test has settled it.
"""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

from tazza_gate.metrics import MEMORY
from tazza_gate.nightly.alerts import Alerts
from tazza_gate.nightly.confirming import PairedTest, RangeResult, Units, cause_of, gate_unit
from tazza_gate.nightly.state import TRIES, Finding, UndecidedRange
from tazza_gate.result import Benchmark
from tazza_gate.system import figures
from tazza_gate.system.text import first_few

SLOWER_NIGHTS = 3  # a range that looks slower on so many nights is no accident of noise, even if no commit is found


@dataclass(frozen=True)
class RangeJudge:
    """Runs the paired test on ranges, and keeps the findings, bases and undecided ranges of one runner's state."""

    alerts: Alerts
    paired_test: PairedTest
    warn: Callable[[str], None]
    save: Callable[[], None]  # the state, so that a kill loses no more than one range's work

    def retry_undecided(self) -> None:
        """Put each undecided range to the paired test again."""
        by_commits = defaultdict(list)
        for undecided in self.alerts.state.undecided:
            by_commits[undecided.good, undecided.bad].append(undecided)
        for (good, bad), ranges in by_commits.items():
            result = self._examine(good, bad, {undecided.benchmark: undecided.unit for undecided in ranges})
            for undecided in ranges:
                if not self._needs_another_night(undecided, result):
                    self.alerts.state.undecided.remove(undecided)
            self.save()

    def judge_commits(self, since: str, tip: str, units: Units) -> None:
        """Pair `tip` with each benchmark's base, which is `since` unless the benchmark has missed a night.

        This does not wait for the history, which needs some nights to see a step, and misses one that noise hides.
        """
        state, positions = self.alerts.state, self.alerts.history.positions
        starts = {name: state.bases.get(name, since) for name, unit in units.items() if gate_unit(unit)}
        by_base: dict[str, dict[str, str | None]] = defaultdict(dict)
        for name, base in starts.items():
            if base != tip:
                by_base[base][name] = units[name]
        untimed = [name for base, group in by_base.items() for name in self._pair(base, tip, group)]

        # If a later base works, the old one may never run again, so the commits between the two are tried apart.
        if since != tip and (behind := [name for name in untimed if positions[starts[name]] < positions[since]]):
            for name in {*behind} - {*self._pair(since, tip, {name: units[name] for name in behind})}:
                state.undecided.append(UndecidedRange(name, units[name], starts[name], since))
                untimed.remove(name)
        if untimed:
            oldest = min((starts[name] for name in untimed), key=positions.__getitem__)
            state.bases.update(dict.fromkeys(untimed, oldest))  # so that one gate will do for them all
        self.save()

    def recheck_other_metrics(self, tip: str, units: Units) -> None:
        """Close the regressions that `tip` no longer has, of those in metrics that the history cannot show."""
        by_good = defaultdict(list)
        for finding in self.alerts.regressions():
            if not finding.shows_in_series and finding.reported and finding.benchmark in units:
                by_good[finding.good].append(finding)
        for good, findings in by_good.items():
            result = self.paired_test.compare(good, tip, {each.benchmark: units[each.benchmark] for each in findings})
            for finding in findings:
                judged = result.verdicts.get(finding.benchmark)
                finding.undone = judged is not None and _is_free_of(judged, finding)
            self.save()

    def _pair(self, base: str, tip: str, units: Units) -> list[str]:
        """Judge one range, and move its benchmarks' bases to `tip`. Return those that were not timed, which stay."""
        state, result = self.alerts.state, self._examine(base, tip, units)
        untimed = [name for name in units if result.was_not_timed(name)]
        for name in units.keys() - untimed:
            state.bases[name] = tip
            undecided = UndecidedRange(name, units[name], base, tip)
            if self._needs_another_night(undecided, result):
                self._keep(undecided)
        self.save()
        return untimed

    def _keep(self, new: UndecidedRange) -> None:
        """Add a range to the undecided ones. A noisy benchmark leaves one each night, so neighbours are joined.

        One that has looked slower stays as narrow as it is.
        """
        for old in self.alerts.state.undecided:
            if (old.benchmark, old.bad) == (new.benchmark, new.good) and not (old.slower_nights or new.slower_nights):
                old.bad = new.bad
                return
        self.alerts.state.undecided.append(new)

    def _needs_another_night(self, undecided: UndecidedRange, result: RangeResult) -> bool:
        """Count tonight's result towards the range, and raise or withdraw its alert."""
        name, good, bad = undecided.benchmark, undecided.good, undecided.bad
        if result.was_not_timed(name):
            undecided.tries_left -= 1
            return undecided.tries_left > 0
        if not result.is_undecided(name, undecided.unit):
            self.alerts.withdraw_undecided(name, good, bad)
            return False
        undecided.tries_left = TRIES
        if not (rest := result.untraced_slowdown(name, undecided.unit)):
            return True
        undecided.slower_nights += 1
        undecided.slowdown, undecided.cause = rest, cause_of(result.verdicts[name], undecided.unit)
        if undecided.slower_nights != SLOWER_NIGHTS:
            return True
        finding = undecided.as_finding(f"it looked slower on {SLOWER_NIGHTS} nights, but no commit could be named")
        finding.dependencies = self.alerts.state.changed_dependencies(good, bad)
        finding.tries_left = 0  # the range is tried again, and not the finding
        self.alerts.add(finding)
        # What is left beside a named commit is usually many small steps, which no further search would tell apart.
        return not result.findings_of(name)

    def _examine(self, good: str, bad: str, units: Units) -> RangeResult:
        """Put a range to the paired test, record what that confirms, and warn of what it leaves open."""
        result, commits = self.paired_test.examine(good, bad, units), f"{good[:10]}..{bad[:10]}"
        for finding in result.findings:
            self.alerts.add(finding)
        unsettled = {
            judged.name + (f" ({figures.change(judged.ratio)})" if judged.ratio else "")
            for name, judged in result.verdicts.items()
            if (judged.reached and not judged.ratio and not judged.value) or result.is_undecided(name, units[name])
        }
        if not result.verdicts:
            why = result.error or "the gate does not select any of its benchmarks"
            self.warn(f"{commits} had no paired test, so only the history can show a slowdown: {why}")
        elif unsettled:
            names = first_few(sorted(unsettled))
            self.warn(f"in {commits}, the paired test settled nothing for {len(unsettled):,} benchmark(s): {names}")
        return result


def _is_free_of(judged: Benchmark, finding: Finding) -> bool:
    """Whether the gate rules out a finding's rise. Memory can be back though the benchmark is still slower."""
    is_only_slower = judged.verdict == "slower" and MEMORY.name not in judged.causes and not judged.blocking
    return judged.verdict in ("same", "faster") or (finding.cause == MEMORY.name and is_only_slower)
