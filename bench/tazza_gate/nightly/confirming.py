"""Puts a range of commits to the gate's paired test, and finds the commits of what got slower."""

import dataclasses
import hashlib
import math
import os
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from tazza_gate.history import units as history_units
from tazza_gate.metrics import LEAST_TENSOR_RISES, MEMORY, METRICS, TYPICAL_CALL, VALUE, Cause, quantity_of, shown_time
from tazza_gate.nightly import steering, trailers
from tazza_gate.nightly.state import Estimate, Finding
from tazza_gate.nightly.steering import Rise
from tazza_gate.nightly.summary import first_and_last_lines
from tazza_gate.paired import bisect, matching
from tazza_gate.result import Benchmark, Dependency, Origin, Result, Value, Verdict
from tazza_gate.saved import naming
from tazza_gate.system import figures
from tazza_gate.system.errors import BadInput
from tazza_gate.system.git import Repository

RunGate = Callable[[str, str, Collection[str]], Result]  # runs one gate, from base to head, on these ids
Units = Mapping[str, str | None]  # series by name, each with its unit

WHY_NO_COMMIT = {
    "spread": "it is spread over these commits",
    "untestable": "the commits in between do not build or run",
    "unclear": "the timings could not tell the commits apart",
}


@dataclass
class RangeResult:
    """What the paired test says of a range of commits. Benchmarks go by the names of their series."""

    findings: list[Finding] = field(default_factory=list)  # slowdowns and speedups, all confirmed
    verdicts: dict[str, Benchmark] = field(default_factory=dict)  # between the range's ends
    error: str | None = None  # why there are none

    def findings_of(self, benchmark: str) -> list[Finding]:
        return [finding for finding in self.findings if finding.benchmark == benchmark]

    def was_not_timed(self, benchmark: str) -> bool:
        """Whether a failure kept the gate from timing the benchmark."""
        judged = self.verdicts.get(benchmark)
        return not judged.ratio and judged.verdict == "failed" if judged else self.error is not None

    def is_undecided(self, benchmark: str, unit: str | None) -> bool:
        """Whether the gate was inconclusive, or found a slowdown that the search did not trace in full."""
        judged = self.verdicts.get(benchmark)
        return bool(judged and (judged.verdict == "inconclusive" or self.untraced_slowdown(benchmark, unit)))

    def untraced_slowdown(self, benchmark: str, unit: str | None) -> Estimate | None:
        """The part of the difference between the ends that no finding explains, if that looks like a regression."""
        if not (judged := self.verdicts.get(benchmark)) or not judged.ratio:
            return None
        cause, is_slower = cause_of(judged, unit), judged.verdict == "slower"
        findings = [found for found in self.findings_of(benchmark) if found.ratio > 1]
        if cause == MEMORY.name:
            if not is_slower or cause not in judged.causes or findings:
                return None
            ratio = max(judged.memory[0].head, 1) / max(judged.memory[0].base, 1)
            return Estimate(ratio, ratio, ratio)
        traced = math.prod(found.ratio for found in findings if found.cause == cause)
        rest = Estimate(*((figure or judged.ratio) / traced for figure in (judged.ratio, judged.low, judged.high)))
        if is_slower and judged.causes != [MEMORY.name] and not findings:
            return rest
        is_over_threshold = rest.low > 1 + (judged.threshold or 0)
        return rest if is_over_threshold and (is_slower or judged.verdict == "inconclusive") else None


class _Confirmed(NamedTuple):
    """A slowdown that the search found, with what the gate that confirmed it said."""

    slowdown: bisect.Slowdown
    judged: Benchmark
    dependencies: list[Dependency]


