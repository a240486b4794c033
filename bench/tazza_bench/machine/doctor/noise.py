"""How much the time of a fixed piece of work varies, here and now."""

import statistics
import time
from collections.abc import Sequence
from typing import NamedTuple

from tazza_bench.core import timing
from tazza_bench.machine.doctor.diagnosis import Diagnosis

SECONDS, PERIODS = 3.0, 10  # short enough to wait for, in enough periods to show a drift
LIMITS = {"spread": 0.05, "drift": 0.05, "waiting": 0.02}  # the gate's default threshold is 5%


class Period(NamedTuple):
    """The timings of one stretch of the measurement."""

    samples: list[float]
    busy_seconds: float  # for which the thread had a core
    wall_seconds: float


def measure() -> list[Period]:
    """Time a fixed loop for some seconds."""
    periods = []
    with timing.isolated():
        for _ in range(PERIODS):
            samples: list[float] = []
            start, busy = time.perf_counter(), time.thread_time()
            while len(samples) < 2 or time.perf_counter() - start < SECONDS / PERIODS:
                samples += timing.sample(_work, 1, 1)
            periods.append(Period(samples, time.thread_time() - busy, time.perf_counter() - start))
    return periods


def judge(periods: Sequence[Period]) -> Diagnosis:
    """Compare the spread, the drift between periods and the time without a core with their limits."""
    samples, wall = [each for period in periods for each in period.samples], sum(p.wall_seconds for p in periods)
    low, median, high = statistics.quantiles(samples, method="inclusive")
    medians = [statistics.median(period.samples) for period in periods]
    facts = {
        "spread": (high - low) / median,
        "drift": max(medians) / min(medians) - 1,
        "waiting": max(1 - sum(period.busy_seconds for period in periods) / wall, 0),
        "seconds": wall,
    }
    summary = "IQR {spread:.1%}, drift {drift:.1%}, and {waiting:.1%} of the time without a core, over {seconds:.0f} s"
    is_quiet = all(facts[name] <= limit for name, limit in LIMITS.items())
    cause = "stop other programs" if facts["waiting"] > LIMITS["waiting"] else "use a machine of your own"
    remedy = None if is_quiet else f"{cause}, or compare only with `tazza gate`, which times both sides in turns"
    return Diagnosis("noise", "ok" if is_quiet else "warning", summary.format(**facts), remedy, facts)


def _work() -> int:
    return sum(number * number for number in range(10_000))
