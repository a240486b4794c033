"""Which benchmarks each side's own suite has, and what it means when one does not run on both."""

import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

from tazza_gate.paired.process import Message
from tazza_gate.result import Benchmark
from tazza_gate.settings import matches
from tazza_gate.system.errors import BadInput, Broken

HEAD_ONLY = "on head only"
USAGE_ERROR = 4  # pytest's
LACKING = re.compile(r"(Import|ModuleNotFound|Attribute|Name|Type|NotImplemented)Error\b|fixture '.*' not found")


class Roster(NamedTuple):
    benchmarks: list[Benchmark]  # head's, in pytest's order
    removed: list[Benchmark]
    skipped_files: list[Benchmark]
    files: set[str]  # that hold benchmarks, on either side

    def narrowed(self, patterns: Collection[str]) -> "Roster":
        def chosen(group: list[Benchmark]) -> list[Benchmark]:
            return [each for each in group if not patterns or any(matches(one, each.name) for one in patterns)]

        return Roster(chosen(self.benchmarks), chosen(self.removed), chosen(self.skipped_files), self.files)


def call(base: Message, head: Message) -> Roster:
    """From what the two sides collected."""
    if head.get("lost"):
        if head["code"] == USAGE_ERROR and (
            error := re.search(r"^(?:ERROR: (?!usage)|\S+: error: )(.*)", head["details"], re.M)
        ):
            kind = Broken if "not found" in error[1] else BadInput
            raise kind(f"pytest refused its arguments: {error[1]}")
        raise Broken(f"head's benchmarks could not be collected: {head['message']}\n{head['details']}")
    for path, why in head["uncollected"].items():
        if why["outcome"] == "failed":
            fix = "If that file holds no benchmarks, select the ones that do: `tazza gate -- PATH`."
            raise Broken(f"head's {path} could not be collected: {why['message']}. {fix}\n{why['details']}")
    old, new = base.get("benchmarks", {}), head["benchmarks"]
    skipped = {path: why["message"] for path, why in head["uncollected"].items()}
    gone = [name for name in old if name not in new]
    unmatched = [Benchmark(name, "removed") for name in gone if old[name][0] not in skipped]
    benchmarks, removed = [Benchmark(name, "inconclusive", added=name not in old) for name in new], list(unmatched)
    for benchmark in filter(lambda each: each.added, benchmarks):
        if former := next((each for each in unmatched if old[each.name][1] == new[benchmark.name][1]), None):
            unmatched.remove(former)
            benchmark.added, benchmark.renamed_from, former.note = False, former.name, f"renamed to {benchmark.name}"
    reasons = {name: skipped[old[name][0]] for name in gone if old[name][0] in skipped}
    silenced = [Benchmark(name, "skipped", note=f"{HEAD_ONLY}: {reason}") for name, reason in reasons.items()]
    return Roster(benchmarks, removed, silenced, {file for file, _ in [*old.values(), *new.values()]})


def explain_withdrawal(benchmark: Benchmark, endings: Sequence[Message], has_run: bool) -> None:
    """`has_run` says that it did run on both sides before, so it lacks nothing: it is unreliable."""
    base, head = endings
    side, ending = ("head", head) if head["outcome"] != "passed" else ("base", base)
    if ending["outcome"] == "skipped" and base["outcome"] == "failed" and has_run:
        side, ending = "base", base
    message, everywhere = ending["message"], base["outcome"] == head["outcome"]
    unknown_to_base = (
        benchmark.added or ending.get("absent") or ending["outcome"] == "skipped" or LACKING.match(message)
    )
    if side == "base" and unknown_to_base and not has_run:
        benchmark.verdict, benchmark.note = "new", f"base cannot run it: {message}"
    elif ending["outcome"] == "skipped":
        benchmark.verdict, benchmark.note = "skipped", message if everywhere else f"on {side} only: {message}"
    else:
        benchmark.verdict, benchmark.note = "failed", f"on {'both sides' if everywhere else side}: {message}"
        benchmark.details = ending.get("details", "")
