"""The trailers in commit messages that accept a slowdown: how they are read, and how they are suggested."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from tazza_gate.metrics import METRICS, TYPICAL_CALL, Cause, quantity_of, shown_time
from tazza_gate.patterns import families, matches
from tazza_gate.result import Benchmark
from tazza_gate.system import figures

TRAILER = "Accept-Slowdown"
PLACEHOLDER = "why it is worth it"
MOST_SUGGESTED = 20  # a longer list is not read, so wider patterns take its place
MOST_LETTERS = 300  # of a suggested pattern
SLACK = 0.025  # a slowdown may exceed its stated size by this: the same change never reads the same twice
HEADROOM = 1.1  # times a rise that has no interval, for the size that is suggested
BY_UNIT: dict[str, Cause] = {"bytes": "memory", "seconds": "time"}

_NUMBER = r"[0-9]{1,9}(?:[.,][0-9]{1,2}(?![0-9]))?"
_NAMES = "|".join(map(re.escape, METRICS))
_MARKS = "up to|at most|max|slower by|slowdown of|costs?"
_ROUGHLY = r"(?:about |around |roughly |~)?\+?"
# A percentage or a factor is a size if it leads the reason, or is marked as one: "+40%", "up to 40%", "2x slower".
SIZE = re.compile(
    rf"(?:\b(?P<before>{_NAMES}) )?(?:(?P<marked>(?:^|\b(?:{_MARKS}) ){_ROUGHLY}|\+)|(?<![\w.,-]))"
    rf"(?P<number>{_NUMBER}) ?(?P<unit>%|x\b)"
    r"(?: (?P<word>slower|slowdown|longer|overhead|more memory|faster|less|fewer))?",
    re.IGNORECASE,
)


class Acceptance(NamedTuple):
    pattern: str
    reason: str
    limits: dict[Cause | None, float]  # ratios of head to base. The one under None is for the causes without their own

    @classmethod
    def parse(cls, trailer: str) -> "Acceptance":
        """`PATTERN: reason`. A size may stand in the reason, or end the pattern."""
        pattern, reason = _split(trailer)
        pattern, size = re.fullmatch(r"(.*?)(?: \(?(\+?[0-9.]+[%x])\)?)?", pattern, re.DOTALL).groups("")  # type: ignore[union-attr]
        return cls(pattern, reason, dict(reversed([*_sizes(size), *_sizes(reason)])))

    def allows(self, cause: Cause, ratio: float) -> bool:
        """Without any size it allows everything. With sizes, it allows no cause that they leave out."""
        sizes = [size for name, size in self.limits.items() if name and quantity_of(name) == quantity_of(cause)]
        limit = self.limits.get(cause) or max(sizes or [self.limits.get(None, 0)])
        return not self.limits or ratio <= limit * (1 + SLACK)

    def covers(self, benchmark: Benchmark, cause: Cause) -> bool:
        """Whether it allows one of a benchmark's causes. A size of memory or time holds for a value in its unit too."""
        if benchmark.value and cause not in self.limits and (alike := BY_UNIT.get(benchmark.value.unit)):
            return self.allows(alike, benchmark.size_of(cause))
        return self.allows(cause, benchmark.size_of(cause))


def accept(benchmarks: Sequence[Benchmark], trailers: Iterable[str]) -> Iterator[str]:
    """Mark the slower benchmarks that a trailer covers as accepted. Yields warnings."""
    for trailer in trailers:
        acceptance = Acceptance.parse(trailer)
        named = [each for each in benchmarks if matches(acceptance.pattern, each.name)]
        if not acceptance.reason:
            yield f"'{TRAILER}: {trailer}' gives no reason, so it was ignored; write 'PATTERN: reason'"
        elif not named:
            yield f"'{TRAILER}: {acceptance.pattern}' matches no benchmark"
        for benchmark in (each for each in named if each.verdict == "slower" and acceptance.reason):
            if excess := [each for each in benchmark.causes if not acceptance.covers(benchmark, each)]:
                found = f"{excess[0]} {figures.change(benchmark.size_of(excess[0]))}"
                benchmark.note = f"{found} is more than '{TRAILER}: {trailer}' accepts"
            elif benchmark.blocking:
                benchmark.verdict = "inconclusive"
            else:
                benchmark.verdict, benchmark.note = "accepted", acceptance.reason


def suggest(slower: Sequence[Benchmark]) -> list[str]:
    """Trailers that would accept all of these, each at its present size."""
    patterns: tuple[Callable[[str], str], ...] = (
        lambda name: name,
        lambda name: families(name).function,
        lambda name: families(name).parent,
        lambda name: families(name).top,
        lambda name: "*",
    )
    for pattern_of in patterns:
        groups: dict[str, list[Benchmark]] = defaultdict(list)
        for benchmark in slower:
            groups[_writable(pattern_of(benchmark.name))].append(benchmark)
        if len(groups) <= MOST_SUGGESTED:
            break
    return [f"{TRAILER}: {pattern}: {_stated_sizes(group)} {PLACEHOLDER}" for pattern, group in groups.items()]


def _split(trailer: str) -> tuple[str, str]:
    """The pattern and the reason. A colon inside a parameter's brackets belongs to the pattern."""
    depth = 0
    for place, letter in enumerate(trailer):
        depth += (letter in "[(") - (letter in "])")
        if depth <= 0 and trailer[place : place + 2] == ": ":
            return trailer[:place].strip(), trailer[place + 2 :].strip()
    pattern, _, reason = trailer.partition(": ")
    return pattern.strip(), reason.strip()


def _sizes(text: str) -> Iterator[tuple[Cause | None, float]]:
    for size in SIZE.finditer(text):
        word, number = (size["word"] or "").lower(), float(size["number"].replace(",", "."))
        if (size["marked"] is not None or size["before"] or word) and word not in ("faster", "less", "fewer"):
            name = (size["before"] or word.removeprefix("more ")).lower()
            cause = next((each for each in METRICS if each == name), None)
            yield cause, 1 + number / 100 if size["unit"] == "%" else number


def _writable(pattern: str) -> str:
    """A wildcard stands in for what a trailer cannot hold, and for a space that would seem to end the pattern."""
    pattern = re.sub(r"(?<=:) | (?=\(?\+?[0-9.]+[%x]\)?$)|^ | $", "?", pattern)
    pattern = "".join(letter if letter.isprintable() else "?" for letter in pattern)
    return pattern if len(pattern) <= MOST_LETTERS else pattern[:MOST_LETTERS] + "*"


def _stated_sizes(group: Sequence[Benchmark]) -> str:
    """The largest rise of each cause, with room for the next run to read it a little higher."""
    largest: dict[Cause, float] = defaultdict(float)
    for benchmark in group:
        for cause in benchmark.causes or [TYPICAL_CALL.name]:
            high = benchmark.high if benchmark.value or cause == shown_time(benchmark.causes).name else None
            rise = high - 1 if figures.is_ratio(high) else HEADROOM * (benchmark.size_of(cause) - 1)
            largest[cause] = max(largest[cause], min(rise, 9_999_999))  # the most that a trailer's digits hold
    sizes = [f"{cause} +{math.ceil(round(100 * largest[cause], 1))}%" for cause in METRICS if cause in largest]
    return f"{', '.join(sizes)}:"
