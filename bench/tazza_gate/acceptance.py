"""The trailers in commit messages that accept a slowdown."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from tazza_gate.patterns import matches
from tazza_gate.result import Benchmark

TRAILER = "Accept-Slowdown"


class Acceptance(NamedTuple):
    pattern: str
    reason: str

    @classmethod
    def parse(cls, trailer: str) -> "Acceptance":
        """`PATTERN: reason`. A colon inside a parameter's brackets belongs to the pattern."""
        depth = 0
        for place, letter in enumerate(trailer):
            depth += (letter == "[") - (letter == "]")
            if depth <= 0 and trailer[place : place + 2] == ": ":
                return cls(trailer[:place].strip(), trailer[place + 2 :].strip())
        pattern, _, reason = trailer.partition(": ")
        return cls(pattern.strip(), reason.strip())


def accept(benchmarks: Sequence[Benchmark], trailers: Iterable[str]) -> Iterator[str]:
    """Mark the slower benchmarks that a trailer covers as accepted. Yields warnings."""
    for trailer in trailers:
        pattern, reason = Acceptance.parse(trailer)
        named = [each for each in benchmarks if matches(pattern, each.name)]
        if not reason:
            yield f"'{TRAILER}: {trailer}' gives no reason, so it was ignored; write 'PATTERN: reason'"
        elif not named:
            yield f"'{TRAILER}: {pattern}' matches no benchmark"
        for benchmark in named if reason else ():
            if benchmark.verdict == "slower":
                benchmark.verdict, benchmark.note = "accepted", reason
