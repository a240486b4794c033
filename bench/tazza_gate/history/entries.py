"""What a run measured, before it is sorted into series."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from tazza_gate.history.data import Run

SECONDS = (1e-15, 1e9)  # the least and the most that a call can take: far under a clock cycle, and about 30 years

Missing = Literal["failed", "skipped"]


@dataclass(frozen=True, slots=True)
class Entry:
    """One benchmark's value in one run, with one choice of parameters."""

    value: float | Missing  # of a time, the median per call
    unit: str | None = "seconds"  # "bytes" for memory; None if nothing says
    iqr: float | None = None  # the distance between the quartiles of the samples
    samples: int | None = None
    conditions: Mapping[str, str] = field(default_factory=dict)  # what must be equal for values to be comparable
    interval: tuple[float, float] | None = None  # of a paired value, at 95%
    started: str | None = field(default=None, compare=False)  # when it was measured, as its file spells that


class Steady(NamedTuple):
    """A value from pairs, with what was measured beside it."""

    entry: Entry
    raw: float | None
    is_carried: bool  # its whole run repeats the one before


class RunEntries(NamedTuple):
    """A run, and its entries by the benchmarks' names."""

    run: Run
    entries: Mapping[str, Entry]  # the raw ones, apart from those that came from the pairs
    steady: Mapping[str, Steady] = {}
    environment: Mapping[str, tuple[float, float, float]] = {}  # a new one's ratios to the old, with their intervals
