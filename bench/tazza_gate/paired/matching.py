"""Matches the benchmarks of base's suite with head's, and says what it means when one does not run on both."""

import re
from collections.abc import Collection
from dataclasses import dataclass

from tazza_gate.paired.pairs import Both
from tazza_gate.probe.messages import NOT_COLLECTED, Ending, Listing
from tazza_gate.result import Benchmark
from tazza_gate.system.errors import BadInput, Broken

HEAD_ONLY = "on head only"
UNSTABLE_ID = (
    "its id differs between processes, so it cannot be found again; "
    "give its parameters `ids` that hold no random value, time or address"
)
# How a benchmark fails on code that lacks what it needs.
LACKING = re.compile(r"(Import|ModuleNotFound|Attribute|Name|Type|NotImplemented)Error\b|fixture '.*' not found")


@dataclass(frozen=True)
class Matched:
    in_head: list[Benchmark]  # in the suite's order
    in_skipped_files: list[Benchmark]  # base's, in files that head skips as a whole
    removed: list[Benchmark]  # the rest of base's, those that head has under another name included
    files: set[str]  # that hold benchmarks, on either side

    @property
    def all(self) -> list[Benchmark]:
        return [*self.in_head, *self.in_skipped_files, *self.removed]

    def dropped(self) -> list[Benchmark]:
        """Base's benchmarks that head lacks. One that seems renamed counts too, unless that is slower already.

        The same code may call something else under its new name, as another subclass of a test class does.
        """
        caught = {each.renamed_from for each in self.in_head if each.verdict == "slower"}
        return [*self.in_skipped_files, *(each for each in self.removed if each.name not in caught)]


def require_collected(head: Listing | Ending) -> Listing:
    """Head's listing, if all of its suite could be collected."""
    if isinstance(head, Ending):
        if head.usage_error:  # a path that is not found may be the change's doing, not the user's
            raise (Broken if "not found" in head.usage_error else BadInput)(head.usage_error)
        raise Broken(f"head's benchmarks could not be collected: {head.message}\n{head.details}")
    for path, ending in head.uncollected.items():
        if ending.outcome == "failed":
            fix = "If that file holds no benchmarks, select the ones that do: `tazza gate -- PATH`."
            raise Broken(f"head's {path} could not be collected: {ending.message}. {fix}\n{ending.details}")
    return head


def match_benchmarks(
    base: Listing, head: Listing, only: Collection[str] = (), regexes: Collection[str] = ()
) -> Matched:
    """Sort the two suites' benchmarks. Given ids in `only`, or `regexes`, it leaves out those that match none."""
    in_head = [Benchmark(name, "inconclusive", added=name not in base.benchmarks) for name in head.benchmarks]
    in_skipped_files, removed = [], []
    for name, listed in base.benchmarks.items():
        if name in head.benchmarks:
            continue
        if skip := head.uncollected.get(listed.file):
            in_skipped_files.append(Benchmark(name, "skipped", note=f"{HEAD_ONLY}: {skip.message}"))
        else:
            removed.append(Benchmark(name, "removed"))
    _mark_renamed(removed, in_head, Both(base, head))

    wanted = set(only)

    def is_selected(name: str) -> bool:
        is_named = not wanted or not wanted.isdisjoint(id_forms(name))
        return is_named and (not regexes or any(re.search(regex, name) for regex in regexes))

    def selected(benchmarks: list[Benchmark]) -> list[Benchmark]:
        return [each for each in benchmarks if is_selected(each.name)]

    files = {listed.file for listing in (base, head) for listed in listing.benchmarks.values()}
    return Matched(selected(in_head), selected(in_skipped_files), selected(removed), files)


def id_forms(name: str) -> list[str]:
    """The exact ways to ask for a benchmark: its id and, for a test, the part of that from the first `::`."""
    _, colons, test = name.partition("::")
    return [name, colons + test] if colons else [name]


def _mark_renamed(removed: list[Benchmark], in_head: list[Benchmark], listings: Both[Listing]) -> None:
    """Link each added benchmark to a removed one that has the same code, whatever the order of collection."""
    by_fingerprint: dict[str, list[Benchmark]] = {}
    for old in sorted(removed, key=lambda each: each.name):
        by_fingerprint.setdefault(listings.base.benchmarks[old.name].fingerprint, []).append(old)
    for new in sorted(in_head, key=lambda each: each.name):
        if new.added and (candidates := by_fingerprint.get(listings.head.benchmarks[new.name].fingerprint)):
            old = candidates.pop(0)
            new.added, new.renamed_from, old.note = False, old.name, f"renamed to {new.name}"


def explain_withdrawal(benchmark: Benchmark, endings: Both[Ending], has_run: bool) -> None:
    """Give its verdict to a benchmark that did not pass on both sides: `new`, `skipped` or `failed`.

    `has_run` says that it did pass in an earlier pair. Then base lacks nothing, and the benchmark is unreliable.
    """
    base, head = endings
    is_heads_doing = head.outcome == "failed" or (
        head.outcome == "skipped" and not (base.outcome == "failed" and has_run)
    )
    side, ending = ("head", head) if is_heads_doing else ("base", base)
    on_both = base.outcome == head.outcome
    base_lacks_it = benchmark.added or base.is_absent or base.outcome == "skipped" or LACKING.match(base.message)
    if head.message == NOT_COLLECTED:  # though head has listed it
        benchmark.verdict, benchmark.note = "failed", UNSTABLE_ID
    elif side == "base" and base_lacks_it and not has_run:
        benchmark.verdict, benchmark.note = "new", f"base cannot run it: {base.message}"
    elif ending.outcome == "skipped":
        benchmark.verdict = "skipped"
        benchmark.note = ending.message if on_both else f"on {side} only: {ending.message}"
    else:
        benchmark.verdict, benchmark.details = "failed", ending.details
        benchmark.note = f"on {'both sides' if on_both else side}: {ending.message}"
