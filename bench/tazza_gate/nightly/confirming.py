"""Puts a range of commits to the gate's paired test, and bisects what got slower."""

import hashlib
import os
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field

from tazza_gate import acceptance, patterns
from tazza_gate.nightly.state import Finding
from tazza_gate.paired import bisect
from tazza_gate.result import Benchmark, Origin, Result
from tazza_gate.system.errors import BadInput
from tazza_gate.system.git import Repository

RunGate = Callable[[str, str, Collection[str]], Result]  # runs one gate, from base to head, on the tests of these names
Units = Mapping[str, str | None]  # asv's benchmarks by name, each with its unit

ASV_NAME = re.compile(r"(?:(?P<owner>[^(]*)\.)?(?:time|track|peakmem|mem)_(?P<function>\w+)(?:\((?P<values>.*)\))?")
SCENARIO_METHODS = ("seconds", "peak_bytes")  # a scenario's class has these, and its test is named for the class
WHY_NO_COMMIT = {
    "spread": "it is spread over these commits",
    "untestable": "the commits in between do not build or run",
    "unclear": "the timings could not tell the commits apart",
}


@dataclass
class RangeResult:
    """What the paired test says of a range of commits. Benchmarks go by asv's names."""

    findings: list[Finding] = field(default_factory=list)  # slowdowns and speedups, all confirmed
    verdicts: dict[str, Benchmark] = field(default_factory=dict)  # between the range's ends
    error: str | None = None  # why there are none

    def was_not_timed(self, benchmark: str) -> bool:
        """Whether a failure or the budget kept the gate from timing the benchmark."""
        if not (judged := self.verdicts.get(benchmark)):
            return self.error is not None
        return not judged.ratio and judged.verdict in ("failed", "inconclusive")


@dataclass(frozen=True)
class PairedTest:
    repository: Repository
    run_gate: RunGate

    def examine(self, good: str, bad: str, units: Units) -> RangeResult:
        """Compare the two commits on these benchmarks, and search between them for the commit of each slowdown."""
        tests = {benchmark: test for benchmark in units if (test := counterpart(benchmark))}
        if not tests:
            return RangeResult(error="no benchmark is named so that a test could match it")
        ends = self._compare_ends(good, bad, set(tests.values()))
        result = RangeResult(error=next((error.partition("\n")[0] for error in ends.errors), None))
        for benchmark, test in tests.items():
            if len(matches := [judged for judged in ends.benchmarks if patterns.matches(test, judged.name)]) == 1:
                result.verdicts[benchmark] = matches[0]

        for benchmark, judged in result.verdicts.items():
            if judged.verdict == "faster" and (ratio := judged.ratio) and units[benchmark] != "bytes":
                low, high = judged.low or ratio, judged.high or ratio
                result.findings.append(Finding(benchmark, good, bad, ratio, low, high, "confirmed"))
        for slowdown in self._bisect(good, bad, ends, result.verdicts.values()):
            is_memory = slowdown.quantity == "memory"
            for benchmark, judged in result.verdicts.items():
                if judged.name == slowdown.benchmark and (units[benchmark] == "bytes") == is_memory:
                    result.findings.append(self._finding(benchmark, slowdown, bad))
        return result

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

    def _bisect(self, good: str, bad: str, ends: Result, verdicts: Collection[Benchmark]) -> list[bisect.Slowdown]:
        if not (slower := {judged.name: judged for judged in verdicts if judged.verdict in bisect.SLOWER}):
            return []
        # A search begins by comparing its ends, and that has been done.
        done = [Result("paired", ends.base, ends.head, list(slower.values()))]

        def compare(base: str, head: str) -> Result:
            return done.pop() if done else self.run_gate(base, head, slower)

        return bisect.search(self.repository, good, bad, compare).slowdowns

    def _finding(self, benchmark: str, slowdown: bisect.Slowdown, tip: str) -> Finding:
        good, bad, ratio = slowdown.base, slowdown.commits[-1], slowdown.ratio
        finding = Finding(benchmark, good, bad, ratio, slowdown.low or ratio, slowdown.high or ratio, "confirmed")
        finding.named, finding.note = slowdown.commit is not None, WHY_NO_COMMIT.get(slowdown.kind)
        if finding.named:
            authored = self.repository.git("log", "-1", "--no-show-signature", "--format=%at %ae %s", bad, "--")
            finding.authored = hashlib.sha1(os.fsencode(authored)).hexdigest()
        trailers = self.repository.trailers(acceptance.TRAILER, *_pull_request_range(self.repository, good, bad, tip))
        for pattern, reason in map(acceptance.Acceptance.parse, trailers):
            if reason and patterns.matches(pattern, slowdown.benchmark):
                finding.accepted, finding.note = True, f"accepted: {reason}"
        return finding


def counterpart(benchmark: str) -> str | None:
    """Name the pytest-benchmark test that does the work of this asv benchmark."""
    if not (parts := ASV_NAME.fullmatch(benchmark)):
        return None
    owner, function = (parts["owner"] or "").rpartition(".")[2], parts["function"]
    values = [value[1:-1] if value[:1] in ("'", '"') else value for value in (parts["values"] or "").split(", ")]
    case = f"[{'-'.join(values)}]" if any(values) else ""
    return f"test_{owner if function in SCENARIO_METHODS else function}{case}"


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
