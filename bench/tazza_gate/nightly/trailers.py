"""Applies the `Accept-Slowdown` trailers of a slowdown's commits, as the gate of their pull request did."""

import dataclasses
import re
from dataclasses import dataclass

from tazza_gate import acceptance
from tazza_gate.nightly.state import Finding
from tazza_gate.result import Benchmark
from tazza_gate.system.git import Repository

ASV_NAME = re.compile(r"(?:[^(]*\.)?(?:time|track|peakmem|mem)_(?P<function>\w+)(?:\((?P<values>.*)\))?")


def apply(finding: Finding, judged: Benchmark, repository: Repository, tip: str) -> None:
    """Note on a finding whether a trailer accepts it. `judged` is the verdict of the gate that confirmed it."""
    trailers = repository.trailers(acceptance.TRAILER, *_pull_request_range(repository, finding.good, finding.bad, tip))
    judged = dataclasses.replace(judged, verdict="slower", note="")
    for name in (judged.name, *test_for_the_same_work(judged.name)):
        judged.name = name
        list(acceptance.accept([judged], trailers))  # its warnings are about trailers for other benchmarks
    finding.accepted = judged.verdict != "slower"
    if judged.note:  # the trailer's reason, or why it does not suffice
        finding.note = f"accepted: {judged.note}" if finding.accepted else judged.note


def test_for_the_same_work(name: str) -> list[str]:
    """Name the test that a project may gate in place of one of asv's benchmarks, and so names in its trailers.

    It is `test_sort[100]` for `time_sort(100)`.
    """
    if not (parts := ASV_NAME.fullmatch(name)):
        return []
    case = "-".join(value.strip("'\"") for value in (parts["values"] or "").split(", "))
    return [f"::test_{parts['function']}" + f"[{case}]" * bool(case)]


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
