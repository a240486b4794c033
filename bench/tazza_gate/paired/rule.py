"""The decision rule. It sees what each pair of processes measured, and no clock. See docs/reference/gate.md."""

import math
import statistics
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from tazza_gate.metrics import METRICS, TYPICAL_CALL, Cause, Metric, Reading, SamplePair

LOOKS = (6, 8, 10, 12, 15, 20, 25, 30, 40, 50, 60)  # after so many pairs. Each look spends some of the false alarms
FALSE_ALARMS = 0.01  # for a whole suite, shared out among its benchmarks, their metrics and the looks
MISSES = 0.02  # at each look. Few changes are slowdowns, so this is not shared out
TRIM = 0.2  # at each end: one pair in six may be far off, as when a process is unlucky in its memory layout
TWO_SPEEDS = 0.25  # how often, at most, two speeds drawn per process give head the slow one and base the fast one

Outcome = Literal["more", "same", "less", "open"]
Thresholds = Mapping[Cause, float]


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
    verdict: Literal["slower", "same", "faster", "inconclusive"] = "inconclusive"
    causes: Sequence[Cause] = ()
    is_settled: bool = False  # more pairs are not needed


def decide(pairs: Sequence[SamplePair], thresholds: Thresholds, suite_size: int, is_last: bool) -> Decision:
    """Judge one benchmark by all its metrics. `is_last` says that no more pairs will come."""
    if len(pairs) < LOOKS[0]:
        return Decision()
    level = FALSE_ALARMS / (suite_size * len(LOOKS))
    outcomes = {
        name: _judge(metric, readings, thresholds[name], level * metric.alarm_share, is_last)
        for name, metric in METRICS.items()
        if (readings := metric.read(pairs))
    }
    if risen := [METRICS[name] for name, outcome in outcomes.items() if outcome == "more"]:
        causes = [metric.name for metric in risen if metric.implied_by not in [each.name for each in risen]]
        # A change that costs memory may also cost time, so time is given its chance to show.
        is_settled = outcomes[TYPICAL_CALL.name] != "open" or any(metric.unit == "s" for metric in risen)
        return Decision("slower", causes, is_settled)
    if "open" in outcomes.values():
        return Decision()
    return Decision("faster" if outcomes[TYPICAL_CALL.name] == "less" else "same", is_settled=True)


def limit_of(metric: Metric, readings: Sequence[Reading], threshold: float) -> float:
    """The logarithm of the threshold that holds for these readings."""
    return metric.limit(threshold, statistics.median(reading.base for reading in readings))


def _judge(metric: Metric, readings: Sequence[Reading], threshold: float, level: float, is_last: bool) -> Outcome:
    """Is there a rise that fails, or surely none of the size that a pass must rule out?"""
    changes, limit = [reading.change for reading in readings], limit_of(metric, readings, threshold)
    floor, ceiling = metric.fails_above * limit, metric.passes_below * limit
    if _has_risen(changes, floor, level, is_last):
        return "more"
    if _has_risen([-change for change in changes], floor, MISSES / len(LOOKS), is_last):
        return "less"
    estimate = Estimate.of(changes)
    margin = estimate.margin(MISSES)
    is_small = estimate.value <= floor or (is_last and estimate.value < margin)
    return "same" if is_small and estimate.value + margin < ceiling else "open"


def _has_risen(changes: list[float], floor: float, level: float, is_last: bool) -> bool:
    """Whether the estimate is over the floor and surely above zero.

    Trimming can make a run of luck between two speeds look exact, so the pairs over the floor are also counted.
    """
    from scipy.special import bdtrc

    estimate, over = Estimate.of(changes), sum(change > floor for change in changes)
    beyond_luck = bdtrc(over - 1, len(changes), TWO_SPEEDS) < level or (is_last and over == len(changes))
    return bool(beyond_luck and estimate.value > max(floor, estimate.margin(level)))
