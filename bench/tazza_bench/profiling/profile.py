"""A profile, and the loop that collects one."""

import math
import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeVar

from tazza_bench.core import timing
from tazza_bench.core.scenario import RunLength
from tazza_gate.probe.messages import TorchPart

Shapes = tuple[tuple[int, ...], ...]
Taken = TypeVar("Taken")

ENOUGH_STEPS, MOST_STEPS = 3, 100  # a median needs 3, and gains little after 100
MOST_SECONDS, MOST_WARMUP_SECONDS = 10, 2  # someone is waiting for the profile
QUICK_SECONDS = 0.1  # a longer step hardly notices that it began with cold caches and sleeping threads


class Row(NamedTuple):
    """The work of one step in one operator, or in one kind. For Python's work, a function and its module."""

    names: tuple[str, ...]
    type: str
    calls: int
    seconds: float
    flops: int = 0
    bytes: int = 0
    fallback: bool = False
    threads: int = 1  # the most that one call kept busy
    input_shapes: Shapes = ()
    output_shapes: Shapes = ()
    part: TorchPart | None = None  # the whole record, in a profile of PyTorch code

    def share_of(self, total: "Row") -> float:
        return self.seconds / total.seconds if total.seconds else 0.0

    @property
    def gflops_per_second(self) -> float | None:
        return self.flops / self.seconds / 1e9 if self.flops and self.seconds else None

    @property
    def is_winograd(self) -> bool:
        return "Winograd" in self.type


class ModuleRow(NamedTuple):
    """The seconds of one step in a PyTorch module, with all its parts."""

    name: str
    kind: str
    forward_seconds: float
    backward_seconds: float

    @property
    def seconds(self) -> float:
        return self.forward_seconds + self.backward_seconds


class Span(NamedTuple):
    """A stretch of one worker's time."""

    name: str
    category: str
    worker: int
    start_seconds: float
    end_seconds: float
    details: Mapping[str, Any]


@dataclass(frozen=True)
class Profile:
    """Where a step's time went. `rows` are in the order in which they first ran, each with its median time."""

    subject: Literal["operators", "functions", "pytorch"]
    rows: Sequence[Row]
    steps: int
    plain_seconds: float  # the median step without the profiler
    profiled_seconds: float
    notes: Sequence[str]  # what it takes to read the figures rightly
    slices: Callable[[], Iterable[Span]]  # of one step
    fallbacks: Sequence[str] = ()
    modules: Sequence[ModuleRow] = ()
    graph_breaks: Sequence[str] = ()

    @property
    def total(self) -> Row:
        return summed("", self.rows)

    @property
    def types(self) -> list[Row]:
        groups = defaultdict(list)
        for row in self.rows:
            groups[row.type].append(row)
        return [summed(*group) for group in groups.items()]


def summed(type: str, rows: Sequence[Row]) -> Row:
    """One row with the totals of several."""
    return Row(
        (),
        type,
        sum(row.calls for row in rows),
        math.fsum(row.seconds for row in rows),
        sum(row.flops for row in rows),
        sum(row.bytes for row in rows),
        any(row.fallback for row in rows),
        max((row.threads for row in rows), default=1),
    )


def alternate(step: timing.Step, profiled: Callable[[], Taken], length: RunLength) -> tuple[float, list[Taken]]:
    """`alternate_timed`, for a step that is timed whole."""
    return alternate_timed(lambda: timing.sample(step, 1, 1)[0], profiled, length, step)


def alternate_timed(
    timed: Callable[[], float], profiled: Callable[[], Taken], length: RunLength, untimed: timing.Step | None = None
) -> tuple[float, list[Taken]]:
    """Warm up, then take turns between plain and profiled steps, so that a drift of the machine touches both.

    It gives the median plain step's seconds, and what each profiled step gave.
    """
    plain: list[float] = []
    taken, step = [], untimed or timed
    with timing.isolated():
        for _ in _limited(max(length.warmup, 1), 1, MOST_WARMUP_SECONDS):
            step()
        for _ in _limited(min(length.timed, MOST_STEPS), ENOUGH_STEPS, MOST_SECONDS):
            if plain and plain[-1] < QUICK_SECONDS:
                step()
            plain.append(timed())
            taken.append(profiled())
    return statistics.median(plain), taken


def _limited(count: int, enough: int, seconds: float) -> Iterator[None]:
    """Yield `count` times, but stop after `seconds` once there have been `enough`."""
    deadline = time.monotonic() + seconds
    for done in range(count):
        if done >= enough and time.monotonic() > deadline:
            return
        yield