@dataclass(frozen=True)
class PairedTest:
    """The gate and its bisection, for benchmarks that go by the names of their series."""

    repository: Repository
    run_gate: RunGate
    rises: Callable[[str, str, str], list[Rise]] = lambda *_: []  # of a series' steady values, from good to bad

    def compare(self, good: str, bad: str, units: Units) -> RangeResult:
        """Compare the two commits on these benchmarks."""
        ids = {name: naming.gate_ids(name) for name, unit in units.items() if gate_unit(unit)}
        if not ids:
            return RangeResult(error="no benchmark has a unit that says whether more is worse")
        ends = self._for(units)._compare_ends(good, bad, {each for candidates in ids.values() for each in candidates})
        result = RangeResult(error=next(map(first_and_last_lines, ends.errors), None))
        by_id = {key: judged for judged in ends.benchmarks for key in matching.id_forms(judged.name)}
        for name, candidates in ids.items():
            if judged := next(filter(None, map(by_id.get, candidates)), None):
                result.verdicts[name] = judged
        return result

    def examine(self, good: str, bad: str, units: Units) -> RangeResult:
        """Compare the two commits on these benchmarks, and search between them for the commit of each slowdown."""
        result = self.compare(good, bad, units)
        for benchmark, judged in result.verdicts.items():
            has_own_ratio = cause_of(judged, units[benchmark]) != MEMORY.name
            if judged.verdict == "faster" and (ratio := judged.ratio) and has_own_ratio:
                low, high = judged.low or ratio, judged.high or ratio
                result.findings.append(Finding(benchmark, good, bad, ratio, low, high, "confirmed"))
        for confirmed in self._for(units)._search(good, bad, result.verdicts, units):
            for benchmark, judged in result.verdicts.items():
                unit, slowdown = units[benchmark], confirmed.slowdown
                is_its_quantity = judged.value or gate_unit(unit) == METRICS[slowdown.quantity].unit
                if judged.name == slowdown.benchmark and is_its_quantity:
                    finding = self._finding(benchmark, unit, self._narrowed(benchmark, confirmed), bad)
                    _note_what_was_won_back(finding, judged, unit)
                    result.findings.append(finding)
        return result

    def _for(self, units: Units) -> "PairedTest":
        """Make the test in which a rate counts as its cost. To the gate, any value that rises gets worse."""
        rates = {name for name, unit in units.items() if history_units.direction(unit) < 0}

        def run_gate(base: str, head: str, tests: Collection[str]) -> Result:
            result = self.run_gate(base, head, tests)
            result.benchmarks = [_as_cost(each) if each.name in rates else each for each in result.benchmarks]
            return result

        return dataclasses.replace(self, run_gate=run_gate)

    def _compare_ends(self, good: str, bad: str, tests: Collection[str]) -> Result:
        """Run the gate, and then once more on the tests that it left inconclusive."""
        ends = self._try_gate(good, bad, tests)
        if inconclusive := [judged.name for judged in ends.benchmarks if judged.verdict == "inconclusive"]:
            second = self._try_gate(good, bad, inconclusive)
            again = {judged.name: judged for judged in second.benchmarks if judged.ratio}
            ends.benchmarks = [again.get(judged.name, judged) for judged in ends.benchmarks]
        return ends

    def _try_gate(self, good: str, bad: str, tests: Collection[str]) -> Result:
        try:
            return self.run_gate(good, bad, tests)
        except BadInput as error:
            return Result("paired", Origin(good), Origin(bad), errors=[str(error)])

    def _search(self, good: str, bad: str, verdicts: Mapping[str, Benchmark], units: Units) -> list[_Confirmed]:
        """Find the commits of the slowdowns. Only those that the steady values cannot place are bisected."""
        steered: dict[str, tuple[Benchmark, list[Rise]]] = {}
        by_commits: dict[tuple[str, str], list[Benchmark]] = defaultdict(list)
        for name, judged in verdicts.items():
            rises = self.rises(name, good, bad) if _is_in_series(judged, units[name]) else []
            if (suspects := steering.suspects(rises, judged.threshold or 0)) is not None:
                steered[judged.name] = judged, rises
                for rise in suspects:
                    by_commits[rise.commits].append(_with_size(judged, rise))
        steps = {commits: self._bisect(*commits, group) for commits, group in by_commits.items()}
        found = [each for confirmed in steps.values() for each in confirmed]
        unplaced = [judged for judged in verdicts.values() if judged.name not in steered]
        for name, (judged, rises) in steered.items():
            own = [
                (x, each.slowdown)
                for x in rises
                for each in steps.get(x.commits, ())
                if each.slowdown.benchmark == name
            ]
            if spread := _spread(judged, rises, {rise for rise, _ in own}, math.prod(step.ratio for _, step in own)):
                found.append(spread)
            elif not own:
                unplaced.append(judged)
        return [*found, *self._bisect(good, bad, unplaced)]

    def _bisect(self, good: str, bad: str, verdicts: Collection[Benchmark]) -> list[_Confirmed]:
        """Search for the commits at which the slower benchmarks got slower."""
        if not (slower := {judged.name: judged for judged in verdicts if judged.verdict in bisect.SLOWER}):
            return []
        gates: dict[tuple[str, str], list[Result]] = defaultdict(list)

        def compare(base: str, head: str) -> Result:
            ends = Result("paired", Origin(good), Origin(bad), list(slower.values()))
            result = self.run_gate(base, head, slower) if gates else ends  # a search begins with its ends
            gates[base, head].append(result)
            return result

        def with_its_gate(slowdown: bisect.Slowdown) -> _Confirmed:
            names = slowdown.benchmark, slower[slowdown.benchmark].renamed_from
            return next(
                _Confirmed(slowdown, judged, result.dependencies)
                for result in reversed(gates[slowdown.base, slowdown.commits[-1]])
                for judged in result.benchmarks
                if judged.name in names and judged.verdict in bisect.SLOWER
            )

        return [*map(with_its_gate, bisect.search(self.repository, good, bad, compare).slowdowns)]

    def _narrowed(self, benchmark: str, confirmed: _Confirmed) -> _Confirmed:
        """Let the steady values place a slowdown among commits that no gate can run, such as those before its test."""
        slowdown = confirmed.slowdown
        if slowdown.kind != "untestable" or slowdown.quantity not in (TYPICAL_CALL.name, VALUE.name):
            return confirmed
        if not (step := steering.only_step(self.rises(benchmark, slowdown.base, slowdown.commits[-1]), slowdown.ratio)):
            return confirmed
        good, bad = step.commits
        commits = self.repository.git("rev-list", "--reverse", f"{good}..{bad}", "--").split()
        slowdown = dataclasses.replace(slowdown, base=good, commits=commits)
        if commits == [bad]:
            slowdown = dataclasses.replace(slowdown, kind="commit", commit=bad)
        return confirmed._replace(slowdown=slowdown)

    def _finding(self, benchmark: str, unit: str | None, confirmed: _Confirmed, tip: str) -> Finding:
        slowdown = confirmed.slowdown
        good, bad, ratio = slowdown.base, slowdown.commits[-1], slowdown.ratio
        finding = Finding(benchmark, good, bad, ratio, slowdown.low or ratio, slowdown.high or ratio, "confirmed")
        finding.named, finding.note = slowdown.commit is not None, WHY_NO_COMMIT.get(slowdown.kind)
        is_time = slowdown.quantity == TYPICAL_CALL.name  # for the search, that includes the mean call
        finding.cause = cause_of(confirmed.judged, unit) if is_time else slowdown.quantity
        finding.dependencies = confirmed.dependencies
        if finding.cause == MEMORY.name and (peaks := confirmed.judged.memory) and peaks[0].name in LEAST_TENSOR_RISES:
            peak = f"{peaks[0].name}: {figures.measured(peaks[0].base, peaks[0].head, 'B')}"  # no series shows it
            finding.note = "; ".join(filter(None, [peak, finding.note]))
        if finding.named:
            authored = self.repository.git("log", "-1", "--no-show-signature", "--format=%at %ae %s", bad, "--")
            finding.authored = hashlib.sha1(os.fsencode(authored)).hexdigest()
        trailers.apply(finding, confirmed.judged, self.repository, tip)
        return finding


