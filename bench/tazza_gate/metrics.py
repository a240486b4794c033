"""What the gate judges. A metric is one row of `METRICS`; the rule, the settings and the reports read that table."""

import math
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

Cause = Literal["time", "some calls", "first call", "memory", "value"]  # a metric's name in results and trailers

# A first call is dear if it takes so many times the typical call, and so many seconds more. The first calls of plain
# code, which only fill the processor's caches and fault pages in, stay under both.
DEAR_FIRST_CALL = ((2, 1e-3), (20, 1e-4))


@dataclass(frozen=True)
class Sample:
    """What one side did with one benchmark in one process. Seconds are for each call."""

    best_seconds: Sequence[float]  # in each slice; the two sides' slices were adjacent in time
    mean_seconds: float
    resident_bytes: int | None = None
    first_seconds: float | None = None  # unless the suite declared a warm-up
    is_long: bool = True  # it holds as many calls as the suite's own tool would make
    has_compiled: bool = False  # in its first call
    is_cached: bool = False  # it could load what an earlier pair has compiled


class SamplePair(NamedTuple):
    base: Sample
    head: Sample

    @property
    def slice_changes(self) -> list[float]:
        """log(head / base) of adjacent slices' best calls."""
        return [math.log(new / old) for old, new in zip(self.base.best_seconds, self.head.best_seconds, strict=True)]


class Reading(NamedTuple):
    """One metric in one pair of processes."""

    change: float  # log(head / base)
    base: float
    head: float

    @classmethod
    def of(cls, base: float, head: float) -> "Reading":
        return cls(math.log(head / base), base, head)


@dataclass(frozen=True)
class Metric:
    name: Cause
    read: Callable[[Sequence[SamplePair]], list[Reading]]  # it gives none where the metric does not apply
    unit: Literal["s", "B", ""]  # a value has its own

    setting: str  # the key of [tool.tazza.gate] that holds its threshold
    default_threshold: float
    alarm_share: float  # of the suite's false alarms. The shares add up to 1
    fails_above: float  # in thresholds: a sure rise of over this is a regression
    passes_below: float  # in thresholds: a pass must rule out a rise of this size

    label: str  # the verdict's words in a report
    noun: str  # the quantity's, in a sentence
    figure_note: str = ""  # follows a percentage that is this metric's
    remark: str = ""  # explains the verdict, if there is no other cause

    profiled: Literal["slices", "long run", "first call"] = "slices"  # the calls that explain a rise
    needs_long_run: bool = False  # a rise may show only after many calls
    needs_cold_run: bool = False  # a rise may show only where nothing compiled is cached
    least_rise: float = 0  # in its unit. A smaller one is never a regression
    same_quantity_as: Cause | None = None  # one size in a trailer and one search of bisect then serve both

    def limit(self, threshold: float, base: float) -> float:
        """The threshold as a logarithm, widened to `least_rise` where base's amount is small."""
        return math.log1p(max(threshold, self.least_rise / base))


def _typical_call(pairs: Sequence[SamplePair]) -> list[Reading]:
    """The median ratio of adjacent slices' best calls. Whatever slowed the machine then slowed both."""

    def read(pair: SamplePair) -> Reading:
        return Reading(*map(statistics.median, (pair.slice_changes, pair.base.best_seconds, pair.head.best_seconds)))

    return [read(pair) for pair in pairs]


def _mean_call(pairs: Sequence[SamplePair]) -> list[Reading]:
    return [Reading.of(base.mean_seconds, head.mean_seconds) for base, head in pairs]


def _first_call(pairs: Sequence[SamplePair]) -> list[Reading]:
    """Only where head's is dear. Otherwise the typical call tells the same, with less noise."""
    firsts = [(base.first_seconds, head.first_seconds) for base, head in pairs]
    if not (readings := [Reading.of(base, head) for base, head in firsts if base and head]):
        return []
    first, typical = (statistics.median_low(each.head for each in part) for part in (readings, _typical_call(pairs)))
    is_dear = any(first >= factor * typical + more for factor, more in DEAR_FIRST_CALL)
    return readings if is_dear or any(pair.head.has_compiled for pair in pairs) else []


