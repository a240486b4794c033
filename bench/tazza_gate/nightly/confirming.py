"""Puts a range of commits to the gate's paired test, and bisects what got slower."""

import dataclasses
import hashlib
import math
import os
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from tazza_gate import acceptance
from tazza_gate.history import units as history_units
from tazza_gate.metrics import MEMORY, METRICS, TYPICAL_CALL, VALUE, Cause, shown_time
from tazza_gate.nightly.state import Estimate, Finding
from tazza_gate.paired import bisect, matching
from tazza_gate.result import Benchmark, Dependency, Origin, Result, Value, Verdict
from tazza_gate.saved import naming
from tazza_gate.system.errors import BadInput
from tazza_gate.system.git import Repository

RunGate = Callable[[str, str, Collection[str]], Result]  # runs one gate, from base to head, on these ids
Units = Mapping[str, str | None]  # series by name, each with its unit

ASV_NAME = re.compile(r"(?:[^(]*\.)?(?:time|track|peakmem|mem)_(?P<function>\w+)(?:\((?P<values>.*)\))?")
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

    def compare(self, good: str, bad: str, units: Units) -> RangeResult:
        """Compare the two commits on these benchmarks."""
        ids = {name: naming.gate_ids(name) for name, unit in units.items() if gate_unit(unit)}
        if not ids:
            return RangeResult(error="no benchmark has a unit that says whether more is worse")
        ends = self._for(units)._compare_ends(good, bad, {each for candidates in ids.values() for each in candidates})
        result = RangeResult(error=next(map(_first_and_last_lines, ends.errors), None))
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
        for confirmed in self._for(units)._bisect(good, bad, result.verdicts.values()):
            for benchmark, judged in result.verdicts.items():
                unit, slowdown = units[benchmark], confirmed.slowdown
                is_its_quantity = judged.value or gate_unit(unit) == METRICS[slowdown.quantity].unit
                if judged.name == slowdown.benchmark and is_its_quantity:
                    result.findings.append(self._finding(benchmark, unit, confirmed, bad))
        return result

    def _for(self, units: Units) -> "PairedTest":
        """Make the test in which a rate counts as its cost. To the gate, any value that rises gets worse."""
        rates = {name for name, unit in units.items() if history_units.direction(unit) < 0}

        def run_gate(base: str, head: str, tests: Collection[str]) -> Result:
            result = self.run_gate(base, head, tests)
            result.benchmarks = [_as_cost(each) if each.name in rates else each for each in result.benchmarks]
            return result

        return PairedTest(self.repository, run_gate)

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

    def _finding(self, benchmark: str, unit: str | None, confirmed: _Confirmed, tip: str) -> Finding:
        slowdown = confirmed.slowdown
        good, bad, ratio = slowdown.base, slowdown.commits[-1], slowdown.ratio
        finding = Finding(benchmark, good, bad, ratio, slowdown.low or ratio, slowdown.high or ratio, "confirmed")
        finding.named, finding.note = slowdown.commit is not None, WHY_NO_COMMIT.get(slowdown.kind)
        is_time = slowdown.quantity == TYPICAL_CALL.name  # for the search, that includes the mean call
        finding.cause = cause_of(confirmed.judged, unit) if is_time else slowdown.quantity
        finding.dependencies = confirmed.dependencies
        if finding.named:
            authored = self.repository.git("log", "-1", "--no-show-signature", "--format=%at %ae %s", bad, "--")
            finding.authored = hashlib.sha1(os.fsencode(authored)).hexdigest()

        trailers = self.repository.trailers(acceptance.TRAILER, *_pull_request_range(self.repository, good, bad, tip))
        judged = dataclasses.replace(confirmed.judged, verdict="slower", note="")
        for name in (judged.name, *_test_for_the_same_work(judged.name)):
            judged.name = name
            list(acceptance.accept([judged], trailers))  # its warnings are about trailers for other benchmarks
        finding.accepted = judged.verdict != "slower"
        if judged.note:  # the trailer's reason, or why it does not suffice
            finding.note = f"accepted: {judged.note}" if finding.accepted else judged.note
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


def _test_for_the_same_work(name: str) -> list[str]:
    """Name the test that a project may gate in place of one of asv's benchmarks, and so names in its trailers.

    It is `test_sort[100]` for `time_sort(100)`.
    """
    if not (parts := ASV_NAME.fullmatch(name)):
        return []
    case = "-".join(value.strip("'\"") for value in (parts["values"] or "").split(", "))
    return [f"::test_{parts['function']}" + f"[{case}]" * bool(case)]


def _first_and_last_lines(error: str) -> str:
    """Shorten an error to one line. Where a log follows the message, its last line has the cause."""
    first, *rest = error.strip().splitlines() or [""]
    return " ".join([first, *rest[-1:]])


@dataclass(frozen=True)
class _Commit:
    commit: str
    tree: str
    first_parent: str


def _pull_request_range(repository: Repository, good: str, bad: str, tip: str) -> tuple[str, str]:
    """Widen good..bad to the whole merge that brought it, and to the empty commits that follow.

    That is the range which the pull request's gate saw, so a trailer that excused the slowdown there does so here.
    """
    descendants = set(repository.git("rev-list", "--ancestry-path", f"{bad}..{tip}", "--").split())
    log = repository.git("log", "--first-parent", "--no-show-signature", "--format=%H %T %P", f"{bad}..{tip}", "--")
    rows = map(str.split, reversed(log.splitlines()))
    later = [_Commit(commit, tree, parents[0]) for commit, tree, *parents in rows if commit in descendants]
    if later and later[0].first_parent != bad:
        merge = later.pop(0)
        good, bad = merge.first_parent, merge.commit
    tree = repository.git("rev-parse", f"{bad}^{{tree}}")
    for following in later:
        if following.tree != tree:
            break
        bad = following.commit
    return good, bad