def gate_unit(unit: str | None) -> Literal["s", "B"] | None:
    """Return the unit of the gate's metrics that stand for a series of this unit. A rate or a count is as a time.

    It is None where the unit does not tell whether more is worse.
    """
    return "B" if history_units.base(unit).name == "bytes" else "s" if history_units.direction(unit) else None


def cause_of(judged: Benchmark, unit: str | None) -> Cause:
    """Name the metric whose figures stand for a series of this unit."""
    if judged.value:
        return VALUE.name
    return MEMORY.name if gate_unit(unit) == MEMORY.unit else shown_time(judged.causes).name


def _note_what_was_won_back(finding: Finding, ends: Benchmark, unit: str | None) -> None:
    """Say so if the ends of the range differ by clearly less than one of its commits cost."""
    is_same_metric = finding.cause == cause_of(ends, unit) != MEMORY.name
    if is_same_metric and ends.ratio and finding.low > (ends.high or ends.ratio) * (1 + (ends.threshold or 0)):
        remark = f"with the commits around it, it came to {figures.change(ends.ratio)}"
        finding.note = "; ".join(filter(None, [finding.note, remark]))


def _is_in_series(judged: Benchmark, unit: str | None) -> bool:
    """Whether a benchmark got slower in just what its series of this unit holds, and that series then rises."""
    own = VALUE.name if judged.value else TYPICAL_CALL.name
    is_only_cause = own in judged.causes and {*map(quantity_of, judged.causes)} == {own}
    is_slower = judged.verdict in bisect.SLOWER and bool(judged.ratio)
    return is_slower and is_only_cause and cause_of(judged, unit) == own and history_units.direction(unit) > 0