def _resident_memory(pairs: Sequence[SamplePair]) -> list[Reading]:
    sizes = [(base.resident_bytes, head.resident_bytes) for base, head in pairs]
    return [Reading.of(base, head) for base, head in sizes if base and head]


TYPICAL_CALL = Metric(
    "time",
    _typical_call,
    "s",
    setting="threshold",
    default_threshold=0.05,
    alarm_share=0.7,  # most regressions show here, so it gets most of the power
    fails_above=0.5,  # halfway between no change and the size that must be caught
    passes_below=1,
    label="slower",
    noun="typical call",
)
MEAN_CALL = Metric(
    "some calls",
    _mean_call,
    "s",
    setting="threshold",
    default_threshold=0.05,
    alarm_share=0.1,
    fails_above=1,
    passes_below=math.inf,  # a mean is too noisy to bound from above
    label="some calls slower",
    noun="mean call",
    figure_note="mean",
    remark="Only some calls got slower, so the change is that of the mean time.",
    profiled="long run",
    needs_long_run=True,
    same_quantity_as="time",
)
FIRST_CALL = Metric(
    "first call",
    _first_call,
    "s",
    setting="first_call_threshold",
    default_threshold=0.25,  # wider, since a process has only one first call
    alarm_share=0.1,
    fails_above=1,
    passes_below=2,
    label="first call slower",
    noun="first call",
    figure_note="first call",
    remark="The figures are those of the first call, which does work that later calls skip. "
    "If that is not what you want to measure, declare a warm-up.",
    profiled="first call",
    needs_cold_run=True,
    least_rise=1e-4,  # what page faults alone add to one process's first call and not to another's
)
MEMORY = Metric(
    "memory",
    _resident_memory,
    "B",
    setting="memory_threshold",
    default_threshold=0.05,
    alarm_share=0.1,
    fails_above=1,
    passes_below=2,
    label="more memory",
    noun="resident memory",
    remark="The regression is in memory, not in time.",
    needs_long_run=True,
    least_rise=5_000_000,  # allocators take memory from the system in steps of a few megabytes
)
# The peaks of tensors are exact, so they need a floor only to pass over trifles. What each call keeps adds up.
IN_TENSORS, MADE_TENSORS, KEPT_TENSORS = "in tensors", "in tensors that calls make", "in tensors that each call keeps"
LEAST_TENSOR_RISES = {IN_TENSORS: 100_000, MADE_TENSORS: 100_000, KEPT_TENSORS: 10_000}
VALUE = Metric(
    "value",
    lambda _: [],  # it is what a benchmark gives in place of a time. paired/values.py reads it
    "",
    setting="threshold",
    default_threshold=0.05,
    alarm_share=0,
    fails_above=1,
    passes_below=2,
    label="higher",
    noun="value",
)
# In the order in which reports give them.
METRICS: dict[Cause, Metric] = {each.name: each for each in (TYPICAL_CALL, MEAN_CALL, FIRST_CALL, MEMORY, VALUE)}


def shown_time(causes: Sequence[Cause]) -> Metric:
    """The metric whose figures a report gives as a benchmark's time: the first that is a cause, or the typical call."""
    return next((each for each in METRICS.values() if each.name in causes and each.unit == "s"), TYPICAL_CALL)


def least_memory_rise(peak: str) -> float:
    """The bytes by which the peak of that name may always grow."""
    return LEAST_TENSOR_RISES.get(peak, MEMORY.least_rise)


def quantity_of(cause: Cause) -> Cause:
    """What a cause is a reading of. The typical call and the mean call are both a benchmark's time."""
    return METRICS[cause].same_quantity_as or cause
