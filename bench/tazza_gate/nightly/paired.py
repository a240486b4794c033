"""Puts a range of commits to the gate's paired test, and bisects what got slower."""

import hashlib
import os
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field

from tazza_gate import settings as policy
from tazza_gate.nightly.ledger import Finding
from tazza_gate.paired import bisect
from tazza_gate.result import Benchmark, Origin, Result
from tazza_gate.system.errors import BadInput
from tazza_gate.system.git import Repository

Compare = Callable[[str, str, Collection[str]], Result]  # one gate, from base to head, on the tests of these names

ASV_NAME = re.compile(r"(?:(?P<owner>[^(]*)\.)?(?:time|track|peakmem|mem)_(?P<function>\w+)(?:\((?P<values>.*)\))?")
QUANTITIES = ("seconds", "peak_bytes")  # a method named so takes its test's name from its class
AUTHORED = ("log", "-1", "--no-show-signature", "--format=%at %ae %s")
UNNAMED = {
    "spread": "it is spread over these commits",
    "untestable": "the commits in between do not build or run",
    "unclear": "the timings could not tell the commits apart",
}


@dataclass
class Outcome:
    findings: list[Finding] = field(default_factory=list)  # slowdowns and speedups, all confirmed
    verdicts: dict[str, Benchmark] = field(default_factory=dict)  # between the range's ends, by asv's names
    error: str | None = None  # why there are none

    def was_thwarted(self, benchmark: str) -> bool:
        """Whether a failure or the budget kept the gate from timing it."""
        own = self.verdicts.get(benchmark)
        return not own.ratio and own.verdict in ("failed", "inconclusive") if own else self.error is not None


def counterpart(benchmark: str) -> str | None:
    """The pytest-benchmark test that does the work of this asv benchmark."""
    if not (parts := ASV_NAME.fullmatch(benchmark)):
        return None
    owner, function = (parts["owner"] or "").rpartition(".")[2], parts["function"]
    values = [each[1:-1] if each[:1] in ("'", '"') else each for each in (parts["values"] or "").split(", ")]
    return f"test_{owner if function in QUANTITIES else function}" + (f"[{'-'.join(values)}]" if any(values) else "")


def examine(repository: Repository, compare: Compare, good: str, bad: str, units: Mapping[str, str | None]) -> Outcome:
    """`units` has the asv benchmarks to examine."""
    tests = {name: test for name in units if (test := counterpart(name))}
    if not tests:
        return Outcome(error="no benchmark is named so that a test could match it")
    ends = _gate(compare, good, bad, set(tests.values()))
    if undecided := [each.name for each in ends.benchmarks if each.verdict == "inconclusive"]:
        again = {each.name: each for each in _gate(compare, good, bad, undecided).benchmarks if each.ratio}
        ends.benchmarks = [again.get(each.name, each) for each in ends.benchmarks]
    outcome = Outcome(error=next((each.partition("\n")[0] for each in ends.errors), None))
    for name, test in tests.items():
        if len(matches := [each for each in ends.benchmarks if policy.matches(test, each.name)]) == 1:
            outcome.verdicts[name] = matches[0]
    for name, own in outcome.verdicts.items():
        if own.verdict == "faster" and own.ratio and units[name] != "bytes":
            figures = own.ratio, own.low or own.ratio, own.high or own.ratio
            outcome.findings.append(Finding(name, good, bad, *figures, "confirmed"))

    if slower := {own.name: own for own in outcome.verdicts.values() if own.verdict in bisect.SLOWER}:
        first = [Result("paired", ends.base, ends.head, list(slower.values()))]  # a search begins with its ends
        found = bisect.search(
            repository, good, bad, lambda base, head: first.pop() if first else compare(base, head, slower)
        )
        outcome.findings += [
            _finding(repository, name, slowdown, bad)
            for slowdown in found.slowdowns
            for name, own in outcome.verdicts.items()
            if own.name == slowdown.benchmark and (units[name] == "bytes") == (slowdown.quantity == "memory")
        ]
    return outcome


def _gate(compare: Compare, good: str, bad: str, tests: Collection[str]) -> Result:
    try:
        return compare(good, bad, tests)
    except BadInput as error:
        return Result("paired", Origin(good), Origin(bad), errors=[str(error)])


def _finding(repository: Repository, benchmark: str, slowdown: bisect.Slowdown, tip: str) -> Finding:
    good, bad, ratio = slowdown.base, slowdown.commits[-1], slowdown.ratio
    found = Finding(benchmark, good, bad, ratio, slowdown.low or ratio, slowdown.high or ratio, "confirmed")
    found.named, found.note = slowdown.commit is not None, UNNAMED.get(slowdown.kind)
    if found.named:
        found.authored = hashlib.sha1(os.fsencode(repository.git(*AUTHORED, bad, "--"))).hexdigest()
    trailers = repository.trailers(policy.TRAILER, *_proposal(repository, good, bad, tip))
    for pattern, reason in map(policy.Acceptance.parse, trailers):
        if reason and policy.matches(pattern, slowdown.benchmark):
            found.accepted, found.note = True, f"accepted: {reason}"
    return found


def _proposal(repository: Repository, good: str, bad: str, tip: str) -> tuple[str, str]:
    """The range that the gate saw with these commits: all of their merge, and the empty commits that follow."""
    after = set(repository.git("rev-list", "--ancestry-path", f"{bad}..{tip}", "--").split())
    rows = repository.git("log", "--first-parent", "--no-show-signature", "--format=%H %T %P", f"{bad}..{tip}", "--")
    later = [row for row in map(str.split, rows.splitlines()[::-1]) if row[0] in after]
    if later and later[0][2] != bad:
        bad, _, good, *_ = later.pop(0)
    tree = repository.git("rev-parse", f"{bad}^{{tree}}")
    for commit, own, *_ in later:
        if own != tree:
            break
        bad = commit
    return good, bad
