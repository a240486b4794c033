"""Sorts a result's benchmarks into the parts that every report has, and groups those that share a cause."""

import dataclasses
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from tazza_gate.patterns import families
from tazza_gate.report import wording
from tazza_gate.result import Benchmark, Result
from tazza_gate.system import figures, text

SMALL_SUITE = 50  # benchmarks. So many fit a screen or two, so each is shown in full
MOST_CAUSES = 8  # in one part. If there are more, notes that are alike count as one cause
MOST_PLACES = 3  # files or functions, in a sentence on where many benchmarks lie
NUMBER = re.compile(r"0x[0-9a-f]+|[0-9]+")

# A `change` is a row of figures, and so is what is the `same`. The others are told by their cause.
Kind = Literal["problem", "change", "uncompared", "same", "untimed"]
KINDS: dict[str, Kind] = {
    "failed": "problem",
    "regressed": "change",  # not "slower", which would blame time for memory
    "inconclusive": "change",
    "not judged": "problem",
    "accepted": "change",
    "faster": "change",
    "new": "uncompared",
    "removed": "uncompared",
    "skipped": "uncompared",
    "same": "same",
    "not timed": "untimed",
}


class Part(NamedTuple):
    title: str
    kind: Kind
    benchmarks: list[Benchmark]  # the worst first


@dataclass(frozen=True)
class Group:
    """Benchmarks with one verdict and one cause. The first one's explanation stands for all."""

    benchmarks: list[Benchmark]

    @property
    def first(self) -> Benchmark:
        return self.benchmarks[0]

    @property
    def is_shared(self) -> bool:
        return len(self.benchmarks) > 1

    @property
    def has_one_note(self) -> bool:
        return all(each.note == self.first.note for each in self.benchmarks)

    @property
    def heading(self) -> str:
        blocking = ", which keeps the gate from passing" * self.first.blocking
        return f"{len(self.benchmarks):,} {wording.label(self.first)}{blocking}"

    @property
    def example(self) -> Benchmark:
        """What is to be said of the whole group, in the form of one benchmark."""
        first = self.first
        if not self.is_shared:
            return first
        note = first.note if self.has_one_note else f"For example: {first.note}"
        return Benchmark(first.name, first.verdict, note=note, details=first.details)


def is_small(result: Result) -> bool:
    return len(result.benchmarks) <= SMALL_SUITE


def parts(result: Result, *kinds: Kind) -> list[Part]:
    """The parts of these kinds that have a benchmark, the gravest first."""
    found: dict[str, list[Benchmark]] = {title: [] for title in KINDS}
    for benchmark in wording.ordered(result, *wording.ORDER):
        found[_title(benchmark, is_small(result))].append(benchmark)
    return [Part(title, kind, found[title]) for title, kind in KINDS.items() if found[title] and kind in kinds]


def benchmarks_of(result: Result, kind: Kind) -> list[Benchmark]:
    return [benchmark for part in parts(result, kind) for benchmark in part.benchmarks]


def _title(benchmark: Benchmark, is_small: bool) -> str:
    if wording.is_untimed(benchmark):
        return "not timed"
    if benchmark.verdict == "slower":
        return "regressed"
    has_row = wording.looks_worse(benchmark) or (is_small and bool(benchmark.ratio or benchmark.value))
    return "not judged" if benchmark.verdict == "inconclusive" and not has_row else benchmark.verdict


def groups(benchmarks: Sequence[Benchmark], is_small: bool) -> list[Group]:
    """The benchmarks of one part by cause: those that block first, then the largest group.

    In a small suite nothing is lost: only benchmarks of which the very same is said are grouped.
    """
    causes: Sequence[Callable[[Benchmark], str]] = (
        lambda each: each.note,
        lambda each: NUMBER.sub("0", each.note),
        lambda each: ": ".join(NUMBER.sub("0", each.note).split(": ")[:2]),  # such as "on head: KeyError"
    )
    for cause_of in (_all_that_is_said,) if is_small else causes:
        found: dict[tuple[bool, str], list[Benchmark]] = defaultdict(list)
        for benchmark in benchmarks:
            found[benchmark.blocking, cause_of(benchmark)].append(benchmark)
        if len(found) <= MOST_CAUSES:
            break
    return sorted(map(Group, found.values()), key=lambda group: (not group.first.blocking, -len(group.benchmarks)))


def _all_that_is_said(benchmark: Benchmark) -> str:
    """Its explanation. One that has more than a group's example would keep, such as figures, also gives its name."""
    other_remarks = wording.remarks(dataclasses.replace(benchmark, note=""))
    has_more = any(wording.cells(benchmark)[:-1]) or wording.reasons(benchmark) or other_remarks
    return repr([benchmark.note, benchmark.details, benchmark.name if has_more else None])


def overview(benchmarks: Sequence[Benchmark]) -> list[str]:
    """What many changes have in common: their sizes, their places in the suite, and the functions that moved."""
    ratios = [each.ratio for each in benchmarks if figures.is_ratio(each.ratio)]
    found = [f"Changes range from {figures.interval(min(ratios), max(ratios))}."] if ratios else []
    for places in zip(*(families(each.name) for each in benchmarks), strict=True):
        if len(set(places)) <= MOST_PLACES:
            break
    else:
        places = tuple(families(each.name).parent for each in benchmarks)
    found.append(f"Where they are: {_commonest(places)}")
    if moved := [each.moved[0].name for each in benchmarks if each.moved]:
        found.append(f"Where most time moved, of {len(moved):,} that were profiled: {_commonest(moved)}")
    return found


def _commonest(places: Sequence[str]) -> str:
    counts = Counter(places).most_common(MOST_PLACES)
    rest = len(places) - sum(count for _, count in counts)
    named = [f"{count:,} in {text.clipped(text.line(place), 80)}" for place, count in counts]
    return ", ".join(named + [f"{rest:,} elsewhere"] * bool(rest))