def _spread(judged: Benchmark, rises: list[Rise], explained: set[Rise], traced: float) -> _Confirmed | None:
    """Describe what the confirmed steps leave of a slowdown, if the steady values show it too, as many small rises.

    The gate and those values come from different pairs, so each confirms the other. `traced` is the steps' ratio.
    """
    assert judged.ratio
    ratio, low, high = ((figure or judged.ratio) / traced for figure in (judged.ratio, judged.low, judged.high))
    threshold, (good, bad) = judged.threshold or 0, Rise(rises[0].before, rises[-1].after).commits
    if (explained and low <= 1 + threshold) or not steering.is_spread(rises, explained, threshold):
        return None
    quantity = quantity_of(judged.causes[0])
    return _Confirmed(bisect.Slowdown(judged.name, quantity, "spread", None, good, [bad], ratio, low, high), judged, [])


def _with_size(judged: Benchmark, rise: Rise) -> Benchmark:
    """Make the verdict from which a search of one rise starts. It only steers: the search confirms what it names."""
    value = judged.value and Value(judged.value.unit, rise.before.value, rise.after.value)
    return dataclasses.replace(judged, ratio=math.exp(rise.size), low=None, high=None, value=value)


def _as_cost(judged: Benchmark) -> Benchmark:
    """Turn the gate's verdict on a rate into one on its reciprocal."""
    if not (judged.value and judged.ratio):
        return dataclasses.replace(judged, verdict="same", causes=[]) if judged.verdict in bisect.SLOWER else judged
    low, high = (1 / bound if bound else None for bound in (judged.high, judged.low))
    opposites: dict[Verdict, Verdict] = {"faster": "slower", "slower": "faster", "accepted": "faster"}
    verdict = opposites.get(judged.verdict, judged.verdict)
    if verdict == "same" and 1 / judged.ratio > 1 + (judged.threshold or 0):  # a pass rules out only a rise
        verdict = "inconclusive" if high else "slower"
    cost = Value(judged.value.unit, 1 / judged.value.base, 1 / judged.value.head)
    causes = [VALUE.name] * (verdict == "slower")
    return dataclasses.replace(
        judged, verdict=verdict, ratio=1 / judged.ratio, low=low, high=high, value=cost, causes=causes
    )
