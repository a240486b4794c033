"""The decision rule. It sees one reading for each pair of processes, and no clock. See docs/reference/gate.md."""

import math
import statistics
from collections.abc import Sequence
from typing import Literal, NamedTuple

from tazza_gate.result import Cause

LOOKS = (6, 8, 10, 12, 15, 20, 25, 30, 40, 50, 60)  # after so many pairs
FALSE_ALARMS = 0.01  # for a whole suite, shared out among its benchmarks, their quantities and the looks
SHARES: dict[Cause, float] = {"time": 0.8, "some calls": 0.1, "memory": 0.1}
MISSES = 0.02  # at each look
TRIM = 0.2
TWO_SPEEDS = 0.25  # how often, at most, two speeds drawn per process give head the slow one and base the fast one
MEMORY_FLOOR_BYTES = 5_000_000

Finding = Literal["more", "same", "less", "open"]


class Reading(NamedTuple):
    """What one pair found for one benchmark. Ratios are log(head / base), and seconds are base's, per call."""

    typical: float
    mean: float
    typical_seconds: float
    mean_seconds: float
    resident_bytes: tuple[int, int] | None = None


class Estimate(NamedTuple):
    """A trimmed mean, with Yuen's standard error."""

    value: float
    error: float
    freedom: int

    @classmethod
    def of(cls, samples: Sequence[float], trim: float = TRIM) -> "Estimate":
        count, cut = len(samples), int(trim * len(samples))
        kept = sorted(samples)[cut : count - cut]
        if len(kept) < 2:
            return cls(kept[0], math.inf, 1)
        variance = statistics.variance([kept[0]] * cut + kept + [kept[-1]] * cut)
        error = math.sqrt(variance * (count - 1) / (len(kept) * (len(kept) - 1)))
        return cls(statistics.fmean(kept), error, len(kept) - 1)

    def margin(self, level: float) -> float:
        """The true value lies further than this to one side with probability `level`."""
        from scipy.special import stdtrit

        return -float(stdtrit(self.freedom, level)) * self.error


class Decision(NamedTuple):
    verdict: Literal["slower", "same", "faster", "inconclusive"]
    causes: list[Cause]
    settled: bool  # more pairs are not needed


def decide(
    readings: Sequence[Reading], threshold: float, memory_threshold: float, suite_size: int, last: bool
) -> Decision:
    """`last` says that no more pairs will come."""
    if len(readings) < LOOKS[0]:
        return Decision("inconclusive", [], False)
    size, level = math.log1p(threshold), FALSE_ALARMS / (suite_size * len(LOOKS))
    tests: dict[Cause, tuple[list[float], float, float]] = {
        "time": ([each.typical for each in readings], size / 2, size),
        "some calls": ([each.mean for each in readings], size, math.inf),  # too noisy to bound from above
    }
    if resident := [each.resident_bytes for each in readings if each.resident_bytes]:
        limit = memory_limit(statistics.median(base for base, _ in resident), memory_threshold)
        tests["memory"] = [math.log(head / base) for base, head in resident], limit, 2 * limit
    found = {cause: _test(*test, level * SHARES[cause], last) for cause, test in tests.items()}
    causes = [cause for cause in found if found[cause] == "more"]
    if causes:
        # A change that costs memory may also cost time, so time is given its chance to show.
        settled = found["time"] != "open" or causes != ["memory"]
        return Decision("slower", [each for each in causes if each != "some calls" or "time" not in causes], settled)
    if "open" in found.values():
        return Decision("inconclusive", [], False)
    return Decision("faster" if found["time"] == "less" else "same", [], True)


def memory_limit(base_bytes: float, threshold: float) -> float:
    return math.log1p(max(threshold, MEMORY_FLOOR_BYTES / max(base_bytes, 1)))


def _test(samples: list[float], floor: float, ceiling: float, level: float, last: bool) -> Finding:
    """Is there a rise of over `floor`, or surely none of `ceiling`?"""
    estimate = Estimate.of(samples)
    if _has_risen(samples, floor, level, last):
        return "more"
    if _has_risen([-each for each in samples], floor, MISSES / len(LOOKS), last):
        return "less"
    margin = estimate.margin(MISSES)
    is_small = estimate.value <= floor or (last and estimate.value < margin)
    return "same" if is_small and estimate.value + margin < ceiling else "open"


def _has_risen(samples: list[float], floor: float, level: float, last: bool) -> bool:
    """Trimming can make a run of luck between two speeds look exact, so the pairs over the floor are also counted."""
    from scipy.special import bdtrc

    estimate, over = Estimate.of(samples), sum(each > floor for each in samples)
    beyond_luck = bdtrc(over - 1, len(samples), TWO_SPEEDS) < level or (last and over == len(samples))
    return bool(beyond_luck and estimate.value > max(floor, estimate.margin(level)))
